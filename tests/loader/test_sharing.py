"""How ranks share the end of an epoch."""

import itertools

import numpy as np
import pytest
from helpers import raises

import slabwise as sw


def samples(batches):
    return [index for batch in batches for index in batch.indices.tolist()]


@pytest.mark.parametrize("shard", ["epoch", "fixed"])
def test_every_sample_comes_once_or_no_dealing_could_do_that(shard):
    for count, size, ranks in itertools.product(range(1, 20), (1, 2, 3), (2, 3, 4)):
        options = {"batch_size": size, "world_size": ranks, "seed": 1, "shard": shard, "prefetch": 0}
        steps = -(-count // (size * ranks))
        if count < steps * ranks:
            with raises(ValueError, f"{ranks} ranks", "last_batch='drop'", "last_batch='repeat'"):
                sw.Loader({"x": np.arange(count)}, rank=0, **options)
            continue
        shares = [list(sw.Loader({"x": np.arange(count)}, rank=rank, **options)) for rank in range(ranks)]
        batches = list(itertools.chain(*shares))
        assert sorted(samples(batches)) == list(range(count)) and {len(share) for share in shares} == {steps}
        assert all(0 < len(batch["x"]) <= size and batch.valid.all() for batch in batches)


@pytest.mark.parametrize("options", [{"shuffle": "chunks"}, {"indices": np.arange(41)[::-1]}, {"weights": np.ones(41)}])
@pytest.mark.parametrize(("steps", "ranks_after"), list(itertools.product((1, 2), (3, 4, 7))))
def test_a_state_from_the_uneven_batches_loses_no_sample(path, options, steps, ranks_after):
    sw.save(path, "x", np.arange(41), chunks=(4,), compression="gzip")

    def loaders(ranks):
        fields = {"x": sw.dataset(path)}
        return [sw.Loader(fields, batch_size=4, seed=0, rank=n, world_size=ranks, **options) for n in range(ranks)]

    before = loaders(4)
    seen = [index for loader in before for index in samples(itertools.islice(loader, steps))]
    for loader in loaders(ranks_after):
        loader.load_state_dict(before[0].state_dict())
        seen += samples(loader)
    assert sorted(seen) == sorted(samples(loaders(1)[0]))


@pytest.mark.parametrize("kind", ["array", "dataset", "files", "windows"])
@pytest.mark.parametrize(
    "options",
    [{}, {"crop": 2, "device": "host"}, {"ragged": True, "shard": "fixed"}, {"transform": lambda batch, _: batch}],
)
def test_a_rest_that_is_shorter_than_the_ranks_is_not_padded(tmp_path, kind, options):
    array = np.arange(27).reshape(9, 3)
    sw.save(tmp_path / "all.h5", "x", array, chunks=(2, 3), compression="gzip")
    for number, row in enumerate(array):
        np.save(tmp_path / f"{number}.npy", row)
    stored = sw.dataset(tmp_path / "all.h5")
    sources = {
        "array": array,
        "dataset": stored,
        "files": sw.files(tmp_path, "*.npy"),
        "windows": sw.windows(stored, 1),
    }
    lengths = []
    for rank in range(2):
        loader = sw.Loader({"x": sources[kind]}, batch_size=4, seed=0, rank=rank, world_size=2, **options)
        loader.load_state_dict({**loader.state_dict(), "position": 8})
        lengths.append([(len(batch["x"]), len(batch.indices)) for batch in loader])
        assert len(list(loader)) == 2
    assert lengths == [[(1, 1)], [(0, 0)]]

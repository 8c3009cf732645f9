"""How ranks share the end of an epoch."""

import itertools

import numpy as np
import pytest

import slabwise as sw


def samples(batches):
    return [index for batch in batches for index in batch.indices[batch.valid].tolist()]


@pytest.mark.parametrize("shard", ["epoch", "fixed"])
def test_a_sample_is_repeated_only_to_keep_a_batch_from_being_empty(shard):
    for count, size, ranks in itertools.product(range(1, 20), (1, 2, 3), (2, 3, 4)):
        options = {"batch_size": size, "world_size": ranks, "seed": 1, "shard": shard, "prefetch": 0}
        steps = -(-count // (size * ranks))
        shares = [list(sw.Loader({"x": np.arange(count)}, rank=rank, **options)) for rank in range(ranks)]
        batches = list(itertools.chain(*shares))
        assert sorted(samples(batches)) == list(range(count)) and {len(share) for share in shares} == {steps}
        assert all(0 < len(batch["x"]) <= size for batch in batches)
        assert sum(np.count_nonzero(~batch.valid) for batch in batches) == max(steps * ranks - count, 0)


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

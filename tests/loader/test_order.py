import collections
import itertools
import json

import numpy as np
import pytest
from helpers import raises, values, work
from hypothesis import given
from hypothesis import strategies as st

import slabwise as sw
from slabwise._loader.shuffle import Chunking, permuted

SETTINGS = st.fixed_dictionaries(
    {
        "batch_size": st.integers(1, 9),
        "shuffle": st.sampled_from([False, True, "chunks"]),
        "shard": st.sampled_from(["epoch", "fixed"]),
        "last_batch": st.sampled_from(["partial", "drop", "repeat", "random"]),
        "seed": st.integers(0, 9),
    }
)


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    path = tmp_path_factory.mktemp("numbers") / "numbers.h5"
    sw.save(path, "n", np.arange(-2, 80), chunks=(5,), compression="gzip")
    return sw.dataset(path).lazy[2:]


def ranks(source, world_size, **options):
    return [sw.Loader({"n": source}, rank=rank, world_size=world_size, **options) for rank in range(world_size)]


def valid(batches):
    return [index for batch in batches for index in batch["n"][batch.valid].tolist()]


def is_uniform(counts):
    """Pearson's statistic lies within four deviations of its mean."""
    counts = np.ravel(counts)
    freedom = len(counts) - 1
    return abs(((counts - counts.mean()) ** 2).sum() / counts.mean() - freedom) < 4 * (2 * freedom) ** 0.5


@given(st.integers(1, 80), st.integers(1, 5), SETTINGS)
def test_ranks_share_every_epoch_evenly(numbers, count, world_size, options):
    loaders, size, how = ranks(numbers[:count], world_size, **options), options["batch_size"], options["last_batch"]
    epochs = [[list(loader) for loader in loaders] for _ in range(2)]
    for epoch in epochs:
        seen = [index for batches in epoch for index in valid(batches)]
        expected = count - count % (size * world_size) if how == "drop" else count
        assert len(seen) == len(set(seen)) == expected and set(seen) <= set(range(count))
        assert {len(batches) for batches in epoch} == {len(loader) for loader in loaders} == {len(loaders[0])}
        for batches in epoch:
            assert all((batch["n"] == batch.indices).all() and len(batch.indices) for batch in batches)
            assert all(len(batch.indices) == size for batch in batches[: -2 if how == "partial" else None])
            if how == "repeat" and valid(batches):
                assert set(batches[-1].indices[~batches[-1].valid]) <= {valid(batches)[-1]}
    if options["shard"] == "fixed" and how != "drop":
        assert [set(valid(batches)) for batches in epochs[0]] == [set(valid(batches)) for batches in epochs[1]]


@given(st.integers(1, 80), st.integers(1, 4), st.integers(1, 4), st.integers(0, 12), SETTINGS)
def test_resuming_neither_skips_nor_repeats(numbers, count, before, after, steps, options):
    after = before if options["shard"] == "fixed" else after
    old, new = ranks(numbers[:count], before, **options), ranks(numbers[:count], after, **{**options, "seed": 99})
    steps = min(steps, max(0, len(old[0]) - 1))
    loops = [iter(loader) for loader in old]
    seen = [index for loop in loops for index in valid(itertools.islice(loop, steps))]
    state = json.loads(json.dumps(old[-1].state_dict()))
    assert state == old[0].state_dict() and len(json.dumps(state)) < 400
    for loader in new:
        loader.load_state_dict(state)
        loader.set_epoch(0)
    rest = [list(loader) for loader in new]
    seen += [index for batches in rest for index in valid(batches)]
    assert len({len(batches) for batches in rest}) == 1 and len(seen) == len(set(seen))
    assert count - len(seen) < (options["batch_size"] * after if options["last_batch"] == "drop" else 1)
    if before == after:
        assert [b.indices.tolist() for b in rest[0]] == [b.indices.tolist() for b in loops[0]]
        assert valid(new[0]) == valid(old[0])


def test_each_loop_is_the_next_epoch_and_set_epoch_jumps():
    loader = sw.Loader({"n": np.arange(50)}, batch_size=5, seed=1)
    epochs = [valid(loader) for _ in range(3)]
    assert epochs[0] != epochs[1] and loader.state_dict()["epoch"] == 3
    loader.set_epoch(1)
    for batch in loader:
        assert batch.indices.tolist() == epochs[1][:5]
        break
    assert loader.state_dict()["position"] == 5
    assert valid(loader) == epochs[2]
    assert valid(sw.Loader({"n": np.arange(50)})) != valid(sw.Loader({"n": np.arange(50)}))


@pytest.mark.parametrize("shuffle", [True, "chunks"])
def test_the_order_does_not_depend_on_threads_or_budgets(numbers, shuffle):
    def order(threads):
        with sw.config(cache=threads * 10, memory=threads * 1000):
            return valid(sw.Loader({"n": numbers}, seed=3, shuffle=shuffle, threads=threads, prefetch=threads - 1))

    assert order(1) == order(2) == order(5)


@given(st.integers(1, 30_000), st.integers(2, 70), st.integers(0, 69), st.sampled_from([8, 16, 1024]))
def test_every_shuffle_is_a_permutation(count, rows, first, window):
    positions = np.arange(count)
    for order in (permuted, Chunking(rows, first % rows, window).shuffled):
        assert (np.sort(order(positions, count, count)) == positions).all()


@pytest.mark.parametrize("count", [4097, 10**5, 10**6 + 3])
def test_a_position_gives_the_same_sample_however_many_are_asked_for(count):
    together = permuted(np.arange(2000), count, 7)
    assert [permuted(np.array([position]), count, 7)[0] for position in range(0, 2000, 9)] == together[::9].tolist()


def test_a_shuffle_is_uniform():
    loader = sw.Loader({"n": np.arange(4)}, seed=0)._sampler
    orders = collections.Counter(tuple(next(loader.draws(epoch, 0)).indices) for epoch in range(6000))
    assert len(orders) == 24 and is_uniform(list(orders.values()))
    orders = np.array([permuted(np.arange(5003), 5003, key) for key in range(200)]) * 20 // 5003
    for pairs in ((np.arange(5003) * 20 // 5003, orders), (orders[:, 1:], orders[:, :-1]), (orders[1:], orders[:-1])):
        assert is_uniform(np.bincount((pairs[0] * 20 + pairs[1]).ravel()))


def test_crop_corners_are_uniform_and_change_with_the_epoch():
    loader = sw.Loader(
        {"x": np.broadcast_to(np.arange(48).reshape(6, 8), (3000, 6, 8))}, crop=(3, 4), shuffle=False, seed=0
    )
    first, second = (np.concatenate([batch["x"][:, 0, 0] for batch in loader]) for _ in range(2))
    counts = np.bincount(first, minlength=48).reshape(6, 8)
    assert counts[:4, :5].sum() == 3000 and is_uniform(counts[:4, :5])
    assert (first == second).mean() < 0.1


@pytest.mark.parametrize(("world_size", "shard"), [(1, "epoch"), (4, "epoch"), (2, "fixed")])
def test_the_chunk_shuffle_mixes_sorted_classes_and_decodes_each_chunk_about_once(path, world_size, shard):
    labels = np.arange(400 * 32) // (40 * 32)
    sw.save(path, "y", labels, chunks=(32,), compression="gzip")

    def entropy(shuffle):
        loader = sw.Loader(
            {"y": sw.dataset(path)}, batch_size=64, shuffle=shuffle, seed=1, rank=0, world_size=world_size, shard=shard
        )
        shares = [np.unique(batch["y"], return_counts=True)[1] / 64 for batch in loader]
        return np.mean([-(share * np.log(share)).sum() for share in shares])

    sw.save(other := path.with_name("other.h5"), "y", labels, chunks=(3200,), compression="gzip")
    for row in range(3):  # the cache keeps chunks only once one has been needed twice
        sw.dataset(other)[row::3200]
    with work() as done:
        by_chunks = entropy("chunks")
    assert by_chunks > 0.9 * entropy(True)
    assert done["decoded"] <= 1.1 * labels.nbytes / world_size


def test_a_window_holds_few_chunks_at_a_time():
    order = Chunking(10, 3, 16).shuffled(np.arange(10_000), 10_000, 5)
    assert all(len(set((window - 3) % 10_000 // 10)) <= 17 for window in np.split(order[:9600], 60))


def test_an_epoch_is_never_listed(path):
    with sw.open(path, "w") as file:
        file.create("n", 10**12, "u1", chunks=(1000,), compression="gzip")
    for shuffle in (True, "chunks"):
        assert next(iter(sw.Loader({"n": sw.dataset(path)}, shuffle=shuffle, seed=0))).indices.max() > 10**10


def test_ranks_come_from_the_environment_and_need_a_seed(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert valid(sw.Loader({"n": np.arange(9)}, shuffle=False)) == [1, 4, 7]
    assert len(valid(sw.Loader({"n": np.arange(9)}, world_size=1))) == 9
    with raises(ValueError, "seed"):
        sw.Loader({"n": np.arange(9)})
    with raises(ValueError, "rank 3", "world_size=3"):
        sw.Loader({"n": np.arange(9)}, rank=3, seed=0)


def test_a_state_of_other_data_or_settings_is_refused():
    options = {"shard": "fixed", "seed": 0}
    state = sw.Loader({"n": values((9,))}, **options).state_dict()
    for source, more, changes, cause in [
        (values((8,)), {}, {}, "samples=9"),
        (values((9,)) + 1, {}, {}, "other data"),
        (values((9,)), {"shuffle": False}, {}, "shuffle"),
        (values((9,)), {"rank": 0, "world_size": 2}, {}, "world_size=1"),
        (values((9,)), {}, {"version": 2}, "newer"),
        (values((9,)), {}, {"position": 9}, "position"),
    ]:
        with raises(ValueError, cause):
            sw.Loader({"n": source}, **options, **more).load_state_dict({**state, **changes})


SAVED = [
    (
        {
            "version": 1,
            "epoch": 2,
            "position": 20,
            "seed": 11,
            "shuffle": True,
            "shard": "epoch",
            "world_size": 1,
            "chunking": None,
            "samples": 5000,
            "data": {"n": "a65c346350248469"},
        },
        [2110, 780, 530, 591],
    ),
    (
        {
            "version": 1,
            "epoch": 2,
            "position": 20,
            "seed": 11,
            "shuffle": "chunks",
            "shard": "epoch",
            "world_size": 1,
            "chunking": [4, 0, 1024],
            "samples": 5000,
            "data": {"n": "a65c346350248469"},
        },
        [848, 25, 20, 1691],
    ),
    (
        {
            "version": 1,
            "epoch": 2,
            "position": 20,
            "seed": 11,
            "shuffle": "chunks",
            "shard": "fixed",
            "world_size": 1,
            "chunking": [4, 0, 1024],
            "samples": 5000,
            "data": {"n": "a65c346350248469"},
        },
        [1925, 4765, 1083, 1002],
    ),
]


@pytest.mark.parametrize(("state", "following"), SAVED)
def test_states_of_version_1_resume_where_they_did(path, state, following):
    sw.save(path, "n", np.arange(5000, dtype="<i8"), chunks=(4,), compression="gzip")
    loader = sw.Loader({"n": sw.dataset(path)}, batch_size=4, shuffle=state["shuffle"], shard=state["shard"])
    loader.load_state_dict(state)
    assert next(iter(loader)).indices.tolist() == following

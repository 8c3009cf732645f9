"""Windows, splits, weights, chosen crops and transforms."""

import json
import os
import pickle
import threading
import time
import traceback
from collections import Counter
from itertools import islice, product
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
from helpers import DEVICES, assert_same, linux_only, raises, values, work, write
from hypothesis import given
from hypothesis import strategies as st

import slabwise as sw
from slabwise import _native
from slabwise._arrays.chunked import ChunkedArray
from slabwise._loader import epoch
from slabwise._loader.fields import FileField, MemoryField

LAST_BATCHES = ["partial", "drop", "repeat", "random"]


def order_of(loader):
    return [index for batch in loader for index in batch.indices[batch.valid].tolist()]


def shards(folder, array, lengths, **options):
    folder.mkdir(exist_ok=True)
    for number, part in enumerate(np.split(array, np.cumsum(lengths)[:-1])):
        write(folder / f"{number}.h5", part, maxshape=(None, *array.shape[1:]), compression="gzip", **options)
    return sw.concat(sw.files(folder, order="natural"))


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder, array = tmp_path_factory.mktemp("sources"), values((13, 6, 5))
    np.save(folder / "plain.npy", array), np.savez_compressed(folder / "deflated.npz", array)
    np.save(folder / "fortran.npy", np.asfortranarray(array[::-1].repeat(2, 1)))
    write(folder / "turned.h5", array[::-1].transpose(2, 0, 1), chunks=(2, 4, 3), compression="gzip")
    joined = shards(folder / "shards", array, [4, 1, 0, 8], chunks=(3, 4, 5))
    return array, [
        array,
        sw.dataset(folder / "plain.npy"),
        sw.dataset(folder / "fortran.npy").lazy[::-1, ::2],
        sw.dataset(folder / "deflated.npz"),
        sw.dataset(folder / "turned.h5").lazy[:, ::-1].transpose(1, 2, 0),
        joined,
        sw.stack([joined.lazy[:, column] for column in range(6)], 1),
        sw.concat([joined.lazy[::-1]]).lazy[::-1],
    ]


@given(st.data())
def test_windows_are_the_slices_that_numpy_takes(sources, data):
    array, source = sources[0], data.draw(st.sampled_from(sources[1]))
    sides = [data.draw(st.integers(1, size)) for size in array.shape[: data.draw(st.integers(1, 3))]]
    strides = data.draw(st.none() | st.tuples(*[st.integers(1, 7)] * len(sides)))
    starts = (range(0, n - side + 1, step) for n, side, step in zip(array.shape, sides, strides or sides, strict=False))
    expected = np.stack([array[tuple(map(slice, at, np.add(at, sides)))] for at in product(*starts)])
    windows = sw.windows(source, sides[0] if len(sides) == 1 else sides, strides)
    assert (len(windows), windows.shape) == (len(expected), expected.shape)
    assert_same(np.asarray(windows[-1]), expected[-1])
    crop, dtype = data.draw(st.sampled_from([None, 1])), data.draw(st.sampled_from(["i4", "f8"]))
    options = {"crop": crop, "crop_at": crop and "center", "shuffle": data.draw(st.sampled_from([True, "chunks"]))}
    seen, middle = [], (expected.shape[-1] - 1) // 2
    for batch in sw.Loader({"x": windows}, batch_size=7, dtype=dtype, **options):
        assert_same(
            batch["x"], expected[batch.indices][..., slice(middle, middle + 1) if crop else slice(None)].astype(dtype)
        )
        seen += batch.indices.tolist()
    assert sorted(seen) == list(range(len(expected)))


def test_rows_of_every_source(sources):
    array, listed = sources
    for batch in sw.Loader({str(number): source for number, source in enumerate(listed)}, batch_size=5):
        for rows in batch.values():
            assert_same(rows, array[batch.indices])


def test_two_views_give_inputs_and_targets(tmp_path):
    tokens = shards(tmp_path, np.arange(101, dtype="u2"), [30, 30, 41], chunks=(16,))
    fields = {"x": sw.windows(tokens.lazy[:-1], 10), "y": sw.windows(tokens.lazy[1:], 10)}
    (batch,) = sw.Loader(fields, dtype="i8")
    assert_same(batch["x"], batch.indices[:, None] * 10 + np.arange(10)), assert_same(batch["y"], batch["x"] + 1)


def save_as(path, array):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("stored/x", data=array, chunks=True, compression="gzip")
            file["x"], file["other"] = h5py.SoftLink("stored/x"), 0
    elif path.suffix == ".zarr":
        import zarr

        zarr.create_group(path).create_array("x", data=array, chunks=(2, 3))
    else:
        (np.savez if "plain" in path.name else np.savez_compressed)(path, other=0, x=array)


@pytest.mark.parametrize("kind", ["plain.npz", "deflated.npz", "file.h5"])
@pytest.mark.parametrize("crop", [None, (2, 3)])
def test_a_batch_of_files_is_one_call_into_the_core(tmp_path, kind, crop):
    arrays = values((6, 4, 5))
    for number, array in enumerate(arrays):
        save_as(tmp_path / f"{number}{kind}", array)
    loader = sw.Loader({"x": sw.files(tmp_path, member="x")}, crop=crop, crop_at=crop and "center", dtype="f4")
    with mock.patch.object(FileField, "_read_one") as by_python:
        (batch,) = loader
    assert_same(batch["x"], arrays[batch.indices][np.s_[:, 1:3, 1:4] if crop else ...].astype("f4"))
    assert not by_python.called


@pytest.mark.parametrize("kind", ["plain.npz", "deflated.npz", "file.h5"])
def test_a_file_unlike_the_first_is_still_read_or_named(tmp_path, kind):
    arrays = values((3, 40, 5))
    for number, array in enumerate(arrays):
        save_as(tmp_path / f"{number}{kind}", np.asfortranarray(array.astype(">i4")) if number == 1 else array)
    (batch,) = sw.Loader({"x": sw.files(tmp_path, member="x")}, dtype="i4", shuffle=False)
    assert_same(batch["x"], arrays)
    last = tmp_path / f"2{kind}"
    with sw.open(last) as file:
        middle = last.stat().st_size // 2
        if kind == "file.h5":
            with h5py.File(file.source) as theirs:
                middle = theirs["x"].id.get_chunk_info(0).byte_offset + 20
    stored = bytearray(last.read_bytes())
    stored[middle] ^= 1
    last.write_bytes(stored)
    with raises(OSError, last.name, "damaged"):
        list(sw.Loader({"x": sw.files(tmp_path, member="x")}, dtype="i4"))


@pytest.mark.parametrize("kind", ["file.h5", "plain.npz", "store.zarr"])
@pytest.mark.parametrize("cut", [lambda data: data, lambda data: sw.windows(data, 3, 2)], ids=["rows", "windows"])
def test_a_batch_from_many_files_is_one_call_into_the_core(tmp_path, kind, cut):
    array = values((20, 3))
    for number, part in enumerate(np.split(array, 4)):
        save_as(tmp_path / f"{number}{kind}", part)
    loader = sw.Loader({"x": cut(sw.concat(sw.files(tmp_path, member="x")))}, batch_size=20)
    list(loader)  # an archive's checksum is verified on first use
    with (
        mock.patch.object(_native, "read_boxes", side_effect=_native.read_boxes) as calls,
        mock.patch.object(ChunkedArray, "plans") as one_by_one,
    ):
        (batch,) = loader
    assert_same(batch["x"], np.stack([cut(array)[index] for index in batch.indices]))
    assert (calls.call_count, one_by_one.called) == (1, False)


@pytest.mark.parametrize("world_size", [1, 2])
@pytest.mark.parametrize("shard", ["epoch", "fixed"])
@pytest.mark.parametrize("case", ["rows", "reversed", "split", "windows", "tiles"])
def test_the_chunk_shuffle_decodes_each_chunk_about_once(tmp_path, monkeypatch, empty_cache, case, shard, world_size):
    monkeypatch.setattr("slabwise._loader.grouping._MOST_WINDOW_CHUNKS", 8)
    array = values((900, 512))
    data = shards(tmp_path, array, [100] * 9, chunks=(16, 128 if case == "tiles" else 512))
    source = {"windows": sw.windows(data, 3, 2), "tiles": sw.windows(data, (4, 32)), "reversed": data.lazy[::-1]}
    indices = np.random.default_rng(0).permutation(900)[:600] if case == "split" else None
    options = {"indices": indices, "shuffle": "chunks", "seed": 1, "shard": shard, "world_size": world_size}
    chunk_bytes, seen = 16 * 4 * (128 if case == "tiles" else 512), []
    with sw.config(threads=1, cache=chunk_bytes * (80 if case == "windows" else 24)), work() as done:
        for rank in range(world_size):
            seen += order_of(sw.Loader({"x": source.get(case, data)}, batch_size=16, rank=rank, **options))
    assert sorted(seen) == sorted(range(len(source.get(case, data))) if indices is None else indices)
    assert np.abs(np.diff(seen)).mean() > 100
    assert done["decoded"] <= (2 if world_size > 1 or case == "windows" else 1.1) * 9 * 7 * 16 * 512 * 4


@pytest.mark.parametrize("last_batch", LAST_BATCHES)
@pytest.mark.parametrize("shard", ["epoch", "fixed"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_ranks_share_a_split(shuffle, shard, last_batch):
    array, split = values((40, 2)), [31, 2, -1, 7, 7, *range(10, 22)]
    options = {"shuffle": shuffle, "shard": shard, "last_batch": last_batch, "seed": 5, "batch_size": 2}
    loaders = [sw.Loader({"x": array}, indices=split, rank=rank, world_size=3, **options) for rank in range(3)]
    batches = [batch for loader in loaders for batch in loader]
    assert len(batches) == 3 * len(loaders[0]) == (6 if last_batch == "drop" else 9)
    for batch in batches:
        assert_same(batch["x"], array[batch.indices])
        assert set(batch.indices) <= set(np.mod(split, 40))
    seen = Counter(index for batch in batches for index in batch.indices[batch.valid].tolist())
    assert seen <= Counter(np.mod(split, 40).tolist()) and seen.total() == (12 if last_batch == "drop" else 17)


def test_a_mask_is_a_split_too():
    assert order_of(sw.Loader({"x": values(9)}, indices=np.arange(9) % 4 == 0, shuffle=False)) == [0, 4, 8]


@pytest.mark.parametrize(("world_size", "shard"), [(1, "epoch"), (3, "epoch"), (3, "fixed")])
@pytest.mark.parametrize("indices", [None, [5, 0, 1, 3]])
@pytest.mark.parametrize("weights", [None, np.array([1, 0, 2, 40, 0.5, 8]) * 1e306])
def test_frequencies_match_the_weights(weights, indices, world_size, shard):
    count = 60_000
    options = {"weights": weights, "indices": indices, "samples_per_epoch": count, "shard": shard, "seed": 0}
    loaders = [
        sw.Loader({"x": np.arange(6)}, batch_size=5000, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]
    drawn = [order_of(loader) for loader in loaders]
    chances = (np.ones(6) if weights is None else weights / 1e306) * np.isin(range(6), indices or range(6))
    expected = count * chances / chances.sum()
    assert (np.abs(np.bincount(np.concatenate(drawn), minlength=6) - expected) <= 4 * np.sqrt(expected)).all()
    again = order_of(loaders[0])
    assert set(again) == set(drawn[0]) and (again != drawn[0] or len(set(again)) == 1)


def test_a_sample_that_is_drawn_twice_gets_two_crops():
    (batch,) = sw.Loader({"x": np.arange(1000)[None]}, samples_per_epoch=20, crop=1, seed=0)
    assert len(set(batch["x"].ravel())) > 15


@pytest.mark.parametrize("as_files", [False, True])
def test_crops_lie_around_their_centres_and_inside_the_sample(tmp_path, as_files):
    images, centres = values((5, 2, 20, 30)), [(10, 15), (0, 29), (-5, 99.5), (1, 7, 8), None]
    fields = {"label": np.arange(5), "image": images, "half": images[:, 0, ::2, ::2], "same": images[:, 1]}
    for number, image in enumerate(images):
        np.save(tmp_path / f"{number}.npy", np.asfortranarray(image) if number % 2 else image)
    fields["image"] = sw.files(tmp_path) if as_files else images
    crop = {"label": (4, 6), "image": (4, 6), "half": (2, 3), "same": (4, 6)}
    (batch,) = sw.Loader(fields, crop=crop, crop_at=lambda index, rng: centres[index], shuffle=False)
    for slot, (top, left) in enumerate([(8, 12), (0, 24), (0, 24), (5, 5)]):
        assert_same(batch["image"][slot], images[slot, :, top : top + 4, left : left + 6])
    assert_same(batch["same"], batch["image"][:, 1])
    assert_same(batch["half"][0], images[0, 0, 8:12:2, 12:18:2])


def jittered(batch, rng):
    return {"noisy": batch["x"] + rng.normal(size=batch["x"].shape), "note": "text"}


@pytest.mark.parametrize("last_batch", LAST_BATCHES)
@pytest.mark.parametrize(
    "choice",
    [
        {"indices": range(1, 37), "shuffle": "chunks"},
        {"indices": range(1, 37), "shuffle": "chunks", "shard": "fixed"},
        {"weights": range(40), "samples_per_epoch": 45},
        {"weights": range(40), "indices": range(30), "shard": "fixed"},
    ],
)
def test_a_resumed_run_gives_the_same_bytes(tmp_path, choice, last_batch):
    data = shards(tmp_path, values((40, 9, 9)), [15, 25], chunks=(4, 9, 9))

    def made(threads, seed):
        return sw.Loader(
            {"x": data},
            **{"batch_size": 4, "rank": 1, "world_size": 2, "last_batch": last_batch, "crop": (3, 3), **choice},
            crop_at=lambda index, rng: rng.integers(0, 9, 2) if rng.random() < 0.5 else None,
            transform=jittered,
            threads=threads,
            prefetch=threads - 1,
            seed=seed,
        )

    def bytes_of(batches):
        return [batch["noisy"].tobytes() + batch.indices.tobytes() + batch.valid.tobytes() for batch in batches]

    whole, broken, resumed = made(1, 7), made(2, 7), made(5, 8)
    expected = bytes_of(whole) + bytes_of(whole)
    seen = bytes_of(islice(broken, 2))
    resumed.load_state_dict(json.loads(json.dumps(broken.state_dict())))
    assert seen + bytes_of(resumed) + bytes_of(resumed) == expected and len(set(expected)) == len(expected)


@pytest.mark.parametrize(
    ("saved", "own", "cause"),
    [
        ({"indices": [0, 1]}, {"indices": [1, 2]}, "other indices"),
        ({"indices": range(4)}, {}, "other indices"),
        ({}, {"weights": [1, 1, 1, 1]}, "other weights"),
        ({"weights": [1, 2, 3, 4]}, {"weights": [1, 2, 3, 5]}, "other weights"),
        ({"samples_per_epoch": 8}, {"samples_per_epoch": 9}, "samples=8"),
    ],
)
def test_a_state_of_other_samples_is_refused(saved, own, cause):
    with raises(ValueError, cause):
        sw.Loader({"x": values(4)}, **own).load_state_dict(sw.Loader({"x": values(4)}, **saved).state_dict())


def test_small_samples_come_from_one_map_which_survives_a_file_that_shrinks(tmp_path):
    np.save(path := tmp_path / "tokens.npy", tokens := values(300_000, "u2"))
    loader, read = sw.Loader({"x": sw.windows(sw.dataset(path), 1000)}, batch_size=50), _native.read_plans
    with mock.patch.object(ChunkedArray, "mapped", autospec=True, side_effect=ChunkedArray.mapped) as mapped:
        for batch in [*loader, *loader]:
            assert_same(batch["x"], tokens.reshape(-1, 1000)[batch.indices])
    assert mapped.call_count == 1

    def after_a_cut(*arguments):
        os.truncate(path, 595_000)  # most of it is still cached, so the map is still used
        return read(*arguments)

    with mock.patch.object(_native, "read_plans", after_a_cut), raises(OSError, "tokens.npy", "cut short"):
        list(loader)


@linux_only("maps files")
def test_a_large_map_is_given_up_after_the_loader_closes(tmp_path):
    np.save(path := tmp_path / "tokens.npy", np.ones(2**23, "u2"))
    maps = Path("/proc/self/maps")
    with sw.Loader({"x": sw.windows(sw.dataset(path), 1000)}, batch_size=500) as loader:
        assert all(batch["x"].all() for batch in loader) and str(path) in maps.read_text()
    for _ in range(3000):
        if str(path) not in maps.read_text():
            break
        time.sleep(0.01)
    assert str(path) not in maps.read_text()


def test_a_state_of_other_shards_is_refused(tmp_path):
    shards(tmp_path, values((8, 2)), [2] * 4)
    ours, theirs = (sw.Loader({"x": sw.concat([tmp_path / f"{n}.h5" for n in (0, middle, 3)])}) for middle in (1, 2))
    with raises(ValueError, "other data"):
        ours.load_state_dict(theirs.state_dict())


def test_a_loader_can_be_pickled(tmp_path):
    array = values((4, 2))
    fields = {"rows": shards(tmp_path, array, [1] * 4), "files": sw.files(tmp_path), "tiny": array}
    next(iter(loader := sw.Loader(fields, batch_size=2)))
    for batch in pickle.loads(pickle.dumps(loader)):
        assert_same(batch["rows"], array[batch.indices]), assert_same(batch["files"][:, 0], batch["rows"])


def test_small_batches_are_read_together_and_a_fault_still_comes_at_its_own(tmp_path):
    for number in range(60):
        np.save(tmp_path / f"{number:02}.npy", np.full(3 if number == 50 else 2, number))
    with mock.patch.object(_native, "read_boxes", side_effect=_native.read_boxes) as calls:
        batches = list(sw.Loader({"x": sw.files(tmp_path)}, batch_size=1, shuffle=False, indices=range(50)))
    assert [batch["x"].tolist() for batch in batches] == [[[number] * 2] for number in range(50)]
    assert calls.call_count == 5
    loop = iter(sw.Loader({"x": sw.files(tmp_path)}, batch_size=1, shuffle=False))
    assert [batch["x"][0, 0] for batch in islice(loop, 50)] == list(range(50))
    with raises(ValueError, "50.npy"):
        next(loop)


def test_tiny_rows_are_kept_in_memory_while_their_file_stays_the_same(path):
    labels = write(path, values((5000, 2)), chunks=(1, 2))
    loader = sw.Loader({"y": sw.dataset(path).lazy[::-1]}, batch_size=100, dtype="f8")
    for expected in (labels, labels + 1):
        write(path, expected, chunks=(1, 2))
        for batch in loader:
            assert_same(batch["y"], expected[::-1][batch.indices].astype("f8"))
        with mock.patch.object(ChunkedArray, "plans") as from_the_file:
            list(loader)
        assert not from_the_file.called
    with sw.config(memory=100_000), mock.patch.object(_native, "Plan", side_effect=_native.Plan) as from_the_file:
        list(loader)
    assert from_the_file.called


def test_a_transform_runs_on_the_loaders_threads_before_the_move(opaque):
    def doubled(batch, rng):
        assert isinstance(batch["x"], np.ndarray) and threading.current_thread().name == "slabwise loader"
        batch["y"], batch["names"] = batch["x"][:, ::-1] * 2, ["a"]
        return batch

    array = values((4, 3))
    (batch,) = sw.Loader({"x": array}, transform=doubled, device=opaque)
    assert batch["x"].device == batch["y"].device == opaque and batch["names"] == ["a"]
    assert_same(batch["y"].numpy(), array[batch.indices, ::-1] * 2)


def test_the_copy_to_a_device_overlaps_the_next_read(opaque):
    reads, read, move, overlapped = threading.Semaphore(0), MemoryField.read, epoch._on, []

    def slow_move(*both):
        if not overlapped:
            overlapped.append(all(reads.acquire(timeout=30) for _ in range(2)))
        return move(*both)

    with (
        mock.patch.object(MemoryField, "read", lambda *both: (read(*both), reads.release())[0]),
        mock.patch.object(epoch, "_on", slow_move),
    ):
        got = [batch["x"].numpy() for batch in sw.Loader({"x": values(4)}, batch_size=1, shuffle=False, device=opaque)]
    assert overlapped == [True]
    assert_same(np.concatenate(got), values(4))


@pytest.mark.parametrize("argument", ["transform", "crop_at"])
@pytest.mark.parametrize("place", [None, DEVICES[3]])
def test_a_users_error_arrives_at_its_own_batch(argument, place, new_threads):
    def picky(given, rng):
        if 4 in np.ravel(getattr(given, "indices", given)):
            raise ZeroDivisionError("mine")
        return given

    loop = iter(
        sw.Loader({"x": values((9, 3))}, batch_size=2, shuffle=False, crop=1, device=place, **{argument: picky})
    )
    assert [next(loop).indices.tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(ZeroDivisionError, match="mine") as caught:
        next(loop)
    assert traceback.extract_tb(caught.tb)[-1].name == "picky" and not new_threads()


@pytest.mark.parametrize(
    ("options", "builtin", "cause"),
    [
        ({"indices": [0, 4]}, IndexError, "indices has 4"),
        ({"indices": [-5]}, ValueError, "indices has -5"),
        ({"indices": [True, False]}, IndexError, "indices is a mask of 2"),
        ({"indices": [0.5]}, ValueError, "indices must be integers"),
        ({"indices": []}, ValueError, "indices selects no"),
        ({"indices": [[0], [1, 2]]}, ValueError, "indices must be a flat"),
        ({"weights": [1, -1, 1, 1]}, ValueError, "weights[1] is -1"),
        ({"weights": [1, 1, np.nan, 1]}, ValueError, "weights[2] is nan"),
        ({"weights": [1, 1, 1, np.inf]}, ValueError, "weights[3] is inf"),
        ({"weights": [0, 0, 0, 0]}, ValueError, "weights are all zero"),
        ({"weights": [1, 0, 0, 0], "indices": [1]}, ValueError, "weights are all zero for these"),
        ({"weights": [1, 1]}, ValueError, "weights has 2"),
        ({"weights": list("abcd")}, ValueError, "weights must be real"),
        ({"weights": [1] * 4, "shuffle": "chunks"}, ValueError, "rules out shuffle='chunks'"),
        ({"samples_per_epoch": 0}, ValueError, "samples_per_epoch"),
        ({"crop_at": "middle", "crop": 1}, ValueError, "crop_at is 'center'"),
        ({"crop_at": "center"}, ValueError, "crop_at places a crop"),
        ({"transform": 3}, TypeError, "transform"),
    ],
)
def test_bad_arguments_are_refused_at_once(options, builtin, cause):
    with raises(builtin, cause):
        sw.Loader({"x": values((4, 3))}, **options)


def test_bad_windows_and_bad_answers():
    array = values((4, 3))
    for builtin, cause, call in [
        (ValueError, "shape (5,) is larger", lambda: sw.windows(array, 5)),
        (ValueError, "shape (1, 1, 1)", lambda: sw.windows(array, (1, 1, 1))),
        (ValueError, "stride", lambda: sw.windows(array, 2, 0)),
        (ValueError, "stride (1, 1)", lambda: sw.windows(array, 2, (1, 1))),
        (ValueError, "masked", lambda: sw.Loader({"x": np.ma.masked_equal([1, -9], -9)})),
        (TypeError, "str", lambda: sw.windows("tokens.npy", 2)),
        (IndexError, "index 2", lambda: sw.windows(array, 2)[2]),
        (ValueError, "'x' has 2, 'y' has 4", lambda: sw.Loader({"x": sw.windows(array, 2), "y": array})),
        (TypeError, "must return the batch", lambda: list(sw.Loader({"x": array}, transform=lambda *_: None))),
        (ValueError, "crop_at gave 'a'", lambda: list(sw.Loader({"x": array}, crop=1, crop_at=lambda *_: "a"))),
        (ValueError, "crop_at gave (1, 2)", lambda: list(sw.Loader({"x": array}, crop=1, crop_at=lambda *_: (1, 2)))),
    ]:
        with raises(builtin, cause):
            call()

import math
import os
import pickle
from unittest import mock

import h5py
import numpy as np
import pytest
from helpers import (
    FILTERS,
    any_keys,
    assert_indexes_like_numpy,
    assert_same,
    basic_keys,
    not_on_windows,
    raises,
    values,
    work,
    write,
)
from hypothesis import given
from hypothesis import strategies as st

import slabwise as sw
from slabwise import _native
from slabwise._joins.parts import Member


def write_days(folder, lengths=(4, 3, 0, 5, 4), shape=(6, 5), **options):
    options = options or {"chunks": (2, 3, 5), "compression": "gzip", "maxshape": (None, *shape)}
    parts = [values((length, *shape), "f4", day) + day for day, length in enumerate(lengths)]
    for day, part in enumerate(parts):
        write(folder / f"day_{day}.h5", part, **options)
    return np.concatenate(parts)


@pytest.fixture
def days(tmp_path):
    array = write_days(tmp_path)
    return sw.concat(sw.files(tmp_path)), array


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """One cube in every kind of file, from which parts of any shape are cut."""
    folder, cube = tmp_path_factory.mktemp("stored"), values((8, 8, 8))
    np.save(folder / "c.npy", cube), np.save(folder / "f.npy", np.asfortranarray(cube))
    np.savez(folder / "plain.npz", cube), np.savez_compressed(folder / "deflated.npz", cube)
    write(folder / "swapped.h5", cube.astype(">i4"))
    for name in ("shuffle+gzip", "bitshuffle-lz4", "zstd"):
        write(folder / f"{name}.h5", cube, chunks=(3, 2, 5), **FILTERS[name])
    return folder, [sw.dataset(path) for path in sw.files(folder)], cube


def draw_part(draw, stored, shape, depth):
    """Something of this shape, with what NumPy makes of it."""
    folder, datasets, cube = stored
    kind = draw(st.sampled_from(["view", "file", "concat", "stack"][: 4 if depth and shape else 2]))
    if kind == "file":
        array = values(shape, seed=(seed := draw(st.integers(0, 3))))
        path = folder / "whole" / f"{shape}{seed}.{'npy' if seed < 2 or not array.size or not shape else 'h5'}"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            np.save(path, array) if path.suffix == ".npy" else write(path, array, chunks=True, compression="gzip")
        return sw.dataset(path), array
    if kind == "view":
        steps = [draw(st.sampled_from([1, 1, 2, -1, -2])) for _ in range(3)]
        order = draw(st.permutations(range(3)))
        cut = (*(slice(size) for size in shape), *[draw(st.integers(0, 3))] * (3 - len(shape)))
        source, key = draw(st.sampled_from(datasets)), tuple(slice(None, None, step) for step in steps)
        return source.lazy[key].transpose(order)[cut], np.asarray(cube[key].transpose(order)[cut])
    axis = draw(st.integers(0, len(shape) - 1))
    if kind == "stack" and shape[axis]:
        shapes = [shape[:axis] + shape[axis + 1 :]] * shape[axis]
    else:
        kind, cuts = "concat", sorted(draw(st.lists(st.integers(0, shape[axis]), max_size=2)))
        shapes = [(*shape[:axis], int(n), *shape[axis + 1 :]) for n in np.diff([0, *cuts, shape[axis]])]
    ours, theirs = zip(*(draw_part(draw, stored, each, depth - 1) for each in shapes), strict=True)
    axis -= len(shape) * draw(st.booleans())
    joined, array = getattr(sw, kind)(ours, axis), getattr(np, kind)(theirs, axis)
    return (joined.lazy[::-1], array[::-1]) if depth < 3 and draw(st.booleans()) else (joined, array)


@given(st.data())
def test_nested_joins_take_any_key_as_numpy_does(stored, data):
    shape = tuple(data.draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)))
    part, array = draw_part(data.draw, stored, shape, 3)
    joined = sw.concat([part])
    assert (joined.shape, joined.dtype) == (array.shape, array.dtype)
    for _ in range(4):
        assert_indexes_like_numpy(joined, array, data.draw(any_keys(shape)))
    key = data.draw(basic_keys(shape))
    assert_same(joined.lazy[key].T.read(dtype="f8"), np.asarray(array[key], "f8").T)


@pytest.fixture(scope="module")
def folder_of_cubes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cubes")
    array = write_days(folder, (4,) * 5)
    return sw.files(folder), np.split(array, 5)


@given(st.data(), st.sampled_from(["concat", "stack"]), st.integers(-3, 2))
def test_files_are_joined_along_any_axis(folder_of_cubes, data, kind, axis):
    files, parts = folder_of_cubes
    joined, array = getattr(sw, kind)(files, axis), getattr(np, kind)(parts, axis)
    for keys in (any_keys, basic_keys, basic_keys):
        assert_indexes_like_numpy(joined, array, data.draw(keys(array.shape)))


def test_it_works_wherever_a_dataset_does(days, tmp_path, device):
    joined, array = days
    assert_same(joined.lazy[3:, 1].read(device=device).numpy(), array[3:, 1])
    assert_same(joined.lazy[...].max(axis=(1, 2)), array.max(axis=(1, 2)))
    assert_same(joined.oindex[[9, 0], :, [1, 2]], array[[9, 0]][:, :, [1, 2]])
    assert_same(joined.lazy[...].histogram(4)[0], np.histogram(array, 4)[0])
    assert_same(pickle.loads(pickle.dumps(joined))[2:9], array[2:9])
    assert_same(pickle.loads(pickle.dumps(joined.to_dask((5, 6, 5))))[2:].compute(), array[2:])
    assert_same(next(iter(sw.Loader({"x": joined}, shuffle=False)))["x"], array)
    assert_same(np.concatenate([block for _, block in joined.lazy[...].blocks(max_bytes=500)]), array)
    cost = joined.lazy[3:5, 0].explain()
    assert (cost.reader, cost.chunks, cost.bytes_decoded, cost.advice) == ("native", 2, 240, None)
    sw.save(tmp_path / "copy.hdf", "all", joined)
    assert_same(sw.load(tmp_path / "copy.hdf", "all"), array)
    assert joined == pickle.loads(pickle.dumps(joined)) != sw.concat(sw.files(tmp_path, "day*"), dtype="f8")
    assert (joined.name, joined.chunks, joined.compression) == ("/data", (2, 3, 5), "gzip")
    with raises(PermissionError):
        joined[0] = 1


@pytest.mark.parametrize("suffix", ["h5", "npy"])
def test_files_like_the_first_are_opened_in_the_core_and_only_when_needed(tmp_path, suffix):
    array = values((300, 2, 3))
    for number, part in enumerate(array):
        path = tmp_path / f"{number:03}.{suffix}"
        np.save(path, part) if suffix == "npy" else write(path, part, chunks=(1, 3), compression="gzip")
    with mock.patch.object(Member, "open", autospec=True, side_effect=Member.open) as in_python:
        joined = pickle.loads(pickle.dumps(sw.stack(sw.files(tmp_path))))
        with work() as done:
            assert_same(joined[100:103], array[100:103])
        assert_same(joined[::-1], array[::-1])
    assert in_python.call_count == 1 and done["decoded"] == (72 if suffix == "h5" else 0)


@not_on_windows("has no limit on handles")
def test_more_files_than_descriptors(tmp_path):
    import resource

    for number in range(600):
        np.save(tmp_path / f"{number:03}.npy", np.full(1 + number % 2, number))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 200, limits[1]))
    try:
        assert_same(sw.concat(sw.files(tmp_path))[...], np.arange(600).repeat([1, 2] * 300))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_parts_outlive_their_file_object_and_may_be_joined_one_at_a_time(path):
    array = write(path, values((40, 2)))
    with sw.open(path) as file:
        joined = sw.concat([file["data"].lazy[:1]])
        for row in range(1, 40):
            joined = sw.concat([joined, file["data"].lazy[row : row + 1]])
    assert_same(joined[...], array)


def test_the_parts_may_lie_in_the_file_that_is_written(path):
    sw.save(path, "/", {"a": values(5), "b": values(7)})
    both = np.concatenate([values(5), values(7)])
    sw.save(path, "c", sw.concat([sw.dataset(path, "a"), sw.dataset(path, "b")]))
    with sw.open(path, "a") as file:
        file.write("a", sw.concat([file["a"], file["b"]]), overwrite=True)
    assert_same(sw.load(path, "a"), both), assert_same(sw.load(path, "c"), both)


def test_text_and_records(tmp_path):
    records = values(4, [("a", "i2"), ("b", "f8")])
    for number, word in enumerate(["één", "two"]):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["word"], file["records"], file["fixed"] = word, records, np.array([b"x" * (number + 1)])
    assert sw.stack(sw.files(tmp_path, member="word")).asstr()[:].tolist() == ["één", "two"]
    assert_same(sw.concat(sw.files(tmp_path, member="records"))["b"], np.tile(records["b"], 2))
    assert sw.concat(sw.files(tmp_path, member="fixed"), dtype="S2")[:].tolist() == [b"x", b"xx"]


def packed(path, scale, offset, fill, dtype="i2"):
    with h5py.File(path, "w") as file:
        file["t"] = np.array([1, 2, fill], dtype)
        file["t"].attrs.update(scale_factor=scale, add_offset=offset, _FillValue=np.array(fill, dtype), units="K")
        file["t"].attrs.update(nan=math.nan, names=["a", "b"])
    return np.array([scale + offset, 2 * scale + offset, np.nan])


def test_attributes_are_those_agreed_on_and_each_part_is_unpacked_by_its_own(tmp_path):
    parts = [packed(tmp_path / f"{n}.h5", *each) for n, each in enumerate([(0.5, 10.0, -1), (0.25, 10.0, -9)])]
    joined, expected = sw.concat(sw.files(tmp_path)), np.concatenate(parts)
    assert sorted(joined.attrs) == ["names", "nan", "units"] and joined.attrs["units"] == "K"
    assert_same(joined[...], expected)
    assert_same(joined.unpacked.read(), expected)
    assert_same(pickle.loads(pickle.dumps(joined.unpacked[::-2])).read(), expected[::-2])
    assert_same(sw.stack([joined, joined]).unpacked.read(), np.stack([expected] * 2))
    first = sw.dataset(tmp_path / "0.h5")
    assert_same(sw.concat([first, first]).unpacked.read(), np.tile(parts[0], 2))
    again = sw.concat([first.unpacked, first], dtype="f8")
    assert "scale_factor" not in again.attrs
    assert_same(again.unpacked.read(), np.tile(parts[0], 2))


def test_a_dtype_joins_others_and_a_value_that_does_not_fit_names_its_file(tmp_path):
    np.save(tmp_path / "a.npy", np.array([1, 2], "u1")), np.save(tmp_path / "b.npy", np.array([300], ">i4"))
    with raises(ValueError, "b.npy has dtype >i4", "a.npy has uint8", "Pass a dtype"):
        sw.concat(sw.files(tmp_path))
    assert_same(sw.concat(sw.files(tmp_path), dtype="f4")[:], np.array([1, 2, 300], "f4"))
    narrow = sw.concat(sw.files(tmp_path), dtype="u1")
    assert narrow[:2].tolist() == [1, 2]
    with raises(ValueError, "b.npy", "300 does not fit"):
        narrow.lazy[:].read(dtype="f8")


def damage(path):
    with h5py.File(path) as file:
        offset = file["data"].id.get_chunk_info(0).byte_offset
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(offset), file.write(b"rot")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("day", [1, 0])
@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (os.unlink, "no file"),
        (damage, "chunk (0, 0, 0)"),
        (lambda path: path.write_bytes(path.read_bytes()[:900]), "cut short"),
        (lambda path: write(path, sw.dataset(path)[...] + 1), "replaced"),
        (lambda path: write(path, values((3, 6, 9), "f4")), "now has shape (3, 6, 9)"),
        (lambda path: write(path, sw.dataset(path)[...].astype("i4")), "now has dtype int32"),
    ],
)
def test_a_bad_part_is_named_and_the_others_are_still_read(days, tmp_path, change, cause, is_pickled, day):
    joined, array = days
    assert_same(joined[...], array)
    change(tmp_path / f"day_{day}.h5")
    joined = pickle.loads(pickle.dumps(joined)) if is_pickled else joined
    for key in (np.s_[:6], [0, 4]):
        with raises(OSError, f"day_{day}.h5", cause):
            joined[key]
    assert_same(joined[7:], array[7:])


def test_refresh_takes_the_parts_as_they_are(days, tmp_path):
    joined, array = days
    write(tmp_path / "day_4.h5", array[:9])
    joined.refresh()
    assert_same(joined[...], np.concatenate([array[:12], array[:9]]))


def test_bad_arguments(days, tmp_path):
    joined, _ = days
    np.save(tmp_path / "scalar.npy", 1)
    write(tmp_path / "day_3.h5", values((5, 6, 7), "f4"))
    for builtin, cause, call in [
        (ValueError, "day_3.h5 has shape (5, 6, 7)", lambda: sw.concat(sw.files(tmp_path, "day*"))),
        (ValueError, "day_1.h5 has shape (3, 6, 5)", lambda: sw.stack(sw.files(tmp_path, "day*"))),
        (FileNotFoundError, "'*.nc'", lambda: sw.concat(sw.files(tmp_path, "*.nc"))),
        (FileNotFoundError, "gone.h5", lambda: sw.concat(sw.files([tmp_path / "day_0.h5", tmp_path / "gone.h5"]))),
        (KeyError, "day_0.h5 has no 'dat'", lambda: sw.concat(sw.files(tmp_path, "day*", member="dat"))),
        (ValueError, "at least one", lambda: sw.concat([])),
        (ValueError, "Use stack", lambda: sw.concat(sw.files(tmp_path, "*.npy"))),
        (IndexError, "axis", lambda: sw.concat([joined], 3)),
        (TypeError, "axis", lambda: sw.stack([joined], None)),
        (TypeError, "slabwise.files", lambda: sw.concat("day*.h5")),
        (TypeError, "list", lambda: sw.concat(joined)),
        (TypeError, "ndarray", lambda: sw.concat([joined, np.zeros(3)])),
    ]:
        with raises(builtin, cause):
            call()


def test_parts_that_would_mean_something_else_are_refused(tmp_path):
    for number, (dims, labels) in enumerate([("tyx", {"R": 0, "G": 1}), ("txy", {"R": 1, "G": 0})]):
        sw.save(tmp_path / f"{number}.h5", "grid", values((2, 3, 3)), dims=tuple(dims))
        sw.save(tmp_path / f"{number}.h5", "colour", np.zeros(2, h5py.enum_dtype(labels)))
    with raises(ValueError, "1.h5", "dimensions ('t', 'x', 'y')"):
        sw.concat(sw.files(tmp_path, member="grid"))
    with raises(ValueError, "1.h5", "'G': 0"):
        sw.concat(sw.files(tmp_path, member="colour"))


def test_a_second_array_in_a_later_file_needs_a_member(tmp_path):
    write_days(tmp_path, (2, 2))
    with h5py.File(tmp_path / "day_1.h5", "a") as file:
        file["other"] = 1
    with raises(ValueError, "day_1.h5", "several arrays"):
        sw.concat(sw.files(tmp_path))


@pytest.mark.parametrize(
    "filters", [["bitshuffle-lz4"] * 3, ["bitshuffle-lz4", "gzip", "gzip"], ["gzip", "bitshuffle-lz4"]], ids=str
)
def test_a_reduction_takes_large_chunks_in_parts_only_if_all_files_allow_it(tmp_path, filters):
    paths = [tmp_path / f"{number}.h5" for number in range(len(filters))]
    frames = values((2, 1024, 1024), "u2")
    for path, name in zip(paths, filters, strict=True):
        write(path, frames, chunks=(1, 1024, 1024), **FILTERS[name])
    with (
        sw.config(threads=1),
        mock.patch.object(_native, "fold_block", wraps=_native.fold_block) as fold,
        work() as done,
    ):
        assert_same(sw.concat(paths).lazy[...].max(axis=0), frames.max(axis=0))
    assert done["decoded"] == len(paths) * frames.nbytes
    accumulators = max(call.args[3].size for call in fold.call_args_list)
    assert (accumulators < frames[0].size) == ("gzip" not in filters)


@pytest.mark.parametrize("dtype", ["f4", "f8"])  # to NumPy, the dtype float64 equals None
def test_a_join_keeps_its_dtype_as_a_part_of_another(path, dtype):
    array = write(path, np.arange(3, dtype="i4"))
    inner = sw.concat([sw.dataset(path)] * 2, dtype=dtype)
    assert_same(sw.concat([inner, inner])[:], np.tile(array, 4).astype(dtype))

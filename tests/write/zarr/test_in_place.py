"""The calls of a Zarr store that is open for writing."""

import errno
import json
import os
from functools import partial
from unittest import mock

import dask.array as da
import numcodecs
import numpy as np
import pytest
import xarray
import zarr
from helpers import assert_same, peak_bytes, raises, values

import slabwise as sw
from slabwise import _system

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore::zarr.errors.ZarrUserWarning")
ARRAY = values((6, 8))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.zarr"


def files(path):
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in path.rglob("*") if file.is_file()}


def seen(path, **options):
    members = zarr.open_group(path, mode="r", **options).members(max_depth=None)
    return {name: (getattr(node, "shape", None), dict(node.attrs)) for name, node in members}


def test_modes(path):
    with sw.open(path, "x") as file:
        file["x"] = ARRAY
    with raises(FileExistsError, "'x'"):
        sw.open(path, "x")
    with sw.open(path, "a") as file:
        assert_same(file["x"][...], ARRAY)
    with raises(ValueError, "closed"):
        file["y"] = 1
    with sw.open(path, "w") as file:
        assert not list(file)
    assert list(files(path)) == ["zarr.json"]
    (other := path.with_name("other.zarr")).mkdir()
    (other / "thesis.tex").write_text("years of work")
    with raises(FileExistsError, "not a Zarr store"):
        sw.open(other, "w")
    assert list(files(other)) == ["thesis.tex"]


@pytest.mark.parametrize("version", [2, 3])
def test_every_call_leaves_the_summary_true(path, version):
    zarr.open_group(path, zarr_format=version).create_group("g")
    zarr.consolidate_metadata(path)
    calls = [
        lambda: file.write("g/x", ARRAY, chunks=(4, 4), compression="zstd", attrs={"units": "K"}),
        lambda: file.append("log/loss", [0.5, 0.4]),
        lambda: file.append("log/loss", 0.3, attrs={"note": "falls"}),
        lambda: file.create("big", (10**6, 5), "f4", chunks=(10, 5), fill_value=np.nan).resize(10**7, axis=0),
        lambda: file["g/x"].attrs.update(scale=np.float32(0.1), limit=np.inf),
        lambda: file["g/x"].attrs.pop("units"),
        lambda: file.attrs.update(title="a run"),
        lambda: file.copy("g/x", "copy", compression="gzip"),
        lambda: file.write("copy", -ARRAY, overwrite=True),
        lambda: file.move("g", "moved/deeper"),
        lambda: file.__delitem__("big"),
    ]
    with sw.open(path, "a") as file:
        for call in calls:
            call()
            assert seen(path, use_consolidated=True) == seen(path, use_consolidated=False)
        assert dict(file.attrs) == {"title": "a run"} and file["moved/deeper/x"].attrs["limit"] == np.inf
    group = zarr.open_group(path, mode="r")
    assert (group.metadata.zarr_format, sorted(group), group.attrs["title"]) == (
        version,
        ["copy", "log", "moved"],
        "a run",
    )
    assert_same(group["moved/deeper/x"][...], ARRAY)
    assert_same(group["copy"][...], -ARRAY)
    assert (group["log/loss"][...].tolist(), group["log/loss"].attrs["note"]) == ([0.5, 0.4, 0.3], "falls")
    assert "units" not in group["moved/deeper/x"].attrs


def test_refused_calls_change_nothing(path):
    with sw.open(path, "a") as file:
        file.write("g/x", ARRAY.astype("u1") % 9, chunks=(2, 2))
        dataset, before = file["g/x"], files(path)
        for kind, fragment, call in [
            (ValueError, "300", lambda: dataset.__setitem__(..., np.r_[np.ones(47), 300].reshape(6, 8))),
            (ValueError, "does not fit", lambda: dataset.__setitem__(0, np.ones(7))),
            (IndexError, "6", lambda: dataset.__setitem__(6, 1)),
            (ValueError, "value[None]", lambda: file.append("g/x", np.ones(8, "u1"))),
            (TypeError, "dtype", lambda: file.append("g/x", np.ones((1, 8)), dtype="f8")),
            (TypeError, "is a group", lambda: file.append("g", [1])),
            (TypeError, "dim=", lambda: file.append("new", {"a": [1]})),
            (ValueError, "exists", lambda: file.create("g/x", 3, "u1")),
            (ValueError, "fill_value", lambda: file.create("y", 3, "u1", fill_value=[1, 2])),
            (ValueError, "Pass each size", lambda: dataset.resize(3)),
            (ValueError, "cannot hold", lambda: dataset.resize((2**40, 2**40))),
            (TypeError, "no links", lambda: file.link("l", "g")),
            (TypeError, "JSON", lambda: dataset.attrs.update(a=object())),
            (ValueError, "slabwise's own", lambda: file.attrs.update(slabwise_append=1)),
            (KeyError, "'g'", lambda: file.__delitem__("h")),
            (ValueError, "into itself", lambda: file.move("g", "g/h")),
            (ValueError, "exists", lambda: file.move("g/x", "g")),
            (ValueError, "name", lambda: file.move("g/x", "../x")),
            (ValueError, "name", lambda: file.append("../x", [1])),
            (ValueError, "HDF5", lambda: file.write("v", dataset, virtual=True)),
        ]:
            with raises(kind, fragment):
                call()
    assert files(path) == before


def test_an_exception_leaves_the_calls_that_have_returned(path):
    with pytest.raises(ZeroDivisionError), sw.open(path, "a") as file:
        file["x"] = [1]
        file["y"] = 1 / 0
    assert list(sw.open(path)) == ["x"]


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_that_is_one_array(path, version):
    zarr.create_array(path, data=ARRAY, chunks=(4, 4), zarr_format=version)
    with sw.open(path, "a") as file:
        file["data"][1] = 5
        file.append("data", ARRAY[:1])
        file["data"].attrs["a"] = 1
        with raises(ValueError, "single array"):
            file["other"] = [1]
    assert_same(zarr.open_array(path)[...], np.vstack([ARRAY[:1], np.full((1, 8), 5, "i4"), ARRAY[2:], ARRAY[:1]]))


def test_a_path_into_a_store(path):
    with sw.open(path / "run", "a") as file:
        file.append("x", [1])
    with sw.open(path / "run/x", "a") as file:
        file.append("data", [2])
    assert zarr.open_group(path, use_consolidated=True)["run/x"][...].tolist() == [1, 2]


@pytest.mark.parametrize("version", [2, 3])
def test_text_records_dates_and_single_values(path, version):
    zarr.open_group(path, zarr_format=version)
    records = np.array([(1, 0.5), (2, 1.5), (3, 2.5)], [("a", "i4"), ("b", "f8")])
    with sw.open(path, "a") as file:
        file.append("text", ["a", "bü", "c"], chunks=(2,))
        file.append("text", ["long" * 9])
        file["text"][[0]] = ["first"]
        file["text"].resize(3)
        file["text"].resize(5)
        file.write("records", records, chunks=(2,))
        file["records"]["b", 1:] = records["b"][1:] = [7, 8]
        file["records"][0] = records[0] = (9, 9.5)
        file.append("days", np.array(["2021-01-01"], "M8[s]"))
        file.append("days", np.datetime64("2021-01-02"))
        file["one"] = 1.5
        file["one"][()] = 2.5
    group = zarr.open_group(path, mode="r")
    assert group["text"][...].tolist() == ["first", "bü", "c", "", ""]
    assert_same(group["records"][...], records)
    assert_same(group["days"][...], np.array(["2021-01-01", "2021-01-02"], "M8[s]"))
    assert group["one"][...] == 2.5


def test_xarray_opens_what_is_added_to_version_2(path):
    xarray.Dataset({"old": ("x", [1.0, np.nan])}).to_zarr(path, zarr_format=2)
    with sw.open(path, "a") as file:
        file.write("zeros", [0, 0], dims="x")
        file.write("masked", [0, -1], dims="x", attrs={"_FillValue": -1})
        with raises(ValueError, "Zarr 2", "shards"):
            file.write("y", [1, 2], shards=(2,))
        with raises(ValueError, "fill value"):
            file["masked"].attrs["_FillValue"] = 0
    got = xarray.open_zarr(path)
    np.testing.assert_array_equal([got.zeros, got.masked], [[0, 0], [0, np.nan]])


def test_the_names_of_unnamed_axes_follow_their_lengths(path):
    with sw.open(path, "a") as file:
        file.write("/", {"a": [1, 2], "b": [3, 4]})
        file.append("a", [5])
        assert file["a"].dims == (None,)
    assert xarray.open_zarr(path).a.values.tolist() == [1, 2, 5]


@pytest.mark.parametrize("separator", [".", "/"])
def test_an_undeclared_separator_is_kept(path, separator):
    keys = {"name": "v2", "separator": separator}
    zarr.open_group(path, zarr_format=2).create_array("x", data=ARRAY, chunks=(4, 4), chunk_key_encoding=keys)
    declared = json.loads((document := path / "x/.zarray").read_text())
    document.write_text(json.dumps({name: each for name, each in declared.items() if name != "dimension_separator"}))
    with sw.open(path, "a") as file:
        file["x"][:, 3:5] = 0
    document.write_text(json.dumps(declared))
    assert_same(zarr.open_array(path / "x")[...], ARRAY * ~np.isin(np.arange(8), [3, 4]))


@pytest.mark.parametrize(
    "codec",
    [
        numcodecs.Delta("f8"),
        numcodecs.FixedScaleOffset(10, 100, "f8", "u2"),
        numcodecs.Quantize(2, "f8"),
        numcodecs.BitRound(5),
        numcodecs.Shuffle(8),
        numcodecs.Fletcher32(),
        numcodecs.LZ4(),
        numcodecs.LZMA(),
    ],
    ids=lambda codec: codec.codec_id,
)
def test_filters_give_what_they_give_in_zarr_python(path, codec):
    group, new = zarr.open_group(path, zarr_format=2), 10 + np.arange(6) / 7
    for name in "ab":
        group.create_array(name, data=np.full(10, 11.0), chunks=(4,), filters=[codec], fill_value=10)
    group["a"][3:9] = new
    with sw.open(path, "a") as file:
        file["b"][3:9] = new
    assert_same(group["b"][...], group["a"][...])


@pytest.mark.parametrize("value", [5.0, 1e6, np.nan])
def test_a_value_that_a_filter_would_wrap_around_is_refused(path, value):
    filters = [numcodecs.FixedScaleOffset(10, 100, "f8", "u2")]
    array = zarr.create_array(path, data=np.full(4, 11.0), filters=filters, zarr_format=2)
    with sw.open(path, "a") as file, raises(ValueError, "fixedscaleoffset"):
        file["data"][1] = value
    assert array[...].tolist() == [11] * 4


@pytest.mark.parametrize("shards", [None, (4, 4)])
def test_shrinking_and_growing_a_huge_array_gives_the_fill_value(path, shards):
    with sw.open(path, "a") as file:
        dataset = file.create("x", (10**8, 10**8), "i4", chunks=(2, 2), shards=shards, fill_value=-1)
        dataset[:6, :8] = ARRAY
        dataset[-1, -1] = 1
        dataset.resize((3, 5))
        assert len(files(path / "x")) == 1 + (2 if shards else 6)
        dataset.resize((10**8, 10**8))
        assert_same(dataset[:6, :8], np.pad(ARRAY[:3, :5], [(0, 3), (0, 3)], constant_values=-1))
        assert dataset[-1, -1] == -1


def test_what_a_failed_append_has_left_never_shows(path):
    with sw.open(path, "a") as file:
        file.append("x", [1, 2, 3], chunks=(2,))
        failing = mock.patch("slabwise._write.zarr.shapes.commit", side_effect=OSError(errno.ENOSPC, "full"))
        with failing, raises(OSError, "full"):
            file.append("x", [4, 5, 6, 7, 8, 9])
        file.append("x", [0, 0, 0])
        file["x"].resize(9)
        assert file["x"][...].tolist() == [1, 2, 3, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    "lazy",
    [
        lambda path: sw.dataset(path, "x").lazy[...],
        lambda path: sw.dataset(path, "x").lazy[...] + 0,
        lambda path: sw.dataset(path, "x").to_dask((1, 8)),
        lambda path: sw.dataset(zarr.storage.LocalStore(path), "x").lazy[...],
        lambda path: da.from_zarr(str(path), component="x"),
        lambda path: xarray.open_zarr(path).x,
        lambda path: xarray.open_zarr(path, chunks=None).x,
        lambda path: xarray.open_dataset(path, engine="slabwise").x,
    ],
)
def test_an_array_is_assigned_to_itself_as_in_numpy(path, lazy):
    sw.save(path, "x", array := values((40, 8)), chunks=(1, 8))
    with sw.open(path, "a") as file, sw.config(memory=300):
        file["x"][...] = lazy(path)[::-1]
    assert_same(sw.load(path, "x"), array[::-1].copy())


def test_threads_may_share_a_dataset(path):
    with sw.open(path, "a") as file:
        da.store(da.from_array(ARRAY, 1), file.create("x", ARRAY.shape, "i4", chunks=(3, 4)), lock=False, num_workers=8)
    assert_same(sw.load(path, "x"), ARRAY)


def test_parts_of_chunks_are_refused_without_locks(path, monkeypatch):
    sw.save(path, "x", ARRAY, chunks=(4, 4))
    with mock.patch.object(_system, "lock", side_effect=OSError(errno.ENOSYS, "no locks")), sw.open(path, "a") as file:
        for call in (
            lambda: file["x"].__setitem__(0, 1),
            lambda: file.append("x", ARRAY),
            lambda: file["x"].resize((1, 1)),
        ):
            with raises(OSError, "needs a lock"):
                call()
        file["x"][4:] = 2
        assert_same(file["x"][:4], ARRAY[:4])
        monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "FALSE")
        file["x"][0] = 1
        assert file["x"][:, 0].tolist() == [1, *ARRAY[1:4, 0], 2, 2]


@pytest.mark.parametrize("shards", [None, (6, 8)])
def test_a_damaged_chunk_is_not_patched_but_can_be_replaced(path, shards):
    sw.save(path, "x", ARRAY, chunks=(3, 8), shards=shards, compression="zstd")
    os.truncate(path / "x/c/0/0", 20)
    with sw.open(path, "a") as file:
        with raises(OSError, "x/c/0/0", "damaged"):
            file["x"][0, 0] = 1
        file["x"][...] = 1
        assert (file["x"][...] == 1).all()


def test_a_shard_is_changed_in_less_memory_than_it_takes(path):
    sw.save(path, "x", array := values((128, 512, 128)), chunks=(1, 64, 128), shards=(128, 512, 128))
    with sw.open(path, "a") as file, sw.config(memory="2MB"):
        for key in (np.s_[5], np.s_[:120], np.s_[:32, ::2]):
            array[key] += 1
            assert peak_bytes(partial(file["x"].__setitem__, key, array[key]))[1] < array.nbytes / 2
    assert_same(zarr.open_array(path / "x")[...], array)
    assert sorted(files(path)) == ["x/c/0/0/0", "x/zarr.json", "zarr.json"]


def test_an_array_that_is_replaced_during_a_write_is_noticed(path):
    def replacing(block):
        sw.save(path, "x", ARRAY, overwrite=True, chunks=(6, 8))
        return block

    sw.save(path, "x", ARRAY, chunks=(6, 8))
    with sw.open(path, "a") as file, raises(OSError, "replaced or deleted"):
        file.append("x", da.from_array(ARRAY).map_blocks(replacing, meta=ARRAY[:0]))
    assert sw.dataset(path, "x").shape == ARRAY.shape

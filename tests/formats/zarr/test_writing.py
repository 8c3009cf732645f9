"""What `save` and `slabwise copy` write as Zarr is read back equal by others."""

import collections
import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import h5py
import ml_dtypes
import numpy as np
import pytest
import tensorstore
import xarray
import zarr
from helpers import ZSTD_ENGINE, assert_same, raises, run_python, values, work

import slabwise as sw
from slabwise import _system
from slabwise._cli.main import main
from slabwise._write.values.array import Values

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:zarr")
ARRAY = values((7, 9, 10), "f4")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.zarr"


def by_tensorstore(path):
    store = {"driver": "file", "path": f"{path.as_posix()}/"}
    return tensorstore.open({"driver": "zarr3", "kvstore": store}).result().read().result()


def contents(path):
    return {file.relative_to(path).as_posix(): file.is_file() and file.read_bytes() for file in path.rglob("*")}


@pytest.mark.parametrize("compression", [None, "gzip", ("zstd", 9), "lz4", "bitshuffle-lz4"])
@pytest.mark.parametrize("shards", [None, (4, 8, 12)])
def test_others_read_it_back(path, compression, shards):
    array = ARRAY.copy()[::-1]
    array[:4] = 0
    sw.save(path, "g/x", array, chunks=(4, 4, 6), shards=shards, compression=compression, attrs={"range": [0, np.inf]})
    stored = zarr.open_group(path, mode="r")["g/x"]
    assert (stored.chunks, stored.shards, bool(stored.compressors)) == ((4, 4, 6), shards, bool(compression))
    by_xarray = xarray.open_zarr(path, group="g", chunks=None)["x"].values
    for got in (stored[...], by_tensorstore(path / "g/x"), by_xarray, sw.load(path, "g/x")):
        assert_same(got, array)
    assert sorted(os.listdir(path)) == ["g", "zarr.json"]
    assert os.listdir(path / "g/x/c") == ["1"]  # chunks of only the fill value are left out
    assert sw.dataset(path).dims == (None, None, None)


@pytest.mark.parametrize(
    "dtype", ["?", "i1", ">u8", "f2", ">c16", "M8[ms]", "U3", "S2", "V3", "T", ">i2,f4", "bfloat16"]
)
def test_types(path, dtype):
    dtype = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    array = values((5, 3), dtype) if dtype.kind == "V" and dtype.type is np.void else values((5, 3)).astype(dtype)
    shards = (
        None if dtype.type is np.void else (4, 2)
    )  # zarr-python cannot hash such a fill value, which its shards need
    sw.save(path, "x", array, chunks=(2, 2), shards=shards, compression="lz4")
    theirs = by_tensorstore(path / "x") if dtype == ml_dtypes.bfloat16 else zarr.open_array(path / "x")[...]
    for got in (theirs, sw.load(path, "x")):
        assert got.dtype == (dtype if dtype.kind == "T" else dtype.newbyteorder("="))
        assert got.tolist() == array.tolist()


def test_dicts_scalars_and_checkpoints(path):
    tree = {"a": {"text": "é", "number": 3, "words": ["x", "yz"], "empty": np.zeros((0, 2))}, "none": {}}
    sw.save(path, "/", tree, attrs={"nested": {"list": [np.float32(1.5), None, b"b"]}})
    root = zarr.open_group(path, mode="r")
    assert sorted(name for name, _ in root.members(max_depth=None)) == sorted(
        ["a", "none", *(f"a/{n}" for n in tree["a"])]
    )
    assert (root["a/text"][()], root["a/number"][()], root["a/words"][...].tolist()) == ("é", 3, ["x", "yz"])
    assert dict(root.attrs) == {"nested": {"list": [1.5, None, "b"]}}
    state = collections.OrderedDict([(2, (None, b"\xff\0", 1.5)), ("b", [{"lr": 0.1}])])
    sw.save(path, "state", state)
    assert sw.load(path, "state") == state


def test_an_xarray_dataset_comes_back_identical(path):
    times = np.array(["2020-01-01", "2020-01-02"], "M8[ns]")
    dataset = xarray.Dataset(
        {"t2m": (("time", "x"), [[1, np.nan, 3], [4, 5, 6]], {"units": "K"})},
        {"time": times, "x": [10, 20, 30], "station": ("x", ["a", "b", "c"])},
        {"title": "é"},
    )
    sw.save(path, "/", dataset)
    sw.save(path, "again", dataset["t2m"] + 1)
    dataset["again"] = dataset["t2m"] + 1
    xarray.testing.assert_identical(xarray.open_zarr(path, chunks=None), dataset)
    with raises(ValueError, "/x exists with other values"):
        sw.save(path, "shifted", dataset["t2m"].assign_coords(x=[1, 2, 3]))


def test_large_shards_grow_in_files_and_chunks_are_chosen(path):
    array = np.random.default_rng(0).random((40, 60))
    with sw.config(memory=2**14):
        sw.save(path, "x", array, chunks=(4, 5), shards=(40, 30))
    sw.save(path, "y", np.ones((1500, 700), "f4"), shards=(1500, 700), compression="zstd")
    assert_same(by_tensorstore(path / "x"), array)
    assert zarr.open_array(path / "y").chunks == (375, 700)


def test_overwriting(path):
    sw.save(path, "g", {"x": ARRAY, "y": 1}, attrs={"kept": 1})
    opened = sw.dataset(path, "g/x")
    for name, value, overwrite, cause in [("g/x", 1, False, "overwrite=True"), ("g", 1, True, '"all"')]:
        with raises(ValueError, cause):
            sw.save(path, name, value, overwrite=overwrite)
    with raises(OSError, "is an array"):
        sw.save(path, "g/x/below", 1, overwrite="all")
    sw.save(path, "g", {"x": -ARRAY}, overwrite=True, chunks=(1, 9, 10), attrs={"new": 2})
    assert_same(opened[...], -ARRAY)
    group = zarr.open_group(path, mode="r")["g"]  # by the consolidated metadata
    assert (sorted(group), dict(group.attrs), group["x"].chunks) == (["x", "y"], {"kept": 1, "new": 2}, (1, 9, 10))
    sw.save(path, "g/x", opened.lazy[::2], overwrite=True)
    assert_same(sw.load(path, "g/x"), -ARRAY[::2])
    sw.save(path, "g", {"z": 2}, overwrite="all")
    assert list(zarr.open_group(path, mode="r")["g"]) == ["z"] and sw.load(path) == {"g": {"z": 2}}
    sw.save(path, "/", {"only": 3}, overwrite="all")
    assert sorted(os.listdir(path)) == ["only", "zarr.json"]


def test_metadata_comes_last(path):
    def read(where):
        assert not list(path.rglob("zarr.json"))
        with raises(IsADirectoryError, "not a Zarr store"):
            sw.open(path)
        if where[0].start:
            raise KeyboardInterrupt
        return ARRAY[where]

    with sw.config(memory=2000), pytest.raises(KeyboardInterrupt):
        sw.save(path, "x", Values(ARRAY.shape, ARRAY.dtype, read), chunks=(1, 9, 10))
    assert not path.exists()


def test_what_a_killed_save_left_is_cleared(path):
    (left := path / "__slabwise-drafts/killed/new/x/c").mkdir(parents=True)
    (left / "0").write_bytes(b"half")
    sw.save(path, "x", [0])
    assert sorted(contents(path)) == ["x", "x/zarr.json", "zarr.json"]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_failure_at_any_step_of_an_overwrite_leaves_all_as_it_was(path, can_exchange):
    sw.save(path, "/", {"x": ARRAY, "g": {"y": 1}})
    before, left = contents(path), []

    def failing_sync(*_, **__):
        if not left or not left.pop():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with mock.patch.object(_system, "exchange", _system.exchange if can_exchange else lambda *_: False):
        for steps in range(100):
            left[:] = [True] * steps
            try:
                with mock.patch.multiple(_system, fsync=failing_sync, sync_folder=failing_sync):
                    sw.save(path, "/", {"x": -ARRAY, "g": {"y": 2, "z": 3}}, overwrite=True)
                break
            except sw.Error as error:
                assert "No space left" in str(error) and contents(path) == before
    assert steps > 10
    assert_same(sw.load(path, "x"), -ARRAY)
    assert sorted(os.listdir(path)) == ["g", "x", "zarr.json"]


def test_every_file_is_synced_before_the_array_appears(path):
    synced = set()

    def fsync(descriptor, **_):
        if not (path / "x").exists():
            synced.add(os.fstat(descriptor).st_ino)

    with mock.patch.object(_system, "fsync", fsync):
        sw.save(path, "x", np.arange(1, 28), chunks=(1,))
    files = {file.stat().st_ino for file in (path / "x").rglob("*") if file.is_file()}
    assert len(files) == 28 and files <= synced


def test_saves_of_different_names_may_run_at_once(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: sw.save(path, f"g/{number}", number), range(8)))
    assert sorted(zarr.open_group(path, mode="r")["g"]) == list("01234567")


@pytest.mark.parametrize("other", ["thesis.tex", ".zgroup", "x/thesis.tex"])
def test_a_folder_that_is_no_store_is_never_replaced(path, other):
    if "/" in other:
        sw.save(path, "y", 1)
    (path / other).parent.mkdir(exist_ok=True)
    (path / other).write_text("{}")
    before = contents(path)
    with raises(FileExistsError, "never replaced"):
        sw.save(path, "x", ARRAY, overwrite="all")
    assert contents(path) == before


@pytest.mark.parametrize(
    ("name", "options", "kind", "cause"),
    [
        ("../x", {}, ValueError, "'..'"),
        ("__slabwise-x", {}, ValueError, "does not allow"),
        ("zarr.json", {}, ValueError, "does not allow"),
        ("x", {"chunks": (2, 2, 2), "shards": (3, 4, 4)}, ValueError, "multiple"),
        ("x", {"shards": (4, 4)}, ValueError, "do not match"),
        ("x", {"shards": "big"}, TypeError, "must be a shape"),
        ("x", {"compression": "zip"}, ValueError, "'gzip'"),
        ("x", {"attrs": {"a": {1}}}, TypeError, "attribute 'a'"),
        ("x", {"dtype": np.longdouble}, TypeError, "cannot be stored in Zarr"),
    ],
)
def test_bad_arguments_write_nothing(path, name, options, kind, cause):
    if "dtype" in options and np.dtype(options["dtype"]).itemsize == 8:
        pytest.skip("a long double is a double here")
    with raises(kind, cause):
        sw.save(path, name, ARRAY, **options)
    assert not list(path.parent.iterdir())


def test_only_zarr_has_shards(path):
    with raises(ValueError, "only Zarr"):
        sw.save(path.with_suffix(".h5"), "x", ARRAY, shards=(7, 9, 10))
    with raises(ValueError, "only Zarr"), sw.open(path.with_suffix(".h5"), "w") as file:
        file.create("x", (9,), "u1", shards=(3,))


@pytest.mark.parametrize("source", ["in.nc", "in.zarr"])
def test_a_copy_there_and_back_is_identical_for_xarray(path, source):
    dataset = xarray.Dataset(
        {"t2m": (("time", "x"), [[1, np.nan, 3], [4, 5, 6]], {"units": "K"}), "q": ("x", [0.5, np.nan, 1])},
        {"time": np.array(["2020-01-01", "2020-01-02"], "M8[ns]"), "x": [10, 20, 30]},
        {"title": "é", "version": 2},
    )
    encoding = {"t2m": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -99}}
    source, back = path.with_name(source), path.with_name("back.nc")
    if source.suffix == ".nc":
        dataset.to_netcdf(source, encoding=encoding)
    else:
        dataset.to_zarr(source, encoding=encoding, zarr_format=2)
    assert not main(
        ["copy", str(source), "/", str(path), "--chunks", "1,2", "--shards", "2,2", "--compression", "zstd"]
    )
    assert not main(["copy", str(path), "/", str(back)])
    assert zarr.open_array(path / "t2m").shards == (2, 2)
    xarray.testing.assert_identical(xarray.open_zarr(path, chunks=None), dataset)
    xarray.testing.assert_identical(xarray.load_dataset(back, engine=ZSTD_ENGINE), dataset)


@pytest.mark.parametrize("memory", [2**28, 2**19])
def test_rechunking_decodes_each_chunk_about_once(path, memory):
    array = values((32, 64, 64))
    with h5py.File(source := path.with_suffix(".h5"), "w") as file:
        file.create_dataset("x", data=array, chunks=(1, 64, 64), compression="gzip", fillvalue=7)
    with sw.config(memory=memory, cache=0), work() as done:
        assert not main(["copy", str(source), "x", str(path), "--chunks", "32,16,16"])
    assert array.nbytes <= done["decoded"] <= 1.5 * array.nbytes
    assert_same(by_tensorstore(path / "x"), array)
    document = json.loads((path / "x/zarr.json").read_text())
    assert (document["fill_value"], document["codecs"][1]["name"]) == (7, "gzip")


def test_a_group_with_a_member_named_like_the_chunk_folder_replaces_a_zarr_array(tmp_path):
    sw.save(tmp_path / "k.zarr", "x", np.ones(3))
    sw.save(tmp_path / "k.zarr", "x", {"c": np.arange(2)}, overwrite="all")
    assert sw.load(tmp_path / "k.zarr", "x")["c"].tolist() == [0, 1]


@pytest.mark.parametrize("name", ["new.zarr", "new.npy", "new.npz"])
def test_saving_another_format_does_not_load_h5py(tmp_path, name):
    code = """
        import sys, slabwise as sw
        sw.save(sys.argv[1], "data", [1, 2])
        sw.save(sys.argv[2], "/", {"copy": sw.dataset(sys.argv[1]), "text": ["a", "bc"]}, attrs={"units": "m"})
        print(*sys.modules)
    """
    loaded = run_python(code, tmp_path / name, tmp_path / "other.zarr").split()
    assert "slabwise._write.zarr" in loaded
    assert "h5py" not in loaded

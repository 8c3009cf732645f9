"""Dask arrays stream into every format, and each block is computed once."""

import os
from collections import Counter
from unittest import mock

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import xarray
import zarr
from distributed import Client, LocalCluster
from helpers import assert_same, peak_bytes, raises, values

import slabwise as sw
from slabwise._write.zarr.codecs import Codecs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr")
ARRAY = values((23, 30, 17))
TARGETS = [
    ("a.zarr", {}),
    ("a.zarr", {"chunks": (4, 7, 5), "shards": (8, 14, 5), "compression": "zstd"}),
    ("a.zarr", {"chunks": (23, 1, 17)}),
    ("a.h5", {}),
    ("a.h5", {"compression": "gzip"}),
    ("a.h5", {"chunks": (23, 1, 17), "dtype": "f8"}),
    ("a.npy", {}),
    ("a.npz", {}),
    ("a.safetensors", {}),
]


def counted(array, chunks):
    def count(block, block_id=None):
        calls[block_id] += 1
        return block

    calls = Counter()
    return da.from_array(array, chunks).map_blocks(count, meta=array[:0], name=os.urandom(8).hex()), calls


@pytest.mark.parametrize(("name", "options"), TARGETS)
@pytest.mark.parametrize("chunks", [(2, 30, 17), ((1, 9, 0, 13), (11, 19), (17,))])
def test_each_block_is_computed_once(tmp_path, name, options, chunks):
    array, calls = counted(ARRAY, chunks)
    with sw.config(memory=20_000):
        sw.save(tmp_path / name, "data", array, **options)
    assert set(calls.values()) == {1}
    assert_same(sw.load(tmp_path / name, "data"), ARRAY.astype(options.get("dtype", "i4")))
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("name", ["a.zarr", "a.nc"])
def test_what_variables_share_is_computed_once(tmp_path, name):
    shared, calls = counted(ARRAY, (5, 30, 17))
    dataset = xarray.Dataset({"u": (("t", "y", "x"), shared + 1), "v": (("t", "y"), shared.max(axis=2))})
    sw.save(tmp_path / name, "/", dataset, compression="zstd")
    with sw.open(tmp_path / name, "a") as file:
        file.append("/", dataset, dim="t")
        assert set(calls.values()) == {2}
        file["u"][22::-1] = shared
        assert set(calls.values()) == {3}
        assert_same(file["u"][...], np.concatenate([ARRAY[::-1], ARRAY + 1]))
        assert_same(file["v"][23:], ARRAY.max(axis=2))


@pytest.mark.parametrize(("name", "options"), [("a.zarr", {}), ("a.h5", {"chunks": (200, 16, 16)}), ("a.npz", {})])
def test_a_save_holds_few_blocks(tmp_path, name, options):
    array = da.ones((200, 256, 256), chunks=(2, 256, 256), dtype="f4") + 1
    with sw.config(memory="8MB"), dask.config.set(num_workers=2):
        assert peak_bytes(lambda: sw.save(tmp_path / name, "x", array, **options))[1] < array.nbytes / 4
    assert sw.dataset(tmp_path / name, "x").lazy[...].min() == 2


def test_default_chunks_divide_the_blocks(tmp_path):
    sw.save(tmp_path / "a.zarr", "x", da.zeros((90, 181, 720), chunks=(40, 181, 360), dtype="f4"))
    steps, _, columns = sw.dataset(tmp_path / "a.zarr").chunks
    assert 40 % steps == 360 % columns == 0


@pytest.mark.parametrize("name", ["a.zarr", "a.h5", "a.npz"])
def test_bad_arrays_change_nothing(tmp_path, name):
    def failing(block):
        raise FileNotFoundError("the user's own")

    sw.save(path := tmp_path / name, "old", [1])
    array = da.from_array(ARRAY, 10)
    for kind, fragment, bad in [
        (ValueError, "compute_chunk_sizes", array[array > 0]),
        (ValueError, "Dask was told", array.map_blocks(lambda block: block[:1], meta=ARRAY[:0])),
        (ValueError, "does not fit", array.map_blocks(lambda block: block + 0.5, meta=ARRAY[:0], dtype="i4")),
        (ValueError, "mask", da.ma.masked_greater(array, 0)),
    ]:
        with raises(kind, fragment):
            sw.save(path, "x", bad)
    with pytest.raises(FileNotFoundError, match="the user's own") as caught:
        sw.save(path, "x", array.map_blocks(failing, meta=ARRAY[:0]))
    assert not isinstance(caught.value, sw.Error) and list(sw.open(path)) == ["old"]


def test_a_value_outside_an_enumeration_is_refused(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (4,), h5py.enum_dtype({"no": 0, "yes": 1}, "i1"))
    with raises(ValueError, "enumeration"), sw.open(path, "a") as file:
        file["x"][...] = da.arange(4, chunks=2, dtype="i1")
    assert not sw.load(path, "x").any()


def test_odd_arrays(tmp_path):
    odd = {
        "one": np.float32(2.5),
        "none": np.ones((0, 3)),
        "days": np.arange(3).astype("M8[D]"),
        "text": np.array(["a", "bc"]),
    }
    for name in ("a.zarr", "a.h5"):
        with dask.config.set(scheduler="synchronous"):
            sw.save(tmp_path / name, "/", {key: da.from_array(np.asarray(each), 2) for key, each in odd.items()})
        for key, each in odd.items():
            np.testing.assert_array_equal(sw.load(tmp_path / name, key), each, strict=True)


def test_the_workers_of_a_cluster_write_zarr_themselves(tmp_path):
    options = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": str(tmp_path),
    }
    array, path = da.from_array(ARRAY, (5, 11, 17)), tmp_path / "a.zarr"
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        with (
            mock.patch.object(Codecs, "for_encoder", side_effect=AssertionError),
            mock.patch.object(Codecs, "encode", side_effect=AssertionError),
        ):
            sw.save(path, "/", {"x": array, "y": -array}, chunks=(4, 7, 5), shards=(8, 14, 5), compression="zstd")
            with sw.open(path, "a") as file:
                file.append("x", array)
                file["y"][1:, ::2] = array[1:, ::2]
                for _ in range(2):
                    file["y"][...] = da.from_zarr(str(path), component="y")[::-1]
        sw.save(tmp_path / "a.h5", "x", array, compression="gzip")
        with raises(ValueError, "does not fit"):
            sw.save(path, "z", array, dtype="u1")
    expected = -ARRAY
    expected[1:, ::2] = ARRAY[1:, ::2]
    assert_same(zarr.open_array(path / "x")[...], np.concatenate([ARRAY, ARRAY]))
    assert_same(zarr.open_array(path / "y")[...], expected)
    assert_same(sw.load(tmp_path / "a.h5", "x"), ARRAY)
    assert list(sw.open(path)) == ["x", "y"]

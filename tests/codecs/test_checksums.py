"""The Zstandard frames that slabwise writes carry a checksum."""

import json

import h5py
import numpy as np
import pytest
import tensorstore
import zarr
from helpers import chunk_info, overwrite, raises, write

import slabwise as sw

NOISE = np.random.default_rng(0).integers(0, 256, 3000, "u1")  # stored as it is, so only a checksum shows damage


def written(path, route):
    if route == "save":
        sw.save(path, "data", NOISE, chunks=(1000,), compression="zstd")
        return
    if route == "append to another's":
        write(path, NOISE[:0], chunks=(1000,), maxshape=(None,), compression=32015)
    with sw.open(path, "a") as file:
        if route == "assign":
            file.create("data", NOISE.shape, "u1", chunks=(1000,), compression="zstd")
        for start in range(0, 3000, 300):
            if route == "assign":
                file["data"][start : start + 300] = NOISE[start : start + 300]
            else:
                file.append("data", NOISE[start : start + 300], chunks=(1000,), compression="zstd")


@pytest.mark.parametrize("route", ["save", "append", "assign", "append to another's"])
def test_damage_to_an_hdf5_chunk_is_noticed(path, route):
    written(path, route)
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["data"], NOISE)
    offset = chunk_info(path, 1).byte_offset + 500
    overwrite(path, offset, bytes([path.read_bytes()[offset] ^ 1]))
    with raises(OSError, "chunk (1,)", "damaged"):
        sw.dataset(path)[1200]


def test_a_damaged_chunk_is_not_stored_again_under_a_right_checksum(path):
    sw.save(path, "data", NOISE, chunks=(1000,), compression="zstd")
    offset = chunk_info(path, 1).byte_offset + 500
    overwrite(path, offset, bytes([path.read_bytes()[offset] ^ 1]))
    with raises(OSError, "cannot write"), sw.open(path, "a") as file:
        file["data"][1000] = 0


def test_h5py_writes_as_before_and_a_copy_between_writers_has_checksums(tmp_path, path):
    def has_checksum(path):
        return bool(path.read_bytes()[chunk_info(path).byte_offset + 4] & 4)

    with sw.open(tmp_path / "source.h5", "w") as source, sw.open(path, "w") as file:
        source["x"] = NOISE
        file.create("data", (3000,), "u1", chunks=(1000,), compression="zstd")[::2] = source["x"].lazy[::2]
        write(tmp_path / "theirs.h5", NOISE, compression=32015)
    assert has_checksum(path) and not has_checksum(tmp_path / "theirs.h5")


@pytest.mark.parametrize("shards", [None, (3000,)])
def test_zarr_declares_its_checksum_and_damage_is_noticed(tmp_path, shards):
    sw.save(store := tmp_path / "a.zarr", "x", NOISE, chunks=(1000,), shards=shards, compression="zstd")
    assert '"checksum": true' in json.dumps(json.loads((store / "x/zarr.json").read_text()))
    np.testing.assert_array_equal(zarr.open_array(store / "x")[...], NOISE)
    theirs = tensorstore.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": str(store / "x")}}).result()
    np.testing.assert_array_equal(theirs.read().result(), NOISE)
    overwrite(chunk := store / "x/c/0", 500, bytes([chunk.read_bytes()[500] ^ 1]))
    with raises(OSError, "damaged"):
        sw.dataset(store, "x")[0]

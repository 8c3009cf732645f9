"""Changing a Zarr store in a bucket."""

import json
import subprocess
import sys
import time
from unittest import mock

import dask.array as da
import numpy as np
import obstore
import pytest
import xarray
import zarr
from distributed import Client, LocalCluster
from helpers import assert_same, raises, values

import slabwise as sw
from slabwise._stores.remote.object_store import ObjectStore
from slabwise._write.zarr import remote_store

pytestmark = [pytest.mark.xdist_group("s3"), pytest.mark.filterwarnings("ignore::UserWarning")]
ARRAY = values((6, 8))
WORKER = """
import json, sys, slabwise as sw
number = int(sys.argv[2])
with sw.open("s3://data/eight.zarr", "a", storage_options=json.loads(sys.argv[1])) as file:
    print(flush=True)
    input()
    for row in range(8):
        file["x"][row, number] = file["sharded"][row, number] = 100 * number + row + 1
    file.append("log", [number])
    file["x"].attrs[f"done_{number}"] = True
"""


def opened(s3, name, mode="a"):
    return sw.open(f"s3://data/{name}", mode, storage_options=s3.options)


def by_zarr(s3, name):
    options = {"client_options": {"allow_http": True}}
    return zarr.storage.ObjectStore(obstore.store.S3Store("data", prefix=name, **s3.options, **options))


def keys(s3, name):
    return sorted(each["path"].removeprefix(f"{name}/") for each in obstore.list(s3.store, name).collect())


def day(number):
    return xarray.Dataset({"a": ("time", [number]), "b": ("time", [-number])}, {"time": [number]})


@pytest.mark.parametrize("version", [2, 3])
def test_every_call_in_a_store_that_another_wrote(s3, version):
    name = f"theirs-{version}"  # it need not end in .zarr
    zarr.open_group(by_zarr(s3, name), zarr_format=version).create_array("g/x", data=ARRAY, chunks=(4, 4))
    zarr.consolidate_metadata(by_zarr(s3, name))
    model = np.vstack([ARRAY, ARRAY])
    with opened(s3, name) as file:
        dataset = file["g/x"]
        assert_same(dataset[...], ARRAY)
        file.append("g/x", ARRAY)
        dataset[[1, 9], 2:] = model[[1, 9], 2:] = 7
        dataset.resize((11, 5))
        dataset.resize((12, 8))
        model[11:] = model[:, 5:] = 0
        assert_same(dataset[...], model)
        dataset[...] = dataset.lazy[::-1]
        dataset.attrs["units"] = "K"
        file.write("y", ARRAY, chunks=(2, 2))
        file.write("y", -ARRAY, overwrite=True)
        file["z"] = [1]
        file.move("g", "h")
        del file["z"]
        assert sorted(file) == ["h", "y"]
    group = zarr.open_group(by_zarr(s3, name), mode="r", use_consolidated=True)
    assert_same(group["h/x"][...], model[::-1].copy())
    assert_same(group["y"][...], -ARRAY)
    assert sorted(group) == ["h", "y"] and group["h/x"].attrs["units"] == "K"
    assert not [key for key in keys(s3, name) if "slabwise" in key or key.startswith(("g/", "z/"))]
    with raises(FileExistsError, "'x'"):
        opened(s3, name, "x")


def test_eight_processes_that_share_chunks_lose_nothing(s3):
    with opened(s3, "eight.zarr", "x") as file:
        file.create("x", (8, 8), "i4", chunks=(4, 8))
        file.create("sharded", (8, 8), "i4", chunks=(4, 4), shards=(8, 8), compression="zstd")
    command = [sys.executable, "-c", WORKER, json.dumps(s3.options)]
    workers = [
        subprocess.Popen([*command, str(each)], stdin=subprocess.PIPE, stdout=subprocess.PIPE) for each in range(8)
    ]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()
    for worker in workers:
        worker.communicate(timeout=200)
    assert [worker.returncode for worker in workers] == [0] * 8
    group = zarr.open_group(by_zarr(s3, "eight.zarr"), mode="r", use_consolidated=True)
    for name in ("x", "sharded"):
        np.testing.assert_array_equal(group[name][...], 100 * np.arange(8) + np.arange(1, 9)[:, None])
    assert sorted(group["log"][...]) == list(range(8)) and len(group["x"].attrs) == 8


@pytest.mark.parametrize("version", [2, 3])
def test_a_reader_sees_all_of_a_day_or_none_after_each_upload(s3, version):
    def watched(*arguments):
        tag = put_if(*arguments)
        found = sw.load(f"s3://data/{name}", storage_options=s3.options)
        lengths.append({len(each) for each in found.values()})
        return tag

    name, put_if, lengths = f"watched-{version}.zarr", ObjectStore.put_if, []
    day(0).to_zarr(by_zarr(s3, name), zarr_format=version)
    with (
        mock.patch.object(ObjectStore, "put_if", watched),
        mock.patch.object(remote_store.RemoteStore, "writers", 1),
    ):
        opened(s3, name).append("/", day(1), dim="time")
    assert all(len(each) == 1 for each in lengths) and lengths[0] == {1} and lengths[-3:] == [{2}] * 3
    early = opened(s3, name, "r")
    first = early["a"]
    opened(s3, name).append("/", day(2), dim="time")
    assert early["b"].shape == (3,)
    with raises(OSError, "refresh"):  # and not a day less than the other has
        first[...]
    assert xarray.open_zarr(by_zarr(s3, name)).b.values.tolist() == [0, -1, -2]


def test_the_lock_of_a_killed_writer_runs_out(s3, monkeypatch):
    monkeypatch.setattr(remote_store, "LEASE_S", 0.5)
    with opened(s3, "left-locked.zarr") as file:
        with mock.patch.object(remote_store._Lease, "end", lambda lease: lease._ended.set()):
            file.append("x", [1])
        assert any("lock" in key for key in keys(s3, "left-locked.zarr"))
        file.append("x", [2])
        assert file["x"][...].tolist() == [1, 2] and not any("lock" in key for key in keys(s3, "left-locked.zarr"))


def test_a_writer_that_has_lost_its_lock_stores_nothing(s3, monkeypatch):
    class Stalling:
        def __array__(self, *_, **__):
            opened(s3, "stalled.zarr").append("x", [2])
            time.sleep(0.1)
            return np.array([3])

    monkeypatch.setattr(remote_store, "LEASE_S", 0.3)
    monkeypatch.setattr(remote_store._Lease, "keep", lambda _: None)
    with opened(s3, "stalled.zarr") as file:
        file.append("x", [1])
        with raises(OSError, "took over"):
            file.append("x", Stalling())
        assert file["x"][...].tolist() == [1, 2]


def test_a_server_that_ignores_conditions_takes_only_whole_chunks(s3):
    def ignoring(store, key, data, _):
        store.put(key, data)
        return {"e_tag": "any"}

    with mock.patch.object(ObjectStore, "put_if", ignoring), opened(s3, "careless.zarr") as file:
        file.write("x", ARRAY, chunks=(4, 8))
        file["x"][4:] = 1
        for call in (lambda: file["x"].__setitem__(0, 2), lambda: file.append("x", ARRAY)):
            with raises(OSError, "conditional uploads"):
                call()
        assert_same(file["x"][...], np.vstack([ARRAY[:4], np.ones((2, 8), "i4")]))


def test_the_workers_of_a_cluster_upload_their_blocks(s3, tmp_path):
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0", "processes": False}
    with LocalCluster(n_workers=1, local_directory=str(tmp_path), **options) as cluster, Client(cluster):
        for array in (ARRAY, -ARRAY):
            sw.save(
                "s3://data/cluster.zarr",
                "x",
                da.from_array(array, 3),
                chunks=(4, 4),
                overwrite=True,
                storage_options=s3.options,
            )
    assert_same(zarr.open_group(by_zarr(s3, "cluster.zarr"), mode="r")["x"][...], -ARRAY)
    assert keys(s3, "cluster.zarr") == ["x/c.0.0", "x/c.0.1", "x/c.1.0", "x/c.1.1", "x/zarr.json", "zarr.json"]

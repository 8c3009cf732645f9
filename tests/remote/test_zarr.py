"""Zarr behind a URL, and written to an object store."""

import json
import shutil
import threading
from unittest import mock

import numpy as np
import obstore
import pytest
import tensorstore
import xarray
import zarr
from helpers import assert_same, raises, values
from http_server import sent

import slabwise as sw
from slabwise._base.errors import TransferError
from slabwise._stores.remote.object_store import ObjectStore

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr")
ARRAY = np.random.default_rng(0).random((16, 4096))
AT_ONCE = {"retry_config": {"max_retries": 0}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.zarr"


def is_chunk(request):
    return "/c/" in request.target


def test_chunks_take_one_request_each_and_all_at_once(server, path, url, empty_cache):
    zarr.create_array(path, data=ARRAY, chunks=(2, 4096))
    dataset, together = sw.dataset(url), threading.Barrier(8, timeout=60)
    assert dataset.lazy[::2].explain().requests == 8
    server.fault = lambda request: (together.wait(), None)[1]
    with server.watching() as seen:
        assert_same(dataset[::2], ARRAY[::2])
        assert_same(dataset[1::2], ARRAY[1::2])  # from the cache
    assert len(seen) == 8


@pytest.mark.parametrize(
    "options", [{"chunks": (1, 4096), "shards": (16, 4096)}, {"chunks": (64, 4096), "compressors": None}]
)
def test_only_the_needed_part_of_a_large_object_is_fetched(server, path, url, options):
    zarr.create_array(path, data=ARRAY, **options)
    dataset = sw.dataset(url)
    with server.watching() as first:
        assert_same(dataset[5], ARRAY[5])
    with server.watching() as second:
        assert_same(dataset[9], ARRAY[9])
    assert sent(first) < 1.1 * ARRAY[5].nbytes and len(first) <= 3 and len(second) == 1


@pytest.mark.parametrize("shards", [None, (4, 4096)])
@pytest.mark.parametrize("status", [403, 500, "drop", "cut body"])
def test_only_not_found_is_the_fill_value(server, path, url, status, shards):
    zarr.create_array(path, data=ARRAY, chunks=(2, 4096), shards=shards, fill_value=-1)
    (path / "c/0/0").unlink()
    assert (sw.dataset(url)[0] == -1).all()
    server.fail(status, when=is_chunk)
    with raises(OSError, "a.zarr/c/"):
        sw.dataset(url, storage_options=AT_ONCE)[8]


def test_a_replaced_shard_and_a_deleted_array_are_noticed(server, path, url):
    stored = zarr.create_array(path, data=ARRAY, chunks=(1, 4096), shards=(8, 4096))
    dataset = sw.dataset(url)
    dataset[0]
    stored[0] = 0
    with raises(OSError, "was replaced"):
        dataset[1]
    shutil.rmtree(path)
    with raises(OSError, "replaced or deleted"):
        dataset[9]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("listing", ["consolidated", "webdav", "none"])
def test_groups(server, path, url, version, listing):
    root = zarr.open_group(path, zarr_format=version)
    for name in ("x", "g/y", "g/é z"):
        root.create_array(name, data=values((3,)), attributes={"name": name})
    root.create_group("empty")
    if listing == "consolidated":
        zarr.consolidate_metadata(path)
    server.habits.add(listing)
    with sw.open(url, storage_options=AT_ONCE) as file:
        assert file["g/é z"].attrs["name"] == "g/é z"
        if listing == "none":
            with raises(OSError, "Without consolidated metadata"):
                list(file)
        else:
            assert [name for name, _ in file.walk()] == ["empty", "g", "g/y", "g/é z", "x"]
    with raises(KeyError, "has no 'g/z'"):
        sw.dataset(url, "g/z", storage_options=AT_ONCE)


def test_ome_zarr_names_its_own_members(server, path, url):
    root = zarr.open_group(path, attributes={"ome": {"multiscales": [{"datasets": [{"path": "0"}, {"path": "../x"}]}]}})
    root.create_array("0", data=ARRAY)
    assert list(sw.open(url)) == ["0"]


def test_consolidated_names_stay_inside(server, path, url):
    zarr.open_group(path).create_array("x", data=values((3,)))
    zarr.consolidate_metadata(path)
    document = json.loads((path / "zarr.json").read_text())
    listed = document["consolidated_metadata"]["metadata"]
    listed["../y"] = listed["/y"] = listed["x"]
    (path / "zarr.json").write_text(json.dumps(document))
    with sw.open(url) as file:
        assert list(file) == ["x"] and "../y" not in file
    assert all(request.target.startswith("/a.zarr/") and ".." not in request.target for request in server.log)


@pytest.mark.parametrize("name", ["no suffix", "no suffix/", "no suffix/zarr.json"])
def test_a_store_is_found_by_its_content(server, tmp_path, name):
    zarr.create_array(tmp_path / "no suffix", data=values((3,)))
    server.fail(403, when=lambda request: "/.z" in request.target)  # as a bucket that may not be listed does
    assert_same(sw.dataset(server.url(name.replace(" ", "%20")))[...], values((3,)))


def test_stores_behind_a_url_are_joined(server, tmp_path):
    for day in (1, 2):
        zarr.create_array(tmp_path / f"days/{day}.zarr", data=values((3,)) * day)
    server.habits.add("webdav")
    assert_same(sw.stack(sw.files(server.url(""), "days/*.zarr"))[...], values((3,)) * np.array([[1], [2]], "i4"))


def test_http_cannot_be_written(url):
    with raises(PermissionError, "s3://"):
        sw.save(url, "x", ARRAY)


def keys(s3, prefix):
    return sorted(meta["path"].removeprefix(f"{prefix}/") for meta in obstore.list(s3.store, prefix).collect())


def by_zarr(s3, prefix):
    store = obstore.store.S3Store("data", prefix=prefix, **s3.options, client_options={"allow_http": True})
    return zarr.storage.ObjectStore(store, read_only=True)


@pytest.mark.parametrize("shards", [None, (8, 4096)])
@pytest.mark.xdist_group("s3")
def test_others_read_what_is_written_to_s3(s3, monkeypatch, shards):
    url, array = f"s3://data/{(prefix := f'written-{bool(shards)}.zarr')}", values((16, 4096), "f4")
    options = {"chunks": (2, 2048), "shards": shards, "compression": "zstd", "storage_options": s3.options}
    with sw.config(memory=2**17):  # a shard then grows in a file
        sw.save(url, "g/t2m", array, dims=("time", "x"), attrs={"units": "K"}, **options)
    sw.save(url, "g/time", np.arange(16), dims=("time",), storage_options=s3.options)
    assert_same(sw.load(url, "g", storage_options=s3.options)["t2m"], array)
    assert_same(zarr.open_group(by_zarr(s3, prefix), mode="r")["g/t2m"][...], array)
    expected = xarray.Dataset({"t2m": (("time", "x"), array, {"units": "K"})}, {"time": np.arange(16)})
    xarray.testing.assert_identical(xarray.open_zarr(by_zarr(s3, prefix), group="g", chunks=None), expected)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.options["access_key_id"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3.options["secret_access_key"])
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    where = {"driver": "s3", "bucket": "data", "path": f"{prefix}/g/t2m/", "endpoint": s3.options["endpoint"]}
    where |= {"aws_region": "us-east-1", "aws_credentials": {"type": "environment"}}
    assert_same(tensorstore.open({"driver": "zarr3", "kvstore": where}).result().read().result(), array)


@pytest.mark.xdist_group("s3")
def test_a_failed_overwrite_in_s3_leaves_the_old_array_whole(s3):
    url, old = "s3://data/overwritten.zarr", values((6, 5))
    options = {"chunks": (2, 5), "storage_options": s3.options}
    sw.save(url, "x", old, **options)
    before, opened, put = (
        keys(s3, "overwritten.zarr"),
        sw.dataset(url, "x", storage_options=s3.options),
        ObjectStore.put,
    )

    def put_all_but_the_last(store, key, data):
        if key.endswith("2.0"):
            raise TransferError("the network is gone")
        put(store, key, data)

    with mock.patch.object(ObjectStore, "put", put_all_but_the_last), raises(OSError, "network is gone"):
        sw.save(url, "x", -old, overwrite=True, **options)
    assert keys(s3, "overwritten.zarr") == before
    assert_same(sw.load(url, "x", storage_options=s3.options), old)
    with raises(ValueError, "overwrite=True"):
        sw.save(url, "x", -old, **options)
    for new in (-old, old * (np.arange(6) < 2)[:, None].astype("i4")):
        sw.save(url, "x", new, overwrite=True, **options)
        assert_same(zarr.open_group(by_zarr(s3, "overwritten.zarr"), mode="r")["x"][...], new)
        if new[-1].any():
            with raises(OSError, "replaced or deleted"):  # and not the fill value
                opened[...]
    assert keys(s3, "overwritten.zarr") == ["x/c/0/0", "x/zarr.json", "zarr.json"]


@pytest.mark.xdist_group("s3")
def test_s3_leftovers_and_strangers(s3):
    obstore.put(s3.store, "left.zarr/x/c/1", b"from an interrupted save")
    with raises(FileNotFoundError):
        sw.open("s3://data/left.zarr", storage_options=s3.options)
    sw.save("s3://data/left.zarr", "x", [1, 0], chunks=(1,), storage_options=s3.options)
    assert sw.load("s3://data/left.zarr", "x", storage_options=s3.options).tolist() == [1, 0]
    sw.save("s3://data/left.zarr", "/", {"y": [2]}, overwrite="all", storage_options=s3.options)
    assert keys(s3, "left.zarr") == ["y/c/0", "y/zarr.json", "zarr.json"]
    obstore.put(s3.store, "other.zarr/thesis.tex", b"years of work")
    with raises(FileExistsError, "not a Zarr"):
        sw.save("s3://data/other.zarr", "/", {"x": ARRAY}, overwrite="all", storage_options=s3.options)
    with raises(PermissionError, "403"):
        sw.save("s3://data/new.zarr", "x", ARRAY, storage_options=s3.options | {"secret_access_key": "wrong"})
    assert keys(s3, "other.zarr") == ["thesis.tex"]


@pytest.mark.xdist_group("s3")
def test_a_bucket_is_listed_without_consolidated_metadata(s3, path):
    zarr.open_group(path).create_array("g/x", data=values((3,)))
    for file in filter(lambda each: each.is_file(), path.rglob("*")):
        s3.upload(file, f"listed/{file.relative_to(path)}")
    assert_same(sw.load("s3://data/listed", storage_options=s3.options)["g"]["x"], values((3,)))


@pytest.mark.xdist_group("s3")
def test_saves_to_one_bucket_that_overtake_each_other_are_all_summarised(s3):
    sw.save("s3://data/shared.zarr/g", "first", [1], storage_options=s3.options)
    put, others = ObjectStore.put, ["between"]

    def overtaken(store, key, data):
        if key == "shared.zarr/zarr.json" and b"inline" in bytes(data) and others:
            sw.save("s3://data/shared.zarr", others.pop(), [1], storage_options=s3.options)
        put(store, key, data)

    with mock.patch.object(ObjectStore, "put", overtaken):
        sw.save("s3://data/shared.zarr/g", "x", [1], storage_options=s3.options)
    root = zarr.open_group(by_zarr(s3, "shared.zarr"), mode="r", use_consolidated=True)
    assert sorted(name for name, _ in root.members(max_depth=None)) == ["between", "g", "g/first", "g/x"]


@pytest.mark.parametrize("name", ["g ", "g?a=b"])
@pytest.mark.xdist_group("s3")
def test_a_name_in_a_bucket_is_not_parsed_as_an_address(s3, name):
    url, options = f"s3://data/names-{len(name)}.zarr", {"storage_options": s3.options}
    sw.save(url, "g", {"x": [1]}, **options)
    sw.save(url, name, {"y": [2]}, **options)
    sw.save(url, name, {"z": [3]}, overwrite="all", **options)
    assert sw.load(url, **options) == {"g": {"x": [1]}, name: {"z": [3]}}


def test_repeated_slashes_in_an_address_reach_the_server(tmp_path, server):
    sw.save(tmp_path / "a.zarr", "x", ARRAY)
    (tmp_path / "folder").mkdir()
    (tmp_path / "a.zarr").rename(tmp_path / "folder/a.zarr")
    assert_same(sw.dataset(f"{server.address}/folder//a.zarr", "x")[...], ARRAY)
    assert all(request.target.startswith("/folder//a.zarr") for request in server.log)

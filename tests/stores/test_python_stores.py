import asyncio
import pickle
from types import MappingProxyType

import fsspec
import numpy as np
import obstore
import pytest
import xarray as xr
import zarr
from helpers import assert_same, raises, values
from zarr.storage import FsspecStore, LocalStore, MemoryStore, ObjectStore, WrapperStore, ZipStore

import slabwise as sw

DATA = values((8, 64, 64), "f4")
LABELLED = xr.Dataset({"t": (("time", "x"), values((3, 4), "f4"), {"units": "K"})}, {"time": [1, 2, 3]}, {"a": 1})


def filled(store, **options):
    array = zarr.create_array(store, name="g/x", shape=DATA.shape, dtype="f4", fill_value=5, **options)
    array[:6] = DATA[:6]
    return np.concatenate([DATA[:6], np.full((2, 64, 64), 5, "f4")])


def as_bytes(store):
    return {name: value.to_bytes() for name, value in store._store_dict.items()}


def in_icechunk(_):
    import icechunk

    return icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main").store


STORES = {
    "memory": (lambda _: MemoryStore(), lambda store: store),
    "local": (LocalStore, lambda store: store),
    "zip": (lambda path: ZipStore(path / "a.zip", mode="w"), lambda store: store.close() or store),
    "zarr's fsspec": (LocalStore, lambda store: FsspecStore.from_url(store.root.as_uri(), read_only=True)),
    "obstore": (LocalStore, lambda store: ObjectStore(obstore.store.LocalStore(store.root), read_only=True)),
    "icechunk": (in_icechunk, lambda store: store),
    "dict": (lambda _: MemoryStore(), as_bytes),
    "dict of buffers": (lambda _: MemoryStore(), lambda store: store._store_dict),
    "mapping": (lambda _: MemoryStore(), lambda store: MappingProxyType(as_bytes(store))),
    "fsspec": (LocalStore, lambda store: fsspec.get_mapper(str(store.root))),
}


@pytest.mark.parametrize("kind", STORES)
@pytest.mark.parametrize(
    "options",
    [
        {"chunks": (2, 32, 32)},
        {"chunks": (1, 32, 32), "shards": (2, 64, 64)},
        {"chunks": (1, 32, 32), "shards": {"shape": (4, 64, 64), "index_location": "start"}, "compressors": None},
        {"chunks": (6, 256, 256), "compressors": None},
    ],
    ids=["chunks", "shards", "index first", "large and plain"],
)
def test_every_kind_of_store(tmp_path, kind, options):
    make, given = STORES[kind]
    expected = filled(store := make(tmp_path), **options)
    with sw.open(given(store)) as file:
        assert list(file) == ["g"] and list(file["g"]) == ["x"]
        for key in (np.s_[3, 40:, ::3], np.s_[[7, 0]], ...):
            assert_same(file["g/x"][key], expected[key])
        assert file["g/x"].lazy[...].max() == expected.max()


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("given", [lambda store: store, as_bytes])
def test_xarray_dask_and_pickles(version, given):
    LABELLED.to_zarr(store := MemoryStore(), zarr_format=version, consolidated=version == 2)
    with xr.open_dataset(given(store), engine="slabwise", chunks={}) as dataset:
        xr.testing.assert_identical(pickle.loads(pickle.dumps(dataset)).compute(), LABELLED)
    assert list(xr.open_datatree(given(store), engine="slabwise").data_vars) == ["t"]
    assert_same(sw.concat([sw.dataset(given(store), "t")] * 2, check=False)[3:], LABELLED["t"].values)


@pytest.mark.parametrize("make", [lambda _: MemoryStore(), in_icechunk])
def test_inside_a_running_event_loop(make):
    expected = filled(store := make(None), chunks=(1, 32, 32), shards=(2, 64, 64))

    async def read():
        return sw.load(store)["g"]["x"]

    assert_same(asyncio.run(read()), expected)


class Watched(WrapperStore):
    def __init__(self, store):
        super().__init__(store)
        self.sent, self.fault = 0, None

    async def get(self, key, prototype, byte_range=None):
        if self.fault and "/c/" in key:
            raise self.fault
        found = await self._store.get(key, prototype, byte_range)
        self.sent += len(found or b"")
        return found


def test_a_shard_is_read_by_ranges_and_its_index_is_never_stale():
    expected = filled(memory := MemoryStore(), chunks=(1, 32, 32), shards=(8, 64, 64), compressors=None)
    x = sw.dataset(store := Watched(memory), "g/x")
    assert_same(x[2, :32, :32], expected[2, :32, :32])
    assert store.sent < expected.nbytes / 10
    zarr.open_array(memory, path="g/x")[:2] = 5  # the other chunks move up
    assert_same(x[3], expected[3])


@pytest.mark.parametrize("fault", [KeyError, FileNotFoundError, RuntimeError])
def test_a_store_that_fails_gives_no_fill_value_and_no_secret(fault):
    filled(memory := MemoryStore(), chunks=(2, 32, 32))
    x = sw.dataset(store := Watched(memory), "g/x")
    store.fault = fault("cannot get https://user:secret@host/a?token=secret now")
    with raises(OSError, "<Watched at", "g/x/c/0/0/0", fault.__name__, "https://host/a") as caught:
        x[0, 0, 0]
    assert "secret" not in str(caught.value)


def test_what_is_no_store_or_cannot_be_done_to_one():
    with raises(OSError, "holds no Zarr store"):
        sw.open(MemoryStore())
    for thing in ({}, {"a": b""}, {"zarr.json": 5}, {"a": [object()]}):
        with raises(TypeError, "<dict at"):
            sw.open(thing)
    with raises(PermissionError, "can only be read"):
        sw.save(MemoryStore(), "x", DATA)
    with raises(PermissionError, "can only be read"):
        sw.open({}, "w")

"""Random writes to Zarr arrays of every layout, against NumPy. zarr-python and TensorStore read each result."""

import itertools
import os
import shutil
import tempfile

import dask.array as da
import numcodecs
import numpy as np
import pytest
import tensorstore
import zarr
from helpers import any_keys, values
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from zarr import codecs

import slabwise as sw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore::zarr.errors.ZarrUserWarning")


def sharded(sides, inner=None, **options):
    return codecs.ShardingCodec(chunk_shape=sides, codecs=inner or [codecs.BytesCodec(), codecs.ZstdCodec()], **options)


def doubled(sides):
    return tuple(2 * side for side in sides)


def reversal(sides):
    return codecs.TransposeCodec(order=range(len(sides))[::-1])


# What zarr-python is told, for chunks of these sides.
LAYOUTS = {
    "plain": lambda sides: {"chunks": sides, "compressors": None},
    "zstd": lambda sides: {"chunks": sides},
    "gzip, checked": lambda sides: {"chunks": sides, "compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()]},
    "blosc": lambda sides: {"chunks": sides, "compressors": codecs.BloscCodec(cname="lz4", shuffle="bitshuffle")},
    "blosc with zstd": lambda sides: {"chunks": sides, "compressors": codecs.BloscCodec(cname="zstd")},
    "big-endian": lambda sides: {"chunks": sides, "serializer": codecs.BytesCodec(endian="big")},
    "transposed": lambda sides: {
        "chunks": sides,
        "filters": [codecs.TransposeCodec(order=np.roll(range(len(sides)), 1).tolist())],
    },
    "other keys": lambda sides: {"chunks": sides, "chunk_key_encoding": {"name": "v2", "separator": "."}},
    "shards": lambda sides: {"chunks": sides, "shards": doubled(sides)},
    "index first": lambda sides: {
        "chunks": doubled(sides),
        "serializer": sharded(sides, [reversal(sides), codecs.BytesCodec()], index_location="start"),
        "compressors": None,
    },
    "nested shards": lambda sides: {
        "chunks": doubled(doubled(sides)),
        "serializer": sharded(doubled(sides), [sharded(sides)]),
        "compressors": None,
    },
    "version 2": lambda sides: {"chunks": sides, "zarr_format": 2, "compressors": numcodecs.Blosc()},
    "version 2, Fortran": lambda sides: {
        "chunks": sides,
        "zarr_format": 2,
        "order": "F",
        "compressors": numcodecs.Zlib(),
        "chunk_key_encoding": {"name": "v2", "separator": "/"},
    },
    "version 2, bzip2": lambda sides: {"chunks": sides, "zarr_format": 2, "compressors": numcodecs.BZ2()},
}
OURS = {"ours": {}, "ours in shards": {"compression": "lz4"}}
NUMBERS = itertools.count()


class Writes(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.path = os.path.join(self.folder, "a.zarr")

    def teardown(self):
        shutil.rmtree(self.folder)

    @initialize(
        layout=st.sampled_from([*LAYOUTS, *OURS]),
        axes=st.lists(st.tuples(st.integers(0, 7), st.integers(1, 3)), min_size=1, max_size=3),
        dtype=st.sampled_from(["i2", "f8", "u1"]),
        fill=st.sampled_from([0, 7]),
        memory=st.sampled_from([200, 10**8]),
        is_summarised=st.booleans(),
    )
    def create(self, layout, axes, dtype, fill, memory, is_summarised):
        (shape, sides), self.fill, self.memory = zip(*axes, strict=True), fill, memory
        if layout in OURS:
            options = OURS[layout] and OURS[layout] | {"shards": doubled(sides)}
            with sw.open(self.path, "x") as file:
                file.create("g/x", shape, dtype, chunks=sides, fill_value=fill, **options)
        else:
            options = LAYOUTS[layout](sides)
            group = zarr.open_group(self.path, zarr_format=options.pop("zarr_format", 3))
            group.create_array("g/x", shape=shape, dtype=dtype, fill_value=fill, **options)
            if is_summarised:
                zarr.consolidate_metadata(self.path)
        self.model, self.file = np.full(shape, fill, dtype), sw.open(self.path, "a")
        self.dataset = self.file["g/x"]

    def value(self, data, shape):
        """Some are the fill value, whose chunks are left out."""
        array = np.asarray(values(shape, "i4", next(NUMBERS) % 50) % 200, self.model.dtype)
        array = data.draw(st.sampled_from([array, array, np.full_like(array, self.fill)]))
        return array, da.from_array(array, 2) if data.draw(st.integers(0, 5)) == 5 else array

    @rule(data=st.data())
    def assign(self, data):
        key = data.draw(any_keys(self.model.shape))
        try:
            shape = np.shape(self.model[key])
        except (IndexError, DeprecationWarning):
            return
        array, given = self.value(data, shape[data.draw(st.integers(0, len(shape))) :])
        self.model[key] = array
        with sw.config(memory=self.memory):
            self.dataset[key] = given

    @rule(data=st.data())
    def assign_crossed_lists(self, data):
        if self.model.size:
            key = tuple(
                data.draw(st.lists(st.integers(0, size - 1), min_size=1, max_size=3)) for size in self.model.shape
            )
            self.model[np.ix_(*key)] = self.dataset.oindex[key] = self.value(data, tuple(map(len, key)))[0]

    @rule()
    def assign_from_itself(self):
        self.model[...] = self.model[::-1] // 2
        with sw.config(memory=self.memory):
            self.dataset[...] = self.dataset.lazy[::-1] // 2

    @rule(data=st.data(), count=st.integers(0, 4))
    def append(self, data, count):
        array, given = self.value(data, (count, *self.model.shape[1:]))
        self.model = np.concatenate([self.model, array])
        with sw.config(memory=self.memory):
            self.file.append("g/x", given)

    @rule(data=st.data(), by_zarr=st.booleans())
    def resize(self, data, by_zarr):
        shape = tuple(data.draw(st.integers(0, 8)) for _ in self.model.shape)
        kept, new = tuple(map(slice, map(min, shape, self.model.shape))), np.full(shape, self.fill, self.model.dtype)
        new[kept] = self.model[kept]
        if by_zarr and all(map(int.__le__, shape, self.model.shape)):  # it leaves old values in the chunks at the edges
            zarr.open_array(self.path, path="g/x").resize(shape)
            zarr.consolidate_metadata(self.path)
        else:
            self.dataset.resize(shape)
        self.model = new

    @invariant()
    def all_read_the_model(self):
        theirs = zarr.open_group(self.path, mode="r")["g/x"]
        driver = "zarr3" if theirs.metadata.zarr_format == 3 else "zarr"
        spec = {"driver": driver, "kvstore": {"driver": "file", "path": f"{self.path}/g/x"}}
        for got in (self.dataset[...], theirs[...], tensorstore.open(spec).result().read().result()):
            np.testing.assert_array_equal(got, self.model, strict=True)
        assert not [
            name for _, *inside in os.walk(self.path) for name in itertools.chain(*inside) if "slabwise" in name
        ]


TestWrites = Writes.TestCase
TestWrites.settings = settings(max_examples=settings().max_examples // 3, stateful_step_count=10)

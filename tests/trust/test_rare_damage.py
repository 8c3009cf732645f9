"""Kinds of damage that fuzzing reaches only by luck."""

import struct
import zipfile

import h5py
import numpy as np
import pytest
from h5py import h5a, h5d, h5s, h5t
from helpers import raises, values, write

import slabwise as sw
from slabwise._formats.npy import header_for
from slabwise._stores import journal
from slabwise._xarray.opening import open_groups


@pytest.mark.parametrize(
    "descr",
    [
        "<m8[s/0]",
        "<M8[0s]",
        "i4,M8[D/0]",
        [("a", [("b", "m8[s/0]", (2,))])],
        ("<i8", "m8[s/0]"),
        [("a", "i8", "M8[D/0]")],
    ],
    ids=str,
)
def test_a_time_unit_that_numpy_would_divide_by_zero_in_an_npy_file(path, refused, descr):
    header = repr({"descr": descr, "fortran_order": False, "shape": ()}).encode()
    path.write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(16))
    refused(lambda: sw.open(path), OSError, "scan.h5", "damaged")


def test_such_a_time_unit_in_the_tag_of_an_opaque_hdf5_type(path, refused):
    with h5py.File(path, "w") as file:
        file["times"] = np.array([5], "m8[10ms]").astype(h5py.opaque_dtype("m8[10ms]"))
        kind = h5t.create(h5t.OPAQUE, 8)
        kind.set_tag(b"NUMPY:<m8[s/0]")
        h5d.create(file.id, b"data", h5t.array_create(kind, (2,)), h5s.create_simple((1,)))
        h5a.create(file.id, b"when", kind, h5s.create_simple((1,)))
    assert sw.load(path, "times")[0] == np.timedelta64(50, "ms")
    refused(lambda: sw.dataset(path, "data"), OSError, "/data", "impossible type")
    refused(lambda: sw.open(path).attrs["when"], OSError, "'when'", "impossible type")


def test_such_an_attribute_through_the_xarray_engine(path, refused):
    with h5py.File(path, "w") as file:
        kind = h5t.create(h5t.OPAQUE, 8)
        kind.set_tag(b"NUMPY:<m8[s/0]")
        h5a.create(file.id, b"when", kind, h5s.create_simple((1,)))
    refused(lambda: open_groups(path, {}, below=False), OSError, "'when'", "impossible type")


@pytest.mark.parametrize("rows", [0, 5])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_damage_that_shrinks_an_npz_member_meets_its_checksum(path, method, rows):
    array = values((9, 20_000))
    with zipfile.ZipFile(path, "w", method, compresslevel=0) as archive:
        archive.writestr("data.npy", header_for(array.shape, array.dtype) + array.tobytes())
    path.write_bytes(path.read_bytes().replace(b"(9, 20000)", b"(%d, 20000)" % rows))
    with raises(OSError, "/data", "CRC-32"):
        sw.dataset(path)[...]


def test_a_journal_never_makes_its_file_grow(path):
    write(path, values((3000,)))
    before = path.read_bytes()
    with path.open("rb") as file:
        journal.write(str(path), file.fileno(), 2**40, len(before), [journal.Change(0, before[:4096], bytes(4096))])
    with raises(OSError, "slabwise-journal is damaged"):
        sw.open(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "change",
    [
        {"chunking": [4, 2**70, 8]},
        {"chunking": [4, -1, 8]},
        {"chunking": [2**40, 0, 2**40]},
        {"data": {1: "", "other": ""}},
        *({name: 10**5000} for name in ("seed", "epoch", "position", "samples")),
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_damaged_state_is_refused_and_changes_nothing(path, change):
    write(path, np.arange(50), chunks=(4,), compression="gzip")
    with sw.Loader({"x": sw.dataset(path)}, shuffle="chunks") as loader:
        state = loader.state_dict()
        with raises(ValueError, "state"):
            loader.load_state_dict(state | change)
        assert loader.state_dict() == state


def test_a_state_cannot_turn_a_uniform_shuffle_into_one_by_chunks():
    with sw.Loader({"x": np.arange(50)}) as loader, raises(ValueError, "chunking"):
        loader.load_state_dict(loader.state_dict() | {"chunking": [4, 0, 8]})

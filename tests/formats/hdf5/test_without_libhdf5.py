"""What follows from parsing HDF5 in the core."""

import ctypes
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest
from h5py import h5d, h5s, h5t
from helpers import (
    FILTERS,
    WINDOWS,
    assert_same,
    libhdf5,
    needs_szip,
    overwrite,
    raises,
    run_program,
    run_python,
    values,
    write,
)
from trust.fuzzing.hdf5_structures import _checksum, sealed_nodes

import slabwise as sw


@pytest.fixture(params=["earliest", "latest"])
def ordinary(request, path):
    with h5py.File(path, "w", libver=request.param) as file:
        for name, options in FILTERS.items():
            file.create_dataset(f"filters/{name}", data=values((20, 30)), **{"chunks": (7, 8), **options})
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("f4"))[1] = [1, 2]
        file.create_dataset("enum", data=[0, 1], dtype=h5py.enum_dtype({"off": 0, "on": 1}))
        file.update(
            text=["a", "bc"],
            fixed=np.array([b"abc"]),
            flags=[True, False],
            records=np.array([(1, "x")], [("n", "i2"), ("label", h5py.string_dtype())]),
            soft=h5py.SoftLink("/text"),
            external=h5py.ExternalLink(path.name, "/flags"),
        )
        layout = h5py.VirtualLayout((20, 30), "i4")
        layout[:] = h5py.VirtualSource(file["filters/lzf"])
        file.create_virtual_dataset("virtual", layout).attrs.update(units="K", scale=[1.5, 2], names=["a", "b"])
    return path


def test_reading_an_ordinary_file_imports_no_h5py(ordinary):
    code = """
        import sys, slabwise as sw
        everything = sw.load(sys.argv[1])
        virtual = sw.dataset(sys.argv[1], "virtual")
        print(len(everything["filters"]), sorted(virtual.attrs), virtual.attrs["units"], virtual.lazy[...].max() > 0)
        print([name for name in sys.modules if name.startswith(("h5py", "hdf5plugin"))])
    """
    assert run_python(code, ordinary) == f"{len(FILTERS)} ['names', 'scale', 'units'] K True\n[]"


def test_reading_beside_h5py_loads_no_filter_plugins(ordinary):
    code = """
        import sys, h5py, slabwise as sw
        print(sw.dataset(sys.argv[1], "virtual")[[0, 3]].shape, "hdf5plugin" in sys.modules)
    """
    assert run_python(code, ordinary) == "(2, 30) False"


@pytest.mark.parametrize("arguments", ["ls", "slice virtual 0", "explain text :"])
def test_a_command_that_reads_imports_no_h5py(ordinary, arguments):
    name, *rest = arguments.split()
    call = [sys.executable, "-X", "importtime", "-m", "slabwise", name, ordinary, *rest]
    imports = run_program(call).stderr
    assert "numpy" in imports and " h5py" not in imports


@pytest.mark.parametrize(
    "options",
    [
        dict(hdf5plugin.BZip2()),
        dict(hdf5plugin.Blosc2()),
        {"scaleoffset": 0},
        pytest.param({"compression": "szip"}, marks=needs_szip),
    ],
    ids=["bzip2", "blosc2", "scale-offset", "szip"],
)
def test_a_rare_filter_is_decoded_without_libhdf5_opening_the_file(path, options, monkeypatch):
    array = write(path, values((40, 60)), chunks=(16, 32), **options)
    monkeypatch.setattr(h5py.h5f, "open", None)
    view = sw.dataset(path).lazy[::-1, 3:]
    assert view.explain().reader == "h5py"
    assert_same(view.read(), array[::-1, 3:])


def test_a_type_that_numpy_cannot_hold_opens_and_only_reading_it_raises(path):
    wide = h5t.STD_I64LE.copy()
    wide.set_size(16)
    wide.set_precision(128)
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"data", wide, h5s.create_simple((3, 4)))
        file["data"].attrs["units"] = "ticks"
    dataset = sw.dataset(path)
    assert (dataset.shape, dataset.dtype, dict(dataset.attrs)) == ((3, 4), np.dtype("V16"), {"units": "ticks"})
    view = dataset.lazy[0]
    for read in (lambda: dataset[0, 0], lambda: dataset[0, 0], view.read, lambda: list(view.blocks())):
        with raises(OSError, "scan.h5", "/data", "NumPy cannot hold"):
            read()


@pytest.mark.skipif(h5py.version.hdf5_version_tuple < (2,), reason="HDF5 2 added the complex class")
def test_complex_numbers_of_quadruple_precision_are_rounded(path):
    """h5py gives other numbers for these."""
    create = libhdf5.H5Tcomplex_create
    create.restype = ctypes.c_int64
    stored = h5t.typewrap(create(ctypes.c_int64(h5t.IEEE_F128LE.id)))
    with h5py.File(path, "w", libver="latest") as file:
        halves = np.array([[0, 0x3FFF, 0, 0x4000], [0, 0, 0, 0xBFFE]], "<u8") << np.uint64(48)
        h5d.create(file.id, b"data", stored, h5s.create_simple((2,))).write(h5s.ALL, h5s.ALL, halves, stored)
    assert_same(sw.dataset(path)[...], np.array([1 + 2j, -0.5j], np.clongdouble))


def test_attributes_that_share_a_creation_order_stay_as_stored(path):
    with h5py.File(path, "w", libver="latest", track_order=True) as file:
        file.attrs.update(rows=1, columns=2)
    data = bytearray(path.read_bytes())
    (header,) = sealed_nodes(bytes(data), b"OHDR")
    place = data.index(b"columns") - 11
    assert data[place] == 1
    data[place] = 0
    data[header.stop : header.stop + 4] = _checksum(data[header.start : header.stop])
    path.write_bytes(data)
    assert list(sw.open(path).attrs) == ["rows", "columns"]
    if not WINDOWS:  # there, h5py gives them in the other order
        with h5py.File(path) as theirs:
            assert list(theirs.attrs) == ["rows", "columns"]


@pytest.mark.parametrize("threads", [1, 4])
def test_strings_in_many_heaps_keep_their_order_and_late_damage_is_found(path, threads):
    names = np.array([b"name %d" % number * (number % 3) for number in range(70_000)], object)
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=names, dtype=h5py.string_dtype())
    with sw.config(threads=threads):
        assert sw.dataset(path)[...].tolist() == names.tolist()
        stored = path.read_bytes()
        overwrite(path, stored.rindex(b"GCOL"), b"LOST")
        with raises(OSError, "scan.h5", "/data", "heap"):
            sw.dataset(path)[...]

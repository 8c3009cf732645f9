import base64
import os
import struct
import sys
from unittest import mock

import mrcfile
import numpy as np
import pytest
from helpers import assert_same, overwrite, raises, values

import slabwise as sw
from slabwise._cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore:Setting the dtype:DeprecationWarning:numpy._core.records")  # in mrcfile


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.mrc"


def write(path, array):
    with mrcfile.new(path, array) as file:
        file.set_extended_header(np.zeros(52, "V1"))
        file.voxel_size = (1.5, 2, 3)
    return array


@pytest.mark.parametrize("dtype", ["i1", ">i2", "u2", "f2", "f4", ">f4", "c8"])
@pytest.mark.parametrize("shape", [(5, 6), (1, 5, 6), (2, 3, 5, 6)])
def test_against_mrcfile(tmp_path, dtype, shape):
    write(path := tmp_path / "no suffix", values(shape, "i1").astype(dtype))
    with mock.patch.dict(sys.modules, {"mrcfile.mrcinterpreter": None}):
        dataset = sw.dataset(path)
    assert_same(dataset[..., ::-1], mrcfile.read(path)[..., ::-1])
    assert dataset.attrs["voxel_size"].tolist() == [1.5, 2, 3]
    assert dataset.dims[-2:] == ("Y", "X") and "mrcfile.py" in dataset.attrs["labels"]


@pytest.mark.parametrize("damage", [b"\0" * 8, b"MAP \x44\x44\0\0"], ids=["no mark", "the wrong byte order"])
def test_an_odd_header_is_judged_by_mrcfile(path, damage):
    array = write(path, values((2, 5, 6), ">f4"))
    overwrite(path, 208, damage)
    assert_same(sw.dataset(path)[...], array)
    with mock.patch.dict(sys.modules, {"mrcfile.mrcinterpreter": None}), raises(ImportError, "'slabwise[mrc]'"):
        sw.open(path)


@pytest.mark.parametrize(
    ("offset", "number", "cause"), [(12, 101, "mode 101"), (4, -1, "impossible"), (92, 99, "in full")]
)
def test_bad_headers(path, offset, number, cause):
    write(path, values((2, 5, 6), "f4"))
    overwrite(path, offset, struct.pack("<i", number))
    with raises(OSError, path, cause):
        sw.open(path)


def test_a_cut_file(path):
    write(path, values((2, 5, 6), "f4"))
    os.truncate(path, path.stat().st_size - 1)
    with raises(OSError, path, "copied in full"):
        sw.open(path)


@pytest.mark.parametrize(
    ("version", "stamp", "most", "dtype"),
    [
        (0, b"IMOD\0", 9, "u1"),
        (20140, b"IMOD\1", 9, "i1"),
        (0, b"", 200, "u1"),
        (0, b"", 9, "i1"),
        (20140, b"", 200, "i1"),
    ],
)
def test_bytes_may_be_unsigned(path, version, stamp, most, dtype):
    array = write(path, values((2, 5, 6), "i1"))
    for offset, data in [(76, struct.pack("<2f", 0, most)), (108, struct.pack("<i", version)), (152, stamp)]:
        overwrite(path, offset, data)
    assert_same(sw.dataset(path)[...], array.view(dtype))


def test_half_bytes_are_refused(path):
    write(path, values((2, 5, 6), "i1"))
    overwrite(path, 152, b"IMOD\x10")
    with raises(OSError, "two values in each byte"):
        sw.open(path)


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_a_copy_keeps_the_axes_and_the_extended_header(path, suffix):
    write(path, values((2, 5, 6), "f4"))
    for offset, data in [(16, struct.pack("<3i", 7, 8, 9)), (64, struct.pack("<3i", 3, 1, 2)), (1024, b"tilts")]:
        overwrite(path, offset, data)
    assert not main(["copy", str(path), "/", str(path.with_suffix(suffix))])
    copy = sw.dataset(path.with_suffix(suffix), "data")
    assert (copy.dims, list(copy.attrs["start"])) == (("Y", "X", "Z"), [8, 9, 7])
    assert list(copy.attrs["voxel_size"]) == [1.5, 2, 3]
    assert base64.b64decode(copy.attrs["extended_header"]) == b"tilts".ljust(52, b"\0")

"""What a checkpoint accepts loads again, from HDF5 and from Zarr alike."""

from collections import OrderedDict
from pathlib import PurePosixPath, PureWindowsPath

import pandas as pd
import pytest
from helpers import raises

import slabwise as sw


@pytest.fixture(params=["state.h5", "state.zarr"])
def path(request, tmp_path):
    return tmp_path / request.param


@pytest.mark.parametrize("value", [b"", b"text", b"\xff\xfe", b"a\0", [b"a", b"b"], bytearray(b"text")])
def test_bytes_come_back(path, value):
    sw.save(path, "x", value, exact=True)
    assert repr(sw.load(path, "x")) == repr(value)


@pytest.mark.parametrize("value", [range(2**70), range(-(2**64), 0), range(0, 1, 2**63)])
def test_a_range_past_64_bits_is_refused(path, value):
    with raises(ValueError, "range", "64 bits"):
        sw.save(path, "x", value, exact=True)
    assert not path.exists()


def test_the_widest_range_comes_back(path):
    sw.save(path, "x", widest := range(-(2**63), 2**63 - 1, 2**62 + 1), exact=True)
    assert repr(sw.load(path, "x")) == repr(widest)


@pytest.mark.parametrize("value", [PurePosixPath("a/b\\c"), PureWindowsPath("C:/a/b")])
def test_a_path_of_any_system_comes_back(path, value):
    sw.save(path, "x", value)
    assert sw.load(path, "x") == value


@pytest.mark.parametrize("name", ["/", "x"])
def test_a_table_keeps_the_order_of_its_columns_and_levels_also_in_copies(path, name):
    table = pd.DataFrame({"z": [1, 2], 10: [3, 4], "a": [5, 6], "y": [7, 8], "b": [9, 0]}).set_index(["y", "b"])
    sw.save(path, name, table)
    pd.testing.assert_frame_equal(sw.load(path, name), table)
    for copy in map(path.with_name, ["copy.h5", "copy.zarr"]):
        with sw.open(path) as file:
            sw.save(copy, "y", file[name])
            assert list(file[name].attrs) == ["slabwise_type"]
        pd.testing.assert_frame_equal(sw.load(copy, "y"), table)


def test_an_ordered_dict_keeps_its_order_as_it_grows(path):
    sw.save(path, "x", OrderedDict(z=1, b=2), exact=True)
    sw.save(path, "x", OrderedDict(y=3, a=4), exact=True)
    with sw.open(path, "a") as file:
        file["x"].attrs["note"] = "kept"
        file.write("x/c", 5)
    assert sw.load(path, "x") == OrderedDict(z=1, b=2, y=3, a=4, c=5)


def test_a_table_without_columns_keeps_its_rows(path):
    sw.save(path, "x", pd.DataFrame(index=range(3)))
    assert sw.load(path, "x").index.tolist() == [0, 1, 2]

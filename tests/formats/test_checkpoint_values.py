"""What a checkpoint accepts loads again, from HDF5 and from Zarr alike."""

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


def test_a_table_without_columns_keeps_its_rows(path):
    sw.save(path, "x", pd.DataFrame(index=range(3)))
    assert sw.load(path, "x").index.tolist() == [0, 1, 2]

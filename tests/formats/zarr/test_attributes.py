"""Attributes mean the same in Zarr, to slabwise and to xarray."""

import json

import netCDF4
import numpy as np
import pytest
import xarray
import zarr
from helpers import assert_same

import slabwise as sw
from slabwise._cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:zarr")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.zarr"


@pytest.mark.parametrize(
    ("dtype", "stored", "fill", "attrs"),
    [
        (str, ["a", "gap"], "gap", {}),
        ("S1", [b"a", b"b"], b"-", {}),
        ("f4", [1, np.nan], np.nan, {"missing_value": np.float32("nan")}),
        ("f4", [1, np.inf], None, {"missing_value": np.float32("inf")}),
        ("f8", [1, -9], -9, {"valid_range": np.array([0, np.inf]), "worst": np.nan, "word": "NaN"}),
        (
            "i2",
            [123, -9],
            -9,
            {"scale_factor": np.float32(0.1), "add_offset": np.float32(3)},
        ),
    ],
)
def test_a_copy_of_netcdf(path, dtype, stored, fill, attrs):
    with netCDF4.Dataset(source := path.with_suffix(".nc"), "w") as file:
        file.createDimension("x", 2)
        variable = file.createVariable("v", dtype, ("x",), fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attrs)
        variable[:] = np.array(stored, object if dtype is str else dtype)
    assert not main(["copy", str(source), "/", str(path)])
    copied, expected = xarray.open_zarr(path, chunks=None), xarray.load_dataset(source)
    assert copied["v"].isnull().values.tolist() == expected["v"].isnull().values.tolist()
    if dtype not in (str, "S1"):
        xarray.testing.assert_allclose(copied, expected)
        copied.to_netcdf(path.with_name("again.nc"))
        assert_same(sw.dataset(path).unpacked[...], sw.dataset(source, "v").unpacked[...])
    found = sw.dataset(path).attrs
    assert fill is None or np.array_equal(found["_FillValue"], fill, equal_nan=fill != fill)
    for name, value in attrs.items():
        assert_same(np.asarray(found[name]), np.asarray(value))


@pytest.mark.parametrize(("dtype", "mask"), [("i2", 0.5), ("f4", "none"), ("U2", "--"), ("i2", [1, 2])])
def test_no_fill_value_keeps_xarray_out(path, dtype, mask):
    sw.save(path, "x", np.zeros(2, dtype), attrs={"_FillValue": mask})
    assert not xarray.open_zarr(path, chunks=None)["x"].isnull().any()
    assert sw.dataset(path).attrs["_FillValue"] == mask


def test_documents_stay_strict_json(path):
    sw.save(path, "x", [1.0], attrs={"missing_value": [np.nan, -9], "valid_min": -np.inf})
    json.loads((path / "zarr.json").read_text(), parse_constant=pytest.fail)
    assert_same(sw.dataset(path).attrs["missing_value"], np.array([np.nan, -9]))


def test_noted_types_follow_later_changes(path):
    sw.save(path, "/", {}, attrs={"a": np.inf, "b": np.inf, "scale_factor": np.float32(2)})
    sw.save(path, "/", {}, attrs={"b": "Infinity", "c": -np.inf})
    zarr.open_group(path).attrs["scale_factor"] = 0.1
    assert dict(sw.open(path).attrs) == {"a": np.inf, "b": "Infinity", "c": -np.inf, "scale_factor": 0.1}

"""What `unpacked` takes for missing, against netCDF4, and that a copy takes the same."""

import netCDF4
import numpy as np
import pytest
import tifffile
import xarray as xr
from helpers import assert_same, raises

import slabwise as sw

CASES = [
    *((dtype, {}) for dtype in ("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8")),
    ("i2", {"scale_factor": 0.5}),
    ("i2", {"scale_factor": 0.5, "valid_range": np.int16([2, 99])}),
    ("i2", {"valid_min": np.int16(2), "missing_value": np.int16(3)}),
    ("f4", {"valid_max": np.float32(3)}),
    ("i1", {"_Unsigned": "true", "missing_value": np.int8(-1), "scale_factor": 2.0}),
    ("i2", {"_Unsigned": "true"}),
    ("i2", {"_Unsigned": "true", "valid_range": np.int16([2, -2])}),
]


def write_partly(path, dtype, attrs, form="NETCDF4"):
    """What netCDF4 reads of it."""
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("x", 6)
        variable = file.createVariable("v", dtype, "x")
        variable.set_auto_maskandscale(False), variable.setncatts(attrs)
        variable[:5] = np.array([1, 2, 3, 100, -1 if "_Unsigned" in attrs else 4]).astype(dtype)
    with netCDF4.Dataset(path) as file:
        return file["v"][:].astype("f8").filled(np.nan)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize(("dtype", "attrs"), CASES)
def test_unpacked_masks_what_netcdf4_masks_and_so_do_copies(tmp_path, form, dtype, attrs):
    expected, data = write_partly(path := tmp_path / "a.nc", dtype, attrs, form), sw.dataset(path, "v")
    np.testing.assert_array_equal(data.unpacked.read(), expected)
    values = {"whole": data, "view": data.lazy[::-1][::-1], "joined": sw.concat([data.lazy[:2], data.lazy[2:]])}
    for out in (tmp_path / "b.h5", tmp_path / "b.zarr"):
        sw.save(out, "/", {**values, "unpacked": data.unpacked}), sw.save(out, "cast", data, dtype="f8")
        for name in (*values, "unpacked", "cast"):
            np.testing.assert_array_equal(sw.dataset(out, name).unpacked.read(), expected, name)
    np.testing.assert_array_equal(sw.concat([data], dtype="f8").unpacked.read(), expected)
    if form == "NETCDF4":
        sw.save(tmp_path / "c.h5", "v", sw.concat([data]), virtual=True)
        np.testing.assert_array_equal(sw.dataset(tmp_path / "c.h5", "v").unpacked.read(), expected)


def test_the_brightest_pixel_of_an_image_is_not_netcdfs_fill_value(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", image := np.full((2, 2), 65535, "u2"))
    sw.save(tmp_path / "a.h5", "data", sw.dataset(tmp_path / "a.tif"))
    for name in ("a.tif", "a.h5"):
        assert_same(sw.dataset(tmp_path / name, "data").unpacked.read(), image)


def test_64_bit_integers_stay_exact_and_a_gap_in_them_is_named(tmp_path):
    write_partly(path := tmp_path / "a.nc", "i8", {})
    assert_same(sw.dataset(path, "v").unpacked[:2].read(), np.int64([1, 2]))
    with raises(ValueError, "/v", "never written"):
        sw.dataset(path, "v").unpacked.read()


def test_a_valid_range_in_physical_units(path):
    attrs = {"scale_factor": np.float32(0.01), "add_offset": np.float32(477.65), "valid_range": np.float32([150, 350])}
    sw.save(path, "air", np.int16([-19765, 400]), attrs=attrs)
    np.testing.assert_allclose(sw.dataset(path).unpacked.read(), [280, np.nan], rtol=1e-6)


@pytest.mark.parametrize("scale", [0.5, -0.5])
def test_saving_decoded_values_converts_their_valid_range(tmp_path, scale):
    attrs = {
        "scale_factor": scale,
        "add_offset": 270.0,
        "valid_range": np.int16([2, 99]),
        "missing_value": np.int16(-32767),
    }
    expected = write_partly(tmp_path / "a.nc", "i2", attrs)
    decoded = xr.load_dataset(tmp_path / "a.nc")
    sw.save(tmp_path / "b.nc", "/", decoded.assign(more=decoded.v.drop_encoding()))
    with netCDF4.Dataset(tmp_path / "b.nc") as file:
        np.testing.assert_array_equal(file["v"][:].filled(np.nan), expected)
        np.testing.assert_array_equal(file["more"][:].filled(np.nan), decoded.v)


def test_bands_that_are_scaled_differently_are_not_passed_off_as_unpacked(tmp_path):
    items = "".join(f'<Item name="SCALE" sample="{band}" role="scale">{band + 1}</Item>' for band in range(3))
    tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>", True)]
    tifffile.imwrite(tmp_path / "a.tif", np.ones((2, 2, 3), "u1"), extratags=tags)
    with raises(ValueError, "each band", "scales"):
        sw.dataset(tmp_path / "a.tif").unpacked  # noqa: B018


@pytest.mark.parametrize(
    ("stored", "attrs", "expected"),
    [
        (np.int16([10, 30000]), {"scale_factor": 10.0, "valid_range": [0.0, 32000.0]}, [100, 3e5]),
        (np.int16([10, -5]), {"scale_factor": 0.5, "add_offset": -50.0, "valid_min": 0.0}, [-45, np.nan]),
        (np.uint8([1, 200]), {"valid_max": np.int8(-2)}, [1, 200]),
    ],
)
def test_a_limit_of_another_type_hides_no_valid_value(path, stored, attrs, expected):
    sw.save(path, "v", stored, attrs=attrs)
    np.testing.assert_array_equal(sw.dataset(path).unpacked.read(), expected)

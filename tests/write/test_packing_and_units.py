"""Slices, appends and overwrites keep what the numbers mean."""

import datetime

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from helpers import assert_same, raises

import slabwise as sw
from slabwise._cli.main import main

PACKED = {"scale_factor": 0.5, "add_offset": 270.0, "_FillValue": np.int16(-1), "units": "K"}
outputs = pytest.mark.parametrize("name", ["out.nc", "out.zarr"])


def opened(path):
    return xr.load_dataset(path, engine="zarr" if path.suffix == ".zarr" else "netcdf4")


def notes(path):
    return {name: value for name, value in sw.dataset(path, "t").attrs.items() if name != "DIMENSION_LIST"}


@pytest.fixture
def source(tmp_path):
    data = xr.Dataset(
        {"t": (("time", "lat"), 280 + np.arange(12.0).reshape(4, 3), {"units": "K", "long_name": "air"})},
        {"time": pd.date_range("2020-01-01", periods=4), "lat": ("lat", [1.0, 2, 3], {"bounds": "edges"})},
    )
    data = data.assign(edges=(("lat", "ends"), data.lat.values[:, None] + [-0.5, 0.5])).assign_coords(
        site=("lat", list("abc"))
    )
    data.to_netcdf(
        path := tmp_path / "source.nc", encoding={"t": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    )
    return sw.dataset(path, "t"), xr.load_dataset(path)


@outputs
@pytest.mark.parametrize("key", [np.s_[...], np.s_[1:3, ::-2], np.s_[2], np.s_[::-1, 1], np.s_[1, 1], np.s_[:0]])
def test_a_saved_slice_has_its_packing_and_its_part_of_the_coordinates(source, tmp_path, name, key):
    data, expected = source
    for number, view in enumerate([data.lazy[key], data.unpacked[key], data.lazy[key].T]):
        sw.save(out := tmp_path / f"{number}{name}", "t", view)
        result = opened(out)
        assert sw.dataset(out).name == "/t"
        xr.testing.assert_identical(result.t.transpose(*expected.t[key].dims), expected.t[key])
        assert_same(result.edges.values, result.lat.values[..., None] + [-0.5, 0.5])


@outputs
def test_slices_in_one_group_get_dimensions_of_their_own(source, tmp_path, name):
    data, expected = source
    sw.save(out := tmp_path / name, "/", {"train": data.lazy[:3], "test": data.lazy[3:]})
    sw.save(out, "south", data.lazy[:3, :2])
    for start in (0, 2):
        sw.save(out, "window", data.lazy[start : start + 2], overwrite=True)
    result = opened(out)
    dims = {"train": ("time", "lat"), "test": ("time_test", "lat"), "south": ("time", "lat_south")}
    assert {name: result[name].dims for name in dims} == dims
    assert result.lat_south.bounds == "edges_south" and result.site_south.values.tolist() == ["a", "b"]
    assert_same(result.time_test.values, expected.time.values[3:])
    assert_same(result.time_window.values, expected.time.values[2:])


@outputs
def test_a_crop_of_a_map_keeps_its_place(tmp_path, name):
    tags = [(33550, "d", 3, (30.0, 20.0, 0.0), True), (33922, "d", 6, (0, 0, 0, 1000.0, 5000.0, 0), True)]
    tifffile.imwrite(tmp_path / "map.tif", np.ones((8, 8), "u1"), extratags=tags)
    data, out = sw.dataset(tmp_path / "map.tif"), tmp_path / name
    sw.save(out, "crop", data.lazy[2:, 1::3]), sw.save(out, "turned", data.lazy[1:].T)
    attrs = sw.dataset(out, "crop").attrs
    assert list(attrs["ModelPixelScaleTag"]) == [90, 20, 0] and list(attrs["ModelTiepointTag"][3:5]) == [1000, 4960]
    assert "ModelTiepointTag" not in sw.dataset(out, "turned").attrs and opened(out).turned.shape == (8, 7)


def test_numpys_files_refuse_what_they_would_strip_of_its_meaning(source, tmp_path):
    data, expected = source
    for value, cause in [(data, "attributes"), (data.lazy[0], ".unpacked")]:
        with raises(ValueError, cause, "skip_unsupported"):
            sw.save(tmp_path / "a.npz", "t", value)
    sw.save(tmp_path / "a.npz", "t", data.unpacked[0])
    assert list(loaded := sw.load(tmp_path / "a.npz")) == ["t"] and (loaded["t"] == expected.t[0]).all()


def test_a_reduction_by_the_command_is_of_physical_values(path, tmp_path):
    sw.save(path, "t", np.int16([[20, -1], [40, 60]]), attrs=PACKED)
    assert main(["slice", str(path), "--reduce", "min", "--skipna", "--axis", "0", "-o", f"{tmp_path}/min.h5"]) == 0
    result = sw.dataset(tmp_path / "min.h5")
    assert result[:].tolist() == [280, 300] and dict(result.attrs) == {"units": "K"}


def test_appending_to_packed_numbers(path):
    def kelvin(*values, **attrs):
        return xr.DataArray(list(values), dims="n", attrs={"units": "K", **attrs})

    with sw.open(path, "w") as file:
        file.append("t", np.int16([20]), attrs=PACKED)
        file.append("t", [22]), file.append("t", [24], attrs=PACKED), file.append("t", kelvin(283.0, np.nan))
        file.append("t", [7], attrs={"scale_factor": 2.0, "note": "last"})
        file.append("t", kelvin(285.1), dtype="i2")
        for value, options, cause in [
            (np.array([290.0]), {}, "either those or physical"),
            (kelvin(290.1), {}, "between two packed values"),
            (kelvin(1e6), {}, "outside its packed range"),
            (kelvin(269.5), {}, "taken for a missing one"),
            (kelvin(20.0, units="degC"), {}, "the units 'degC'"),
            ([1], {"attrs": {"units": "degC"}}, "the units 'degC'"),
        ]:
            with raises(ValueError, cause):
                file.append("t", value, **options)
        np.testing.assert_array_equal(file["t"].unpacked.read(), [280, 281, 282, 283, np.nan, 284, 285])
        assert dict(file["t"].attrs) == PACKED | {"note": "last"}
        file["t"].attrs["add_offset"] = 0.0
        file.append("t", kelvin(5.0))
        assert file["t"][-1] == 10
        file.create("blank", 1, "i2")
        with raises(ValueError, "is packed", "has no attributes"):
            file["blank"][:] = file["t"].lazy[:1]


def test_appending_dates(path):
    dates = pd.to_datetime(["2021-01-01 00:00", "2021-01-01 06:00", "2021-01-02 00:00", "2021-01-03 00:30"])
    with sw.open(path, "w") as file:
        file.write("/", xr.Dataset(coords={"time": dates[:1]}))
        file.append("time", xr.DataArray(dates[1:2], dims="time")), file.append("time", np.datetime64("2021-01-02"))
        file.append("time", [datetime.datetime(2021, 1, 3, 0, 30)])
        file.write("day", np.int32([0]), attrs={"units": "days since 2021-01-01"})
        file.write("model", [0.0], attrs={"units": "days since 2021-01-01", "calendar": "360_day"})
        for name, cause in [("day", "cannot show the time"), ("model", "360_day")]:
            with raises(ValueError, cause):
                file.append(name, dates[1:2].values)
        file.append("model", xr.DataArray(xr.date_range("2021-02-30", periods=1, calendar="360_day", use_cftime=True)))
        assert file["model"][:].tolist() == [0, 59]
    assert (xr.load_dataset(path, engine="slabwise", drop_variables="model").time == dates).all()


@outputs
def test_bare_values_keep_the_attributes_and_dimensions_of_those_they_replace(tmp_path, name):
    attrs = {"units": "K", "note": "kept", "_FillValue": np.int16(-1)}
    sw.save(out := tmp_path / name, "t", np.int16([1, 2]), attrs=attrs, dims="n")
    sw.save(out, "t", np.int16([3, -1]), overwrite=True)
    assert notes(out) == attrs and sw.dataset(out, "t").dims == ("n",)
    sw.save(out, "t", [3.0, -1], overwrite=True, attrs={"more": 1})
    assert notes(out) == {"units": "K", "note": "kept", "more": 1}
    sw.save(out, "t", np.int16([1]), overwrite="all", attrs=PACKED)
    assert "note" not in sw.dataset(out, "t").attrs
    with raises(ValueError, "/t is packed"):
        sw.save(out, "t", np.int16([2]), overwrite=True)


@outputs
@pytest.mark.parametrize("coordinate", ["lat", "site"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_coordinate_that_comes_with_new_variables_does_not_relabel_old_ones(
    source, tmp_path, name, coordinate, is_stored
):
    _, old = source
    new = old.assign_coords({coordinate: ("lat", old[coordinate].values[::-1], old[coordinate].attrs)})

    def given(value):
        value.to_netcdf(tmp_path / "new.nc")
        return sw.open(tmp_path / "new.nc") if is_stored else value

    sw.save(out := tmp_path / name, "/", old)
    with raises(ValueError, coordinate, "relabel /t"):
        sw.save(out, "/", given(new.rename(t="u")), overwrite=True)
    with raises(ValueError, "another group"):
        sw.save(out, "u", given(new)["t"], overwrite=True)
    sw.save(out, "/", given(old.rename(t="u")), overwrite=True)
    xr.testing.assert_equal(opened(out).t, old.t)
    sw.save(out, "/", given(new.assign(u=new.t)), overwrite=True)
    xr.testing.assert_equal(opened(out).t, new.t)


@outputs
def test_a_variable_that_is_replaced_takes_its_own_coordinates_along(source, tmp_path, name):
    data, old = source
    (new := old.isel(time=[3, 2, 1, 0])).to_netcdf(tmp_path / "new.nc")
    sw.save(out := tmp_path / name, "t", data)
    sw.save(out, "t", sw.dataset(tmp_path / "new.nc", "t"), overwrite=True)
    xr.testing.assert_equal(opened(out).t, new.t)


def test_what_a_copy_cannot_keep_is_refused_unless_it_may_be_skipped(tmp_path, capsys):
    with h5py.File(source := tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["x"], file["link"] = [1], h5py.SoftLink("/gone")
    with source.open("r+b") as file:
        file.write(b"MATLAB 7.3")
    for name, cause in [("b.h5", "user block"), ("b.zarr", "/link is a link")]:
        command = ["copy", str(source), "/", str(tmp_path / name)]
        assert main(command) == 1 and not (tmp_path / name).exists()
        assert cause in (message := capsys.readouterr().err) and "--skip-unsupported" in message
        assert main([*command, "--skip-unsupported"]) == 0 and cause in capsys.readouterr().err
        assert sw.load(tmp_path / name, "x") == [1]


def test_a_latin_1_attribute_can_be_written_out_by_xarray(path, tmp_path):
    sw.save(path, "v", [1.0], dims="n", attrs={"units": np.bytes_(b"\xb0C"), "place": "é"})
    xr.load_dataset(path, engine="slabwise").to_netcdf(tmp_path / "b.nc")
    with netCDF4.Dataset(tmp_path / "b.nc") as file:
        assert (file["v"].units, file["v"].place) == ("°C", "é")


@outputs
def test_a_date_that_overflows_its_base_unit_is_refused(tmp_path, name):
    sw.save(path := tmp_path / name, "t", np.zeros(2, "i8"), attrs={"units": "seconds since 1970-01-01"})
    with sw.open(path, "a") as file:
        file["t"][:] = np.array([1, 2], "M8[10s]")
        with raises(ValueError, "does not fit"):
            file["t"][:] = np.array([3, 2**62], "M8[10s]")
    assert_same(sw.load(path, "t"), np.array([10, 20]))

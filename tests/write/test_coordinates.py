"""However a value gets into a file that has coordinates, it ends up beside its own labels, or is refused."""

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from helpers import raises

import slabwise as sw
from slabwise._cli.main import main


def days(path, start=1, *, lat=(1.0, 2, 3), base=280.0):
    """Each has its own packing and its own origin of time."""
    values = base + np.arange(9.0).reshape(3, 3)
    coordinates = {"time": pd.date_range(f"2020-01-{start:02}", periods=3), "lat": list(lat)}
    data = xr.Dataset({"t": (("time", "lat"), values, {"units": "K"})}, coordinates)
    packing = {"dtype": "i2", "scale_factor": 0.5, "add_offset": base, "_FillValue": -999}
    data.to_netcdf(path, encoding={"t": packing}, unlimited_dims=["time"])
    return data


def opened(path, **options):
    return xr.load_dataset(path, engine="zarr" if path.suffix == ".zarr" else "netcdf4", **options)


@pytest.fixture
def files(tmp_path):
    first, later, reversed_ = (tmp_path / f"{name}.nc" for name in ("first", "later", "reversed"))
    days(first), days(later, 4, base=290.0), days(reversed_, lat=(3.0, 2, 1))
    return first, later, reversed_


def test_a_single_value_of_another_file_is_converted(files):
    first, later, _ = files
    with sw.open(first, "a") as file:
        file["t"][0, 0] = sw.dataset(later, "t").lazy[0, 0]
        file["time"][2] = sw.dataset(later, "time").lazy[0]
    assert opened(first).t[0, 0] == 290
    assert opened(first).time.dt.day.values.tolist() == [1, 2, 4]


@pytest.mark.parametrize("kind", ["views", "h5py", "netCDF4"])
def test_other_values_that_have_attributes_are_converted(files, kind):
    first, later, _ = files
    with sw.open(first, "a") as file, (h5py.File if kind == "h5py" else netCDF4.Dataset)(later) as other:
        for name in ("time", "t"):
            file.append(name, [sw.dataset(later, name).lazy[at] for at in range(3)] if kind == "views" else other[name])
    xr.testing.assert_equal(opened(first).isel(time=slice(3, None)), opened(later))


def test_rows_go_only_beside_their_own_times(files):
    first, later, _ = files
    early, late = opened(first), opened(later)
    with sw.open(first, "a") as file:
        file.append("time", late.time)
        for name, value in [("new", late.t), ("new", sw.dataset(later, "t")), ("t", early.t)]:
            with raises(ValueError, "'time' with other values", "from row"):
                file.append(name, value)
        file.append("t", late.t), file.append("new", early.t), file.append("new", late.t)
    assert opened(first).new.values.tolist() == opened(first).t.values.tolist()


def test_given_units_convert_decoded_dates(files, tmp_path):
    with sw.open(out := tmp_path / "out.nc", "w") as file:
        for path in files[:2]:
            file.append("time", opened(path).time, attrs={"units": "hours since 1900-01-01"})
    assert opened(out).time.dt.strftime("%Y %d").values.tolist() == [f"2020 0{day}" for day in range(1, 7)]
    assert opened(out).time.encoding["units"] == "hours since 1900-01-01"


def test_an_empty_dataset_takes_its_meaning_from_its_first_rows(files, tmp_path):
    first, later, reversed_ = files
    with sw.open(out := tmp_path / "out.nc", "w") as file:
        file.create("time", (0,), "f8", dims="time", attrs={"units": "days since 2020-01-01"})
        file.append("time", sw.dataset(later, "time"), attrs={"units": "days since 2020-01-04"})
        file.create("t", (0, 3), "f8", dims=("step", "lat"))
        file.append("t", sw.dataset(first, "t"))
        with raises(ValueError, "opposite order"):
            file.append("t", sw.dataset(reversed_, "t"))
        with raises(ValueError, "'degC'"):
            file.append("t", opened(first).t.assign_attrs(units="degC"))
    assert opened(out).time.dt.day.values.tolist() == [4, 5, 6]
    assert opened(out).t[0, 0] == 280


@pytest.mark.parametrize(
    "read", [sw.dataset, lambda *place: sw.dataset(*place).lazy[:], lambda path, _: opened(path).t]
)
def test_an_axis_that_keeps_its_name_keeps_its_coordinate(files, tmp_path, read):
    first, _, reversed_ = files
    with raises(sw.Error, "opposite order"):
        sw.save(first, "u", read(reversed_, "t"), dims=("step", "lat"))
    with sw.open(out := tmp_path / "out.nc", "w") as file:
        file.append("t", read(first, "t"), dims=("step", "lat"))
        with raises(ValueError, "opposite order"):
            file.append("t", read(reversed_, "t"), dims=("step", "lat"))
    assert set(opened(out).variables) == {"t", "lat"}


@pytest.mark.parametrize("key", [np.s_[:, :2], np.array([True, False, True]), [0, 2, 1], np.s_[1, ::2]])
def test_any_assignment_compares_coordinates(files, key):
    first, later, reversed_ = files
    with sw.open(first, "a") as file:
        with raises(ValueError, "'lat'"):
            file["t"][key] = opened(reversed_).t[key]
        file["t"][key] = opened(later).t[key].drop_vars("time")
    assert (opened(first).t.values[key] == opened(later).t.values[key]).all()


def test_an_axis_can_be_flipped_and_corrected_in_place(files):
    expected = opened(first := files[0]).isel(lat=slice(None, None, -1))
    with sw.open(first, "a") as file:
        file["lat"][:] = file["lat"].lazy[::-1]
        file["t"][:] = file["t"].lazy[:, ::-1]
    sw.save(first, "lat", expected.lat + 1, overwrite=True)
    xr.testing.assert_equal(opened(first), expected.assign_coords(lat=expected.lat + 1))


def test_pixel_sizes_are_kept_and_compared(tmp_path):
    for name, unit in [("a", "nm"), ("b", "mm")]:
        metadata = {"axes": "TYX", "PhysicalSizeX": 0.5, "PhysicalSizeXUnit": unit}
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", np.ones((2, 5, 6), "u2"), metadata=metadata)
    with sw.open(tmp_path / "out.h5", "w") as file:
        file.append("images", sw.dataset(tmp_path / "a.ome.tif"))
        with raises(ValueError, "PhysicalSizeXUnit"):
            file.append("images", sw.dataset(tmp_path / "b.ome.tif"))
        assert file["images"].attrs["PhysicalSizeX"] == 0.5


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_overwriting_a_coordinate_leaves_its_users_whole(tmp_path, name):
    seconds = {"units": "seconds since 1970-01-01", "bounds": "ends"}
    ends = 1577836800.0 + np.array([[0, 60], [60, 120]])
    data = xr.Dataset(
        {"t": ("time", [1.0, 2]), "ends": (("time", "two"), ends)}, {"time": ("time", ends[:, 0], seconds)}
    )
    sw.save(out := tmp_path / name, "/", data, dtype="f4")
    sw.save(copy := tmp_path / f"copy_{name}", "/", sw.open(out), dtype="f4")
    assert sw.load(copy, "ends").tolist() == ends.tolist()
    for values, attrs in [(np.ones(3), {}), (np.ones((2, 2)), {}), (np.ones(2), {"units": "days since 2020-01-01"})]:
        with raises(ValueError, "time", "/"):
            sw.save(out, "time", values, attrs=attrs, overwrite=True)
    sw.save(out, "time", dates := np.array(["2021-01-01", "2021-01-02"], "M8[ns]"), overwrite=True)
    assert (opened(out).time.values == dates).all()


def test_a_new_scale_does_not_get_the_old_offset(files):
    sw.save(files[0], "t", np.ones((3, 3), "i2"), attrs={"scale_factor": 2.0}, overwrite=True)
    assert (opened(files[0]).t == 2).all()


def test_a_new_coordinate_does_not_hide_one_that_is_in_use(files):
    first, _, reversed_ = files
    sw.save(first, "g/t", np.ones((3, 3)), dims=("time", "lat"))
    with raises(ValueError, "relabel /g/t"):
        sw.save(first, "g/u", opened(reversed_).t)
    sw.save(first, "h/u", opened(reversed_).t)
    assert opened(first, group="h").lat.values.tolist() == [3, 2, 1]


@pytest.mark.parametrize("group", ["", "h"])
def test_a_copy_out_of_its_group_brings_its_dimensions(tmp_path, group):
    sw.save(out := tmp_path / "out.nc", "g", data := days(tmp_path / "a.nc"))
    with sw.open(out, "a") as file:
        file.copy("g/t", f"{group}/t")
    xr.testing.assert_equal(opened(out, group=group or None), data)


def test_one_step_replaces_a_saved_slice_of_several(files, tmp_path):
    for key in ("0:2", "1"):
        assert not main(["slice", str(files[0]), "t", key, "-o", str(tmp_path / "out.nc"), "--overwrite"])
    xr.testing.assert_equal(opened(tmp_path / "out.nc").t, opened(files[0]).t[1])


def test_a_slice_of_nexus_data_brings_its_axes(tmp_path):
    with h5py.File(source := tmp_path / "a.nxs", "w") as file:
        file.attrs.update(signal="data", axes=[".", "q"])
        file.update(data=np.ones((2, 4)), q=[1.0, 2, 3, 4])
    sw.save(out := tmp_path / "out.nc", "data", sw.dataset(source, "data").lazy[:, ::-2])
    assert opened(out)["data"].q.values.tolist() == [4, 2]


def test_no_rows_describe_an_empty_dataset_that_cannot_grow(files, tmp_path):
    with sw.open(tmp_path / "out.nc", "w") as file:
        file.write("t", np.ones((0, 3)))
        file.append("t", sw.dataset(files[0], "t").unpacked[:0])
        assert file["t"].attrs["units"] == "K"


def test_a_table_in_place_of_a_coordinate_is_none(files):
    with sw.open(files[0], "a") as file:
        with raises(ValueError, "a dimension of /t"):
            file.write("lat", np.ones((3, 2)), overwrite="all")
        del file["t"]
        file.write("lat", np.ones((3, 2)), overwrite="all")
    with netCDF4.Dataset(files[0]) as file:
        assert file["lat"].shape == (3, 2)


def test_a_copy_does_not_fall_under_another_coordinate_of_the_same_name(files):
    first, _, reversed_ = files
    with sw.open(first, "a") as file:
        file.write("g", opened(reversed_))
        with raises(sw.Error, "other coordinates"):
            file.copy("t", "g/u")


def test_a_fixed_coordinate_does_not_replace_one_with_longer_users(files, tmp_path):
    opened(files[1]).drop_encoding().to_netcdf(fixed := tmp_path / "fixed.nc")
    with sw.open(files[0], "a") as file:
        file.append("t", np.zeros((1, 3), "i2"))
        with raises(ValueError, "4 elements"):
            file.write("time", sw.dataset(fixed, "time"), overwrite=True)

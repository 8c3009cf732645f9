"""Appending along a dimension, in Zarr and in netCDF-4."""

import numpy as np
import pytest
import xarray
from helpers import raises

import slabwise as sw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore::zarr.errors.ZarrUserWarning")
HOUR = np.timedelta64(1, "h")


@pytest.fixture(params=["a.zarr", "a.nc"])
def path(tmp_path, request):
    return tmp_path / request.param


def day(number, steps=2):
    times = np.datetime64("2021-01-01", "ns") + (24 * number + 6 * np.arange(steps)) * HOUR
    kelvin = 270 + number + np.arange(steps * 6).reshape(steps, 2, 3) / 4
    kelvin[:1, 0, 0] = np.nan
    variables = {
        "t2m": (("time", "lat", "lon"), kelvin, {"units": "K"}),
        "rain": (("lat", "time"), np.full((2, steps), number, "i2")),
        "note": ("time", np.array([f"day {number}"] * steps, object)),
        "is_land": (("lat", "lon"), np.eye(2, 3, dtype=bool)),
        "time_bounds": (("time", "ends"), np.stack([times, times + 6 * HOUR], axis=1)),
    }
    coordinates = {
        "time": ("time", times, {"bounds": "time_bounds"}),
        "lat": [10.0, 20.0],
        "lon": [1, 2, 3],
        "height": 2.0,
    }
    return xarray.Dataset(variables, coordinates, {"title": "weather"})


def days(*numbers):
    return xarray.concat(map(day, numbers), "time", data_vars="minimal", coords="minimal", compat="equals")


def by_xarray(path, **options):
    return xarray.load_dataset(path, engine="zarr" if path.suffix == ".zarr" else "netcdf4", **options)


def stored(path):
    return {file: file.read_bytes() for file in [path, *path.rglob("*")] if file.is_file()}


def append(path, value, name="/", **options):
    with sw.open(path, "a") as file:
        file.append(name, value, dim="time", **options)


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "chunks": (3, 2, 2)}])
def test_days_are_appended_one_by_one(path, options):
    for number in range(3):
        append(path, day(number).chunk(time=1) if number == 2 else day(number), **options)
    append(path, day(3, steps=0))
    xarray.testing.assert_identical(by_xarray(path), days(0, 1, 2))
    assert not options or sw.dataset(path, "t2m").chunks == options["chunks"]


@pytest.mark.parametrize("version", [2, 3])
def test_a_day_takes_the_packing_and_units_that_xarray_has_stored(path, version):
    encoding = {
        "t2m": {"dtype": "i2", "scale_factor": 0.25, "add_offset": 280.0, "_FillValue": -999},
        "time": {"units": "hours since 1900-01-01", "dtype": "i4"},
    }
    if path.suffix == ".zarr":
        day(0).to_zarr(path, encoding=encoding, zarr_format=version)
    else:
        day(0).to_netcdf(path, encoding=encoding, unlimited_dims=["time"] * (version == 3))
    append(path, day(1))
    xarray.testing.assert_equal(by_xarray(path), days(0, 1))
    before = stored(path)
    for value, fragment in [
        (day(2).assign(t2m=lambda each: each.t2m * 1000), "t2m"),
        (
            day(2).assign_coords(time=lambda each: each.time + np.timedelta64(1, "m")),
            "cannot show the time 2021-01-03T00:01.",
        ),
    ]:
        with raises(ValueError, fragment):
            append(path, value)
    assert stored(path) == before


def test_floats_are_rounded_into_a_packed_variable_on_request(path):
    encoding = {"t2m": {"dtype": "i2", "scale_factor": 0.25, "add_offset": 280.0, "_FillValue": -999}}
    encoding["time"] = {"units": "hours since 1900-01-01"}
    getattr(day(0), "to_zarr" if path.suffix == ".zarr" else "to_netcdf")(path, encoding=encoding)
    between = day(1).assign(t2m=lambda each: each.t2m + 0.1)
    with raises(ValueError, "dtype='int16'"):
        append(path, between)
    append(path, between, dtype="int16")
    xarray.testing.assert_equal(by_xarray(path), days(0, 1))


def test_files_with_their_own_packing_and_units_are_appended_as_groups(path, tmp_path):
    for number in range(3):
        encoding = {
            "t2m": {"dtype": "i2", "scale_factor": 0.25 / (3 - number), "add_offset": 270.0 + number, "_FillValue": -9},
            "time": {"units": f"hours since 2021-01-0{number + 1}"},
        }
        day(number).to_netcdf(source := tmp_path / f"{number}.nc", encoding=encoding)
        append(path, sw.open(source))
    xarray.testing.assert_allclose(by_xarray(path), days(0, 1, 2))


def test_another_calendar(path):
    def month(start):
        times = xarray.date_range(start, periods=2, calendar="360_day", use_cftime=True)
        return xarray.Dataset({"x": ("time", [1, 2])}, {"time": times})

    append(path, month("2021-02-29"))
    append(path, month("2021-03-01"))
    assert [each.day for each in by_xarray(path).time.values] == [29, 30, 1, 2]
    with raises(ValueError, "units"):
        append(path, xarray.Dataset({"x": ("time", [1, 2])}, {"time": day(0).time.values}))


@pytest.mark.parametrize(
    ("change", "fragments"),
    [
        (lambda each: each.drop_vars("rain"), ["lacks 'rain'"]),
        (lambda each: each.rename(rain="snow"), ["lacks 'rain'", "also has 'snow'"]),
        (lambda each: each.assign(depth=each.lat), ["also has 'depth'"]),
        (lambda each: each.assign_coords(lat=[10.0, 21.0]), ["'lat' with other values"]),
        (lambda each: each.assign_coords(lat=[20.0, 10.0]), ["'lat' in the opposite order"]),
        (lambda each: each.assign_coords(height=10.0), ["'height' with other values"]),
        (lambda each: each.assign(is_land=~each.is_land), ["'is_land' with other values"]),
        (lambda each: each.isel(lon=[0, 1]), ["shape"]),
        (lambda each: each.transpose("lat", ...), ["dimensions"]),
        (lambda each: each.assign(t2m=each.t2m.assign_attrs(units="degC")), ["degC", "K"]),
        (lambda each: each.assign(rain=each.rain + 0.5), ["1.5", "int16"]),
        (lambda each: each.assign_coords(time=each.indexes["time"].tz_localize("UTC")), ["cannot encode"]),
        (lambda each: each.isel(time=0), ["expand_dims('time')"]),
        (lambda each: each.rename(time="times"), ["Did you mean 'times'"]),
    ],
)
def test_a_day_that_differs_is_refused_with_the_difference(path, change, fragments):
    append(path, day(0))
    before = stored(path)
    with sw.open(path, "a") as file, raises(ValueError, *fragments):
        file.append("/", change(day(1)), dim="time")
    assert stored(path) == before


def test_variables_of_different_lengths_are_refused(path):
    append(path, day(0))
    with sw.open(path, "a") as file:
        file["note"].resize(3)
        with raises(ValueError, "differ along 'time'", "/note has 3"):
            file.append("/", day(1), dim="time")


def test_the_first_day_may_follow_the_grid(path):
    sw.save(path, "/", day(0).drop_dims("time"))
    with raises(ValueError, "'lat' with other values"):
        append(path, day(0).assign_coords(lat=[0.0, 1.0]))
    append(path, day(0))
    append(path, day(1).drop_vars("is_land"))
    xarray.testing.assert_equal(by_xarray(path), days(0, 1))


def test_a_tree_a_single_variable_and_a_bare_array(path):
    for number in range(2):
        own = day(number)[["t2m"]].drop_vars("height")
        own.time.attrs.clear()
        append(path, xarray.DataTree.from_dict({"/": own.coords.to_dataset(), "inner": own}), "tree")
        append(path, own.t2m, "single/t2m")
        append(path, np.full((2, 1), number), "bare/x", dims=("y", "time"))
    with sw.open(path) as file:
        for name in ("tree/inner/t2m", "single/t2m"):
            np.testing.assert_array_equal(file[name][...], days(0, 1).t2m)
        assert len(file["tree/time"]) == len(file["single/time"]) == 4 and file["bare/x"][...].tolist() == [[0, 1]] * 2


def test_a_day_is_written_into_chunks_of_its_own(path):
    for number in range(2):
        append(
            path,
            xarray.Dataset({"x": (("time", "y"), np.ones((24, 100_003), "f4"))}, {"time": 24 * number + np.arange(24)}),
        )
    assert 24 % sw.dataset(path, "x").chunks[0] == 0 and sw.dataset(path, "time").chunks[0] > 1000


def test_a_variable_that_cannot_grow_leaves_the_others_as_they_are(tmp_path):
    steps = xarray.Dataset({"a": ("time", [1, 2]), "b": ("time", [3, 4])})
    sw.save(path := tmp_path / "a.nc", "/", steps)
    with sw.open(path, "a") as file:
        file.link("other/b", "/b", hard=True)
    before = path.read_bytes()
    with sw.open(path, "a") as file, raises(ValueError, "other names tie it in place"):
        file.append("/", steps, dim="time")
    assert path.read_bytes() == before

"""Files that differ in what their numbers mean, through every route that joins, appends or copies them."""

import itertools
import pickle
import shutil

import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import event, given, settings
from hypothesis import strategies as st

import slabwise as sw
from slabwise._cli.main import main

LAT, LON = np.array([10.0, 20, 30]), np.array([1.5, 2.5, 3.5])
PACKINGS = [
    {"dtype": "i2", "scale_factor": 0.25, "add_offset": 270.0, "_FillValue": -32767},
    {"dtype": "i2", "scale_factor": np.float32(0.125), "add_offset": np.float32(280), "_FillValue": -1},
    {"dtype": "i2", "scale_factor": -0.5, "add_offset": 200.0, "missing_value": 0},
    {"dtype": "i4", "scale_factor": 0.001, "_FillValue": -9},
    {"dtype": "f4", "_FillValue": -999.0},
    {"dtype": "f8", "_FillValue": np.nan},
]
TIMES = [
    ("hours since 2020-01-01", "i4"),
    ("hours since 2020-01-02 06:00", "f8"),
    ("days since 1900-1-1", "f8"),
    ("seconds since 2019-12-31T23:00:00+01:00", "i4"),
    ("minutes since 2020-02-29 00:00:00.0", "f4"),
]
CONFLICTS = ["units", "reversed", "shifted", "swapped", "calendar"]


def write_file(path, number, steps, packing, time, form, conflict):
    first = np.datetime64("2020-01-01", "ns") + np.timedelta64(number, "D")
    times = first + np.arange(steps) * np.timedelta64(6, "h")
    kelvin = 280 + number + np.arange(steps * 9).reshape(steps, 3, 3) / 2
    kelvin[0, 1, 2] = np.nan
    data = xr.Dataset(
        {
            "t": (
                ("time", "lat", "lon"),
                kelvin,
                {"units": "degC" if conflict == "units" else ["K", "kelvin"][number % 2]},
            )
        },
        {"time": times, "lat": LAT + (conflict == "shifted"), "lon": LON.astype(["f4", "f8"][number % 2])},
    )
    data = data.isel(lat=slice(None, None, -1)) if conflict == "reversed" else data
    data = data.transpose("time", "lon", "lat") if conflict == "swapped" else data
    calendar = "noleap" if conflict == "calendar" else ["standard", "proleptic_gregorian"][number % 2]
    units = {"units": time[0], "dtype": time[1], "calendar": calendar, "_FillValue": None}
    units |= {"units": "hours since 2020-01-01"} if conflict == "calendar" else {}
    data = data.convert_calendar("noleap") if conflict == "calendar" else data
    data.to_netcdf(path, format=form, encoding={"t": packing, "time": units}, unlimited_dims="time", engine="netcdf4")


@st.composite
def archives(draw):
    """The arguments of `write_file` for each file. The last may conflict with the others."""
    count, conflict = draw(st.integers(2, 4)), draw(st.sampled_from([None] * 5 + CONFLICTS))
    packings, times = (draw(st.lists(st.sampled_from(each), min_size=1, max_size=3)) for each in (PACKINGS, TIMES))
    forms = draw(st.lists(st.sampled_from(["NETCDF4", "NETCDF4", "NETCDF3_64BIT"]), min_size=1, max_size=2))
    chosen = zip(range(count), *map(itertools.cycle, (packings, times, forms)), strict=False)
    return [(n, draw(st.integers(1, 3)), *rest, conflict if n == count - 1 else None) for n, *rest in chosen]


def command(*arguments):
    if main(list(map(str, arguments))):
        raise sw.Error("refused")


def by_saving(join, **options):
    def route(paths, out):
        sw.save(out, "t", join(paths), **options)

    return route


def by_appending(take):
    def route(paths, out):
        for path in paths:
            with sw.open(out, "a") as file:
                for name in ("time", "t"):
                    file.append(name, take(path, name))

    return route


def by_appending_to_the_first(paths, out):
    command("copy", paths[0], "/", out)
    by_appending(sw.dataset)(paths[1:], out)


def by_assigning(paths, out):
    steps = [len(sw.dataset(path, "time")) for path in paths]
    command("copy", paths[0], "/", out)
    with sw.open(out, "a") as file:
        for name in ("time", "t"):
            file[name].resize(sum(steps), axis=0)
            for path, stop, count in zip(paths, np.cumsum(steps), steps, strict=True):
                file[name][stop - count : stop] = sw.dataset(path, name)


def by_the_engine(paths, out):
    with xr.open_dataset(paths, engine="slabwise", concat_dim="time") as joined:
        sw.save(out, "/", joined)


def listed(paths):
    return sw.files(paths, member="t")


def parts(paths):
    return [sw.dataset(path, "t") for path in paths]


JOINS = {
    "files": by_saving(lambda paths: sw.concat(listed(paths), dtype=dtype_for(paths))),
    "unpacked": by_saving(lambda paths: pickle.loads(pickle.dumps(sw.concat(parts(paths), dtype="f8").unpacked))),
    "views": by_saving(lambda paths: sw.concat([each.unpacked for each in parts(paths)], dtype="f8")),
    "nested": by_saving(
        lambda paths: sw.concat([sw.concat(listed(paths[:-1]), dtype="f8"), *parts(paths[-1:])], dtype="f8")
    ),
    "rows": by_saving(lambda paths: sw.stack([row for each in parts(paths) for row in each.unpacked], dtype="f8")),
    "copy": lambda paths, out: command("copy", paths[0].with_name("day_*.nc"), "/", out),
    "slice": lambda paths, out: command("slice", paths[0].with_name("day_*.nc"), "t", "-o", out),
    "engine": by_the_engine,
}
OTHERS = {  # these may also refuse values that the first file's types cannot hold
    "virtual": by_saving(lambda paths: sw.concat(listed(paths)), virtual=True),
    "append": by_appending(sw.dataset),
    "append views": by_appending(lambda path, name: sw.dataset(path, name).unpacked),
    "append xarray": by_appending(lambda path, name: xr.load_dataset(path)[name]),
    "append to a copy": by_appending_to_the_first,
    "assign": by_assigning,
}


def dtype_for(paths):
    return None if len({each.dtype for each in parts(paths)}) == 1 else "f8"


@settings(max_examples=max(settings().max_examples // 3, 1))
@given(archives())
def test_each_route_gives_what_xarray_gives_file_by_file_or_refuses(tmp_path_factory, archive):
    folder = tmp_path_factory.mktemp("archive")
    paths = [folder / f"day_{number}.nc" for number in range(len(archive))]
    for path, arguments in zip(paths, archive, strict=True):
        write_file(path, *arguments)
    conflict, is_uniform = archive[-1][-1], len({repr(each[2:]) for each in archive}) == 1
    expected = None if conflict else xr.concat([xr.load_dataset(path).t for path in paths], "time")
    for number, (name, route) in enumerate((JOINS | OTHERS).items()):
        out = folder / f"{number}.{'zarr' if name in JOINS and (number + len(paths)) % 2 else 'h5'}"
        try:
            route(paths, out)
        except sw.Error:
            event(f"{name} refused")
            assert conflict or (name in OTHERS and not is_uniform) or name == "virtual", name
            continue
        assert not conflict, name
        with xr.open_dataset(out, engine="zarr" if out.suffix == ".zarr" else "netcdf4") as result:
            assert result.t.dims == expected.dims and result.t.units in ("K", "kelvin"), name
            xr.testing.assert_allclose(result.t, expected, rtol=1e-12)
            np.testing.assert_array_equal(result.time, expected.time, name)
        np.testing.assert_allclose(sw.dataset(out, "t").unpacked.read(), expected, rtol=1e-12, err_msg=name)
    shutil.rmtree(folder)


@pytest.mark.parametrize("name", ["append", "append views", "append xarray", "append to a copy", "assign"])
def test_what_the_first_files_types_can_hold_is_converted(tmp_path, name):
    paths = [tmp_path / f"day_{number}.nc" for number in range(3)]
    for number, path in enumerate(paths):
        write_file(path, number, 2, PACKINGS[2 * number], TIMES[number], "NETCDF4", None)
    OTHERS[name](paths, tmp_path / "all.nc")
    expected = xr.concat([xr.load_dataset(path).t for path in paths], "time")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "all.nc").t, expected)


def write_step(path, hour, origin, **others):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", 2), file.createDimension("ends", 2)
        file.createVariable("x", "f4", "x")[:] = [5, 6]
        file.createVariable("time", "i4")[...] = hour - 24 * (origin - 1)
        file["time"].setncatts({"units": f"hours since 2020-01-{origin:02}", "bounds": "span"})
        file.createVariable("span", "i4", "ends")[:] = file["time"][...] + np.arange(2)
        for name, value in {"height": 2.0, **others}.items():
            file.createVariable(name, "f8")[...] = value
        file.createVariable("rain", "f4", "x")[:] = 7
        file["rain"].coordinates = " ".join(["time", "height", *others])


@pytest.mark.parametrize("route", ["stack", "copy", "slice", "engine"])
def test_files_with_a_scalar_time_join_along_a_new_axis(tmp_path, route):
    for number in range(3):
        write_step(tmp_path / f"day_{number}.nc", 30 * number, number + 1, lead=number / 2)
    pattern, out = tmp_path / "day_*.nc", tmp_path / "all.h5"
    {
        "stack": lambda: sw.save(out, "rain", sw.stack(sw.files(tmp_path, member="rain"))),
        "copy": lambda: command("copy", pattern, "/", out),
        "slice": lambda: command("slice", pattern, "rain", "-o", out),
        "engine": lambda: xr.load_dataset(pattern, engine="slabwise", concat_dim="time").to_netcdf(out),
    }[route]()
    result, times = xr.load_dataset(out), np.datetime64("2020-01-01T00") + np.timedelta64(30, "h") * np.arange(3)
    assert result.rain.dims == ("time", "x") and (result.rain == 7).all() and result.x.values.tolist() == [5, 6]
    assert result.height.shape == () and result.lead.values.tolist() == [0, 0.5, 1]
    np.testing.assert_array_equal(result.time, times)
    np.testing.assert_array_equal(result["span"], times[:, None] + np.array([0, 1], "m8[h]"))

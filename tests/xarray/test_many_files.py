import pickle
import sys
from unittest import mock

import netCDF4
import numpy as np
import pytest
import xarray as xr
from helpers import raises, work

import slabwise as sw


def write_day(path, day, *, scale=0.5, origin=0, steps=3, lats=4, written=None, swapped=False):
    with netCDF4.Dataset(path, "w") as file:
        for name, size in {"time": None, "lat": lats, "lon": 4, "ends": 2, "letters": 3}.items():
            file.createDimension(name, size)
        file.title = f"day {day}"
        time = file.createVariable("time", "f8", "time")
        time.setncatts({"units": f"hours since 2020-01-{1 + origin:02}", "bounds": "span"})
        time[:] = 24 * (day - origin) + np.arange(steps)
        file.createVariable("span", "f8", ("time", "ends"))[:] = time[:][:, None] + [0, 1]
        file.createVariable("lat", "f4", "lat")[:] = np.arange(lats)
        file.createVariable("code", "S1", ("time", "letters"))[:] = np.full((steps, 3), str(day), "S1")
        dims = ("time", "lon", "lat") if swapped else ("time", "lat", "lon")
        data = file.createVariable("t", "i2", dims, fill_value=-1 - (scale < 0.5), zlib=True)
        data.setncatts({"scale_factor": scale, "add_offset": 100 * scale, "units": "K"})
        field = np.arange(steps * lats * 4).reshape(steps, lats, 4) + day
        data[:written] = np.ma.masked_equal(field, 7)[:written]
        file.createVariable("last", "f4", ("lat", "time"))[:] = field[..., 0].T


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    days = [{}, {"steps": 2}, {"scale": 0.25}, {"scale": 0.25, "origin": 3}, {"origin": 3, "written": 1}, {}, {}]
    paths = [folder / f"day_{3 * day}.nc" for day in range(len(days))]
    for day, options in enumerate(days):
        write_day(paths[day], day, **options)
    parts = [xr.load_dataset(path, engine="netcdf4") for path in paths]
    return paths, xr.concat(parts, "time", data_vars="minimal", coords="minimal", compat="override", join="override")


def test_each_file_is_decoded_by_its_own_attributes(archive):
    paths, expected = archive
    for source in (paths, tuple(map(str, paths)), paths[0].with_name("day_*.nc"), sw.files(paths)):
        with mock.patch.dict(sys.modules, {"dask.array": None}):
            xr.testing.assert_identical(xr.open_dataset(source, engine="slabwise", concat_dim="time").load(), expected)


@pytest.mark.parametrize(
    "key",
    [
        {"time": 5},
        {"time": slice(None, None, -2), "lat": 1},
        {"time": [19, 0, 3, 3, 4], "lon": [2, 0]},
        {"time": slice(0)},
        {"time": xr.DataArray([1, 9], dims="p"), "lat": xr.DataArray([3, 0], dims="p")},
    ],
)
def test_indexing_is_lazy_and_right(archive, key):
    paths, expected = archive
    with work() as done:
        opened = xr.open_dataset(paths, engine="slabwise", concat_dim="time")
    assert done["decoded"] == 0
    xr.testing.assert_identical(pickle.loads(pickle.dumps(opened)).isel(key).load(), expected.isel(key))


def test_dask_and_writing_it_again(archive, tmp_path):
    paths, expected = archive
    opened = xr.open_dataset(paths, engine="slabwise", concat_dim="time", chunks={}, drop_variables="code")
    assert "code" not in opened and "scale_factor" not in opened.t.encoding
    opened.t.to_netcdf(tmp_path / "all.nc")
    xr.testing.assert_equal(xr.load_dataarray(tmp_path / "all.nc"), expected.t)


def test_undecoded_values_do_not_claim_the_first_files_scale_or_origin(archive):
    paths, expected = archive
    opened = xr.open_dataset(paths, engine="slabwise", concat_dim="time", decode_cf=False)
    assert opened.t.attrs == {"units": "K"} and opened.time.units == "seconds since 2020-01-01"
    xr.testing.assert_equal(xr.decode_cf(opened), expected)


def test_bad_input(archive, tmp_path):
    paths, expected = archive
    odd, swapped, good = (tmp_path / name for name in ("odd.nc", "swapped.nc", "good.nc"))
    write_day(odd, 1, lats=5), write_day(swapped, 1, swapped=True), write_day(good, 1)
    write_day(flipped := tmp_path / "flipped.nc", 1)
    with netCDF4.Dataset(flipped, "a") as file:
        file["lat"][:] = [3, 2, 1, 0]
    sw.save(tmp_path / "other.h5", "time", [1.0], attrs={"units": "hours since 2020-01-01"})
    for builtin, cause, source, options in [
        (ValueError, "odd.nc: /t has shape (3, 5, 4)", [paths[0], odd], {}),
        (ValueError, "swapped.nc: /t has the dimensions", [paths[0], swapped], {}),
        (ValueError, "flipped.nc has 'lat' in the opposite order", [paths[0], flipped], {}),
        (KeyError, "other.h5 has no", [paths[0], tmp_path / "other.h5"], {}),
        (FileNotFoundError, "gone.nc", [paths[0], tmp_path / "gone.nc"], {}),
        (FileNotFoundError, "matches 'none*.nc'", tmp_path / "none*.nc", {}),
        (ValueError, "Did you mean 'time'", paths, {"concat_dim": "Time"}),
        (ValueError, "concat_dim=", paths, {"concat_dim": None}),
        (TypeError, "one dimension", paths, {"concat_dim": ["time"]}),
    ]:
        with raises(builtin, cause):
            xr.open_dataset(source, engine="slabwise", **{"concat_dim": "time", **options})
    opened = xr.open_dataset([paths[0], good], engine="slabwise", concat_dim="time")
    write_day(good, 2)
    xr.testing.assert_identical(opened.t[:3].load(), expected.t[:3])
    with raises(OSError, "good.nc", "replaced"):
        opened.t.load()

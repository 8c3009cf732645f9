"""Many files as one, on the page."""

import h5py
import netCDF4
import numpy as np
from helpers import values
from selenium.webdriver import Keys

import slabwise as sw


def write_day(folder, day, latitudes=(-10, 10)):
    with netCDF4.Dataset(folder / f"day_{day}.nc", "w") as file:
        for name, given, units in [
            ("time", [0, 1], f"hours since 2020-01-0{day}"),
            ("lat", latitudes, "degrees_north"),
        ]:
            file.createDimension(name, None if name == "time" else 2)
            file.createVariable(name, "f8", [name])[:] = given
            file[name].units = units
        file.createDimension("lon", 3)
        file.createVariable("t", "f4", ["time", "lat", "lon"])[:] = np.broadcast_to(np.c_[list(latitudes)], (2, 2, 3))


def test_files_with_their_own_time_origins_have_true_dates_and_are_named(page, show, tmp_path):
    write_day(tmp_path, 1), write_day(tmp_path, 2)
    show(tmp_path / "day_*.nc", "path=/t&index=1,0,0")
    assert page.written()[0] == "/t[1, :, :] · time 2020-01-01 01:00:00 [1] in day_1.nc"
    page.press(Keys.RIGHT, Keys.RIGHT)
    assert page.written()[0] == "/t[3, :, :] · time 2020-01-02 01:00:00 [3] in day_2.nc"
    assert page.value_at(0.2, 0.5) == "10.0"  # north is up


def test_logs_with_their_own_starts_have_true_dates(page, show, tmp_path):
    for day in (1, 2, 3):
        with h5py.File(tmp_path / f"log_{day}.nxs", "w") as file:
            file.update({"log/time": [0.0, 1.0], "log/value": [day, day]})
            file["log"].attrs["NX_class"] = "NXlog"
            file["log/time"].attrs.update(units="s", start=f"2020-01-0{day}T00:00:00")
    show(tmp_path / "log_*.nxs", "path=/log/value&view=table")
    assert page.texts("#table tbody th div") == [f"2020-01-0{day} 00:00:0{s}" for day in (1, 2, 3) for s in (0, 1)]


def test_a_reversed_latitude_is_refused(page, show, tmp_path):
    write_day(tmp_path, 1), write_day(tmp_path, 2, (10, -10))
    show(tmp_path / "day_*.nc")
    assert "day_2.nc has 'lat' in the opposite order" in page("#message").text and not page("#plot").is_displayed()


def test_nexus_axes_are_joined_or_refused(page, show, tmp_path):
    def write(number, edges):
        with h5py.File(tmp_path / f"scan_{number}.nxs", "w") as file:
            group = file.create_group("entry/data")
            group.update(counts=values((2, 3)), angle=np.array([0, 1]) + 10 * number, energy=edges)
            group.attrs.update(NX_class="NXdata", signal="counts", axes=["angle", "energy"])
            group["energy"].attrs["units"] = "keV"

    write(1, [0.0, 2, 4, 6]), write(2, [0.0, 2, 4, 6])
    viewer = show(tmp_path / "scan_*.nxs")
    page.value_at(0.9, 0.9)
    assert page("#readout").text.endswith("at angle 21 [3] in scan_2.nxs, energy 5.0 keV [2]")
    write(3, [1.0, 3, 5, 7])
    page.load("", viewer.url)
    assert "scan_3.nxs has 'energy' with other values" in page("#message").text


def test_overwritten_and_new_files_are_taken_in(page, show, tmp_path):
    def write(number, value):
        sw.save(tmp_path / f"run_{number}.h5", "frames", np.full((1, 4, 5), value), overwrite=True)

    write(1, 1), write(2, 2)
    viewer = show(tmp_path / "run_*.h5", "path=/frames&index=1,0,0")
    write(2, 20), write(3, 30)
    page.load("path=/frames&index=1,0,0", viewer.url)
    assert "max 20" in page.written() and page.texts("#storage dd")[0].startswith("3 ")
    write(2, 200)  # and now without a reload
    page.click("[data-view=line]")
    page.until(lambda: "max 200" in page.written() and not page("#message").is_displayed())

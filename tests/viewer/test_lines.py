"""Lines at their own coordinates, on the page and in the files that it exports."""

import csv
from unittest import mock

import h5py
import netCDF4
import numpy as np
import pytest
from helpers import values
from hypothesis import given
from hypothesis import strategies as st

import slabwise as sw
from slabwise._viewer import lines
from slabwise._viewer.planes import Plane
from slabwise._viewer.variables import Variable

BLUE, ORANGE, MISSING = 0x1F66D0, 0xF28E2C, 0xC4C4C4
LOW, HIGH = np.linspace(0, 10, 201), np.linspace(5, 50, 201)
PAUSED = np.r_[np.arange(100_000) * 0.001, 1000 + np.arange(100_000) * 0.001]
MANY = 20_000_000


def peak(x, at):
    return np.exp(-((x - at) ** 2) * 4)


def add_plot(file, name, x, y, x_units="keV", units="counts", x_name="energy"):
    group = file.create_group(name)
    group.update({x_name: x, "data": y})
    group.attrs.update(NX_class="NXdata", signal="data", axes=x_name)
    group[x_name].attrs["units"], group["data"].attrs["units"] = x_units, units
    return group


@pytest.fixture(scope="module")
def plots(tmp_path_factory):
    path = tmp_path_factory.mktemp("lines") / "plots.h5"
    with h5py.File(path, "w") as file:
        add_plot(file, "low", LOW, peak(LOW, 8))
        add_plot(file, "high", HIGH, peak(HIGH, 30), units="mV")
        add_plot(file, "gappy", HIGH, np.where(abs(HIGH - 30) < 10, np.nan, 0.5))
        add_plot(file, "angle", LOW, peak(LOW, 2), "degrees", x_name="theta")
        add_plot(file, "paused", PAUSED, np.arange(len(PAUSED)) == 100_010, "s", x_name="time")
        add_plot(file, "dated", [0, 1.5], [3, 4], "days since 2020-01-01", "K", "time")
        many = file.create_dataset("many", (MANY,), "u1", chunks=(2**20,))
        many[30], many[MANY - 1] = 9, 1
    with sw.view(path) as viewer:
        yield viewer.url


def keep_and_open(page, plots, kept, name):
    page.load(f"path=/{kept}/data", plots)
    page.click("#keep")
    page.click(f"#tree [data-path='/{name}']")


def top_of(page, colour, **scale):
    across, down = page.trace(colour)
    return page.x_at(across[down == down.min()].mean(), **scale)


def test_a_kept_line_has_its_own_coordinates_name_and_units(page, plots):
    keep_and_open(page, plots, "low", "high")
    assert (top_of(page, ORANGE), top_of(page, BLUE)) == pytest.approx((8, 30), abs=0.2)
    assert page.x_at(page.trace(ORANGE)[0][0]) == pytest.approx(0, abs=0.2)
    assert {"low/data (counts)", "high/data (mV)", "energy (keV)"} <= set(page.written())
    share = np.interp(8, page.x_at(np.array([0, 1])), [0, 1])
    page.value_at(0.5, share)
    ours, theirs = page("#readout").text.split(" · ")
    index = int(theirs.rpartition("[")[2][:-1])
    assert " mV at energy " in ours and abs(LOW[index] - 8) < 0.11
    assert theirs == f"low/data: {peak(LOW, 8)[index]} counts at energy {LOW[index]:.15g} keV [{index}]".replace(
        " 8 ", " 8.0 "
    )

    page.scroll(0.5, 0.04, 4)  # where only the kept line is
    page.load(page.driver.current_url.partition("#")[2], plots)
    assert page.x_at(1) < 8 and page.x_at(0.04) == pytest.approx(1.9, abs=0.2) and len(page.trace(ORANGE)[0]) > 300
    page.click("#clear")
    assert page.x_at(0) > 4.5


def test_the_gap_in_a_kept_line_hides_nothing(page, plots):
    keep_and_open(page, plots, "gappy", "high")
    assert top_of(page, BLUE) == pytest.approx(30, abs=0.2) and 0 < (page.pixels() == MISSING).mean() < 0.01
    keep_and_open(page, plots, "high", "gappy")
    assert top_of(page, ORANGE) == pytest.approx(30, abs=0.2) and (page.pixels() == MISSING).mean() > 0.4


def test_a_line_over_another_quantity_is_named_and_not_drawn(page, plots):
    keep_and_open(page, plots, "angle", "high")
    assert "angle/data is not drawn: its X is theta in degrees" in page.written() and not len(page.trace(ORANGE)[0])


def test_log_x_has_every_decade_of_a_long_line(page, plots):
    page.open("path=/many&logx=true", plots)
    assert page.x_at(page.trace(BLUE)[0][0], log=True) == pytest.approx(1, abs=0.1)
    assert top_of(page, BLUE, log=True) == pytest.approx(30, rel=0.05)
    share = page.ticks("below")["1e2"]
    page.scroll(0.5, share, 1)
    assert page.x_at(share, log=True) == pytest.approx(100, rel=0.1) and page.x_at(1, log=True) < 1e6
    page.open("path=/many", plots)
    assert page.value_at(0.1, 0.001) == "9" and page("#readout").text.endswith("[30]")


@pytest.mark.parametrize("zoom", ["", "99000:100200"])
def test_a_spike_after_a_pause_is_at_its_time(page, plots, zoom):
    page.open(f"path=/paused/data&zoom={zoom}", plots)
    assert top_of(page, BLUE) == pytest.approx(1000.01, abs=3)
    across, down = page.trace(BLUE)
    assert down[abs(page.x_at(across) - 1000) > 9].min() > 0.98  # and nothing leads up to it


def test_a_csv_file_has_the_x_values_and_the_kept_lines(page, plots):
    keep_and_open(page, plots, "low", "high")
    saved = page.export(".csv")
    assert saved.read_text().splitlines()[0] == '# energy (keV),"high/data (mV)","energy (keV)","low/data (counts)"'
    np.testing.assert_array_equal(np.loadtxt(saved, delimiter=",").T, [HIGH, peak(HIGH, 30), LOW, peak(LOW, 8)])
    page.open("path=/dated/data&view=table", plots)
    with page.export(".csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file)) == [
            ["time", "data (K)"],
            ["2020-01-01 00:00:00", "3"],
            ["2020-01-02 12:00:00", "4"],
        ]


def test_a_signal_is_shown_by_itself_with_its_auxiliary_signals(page, show, path):
    with h5py.File(path, "w") as file:
        group = add_plot(file, "entry/plot", LOW, peak(LOW, 8))
        group["fit"], group.attrs["auxiliary_signals"], file["private"] = peak(LOW, 3), ["fit"], [1]
    show(sw.dataset(path, "entry/plot/data"))
    assert (top_of(page, BLUE), top_of(page, ORANGE)) == pytest.approx((8, 3), abs=0.1)
    np.testing.assert_array_equal(np.loadtxt(page.export(".csv"), delimiter=",").T, [LOW, peak(LOW, 8), peak(LOW, 3)])
    page.go("path=/data/private")
    assert "shows only" in page("#message").text


def test_a_variable_with_fewer_records_than_its_coordinate(page, show, tmp_path):
    with netCDF4.Dataset(path := tmp_path / "short.nc", "w") as file:
        file.createDimension("time", None), file.createDimension("x", 2)
        time = file.createVariable("time", "f8", ["time"])
        time.units, time[:] = "days since 2020-01-01", range(4)
        file.createVariable("t", "f4", ["time", "x"])[:3] = values((3, 2))
    show(path, "path=/t&view=table")
    assert page.texts("#table tbody th div") == [f"2020-01-0{day} 00:00:00" for day in (1, 2, 3)]


@pytest.fixture(scope="module")
def irregular(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("irregular") / "lines.h5"
    x, y = (rng.pareto(0.8, 3000) * (rng.random(3000) > 0.1)).cumsum() - 40, rng.normal(size=3000)
    y[::97], y[5::501] = np.nan, np.inf
    with h5py.File(path, "w") as file:
        add_plot(file, "rising", x, y), add_plot(file, "falling", x[::-1], y)
        file["plain/data"] = y
    return path, {"rising": x, "falling": x[::-1], "plain": np.arange(3000.0)}, y


@given(
    st.sampled_from(["rising", "falling", "plain"]),
    st.integers(0, 2999),
    st.integers(1, 3000),
    st.integers(1, 400),
    st.booleans(),
    st.sampled_from([50, 2**21]),
)
def test_each_bin_has_the_extremes_of_points_in_one_column(irregular, name, start, count, width, is_log, block):
    path, xs, y = irregular
    x, stop = xs[name], min(start + count, 3000)
    plane = Plane.parse(
        Variable("y", sw.dataset(path, f"{name}/data")), f"{start}:{stop}", (None, None, 0), "max", stored=False
    )
    with mock.patch.object(lines, "_BLOCK_ELEMENTS", block):
        picture, bins = lines.line_of(plane, lines.Viewport(width, is_log))
    if not bins.is_placed:
        assert name == "plain" or np.ptp(x[max(start - 1, 0) : stop + 1]) == 0
        x = xs["plain"]
        is_log &= name == "plain"
    shown = np.arange(start, stop)
    is_log &= bool((x[shown] > 0).any())
    shown = shown[x[shown] > 0] if is_log else shown
    assert (bins.starts[0], bins.starts[-1]) == (shown[0], shown[-1] + 1)
    parts = np.split(shown, bins.starts[1:-1] - shown[0])
    np.testing.assert_array_equal([bins.firsts, bins.lasts], [[x[part[end]] for part in parts] for end in (0, -1)])
    finite = np.where(np.isfinite(y), y, np.nan)
    np.testing.assert_array_equal(
        picture.values[0, :2], [[each.reduce(finite[part]) for part in parts] for each in (np.fmax, np.fmin)]
    )
    np.testing.assert_array_equal(picture.values[0, 2:], [[finite[part[end]] for part in parts] for end in (0, -1)])
    scaled = np.log if is_log else np.asarray
    ends = scaled(np.maximum(bins.window, x[shown].min() * 0.95) if is_log else bins.window)
    assert (abs(scaled(bins.lasts) - scaled(bins.firsts)) <= np.ptp(ends) / width * (1 + 1e-9)).all()

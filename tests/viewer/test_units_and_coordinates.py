"""True values, coordinates and conventions on the page, against NumPy."""

import csv
import json

import h5py
import netCDF4
import numpy as np
import pytest
from helpers import assert_same, values

import slabwise as sw
from slabwise._viewer.quantities import as_real

MISSING, ABOVE, BELOW, PLUS_INFINITY, MINUS_INFINITY = 0xC4C4C4, 0xE8251F, 0x000000, 0xFF40D0, 0x00E5FF
PACKED = values((3, 4, 6), "i2") + 2600
PACKED[:, 1, 2] = -1
KELVIN = np.where(PACKED == -1, np.nan, PACKED * 0.01 + 273.15)
LATITUDES, LONGITUDES = [-30.0, -10.0, 10.0, 30.0], np.arange(6) * 20.0
UNIX_TIME = 1.7e9 + np.arange(50_000) * 0.01
FREQUENCY = 1e7 + np.round(50 * np.sin(np.arange(50_000) / 5000), 3)
RUNNING = h5py.enum_dtype({"OFF": 0, "RUNNING": 2}, "u1")


def write_weather(path):
    with netCDF4.Dataset(path, "w") as file:

        def variable(name, dims, data, fill=None, **attrs):
            stored = file.createVariable(name, np.asarray(data).dtype, dims, fill_value=fill)
            stored.set_auto_maskandscale(False)
            stored.setncatts(attrs)
            stored[...] = data

        for name, size in {"time": 3, "lat": 4, "lon": 6, "month": 2, "unused": 5000}.items():
            file.createDimension(name, size)
        variable("time", ["time"], [0, 6, 36], units="hours since 2020-02-28 00:00")
        variable("month", ["month"], [59.0, 60.0], units="days since 2001-1-1", calendar="360_day")
        variable("lat", ["lat"], LATITUDES, units="degrees_north")
        variable("lon", ["lon"], LONGITUDES, units="degrees_east")
        variable("t2m", ["time", "lat", "lon"], PACKED, -1, scale_factor=0.01, add_offset=273.15, units="K")
        variable("rain", ["lon", "lat"], np.where(PACKED[0] < 0, 1e20, PACKED[0]).T.astype("f4"), 1e20)
        variable("sky", ["month"], np.array([1, 0], "i1"), flag_values=[0, 1], flag_meanings="clear cloudy")


def write_odd(path):
    with h5py.File(path, "w") as file:
        image = np.tile(np.linspace(10, 20, 2000, dtype="f4"), (2000, 1))
        image[1000], image[200, 300], image[600, 1700] = np.nan, 1e6, -500
        image[1500, 500], image[1800, 1500] = np.inf, -np.inf
        line = FREQUENCY.copy()
        line[30_000:30_002], line[40_000] = np.nan, np.inf
        file.update(image=image, frequency=FREQUENCY, gappy=line, seconds=UNIX_TIME, stamps=UNIX_TIME)
        file["frequency"].dims[0].attach_scale(file["seconds"])
        file["gappy"].dims[0].attach_scale(file["stamps"])
        file["stamps"].attrs["units"] = "seconds since 1970-01-01"
        file["state"] = np.array([[0, 2], [2, 0]], RUNNING)
        file["log"] = np.array([(2, 1.5)], [("state", RUNNING), ("v", "f8")])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("values")
    write_weather(folder / "weather.nc")
    write_odd(folder / "odd.h5")
    np.save(folder / "dates.npy", np.array(["2024-03-01", "NaT", "2024-03-09"], "M8[s]"))
    with sw.view(folder) as viewer:
        yield viewer.url


@pytest.mark.parametrize(
    ("ticks", "dtype", "milliseconds"),
    [
        (2**60, ">M8[s]", 1000 * 2**60),
        (1, "M8[Y]", 365 * 86_400_000),
        (3, "M8[10m]", 1_800_000),
        (5000, "M8[ns]", 0.005),
    ],
)
def test_dates_are_drawn_as_milliseconds_however_distant(ticks, dtype, milliseconds):
    np.testing.assert_array_equal(as_real(np.array([ticks, "NaT"], dtype)), [float(milliseconds), np.nan])


def test_packed_data_is_shown_in_physical_units_with_north_up(page, folder):
    page.open("path=/weather.nc", folder)
    assert page.state["path"] == "/weather.nc/t2m"  # not the longer dimension that holds no data
    assert float(page.value_at(0.1, 0.95)) == KELVIN[0, 3, 5]
    assert page("#readout").text.endswith("K at lat 30.0 degrees_north [3], lon 100.0 degrees_east [5]")
    assert page.value_at(0.6, 0.4) == "nan" and page.colour_at(0.6, 0.4) == MISSING
    extremes = {f"max {np.nanmax(KELVIN[0]):g}", f"min {np.nanmin(KELVIN[0]):g}"}
    assert {"K", "missing", "lat (degrees_north)", *extremes} <= set(page.written())
    assert page.ticks("left")["30.0"] == pytest.approx(1 / 8, abs=0.01)
    page.press(page.keys.RIGHT, page.keys.RIGHT)
    assert page("#step-0 output").text == "2020-02-29 12:00:00" and "2020-02-29 12:00:00" in page.written()[0]
    page.click("#flip")
    assert float(page.value_at(0.1, 0.95)) == KELVIN[2, 0, 5]
    page.click("#stored")
    assert page.value_at(0.1, 0.95) == str(PACKED[2, 0, 5]) and not {"K", "missing"} & set(page.written())
    assert_same(page.python(), PACKED[2])


def test_profiles_projections_tables_and_exports_are_unpacked_too(page, folder):
    page.open("path=/weather.nc/t2m&pick=,3:4,1:2&slab=0:3,,&projection=sum", folder)
    assert float(page.value_at(0.5, 0.95, "#profile-plot")) == KELVIN[2, 3, 1]
    assert "2020-02-29" in " ".join(page.written("#profile-plot"))
    assert page.value_at(0.6, 0.4) == "nan"  # a sum of nothing but missing values
    for result in (np.load(page.export(".npy")), np.loadtxt(page.export(".csv"), delimiter=","), page.python()):
        np.testing.assert_allclose(result, KELVIN.sum(0), rtol=1e-15)
    page.open("path=/weather.nc/t2m&view=table&y=0&x=1&index=0,0,2", folder)
    np.testing.assert_array_equal(np.array(page.texts("#table td"), float), KELVIN[:, :, 2].ravel())
    assert page.texts("#table thead th")[1:] == [f"{index}{each}" for index, each in enumerate(LATITUDES)]
    assert page.texts("#table tbody th")[1] == "12020-02-28 06:00:00"


def test_a_fill_value_takes_no_part_in_the_range_and_latitude_is_y(page, folder):
    page.open("path=/weather.nc/rain", folder)
    assert f"max {PACKED[0].max()}" in page.written() and page.colour_at(0.6, 0.4) == MISSING
    assert float(page.value_at(0.1, 0.95)) == PACKED[0, 3, 5]


def test_enums_and_times_read_as_words(page, folder):
    page.open("path=/odd.h5/state", folder)
    assert page.value_at(0.2, 0.8) == "RUNNING" and {"OFF", "RUNNING"} <= set(page.written())
    with page.export(".csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file)) == [["OFF", "RUNNING"], ["RUNNING", "OFF"]]
    for state, cells in {
        "odd.h5/state&stored=true": ["0", "2", "2", "0"],
        "odd.h5/log": ["RUNNING", "1.5"],
        "weather.nc/month": ["2001-02-30 00:00:00", "2001-03-01 00:00:00"],
        "weather.nc/month&stored=true": ["59.0", "60.0"],
        "weather.nc/sky": ["cloudy", "clear"],
    }.items():
        page.open(f"view=table&path=/{state}", folder)
        assert page.texts("#table td") == cells
    page.open("path=/dates.npy", folder)
    assert {"max 2024-03-09 00:00:00", "2024-03-05", "missing"} <= set(page.written())


def test_infinities_outliers_and_a_single_missing_row_are_visible(page, folder):
    page.open("path=/odd.h5/image", folder)
    assert {"+∞", "\N{MINUS SIGN}∞", "missing", "> 20", "max 1e6", "min -500"} <= set(page.written())
    pixels = page.pixels()
    for colour, place in {
        ABOVE: (200, 300), BELOW: (600, 1700), PLUS_INFINITY: (1500, 500), MINUS_INFINITY: (1800, 1500)
    }.items():  # fmt: skip
        found = np.argwhere(pixels == colour)
        assert len(found) > 15  # a ring, not a speck
        np.testing.assert_allclose(found.mean(0) / pixels.shape, np.divide(place, 2000), atol=0.01)
    different = np.flatnonzero((pixels != pixels[0]).mean(1) > 0.9)
    assert len(different) and np.allclose(different / len(pixels), 0.5, atol=0.01)
    page.type("#low", "12")
    page.type("#high", "18")
    assert (page.colour_at(0.4, 0.1), page.colour_at(0.4, 0.9)) == (BELOW, ABOVE)
    assert {"< 12", "> 18", "max 1e6", "min -500"} <= set(page.written())


def test_a_short_gap_and_clipped_values_in_a_long_line_are_visible(page, folder):
    page.open("path=/odd.h5/gappy&range=9999980:", folder)
    pixels = page.pixels()
    for colour, share in {MISSING: 0.6, PLUS_INFINITY: 0.8}.items():
        assert np.median(np.argwhere(pixels == colour)[:, 1]) / pixels.shape[1] == pytest.approx(share, abs=0.01)
    assert (pixels[-1] == BELOW).mean() == pytest.approx((FREQUENCY < 9999980).mean(), abs=0.02)
    assert {"missing", "+∞", "< 9999980", "min 9999950", "max 10000050"} <= set(page.written())
    assert page.ticks("below")["22:15"] == pytest.approx(100 / 500, abs=0.005) and "2023-11-14" in page.written()


@pytest.mark.parametrize("zoom", [(0, 50_000), (41_230, 41_290)])
def test_ticks_differ_and_are_coordinates_on_an_axis_of_any_length(page, folder, zoom):
    page.open(f"path=/odd.h5/frequency&zoom={zoom[0]}:{zoom[1]}", folder)
    across, down = page.ticks("below"), page.ticks("left")
    assert len(across) > 3 and len(down) > 3
    visible = FREQUENCY[slice(*zoom)]
    for text, share in across.items():
        assert zoom[0] + share * np.ptp(zoom) - 0.5 == pytest.approx(
            (float(text) - 1.7e9) * 100, abs=np.ptp(zoom) / 300
        )
    for text, share in down.items():
        assert 1 - share == pytest.approx((float(text) - visible.min()) / np.ptp(visible), abs=0.02)
    value = page.value_at(0.5, 0.9)
    index = int(page("#readout").text.rpartition("[")[2][:-1])
    assert float(value) == FREQUENCY[index] and float(page("#readout").text.split()[-2]) == pytest.approx(
        UNIX_TIME[index], abs=1e-5
    )


def nexus(file, name, fields, **attrs):
    group = file.require_group(name)
    group.attrs.update(attrs)
    group.update(fields)
    return group


def without_default(file):
    nexus(file, "entry", {}, NX_class=[b"NXentry"])
    nexus(file, "entry/a_detector", {"data": np.ones((9, 9))}, NX_class="NXdetector", signal="data")
    fields = {"data": np.ones((2, 3)), "edges": [0.0, 2, 4, 8], "angle": [5, 6]}
    nexus(file, "entry/plot", fields, NX_class=[b"NXdata"], signal=[b"data"], axes=[b"angle", b"edges"])
    return "/entry/plot/data", {"angle": ["5", "6"], "edges": ["1.0", "3.0", "6.0"]}


def with_default(file):
    file.attrs["default"] = "second"
    nexus(file, "first/data", {"data": np.ones(99)}, NX_class="NXdata", signal="data")
    nexus(file, "second", {}, default="b")
    nexus(file, "second/b", {"y": np.ones((2, 3)), "x": [1, 2, 3]}, signal="y", axes="x", x_indices=1)
    return "/second/b/y", {"axis 0": [], "x": ["1", "2", "3"]}


def contradicting_indices(file):
    fields = {"data": np.ones((2, 4)), "p": [1, 2], "q": [3, 4, 5, 6]}
    nexus(file, "plot", fields, signal="data", axes=["p", "q"], p_indices=1, q_indices=0)
    return "/plot/data", {"p": ["1", "2"], "q": ["3", "4", "5", "6"]}


def edges_that_could_grow(file):
    group = nexus(file, "plot", {}, signal="data", axes="edges")
    for name, data in {"data": [5, 6], "edges": [0, 2, 4]}.items():
        group.create_dataset(name, data=data, maxshape=(None,), chunks=(len(data),))
    return "/plot/data", {"edges": ["1.0", "3.0"]}


def a_scan_cut_short(file):
    group = nexus(file, "plot", {"angle": [10, 20, 30]}, signal="data", axes=["angle", "edges"])
    group.create_dataset("data", data=np.ones((2, 1)), maxshape=(3, None))
    group.create_dataset("edges", data=[0, 2], maxshape=(None,), chunks=(9,))
    return "/plot/data", {"angle": ["10", "20"], "edges": ["1.0"]}


def no_dataspace(file):
    nexus(file, "plot", {"data": h5py.Empty("f4")}, signal="data")
    return "/plot/data", {"axis 0": []}


def before_2014(file):
    group = nexus(
        file, "entry/data", {"a": np.ones(99), "counts": np.ones((1, 2)), "p": [3], "q": [4, 5]}, NX_class="NXdata"
    )
    group["counts"].attrs.update(signal=1, axes="p:q")
    return "/entry/data/counts", {"p": ["3"], "q": ["4", "5"]}


def cansas(file):
    nexus(file, "e/a", {"T": np.ones(9)}, NX_class="NXdata", canSAS_class="SAStransmission_spectrum", signal="T")
    nexus(file, "e/sasdata", {"I": [2, 1], "Q": [0.1, 0.2]}, canSAS_class="SASdata", I_axes="Q", Q_indices=[0])
    return "/e/sasdata/I", {"Q": ["0.1", "0.2"]}


def broken_hints(file):
    file.attrs.update(default="gone", multiscales=np.arange(3), ome="x")
    nexus(file, "loop", {"data": [1, 2]}, default=".", signal="gone", axes=["/", "data"], NX_class="NXdata")
    file["loop/data"].attrs.update(axes=[1.5], units="days since never", flag_meanings="a b", DIMENSION_LIST=[4])
    return "/loop/data", {"axis 0": []}


def curved_grid(file):
    file.update(lat=np.ones((9, 9)), sst=np.ones((2, 2)))
    file["sst"].attrs["coordinates"] = "lat"
    return "/sst", {"axis 0": [], "axis 1": []}


@pytest.mark.parametrize(
    "write",
    [
        without_default,
        with_default,
        contradicting_indices,
        edges_that_could_grow,
        a_scan_cut_short,
        no_dataspace,
        before_2014,
        cansas,
        broken_hints,
        curved_grid,
    ],
)
def test_the_first_view_follows_the_conventions(path, serve, write):
    with h5py.File(path, "w") as file:
        signal, axes = write(file)
    get = serve(path)
    assert get("api/start").json()["path"] == signal
    labels = [axis["label"] for axis in get("api/details", path=signal).json()["axes"]]
    texts = [get("api/coordinates", path=signal, axis=axis).json()["texts"] for axis in range(len(labels))]
    assert dict(zip(labels, texts, strict=True)) == axes


@pytest.mark.parametrize(
    ("coordinates", "attrs", "is_upward"),
    [
        ([1, 2], {"units": "degrees_north"}, True),
        ([2, 1], {"standard_name": "latitude"}, False),
        ([1, 2], {"axis": "Y", "scale_factor": -1.0}, False),
        ([1, 2], {"positive": "down"}, False),
        ([1000, 500], {"positive": "Down"}, True),
        ([1, 2], {"positive": "up"}, True),
        ([1, 2], {"units": "mm"}, False),
        ([[1, 1], [2, 2]], {"units": "degrees_north"}, True),
    ],
)
def test_which_way_is_up(path, serve, coordinates, attrs, is_upward):
    with h5py.File(path, "w") as file:
        file.update(data=np.ones((2, 2)), rows=coordinates)
        file["rows"].attrs.update(attrs)
        file["data"].attrs["coordinates"] = "rows"
        if np.ndim(coordinates) == 1:
            file["data"].dims[0].attach_scale(file["rows"])
    assert serve(path)("api/details", path="data").json()["axes"][0]["upward"] == is_upward


@pytest.mark.parametrize(
    ("stored", "attrs", "expected"),
    [
        ([1.5, 9.97e36, np.nan], {"units": "Days since 2000-1-1"}, ["2000-01-02 12:00:00", "9.97e+36", "nan"]),
        ([59], {"units": "days since 2000-01-01", "calendar": "NOLEAP"}, ["2000-03-01 00:00:00"]),
        ([1_500_000_000], {"units": "nanoseconds since 2024-05-01"}, ["2024-05-01 00:00:01.500000"]),
        ([60], {"units": "s", "start": "2024-05-01T12:00:00+02:00"}, ["2024-05-01 10:01:00"]),
        ([3], {"units": "months since 2000-01-01"}, ["3"]),  # a month has no fixed length
    ],
)
def test_times_as_writers_spell_them(path, serve, stored, attrs, expected):
    sw.save(path, "time", stored, attrs=attrs)
    assert serve(path)("api/cells", path="time", x=0).json()["rows"] == [expected]


def test_a_pyramid_picks_its_level_by_the_zoom(page, show, tmp_path):
    (store := tmp_path / "image.ome.zarr").mkdir()
    levels = [
        {"path": f"s{n}", "coordinateTransformations": [{"type": "scale", "scale": [1, 0.5 * 4**n, 0.5 * 4**n]}]}
        for n in range(3)
    ]
    axes = [{"name": "c"}, {"name": "y", "unit": "micrometer"}, {"name": "x", "unit": "micrometer"}]
    attributes = {"ome": {"multiscales": [{"axes": axes, "datasets": levels}]}}
    (store / "zarr.json").write_text(json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}))
    for n in range(3):  # each holds its own number, and one chunk of the finest holds 9
        (store / f"s{n}/c/1/8").mkdir(parents=True)
        array = {
            "zarr_format": 3, "node_type": "array", "shape": [2, 2**14 // 4**n, 2**14 // 4**n], "data_type": "uint8",
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [1, 512, 512]}},
            "chunk_key_encoding": {"name": "default"}, "fill_value": n, "codecs": [{"name": "bytes"}],
        }  # fmt: skip
        (store / f"s{n}/zarr.json").write_text(json.dumps(array))
    (store / "s0/c/1/8/8").write_bytes(b"\x09" * 512**2)
    show(store)
    assert page.state["path"] == "/s0" and "Pyramid level s2" in page("#note").text
    assert {"At level s2:", "max 2"} <= set(page.written())
    assert "x (micrometer)" in page.written() and page.ticks("below")["4000"] == pytest.approx(8000 / 2**14, abs=0.005)
    for zoom, level, greatest in [("4096:8192", "s1", 1), ("4000:4400", "", 9)]:
        page.go(f"path=/s0&index=1,0,0&zoom=,{zoom},{zoom}")
        assert level in page("#note").text and f"max {greatest}" in page.written()
        assert page.value_at(0.1, 0.1) == ("9" if level else "0")  # always from the finest

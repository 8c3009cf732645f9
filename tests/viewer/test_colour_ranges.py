"""Ranges, colours, rings, projections and histograms on the page, against NumPy."""

import h5py
import netCDF4
import numpy as np
import pytest
from helpers import assert_same, values

import slabwise as sw

MISSING, ABOVE, BELOW = 0xC4C4C4, 0xE8251F, 0x000000
GREY_ABOVE, GREY_BELOW = 0xE8251F, 0x2F6BFF
RNG = np.random.default_rng(0)
NOISE = RNG.uniform(100, 200, (2400, 2400)).astype("f4")
HOT = (1201, 1802)
WAVES = (values((3, 4, 5)) - 200) * np.exp(1j * values((3, 4, 5), seed=1))
SCAN = values((3, 4, 6, 8), seed=2)[:, :, :, ::-1] % 97
PHOTO = np.stack([RNG.integers(low, low + 20, (6, 8)) for low in (10, 110, 210)], -1).astype("u1")
VOLUME = np.repeat([10, 10, 10, 200, 400], 30).reshape(5, 5, 6) + np.arange(6)


def sparse_counts(shape):
    counts = RNG.poisson(2, shape).astype("u4") * (RNG.random(shape) < 0.002)
    counts[5, 5] = 3_000_000
    return counts


def with_gaps(counts):
    counts = counts.astype("u4")
    counts[200:220], counts[:, 150:160], counts[7, 7] = 2**32 - 1, 2**32 - 1, 2**32 - 2
    return counts


COUNTS = {
    "sparse": sparse_counts((400, 400)),
    "gaps": with_gaps(RNG.poisson(20, (400, 400))),
    "both": with_gaps(sparse_counts((400, 400))),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("true")
    for name, kind in {"four.nc": "NETCDF4", "three.nc": "NETCDF3_CLASSIC"}.items():
        with netCDF4.Dataset(folder / name, "w", format=kind) as file:
            file.createDimension("y", 2), file.createDimension("x", 3)
            file.createVariable("masked", "f4", ("y", "x"))[...] = np.ma.masked_equal([[1, 2, 3], [4, 0, 6]], 0)
            ranged = file.createVariable("ranged", "f4", ("y", "x"))
            ranged[...], ranged.valid_range = [[1, 2, 3], [4, 1e30, 6]], np.array([0, 10], "f4")
    with h5py.File(folder / "data.h5", "w") as file:
        file.update(COUNTS, noise=NOISE, hot=NOISE, waves=WAVES, scan=SCAN, photo=PHOTO, volume=VOLUME)
        file["hot"][HOT] = 5000
        file["halves"], file["long"] = np.full((40, 2, 2), 5000, "f2"), np.full((3, 2, 2), 2**62)
    with sw.view(folder) as viewer:
        yield viewer.url


@pytest.mark.parametrize("name", ["four.nc/masked", "three.nc/masked", "four.nc/ranged"])
def test_cells_that_netcdf_masks_are_missing(page, folder, name):
    page.open(f"path=/{name}", folder)
    assert {"min 1", "max 6", "missing"} <= set(page.written()) and page.colour_at(0.75, 0.5) == MISSING
    assert len({page.colour_at(0.25, across) for across in (0.2, 0.5, 0.8)}) == 3
    page.click("#stored")
    assert float(page.value_at(0.75, 0.5)) > 1e29


def test_a_lower_limit_leaves_a_binned_frame_in_the_colours_of_the_bar_and_noise_without_rings(page, folder):
    page.open("path=/data.h5/noise&map=grey", folder)
    for limits in ({}, {"#low": "150"}, {"#high": "199.9"}):
        for field, text in limits.items():
            page.type(field, text)
        pixels = page.pixels()
        is_grey = pixels == (pixels & 255) * 0x010101
        assert np.isin(pixels[~is_grey], [GREY_ABOVE, GREY_BELOW]).all() and is_grey.mean() > 0.9


def test_a_ringed_pixel_is_read_and_picked_however_small_it_is(page, folder):
    page.open("path=/data.h5/hot&range=150:", folder)
    ring = np.argwhere(page.pixels() == ABOVE)
    assert len(ring) > 15 and np.ptp(ring, axis=0).max() < 20  # there is one
    down, across = np.divide(HOT, NOISE.shape)
    for miss in (0, 0.008):
        assert page.value_at(down + miss, across) == "5000.0"
        assert page("#readout").text.endswith(f"axis 0 [{HOT[0]}], axis 1 [{HOT[1]}]")
    # Elsewhere too, it reads the element whose colour the pixel has.
    value, (tall, wide) = float(page.value_at(0.3, 0.3)), map(int, page("#note").text.split()[-3::2])
    row, column = (int(each.partition("]")[0]) for each in page("#readout").text.split("[")[1:])
    top, left = row - row % tall, column - column % wide
    assert np.float32(value) == NOISE[row, column] == NOISE[top : top + tall, left : left + wide].max()
    page.do(page.point(down, across - 0.008).click())
    assert page.state["pick"] == f"{HOT[0]}:{HOT[0] + 1},{HOT[1]}:{HOT[1] + 1}"


@pytest.mark.parametrize("name", COUNTS)
def test_sparse_counts_and_detector_gaps_leave_a_usable_range(page, folder, name):
    page.open(f"path=/data.h5/{name}&map=grey", folder)
    usual = COUNTS[name][COUNTS[name] < 1000]
    assert [float(page(each).get_attribute("placeholder")) for each in ("#low", "#high")] == [usual.min(), usual.max()]
    pixels = page.pixels()
    is_lit = (pixels == (pixels & 255) * 0x010101) & (pixels & 255 > 20)
    assert is_lit.mean() > 0.8 * (usual > 0).mean() and f"max {COUNTS[name].max():.0f}" in [
        each.replace("3e6", "3000000") for each in page.written()
    ]


def test_the_max_of_complex_data_is_its_greatest_magnitude(page, folder):
    page.open("path=/data.h5/waves&slab=0:3,,&projection=max", folder)
    expected = abs(WAVES).max(0)
    assert float(page.value_at(0.1, 0.1)) == expected[0, 0] != abs(WAVES.max(0))[0, 0]
    assert_same(np.load(page.export(".npy")), expected)
    assert_same(page.python(), expected)


@pytest.mark.parametrize(("name", "total"), [("halves", 200_000), ("long", 3 * 2**62)])
def test_a_sum_does_not_overflow(page, folder, name, total):
    page.open(f"path=/data.h5/{name}&slab=0:40,,&projection=sum", folder)
    assert float(page.value_at(0.2, 0.2)) == total == page.python()[0, 0] and "+∞" not in page.written()


def test_a_rectangle_on_a_projection_takes_the_pixels_that_are_shown(page, folder):
    page.open("path=/data.h5/scan&slab=,0:4,,&projection=max&pick=,,1:4,2:7&along=0", folder)
    for name in ("sum", "mean", "max"):
        page.choose("#reduction", name)
        expected = getattr(SCAN.max(1)[:, 1:4, 2:7], name)((1, 2))
        assert float(page.value_at(0.5, 0.85, "#profile-plot")) == expected[2]
        assert page.written("#profile-plot")[0] == f"{name} of max of scan[:, :, 1:4, 2:7]"
    page.open("path=/data.h5/waves&slab=0:3,,&projection=sum&pick=,1:3,0:5&along=2", folder)
    saved = np.loadtxt(page.saved(".csv", "#profile-save"), delimiter=",")
    np.testing.assert_allclose(saved[:, 1], abs(WAVES.sum(0))[1:3].sum(0), rtol=1e-14)


def bars(page):
    """Whether each bin of the histogram has any element."""
    script = (
        "const c = arguments[0]; return [...c.getContext('2d').getImageData(24, c.height - 25, c.width - 48, 1).data]"
    )
    row = np.array(page.run(script, page("#histogram"))).reshape(-1, 4)[:, :3].min(1) < 250
    return row[((np.arange(128) + 0.5) / 128 * len(row)).astype(int)]


@pytest.mark.parametrize(
    ("state", "shown", "label"),
    [
        ("photo", PHOTO, "Red, green and blue"),
        (
            "volume&view=sections",
            np.r_[VOLUME[0].ravel(), VOLUME[:, 0].ravel(), VOLUME[..., 0].ravel()],
            "All three sections",
        ),
    ],
    ids=["colours", "sections"],
)
def test_the_histogram_is_of_all_that_is_shown(page, folder, state, shown, label):
    page.load(f"path=/data.h5/{state}", folder)
    page.click("#show-histogram")
    expected, handles = np.histogram(shown, 128)[0] > 0, [0, 127]
    np.testing.assert_array_equal(np.delete(bars(page), handles), np.delete(expected, handles))
    assert label in page.written("#histogram")


def write_pyramid(store):
    fine = np.zeros((4, 4096, 4096), "u1")
    fine[:, :2048], fine[:, 3001, 3001] = 20, 250
    sw.save(store, "/", fine, pyramid=True)


def test_a_level_of_a_pyramid_is_shown_by_itself_and_says_whose_extremes_it_gives(page, show, tmp_path):
    write_pyramid(store := tmp_path / "image.ome.zarr")
    show(sw.dataset(store, "0"), "path=/0&view=image&index=3,0,0")
    page.click("#show-histogram")
    written = page.written()
    assert written[written.index("max 20") - 1] == "At level 3:" and "Pyramid level 3" in page.written("#histogram")
    assert written[0] == "/0[3, :, :] · this level merges z [0:4]"
    page.go("path=/0&view=image&zoom=,2900:3100,2900:3100")
    assert "max 250" in page.written() and "At level 3:" not in page.written()
    show(sw.dataset(store, "1"), "path=/1&view=image")
    assert page.value_at(0.2, 0.2) == "20"


@pytest.mark.parametrize("broken", ["entry/plot/data", "entry/plot", "entry"])
def test_a_default_plot_behind_a_broken_link_is_an_error(page, show, path, broken):
    with h5py.File(path, "w") as file:
        file.update({"entry/plot/data": [1, 2], "other": np.ones((9, 9))})
        file.attrs["default"], file["entry"].attrs["default"] = "entry", "plot"
        file["entry/plot"].attrs.update(NX_class="NXdata", signal="data")
        del file[broken]
        file[broken] = h5py.ExternalLink("gone.h5", "/data")
    show(path)
    assert "gone.h5, but that file is missing" in page("#message").text and not page("#plot").is_displayed()
    page.click("#tree [data-path='/other']")
    assert "max 1" in page.written() and not page("#message").is_displayed()

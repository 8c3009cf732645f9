"""Binning, runs of frames and projections, against NumPy."""

import itertools
import json
import warnings
from unittest import mock

import numpy as np
import pytest
from helpers import values

import slabwise as sw
from slabwise._viewer import pictures
from slabwise._viewer.planes import Plane
from slabwise._viewer.variables import Variable


def spoiled(shape, dtype):
    array = values(shape, dtype)
    if array.dtype.kind == "f":
        for start, odd in enumerate((np.nan, np.inf, -np.inf)):
            array.flat[start * 5 :: 97] = odd
        array[0, :9, :9] = np.nan
    return array


def binned(reduce, array, bins):
    starts = [range(0, size, step) for size, step in zip(array.shape[1:], bins, strict=True)]
    cells = [[array[:, row : row + bins[0], at : at + bins[1]] for at in starts[1]] for row in starts[0]]
    return np.array([[reduce(cell, axis=(1, 2)) for cell in row] for row in cells]).transpose(2, 0, 1)


@pytest.mark.parametrize("dtype", ["u1", ">i2", "i8", "?", "f2", ">f4", "f8"])
@pytest.mark.parametrize(("height", "width"), [(50, 80), (12, 37), (8, 15), (5, 10), (1, 2)])
@pytest.mark.parametrize("in_parts", [False, True])
def test_no_extreme_or_missing_value_is_lost(dtype, height, width, in_parts):
    array = spoiled((3, 23, 74), dtype)
    plane = Plane.parse(Variable("data", array), "", (0, 1, 2), "max", stored=False)
    with mock.patch.multiple(
        pictures, _STRIP_ELEMENTS=900 if in_parts else 2**23, _BAND_BYTES=200 if in_parts else 2**20
    ):
        picture = pictures.Picture.of(plane, height, width)
    array, bins, layout = array.astype(float), picture.bins, picture.layout()
    finite = np.where(np.isfinite(array), array, np.nan)
    assert picture.values.shape[1] <= height and picture.values.shape[2] <= width
    np.testing.assert_array_equal(picture.values, binned(np.fmax.reduce, finite, bins))
    flags = np.isnan(array) + 2 * (array == np.inf) + 4 * (array == -np.inf)
    np.testing.assert_array_equal(
        0 if picture.flags is None else picture.flags, binned(np.bitwise_or.reduce, flags, bins)
    )
    assert (layout["least"], layout["greatest"]) == tuple(
        each(finite, (1, 2)).tolist() for each in (np.nanmin, np.nanmax)
    )
    lows = binned(np.fmin.reduce, finite, bins)
    assert [low[tuple(at)] for low, at in zip(lows, layout["leastAt"], strict=True)] == layout["least"]


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "u4", "f4", "f8"])
@pytest.mark.parametrize(("height", "width"), [(50, 80), (12, 37), (8, 25), (8, 19), (5, 10), (1, 2)])
def test_the_core_bins_as_numpy_does(dtype, height, width, either_code_path):
    array = np.random.default_rng(0).integers(-99 * (dtype[0] != "u") + 3, 250, (3, 23, 74)).astype(dtype)
    if dtype[0] == "f":
        array[1, 20, 70] = np.nan if height > 8 else -np.inf if height > 1 else 0
    plane = Plane.parse(Variable("data", array), "", (0, 1, 2), "max", stored=False)
    with mock.patch.object(pictures, "_BAND_BYTES", 2000):
        ours = pictures.Picture.of(plane, height, width)
        with mock.patch.object(pictures.Picture, "_take_in_core", return_value=False):
            theirs = pictures.Picture.of(plane, height, width)
    assert (ours.layout(), ours.as_bytes()) == (theirs.layout(), theirs.as_bytes())


@pytest.mark.parametrize(("along", "y", "x"), list(itertools.permutations(range(3))))
def test_a_run_of_frames_along_any_axis(get, along, y, x):
    answer = get("api/pixels", path="entry/counts", index=":,:,:,5", along=along, y=y, x=x, height=9, width=9)
    layout = json.loads(answer.headers["x-layout"])
    frames = np.frombuffer(answer.body, layout["dtype"]).reshape(layout["shape"])
    np.testing.assert_array_equal(frames, values((4, 5, 6, 7))[..., 5].transpose(along, y, x))


@pytest.mark.parametrize("name", ["max", "mean", "sum"])
@pytest.mark.parametrize("in_file", [False, True])
def test_a_projection_of_only_nan_is_nan(path, name, in_file):
    array = values((4, 3, 5), "f8")
    array[:, 1, 2], array[0, 0, 0], array[:, 2, 2] = np.nan, np.nan, 0
    sw.save(path, "data", array)
    plane = Plane.parse(Variable("data", sw.dataset(path) if in_file else array), "", (None, 2, 1), name, stored=False)
    with warnings.catch_warnings(action="ignore"):
        expected = getattr(np, f"nan{name}")(array, 0)
    expected[1, 2] = np.nan
    np.testing.assert_allclose(plane.read()[0], expected.T, rtol=1e-15)


@pytest.mark.parametrize("log", [False, True])
def test_the_histogram(log):
    array = spoiled((1, 40, 50), "f4")
    plane = Plane.parse(Variable("data", array), "", (None, 1, 2), "max", stored=False)
    edges = (np.geomspace if log else np.linspace)(10.1, 1500.3, 129)
    assert pictures.histogram(plane, 10.1, 1500.3, log=log) == np.histogram(array, edges)[0].tolist()

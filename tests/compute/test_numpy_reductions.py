"""NumPy's own calls on Views: which stream, which read, and what they refuse."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from helpers import assert_same, raises, values, work, write

import slabwise as sw
from slabwise._cli.main import main

SHAPE = (64, 128, 256)
MASKS = values((128, 256, 2), "f4") % 2


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("reduced") / "x.h5"
    return write(path, values(SHAPE, "f4"), chunks=(4, 32, 100), compression="gzip"), sw.dataset(path).lazy[...]


@pytest.mark.parametrize(
    "call",
    [
        lambda a: np.sum(a, 0, "f8", None, True, 5, a > 100),
        lambda a: np.nanstd(a=a * 2, axis=(1, 2), correction=1),
        lambda a: np.count_nonzero(a > 30, axis=(1, 2)),
        lambda a: np.ptp(a, 1),
        lambda a: np.argmax(a.T),
        lambda a: np.median(a),
        lambda a: np.median(a - 7, (0, 2)),
        lambda a: np.percentile(a, [5, 95], 0),
        lambda a: np.histogram(a, density=True)[0],
        lambda a: np.average(a, (2, 1), MASKS[..., 0].T, returned=True),
        lambda a: np.average(a, 1, a + 1, returned=True),
        lambda a: np.average(a, 1, returned=True),
        lambda a: np.tensordot(a, MASKS, 2),
        lambda a: a @ MASKS[0],
        lambda a: MASKS[:, 0].T @ a,
        lambda a: np.dot(a, a[0, 0]),
    ],
)
def test_a_call_streams(stored, call):
    array, view = stored
    expected = call(array)
    with sw.config(memory="2MB", cache=0):
        call(view[:, :, :])  # for the imports
        tracemalloc.start()
        got = call(view)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < array.nbytes / 2 and np.asarray(got).dtype == np.asarray(expected).dtype
    np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_what_cannot_stream_is_read(stored):
    array, view = (each[:4, :5, :5] for each in stored)
    for call in [
        lambda a: np.sum(a, 0, out=np.empty((5, 5))),
        lambda a: np.std(a, mean=np.zeros((1, 1, 1))),
        lambda a: np.quantile(a, 0.3, method="hazen"),
        lambda a: np.histogram(a, "auto")[0],
        lambda a: np.dot(a, 2),
        lambda a: a @ a,
    ]:
        assert_same(call(view), call(array))


def test_a_sparse_matrix_is_a_factor_on_either_side(stored):
    (array, view), matrix = (each[:, 0] for each in stored), scipy.sparse.eye_array(256, 64, dtype="f4", format="csr")
    assert_same(view @ matrix, array @ matrix)
    assert_same(matrix @ view, matrix @ array)


def test_a_quantile_decodes_once_if_it_fits_and_a_few_times_if_not(stored):
    array, view = stored
    with sw.config(cache=0), work() as once:
        view.median(0)
    with sw.config(cache=0, memory="1MB"), work() as again:
        assert_same(view.quantile(0.3), np.quantile(array, 0.3))
    assert once["decoded"] < 1.2 * array.nbytes and again["decoded"] <= 4 * once["decoded"]


def test_bad_calls(stored):
    view = stored[1][:2, :3, :4]
    for call, builtin, cause in [
        (lambda: view.quantile(1.5), ValueError, "1.5"),
        (lambda: view.quantile(np.nan), ValueError, "nan"),
        (lambda: view.quantile("a"), TypeError, "'a'"),
        (lambda: view.quantile(0.5, method="cubic"), ValueError, "method"),
        (lambda: (view * 1j).median(), TypeError, "no median"),
        (lambda: (view * np.nan).argmax(skipna=True), ValueError, "all NaN"),
        (lambda: view @ np.ones(3), ValueError, "lengths differ"),
        (lambda: np.average(view, 0, [1, -1]), ZeroDivisionError, "sum to zero"),
        (lambda: np.average(view, 0, [1, 1, 1]), ValueError, "weights have shape"),
        (lambda: np.histogram(view * np.nan), ValueError, "needs a range"),
    ]:
        with raises(builtin, cause):
            call()


def test_the_command_keeps_units_only_where_they_hold(tmp_path):
    array = np.array([[0, 2, 5], [np.nan, 0, 0], [0, 1, 7]])
    xr.Dataset({"t": (("y", "x"), array, {"units": "K"})}).to_netcdf(source := tmp_path / "a.nc")
    for name, expected in [
        ("median", np.nanmedian(array, 0)),
        ("var", np.nanvar(array, 0)),
        ("argmax", np.nanargmax(array, 0)),
        ("any", np.array([False, True, True])),
    ]:
        target = tmp_path / f"{name}.nc"
        assert main(["slice", str(source), "t", "--reduce", name, "--axis", "0", "--skipna", "-o", str(target)]) == 0
        with xr.open_dataset(target) as saved:
            np.testing.assert_allclose(saved["t"], expected)
            assert ("units" in saved["t"].attrs) == (name == "median")


@pytest.mark.usefixtures("either_code_path")
@pytest.mark.parametrize(("dtype", "weight"), [("?", "f4"), (">u2", "f4"), ("i8", "f8"), ("f2", "f4"), ("f4", "f8")])
@pytest.mark.parametrize("width", [1, 3, 4, 7, 9])
def test_long_rows_times_a_narrow_matrix(dtype, weight, width, path):
    rng = np.random.default_rng(width)
    array = write(path, rng.integers(0, 50, (7, 45, 61)).astype(dtype), chunks=(3, 40, 50))
    matrix, view = rng.integers(-3, 4, (45, 61, width)).astype(weight), sw.dataset(path).lazy[...]
    assert_same(np.tensordot(view, matrix, 2), np.tensordot(array, matrix, 2))
    assert_same(np.tensordot(view.T, matrix, ([1, 0], [0, 1])), np.tensordot(array, matrix, 2))

"""The functions and methods of NumPy that xarray calls on a View."""

import dask.array as da
import numpy as np
import pytest
from helpers import assert_same, raises, values, work

import slabwise as sw


@pytest.fixture
def pair(tmp_path):
    data = values((4, 1, 6), "i2")
    sw.save(tmp_path / "a.h5", "x", data, chunks=(2, 1, 4), compression="gzip")
    return sw.dataset(tmp_path / "a.h5", "x").lazy[::-1], data[::-1]


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.expand_dims(a, (0, -1)),
        np.squeeze,
        lambda a: np.squeeze(a, -2),
        lambda a: np.swapaxes(a, 0, -1),
        lambda a: np.moveaxis(a, range(2), np.array([2, 0])),
        np.zeros_like,
        lambda a: np.ones_like(a, "f4"),
        lambda a: np.full_like(a, 2.7),
        lambda a: np.full_like(a[0, 0, 0, ...], fill_value=np.nan, dtype=float),
        lambda a: np.isin(a % 7, [1, 3]),
        lambda a: (a * 1j).conj(),
        lambda a: (a > 0).conj(),
    ],
)
def test_these_read_nothing(pair, function):
    view, data = pair
    with work() as done:
        result = function(view)
    assert isinstance(result, sw.View) and not done["decoded"]
    assert_same(result.read(), function(data))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.einsum("ijk,k->ji", a, np.arange(6.0)),
        lambda a: np.einsum("...k,...k->...", a, a),  # it overflows as NumPy's does
        lambda a: np.einsum("lk,...k->l...", np.ones((3, 6), "f4"), a),
        lambda a: np.einsum("ijk,ijk->j", a > 0, a < 0),
        lambda a: np.einsum("ijk,j->k", a, np.arange(3)),
        lambda a: np.einsum("ijk->", a[:0]),
        lambda a: np.einsum("iji->j", a[..., :4]),
        lambda a: np.einsum("ijk,k", a, np.arange(6)),
        lambda a: np.zeros_like(a, shape=3),
        lambda a: np.full_like(a, np.arange(6)),
        lambda a: np.isin(np.arange(9), a),
        lambda a: np.flip(m=a, axis=0)[0],
        np.copy,
        np.ma.squeeze,
        lambda a: a.reshape(3, -1),
        lambda a: a.ravel(),
        lambda a: [a.item(-1), a.item(7), a.item(1, 0, 2), a.item((1, 0, 2)), a[1:2, :, 3].item()],
        lambda a: (a + da.ones(6, chunks=4)).compute(),
        lambda a: (da.ones(6, chunks=4) == a).compute(),
        lambda a: np.where(da.arange(6) > 2, a, 0).compute(),
    ],
)
def test_these_give_numpys_values(pair, function):
    view, data = pair
    assert_same(np.asarray(function(view)), np.asarray(function(data)))


@pytest.mark.parametrize("key", [..., (slice(None, None, -2), 1), ([4, 0], [1, 0], [2, 1]), (3, 1, 2, ...)])
def test_a_field_that_is_an_array_adds_its_axes(tmp_path, key):
    records = np.zeros(5, [("a", "i2"), ("b", "f4", (2, 3))])
    records["b"] = values((5, 2, 3), "f4")
    sw.save(tmp_path / "a.h5", "x", records)
    assert_same(sw.dataset(tmp_path / "a.h5", "x").lazy["b"][key].read(), records["b"][key])


def test_bad_input(pair):
    view, _ = pair
    for builtin, cause, call in [
        (ValueError, "not of length 1", lambda: np.squeeze(view, 0)),
        (ValueError, "out of range", lambda: np.swapaxes(view, 0, 3)),
        (ValueError, "cannot broadcast", lambda: np.einsum("ijk,k->i", view, np.ones(5))),
        (ValueError, "one element", view.item),
        (IndexError, "24", lambda: view.item(24)),
        (TypeError, "cannot be changed", lambda: np.zeros_like(view).__setitem__(0, 1)),
    ]:
        with raises(builtin, cause):
            call()


def test_nanargmin_meets_a_missing_time_as_numpy_does(tmp_path):
    np.save(tmp_path / "t.npy", times := np.array([5, "NaT", 2], "M8[s]"))
    view = sw.dataset(tmp_path / "t.npy").lazy[...]
    assert (np.nanargmin(view), view.argmin(skipna=True)) == (np.nanargmin(times), 2)
    assert (np.nanargmax(view), np.argmax(view)) == (np.nanargmax(times), 1)

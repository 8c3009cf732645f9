from collections import deque

import numpy as np
import pytest
import scipy.sparse
from helpers import write

import slabwise as sw


@pytest.fixture
def pair(tmp_path):
    array = write(tmp_path / "x.h5", np.random.default_rng(0).normal(size=(12, 12, 12)), chunks=(3, 4, 12))
    return sw.dataset(tmp_path / "x.h5").lazy[...], array


def test_a_product_with_a_zero_is_zero_however_large_the_rest(tmp_path):
    array = np.full(2**20, 1e10)
    array[0] = 0
    write(tmp_path / "x.h5", array, chunks=(1024,))
    assert np.prod(sw.dataset(tmp_path / "x.h5").lazy[...]) == 0


def test_a_function_that_moves_free_axes_is_refused(pair):
    with pytest.raises(ValueError, match="Only whole axes may change"):
        pair[0].map(lambda block: block.swapaxes(0, 1), whole=2)


def test_masked_elements_are_not_taken_as_values(pair):
    view, _ = pair
    with pytest.raises(ValueError, match="masked elements"):
        view.map(lambda block: np.ma.masked_less(block, 0)).read()
    with pytest.raises(ValueError, match="masked elements"):
        view.sum(0, by=np.ma.masked_less(np.arange(12), 3))


def test_narrow_quantiles_pick_numpys_elements(pair):
    view, array = pair
    q = np.linspace(0, 1, 1728, dtype="f4")
    np.testing.assert_array_equal(np.quantile(view, q, method="lower"), np.quantile(array, q, method="lower"))


def test_views_in_any_sequence(pair):
    view, array = pair
    np.testing.assert_array_equal(np.concatenate(deque([view, view])), np.concatenate([array, array]))


def test_a_view_without_axes_is_a_number(pair):
    view, array = pair
    one = view[1, 2, 3] * 100
    expected = array[1, 2, 3] * 100
    assert (float(one), int(one), complex(one), f"{one:.2f}") == (expected, int(expected), expected, f"{expected:.2f}")
    with pytest.raises(TypeError, match="not one number"):
        float(view)


def test_in_looks_at_the_elements(pair):
    view, array = pair
    assert array[5, 6, 7] in view
    assert 99 not in view


@pytest.mark.parametrize(("axis", "same"), [(np.array(1), 1), (range(2), (0, 1))])
def test_axes_as_arrays_and_ranges(pair, axis, same):
    np.testing.assert_array_equal(pair[0].max(axis), pair[1].max(same))


def test_a_sparse_operand_is_refused(pair):
    with pytest.raises(TypeError, match="sparse matrix"):
        pair[0][0] * scipy.sparse.eye_array(12)

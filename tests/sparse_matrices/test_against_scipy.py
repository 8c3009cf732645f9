"""Random keys and reductions of random matrices, stored and joined in many ways."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from helpers import any_keys, assert_same, basic_keys, raises
from hypothesis import given
from hypothesis import strategies as st
from sparse_files import assert_same_matrix, random_matrix, write_matrix

import slabwise as sw

SIDES = st.sampled_from([None, 1, 3, 8, 50])
BUDGETS = st.sampled_from([1, 2000, 2**28])


@st.composite
def stored(draw, folder, shape, dtype):
    form, seed = draw(st.sampled_from(["csr", "csc"])), draw(st.integers(0, 99))
    density = draw(st.sampled_from([0, 0.2, 0.9]))
    matrix = random_matrix(shape, form, dtype, density=density, seed=seed, is_messy=draw(st.booleans()))
    options = {
        "chunks": draw(st.tuples(SIDES, SIDES, SIDES)),
        "dtypes": (draw(st.sampled_from([None, matrix.dtype.newbyteorder()])), *draw(st.permutations(["i4", ">u8"]))),
        "compression": draw(st.sampled_from([None, "gzip"])),
    }
    path = write_matrix(folder / f"{len(list(folder.iterdir()))}.h5", matrix, **options)
    return sw.dataset(path, "X"), matrix.toarray()


@st.composite
def matrices(draw, factory, least=0):
    """A Dataset, and its dense values."""
    folder, dtype = factory.mktemp("matrices"), draw(st.sampled_from(["f4", "f8", "i1", "u4", "c8", "?"]))
    sizes = st.integers(least, 14)
    shape = draw(st.tuples(sizes, sizes))
    data, dense = draw(stored(folder, shape, dtype))
    for axis in draw(st.lists(st.sampled_from([0, 0, 1, None]), max_size=2)):
        if axis is None:
            data, dense = data.T, dense.T
        else:
            other, values = draw(stored(folder, (draw(sizes), len(dense.T)) if axis == 0 else (len(dense), 3), dtype))
            data, dense = sw.concat([data, other], axis), np.concatenate([dense, values], axis)
    return data, np.ascontiguousarray(dense)


def picks(size):
    index = st.integers(-size, size - 1)
    return st.one_of(st.slices(size), st.just(slice(None)), st.lists(index, min_size=1, max_size=20))


def as_dense(result):
    return np.array(result.toarray() if scipy.sparse.issparse(result) else result, order="C")


@given(st.data())
def test_any_key_gives_what_scipy_gives(tmp_path_factory, data):
    matrix, dense = data.draw(matrices(tmp_path_factory))
    for key in data.draw(st.lists(any_keys(dense.shape), min_size=4, max_size=4)):
        try:
            expected = dense[key]
        except (IndexError, DeprecationWarning):
            with raises(IndexError):
                matrix[key]
            continue
        with sw.config(memory=data.draw(BUDGETS)):
            assert_same(as_dense(found := matrix[key]), as_dense(expected))
            assert_same(as_dense(matrix.lazy[key].read()), as_dense(expected))
        assert np.ndim(found) != 2 or found.format == matrix.format


@given(st.data())
def test_any_rows_and_columns_are_scipys(tmp_path_factory, data):
    matrix, dense = data.draw(matrices(tmp_path_factory, least=1))
    reference = scipy.sparse.csr_array(dense)
    for rows, columns in data.draw(st.lists(st.tuples(*map(picks, dense.shape)), min_size=4, max_size=4)):
        with sw.config(memory=data.draw(BUDGETS)):
            assert_same_matrix(matrix.oindex[rows, columns], reference[rows, :][:, columns])


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(
    "key",
    [3, (3, 4), (..., 2), [1, 1], ([1, 2], [3, 0]), ([1, 2], 3), np.ix_([2, 0], [1, 4]), (3, None), np.eye(6, 5) > 0],
    ids=str,
)
def test_a_result_is_sparse_where_scipys_is(path, form, key):
    matrix = random_matrix((6, 5), form, density=0.7)
    found, expected = sw.dataset(write_matrix(path, matrix), "X")[key], matrix[key]
    assert scipy.sparse.issparse(found) == scipy.sparse.issparse(expected)
    assert_same(as_dense(found), as_dense(expected))


@given(st.data())
def test_sums_and_means_are_numpys(tmp_path_factory, data):
    matrix, dense = data.draw(matrices(tmp_path_factory, least=1))
    view = matrix.lazy[...]
    for _ in range(data.draw(st.integers(0, 2))):
        key = data.draw(basic_keys(dense.shape) | (picks(len(dense)) if dense.ndim and len(dense) else st.nothing()))
        view, dense = view[key], dense[key]
        view, dense = (view.T, dense.T) if data.draw(st.booleans()) else (view, dense)
    axes = tuple(data.draw(st.permutations(range(dense.ndim)))[: data.draw(st.integers(0, dense.ndim))])
    name, options = data.draw(st.sampled_from(["sum", "mean"])), {"keepdims": data.draw(st.booleans())}
    if axes and dense.size and data.draw(st.booleans()):
        options["by"] = np.random.default_rng(0).integers(-1, 3, [dense.shape[axis] for axis in axes])
    with sw.config(memory=data.draw(BUDGETS)):
        found = getattr(view, name)(axes, **options)
    expected = getattr(sw.View, name)(sw.View(view._tracker, view._selection), axes, **options)
    if "by" not in options and dense.size:
        np.testing.assert_allclose(expected, getattr(dense, name)(axes, **options), rtol=1e-5)
    assert type(found) is type(expected) and (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_other_reductions_and_calculations_see_the_dense_values(path):
    matrix = random_matrix((30, 9), is_messy=True)
    matrix.data[::17] = np.nan
    view, dense = pickle.loads(pickle.dumps(sw.dataset(write_matrix(path, matrix), "X"))).lazy[...], matrix.toarray()
    for function in (np.nansum, np.nanmean, np.nanmax, np.nanvar, np.count_nonzero, np.sum):
        np.testing.assert_allclose(function(view, axis=0), function(dense, axis=0), rtol=1e-5)
    np.testing.assert_allclose(view.sum(1, where=dense > 50), dense.sum(1, where=dense > 50))
    np.testing.assert_allclose(np.log1p(view).sum(1), np.log1p(dense).sum(1), rtol=1e-6)
    assert_same(view.to_dask(chunks=7).compute(scheduler="sync"), dense)
    assert_same(np.concatenate([block for _, block in view.blocks(max_bytes=200, whole=1)]), dense)
    assert_same(view.read(dtype="f8"), dense.astype("f8"))
    with raises(ValueError, "by has shape"):
        view.sum(0, by=[1, 2])

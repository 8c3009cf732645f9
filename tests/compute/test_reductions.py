import contextlib
import math
import threading
import tracemalloc
import warnings

import numpy as np
import pytest
from helpers import FILTERS, assert_same, basic_keys, raises, through_h5py, values, work, write
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import slabwise as sw
from slabwise._base import operation
from slabwise._base.progress import progress

NAMES = ["min", "max", "sum", "mean", "std"]


def check(view, array, name, axis, skipna):
    with warnings.catch_warnings(action="ignore"):
        function = getattr(np, "nan" * skipna + name)
        expected = function(array, axis=axis)
        got = getattr(view, name)(axis, skipna=skipna)
        if name in ("min", "max") or expected.dtype.kind in "iu":
            assert_same(got, expected.astype(expected.dtype.newbyteorder("=")))
            return
        assert (type(got), got.shape, got.dtype) == (type(expected), expected.shape, expected.dtype.newbyteorder("="))
        exact = function(array.astype(np.result_type(array.dtype, np.longdouble)), axis=axis).astype(expected.dtype)
        np.testing.assert_allclose(got, exact, rtol=4 * np.finfo(expected.dtype).eps, atol=1e-12)


@pytest.mark.parametrize("reader", ["native", "h5py"])
@given(
    npst.array_shapes(max_dims=4, max_side=8) | st.just((3, 150)),
    st.sampled_from(["?", "i1", ">u2", "i4", "u8", "f2", "f4", ">f8", "c8", np.dtype("g").str]),
    st.sampled_from(list(FILTERS)),
    st.data(),
)
def test_any_reduction_matches_numpy(tmp_path_factory, reader, shape, dtype, filters, data):
    path, array = tmp_path_factory.getbasetemp() / "reduce.h5", values(shape, dtype)
    if array.dtype.kind in "fc":
        array[np.random.default_rng(0).random(shape) < data.draw(st.sampled_from([0, 0.3]))] = np.nan
        array.flat[0] = data.draw(st.sampled_from([-1.5, np.inf]))
    write(path, array, chunks=tuple(data.draw(st.integers(1, size)) for size in shape), **FILTERS[filters])
    with through_h5py() if reader == "h5py" else contextlib.nullcontext():
        dataset = sw.dataset(path)
    key = data.draw(basic_keys(shape))
    part = np.asarray(array[key])
    axis = data.draw(st.none() | npst.valid_tuple_axes(part.ndim))
    with sw.config(memory=data.draw(st.sampled_from([1, 2**28]))):
        for name in NAMES[0 if part.size else 2 :]:
            check(dataset.lazy[key], part, name, axis, data.draw(st.booleans()))


@pytest.mark.usefixtures("either_code_path")
@pytest.mark.parametrize("storage", ["C", "F", "npz", "shuffle+gzip", "bitshuffle-lz4"])
def test_many_units_give_the_same_bits_on_any_threads(path, storage):
    array = np.random.default_rng(0).normal(1e6, 1, (12, 300, 400))
    if storage in FILTERS:
        write(path, array, chunks=(5, 300, 170), **FILTERS[storage])
    else:
        with path.open("wb") as file:
            np.savez(file, array) if storage == "npz" else np.save(file, np.asarray(array, order=storage))
    view = sw.dataset(path).lazy[...]
    for name, axis in [("sum", None), ("mean", 0), ("std", (0, 2)), ("max", -1), ("min", (0, 1))]:
        results = set()
        for threads in (1, 2, 7):
            with sw.config(threads=threads):
                results.add(getattr(view, name)(axis).tobytes())
        assert len(results) == 1
        check(view, array, name, axis, False)


def test_a_sum_is_exact_where_numpys_is_not(path):
    array = write(path, np.tile([1e16, 1.0, -1e16, 1.0], 50_000))
    assert sw.dataset(path).lazy[...].sum() == math.fsum(array) != array.sum()


@pytest.mark.usefixtures("either_code_path")
@pytest.mark.parametrize("options", [{"axis": None}, {"axis": 0}, {"axis": 0, "by": np.zeros(20_000, int)}])
def test_a_variance_keeps_its_digits_beside_an_offset_and_an_outlier(path, options):
    array = np.random.default_rng(0).normal(1e12, 1, (20_000, 16))
    array[0] += 1e4
    write(path, array, chunks=(700, 16), compression="gzip")
    with work() as done:
        got = sw.dataset(path).lazy[...].var(**options)
    np.testing.assert_allclose(np.squeeze(got), (array - 1e12).var(options["axis"]), rtol=1e-12)
    assert done["decoded"] < 1.1 * array.nbytes


@pytest.mark.usefixtures("either_code_path")
@pytest.mark.parametrize("rows", [1, 2, 16, 17, 50])
def test_a_variance_of_columns_that_start_with_gaps_and_jump(path, rows):
    rng = np.random.default_rng(rows)
    small = rng.integers(0, 9, (3, rows, 2100)) + 10**6 * (np.arange(rows)[:, None] >= np.arange(2100) % 37)
    write(path, small + 1e12)
    view = sw.dataset(path).lazy[...]
    np.testing.assert_allclose(view.var((0, 1)), small.var((0, 1)), rtol=1e-13)
    np.testing.assert_allclose(view.var(1), small.var(1), rtol=1e-13)
    is_gap = np.arange(rows)[:, None] < np.arange(2100) % rows
    np.testing.assert_allclose(
        np.nanvar(np.where(is_gap, np.nan, view), 1), np.nanvar(np.where(is_gap, np.nan, small), 1), rtol=1e-13
    )


def test_a_variance_of_equal_or_huge_values(path):
    write(path, np.array([[0.1] * 300, [1e200, -1e200] * 150, [1e200] * 300]))
    assert sw.dataset(path).lazy[...].var(1).tolist() == [0, np.inf, 0]


def test_chunks_with_more_results_than_the_budget_holds(path):
    array = write(path, values((6, 400, 400), "f4"), chunks=(1, 400, 400), compression="gzip")
    view, by = sw.dataset(path).lazy[...], np.array([1, 0, 1, -1, 0, 1])
    with sw.config(memory="3MB"):
        for name in [*NAMES, "argmax"]:
            check(view, array, name, 0, False)
        assert_same(view.max(0, by=by), np.stack([array[by == group].max(0) for group in range(2)]))


def test_dates_have_extremes(tmp_path):
    np.save(tmp_path / "a.npy", dates := np.array([[3, "NaT", 1], [2, 5, 7]], "M8[s]"))
    view = sw.dataset(tmp_path / "a.npy").lazy[...]
    for name in ("min", "max", "argmin", "argmax"):
        assert_same(getattr(view, name)(1), getattr(dates, name)(1))
    assert_same(view.max(1, by=[0, 0, 1], skipna=True), dates[[0, 0, 1, 1], [0, 2, 1, 2]].reshape(2, 2))


def test_memory_is_bounded_and_each_chunk_is_decoded_once(path):
    array = write(path, values((64, 256, 256)), chunks=(4, 128, 128), compression="gzip")
    tracemalloc.start()
    with sw.config(memory="4MB"), work() as done:
        mean = np.mean(sw.dataset(path).lazy[...], axis=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6 and done["decoded"] == array.nbytes
    assert_same(mean, array.mean(axis=0))


def test_progress_is_reported_and_cancelling_stops_the_work(path):
    array, stop, reports = write(path, values((128, 256, 256))), threading.Event(), []
    tokens = progress.set(lambda done: (reports.append(done), stop.set())), operation.cancellation.set(stop)
    try:
        with pytest.raises(operation.Cancelled):
            sw.dataset(path).lazy[...].sum()
    finally:
        progress.reset(tokens[0]), operation.cancellation.reset(tokens[1])
    assert 0 < sum(reports) < array.nbytes / 2


def test_bad_reductions(path):
    sw.save(path, "/", {"x": [[1, 3]], "text": ["a"]})
    view = sw.dataset(path, "x").lazy[...]
    assert view.std(ddof=1) == 2**0.5
    for call, builtin, cause in [
        (lambda: view.max(2), IndexError, "axis 2"),
        (lambda: view.max((0, -2)), ValueError, "repeats"),
        (lambda: view.max(0.5), TypeError, "axis"),
        (lambda: view[:0].max(), ValueError, "empty"),
        (lambda: view.sum(out=np.empty(())), TypeError, "out must be None"),
        (lambda: view.sum(where=[True] * 3), ValueError, "does not broadcast"),
        (lambda: view.sum(where=view), TypeError, "boolean"),
        (lambda: view.max(where=[True, False]), ValueError, "needs `initial`"),
        (lambda: view.max(initial="a"), ValueError, "initial='a'"),
        (lambda: view.sum(dtype="U3"), TypeError, "dtype=<U3"),
        (lambda: view.var(dtype=int), TypeError, "dtype=int"),
        (lambda: view.var(ddof="1"), TypeError, "ddof"),
        (lambda: view.sum(1, by=[0]), ValueError, "by has shape (1,)"),
        (lambda: view.sum(1, by=[0, -2]), ValueError, "holds -2"),
        (lambda: view.sum(1, by=[0, 2**40]), ValueError, "Groups are numbered"),
        (lambda: view.sum(1, by=[0.0, 1.0]), TypeError, "integer"),
        (lambda: view.min(1, by=[0, 2]), ValueError, "group 1 is empty"),
        (lambda: view[:0].argmax(), ValueError, "empty"),
        (sw.dataset(path, "text").lazy[...].mean, TypeError, "no mean"),
    ]:
        with raises(builtin, cause):
            call()


@pytest.mark.parametrize("dtype", ["u2", "i1", "f4", "f8"])
def test_long_rows_are_reduced_by_group(path, dtype):
    random = np.random.default_rng(0)
    array, by = random.integers(0, 100, (3, 5003)).astype(dtype), np.repeat(random.integers(-1, 7, 501), 10)[:5003]
    write(path, array)
    view = sw.dataset(path).lazy[...]
    for name in ("sum", "max"):
        expected = np.stack([getattr(array[:, by == group], name)(1) for group in range(7)], 1)
        assert_same(getattr(view, name)(1, by=by), expected)


def test_more_true_elements_than_16_bits_hold_are_counted(path):
    write(path, np.full((2, 200_001), 7, "u2"))
    view = sw.dataset(path).lazy[...]
    assert (view > 1).sum(axis=1).tolist() == np.count_nonzero(view, axis=1).tolist() == [200_001] * 2


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2"])
def test_the_quantiles_of_many_narrow_values_are_exact(path, dtype):
    array = np.random.default_rng(0).integers(0, 200, (2, 600_001)).astype(dtype)
    write(path, array)
    view = sw.dataset(path).lazy[...]
    assert_same(view.median(), np.median(array))
    assert_same(view.quantile([0.1, 0.99], axis=1, method="lower"), np.quantile(array, [0.1, 0.99], 1, method="lower"))

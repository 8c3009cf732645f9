"""Seeded views, arguments, budgets and threads, against NumPy."""

import os
import warnings

import numpy as np
import pytest
import scipy.sparse
from helpers import FILTERS, write

import slabwise as sw
from slabwise._api.numpy_reductions import REDUCTIONS
from slabwise._compute import folding, folds, quantiles

SEEDS = range(int(os.environ.get("EXAMPLES", "100")))
REAL = ["?", "i1", "u1", ">u2", "i2", "i4", "i8", "u8", "f2", "f4", "f4", "f8", ">f8", "g"]


class Case:
    def __init__(self, seed, folder, dtypes=(*REAL, "c8", "c16")):
        self.rng = rng = np.random.default_rng(seed)
        shape = [self.pick([1, 2, 5, 7, 9]) for _ in range(rng.integers(1, 5))]
        shape[rng.integers(len(shape))] = self.pick([3, 11, 150, 700 if len(shape) < 4 else 8])
        dtype = np.dtype(self.pick(dtypes))
        array = rng.integers(0 if dtype.kind in "ub" else -5, 2 if dtype.kind == "b" else 6, shape).astype(dtype)
        if dtype.kind in "fc":
            array += (rng.integers(0, 8, shape) * (0.125j if dtype.kind == "c" else 0.125)).astype(dtype)
            for special in (np.nan, np.inf, -np.inf):
                array[rng.random(shape) < self.pick([0, 0, 0, 0.01, 0.4])] = special
        if rng.random() < 0.2:
            np.save(path := folder / "a.npy", np.asarray(array, order=self.pick("CF")))
        else:
            chunks = tuple(int(rng.integers(1 + size // 8, size + 1)) for size in shape)
            write(path := folder / "a.h5", array, chunks=chunks, **FILTERS[self.pick(["gzip", "bitshuffle-lz4"])])
        parts = [np.s_[:]] * 8 + [np.s_[::-1], np.s_[1::2], np.s_[::-3], np.s_[1:], 0]
        key = [self.pick(parts) for _ in shape]
        key.insert(rng.integers(len(key) + 1), self.pick([..., ..., None]))
        array = np.asarray(array[tuple(key)])
        order = rng.permutation(array.ndim)
        self.view, self.array = sw.dataset(path).lazy[tuple(key)].transpose(order), array.transpose(order)
        self.folder = folder

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def axes(self, least=0):
        ndim = self.array.ndim
        return tuple(self.rng.permutation(ndim)[: self.rng.integers(min(least, ndim), ndim + 1)].tolist())

    def axis(self):
        return self.pick([None, self.axes(), self.axes(1), *range(-self.array.ndim, 0)])

    def mask(self):
        shape = [self.pick([1, size, size]) for size in self.array.shape][self.pick([0, 0, 1]) :]
        return np.asarray(self.rng.random(shape) < self.pick([0.1, 0.5, 0.95]))

    def compare(self, ours, numpys):
        """The bits must also be the same on other threads."""
        memory, found = self.pick([1, 3000, 2**28]), []
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = numpys()
        except (ValueError, TypeError) as error:
            with pytest.raises(sw.Error) as caught:
                ours()
            assert isinstance(caught.value, type(error))
            return
        for threads in (1, int(self.rng.integers(2, 17))):
            with sw.config(memory=memory, threads=threads):
                found.append(got := ours())
        np.testing.assert_array_equal(*found)
        expected = expected[()] if isinstance(got, np.generic) else expected  # a few of NumPy's come as 0-d arrays
        assert (type(got), got.shape, got.dtype) == (type(expected), expected.shape, expected.dtype.newbyteorder("="))
        if got.dtype.kind == "c":  # which of the parts is NaN depends on the order
            got, expected = (np.where(np.isfinite(each), each, np.nan) for each in (got, expected))
        tolerance = 300 * np.finfo(got.dtype).eps if got.dtype.kind in "fc" else 0
        if tolerance:
            np.testing.assert_allclose(got, expected, min(max(tolerance, 1e-13), 0.02), min(tolerance, 0.02))
        else:
            np.testing.assert_array_equal(got, expected)

    def call(self, function, *arguments, **options):
        self.compare(
            lambda: REDUCTIONS[function](self.view, *arguments, **options),
            lambda: function(self.array, *arguments, **options),
        )


@pytest.fixture(autouse=True)
def small_arrays_are_cut_like_large_ones(request, monkeypatch):
    if request.node.callspec.params["seed"] % 3:
        monkeypatch.setattr(folding, "_LEAST_UNIT_BYTES", 2**8)
        monkeypatch.setattr(folding, "_WANTED_UNITS", 6)
        for fold in (folding.Fold, folds.Variance, folds.Position):
            monkeypatch.setattr(fold, "least_per_cell", 4)
        monkeypatch.setattr(folding, "GRAIN_ELEMENTS", 200)


def options_for(case, name):
    options = {"keepdims": case.pick([False, True])}
    if "arg" not in name and name != "count_nonzero" and case.pick([False, True]):
        options["where"] = case.mask()
    if name in ("sum", "min", "max") and case.pick([False, True, "where" in options]):
        options["initial"] = 1
    if name in ("var", "std"):
        options["ddof"] = case.pick([0, 1])
    return options


def skips_nan(case, name):
    """Beside infinities, NumPy's nanvar leaves distances out, and its complex nanargmin may point at a NaN."""
    is_odd = name in ("var", "std") or ("arg" in name and case.array.dtype.kind == "c")
    has_infinity = is_odd and np.isinf(case.array).any()
    return hasattr(np, f"nan{name}") and case.pick([False, True]) and not has_infinity


@pytest.mark.parametrize("seed", SEEDS)
def test_numpys_functions(seed, tmp_path):
    case = Case(seed, tmp_path, [*REAL[:8], *REAL[9:], "c8", "c16"])  # NumPy's own sums of float16 are too rough
    for name in ["sum", "mean", "var", "std", "min", "max", "any", "all", "argmin", "argmax", "count_nonzero"]:
        axis = case.pick([None, *range(case.array.ndim)]) if "arg" in name else case.axis()
        options, is_skipping = options_for(case, name), skips_nan(case, name)
        if name in ("sum", "mean") and case.pick([False, True]):
            kind = case.array.dtype.kind
            options["dtype"] = case.pick(["c16"] if kind == "c" else ["f4", "f8"] + ["i1", "u8"] * (kind != "f"))
            is_skipping &= kind in "fc"
            if name == "mean" and options["dtype"] in ("i1", "u8") and ("where" in options or not case.array.size):
                del options["dtype"]  # NaN is no integer
        case.call(getattr(np, "nan" * is_skipping + name), axis, **options)


def compare_by_group(case, name):
    array, axes = case.array, case.axes(1)
    by = case.rng.integers(-1, 4, [array.shape[axis] for axis in axes])
    by.flat[0], mask, skipna = 3, case.pick([np.array(True), case.mask()]), skips_nan(case, name)
    np.save(path := case.folder / f"{name}.npy", mask)
    where = True if mask.all() else case.pick([mask, sw.dataset(path).lazy[...]])
    options, function = {"initial": 0} if name == "max" else {}, getattr(np, "nan" * skipna + name)
    groups = np.expand_dims(by.transpose(np.argsort(axes)), [at for at in range(array.ndim) if at not in axes])
    case.compare(
        lambda: getattr(case.view, name)(axes, by=by, where=where, **options, **{"skipna": True} if skipna else {}),
        lambda: np.stack([function(array, axes, where=mask & (groups == at), **options) for at in range(4)], min(axes)),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_groups_and_masks_in_files(seed, tmp_path):
    case = Case(seed, tmp_path, [*REAL[:8], *REAL[9:], "c8"])
    if not case.array.size:
        assert case.view.sum(None, by=np.zeros(case.array.shape, int)).shape == (0,)
        return
    if not case.array.ndim:
        case.view, case.array = case.view[None], case.array[None]
    for name in ["sum", "mean", "std", "max", "all"]:
        compare_by_group(case, name)


@pytest.mark.parametrize("seed", SEEDS)
def test_quantiles(seed, tmp_path, monkeypatch):
    case = Case(seed, tmp_path, REAL)
    if seed % 2 and case.array.size:
        monkeypatch.setattr(quantiles, "_PASS_COST", 1e-9)  # counts digits, even where sorting would fit
    if not case.array.size:
        assert np.isnan(case.view.median())
        return
    for prefix in ("", "nan"):
        case.call(getattr(np, f"{prefix}median"), case.axes(1) or None, keepdims=case.pick([False, True]))
        q, method = case.pick([0.3, 0.95, 1, [0.0, 0.5, 0.51, 1.0], np.float64(0.25)]), case.pick(quantiles.METHODS)
        if prefix and (np.isnan(case.array).any() or case.array.dtype.kind == "b"):
            q = 0.3  # NumPy's dtype otherwise depends on which slice is all NaN
        case.call(getattr(np, f"{prefix}quantile"), q, case.axes(1) or None, method=method)
    case.call(np.percentile, case.pick([40, [2.5, 50]]), case.axes(1) or None, keepdims=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_products(seed, tmp_path):
    case = Case(seed, tmp_path)
    array, view, dtype = case.array, case.view, case.pick(["?", "i2", "f4", "f8", "c8"])

    def matrix(*shape):
        return case.rng.integers(1, 4, shape).astype(dtype)

    def compare(function, a, b, *others):
        ours = [view if each is array else each for each in (a, b)]
        case.compare(lambda: REDUCTIONS[function](*ours, *others), lambda: function(a, b, *others))

    axes = case.axes()
    lengths, places = [array.shape[axis] for axis in axes], list(range(1, len(axes) + 1))
    compare(np.tensordot, array, matrix(2, *lengths, 3), (axes, places))
    compare(np.tensordot, matrix(2, *lengths), array, (places, axes))
    if not array.ndim:
        return
    for function in (np.dot, np.matmul):
        compare(function, array, matrix(array.shape[-1], *case.pick([(), (4,)])))
        compare(function, matrix(*case.pick([(), (4,)]), array.shape[max(array.ndim - 2, 0)]), array)
        compare(function, array, matrix(array.shape[-1] + 1))
    if array.size and array.dtype != "f2" and (axes := case.axes(1)):
        case.call(np.average, axes, matrix(*[array.shape[axis] for axis in axes]) if len(axes) < array.ndim else None)
        case.call(np.average, None, matrix(*array.shape), keepdims=True)
    if np.isfinite(array).all() and array.dtype not in ("f2", "g") and array.dtype.isnative:
        dense = matrix(array.shape[-1], 5) * (case.rng.random((array.shape[-1], 5)) < 0.3)
        sparse = case.pick([scipy.sparse.csr_array, scipy.sparse.csc_matrix, scipy.sparse.coo_array])
        case.compare(lambda: REDUCTIONS[np.matmul](view, sparse(dense)), lambda: array @ dense)
        case.compare(
            lambda: REDUCTIONS[np.tensordot](sparse(dense.T), view, (1, -1)),
            lambda: np.tensordot(dense.T, array, (1, -1)),
        )

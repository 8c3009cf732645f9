"""NumPy's functions that stream a View. Each handler takes NumPy's arguments, and may return NotImplemented."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from slabwise._api.arithmetic import is_special
from slabwise._api.reductions import Reductions
from slabwise._base.errors import BadValueError
from slabwise._compute.histogram import MOST_BINS
from slabwise._compute.products import contract, is_sparse
from slabwise._compute.quantiles import METHODS
from slabwise._compute.reduce import Options, result_shape, takes
from slabwise._selection.axes import checked_axes

_NOT_GIVEN: Any = np._NoValue
_SUM = ("axis", "dtype", "out", "keepdims", "initial", "where")
_EXTREME = ("axis", "out", "keepdims", "initial", "where")
_SPREAD = ("axis", "dtype", "out", "ddof", "keepdims")
_POSITIONAL = {  # the names of the arguments after the first
    **dict.fromkeys(("sum", "mean"), _SUM),
    **dict.fromkeys(("min", "max", "any", "all", "argmin", "argmax", "count_nonzero"), _EXTREME),
    **dict.fromkeys(("var", "std"), _SPREAD),
}


class NoWeightError(BadValueError, ZeroDivisionError):
    pass


def _streams(a: Any, name: str) -> bool:
    return isinstance(a, Reductions) and takes(name, a._tracker.element_dtype)


def _reduction(name: str, skipna: bool, /, a: Any, *others: Any, **keywords: Any) -> Any:
    """Stream the reduction `name`. NumPy has already checked the arguments against its signature."""
    given = dict(zip(_POSITIONAL[name], others, strict=False)) | keywords
    given = {key: value for key, value in given.items() if value is not _NOT_GIVEN}
    if "correction" in given and not given.get("ddof"):
        given["ddof"] = given.pop("correction")
    axis, out, dtype = given.pop("axis", None), given.pop("out", None), given.get("dtype")
    kinds = "fc" if skipna or name in ("var", "std") else "biufc"
    if not _streams(a, name) or out is not None or given.keys() - Options._fields:
        return NotImplemented
    if dtype is not None and np.dtype(dtype).kind not in kinds:
        return NotImplemented
    if skipna and name.startswith("arg") and a.dtype.kind in "mM":
        skipna = bool(np.nanargmin(np.array(["NaT", 0], "m8[s]")))  # only newer versions of NumPy skip NaT
    return a._reduce(name, axis, None, Options(**given, skipna=skipna))


def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    if not _streams(a, "max") or out is not None:
        return NotImplemented
    keepdims = keepdims is not _NOT_GIVEN and keepdims
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims))


def _median(
    skipna: bool, /, a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: Any = False
) -> Any:
    if not _streams(a, "median") or out is not None:
        return NotImplemented
    return a.median(axis, keepdims=keepdims is not _NOT_GIVEN and keepdims, skipna=skipna)


def _quantile(
    skipna: bool,
    is_percent: bool,
    /,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: Any = False,
    **others: Any,
) -> Any:
    if (
        not _streams(a, "quantile")
        or method not in METHODS
        or any(each is not None for each in (out, *others.values()))
    ):
        return NotImplemented
    q = np.asarray(q) if isinstance(q, Reductions) else q
    if np.asarray(q).dtype in (np.float16, np.float32):
        return NotImplemented  # NumPy rounds the rank in that type, which picks other elements
    if is_percent:
        q = q / 100 if type(q) in (int, float) else np.true_divide(q, 100)  # a Python number leaves the dtype alone
    return a.quantile(q, axis, method=method, keepdims=keepdims is not _NOT_GIVEN and keepdims, skipna=skipna)


def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if not _streams(a, "quantile") or isinstance(bins, str | Reductions) or weights is not None:
        return NotImplemented
    if np.size(bins) < 2 and (np.ndim(bins) or bins > MOST_BINS):
        return NotImplemented
    if a.dtype.kind == "f" and np.ndim(bins) and not np.isfinite(bins).all():
        return NotImplemented  # NumPy would count infinities
    counts, edges = a.histogram(bins, range)
    if range is None and not np.ndim(bins) and counts.sum() < a.size:
        raise BadValueError(f"{a._tracker.label} has values that are not finite, so a histogram needs a range.")
    return (counts / np.diff(edges).astype(float) / counts.sum() if density else counts), edges


def _contracted(view: Any, axis: Any, matrix: Any, matrix_axis: Any, dtype: Any = None) -> Any:
    return view._tracker.run(lambda array: contract(array, view._selection, axis, matrix, matrix_axis, dtype))


def _factors(a: Any, b: Any) -> tuple[Any, Any] | None:
    """The operands of a product, of which only one stays a View: the larger, if both are."""
    if isinstance(a, Reductions) and isinstance(b, Reductions):
        a, b = (a, np.asarray(b)) if a._selection.size >= b._selection.size else (np.asarray(a), b)
    a, b = (each if isinstance(each, Reductions) or is_sparse(each) else np.asanyarray(each) for each in (a, b))
    for each in (a, b):
        if not takes("product", each.dtype) or is_special(each):
            return None
    return (a, b) if isinstance(a, Reductions) or isinstance(b, Reductions) else None


def _product(a: Any, a_axis: Any, b: Any, b_axis: Any) -> Any:
    if isinstance(a, Reductions):
        return _contracted(a, a_axis, b, b_axis)
    result, free = _contracted(b, b_axis, a, a_axis), a.ndim - np.size(a_axis)
    return np.moveaxis(result, range(result.ndim - free, result.ndim), range(free))


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    if (factors := _factors(a, b)) is None:
        return NotImplemented
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    a_axis, b_axis = (tuple(each) if np.iterable(each) else (each,) for each in pair)
    return _product(factors[0], a_axis, factors[1], b_axis)


def _dot(a: Any, b: Any, out: Any = None) -> Any:
    if out is not None or (factors := _factors(a, b)) is None or not (factors[0].ndim and factors[1].ndim):
        return NotImplemented
    return _product(factors[0], -1, factors[1], max(factors[1].ndim - 2, 0))[()]


def _matmul(a: Any, b: Any, /, *others: Any, **keywords: Any) -> Any:
    if others or keywords or min(np.ndim(a), np.ndim(b)) > 2:
        return NotImplemented  # two stacks are multiplied pair by pair
    result = _dot(a, b)
    is_stack_last = result is not NotImplemented and np.ndim(a) == 2 and np.ndim(b) > 2
    return np.moveaxis(result, 0, -2) if is_stack_last else result


@np.errstate(all="ignore")
def _average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False) -> Any:
    if not _streams(a, "mean"):
        return NotImplemented
    label, keepdims = a._tracker.label, keepdims is not _NOT_GIVEN and keepdims
    axes = checked_axes(axis, a.ndim, label)
    shape, lengths = result_shape(a.shape, axes, keepdims), tuple(a.shape[at] for at in axes)
    if weights is None:
        mean = a.mean(axes, keepdims=keepdims)
        return (mean, np.full(shape, np.prod(lengths), mean.dtype)[()]) if returned else mean
    weights = weights if isinstance(weights, Reductions) else np.asanyarray(weights)
    if not takes("mean", weights.dtype) or is_special(weights):
        return NotImplemented
    dtype = np.result_type(a.dtype, weights.dtype, *["f8"] * (a.dtype.kind in "biu"))
    is_for_each = weights.shape == a.shape
    if not is_for_each and weights.shape != lengths:
        raise BadValueError(f"{label}: the weights have shape {weights.shape}, but the axes to average have {lengths}.")
    scale = weights.sum(axes, dtype, keepdims=keepdims) if is_for_each else weights.sum(dtype=dtype)
    if np.any(scale == 0):
        raise NoWeightError(f"{label}: the weights sum to zero, so there is no weighted mean.")
    if is_for_each:
        mean = np.multiply(a, weights, dtype=dtype).sum(axes, keepdims=keepdims) / scale
    else:
        mean = _contracted(a, axes, np.asarray(weights), None, dtype).reshape(shape)
        mean /= scale
    return (mean[()], np.full(shape, scale)[()]) if returned else mean[()]


REDUCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{getattr(np, name): partial(_reduction, name, False) for name in _POSITIONAL},
    **{getattr(np, f"nan{name}"): partial(_reduction, name, True) for name in _POSITIONAL if hasattr(np, f"nan{name}")},
    np.amin: partial(_reduction, "min", False),
    np.amax: partial(_reduction, "max", False),
    np.ptp: _ptp,
    np.median: partial(_median, False),
    np.nanmedian: partial(_median, True),
    np.quantile: partial(_quantile, False, False),
    np.nanquantile: partial(_quantile, True, False),
    np.percentile: partial(_quantile, False, True),
    np.nanpercentile: partial(_quantile, True, True),
    np.histogram: _histogram,
    np.average: _average,
    np.tensordot: _tensordot,
    np.dot: _dot,
    np.matmul: _matmul,
}

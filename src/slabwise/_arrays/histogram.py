"""A histogram of a selection's finite values, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.executor import WAITING_THREADS
from slabwise._arrays.grain import grain_of
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.operation import Operation, progress
from slabwise._selection.selection import Selection

_BLOCK_ELEMENTS, _LEAST_RUN_ELEMENTS, _MOST_RUN_ELEMENTS = 2**20, 2**14, 2**18
_BYTES_PER_VALUE = 32  # in NumPy's temporaries
_MOST_BINS = 2**24


def histogram(array: Array, selection: Selection, bins: Any, limits: Any) -> tuple[NDArray[np.intp], NDArray[Any]]:
    label, dtype = array.info.label, np.dtype(np.uint8) if array.dtype == bool else array.dtype.newbyteorder("=")
    array.begin(selection.size)
    if dtype.kind not in "iuf":
        raise BadTypeError(f"{label}: there is no histogram of {array.dtype}.")
    bins = bins[()] if isinstance(bins, np.ndarray) else bins
    if isinstance(bins, str | bool) or (isinstance(bins, int | np.integer) and bins > _MOST_BINS):
        raise BadValueError(f"{label}: bins is a number up to {_MOST_BINS:,}, or a list of edges, not {bins!r}.")

    def counted(values: NDArray[Any], weights: NDArray[Any] | None = None) -> tuple[NDArray[np.intp], NDArray[Any]]:
        try:
            with np.errstate(all="ignore"):
                return np.histogram(values, bins, limits, weights=weights)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            kind = BadTypeError if isinstance(error, TypeError) else BadValueError
            raise kind(f"{label}: no histogram has bins={bins!r:.60} and range={limits!r:.99}: {error}.") from None

    counts, edges = counted(np.empty(0, dtype))  # bad arguments are refused before anything is read
    if edges.dtype.kind not in "iuf" or len(edges) < 2 or np.isnan(edges).any():
        raise BadValueError(f"{label}: a histogram's edges are two or more real numbers, not {bins!r:.60}.")
    if dtype.kind != "f" and dtype.itemsize <= 2:  # counting each value takes one pass, and is far faster
        unsigned, tally = np.dtype(f"u{dtype.itemsize}"), np.zeros(256**dtype.itemsize, np.intp)
        tally = _folded(array, selection, dtype, lambda v: np.bincount(v.view(unsigned), minlength=len(tally)), tally)
        present = np.flatnonzero(tally)
        counts, edges = counted(present.astype(unsigned).view(dtype), tally[present])
        return counts.astype(np.intp), edges
    if limits is None and np.ndim(bins) == 0:
        ends = _folded(array, selection, dtype, _ends, np.empty(0, dtype), lambda a, b: _ends(np.append(a, b)))
        # On Windows, NumPy overflows when it subtracts one int32 limit from the other.
        limits = tuple(ends.astype(np.int64) if dtype.kind == "i" else ends) or None
        counts, edges = counted(np.empty(0, dtype))
    return _folded(array, selection, dtype, lambda values: counted(values)[0], counts), edges


def _ends(values: NDArray[Any]) -> NDArray[Any]:
    return np.array([values.min(), values.max()], values.dtype) if len(values) else values


def _folded(
    array: Array,
    selection: Selection,
    dtype: np.dtype[Any],
    work: Callable[[NDArray[Any]], NDArray[Any]],
    nothing: NDArray[Any],
    combine: Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]] = np.add,
) -> NDArray[Any]:
    """The results of work on each run of finite values, combined. `nothing` is the result for no values."""
    operation, info = Operation(), array.info
    settings = operation.settings
    # A block is never less than a chunk, which would then be decoded many times.
    grain = math.prod(map(min, grain_of(array), info.shape))
    run = min(max(settings.buffer_bytes // _BYTES_PER_VALUE, _LEAST_RUN_ELEMENTS), _MOST_RUN_ELEMENTS)
    most = max(grain, min(settings.buffer_bytes // (4 * dtype.itemsize), _BLOCK_ELEMENTS), run)
    held_bytes = (most + 2 * grain) * dtype.itemsize + run * _BYTES_PER_VALUE + 4 * nothing.nbytes
    threads = 1 if info.is_sequential else WAITING_THREADS if info.file.is_remote else settings.threads
    ahead = max(1, min(2 * threads, 2 * settings.ahead_bytes // held_bytes))
    with operation.threads(min(threads, ahead), "histogram") as (workers, share):

        def on_block(place: tuple[Any, Selection, Operation]) -> NDArray[Any]:
            _, part, own = place
            array.read(part, block := np.empty(part.shape, array.dtype), own)
            result = nothing
            for start in range(0, block.size, run):
                own.check()
                values = block.reshape(-1)[start : start + run].astype(dtype, copy=False)
                is_finite = np.isfinite(values) if dtype.kind == "f" else np.True_
                result = combine(result, work(values if is_finite.all() else values[is_finite]))
            return result

        total, places = nothing, array.split(selection, most, share) if selection.size else iter(())
        for (_, part, _), result in workers.in_order(on_block, places, ahead=ahead, check=operation.check):
            if report := progress.get():
                report(part.size * dtype.itemsize)
            total = combine(total, result)
    return total

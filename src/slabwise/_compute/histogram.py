"""A histogram of a selection's finite values, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.progress import reporting
from slabwise._base.shapes import Shape
from slabwise._compute.folding import Block, Fold, State, cleared, fold_into
from slabwise._compute.folds import extreme_identity
from slabwise._compute.frame import Frame
from slabwise._compute.reduce import asking_numpy
from slabwise._selection.selection import Selection

MOST_BINS = 2**24


def histogram(array: Array, selection: Selection, bins: Any, limits: Any) -> tuple[NDArray[np.intp], NDArray[Any]]:
    label, dtype = array.info.label, np.dtype(np.uint8) if array.dtype == bool else array.dtype.newbyteorder("=")
    array.begin(selection.size)
    if dtype.kind not in "iuf":
        raise BadTypeError(f"{label}: there is no histogram of {array.dtype}.")
    bins = bins[()] if isinstance(bins, np.ndarray) else bins
    if isinstance(bins, str | bool) or (isinstance(bins, int | np.integer) and bins > MOST_BINS):
        raise BadValueError(f"{label}: bins is a number up to {MOST_BINS:,}, or a list of edges, not {bins!r}.")

    def counted(values: NDArray[Any], weights: NDArray[Any] | None = None) -> tuple[NDArray[np.intp], NDArray[Any]]:
        with asking_numpy(f"{label}: no histogram has bins={bins!r:.60} and range={limits!r:.99}"):
            return np.histogram(values, bins, limits, weights=weights)

    _, edges = counted(np.empty(0, dtype))  # bad arguments are refused before anything is read
    if edges.dtype.kind not in "iuf" or len(edges) < 2 or np.isnan(edges).any():
        raise BadValueError(f"{label}: a histogram's edges are two or more real numbers, not {bins!r:.60}.")
    frame = Frame(array, selection, tuple(range(len(selection.shape))))
    is_tallied = dtype.kind != "f" and dtype.itemsize <= 2
    passes = 1 if is_tallied or limits is not None or np.ndim(bins) else 2
    with reporting("histogram", frame.nbytes) as report:

        def folded(fold: Fold, result_dtype: np.dtype[Any], width: int) -> NDArray[Any]:
            result, out = frame.result(result_dtype, width)
            fold_into(out, frame, fold, lambda nbytes: report(nbytes / passes))
            return result

        if is_tallied:  # counting each value takes one pass, and is faster
            tally = folded(_Tally(dtype), np.dtype(np.intp), 256**dtype.itemsize)
            present = np.flatnonzero(tally)
            counts, edges = counted(present.astype(f"u{dtype.itemsize}").view(dtype), tally[present])
            return counts.astype(np.intp), edges
        if passes == 2:
            ends = folded(_Ends(dtype), dtype, 2)
            # On Windows, NumPy overflows when it subtracts one int32 limit from the other.
            limits = tuple(ends.astype(np.int64) if dtype.kind == "i" else ends) if ends[0] <= ends[1] else None
            _, edges = counted(np.empty(0, dtype))
        return folded(_Bins(dtype, edges, lambda values: counted(values)[0]), np.dtype(np.intp), len(edges) - 1), edges


def _finite(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(values[np.isfinite(values)])


class _Tally(Fold):
    slab_elements = 2**20

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype, self.width = dtype, 256**dtype.itemsize

    def start(self, shape: Shape) -> State:
        return [cleared(shape, np.int64)]

    def add(self, state: State, block: Block) -> None:
        _native.tally_values(np.ascontiguousarray(block.values, self._dtype), state[0])


class _Ends(Fold):
    """The least and the greatest finite value."""

    width, slab_elements = 2, 2**19

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._nothing = np.array([extreme_identity(dtype, greatest=False), extreme_identity(dtype, greatest=True)])

    def start(self, shape: Shape) -> State:
        return [self._nothing.reshape(shape).copy()]

    def add(self, state: State, block: Block) -> None:
        def ends(values: NDArray[Any]) -> NDArray[Any]:
            return (
                np.array([np.fmin.reduce(values, None), np.fmax.reduce(values, None)]) if values.size else self._nothing
            )

        found = ends(block.values)
        self.merge(state, [found if np.isfinite(found).all() else ends(_finite(block.values))])

    def merge(self, state: State, later: State) -> None:
        ours, theirs = state[0].flat, later[0].flat
        ours[0], ours[1] = min(ours[0], theirs[0]), max(ours[1], theirs[1])


class _Bins(Fold):
    def __init__(self, dtype: np.dtype[Any], edges: NDArray[Any], in_numpy: Callable[[NDArray[Any]], Any]) -> None:
        self._dtype, self._in_numpy, self.width = dtype, in_numpy, len(edges) - 1
        # The core compares doubles, which lack the last digits of the widest types.
        self._edges = np.ascontiguousarray(edges, np.float64)
        has_long_integers = dtype.kind != "f" and dtype.itemsize == 8 and np.abs(self._edges).max() >= 2**53
        self._is_native = max(dtype.itemsize, edges.itemsize) <= 8 and not has_long_integers
        self._is_native &= _native.can_cast(dtype.str, "min")
        self.slab_elements = 2**20 if self._is_native else 2**16

    def start(self, shape: Shape) -> State:
        return [cleared(shape, np.int64)]

    def add(self, state: State, block: Block) -> None:
        values = np.ascontiguousarray(block.values, self._dtype)
        if self._is_native:
            _native.count_in_bins(values, self._dtype.str[1:], self._edges, state[0])
        else:
            state[0] += self._in_numpy(_finite(values)).reshape(state[0].shape)

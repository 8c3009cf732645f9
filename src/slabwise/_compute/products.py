"""Sums of products with a matrix, dense or from scipy.sparse."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._arrays.blas import one_blas_thread
from slabwise._base.errors import BadValueError
from slabwise._base.progress import reporting
from slabwise._base.shapes import Shape
from slabwise._compute.folding import Block, Fold, State, cleared, fold_into
from slabwise._compute.frame import Frame
from slabwise._compute.reduce import frame_for, result_shape
from slabwise._selection.axes import checked_axes
from slabwise._selection.selection import Selection, Where, size_of

_NARROW_COLUMNS, _LONG_ROW = 8, 64  # for a wider matrix, or shorter rows of values, BLAS is faster than the core


def is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocsr") and hasattr(matrix, "nnz")


def contract(array: Array, selection: Selection, axis: Any, matrix: Any, matrix_axis: Any, dtype: Any = None) -> Any:
    """As `numpy.tensordot(selection, matrix, (axis, matrix_axis))`."""
    frame = frame_for("product", array, selection, axis)
    theirs = checked_axes(matrix_axis, matrix.ndim, frame.label)
    lengths, their_lengths = [selection.shape[at] for at in frame.axes], [matrix.shape[at] for at in theirs]
    if lengths != their_lengths:
        raise BadValueError(
            f"{frame.label}: a product cannot pair axes {frame.axes} of shape {selection.shape} "
            f"with axes {theirs} of shape {matrix.shape}, since their lengths differ."
        )
    free = [at for at in range(matrix.ndim) if at not in theirs]
    shape, free_shape = result_shape(selection.shape, frame.axes, False), [matrix.shape[at] for at in free]
    order = [theirs[frame.axes.index(axis)] for axis in frame.order if axis in frame.axes] + free
    matrix = matrix if order == sorted(order) else matrix.T if matrix.ndim == 2 else matrix.transpose(order)
    dtype = np.result_type(array.dtype, matrix.dtype) if dtype is None else dtype
    result, out = frame.result(dtype, math.prod(free_shape), len(shape))
    fold = _Contraction(frame, matrix, math.prod(free_shape), dtype)
    # With threads of its own, BLAS would round differently from one machine to the next.
    with one_blas_thread() if fold.needs_blas else nullcontext(), reporting("product", frame.nbytes) as report:
        fold_into(out, frame, fold, report)
    return result.reshape((*shape, *free_shape))


class _Contraction(Fold):
    """The matrix has the reduced axes in the Frame's order, and then the others."""

    slab_elements = 2**20  # BLAS repacks the matrix for each, so a slab needs many rows

    def __init__(self, frame: Frame, matrix: Any, width: int, dtype: np.dtype[Any]) -> None:
        self._frame, self.width = frame, width
        is_inexact = dtype.kind in "fc"
        self._dtype = np.result_type(dtype, np.float32) if is_inexact else dtype
        self._wide = np.result_type(dtype, np.float64) if is_inexact else dtype
        self._lengths, self.cell_bytes = [frame.shape[at] for at in frame.reduced], self._wide.itemsize
        if is_sparse(matrix):
            self._matrix = matrix.reshape((frame.count, width)).tocsr().astype(self._dtype, copy=False)
            self._is_native = self.needs_blas = False
            return
        self._matrix = matrix.astype(self._dtype, copy=False).reshape(*self._lengths, width)
        stored = frame.array.dtype
        self._is_native = (
            0 < width <= _NARROW_COLUMNS
            and frame.nbytes > 0
            and frame.in_grain(frame.reduced) >= _LONG_ROW
            and all(at < frame.new_axis or frame.shape[at] == 1 for at in frame.kept)
            and self._dtype.char in "fd"
            and (stored.kind != "f" or stored.itemsize <= self._dtype.itemsize)
            and _native.can_cast(stored.str, self._dtype.str)
        )
        self.needs_blas = not self._is_native
        if self._is_native:  # the core needs each column to be contiguous
            self._matrix = np.moveaxis(np.ascontiguousarray(np.moveaxis(self._matrix, -1, 0)), 0, -1)

    def start(self, shape: Shape) -> State:
        return [cleared(shape, self._wide)]

    def _rows(self, tile: Where) -> Any:
        where = tuple(tile[at] for at in self._frame.reduced)
        if isinstance(self._matrix, np.ndarray):
            return self._matrix[where].reshape(-1, self.width)
        count = size_of(where)
        first = int(np.ravel_multi_index([at.start for at in where], self._lengths))
        if np.ravel_multi_index([at.stop - 1 for at in where], self._lengths) == first + count - 1:
            return self._matrix if count == self._frame.count else self._matrix[first : first + count]
        return self._matrix[np.ravel_multi_index(tuple(np.ogrid[where]), self._lengths).ravel()]

    def add(self, state: State, block: Block) -> None:
        order, rows = self._frame.kept + self._frame.reduced, self._rows(block.tile)
        sums = state[0].transpose(order)
        dtype = block.values.dtype.newbyteorder("=") if self._is_native else self._dtype
        values: NDArray[Any] = block.values.astype(dtype, copy=False).transpose(order).reshape(-1, rows.shape[0])
        if self._is_native:
            products = np.zeros((len(values), self.width))
            _native.add_products(
                np.ascontiguousarray(values), dtype.str[1:], np.require(rows.T, None, ["C", "A"]), products
            )
        else:
            products = np.asarray(values @ rows)
        sums += products.reshape(sums.shape)

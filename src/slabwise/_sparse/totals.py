"""Sums and means of a sparse matrix, which look only at its entries."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import numpy as np

from slabwise._arrays.read import allocate_zeros
from slabwise._base.casting import as_dtype
from slabwise._base.foreign import is_masked
from slabwise._base.operation import Operation
from slabwise._base.progress import reporting
from slabwise._base.shapes import Shape, steps_of
from slabwise._compute.reduce import Options, result_shape
from slabwise._sparse.matrix import Matrix
from slabwise._sparse.submatrix import Submatrix


def handles(name: str, dtype: np.dtype[Any], shape: Shape, axes: tuple[int, ...], options: Options) -> bool:
    """Whether `total` handles this call. Any other reduces the dense values, which also reports bad arguments."""
    if name not in ("sum", "mean") or options.where is not True or options.initial is not None:
        return False
    if options.dtype is not None and not (np.can_cast(dtype, given := as_dtype(options.dtype)) and given.kind in "fc"):
        return False
    if options.by is None:
        return True
    with suppress(ValueError, TypeError):
        by = np.asarray(options.by)
        is_fit = by.dtype.kind in "biu" and bool(axes) and by.shape == tuple(shape[axis] for axis in axes)
        return is_fit and not is_masked(options.by) and int(by.min()) >= -1 and 0 <= int(by.max()) < 2**31 - 1
    return False


def total(matrix: Matrix, cut: Submatrix, shape: Shape, name: str, axes: tuple[int, ...], options: Options) -> Any:
    """The sum or the mean of a View of this `shape`."""
    own, label, operation = matrix.dtype, matrix.info.label, Operation()
    dtype = getattr(np.ones(1, own), name)().dtype if options.dtype is None else as_dtype(options.dtype)
    wide = dtype if dtype.kind in "iu" else np.result_type(own, np.longdouble if own.itemsize >= 8 else np.float64)
    by = None if options.by is None else np.asarray(options.by).astype(np.int64).ravel()
    kept, width = [axis for axis in range(len(shape)) if axis not in axes], 1 if by is None else int(by.max()) + 1
    cells = math.prod(shape[axis] for axis in kept)
    skips = bool(options.skipna) and own.kind in "fc"

    size = cells * (width + (by is not None))  # an extra last group takes what `by` skips with -1
    totals, skipped = allocate_zeros((size,), wide, label), allocate_zeros((size if skips else 0,), np.int64, label)
    line_bytes = [math.prod(shape) * own.itemsize / len(each) for each in cut.wanted]
    with reporting(name, math.prod(shape) * own.itemsize) as report, np.errstate(all="ignore"):
        for piece in matrix.pieces(cut.wanted, operation):
            piece = piece.canonical(operation.settings.threads)

            def flat(along: Any, piece: Any = piece) -> Any:
                steps = zip(along, steps_of([shape[axis] for axis in along]), strict=True)
                terms = [piece.coordinates(at) * np.int64(n) for axis, n in steps if (at := cut.axes[axis]) is not None]
                return sum(terms[1:], terms[0]) if terms else np.zeros(len(piece.data), np.int64)

            places, values = flat(kept) if by is None else flat(kept) + cells * by[flat(axes)], piece.data.astype(wide)
            if skips:
                np.add.at(skipped, places[missing := np.isnan(values)], 1)
                values[missing] = 0
            np.add.at(totals, places, values)
            report(len(piece.slots) * line_bytes[piece.major])
        result: Any = totals[: cells * width].reshape(width, cells)
        if name == "mean":
            counts: Any = math.prod(shape) // cells if by is None else np.bincount(by + 1)[1:, None]
            result = result / (counts - skipped[: cells * width].reshape(width, cells) if skips else counts)
        result = result.astype(dtype)
    if by is None:
        return result.reshape(result_shape(shape, axes, options.keepdims))[()]
    place, sizes = min(axes), result_shape(shape, axes, options.keepdims)
    result = np.moveaxis(result.reshape(width, *(shape[axis] for axis in kept)), 0, place)
    return np.ascontiguousarray(result).reshape(*sizes[:place], width, *sizes[place + bool(options.keepdims) :])

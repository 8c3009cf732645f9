"""Arithmetic on shapes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from operator import length_hint
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadValueError

Shape: TypeAlias = tuple[int, ...]
MOST_AXES = 64  # NumPy's limit
OBJECT_BYTES = 64  # about what a short string takes in Python


def element_bytes(dtype: np.dtype[Any]) -> int:
    """For objects a guess, since the length of a string or ragged row is unknown until it is read."""
    return max(dtype.itemsize, 2**10 if dtype.hasobject else 1)


def weigh(block: NDArray[Any]) -> NDArray[np.int64]:
    """About how many bytes each element takes, with the strings and rows that it points to."""
    dtype, total = block.dtype, np.full(block.shape, block.dtype.itemsize, np.int64)
    if dtype.hasobject and dtype.names:
        for name in dtype.names:
            if dtype[name].hasobject:
                total += weigh(block[name]).sum(axis=tuple(range(block.ndim, block[name].ndim)))
    elif dtype.hasobject:
        items = block.ravel().tolist()
        are_rows = bool(items) and isinstance(items[0], np.ndarray)
        sizes = np.fromiter(map(_row_bytes if are_rows else length_hint, items), np.int64, len(items))
        total += sizes.reshape(block.shape) + OBJECT_BYTES
    return total


def _row_bytes(row: Any) -> int:
    row = np.asarray(row)
    return OBJECT_BYTES + int(weigh(row).sum() if row.dtype.hasobject else row.nbytes)


def check_broadcast(given: Shape, wanted: Shape, label: str) -> None:
    """By the rule for an assignment, which allows further leading axes of length 1."""
    rooms = ((1,) * len(given) + wanted)[len(wanted) :]
    if any(size not in (1, room) for size, room in zip(given, rooms, strict=True)):
        raise BadValueError(f"{label}: a value of shape {given} does not fit a slice of shape {wanted}.")


def steps_of(shape: Sequence[int], *, fortran: bool = False) -> Shape:
    """How many elements apart the neighbours along each axis are."""
    return tuple(math.prod(shape[:axis] if fortran else shape[axis + 1 :]) for axis in range(len(shape)))


def grid_of(shape: Shape, chunk_shape: Shape) -> Shape:
    return tuple(-(-size // side) for size, side in zip(shape, chunk_shape, strict=True))


def slab_shape(shape: Shape, most_elements: int, *, fortran: bool = False) -> Shape:
    """The largest block of at most that many elements which is one stretch of a contiguous array."""
    steps = steps_of([max(size, 1) for size in shape], fortran=fortran)
    return tuple(max(1, min(size, most_elements // step)) for size, step in zip(shape, steps, strict=True))


def slabs(shape: Shape, most_elements: int) -> Iterator[tuple[slice, ...]]:
    """Blocks of at most that many elements that cover a shape in C order."""
    if not all(shape):
        return
    whole, axis, fitting = tuple([slice(0, size) for size in shape]), len(shape) - 1, max(most_elements, 1)
    while axis >= 0 and shape[axis] <= fitting:
        fitting, axis = fitting // shape[axis], axis - 1
    if axis < 0:
        yield whole
        return
    for place in np.ndindex(shape[:axis]):
        before = [slice(at, at + 1) for at in place]
        for start in range(0, shape[axis], fitting):
            yield (*before, slice(start, min(start + fitting, shape[axis])), *whole[axis + 1 :])


def balanced_chunks(shape: Shape, most_elements: int) -> Shape:
    """Chunks that serve slices along every axis.

    With equal sides, a slice across a short axis would read most of the array. With sides in proportion to the axes,
    one across a long axis would read many times what it returns. These lie between.
    """
    pieces, sides = [1] * len(shape), list(shape)
    while math.prod(sides) > max(most_elements, 1):
        axis = max((axis for axis, side in enumerate(sides) if side > 1), key=lambda at: sides[at] / shape[at] ** 0.75)
        pieces[axis] += max(1, pieces[axis] // 8)
        sides[axis] = -(-shape[axis] // pieces[axis])
    return tuple(sides)

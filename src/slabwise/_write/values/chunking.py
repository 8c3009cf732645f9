"""The shape of a new array's chunks, and how a range falls on them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from slabwise._arrays.indices import as_slice
from slabwise._base.config import whole_number
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.shapes import Shape, balanced_chunks
from slabwise._codecs.encoding import LARGEST_CHUNK_BYTES
from slabwise._selection.tiles import Segments

_LEAST_BYTES, _MOST_INDEXED_BYTES, _WANTED_CHUNKS = 2**15, 2**20, 512


def at_least_one(shape: Shape) -> Shape:
    return tuple(max(size, 1) for size in shape)


def default_chunks(
    shape: Shape,
    item_bytes: int,
    *,
    usual_bytes: int | None = None,
    growing: int | None = None,
    least_rows: int = 1,
    blocks: Shape | None = None,
) -> Shape:
    """Chunks of about `usual_bytes`, or by default of a size that grows with the array.

    Along the axis `growing`, appends of the present length are expected, and at least `least_rows` rows in all. Values
    that come in `blocks` get chunks that divide those.
    """
    shape, item_bytes = at_least_one(shape), max(item_bytes, 1)
    if growing is not None:
        length = shape[growing]
        wanted = max(least_rows, _LEAST_BYTES // (math.prod(shape) // length * item_bytes))
        blocks = (blocks or shape) if length >= wanted and least_rows == 1 else None
        shape = (*shape[:growing], max(length, wanted), *shape[growing + 1 :])
    scaled_bytes = min(max(math.prod(shape) * item_bytes // _WANTED_CHUNKS, _LEAST_BYTES), _MOST_INDEXED_BYTES)
    most = (usual_bytes or scaled_bytes) // item_bytes
    if blocks is None or math.prod(blocks) * item_bytes < _LEAST_BYTES:
        return balanced_chunks(shape, most)
    return tuple(
        side if blocks[axis] == shape[axis] and axis != growing else _divisor_near(blocks[axis], side)
        for axis, side in enumerate(balanced_chunks(blocks, most))
    )


def _divisor_near(length: int, side: int) -> int:
    """A divisor of `length` that is close to `side`, or `side` itself if there is none."""
    fewest = max(length // (2 * side), 1)
    counts = range(fewest, min(4 * -(-length // side), fewest + 2**16))
    near = [length // count for count in counts if length % count == 0 and length // count <= 2 * side]
    return min(near, key=lambda each: abs(math.log(each / side)), default=1 if side <= 4 else side)


def checked_sides(given: Any, shape: Shape, what: str, label: str) -> Shape:
    if isinstance(given, str | bool) or not (np.iterable(given) or hasattr(given, "__index__")):
        raise BadTypeError(f"{label}: {what} must be a shape, not {given!r:.60}.")
    each = given if np.iterable(given) else [given]
    sides = tuple(whole_number(side, f"{label}: each side of the {what}", least=1) for side in each)
    if len(sides) != len(shape):
        raise BadValueError(f"{label}: the {what} {sides} do not match the shape {shape}.")
    return sides


def check_size(chunks: Shape, dtype: np.dtype[Any], label: str) -> None:
    if math.prod(chunks) * dtype.itemsize > LARGEST_CHUNK_BYTES:
        raise BadValueError(f"{label}: chunks of {chunks} exceed the limit of 1 GiB.")


def check_addressable(shape: Shape, dtype: np.dtype[Any], label: str) -> None:
    if math.prod(filter(None, shape)) * max(dtype.itemsize, 2) >= 2**63:
        raise BadValueError(f"{label}: a file cannot hold the shape {shape}.")


def covers(span: range, side: int, end: int | None) -> bool:
    """Whether a range covers every chunk that it touches. The last need only be covered up to `end`."""
    is_dense = len(span) == 1 or span.step == 1
    return side == 1 or (is_dense and span.start % side == 0 and ((stop := span[-1] + 1) % side == 0 or stop == end))


def by_chunk(indices: range, side: int, end: int | None = None) -> Iterator[tuple[int, slice, slice, bool]]:
    """For each chunk that a range touches: its number, the part of the range and of the chunk, and `covers`."""
    cut = Segments(0, indices, side)
    for start, stop in itertools.pairwise(map(cut.edge, range(cut.segments + 1))):
        span = indices[start:stop]
        number, first = divmod(span.start, side)
        in_chunk = as_slice(range(first, first + len(span) * span.step, span.step))
        yield number, slice(start, stop), in_chunk, covers(span, side, end)

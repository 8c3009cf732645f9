"""An assignment by lists and masks, as a change to each chunk that it touches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._base.shapes import Shape
from slabwise._selection.indexers import Points, Range
from slabwise._selection.selection import Selection
from slabwise._write.values.chunking import by_chunk
from slabwise._write.zarr.updates import Patch


class _ChunkPart(NamedTuple):
    """What one indexer takes of one chunk."""

    chunk: tuple[int, ...]  # along its axes
    in_chunk: tuple[Any, ...]
    in_values: Any


def patches_for(
    selection: Selection, block: NDArray[Any], sides: Shape, fields: list[str] | None
) -> Iterator[tuple[Shape, Patch]]:
    """`block` has an axis for each indexer. Where an index repeats, the last value stays, as in NumPy."""
    # All points are listed at once, so that no chunk changes twice.
    listed = next(selection.batches(max(selection.size, 1)))[1]
    places = sorted(range(len(listed)), key=lambda at: isinstance(listed[at], Range))  # NumPy puts points first
    listed, block = [listed[at] for at in places], block.transpose(places)
    axes = [axis for each in listed for axis in (each.axes if isinstance(each, Points) else [each.axis])]
    lists = sum(isinstance(each, Points) for each in listed)
    shares = [
        _of_points(each, sides, (-1,) + (1,) * (lists - at - 1)) if isinstance(each, Points) else _of_range(each, sides)
        for at, each in enumerate(listed)
    ]
    for parts in itertools.product(*shares):
        numbers = dict(zip(axes, (number for part in parts for number in part.chunk), strict=True))
        key, taken = tuple(index for part in parts for index in part.in_chunk), tuple(part.in_values for part in parts)
        yield (
            tuple(numbers[axis] for axis in range(len(axes))),
            Patch(partial(_assign, axes, key, fields, block, taken)),
        )


def _assign(
    axes: list[int], key: Any, fields: list[str] | None, block: NDArray[Any], taken: Any, chunk: NDArray[Any]
) -> None:
    for name in fields or ():
        chunk.transpose(axes)[name][key] = block[name][taken]
    if not fields:
        chunk.transpose(axes)[key] = block[taken]


def _of_range(indexer: Range, sides: Shape) -> list[_ChunkPart]:
    pieces = by_chunk(indexer.indices, sides[indexer.axis])
    return [_ChunkPart((number,), (in_chunk,), in_values) for number, in_values, in_chunk, _ in pieces]


def _of_points(points: Points, sides: Shape, shape: Shape) -> list[_ChunkPart]:
    """Group the points by chunk. Their indices get `shape`, so that they broadcast against other lists."""
    if not points.axes:
        return [_ChunkPart((), (), np.zeros(1, np.intp).reshape(shape))]
    numbers = np.array([column // sides[axis] for axis, column in zip(points.axes, points.columns, strict=True)])
    order = np.lexsort(numbers)
    starts = np.flatnonzero(np.diff(numbers[:, order]).any(axis=0)) + 1
    shares = []
    for taken in np.split(order, starts):
        taken = taken.reshape(shape)
        inside = tuple(column[taken] % sides[axis] for axis, column in zip(points.axes, points.columns, strict=True))
        shares.append(_ChunkPart(tuple(numbers[:, taken.flat[0]].tolist()), inside, taken))
    return shares

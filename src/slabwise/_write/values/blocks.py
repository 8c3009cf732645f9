"""Cutting the values of a write into blocks that fit the memory budget, whatever the target's format."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from slabwise._arrays.spill import block_bytes
from slabwise._base import config
from slabwise._base.shapes import OBJECT_BYTES, Shape, element_bytes, slab_shape
from slabwise._selection.tiles import Segments, by_weight, within
from slabwise._write.values.array import Values, Where

MOST_BLOCK_CHUNKS = 2**13
_MOST_BLOCK_BYTES, _MOST_STORED_BLOCK_BYTES = 2**23, 2**26
_SMALL_BYTES = 2**16
_LEAST_RUN_BYTES = 2**16  # of a write that is worth its system call
_WORST_REREADING = 1.5


def block_elements(values: Values, dtype: np.dtype[Any]) -> int:
    most_bytes = min(
        2 * config.current().buffer_bytes, _MOST_STORED_BLOCK_BYTES if values.stored else _MOST_BLOCK_BYTES
    )
    converted_bytes = 0 if values.dtype == dtype else 4 * _least_bytes(dtype)  # with the temporaries of the check
    least_bytes = max(values.dtype.itemsize, 1) + OBJECT_BYTES * values.vary_in_size
    return max(1, most_bytes // (least_bytes + converted_bytes))


def _least_bytes(dtype: np.dtype[Any]) -> int:
    return dtype.itemsize + OBJECT_BYTES * dtype.hasobject


def is_small(values: Values, dtype: np.dtype[Any]) -> bool:
    return values.stored is None and 0 < values.size * element_bytes(dtype) <= _SMALL_BYTES and _is_light(values)


def is_one_block(values: Values, dtype: np.dtype[Any]) -> bool:
    if is_small(values, dtype):
        return True
    return values.stored is None and 0 < values.size <= block_elements(values, dtype) and _is_light(values)


def _is_light(values: Values) -> bool:
    return not values.vary_in_size or values.size == 1 or values.weights(values.whole).sum() <= block_bytes()


def cuts_of(shape: Shape, sides: Shape) -> list[Segments]:
    return [Segments(axis, range(size), side) for axis, (size, side) in enumerate(zip(shape, sides, strict=True))]


def run_cuts(values: Values, dtype: np.dtype[Any]) -> list[Segments]:
    """For a contiguous target, which takes blocks in any order if their runs are long."""
    run = min(_LEAST_RUN_BYTES // max(dtype.itemsize, 1), block_elements(values, dtype) // 8)
    return cuts_of(values.shape, slab_shape(values.shape, run))


def slab_cuts(values: Values, most_elements: int) -> list[Segments]:
    """For a target that takes its blocks in C order. They end where the source's chunks do, if those fit."""
    slab = slab_shape(values.shape, most_elements)
    sides = (values.stored and values.stored.sides) or slab
    each = zip(slab, sides, values.shape, strict=True)
    return cuts_of(values.shape, tuple(n - n % side if side < n < size else n for n, side, size in each))


def slab_places(values: Values, most_elements: int) -> Iterator[Where]:
    """Blocks in C order, for a pass that has nowhere to set values aside."""
    return _places(values, slab_cuts(values, most_elements), [1] * len(values.shape), True) if values.size else iter(())


def block_places(
    values: Values,
    cuts: list[Segments],
    most_elements: int,
    folder: str,
    stack: ExitStack,
    *,
    splits_chunks: bool = True,
) -> tuple[Values, Iterator[Where]]:
    """The values to read from, perhaps set aside in `folder`, and blocks of whole target chunks that cover them.

    With `splits_chunks`, a block is only a part of a chunk whose strings or rows are too long.
    """
    together = _segments_per_block(cuts, values, most_elements)
    # Setting objects aside would take longer than decoding a chunk again.
    if values.stored and not values.vary_in_size and _rereading(cuts, together, values.stored.sides) > _WORST_REREADING:
        values = stack.enter_context(values.stored.set_aside(folder))
        together = _segments_per_block(cuts, values, most_elements)
    return values, _places(values, cuts, together, splits_chunks)


def _places(values: Values, cuts: list[Segments], together: list[int], splits_chunks: bool) -> Iterator[Where]:
    axes = list(zip(cuts, together, strict=True))
    for place in np.ndindex(*(-(-cut.segments // count) for cut, count in axes)):
        pairs = zip(place, axes, strict=True)
        where = tuple(slice(cut.edge(at * count), cut.edge((at + 1) * count)) for at, (cut, count) in pairs)
        if not values.vary_in_size:
            yield where
            continue
        own = list(map(Segments.part, cuts, where))
        for tile in list(by_weight(own, values.weights(where), block_bytes(), splits_chunks=splits_chunks)):
            yield within(where, tile)


def _segments_per_block(cuts: list[Segments], values: Values, most_elements: int) -> list[int]:
    """How many of the target's chunks a block spans on each axis: first enough for the source's, then long rows."""
    together = [1] * len(cuts)

    def grow(axis: int, wanted: int) -> None:
        others = math.prod(min(cut.count, cut.widest * together[cut.axis]) for cut in cuts if cut.axis != axis)
        together[axis] = max(
            together[axis], min(wanted, cuts[axis].segments, most_elements // (others * cuts[axis].widest))
        )

    if values.stored and values.stored.sides:
        for axis in reversed(range(len(cuts))):
            grow(axis, -(-values.stored.sides[axis] // cuts[axis].widest))
    for axis in reversed(range(len(cuts))):
        grow(axis, cuts[axis].segments)
    return together


def _rereading(cuts: list[Segments], together: list[int], sides: Shape | None) -> float:
    """About how many blocks would decode each of the source's chunks."""
    if sides is None:
        return 1
    times = 1.0
    for cut, count, side in zip(cuts, together, sides, strict=True):
        length = cut.widest * count  # each border between blocks that is none between chunks cuts one more chunk
        cuts_inside = (cut.count - 1) // length - (cut.count - 1) // math.lcm(length, side)
        times *= 1 + cuts_inside / -(-cut.count // side)
    return times

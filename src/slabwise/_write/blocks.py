"""Cutting the values of a write into blocks that fit the memory budget, whatever the target's format."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from slabwise import _config
from slabwise._selection.tiles import Segments
from slabwise._shapes import Shape, element_bytes
from slabwise._write.values import Values, Where

MOST_BLOCK_CHUNKS = 2**13
_MOST_BLOCK_BYTES, _MOST_STORED_BLOCK_BYTES = 2**23, 2**26
_SMALL_BYTES = 2**16
_WORST_REREADING = 1.5


def block_elements(values: Values, dtype: np.dtype[Any]) -> int:
    most_bytes = min(
        2 * _config.current().buffer_bytes, _MOST_STORED_BLOCK_BYTES if values.stored else _MOST_BLOCK_BYTES
    )
    converted_bytes = 0 if values.dtype == dtype else 4 * element_bytes(dtype)  # with the temporaries of the check
    return max(1, most_bytes // (element_bytes(values.dtype) + converted_bytes))


def is_small(values: Values, dtype: np.dtype[Any]) -> bool:
    return values.stored is None and 0 < values.size * element_bytes(dtype) <= _SMALL_BYTES


def is_one_block(values: Values, dtype: np.dtype[Any]) -> bool:
    return is_small(values, dtype) or (values.stored is None and 0 < values.size <= block_elements(values, dtype))


def block_places(
    values: Values, cuts: list[Segments], most_elements: int, folder: str, stack: ExitStack
) -> tuple[Values, Iterator[Where]]:
    """The values to read from, perhaps set aside in `folder`, and blocks of whole target chunks that cover them."""
    together = _segments_per_block(cuts, values, most_elements)
    if values.stored and _rereading(cuts, together, values.stored.sides) > _WORST_REREADING:
        values = stack.enter_context(values.stored.set_aside(folder))
        together = _segments_per_block(cuts, values, most_elements)
    axes = list(zip(cuts, together, strict=True))

    def block_at(place: Shape) -> Where:
        pairs = zip(place, axes, strict=True)
        return tuple(slice(cut.edge(at * count), cut.edge((at + 1) * count)) for at, (cut, count) in pairs)

    return values, map(block_at, np.ndindex(*(-(-cut.segments // count) for cut, count in axes)))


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

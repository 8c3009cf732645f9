"""Which samples share compressed chunks, for `shuffle="chunks"`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slabwise._api.view import View
from slabwise._arrays.array import Array
from slabwise._arrays.joined import Run
from slabwise._base.shapes import Shape
from slabwise._formats.info import Parts
from slabwise._loader.shuffle import Chunking, UnevenChunking
from slabwise._loader.windows import Windows
from slabwise._selection.indexers import Column
from slabwise._selection.tiles import Segments

WINDOW_BYTES = 2**27  # half the default cache; the order must not depend on the settings
_LEAST_WINDOW_CHUNKS, _MOST_WINDOW_CHUNKS = 8, 1024
_OVERLAPS = 4  # a group is this many times its overlap with the next


class _Even(NamedTuple):
    rows: int
    first: int  # the first sample that starts a group

    def numbers(self, places: Column) -> Column:
        return (places - self.first) // self.rows + 1


class Uneven(NamedTuple):
    starts: Column  # from 0

    def numbers(self, places: Column) -> Column:
        return self.starts.searchsorted(places, "right")


class Numbered(NamedTuple):
    groups: Column  # of each sample

    def numbers(self, places: Column) -> Column:
        return self.groups[places]


class Groups(NamedTuple):
    grid: Shape
    cuts: Sequence[_Even | Uneven | Numbered]  # along each axis of the grid
    samples: int  # in a usual group
    decoded_bytes: int


def groups_of(windows: Windows) -> Groups | None:
    view = windows._data
    if not isinstance(view, View):
        return None
    selection, array = view._selection, view._tracker.current()
    if not array.info.filters or not array.info.chunked:
        return None
    cuts: list[_Even | Uneven] = []
    samples, spans = 1, selection.ranges
    chunks = [Segments(0, span, side).segments if span else 1 for span, side in zip(spans, array.sides, strict=True)]
    for axis, count, side, stride in zip(selection.axes, windows._grid, windows._sides, windows._strides, strict=False):
        if axis is None:
            return None
        step, chunk = abs(spans[axis].step), array.sides[axis]
        shared = -(-max(side - stride, 0) * step // chunk)
        together = max(_OVERLAPS * shared, 1)
        rows = max(together * chunk // (stride * step), 1)
        starts = spans[axis][::stride][:count]
        cuts.append(_cut(array, axis, starts, together, rows, is_even=windows._are_rows))
        samples, chunks[axis] = samples * rows, max(together + shared, -(-((side - 1) * step + 1) // chunk))
    decoded_bytes = math.prod(chunks) * math.prod(array.sides) * array.dtype.itemsize
    return Groups(windows._grid, cuts, samples, decoded_bytes) if samples > 1 else None


def _cut(array: Array, axis: int, starts: range, together: int, rows: int, *, is_even: bool) -> _Even | Uneven:
    """`starts` has the first index of each sample along this axis of the array."""
    side, step, storage = together * array.sides[axis], abs(starts.step), array.info.storage
    run = storage.parts if isinstance(storage, Parts) and isinstance(storage.parts, Run) else None
    ends = run.starts if run is not None and run.axis == axis else np.array([0, array.info.shape[axis]])
    if rows == 1 or (len(ends) == 2 and (is_even or side % step == 0)):
        used = starts.start % side if starts.step > 0 else side - 1 - starts.start % side
        return _Even(rows, -(used // step) % rows)
    counts = -(-np.diff(ends) // side)  # each part's chunks count from its own start
    borders = (ends[:-1] - (counts.cumsum() - counts) * side).repeat(counts) + np.arange(counts.sum()) * side
    firsts = -((starts.start - borders) // step) if starts.step > 0 else (starts.start - borders) // step + 1
    return Uneven(np.array(sorted({0, *firsts[(firsts > 0) & (firsts < len(starts))].tolist()}), np.int64))


def chunking_for(sources: Sequence[Groups | None], indices: Column | None) -> Chunking | None:
    """Shuffle by the chunks of the field that costs most to decode. None if no samples share chunks."""
    found = [groups for groups in sources if groups]
    if not found:
        return None
    grid, cuts, samples, _ = max(found, key=lambda groups: groups.decoded_bytes / groups.samples)
    fitting = WINDOW_BYTES // max(1, sum(each.decoded_bytes * samples // each.samples for each in found))
    window_chunks = min(max(fitting // 8 * 8, _LEAST_WINDOW_CHUNKS), _MOST_WINDOW_CHUNKS)
    if indices is None and len(cuts) == 1:
        if isinstance(cut := cuts[0], _Even):
            return Chunking(*cut, window_chunks)
        if isinstance(cut, Numbered) and (cut.groups[1:] >= cut.groups[:-1]).all():
            cut = Uneven(np.flatnonzero(np.diff(cut.groups, prepend=-1)))
        if isinstance(cut, Uneven):
            return UnevenChunking.of(np.append(cut.starts, grid[0]), None, window_chunks)
    places = np.unravel_index(np.arange(math.prod(grid)) if indices is None else indices, grid)
    numbers = np.ravel_multi_index([cut.numbers(at) for cut, at in zip(cuts, places, strict=True)], np.add(grid, 2))
    order = np.argsort(numbers, kind="stable")
    borders = np.flatnonzero(np.diff(numbers[order], prepend=-1, append=-1))
    return UnevenChunking.of(borders, order, window_chunks)

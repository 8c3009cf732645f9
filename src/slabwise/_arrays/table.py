"""Which parts of a composite a selection touches."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slabwise._arrays.gaps import gaps
from slabwise._base.shapes import Shape
from slabwise._formats.info import Part
from slabwise._selection.indexers import Column, Listed, Points, Range
from slabwise._selection.overlap import overlap

Box = tuple[range, ...]


class Share(NamedTuple):
    """The indices of one indexer that lie inside one box."""

    where: slice | Column  # their positions along the indexer
    within: Listed  # the same indices, counted from the start of the box and in its steps


class Table:
    """An index of boxes, sorted along one axis. The gaps between the parts are numbered first, then the parts."""

    def __init__(self, shape: Shape, parts: Sequence[Part]) -> None:
        covering = [part.box for part in parts if not part.is_partial]
        self._sort([part.box for part in parts], len(shape))
        is_apart = bool((self._starts[1:] > self._reach[:-1]).all())
        self.gaps: list[Box] = []
        if not is_apart or _volume(covering) != math.prod(shape):
            slices = gaps(shape, [tuple(slice(side[0], side[-1] + 1, side.step) for side in box) for box in covering])
            self.gaps = [tuple(range(size)[at] for size, at in zip(shape, gap, strict=True)) for gap in slices]
            self._sort([*self.gaps, *(part.box for part in parts)], len(shape))
        # Whether the order of reading matters, other than for the gaps, which come first.
        self.has_overlaps = not is_apart and (
            len(covering) < len(parts) or _volume(covering) + _volume(self.gaps) != math.prod(shape)
        )

    @classmethod
    def end_to_end(cls, shape: Shape, axis: int, starts: Column) -> Table:
        """For parts that lie end to end from `starts`. There may be very many, so boxes are made on demand."""
        ends = np.zeros((len(starts) - 1, len(shape), 2), np.int64)
        ends[..., 1] = np.array(shape) - 1
        ends[:, axis, 0], ends[:, axis, 1] = starts[:-1], starts[1:] - 1
        table = cls.__new__(cls)
        table.gaps, table.has_overlaps = [], False
        table.box = lambda number: tuple(range(first, last + 1) for first, last in ends[number].tolist())
        table._index(ends)
        return table

    def _sort(self, boxes: list[Box], rank: int) -> None:
        self.box: Callable[[int], Box] = boxes.__getitem__
        ends = np.array([end for box in boxes for side in box for end in (side[0], side[-1])], np.int64)
        self._index(ends.reshape(len(boxes), rank, 2) if rank else np.zeros((len(boxes), 1, 2), np.int64))

    def _index(self, ends: Column) -> None:
        """`ends` has the first and the last index of each box along each axis."""
        self._ends = ends
        starts = self._ends[..., 0].T
        self._axis = max(range(len(starts)), key=lambda axis: np.count_nonzero(np.diff(np.sort(starts[axis]))))
        self._order = np.argsort(starts[self._axis], kind="stable")
        self._starts = starts[self._axis][self._order]
        self._reach = np.maximum.accumulate(self._ends[self._order, self._axis, 1])

    def touched(self, listed: Sequence[Listed]) -> Iterator[tuple[int, list[Share]]]:
        """The numbers of the boxes that a selection touches, in order, each with its share of every indexer."""
        bounds = np.zeros((self._ends.shape[1], 2), np.int64)
        for each in listed:
            if isinstance(each, Range):
                bounds[each.axis] = sorted((each.indices[0], each.indices[-1]))
            else:
                bounds[list(each.axes)] = [(column.min(), column.max()) for column in each.columns]
        low, high = bounds[self._axis]
        near = self._order[self._reach.searchsorted(low) : self._starts.searchsorted(high, "right")]
        near = near[((self._ends[near, :, 0] <= bounds[:, 1]) & (self._ends[near, :, 1] >= bounds[:, 0])).all(axis=1)]
        finders = [each if isinstance(each, Range) else SortedPoints(each, self._axis) for each in listed]
        near = near[(self._ends[near, :, 0] <= self._ends[near, :, 1]).all(axis=1)]  # a part may be empty
        for number in np.sort(near).tolist():
            if (shares := shares_of(finders, self.box(number))) is not None:
                yield number, shares


class SortedPoints:
    """Points sorted along one axis, so that bisection finds those inside a box."""

    def __init__(self, points: Points, axis: int) -> None:
        self._points, self._axis = points, axis if axis in points.axes else points.axes[0]
        column = points.columns[points.axes.index(self._axis)]
        self._order = np.argsort(column, kind="stable")
        self._sorted = column[self._order]

    def share(self, box: Box) -> Share | None:
        side, (axes, columns) = box[self._axis], self._points
        found = np.sort(self._order[slice(*self._sorted.searchsorted([side.start, side.stop]))])
        for axis, column in zip(axes, columns, strict=True):
            side, at = box[axis], column[found]
            found = found[(at >= side.start) & (at < side.stop) & ((at - side.start) % side.step == 0)]
        if not len(found):
            return None
        places = [
            (column[found] - box[axis].start) // box[axis].step for axis, column in zip(axes, columns, strict=True)
        ]
        is_run = found[-1] - found[0] < len(found)
        return Share(slice(int(found[0]), int(found[-1]) + 1) if is_run else found, Points(axes, tuple(places)))


def shares_of(finders: Sequence[Range | SortedPoints], box: Box) -> list[Share] | None:
    """The box's share of each indexer, or None if it holds nothing of the selection."""
    shares = []
    for each in finders:
        if isinstance(each, Range):
            where, places = overlap(each.indices, box[each.axis])
            share = Share(where, Range(each.axis, places)) if places else None
        else:
            share = each.share(box)
        if share is None:
            return None
        shares.append(share)
    return shares


def _volume(boxes: Sequence[Box]) -> int:
    return sum(math.prod(map(len, box)) for box in boxes)

"""Which elements of an array a result holds, and in what arrangement."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from slabwise._base.errors import BadIndexError
from slabwise._base.shapes import Shape
from slabwise._selection.indexers import Indexer, Listed, Range
from slabwise._selection.parts import Part, narrow, split_key

Where: TypeAlias = tuple[slice, ...]
Result = TypeVar("Result", bound=Any)  # an array, or a Region


def shape_of(where: Where) -> Shape:
    return tuple([part.stop - part.start for part in where])


def size_of(where: Where) -> int:
    return math.prod(shape_of(where))


class Selection(NamedTuple):
    """The result is the product of the indexers, in their order, given this shape. Each source axis is in one indexer.

    A selection made of ranges alone has `axes`, and can be sliced and transposed further.
    """

    indexers: tuple[Indexer, ...]
    shape: Shape
    axes: tuple[int | None, ...] = ()  # for each axis of the result, the source's; None for one that None added
    scalar: bool = False  # NumPy would give an element, not an array

    @classmethod
    def everything(cls, shape: Shape) -> Selection:
        axes = tuple(range(len(shape)))
        return cls(tuple(map(Range, axes, map(range, shape))), shape, axes)

    @classmethod
    def of(cls, indexers: Sequence[Indexer]) -> Selection:
        """With one axis for each indexer."""
        axes = [each.axis if isinstance(each, Range) else None for each in indexers]
        return cls(tuple(indexers), tuple([each.length for each in indexers]), tuple(axes))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_ranges(self) -> bool:
        return set(map(type, self.indexers)) <= {Range}

    @property
    def ranges(self) -> list[range]:
        """By source axis."""
        return [each.indices for each in sorted([each for each in self.indexers if isinstance(each, Range)])]

    def select(self, key: Any, label: str) -> Selection:
        return self.select_parts(split_key(key, len(self.shape), label), label)

    def select_parts(self, parts: Sequence[Part], label: str = "") -> Selection:
        """The parts must take every axis."""
        ranges, own = self.ranges, enumerate(zip(self.axes, self.shape, strict=True))
        kept: list[tuple[int | None, int]] = []
        for part in parts:
            if isinstance(part, np.ndarray):
                raise BadIndexError(
                    f"{label}: a View takes integers, slices, ... and None. To read lists and masks, index the Dataset."
                )
            if part is None:
                kept.append((None, 1))
            elif isinstance(part, int | slice):
                place, (axis, size) = next(own)
                taken = narrow(range(size) if axis is None else ranges[axis], part, place, label)
                if axis is not None:
                    ranges[axis] = taken
                if isinstance(part, slice):
                    kept.append((axis, len(taken)))
        return _arranged(ranges, kept)

    def transpose(self, order: Sequence[int]) -> Selection:
        """`order` is a permutation of the result's axes."""
        return _arranged(self.ranges, [(self.axes[place], self.shape[place]) for place in order])

    def by_indexer(self, result: Result) -> Result:
        """A view of the result with one axis for each indexer."""
        lengths = tuple([each.length for each in self.indexers])
        return result if result.shape == lengths else cast(Result, result.reshape(lengths, copy=False))

    def in_result(self, by_indexer: Where) -> Where:
        """Turn slices of the indexers into slices of the result."""
        slices = {each.axis: at for each, at in zip(self.indexers, by_indexer, strict=True) if isinstance(each, Range)}
        return tuple(slice(0, 1) if axis is None else slices[axis] for axis in self.axes)

    def batches(self, most_points: int) -> Iterator[tuple[Where, list[Listed]]]:
        """Parts whose points are listed, at most that many for each indexer, with their places along the indexers."""
        return self._batches((), [], most_points)

    def _batches(self, where: Where, listed: list[Listed], most_points: int) -> Iterator[tuple[Where, list[Listed]]]:
        for indexer in self.indexers[len(listed) :]:
            if isinstance(indexer, Range):
                where, listed = (*where, slice(0, indexer.length)), [*listed, indexer]
                continue
            start = 0
            for points in indexer.batches(most_points):
                yield from self._batches((*where, slice(start, start + points.length)), [*listed, points], most_points)
                start += points.length
            return
        yield where, listed


def _arranged(ranges: list[range], kept: list[tuple[int | None, int]]) -> Selection:
    """`kept` has the source's axis and the length of each axis of the result. The other ranges hold one index."""
    axes, shape = zip(*kept, strict=True) if kept else ((), ())
    order = [axis for axis in range(len(ranges)) if axis not in axes] + [axis for axis in axes if axis is not None]
    return Selection(tuple([Range(axis, ranges[axis]) for axis in order]), shape, axes)

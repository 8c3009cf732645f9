"""A selection to reduce, with its axes in the order of storage, and the ways to cut it."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.grain import grain_of
from slabwise._arrays.read import allocate
from slabwise._base.shapes import Shape
from slabwise._compute.operands import InFile
from slabwise._selection.indexers import Range
from slabwise._selection.selection import Selection, Where, shape_of
from slabwise._selection.tiles import Segments, tiles, within


def as_ranges(tile: Where) -> list[Range]:
    return [Range(axis, range(at.start, at.stop)) for axis, at in enumerate(tile)]


def broadcast_part(values: NDArray[Any], tile: Where) -> NDArray[Any]:
    """A tile of an array that is broadcast, so that axes of length 1 stay as they are."""
    return values[tuple([slice(None) if size == 1 else at for size, at in zip(values.shape, tile, strict=True)])]


class Frame:
    """A selection transposed to storage order, with an extra axis `new_axis` of length 1 that counts as reduced.

    Results have their groups, quantiles or bins along that axis.
    """

    def __init__(self, array: Array, selection: Selection, axes: tuple[int, ...]) -> None:
        self.array, self.label, self.axes, self._given_shape = array, array.info.label, axes, selection.shape
        sign, stored = -1 if array.info.fortran else 1, selection.axes
        order = sorted(range(len(stored)), key=lambda at: -math.inf if (axis := stored[at]) is None else sign * axis)
        self.new_axis = next((place for place, axis in enumerate(order) if axis in axes), 0)
        self.order = (*order[: self.new_axis], len(order), *order[self.new_axis :])
        self.kept = tuple(at for at, axis in enumerate(self.order) if axis not in axes and at != self.new_axis)
        self.reduced = tuple(at for at in range(len(self.order)) if at not in self.kept)
        self.source, self.grain = self.operand(array, selection), grain_of(array)
        self.count = math.prod(self.shape[at] for at in self.reduced)  # of elements for each result

    @property
    def shape(self) -> Shape:
        return self.source.shape

    @property
    def whole(self) -> Where:
        return tuple(slice(0, size) for size in self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.array.dtype.itemsize

    def part(self, tile: Where) -> Frame:
        """The Frame of a tile that spans all the reduced axes."""
        part = copy.copy(self)
        part.source = InFile(self.array, self.source.selection.select_parts(tile))
        return part

    def operand(self, array: Array, selection: Selection) -> InFile:
        """Give the Frame's axes to a selection that broadcasts to the reduced one."""
        added = (None,) * (len(self._given_shape) - len(selection.shape))
        padded = selection.select_parts((*added, *[slice(None)] * len(selection.shape), None))
        return InFile(array, padded.transpose(self.order))

    def arranged(self, values: NDArray[Any]) -> NDArray[Any]:
        """As `operand`, for an array in memory."""
        return values.reshape((1,) * (len(self._given_shape) - values.ndim) + values.shape + (1,)).transpose(self.order)

    def result(self, dtype: np.dtype[Any], width: int = 1, place: int = 0) -> tuple[NDArray[Any], NDArray[Any]]:
        """Allocate a result, with the new axis at `place` among the kept ones. Also gives it with the Frame's axes."""
        shape = [size for axis, size in enumerate(self._given_shape) if axis not in self.axes]
        result = allocate((*shape[:place], width, *shape[place:]), dtype, self.label)
        return result, np.expand_dims(np.moveaxis(result, place, -1), self.axes).transpose(self.order)

    def in_result(self, tile: Where, origin: Where | None = None) -> Where:
        """Where the results of a tile lie among all, or among those of a larger tile."""
        starts = [at.start for at in origin or self.whole]
        return tuple(
            slice(at.start - start, at.stop - start) if axis in self.kept else slice(None)
            for axis, (at, start) in enumerate(zip(tile, starts, strict=True))
        )

    def results_shape(self, tile: Where, width: int) -> Shape:
        return tuple(
            size if axis in self.kept else width if axis == self.new_axis else 1
            for axis, size in enumerate(shape_of(tile))
        )

    def segments(self, tile: Where, axes: Collection[int]) -> list[Segments]:
        stored, ranges = self.source.selection.axes, self.source.selection.ranges
        return [
            Segments(at, range(1), 1)
            if (axis := stored[at]) is None
            else Segments(at, ranges[axis][tile[at]], self.grain[axis])
            for at in axes
        ]

    def in_grain(self, axes: Collection[int]) -> int:
        """The most elements that one grain has along these axes."""
        return math.prod(cut.widest for cut in self.segments(self.whole, axes))

    def cut(self, tile: Where, axes: Collection[int], most_elements: int, *, exact: bool = False) -> Iterator[Where]:
        """Parts with at most that many elements along these axes. Unless `exact`, none is smaller than a grain."""
        cuts = self.segments(tile, axes)
        most = max(most_elements, 1 if exact else math.prod(cut.widest for cut in cuts))
        for part in tiles(cuts, most, fortran=False):
            parts = dict(zip(axes, part, strict=True))
            yield within(tile, tuple(parts.get(axis, slice(0, size)) for axis, size in enumerate(shape_of(tile))))

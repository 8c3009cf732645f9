"""The arrays that a calculation takes, each broadcast to its shape."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.indices import as_slice, axes_of, indices_at
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._selection.indexers import Column, Listed, Points, Range
from slabwise._selection.overlap import at_places
from slabwise._selection.selection import Selection


class Operand(ABC):
    shape: Shape
    dtype: np.dtype[Any]

    @abstractmethod
    def take(self, tile: Sequence[Listed], operation: Operation) -> NDArray[Any]:
        """Its values in a tile, whose indexers cover every axis of the calculation. They must not be changed.

        The result has an axis for each indexer, which has length 1 where the operand is broadcast.
        """


class InMemory(Operand):
    def __init__(self, values: NDArray[Any]) -> None:
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def take(self, tile: Sequence[Listed], operation: Operation | None = None) -> NDArray[Any]:
        order = [axis for each in tile for axis in axes_of(each)]
        values = self.values.reshape((1,) * (len(order) - len(self.shape)) + self.shape)
        lengths, spans = values.shape, {each.axis: each.indices for each in tile if isinstance(each, Range)}
        key: Any = [
            as_slice(spans[axis]) if axis in spans and n != 1 else slice(None) for axis, n in enumerate(lengths)
        ]
        values = values[(*key, ...)].transpose(order)
        for place, each in enumerate(tile):
            if isinstance(each, Points):
                key = [at if lengths[axis] != 1 else np.zeros(1, np.intp) for axis, at in zip(*each, strict=True)]
                values = values[(*[slice(None)] * place, *key)]
        return values


class InFile(Operand):
    """A selection of ranges of any Array."""

    def __init__(self, array: Array, selection: Selection) -> None:
        self.array, self.selection, self.shape, self.dtype = array, selection, selection.shape, array.dtype
        self._ranges = selection.ranges

    @property
    def sides(self) -> Shape:
        """The shape of a chunk along the axes of the selection."""
        sides, ranges = self.array.sides, self._ranges
        along = (1 if axis is None else -(-sides[axis] // abs(ranges[axis].step)) for axis in self.selection.axes)
        return tuple(max(min(side, size), 1) for side, size in zip(along, self.shape, strict=True))

    def selected(self, tile: Sequence[Listed]) -> tuple[Selection, Shape]:
        """What a tile needs of the array, and the shape that `take` gives it."""
        ranges, skipped = self._ranges, sum(len(axes_of(each)) for each in tile) - len(self.shape)
        own = zip(self.selection.axes, self.shape, strict=True)
        theirs = {ours: axis for ours, (axis, size) in enumerate(own, skipped) if axis is not None and size != 1}
        moving: list[Listed] = []
        for each in tile:
            if isinstance(each, Range) and each.axis in theirs:
                moving.append(Range(theirs[each.axis], at_places(ranges[theirs[each.axis]], each.indices)))
            elif isinstance(each, Points) and not theirs.keys().isdisjoint(each.axes):
                columns: dict[int, Column] = {
                    theirs[axis]: at for axis, at in zip(*each, strict=True) if axis in theirs
                }
                at_source = (indices_at(ranges[axis], at) for axis, at in columns.items())
                moving.append(Points(tuple(columns), tuple(at_source)))
        fixed = [Range(axis, indices) for axis, indices in enumerate(ranges) if axis not in theirs.values()]
        shape = tuple(1 if theirs.keys().isdisjoint(axes_of(each)) else each.length for each in tile)
        return Selection.of(fixed + moving), shape

    def take(self, tile: Sequence[Listed], operation: Operation) -> NDArray[Any]:
        selection, shape = self.selected(tile)
        self.array.read(selection, block := np.empty(selection.shape, self.dtype), operation)
        return block.reshape(shape)

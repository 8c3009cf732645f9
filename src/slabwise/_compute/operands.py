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
from slabwise._selection.indexers import Listed, Points, Range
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
        self._ranges = ranges = selection.ranges
        own = enumerate(zip(selection.axes, self.shape, strict=True), -len(self.shape))
        # The array's axes that are not broadcast, by a tile's axes. Those count from the end, as in broadcasting.
        self._moving = {ours: axis for ours, (axis, size) in own if axis is not None and size != 1}
        self._fixed = [Range(axis, each) for axis, each in enumerate(ranges) if axis not in self._moving.values()]

    @property
    def sides(self) -> Shape:
        """The shape of a chunk along the axes of the selection."""
        sides, ranges = self.array.sides, self._ranges
        along = (1 if axis is None else -(-sides[axis] // abs(ranges[axis].step)) for axis in self.selection.axes)
        return tuple(max(min(side, size), 1) for side, size in zip(along, self.shape, strict=True))

    def selected(self, tile: Sequence[Listed]) -> tuple[Selection, Shape]:
        """What a tile needs of the array, and the shape that `take` gives it."""
        ranges, ndim = self._ranges, sum([len(axes_of(each)) for each in tile])
        indexers: list[Listed] = [*self._fixed]
        shape = [1] * len(tile)
        for place, each in enumerate(tile):
            if isinstance(each, Range):
                if (axis := self._moving.get(each.axis - ndim)) is None:
                    continue
                indexers.append(Range(axis, at_places(ranges[axis], each.indices)))
            else:
                theirs = (self._moving.get(axis - ndim) for axis in each.axes)
                columns = {axis: at for axis, at in zip(theirs, each.columns, strict=True) if axis is not None}
                if not columns:
                    continue
                indexers.append(Points(tuple(columns), tuple(indices_at(ranges[n], at) for n, at in columns.items())))
            shape[place] = each.length
        return Selection.of(indexers), tuple(shape)

    def take(self, tile: Sequence[Listed], operation: Operation) -> NDArray[Any]:
        selection, shape = self.selected(tile)
        self.array.read(selection, block := np.empty(selection.shape, self.dtype), operation)
        return block.reshape(shape)

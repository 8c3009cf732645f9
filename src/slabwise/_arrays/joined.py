"""Arrays that lie end to end along one axis, as `concat` and `stack` make them."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Hashable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._arrays.boxes import Boxes
from slabwise._arrays.composite import PARTS_AT_ONCE, CompositeArray
from slabwise._arrays.end_to_end import Chunk, EndToEnd, read_in_core
from slabwise._arrays.read import Read
from slabwise._arrays.table import Table
from slabwise._base.errors import Error
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._formats.info import ArrayInfo, Part, PartsOnDemand, Placement
from slabwise._selection.indexers import Column, Range
from slabwise._selection.selection import Selection


class Run(EndToEnd, PartsOnDemand):
    """Parts that are selections of any arrays."""

    is_cast: bool  # a part may have another type, and not only another byte order

    @abstractmethod
    def open(self, number: int) -> Array:
        """The array that holds a part. It raises if that is no longer what was joined."""

    @abstractmethod
    def selection(self, number: int) -> Selection:
        """Of that array, with the shape of the part."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    def part(self, number: int) -> Part:
        box = list(map(range, self.shape))
        box[self.axis] = range(*self.starts[number : number + 2].tolist())
        return Part(tuple(box), number, partial(self._place, number, tuple(box)))

    def _place(self, number: int, box: tuple[range, ...], source: ArrayInfo) -> Placement:
        selection = self.selection(number)
        ranges, ours = selection.ranges, [axis for axis in range(len(box)) if not self.is_stack or axis != self.axis]
        pairs = zip(ours, selection.axes, strict=True)
        axes = {axis: Range(theirs, ranges[theirs]) for axis, theirs in pairs if theirs is not None}
        return Placement(box, axes, [Range(*each) for each in enumerate(ranges) if each[0] not in selection.axes])


class JoinedArray(CompositeArray):
    """Ranges are cut at the borders of the parts for all of those at once. Points take a composite's way."""

    @cached_property
    def run(self) -> Run:
        assert isinstance(self._parts.parts, Run)
        return self._parts.parts

    @cached_property
    def _table(self) -> Table:
        return Table.end_to_end(self.info.shape, self.run.axis, self.run.starts)

    @cached_property
    def chunk_shape(self) -> Shape | None:
        return self.info.chunk_shape if self.info.chunked else None

    def _open(self, name: Any) -> Array:
        return self.run.open(name)

    def _blamed(self, error: Error) -> Error:
        return error

    def casts_to(self, dtype: np.dtype[Any]) -> bool:
        """Parts are cast straight to the result, which must not skip a rounding to the array's own dtype."""
        return dtype == self.dtype or (not self.run.is_cast and _native.can_cast(self.dtype.str, dtype.str))

    def read(self, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
        if selection.is_ranges:
            self.read_boxes(Boxes.of(selection, np.zeros((1, len(self.info.shape)), np.int64), out[None]), operation)
        else:
            super().read(selection, out, operation)

    def read_boxes(self, boxes: Boxes, operation: Operation) -> None:
        run, chunk = self.run, None
        if self.info.filters:
            sides = tuple(side for axis, side in enumerate(self.sides) if not run.is_stack or axis != run.axis)
            chunk = Chunk(sides, math.prod(sides) * self.dtype.itemsize)
        shares = read_in_core(run, boxes, self._one_deeper(operation), chunk)
        boxes, steps, slots, numbers, places, table, left, operation = shares
        for first in range(0, len(left), PARTS_AT_ONCE):
            operation.check()
            some = left[first : first + PARTS_AT_ONCE]
            sources = self._sources_of(numbers[some].tolist(), operation)
            found = zip(slots[some].tolist(), numbers[some].tolist(), places[some].tolist(), table[some], strict=True)
            self._fill([self._read_of(sources, boxes, steps, *each) for each in found], operation)

    def _read_of(
        self,
        sources: dict[Hashable, Array],
        boxes: Boxes,
        steps: Shape,
        slot: int,
        number: int,
        place: int,
        row: Column,
    ) -> Read:
        corner, counts = row[2:].reshape(2, -1).tolist()
        along = place if self.run.is_stack else slice(place, place + counts[self.run.axis])
        key: Any = (slot, *[slice(None)] * self.run.axis, along, ...)
        sides = zip(corner, steps, counts, strict=True)
        parts = [slice(at, at + n * step if at + n * step >= 0 else None, step) for at, step, n in sides]
        selection = self.run.selection(number).select_parts(parts)
        sources[number].begin(selection.size)
        return Read(sources[number], selection, boxes.out[key])

"""A composite whose parts lie end to end.

Boxes are cut at the borders of all parts at once, in NumPy, and the core reads the pieces as one batch. This spares the
work in Python that a general virtual dataset does for each part.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.boxes import Boxes, Reader
from slabwise._arrays.chunked import raise_first
from slabwise._arrays.composite import CompositeArray, Touched
from slabwise._arrays.decoding import refuse_to_decode
from slabwise._arrays.table import Share, Table
from slabwise._base.cached import cached_property
from slabwise._base.errors import Error
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._selection.indexers import Column, Range
from slabwise._selection.selection import Selection
from slabwise._stores.recent import Recent

MOST_OPEN, _LAYOUTS_AT_ONCE = 4096, 2048


class EndToEnd(ABC):
    """Part n covers `starts[n]` up to `starts[n + 1]` along `axis`. With `is_stack`, the parts lack that axis."""

    shape: Shape
    axis: int
    is_stack: bool
    starts: Column
    _layouts: Recent[_native.Layout]  # by part, for those that the core can read by itself

    @abstractmethod
    def reader(self) -> Reader | None: ...

    @abstractmethod
    def _find(self, numbers: list[int], operation: Operation) -> list[_native.Layout | None]:
        """Have the core open these parts. None stands for one that it cannot read by itself."""

    def layouts(self, numbers: list[int], operation: Operation) -> list[_native.Layout | None]:
        layouts = list(map(self._layouts.get, numbers))
        if places := [place for place, layout in enumerate(layouts) if layout is None]:
            for place, layout in zip(places, self._find([numbers[at] for at in places], operation), strict=True):
                layouts[place] = layout and self._layouts.put(numbers[place], layout)
        return layouts

    def changed(self, numbers: list[int]) -> list[int]:
        """The parts among these that have changed in a way that the core cannot detect."""
        return []

    def forget(self, number: int) -> None:
        self._layouts.drop(number)

    def _have_shapes(self, numbers: list[int], found: Column) -> NDArray[np.bool_]:
        shapes = np.tile(np.array(self.shape, np.int64), (len(numbers), 1))
        shapes[:, self.axis] = self.starts[1:][numbers] - self.starts[numbers]
        return np.asarray((found == (np.delete(shapes, self.axis, axis=1) if self.is_stack else shapes)).all(axis=1))


class _Pieces(NamedTuple):
    """The pieces into which the borders of the parts cut some boxes. Each column has an entry for each piece."""

    slots: Column  # its box
    numbers: Column  # its part
    places: Column  # its place in the box, along the axis
    table: Column  # its row for the core, with a corner that counts from the part's start


class ConcatenatedArray(CompositeArray):
    """Lists of points, and parts that the core cannot read by itself, fall back on `CompositeArray`."""

    axis: int
    starts: Column

    @abstractmethod
    def _native_parts(self, numbers: Column) -> EndToEnd | None:
        """The parts in the form that the core reads, or None if it cannot. `numbers` are about to be read."""

    @cached_property
    def _table(self) -> Table:
        return Table.end_to_end(self.info.shape, self.axis, self.starts)

    def read(self, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
        if selection.is_ranges:
            self.read_boxes(Boxes.of(selection, np.zeros((1, len(self.info.shape)), np.int64), out[None]), operation)
        else:
            super().read(selection, out, operation)

    def read_boxes(self, boxes: Boxes, operation: Operation) -> None:
        boxes, operation = _ascending(boxes, self.axis), self._one_deeper(operation)
        shares, rows, operation = self._read_natively(boxes, operation)
        self._read_parts(self._touched(boxes, shares, rows), operation)

    def send_boxes(self, boxes: Boxes, operation: Operation) -> list[int]:
        """Read boxes onto a device. Returns the numbers of those that the core has not read in full."""
        shares, rows, _ = self._read_natively(_ascending(boxes, self.axis), self._one_deeper(operation))
        return np.unique(shares.slots[rows]).tolist()  # type: ignore[no-any-return]

    def model(self, selection: Selection) -> _native.Layout | None:
        """A layout like those that the core would read for a selection of ranges."""
        ends = self.starts.searchsorted(sorted(selection.ranges[self.axis][end] for end in (0, -1)), "right") - 1
        parts = self._native_parts(np.arange(ends[0], ends[1] + 1))
        return reader.model if parts is not None and (reader := parts.reader()) else None

    def _read_natively(self, boxes: Boxes, operation: Operation) -> tuple[_Pieces, Column, Operation]:
        """Returns the pieces, the rows of those that the core did not read, and the operation for those."""
        shares = _cut(boxes, self.axis, self.starts)
        if len(boxes.out) == 1:  # several boxes may share chunks, so they keep the cache
            operation = operation.for_bytes(self._decoded_bytes(shares.table, boxes.steps))
        parts, rows = self._native_parts(shares.numbers), np.arange(len(shares.table))
        if parts is not None and (reader := parts.reader()) is not None and reader.casts_to(boxes.out.dtype):
            if operation.decode == "device" and reader.model.kernel is None:
                raise refuse_to_decode(self.info.label, "there is no kernel for the codec of its parts")
            groups = np.split(rows, range(_LAYOUTS_AT_ONCE, len(rows), _LAYOUTS_AT_ONCE))
            rows = np.concatenate([self._read_rows(parts, reader, boxes, shares, some, operation) for some in groups])
        return shares, rows, operation

    def _decoded_bytes(self, table: Column, steps: Shape) -> int:
        """An estimate, from the first piece."""
        counts = zip(table[0, 2 + len(steps) :].tolist(), steps, self.sides, strict=True)
        chunks = math.prod(min(count, -(-count * abs(step) // side)) for count, step, side in counts)
        return len(table) * chunks * math.prod(self.sides) * self.dtype.itemsize

    def _read_rows(
        self, parts: EndToEnd, reader: Reader, boxes: Boxes, shares: _Pieces, rows: Column, operation: Operation
    ) -> Column:
        """Returns the rows that the core did not read."""
        numbers, table, (_, steps, out), axis = shares.numbers[rows], shares.table[rows], boxes, self.axis
        if parts.is_stack:
            table = np.ascontiguousarray(np.delete(table, [2 + axis, 2 + len(steps) + axis], axis=1))
            steps, out = (*steps[:axis], *steps[axis + 1 :]), np.moveaxis(out, axis + 1, 0)
        touched, table[:, 0] = np.unique(numbers, return_inverse=True)
        layouts = parts.layouts(listed := touched.tolist(), operation)
        left, faults = reader.read(layouts, table, steps, out, operation)
        if changed := parts.changed(listed):
            left = sorted({*left, *np.flatnonzero(np.isin(numbers, changed)).tolist()})
        for row in left:
            if layouts[table[row, 0]] is not None:
                parts.forget(int(numbers[row]))

        def explained(row: int, fault: Exception) -> Error:
            source = self._source(self._parts.parts[int(numbers[row])].source)
            return self._blamed(source.explained(fault, out.dtype), operation)

        raise_first(faults, explained, left=left)
        return rows[left]

    def _touched(self, boxes: Boxes, shares: _Pieces, rows: Column) -> Iterator[Touched]:
        for slot, number, place, row in zip(*(column[rows].tolist() for column in shares), strict=True):
            sides = zip(row[2:], boxes.steps, row[2 + len(boxes.steps) :], strict=False)
            own = [
                Share(
                    slice(first := place * (axis == self.axis), first + n), Range(axis, range(at, at + n * step, step))
                )
                for axis, (at, step, n) in enumerate(sides)
            ]
            yield Touched(number, own, boxes.out[slot, ...])


def _ascending(boxes: Boxes, axis: int) -> Boxes:
    if (step := boxes.steps[axis]) > 0:
        return boxes
    corners = boxes.corners.copy()
    corners[:, axis] += step * (boxes.out.shape[axis + 1] - 1)
    return Boxes(corners, (*boxes.steps[:axis], -step, *boxes.steps[axis + 1 :]), np.flip(boxes.out, axis + 1))


def _cut(boxes: Boxes, axis: int, starts: Column) -> _Pieces:
    low, step, out = boxes.corners[:, axis], boxes.steps[axis], boxes.out
    numbers, count = starts.searchsorted(low, "right") - 1, out.shape[axis + 1]
    slots, places, counts = np.arange(len(low)), np.zeros_like(low), np.full_like(low, count)
    if count > 1:
        spanned = starts.searchsorted(low + (count - 1) * step, "right") - numbers
        slots = slots.repeat(spanned)
        numbers = np.arange(len(slots)) + (numbers - spanned.cumsum() + spanned)[slots]
        places, stops = (np.clip(-((low[slots] - starts[numbers + end]) // step), 0, count) for end in (0, 1))
        kept = stops > places
        slots, numbers, places, counts = slots[kept], numbers[kept], places[kept], (stops - places)[kept]
    rank = boxes.corners.shape[1]
    table = np.empty((len(slots), 2 + 2 * rank), np.int64)
    table[:, 1] = slots * out.strides[0] + places * out.strides[axis + 1]
    table[:, 2 : 2 + rank], table[:, 2 + rank :] = boxes.corners[slots], out.shape[1:]
    table[:, 2 + axis] += places * step - starts[numbers]
    table[:, 2 + rank + axis] = counts
    return _Pieces(slots, numbers, places, table)

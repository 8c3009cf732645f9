"""Reading parts that lie end to end: boxes are cut at all their borders at once, and the core reads the shares."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.boxes import Boxes, Reader
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._selection.indexers import Column

_LAYOUTS_AT_ONCE = 2048


class EndToEnd(ABC):
    """Part n covers `starts[n]` up to `starts[n + 1]` along `axis`, which is one of its own unless `is_stack`."""

    shape: Shape
    axis: int
    is_stack: bool
    starts: Column

    @abstractmethod
    def reader(self) -> Reader | None: ...

    @abstractmethod
    def layouts(self, numbers: list[int], operation: Operation) -> list[_native.Layout | None]:
        """For those parts that are whole arrays, and that the `reader` takes."""

    @abstractmethod
    def changed(self, numbers: list[int]) -> list[int]:
        """Those whose layouts are out of date, as far as the core cannot tell."""

    @abstractmethod
    def forget(self, number: int) -> None: ...

    def shapes_of(self, numbers: list[int]) -> Column:
        shapes = np.tile(np.array(self.shape, np.int64), (len(numbers), 1))
        shapes[:, self.axis] = self.starts[1:][numbers] - self.starts[numbers]
        return np.delete(shapes, self.axis, axis=1) if self.is_stack else shapes


class Chunk(NamedTuple):
    sides: Shape  # along a part's own axes
    nbytes: int


class Shares(NamedTuple):
    """What the parts hold of some boxes."""

    boxes: Boxes  # made to ascend along the axis
    steps: Shape  # along a part's own axes
    slots: Column  # for each share, its box
    numbers: Column  # its part
    places: Column  # its place in the box, along the axis
    table: Column  # and its row for the core
    left: list[int]  # the shares that the core did not read
    operation: Operation  # for those


def read_in_core(run: EndToEnd, boxes: Boxes, operation: Operation, chunk: Chunk | None) -> Shares:
    """`chunk` stands for those of all parts, if they are filtered."""
    boxes = _ascending(boxes, run.axis)
    slots, numbers, places, table = _cut(run, boxes)
    steps, out = _of_parts(run, boxes)
    if len(boxes.out) == 1 and chunk:  # several may share their chunks
        operation = operation.for_bytes(len(table) * _chunks_touched(table[0], steps, chunk.sides) * chunk.nbytes)
    left = _read_rows(run, numbers, table, steps, out, operation)
    return Shares(boxes, steps, slots, numbers, places, table, left, operation)


def _read_rows(
    run: EndToEnd, numbers: Column, table: Column, steps: Shape, out: NDArray[Any], operation: Operation
) -> list[int]:
    left = []
    if (reader := run.reader()) is None:
        return list(range(len(table)))
    for first in range(0, len(table), _LAYOUTS_AT_ONCE):
        own, rows = numbers[first : first + _LAYOUTS_AT_ONCE], table[first : first + _LAYOUTS_AT_ONCE]
        touched, rows[:, 0] = np.unique(own, return_inverse=True)
        layouts = run.layouts(listed := touched.tolist(), operation)
        failed = set(reader.read(layouts, rows, steps, out, operation))
        if changed := run.changed(listed):
            failed.update(np.flatnonzero(np.isin(own, changed)).tolist())
        for row in sorted(failed):
            left.append(first + row)
            if layouts[rows[row, 0]] is not None:
                run.forget(int(own[row]))
    return left


def _chunks_touched(row: Column, steps: Shape, sides: Shape) -> int:
    """For the first share, which stands for all."""
    counts = row[2 + len(steps) :].tolist()
    return math.prod(min(n, -(-n * abs(step) // side)) for n, step, side in zip(counts, steps, sides, strict=True))


def _ascending(boxes: Boxes, axis: int) -> Boxes:
    if (step := boxes.steps[axis]) > 0:
        return boxes
    corners = boxes.corners.copy()
    corners[:, axis] += step * (boxes.out.shape[axis + 1] - 1)
    return Boxes(corners, (*boxes.steps[:axis], -step, *boxes.steps[axis + 1 :]), np.flip(boxes.out, axis + 1))


def _cut(run: EndToEnd, boxes: Boxes) -> tuple[Column, Column, Column, Column]:
    """For each share that a part has of a box: the box, the part, its place along the axis, and a row for the core."""
    axis, starts, out = run.axis, run.starts, boxes.out
    low, step, count = boxes.corners[:, axis], boxes.steps[axis], out.shape[axis + 1]
    numbers = starts.searchsorted(low, "right") - 1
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
    if run.is_stack:
        table = np.ascontiguousarray(np.delete(table, [2 + axis, 2 + rank + axis], axis=1))
    return slots, numbers, places, table


def _of_parts(run: EndToEnd, boxes: Boxes) -> tuple[Shape, NDArray[Any]]:
    """The steps along a part's own axes, and the result with those axes last."""
    if not run.is_stack:
        return boxes.steps, boxes.out
    return (*boxes.steps[: run.axis], *boxes.steps[run.axis + 1 :]), np.moveaxis(boxes.out, run.axis + 1, 0)

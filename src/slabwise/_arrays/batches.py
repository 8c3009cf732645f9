"""Reading equally shaped boxes from any kind of Array, by the fastest way that it has."""

from __future__ import annotations

import numpy as np

from slabwise._arrays.array import Array
from slabwise._arrays.boxes import Boxes, read_table
from slabwise._arrays.chunked import ChunkedArray
from slabwise._arrays.concatenated import ConcatenatedArray
from slabwise._arrays.converted import ConvertedArray
from slabwise._arrays.read import Read, fill_all
from slabwise._base import casting
from slabwise._base.operation import Operation
from slabwise._selection.indexers import Listed, Points, Range
from slabwise._selection.selection import Selection


def read_boxes(array: Array, boxes: Boxes, operation: Operation) -> None:
    out = boxes.out
    if isinstance(array, ConvertedArray) and out.dtype == array.dtype:
        read_boxes(array.stored, boxes._replace(out=(stored := np.empty(out.shape, array.stored.dtype))), operation)
        out[...] = array.converted(stored)
    elif not array.casts_to(out.dtype):
        read_boxes(array, boxes._replace(out=(values := np.empty(out.shape, array.dtype))), operation)
        casting.cast_into(out, values, array.info.label)
    elif isinstance(array, ConcatenatedArray):
        array.read_boxes(boxes, operation)
    elif isinstance(array, ChunkedArray) and all(map(int.__ge__, array.info.chunk_shape, array.info.shape)):
        _read_from_one_chunk(array, boxes, operation)
    else:
        left = read_table(array, boxes.table(0), boxes.steps, out, operation)
        fill_all([Read(array, boxes.selection(row), out[row, ...]) for row in left], operation)


def _read_from_one_chunk(array: ChunkedArray, boxes: Boxes, operation: Operation) -> None:
    """Within one chunk, a box's corner and a place in the box add up, so all boxes fit one plan."""
    corners, steps, out = boxes
    sides: list[Listed] = []
    columns = []
    for axis, (count, step) in enumerate(zip(out.shape[1:], steps, strict=True)):
        back = min(step * (count - 1), 0)
        sides.append(Range(axis, range(-back, count * step - back, step)))
        columns.append(corners[:, axis] + back)
    points = Points(tuple(range(len(steps))), tuple(columns))
    # The order of the indexers makes the core finish one box before it starts the next.
    if array.info.fortran:
        array.read(Selection.of([points, *sides]), out, operation)
    else:
        array.read(Selection.of([*sides, points]), np.moveaxis(out, 0, -1), operation)

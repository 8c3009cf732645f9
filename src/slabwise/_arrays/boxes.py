"""Many boxes of one shape, read in one call of the core."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._arrays.chunked import ChunkedArray, raise_first
from slabwise._arrays.decoding import Load, staging_for
from slabwise._arrays.indices import as_indexers
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._devices.region import Region, for_core
from slabwise._devices.staging import raise_driver_failure
from slabwise._selection.indexers import Column, Range
from slabwise._selection.selection import Selection


class Boxes(NamedTuple):
    """Box n starts at `corners[n]`, and fills `out[n]`, whose axes are those of the array."""

    corners: Column
    steps: Shape
    out: Any  # an array, or a Region

    @classmethod
    def of(cls, selection: Selection, shifts: Column, out: Any) -> Boxes:
        """One box for each row of `shifts`, which moves a selection of ranges. `out[n]` has the selection's shape."""
        ranges, order = selection.ranges, [each.axis for each in selection.indexers if isinstance(each, Range)]
        by_indexer = out.reshape((len(out), *(len(ranges[axis]) for axis in order)), copy=False)
        return cls(
            shifts + np.array([each.start for each in ranges], np.int64),
            tuple(each.step for each in ranges),
            by_indexer.transpose(0, *(order.index(axis) + 1 for axis in range(len(order)))),
        )

    def selection(self, number: int) -> Selection:
        sides = zip(self.corners[number].tolist(), self.steps, self.out.shape[1:], strict=True)
        return Selection.of(as_indexers(range(at, at + n * step, step) for at, step, n in sides))

    def table(self, sources: Column | int) -> Column:
        """A row for each box, for `_native.read_boxes`: its source, its offset in `out`, its corner and its shape."""
        count, rank = self.corners.shape
        table = np.empty((count, 2 + 2 * rank), np.int64)
        table[:, 0], table[:, 1] = sources, np.arange(count) * self.out.strides[0]
        table[:, 2 : 2 + rank], table[:, 2 + rank :] = self.corners, self.out.shape[1:]
        return table


class Reader(NamedTuple):
    """Reads boxes from arrays that have the dtype, chunks and codecs of `model`."""

    model: _native.Layout
    dtype: np.dtype[Any]
    finder: _native.Finder | None = None  # for sources that are paths

    def casts_to(self, dtype: np.dtype[Any]) -> bool:
        return dtype == self.dtype or _native.can_cast(self.dtype.str, dtype.str)

    def read(
        self,
        sources: Sequence[_native.Layout | None] | _native.Paths,
        table: Column,
        steps: Shape,
        out: NDArray[Any] | Region,
        operation: Operation,
    ) -> tuple[list[int], list[tuple[int, BaseException]]]:
        """Returns the rows of the table that the caller must reopen and read itself, and the faults by row."""
        cast = None if out.dtype == self.dtype else (self.dtype.str, out.dtype.str)
        job = self.model, sources, self.finder, table, steps, for_core(out), cast
        if not isinstance(out, Region):
            return _native.read_boxes(*job, operation.settings, operation.check, operation.team)
        staging = staging_for(out.device, self._load(table, steps), operation.decode, operation.settings)
        if staging is None:
            return list(range(len(table))), []
        with staging as slots:
            left, faults = _native.read_boxes(*job, operation.settings, operation.check, operation.team, slots)
            raise_driver_failure(faults)
        return left, faults

    def _load(self, table: Column, steps: Shape) -> Load:
        sides, counts = np.array(self.model.chunk_shape, np.int64), table[:, 2 + len(steps) :]
        first = table[:, 2 : 2 + len(steps)]
        spanned = abs((first + (counts - 1) * np.array(steps, np.int64)) // sides - first // sides) + 1
        chunks = np.minimum(spanned, counts).prod(axis=1, dtype=float).sum()
        return Load(self.model, float(chunks), int(counts.prod(axis=1).sum()) * self.dtype.itemsize)


def layout_of(array: Array) -> _native.Layout | None:
    """The core's description of an array, or None if Python takes part in reading it."""
    return array.layout if isinstance(array, ChunkedArray) and array.dtype.itemsize else None


def read_table(array: Array, table: Column, steps: Shape, out: Any, operation: Operation) -> Sequence[int]:
    """Have the core read boxes of one array. Returns the rows of the table that the caller must read itself."""
    if (layout := layout_of(array)) is None:
        return range(len(table))
    left, faults = Reader(layout, array.dtype).read([layout], table, steps, out, operation)
    raise_first(faults, lambda _, fault: array.explained(fault, out.dtype), left=left)
    return left

"""Runs a Fold, which is a reduction by accumulators, over a Frame, on all cores and in bounded memory.

The work is cut into units by the shapes alone. Each unit runs on one thread, and their results are merged in order, so
the number of threads cannot change a bit of the result.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from slabwise._arrays.chunked import ChunkedArray
from slabwise._arrays.executor import WAITING_THREADS, executing
from slabwise._arrays.grain import GRAIN_ELEMENTS, reproducible
from slabwise._base.operation import Operation
from slabwise._base.progress import Report
from slabwise._base.shapes import Shape, slabs
from slabwise._compute.frame import Frame, as_ranges, broadcast_part
from slabwise._compute.operands import Operand
from slabwise._selection.selection import Where, shape_of, size_of
from slabwise._selection.tiles import within

_LEAST_UNIT_BYTES, _MOST_UNIT_BYTES, _WANTED_UNITS = 2**21, 2**25, 32
_BLOCK_BYTES = 2**22  # read at a time, so that it is still cached when it is folded
State: TypeAlias = list[NDArray[Any]]  # accumulators, whose first axes are those of the Frame's results


def cleared(shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros to add to. A page from `np.zeros` that is read before it is written faults twice, and stalls every core."""
    return np.full(shape, 0, dtype)


class Block(NamedTuple):
    tile: Where
    values: NDArray[Any]
    mask: NDArray[np.bool_] | None  # which broadcasts to the values


class Fold(ABC):
    width = 1  # accumulators for each result, such as its groups or bins, along the Frame's new axis
    cell_bytes = 8  # of one accumulator
    least_per_cell = 16  # elements in a unit for each accumulator, to repay clearing and merging it
    slab_elements: int | None = GRAIN_ELEMENTS  # the most that `add` gets, which bounds its temporaries
    fused: str | None = None  # the core's name for it, if it can fold into `state[0]` while it decodes

    @abstractmethod
    def start(self, shape: Shape) -> State: ...

    @abstractmethod
    def add(self, state: State, block: Block) -> None: ...

    def merge(self, state: State, later: State) -> None:
        for ours, theirs in zip(state, later, strict=True):
            ours += theirs

    def finish(self, state: State, where: Where) -> NDArray[Any]:
        """Turn accumulators into results. `where` is their place among all results."""
        return state[0]


def fold_into(out: NDArray[Any], frame: Frame, fold: Fold, report: Report, mask: Operand | None = None) -> None:
    """Reduce the Frame into `out`, which has the Frame's axes."""
    if not out.size:
        return
    folding = _Folding(out, frame, fold, mask)
    if not frame.count:
        folding.of_nothing()
    elif folding.is_wide:
        folding.by_regions(report)
    else:
        folding.by_units(report)


class _Folding:
    def __init__(self, out: NDArray[Any], frame: Frame, fold: Fold, mask: Operand | None) -> None:
        self._out, self._frame, self._fold, self._mask = out, frame, fold, mask
        self._operation = operation = Operation()
        self._settings = reproducible(operation.settings)
        self._item_bytes, self._is_remote = frame.array.dtype.itemsize, frame.array.info.file.is_remote
        self._all_axes = range(len(frame.shape))
        block_bytes = min(self._settings.buffer_bytes // 4, _MOST_UNIT_BYTES if self._is_remote else _BLOCK_BYTES)
        self._block_elements = max(block_bytes // self._item_bytes, 1)

    @property
    def is_wide(self) -> bool:
        """Whether one grain has too many results for each thread to have accumulators of its own."""
        cells = self._frame.in_grain(self._frame.kept) * self._fold.width
        return cells > GRAIN_ELEMENTS and 4 * cells * self._fold.cell_bytes > self._settings.ahead_bytes

    def of_nothing(self) -> None:
        for column in self._slabs(self._frame.whole):
            self._finish(self._start(column), column)

    def by_regions(self, report: Report) -> None:
        """For wide results: other threads only read, and this one folds. A grain is decoded once for each region."""
        frame, fold = self._frame, self._fold
        most = max(self._settings.ahead_bytes // fold.cell_bytes, GRAIN_ELEMENTS) // fold.width
        for region in frame.cut(frame.whole, frame.kept, most, exact=True):
            state = self._start(region)
            # Each block touches all accumulators, so it should not be far smaller than they are.
            elements = max(self._block_elements, sum(each.nbytes for each in state) // (4 * self._item_bytes))
            blocks, held_bytes = frame.cut(region, self._all_axes, elements), self._reading_bytes(elements)
            with executing(frame.array, blocks, self._read, self._operation, tile_bytes=held_bytes) as results:
                for tile, block in results:
                    self._add(state, region, block)
                    del block
                    report(size_of(tile) * self._item_bytes)
            self._finish(state, region)
            del state  # before the next is made

    def by_units(self, report: Report) -> None:
        frame, fold = self._frame, self._fold
        is_fused = fold.fused is not None and self._mask is None and isinstance(frame.array, ChunkedArray)

        def work(unit: tuple[Where, Where], operation: Operation) -> State | None:
            column, tile = unit
            state = self._start(column)
            if is_fused:
                self._read_into(state[0], tile, operation)
            else:
                for part in frame.cut(tile, self._all_axes, self._block_elements):
                    operation.check()
                    self._add(state, column, self._read(part, operation))
            if tile != column:
                return state
            self._finish(state, column)
            return None

        kept = math.prod(frame.shape[at] for at in frame.kept)
        cells = max(frame.in_grain(frame.kept) * fold.width, min(kept * fold.width, GRAIN_ELEMENTS))
        held_bytes = 2 * cells * fold.cell_bytes
        held_bytes += 2 * self._grain_bytes if is_fused else self._reading_bytes(self._block_elements)
        merged: State | None = None
        with executing(frame.array, self._units(), work, self._operation, tile_bytes=held_bytes) as results:
            for (column, tile), state in results:
                if state is not None:
                    merged = state if merged is None else self._merged(merged, state, column)
                    if all(at.stop == end.stop for at, end in zip(tile, column, strict=True)):
                        self._finish(merged, column)
                        merged = None
                del state
                report(size_of(tile) * self._item_bytes)

    @property
    def _grain_bytes(self) -> int:
        return math.prod(self._frame.grain) * self._item_bytes

    def _reading_bytes(self, block_elements: int) -> int:
        """The memory of one thread: a grain as stored and as decoded, a block, and temporaries."""
        block_bytes = max(block_elements * self._item_bytes, self._grain_bytes)
        slab = min(self._fold.slab_elements or 0, block_bytes // self._item_bytes)
        return 2 * self._grain_bytes + block_bytes + 16 * slab

    def _units(self) -> Iterator[tuple[Where, Where]]:
        """Pairs of a column, which spans all the reduced axes, and a unit of work inside it."""
        frame, width = self._frame, self._fold.width
        work_bytes = math.prod(cut.segments for cut in frame.segments(frame.whole, self._all_axes)) * self._grain_bytes
        # With nothing to decode or calculate, units must be larger to outweigh the cost of starting them.
        is_quick = isinstance(frame.array, ChunkedArray) and not frame.array.chunks.codecs and self._fold.fused
        least_bytes = _LEAST_UNIT_BYTES * (4 if is_quick and not self._is_remote else 1)
        unit_bytes = min(max(work_bytes // _WANTED_UNITS, least_bytes), _MOST_UNIT_BYTES)
        most = math.prod(frame.shape) * unit_bytes // work_bytes
        # Rows that are kept stay long, or a unit would take a little from every part of the file.
        row = frame.shape[-1] if self._all_axes[-1] in frame.kept else 1
        for column in frame.cut(frame.whole, frame.kept, min(max(most // frame.count, row), GRAIN_ELEMENTS // width)):
            across = size_of(column) // frame.count
            for tile in frame.cut(column, frame.reduced, max(most // across, self._fold.least_per_cell * width)):
                yield column, tile

    def _start(self, column: Where) -> State:
        return self._fold.start(self._frame.results_shape(column, self._fold.width))

    def _read(self, tile: Where, operation: Operation) -> Block:
        ranges = as_ranges(tile)
        values = self._frame.source.take(ranges, operation.for_bytes(math.inf))
        return Block(tile, values, None if self._mask is None else self._mask.take(ranges, operation))

    def _read_into(self, fields: NDArray[Any], tile: Where, operation: Operation) -> None:
        array = self._frame.array
        assert isinstance(array, ChunkedArray)
        selection, shape = self._frame.source.selected(as_ranges(tile))
        records = fields.view(f"V{fields.shape[-1] * fields.itemsize}")[..., 0]
        strides = [0 if size == 1 else stride for size, stride in zip(records.shape, records.strides, strict=True)]
        out = np.ndarray(shape, records.dtype, fields, 0, strides).reshape(selection.shape, copy=False)
        # For the same rounding every time: the core cuts by the budget, and sums a cached chunk in another order.
        memory = max(self._settings.memory // (WAITING_THREADS if self._is_remote else 1), 1)
        own = replace(operation, settings=operation.settings._replace(threads=1, memory=memory, cache=0))
        array.read(selection, out, own, fold=self._fold.fused)

    def _add(self, state: State, column: Where, block: Block) -> None:
        tile, values, mask = block
        with np.errstate(all="ignore"):
            for slab in slabs(values.shape, self._fold.slab_elements or values.size):
                part = Block(within(tile, slab), values[slab], None if mask is None else broadcast_part(mask, slab))
                self._fold.add(self._part(state, part.tile, column), part)

    def _part(self, state: State, tile: Where, column: Where) -> State:
        where = self._frame.in_result(tile, column)
        return [each[where] for each in state]

    def _slabs(self, column: Where) -> Iterator[Where]:
        """Parts with few enough results to bound the temporaries."""
        shape = [size if axis in self._frame.kept else 1 for axis, size in enumerate(shape_of(column))]
        return (within(column, slab) for slab in slabs(tuple(shape), GRAIN_ELEMENTS // self._fold.width))

    def _merged(self, state: State, later: State, column: Where) -> State:
        with np.errstate(all="ignore"):
            for slab in self._slabs(column):
                self._fold.merge(self._part(state, slab, column), self._part(later, slab, column))
        return state

    def _finish(self, state: State, column: Where) -> None:
        with np.errstate(all="ignore"):
            for slab in self._slabs(column):
                where = self._frame.in_result(slab)
                self._out[where] = self._fold.finish(self._part(state, slab, column), where)

"""Batches of the rows of a sparse matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._api.view import View
from slabwise._arrays.array import Array
from slabwise._arrays.indices import as_column, indices_at
from slabwise._arrays.read import checked_cast
from slabwise._base.cached import cached_property
from slabwise._base.operation import Operation
from slabwise._base.threads import Lock
from slabwise._loader.fields import PROBED_ELEMENTS, BatchRequest, Field
from slabwise._loader.grouping import WINDOW_BYTES, Groups, Numbered, Uneven
from slabwise._loader.shuffle import Chunking, UnevenChunking
from slabwise._selection.indexers import Column
from slabwise._sparse.lines import Lines, index_dtype
from slabwise._sparse.matrix import Matrix, Wanted
from slabwise._sparse.runs import starts_of
from slabwise._sparse.submatrix import Submatrix
from slabwise._stores.recent import Recent

# A row may reach into the next chunk, which is then decoded twice. So a group has a few, if that leaves enough groups.
_GROUP_BYTES, _LEAST_CHUNKS, _MOST_CHUNKS = 2**21, 2, 4
_PLAIN_GROUP_BYTES = 2**16  # where nothing is decoded
_CROSSWISE_GROUPS = 16  # groups in a shuffle window, where samples cross the stored lines
_IN_ORDER = 8  # without a shuffle, this fraction of a window is read at a time
_ROW_BYTES = 16  # for a row without entries
Found: TypeAlias = list[tuple[Lines, Column, Column]]  # some rows, their slots in a batch, and their own numbers


class ReadGroups(NamedTuple):
    """The samples that are read together: group n has `members[borders[n] : borders[n + 1]]`."""

    borders: Column
    members: Column | None  # None for all samples in their order
    window_rows: int  # the number of samples that the shuffle mixes at a time

    @classmethod
    def of(cls, chunking: Chunking, count: int, used: Column | None) -> ReadGroups:
        window_rows = chunking.rows * chunking.window_chunks
        if not isinstance(chunking, UnevenChunking):
            return cls(np.unique([0, *range(chunking.first, count, chunking.rows), count]), used, window_rows)
        order = chunking.order
        return cls(chunking.borders, used if order is None else order if used is None else used[order], window_rows)


class _GroupCache:
    """Keeps groups of rows until all were handed out. The groups that one batch lacked are read as one load."""

    def __init__(self, read_groups: ReadGroups) -> None:
        self._borders, self._members, window_rows = read_groups
        self._most_rows = 2 * (window_rows + int(np.diff(self._borders).max()))
        self._sorter = None if self._members is None else np.argsort(self._members, kind="stable")
        self._load_of, self._first_row = np.full((2, len(self._borders) - 1), -1, np.int64)
        self._loads: dict[int, tuple[Lines, Column]] = {}  # each with its groups, oldest first
        self._rows_left: dict[int, int] = {}
        self._count, self.lock = 0, Lock()

    def find(self, samples: Column, read: Callable[[Column], Lines]) -> Found:
        members, places = self._members, samples
        if members is not None and self._sorter is not None:
            places = self._sorter[members.searchsorted(samples, sorter=self._sorter)]
        groups = self._borders.searchsorted(places, "right") - 1
        if len(missing := np.unique(groups[self._load_of[groups] < 0])):
            if (self._borders[missing + 1] - self._borders[missing]).sum() > self._most_rows:  # random padding
                return _for_one_batch(read(samples))
            self._make_room(set(self._load_of[groups].tolist()))
            self._load(missing, read)
        loads, rows = self._load_of[groups], self._first_row[groups] + places - self._borders[groups]
        found = []
        for number in np.unique(loads).tolist():
            slots = np.flatnonzero(loads == number)
            found.append((self._loads[number][0], slots, rows[slots]))
            self._rows_left[number] -= len(slots)
            if self._rows_left[number] <= 0:
                self._drop(number)
        return found

    def _load(self, groups: Column, read: Callable[[Column], Lines]) -> None:
        starts = starts_of(sizes := self._borders[groups + 1] - self._borders[groups])
        places = np.arange(starts[-1]) + (self._borders[groups] - starts[:-1]).repeat(sizes)
        lines = read(places if self._members is None else self._members[places])
        self._count = number = self._count + 1
        self._loads[number], self._rows_left[number] = (lines, groups), len(places)
        self._load_of[groups], self._first_row[groups] = number, starts[:-1]

    def _make_room(self, needed: set[int]) -> None:
        """Evict the oldest loads. Rows are never used up if they belong to another rank, or if a loop ends early."""
        held = sum(lines.nbytes for lines, _ in self._loads.values())
        for number in [number for number in self._loads if number not in needed]:
            if held > WINDOW_BYTES * 3 // 2:
                held -= self._loads[number][0].nbytes
                self._drop(number)

    def _drop(self, number: int) -> None:
        self._load_of[self._loads.pop(number)[1]] = -1
        del self._rows_left[number]


@dataclass(frozen=True, kw_only=True)
class SparseRows(Field):
    is_sparse: bool  # whether its batches are sparse

    def _converted(self, lines: Lines, order: BatchRequest, label: str) -> Lines:
        lines = lines.canonical(order.operation.settings.threads)
        return lines if self.dtype is None else lines._replace(data=checked_cast(lines.data, self.dtype, label))

    def _batch(self, found: Found, width: int, order: BatchRequest) -> Any:
        count, threads = len(order.indices), order.operation.settings.threads
        if self.is_sparse:
            return _gathered(found, count, threads).as_scipy((count, width))
        out = order.allocate((count, width), found[0][0].data.dtype)
        for lines, slots, rows in found:
            starts, stops = lines.indptr[rows], lines.indptr[rows + 1]
            _native.scatter_lines(_raw(out), slots, starts, stops, lines.indices, _raw(lines.data), True, threads)
        return out


@dataclass(frozen=True, kw_only=True)
class SparseField(SparseRows):
    view: View
    part: Submatrix
    axis: int  # of the matrix, along which the samples lie
    read_groups: ReadGroups | None = None

    def __len__(self) -> int:
        return len(self.view)

    def _sample(self, index: int) -> View:
        return self.view[index, ...]

    def _names(self) -> Iterable[str]:
        return self.view._tracker.handle.source.part_names()

    @property
    def is_remote(self) -> bool:
        return self.part.tracker.handle.source.is_remote

    @property
    def has_own_chunks(self) -> bool:
        return False

    @cached_property
    def _held(self) -> Recent[_GroupCache]:
        return Recent(1)

    def release(self) -> None:
        self._held.clear()

    def groups(self) -> Groups:
        return self.part.tracker.run(lambda array: self._groups(cast(Matrix, array), Operation()))

    def _groups(self, matrix: Matrix, operation: Operation) -> Groups:
        wanted, count, entry_bytes = self.part.wanted, len(self), _entry_bytes(matrix)
        if not matrix.has_whole_lines(self.axis):
            row_bytes = self._row_bytes(matrix)
            rows = max(WINDOW_BYTES // _CROSSWISE_GROUPS // row_bytes, 1)
            return Groups((count,), [Uneven(np.arange(0, count, rows))], rows, rows * row_bytes)
        numbers, last, nbytes = np.empty(count, np.int64), -1, _ROW_BYTES * count
        for block, lines, _ in matrix.touched(wanted):
            with matrix.blocks.opened(block) as stored:
                chunk, span = stored.decoded_entries, _PLAIN_GROUP_BYTES // entry_bytes
                if chunk > 1:
                    span = chunk * min(max(_GROUP_BYTES // (chunk * entry_bytes), _LEAST_CHUNKS), _MOST_CHUNKS)
                before = None
                for where, starts, counts in stored.bounds(lines.indices, operation):
                    spans = starts // span
                    own = last + (np.diff(spans, prepend=-1 if before is None else before) > 0).cumsum()
                    numbers[as_column(lines.places[where])], last, before = own, own[-1], spans[-1]
                    nbytes += int(counts.sum()) * entry_bytes
        return Groups((count,), [Numbered(numbers)], max(count // int(last + 1), 1), nbytes // int(last + 1))

    def in_order(self, used: Column | None) -> ReadGroups:
        """The groups for a loader that does not shuffle."""
        count = len(self) if used is None else len(used)
        matrix = cast(Matrix, self.part.tracker.current())
        rows = max(
            WINDOW_BYTES // (_IN_ORDER if matrix.has_whole_lines(self.axis) else 1) // self._row_bytes(matrix), 1
        )
        return ReadGroups(np.append(np.arange(0, count, rows), count), used, rows)

    def _row_bytes(self, matrix: Matrix) -> int:
        """The mean size of a row."""
        return _ROW_BYTES + _entry_bytes(matrix) * matrix.entries(Operation()) // matrix.info.shape[self.axis]

    def read(self, order: BatchRequest) -> Any:
        return self.part.tracker.run(lambda array: self._read(array, order))

    def _read(self, array: Array, order: BatchRequest) -> Any:
        matrix, operation = cast(Matrix, array), order.operation

        def read(samples: Column) -> Lines:
            rows, across = indices_at(self.part.wanted[self.axis], samples), self.part.wanted[1 - self.axis]
            wanted: Wanted = (across, rows) if self.axis else (rows, across)
            own = operation if self.read_groups is None else operation.for_bytes(np.inf)
            return self._converted(matrix.take(wanted, self.axis, own), order, matrix.info.label)

        if self.read_groups is None:
            return self._batch(_for_one_batch(read(order.indices)), self.view.shape[1], order)
        held = self._held.get(matrix) or self._held.put(matrix, _GroupCache(self.read_groups))
        with held.lock:
            found = held.find(order.indices, read)
        return self._batch(found, self.view.shape[1], order)


@dataclass(frozen=True, kw_only=True)
class ScipyField(SparseRows):
    matrix: Any  # in CSR format

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def _sample(self, index: int) -> Any:
        return self.matrix[[index], :PROBED_ELEMENTS].toarray()

    def read(self, order: BatchRequest) -> Any:
        rows, slots = self.matrix[order.indices], np.arange(len(order.indices))
        lines = Lines(0, slots, rows.indptr.astype(np.int64), rows.indices, rows.data)
        return self._batch(_for_one_batch(self._converted(lines, order, self.name)), rows.shape[1], order)


def _for_one_batch(lines: Lines) -> Found:
    """Rows that were read for exactly one batch."""
    return [(lines, lines.slots, lines.slots)]


def _entry_bytes(matrix: Matrix) -> int:
    return matrix.dtype.itemsize + index_dtype(*matrix.info.shape).itemsize


def _raw(values: NDArray[Any]) -> NDArray[Any]:
    return values.view(f"V{values.itemsize}")  # the floats of ml_dtypes lack the buffer protocol


def _gathered(found: Found, count: int, threads: int) -> Lines:
    counts, model = np.empty(count, np.int64), found[0][0]
    for lines, slots, rows in found:
        counts[slots] = lines.indptr[rows + 1] - lines.indptr[rows]
    indptr = starts_of(counts)
    batch = Lines(0, np.arange(count), indptr, *(np.empty(indptr[-1], each.dtype) for each in model[3:]))
    for lines, slots, rows in found:
        for source, target in ((lines.indices, batch.indices), (lines.data, batch.data)):
            _native.copy_runs(source, lines.indptr[rows], target, indptr[slots], counts[slots], threads)
    return batch

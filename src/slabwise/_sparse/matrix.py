"""A sparse matrix, or several that are joined, as an Array of its dense values that can also give sparse ones."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array, Cost
from slabwise._arrays.indices import Indices, as_column, axes_of
from slabwise._arrays.read import allocate, allocate_zeros
from slabwise._base.operation import Operation
from slabwise._formats.info import ArrayInfo
from slabwise._selection.indexers import Column, Listed, Points, Range
from slabwise._selection.parts import part_of
from slabwise._selection.selection import Selection
from slabwise._sparse.lines import Lines, index_dtype
from slabwise._sparse.picks import Picks
from slabwise._sparse.runs import starts_of
from slabwise._sparse.stored import Stored, stray_index

Wanted = Sequence[Indices]  # the rows and the columns
_POINT_BATCHES = 16  # taken at once, since picking columns of a CSR matrix takes a whole pass for each


class Blocks(NamedTuple):
    """The stored matrices that are joined into one. Each column has a row for each of them."""

    corners: Column
    shapes: Column
    majors: Column
    opened: Callable[[int], AbstractContextManager[Stored]]  # leaving it raises if the file has changed


class Matrix(Array):
    def __init__(self, info: ArrayInfo, blocks: Blocks) -> None:
        super().__init__(info, info.dtype)
        self.blocks, self.major = blocks, int(blocks.majors[0])

    def has_whole_lines(self, major: int) -> bool:
        """Whether every line along this axis is one run in one stored matrix."""
        _, shapes, majors, _ = self.blocks
        return bool((majors == major).all() and (shapes[:, 1 - major] == self.info.shape[1 - major]).all())

    def touched(self, wanted: Wanted) -> Iterator[tuple[int, Picks, Picks]]:
        """The number of each block that is touched, with the picks along its major and its minor axis."""
        if not all(map(len, wanted)):
            return
        (corners, shapes, majors, _), picks = self.blocks, list(map(Picks.of, wanted))
        lows, highs = ([each.indices[end] for each in picks] for end in (0, -1))
        for number in np.flatnonzero(((corners <= highs) & (corners + shapes > lows)).all(axis=1)).tolist():
            own = list(map(Picks.within, picks, corners[number].tolist(), shapes[number].tolist()))
            if own[0].length and own[1].length:
                yield number, own[majors[number]], own[1 - majors[number]]

    def _dtypes(self, wanted: Wanted) -> tuple[np.dtype[Any], np.dtype[Any]]:
        return index_dtype(*self.info.shape, *map(len, wanted)), self.dtype

    def pieces(self, wanted: Wanted, operation: Operation) -> Iterator[Lines]:
        """The wanted entries, once each, in pieces of a bounded size that need not be canonical."""
        for number, lines, across in self.touched(wanted):
            with self.blocks.opened(number) as stored:
                yield from stored.pieces(lines, across, self._dtypes(wanted), operation)

    def entries(self, operation: Operation) -> int:
        count = 0
        for number in range(len(self.blocks.majors)):
            with self.blocks.opened(number) as stored:
                last = range(stored.shape[stored.major])[-1:]
                count += sum(int(starts[0] + counts[0]) for _, starts, counts in stored.bounds(last, operation))
        return count

    def is_sized_by_indptr(self, wanted: Wanted, major: int) -> bool:
        across = wanted[1 - major]
        return self.has_whole_lines(major) and isinstance(across, range) and across == range(self.info.shape[1 - major])

    def counts(self, wanted: Wanted, major: int, operation: Operation) -> Column:
        """The number of wanted entries in each line along this axis."""
        counts = allocate_zeros((len(wanted[major]),), np.int64, self.info.label)
        if self.is_sized_by_indptr(wanted, major):
            for number, lines, _ in self.touched(wanted):
                with self.blocks.opened(number) as stored:
                    for where, _, own in stored.bounds(lines.indices, operation):
                        counts[as_column(lines.places[where])] = own
        else:
            for piece in self.pieces(wanted, operation):
                if piece.major == major:
                    counts[piece.slots] += np.diff(piece.indptr)
                else:
                    np.add.at(counts, piece.indices, 1)
        return counts

    def take(self, wanted: Wanted, major: int, operation: Operation) -> Lines:
        """Read all the wanted lines along this axis, in order."""
        dtypes, threads, label = self._dtypes(wanted), operation.settings.threads, self.info.label

        def sized(counts: Column) -> Lines:
            indptr = starts_of(counts)
            indices, data = (allocate((int(indptr[-1]),), dtype, label) for dtype in dtypes)
            return Lines(major, np.arange(len(counts)), indptr, indices, data)

        if not self.is_sized_by_indptr(wanted, major):
            counts = allocate_zeros((len(wanted[major]),), np.int64, label)
            held = [piece.along(major, dtypes[0]) for piece in self.pieces(wanted, operation) if len(piece.data)]
            for piece in held:
                counts[piece.slots] += np.diff(piece.indptr)
            ends = (result := sized(counts)).indptr[1:].copy()
            while held:  # several may have a part of one line
                ends[held[-1].slots] -= np.diff(held[-1].indptr)
                (piece := held.pop()).copy_to(result, ends[piece.slots], threads)
            return result
        result = sized(self.counts(wanted, major, operation))
        for number, lines, _ in self.touched(wanted):
            with self.blocks.opened(number) as stored:
                stored.fill(lines, result, operation)
        if stray_index(result.indices, len(wanted[1 - major])) is not None:
            deque(self.pieces(wanted, operation), 0)  # this checked read raises, and names the damaged matrix
            raise self.info.file.changed_error()
        return result

    def read(self, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
        out, threads = selection.by_indexer(out), operation.settings.threads
        for where, listed in selection.batches(_POINT_BATCHES * operation.settings.most_points):
            (part := part_of(out, where))[...] = 0
            if isinstance(listed[0], Points) and len(listed[0].axes) == 2:
                self._read_points(listed[0], part, operation)
                continue
            is_turned = axes_of(listed[0]) == (1,)
            for piece in self.pieces(wanted_of(listed), operation):
                piece.canonical(threads).scatter(part.T if is_turned else part, threads)

    def _read_points(self, points: Points, out: NDArray[Any], operation: Operation) -> None:
        (rows, row_ranks), (across, ranks) = map(np.unique_inverse, wanted_of([points]))
        keys, numbers = np.unique_inverse(row_ranks * len(across) + ranks)
        values = np.zeros(len(keys), self.dtype)
        for piece in self.pieces((rows, across), operation):
            piece = piece.canonical(operation.settings.threads)
            own = piece.coordinates(0).astype(np.int64) * len(across) + piece.coordinates(1)
            is_wanted = keys[places := np.minimum(keys.searchsorted(own), len(keys) - 1)] == own
            values[places[is_wanted]] = piece.data[is_wanted]
        out[...] = values[numbers]

    def measure(self, selection: Selection, operation: Operation) -> Cost:
        cost = Cost()
        for _, listed in selection.batches(_POINT_BATCHES * operation.settings.most_points):
            for number, lines, _across in self.touched(wanted_of(listed)):
                with self.blocks.opened(number) as stored:
                    cost = cost.plus(stored.measure(lines.indices, operation))
        return cost


def wanted_of(listed: Sequence[Listed]) -> Wanted:
    """The rows and the columns that the indexers touch."""
    found: dict[int, Indices] = {}
    for each in listed:
        found.update([each] if isinstance(each, Range) else zip(*each, strict=True))
    return found[0], found[1]

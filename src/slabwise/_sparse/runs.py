"""Reading runs of a 1-D array.

The rows of a sparse matrix are runs of its `indices` and `data`. They are merged into boxes that share no chunk, and
read in ascending order, so that no chunk is decoded twice.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._arrays.boxes import read_table
from slabwise._arrays.chunked import ChunkedArray
from slabwise._arrays.read import Read, fill_all
from slabwise._base.operation import Operation
from slabwise._selection.indexers import Column, Range
from slabwise._selection.selection import Selection

_GAP_BYTES, _FETCHED_GAP_BYTES = 2**12, 2**18  # a shorter gap is cheaper to read than to skip
_CACHED_BYTES, _CHUNKS_FOR_A_THREAD = 2**22, 4  # for each thread in one round


def starts_of(counts: Column) -> Column:
    """The starts of runs that lie end to end, followed by the end of the last: an `indptr`."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def cuts_of(ends: Column, most: int) -> list[tuple[int, int]]:
    """Split items into (start, stop) ranges of about `most` weight. `ends` is the running total of their weights."""
    inner = np.flatnonzero(np.diff((ends - 1) // most)) + 1 if len(ends) and ends[-1] > most else np.empty(0, np.int64)
    return list(pairwise([0, *inner.tolist(), len(ends)])) if len(ends) else []


class Runs:
    """Runs that share a chunk are read as one box, and the rest of the last chunk is kept for the next call."""

    def __init__(self, array: Array, dtype: np.dtype[Any], operation: Operation) -> None:
        self._array, self._dtype, self._operation = array, dtype, operation
        info, settings = array.info, operation.settings
        is_local = isinstance(array, ChunkedArray) and array.is_local
        self._side = array.sides[0] if info.filters else 1
        self._gap = (_GAP_BYTES * (self._side == 1) if is_local else _FETCHED_GAP_BYTES) // array.dtype.itemsize
        wanted = settings.threads * max(_CACHED_BYTES, _CHUNKS_FOR_A_THREAD * self._side * dtype.itemsize)
        self._most = max(
            (min(wanted, settings.buffer_bytes) if is_local else settings.buffer_bytes) // dtype.itemsize, 1
        )
        self._buffer = self._rest = np.empty(0, dtype)
        self._rest_start = 0

    def read(
        self, starts: Column, counts: Column, out: NDArray[Any], places: Column | None = None, *, is_last: bool
    ) -> None:
        """Read runs to `places` in `out`, or else end to end. Starts and stops must ascend, also from call to call."""
        places = starts_of(counts)[:-1] if places is None else places
        if not counts.all():
            starts, places, counts = starts[counts > 0], places[counts > 0], counts[counts > 0]
        if not len(starts):
            return
        stops = starts + counts
        gaps = np.append(0, starts[1:] - stops[:-1])
        is_first = gaps > self._gap
        is_first[1:] &= starts[1:] // self._side > (stops[:-1] - 1) // self._side
        is_alone = self._side == 1 or (is_last and starts[0] >= self._rest_start + len(self._rest))
        if is_alone and (is_first[1:] | ((gaps[1:] == 0) & (np.diff(places) == counts[:-1]))).all():
            firsts = np.append(0, np.flatnonzero(is_first))  # the boxes have no gaps, so they need no buffer
            self._fill(starts[firsts], np.add.reduceat(counts, firsts), places[firsts], out)
            return
        ends = (counts + np.where(is_first, 0, np.maximum(gaps, 0))).cumsum()
        box_ends = np.maximum.accumulate(np.where(is_first, ends, ends[0]))  # so that only a long box is cut
        for first, stop in cuts_of(np.where(ends - box_ends < self._most, box_ends, ends), self._most):
            own, is_first[first] = slice(first, stop), True
            keeps_rest = self._side > 1 and not (is_last if stop == len(starts) else is_first[stop])
            offsets = self._read_around(starts[own], stops[own], is_first[own], keeps_rest=keeps_rest)
            _native.copy_runs(self._buffer, offsets, out, places[own], counts[own], self._operation.settings.threads)

    def _read_around(self, starts: Column, stops: Column, is_first: NDArray[np.bool_], *, keeps_rest: bool) -> Column:
        """Read the boxes around these runs into the buffer, and return each run's offset in it."""
        lows, highs = starts[is_first], stops[np.append(is_first[1:], True)]
        if keeps_rest:
            highs[-1] = min(-(-int(highs[-1]) // self._side) * self._side, self._array.info.shape[0])
        places = starts_of(counts := highs - lows)
        offsets: Column = starts + (places[:-1] - lows)[is_first.cumsum() - 1]
        if len(self._buffer) < (end := int(places[-1])):
            self._buffer = np.empty(end + end // 4, self._dtype)
        if lows[0] >= self._rest_start:
            known = self._rest[lows[0] - self._rest_start :][: counts[0]]
            self._buffer[: len(known)] = known
            lows[0], counts[0], places[0] = lows[0] + len(known), counts[0] - len(known), len(known)
        unread = slice(int(counts[0] == 0), len(lows))
        self._fill(lows[unread], counts[unread], places[unread], self._buffer)
        if keeps_rest:
            self._rest_start, self._rest = int(starts[-1]), self._buffer[offsets[-1] : end].copy()
        return offsets

    def _fill(self, starts: Column, counts: Column, places: Column, out: NDArray[Any]) -> None:
        array, operation = self._array, self._operation
        left: Any = range(len(starts))
        if left and array.casts_to(out.dtype):
            table = np.column_stack([np.zeros_like(starts), places * out.itemsize, starts, counts])
            left = read_table(array, table, (1,), out, operation)
        boxes = zip(starts[left].tolist(), counts[left].tolist(), places[left].tolist(), strict=True) if left else ()
        if reads := [Read(array, Selection.of([Range(0, range(at, at + n))]), out[to : to + n]) for at, n, to in boxes]:
            fill_all(reads, operation)

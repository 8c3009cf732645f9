"""A general virtual dataset. Each part's selection is worked out in Python, and those are read as one batch."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from slabwise._arrays.array import Array, Cost
from slabwise._arrays.converted import ConvertedArray
from slabwise._arrays.executor import WAITING_THREADS
from slabwise._arrays.read import Read, fill_all
from slabwise._arrays.routes import Route, every_point, routes_for
from slabwise._arrays.table import Share, SortedPoints, Table, shares_of
from slabwise._base.cached import cached_property
from slabwise._base.errors import Error, StorageError
from slabwise._base.limits import MOST_VIRTUAL_DEPTH
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape, element_bytes
from slabwise._formats.info import ArrayInfo, Part, Parts, Placement
from slabwise._selection.indexers import Listed, Points, Range
from slabwise._selection.parts import part_of
from slabwise._selection.selection import Selection
from slabwise._stores.local import LocalFile
from slabwise._stores.recent import Recent
from slabwise._stores.snapshot import FAULTS, Snapshot, unless_changed

PARTS_AT_ONCE = 64
_SLOW_OPENING_S = 0.002  # a slower opening waited for a disk or a server, so further ones run in parallel


class Touched(NamedTuple):
    """A part or a gap that a selection touches, with its share of each indexer."""

    number: int
    shares: list[Share]
    out: NDArray[Any] | None  # the selection's result


class CompositeArray(Array):
    def __init__(self, info: ArrayInfo, parts: Parts, array_for: Callable[[ArrayInfo], Array]) -> None:
        self.info, self.dtype, self._parts, self._array_for = info, info.dtype, parts, array_for
        self._sources: Recent[Array] = Recent(1024)
        self._opens_slowly = info.file.is_remote

    @cached_property
    def _table(self) -> Table:
        return Table(self.info.shape, self._parts.parts)

    @cached_property
    def chunk_shape(self) -> Shape | None:
        """The first source's chunks in this array's coordinates, so that work cut by them decodes each about once."""
        for part in self._parts.parts[:1]:
            with contextlib.suppress(Error):  # a read that needs this source raises
                source, placement = self._placed(part, self._source(part.source))
                if source.info.chunked and placement.axes:
                    sides = [1] * len(part.box)
                    for axis, (theirs, indices) in placement.axes.items():
                        spanned = -(-source.info.chunk_shape[theirs] // indices.step) * part.box[axis].step
                        sides[axis] = min(spanned, self.info.shape[axis])
                    return tuple(sides)
        return None

    def read(self, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
        out, operation = selection.by_indexer(out), self._one_deeper(operation).for_bytes(out.nbytes)
        for where, listed in selection.batches(operation.settings.most_points):
            self._read_parts(self._touched_by(listed, part_of(out, where)), operation, listed)

    def measure(self, selection: Selection, operation: Operation) -> Cost:
        cost, operation = Cost(), self._one_deeper(operation)
        for _, listed in selection.batches(operation.settings.most_points):
            for each, _ in itertools.chain.from_iterable(
                self._routes(self._touched_by(listed, None), operation, listed)
            ):
                cost = cost.plus(each.source.measure(each.selection, operation))
        return cost

    def _touched_by(self, listed: list[Listed], out: NDArray[Any] | None) -> Iterator[Touched]:
        return (Touched(number, shares, out) for number, shares in self._table.touched(listed))

    def _one_deeper(self, operation: Operation) -> Operation:
        if operation.nesting >= MOST_VIRTUAL_DEPTH:
            raise StorageError(f"{self.info.label} is among its own sources, or over {MOST_VIRTUAL_DEPTH} levels deep.")
        return replace(operation, nesting=operation.nesting + 1)

    def _routes(
        self, touched: Iterator[Touched], operation: Operation, listed: list[Listed] | None
    ) -> Iterator[list[tuple[Route, Any]]]:
        """Routes with their results, in groups. A group can be read in any order, and its buffers fit the budget."""
        most = max(operation.settings.buffer_bytes // element_bytes(self.dtype), 1)
        group: list[tuple[Route, Any]] = []
        buffered, is_gap = 0, True
        for (number, shares, out), source, placement in self._opened(touched, operation):
            if listed is not None and placement.box != self._table.box(number):  # the source is smaller than the part
                finders = [each if isinstance(each, Range) else SortedPoints(each, 0) for each in listed]
                shares = (all(placement.box) and shares_of(finders, placement.box)) or []
                if not shares:
                    continue
            was_gap, is_gap = is_gap, number < len(self._table.gaps)
            for each in routes_for(source, placement, shares, most, operation.settings.most_points):
                operation.check()
                size = 0 if each.is_direct else each.selection.size
                is_full = len(group) == PARTS_AT_ONCE or buffered + size > most
                if group and (is_full or was_gap != is_gap or self._table.has_overlaps):
                    yield group
                    group, buffered = [], 0
                group.append((each, out))
                buffered, was_gap = buffered + size, is_gap
        if group:
            yield group

    def _opened(self, touched: Iterator[Touched], operation: Operation) -> Iterator[tuple[Touched, Array, Placement]]:
        while batch := list(itertools.islice(touched, PARTS_AT_ONCE)):
            gaps = self._table.gaps
            parts = {number: self._parts.parts[number - len(gaps)] for number, _, _ in batch if number >= len(gaps)}
            sources = self._sources_of((part.source for part in parts.values()), operation)
            for each in batch:
                part = parts.get(each.number)
                yield each, *(self._placed(part, sources[part.source]) if part else self._gap(gaps[each.number]))

    def _sources_of(self, wanted: Iterable[Hashable], operation: Operation) -> dict[Hashable, Array]:
        names = dict.fromkeys(wanted)
        if not self._opens_slowly or len(names) < 2 or operation.is_shared:
            return {name: self._source(name) for name in names}
        with operation.threads(WAITING_THREADS, "opener") as (workers, _):
            return dict(workers.in_order(self._source, names, ahead=len(names), check=operation.check))

    def _source(self, name: Hashable) -> Array:
        source = self._sources.get(name)
        if source is None or source.info.is_growing or _is_stale(source.info.file):
            began = time.perf_counter()
            source = self._sources.put(name, self._open(name))
            self._opens_slowly = source.info.file.is_remote or time.perf_counter() - began > _SLOW_OPENING_S
        return source

    def _open(self, name: Any) -> Array:
        return self._array_for(self._parts.open(name))

    def _placed(self, part: Part, source: Array) -> tuple[Array, Placement]:
        try:
            placement = part.place(source.info)
        except FAULTS as fault:
            raise self.info.file.explained(fault, self.info.name) from None
        if placement.conversion and not (source.dtype == self.dtype.newbyteorder() and source.casts_to(self.dtype)):
            source = ConvertedArray(source.info, self.dtype, source, placement.conversion.convert)
        return source, placement

    def _gap(self, box: tuple[range, ...]) -> tuple[Array, Placement]:
        """A gap is read from the fill value, which has axes if the dtype is a subarray."""
        first = len(box) - self._parts.fill.ndim
        axes = {axis: Range(axis - first, box[axis]) for axis in range(first, len(box))}
        return _Constant(self.info, self._parts.fill), Placement(box, axes, [])

    def _read_parts(self, touched: Iterator[Touched], operation: Operation, listed: list[Listed] | None = None) -> None:
        """Pass the selection's indexers as `listed` if a source may be smaller than its part."""
        for routes in self._routes(touched, operation, listed):
            reads = [Read(each.source, each.selection, each.target(out)) for each, out in routes]
            self._fill(reads, operation)
            for (each, out), read in zip(routes, reads, strict=True):
                if not each.is_direct:
                    each.store(out, read.out)

    def _fill(self, reads: list[Read], operation: Operation) -> None:
        for array, selection, _ in reads:
            if array.info.file.is_unfinished and (row := _last_row(selection)) >= math.prod(array.info.shape[:1]):
                raise StorageError(
                    f"{self.info.label} needs row {row} of {array.info.label}, which is not written yet."
                )
        files = {id(each.array.info.file): each.array.info.file for each in reads}.values()

        def fill() -> None:
            try:
                for array, selection, _ in reads:
                    array.begin(selection.size)
                fill_all(reads, operation)
            except Error as error:
                raise self._blamed(error, operation) from error.__cause__

        unless_changed(files, fill)

    def _blamed(self, error: Error, operation: Operation) -> Error:
        if operation.nesting > 1 or not isinstance(error, OSError):
            return error
        return type(error)(f"{self.info.label} is a virtual dataset whose source fails. {error}")


class _Constant(Array):
    """A small array in memory."""

    def __init__(self, info: ArrayInfo, values: NDArray[Any]) -> None:
        self.info, self.dtype, self._values = info, values.dtype, values

    def read(self, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
        for where, listed in selection.batches(selection.size):
            grid = every_point(listed)
            part = part_of(out, where)
            key: tuple[Any, ...] = (*(grid[axis] for axis in sorted(grid)), ...)
            part[...] = self._values[key].reshape(part.shape)

    def measure(self, selection: Selection, operation: Operation) -> Cost:
        return Cost()


def _last_row(selection: Selection) -> int:
    for each in selection.indexers:
        if isinstance(each, Range) and each.axis == 0:
            return max(each.indices[0], each.indices[-1])
        if isinstance(each, Points) and 0 in each.axes:
            return int(each.columns[each.axes.index(0)].max())
    return 0


def _is_stale(file: Snapshot) -> bool:
    return (isinstance(file, LocalFile) and not file.is_ours and not os.path.exists(file.path)) or file.changed()

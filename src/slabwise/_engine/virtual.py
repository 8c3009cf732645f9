"""Reads of a virtual dataset, as reads of its sources straight into the result."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._engine.cuts import Tile
from slabwise._engine.delegated import DelegatedReader
from slabwise._engine.gaps import gaps
from slabwise._engine.job import Job
from slabwise._engine.reader import Cost, Reader
from slabwise._errors import Error, StorageError
from slabwise._layout import Layout, Mapping, VirtualLayout
from slabwise._selection.lanes import Column, Lane, Points, Span
from slabwise._selection.overlap import at_places, overlap
from slabwise._selection.parts import part_of
from slabwise._storage.file import StoredFile
from slabwise._storage.recent import Recent

_MOST_NESTING = 16
_BYTES_PER_POINT = 512
_MOST_SCATTERED_BYTES = 2**24


class _Listed(NamedTuple):
    """A batch of a lane of points."""

    axes: tuple[int, ...]
    columns: tuple[Column, ...]


class _Share(NamedTuple):
    """What one mapping holds of one lane."""

    axes: tuple[int, ...]
    where: slice | Column  # in the result
    places: range | tuple[Column, ...]  # in the mapping's box


class _Route(NamedTuple):
    """How to read a mapping's box."""

    reader: Reader
    axes: dict[int, tuple[int, range]]  # for an axis of the box, the source's axis and its indices there
    fixed: list[Span]  # the source's other axes


class VirtualReader(Reader):
    layout: VirtualLayout

    def __init__(self, layout: VirtualLayout, reader_for: Callable[[Layout], Reader]) -> None:
        super().__init__(_with_chunks_of_source(layout))
        self._reader_for, self._delegated = reader_for, DelegatedReader(layout.delegated)
        self._sources: Recent[Reader] = Recent(1024)
        ends = [[(side[0], side[-1]) for side in mapping.target] for mapping in layout.mappings]
        self._ends = np.array(ends, np.int64).reshape(len(ends), len(layout.shape), 2)

    def casts_to(self, dtype: np.dtype[Any]) -> bool:
        return dtype == self.layout.dtype

    def fill(self, lanes: Sequence[Lane], out: NDArray[Any], job: Job) -> None:
        job = self._one_deeper(job)
        for batch, where in _batches(lanes, job):
            part, touched = part_of(out, where), list(self._touched(batch))
            boxes: list[Any] = [tuple(share.where for share in shares) for _, shares in touched]
            for gap in gaps(part.shape, boxes if all(isinstance(lane, Span) for lane in batch) else []):
                part_of(part, gap)[...] = self.layout.fill
            if not job.fits_cache(part.nbytes):
                job = replace(job, may_cache=False)
            for mapping, shares in touched:
                job.check()
                self._read(self._route(mapping), shares, part, job)

    def measure(self, lanes: Sequence[Lane], job: Job) -> Cost:
        job, total = self._one_deeper(job), Cost(0, 0, 0)
        for batch, _ in _batches(lanes, job):
            for mapping, shares in self._touched(batch):
                route = self._route(mapping)
                source_lanes = [lane for share in shares if (lane := _source_lane(route, share)) is not None]
                cost = route.reader.measure([*source_lanes, *route.fixed], job)
                total = Cost(*map(sum, zip(total, cost, strict=True)))
        return total

    def _one_deeper(self, job: Job) -> Job:
        if job.nesting >= _MOST_NESTING:
            raise StorageError(f"{self.layout.label} is among its own sources, or over {_MOST_NESTING} levels deep.")
        return replace(job, nesting=job.nesting + 1)

    def _touched(self, batch: Sequence[Span | _Listed]) -> Iterator[tuple[Mapping, list[_Share]]]:
        near = np.ones(len(self._ends), bool)
        for lane in batch:
            sides = (
                [(lane.axis, np.array([lane.indices[0], lane.indices[-1]]))]
                if isinstance(lane, Span)
                else zip(*lane, strict=True)
            )
            for axis, indices in sides:
                near &= (self._ends[:, axis, 0] <= indices.max()) & (self._ends[:, axis, 1] >= indices.min())
        for number in np.flatnonzero(near).tolist():
            mapping = self.layout.mappings[number]
            shares = list(itertools.takewhile(bool, (_share(lane, mapping.target) for lane in batch)))
            if len(shares) == len(batch):
                yield mapping, [share for share in shares if share]

    def _route(self, mapping: Mapping) -> _Route:
        reader = self._sources.get((mapping.file, mapping.path))
        if reader is None or _is_stale(reader.layout.file):
            reader = self._sources.put((mapping.file, mapping.path), self._reader_for(self.layout.open_source(mapping)))
        source, dtype = reader.layout, self.layout.dtype
        is_same_type = source.dtype == dtype or (source.dtype == dtype.newbyteorder() and reader.casts_to(dtype))
        if is_same_type and (paired := _paired(mapping, source)):
            return _Route(reader, *paired)
        return _Route(self._delegated, {axis: (axis, side) for axis, side in enumerate(mapping.target)}, [])

    def _read(self, route: _Route, shares: list[_Share], out: NDArray[Any], job: Job) -> None:
        file = route.reader.layout.file
        try:
            for group in _groups(route, shares, min(job.settings.memory // 8, _MOST_SCATTERED_BYTES) // out.itemsize):
                _read_group(route, group, out, job)
        except Error as error:
            if not file.changed():
                if job.nesting > 1 or route.reader is self._delegated or not isinstance(error, OSError):
                    raise
                raise type(error)(f"{self.layout.label} is a virtual dataset whose source fails. {error}") from None
        if file.changed():
            raise file.changed_error()


def _is_stale(file: StoredFile) -> bool:
    return not (file.is_remote or os.path.exists(file.path)) or file.changed()


def _paired(mapping: Mapping, source: Layout) -> tuple[dict[int, tuple[int, range]], list[Span]] | None:
    """A Route's axes, if both selections have one shape, axes of length 1 aside, and the source holds its own."""
    box = tuple(map(range, source.shape)) if mapping.source is None else mapping.source
    ours = [axis for axis, count in enumerate(mapping.counts) if count != 1]
    theirs = [axis for axis, side in enumerate(box) if len(side) != 1]
    if [mapping.counts[axis] for axis in ours] != [len(box[axis]) for axis in theirs] or len(box) != len(source.shape):
        return None
    if not all(side and side[-1] < size for side, size in zip(box, source.shape, strict=True)):
        return None
    axes = {a: (b, box[b][mapping.firsts[a] :]) for a, b in zip(ours, theirs, strict=True)}
    return axes, [Span(axis, side) for axis, side in enumerate(box) if len(side) == 1]


def _with_chunks_of_source(layout: VirtualLayout) -> VirtualLayout:
    """Work that is cut into blocks then decodes each chunk about once. The first source stands for all."""
    with contextlib.suppress(Error):  # a read that needs this source raises
        for mapping in layout.mappings[:1]:
            source = layout.open_source(mapping)
            if source.chunked and (paired := _paired(mapping, source)):
                sides = [1] * len(layout.shape)
                for axis, (theirs, indices) in paired[0].items():
                    spanned = -(-source.chunk_shape[theirs] // indices.step) * mapping.target[axis].step
                    sides[axis] = min(spanned, layout.shape[axis])
                return replace(layout, chunk_shape=tuple(sides), chunked=True)
    return layout


def _batches(lanes: Sequence[Lane], job: Job) -> Iterator[tuple[list[Span | _Listed], Tile]]:
    if not lanes:
        yield [], ()
        return
    for batch, where in _batches(lanes[:-1], job):
        lane, start = lanes[-1], 0
        if isinstance(lane, Span):
            yield [*batch, lane], (*where, slice(None))
            continue
        for columns in lane.batches(max(16, job.settings.memory // _BYTES_PER_POINT)):
            yield [*batch, _Listed(lane.axes, columns)], (*where, slice(start, start + len(columns[0])))
            start += len(columns[0])


def _share(lane: Span | _Listed, box: tuple[range, ...]) -> _Share | None:
    if isinstance(lane, Span):
        where, places = overlap(lane.indices, box[lane.axis])
        return _Share((lane.axis,), where, places) if places else None
    found, columns = np.arange(len(lane.columns[0])), []
    for axis, column in zip(*lane, strict=True):
        side, indices = box[axis], column[found]
        found = found[(indices >= side.start) & (indices < side.stop) & ((indices - side.start) % side.step == 0)]
    for axis, column in zip(*lane, strict=True):
        columns.append((column[found] - box[axis].start) // box[axis].step)
    return _Share(lane.axes, found, tuple(columns)) if len(found) else None


def _source_lane(route: _Route, share: _Share) -> Span | Points | None:
    """None where the source has no axis for it."""
    if isinstance(share.places, range):
        found = route.axes.get(share.axes[0])
        return found and Span(found[0], at_places(found[1], share.places))
    pairs = [(*route.axes[axis], at) for axis, at in zip(share.axes, share.places, strict=True) if axis in route.axes]
    if not pairs:
        return None
    axes, shape = tuple(axis for axis, _, _ in pairs), route.reader.layout.shape
    return Points(
        axes, tuple(shape[axis] for axis in axes), tuple(side.start + at * side.step for _, side, at in pairs)
    )


def _groups(route: _Route, shares: list[_Share], most_elements: int) -> Iterator[tuple[_Share, ...]]:
    """Points that are not neighbours in the result pass through a buffer, so they are taken a few at a time."""
    listed = sum(not isinstance(share.places, range) for share in shares)
    across = math.prod(len(share.places) for share in shares if isinstance(share.places, range))
    most = max(1, int((most_elements / across) ** (1 / max(listed, 1))))

    def parts(share: _Share) -> list[_Share]:
        if isinstance(share.where, slice) or isinstance(share.places, range):
            return [share]
        count = 1 if route.axes.keys().isdisjoint(share.axes) else most
        found = []
        for start in range(0, len(share.where), count):
            at, places = share.where[start : start + count], tuple(each[start : start + count] for each in share.places)
            found.append(_Share(share.axes, slice(at[0], at[-1] + 1) if at[-1] - at[0] < len(at) else at, places))
        return found

    return itertools.product(*map(parts, shares))


def _read_group(route: _Route, shares: Sequence[_Share], out: NDArray[Any], job: Job) -> None:
    lanes = [_source_lane(route, share) for share in shares]
    part = part_of(out, [share.where if isinstance(share.where, slice) else slice(None) for share in shares])
    is_direct = all(isinstance(share.where, slice) for share in shares)
    target = part if is_direct else np.empty([1 if lane is None else len(lane) for lane in lanes], out.dtype)
    index: Any = (*(0 if lane is None else slice(None) for lane in lanes), ..., *(None for _ in route.fixed))
    route.reader.fill([*(lane for lane in lanes if lane is not None), *route.fixed], target[index], job)
    if not is_direct:
        everywhere = (
            np.arange(n) if isinstance(s.where, slice) else s.where for s, n in zip(shares, target.shape, strict=True)
        )
        part[np.ix_(*everywhere)] = target

"""Running a plan on an array that is spread over objects which the core cannot open: behind a URL, or in an archive.

An object that is needed whole takes one request. Any other is first opened, for its size and its table of chunks, and
then read as a file is. Both steps run ahead of the decoding.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from slabwise import _native
from slabwise._arrays.array import Cost
from slabwise._arrays.fetched import Fetcher, bytes_per_piece, pieces_of
from slabwise._base.operation import Operation
from slabwise._base.shapes import grid_of
from slabwise._formats.info import ArrayInfo, Chunks, Objects
from slabwise._stores.recent import Recent
from slabwise._stores.remote.transfers import Requests, requested_bytes
from slabwise._stores.snapshot import Damage
from slabwise._stores.store import Head

Orders: TypeAlias = Generator[tuple[_native.Plan, Requests], None, None]
_NOTHING = memoryview(b"")
_WHOLE_BYTES = 2**20  # a part of a smaller unfiltered chunk is not worth a second round trip
_KEPT_BYTES, _MOST_KEPT = 2**25, 2**12
_PLANS_AT_ONCE, _CHUNKS_AT_ONCE, _MOST_MEASURED = 16, 2**12, 2**8


class _Opened(NamedTuple):
    found: _native.ObjectIndex
    head: Head | None


class _Slot:
    opened: _Opened | None = None


class ObjectFetcher(Fetcher):
    def __init__(self, info: ArrayInfo, chunks: Chunks, objects: Objects, layout: _native.Layout) -> None:
        super().__init__(info, chunks)
        self._objects, self._layout, self._absences = objects, layout, 0
        self._grid = grid_of(grid_of(info.shape, info.chunk_shape), objects.chunks)
        self._is_read_whole = not objects.table_bytes and (bool(chunks.codecs) or info.chunk_bytes <= _WHOLE_BYTES)
        self._slots: Recent[_Slot] = Recent(max(1, min(_KEPT_BYTES // max(2 * objects.table_bytes, 1), _MOST_KEPT)))

    def read(self, plan: _native.Plan, operation: Operation) -> None:
        use_cache, parts, absences = self.uses_cache(plan, operation), _by_object(plan), self._absences
        orders = self._whole(parts, use_cache) if self._is_read_whole else self._in_ranges(parts, use_cache, operation)
        with closing(orders), closing(self.arrivals(_fetch, _in_batches(orders, operation), operation)) as arrivals:
            for batch, fetched in arrivals:
                left = iter(fetched)
                plans, shares = [each for each, _ in batch], [list(itertools.islice(left, count)) for _, count in batch]
                with operation.turn:
                    _native.run_fetched(plans, shares, use_cache, operation.settings, operation.check)
                del batch, plans, shares  # or their memory would outlast the wait for the next
        if self._absences != absences and self._objects.confirm:
            self._objects.confirm()

    def measure(self, plan: _native.Plan, operation: Operation) -> Cost:
        """Each object has to be asked for its size, so the first few stand for all."""
        parts = list(itertools.islice(_by_object(plan), _MOST_MEASURED))
        cost = Cost()
        for piece, requests in self._in_ranges(iter(parts), False, operation):
            cost = cost.plus(self.cost_of(piece, requests))
        if self._is_read_whole:
            cost = cost._replace(requests=len(parts))
        else:
            opened, table_bytes = len({number for number, _ in parts}), self._objects.table_bytes
            cost = cost.plus(Cost(0, opened * table_bytes, 0, opened * (1 + self._has_table_last)))
        measured = sum(part.chunks for _, part in parts)
        _, read, decoded, requests_made = (each * plan.chunks // measured for each in cost)
        read = max(read, measured < plan.chunks)  # nothing at all would say that no chunk is stored
        return Cost(plan.chunks, int(read), decoded, requests_made * self.chunks.source.is_remote)

    @property
    def _has_table_last(self) -> bool:
        return self._objects.table_bytes > 0 and self._objects.is_table_last

    def _head(self, number: int, count: int, abandoned: threading.Event | None) -> Head | None:
        objects, place = self._objects, np.unravel_index(number, self._grid) if self._grid else ()
        return objects.store.head(objects.prefix + objects.separator.join(map(str, place)), count, abandoned)

    def _whole(self, parts: Iterator[tuple[int, _native.Plan]], use_cache: bool) -> Orders:
        def order(number: int, part: _native.Plan) -> Callable[..., memoryview]:
            def fetch(start: int, stop: int, abandoned: threading.Event | None) -> memoryview:
                with _naming(part):
                    head = self._head(number, self._objects.most_stored_bytes, abandoned)
                    part.enter(_native.object_index(self._layout, head.size if head else -1, b""))
                self._absences += head is None
                return head.data if head else _NOTHING

            return fetch

        for number, part in parts:
            is_held = use_cache and part.hold_cached()
            yield part, [] if is_held else [(0, self.info.chunk_bytes, order(number, part))]

    def _in_ranges(self, parts: Iterator[tuple[int, _native.Plan]], use_cache: bool, operation: Operation) -> Orders:
        with closing(self.arrivals(_fetch, self._openings(parts), operation)) as arrivals:
            for (part, slot), _ in arrivals:
                assert slot.opened is not None
                found, head = slot.opened
                part.enter(found)
                self._absences += head is None
                with _naming(part):
                    for piece, requests in pieces_of(part, self.chunks, use_cache, operation):
                        yield piece, [(*request[:2], head.fetch) for request in requests if head]

    def _openings(
        self, parts: Iterator[tuple[int, _native.Plan]]
    ) -> Iterator[tuple[tuple[_native.Plan, _Slot], Requests]]:
        """They arrive in order, so an object that has several parts is opened for the first."""
        table_bytes = self._objects.table_bytes

        def order(number: int, part: _native.Plan, slot: _Slot) -> Callable[..., memoryview]:
            def fetch(start: int, stop: int, abandoned: threading.Event | None) -> memoryview:
                with _naming(part):
                    head = self._head(number, 1 if self._has_table_last else max(table_bytes, 1), abandoned)
                    table = head.data[:table_bytes] if head else _NOTHING
                    if head and self._has_table_last and head.size >= table_bytes:
                        table = head.fetch(head.size - table_bytes, head.size, abandoned)
                    slot.opened = _Opened(_native.object_index(self._layout, head.size if head else -1, table), head)
                return _NOTHING

            return fetch

        asked: Recent[_Slot] = Recent(self._slots.limit)
        for number, part in parts:
            slot = self._slots.get(number) or self._slots.put(number, _Slot())
            is_asked = slot.opened is not None or asked.get(number) is slot
            yield (part, asked.put(number, slot)), [] if is_asked else [(0, table_bytes, order(number, part, slot))]


def _fetch(
    start: int, stop: int, fetch: Callable[..., memoryview], abandoned: threading.Event | None = None
) -> memoryview:
    return fetch(start, stop, abandoned)


@contextmanager
def _naming(part: _native.Plan) -> Iterator[None]:
    try:
        yield
    except Damage as damage:
        damage.chunk = damage.chunk if damage.chunk >= 0 else part.first_key
        raise


def _by_object(plan: _native.Plan) -> Iterator[tuple[int, _native.Plan]]:
    if plan.chunks <= _CHUNKS_AT_ONCE:
        yield from plan.by_object()
    else:
        for half in plan.halves(False):
            yield from _by_object(half)


def _in_batches(orders: Orders, operation: Operation) -> Iterator[tuple[list[tuple[_native.Plan, int]], Requests]]:
    """Enough plans at a time to occupy the threads, each with the number of its requests."""
    settings, piece_bytes = operation.settings, bytes_per_piece(operation)
    requests: list[Any]
    batch, requests, size = [], [], 0
    for plan, own in orders:
        batch.append((plan, len(own)))
        requests += own
        size += requested_bytes(own)
        room = settings.ahead_bytes // 4 if len(batch) < settings.threads else piece_bytes
        if size >= room or len(batch) >= max(_PLANS_AT_ONCE, settings.threads):
            yield batch, requests
            batch, requests, size = [], [], 0
    if batch:
        yield batch, requests

"""Running a plan on bytes that the core cannot read in place, such as a URL's.

The core cuts the plan into pieces and lists the ranges that each needs. A piece is decoded once those have been
fetched, while the ranges of later ones are on their way.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import TypeVar

import numpy as np

from slabwise import _native
from slabwise._arrays.array import Cost
from slabwise._base.operation import Operation
from slabwise._formats.info import ArrayInfo, Chunks
from slabwise._stores.inflated import Inflated
from slabwise._stores.remote import ranges
from slabwise._stores.remote.transfers import Fetch, Parts, Requests, fetch_ahead, fetch_in_turn, requested_bytes

T = TypeVar("T")
_PIECE_BYTES_PER_THREAD = 2**21
_MOST_RANGES = 2**15


class Fetcher:
    def __init__(self, info: ArrayInfo, chunks: Chunks) -> None:
        self.info, self.chunks = info, chunks

    def read(self, plan: _native.Plan, operation: Operation) -> None:
        chunks, use_cache = self.chunks, self.uses_cache(plan, operation)
        with closing(
            self.arrivals(chunks.source.fetch, pieces_of(plan, chunks, use_cache, operation), operation)
        ) as each:
            for piece, parts in each:
                if chunks.checksum:
                    chunks.checksum.watch(parts)
                with operation.turn:
                    _native.run_fetched([piece], [parts], use_cache, operation.settings, operation.check)
                del piece  # or its memory would outlast the wait for the next

    def measure(self, plan: _native.Plan, operation: Operation) -> Cost:
        source, cost, furthest = self.chunks.source, Cost(plan.chunks), 0
        for piece, requests in pieces_of(plan, self.chunks, False, operation):
            cost = cost.plus(self.cost_of(piece, requests))
            furthest = max([furthest, *(request[1] for request in requests)])
        if isinstance(source, Inflated):  # it is decoded from its start
            return Cost(1, source.stored_bytes * furthest // source.size, furthest)
        return cost

    def uses_cache(self, plan: _native.Plan, operation: Operation) -> bool:
        return plan.chunks * self.info.chunk_bytes <= operation.settings.cache

    def arrivals(
        self, fetch: Fetch, pieces: Iterator[tuple[T, Requests]], operation: Operation
    ) -> Generator[tuple[T, Parts], None, None]:
        if self.chunks.source.is_remote:
            return fetch_ahead(fetch, pieces, operation.settings.ahead_bytes, operation.check)
        return fetch_in_turn(fetch, pieces)

    def cost_of(self, piece: _native.Plan, requests: Requests) -> Cost:
        decoded = piece.written_chunks() * self.info.chunk_bytes if self.chunks.codecs else 0
        return Cost(0, requested_bytes(requests), decoded, len(requests) * self.chunks.source.is_remote)


def bytes_per_piece(operation: Operation) -> int:
    threads, ahead_bytes = operation.settings.threads, operation.settings.ahead_bytes
    return max(min(ahead_bytes // 4, max(threads, 2) * _PIECE_BYTES_PER_THREAD), ranges.WIDEST_GAP_BYTES)


def pieces_of(
    plan: _native.Plan, chunks: Chunks, use_cache: bool, operation: Operation
) -> Iterator[tuple[_native.Plan, Requests]]:
    """Halves the plan until the index can be searched for a part at once, and then until each part's bytes are few."""
    threads, ahead_bytes = operation.settings.threads, operation.settings.ahead_bytes
    piece_bytes, most_chunks = bytes_per_piece(operation), _native.chunks_per_piece(operation.settings)

    def needed(piece: _native.Plan, gap_bytes: int) -> ranges.Ranges | None:
        found = piece.ranges(use_cache, gap_bytes, _MOST_RANGES)
        return None if found is None else np.frombuffer(found, np.int64).reshape(-1, 2)

    left: list[tuple[_native.Plan, int | None]] = [(plan, None)]  # each with its gap, once it is located
    while left:
        operation.check()
        piece, gap_bytes = left.pop()
        if gap_bytes is None and piece.chunks > most_chunks:
            left += [(half, None) for half in reversed(piece.halves(False))]
            continue
        if gap_bytes is None:
            piece.locate()
            apart = needed(piece, ranges.LEAST_GAP_BYTES)
            gap_bytes = ranges.WIDEST_GAP_BYTES if apart is None else ranges.gap_for(apart)
        found = needed(piece, gap_bytes)
        merged = None if found is None else ranges.merge_ranges(found, max_gap_bytes=gap_bytes)
        # Large filtered chunks come several at a time, so that each thread has one to decode.
        room = ahead_bytes // 2 if chunks.codecs and piece.chunks <= threads else piece_bytes
        is_large = merged is None or ranges.total_bytes(merged) > room
        if is_large and (halves := piece.halves(merged is None or not chunks.codecs)):
            left += [(half, gap_bytes) for half in reversed(halves)]
            continue
        assert merged is not None  # one element is one range
        yield piece, ranges.requests_for(merged)

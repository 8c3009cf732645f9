"""Many requests in flight, in bounded memory."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

from slabwise import _system
from slabwise._base.threads import POLL_S, Event, Task, Workers
from slabwise._stores.remote.ranges import IN_FLIGHT

T = TypeVar("T")
Requests: TypeAlias = Sequence[tuple[int, int, *tuple[Any, ...]]]  # a start, a stop, and what else the fetch takes
Parts: TypeAlias = list[tuple[int, memoryview]]  # where each starts, and its bytes
Fetch: TypeAlias = Callable[..., memoryview]  # takes a request, and perhaps an event to give up at

_CONNECTION_BYTES = 2**16  # what a request holds beside its body
_NAME = "transfer"


def _new_pool() -> None:
    global _pool
    _pool = Workers(IN_FLIGHT, _NAME, daemon=True)  # nobody waits for a request that was abandoned


_pool: Workers
_new_pool()
_system.register_at_fork(after_in_child=_new_pool)


def wait_for(request: Callable[..., T], *arguments: object) -> T:
    """On another thread, so that Ctrl-C works while a server is silent. The request gets an event to give up at."""
    abandoned = Event()
    if threading.current_thread().name == f"slabwise {_NAME}":  # were all to wait for another, none would be left
        return request(*arguments, abandoned)
    try:
        return _pool.submit(request, *arguments, abandoned).result()
    finally:
        abandoned.set()


def fetch_ahead(
    fetch: Fetch, pieces: Iterator[tuple[T, Requests]], memory_bytes: int, check: Callable[[], None] = lambda: None
) -> Generator[tuple[T, Parts], None, None]:
    """Each piece with its bytes, in order, while the requests of later ones are under way.

    A piece's bytes are valid until the next is asked for. One piece is always allowed, whatever its size.
    """
    abandoned, process = Event(), os.getpid()
    ahead: deque[tuple[T, Requests, list[Task[memoryview]]]] = deque()
    held_bytes = held_requests = 0
    waiting = next(pieces, None)
    try:
        while waiting is not None or ahead:
            while waiting is not None and held_requests < 2 * IN_FLIGHT:
                piece, requests = waiting
                if ahead and held_bytes + _weight(requests) > memory_bytes:
                    break
                ahead.append((piece, requests, [_pool.submit(fetch, *request, abandoned) for request in requests]))
                held_bytes, held_requests = held_bytes + _weight(requests), held_requests + max(len(requests), 1)
                waiting = next(pieces, None)
            parts = _arrived(*ahead[0][1:], check)
            piece, requests = ahead.popleft()[:2]
            yield piece, parts
            parts.clear()
            held_bytes, held_requests = held_bytes - _weight(requests), held_requests - max(len(requests), 1)
    finally:
        if process == os.getpid():
            abandoned.set()
            for _, _, tasks in ahead:
                for task in tasks:
                    task.cancel()


def fetch_in_turn(fetch: Fetch, pieces: Iterator[tuple[T, Requests]]) -> Generator[tuple[T, Parts], None, None]:
    """As `fetch_ahead`, for bytes that are near at hand."""
    for piece, requests in pieces:
        yield piece, (parts := [(request[0], fetch(*request)) for request in requests])
        parts.clear()


def requested_bytes(requests: Requests) -> int:
    return sum(request[1] - request[0] for request in requests)


def _weight(requests: Requests) -> int:
    return requested_bytes(requests) + len(requests) * _CONNECTION_BYTES


def _arrived(requests: Requests, tasks: list[Task[memoryview]], check: Callable[[], None]) -> Parts:
    check()
    for task in tasks:
        while not task.ended.wait(POLL_S):
            check()
            for other in filter(Task.done, tasks):
                other.result()  # a failure does not wait for the slow ones
        task.result()
    return [(request[0], task.result()) for request, task in zip(requests, tasks, strict=True)]

"""Many requests in flight, in bounded memory."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

from slabwise import _native, _system
from slabwise._base.threads import POLL_S, Event, Task, Workers
from slabwise._native import REQUESTS_IN_FLIGHT

T = TypeVar("T")
Requests: TypeAlias = Sequence[tuple[int, int, *tuple[Any, ...]]]  # a start, a stop, and what else the fetch takes
Parts: TypeAlias = list[tuple[int, memoryview]]  # where each starts, and its bytes
Fetch: TypeAlias = Callable[..., memoryview]  # takes a request, and perhaps an event to give up at

_CONNECTION_BYTES = 2**16  # what a request holds beside its body
_NAME = "transfer"


def _new_pool() -> None:
    global _pool
    _pool = Workers(REQUESTS_IN_FLIGHT, _NAME, daemon=True)  # nobody waits for a request that was abandoned


_pool: Workers
_new_pool()
_system.register_at_fork(after_in_child=_new_pool)


def wait_for(request: Callable[..., T], *arguments: object) -> T:
    return wait_for_all([partial(request, *arguments)])[0]


def wait_for_all(requests: Sequence[Callable[[Event], T]]) -> list[T]:
    """On other threads, so that Ctrl-C works while a server is silent. Each request gets an event to give up at."""
    abandoned, tasks = Event(), []
    if threading.current_thread().name == f"slabwise {_NAME}":  # were all to wait for another, none would be left
        return [request(abandoned) for request in requests]
    try:
        for request in requests:
            tasks.append(_pool.submit(request, abandoned))
        return _results(tasks)
    finally:
        abandoned.set()
        for task in tasks:
            task.cancel()


def fetch_ahead(
    fetch: Fetch, pieces: Iterator[tuple[T, Requests]], memory_bytes: int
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
            while waiting is not None and held_requests < 2 * REQUESTS_IN_FLIGHT:
                piece, requests = waiting
                if ahead and held_bytes + _weight(requests) > memory_bytes:
                    break
                ahead.append((piece, requests, [_pool.submit(fetch, *request, abandoned) for request in requests]))
                held_bytes, held_requests = held_bytes + _weight(requests), held_requests + max(len(requests), 1)
                waiting = next(pieces, None)
            parts = [(request[0], data) for request, data in zip(ahead[0][1], _results(ahead[0][2]), strict=True)]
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


def _weight(requests: Requests) -> int:
    return sum(request[1] - request[0] + _CONNECTION_BYTES for request in requests)


def _results(tasks: list[Task[T]]) -> list[T]:
    for task in tasks:
        while not task.ended.wait(POLL_S):
            _native.checkpoint()  # where the core has called, it may want to stop
            for other in filter(Task.done, tasks):
                other.result()  # a failure does not wait for the slow ones
        task.result()
    return [task.result() for task in tasks]

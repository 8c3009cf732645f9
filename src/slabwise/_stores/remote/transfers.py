"""Requests on threads of their own, so that many are in flight, and Ctrl-C works while a server is silent."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import partial
from itertools import islice
from typing import TypeVar

from slabwise import _native, _system
from slabwise._base.operation import Cancelled, cancellation
from slabwise._base.threads import POLL_S, Event, Task, Workers
from slabwise._native import REQUESTS_IN_FLIGHT

T = TypeVar("T")
_NAME = "transfer"


def _new_pool() -> None:
    """A forked child needs its own, since it has none of the parent's threads."""
    global _pool
    _pool = Workers(REQUESTS_IN_FLIGHT, _NAME, daemon=True)  # nobody waits for a request that was abandoned


_pool: Workers
_new_pool()
_system.register_at_fork(after_in_child=_new_pool)


def wait_for(request: Callable[..., T], *arguments: object) -> T:
    (answer,) = answers([partial(request, *arguments)])
    return answer


def answers(
    requests: Iterable[Callable[[Event], T]], *, ahead: int = 2 * REQUESTS_IN_FLIGHT, is_remote: bool = True
) -> Generator[T, None, None]:
    """Run at most `ahead` requests at once, and yield in order. Each gets an event that is set if it is abandoned."""
    abandoned, process, requests = Event(), os.getpid(), iter(requests)
    # A pool thread runs its requests itself, since waiting for the pool could deadlock.
    if not is_remote or threading.current_thread().name == f"slabwise {_NAME}":
        yield from (request(abandoned) for request in requests)
        return
    tasks: deque[Task[T]] = deque()
    try:
        while True:
            for request in islice(requests, max(ahead, 1) - len(tasks)):
                tasks.append(_pool.submit(request, abandoned))
            if not tasks:
                return
            while not tasks[0].ended.wait(POLL_S):
                _native.checkpoint()  # raises if the core called us and its read has been stopped
                if (cancelled := cancellation.get()) is not None and cancelled.is_set():
                    raise Cancelled
                for other in filter(Task.done, tasks):
                    other.result()  # a failure does not wait for the slow ones
            yield tasks.popleft().result()
    finally:
        if process == os.getpid():
            abandoned.set()
            for task in tasks:
                task.cancel()

"""The threads on which Python code works ahead of, or beside, its caller.

Ctrl-C can raise between any two bytecodes of the main thread, and the events, conditions and futures of the standard
library then leave a lock held. So those here take no lock: each change is one assignment or one call into C. Starting
and joining a Thread take locks too, so the main thread does neither.
"""

from __future__ import annotations

import _thread
import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

S = TypeVar("S")
T = TypeVar("T")
_IDLE_S, POLL_S = 0.1, 0.05
_local = threading.local()


class Lock(_thread.RLock):  # type: ignore[misc]
    """A reentrant lock for `with`. Python 3.14 can raise between taking a plain lock and entering the block."""

    def __enter__(self) -> None:  # type: ignore[override]
        try:
            self.acquire()
        except BaseException:
            with suppress(RuntimeError):  # it was the wait that was interrupted
                self.release()
            raise

    def if_free(self, call: Callable[[], object]) -> None:
        """Make the call under the lock, unless any thread holds it, even this one."""
        if self._is_owned():  # type: ignore[attr-defined]
            return
        try:
            if self.acquire(blocking=False):
                call()
        finally:
            try:  # noqa: SIM105, since Ctrl-C could raise inside `suppress`
                self.release()
            except RuntimeError:
                pass


class Event(threading.Event):
    """A lock-free event that is never cleared. Waiters also poll the flag, so a lost wake-up only delays them."""

    def __init__(self) -> None:
        self._is_set = False
        self._wake: SimpleQueue[None] = SimpleQueue()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        if not self._is_set:
            self._is_set = True
            self._wake.put(None)

    def wait(self, timeout: float | None = None) -> bool:
        end = math.inf if timeout is None else time.monotonic() + timeout
        while not self._is_set and (left := end - time.monotonic()) > 0:
            with suppress(Empty):
                self._wake.put(self._wake.get(timeout=min(left, POLL_S)))  # for the next waiter
        return self._is_set


class Task(Future[T]):
    """A lock-free Future. Even a cancelled one is done only once a worker has taken it from the queue."""

    _value: T

    def __init__(self, work: Callable[[], T]) -> None:
        self._work: Callable[[], T] | None = work
        self._error: BaseException | None = None
        self.ended = Event()

    def cancel(self) -> bool:
        """Work that has begun goes on."""
        work, self._work = self._work, None
        return work is not None

    def run(self, caught: type[BaseException]) -> None:
        work, self._work = self._work, None
        try:
            if work is None:
                raise CancelledError
            self._value = work()
        except caught as error:
            self._error = error
        del work
        self.ended.set()
        del self  # the error's traceback holds this frame

    def done(self) -> bool:
        return self.ended.is_set()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not self.ended.wait(timeout):
            raise TimeoutError
        return self._error

    def result(self, timeout: float | None = None) -> T:
        if (error := self.exception(timeout)) is None:
            return self._value
        try:
            raise error
        finally:
            del self, error


def sheltered(call: Callable[[], object]) -> None:
    """Make a call where no signal handler can interrupt it, and wait for it."""
    ended = Event()

    def run() -> None:
        try:
            call()
        finally:
            ended.set()

    if threading.get_ident() == threading.main_thread().ident:
        with suppress(RuntimeError):  # no thread can be started
            _thread.start_new_thread(run, ())
            ended.wait()
            return
    call()


class _ExitSignal:
    """Stored in a thread-local, it sets the event when that thread exits. That replaces `Thread.join`."""

    def __init__(self, gone: Event) -> None:
        self._exited = gone

    def __del__(self) -> None:
        self._exited.set()


def _popped(items: deque[T]) -> T | None:
    try:
        return items.popleft()
    except IndexError:
        return None


class Workers:
    """Up to `count` threads, started as they are needed.

    ThreadPoolExecutor refuses work once the main thread has ended, which loses a save that was a script's last act.
    These threads end when they are idle, so nothing has to stop them at exit. Where none can be started, the caller
    does the work.
    """

    def __init__(
        self, count: int, name: str, *, daemon: bool = False, begin: Callable[[], object] = lambda: None
    ) -> None:
        """Each thread first calls `begin`."""
        self._begin = begin
        self._count, self._name, self._daemon, self._process = count, f"slabwise {name}", daemon, os.getpid()
        self._queue: deque[Task[Any]] = deque()
        self._free_slots = deque(range(count))  # the slots that have no thread
        self._exited: dict[int, Event] = {}  # for the latest thread in each slot
        self._idle: set[int] = set()
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._closed = False

    def submit(self, work: Callable[..., T], /, *arguments: Any) -> Task[T]:
        self._queue.append(task := Task(partial(work, *arguments)))
        self._dispatch()
        return task

    def _dispatch(self) -> None:
        """Wake or start a thread for the queue. Threads check it again on idling or exiting, so no task is missed."""
        if self._idle:
            self._wake.put(None)
        if len(self._queue) <= len(self._idle) or not self._free_slots:
            return
        if not self._closed and not sys.is_finalizing():
            sheltered(partial(self._start, self._daemon or threading.current_thread().daemon))
        while len(self._free_slots) == self._count and self._run_next(Exception):
            pass

    def _start(self, daemon: bool) -> None:
        if (slot := _popped(self._free_slots)) is None:
            return
        gone = self._exited[slot] = Event()
        try:
            threading.Thread(target=self._serve, args=(slot, gone), name=self._name, daemon=daemon).start()
        except (RuntimeError, MemoryError):  # the interpreter is ending, or the system allows no more threads
            self._free_slots.append(slot)
            gone.set()

    def _serve(self, slot: int, gone: Event) -> None:
        _local.exit_signal = _ExitSignal(gone)
        self._begin()
        while self._run_next(BaseException) or self._wait_for_work(slot):
            pass
        self._free_slots.append(slot)
        self._dispatch()

    def _run_next(self, caught: type[BaseException]) -> bool:
        if (task := _popped(self._queue)) is None:
            return False
        if self._closed:
            task.cancel()
        task.run(caught)
        del task  # an error's traceback leads to this frame too
        return True

    def _wait_for_work(self, slot: int) -> bool:
        """Wait for work. False if the thread should exit."""
        self._idle.add(slot)
        try:
            if not self._queue and not self._closed:
                self._wake.get(timeout=None if self._daemon else _IDLE_S)
            return not self._closed
        except Empty:
            return False
        finally:
            self._idle.remove(slot)

    def map(self, work: Callable[[S], T], items: Iterable[S]) -> Iterator[T]:
        tasks = [self.submit(work, item) for item in items]
        try:
            return iter([task.result() for task in tasks])
        finally:
            while tasks:
                tasks.pop().cancel()

    def in_order(
        self, work: Callable[[S], T], items: Iterable[S], *, ahead: int, check: Callable[[], None]
    ) -> Iterator[tuple[S, T]]:
        """Each item with its result, while at most `ahead` are under way. `check` may raise to end the wait."""
        running: deque[tuple[S, Task[T]]] = deque()

        def oldest() -> tuple[S, T]:
            while not running[0][1].ended.wait(POLL_S):
                check()
            check()
            item, task = running.popleft()
            return item, task.result()

        for item in items:
            if len(running) >= max(ahead, 1):
                yield oldest()
            running.append((item, self.submit(work, item)))
        while running:
            yield oldest()

    @property
    def is_forked(self) -> bool:
        """Whether this is a forked child, which has none of the pool's threads."""
        return self._process != os.getpid()

    def shutdown(self) -> None:
        """Drop the work that has not begun, and wait for the rest."""
        if self.is_forked:
            return
        self._closed = True
        for _ in range(len(self._idle)):
            self._wake.put(None)
        # The garbage collector may call this on any of our threads, and the others may be waiting for that one.
        if not sys.is_finalizing() and not threading.current_thread().name.startswith(self._name):
            for gone in self._exited.copy().values():
                gone.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()


def read_ahead(steps: Iterator[Callable[[], T]], cancelled: threading.Event | None = None) -> Generator[T, None, None]:
    """The steps' results, in order. One step runs ahead, but none after the generator is closed."""
    with Workers(1, "read-ahead") as workers:
        try:
            step, ahead = next(steps, None), None
            while step is not None:
                ready = [step() if ahead is None or workers.is_forked else ahead.result()]
                step = next(steps, None)
                ahead = None if step is None or workers.is_forked else workers.submit(step)
                yield ready.pop()  # holding it here would keep a third block alive
        finally:
            if cancelled is not None:
                cancelled.set()

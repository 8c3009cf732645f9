"""The end of a file, where a transaction's new bytes go without waiting for the commit."""

from __future__ import annotations

import gc
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _system
from slabwise._base.threads import POLL_S, Event, Task, Workers
from slabwise._stores import durable
from slabwise._write.transaction.other_writers import OtherWriters

_SMALL_BYTES, _MOST_GATHERED_BYTES = 2**14, 2**22
_SYNC_STEP_BYTES = 2**22
_LEAST_BEHIND_BYTES = 2**19  # a smaller write takes less time than handing it to a thread
# The garbage collector is paused during a background write. Freeing an h5py object on that thread would wait for
# libhdf5's lock, whose holder may be waiting for the write.
_pausing_gc: set[int] = set()


class Tail:
    """Gathers small writes, of which libhdf5 makes several per dataset. It never overwrites another writer's bytes."""

    def __init__(self, descriptor: int, most_bytes: int) -> None:
        self._descriptor, self._most_bytes = descriptor, min(most_bytes, _MOST_GATHERED_BYTES)
        self.other_writers = OtherWriters(descriptor)
        self._start = self._syncing_to = os.fstat(descriptor).st_size  # nothing lies on disk from `_start` on
        self._gathered = bytearray()
        self.lent: NDArray[Any] | None = None  # unchanged until `wait`, so safe to write in the background
        self._worker = Workers(1, "writer")
        self._behind: Task[None] | None = None

    def wait(self, *, quietly: bool = False) -> None:
        """Wait for the background write. If it failed, every later wait raises, so no commit can follow."""
        if self._behind is None:
            return
        error = self._behind.exception()
        _resume_gc(id(self))
        if error is None:
            self._behind = None
        elif not quietly:
            raise error

    def read_at(self, offset: int, to: memoryview) -> None:
        """Read any part of the file, including the gathered writes."""
        self.wait(quietly=True)
        durable.read_padded(self._descriptor, to, offset)
        first = max(offset, self._start)
        if first < offset + len(to):
            part = self._gathered[first - self._start : offset + len(to) - self._start]
            to[first - offset : first - offset + len(part)] = part

    def write(self, offset: int, data: memoryview) -> None:
        end = offset + len(data)
        if len(data) > min(_SMALL_BYTES, self._most_bytes) or offset < self._start:
            if end > self._start:
                self.drain()
            if len(data) >= _LEAST_BEHIND_BYTES and (lent := self.lent) is not None and _is_all_of(data, lent):
                self._write_behind(offset, lent)
            else:
                self._write(offset, data)
            return
        if end - self._start > self._most_bytes:
            self.drain()
            if offset < self._start:
                self._write(offset, data)
                return
            self._start = offset
        if (gap := offset - self._start - len(self._gathered)) > 0:
            self._gathered += bytes(gap)
        self._gathered[offset - self._start : end - self._start] = data

    def drain(self) -> None:
        self.wait()
        if self._gathered:
            self._write(self._start, self._gathered)
            self._gathered = bytearray()

    def _write(self, offset: int, data: bytearray | memoryview) -> None:
        self.wait()
        end = offset + len(data)
        with self.other_writers.resizing(end, at_least=True):
            durable.write_all(self._descriptor, data, offset)
        self._start = max(self._start, end)
        self._start_syncing(end)

    def _write_behind(self, offset: int, array: NDArray[Any]) -> None:
        """Write a large array on another thread, while libhdf5 lays out the next datasets."""
        self.wait()
        self._start_syncing(offset)
        data, started = array.reshape(-1).view(np.uint8).data, Event()

        def write() -> None:
            started.set()
            with self.other_writers.resizing(offset + len(data), at_least=True):
                durable.write_all(self._descriptor, data, offset)

        if gc.isenabled() or _pausing_gc:
            _pausing_gc.add(id(self))
            gc.disable()
        self._start, self._behind = max(self._start, offset + len(data)), self._worker.submit(write)
        # Waiting hands the worker the GIL. If it is stuck in an earlier garbage collection, write here instead.
        if not started.wait(POLL_S) and self._behind.cancel():
            self._behind = Task(write)
            self._behind.run(Exception)

    def _start_syncing(self, end: int) -> None:
        if end - self._syncing_to >= _SYNC_STEP_BYTES:
            _system.start_syncing(self._descriptor, self._syncing_to, end - self._syncing_to)
            self._syncing_to = end

    def resize(self, size: int) -> None:
        self.drain()
        with self.other_writers.resizing(size):
            _system.ftruncate(self._descriptor, size)
        self._start = size


def _resume_gc(*tails: int) -> None:
    if _pausing_gc.intersection(tails):
        _pausing_gc.difference_update(tails)
        if not _pausing_gc:
            gc.enable()


_system.register_at_fork(after_in_child=lambda: _resume_gc(*_pausing_gc))


def _is_all_of(data: memoryview, array: NDArray[Any]) -> bool:
    """Whether libhdf5 has passed on the caller's own memory, as it does unless it converts the values."""
    return len(data) == array.nbytes and np.frombuffer(data, np.uint8).ctypes.data == array.ctypes.data

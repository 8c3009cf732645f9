"""Keeping up with an array that grows."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.joined import Run
from slabwise._arrays.read import read
from slabwise._base.config import whole_number
from slabwise._base.errors import BadTypeError, BadValueError, ChangedError, LockedError, UnsettledError
from slabwise._base.operation import Operation
from slabwise._base.shapes import element_bytes
from slabwise._formats.info import Parts
from slabwise._formats.progress import Progress, progress_of
from slabwise._handles.tracker import ArrayTracker
from slabwise._selection.selection import Selection

Rows = tuple[int, NDArray[Any]]
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.001, 0.05
_MOST_RETRIES = 100


def refreshed(old: ArrayTracker) -> ArrayTracker:
    """A tracker for the array as it is now. A file that is open for writing need not be reopened."""
    if old.handle.writer:
        return old.renewed()
    tracker = ArrayTracker.open(old.handle.renewed(), old.name, old.transform)
    tracker.may_grow = True
    return tracker


def follow(
    tracker: ArrayTracker, refresh: Callable[[], ArrayTracker], start: int, timeout: float | None
) -> Generator[Rows, None, None]:
    """Yield rows as they arrive. `refresh` gives a new tracker, and updates the caller's Dataset too."""
    if not tracker.shape:
        raise BadTypeError(f"{tracker.label} has no axes, so it has no rows to follow.")
    count = tracker.shape[0]
    start = whole_number(start, "start", least=-(2**63))
    if timeout is not None and (isinstance(timeout, bool) or not isinstance(timeout, numbers.Real)):
        raise BadTypeError(f"timeout is a number of seconds or None, not {timeout!r}.")
    if timeout is not None and not timeout >= 0:
        raise BadValueError(f"timeout cannot be {timeout}.")
    return _Follower(tracker, refresh, max(start + count, 0) if start < 0 else start, timeout).rows()


class _Follower:
    def __init__(
        self, tracker: ArrayTracker, refresh: Callable[[], ArrayTracker], start: int, timeout: float | None
    ) -> None:
        self._seen, self._refresh, self._next, self._timeout = tracker, refresh, start, timeout
        self._array = self._seen.found.array(self._seen.transform) if self._seen.found else None
        self._counted = 0
        self._had_writer = bool(self._seen.found and self._seen.found.is_growing)
        row_bytes = math.prod(self._seen.indexed_shape[1:]) * element_bytes(self._seen.element_dtype)
        self._most_rows = max(Operation().settings.buffer_bytes // max(row_bytes, 1), 1)

    def rows(self) -> Generator[Rows, None, None]:
        pause_s, since, retries = _FIRST_PAUSE_S, time.monotonic(), 0
        while True:
            began, is_over = time.monotonic(), False
            try:
                progress = self._look()
                pause_s = max(pause_s, time.monotonic() - began)
                while self._next < progress.rows:
                    first, block = self._next, self._read(progress.rows)
                    self._next += len(block)
                    yield first, block
                    pause_s, since, retries = _FIRST_PAUSE_S, time.monotonic(), 0
                is_over, retries = self._is_over(progress), 0
            except LockedError:  # a writer is starting, or holds the file without SWMR
                pass
            except _Replaced as replaced:
                raise ChangedError(*replaced.args) from None
            except ChangedError as error:  # a commit happened during the read; smaller reads may fit between two
                retries += 1
                if retries > _MOST_RETRIES or (isinstance(error, UnsettledError) and self._most_rows == 1):
                    raise
                self._most_rows = max(self._most_rows // 4, 1)
                continue
            left_s = math.inf if self._timeout is None else since + self._timeout - began
            if is_over or left_s <= 0:
                return
            Operation().check()
            time.sleep(min(pause_s, left_s))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _look(self) -> Progress:
        old, new = self._seen, self._refresh()
        array, progress = new.run(lambda array: (array, progress_of(array.info, self._next)))
        is_alike = (old.indexed_shape[1:], old.dtype) == (new.indexed_shape[1:], new.dtype) and new.shape
        if not is_alike or new.indexed_shape[0] < self._counted or not _continues(self._array, array):
            raise _Replaced(
                f"{new.label} has changed other than by new rows: from shape {old.shape}, {old.dtype} "
                f"to shape {new.shape}, {new.dtype}. Follow it anew."
            )
        rows = min(progress.rows, new.indexed_shape[0])
        self._seen, self._array, self._counted = new, array, min(rows, self._next)
        self._had_writer |= progress.is_growing
        # Rows that arrived after the refresh need another poll, even if the writer has closed the file.
        return progress._replace(rows=rows, is_awaited=progress.is_awaited or progress.rows > rows)

    def _is_over(self, progress: Progress) -> bool:
        if progress.is_growing or progress.is_awaited:
            return False
        assert self._array is not None
        is_open = self._array.info.file.is_live
        return self._had_writer or progress.is_unfinished or (self._timeout is None and not is_open)

    def _read(self, stop: int) -> NDArray[Any]:
        tracker = self._seen

        def work(array: Array) -> NDArray[Any]:
            side, end = array.sides[0], self._next + self._most_rows
            end = min(end - end % side if end - end % side > self._next else end, stop)
            everything, operation = Selection.everything(tracker.indexed_shape), Operation()
            block = read(array, everything.select(slice(self._next, end), tracker.label), operation)
            # A writer rewrites its last chunk in place if the size is the same, and not every codec would notice.
            last = max(stop - stop % side, self._next)
            if array.info.file.is_growing and array.info.filters and last < end and not block.dtype.hasobject:
                again = read(array, everything.select(slice(last, end), tracker.label), operation.for_bytes(math.inf))
                if again.tobytes() != block[last - self._next :].tobytes():
                    raise array.info.file.changed_error()
            return block

        block = tracker.run(work)
        self._counted = self._next + len(block)
        return block


class _Replaced(Exception):
    pass


def _continues(old: Array | None, new: Array) -> bool:
    """Whether the rows that were seen are still where they were."""
    if old is None:
        return True
    before, after = (each.info.storage.parts if isinstance(each.info.storage, Parts) else None for each in (old, new))
    if isinstance(before, Run) and isinstance(after, Run):
        count = len(before)
        return before.axis != 0 or np.array_equal(before.starts[:count], after.starts[:count])
    return old.info.file.stamp[:2] == new.info.file.stamp[:2] or old.info.file.is_ours or old.info.file.is_remote

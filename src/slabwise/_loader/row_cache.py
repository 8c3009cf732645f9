"""A copy in memory of a field with tiny rows, such as labels. Finding such a row costs far more than reading it."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.read import read
from slabwise._base.errors import Error
from slabwise._base.operation import Operation
from slabwise._selection.selection import Selection

MOST_ROW_BYTES = 512
_LOAD_AFTER = 64  # the field is loaded once 1/64 of its rows were asked for, so short loops skip it


class RowCache:
    def __init__(self, selection: Selection, share: float) -> None:
        """`share` is the fraction of the read-ahead budget that it may take."""
        self._selection, self._share, self._lock = selection, share, threading.Lock()
        self.clear()

    def clear(self) -> None:
        self._array: Array | None = None
        self._values: NDArray[Any] | None = None
        self._rows_left = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return RowCache, (self._selection, self._share)

    def values(self, array: Array, rows_wanted: int, operation: Operation) -> NDArray[Any] | None:
        """The cached rows of this version of the array, or None if the caller must read them from the file."""
        info, selection = array.info, self._selection
        if info.is_elsewhere or info.file.is_remote or info.file.is_live or array.dtype.hasobject:
            return None
        if selection.size * array.dtype.itemsize > self._share * operation.settings.ahead_bytes:
            return None
        if not self._lock.acquire(blocking=False):
            return None
        try:
            if array is not self._array:
                self._array, self._values, self._rows_left = array, None, selection.shape[0] / _LOAD_AFTER
            if self._rows_left < 0:
                self._rows_left = float("inf")
                with suppress(Error):  # a damaged row raises at its own batch
                    self._values = read(array, selection, operation)
            self._rows_left -= rows_wanted
            return self._values
        finally:
            self._lock.release()

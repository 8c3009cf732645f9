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
_PATIENCE = 64  # it is read once this part of its rows has been asked for, so that a short loop is spared


class Resident:
    def __init__(self, selection: Selection, share: float) -> None:
        """`share` is its part of the memory for work under way."""
        self._selection, self._share, self._lock = selection, share, threading.Lock()
        self.clear()

    def clear(self) -> None:
        self._array: Array | None = None
        self._values: NDArray[Any] | None = None
        self._rows_left = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, (self._selection, self._share)

    def values(self, array: Array, rows_wanted: int, operation: Operation) -> NDArray[Any] | None:
        """Of this version of the array, or None if the rows are to be read from it."""
        info, selection = array.info, self._selection
        if info.is_elsewhere or info.file.is_remote or info.file.is_live or array.dtype.hasobject:
            return None
        if selection.size * array.dtype.itemsize > self._share * operation.settings.ahead_bytes:
            return None
        if not self._lock.acquire(blocking=False):
            return None
        try:
            if array is not self._array:
                self._array, self._values, self._rows_left = array, None, selection.shape[0] / _PATIENCE
            if self._rows_left < 0:
                self._rows_left = float("inf")
                with suppress(Error):  # a damaged row raises at its own batch
                    self._values = read(array, selection, operation)
            self._rows_left -= rows_wanted
            return self._values
        finally:
            self._lock.release()

"""The memory that batches are read into."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

from slabwise._base.shapes import Shape
from slabwise._devices.device import Device, in_private
from slabwise._devices.region import Region

_LARGE_BYTES, _PATIENCE_S = 2**20, 0.002
_MOST_EXCESS = 3


class Buffers:
    """Allocates the batches of one field. The pool reuses memory only when no batch, view or tensor holds it."""

    def __init__(self, device: Device, *, is_uneven: bool) -> None:
        self._device, self._is_uneven = device, is_uneven
        self._most_rows = self._most_elements = 0

    def allocate(self, due: threading.Event, shape: Shape, dtype: np.dtype[Any]) -> Any:
        """An array, or a Region where the host cannot address the device.

        `due` is set once the consumer waits for this batch, or it has waited long enough for memory.
        """
        if dtype.hasobject or not dtype.itemsize:
            return np.empty(shape, dtype)
        if self._is_uneven:  # round up to few sizes, so that most batches can reuse a buffer
            size = math.prod(shape)
            if not size <= (most := self._most_elements) <= _MOST_EXCESS * size:
                most = self._most_elements = size + size // 4
            return self._take(due, (most,), dtype)[:size].reshape(shape)
        rows = self._most_rows = max(self._most_rows, shape[0])  # so a short last batch reuses a buffer
        return self._take(due, (rows, *shape[1:]), dtype)[: shape[0]]

    def _take(self, due: threading.Event, shape: Shape, dtype: np.dtype[Any]) -> Any:
        # Wait briefly for the consumer to drop a batch, since reusing its memory is far cheaper than fresh pages.
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes >= _LARGE_BYTES and not self._device._pool.can_reuse(nbytes):
            due.wait(_PATIENCE_S)
            due.set()
        with in_private():
            region = Region.allocate(self._device, shape, dtype)
            return region.numpy() if self._device._addressable else region

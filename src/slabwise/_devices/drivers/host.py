from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from slabwise._base import machine
from slabwise._base.units import format_bytes
from slabwise._devices.pool import ALIGNMENT

_HUGE_PAGE_BYTES = 2**21


class HostMemory:
    """Its memory is a NumPy array, and dropping that frees it."""

    most_cached_bytes = 2**28

    def __init__(self, description: str) -> None:
        self.description = description

    def allocate(self, nbytes: int) -> NDArray[np.uint8]:
        if nbytes > machine.memory_bytes():  # the system might promise it, and kill the process later
            raise MemoryError(f"this machine has {format_bytes(machine.memory_bytes())}; the device 'disk' has more")
        # NumPy asks for huge pages, but only the aligned ones can be had, and the small pages around them cost more.
        alignment = _HUGE_PAGE_BYTES if nbytes >= 2 * _HUGE_PAGE_BYTES else ALIGNMENT
        padded = np.empty(nbytes + alignment, np.uint8)
        start = -padded.ctypes.data % alignment
        return padded[start : start + nbytes]

    def free(self, memory: NDArray[np.uint8]) -> None:
        pass

    def host_view(self, memory: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return memory

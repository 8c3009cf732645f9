"""The primitives behind a Device. Other packages implement them too: see docs/devices.md.

A driver has one queue, which runs its copies in order. Whoever queues a copy keeps its memory alive and waits for it.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

PROTOCOL = 1
CPU, CUDA, CUDA_HOST, OPENCL, EXTENSION = 1, 2, 3, 4, 12  # device types, the same in DLPack and Arrow
LARGEST_PITCH = 2**31 - 1


class Rows(NamedTuple):
    """One side of a copy. In host memory, `memory` is a flat uint8 array; on the device, it is from `allocate`."""

    memory: Any
    offset: int
    pitch: int  # bytes from one row to the next, at least the row's width


class Event(Protocol):
    def wait(self) -> object: ...


class Driver(Protocol):
    description: str

    def allocate(self, nbytes: int) -> Any:
        """Raises MemoryError if there is not enough."""

    def free(self, memory: Any) -> None: ...


class HostDriver(Driver, Protocol):
    """Memory that the processor can address."""

    def host_view(self, memory: Any) -> NDArray[np.uint8]: ...


class OpaqueDriver(Driver, Protocol):
    """Memory that only copies can reach. The two sides of a copy never overlap."""

    def copy_in(self, target: Rows, source: Rows, width: int, count: int) -> None: ...

    def copy_out(self, target: Rows, source: Rows, width: int, count: int) -> None: ...

    def copy_within(self, target: Rows, source: Rows, width: int, count: int) -> None: ...

    def event(self) -> Event:
        """Marks the copies that this thread has queued so far."""

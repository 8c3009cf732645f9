"""A driver with its pool and its counts, and ownership of the memory that it hands out."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from slabwise._base.config import size_in_bytes
from slabwise._base.errors import DeviceError
from slabwise._base.threads import Lock
from slabwise._devices.driver import CPU, EXTENSION, Driver, Event
from slabwise._devices.pool import Block, Pool

_is_private = ContextVar("is_private", default=False)


@contextmanager
def in_private() -> Iterator[None]:
    """Inside, views of memory are for our own use, and the pools set no fence unless they run out.

    A fence ruins a CUDA graph that another thread is capturing, so our own threads leave fences to the program's.
    """
    token = _is_private.set(True)
    try:
        yield
    finally:
        _is_private.reset(token)


@dataclass(frozen=True, kw_only=True)
class Stats:
    """The memory use and traffic of a device, as `Device.stats` returns them.

    Attributes:
        in_use: The bytes that arrays hold now.
        cached: The bytes that the pool keeps for reuse.
        peak: The most bytes that were in use at once.
        allocations: How often the pool has asked the driver for memory.
        bytes_to_host: The bytes copied from the device to the host.
        bytes_from_host: The bytes copied from the host to the device. A chunk that the device decodes counts as stored.
    """

    in_use: int
    cached: int
    peak: int
    allocations: int
    bytes_to_host: int
    bytes_from_host: int


class Device:
    """A place where arrays live, as `slabwise.device` returns it. Each device has one pool of memory."""

    def __init__(self, name: str, driver: Driver, find: Callable[[str], Device]) -> None:
        self._name, self._find = name, find
        self._driver: Any = driver
        self._addressable = hasattr(driver, "host_view")
        self._exchange_id: tuple[int, int] = getattr(
            driver, "exchange_id", (CPU if self._addressable else EXTENSION, 0)
        )
        self._forked = False
        self._is_in_core = hasattr(driver, "compile")  # CUDA and OpenCL, whose drivers the core calls itself
        self._has_fences = hasattr(driver, "fence_other_libraries")
        self._pool = Pool(
            name, driver, most_cached_bytes=getattr(driver, "most_cached_bytes", 2**30), fence=self._new_fence
        )
        self._moved = [0, 0]  # to the host, and from it
        self._counting, self._compiling = Lock(), Lock()
        self._why_no_kernels: str | None = None if self._is_in_core else "it has no kernels"
        self._are_kernels_checked = False

    @property
    def name(self) -> str:
        """The name that `slabwise.device` takes for this device."""
        return self._name

    @property
    def description(self) -> str:
        """One line of text that says what the device is."""
        return str(self._driver.description)

    @property
    def page_locked(self) -> bool:
        """Whether this is host memory that an accelerator's driver has locked."""
        return bool(getattr(self._driver, "page_locked", False))

    @property
    def limit(self) -> int | None:
        """The most bytes that the pool may hold, in use and cached together, or None if there is no limit.

        You can set it to a number, to text such as `"2GB"`, or to None. An allocation past it raises MemoryError.
        """
        return self._pool.limit

    @limit.setter
    def limit(self, size: int | str | None) -> None:
        self._pool.limit = None if size is None else size_in_bytes(size, "limit", least=0)
        self.trim()

    def stats(self) -> Stats:
        """Return how much memory the device uses, and how many bytes have moved to and from it."""
        self._check_process()
        (in_use, cached), (to_host, from_host) = self._pool.usage(), self._moved
        return Stats(
            in_use=in_use,
            cached=cached,
            peak=self._pool.peak,
            allocations=self._pool.allocations,
            bytes_to_host=to_host,
            bytes_from_host=from_host,
        )

    def trim(self) -> None:
        """Give the memory that the pool has cached back to the driver."""
        self._check_process()
        self._pool.trim()

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<slabwise.Device {self._name}: {self.description}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._find, (self._name,)

    def _check_process(self) -> None:
        if self._forked:
            raise forked_error(self._name)

    def _count(self, *, to_host: int = 0, from_host: int = 0) -> None:
        with self._counting:
            self._moved = [self._moved[0] + to_host, self._moved[1] + from_host]

    def _kernel_problem(self) -> str:
        """Why the core cannot run kernels here, or nothing. The first call compiles them."""
        if self._why_no_kernels is None:
            with self._compiling:
                try:
                    if self._why_no_kernels is None:
                        self._driver.compile()
                        self._why_no_kernels = ""
                except DeviceError as error:
                    self._why_no_kernels = str(error).rstrip(".")
        return self._why_no_kernels or ""

    def _new_fence(self) -> Event | None:
        event: Event | None = self._driver.fence_other_libraries()
        return event

    def _fence(self) -> None:
        """Wait for the work that other libraries have queued."""
        if not self._has_fences:
            return
        if (event := self._new_fence()) is None:
            raise DeviceError(
                f"This array on {self} is shared with another library, whose work cannot be waited for while a CUDA "
                "graph is being captured. Use the array before or after the capture."
            )
        event.wait()

    def _before_fork(self) -> None:
        self._pool.lock.acquire()

    def _after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._counting = Lock()
            self._forked = not getattr(self._driver, "survives_fork", self._addressable)
        if self._forked:  # even releasing a driver's objects can hang here, so they stay for good
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        elif getattr(self._driver, "shared_with_children", False):
            self._pool.retire()
        self._pool.lock.release()


def forked_error(name: str) -> DeviceError:
    return DeviceError(
        f"{name} cannot be used in process {os.getpid()}, which was forked after its driver had started. "
        "Start processes with the 'spawn' method, or use threads."
    )


class Allocation:
    """Owns a block of a pool, or another library's memory. Everything that points into it holds it."""

    __slots__ = ("_block", "_owner", "device", "memory", "offset", "shared")
    device: Device
    memory: Any  # the driver's; None once given back
    offset: int
    _owner: object
    shared: bool  # another library may have work queued on it

    def __init__(self, device: Device, nbytes: int, is_private: bool = False) -> None:
        self._block: Block | None = None
        if device._forked:
            raise forked_error(device.name)
        self.device, self.shared = device, False
        self._block = block = device._pool.take(nbytes, not (is_private or _is_private.get()))
        self.memory, self.offset = block.page.memory, block.offset

    @classmethod
    def borrowed(cls, device: Device, memory: Any, owner: object) -> Allocation:
        self = cls.__new__(cls)
        self._block, self._owner = None, owner
        self.device, self.memory, self.offset, self.shared = device, memory, 0, True
        return self

    def lend(self) -> None:
        """Mark the memory as shared before another library sees it, and fence earlier shared blocks for reuse."""
        if not self.shared and not _is_private.get():
            self.shared = True
            self.device._pool.fence_returned()

    def __del__(self) -> None:
        block, self._block, self.memory = self._block, None, None
        if block is not None and not self.device._forked:
            self.device._pool.give_back(block, self.shared and self.device._has_fences)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a copy of an Allocation would free its memory twice")

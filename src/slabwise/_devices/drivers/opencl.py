"""OpenCL buffers, through PyOpenCL."""

from __future__ import annotations

import ctypes
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base.cached import cached_property
from slabwise._base.errors import DeviceError, NoSuchDeviceError
from slabwise._base.threads import Lock
from slabwise._base.units import format_bytes
from slabwise._devices.compiling import kernel_source
from slabwise._devices.driver import OPENCL, Rows

cl: Any = pyopencl
_BOUNCE_BYTES = 2**20
_status = cl.status_code
_OUT_OF_MEMORY = (_status.MEM_OBJECT_ALLOCATION_FAILURE, _status.OUT_OF_RESOURCES, _status.OUT_OF_HOST_MEMORY)


def drivers() -> list[OpenCLDriver]:
    found = []
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for platform in platforms:
        try:
            found += platform.get_devices()
        except cl.Error:
            continue
    if not found:
        raise NoSuchDeviceError(
            "No OpenCL device was found. Install your vendor's OpenCL driver, or PoCL: pip install 'slabwise[opencl]'."
        )
    found.sort(key=lambda device: bool(device.type & cl.device_type.CPU))
    return [OpenCLDriver(device, number) for number, device in enumerate(found)]


@contextmanager
def _calling() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise DeviceError(f"The OpenCL driver failed: {error!s:.500}.") from None


class _Event:
    def __init__(self, events: list[Any]) -> None:
        self._events = events

    def wait(self) -> None:
        with _calling():
            for event in self._events:
                event.wait()


def _corner(rows: Rows) -> tuple[int, int]:
    return rows.offset % rows.pitch, rows.offset // rows.pitch


class OpenCLDriver:
    def __init__(self, device: Any, number: int) -> None:
        self._device, self.exchange_id = device, (OPENCL, number)
        self.is_accelerator = not device.type & cl.device_type.CPU
        self.description = f"{device.name.strip()} ({device.platform.name}), {format_bytes(device.global_mem_size)}"
        self.pointer_alignment = device.mem_base_addr_align // 8
        self._lock = Lock()
        # PyOpenCL waits for a copy when its event is dropped, so each is kept until `event` passes it on.
        self._unclaimed = threading.local()

    @cached_property
    def queue(self) -> Any:
        """Threads that come at once all get the first, since buffers and kernels belong to its context."""
        return vars(self).setdefault("queue", cl.CommandQueue(cl.Context([self._device])))

    @cached_property
    def core(self) -> _native.Driver:
        # PyOpenCL may bring its own library. Except on Windows, a module's symbols include those that it links to.
        library = ctypes.CDLL("OpenCL" if sys.platform == "win32" else cl._cl.__file__)
        made = _native.Driver.opencl(lambda name: ctypes.cast(library[name], ctypes.c_void_p).value, self.queue.int_ptr)
        core: _native.Driver = vars(self).setdefault("core", made)  # another thread's may have the kernels by now
        return core

    def compile(self) -> None:
        device = self._device
        if not device.endian_little or device.address_bits != 64:
            raise DeviceError("the kernels need a little-endian device with 64-bit addresses")
        casts = bool(device.double_fp_config and device.single_fp_config & cl.device_fp_config.DENORM)
        with _calling(), warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(self.queue.context, kernel_source()).build(["-DCASTS"] * casts)
            self._kernels = [cl.Kernel(program, name) for name in _native.KERNELS]
            size = cl.kernel_work_group_info.WORK_GROUP_SIZE
            if min(each.get_work_group_info(size, device) for each in self._kernels) < _native.MOST_LANES:
                raise DeviceError(f"the kernels need groups of {_native.MOST_LANES} work-items")
        self.core.kernels, self.core.casts = [each.int_ptr for each in self._kernels], casts

    def allocate(self, nbytes: int, flags: int = 0) -> Any:
        if nbytes > self._device.max_mem_alloc_size:
            raise MemoryError(f"its largest buffer has {format_bytes(self._device.max_mem_alloc_size)}")
        with _calling():
            try:
                buffer = cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE | flags, nbytes)
                # Drivers put off allocating until the first use, when it would be too late to trim and retry.
                undefined = cl.mem_migration_flags.CONTENT_UNDEFINED
                cl.enqueue_migrate_mem_objects(self.queue, [buffer], undefined).wait()
            except cl.Error as error:
                if error.code in _OUT_OF_MEMORY:
                    raise MemoryError from None
                raise
        return buffer

    def free(self, memory: Any) -> None:
        with _calling():
            memory.release()

    def _copy(self, target: Any, source: Any, **options: Any) -> None:
        with _calling():
            vars(self._unclaimed).setdefault("events", []).append(
                cl.enqueue_copy(self.queue, target, source, **options)
            )

    def _host_copy(self, device: Rows, host: Rows, width: int, count: int, *, inward: bool) -> None:
        memory = host.memory[host.offset : host.offset + (count - 1) * host.pitch + width]
        options: dict[str, Any] = {"dst_offset" if inward else "src_offset": device.offset}
        if count > 1:
            options = {"buffer_origin": _corner(device), "host_origin": (0, 0), "region": (width, count)}
            options |= {"buffer_pitches": (device.pitch,), "host_pitches": (host.pitch,)}
        self._copy(*((device.memory, memory) if inward else (memory, device.memory)), is_blocking=False, **options)

    def copy_in(self, target: Rows, source: Rows, width: int, count: int) -> None:
        self._host_copy(target, source, width, count, inward=True)

    def copy_out(self, target: Rows, source: Rows, width: int, count: int) -> None:
        self._host_copy(source, target, width, count, inward=False)

    def copy_within(self, target: Rows, source: Rows, width: int, count: int) -> None:
        if count == 1:
            self._copy(
                target.memory, source.memory, dst_offset=target.offset, src_offset=source.offset, byte_count=width
            )
        elif target.memory is source.memory:
            self._bounce(target, source, width, count)
        else:
            corners = {"dst_origin": _corner(target), "src_origin": _corner(source)}
            pitches = {"dst_pitches": (target.pitch,), "src_pitches": (source.pitch,)}
            self._copy(target.memory, source.memory, region=(width, count), **corners, **pitches)

    @cached_property
    def _bounce_buffer(self) -> Any:
        return self.allocate(_BOUNCE_BYTES)

    def _bounce(self, target: Rows, source: Rows, width: int, count: int) -> None:
        """OpenCL refuses a rectangular copy within one buffer where the pitches differ, as between carved blocks."""
        most = max(1, _BOUNCE_BYTES // width)
        for first in range(0, count, most):
            to, of = (side._replace(offset=side.offset + first * side.pitch) for side in (target, source))
            if (rows := min(most, count - first)) == 1:
                self.copy_within(to, of, width, 1)
                continue
            with self._lock:
                between = Rows(self._bounce_buffer, 0, width)
                self.copy_within(between, of, width, rows)
                self.copy_within(to, between, width, rows)

    def event(self) -> _Event:
        with _calling():
            self.queue.flush()
        return _Event(vars(self._unclaimed).pop("events", []))

    def address(self, memory: Any) -> int:
        return int(memory.int_ptr)

    def sub_buffer(self, memory: Any, offset: int, nbytes: int) -> Any:
        with _calling():
            return memory.get_sub_region(offset, nbytes)

    def pinned_memory(self) -> PinnedMemory:
        return PinnedMemory(self)


class PinnedMemory:
    """Buffers that the driver places in host memory, kept mapped."""

    page_locked = True
    survives_fork = False

    def __init__(self, driver: OpenCLDriver) -> None:
        self._driver, self.description = driver, "page-locked by the OpenCL driver"

    def allocate(self, nbytes: int) -> tuple[Any, NDArray[np.uint8]]:
        buffer = self._driver.allocate(nbytes, cl.mem_flags.ALLOC_HOST_PTR)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        with _calling():
            return buffer, cl.enqueue_map_buffer(self._driver.queue, buffer, access, 0, (nbytes,), np.uint8)[0]

    def free(self, memory: tuple[Any, Any]) -> None:
        with _calling():
            memory[1].base.release().wait()
        self._driver.free(memory[0])

    def host_view(self, memory: tuple[Any, NDArray[np.uint8]]) -> NDArray[np.uint8]:
        return memory[1]

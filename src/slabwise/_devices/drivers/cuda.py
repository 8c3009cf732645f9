"""CUDA memory, through the driver API, on the primary context that torch and others use too."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver as bindings
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base.cached import cached_property
from slabwise._base.errors import DeviceError, NoSuchDeviceError
from slabwise._base.threads import Lock
from slabwise._base.units import format_bytes
from slabwise._devices.compiling import compiled_for_cuda
from slabwise._devices.driver import CUDA, Rows

cu: Any = bindings
_LEGACY_STREAM = 1
_FIRST_WITH_CONTEXT_EVENTS = 12050
_CORE_VERSION = 12000  # whose signatures native/device/cuda.cpp has


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(cu, name)(*arguments)
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY and "Alloc" in name:
        raise MemoryError
    if status not in (cu.CUresult.CUDA_SUCCESS, cu.CUresult.CUDA_ERROR_DEINITIALIZED):  # the latter, during exit
        raise DeviceError(f"The CUDA driver failed: {name} gave {status.name}.")
    return results[-1] if results else None


def drivers() -> list[CudaDriver]:
    try:
        _call("cuInit", 0)
        count = _call("cuDeviceGetCount")
    except RuntimeError as error:
        cause = error if isinstance(error, DeviceError) else "NVIDIA's driver library, libcuda, cannot be loaded."
        raise NoSuchDeviceError(f"No CUDA device was found. {cause} Install NVIDIA's driver for your GPU.") from None
    if not count:
        raise NoSuchDeviceError("No CUDA device was found. Check CUDA_VISIBLE_DEVICES.")
    gpus: list[CudaDriver] = []
    gpus += [CudaDriver(number, gpus) for number in range(count)]
    return gpus


def _this_thread_captures() -> bool:
    """Whether torch or CuPy is capturing a CUDA graph. The driver can only be asked about a known stream."""
    torch, cupy = (getattr(sys.modules.get(name), "cuda", None) for name in ("torch", "cupy"))
    if torch and torch.is_initialized() and torch.is_current_stream_capturing():
        return True
    return bool(cupy and (stream := cupy.get_current_stream()).ptr and stream.is_capturing())


class _Event:
    """Stands for one event on each of some GPUs. Any number of threads may wait for it."""

    def __init__(self, *events: tuple[CudaDriver, Any]) -> None:
        self._events, self._waiting = list(events), Lock()

    def wait(self) -> None:
        with self._waiting:
            while self._events:
                driver, event = self._events[-1]
                with driver.current():
                    _call("cuEventSynchronize", event)
                    self._events.pop()
                    _call("cuEventDestroy", event)


class CudaDriver:
    """Its memory is a device address."""

    is_accelerator = True

    def __init__(self, number: int, gpus: list[CudaDriver]) -> None:
        self._gpus, self._version = gpus, _call("cuDriverGetVersion")
        self._device, self.exchange_id = _call("cuDeviceGet", number), (CUDA, number)
        name = _call("cuDeviceGetName", 128, self._device).split(b"\0")[0].decode()
        total_bytes = _call("cuDeviceTotalMem", self._device)
        self.description, self.most_cached_bytes = f"{name}, {format_bytes(total_bytes)}", total_bytes // 4
        self._context = self._stream = None  # a context takes GPU memory, so listing devices makes none
        self._starting = Lock()

    def start(self) -> None:
        if self._context is None:
            with self._starting:
                self._context = self._context or _call("cuDevicePrimaryCtxRetain", self._device)

    def is_in_use(self) -> bool:
        """Whether any library in this process has a context here."""
        return self._context is not None or bool(_call("cuDevicePrimaryCtxGetState", self._device))

    @contextmanager
    def current(self) -> Iterator[Any]:
        """Gives our stream, and leaves the thread's own context and capture mode as they were."""
        # By default, allocating or waiting on any thread ruins a capture. Our work is never part of one.
        mode = _call("cuThreadExchangeStreamCaptureMode", cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            self.start()
            _call("cuCtxPushCurrent", self._context)
            try:
                if self._stream is None:
                    with self._starting:
                        self._stream = self._stream or _call("cuStreamCreate", cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
                yield self._stream
            finally:
                _call("cuCtxPopCurrent")
        finally:
            if mode is not None:  # as it is during exit
                _call("cuThreadExchangeStreamCaptureMode", mode)

    @cached_property
    def core(self) -> _native.Driver:
        def find(name: str) -> int:
            status, address, _ = cu.cuGetProcAddress(name.encode(), _CORE_VERSION, 0)
            if status != cu.CUresult.CUDA_SUCCESS or not address:
                raise DeviceError(f"The CUDA driver has no {name}. Install one for CUDA 12 or later.")
            return int(address)

        self.start()
        made = _native.Driver.cuda(find, int(self._context))  # type: ignore[call-overload]
        core: _native.Driver = vars(self).setdefault("core", made)  # another thread's may have the kernels by now
        return core

    def compile(self) -> None:
        major, minor = (
            _call("cuDeviceGetAttribute", getattr(cu.CUdevice_attribute, name), self._device)
            for name in ("CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR", "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR")
        )
        image = compiled_for_cuda(10 * major + minor)
        with self.current():
            try:
                module = _call("cuModuleLoadData", image)
            except DeviceError as error:
                raise DeviceError(f"the driver refuses the kernels, as one older than NVRTC does. {error}") from None
            self.core.kernels = [int(_call("cuModuleGetFunction", module, name.encode())) for name in _native.KERNELS]
        self.core.casts = True

    def allocate(self, nbytes: int) -> int:
        with self.current():
            return int(_call("cuMemAlloc", nbytes))

    def free(self, memory: int) -> None:
        with self.current():
            _call("cuMemFree", memory)

    def copy_in(self, target: Rows, source: Rows, width: int, count: int) -> None:
        self._copy_across("cuMemcpyHtoDAsync", target, source, width, count)

    def copy_out(self, target: Rows, source: Rows, width: int, count: int) -> None:
        self._copy_across("cuMemcpyDtoHAsync", target, source, width, count)

    def _copy_across(self, one_row: str, target: Rows, source: Rows, width: int, count: int) -> None:
        with self.current() as stream:
            if count == 1:
                _call(one_row, _address(target), _address(source), width, stream)
            else:
                _call("cuMemcpy2DAsync", _rectangle(target, source, width, count), stream)

    def copy_within(self, target: Rows, source: Rows, width: int, count: int) -> None:
        with self.current() as stream:
            if count == 1:
                _call("cuMemcpyDtoDAsync", _address(target), _address(source), width, stream)
                return
            # Within a device, only this call is documented to take any pitch. It runs on the legacy stream.
            _call("cuStreamSynchronize", stream)
            _call("cuMemcpy2DUnaligned", _rectangle(target, source, width, count))
            _call("cuStreamSynchronize", _LEGACY_STREAM)

    def event(self) -> _Event:
        with self.current() as stream:
            event = _call("cuEventCreate", cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            _call("cuEventRecord", event, stream)
        return _Event((self, event))

    def event_for_all_streams(self) -> Any:
        """An event behind all streams. An older driver has none, so it waits and returns None."""
        with self.current():
            if self._version < _FIRST_WITH_CONTEXT_EVENTS:
                return _call("cuCtxSynchronize")
            event = _call("cuEventCreate", cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            _call("cuCtxRecordEvent", self._context, event)
        return event

    def fence_other_libraries(self) -> _Event | None:
        """An event behind every stream of every GPU in use, or None during a capture, which it would ruin.

        It has to cover all streams: another library may move on from the stream that it named to DLPack, and torch's
        `record_stream` ignores memory that torch did not allocate.
        """
        if _this_thread_captures():
            return None
        events = [(gpu, gpu.event_for_all_streams()) for gpu in self._gpus if gpu.is_in_use()]
        return _Event(*((gpu, event) for gpu, event in events if event is not None))

    def address(self, memory: int) -> int:
        return memory

    def device_of(self, address: int) -> int:
        """The number of the GPU that owns an address. It creates no context."""
        return int(_call("cuPointerGetAttribute", cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))

    def pinned_memory(self) -> PinnedMemory:
        return PinnedMemory(self._gpus)


def _address(rows: Rows) -> int:
    return int(rows.memory.ctypes.data if isinstance(rows.memory, np.ndarray) else rows.memory) + rows.offset


def _rectangle(target: Rows, source: Rows, width: int, count: int) -> Any:
    copy = cu.CUDA_MEMCPY2D()
    copy.WidthInBytes, copy.Height = width, count
    for side, rows in (("dst", target), ("src", source)):
        on_host, kinds = isinstance(rows.memory, np.ndarray), cu.CUmemorytype
        setattr(copy, f"{side}MemoryType", kinds.CU_MEMORYTYPE_HOST if on_host else kinds.CU_MEMORYTYPE_DEVICE)
        setattr(copy, f"{side}Host" if on_host else f"{side}Device", _address(rows))
        setattr(copy, f"{side}Pitch", rows.pitch)
    return copy


class PinnedMemory:
    page_locked = True
    survives_fork = False

    def __init__(self, gpus: list[CudaDriver]) -> None:
        self._gpus, self.description = gpus, "page-locked by the CUDA driver"
        self.fence_other_libraries = gpus[0].fence_other_libraries

    @cached_property
    def _driver(self) -> CudaDriver:
        """Locking needs a context, which takes GPU memory. Any will do, so prefer one that exists or soon will."""
        rank = os.environ.get("LOCAL_RANK", "")
        likely = self._gpus[int(rank) % len(self._gpus) if rank.isdecimal() else 0]
        return next((gpu for gpu in self._gpus if gpu.is_in_use()), likely)

    def allocate(self, nbytes: int) -> NDArray[np.uint8]:
        with self._driver.current():
            address = int(_call("cuMemHostAlloc", nbytes, cu.CU_MEMHOSTALLOC_PORTABLE))
        return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)), (nbytes,))

    def free(self, memory: NDArray[np.uint8]) -> None:
        with self._driver.current():
            _call("cuMemFreeHost", memory.ctypes.data)

    def host_view(self, memory: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return memory

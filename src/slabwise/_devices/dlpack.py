"""Sharing regions with other libraries through DLPack and the CUDA array interface."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from slabwise import _native
from slabwise._base import small_floats
from slabwise._base.errors import BadTypeError, BadValueError, ExportError
from slabwise._devices import registry, transfer
from slabwise._devices.device import Allocation
from slabwise._devices.driver import CPU, CUDA, CUDA_HOST, EXTENSION, OPENCL
from slabwise._devices.region import Region, bytes_at, c_strides

_READ_ONLY, _IS_COPIED = 1, 2
_CUDA_MANAGED = 13
_CODES = {0: "i1 i2 i4 i8", 1: "u1 u2 u4 u8", 2: "f2 f4 f8", 5: "c8 c16", 6: "?"}
_SMALL_FLOATS = {
    (4, 16, 1): "bfloat16",
    (10, 8, 1): "float8_e4m3fn",
    (11, 8, 1): "float8_e4m3fnuz",
    (12, 8, 1): "float8_e5m2",
    (13, 8, 1): "float8_e5m2fnuz",
}
_DTYPES = {
    (code, 8 * dtype.itemsize, 1): dtype for code, names in _CODES.items() for dtype in map(np.dtype, names.split())
}
_TYPE_CODES: dict[object, tuple[int, int, int]] = {kind: code for code, kind in (_DTYPES | _SMALL_FLOATS).items()}


def _type_code(dtype: np.dtype[Any]) -> tuple[int, int, int] | None:
    """DLPack's kind, bits and lanes."""
    return _TYPE_CODES.get(small_floats.name_of(dtype) or dtype)


def _why_not_shareable(region: Region) -> str | None:
    """torch aborts the process on a negative stride, and writes to read-only memory."""
    item_bytes = region.dtype.itemsize
    if not region.writeable:
        return "it is read-only"
    if not region.dtype.isnative:
        return "it is in the other byte order"
    if any(
        size > 1 and (step < 0 or step % item_bytes) for size, step in zip(region.shape, region.strides, strict=True)
    ):
        return "its strides are negative, or not whole elements"
    if region.device._addressable and not region.numpy().flags.aligned:
        return "it is not aligned"
    return None


def export(region: Region, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> object:
    device, dtype = region.device, region.dtype if region.dtype.isnative else region.dtype.newbyteorder("=")
    if (type_code := _type_code(dtype)) is None:
        raise ExportError(f"DLPack has no type for {region.dtype}.")
    reason = _why_not_shareable(region)
    if dl_device is not None and tuple(dl_device) != device._exchange_id:
        if tuple(dl_device) != (CPU, 0):
            raise ExportError(f"This array is on {device}, not on the DLPack device {dl_device}. Move it with .to().")
        device, reason = registry.device("host"), f"it is on {device}"
    kind = device._exchange_id[0]
    # torch accepts OpenCL memory, and then crashes on it. So a consumer has to ask for that device by name.
    if kind == EXTENSION or (kind == OPENCL and dl_device is None):
        raise ExportError(
            f"{device} does not share its memory with this DLPack consumer. Move the array with .to('host')."
        )
    # No work of ours is pending on an array that a user holds, so any stream may use it at once.
    if kind == CUDA and stream is not None and (not isinstance(stream, int) or stream == 0 or stream < -1):
        raise BadValueError(f"{stream!r} is not a CUDA stream in DLPack's terms: use 1, 2, -1 or a stream's handle.")
    if reason and copy is False:
        raise ExportError(f"This array cannot be shared without a copy, since {reason}.")
    if copied := bool(reason or copy):
        source, region = region, Region.allocate(device, region.shape, dtype)
        transfer.copy(region, source, "DLPack")
    elif region.allocation.shared and kind == CUDA and stream != -1:
        device._fence()  # an earlier consumer may have work queued on another stream

    if kind == CPU:
        address, offset = region.numpy().ctypes.data, 0
    else:
        address, offset = device._driver.address(region.allocation.memory), region.offset
        if kind == CUDA:
            address, offset = address + offset, 0
    region.allocation.lend()
    steps = [abs(stride) // dtype.itemsize for stride in region.strides]
    tensor = address, offset, device._exchange_id, type_code, region.shape, steps, _IS_COPIED * copied
    return _native.export_dlpack(region.allocation, tensor, max_version is not None and max_version[0] >= 1)


def _capsule_of(value: Any, copy: bool | None) -> object:
    if not hasattr(value, "__dlpack__"):
        return value
    options: dict[str, Any] = {}
    if value.__dlpack_device__()[0] not in (CPU, CUDA, CUDA_HOST, _CUDA_MANAGED):
        options = {"dl_device": (CPU, 0), "copy": copy}  # its memory belongs to a context that is not ours
    try:
        return value.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # the protocol's way to find a producer from before version 1
        return value.__dlpack__()


def import_from(value: Any, copy: bool | None) -> Region:
    """Share the memory of a producer or a capsule. No stream is passed, since our copies fence the whole device."""
    try:
        owner, tensor = _native.import_dlpack(_capsule_of(value, copy))
    except (BufferError, ValueError, RuntimeError, TypeError) as error:
        raise BadValueError(f"This {type(value).__name__} cannot be taken through DLPack: {error}") from error
    address, offset, (kind, number), type_code, sizes, steps, flags = tensor
    dtype = small_floats.named(_SMALL_FLOATS[type_code]) if type_code in _SMALL_FLOATS else _DTYPES.get(type_code)
    if dtype is None:
        raise BadTypeError(f"The DLPack type with code, bits and lanes {type_code} has no NumPy dtype.")
    shape = tuple(sizes)
    strides = c_strides(shape, dtype.itemsize) if steps is None else tuple(step * dtype.itemsize for step in steps)
    if kind not in (CPU, CUDA_HOST, CUDA, _CUDA_MANAGED):
        raise BadValueError(f"Memory of the DLPack device type {kind} cannot be shared. Move it to the host first.")
    device = registry.device("host" if kind in (CPU, CUDA_HOST) else f"cuda:{number}")
    allocation = Allocation.borrowed(device, address + offset, owner)
    region = Region(allocation, 0, shape, strides, dtype, not flags & _READ_ONLY)
    if not device._addressable:
        return region
    start, stop = region.bounds if region.size else (0, 0)
    allocation.memory = bytes_at(address + offset + start, stop - start, owner)
    return replace(region, offset=-start)


def cuda_interface(region: Region) -> dict[str, Any]:
    if region.allocation.shared:
        region.device._fence()  # a stream of None promises that no other library's work is pending either
    region.allocation.lend()
    return {
        "version": 3,
        "shape": region.shape,
        "typestr": region.dtype.str,
        "descr": region.dtype.descr,
        "data": (region.allocation.memory + region.offset if region.size else 0, not region.writeable),
        "strides": None if region.is_contiguous else region.strides,
        "stream": None,
    }


def import_cuda_interface(value: Any) -> Region:
    interface = value.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise BadValueError("A masked CUDA array cannot be shared.")
    (address, read_only), shape, dtype = interface["data"], tuple(interface["shape"]), np.dtype(interface["typestr"])
    number = registry.device("cuda:0")._driver.device_of(address) if address else 0
    allocation = Allocation.borrowed(registry.device(f"cuda:{number}"), address, value)
    strides = tuple(interface.get("strides") or c_strides(shape, dtype.itemsize))
    return Region(allocation, 0, shape, strides, dtype, not read_only)

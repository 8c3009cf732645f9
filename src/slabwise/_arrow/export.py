"""Arrow's C device data interface."""

from __future__ import annotations

from typing import Any

import numpy as np

from slabwise import _native
from slabwise._arrow.data import Data, Form
from slabwise._base.errors import ExportError
from slabwise._devices.driver import CPU, CUDA, OPENCL
from slabwise._devices.intake import as_region, converted
from slabwise._devices.region import Region


def export(data: Data) -> object:
    kind, number = data.device._exchange_id
    if kind not in (CPU, CUDA, OPENCL):
        raise ExportError(f"{data.device} cannot share its memory through Arrow's C interface. Use to_arrow().")
    return _native.export_arrow(_fields(data), kind, -1 if kind == CPU else number)


def _fields(data: Data) -> tuple[Any, ...]:
    buffers = list(data.buffers)
    if data.form in (Form.BYTES, Form.LIST) and not data.length:  # consumers read one offset even so
        data, buffers[1] = data.slice(-data.offset, 0), as_region(np.zeros(8, np.uint8), None, data.device, None)
    pointers = [_pointer(buffer) for buffer in buffers]
    nulls = data.length if data.form is Form.NULL else 0 if buffers[0] is None else -1  # -1: not counted
    children, dictionary = [_fields(child) for child in data.children], data.dictionary and _fields(data.dictionary)
    return pointers, data.length, nulls, data.offset, [address for address, _ in pointers], children, dictionary


def _pointer(region: Region | None) -> tuple[int, object]:
    """What stands in the C struct for a buffer, and what keeps that valid."""
    if region is None or not region.size:
        return 0, None
    driver, kind = region.device._driver, region.device._exchange_id[0]
    # An OpenCL buffer is a cl_mem, which has no room for an offset, and a sub-buffer must be aligned.
    if kind == OPENCL and region.offset % driver.pointer_alignment:
        region = converted(region, None, None, True)
    if kind == CUDA and region.allocation.shared:
        region.device._fence()  # a null sync_event promises that no other library's work is pending either
    region.allocation.lend()
    if kind == CPU:
        return region.numpy().ctypes.data, region
    if kind == CUDA:
        return driver.address(region.allocation.memory) + region.offset, region
    part = driver.sub_buffer(region.allocation.memory, region.offset, region.size)
    return driver.address(part), (part, region)

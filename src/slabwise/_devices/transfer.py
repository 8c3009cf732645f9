"""Copies between regions on any two devices. Only the selected bytes move, and each copy is complete on return."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base import casting, config
from slabwise._base.shapes import slabs
from slabwise._devices.device import Device
from slabwise._devices.driver import Rows
from slabwise._devices.rectangles import Side, rectangles
from slabwise._devices.region import Region
from slabwise._selection.parts import part_of

_MOST_STAGED_BYTES = 2**24


def staging_bytes() -> int:
    return max(2**12, min(config.current().buffer_bytes, _MOST_STAGED_BYTES))


def copy(target: Region, source: Region, label: str) -> None:
    """The shapes are equal. A cast is checked, and may leave the target partly written."""
    casting.check_castable(source.dtype, target.dtype, label)
    if not target.size:
        return
    for side in (target, source):
        if side.allocation.shared and not side.device._addressable:
            side.device._fence()
    same_dtype = target.dtype == source.dtype
    if _overlap(target, source):
        apart = Region.allocate(source.device, source.shape, source.dtype)
        copy(apart, source, label)
        source = apart

    if target.device._addressable and source.device._addressable and same_dtype:
        target.numpy()[...] = source.numpy()
    elif target.device is source.device and same_dtype and _copy_within(target, source):
        return
    else:
        # Each opaque side is walked forwards; the host, where any order is cheap, makes up the difference.
        target, source = _in_memory_order(source if target.device._addressable else target, target, source)
        for where in slabs(target.shape, staging_bytes() // max(target.dtype.itemsize, source.dtype.itemsize)):
            _copy_through_host(target.part(where), source.part(where), label)
    if target.device is not source.device:
        if source.device._addressable and source.device.name != "host":
            source.device._count(to_host=source.nbytes)
        if target.device._addressable and target.device.name != "host":
            target.device._count(from_host=target.nbytes)


def _overlap(a: Region, b: Region) -> bool:
    if a.device._addressable and b.device._addressable:
        return a.dtype != b.dtype and np.may_share_memory(a.numpy(), b.numpy())  # NumPy sees to a plain copy
    if a.device is not b.device:
        return False
    one, other = a.allocation.memory, b.allocation.memory
    if not isinstance(one, int) and one is not other:
        return False
    shift = other - one if isinstance(one, int) else 0  # addresses of imported memory may differ and still overlap
    return a.bounds[0] < b.bounds[1] + shift and b.bounds[0] + shift < a.bounds[1]


def _memory_order(region: Region) -> tuple[list[slice], list[int]]:
    """The flips, and then the order of axes, that make a region's strides positive and falling."""
    flips = [slice(None, None, -1 if stride < 0 else 1) for stride in region.strides]
    return flips, sorted(range(len(flips)), key=lambda axis: -abs(region.strides[axis]))


def _in_memory_order(guide: Region, target: Region, source: Region) -> tuple[Region, Region]:
    flips, order = _memory_order(guide)
    return target.part(flips).transposed(order), source.part(flips).transposed(order)


def _side(region: Region) -> Side:
    return Side(region.allocation.memory, region.offset, region.strides)


def _host_side(array: NDArray[Any]) -> Side:
    return Side(array.reshape(-1).view(np.uint8), 0, array.strides)


@contextmanager
def _finishing(device: Device) -> Iterator[None]:
    """Waits even after an error or Ctrl-C, since the queued work points into memory that is about to go."""
    try:
        yield
    finally:
        device._driver.event().wait()


def _queue(primitive: Callable[[Rows, Rows, int, int], None], target: Side, source: Side, like: Region) -> None:
    for rectangle in rectangles(target, source, like.shape, like.dtype.itemsize):
        primitive(*rectangle)


def _copy_within(target: Region, source: Region) -> bool:
    """False where a reversal or a broadcast would take a call for each element."""
    target, source = _in_memory_order(target, target, source)
    if any(stride <= 0 and size > 1 for size, stride in zip(source.shape, source.strides, strict=True)):
        return False
    with _finishing(target.device):
        _queue(target.device._driver.copy_within, _side(target), _side(source), target)
    return True


def queue_upload(target: Region, source: NDArray[Any]) -> None:
    """The source is C-contiguous. The caller must wait for the driver's next event before it lets go of either."""
    _queue(target.device._driver.copy_in, _side(target), _host_side(source), target)
    target.device._count(from_host=target.nbytes)


def download(source: Region, into: NDArray[Any] | None = None) -> NDArray[Any]:
    """From an opaque device. The result is `into` where that could be filled directly."""
    flips, order = _memory_order(source)
    forwards = source.part(flips).transposed(order)
    packed = None if into is None else part_of(into, flips).transpose(order)
    if packed is None or not packed.flags.c_contiguous or packed.dtype != source.dtype:
        packed, into = np.empty(forwards.shape, source.dtype), None
    with _finishing(source.device):
        _queue(source.device._driver.copy_out, _host_side(packed), _side(forwards), forwards)
    source.device._count(to_host=source.nbytes)
    return part_of(packed.transpose(np.argsort(order)), flips) if into is None else into


def _copy_through_host(target: Region, source: Region, label: str) -> None:
    into = target.numpy() if target.device._addressable else None
    values = source.numpy() if source.device._addressable else download(source, into)
    if values is into:
        return
    if into is None and values.dtype == target.dtype and values.flags.c_contiguous:
        staged = values
    else:
        staged = np.empty(target.shape, target.dtype) if into is None else into
        casting.cast_into(staged, values, label)
    if into is None:
        with _finishing(target.device):
            queue_upload(target, staged)


def to_numpy(source: Region) -> NDArray[Any]:
    """A view where the host can address the memory, and otherwise a copy that no pool owns."""
    if source.device._addressable:
        return source.numpy()
    if not source.size:
        return np.empty(source.shape, source.dtype)
    if source.allocation.shared:
        source.device._fence()
    return download(source)

"""Copies between regions on any two devices. Only the selected bytes move, and each copy is complete on return."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base import casting, config
from slabwise._base.config import Settings
from slabwise._base.errors import DeviceError, OutOfMemoryError
from slabwise._base.shapes import slabs
from slabwise._devices import registry
from slabwise._devices.device import Device
from slabwise._devices.driver import Rows
from slabwise._devices.rectangles import Side, rectangles
from slabwise._devices.region import Region, for_core
from slabwise._devices.staging import Staging, slots_for

_MOST_STAGED_BYTES = 2**24
MOST_UNSTAGED_BYTES = 2**18  # up to here, the driver's own staging is as quick


def staging_bytes() -> int:
    return max(2**12, min(config.current().buffer_bytes, _MOST_STAGED_BYTES))


def copy(target: Region, source: Region, label: str) -> None:
    """Copy between regions of equal shape. A cast is checked, and a failure may leave the target partly written."""
    casting.check_castable(source.dtype, target.dtype, label)
    if not target.size:
        return
    for side in (target, source):
        if side.allocation.shared and not side.device._addressable:
            side.device._fence()
    if _overlap(target, source):
        apart = Region.allocate(source.device, source.shape, source.dtype)
        copy(apart, source, label)
        source = apart
    copy_unfenced(target, source, label, config.current())


def copy_unfenced(target: Region, source: Region, label: str, settings: Settings) -> None:
    """As `copy`, for regions that do not overlap and on which no other library has work."""
    same_dtype = target.dtype == source.dtype
    if target.device._addressable and source.device._addressable and same_dtype:
        target.numpy()[...] = source.numpy()
    else:
        # Device memory is walked in address order. Any reordering happens on the host, where it is cheap.
        target, source = _in_memory_order(source if target.device._addressable else target, target, source)
        is_within = target.device is source.device and same_dtype
        if not (_copy_in_core(target, source, label, settings) or (is_within and _copy_within(target, source))):
            for where in slabs(target.shape, staging_bytes() // max(target.dtype.itemsize, source.dtype.itemsize)):
                _copy_through_host(target.part(where), source.part(where), label, settings)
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
    if guide.is_contiguous:
        return target, source
    flips, order = _memory_order(guide)
    return target.part(flips).transpose(order), source.part(flips).transpose(order)


def _copy_directly(device: Device, host: NDArray[Any], memory: Any, offset: int, *, is_download: bool) -> None:
    """Copy contiguous bytes in one call of the driver, without staging."""
    core, buffer = device._driver.core, device._driver.address(memory)
    try:
        core.download(host, buffer, offset) if is_download else core.upload(buffer, offset, host)
    except _native.DriverFailure as failure:
        raise DeviceError(str(failure)) from None
    device._count(to_host=host.nbytes * is_download, from_host=host.nbytes * (not is_download))


def _copy_in_core(target: Region, source: Region, label: str, settings: Settings) -> bool:
    """Let the core copy. False if it cannot: between devices, for a cast it lacks, or without kernels or memory."""
    is_download = target.device._addressable
    far, other = (source, target) if is_download else (target, source)
    device, is_within = far.device, not other.device._addressable
    if not device._is_in_core or (is_within and other.device is not device):
        return False
    cast = None if target.dtype == source.dtype else (source.dtype.str, target.dtype.str)
    is_accelerator = device._driver.is_accelerator
    if not cast and target.is_contiguous and source.is_contiguous:
        if is_within:
            return False
        if far.nbytes <= MOST_UNSTAGED_BYTES or other.device.page_locked or not is_accelerator:
            _copy_directly(device, other.numpy(), far.allocation.memory, far.offset, is_download=is_download)
            return True
    if (cast and not _native.can_cast(*cast)) or not is_accelerator or device._kernel_problem():
        return False
    if cast and is_within and not device._driver.core.casts:
        return False
    slots = slots_for(0 if is_within else source.nbytes, settings, piece_bytes=max(source.dtype.itemsize, 8))
    if is_download and not source.is_contiguous:
        slots = slots._replace(scratch_bytes=slots.nbytes)
    try:
        staging = Staging(device, slots, is_download=is_download)
    except OutOfMemoryError:
        return False
    with staging as core:
        to, of = (side.numpy() if side.device._addressable else for_core(side) for side in (target, source))
        try:
            core.copy(to, of, cast, settings.threads)
        except _native.Misfit as misfit:
            raise casting.misfit(label, misfit, target.dtype) from None
    return True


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
    """Copy inside one device. False where a reversal or a broadcast would take a call for each element."""
    if any(stride <= 0 and size > 1 for size, stride in zip(source.shape, source.strides, strict=True)):
        return False
    with _finishing(target.device):
        _queue(target.device._driver.copy_within, _side(target), _side(source), target)
    return True


def _on_host(values: NDArray[Any]) -> Region:
    return Region.of_numpy(values, registry.device("host"))


def _copy_across(target: Region, source: Region, settings: Settings) -> None:
    """One side is C-contiguous on the host. The other has the same dtype, and runs forwards."""
    if _copy_in_core(target, source, "", settings):
        return
    if target.device._addressable:
        with _finishing(source.device):
            _queue(source.device._driver.copy_out, _host_side(target.numpy()), _side(source), source)
        source.device._count(to_host=source.nbytes)
    else:
        with _finishing(target.device):
            _queue(target.device._driver.copy_in, _side(target), _host_side(source.numpy()), target)
        target.device._count(from_host=target.nbytes)


def _copy_through_host(target: Region, source: Region, label: str, settings: Settings) -> None:
    if not source.device._addressable:
        if target.device._addressable and target.is_contiguous and target.dtype == source.dtype:
            _copy_across(target, source, settings)
            return
        target, source = _in_memory_order(source, target, source)
        _copy_across(packed := _on_host(np.empty(source.shape, source.dtype)), source, settings)
        target, source = _in_memory_order(target, target, packed)
    if target.device._addressable:
        casting.cast_into(target.numpy(), source.numpy(), label)
        return
    if source.dtype != target.dtype or not source.is_contiguous:
        casting.cast_into(staged := np.empty(target.shape, target.dtype), source.numpy(), label)
        source = _on_host(staged)
    _copy_across(target, source, settings)


def from_numpy(target: Region, values: NDArray[Any]) -> None:
    """Upload C-contiguous values of the target's shape and dtype. No other library may have work on the target."""
    allocation = target.allocation
    if values.nbytes <= MOST_UNSTAGED_BYTES and allocation.device._is_in_core and target.strides == values.strides:
        _copy_directly(allocation.device, values, allocation.memory, target.offset, is_download=False)
    else:
        copy_unfenced(target, _on_host(values), "", config.current())


def to_numpy(source: Region) -> NDArray[Any]:
    """A view where the host can address the memory, and otherwise a copy that no pool owns."""
    device = source.allocation.device
    if device._addressable:
        return source.numpy()
    result = np.empty(source.shape, source.dtype)
    if not result.size:
        return result
    if source.allocation.shared:
        device._fence()
    if result.nbytes <= MOST_UNSTAGED_BYTES and device._is_in_core and source.is_contiguous:
        _copy_directly(device, result, source.allocation.memory, source.offset, is_download=True)
    else:
        copy_unfenced(_on_host(result), source, "", config.current())
    return result

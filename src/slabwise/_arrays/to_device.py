"""Selections, read onto a device without ever being whole in host memory.

The core sends what it can read by itself. Any other values are made a tile at a time, and copied.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._arrays.batches import read_boxes
from slabwise._arrays.boxes import Boxes, layout_of, read_table
from slabwise._arrays.chunked import ChunkedArray, raise_first
from slabwise._arrays.concatenated import ConcatenatedArray
from slabwise._arrays.converted import ConvertedArray
from slabwise._arrays.decoding import Load, decodes_on_device, refuse_to_decode, staging_for, uses_kernels
from slabwise._arrays.executor import for_each_block
from slabwise._arrays.grain import grain_of
from slabwise._arrays.read import fill
from slabwise._base import casting
from slabwise._base.operation import Operation
from slabwise._devices import registry, transfer
from slabwise._devices.device import Device, in_private
from slabwise._devices.region import Region
from slabwise._selection.selection import Selection, Where


class Delivery(NamedTuple):
    array: Array
    selection: Selection
    target: Region


def read_to_regions(deliveries: Sequence[Delivery], operation: Operation) -> None:
    """All targets must be on one device."""
    is_shared = False
    for array, selection, target in deliveries:
        array.begin(selection.size)
        casting.check_castable(array.dtype, target.dtype, array.info.label)
        is_shared |= target.allocation.shared
    if is_shared and not target.device._addressable:
        target.device._fence()
    if len(deliveries) == 1:
        if selection.size:
            fill_anywhere(*deliveries[0], operation)
        return
    by_kernel: dict[str | None, list[Delivery]] = {}
    for each in deliveries:
        if each.selection.size and (left := _read_unless_planned(each, operation)):
            by_kernel.setdefault(left.array.layout.kernel, []).append(left)  # type: ignore[attr-defined]
    for alike in by_kernel.values():
        _send_plans(alike, operation)


def fill_anywhere(array: Array, selection: Selection, out: NDArray[Any] | Region, operation: Operation) -> None:
    """As `fill`, but `out` may be a Region, on which no other library has work pending."""
    if not isinstance(out, Region):
        fill(array, selection, out, operation)
    elif operation.decode == "auto" and out.nbytes <= transfer.MOST_UNSTAGED_BYTES and not out.device._addressable:
        fill(array, selection, values := np.empty(out.shape, out.dtype), operation)
        transfer.from_numpy(out, values)
    elif left := _read_unless_planned(Delivery(array, selection, out), operation):
        _send_plans([left], operation)


def read_boxes_anywhere(array: Array, boxes: Boxes, operation: Operation) -> None:
    """As `read_boxes`, where the result may be a region."""
    if not isinstance(out := boxes.out, Region):
        read_boxes(array, boxes, operation)
        return
    left: Iterable[int] = range(len(out))
    if stored := _for_core(array, out.dtype, out.device, operation):
        array, boxes = stored, boxes._replace(out=_as_stored(array, stored, out))
        if isinstance(array, ConcatenatedArray):
            left = array.send_boxes(boxes, operation)
        else:
            left = read_table(array, boxes.table(0), boxes.steps, boxes.out, operation)
    if len(rows := list(left)) == len(out) > 1 and out.nbytes <= operation.settings.ahead_bytes:
        with _staged(boxes.out, operation) as values:
            read_boxes(array, boxes._replace(out=values), operation)
        return
    for row in rows:
        _by_tiles(Delivery(array, boxes.selection(row), boxes.out[row, ...]), operation)


def would_decode(array: Array, selection: Selection, chunks: int, device: Device, operation: Operation) -> bool:
    """Whether a read of that many chunks would be decoded on the device."""
    array = _for_core(array, array.dtype, device, operation)  # type: ignore[assignment]
    layout = array.model(selection) if isinstance(array, ConcatenatedArray) else array and layout_of(array)
    load = layout and Load(layout, chunks, selection.size * array.dtype.itemsize)
    return bool(load and decodes_on_device(load, operation.decode, operation.settings))


def _for_core(array: Array, dtype: np.dtype[Any], device: Device, operation: Operation) -> Array | None:
    """The array that the core can send to the device for a result of this dtype, or None."""
    if isinstance(array, ConvertedArray) and array.is_stored_as(dtype):
        dtype, array = array.stored.dtype, array.stored
    if not isinstance(array, ChunkedArray | ConcatenatedArray) or not dtype.itemsize:
        cause = "its values are calculated, converted or pieced together on the host"
    elif dtype != array.dtype and not _native.can_cast(array.dtype.str, dtype.str):
        cause = f"there is no kernel that casts {array.dtype} to {dtype}"
    elif operation.decode == "device" and isinstance(array, ChunkedArray) and array.layout.kernel is None:
        cause = f"there is no kernel for its {' and '.join(each.name for each in array.info.filters)}"
    else:
        return array if uses_kernels(device, operation.decode) else None
    if operation.decode == "device":
        raise refuse_to_decode(array.info.label, cause)
    return None


def _as_stored(array: Array, stored: Array, target: Region) -> Region:
    return target if stored is array else replace(target, dtype=stored.dtype)


def _read_unless_planned(delivery: Delivery, operation: Operation) -> Delivery | None:
    """Read it now, unless it can join a batch of plans. Then return it with the array that the core reads."""
    array, selection, target = delivery
    if target.device._addressable:
        fill(array, selection, target.numpy(), operation)
    elif isinstance(stored := _for_core(array, target.dtype, target.device, operation), ChunkedArray):
        return Delivery(stored, selection, _as_stored(array, stored, target))
    elif stored and selection.is_ranges:
        corner = np.zeros((1, len(array.info.shape)), np.int64)
        read_boxes_anywhere(array, Boxes.of(selection, corner, target[None]), operation)
    else:
        _by_tiles(delivery, operation)
    return None


def _send_plans(deliveries: Sequence[Delivery], operation: Operation) -> None:
    plans: list[_native.Plan] = []
    owners: list[Delivery] = []
    layout, decoded_bytes, nbytes = None, 0.0, 0
    for each in deliveries:
        array, selection, target = each
        assert isinstance(array, ChunkedArray)
        for plan in array.plans(selection, target, operation):
            plans.append(plan)
            owners.append(each)
            decoded_bytes += plan.chunks * array.layout.chunk_bytes
        nbytes += selection.size * array.dtype.itemsize
        layout = array.layout if layout is None or array.layout.chunk_bytes > layout.chunk_bytes else layout
    assert layout is not None
    load = Load(layout, decoded_bytes / layout.chunk_bytes, nbytes)
    if (staging := staging_for(deliveries[0].target.device, load, operation.decode, operation.settings)) is None:
        for each in deliveries:
            _by_tiles(each, operation)
        return
    with staging as slots:
        if faults := _native.read_plans(plans, operation.settings, operation.check, operation.team, slots):
            raise_first(faults, lambda item, fault: owners[item].array.explained(fault, owners[item].target.dtype))


@contextmanager
def _staged(target: Region, operation: Operation) -> Iterator[NDArray[Any]]:
    """Gives a host array to fill, and then copies that to the target."""
    with in_private():
        values = (region := Region.allocate(registry.staging_for(target.device), target.shape, target.dtype)).numpy()
    yield values
    with in_private():
        transfer.copy_unfenced(target, region, "", operation.settings)


def _by_tiles(delivery: Delivery, operation: Operation) -> None:
    array, selection, target = delivery
    target, item_bytes = selection.by_indexer(target), target.dtype.itemsize
    settings = operation.settings
    most_bytes = min(transfer.staging_bytes(), max(target.nbytes // (2 * settings.threads), 2**20))
    most_bytes = max(most_bytes, min(math.prod(grain_of(array)) * item_bytes, settings.ahead_bytes))

    def work(where: Where, part: Selection, share: Operation) -> None:
        with _staged(target.part(where), share) as values:
            fill(array, part, values, share)

    for_each_block(array, selection, max(most_bytes // item_bytes, 1), work, operation, tile_bytes=most_bytes)

"""A selection, read onto a device without ever being whole in host memory."""

from __future__ import annotations

import math

from slabwise._arrays.array import Array
from slabwise._arrays.read import fill, read_into
from slabwise._base import casting
from slabwise._base.operation import Operation
from slabwise._devices.region import Region
from slabwise._devices.ring import StagingRing
from slabwise._devices.transfer import staging_bytes
from slabwise._selection.selection import Selection
from slabwise._selection.tiles import Segments


def read_to_region(array: Array, selection: Selection, target: Region, operation: Operation) -> None:
    if target.device._addressable:
        read_into(array, selection, target.numpy(), operation)
        return
    array.begin(selection.size)
    casting.check_castable(array.dtype, target.dtype, array.info.label)
    if not selection.size:
        return
    if target.allocation.shared:
        target.device._fence()
    # The ring sends blocks forwards, so a reversed target is filled from a reversed selection.
    flips = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in target.strides)
    selection, target = selection.select_parts(flips), target.part(flips)
    settings, item_bytes = operation.settings, target.dtype.itemsize
    # A slot grows to hold a chunk for each thread as far as the budget allows, and further for a remote file.
    per_chunk = math.prod(Segments(0, *pair).widest for pair in zip(selection.ranges, array.sides, strict=True))
    slot_bytes = max(staging_bytes(), min(per_chunk * item_bytes * settings.threads, settings.ahead_bytes))
    if array.info.file.is_remote:
        slot_bytes = max(slot_bytes, settings.buffer_bytes)
    per_slot = max(1, min(slot_bytes // item_bytes, selection.size))
    with StagingRing(target.device, per_slot * item_bytes) as ring:
        for where, part, own in array.split(selection, per_slot, operation):
            fill(array, part, part.by_indexer(ring.stage(target.part(selection.in_result(where)))), own)

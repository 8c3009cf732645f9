"""A selection in chunk-aligned blocks, each read while the caller works on the one before."""

from __future__ import annotations

import threading
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from slabwise._arrays.array import Array
from slabwise._arrays.read import allocate, read
from slabwise._arrays.to_device import fill_anywhere
from slabwise._arrays.weights import weights_of
from slabwise._base.errors import Error
from slabwise._base.operation import Operation
from slabwise._base.shapes import OBJECT_BYTES
from slabwise._base.threads import read_ahead
from slabwise._devices.array import Array as DeviceArray
from slabwise._devices.device import Device, in_private
from slabwise._devices.region import Region
from slabwise._selection.indexers import Range
from slabwise._selection.selection import Selection, Where, shape_of
from slabwise._selection.tiles import Segments, by_weight, within
from slabwise._stores.snapshot import unless_changed


def blocks(
    array: Array,
    selection: Selection,
    max_bytes: int,
    whole: Collection[int] = (),
    device: Device | None = None,
    decode: str = "auto",
) -> Generator[tuple[Where, Any], None, None]:
    info = array.info
    array.begin(selection.size)

    def read_block(where: Where, part: Selection, operation: Operation) -> tuple[Where, Any]:
        shape = shape_of(where)
        if device is None:
            block = allocate(shape, array.dtype, info.label, fortran=info.fortran)
            unless_changed([info.file], array.read, part, part.by_indexer(block), operation)
            return where, block
        with in_private():
            region = Region.allocate(device, shape, array.dtype)
            out = region.numpy() if device._addressable else region
        unless_changed([info.file], fill_anywhere, array, part, part.by_indexer(out), operation)
        return where, DeviceArray(region)

    cancelled = threading.Event()
    parts = block_places(array, selection, max_bytes, Operation(cancelled=cancelled, decode=decode), whole)
    yield from read_ahead((partial(read_block, *part) for part in parts), cancelled)


def block_places(
    array: Array, selection: Selection, max_bytes: int, operation: Operation, whole: Collection[int] = ()
) -> Iterator[tuple[Where, Selection, Operation]]:
    """As `Array.split`, but with a limit in bytes, and with places along the axes of the result."""
    if not selection.size:
        return
    dtype = array.dtype
    parts = array.split(
        selection, max(1, max_bytes // (dtype.itemsize + OBJECT_BYTES * dtype.hasobject or 1)), operation, whole
    )
    if dtype.hasobject and not whole:
        parts = (each for part in parts for each in _by_weight(array, *part, max_bytes))
        if array.info.file.is_ours:  # weigh all blocks first, since the caller may write between them
            parts = iter(list(parts))
    for where, part, own in parts:
        yield selection.in_result(where), part, own


def _by_weight(
    array: Array, where: Where, part: Selection, operation: Operation, max_bytes: int
) -> Iterator[tuple[Where, Selection, Operation]]:
    ranges = [each for each in part.indexers if isinstance(each, Range)]
    cuts = [Segments(axis, indices, array.sides[axis]) for axis, indices in ranges]
    tiles: Iterable[Where] = [tuple(slice(0, size) for size in part.shape)]
    with suppress(Error):  # the read that follows raises it
        tiles = by_weight(cuts, read(weights_of(array), part, operation), max_bytes)
    for tile in tiles:
        yield within(where, tile), Selection.of(list(map(Range.part, ranges, tile))), operation

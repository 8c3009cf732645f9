"""The size of variable-length data, from the lengths in its heap pointers and without reading the data."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base.shapes import OBJECT_BYTES
from slabwise._formats.hdf5.datatypes import ARRAY, COMPOUND, RAGGED, Parsed, heap_objects
from slabwise._formats.hdf5.file import Hdf5File
from slabwise._formats.info import ArrayInfo

_FOLLOWED_BYTES = 2**20  # at once, of rows that hold further pointers


def parts_of(parsed: Parsed) -> list[Parsed]:
    return [parsed, *(part for child in parsed.children for part in parts_of(Parsed(*child)))]


def weigher_for(info: ArrayInfo) -> Callable[[NDArray[Any]], NDArray[np.int64]] | None:
    """A function that gives the size in memory of each stored element. None for plain types and other formats."""
    if info.conversion is None or (hdf5 := Hdf5File.open(info.file, None)) is None:
        return None
    parsed = Parsed(*_native.parse_datatype(_native.Hdf5Object(hdf5.core, info.address).datatype(), hdf5.address_bytes))
    while parsed.kind == ARRAY:  # its axes are the array's last
        parsed = Parsed(*parsed.children[0])
    return partial(weigh, hdf5, parsed)


def weigh(hdf5: Hdf5File, parsed: Parsed, block: NDArray[Any]) -> NDArray[np.int64]:
    """About how many bytes each stored element will take in memory."""
    rows = np.ascontiguousarray(block).reshape(-1).view(np.uint8).reshape(-1, parsed.size)
    return (_behind(hdf5, parsed, rows) + parsed.size).reshape(block.shape)


def _behind(hdf5: Hdf5File, parsed: Parsed, rows: NDArray[np.uint8]) -> NDArray[np.int64]:
    children, total = [Parsed(*child) for child in parsed.children], np.zeros(len(rows), np.int64)
    if not len(rows) or not any(part.kind == RAGGED for part in parts_of(parsed)):
        return total
    if parsed.kind == COMPOUND:
        for offset, child in zip(parsed.numbers, children, strict=True):
            total += _behind(hdf5, child, rows[:, offset : offset + child.size])
        return total
    rows, item = np.ascontiguousarray(rows), children[0]
    if parsed.kind == ARRAY:
        items = rows.reshape(len(rows) * math.prod(parsed.numbers), -1)
        return _behind(hdf5, item, items).reshape(len(rows), -1).sum(axis=1, out=total)
    counts = rows[:, :4].view("<u4")[:, 0].astype(np.int64)
    if parsed.flags & 15:
        return counts + OBJECT_BYTES
    total += counts * item.size + 2 * OBJECT_BYTES
    if any(part.kind == RAGGED for part in parts_of(item)):
        for some in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(total.cumsum() // _FOLLOWED_BYTES)) + 1):
            objects = heap_objects(hdf5, rows[some], np.dtype(object), item.size, is_text=False)
            inner = _behind(hdf5, item, np.frombuffer(b"".join(objects), np.uint8).reshape(-1, item.size))
            np.add.at(total, some.repeat([len(each) // item.size for each in objects]), inner)
    return total

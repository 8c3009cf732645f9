"""An array of strings whose bytes lie in its chunks.

The core moves only elements of one size. So a decoded chunk is kept here, and the core is given its items' numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array, Cost
from slabwise._arrays.chunked import ChunkedArray
from slabwise._base.operation import Operation
from slabwise._base.shapes import weigh
from slabwise._base.threads import Lock
from slabwise._formats.info import ArrayInfo, Chunks, Items
from slabwise._selection.parts import part_of
from slabwise._selection.selection import Selection

_USUAL_ITEM_BYTES, _LEAST_CHUNKS = 2**7, 2


class _TooHeavy(Exception):
    """The chunks that are kept for one block exceed the budget."""


class _Numbers(Array):
    """One int64 for each item. These are not the chunks' own bytes, so they bypass the chunk cache."""

    def __init__(self, info: ArrayInfo, chunks: Chunks) -> None:
        self.info, self.dtype = info, np.dtype(np.int64)
        self.chunked = ChunkedArray(info, chunks, self.dtype)

    def read(self, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
        self.chunked.read(selection, out, operation.for_bytes(math.inf))

    def measure(self, selection: Selection, operation: Operation) -> Cost:
        return self.chunked.measure(selection, operation)


class ItemsArray(Array):
    def __init__(self, info: ArrayInfo, chunks: Chunks, items: Items) -> None:
        self.info, self.dtype, self._chunks, self._items = info, info.dtype, chunks, items

    def _as_numbers(self, number: Callable[[NDArray[Any]], NDArray[np.int64]], fill: int = 0) -> _Numbers:
        """`number` takes a chunk's items, and gives a number for each."""

        def decode(data: bytes, _: int) -> NDArray[np.uint8]:
            return number(self._items.decode(data).ravel("F" if self.info.fortran else "C")).view(np.uint8)

        chunks = self._chunks._replace(codecs=decode, fill=np.int64(fill).tobytes() if fill else b"")
        return _Numbers(self.info, chunks)

    def weights(self, most_chunk_bytes: int | None) -> Array:
        """The size of each item, as `weights_of` describes it."""

        def weights(items: NDArray[Any]) -> NDArray[np.int64]:
            sizes = weigh(items)
            return sizes // -(-int(sizes.sum()) // most_chunk_bytes) if most_chunk_bytes else sizes

        return self._as_numbers(weights, int(weigh(np.array(self._items.fill, object))))

    def read(self, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
        at_once = operation.settings.buffer_bytes // (math.prod(self.info.chunk_shape) * _USUAL_ITEM_BYTES)
        self._read(selection, selection.by_indexer(out), operation, max(at_once, _LEAST_CHUNKS))

    def _read(self, selection: Selection, out: NDArray[Any], operation: Operation, at_once: int) -> None:
        kept, lock, count = [np.array([self._items.fill], object)], Lock(), math.prod(self.info.chunk_shape)
        kept_bytes = 0

        def keep(items: NDArray[Any]) -> NDArray[np.int64]:
            nonlocal kept_bytes
            size = int(weigh(items).sum()) if is_sparse else 0  # a dense read returns most of them anyway
            with lock:
                if kept_bytes > operation.settings.buffer_bytes:
                    raise _TooHeavy
                first, kept_bytes = 1 + (len(kept) - 1) * count, kept_bytes + size
                kept.append(items)
            return np.arange(first, first + len(items), dtype=np.int64)

        numbered = self._as_numbers(keep)
        chunks = sum(plan.chunks for plan in numbered.chunked.plans(selection, None, operation))
        is_sparse = min(at_once, chunks) > _LEAST_CHUNKS and 2 * selection.size <= chunks * count
        for where, part, own in self.split(selection, at_once * -(-selection.size // chunks), operation):
            try:
                numbered.read(part, numbers := np.empty(part.shape, np.int64), own)
                part_of(out, where)[...] = np.concatenate(kept)[numbers]
                fewer = 0
            except _TooHeavy:
                fewer = max(min(len(kept), at_once) // 2, _LEAST_CHUNKS)
            del kept[1:]
            kept_bytes = 0
            if fewer:
                self._read(part, part_of(out, where), own, fewer)

    def measure(self, selection: Selection, operation: Operation) -> Cost:
        return self._as_numbers(weigh).measure(selection, operation)

"""An array whose values are a function of another's, element by element."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array, Cost
from slabwise._arrays.executor import for_each_block
from slabwise._arrays.grain import grain_of
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape, element_bytes, slabs
from slabwise._formats.info import ArrayInfo
from slabwise._selection.parts import part_of
from slabwise._selection.selection import Selection, Where
from slabwise._stores.snapshot import FAULTS

_CACHED_BYTES = 2**22  # a block of this size is still in the processor's cache when it is converted


class ConvertedArray(Array):
    def __init__(
        self, info: ArrayInfo, dtype: np.dtype[Any], stored: Array, convert: Callable[[NDArray[Any]], NDArray[Any]]
    ) -> None:
        self.info, self.dtype, self.stored, self._convert = info, dtype, stored, convert

    @property
    def chunk_shape(self) -> Shape | None:
        return self.stored.chunk_shape

    def begin(self, elements: int) -> None:
        self.stored.begin(elements)

    def mapped(self) -> Array:
        twin = copy.copy(self)
        twin.stored = self.stored.mapped()
        return twin

    def casts_to(self, dtype: np.dtype[Any]) -> bool:
        return dtype == self.dtype or self.is_stored_as(dtype)

    def is_stored_as(self, dtype: np.dtype[Any]) -> bool:
        narrow = self.info.narrow_dtype
        return narrow is not None and dtype == narrow and self.stored.dtype.kind == "V"

    def converted(self, block: NDArray[Any]) -> NDArray[Any]:
        """Convert a contiguous block of stored elements, which may be overwritten."""
        try:
            return self._convert(block)
        except FAULTS as fault:
            raise self.info.file.explained(fault, self.info.name) from None

    def read(self, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
        def store(to: NDArray[Any], block: NDArray[Any]) -> None:
            to[...] = self.converted(block)

        if self.is_stored_as(out.dtype):
            self.stored.read(selection, out.view(self.stored.dtype), operation)
        else:
            read_through(self.stored, selection, selection.by_indexer(out), store, operation)

    def measure(self, selection: Selection, operation: Operation) -> Cost:
        return self.stored.measure(selection, operation)


def read_through(
    array: Array,
    selection: Selection,
    out: NDArray[Any],
    store: Callable[[NDArray[Any], NDArray[Any]], None],
    operation: Operation,
) -> None:
    """Fill `out`, whose first axes are the indexers, by `store(part, block)` from one small block at a time."""
    item_bytes = max(element_bytes(array.dtype), out.itemsize)
    most_stored = max(1, min(operation.settings.buffer_bytes // 2, _CACHED_BYTES) // item_bytes)
    # Never a part of a filtered chunk, which would be decoded again.
    most_read = max(most_stored, math.prod(grain_of(array)) if array.info.filters else 1)

    def work(where: Where, part: Selection, share: Operation) -> None:
        array.read(part, block := np.empty(part.shape, array.dtype), share)
        for slab in slabs(part.shape, most_stored) if part.size > most_stored else [()]:
            store(part_of(part_of(out, where), slab), part_of(block, slab))

    tile_bytes = 2 * most_read * element_bytes(array.dtype) + 2 * most_stored * item_bytes
    if out.dtype.hasobject:  # making objects needs the GIL, so one tile at a time is best
        tile_bytes = 2 * operation.settings.memory
    for_each_block(array, selection, most_read, work, operation, tile_bytes=tile_bytes)

"""How many bytes each element of an array will take in memory, for strings and other values of varying length."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from slabwise._arrays.array import Array
from slabwise._arrays.composite import CompositeArray
from slabwise._arrays.converted import ConvertedArray
from slabwise._arrays.items import ItemsArray
from slabwise._base.shapes import weigh
from slabwise._formats.hdf5.lengths import weigher_for
from slabwise._formats.info import Part, Parts, Placement
from slabwise._stores.snapshot import FAULTS

_BYTES = np.dtype(np.int64)


def weights_of(array: Array, most_chunk_bytes: int | None = None) -> Array:
    """An array of the same shape with the size of each element, which can be read in bounded memory.

    A chunk that has to be decoded whole counts as at most `most_chunk_bytes`, since a part of it would take no less.
    """
    info = array.info
    if isinstance(array, ItemsArray):
        return array.weights(most_chunk_bytes)
    if isinstance(array, CompositeArray) and isinstance(info.storage, Parts):
        return _OfParts(array, info.storage, most_chunk_bytes)
    if not isinstance(array, ConvertedArray):
        return ConvertedArray(info, _BYTES, array, weigh)
    if array.stored.dtype.kind != "V" or not array.dtype.hasobject:
        return weights_of(array.stored, most_chunk_bytes)
    try:
        return ConvertedArray(info, _BYTES, array.stored, weigher_for(info) or weigh)
    except FAULTS as fault:
        raise info.file.explained(fault, info.name) from None


class _OfParts(CompositeArray):
    def __init__(self, array: CompositeArray, parts: Parts, most_chunk_bytes: int | None) -> None:
        super().__init__(replace(array.info, dtype=_BYTES), parts._replace(fill=weigh(parts.fill)), array._array_for)
        self._array, self._table, self._most_chunk_bytes = array, array._table, most_chunk_bytes

    def _source(self, name: Hashable) -> Array:
        return self._array._source(name)

    def _placed(self, part: Part, source: Array) -> tuple[Array, Placement]:
        return weights_of(source, self._most_chunk_bytes), self._array._placed(part, source)[1]

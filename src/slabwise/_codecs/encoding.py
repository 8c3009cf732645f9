"""The steps by which the core encodes a chunk."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import c_int
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._codecs.filters import Filter, StoredFilter
from slabwise._native import Codec

Bytes: TypeAlias = NDArray[np.uint8]
LARGEST_CHUNK_BYTES = 2**30  # one block of the LZ4 filter
_ENCODED_FILTERS = {Codec.shuffle, Codec.gzip, Codec.zstd, Codec.lz4, Codec.bitshuffle_lz4}


class Encoding(NamedTuple):
    codec: Codec
    element_bytes: int = 1
    option: int = 0  # the elements in a block of bitshuffle, or Blosc's number for its shuffle
    level: int = 0


def encodings_of(filters: Sequence[StoredFilter]) -> list[Encoding] | None:
    """The core's steps for an HDF5 filter pipeline, or None if libhdf5 has to apply it."""
    steps = []
    for stored in filters:
        if not isinstance(native := stored.for_core(), Filter) or native.codec not in _ENCODED_FILTERS:
            return None
        block = stored.parameters[3] or native.block_elements if native.codec is Codec.bitshuffle_lz4 else 0
        steps.append(Encoding(native.codec, native.element_bytes, block, c_int(next(iter(stored.parameters), 0)).value))
    return steps


def shuffle(data: Bytes, size: int) -> Bytes:
    shuffled = np.empty(len(data), np.uint8)
    _native.shuffle_bytes(np.ascontiguousarray(data), size, shuffled)
    return shuffled

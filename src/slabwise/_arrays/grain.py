"""How finely work on an array can be cut without decoding anything twice."""

from __future__ import annotations

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._base.shapes import Shape, slab_shape
from slabwise._formats.info import Chunks

GRAIN_ELEMENTS = 2**17  # whose accumulators stay in the processor's cache
_IN_BLOCKS = (_native.Codec.bitshuffle, _native.Codec.bitshuffle_lz4, _native.Codec.bitshuffle_zstd)


def grain_of(array: Array) -> Shape:
    """The least block worth reading apart: a chunk, or a slab of one that can be read in part."""
    info, whole = array.info, array.chunk_shape
    is_divisible = whole is None
    if isinstance(info.storage, Chunks) and isinstance(codecs := info.storage.codecs, tuple):
        is_divisible = [each.codec in _IN_BLOCKS for each in codecs] in ([], [True])
    return slab_shape(whole or info.shape, GRAIN_ELEMENTS, fortran=info.fortran) if is_divisible else array.sides

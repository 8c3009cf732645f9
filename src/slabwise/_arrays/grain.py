"""How finely work on an array can be cut without decoding anything twice."""

from __future__ import annotations

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._base.config import LEAST_DEFAULT_BYTES, Settings
from slabwise._base.shapes import Shape, slab_shape
from slabwise._formats.info import Calculated, Chunks, Parts

GRAIN_ELEMENTS = 2**17  # so that the accumulators of one grain stay in the processor's cache
_IN_BLOCKS = (_native.Codec.bitshuffle, _native.Codec.bitshuffle_lz4, _native.Codec.bitshuffle_zstd)


def is_divisible(array: Array) -> bool:
    """Whether a part of a chunk can be read without decoding all of it."""
    storage = array.info.storage
    if isinstance(storage, Chunks) and isinstance(codecs := storage.codecs, tuple):
        return [each.codec in _IN_BLOCKS for each in codecs] in ([], [True])
    if isinstance(storage, Calculated):
        return storage.is_divisible
    return array.chunk_shape is None or (isinstance(storage, Parts) and storage.is_divisible)


def grain_of(array: Array) -> Shape:
    """The grain is the smallest block worth reading alone: a chunk, or a slab of one that can be read in part."""
    info = array.info
    if not is_divisible(array):
        return array.sides
    return slab_shape(array.chunk_shape or info.shape, GRAIN_ELEMENTS, fortran=info.fortran)


def reproducible(settings: Settings) -> Settings:
    """The budget by which to cut a sum. Cuts decide the rounding, so they must not follow the number of cores."""
    return settings._replace(memory=min(settings.memory, LEAST_DEFAULT_BYTES))

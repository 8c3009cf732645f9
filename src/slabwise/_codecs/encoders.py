"""Compressing a chunk as HDF5's filters would. The libraries are called through ctypes, which releases the GIL."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from ctypes import c_int, c_int64, c_size_t, c_void_p
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._codecs.filters import Filter, StoredFilter
from slabwise._codecs.libraries import c_function
from slabwise._native import Codec

Bytes: TypeAlias = NDArray[np.uint8]
Encoder: TypeAlias = Callable[[Bytes], Bytes]
LARGEST_CHUNK_BYTES = 2**30  # one block of the LZ4 filter
_FRAME = struct.Struct(">QI")  # the decoded size, and a block's
_BUFFERS = (c_void_p, c_size_t, c_void_p, c_size_t)


def encoder_for(filters: Sequence[StoredFilter]) -> Encoder | None:
    """None if libhdf5 has to do it."""
    stages = [_stage(stored) for stored in filters]

    def encode(data: Bytes) -> Bytes:
        for stage in filter(None, stages):
            data = stage(data)
        return data

    return encode if all(stages) else None


def _stage(stored: StoredFilter) -> Encoder | None:
    settings = stored.for_core()
    if not isinstance(settings, Filter):
        return None
    first = stored.parameters[0] if stored.parameters else 0
    functions: list[Any]
    if settings.codec is Codec.shuffle:
        return partial(shuffle, size=settings.element_bytes)
    if settings.codec is Codec.gzip:
        functions = [
            c_function("deflate", "libdeflate_alloc_compressor", c_void_p, c_int),
            c_function("deflate", "libdeflate_zlib_compress", c_size_t, c_void_p, *_BUFFERS),
            c_function("deflate", "libdeflate_free_compressor", None, c_void_p),
        ]
        stage = partial(_gzip, first, *functions)
    elif settings.codec is Codec.zstd:
        functions = [c_function("zstd", "ZSTD_compress", c_size_t, *_BUFFERS, c_int)]
        stage = partial(_zstd, c_int(first).value, *functions)
    elif settings.codec is Codec.lz4:
        functions = [c_function("lz4", "LZ4_compress_default", c_int, c_void_p, c_void_p, c_int, c_int)]
        stage = partial(_lz4, *functions)
    elif settings.codec is Codec.bitshuffle_lz4:
        functions = [c_function("bshuf", "bshuf_compress_lz4", c_int64, c_void_p, c_void_p, *[c_size_t] * 3)]
        block = stored.parameters[3] or settings.block_elements
        stage = partial(_bitshuffle_lz4, settings.element_bytes, block, *functions)
    else:
        return None
    return stage if all(functions) else None


def shuffle(data: Bytes, size: int) -> Bytes:
    shuffled = np.empty(len(data), np.uint8)
    _native.shuffle_bytes(np.ascontiguousarray(data), size, shuffled)
    return shuffled


def _room(data: Bytes, extra: int = 0) -> Bytes:
    return np.empty(len(data) + len(data) // 64 + 1024 + extra, np.uint8)


def _written(out: Bytes, start: int, count: int) -> Bytes:
    if not 0 < count <= len(out) - start:  # with room to spare, only memory can be lacking
        raise MemoryError("a compressor ran out of memory")
    return out[: start + count]


def _gzip(level: int, create: Any, compress: Any, free: Any, data: Bytes) -> Bytes:
    out, state = _room(data), create(min(level, 12))
    try:
        count = compress(state, data.ctypes.data, len(data), out.ctypes.data, len(out)) if state else 0
        return _written(out, 0, count)
    finally:
        free(state)


def _zstd(level: int, compress: Any, data: Bytes) -> Bytes:
    out = _room(data)
    return _written(out, 0, compress(out.ctypes.data, len(out), data.ctypes.data, len(data), level))


def _lz4(compress: Any, data: Bytes) -> Bytes:
    out, start = _room(data), _FRAME.size + 4
    count = compress(data.ctypes.data, out.ctypes.data + start, len(data), len(out) - start)
    if count >= len(data):  # a block of its full length is taken as stored
        count = len(data)
        out[start : start + count] = data
    out[:start].data[:] = _FRAME.pack(len(data), len(data)) + count.to_bytes(4)
    return _written(out, start, count)


def _bitshuffle_lz4(size: int, block: int, compress: Any, data: Bytes) -> Bytes:
    out = _room(data, extra=24 * (len(data) // (size * block) + 1))
    out[: _FRAME.size].data[:] = _FRAME.pack(len(data), block * size)
    count = compress(data.ctypes.data, out.ctypes.data + _FRAME.size, len(data) // size, size, block)
    return _written(out, _FRAME.size, count)

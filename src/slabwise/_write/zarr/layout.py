"""Choosing a new array's type, chunks, shards and codecs, and saying so in its document."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.spill import block_bytes
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.shapes import Shape, balanced_chunks, element_bytes, grid_of
from slabwise._base.small_floats import name_of
from slabwise._codecs.encoding import LARGEST_CHUNK_BYTES
from slabwise._formats import npy
from slabwise._formats.dtypes import text_of
from slabwise._formats.info import Chunks
from slabwise._formats.properties import compression_of, fill_value_of
from slabwise._formats.zarr import datatypes
from slabwise._formats.zarr.pipeline import MOST_CHUNKS_PER_SHARD, STRINGS
from slabwise._selection.tiles import tiles
from slabwise._write.tree.entries import Entry
from slabwise._write.values.array import Values
from slabwise._write.values.blocks import block_elements, cuts_of
from slabwise._write.values.chunking import check_addressable, check_size, checked_sides, default_chunks
from slabwise._write.values.storage import COMPRESSIONS, StorageRequest, parse_compression
from slabwise._write.zarr.codecs import BLOSC_SHUFFLES, blosc_type_size
from slabwise._write.zarr.documents import Document

_USUAL_CHUNK_BYTES, _USUAL_STRINGS, _LEAST_TEXT_BYTES = 2**21, 2**14, 2**20
_BLOSC_LEVEL, _VIA_BLOSC = 5, {"lz4": "shuffle", "bitshuffle-lz4": "bitshuffle"}
_PLAIN_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}


@dataclass
class Layout:
    shape: Shape
    fill: NDArray[Any]  # without axes, and of the stored dtype
    chunks: Shape
    shards: Shape | None
    compression: tuple[str, int] | None

    @classmethod
    def choose(cls, entry: Entry, requested: StorageRequest, label: str, version: int = 3) -> Layout:
        """`requested` must be what `request_for` gives for this entry."""
        values, dtype = entry.value, _stored_dtype(entry, label)
        origin = entry.origin.describe() if entry.origin is not None and requested.keeps_storage else None
        (chunks, compression, _, shards), shape = requested, values.shape
        check_addressable(shape, dtype, label)
        if version == 2 and (shards is not None or datatypes.numpy_text(dtype) is None):
            lacked = f"the dtype {dtype}" if shards is None else "shards"
            raise BadValueError(f"{label}: the store is Zarr 2, which does not have {lacked}. Write a new store.")
        if requested.keeps_storage and compression == "keep":
            name = origin and compression_of(origin)
            compression = name if name in (None, *COMPRESSIONS) else "zstd"
        is_chosen = chunks is not None and chunks is not True
        is_default = chunks is None and shards is None
        if origin and is_default and origin.chunked and origin.chunk_bytes <= LARGEST_CHUNK_BYTES:
            chunks, shards = origin.chunk_shape, origin.shard_shape if version == 3 else None
            # Zarr's chunks of strings are kept. HDF5's hold only pointers, so they may be far too large.
            is_chosen = isinstance(origin.storage, Chunks) and origin.storage.items is not None
        shards = None if shards is None else checked_sides(shards, shape, "shards", label)
        item_bytes = _USUAL_CHUNK_BYTES // _USUAL_STRINGS if dtype.hasobject else element_bytes(dtype)
        growing = (entry.step_axis or 0) if entry.is_growing and shape else None
        if chunks is not None and chunks is not True:
            chunks = checked_sides(chunks, shape, "chunks", label)
        elif shards:
            chunks = _dividing(shards, _USUAL_CHUNK_BYTES // item_bytes)
        else:
            chunks = default_chunks(
                shape, item_bytes, usual_bytes=_USUAL_CHUNK_BYTES, growing=growing, blocks=values.blocks
            )
        if not shards and not values.is_unwritten:  # Zarr pads chunks to full size, so clip them to the shape
            chunks = tuple(
                side if at == growing else min(side, size or side)
                for at, (side, size) in enumerate(zip(chunks, shape, strict=True))
            )
        if dtype.hasobject and not is_chosen and values.size > 1 and not values.is_unwritten:
            chunks = _chunks_for_strings(values, chunks, _dividing if shards else balanced_chunks)
        _check(chunks, shards, dtype, label)
        fill = np.full((), b"", dtype) if dtype.kind == "O" else np.zeros((), dtype)
        if entry.unwritten is not None:
            fill = np.array(entry.unwritten, dtype)
        elif origin and not dtype.hasobject and version == 3:  # in version 2, it would mark data as missing
            fill = np.array(fill_value_of(origin), dtype).reshape(-1)[:1].reshape(())
        return cls(shape, fill, chunks, shards, parse_compression(compression, label))

    def _codecs(self) -> list[Document]:
        kind = self.fill.dtype.kind
        codecs = [_extension(STRINGS[kind == "O"]) if kind in "TO" else _PLAIN_BYTES]
        name, level = self.compression or (None, 0)
        if name in _VIA_BLOSC:
            shuffle, size = _VIA_BLOSC[name], blosc_type_size(self.fill.dtype)
            codecs.append(
                _extension("blosc", cname="lz4", clevel=_BLOSC_LEVEL, shuffle=shuffle, typesize=size, blocksize=0)
            )
        elif name:
            codecs.append(_extension(name, level=level, **{"checksum": True} if name == "zstd" else {}))
        if not self.shards:
            return codecs
        index = {"index_codecs": [_PLAIN_BYTES, {"name": "crc32c"}], "index_location": "end"}
        return [_extension("sharding_indexed", chunk_shape=list(self.chunks), codecs=codecs, **index)]

    def document(self, keys: tuple[str, str]) -> Document:
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            "data_type": datatypes.name_of(self.fill.dtype),
            "chunk_grid": _extension("regular", chunk_shape=list(self.shards or self.chunks)),
            "chunk_key_encoding": _extension(keys[0], separator=keys[1]),
            "fill_value": datatypes.fill_as_json(self.fill),
            "codecs": self._codecs(),
        }

    def document_of_version_2(self, separator: str, mask: NDArray[Any] | None) -> Document:
        """To xarray, the fill value marks missing data, so an array of ordinary zeros has none."""
        dtype, (name, level) = self.fill.dtype, self.compression or (None, 0)
        compressor = name and {"id": name, "level": level}
        if name in _VIA_BLOSC:
            shuffle = BLOSC_SHUFFLES[_VIA_BLOSC[name]]
            compressor = {"id": "blosc", "cname": "lz4", "clevel": _BLOSC_LEVEL, "shuffle": shuffle, "blocksize": 0}
        fill = self.fill if mask is None and not dtype.hasobject and any(self.fill.tobytes()) else mask
        return {
            "zarr_format": 2,
            "node_type": "array",
            "shape": list(self.shape),
            "chunks": list(self.chunks),
            "dtype": datatypes.numpy_text(dtype),
            "fill_value": None if fill is None else datatypes.fill_as_json(fill),
            "order": "C",
            "filters": [{"id": STRINGS[dtype.kind == "O"]}] if dtype.hasobject else None,
            "compressor": compressor,
            "dimension_separator": separator,
        }


def _extension(name: str, **settings: Any) -> Document:
    return {"name": name, "configuration": settings}


def _stored_dtype(entry: Entry, label: str) -> np.dtype[Any]:
    given: np.dtype[Any] = entry.value.dtype
    dtype = given
    if dtype.kind in "OT" and (text_of(dtype) or not dtype.metadata):
        is_binary = entry.marker == "bytes" or (entry.origin is not None and not text_of(dtype))
        return datatypes.BYTES if is_binary else datatypes.TEXT
    if not name_of(dtype) and not dtype.hasobject:
        dtype = npy.plain_dtype(dtype).newbyteorder("<")
    if given.hasobject or datatypes.name_of(dtype) is None:
        raise BadTypeError(f"{label}: the dtype {given} cannot be stored in Zarr. Save to an HDF5 file instead.")
    return dtype


def _dividing(shards: Shape, most_elements: int) -> Shape:
    """The largest chunks with at most that many elements that divide the shards."""
    sides = list(shards)
    while math.prod(sides) > max(most_elements, 1):
        longest = max(sides)
        factor = next((each for each in range(2, min(math.isqrt(longest), 2**16) + 1) if longest % each == 0), longest)
        sides[sides.index(longest)] //= factor
    return tuple(sides)


def _chunks_for_strings(values: Values, chunks: Shape, smaller: Callable[[Shape, int], Shape]) -> Shape:
    """Shrink the chunks until the strings of each, apart from its longest, fit in a block."""
    most_bytes, most_elements = max(block_bytes(), _LEAST_TEXT_BYTES), block_elements(values, values.dtype)
    for where in tiles(cuts_of(values.shape, chunks), max(most_elements, math.prod(chunks)), fortran=False):
        weights = values.weights(where)
        while weights.sum() > most_bytes:
            sums = longest = weights
            for axis, (part, side) in enumerate(zip(where, chunks, strict=True)):
                starts = np.arange(-(part.start % side), part.stop - part.start, side).clip(0)
                sums, longest = np.add.reduceat(sums, starts, axis), np.maximum.reduceat(longest, starts, axis)
            if (sums - longest).max() <= most_bytes:
                break
            chunks = smaller(chunks, math.prod(chunks) // 2)
    return chunks


def _check(chunks: Shape, shards: Shape | None, dtype: np.dtype[Any], label: str) -> None:
    check_size(chunks, dtype, label)
    if shards and any(size % side for size, side in zip(shards, chunks, strict=True)):
        raise BadValueError(f"{label}: each side of the shards {shards} must be a multiple of the chunks' {chunks}.")
    if shards and math.prod(grid_of(shards, chunks)) > MOST_CHUNKS_PER_SHARD:
        raise BadValueError(f"{label}: shards of {shards} exceed the limit of {MOST_CHUNKS_PER_SHARD:,} chunks each.")

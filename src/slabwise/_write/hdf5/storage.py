"""Choosing a new dataset's chunks and filters."""

from __future__ import annotations

import math
import zlib
from typing import Any, NamedTuple

import numpy as np
from h5py import h5d, h5z

from slabwise._base.errors import BadValueError
from slabwise._base.shapes import Shape, slab_shape
from slabwise._codecs.encoding import LARGEST_CHUNK_BYTES, shuffle
from slabwise._codecs.filters import StoredFilter
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.info import ArrayInfo
from slabwise._formats.node import Node
from slabwise._formats.properties import compression_of
from slabwise._write.hdf5.library import dataset_list, space_of
from slabwise._write.tree.portable import MOST_HDF5_AXES
from slabwise._write.values import chunking
from slabwise._write.values.array import Values
from slabwise._write.values.casts import as_stored
from slabwise._write.values.storage import COMPRESSIONS, StorageRequest, parse_compression

_CACHED_ROWS = 64  # a growing array's chunks are sized for at least so many rows, which libhdf5 caches
_FILTERS = {"gzip": h5z.FILTER_DEFLATE, "zstd": 32015, "lz4": 32004, "bitshuffle-lz4": 32008}
# The lossless filters by HDF5 number, with the stored parameters that a copy passes on. Filters derive the others.
_KEPT_PARAMETERS = {number: slice(None) for number in (1, 307, 32001, 32004, 32015)}
_KEPT_PARAMETERS |= {number: slice(0) for number in (2, 3, 5, 32000)}
_KEPT_PARAMETERS |= {4: slice(2), 6: slice(2), 32008: slice(3, 6), 32026: slice(7)}
_SAMPLE_BYTES = 2**16


def storage_of(
    requested: StorageRequest,
    shape: Shape,
    dtype: np.dtype[Any],
    origin: Node | None,
    label: str,
    *,
    growing: bool,
    is_fixed: bool,
    maxshape: tuple[int | None, ...] | None = None,
    step_axis: int | None = None,
) -> Storage:
    """The storage that the caller asked for, or that a copy keeps from its `origin`.

    A dimension scale `is_fixed`: it gets no unlimited axis unless it is growing, since netCDF would see that too.
    """
    if origin is None or not requested.keeps_storage:
        compression = None if requested.keeps_storage and requested.compression == "keep" else requested.compression
        storage = Storage.choose(
            shape, dtype, requested.chunks, compression, label, growing=growing, step_axis=step_axis
        )
        return storage._replace(maxshape=shape) if is_fixed and not growing and all(shape) else storage
    info, chunks, compression, filters = origin.describe(), requested.chunks, requested.compression, []
    largest = maxshape or (origin.maxshape() or ())[: len(shape)]
    largest = tuple(most if most is None else max(most, size) for most, size in zip(largest, shape, strict=False))
    largest += shape[len(largest) :]
    if is_own := chunks is None or (chunks is not True and np.size(chunks) != len(shape)):
        chunks = info.chunk_shape[: len(shape)] if info.chunked and info.chunk_bytes <= LARGEST_CHUNK_BYTES else None
    if compression == "keep":
        name = compression_of(info)
        compression = name if name in (None, *COMPRESSIONS) else "gzip"
        stored = [each for each in info.filters if not dtype.hasobject or each.number == h5z.FILTER_DEFLATE]
        is_undecodable = is_own and not dtype.hasobject and lacks_a_filter(info)
        if isinstance(origin, Hdf5Node) and (is_undecodable or all(_can_keep(each, is_own) for each in stored)):
            compression = None
            filters = [
                (each.number, each.parameters[_KEPT_PARAMETERS.get(each.number, slice(None))]) for each in stored
            ]
        elif isinstance(origin, Hdf5Node):
            compression = compression or "gzip"
    can_grow = largest != shape
    storage = Storage.choose(shape, dtype, chunks or bool(filters) or None, compression, label, growing=can_grow)
    if storage.chunks is None:
        return storage
    sides = chunks if is_own and chunks else storage.chunks
    sides = tuple(side if most is None else min(side, max(most, 1)) for side, most in zip(sides, largest, strict=True))
    return storage._replace(chunks=sides, maxshape=largest, filters=tuple(filters))


def lacks_a_filter(info: ArrayInfo) -> bool:
    """Whether a filter is unavailable, so that the chunks can only be copied as they are."""
    return any(isinstance(each.for_core(), str) and not h5z.filter_avail(each.number) for each in info.filters)


def _can_keep(stored: StoredFilter, same_chunks: bool) -> bool:
    if stored.number == h5z.FILTER_SCALEOFFSET:  # floats would round again, and other chunks may need more bits
        return stored.parameters[:1] == (h5z.SO_INT,) and (same_chunks or stored.parameters[1:2] == (0,))
    if stored.number not in _KEPT_PARAMETERS or stored.is_impossible or not h5z.filter_avail(stored.number):
        return False
    can_encode = h5z.get_filter_info(stored.number) & h5z.FILTER_CONFIG_ENCODE_ENABLED
    return bool(can_encode) and (same_chunks or stored.number != h5z.FILTER_SZIP)  # which refuses small chunks


class Storage(NamedTuple):
    shape: Shape
    chunks: Shape | None
    compression: tuple[str, int] | None
    maxshape: tuple[int | None, ...] | None = None
    filters: tuple[tuple[int, tuple[int, ...]], ...] = ()  # in place of a compression

    @classmethod
    def choose(
        cls,
        shape: Shape,
        dtype: np.dtype[Any],
        chunks: Any,
        compression: Any,
        label: str,
        *,
        growing: bool = False,
        step_axis: int | None = None,
    ) -> Storage:
        """Data is contiguous unless something calls for chunks."""
        method = parse_compression(compression, label)
        if len(shape) > MOST_HDF5_AXES or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
            raise BadValueError(f"{label}: HDF5 cannot hold the shape {shape}.")
        if not shape or (chunks is None and method is None and not growing):
            return cls(shape, None, None)
        if chunks is None or chunks is True:
            sides = chunking.default_chunks(
                shape, dtype.itemsize, growing=0 if growing else None, least_rows=_CACHED_ROWS
            )
        else:
            sides = chunking.checked_sides(chunks, shape, "chunks", label)
            largest = zip(sides, chunking.at_least_one(shape), strict=True)
            sides = tuple(
                side if axis in (0, step_axis) else min(side, size) for axis, (side, size) in enumerate(largest)
            )
        chunking.check_size(sides, dtype, label)
        return cls(shape, sides, None if dtype.hasobject else method)  # a filter would see only the pointers

    @property
    def largest(self) -> tuple[int | None, ...]:
        """Unless told otherwise, a chunked dataset can grow along axis 0."""
        if self.maxshape is not None or not self.chunks:
            return self.maxshape or self.shape
        return tuple(None if axis == 0 or not size else size for axis, size in enumerate(self.shape))

    def space(self) -> Any:
        return space_of(self.shape, self.largest)

    def creation_list(self, dtype: np.dtype[Any], values: Values | None) -> Any:
        """The creation property list. That of contiguous data is shared, so copy it before changing it."""
        if not self.chunks:
            return dataset_list()
        creation = dataset_list().copy()
        creation.set_chunk(self.chunks)
        creation.set_fill_time(h5d.FILL_TIME_ALLOC)
        if self.compression:
            name, level = self.compression
            if name != "bitshuffle-lz4" and _shuffle_helps(dtype, values):
                creation.set_shuffle()
            parameters = {"lz4": (0,), "bitshuffle-lz4": (0, 2)}.get(name, (level,))
            creation.set_filter(_FILTERS[name], h5z.FLAG_OPTIONAL, parameters)
        for number, settings in self.filters:
            creation.set_filter(
                number, h5z.FLAG_MANDATORY if number == h5z.FILTER_FLETCHER32 else h5z.FLAG_OPTIONAL, settings
            )
        return creation


def _shuffle_helps(dtype: np.dtype[Any], values: Values | None) -> bool:
    """Decide by compressing a sample from the middle both ways. Without a large enough sample, assume so."""
    if dtype.itemsize == 1 or dtype.kind == "S":
        return False
    if values is None or values.dask is not None or values.size * dtype.itemsize < _SAMPLE_BYTES // 16:
        return True
    sides = slab_shape(values.shape, _SAMPLE_BYTES // dtype.itemsize)
    starts = [(size - side) // 2 for size, side in zip(values.shape, sides, strict=True)]
    middle = values.read(tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True)))
    sample = np.ascontiguousarray(as_stored(middle, dtype, "")).reshape(-1).view(np.uint8)
    plain, shuffled = (len(zlib.compress(data.data, 1)) for data in (sample, shuffle(sample, dtype.itemsize)))
    return shuffled <= plain * 1.05 + 64

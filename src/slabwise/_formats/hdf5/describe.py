"""A dataset's ArrayInfo, from what the core found in its header."""

from __future__ import annotations

import math
from functools import lru_cache, partial

from slabwise import _native
from slabwise._base.limits import MOST_FILTERED_CHUNK_BYTES
from slabwise._base.shapes import MOST_AXES, grid_of, slab_shape
from slabwise._codecs.filters import Filter, StoredFilter
from slabwise._formats.hdf5 import library, virtual
from slabwise._formats.hdf5.datatypes import stored_type
from slabwise._formats.hdf5.external import RawFiles
from slabwise._formats.hdf5.file import Hdf5File
from slabwise._formats.info import NOTHING_WRITTEN, ArrayInfo, Chunks, Conversion
from slabwise._formats.written_rows import written_rows
from slabwise._stores.snapshot import Damage, Snapshot

_SLAB_BYTES = 2**18


def describe(hdf5: Hdf5File, path: str, address: int, header: _native.Dataset, find: virtual.FindArray) -> ArrayInfo:
    """In a file that its writer has not closed, an array that can grow ends with its last written row."""
    info, shape, largest = _as_counted(hdf5, path, address, header, find), header[1], header[2]
    if hdf5.file.is_unfinished and info.chunked and shape and largest[0] != shape[0]:
        if address not in hdf5.written_rows:  # cached, so that all readers of this snapshot agree
            hdf5.written_rows.setdefault(address, written_rows(info))
        info.shape, info.is_trimmed = (hdf5.written_rows[address], *info.shape[1:]), True
    return info


def _as_counted(hdf5: Hdf5File, path: str, address: int, header: _native.Dataset, find: virtual.FindArray) -> ArrayInfo:
    message, outer, largest, chunks, index, pipeline, fill, raw_files, mappings = header
    kind = stored_type(message, hdf5.address_bytes, False)
    shape = (0,) if outer is None else outer
    if len(shape) + len(kind.shape) > MOST_AXES:
        raise Damage(f"has the shape {shape + kind.shape}, which NumPy cannot index")
    source: Snapshot = hdf5.file
    if raw_files:
        source = RawFiles(hdf5, raw_files, shape + kind.shape, kind.size)
        index = _native.one_location(0, source.size)
    if mappings is not None:
        shape, parts, is_trimmed = virtual.resolve(hdf5, path, shape, mappings, kind, fill, find)
    if chunks:
        sides = chunks
    elif index is None:  # such an array may have any size, so it counts as many chunks
        sides = slab_shape(shape, _SLAB_BYTES // kind.size)
    else:
        sides = shape if all(shape) else tuple(max(size, 1) for size in shape)
    filters, codecs = _pipeline(pipeline)
    storage = Chunks(source, index or NOTHING_WRITTEN, () if isinstance(codecs, str) else codecs, fill)
    info = ArrayInfo(
        hdf5.file, path, address, shape + kind.shape, kind.dtype, sides + kind.shape, bool(chunks), storage
    )
    info.filters, info.is_null, info.is_unlimited = filters, outer is None, largest[:1] == (-1,)
    info.narrow_dtype, info.delegation, info.refusal = kind.narrow_dtype, kind.delegation, kind.refusal
    if kind.shape:
        info.subarray_dtype, info.subarray_axes = kind.outer_dtype, len(kind.shape)
    if mappings is not None:
        info.storage, info.is_trimmed = parts, is_trimmed
        return info
    if kind.convert:
        info.conversion = Conversion(kind.stored_dtype, partial(kind.converted, hdf5))
    if filters and info.chunk_bytes > MOST_FILTERED_CHUNK_BYTES:
        raise Damage(f"has filtered chunks of {info.chunk_bytes:,} bytes; the limit is {MOST_FILTERED_CHUNK_BYTES:,}")
    if isinstance(codecs, str):
        # Import it now. If a reading thread did, a fork could leave the child with a half-done import.
        import slabwise._base.libhdf5  # noqa: F401

        info.delegation = codecs
        info.storage = storage._replace(codecs=partial(library.decode_chunk, filters, info.chunk_bytes))
    if not chunks and index is None and math.prod(filter(None, grid_of(info.shape, info.chunk_shape))) > 2**61:
        raise Damage(f"has the shape {info.shape}, which is too large to address")
    return info


@lru_cache(256)
def _pipeline(message: bytes) -> tuple[tuple[StoredFilter, ...], tuple[Filter, ...] | str]:
    """The filters, and either their settings for the core or why it cannot decode them."""
    filters = tuple(StoredFilter(*each) for each in _native.parse_filters(message)) if message else ()
    settings = [each.for_core() for each in filters]
    reason = next((each for each in settings if isinstance(each, str)), None)
    return filters, reason or tuple(each for each in settings if isinstance(each, Filter))

"""An array's ArrayInfo, from its metadata."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from slabwise._base.limits import MOST_FILTERED_CHUNK_BYTES
from slabwise._base.shapes import Shape, grid_of
from slabwise._codecs.filters import StoredFilter
from slabwise._formats.info import NOTHING_WRITTEN, ArrayInfo, Chunks, Items, addressable_sides
from slabwise._formats.json_text import as_shape, invalid
from slabwise._formats.zarr import datatypes, pipeline
from slabwise._formats.zarr.datatypes import Unknown, extension
from slabwise._formats.zarr.hierarchy import Hierarchy
from slabwise._formats.zarr.metadata import Metadata, chunk_keys, first_of_key
from slabwise._formats.zarr.pipeline import Pipeline
from slabwise._formats.zarr.separators import EitherSeparator, lacks_separator
from slabwise._stores.objects import ObjectGrid
from slabwise._stores.python_store import ZarrShards, ZarrStore
from slabwise._stores.snapshot import Damage


def describe(metadata: Metadata, hierarchy: Hierarchy, folder: str, name: str) -> ArrayInfo:
    document, nothing = metadata.document, Chunks(metadata, NOTHING_WRITTEN)
    shape = as_shape(document.get("shape"), "shape")
    info = ArrayInfo(metadata, name, 0, shape, np.dtype("V1"), tuple(max(size, 1) for size in shape), True, nothing)
    try:
        fill, codecs = (_of_version_2 if metadata.format == 2 else _of_version_3)(document, info)
        if (keys := chunk_keys(document))[0] not in ("default", "v2"):
            raise Unknown(f"has the chunk key encoding {keys[0]!r:.80}, which slabwise does not know")
        addressable_sides(shape, fill.itemsize)
        prefix, confirm = f"{folder}/{first_of_key(keys, len(shape))}", partial(hierarchy.confirm, folder, metadata)
        store = hierarchy.store
        if lacks_separator(document) and not metadata.is_direct:
            store = EitherSeparator(store)
        grid, shard = grid_of(shape, codecs.shape), codecs.shard if has_indexed_chunks(codecs) else None
        codecs = shard.inner if shard else codecs
        if math.prod(codecs.shape) * fill.itemsize > MOST_FILTERED_CHUNK_BYTES:
            raise Damage(f"has chunks of {codecs.shape}, which pass the limit of {MOST_FILTERED_CHUNK_BYTES:,} bytes")
        info.chunk_shape = codecs.shape
        objects = (ZarrShards if shard and isinstance(store, ZarrStore) else ObjectGrid)(
            store,
            metadata.is_remote,
            prefix.removeprefix("/"),
            keys[1],
            grid,
            chunks=shard.chunks if shard else (1,) * len(shape),
            most_stored_bytes=min(codecs.most_bytes(fill.dtype), 2**34),
            table_bytes=shard.index_bytes if shard else 0,
            is_table_last=shard.is_index_last if shard else True,
            check_array=confirm,
        )
        chunks = _storage(info, nothing._replace(objects=objects), codecs, fill)
        info.storage = hierarchy.placed(folder, metadata, info, chunks)
    except Unknown as unknown:
        info.refusal = str(unknown)
    return info


def codecs_of(document: dict[str, Any]) -> tuple[NDArray[Any], Pipeline]:
    """An array's fill value and codec pipeline, for a writer."""
    found = SimpleNamespace(shape=as_shape(document.get("shape"), "shape"), dtype=np.dtype("V1"))
    return (_of_version_2 if document.get("zarr_format") == 2 else _of_version_3)(document, cast(ArrayInfo, found))


def has_indexed_chunks(codecs: Pipeline) -> bool:
    """Whether single chunks of a shard can be found through its index."""
    if codecs.shard is None or codecs.steps or codecs.is_transposed:
        return False
    index = codecs.shard.index_codecs
    return len(index.steps) < 2 and not index.is_big_endian and not index.is_transposed


def _storage(info: ArrayInfo, chunks: Chunks, codecs: Pipeline, fill: NDArray[Any]) -> Chunks:
    steps, dtype = codecs.all_steps(), fill.dtype
    info.filters = tuple(step.shown for step in steps)
    info.fortran = codecs.is_transposed and codecs.order == tuple(reversed(range(len(info.shape))))
    if rare := next((step for step in steps if step.library), None):
        info.delegate, info.delegation = str(rare.library), f"the codec {rare.name} has no native decoder"
    if dtype.hasobject:
        return chunks._replace(items=Items(codecs.decoder(fill), fill.item()), is_reentrant=True)
    chunks = chunks._replace(fill=fill.tobytes() if any(fill.tobytes()) else b"")
    is_plain = not codecs.shard and info.fortran == codecs.is_transposed
    if not rare and is_plain and not (codecs.is_big_endian and dtype.names):
        natives = tuple(filter(None, (step.for_core() for step in steps)))
        return chunks._replace(codecs=natives, is_swapped=codecs.is_big_endian and dtype.type is not np.void)
    if not rare:
        info.delegate, info.delegation = "numpy", "its chunks are rearranged in a way that the core cannot follow"
    info.filters = info.filters or (StoredFilter(0, (), "transpose"),)
    return chunks._replace(codecs=_as_bytes(codecs.decoder(fill), info.fortran), is_reentrant=True)


def _as_bytes(decode: pipeline.Decode, fortran: bool) -> Callable[[bytes, int], NDArray[np.uint8]]:
    return lambda data, _: decode(data).ravel("F" if fortran else "C").view(np.uint8)


def _of_version_2(document: dict[str, Any], info: ArrayInfo) -> tuple[NDArray[Any], Pipeline]:
    info.chunk_shape = _chunk_shape(document.get("chunks"), info.shape)
    is_object = document.get("dtype") == "|O"
    if not is_object:
        info.dtype = datatypes.numpy_dtype(document.get("dtype"))
    codecs, strings = pipeline.of_version_2(document, info.chunk_shape, info.dtype)
    if is_object != bool(strings):
        raise Unknown("holds objects other than strings, or has a codec for strings without holding them")
    if strings:
        info.dtype = datatypes.TEXT if strings == "vlen-utf8" else datatypes.BYTES
    return datatypes.fill_from_json(document.get("fill_value"), info.dtype), codecs


def _of_version_3(document: dict[str, Any], info: ArrayInfo) -> tuple[NDArray[Any], Pipeline]:
    grid, settings = extension(document.get("chunk_grid"), "chunk grid")
    if grid != "regular":
        raise Unknown(f"has the chunk grid {grid!r:.80}, which slabwise does not know")
    info.chunk_shape = _chunk_shape(settings.get("chunk_shape"), info.shape)
    info.dtype = datatypes.named_dtype(document.get("data_type"))
    if transformers := document.get("storage_transformers"):
        name, _ = extension(transformers[0] if isinstance(transformers, list) else transformers, "storage transformer")
        raise Unknown(f"has the storage transformer {name!r:.80}, which slabwise does not know")
    codecs = pipeline.of_version_3(document.get("codecs"), info.chunk_shape, info.dtype)
    return datatypes.fill_from_json(document.get("fill_value"), info.dtype), codecs


def _chunk_shape(value: Any, shape: Shape) -> Shape:
    """Writers give an empty axis chunks of length 0."""
    sides = as_shape(value, "chunk shape", rank=len(shape))
    if not all(sides) and all(shape):
        raise invalid("chunk shape", value)
    return tuple(max(side, 1) for side in sides)

"""A stored dataset as an xarray Variable, before any CF decoding."""

from __future__ import annotations

from typing import Any

import numpy as np
from xarray import Variable
from xarray.core.indexing import LazilyIndexedArray

from slabwise._base.shapes import Shape
from slabwise._formats.dtypes import enum_members, ragged_item
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.info import ArrayInfo
from slabwise._formats.properties import fill_value_of
from slabwise._formats.zarr.node import ZarrNode
from slabwise._handles.pinned import PinnedArray, PinnedFile
from slabwise._xarray.array import LazyArray, holds_text
from slabwise._xarray.attributes import as_shown
from slabwise._xarray.groups import Group, StoredVariable

_DEFLATE, _SHUFFLE, _FLETCHER32 = 1, 2, 3  # HDF5's numbers for them


def variable(file: PinnedFile, group: Group, member: StoredVariable) -> Variable:
    info = member.info
    chunks = info.chunk_shape if info.chunked else None
    names = tuple(dimension.name for dimension in member.dimensions)
    shape = tuple(dimension.size for dimension in member.dimensions)
    attributes = as_shown(member.node, member.attributes, info.dtype)
    stored = PinnedArray(file, member.path, member.node.file.version, info.shape, info.dtype)
    array = LazyArray(stored, shape, None if shape == info.shape else _padding(member, attributes))
    encoding = {"dtype": _encoded_dtype(group, array.dtype), "source": file.source.text, "original_shape": shape}
    if isinstance(member.node, Hdf5Node):
        encoding |= _as_netcdf4(info, shape)
    elif isinstance(member.node, ZarrNode):
        encoding |= {"chunks": chunks, "shards": info.shard_shape}
    if chunks:
        encoding["preferred_chunks"] = dict(zip(names, chunks, strict=True))
    return Variable(names, LazilyIndexedArray(array), attributes, encoding)


def _as_netcdf4(info: ArrayInfo, shape: Shape) -> dict[str, Any]:
    """Other codecs are left out, since xarray's writers refuse them or need a plug-in."""
    filters = {stored.number: stored.parameters for stored in info.filters}
    return {
        "zlib": _DEFLATE in filters,
        "complevel": next(iter(filters.get(_DEFLATE, ())), 0),
        "shuffle": _SHUFFLE in filters,
        "fletcher32": _FLETCHER32 in filters,
        "contiguous": not info.chunked and all(shape),  # netCDF writes an empty dimension as unlimited
        "chunksizes": info.chunk_shape if info.chunked else None,
    }


def _padding(member: StoredVariable, attributes: dict[str, Any]) -> Any:
    dtype, declared = member.info.dtype, attributes.get("_FillValue")
    if holds_text(dtype):
        return declared if isinstance(declared, str) else ""
    if (element := ragged_item(dtype)) is not None:
        return np.empty(0, element)
    if isinstance(declared, np.generic) and np.can_cast(declared.dtype, dtype):
        return declared
    return np.zeros((), dtype)[()] if dtype.hasobject else np.asarray(fill_value_of(member.info)).flat[0]


def _encoded_dtype(group: Group, dtype: np.dtype[Any]) -> Any:
    if holds_text(dtype):
        return str
    if members := enum_members(dtype):
        for outer in group.outwards():
            for name, known in outer.types.items():
                if known == dtype and enum_members(known) == members:
                    return np.dtype(dtype.str, metadata={"enum": members, "enum_name": name})
    return dtype

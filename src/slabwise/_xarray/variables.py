"""A stored dataset as an xarray Variable, before any CF decoding."""

from __future__ import annotations

from typing import Any

import h5py
import numpy as np
from h5py import h5z
from xarray import Variable
from xarray.core.indexing import LazilyIndexedArray

from slabwise._api.pinned import PinnedArray, PinnedFile
from slabwise._formats.hdf5.details import fill_value_of
from slabwise._xarray.array import LazyArray, holds_text
from slabwise._xarray.attributes import presented
from slabwise._xarray.groups import Group, Member


def variable(file: PinnedFile, group: Group, member: Member) -> Variable:
    details = member.details
    names = tuple(dimension.name for dimension in member.dimensions)
    shape = tuple(dimension.size for dimension in member.dimensions)
    attributes = presented(member.attributes, details.dtype)
    stored = PinnedArray(file, member.path, member.node.file.version, details.shape, details.dtype)
    array = LazyArray(stored, shape, None if shape == details.shape else _padding(member, attributes))
    # Other codecs are left out, since xarray's writers refuse them or need a plug-in.
    filters = {stored.number: stored.parameters for stored in details.filters}
    encoding = {
        "dtype": _encoded_dtype(group, array.dtype),
        "zlib": h5z.FILTER_DEFLATE in filters,
        "complevel": next(iter(filters.get(h5z.FILTER_DEFLATE, ())), 0),
        "shuffle": h5z.FILTER_SHUFFLE in filters,
        "fletcher32": h5z.FILTER_FLETCHER32 in filters,
        "contiguous": details.chunks is None and all(shape),  # netCDF writes an empty dimension as unlimited
        "chunksizes": details.chunks,
        "source": file.source,
        "original_shape": shape,
    }
    if details.chunks:
        encoding["preferred_chunks"] = dict(zip(names, details.chunks, strict=True))
    return Variable(names, LazilyIndexedArray(array), attributes, encoding)


def _padding(member: Member, attributes: dict[str, Any]) -> Any:
    dtype, declared = member.details.dtype, attributes.get("_FillValue")
    if holds_text(dtype):
        return declared if isinstance(declared, str) else ""
    if (element := h5py.check_vlen_dtype(dtype)) is not None:
        return np.empty(0, element)
    if isinstance(declared, np.generic) and np.can_cast(declared.dtype, dtype):
        return declared
    return np.zeros((), dtype)[()] if dtype.hasobject else fill_value_of(member.node)


def _encoded_dtype(group: Group, dtype: np.dtype[Any]) -> Any:
    if holds_text(dtype):
        return str
    if members := h5py.check_enum_dtype(dtype):
        for outer in group.outwards():
            for name, known in outer.types.items():
                if known == dtype and h5py.check_enum_dtype(known) == members:
                    return np.dtype(dtype.str, metadata={"enum": members, "enum_name": name})
    return dtype

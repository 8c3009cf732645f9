"""Attributes as netCDF shows them."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

import numpy as np

from slabwise._formats.dtypes import text_of
from slabwise._formats.hdf5.file import decode
from slabwise._formats.hdf5.library import is_empty
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.hdf5.scales import TIES
from slabwise._formats.node import Node
from slabwise._formats.zarr.node import DIMENSIONS, ZarrNode

# These hold the netCDF-4 structure itself.
HIDDEN = frozenset({*TIES, "CLASS", "NAME", "_NCProperties", "_nc3_strict"})
_COMPARED_WITH_DATA = ("_FillValue", "missing_value")


def _writable(value: Any) -> Any:
    """Decode text that is not UTF-8 as Latin-1, as older programs meant it. No other library writes surrogates."""
    if isinstance(value, list):
        return list(map(_writable, value))
    if isinstance(value, str) and re.search("[\udc80-\udcff]", value):
        with suppress(UnicodeEncodeError):
            return value.encode(errors="surrogateescape").decode("latin-1")
    return value


def as_shown(node: Node, stored: dict[str, Any], dtype: np.dtype[Any] | None = None) -> dict[str, Any]:
    """The attributes as xarray's own engine for the format shows them."""
    if isinstance(node, Hdf5Node):
        return presented(stored, dtype)
    if not isinstance(node, ZarrNode):
        return {name: _writable(value) for name, value in stored.items()}
    hides_own = node.kind == "group" or node.file.format == 2  # netCDF's library adds these to the Zarr that it writes
    return {
        name: value
        for name, value in stored.items()
        if not (hides_own and (name == DIMENSIONS or name.lower().startswith("_nc")))
    }


def presented(stored: dict[str, Any], dtype: np.dtype[Any] | None = None) -> dict[str, Any]:
    """HDF5 attributes as netCDF shows them. `dtype` is that of their variable."""
    holds_bytes = dtype is not None and dtype.kind == "S"
    return {
        name: _value(value, as_bytes=holds_bytes and name in _COMPARED_WITH_DATA)
        for name, value in stored.items()
        if name not in HIDDEN
    }


def _value(value: Any, *, as_bytes: bool) -> Any:
    if is_empty(value):
        if value.dtype.kind != "S":
            return np.empty(0, value.dtype)
        value = np.bytes_(b"")
    if isinstance(value, np.ndarray) and text_of(value.dtype):
        if value.dtype.kind == "O":
            value = value.tolist()
        elif value.dtype.itemsize == 1 or as_bytes:
            value = list(value.flat)
        else:
            value = [decode(item) for item in value.flat]
    if isinstance(value, list | np.ndarray) and len(value) == 1:  # netCDF has no scalar attributes
        value = value[0]
    if isinstance(value, bytes) and not as_bytes:
        return _writable(decode(value))
    if isinstance(value, str) and as_bytes:
        return np.bytes_(value.encode(errors="surrogateescape"))
    return _writable(value)

"""The attributes that go with an array into a file of any format."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.small_floats import name_of
from slabwise._formats.dtypes import VARIABLE_TEXT
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.file import encode
from slabwise._formats.hdf5.library import is_empty
from slabwise._formats.node import Node
from slabwise._write.tree.omissions import leave_out
from slabwise._write.values.casts import as_stored
from slabwise._write.values.intake import as_values

_MOST_NAME_BYTES, MOST_HDF5_AXES = 60_000, 32  # as in HDF5


def checked_attrs(attrs: Any, label: str) -> dict[str, Any]:
    """The caller's `attrs=` as a new dict."""
    if not isinstance(attrs, Mapping | None):
        raise BadTypeError(f"{label}: attrs must be a dict, not {type(attrs).__name__}.")
    return dict(attrs or {})


def as_arrays(attrs: Mapping[str, Any], label: str) -> dict[str, Any]:
    """Convert attributes to arrays. Raises for values that only JSON could hold."""
    found = {}
    for name, value in attrs.items():
        if not isinstance(name, str):
            raise BadTypeError(f"{label}: the attribute name {name!r} is not a string.")
        if not name or "\0" in name or len(encode(name)) > _MOST_NAME_BYTES:
            raise BadValueError(f"{label}: {name!r:.60} cannot name an attribute.")
        is_kept = type(value) is np.bytes_ or is_empty(value)
        found[name] = value if is_kept else _array(value, f"{label}, attribute {name!r}")
    return found


def _array(value: Any, label: str) -> NDArray[Any]:
    values = as_values(value, label)
    if len(values.shape) > MOST_HDF5_AXES:
        raise BadValueError(f"{label}: HDF5 cannot hold the shape {values.shape}.")
    # h5py gives an attribute back as `str` only if it has variable length, and has no way to write small floats.
    dtype = VARIABLE_TEXT if values.dtype.kind == "U" else values.dtype
    return as_stored(values.everything(), np.dtype("f4") if "float" in name_of(dtype) else dtype, label)


def portable_attributes(node: Node) -> dict[str, Any]:
    """The attributes that mean the same in another file. JSON that is not an array becomes `Json`."""
    kept, structure = {}, scales.structure_of(node)
    for name in node.attribute_names():
        value = None
        try:
            if name not in structure:
                kept[name] = value = node.attribute(name)
                as_arrays({name: value}, node.file.path)
        except (BadTypeError, BadValueError) as error:
            if isinstance(value, dict | list | int | str | None) and name in kept:
                kept[name] = Json(value)
            else:
                kept.pop(name, None)
                leave_out(error)
    return kept


class Json(str):
    """A JSON attribute as text, for HDF5. A format that has JSON stores `value` instead."""

    value: Any

    def __new__(cls, value: Any) -> Json:
        text = super().__new__(cls, json.dumps(value, default=lambda item: np.asarray(item).tolist()))
        text.value = value
        return text

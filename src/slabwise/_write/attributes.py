from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5s, h5t

from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.shapes import Shape
from slabwise._base.small_floats import name_of
from slabwise._formats.hdf5.file import encode
from slabwise._write.library import space_of
from slabwise._write.values import MOST_HDF5_AXES, as_stored, as_values, storage_for

_MOST_NAME_BYTES = 60_000


def checked(attrs: Any, label: str) -> dict[bytes, Any]:
    if attrs is None:
        return {}
    if not isinstance(attrs, Mapping):
        raise BadTypeError(f"{label}: attrs must be a dict, not {type(attrs).__name__}.")
    found = {}
    for name, value in attrs.items():
        if not isinstance(name, str):
            raise BadTypeError(f"{label}: the attribute name {name!r} is not a string.")
        if not name or "\0" in name or len(encode(name)) > _MOST_NAME_BYTES:
            raise BadValueError(f"{label}: {name!r:.60} cannot name an attribute.")
        found[encode(name)] = value if isinstance(value, h5py.Empty) else _array(value, f"{label}, attribute {name!r}")
    return found


def _array(value: Any, label: str) -> Any:
    if type(value) is np.bytes_:
        return value
    values = as_values(value, label)
    if len(values.shape) > MOST_HDF5_AXES:
        raise BadValueError(f"{label}: HDF5 cannot hold the shape {values.shape}.")
    # h5py gives an attribute back as `str` only if it has variable length, and has no way to write small floats.
    plain = (
        np.dtype("T")
        if values.dtype.kind == "U"
        else np.dtype("f4")
        if "float" in name_of(values.dtype)
        else values.dtype
    )
    dtype = storage_for(plain, label)[0]
    return as_stored(values.read(tuple(slice(0, size) for size in values.shape)), dtype, label).view(dtype)


def store(owner: Any, attrs: dict[bytes, Any], *, in_place: bool = False) -> None:
    """`in_place` keeps an attribute of the same type and shape, since an object can number only 65,535 new ones."""
    for name, value in attrs.items():
        if type(value) is np.bytes_ and not in_place:  # as every marker is
            put(owner, name, _string_type(value.itemsize or 1), (), np.array(value))
            continue
        value = np.array(value) if type(value) is np.bytes_ else value
        stored_type = h5t.py_create(value.dtype, logical=True)
        if isinstance(value, h5py.Empty):
            put(owner, name, stored_type, None)
            continue
        array, memory_type = np.asarray(value, order="C"), h5t.py_create(value.dtype)
        old = h5a.open(owner, name) if in_place and h5a.exists(owner, name) else None
        if old is not None and old.shape == array.shape and _is_same_type(old.get_type(), stored_type):
            old.write(array, mtype=memory_type)
        else:
            del old
            put(owner, name, stored_type, array.shape, array, memory_type)


@lru_cache(64)
def _string_type(size: int) -> Any:
    return h5t.py_create(np.dtype(f"S{size}"))


def _is_same_type(old: Any, new: Any) -> bool:
    """libhdf5 takes all strings of variable length for equal."""
    return bool(old.encode() == new.encode())


def put(
    owner: Any, name: bytes, stored_type: Any, shape: Shape | None, values: Any = None, memory_type: Any = None
) -> None:
    remove(owner, name)
    attribute = h5a.create(owner, name, stored_type, h5s.create(h5s.NULL) if shape is None else space_of(shape))
    if values is not None and values.size:
        attribute.write(values, mtype=stored_type if memory_type is None else memory_type)


def remove(owner: Any, name: bytes) -> None:
    if h5a.exists(owner, name):
        h5a.delete(owner, name)


def names_of(owner: Any) -> list[bytes]:
    names: list[bytes] = []
    h5a.iterate(owner, names.append)
    return names

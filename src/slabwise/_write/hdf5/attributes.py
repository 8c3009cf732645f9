"""Writing HDF5 attributes."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5s, h5t

from slabwise._base.shapes import Shape
from slabwise._formats.hdf5.file import encode
from slabwise._write.hdf5.datatypes import storage_for
from slabwise._write.hdf5.library import space_of
from slabwise._write.tree.portable import as_arrays
from slabwise._write.values.casts import as_stored


def checked(attrs: dict[str, Any], label: str) -> dict[bytes, Any]:
    found = {}
    for name, value in as_arrays(attrs, label).items():
        if isinstance(value, np.ndarray):
            dtype = storage_for(value.dtype, own := f"{label}, attribute {name!r}")[0]
            value = as_stored(value, dtype, own).view(dtype)
        found[encode(name)] = value
    return found


def store(owner: Any, attrs: dict[bytes, Any], *, in_place: bool = False) -> None:
    """`in_place` overwrites one of the same type and shape, since an object's creation index stops at 65,535."""
    for name, value in attrs.items():
        if type(value) is np.bytes_ and not in_place:  # a fast path for a checkpoint's many markers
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
    """Compare the encoded types, since libhdf5 treats all variable-length strings as equal."""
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

"""A dimension scale's list of the datasets that use it. HDF5 can only replace the list as a whole."""

from __future__ import annotations

from typing import Any

import numpy as np
from h5py import h5r, h5t

from slabwise._formats.hdf5 import library
from slabwise._write.hdf5 import attributes

_USER = np.dtype([("dataset", "<u8"), ("dimension", "<i4")], align=True)


def open_at(file: Any, address: int) -> Any:
    """Open the object at an address, given as a reference stores it."""
    stored = np.array([[address]], "<u8").view(np.uint8)
    return h5r.dereference(library.references(stored, is_region=False)[0], file)


def store_users(scale: Any, users: list[tuple[int, int]]) -> None:
    if not users:
        attributes.remove(scale, b"REFERENCE_LIST")
        return
    pair = h5t.create(h5t.COMPOUND, _USER.itemsize)
    pair.insert(b"dataset", 0, h5t.STD_REF_OBJ)
    pair.insert(b"dimension", 8, h5t.STD_I32LE)
    attributes.put(scale, b"REFERENCE_LIST", pair, (len(users),), np.array(users, _USER))

"""Making one dataset or link."""

from __future__ import annotations

from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5p, h5t
from numpy.typing import NDArray

from slabwise._base.progress import progress
from slabwise._base.small_floats import is_bfloat16
from slabwise._formats.hdf5.file import encode
from slabwise._formats.node import Link
from slabwise._write.hdf5 import attributes
from slabwise._write.hdf5.fill import Target, fill, write_box
from slabwise._write.hdf5.library import link_list
from slabwise._write.hdf5.names import make_groups
from slabwise._write.hdf5.storage import Storage
from slabwise._write.hdf5.writer import Writer
from slabwise._write.values.array import Values
from slabwise._write.values.blocks import is_one_block
from slabwise._write.values.casts import as_stored


class NewArray(NamedTuple):
    storage: Storage
    dtype: np.dtype[Any]
    stored_type: Any
    values: Values | None = None
    attrs: dict[bytes, Any] | None = None
    fill_value: NDArray[Any] | None = None
    orders_attributes: bool = False


def as_fill_value(element: NDArray[Any], stored_type: Any) -> NDArray[Any] | None:
    """The element in a form that h5py accepts as a fill value, or None if there is none."""
    dtype = element.dtype
    if is_bfloat16(dtype):
        return element.astype(np.float32)
    if text := h5py.check_string_dtype(dtype):  # it takes a string only as one of variable length
        return np.array(element.item(), h5py.string_dtype(text.encoding))
    if element.shape or dtype.hasobject or not h5t.find(h5t.py_create(dtype), stored_type):
        return None
    return element


def creation_list(array: NewArray) -> Any:
    creation = array.storage.creation_list(array.dtype, array.values)
    if array.fill_value is not None or array.orders_attributes:
        creation = creation.copy()
        if array.fill_value is not None:
            creation.set_fill_value(array.fill_value)
        if array.orders_attributes:
            creation.set_attr_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
    return creation


def new_dataset(writer: Writer, target: bytes, stored_type: Any, space: Any, creation: Any) -> Any:
    make_groups(writer, target.rpartition(b"/")[0])
    dataset = h5d.create(writer.handle, target, stored_type, space, creation, link_list(target))
    writer.known.add(target, is_group=False)
    return dataset


def create_dataset(writer: Writer, target: bytes, array: NewArray, label: str) -> None:
    dataset = new_dataset(writer, target, array.stored_type, array.storage.space(), creation_list(array))
    if array.attrs:
        attributes.store(dataset, array.attrs)
    if (values := array.values) is None:
        return
    # The stored type was made from the dtype.
    memory_type = h5t.py_create(array.dtype) if array.dtype.hasobject else array.stored_type
    into = Target(dataset, array.dtype, memory_type, is_raw=not array.dtype.hasobject, is_new=True)
    if array.storage.chunks is None and is_one_block(values, array.dtype):  # planning would take longer than writing
        tail = writer.overlay.tail
        tail.lent = np.asarray(as_stored(values.everything(), array.dtype, label), order="C")
        try:
            write_box(into, None, tail.lent)
        finally:
            tail.lent = None
        if report := progress.get():
            report(values.nbytes)
    else:
        fill(writer, into, [range(size) for size in values.shape], values, label)


def make_link(writer: Writer, target: bytes, link: Link) -> None:
    """Create a link. For a hard link, `link.path` is the target of its object."""
    make_groups(writer, target.rpartition(b"/")[0])
    links, path, names = writer.handle.links, encode(link.path or ""), link_list(target)
    if link.kind == "hard":
        links.create_hard(target, writer.handle, path, lcpl=names)
        writer.known.add_alias()
    elif link.file is None:
        links.create_soft(target, path, lcpl=names)
    else:
        links.create_external(target, encode(link.file), path, lcpl=names)
    writer.known.add(target, is_group=False)

"""Writing values and attributes."""

from __future__ import annotations

import posixpath
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
from h5py import h5a, h5o, h5s

from slabwise._base.errors import BadValueError, NoSuchNameError
from slabwise._base.shapes import Shape
from slabwise._conventions.variables import Variable
from slabwise._formats import checkpoint
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.file import decode, encode
from slabwise._formats.hdf5.virtual import Virtual
from slabwise._formats.node import Link
from slabwise._formats.properties import fill_value_of
from slabwise._write.hdf5 import attributes
from slabwise._write.hdf5.applying import apply
from slabwise._write.hdf5.change import Change, Planned
from slabwise._write.hdf5.copies import Copier
from slabwise._write.hdf5.creation import NewArray, as_fill_value, create_dataset, make_link, new_dataset
from slabwise._write.hdf5.datatypes import has_text_fields, storage_for
from slabwise._write.hdf5.dimensions import is_unlimited
from slabwise._write.hdf5.library import dataset_list, link_list
from slabwise._write.hdf5.names import label_of, make_groups, own_member
from slabwise._write.hdf5.storage import storage_of
from slabwise._write.hdf5.virtual import NewVirtual
from slabwise._write.hdf5.writer import Writer
from slabwise._write.tree.entries import Entry, checked_fill, request_for, unwritten_entry
from slabwise._write.tree.flattening import flatten
from slabwise._write.tree.merging import Destination, merge
from slabwise._write.values.chunking import default_chunks
from slabwise._write.values.fits import check_values
from slabwise._write.values.sinks import showing_progress
from slabwise._write.values.storage import StorageRequest


def write(
    writer: Writer,
    path: str,
    value: Any,
    requested: StorageRequest,
    *,
    overwrite: Any = False,
    virtual: Virtual | None = None,
    **description: Any,
) -> None:
    """`description` has the keywords of `flatten`. With `virtual`, only attributes and dims come from the value."""
    with Change(writer, overwrite) as change:
        if virtual is not None:
            writer.root()  # NewVirtual needs it, and it may write, so get it before the change reads the file
        entries = flatten(writer.path, path, value, copies_hdf5=virtual is None, **description)
        entries, copier = merge(entries, path, _Hdf5Destination(change), change.overwrite), Copier(change, requested)
        for name, entry in entries.items():
            is_top = name == path
            if virtual is not None and is_top:
                _add_virtual(change, name, entry, virtual)
            elif entry.kind == "copy":
                copier.add(name, entry, is_top=is_top)
            elif entry.kind != "array":
                _add_other(change, name, entry, is_top=is_top)
            else:
                _add_array(change, name, entry, requested, is_top=is_top)
            writer.checkpoint()
        copier.finish()
        writer.forget_encodings()
        arrays = [entry.value for entry in entries.values() if entry.kind == "array"]
        with showing_progress(label_of(writer, path), arrays) if len(arrays) > 1 else nullcontext():
            apply(change, path)


class _Hdf5Destination(Destination):
    def __init__(self, change: Change) -> None:
        self._change, self.path = change, change.writer.path

    def find(self, path: str, *, if_attributed: bool = False) -> Variable | None:
        change = self._change
        with suppress(NoSuchNameError, BadValueError):  # a dangling link, or a parent that is not a group
            target, exists = change.locate(path)
            if exists and (not if_attributed or change.attribute_names(path, target)):
                return Variable(change.root, decode(target), change.root.find(decode(target)))
        return None

    def length_of(self, group: str, dim: str) -> int | None:
        old = self.find(posixpath.join(group, dim))
        if old is None or (self._change.overwrite and len(scales.users_of(old.node)) < 2):
            return None
        return None if old.stored.info.is_unlimited else old.shape[0]


def _add_other(change: Change, path: str, entry: Entry, *, is_top: bool) -> None:
    writer, label = change.writer, label_of(change.writer, path)
    attrs = attributes.checked(entry.attrs, label)
    if entry.kind == "group":
        target = change.group(path, is_one_value=entry.marker not in checkpoint.MERGING, is_top=is_top)
        change.steps.append(partial(change.make_group, target, attrs))
        return
    target, old = change.place(path, is_top=is_top)
    if old is not None:
        change.variables[target] = Planned(target, (), old=old)
    if entry.kind == "link":
        _check_link(entry.value, label)
        if attrs:
            raise BadValueError(f"{label}: a link has no attributes, and its name must be a plain string.")
        change.steps.append(partial(make_link, writer, target, entry.value))
        return
    stored_type = storage_for(entry.value, label)[1]

    def make() -> None:
        if entry.kind == "null":
            made = new_dataset(writer, target, stored_type, h5s.create(h5s.NULL), dataset_list())
        else:
            make_groups(writer, posixpath.dirname(target))
            (made := stored_type.copy()).commit(writer.handle, target, link_list(target))
            writer.known.add(target, is_group=False)
        attributes.store(made, attrs)

    change.steps.append(make)


def _check_link(link: Link, label: str) -> None:
    if link.kind not in ("soft", "external"):
        raise BadValueError(f"{label}: a {link.kind} link names no target. Use link(name, target, hard=True).")
    for text in (link.path, *([link.file] if link.kind == "external" else [])):
        if not isinstance(text, str) or not text or not checkpoint.is_text(text) or len(encode(text)) >= 2**15:
            raise BadValueError(f"{label}: a link cannot point to {text!r:.60}.")


def _add_array(
    change: Change, path: str, entry: Entry, requested: StorageRequest, *, is_top: bool, fill_value: Any = None
) -> None:
    """Plan one dataset. An entry whose values are `unwritten` is only created."""
    label, values, origin = label_of(change.writer, path), entry.value, entry.origin
    target, old = change.place(path, is_top=is_top)
    dtype, stored_type = storage_for(values.dtype, label)
    variable = Planned(target, values.shape, entry.dims, old, is_copy=entry.is_copy)
    growing = entry.is_growing or any(map(is_unlimited, filter(None, (old, origin if entry.dims else None))))
    requested, axis = request_for(entry, requested, is_top=is_top), entry.step_axis
    if (requested.chunks is None or requested.chunks is True) and (
        axis is not None or (values.blocks and (requested.compression or requested.chunks))
    ):
        requested = requested._replace(
            chunks=default_chunks(values.shape, dtype.itemsize, growing=axis, blocks=values.blocks)
        )
    storage = storage_of(
        requested, values.shape, dtype, origin, label, growing=growing, is_fixed=variable.is_scale, step_axis=axis
    )
    if axis is not None and storage.chunks:
        largest = tuple(None if at == axis or not size else size for at, size in enumerate(values.shape))
        sides = (side if most is None else min(side, most) for side, most in zip(storage.chunks, largest, strict=True))
        storage = storage._replace(maxshape=largest, chunks=tuple(sides))
    if origin is not None and requested.keeps_storage and not dtype.hasobject:
        fill_value = as_fill_value(np.array(fill_value_of(origin.describe())).astype(dtype), stored_type)
    if entry.unwritten is not None:
        fill_value = as_fill_value(np.array(entry.unwritten, dtype), stored_type)
    if has_text_fields(values.dtype):
        entry.attrs.setdefault(checkpoint.TYPE, checkpoint.marker_for("records"))
    if is_read := not values.is_unwritten:
        check_values(values, dtype, label)
    attrs = attributes.checked(entry.attrs, label) if entry.attrs else None
    is_ordered = len(entry.attrs) > 1 and (entry.dims is not None or origin is not None)
    array = NewArray(
        storage, dtype, stored_type, change.copied_if_own(values) if is_read else None, attrs, fill_value, is_ordered
    )
    variable.growing = (axis or 0,) if growing else ()
    change.variables[target] = variable
    change.steps.append(partial(create_dataset, change.writer, target, array, label))


def _add_virtual(change: Change, path: str, entry: Entry, virtual: Virtual) -> None:
    writer, attrs = change.writer, attributes.checked(entry.attrs, label_of(change.writer, path))
    target, old = change.place(path, is_top=True)
    change.variables[target] = Planned(target, virtual.shape, entry.dims, old, is_copy=entry.is_copy)
    change.steps.append(NewVirtual(writer, path, target, virtual, entry.unwritten).create)
    change.steps.append(lambda: attributes.store(h5o.open(writer.handle, target), attrs))


def create(
    writer: Writer,
    path: str,
    shape: Shape,
    dtype: np.dtype[Any],
    requested: StorageRequest,
    *,
    fill_value: Any,
    attrs: Any,
    dims: Any,
) -> None:
    label = label_of(writer, path)
    entry = unwritten_entry(shape, dtype, attrs, dims, label)
    dtype, stored_type = storage_for(entry.value.dtype, label)
    filler = checked_fill(fill_value, dtype, label)
    if filler is not None and (filler := as_fill_value(filler, stored_type)) is None:
        raise BadValueError(f"{label}: fill_value must be one value of a fixed size.")
    with Change(writer) as change:
        requested = requested._replace(chunks=True) if requested.chunks is None else requested
        _add_array(change, path, entry, requested, is_top=True, fill_value=filler)
        apply(change, path)


def set_attributes(writer: Writer, path: str, attrs: dict[str, Any]) -> None:
    with writer.using():
        target, notes = own_member(writer, path).path, attributes.checked(attrs, label_of(writer, path))
        writer.forget_encodings()
        with writer.changing(path):
            attributes.store(h5o.open(writer.handle, target), notes, in_place=True)


def delete_attribute(writer: Writer, path: str, name: str) -> None:
    with writer.using():
        target = own_member(writer, path).path
        writer.forget_encodings()
        with writer.changing(path):
            h5a.delete(h5o.open(writer.handle, target), encode(name))

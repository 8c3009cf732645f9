"""Appending to an array, and resizing it. Each is checked in full before it touches the file."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from h5py import h5g, h5l, h5o

from slabwise._base.config import whole_number
from slabwise._base.errors import BadAxisError, BadTypeError, BadValueError
from slabwise._base.foreign import is_instance
from slabwise._base.shapes import Shape
from slabwise._conventions.encoding import ENCODING, UNITS
from slabwise._conventions.grids import OF_THE_WHOLE, PIXEL_SIZE
from slabwise._conventions.nodes import words_in
from slabwise._conventions.packing import PACKING
from slabwise._conventions.variables import Variable
from slabwise._formats import checkpoint
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.file import decode
from slabwise._write.hdf5 import attributes
from slabwise._write.hdf5.applying import apply
from slabwise._write.hdf5.change import Change
from slabwise._write.hdf5.copies import Copier
from slabwise._write.hdf5.datatypes import storage_for
from slabwise._write.hdf5.dimensions import is_unlimited
from slabwise._write.hdf5.existing import ExistingDataset, existing_array, forget_encodings, stored_labels, will_cache
from slabwise._write.hdf5.fill import fill, write_box
from slabwise._write.hdf5.names import label_of, place_of
from slabwise._write.hdf5.operations import write
from slabwise._write.hdf5.writer import Writer
from slabwise._write.tree.entries import Entry, as_coordinate, checked_dims, name_axes
from slabwise._write.tree.flattening import flatten
from slabwise._write.tree.reconciling import check_labels, reconciled, unpacked_attrs
from slabwise._write.values.array import TemporaryCopies, Values
from slabwise._write.values.blocks import is_small
from slabwise._write.values.casts import as_stored
from slabwise._write.values.intake import as_values
from slabwise._write.values.storage import StorageRequest

_XARRAY = ("DataArray", "Variable")


def append(
    writer: Writer, path: str, value: Any, requested: StorageRequest, *, attrs: Any, dtype: Any, dims: Any
) -> None:
    label = label_of(writer, path)
    with writer.using(), TemporaryCopies(writer.path, writer.is_same_file) as copied_if_own:
        if path not in writer.open_arrays and (not place_of(writer, path)[1] or _is_only_a_dimension(writer, path)):
            write(writer, path, _first_rows(writer, path, value, attrs, dtype, dims), requested, attrs=attrs, dims=dims)
            return
        array = existing_array(writer, path)
        if dtype is not None and storage_for(dtype, label)[0] != array.target.dtype:
            raise BadTypeError(f"{label} has the dtype {array.target.dtype}, so rows cannot be appended as {dtype}.")
        notes, shape = attributes.checked(attrs, label), array.shape
        rows, theirs = reconciled(array, value, label, attrs=attrs, may_round=dtype is not None)
        is_described_anew = shape[:1] == (0,)
        if is_described_anew and array.encoding and not array.encoding.attrs:
            notes = attributes.checked(unpacked_attrs(theirs), label) | notes
        if dtype is not None and dtype.kind in "fc":  # it was asked for, so an integer may round into it
            rows = rows.as_dtype(dtype, label)
        rows = _as_rows(copied_if_own(array.checked(rows, label)))
        if notes and not is_described_anew and array.encoding:
            known = {*PACKING, *array.encoding.attrs, *UNITS * array.encoding.units.is_date}
            notes = {name: note for name, note in notes.items() if decode(name) not in known}
        if not set(map(decode, notes)).isdisjoint(ENCODING):
            forget_encodings(writer)
        if not shape or rows.shape[1:] != shape[1:]:
            hint = " For a single row, pass value[None]." if shape and rows.shape == shape[1:] else ""
            raise BadValueError(
                f"{label} has shape {shape}, so a value of shape {rows.shape} cannot be appended.{hint}"
            )
        if dims is not None and (names := checked_dims(dims, len(shape), label)) != array.known_dims:
            if (found := writer.root().find(path).dims()) != names:
                raise BadValueError(f"{label} has the dims {found}, so rows cannot be appended with {names}.")
            array.known_dims = names
        if not rows.shape[0] and not notes:
            return
        grown = (shape[0] + rows.shape[0], *shape[1:])
        array = _with_room(writer, path, array, shape, grown)
        will_cache(writer, array, rows.size)
        with writer.changing(path):
            target, ranges = array.target, [range(shape[0], grown[0]), *map(range, shape[1:])]
            if grown != shape:
                target.dataset.set_extent(grown)
            if is_small(rows, target.dtype) and not target.packed_bits:
                write_box(target, ranges, as_stored(rows.everything(), target.dtype, label))
            else:
                fill(writer, target, ranges, rows, label)
            if notes:
                attributes.store(target.dataset, notes, in_place=True)


def _is_only_a_dimension(writer: Writer, path: str) -> bool:
    target = place_of(writer, path)[0]
    with writer.asking(path):
        is_hard = target != b"/" and writer.handle.links.get_info(target).type == h5l.TYPE_HARD
        may_be = is_hard and b"REFERENCE_LIST" in attributes.names_of(h5o.open(writer.handle, target))
    return may_be and scales.is_only_a_dimension(writer.root().find(path))


def _first_rows(writer: Writer, path: str, value: Any, attrs: Any, dtype: Any, names: Any) -> Entry:
    """With what they mean. Coordinates along the first axis are left to be appended in their turn."""
    label = label_of(writer, path)
    is_described = hasattr(type(value), "_as_original") or any(is_instance(value, "xarray", name) for name in _XARRAY)
    if not is_described:
        values = _as_rows(as_values(value, label, like=dtype))
        return Entry("array", values if dtype is None else values.as_dtype(dtype, label), is_growing=True)
    if (entry := flatten(writer.path, path, value, attrs=attrs, dtype=dtype)[path]).kind != "array":
        raise BadTypeError(f"{label}: only an array has rows to append.")
    if names is not None and entry.value.shape:
        name_axes(entry, checked_dims(names, len(entry.value.shape), label))
    dims = entry.dims if entry.value.shape else None
    if dims and (own := entry.brings.get(dims[0] or "")):
        _check_first_labels(writer, path, dims[0] or "", own)
    brings = {name: each for name, each in entry.brings.items() if dims and each.dims and dims[0] not in each.dims}
    brings |= {name: entry.brings[name] for name in words_in([entry.attrs.get("grid_mapping")]) if name in entry.brings}
    dropped = {*OF_THE_WHOLE, checkpoint.TYPE, checkpoint.KEY}.difference(PIXEL_SIZE)
    attrs = {name: each for name, each in entry.attrs.items() if name not in dropped}
    rows = replace(entry, value=_as_rows(entry.value), attrs=attrs, dims=dims, brings=brings, origin=None)
    return replace(rows, is_growing=True, is_copy=True, may_rename=bool(dims))


def _check_first_labels(writer: Writer, path: str, dim: str, own: Entry) -> None:
    root = writer.root()
    for above in PurePosixPath(path).parents:
        if (place := str(above / dim)) != path and root.has(place):
            node = root.find(place)
            if node.kind == "dataset" and node.dims() == (dim,) and not scales.is_only_a_dimension(node):
                there = Variable(root, place, node)
                if is_unlimited(node) or there.shape == own.value.shape:  # or the new axis takes another name
                    check_labels(
                        partial(stored_labels, writer, place),
                        place,
                        there.encoding_of_values,
                        0,
                        as_coordinate(dim, own),
                        label_of(writer, path),
                    )
            return


def _as_rows(values: Values) -> Values:
    return values if values.shape else Values.of(values.everything().reshape(1))


def resize(writer: Writer, path: str, size: Any, axis: Any) -> None:
    label = label_of(writer, path)
    with writer.using():
        array = existing_array(writer, path)
        if not (shape := array.shape):
            raise BadTypeError(f"{label} has no axes, so it cannot be resized.")
        sizes = list(size) if np.iterable(size) else [size]
        if axis is not None:
            if not isinstance(axis, int | np.integer) or not -len(shape) <= axis < len(shape):
                raise BadAxisError(f"{label} has {len(shape)} axes, so it has no axis {axis!r}.")
            sizes = [size if at == axis % len(shape) else length for at, length in enumerate(shape)]
        wanted = tuple(whole_number(length, f"{label}: a size", least=0) for length in sizes)
        if len(wanted) != len(shape):
            raise BadValueError(f"{label} has shape {shape}, so it cannot become {wanted}. Pass each size, or axis=.")
        if math.prod(filter(None, wanted)) * array.target.dtype.itemsize >= 2**63:
            raise BadValueError(f"{label}: HDF5 cannot hold the shape {wanted}.")
        if wanted != shape:
            forget_encodings(writer)
            array = _with_room(writer, path, array, shape, wanted)
            with writer.changing(path):
                array.target.dataset.set_extent(wanted)


def _with_room(writer: Writer, path: str, array: ExistingDataset, shape: Shape, wanted: Shape) -> ExistingDataset:
    """Rewrites the dataset if it cannot take that shape, and each fixed netCDF dimension that changes."""
    axes = [axis for axis, length in enumerate(wanted) if length != shape[axis]]
    limited = [axis for axis in axes if array.maxshape[axis] is not None]
    is_tight = bool(limited) and (array.chunks is None or any(wanted[at] > (array.maxshape[at] or 0) for at in limited))
    # Emptying a dataset of one chunk, libhdf5 frees that chunk but keeps its address.
    if 0 in wanted and None not in array.maxshape and array.chunks is not None:
        is_tight = all(map(int.__le__, array.maxshape, array.chunks)) or is_tight  # type: ignore[arg-type]
    if not is_tight and (not array.is_attached or array.free_axes.issuperset(axes)):
        return array
    with Change(writer, True) as change:
        copier = Copier(change, StorageRequest(compression="keep", keeps_storage=True))
        node = change.root.find(decode(array.path))
        if is_tight:
            maxshape = tuple(None if axis in limited else most for axis, most in enumerate(array.maxshape))
            _check_single_name(writer, array.path)
            copier.rebuild(node.path, maxshape)
        attached = scales.attached_scales(node, len(shape))
        fixed = {change.root.path_of(scale): scale for axis in axes for scale in attached[axis][-1:]}
        for place, scale in fixed.items():
            if scales.dimension_id(scale) is not None and not is_unlimited(scale):
                copier.rebuild(place, (None, *(scale.maxshape() or ())[1:]))
        if change.steps:
            apply(change, path)
    array = existing_array(writer, path)
    array.free_axes.update(axes)
    return array


def _check_single_name(writer: Writer, path: bytes) -> None:
    if h5g.get_objinfo(writer.handle, path).nlink > 1:
        raise BadValueError(f"{label_of(writer, decode(path))} has a fixed size, and other names tie it in place.")

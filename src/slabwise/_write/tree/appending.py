"""Planning an append to one array, or a resize. All is checked before anything changes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.config import whole_number
from slabwise._base.errors import BadAxisError, BadTypeError, BadValueError
from slabwise._base.foreign import is_instance
from slabwise._base.shapes import Shape
from slabwise._conventions.encoding import UNITS
from slabwise._conventions.grids import OF_THE_WHOLE, PIXEL_SIZE
from slabwise._conventions.nodes import words_in
from slabwise._conventions.packing import PACKING
from slabwise._conventions.variables import Variable
from slabwise._formats import checkpoint
from slabwise._formats.hdf5 import scales
from slabwise._formats.node import Node
from slabwise._write.tree.entries import Entry, as_coordinate, checked_dims, name_axes, places_above
from slabwise._write.tree.flattening import flatten
from slabwise._write.tree.portable import checked_attrs
from slabwise._write.tree.reconciling import ExistingArray, check_labels, reconciled, unpacked_attrs
from slabwise._write.values.array import Values
from slabwise._write.values.chunking import check_addressable
from slabwise._write.values.intake import as_values
from slabwise._write.values.labelled import is_xarray_array


def planned_rows(
    array: ExistingArray, value: Any, label: str, *, attrs: Any, dtype: Any, dims: Any
) -> tuple[Values, dict[str, Any]]:
    """The rows as the array stores them, and the attributes that it gets with them."""
    if dtype is not None and not array.stores_as(dtype, label):
        raise BadTypeError(f"{label} has the dtype {array.dtype}, so rows cannot be appended as {dtype}.")
    notes, shape = checked_attrs(attrs, label), array.shape
    rows, theirs = reconciled(array, value, label, attrs=attrs, may_round=dtype is not None)
    is_described_anew = shape[:1] == (0,)
    if is_described_anew and array.encoding and not array.encoding.attrs:
        notes = unpacked_attrs(theirs) | notes
    if dtype is not None and dtype.kind in "fc":  # it was asked for, so an integer may round into it
        rows = rows.as_dtype(dtype, label)
    rows = _as_rows(array.checked(rows, label))
    if notes and not is_described_anew and array.encoding:
        known = {*PACKING, *array.encoding.attrs, *UNITS * array.encoding.units.is_date}
        notes = {name: note for name, note in notes.items() if name not in known}
    if not shape or rows.shape[1:] != shape[1:]:
        hint = " For a single row, pass value[None]." if shape and rows.shape == shape[1:] else ""
        raise BadValueError(f"{label} has shape {shape}, so a value of shape {rows.shape} cannot be appended.{hint}")
    if dims is not None and (names := checked_dims(dims, len(shape), label)) != array.known_dims:
        if (found := array.variable().node.dims()) != names:
            raise BadValueError(f"{label} has the dims {found}, so rows cannot be appended with {names}.")
        array.known_dims = names
    return rows, notes


def first_rows(
    file: str,
    path: str,
    value: Any,
    find_root: Callable[[], Node | None],
    can_grow: Callable[[Node], bool],
    *,
    attrs: Any,
    dtype: Any,
    dims: Any,
) -> Entry:
    """The array that the first append creates. Its coordinates along axis 0 are left for appends of their own."""
    label = f"{file}: {path}"
    if isinstance(value, Mapping) or is_instance(value, "xarray", "DataTree"):
        raise BadTypeError(f"{label}: only an array has rows to append. For several, name their dimension with dim=.")
    if not (hasattr(type(value), "_as_original") or is_xarray_array(value)):
        values = _as_rows(as_values(value, label, like=dtype))
        return Entry("array", values if dtype is None else values.as_dtype(dtype, label), is_growing=True)
    if (entry := flatten(file, path, value, attrs=attrs, dtype=dtype)[path]).kind != "array":
        raise BadTypeError(f"{label}: only an array has rows to append.")
    if dims is not None and entry.value.shape:
        name_axes(entry, checked_dims(dims, len(entry.value.shape), label))
    names = entry.dims if entry.value.shape else None
    rows = replace(entry, value=_as_rows(entry.value), attrs=attrs_for_growth(entry.attrs), dims=names, origin=None)
    _check_first_labels(file, path, rows, find_root, can_grow)
    kept = {name for name, each in rows.coordinates.items() if names and each.dims and names[0] not in each.dims}
    kept.update(words_in([rows.attrs.get("grid_mapping")]))
    coordinates = {name: each for name, each in rows.coordinates.items() if name in kept}
    return replace(rows, coordinates=coordinates, is_growing=True, is_copy=True, may_rename=bool(names))


def attrs_for_growth(attrs: dict[str, Any]) -> dict[str, Any]:
    """The attributes that stay true of an array as it grows."""
    dropped = {*OF_THE_WHOLE, checkpoint.TYPE, checkpoint.KEY}.difference(PIXEL_SIZE)
    return {name: each for name, each in attrs.items() if name not in dropped}


def _check_first_labels(
    file: str, path: str, rows: Entry, find_root: Callable[[], Node | None], can_grow: Callable[[Node], bool]
) -> None:
    """If the file already has a coordinate for the rows' first axis, theirs must agree with it."""
    if (
        not rows.dims
        or (own := rows.coordinates.get(dim := rows.dims[0] or "")) is None
        or (root := find_root()) is None
    ):
        return
    for place in places_above(path, dim):
        if place != path and root.has(place):
            node = root.find(place)
            if node.kind == "dataset" and node.dims() == (dim,) and not scales.is_only_a_dimension(node):
                there = Variable(root, place, node)
                if can_grow(node) or there.shape == own.value.shape:  # otherwise the new axis is renamed
                    read, encoding = partial(rows_of, there), there.encoding_of_values
                    check_labels(read, place, encoding, 0, as_coordinate(dim, own), f"{file}: {path}")
            return


def rows_of(labels: Variable, rows: slice) -> NDArray[Any] | None:
    return labels.read((rows,)) if len(labels.shape) == 1 else None


def _as_rows(values: Values) -> Values:
    return values if values.shape else Values.of(values.everything().reshape(1))


def wanted_shape(shape: Shape, dtype: np.dtype[Any], size: Any, axis: Any, label: str) -> Shape:
    """The shape that the arguments of `resize` ask for."""
    if not shape:
        raise BadTypeError(f"{label} has no axes, so it cannot be resized.")
    sizes = list(size) if np.iterable(size) else [size]
    if axis is not None:
        if not isinstance(axis, int | np.integer) or not -len(shape) <= axis < len(shape):
            raise BadAxisError(f"{label} has {len(shape)} axes, so it has no axis {axis!r}.")
        sizes = [size if at == axis % len(shape) else length for at, length in enumerate(shape)]
    wanted = tuple(whole_number(length, f"{label}: a size", least=0) for length in sizes)
    if len(wanted) != len(shape):
        raise BadValueError(f"{label} has shape {shape}, so it cannot become {wanted}. Pass each size, or axis=.")
    check_addressable(wanted, dtype, label)
    return wanted

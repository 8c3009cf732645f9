"""One group, array or link to be written, in terms that belong to no format."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadValueError
from slabwise._base.shapes import Shape
from slabwise._conventions.encoding import Coordinate, Encoding
from slabwise._conventions.grids import OF_THE_WHOLE, of_slice
from slabwise._conventions.nodes import BOUNDS, NAMING_OTHERS, words_in
from slabwise._conventions.packing import PACKING, Packing
from slabwise._conventions.variables import Variable
from slabwise._formats import checkpoint
from slabwise._formats.node import Node, path_parts
from slabwise._write.tree.portable import checked_attrs, portable_attributes
from slabwise._write.values import sources
from slabwise._write.values.array import Values
from slabwise._write.values.casts import as_stored, check_fits
from slabwise._write.values.intake import as_values
from slabwise._write.values.storage import StorageRequest


@dataclass(slots=True, eq=False, repr=False)
class Entry:
    kind: Literal["group", "array", "null", "datatype", "link", "copy"]
    value: Any = None  # in that order: None, Values, a dtype, a dtype, a Link, and a Variable in an HDF5 file
    attrs: dict[str, Any] = field(default_factory=dict)
    dims: tuple[str | None, ...] | None = None
    marker: str | None = None  # its type in the checkpoint format
    origin: Node | None = None  # whose storage a copy keeps
    is_growing: bool = False
    step_axis: int | None = None  # the axis of an append with dim=, along which it grows instead of axis 0
    encoding: Encoding | None = None  # if the source knows more than `attrs` state
    unwritten: Any = None  # the fill value to store, such as netCDF's default, which no attribute states
    coordinates: dict[str, Entry] = field(default_factory=dict)  # they may be in the file already
    is_shared: bool = False  # it is a coordinate that another entry brings
    is_described: bool = False  # it has attributes of its own, unlike a bare array
    is_copy: bool = False  # its dimensions are a file's, and not the caller's
    is_view: bool = False
    may_rename: bool = False  # its dimensions and coordinates take other names if theirs are taken


def request_for(entry: Entry, requested: StorageRequest, *, is_top: bool) -> StorageRequest:
    """The request for one entry, without chunks and shards that were meant for arrays of another shape."""
    is_data = entry.value.shape and not entry.is_shared and entry.marker in (None, "tensor", "tensors")
    is_one_of_many = requested.keeps_storage or (entry.dims is not None and not is_top)

    def own(sides: Any) -> Any:
        is_other = is_one_of_many and sides is not True and np.size(sides) != len(entry.value.shape)
        return sides if is_data and not is_other else None

    if requested.chunks is None and requested.shards is None:
        return requested
    return requested._replace(chunks=own(requested.chunks), shards=own(requested.shards))


def unwritten_entry(shape: Shape, dtype: np.dtype[Any], attrs: Any, dims: Any, label: str) -> Entry:
    """The Entry for `create`, which has a shape and no values."""
    attrs = checked_attrs(attrs, label)
    shape, dtype = shape + dtype.shape, np.dtype("T") if dtype == np.dtype(str) else dtype.base
    entry = Entry("array", Values.unwritten(shape, dtype), attrs, is_growing=not all(shape[:1]))
    entry.dims = None if dims is None else checked_dims(dims, len(shape), label)
    return entry


def checked_fill(fill_value: Any, dtype: np.dtype[Any], label: str) -> NDArray[Any] | None:
    """The fill value in that dtype, or None for the default."""
    if type(fill_value) is int and fill_value == 0:
        return None
    values = as_values(fill_value, f"{label}, fill_value", like=dtype)
    check_fits(values.dtype, dtype, label)
    if values.shape or dtype.hasobject:
        raise BadValueError(f"{label}: fill_value must be one value of a fixed size.")
    return as_stored(values.everything(), dtype, label).view(dtype)


def checked_dims(dims: Any, ndim: int, label: str) -> tuple[str | None, ...]:
    names = (dims,) if isinstance(dims, str) or not np.iterable(dims) else tuple(dims)
    for name in names:
        if name is not None and not (isinstance(name, str) and path_parts(name) == [name] and checkpoint.is_text(name)):
            raise BadValueError(f"{label}: {name!r:.60} cannot name a dimension. Give a string without a slash.")
    if len(names) != ndim:
        raise BadValueError(f"{label} has {ndim} axes, so it cannot have the dims {names}.")
    return names


def marker_of(node: Node) -> str | None:
    """Its type in the checkpoint format."""
    return checkpoint.stated_kind(node.attribute(checkpoint.TYPE))


def places_above(path: str, name: str) -> Iterator[str]:
    """Where netCDF looks for a name that `path` uses: in its group, and then in each one above."""
    return (str(group / name) for group in PurePosixPath(path).parents)


def entry_of(variable: Variable, values: Values | None = None) -> Entry:
    """The Entry for one node, without its members or coordinates."""
    node = variable.node
    attrs = portable_attributes(node)
    if node.kind != "dataset":
        return Entry("group", attrs=attrs) if node.kind == "group" else Entry("datatype", node.datatype(), attrs)
    if variable.stored.info.is_null:
        return Entry("null", variable.stored.info.outer_dtype, attrs)
    encoding = variable.encoding
    if variable.is_cut and not attrs.keys().isdisjoint(OF_THE_WHOLE):
        moved = of_slice(attrs, variable.stored_dims, variable.selection)
        attrs = {name: each for name, each in attrs.items() if name not in OF_THE_WHOLE} | moved
    if variable.transform is not None:
        attrs = {name: each for name, each in attrs.items() if name not in PACKING or name in encoding.attrs}
    origin = None if values or variable.is_cut or variable.transform else node
    entry = Entry(
        "array", values or sources.of_variable(variable), attrs, variable.dims if any(variable.dims) else None
    )
    if encoding.packing.stored.kind != "f" or not entry.dims:  # a float's default fill is recognised from its dims
        entry.unwritten = encoding.packing.unwritten
    return replace(entry, origin=origin, encoding=encoding, is_described=True, is_copy=True)


def as_coordinate(path: str, entry: Entry) -> Coordinate:
    encoding = entry.encoding or Encoding.of("the value", entry.value.dtype, entry.attrs)
    return Coordinate(posixpath.basename(path), (), False, entry.value.shape, encoding, entry.value.read)


def name_axes(entry: Entry, dims: tuple[str | None, ...]) -> None:
    """Give the entry the caller's dims. A renamed axis loses its coordinates."""
    renamed = {old for old, new in zip(entry.dims or (), dims, strict=False) if old != new}
    taken = set(dims).difference(entry.dims or ())
    gone = {name for name, each in entry.coordinates.items() if name in taken or renamed.intersection(each.dims or ())}
    entry.coordinates = {name: each for name, each in entry.coordinates.items() if name not in gone}
    entry.dims, entry.may_rename = dims, False
    for name in NAMING_OTHERS if gone else ():
        if kept := [word for word in words_in([entry.attrs.pop(name, None)]) if word not in gone]:
            entry.attrs[name] = " ".join(kept)


def name_companions(entry: Entry, variable: Variable) -> None:
    """Make the attributes "coordinates" and "bounds" name what this variable really has.

    A slice gains a scalar coordinate for each integer index, and a join may lack some of its parts' coordinates.
    """
    own, roles = variable.companions(), words_in(entry.attrs.get(name) for name in NAMING_OTHERS[1:])
    for name in BOUNDS:
        if not own.keys() >= set(words_in([entry.attrs.get(name)])):
            del entry.attrs[name]
    entry.attrs.pop("coordinates", None)
    if not entry.is_shared and (
        others := [name for name, each in own.items() if each.dims[:1] != (name,) and name not in roles]
    ):
        entry.attrs["coordinates"] = " ".join(others)


def cast(entry: Entry, packing: Packing, dtype: np.dtype[Any], label: str) -> None:
    """Change the entry's dtype, together with the attributes that mark missing values."""
    values = entry.value if packing.raw == packing.stored else entry.value.mapped(packing.raw, packing.as_raw)
    entry.value, entry.origin, entry.encoding = values.as_dtype(dtype, label), None, None
    if dtype.newbyteorder("=") != packing.stored or packing.raw != packing.stored:
        entry.attrs = {name: each for name, each in entry.attrs.items() if name not in PACKING} | packing.attrs_as(
            dtype
        )
        entry.unwritten = None

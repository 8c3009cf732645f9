"""What the attributes of a file's nodes say of an array: its Encoding, and which other arrays belong to it."""

from __future__ import annotations

import posixpath
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from slabwise._arrays.array import Array
from slabwise._base.errors import BadValueError, NoSuchNameError, RefusedContentError
from slabwise._conventions.attributes import as_text
from slabwise._conventions.encoding import ENCODING, Encoding
from slabwise._conventions.packing import default_fill
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import Node
from slabwise._formats.properties import fill_value_of

BOUNDS = ("bounds", "climatology")
NAMING_OTHERS = ("coordinates", *BOUNDS, "grid_mapping")  # by the CF conventions
TIME_NAMES = ("time", "valid_time")
_TYING = frozenset({"DIMENSION_LIST", "DIMENSION_LABELS", "_Netcdf4Dimid"})
_BY_PAGE, _BY_BAND = ("scale_factor_by_page", "add_offset_by_page", "_FillValue_by_page"), ("scales", "offsets")


class Derived(Node):
    """An array that is made of others. It holds its Encoding, which is therefore not parsed from attributes."""

    encoding: Encoding


def readable_attributes(node: Node, names: Iterable[str]) -> dict[str, Any]:
    """These attributes by name, except those of a type that cannot be read."""
    found = {}
    for name in names:
        with suppress(RefusedContentError):
            found[name] = node.attribute(name)
    return found


def encoding_of(node: Node, array: Array, wanted: Container[str] = frozenset(ENCODING)) -> Encoding:
    """The Encoding of the stored numbers, without axes. Only the `wanted` attributes are read."""
    if isinstance(node, Derived):
        return node.encoding
    names = node.attribute_names()
    attrs = readable_attributes(node, filter(wanted.__contains__, names))
    is_netcdf = "_FillValue" not in attrs and _has_default_fill(node, array, names)
    encoding = Encoding.of(array.info.label, array.dtype, attrs, is_netcdf=is_netcdf)
    if "start" in names and encoding.units.quantity == "duration":
        encoding = replace(encoding, start=as_text(node.attribute("start")))
    if uneven := [name for name in names if name in _BY_PAGE or (name in _BY_BAND and "GDAL_METADATA" in names)]:
        fault = BadValueError(f"is packed differently in each band or page. Apply its {' and '.join(uneven)} yourself.")
        packing = replace(encoding.packing, attrs=attrs | {name: node.attribute(name) for name in uneven}, fault=fault)
        return replace(encoding, packing=packing)
    return encoding


def _has_default_fill(node: Node, array: Array, names: list[str]) -> bool:
    """Whether netCDF's default fill value marks missing data here. Outside netCDF, 65535 is just a bright pixel."""
    if (number := default_fill(array.dtype)) is None or array.info.refusal or array.info.subarray_axes:
        return False
    is_hdf5, is_float = isinstance(node, Hdf5Node), array.dtype.kind == "f"
    has_dims = not _TYING.isdisjoint(names) if is_hdf5 else any(node.dims())  # in HDF5, dims() would search the file
    if is_float and has_dims:
        return True
    if isinstance(node, Hdf5Node) and Hdf5Node.root(node.hdf5).attribute("_NCProperties") is not None:  # netCDF-4
        return True
    return (is_float or has_dims or not array.info.shape) and bool(fill_value_of(array.info) == number)


def is_time(name: str, encoding: Encoding | None) -> bool:
    return name.lower() in TIME_NAMES or (encoding is not None and encoding.units.is_date)


def named_by(node: Node, *names: str) -> list[str]:
    """The words of these attributes."""
    return words_in(map(node.attribute, names))


def words_in(values: Iterable[Any]) -> list[str]:
    return [word.removesuffix(":") for value in values for word in as_text(value).split()]


def companions(root: Node, path: str, node: Node, dims: tuple[str | None, ...] = ()) -> Iterator[tuple[str, Node]]:
    """The arrays, with their paths, that hold a variable's coordinates by the CF conventions."""
    words = named_by(node, *NAMING_OTHERS)
    for name in dict.fromkeys([*filter(None, dims), *words]):
        for above, group in scales.groups_above(root, path) if "/" not in name else ():
            if group.has(name):
                with suppress(NoSuchNameError):
                    if (found := group.find(name)).kind == "dataset" and (name in words or found.dims()[:1] == (name,)):
                        yield posixpath.join(above, name), found
                        break


def owner_of_bounds(root: Node, path: str) -> tuple[str, Node] | None:
    """The coordinate whose cells this array bounds, and whose units it therefore has."""
    above, own = posixpath.split(path)
    if root.has(above):
        group = root.find(above)
        for name in group.names():
            with suppress(NoSuchNameError):
                if name != own and own in named_by(node := group.find(name), *BOUNDS):
                    return posixpath.join(above, name), node
    return None

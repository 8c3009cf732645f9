"""One axis of a stored array, as a plot needs it: its name, and a coordinate for each of its elements."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._conventions.attributes import as_text
from slabwise._conventions.encoding import Encoding
from slabwise._conventions.multiscales import regular_axis
from slabwise._conventions.transforms import Unpacked
from slabwise._conventions.units import parse_units
from slabwise._conventions.variables import Variable

_NORTH = re.compile(r"degrees?_?n(orth)?|(grid_)?lat(itude)?|projection_y_(angular_)?coordinate", re.IGNORECASE)
_EAST = re.compile(r"degrees?_?e(ast)?|(grid_)?lon(gitude)?|projection_x_(angular_)?coordinate", re.IGNORECASE)


class Coordinates(NamedTuple):
    length: int  # less than the axis's where the last ones are yet to be written
    encoding: Encoding
    read: Callable[[slice], NDArray[Any]]  # physical values; of bins, their centres


class Axis(NamedTuple):
    name: str | None
    coordinates: Coordinates | None = None
    long_name: str = ""
    compass: str = ""  # "north" or "east"
    is_upward: bool | None = None  # whether its first element belongs at the bottom of a picture; None if unknown


def stated_encoding(variable: Variable) -> Encoding:
    """The encoding for display, which also takes units from nonstandard attributes, and NeXus's start dates."""
    encoding = variable.encoding_of_values
    for name in () if encoding.units.text else ("UNITS", "unit"):
        if text := as_text(variable.node.attribute(name)):
            encoding = encoding.with_units(parse_units(text))
    return encoding.dated()


def is_text_in_characters(variable: Variable) -> bool:
    """netCDF stores strings with one character in each element, along a last axis that has no coordinates."""
    dims = variable.stored_dims
    return variable.stored.dtype == "S1" and bool(dims and dims[-1]) and variable.index_of(len(dims) - 1) is None


def joined_characters(block: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(block).view(f"S{block.shape[-1]}")[..., 0]


def axis_of(variable: Variable, axis: int) -> Axis:
    """An axis of the whole stored array, whatever slice the variable is."""
    name, size = variable.stored_dims[axis], variable.stored.info.shape[axis]
    if regular := regular_axis(variable.root, variable.path, axis):

        def read(part: slice) -> NDArray[Any]:
            return np.round(np.arange(*part.indices(size)) * regular.step + regular.origin, 12)

        encoding = Encoding.of(variable.path, np.dtype(float), {"units": regular.units})
        return Axis(regular.name or name, Coordinates(size, encoding, read) if regular.units else None)
    if (index := variable.index_of(axis)) is None:
        return Axis(name, is_upward=_curved_grid_rises(variable, axis))
    source, are_edges = index
    values = source.viewed(Unpacked(), None)
    read_values = partial(_centres if are_edges and values.array.dtype.kind in "iuf" else _values, values)
    coordinates = Coordinates(source.shape[0] - are_edges, stated_encoding(values), read_values)
    compass, positive = _compass(source), as_text(source.encoding_of_values.attrs.get("positive")).lower()
    is_upward, last = None, min(coordinates.length, size) - 1
    if (compass == "north" or positive in ("up", "down")) and values.array.dtype.kind in "iuf" and last > 0:
        ends = read_values(slice(0, last + 1, last))
        is_upward = bool(ends[0] > ends[1] if positive == "down" else ends[0] < ends[1])
    return Axis(source.name, coordinates, as_text(source.node.attribute("long_name")), compass, is_upward)


def _values(source: Variable, part: slice) -> NDArray[Any]:
    values = source.read((part,))
    return values if values.ndim == 1 else joined_characters(values)


def _centres(edges: Variable, part: slice) -> NDArray[Any]:
    lower, upper = (edges.cut((side,)).read((part,)) for side in (slice(-1), slice(1, None)))
    return np.asarray(lower / 2 + upper / 2)


def _compass(source: Variable) -> str:
    hints = [source.encoding_of_values.units.text, as_text(source.node.attribute("standard_name")), source.name]
    for side, pattern, letter in (("north", _NORTH, "Y"), ("east", _EAST, "X")):
        if any(map(pattern.fullmatch, hints)) or as_text(source.node.attribute("axis")) == letter:
            return side
    return ""


def _curved_grid_rises(variable: Variable, axis: int) -> bool | None:
    """Whether latitude grows along the rows of a grid whose coordinates have two axes."""
    shape = variable.stored.info.shape
    for source in variable.companions(is_strict=False).values() if axis == len(shape) - 2 and all(shape) else ():
        if source.shape == shape[-2:] and source.stored.dtype.kind in "iuf" and _compass(source) == "north":
            rows, middle = slice(None, None, max(shape[-2] - 1, 1)), slice(shape[-1] // 2, shape[-1] // 2 + 1)
            ends = source.viewed(Unpacked(), None).read((rows, middle))
            return bool(ends[0, 0] < ends[-1, 0])
    return None

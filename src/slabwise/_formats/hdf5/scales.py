"""Dimension scales, by which HDF5 and netCDF-4 tie an axis to a name and to coordinates."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from slabwise._base.errors import BadValueError, NoSuchNameError, StorageError, TransferError
from slabwise._formats.hdf5.file import decode
from slabwise._formats.node import Node

SCALE_CLASS = "DIMENSION_SCALE"
ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
TIES = ("DIMENSION_LIST", "REFERENCE_LIST", "_Netcdf4Dimid", "_Netcdf4Coordinates")  # invalid in any other file


def text_attribute(node: Node, name: str) -> str:
    """The attribute's text, or an empty string if it is missing or is not text."""
    value = node.attribute(name)
    return decode(value) if isinstance(value, str | bytes) else ""


def numbers(value: Any) -> list[int]:
    """An attribute's integers."""
    array = np.asarray(value)
    return list(map(int, array.flat)) if array.dtype.kind in "iu" else []


def is_scale(node: Node) -> bool:
    return node.kind == "dataset" and text_attribute(node, "CLASS") == SCALE_CLASS


def is_only_a_dimension(node: Node) -> bool:
    """Whether it is a netCDF dimension without a variable, which has a length but no values."""
    return is_scale(node) and text_attribute(node, "NAME").startswith(ONLY_A_DIMENSION)


def structure_of(node: Node) -> tuple[str, ...]:
    """The names of the attributes that describe its dimensions, and not its values."""
    return (*TIES, "DIMENSION_LABELS", "_ARRAY_DIMENSIONS", *(("CLASS", "NAME") if is_scale(node) else ()))


def dimension_id(scale: Node) -> int | None:
    return next(iter(numbers(scale.attribute("_Netcdf4Dimid"))), None)


def referent(node: Node, address: Any) -> Node | None:
    """The dataset that a reference's address leads to, if any. Asking for its path would search the whole file."""
    if not isinstance(address, np.int64) or address < 0:
        return None
    try:
        target = node.at(int(address))
    except TransferError:
        raise
    except StorageError:  # deleting a dataset leaves the references to it behind
        return None
    return target if target.kind == "dataset" else None


def attached_scales(node: Node, ndim: int) -> list[list[Node]]:
    """The scales that DIMENSION_LIST attaches to each axis."""
    found: list[list[Node]] = [[] for _ in range(ndim)]
    lists = node.attribute("DIMENSION_LIST", addresses=True)
    if isinstance(lists, np.ndarray) and lists.ndim == 1:
        for scales, addresses in zip(found, lists, strict=False):
            if isinstance(addresses, np.ndarray):
                scales += filter(None, (referent(node, address) for address in addresses.flat))
    return found


def users_of(scale: Node) -> list[tuple[Node, int]]:
    """The datasets that a scale is attached to, each with the axis."""
    listed = scale.attribute("REFERENCE_LIST", addresses=True)
    if not isinstance(listed, np.ndarray) or len(listed.dtype.names or ()) != 2:
        return []
    pairs = ((referent(scale, address), numbers(axis)) for address, axis in listed.flat)
    return [(user, axis[0]) for user, axis in pairs if user and axis]


def groups_above(root: Node, path: str) -> Iterator[tuple[str, Node]]:
    """The groups whose dimensions a member sees, nearest first."""
    while path.startswith("/") and path != "/":
        path = posixpath.dirname(path)
        with suppress(NoSuchNameError):
            yield path, root.find(path)


def scales_of(root: Node, path: str, node: Node, ndim: int) -> list[list[Node]]:
    """The scales of each axis. A scale is its own for axis 0, and netCDF's dimension ids give its other axes."""
    found = attached_scales(node, ndim)
    if not ndim or any(found) or not is_scale(node):
        return found
    ids = numbers(node.attribute("_Netcdf4Coordinates"))
    if ndim > 1 and len(ids) == ndim:
        by_id: dict[int | None, Node] = {}
        for _, group in groups_above(root, path):
            for member in (group.find(name) for name in group.names() if group.link_target(name) is None):
                if is_scale(member):
                    by_id.setdefault(dimension_id(member), member)
        found = [[by_id[number]] if number in by_id else [] for number in ids]
    return [[node], *found[1:]]


def labels_of(node: Node, ndim: int) -> tuple[str | None, ...]:
    stored = node.attribute("DIMENSION_LABELS")
    labels = stored.tolist() if isinstance(stored, np.ndarray) and stored.shape == (ndim,) else [None] * ndim
    return tuple(decode(label) or None if isinstance(label, str | bytes) else None for label in labels)


def dimension_names(root: Node, path: str, node: Node, ndim: int) -> tuple[str | None, ...]:
    """The name of each axis's last scale, as in netCDF, or else its label."""
    names = list(labels_of(node, ndim))
    for axis, scales in enumerate(scales_of(root, path, node, ndim)):
        if scales:
            with suppress(BadValueError):  # it has no name
                is_own = scales[-1] is node and path.startswith("/")
                names[axis] = posixpath.basename(path if is_own else root.path_of(scales[-1]))
    return tuple(names)

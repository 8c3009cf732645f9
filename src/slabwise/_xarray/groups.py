"""A file's groups, with their members sorted into netCDF's variables, dimensions and types."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slabwise._base.errors import BadTypeError, Error, NoSuchNameError, RefusedContentError
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.hdf5.scales import ONLY_A_DIMENSION, dimension_id, is_scale, text_attribute, users_of
from slabwise._formats.info import ArrayInfo
from slabwise._formats.node import Node, path_parts
from slabwise._formats.zarr.node import ZarrNode
from slabwise._xarray.attributes import HIDDEN, as_shown

_RENAMED = "_nc4_non_coord_"  # starts the name of a variable that shares a dimension's name, but is not its coordinate


@dataclass(eq=False)
class Dimension:
    name: str
    size: int
    unlimited: bool = False
    number: int | None = None  # netCDF's id
    identity: tuple[int, ...] | None = None  # of its dimension scale


@dataclass(eq=False)
class StoredVariable:
    """A stored array, as a variable of netCDF."""

    path: str
    node: Node
    info: ArrayInfo
    attributes: dict[str, Any]  # as stored
    defines: Dimension | None = None
    named: list[Dimension | None] | None = None  # where the format has no dimension scales
    dimensions: list[Dimension] = field(default_factory=list)


class Group:
    def __init__(self, node: Node, path: str, parent: Group | None, *, shown: bool) -> None:
        """A group that is not `shown` is read only for its dimensions and types."""
        self.node, self.path, self.parent, self.shown = node, path, parent, shown
        self.variables: dict[str, StoredVariable] = {}
        self.dimensions: dict[str, Dimension] = {}
        self.types: dict[str, np.dtype[Any]] = {}
        self.subgroups: dict[str, Node] = {}
        self.unreadable: dict[str, Error] = {}  # raised only if the member is asked for
        for link in node.names():
            try:
                self._add(link)
            except (NoSuchNameError, RefusedContentError) as error:  # a dangling link, or an unsupported type
                self.unreadable[link.removeprefix(_RENAMED)] = error

    def outwards(self) -> Iterator[Group]:
        """The groups whose dimensions and types this one sees, nearest first."""
        group: Group | None = self
        while group is not None:
            yield group
            group = group.parent

    def _add(self, link: str) -> None:
        node = self.node.find(link)
        if node.kind == "group":
            if all(node.identity != group.node.identity for group in self.outwards()):  # else the tree has no end
                self.subgroups[link] = node
        elif node.kind == "datatype":
            with suppress(RefusedContentError):  # a variable of that type raises for itself
                self.types[link] = node.datatype()
        else:
            self._add_dataset(link, node)

    def _add_dataset(self, link: str, node: Node) -> None:
        info = node.describe()
        if info.refusal:
            raise RefusedContentError(f"{info.label} {info.refusal}.")
        is_hdf5 = isinstance(node, Hdf5Node)
        # The list of a scale's users can be long.
        attributes = attributes_of(
            node, lambda name: (name != "REFERENCE_LIST" or not is_hdf5) and (self.shown or name in HIDDEN)
        )
        member = StoredVariable(posixpath.join(self.path, link), node, info, attributes)
        if not is_hdf5:
            self._add_named(link, member)
            return
        if info.shape and is_scale(node):
            member.defines = Dimension(link, _length(member), info.is_unlimited, dimension_id(node), node.identity)
            self.dimensions[link] = member.defines
        if not text_attribute(node, "NAME").startswith(ONLY_A_DIMENSION):
            self.variables[link.removeprefix(_RENAMED)] = member

    def _add_named(self, link: str, member: StoredVariable) -> None:
        """Add an array of a format without dimension scales, where it simply names its axes."""
        node, info = member.node, member.info
        names = node.stored_dims() if isinstance(node, ZarrNode) else node.dims()
        member.named = [
            Dimension(name, size, info.is_unlimited and not axis) if name else None
            for axis, (name, size) in enumerate(zip(names, info.shape, strict=False))
        ] + [None] * info.subarray_axes
        for dimension in filter(None, member.named):
            self.dimensions.setdefault(dimension.name, dimension)
        self.variables[link] = member


def read_groups(root: Node, path: str, *, below: bool, everything: bool) -> list[Group]:
    """The group at a path and those above it; then those `below` it, or `everything`. Parents come first."""
    if (kind := root.find(path).kind) != "group":
        raise BadTypeError(f"{root.file.path}: {path} is a {kind}, not a group.")
    wanted, groups = path_parts(path), []
    stack: list[tuple[Node, list[str], Group | None]] = [(root, [], None)]
    while stack:
        node, parts, parent = stack.pop()
        shown = parts == wanted or (below and parts[: len(wanted)] == wanted)
        group = Group(node, "/" + "/".join(parts), parent, shown=shown)
        groups.append(group)
        children = dict(group.subgroups) if everything or (shown and below) else {}
        if len(parts) < len(wanted) and parts == wanted[: len(parts)]:
            children[wanted[len(parts)]] = node.find(wanted[len(parts)])
        stack += [(child, [*parts, name], group) for name, child in reversed(children.items())]
    return groups


def group_attributes(node: Node) -> dict[str, Any]:
    return as_shown(node, attributes_of(node, lambda name: name not in HIDDEN or not isinstance(node, Hdf5Node)))


def attributes_of(node: Node, wanted: Callable[[str], bool]) -> dict[str, Any]:
    """The attributes as h5py gives them, but with addresses for the references that tie axes to their scales."""
    return {name: node.attribute(name, addresses=name in HIDDEN) for name in node.attribute_names() if wanted(name)}


def _length(scale: StoredVariable) -> int:
    """An unlimited dimension is as long as its longest variable, in any group."""
    users = users_of(scale.node) if scale.info.is_unlimited else []
    shapes = [(user.describe().shape, axis) for user, axis in users]
    return max([scale.info.shape[0], *(shape[axis] for shape, axis in shapes if 0 <= axis < len(shape))])

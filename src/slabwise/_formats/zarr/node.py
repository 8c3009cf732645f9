"""A Zarr store as a tree."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from slabwise._base.cached import cached_property
from slabwise._base.errors import BadTypeError, Error, NoSuchNameError, RefusedContentError
from slabwise._base.shapes import Shape
from slabwise._formats.flat import FlatRoot
from slabwise._formats.info import ArrayInfo
from slabwise._formats.node import Node, no_such_name, path_parts
from slabwise._formats.zarr import datatypes
from slabwise._formats.zarr.attributes import MASK, order_in, restored
from slabwise._formats.zarr.describe import describe
from slabwise._formats.zarr.hierarchy import FetchedHierarchy, Hierarchy, LocalHierarchy, is_name, joined
from slabwise._formats.zarr.metadata import MARKS, Metadata
from slabwise._stores.archive import Archive
from slabwise._stores.snapshot import FAULTS, Snapshot
from slabwise._stores.source import Source

DIMENSIONS = "_ARRAY_DIMENSIONS"  # as xarray names it
_UNNAMED = re.compile(r"unnamed_[0-9]+(_[0-9]+)?")


def complete_dims(dims: tuple[str | None, ...] | None, shape: Shape) -> list[str]:
    """Name the unnamed axes, as xarray requires. Each name holds its axis's length, so arrays never conflict."""
    names: list[str] = []
    for axis, size in enumerate(shape):
        again = shape[:axis].count(size)
        names.append((dims and dims[axis]) or f"unnamed_{size}" + f"_{again}" * bool(again))
    return names


def given_dims(names: Iterable[str | None]) -> tuple[str | None, ...]:
    return tuple(None if _UNNAMED.fullmatch(name or "") else name for name in names)


class ZarrNode(Node):
    file: Metadata
    address = 0

    def __init__(self, hierarchy: Hierarchy, top: str, path: str, metadata: Metadata, name: str | None = None) -> None:
        """`top` is the root's folder in the store, and `path` leads from there."""
        self._hierarchy, self._top, self._path, self._name = hierarchy, top, path, name or f"/{path}"
        self.file, self.kind = metadata, "dataset" if metadata.is_array else "group"
        if (field := metadata.unknown_field) is not None:
            raise RefusedContentError(
                f"{metadata.path}: {self._name} needs the extension {field!r:.80}, which slabwise does not know."
            )

    def names(self) -> Iterator[str]:
        members = self._hierarchy.members(joined(self._top, self._path)) if self.kind == "group" else ()
        places = {name: place for place, name in enumerate(order_in(self.file.attributes))}
        return iter(sorted(members, key=lambda name: places.get(name, len(places))) if places else members)

    def find(self, path: str) -> Node:
        """It goes straight to the node, without fetching the groups above it."""
        parts = path_parts(path)
        if not parts:
            return self
        wanted = joined(self._path, *parts)
        if all(map(is_name, parts)) and (found := self._at(wanted)):
            return found
        above, name = "", wanted
        for part in wanted.split("/"):
            if not is_name(name := part) or not self._at(joined(above, part)):
                break
            above = joined(above, part)
        try:
            error = no_such_name(self._at(above) or self, above and f"{above}/", name, wanted)
        except Error:  # the group cannot be listed
            error = NoSuchNameError(f"{self.file.path} has no {wanted!r}.")
        raise error

    def _at(self, path: str) -> ZarrNode | None:
        if path == self._path:
            return self
        metadata = self._hierarchy.metadata(joined(self._top, path))
        return ZarrNode(self._hierarchy, self._top, path, metadata) if metadata else None

    @cached_property
    def _attributes(self) -> dict[str, Any]:
        """The attributes, with _FillValue decoded as xarray does, so that it means the same in every format."""
        attributes, document = restored(self.file.attributes), self.file.document
        is_float = "f" in str(document.get("dtype"))[:2]  # VirtualiZarr spells those in version 2 as xarray does in 3
        if self.kind == "dataset" and MASK in attributes and (self.file.format == 3 or is_float):
            attributes = attributes | {MASK: datatypes.mask_from_json(attributes[MASK], self.describe().dtype)}
        is_masked = self.file.format == 2 and DIMENSIONS in attributes and document.get("fill_value") is not None
        if self.kind == "dataset" and is_masked and not (info := self.describe()).refusal:
            return attributes | {MASK: datatypes.fill_from_json(document["fill_value"], info.dtype)[()]}
        return attributes

    def attribute_names(self) -> list[str]:
        return list(self._attributes)

    def attribute(self, name: str, *, addresses: bool = False) -> Any:
        return copy.deepcopy(self._attributes.get(name))

    def dims(self) -> tuple[str | None, ...]:
        return given_dims(self.stored_dims())

    def stored_dims(self) -> tuple[str | None, ...]:
        shape = self.file.document.get("shape")
        names = self.file.document.get("dimension_names") or self.file.attributes.get(DIMENSIONS)
        if isinstance(names, list) and isinstance(shape, list) and len(names) == len(shape):
            return tuple(name if isinstance(name, str) and name else None for name in names)
        return super().dims()

    def describe(self) -> ArrayInfo:
        if self.kind == "group":
            raise BadTypeError(f"{self.file.path}: {self._name} is a group, not an array.")
        try:
            return describe(self.file, self._hierarchy, joined(self._top, self._path), self._name)
        except FAULTS as fault:
            raise self.file.explained(fault, self._name) from None


def root_of(hierarchy: Hierarchy, top: str = "") -> Node | None:
    if (metadata := hierarchy.root(top)) is None:
        return None
    if metadata.is_array:
        return FlatRoot(metadata, {"data": ZarrNode(hierarchy, top, "", metadata, "/data")}, main_array="data")
    return ZarrNode(hierarchy, top, "", metadata)


def open_folder(source: Source) -> Node | None:
    """None if it is no Zarr store."""
    return root_of((LocalHierarchy if source.local_path else FetchedHierarchy)(source.label, source.store()))


def open_archive(file: Snapshot, archive: Archive) -> Node | None:
    """The store at the top of the archive, or one level down, as when a folder was zipped. None if there is none."""
    folders = {folder for folder, name in map(os.path.split, archive.members) if name in MARKS}
    tops = [""] if "" in folders else [folder for folder in folders if "/" not in folder and is_name(folder)]
    return root_of(FetchedHierarchy(file.path, archive, file, folders), tops[0]) if len(tops) == 1 else None

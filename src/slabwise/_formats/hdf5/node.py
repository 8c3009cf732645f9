"""HDF5's namespace. Links are followed here, one at a time, so that each failure has a name."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from h5py import h5g, h5l, h5o, h5p, h5r

from slabwise._errors import BadTypeError, BadValueError, NoLinkedFileError, NoSuchNameError, StorageError
from slabwise._formats.hdf5.datatypes import check_type, numpy_dtype
from slabwise._formats.hdf5.describe import describe
from slabwise._formats.hdf5.file import Hdf5File, decode, encode
from slabwise._formats.node import Kind, Node, StoredArray, no_such_name, path_parts
from slabwise._limits import MOST_GROUP_DEPTH, MOST_LINKS

_FIRST_NAMES = 1024
_KINDS: dict[int, Kind] = {h5g.GROUP: "group", h5g.DATASET: "dataset", h5g.TYPE: "datatype"}


class Hdf5Node(Node):
    def __init__(self, hdf5: Hdf5File, path: bytes) -> None:
        """`path` passes through hard links only."""
        self._hdf5, self.path, self.file = hdf5, path, hdf5.file
        if path.count(b"/") > MOST_GROUP_DEPTH:
            raise StorageError(
                f"{self.file.path}: {decode(path):.60}... is nested past the limit of {MOST_GROUP_DEPTH} levels."
            )
        with self._explaining():
            status = h5g.get_objinfo(hdf5.handle, path)
            self.kind = _KINDS[status.type]
            self.address = status.objno[0] + hdf5.metadata.base

    @classmethod
    def root(cls, hdf5: Hdf5File) -> Hdf5Node:
        return cls(hdf5, b"/")

    def _explaining(self) -> Any:
        return self._hdf5.explaining(decode(self.path))

    def _open(self) -> Any:
        return h5o.open(self._hdf5.handle, self.path)

    def _child_path(self, name: str) -> bytes:
        return self.path.rstrip(b"/") + b"/" + encode(name)

    def names(self) -> Iterator[str]:
        """In h5py's order. Each listing skips to its start from the first name, so listings grow."""
        start, most = 0, _FIRST_NAMES
        while self.kind == "group":
            names = self._list(start, most)
            yield from map(decode, names)
            if len(names) < most:
                return
            start, most = start + most, most * 4

    def _list(self, start: int, most: int) -> list[bytes]:
        names: list[bytes] = []

        def collect(name: bytes) -> bool | None:
            names.append(name)
            return True if len(names) == most else None

        with self._explaining():
            group = self._open()
            tracked = group.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED
            if start == 0 or start < group.get_num_objs():
                group.links.iterate(
                    collect, idx_type=h5py.h5.INDEX_CRT_ORDER if tracked else h5py.h5.INDEX_NAME, idx=start
                )
        return names

    def count(self) -> int:
        with self._explaining():
            return int(self._open().get_num_objs())

    def _link(self, name: str) -> tuple[str | None, str] | bool:
        """The file and path that a soft or external link names; otherwise whether the name exists."""
        if self.kind != "group" or "\0" in name:
            return False
        with self._explaining():
            links, path = self._hdf5.handle.links, self._child_path(name)
            if not links.exists(path):
                return False
            kind = links.get_info(path).type
            if kind == h5l.TYPE_HARD:
                return True
            if kind == h5l.TYPE_SOFT:
                return None, decode(links.get_val(path))
            if kind == h5l.TYPE_EXTERNAL:
                file, target = links.get_val(path)
                return os.fsdecode(file), decode(target)
        return None, ""

    def link_target(self, name: str) -> str | None:
        link = self._link(name)
        if isinstance(link, bool):
            return None
        return (link[1] or "?") if link[0] is None else f"{link[0]}:{link[1]}"

    def has(self, path: str) -> bool:
        *parents, name = path_parts(path) or [""]
        try:
            return not name or self.find("/".join(parents))._link(name) is not False
        except NoSuchNameError:
            return False

    def find(self, path: str) -> Hdf5Node:
        return self._find(path, [])

    def _find(self, path: str, followed: list[str]) -> Hdf5Node:
        node, parts = self, path_parts(path)
        for depth, name in enumerate(parts):
            link = node._link(name)
            if link is False:
                walked = [*path_parts(decode(self.path)), *parts[:depth]]
                prefix = "".join(f"{part}/" for part in walked)
                raise no_such_name(node, prefix, name, prefix + "/".join(parts[depth:]))
            node = Hdf5Node(node._hdf5, node._child_path(name)) if link is True else node._follow(name, *link, followed)
        return node

    def _follow(self, name: str, file: str | None, path: str, followed: list[str]) -> Hdf5Node:
        subject = f"{self.file.path}: the link {decode(self._child_path(name))}"
        if not path:
            raise NoSuchNameError(f"{subject} is of a user-defined kind, which cannot be followed.")
        followed.append(subject)
        if len(followed) > MOST_LINKS:
            raise NoSuchNameError(f"{followed[0]} leads in a cycle, or through more than {MOST_LINKS} links.")
        if file is None:
            start = Hdf5Node.root(self._hdf5) if path.startswith("/") else self
        else:
            linked = self._hdf5.linked_file(file, "HDF5_EXT_PREFIX")
            if linked is None:
                raise NoLinkedFileError(f"{subject} points to {path} in {file}, but that file is missing.")
            start = Hdf5Node.root(linked)
        try:
            return start._find(path, followed)
        except NoSuchNameError as error:
            if len(followed) > MOST_LINKS:
                raise
            raise type(error)(f"{subject} points to {path}, but {error}") from None

    def _attributes(self) -> Any:
        return h5py.AttributeManager(h5py.HLObject(self._open()))

    def attribute_names(self) -> list[str]:
        with self._hdf5.explaining(f"the attributes of {decode(self.path)}"):
            return [decode(name) for name in self._attributes()]

    def attribute(self, name: str) -> Any:
        with self._hdf5.explaining(f"the attribute {name!r} of {decode(self.path)}"):
            attributes = self._attributes()
            if name and "\0" not in name and encode(name) in attributes:
                check_type(attributes.get_id(encode(name)).get_type())
                return attributes[encode(name)]
        return None

    def describe(self) -> StoredArray:
        if self.kind != "dataset":
            raise BadTypeError(f"{self.file.path}: {decode(self.path)} is a {self.kind}, not an array.")
        with self._explaining():
            return describe(self._hdf5, self.path, self.address, _find_array)

    def is_pointed_to(self) -> bool:
        """Whether another hard link, or a dimension scale's reference, depends on this very object."""
        with self._explaining():
            linked: bool = h5g.get_objinfo(self._hdf5.handle, self.path).nlink > 1
        return linked or not {"DIMENSION_LIST", "REFERENCE_LIST"}.isdisjoint(self.attribute_names())

    def datatype(self) -> np.dtype[Any]:
        with self._explaining():
            return numpy_dtype(self._open(), f"{self.file.path}: {decode(self.path)}")

    def path_of(self, reference: Any) -> str:
        if not isinstance(reference, h5py.Reference):
            return super().path_of(reference)
        with self._hdf5.explaining("a reference"):
            path = h5r.get_name(reference, self._hdf5.handle) if reference else None
        if path is None:
            raise BadValueError(f"{self.file.path}: the reference is null, or its object has no name.")
        return decode(path)

    def release(self) -> None:
        self._hdf5.release()


def _find_array(hdf5: Hdf5File, path: str) -> StoredArray:
    return Hdf5Node.root(hdf5).find(path).describe()

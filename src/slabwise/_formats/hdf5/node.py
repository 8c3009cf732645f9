"""HDF5's namespace. Links are followed here, one at a time, so that each failure has a name."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from slabwise import _native
from slabwise._base.errors import (
    BadTypeError,
    BadValueError,
    NoLinkedFileError,
    NoSuchNameError,
    RefusedContentError,
    StorageError,
    TransferError,
)
from slabwise._base.limits import MOST_GROUP_DEPTH, MOST_LINKS
from slabwise._base.shapes import MOST_AXES, Shape
from slabwise._formats.hdf5 import library, scales
from slabwise._formats.hdf5.datatypes import stored_type
from slabwise._formats.hdf5.describe import describe
from slabwise._formats.hdf5.file import Hdf5File, decode, encode
from slabwise._formats.hdf5.regions import Region, target_of
from slabwise._formats.info import ArrayInfo
from slabwise._formats.node import HARD_LINK, Kind, Link, Node, no_such_name, path_parts, walk
from slabwise._stores.snapshot import FAULTS, Damage

T = TypeVar("T")

_KINDS: tuple[Kind, ...] = ("group", "dataset", "datatype")


class Hdf5Node(Node):
    _names: tuple[str, ...] | None = None

    def __init__(self, hdf5: Hdf5File, path: str, address: int) -> None:
        """`path` passes through hard links only."""
        self.hdf5, self.path, self.file, self.address = hdf5, path, hdf5.file, address
        if len(path) > MOST_GROUP_DEPTH and path.count("/") > MOST_GROUP_DEPTH:
            raise StorageError(
                f"{self.file.path}: {path:.60}... is nested past the limit of {MOST_GROUP_DEPTH} levels."
            )
        try:
            self._object = _native.Hdf5Object(hdf5.core, address)
            self.kind = _KINDS[self._object.kind]
        except FAULTS as fault:
            raise self.file.explained(fault, path) from None

    @classmethod
    def root(cls, hdf5: Hdf5File) -> Hdf5Node:
        root = cls(hdf5, "/", hdf5.core.root)
        if root.kind != "group":
            raise hdf5.file.explained(Damage(f"is damaged: it is a {root.kind} instead of a group"), "/")
        return root

    def names(self) -> Iterator[str]:
        """The names of the members, in h5py's order."""
        if self._names is None:
            try:
                self._names = self._object.names() if self.kind == "group" else ()
            except FAULTS as fault:
                raise self.file.explained(fault, self.path) from None
        return iter(self._names)

    def _link(self, name: str) -> int | tuple[bytes | None, str] | None:
        """The address of a hard link's object, or the file and path that another link names."""
        try:
            return self._object.link(encode(name)) if self.kind == "group" else None
        except UnicodeEncodeError:  # no stored name decodes to this
            return None
        except FAULTS as fault:
            raise self.file.explained(fault, self.path) from None

    def link(self, name: str) -> Link:
        link = self._link(name)
        if not isinstance(link, tuple):
            return HARD_LINK
        file, path = link
        if file is not None:
            return Link("external", path, os.fsdecode(file))
        return Link("soft", path) if path else Link("user-defined")

    def has(self, path: str) -> bool:
        *parents, name = path_parts(path) or [""]
        try:
            return not name or self.find("/".join(parents))._link(name) is not None
        except NoSuchNameError:
            return False

    def find(self, path: str) -> Hdf5Node:
        return self._find(path, [])

    def _find(self, path: str, followed: list[str]) -> Hdf5Node:
        node, parts = self, path_parts(path)
        for depth, name in enumerate(parts):
            link = node._link(name)
            if link is None:
                prefix = "".join(f"{part}/" for part in [*path_parts(self.path), *parts[:depth]])
                raise no_such_name(node, prefix, name, prefix + "/".join(parts[depth:]))
            below = f"{node.path.rstrip('/')}/{name}"
            node = Hdf5Node(node.hdf5, below, link) if isinstance(link, int) else node._follow(below, *link, followed)
        return node

    def _follow(self, link: str, file: bytes | None, path: str, followed: list[str]) -> Hdf5Node:
        subject = f"{self.file.path}: the link {link}"
        if not path:
            raise NoSuchNameError(f"{subject} is of a user-defined kind, which cannot be followed.")
        followed.append(subject)
        if len(followed) > MOST_LINKS:
            raise NoSuchNameError(f"{followed[0]} leads in a cycle, or through more than {MOST_LINKS} links.")
        if file is None:
            start = Hdf5Node.root(self.hdf5) if path.startswith("/") else self
        elif linked := self.hdf5.linked_file(os.fsdecode(file), "HDF5_EXT_PREFIX"):
            start = Hdf5Node.root(linked)
        else:
            raise NoLinkedFileError(f"{subject} points to {path} in {os.fsdecode(file)}, but that file is missing.")
        try:
            return start._find(path, followed)
        except NoSuchNameError as error:
            if len(followed) > MOST_LINKS:
                raise
            raise type(error)(f"{subject} points to {path}, but {error}") from None

    def attribute_names(self) -> list[str]:
        try:
            return list(self._object.attribute_names())
        except FAULTS as fault:
            raise self.file.explained(fault, self.path) from None

    def attribute(self, name: str, *, addresses: bool = False) -> Any:
        try:
            if (found := self._object.attribute(encode(name))) is None:
                return None
            message, shape, data = found
            kind = stored_type(message, self.hdf5.address_bytes, addresses)
            if kind.refusal:
                raise RefusedContentError(f"{self.file.path}: the attribute {name!r} of {self.path} {kind.refusal}.")
            if shape is None:
                return library.empty(kind.outer_dtype)
            if len(shape + kind.shape) > MOST_AXES or (not data and math.prod(filter(None, shape)) > 2**31):
                raise Damage(f"has the shape {shape + kind.shape}, which NumPy cannot index")
            values = kind.values(self.hdf5, data)
        except UnicodeEncodeError:
            return None
        except FAULTS as fault:
            raise self.file.explained(fault, f"the attribute {name!r} of {self.path}") from None
        if not shape and not kind.shape:
            return decode(values[0]) if kind.is_variable_text else values[0]
        if kind.is_variable_text:
            values[:] = list(map(decode, values))
        return values.reshape(shape + kind.shape)

    def stored_attribute(self, name: str) -> tuple[bytes, Shape | None, bytes]:
        """The datatype message, the shape and the bytes of an existing attribute."""
        try:
            if (found := self._object.attribute(encode(name))) is None:
                raise Damage("is damaged: it is listed, but cannot be found")
        except FAULTS as fault:
            raise self.file.explained(fault, f"the attribute {name!r} of {self.path}") from None
        return found

    def holders_of_references(self) -> tuple[tuple[int, str], ...]:
        """The objects below this group that hold references: each address with an attribute's name, or "" for data."""
        return self._explaining(self._object.holders_of_references)

    def datatype_message(self) -> bytes:
        return self._explaining(self._object.datatype)

    def named_datatype(self) -> Hdf5Node | None:
        """The committed datatype that a dataset uses, if any."""
        address = self._explaining(self._object.named_datatype)
        return None if address < 0 else self.at(address)

    def _explaining(self, call: Callable[[], T]) -> T:
        """Name this object in the call's errors. Lookups and reads spell this out instead, to save a call."""
        try:
            return call()
        except FAULTS as fault:
            raise self.file.explained(fault, self.path) from None

    def describe(self) -> ArrayInfo:
        header = self.header()
        try:
            return describe(self.hdf5, self.path, self.address, header, _find_array)
        except FAULTS as fault:
            raise self.file.explained(fault, self.path) from None

    def header(self) -> _native.Dataset:
        if self.kind != "dataset":
            raise BadTypeError(f"{self.file.path}: {self.path} is a {self.kind}, not an array.")
        try:
            return self._object.dataset()
        except FAULTS as fault:
            raise self.file.explained(fault, self.path) from None

    def dims(self) -> tuple[str | None, ...]:
        return scales.dimension_names(Hdf5Node.root(self.hdf5), self.path, self, len(self.header()[1] or ()))

    def maxshape(self) -> tuple[int | None, ...] | None:
        _, shape, largest, *_ = self.header()
        return None if shape is None else tuple(None if size < 0 else size for size in largest or shape)

    def datatype(self) -> np.dtype[Any]:
        kind = self._explaining(lambda: stored_type(self._object.datatype(), self.hdf5.address_bytes, False))
        if kind.refusal:
            raise RefusedContentError(f"{self.file.path}: {self.path} {kind.refusal}.")
        return kind.outer_dtype

    def at(self, address: int) -> Hdf5Node:
        return Hdf5Node(self.hdf5, f"the object at byte {address:,}", address)

    def _target_of(self, reference: Any) -> tuple[int | None, Region | None]:
        try:
            return target_of(self.hdf5, library.bytes_of(reference), is_region=library.is_region(reference))
        except FAULTS as fault:
            raise self.file.explained(fault, "a reference") from None

    def dereference(self, reference: Any) -> tuple[Hdf5Node | None, Region | None]:
        """The object is None if the reference is null, or if the object has been deleted."""
        address, region = self._target_of(reference)
        try:
            return None if address is None else self.at(address), region
        except TransferError:
            raise
        except StorageError:
            return None, None

    def path_of(self, reference: Any) -> str:
        if isinstance(reference, Node):
            address: int | None = reference.address
        elif not library.is_reference(reference):
            return super().path_of(reference)
        else:
            address = self._target_of(reference)[0]
        if address is None or (path := self._path_to(address)) is None:
            raise BadValueError(f"{self.file.path}: the reference is null, or its object has no name.")
        return path

    def _path_to(self, address: int) -> str | None:
        """HDF5 objects store no name, so search. The first search stops at the object; a second records all names."""
        paths = self.hdf5.paths
        if address not in paths:
            root, is_first = Hdf5Node.root(self.hdf5), not paths
            paths[root.address] = "/"
            for path, group, name in walk(root):
                if isinstance(group, Hdf5Node) and isinstance(link := group._link(name), int):
                    paths.setdefault(link, path)
                if is_first and address in paths:
                    break
        return paths.get(address)

    def release(self) -> None:
        self.hdf5.release()


def _find_array(hdf5: Hdf5File, path: str) -> ArrayInfo:
    return Hdf5Node.root(hdf5).find(path).describe()

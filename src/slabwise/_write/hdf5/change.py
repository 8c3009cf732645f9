"""One call's changes to the tree, planned and checked in full so that a refused call changes nothing.

`applying.py` then makes them.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import h5py
import numpy as np
from h5py import h5a, h5g, h5o

from slabwise._base.cached import cached_property
from slabwise._base.errors import BadValueError, NameExistsError, NoSuchNameError
from slabwise._base.limits import MOST_GROUP_DEPTH
from slabwise._base.shapes import Shape
from slabwise._formats import checkpoint
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.file import decode, encode
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import Node
from slabwise._write.hdf5 import attributes
from slabwise._write.hdf5.attachments import ScaleAttachments
from slabwise._write.hdf5.creation import NewArray, create_dataset
from slabwise._write.hdf5.datatypes import storage_for
from slabwise._write.hdf5.names import has_other_names, is_link, label_of, make_groups, place_of
from slabwise._write.hdf5.pending import steady_root
from slabwise._write.hdf5.storage import Storage
from slabwise._write.hdf5.writer import Writer
from slabwise._write.tree.merging import nodes_in
from slabwise._write.values.overlap import TemporaryCopies
from slabwise._write.values.storage import checked_overwrite

_OF_SCALES = (b"DIMENSION_LIST", b"DIMENSION_LABELS", b"CLASS")
_MARKERS = (encode(checkpoint.TYPE), encode(checkpoint.KEY))
_PLACEHOLDER_DTYPE = np.dtype(">f4")


@dataclass(slots=True, eq=False, repr=False)
class Planned:
    """A dataset that is about to be made."""

    target: bytes
    shape: Shape
    dims: tuple[str | None, ...] | None = None
    old: Node | None = None  # the dataset that it replaces, if that has dimensions or is one
    growing: tuple[int, ...] = ()  # the axes that are unlimited, and need not be as long as their dimension
    is_copy: bool = False  # its dims are not the caller's, so a conflict is no error
    is_attached: bool = False  # its scales are dealt with already, so `attach_all` skips it

    @property
    def name(self) -> str:
        return decode(posixpath.basename(self.target))

    @property
    def is_scale(self) -> bool:
        return bool(self.dims and self.dims[0] == self.name) or (self.old is not None and scales.is_scale(self.old))


class Change:
    """A context manager. A *path* is what the caller wrote, and a *target* is that path with soft links resolved."""

    def __init__(self, writer: Writer, overwrite: Any = False) -> None:
        self.writer, self.overwrite = writer, checked_overwrite(overwrite)
        self.attachments = ScaleAttachments(writer, lambda: self.root)
        self.variables: dict[bytes, Planned] = {}
        self.steps: list[Callable[[], object]] = []
        self.later: list[Callable[[], object]] = []  # once every new object exists, so that references can be made
        self.reads_itself = False  # it copies within the file, so deleted objects stay open until the steps end
        self.to_delete: dict[bytes, None] = {}
        self._new_groups: dict[str, bytes] = {}
        self._taken: set[bytes] = set()
        self.copied_if_own = TemporaryCopies(writer.folder, writer.holds)

    def __enter__(self) -> Self:
        self.writer.using().__enter__()  # an ExitStack would add a twentieth to the time of a small write
        return self

    def __exit__(self, *details: Any) -> None:
        self.steps, self.later = [], []
        del self.attachments  # breaks a reference cycle
        try:
            self.copied_if_own.__exit__(*details)
        finally:
            self.writer.using().__exit__(*details)

    @cached_property
    def root(self) -> Hdf5Node:
        """The file before the change, for our own parser. That needs a flush, so usual checks ask libhdf5 instead."""
        return steady_root(self.writer)

    def label(self, target: bytes) -> str:
        return label_of(self.writer, decode(target))

    def is_taken(self, target: bytes) -> bool:
        return target in self._taken

    def will_delete(self, target: bytes) -> bool:
        while target != b"/" and target not in self.to_delete:
            target = posixpath.dirname(target)
        return target in self.to_delete

    def staying(self, target: bytes) -> Node | None:
        """What is there now, unless this change removes it."""
        with suppress(NoSuchNameError):
            if not self.will_delete(target) and (node := self.root.find(decode(target))).file is self.root.file:
                return node
        return None

    def locate(self, path: str) -> tuple[bytes, bool]:
        """The path's target, and whether something already has that name."""
        above, _, name = path.rpartition("/")
        if path.count("/") > MOST_GROUP_DEPTH:
            raise BadValueError(f"{label_of(self.writer, path):.200} is nested more than {MOST_GROUP_DEPTH} deep.")
        if name and (group := self._new_groups.get(above or "/")) is not None:
            return group.rstrip(b"/") + b"/" + encode(name), False
        return place_of(self.writer, path)

    def group(self, path: str, *, is_one_value: bool = False, is_top: bool = False) -> bytes:
        """Plan a group. A dict merges into an existing one, while a list or `overwrite="all"` replaces it."""
        target, exists = self.locate(path)
        if exists:
            kind, marker = self._found(path, target)
            is_empty_root = target == b"/" and not self.writer.handle.get_num_objs()
            is_value = is_one_value or marker not in checkpoint.MERGING
            if (is_top and self.overwrite == "all") or (is_value and not is_empty_root):
                self._clear(path, target, kind, marker, is_top=is_top)
            else:
                inside = place_of(self.writer, f"{path.rstrip('/')}/member")[0]
                return inside.rpartition(b"/")[0] or b"/"
        self._new_groups[path] = target
        self._taken.add(target)
        return target

    def place(self, path: str, *, is_top: bool = False) -> tuple[bytes, Node | None]:
        """Reserve a name for anything but a group. Returns its target, and the old dataset if that has dimensions."""
        target, exists = self.locate(path)
        self._taken.add(target)
        if not exists:
            return target, None
        kind, marker = self._found(path, target)
        names = self.attribute_names(path, target) if kind == "dataset" else []
        old = self.root.find(decode(target)) if any(name in names for name in _OF_SCALES) else None
        if old is None:
            self._clear(path, target, kind, marker, is_top=is_top)
        elif not self.overwrite and not scales.is_only_a_dimension(old):
            raise self._exists(path)
        self.to_delete[target] = None
        return target, None if old is None or has_other_names(self.writer, target) else old

    def attribute_names(self, path: str, target: bytes) -> list[bytes]:
        """The attributes of an existing object, without a checkpoint's markers. A link has none."""
        handle = self.writer.handle
        with self.writer.asking(path):
            if is_link(self.writer, target):
                return []
            return [name for name in attributes.names_of(h5o.open(handle, target)) if name not in _MARKERS]

    def _found(self, path: str, target: bytes) -> tuple[str, str | None]:
        """The kind of the existing object, and its type in the checkpoint format."""
        handle = self.writer.handle
        with self.writer.asking(path):
            if is_link(self.writer, target):
                return "link", None
            found = h5o.open(handle, target)
            is_marked = h5a.exists(found, encode(checkpoint.TYPE))
            marker = h5py.AttributeManager(h5py.HLObject(found))[checkpoint.TYPE] if is_marked else None
        kind = "group" if isinstance(found, h5g.GroupID) else "dataset"
        return kind, None if marker is None else decode(marker).partition(":")[2]

    def _exists(self, path: str) -> NameExistsError:
        return NameExistsError(f"{label_of(self.writer, path)} exists. Pass overwrite=True to replace it.")

    def _clear(self, path: str, target: bytes, kind: str, marker: str | None, *, is_top: bool) -> None:
        if kind == "group" and marker in checkpoint.MERGING and not (is_top and self.overwrite == "all"):
            raise NameExistsError(
                f"{label_of(self.writer, path)} is a group. Choose another name, `del` the group, or pass "
                'overwrite="all".'
            )
        if not self.overwrite:
            raise self._exists(path)
        if target != b"/":
            self.delete(path, target)
            return
        for name in self.root.names():
            self.delete(f"/{name}", b"/" + encode(name))
        self.steps.append(self._strip_root)

    def _strip_root(self) -> None:
        root = h5o.open(self.writer.handle, b"/")
        for name in attributes.names_of(root):
            attributes.remove(root, name)

    def delete(self, path: str, target: bytes) -> None:
        """Plan to delete an object, and to detach it and all below it from their dimension scales."""
        self.to_delete[target] = None
        kind, handle = self._found(path, target)[0], self.writer.handle
        if kind == "link" or has_other_names(self.writer, target):
            return

        def is_attached(below: bytes) -> bool | None:
            name = target + b"/" + below if below else target
            return any(h5a.exists(handle, key, obj_name=name) for key in (b"DIMENSION_LIST", b"REFERENCE_LIST")) or None

        with self.writer.asking(path):
            if not is_attached(b"") and not (kind == "group" and h5o.visit(handle, is_attached, obj_name=target)):
                return
        for at, node in nodes_in(self.root.find(decode(target))):
            if node.kind == "dataset" and not has_other_names(self.writer, target + encode(at)):
                self.attachments.remove(node)

    def discard(self, target: bytes, node: Node) -> None:
        self.to_delete[target] = None
        self.attachments.remove(node)

    def add_placeholder(self, target: bytes, length: int, *, can_grow: bool) -> None:
        """Plan the empty scale with which netCDF represents a dimension that has no coordinate."""
        length = 0 if can_grow else length
        self.attachments.declare(target, f"{scales.ONLY_A_DIMENSION}.{length:10}")
        storage = Storage((length,), (1024,) if can_grow else None, None)
        array = NewArray(storage, *storage_for(_PLACEHOLDER_DTYPE, ""))
        self.steps.append(partial(create_dataset, self.writer, target, array, ""))

    def make_group(self, target: bytes, attrs: dict[bytes, Any], *, orders_attributes: bool = False) -> None:
        make_groups(self.writer, target, orders_attributes=orders_attributes or len(attrs) > 1)
        if attrs:
            attributes.store(h5o.open(self.writer.handle, target), attrs)

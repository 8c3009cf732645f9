"""Copying between HDF5 files or inside one, with every link, type, attribute, scale and reference.

The stored bytes pass through unchanged. Only what points into the old file is rewritten (`pointers.py`).
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from h5py import h5o

from slabwise._base.errors import NoSuchNameError, StorageError
from slabwise._conventions.comparison import difference
from slabwise._conventions.nodes import NAMING_OTHERS, companions
from slabwise._conventions.variables import Variable
from slabwise._formats import checkpoint
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.file import decode, encode
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import HARD_LINK, Link, absolute_name, is_within
from slabwise._write.hdf5 import attributes, replicas
from slabwise._write.hdf5.attachments import Attachable
from slabwise._write.hdf5.change import Change, Planned
from slabwise._write.hdf5.creation import make_link
from slabwise._write.hdf5.dimensions import only_label
from slabwise._write.hdf5.library import link_list
from slabwise._write.hdf5.names import label_of, make_groups
from slabwise._write.hdf5.pointers import StoredElements
from slabwise._write.hdf5.references import References
from slabwise._write.hdf5.referents import stored_blocks
from slabwise._write.tree.entries import Entry, marker_of, places_above
from slabwise._write.tree.merging import remaining_user
from slabwise._write.tree.omissions import leave_out
from slabwise._write.values.storage import AS_STORED, StorageRequest


class _Scope(NamedTuple):
    """What is being copied, and where to."""

    root: Hdf5Node
    top: str
    destination: str
    is_whole: bool = False  # a whole file goes into an empty one, so that even netCDF's ids stay valid


class Copier:
    def __init__(self, change: Change, requested: StorageRequest) -> None:
        self._change, self._writer, self._requested = change, change.writer, requested
        self._targets: dict[tuple[int, ...], bytes] = {}
        self._references = References(change, self._targets)
        self._datasets: list[tuple[_Scope, Hdf5Node, bytes]] = []
        self._with_references: list[tuple[_Scope, StoredElements, Callable[[], Iterable[Any]]]] = []
        self._types: dict[tuple[int, ...], Any] = {}  # named datatypes, which a dataset may need before their turn

    def add(self, path: str, entry: Entry, *, is_top: bool) -> None:
        node, change = entry.value.node, self._change
        if self._writer.is_same_file(node.file):
            node, change.reads_itself = change.root.find(node.path), True
        is_whole = is_top and node.path == "/" and not self._writer.handle.get_num_objs()
        scope = _Scope(Hdf5Node.root(node.hdf5), node.path, path, is_whole)
        if (
            is_whole
            and path == "/"
            and self._requested.keeps_storage
            and any(node.file.read(0, min(node.hdf5.core.base, 512)))
        ):
            leave_out(f"{node.file.path} starts with a user block, such as MATLAB's header")
        if is_whole:  # its dimensions keep their ids
            self._writer.known.free_dimension_id = None
        self._targets.pop(node.identity, None)  # an object under two keys of a dict gets two copies, not a link
        target = self._add(scope, node, path, is_top=is_top)
        if attrs := attributes.checked(entry.attrs, label_of(self._writer, path)):
            change.later.append(lambda: attributes.store(h5o.open(self._writer.handle, target), attrs))
        if entry.dims is not None and target in change.variables:
            change.variables[target].dims, change.variables[target].is_attached = entry.dims, False
            self._datasets.pop()

    def rebuild(self, path: str, maxshape: tuple[int | None, ...]) -> None:
        """HDF5 cannot change a dataset's maxshape, so copy the data to a new one with the same settings."""
        change = self._change
        node, change.reads_itself = change.root.find(path), True
        target, old = change.place(path)
        self._add_dataset(_Scope(change.root, path, path), node, target, old, maxshape)
        change.variables[target].is_attached = False
        self._datasets.pop()

    def _add(self, scope: _Scope, node: Hdf5Node, path: str, *, is_top: bool = False) -> bytes:
        change = self._change
        self._writer.checkpoint()
        if (first := self._targets.get(node.identity)) is not None:
            return self._add_link(path, Link("hard", decode(first)), node)
        if node.kind == "group":
            target = change.group(path, is_one_value=marker_of(node) not in checkpoint.MERGING, is_top=is_top)
            self._targets[node.identity] = target
            change.steps.append(partial(change.make_group, target, {}, orders_attributes=True))
            self._add_attributes(scope, node, target)
            for name in node.names():
                if not name or name == "." or "/" in name:
                    raise StorageError(f"{node.file.path}: {node.path} is damaged: it has a member {name!r:.60}.")
                self._add_member(scope, node, name, posixpath.join(path, name))
            return target
        target, old = change.place(path, is_top=is_top)
        if node.kind == "dataset":
            self._add_dataset(scope, node, target, old, None)
        else:
            self._targets[node.identity] = target
            change.steps.append(partial(self._name_type, node, target))
            self._add_attributes(scope, node, target)
        return target

    def _add_member(self, scope: _Scope, group: Hdf5Node, name: str, path: str) -> None:
        link = group.link(name)
        if link == HARD_LINK:
            self._add(scope, group.find(name), path)
            return
        if link.path is None:
            leave_out(f"{group.file.path}: {posixpath.join(group.path, name)} is a user-defined link")
            return
        plain = absolute_name(group.path, link.path)
        if link.kind == "soft" and is_within(plain, scope.top):
            if link.path.startswith("/") and scope.top != scope.destination:
                link = Link("soft", absolute_name(scope.destination, plain[len(scope.top) :].lstrip("/")))
        elif (found := self._would_be_lost(scope, group, name, link)) is not None:
            if found.hdf5 is not scope.root.hdf5:
                scope = _Scope(Hdf5Node.root(found.hdf5), found.path, path)
            self._add(scope, found, path)
            return
        self._add_link(path, link)

    def _would_be_lost(self, scope: _Scope, group: Hdf5Node, name: str, link: Link) -> Hdf5Node | None:
        """The object that a link out of the copied part leads to, if that is to be copied in its place."""
        try:
            found = group.find(name)
        except (NoSuchNameError, StorageError):
            return None
        if link.file is None:
            is_above = found.hdf5 is scope.root.hdf5 and is_within(scope.top, found.path)
            return None if is_above or self._references.is_here(scope.root.hdf5) else found
        if not self._requested.keeps_storage:
            return found
        with suppress(StorageError):
            if self._change.root.hdf5.linked_file(link.file, "HDF5_EXT_PREFIX") is None:
                subject = f"{group.file.path}: {posixpath.join(group.path, name)}"
                leave_out(
                    f"{subject} is a link to {link.file}, which is not beside the copy", "Put that file there first"
                )
        return None

    def _add_link(self, path: str, link: Link, node: Hdf5Node | None = None) -> bytes:
        change = self._change
        if node is not None and node.kind == "group" and change.overwrite and (place := change.locate(path))[1]:
            target = place[0]  # a hard link to a group, left by an earlier copy
            change.delete(path, target)
        else:
            target, old = change.place(path)
            if old is not None:
                change.discard(target, old)
        change.steps.append(partial(make_link, self._writer, target, link))
        return target

    def _add_dataset(self, scope: _Scope, node: Hdf5Node, target: bytes, old: Any, maxshape: Any) -> None:
        change, elements = self._change, self._elements(node, node.header()[0], node.path)
        if not elements.can_be_written:
            leave_out(f"{node.file.path}: {node.path} has references of the kind that HDF5 1.12 added")
            return
        self._targets[node.identity] = target
        keeps_mappings = scope.is_whole and scope.destination == "/"
        replica = replicas.Replica(node, elements, self._requested, change.label(target), maxshape, keeps_mappings)

        def make() -> None:
            named = node.named_datatype()
            is_shared = named is not None and named.identity in self._targets
            replica.create(self._writer, target, self._type(named) if named and is_shared else elements.new_type())
            if not elements.has_references:
                replica.fill(self._writer, target)

        change.steps.append(make)
        if elements.has_references:
            change.later.insert(0, partial(replica.fill, self._writer, target))
            self._with_references.append((scope, elements, partial(stored_blocks, node, elements)))
        self._add_attributes(scope, node, target)
        growing = tuple(axis for axis, most in enumerate(replica.maxshape) if most is None)
        change.variables[target] = Planned(target, replica.shape, None, old, growing, True, any(node.dims()))
        if not scope.is_whole:
            self._datasets.append((scope, node, target))

    def _elements(self, node: Hdf5Node, message: bytes, subject: str) -> StoredElements:
        return StoredElements(node.hdf5, message, subject, self._references.retarget)

    def _type(self, node: Hdf5Node) -> Any:
        """The copy of a named datatype. It is linked only when its turn comes, so that its group keeps its order."""
        if node.identity not in self._types:
            handle, name = self._writer.handle, b"/\x01 a datatype being copied"
            self._types[node.identity] = made = self._elements(node, node.datatype_message(), node.path).new_type()
            made.commit(handle, name)
            handle.unlink(name)
        return self._types[node.identity]

    def _name_type(self, node: Hdf5Node, target: bytes) -> None:
        make_groups(self._writer, posixpath.dirname(target))
        h5o.link(self._type(node), self._writer.handle, target, link_list(target))
        self._writer.known.add(target, is_group=False)

    def _add_attributes(self, scope: _Scope, node: Hdf5Node, target: bytes) -> None:
        names = [name for name in node.attribute_names() if scope.is_whole or name not in scales.TIES]
        if node.path == scope.top and posixpath.basename(scope.top) != posixpath.basename(scope.destination):
            names = [name for name in names if name != checkpoint.KEY]

        copied = []
        for name in names:
            message, shape, data = node.stored_attribute(name)
            elements = self._elements(node, message, subject := f"the attribute {name!r} of {node.path}")
            if not elements.can_be_written:
                leave_out(f"{node.file.path}: {subject} has references of the kind that HDF5 1.12 added")
                continue
            stored = np.frombuffer(data, elements.dtype).reshape((0,) if shape is None else shape)
            copied.append((name, elements, shape, stored))
            if elements.has_references:
                self._with_references.append((scope, elements, partial(iter, [stored])))

        def copy() -> None:
            owner = h5o.open(self._writer.handle, target)
            for name, elements, shape, stored in copied:
                attributes.put(owner, encode(name), elements.new_type(), shape, elements.packed(stored))

        if copied:
            self._change.later.append(copy)

    def finish(self) -> None:
        """Also copy the dimensions, coordinates and types that lie outside what was asked for."""
        change = self._change
        for scope, node, target in self._datasets:  # `_bring_along` appends to it
            if scales.is_scale(node):
                change.attachments.declare(target, "", is_numbered=scales.dimension_id(node) is not None)
            found = scales.scales_of(scope.root, node.path, node, len(change.variables[target].shape))
            by_axis = [
                [target if scale is node else self._bring_along(scope, scale) for scale in each] for each in found
            ]
            if any(None in each for each in by_axis):
                why = f"{change.label(target)} has other coordinates than those of the same names that are there."
                are_real = any(not scales.is_only_a_dimension(scale) for each in found for scale in each)
                only_label(change, target, node.dims(), why, has_coordinates=are_real)
            else:
                change.attachments.attach(target, [list(filter(None, each)) for each in by_axis])
            for place, other in companions(scope.root, node.path, node):
                if self._bring_along(scope, other) is None:
                    why = f"{change.label(target)} needs {place}, and there is another array of that name"
                    leave_out(why, "Write into another group")
                    change.later.append(partial(self._forget_companions, target))
            self._bring_types(scope, node)
        for scope, elements, blocks in self._with_references:
            if scope.top != "/":
                self._references.check(elements, blocks())
        if self._with_references:  # set afterwards, since the search in `apply` would reset it
            change.later.append(partial(setattr, self._writer, "may_have_references", True))
        if self._targets:
            change.later.append(self._types.clear)

    def _forget_companions(self, target: bytes) -> None:
        for name in NAMING_OTHERS:
            attributes.remove(h5o.open(self._writer.handle, target), encode(name))

    def _bring_along(self, scope: _Scope, node: Any) -> Attachable | None:
        """Find or copy an array that another depends on. None if a different array has its name."""
        change = self._change
        if node.identity in self._targets:
            return self._targets[node.identity]
        if self._references.is_here(node.hdf5):
            is_found_by_name = not scales.is_scale(node) or scales.dimension_id(node) is not None
            if not is_found_by_name or self._is_nearest(scope.root.path_of(node), scope.destination):
                return None if change.attachments.is_going(node) else node
        node = scope.root.find(scope.root.path_of(node)) if not node.path.startswith("/") else node
        path = posixpath.join(posixpath.dirname(scope.destination), posixpath.basename(node.path))
        target, exists = change.locate(path)
        if change.is_taken(target):
            return None
        if exists:
            there = change.staying(target)
            if there is None or there.kind != "dataset":
                return None
            ours, theirs = Variable(scope.root, node.path, node), Variable(change.root, decode(target), there)
            if scales.is_only_a_dimension(node) or scales.is_only_a_dimension(there):
                if ours.shape != theirs.shape or not (scales.is_scale(node) and scales.is_scale(there)):
                    return None
                if scales.is_only_a_dimension(node):
                    return there
            elif scales.is_scale(there) != scales.is_scale(node):
                return None
            elif not difference(theirs.as_coordinate(), ours.as_coordinate()):
                return there
            elif not self._may_replace(scope, theirs):
                return None
        requested, self._requested = self._requested, AS_STORED
        self._add(scope, node, path)
        self._requested = requested
        return self._targets.get(node.identity)

    def _is_nearest(self, path: str, user: str) -> bool:
        """Whether netCDF, looking up its name from `user`, finds this one."""
        return next(filter(self._change.root.has, places_above(user, posixpath.basename(path))), None) == path

    def _may_replace(self, scope: _Scope, old: Variable) -> bool:
        """Whether a coordinate labels only what this copy replaces."""
        top, group = Variable(scope.root, scope.top, scope.root.find(scope.top)), posixpath.dirname(old.path)
        coming = {posixpath.join(group, name) for name in top.all_companions()} if top.node.kind == "dataset" else ()
        is_taken = self._change.is_taken
        return bool(self._change.overwrite) and not remaining_user(
            old, lambda path: path in coming or is_taken(encode(path))
        )

    def _bring_types(self, scope: _Scope, node: Hdf5Node) -> None:
        """netCDF skips a variable whose record, enumeration or ragged type has no name."""
        dtype, change = node.describe().dtype, self._change
        if not (dtype.kind == "V" or dtype.metadata) or dtype.kind == "S" or self._references.is_here(node.hdf5):
            return
        if "_NCProperties" not in scope.root.attribute_names() and not any(node.dims()):
            return
        for _, group in scales.groups_above(scope.root, node.path):
            for name in group.names():
                if group.link(name) == HARD_LINK and (found := group.find(name)).kind == "datatype":
                    target, exists = change.locate(path := posixpath.join(posixpath.dirname(scope.destination), name))
                    if found.identity not in self._targets and not exists and not change.is_taken(target):
                        assert isinstance(found, Hdf5Node)
                        self._add(scope, found, path)

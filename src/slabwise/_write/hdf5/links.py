"""Making, moving and deleting names."""

from __future__ import annotations

import os
import posixpath
from functools import partial
from typing import Any

from h5py import h5g

from slabwise._base.errors import BadTypeError, BadValueError, NameExistsError
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.file import decode
from slabwise._formats.node import Link, Node, is_within
from slabwise._write.hdf5.applying import apply
from slabwise._write.hdf5.change import Change, Planned
from slabwise._write.hdf5.creation import make_link
from slabwise._write.hdf5.dimensions import is_unlimited
from slabwise._write.hdf5.library import link_list
from slabwise._write.hdf5.names import label_of, link_to_delete, make_groups, own_member, place_of
from slabwise._write.hdf5.operations import write
from slabwise._write.hdf5.writer import Writer
from slabwise._write.values.storage import StorageRequest


def link(writer: Writer, path: str, target: str, file: Any, *, hard: bool, overwrite: Any) -> None:
    """The target of a hard link is absolute."""
    label = label_of(writer, path)
    if not isinstance(file, str | os.PathLike | None):
        raise BadTypeError(f"{label}: file must be a path, not {file!r:.60}.")
    if not hard:
        made = Link("soft", target) if file is None else Link("external", target, os.fspath(file))
        write(writer, path, made, StorageRequest(), overwrite=overwrite)
        return
    if file is not None:
        raise BadValueError(f"{label}: a hard link cannot lead to another file.")
    with Change(writer, overwrite) as change:
        member = own_member(writer, target)
        place, old = change.place(path, is_top=True)
        if is_within(decode(member.path), decode(place)):
            raise BadValueError(f"{label} cannot be replaced by a link to {target}, which would go with it.")
        if old is not None:
            change.variables[place] = Planned(place, (), old=old)
        change.steps.append(partial(make_link, writer, place, Link("hard", decode(member.path))))
        apply(change, path)


def move(writer: Writer, path: str, new_path: str) -> None:
    with writer.using():
        if path == "/":
            raise BadValueError(f"{writer.path}: the root group cannot be moved.")
        old = link_to_delete(writer, path)
        new, exists = place_of(writer, new_path)
        if new == old:
            return
        if exists:
            raise NameExistsError(f"{label_of(writer, new_path)} exists. Choose another name, or `del` it first.")
        if _is_inside_by_another_name(writer, new, old):
            raise BadValueError(f"{label_of(writer, path)} cannot be moved into itself, as {new_path}.")
        with writer.changing(path):
            make_groups(writer, posixpath.dirname(new))
            writer.forget_names()
            writer.handle.links.move(old, writer.handle, new, lcpl=link_list(new))


def _is_inside_by_another_name(writer: Writer, new: bytes, old: bytes) -> bool:
    with writer.asking(decode(old)):
        if h5g.get_objinfo(writer.handle, old, follow_link=False).type != h5g.GROUP:
            return False
    root = writer.root()  # which flushes the file
    moved = root.find(decode(old)).identity
    return any(group.identity == moved for _, group in scales.groups_above(root, decode(new)))


def delete(writer: Writer, path: str) -> None:
    with Change(writer, True) as change:
        if path == "/":
            raise BadValueError(f"{writer.path}: the root group cannot be deleted.")
        target = link_to_delete(writer, path)
        change.delete(path, target)
        if change.attachments.has_changes and (old := change.root.find(decode(target))).kind == "dataset":
            _keep_dimension(change, target, old)
        apply(change, path)


def _keep_dimension(change: Change, target: bytes, old: Node) -> None:
    """Leave a placeholder for a deleted coordinate, since netCDF cannot open variables that lack a dimension."""
    if scales.dimension_id(old) is None or not (users := scales.users_of(old)):
        return
    if scales.is_only_a_dimension(old):
        raise BadValueError(
            f"{change.label(target)} is a dimension of {change.root.path_of(users[0][0])}. Delete that first."
        )
    change.attachments.remove(old, target)
    change.add_placeholder(target, old.describe().shape[0], can_grow=is_unlimited(old))

"""Where a name lies in the file being written, and whether it may be taken."""

from __future__ import annotations

from typing import Any

import h5py
from h5py import h5g, h5p

from slabwise._errors import BadValueError, NameExistsError
from slabwise._formats.hdf5.file import encode
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import path_parts
from slabwise._write.writer import Writer, ordered


def label_of(writer: Writer, path: str) -> str:
    return f"{writer.path}: {path}"


def own_node(writer: Writer, path: str) -> Hdf5Node:
    root = writer.root()
    node = root.find(path)
    if node.file is not root.file:
        raise BadValueError(
            f"{label_of(writer, path)} lies in {node.file.path}, behind an external link. Open that file."
        )
    return node


def place_of(writer: Writer, path: str) -> tuple[bytes, bool]:
    """The path as libhdf5 can follow it without links, and whether something has that name."""
    if "\0" in path:
        raise BadValueError(f"{writer.path}: the name {path!r} has a NUL.")
    parts, node = path_parts(path), writer.root()
    for depth, name in enumerate(parts):
        if node.kind != "group":
            above = "/" + "/".join(parts[:depth])
            raise BadValueError(f"{label_of(writer, above)} is a {node.kind}, but {path} needs a group there.")
        exists = node.has(name)
        if not exists or depth == len(parts) - 1:
            return node.path.rstrip(b"/") + encode("/" + "/".join(parts[depth:])), exists
        node = own_node(writer, "/" + "/".join(parts[: depth + 1]))
    return b"/", True


def make_groups(writer: Writer, path: bytes) -> None:
    file, above = writer.file.id, b""
    for name in filter(None, path.split(b"/")):
        above += b"/" + name
        if not file.links.exists(above):
            h5g.create(file, above, link_list(above), ordered(h5p.create(h5p.GROUP_CREATE)))


def link_list(path: bytes) -> Any:
    links = h5p.create(h5p.LINK_CREATE)
    links.set_char_encoding(h5py.h5t.CSET_ASCII if path.isascii() else h5py.h5t.CSET_UTF8)
    return links


def array_place(writer: Writer, path: str, *, overwrite: bool) -> bytes:
    target, exists = place_of(writer, path)
    if exists:
        parent, _, name = path.rpartition("/")
        group = writer.root().find(parent)
        if not name or (group.link_target(name) is None and group.find(name).kind == "group"):
            raise NameExistsError(
                f"{label_of(writer, path)} is a group. Give the array another name, or `del` the group."
            )
        if not overwrite:
            raise NameExistsError(f"{label_of(writer, path)} exists. Pass overwrite=True to replace it.")
    return target

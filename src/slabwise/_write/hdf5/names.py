"""Resolving names in the file being written. Links are followed here, so libhdf5 never opens another file."""

from __future__ import annotations

from typing import NamedTuple, NoReturn

from h5py import h5g, h5l

from slabwise._base.errors import BadValueError, NoSuchNameError
from slabwise._base.limits import MOST_LINKS
from slabwise._formats.hdf5.file import decode, encode
from slabwise._formats.node import Kind, path_parts
from slabwise._write.hdf5.library import group_list, link_list
from slabwise._write.hdf5.writer import Writer

_KINDS: dict[int, Kind] = {h5g.GROUP: "group", h5g.DATASET: "dataset", h5g.TYPE: "datatype"}


class HardPath(NamedTuple):
    path: bytes  # through hard links only
    kind: Kind

    def below(self, name: str) -> bytes:
        return self.path.rstrip(b"/") + b"/" + encode(name)


_ROOT = HardPath(b"/", "group")


def label_of(writer: Writer, path: str) -> str:
    return f"{writer.path}: {path}"


def is_link(writer: Writer, target: bytes) -> bool:
    """Whether an existing name is a soft or external link."""
    return target != b"/" and writer.handle.links.get_info(target).type != h5l.TYPE_HARD


def has_other_names(writer: Writer, target: bytes) -> bool:
    return bool(h5g.get_objinfo(writer.handle, target).nlink > 1)


def own_member(writer: Writer, path: str) -> HardPath:
    """What a path leads to, which must lie in this very file."""
    with writer.asking(path):
        member = None if "\0" in path else _follow(writer, _ROOT, path, [])
    return member or _explain(writer, path)


def _follow(writer: Writer, member: HardPath, path: str, followed: list[bytes]) -> HardPath | None:
    links = writer.handle.links
    for name in path_parts(path):
        below = member.below(name)
        if below in writer.known.groups:
            member = HardPath(below, "group")
            continue
        if member.kind != "group" or not links.exists(below):
            return None
        link_type = links.get_info(below).type
        if link_type == h5l.TYPE_HARD:
            member = HardPath(below, _KINDS[h5g.get_objinfo(writer.handle, below).type])
            if member.kind == "group":
                writer.known.add_found_group(below)
            continue
        followed.append(below)
        if link_type != h5l.TYPE_SOFT or len(followed) > MOST_LINKS:
            return None
        target = decode(links.get_val(below))
        if (linked := _follow(writer, _ROOT if target.startswith("/") else member, target, followed)) is None:
            return None
        member = linked
    return member


def _explain(writer: Writer, path: str) -> NoReturn:
    node = writer.root().find(path)  # raises where a name is missing or a link is broken
    raise BadValueError(f"{label_of(writer, path)} lies in {node.file.path}, behind an external link. Open that file.")


def place_of(writer: Writer, path: str) -> tuple[bytes, bool]:
    """An absolute path with its soft links resolved, and whether something already has that name."""
    if "\0" in path:
        raise BadValueError(f"{writer.path}: the name {path!r} has a NUL.")
    plain = encode(path)
    if path != "/" and writer.known.is_free(plain):
        return plain, False
    with writer.asking(path):
        parts, member = path_parts(path), _ROOT
        for depth, name in enumerate(parts):
            if member.kind != "group":
                above = "/" + "/".join(parts[:depth])
                raise BadValueError(f"{label_of(writer, above)} is a {member.kind}, but {path} needs a group there.")
            below = member.below(name)
            exists = below in writer.known.groups or writer.handle.links.exists(below)
            if not exists or depth == len(parts) - 1:
                return member.below("/".join(parts[depth:])), exists
            member = _follow(writer, member, name, []) or _explain(writer, "/" + "/".join(parts[: depth + 1]))
    return b"/", True


def link_to_delete(writer: Writer, path: str) -> bytes:
    parent = own_member(writer, path.rpartition("/")[0] or "/")
    if parent.kind == "group" and "\0" not in path:
        target, exists = place_of(writer, path)
        if exists:
            return target
    writer.root().find(path)  # raises, with the nearest names
    raise NoSuchNameError(f"{writer.path} has no {path!r}.")


def make_groups(writer: Writer, path: bytes, *, orders_attributes: bool = False) -> None:
    if path in writer.known.groups:
        return
    above = b""
    for name in filter(None, path.split(b"/")):
        above += b"/" + name
        if above in writer.known.groups:
            continue
        if writer.handle.links.exists(above):
            writer.known.add_found_group(above)
        else:
            creation = group_list(attributes=orders_attributes and above == path)
            h5g.create(writer.handle, above, link_list(above), creation)
            writer.known.add(above, is_group=True)

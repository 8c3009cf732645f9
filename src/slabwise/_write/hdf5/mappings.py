"""A selection of an array, or of a join, as the mappings of an HDF5 virtual dataset."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from slabwise._base.errors import BadValueError, Error
from slabwise._base.limits import MOST_VIRTUAL_DEPTH
from slabwise._base.operation import Operation
from slabwise._conventions.transforms import Transform
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.hdf5.virtual import Mapped, StoredSource, Virtual
from slabwise._formats.info import ArrayInfo, Calculated, Parts
from slabwise._formats.node import absolute_name
from slabwise._handles.handle import OpenNode
from slabwise._handles.tracker import ArrayTracker
from slabwise._joins.recipe import JoinedNode
from slabwise._selection.selection import Selection
from slabwise._stores import durable
from slabwise._stores.snapshot import Snapshot


class _Part(NamedTuple):
    found: OpenNode
    name: str
    transform: Transform | None
    selection: Selection


class _Output(NamedTuple):
    """The file being written. `uses` collects the sources inside it, which the write must not replace."""

    path: str
    identity: durable.Identity | None
    uses: set[str]

    def note(self, file: Snapshot, name: str) -> None:
        if self.identity and (file.draws_on(self.identity) or (file.is_ours and file.path == self.path)):
            self.uses.add(name)

    def note_data(self, info: ArrayInfo, depth: int = 0) -> None:
        """Note where the values really lie, behind any links and virtual datasets."""
        self.note(info.file, info.name)
        if self.identity and isinstance(parts := info.storage, Parts) and depth < MOST_VIRTUAL_DEPTH:
            for source in dict.fromkeys(part.source for part in parts.parts):
                with suppress(Error):
                    self.note_data(parts.open(source), depth + 1)


def virtual_of(tracker: ArrayTracker, selection: Selection, output: str) -> Virtual:
    """`output` is the path of the file that will hold it."""
    part = _Part(tracker.ask(lambda found: found), tracker.name, tracker.transform, selection)
    target, shape, dtype = _Output(output, durable.identity_at(output), set()), selection.shape, tracker.element_dtype
    mapped = _mapped(tuple(map(range, shape)), part, dtype, target)
    if isinstance(mapped.source, Virtual) and selection == Selection.everything(mapped.source.shape):
        return mapped.source._replace(uses=frozenset(target.uses))
    return Virtual(shape, dtype, [mapped] if all(shape) else [], frozenset(target.uses))


def _mapped(box: tuple[range, ...], part: _Part, dtype: np.dtype[Any], output: _Output) -> Mapped:
    found, name, transform, selection = part
    info, axes = found.array().info, [axis for axis in selection.axes if axis is not None]
    path = found.root.file.path

    def refused(reason: str) -> BadValueError:
        return BadValueError(f"HDF5 cannot point to {path}: {name}, because {reason}. Save it without virtual=True.")

    if transform is not None and found.array(transform) is not found.array():
        raise refused("its values are converted as they are read")
    if isinstance(info.storage, Calculated):
        raise refused("its values are calculated")
    if axes != sorted(axes):
        raise refused("it is transposed")
    if any(each.step < 0 for each in selection.ranges):
        raise refused("it is reversed")
    if not _is_exact(info.dtype, dtype):
        raise refused(f"HDF5 would clip its {info.dtype} values to {dtype} unnoticed")
    if isinstance(found.node, JoinedNode):
        if found.node.members.is_converted:
            raise refused("its parts differ in their packing or units, and are converted as they are read")
        return Mapped(box, _joined(found.node, output), tuple(selection.ranges))
    if not isinstance(found.node, Hdf5Node):
        raise refused("that is not an HDF5 file")
    if found.root.source is None or found.root.source.local_path is None:
        raise refused("that is not a local file")
    if info.subarray_axes:
        raise refused("its elements are arrays")
    output.note(found.root.file, absolute_name("/", name))
    output.note_data(info)
    source = StoredSource(_relative(path, output.path), name, info.shape, is_final=not info.file.is_live)
    return Mapped(box, source, tuple(selection.ranges))


def _joined(node: JoinedNode, output: _Output) -> Virtual:
    members, mapped = node.members, []
    for number, found in members.each(range(len(members)), Operation()):
        member, array = members.member(number), members.verified(number, found)
        if all(box := members[number].box):
            part = _Part(found, member.name or array.info.name, member.transform, members.selection(number))
            mapped.append(_mapped(box, part, members.dtype, output))
    return Virtual(members.shape, members.dtype, mapped)


def _is_exact(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    if source.kind in "iuf" and target.kind in "iuf":
        return bool(np.can_cast(source, target))
    return bool(np.can_cast(source, target, "equiv"))


def _relative(path: str, output: str) -> str:
    """The path relative to the output. Symbolic links stay unresolved, unless ".." would then lead elsewhere."""
    folder = os.path.dirname(output)
    if os.path.realpath(path) == os.path.realpath(output):
        return "."
    try:
        relative = os.path.relpath(path, folder)
        if os.path.realpath(os.path.join(folder, relative)) != os.path.realpath(path):
            relative = os.path.relpath(os.path.realpath(path), os.path.realpath(folder))
    except ValueError:  # it is on another drive
        relative = path
    return relative.replace(os.sep, "/")  # which every system understands

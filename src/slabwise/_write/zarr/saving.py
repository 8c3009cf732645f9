"""`save` for Zarr: all is checked, then the chunks are written, and the documents come last."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from slabwise._base.errors import (
    BadValueError,
    Error,
    FileInTheWayError,
    NameExistsError,
    ReadOnlyError,
    from_os_error,
)
from slabwise._base.shapes import Shape
from slabwise._conventions.variables import Variable
from slabwise._formats import checkpoint
from slabwise._formats.detect import open_root
from slabwise._formats.node import Node
from slabwise._formats.zarr.hierarchy import DRAFT, is_name, joined
from slabwise._formats.zarr.metadata import V3, first_of_key
from slabwise._formats.zarr.node import complete_dims
from slabwise._stores.source import RemotePath, Source
from slabwise._write.tree.entries import Entry
from slabwise._write.tree.flattening import flatten
from slabwise._write.tree.merging import Destination, merge
from slabwise._write.tree.omissions import leave_out
from slabwise._write.values.array import Values
from slabwise._write.values.storage import StorageRequest, checked_overwrite
from slabwise._write.zarr import attributes
from slabwise._write.zarr.bucket import BucketTarget
from slabwise._write.zarr.chunks import write_chunks
from slabwise._write.zarr.folder import FolderTarget
from slabwise._write.zarr.layout import Document, Layout
from slabwise._write.zarr.summaries import without_summary
from slabwise._write.zarr.target import EMPTY_GROUP, Outcome, Target, whole_store

_MOST_NEIGHBOURS = 32


def save(
    source: Source,
    path: str,
    value: Any,
    requested: StorageRequest,
    *,
    overwrite: Any,
    shards: Any = None,
    **description: Any,
) -> None:
    if isinstance(source, RemotePath) and source.url.is_http:
        raise ReadOnlyError(f"{source} can only be read. Zarr is written to a folder, or to s3://, gs:// or az://.")
    source, inside = whole_store(source)
    file = source.label
    overwrite, top = checked_overwrite(overwrite), joined(inside, path[1:])
    given = storable(flatten(file, f"/{top}", value, **description))
    nodes_of(file, given)  # it checks the names, before the store is touched
    try:
        with BucketTarget(source) if isinstance(source, RemotePath) else FolderTarget(source) as target:
            entries = nodes_of(file, merge(given, f"/{top}", ZarrDestination(target), overwrite))
            layouts, notes = {}, {}
            for node, entry in entries.items():
                label, dtype = f"{file}: /{node}", None
                if entry.kind == "array":
                    layouts[node] = Layout.choose(entry, requested, shards, label)
                    dtype = layouts[node].fill.dtype
                    if entry.unwritten is not None:
                        layouts[node] = replace(layouts[node], fill=np.array(entry.unwritten, dtype))
                notes[node] = attributes.as_json(entry, dtype, label)
            decide = partial(Decision, target, entries, notes, top, overwrite)
            decide()
            arrays = {
                node: _write_array(target, node, entry, layouts[node])
                for node, entry in entries.items()
                if entry.kind == "array"
            }
            target.wait()
            with target.exclusive():  # another save may have come between
                target.commit(decide().outcome(arrays))
    except Error:
        raise
    except OSError as error:
        raise from_os_error(error, f"Cannot write {file}") from None


def storable(entries: dict[str, Entry]) -> dict[str, Entry]:
    kept = {}
    for path, entry in entries.items():
        if entry.kind == "null":
            entry = replace(entry, kind="array", value=Values.of(np.empty(0, entry.value)))
        if entry.kind in ("group", "array"):
            kept[path] = entry
        else:
            leave_out(f"{path} is a {entry.kind}, which Zarr does not have")
    return kept


def nodes_of(file: str, entries: dict[str, Entry]) -> dict[str, Entry]:
    """With all the groups above them."""
    nodes = {"": Entry("group")}
    for path, entry in entries.items():
        parts = path[1:].split("/") if path != "/" else []
        for count, part in enumerate(parts):
            if not is_name(part) or not part.strip(".") or part.startswith(DRAFT) or part == V3:
                raise BadValueError(f"{file}: Zarr does not allow the name {part!r:.60}, in {path!r:.200}.")
            nodes.setdefault("/".join(parts[:count]), Entry("group"))
        nodes[path[1:]] = entry
    return nodes


class ZarrDestination(Destination):
    def __init__(self, target: Target) -> None:
        self._target, self.path = target, target.path

    @cached_property
    def _root(self) -> Node:
        return open_root(self._target.source)

    def find(self, path: str, *, if_attributed: bool = False) -> Variable | None:
        return None if self._target.document(path[1:]) is None else Variable(self._root, path, self._root.find(path))

    def length_of(self, group: str, dim: str) -> int | None:
        """Zarr has no place for a dimension, so the arrays beside the new one have to tell."""
        for name in islice(self._target.store.folders(group[1:]), _MOST_NEIGHBOURS):
            document = self._target.document(joined(group[1:], name)) or {}
            if dim in (names := document.get("dimension_names") or ()):
                return int(document["shape"][names.index(dim)])
        return None


def _write_array(target: Target, node: str, entry: Entry, layout: Layout) -> Document:
    keys = target.begin_array(node)
    start = f"{node}/{first_of_key(keys, len(layout.shape))}"

    def put(place: Shape, data: Any) -> None:
        target.put(start + keys[1].join(map(str, place)), data)

    write_chunks(entry.value, layout, put, target.scratch, f"{target.path}: /{node}")
    return layout.document(keys) | {"dimension_names": complete_dims(entry.dims, layout.shape)}


class Decision:
    """Which of the store's nodes are merged into and which are replaced, by the rules of HDF5's `write`."""

    def __init__(
        self, target: Target, entries: dict[str, Entry], notes: dict[str, Document], top: str, overwrite: bool | str
    ) -> None:
        self._target, self._entries, self._notes = target, entries, notes
        self._old: dict[str, Document] = {}  # the groups that stay
        self._replaced: list[str] = []
        for node, entry in entries.items():
            may_exist = not node or node.rpartition("/")[0] in self._old
            if may_exist and (old := target.document(node)) is not None:
                is_above = node != top and (not node or top.startswith(f"{node}/"))
                self._meet(node, entry, old, is_above=is_above, is_top=node == top, overwrite=overwrite)

    def _meet(self, node: str, entry: Entry, old: Document, *, is_above: bool, is_top: bool, overwrite: Any) -> None:
        label, is_group = f"{self._target.path}: /{node}", old.get("node_type") == "group"
        marker = checkpoint.kind_of(old.get("attributes", {}).get(checkpoint.TYPE), label)
        is_tree, is_all = is_group and marker in checkpoint.MERGING, is_top and overwrite == "all"
        if not is_group and (is_above or not node):
            raise FileInTheWayError(f"{label} is an array, so nothing can be saved inside it.")
        if is_above or (is_tree and entry.kind == "group" and entry.marker in checkpoint.MERGING and not is_all):
            self._old[node] = old
        elif is_tree and not is_all and (node or self._members()):
            raise NameExistsError(f'{label} is a group. To replace it with all that it holds, pass overwrite="all".')
        elif not overwrite and (node or self._members()):
            raise NameExistsError(f"{label} exists. Pass overwrite=True to replace it.")
        elif node:
            self._replaced.append(node)
        else:
            self._replaced += self._members()

    def _members(self) -> list[str]:
        target = self._target
        if any(target.document(name) is None for name in target.store.folders("")) and target.document(""):
            return list(open_root(target.source).names())  # with the groups that have no document, as a plate's rows
        return [name for name in target.store.folders("") if target.document(name) is not None]

    def outcome(self, arrays: dict[str, Document]) -> Outcome:
        outcome = Outcome({}, self._replaced, [*self._old] or [""], is_new_store="" not in self._old)
        for node in self._entries:
            old = self._old.get(node, {})
            if not old or self._notes[node]:
                document = arrays.get(node) or EMPTY_GROUP | without_summary(old)
                notes = attributes.merged(old.get("attributes", {}), self._notes[node])
                outcome.documents[node] = document | {"attributes": notes}
        return outcome

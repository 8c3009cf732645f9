"""`save` for Zarr: all is checked, then the chunks are written, and the documents come last."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slabwise._errors import (
    BadValueError,
    Error,
    FileInTheWayError,
    NameExistsError,
    ReadOnlyError,
    from_os_error,
)
from slabwise._formats import checkpoint
from slabwise._formats.detect import open_root
from slabwise._formats.zarr.attributes import ASIDE
from slabwise._formats.zarr.hierarchy import DRAFT, is_name, joined
from slabwise._formats.zarr.metadata import V3, first_of_key
from slabwise._formats.zarr.node import complete_dims
from slabwise._shapes import Shape
from slabwise._stores.remote.url import Url
from slabwise._write import sources
from slabwise._write.attributes import warn_not_copied
from slabwise._write.entries import Entry, flatten
from slabwise._write.storage import Wishes, checked_overwrite
from slabwise._write.values import Values
from slabwise._write.zarr import attributes
from slabwise._write.zarr.bucket import Bucket
from slabwise._write.zarr.chunks import write_chunks
from slabwise._write.zarr.folder import Folder
from slabwise._write.zarr.layout import Document, Layout
from slabwise._write.zarr.summaries import without_summary
from slabwise._write.zarr.target import EMPTY_GROUP, Outcome, Target, whole_store


def save(
    file: str, path: str, value: Any, wishes: Wishes, *, overwrite: Any, shards: Any = None, **description: Any
) -> None:
    if isinstance(file, Url) and file.is_http:
        raise ReadOnlyError(f"{file} can only be read. Zarr is written to a folder, or to s3://, gs:// or az://.")
    file, inside = whole_store(file)
    overwrite, top = checked_overwrite(overwrite), joined(inside, path[1:])
    entries = _nodes(file, flatten(file, f"/{top}", value, **description))
    layouts, notes = {}, {}
    for node, entry in entries.items():
        label, dtype = f"{file}: /{node}", None
        if entry.kind == "array":
            layouts[node] = Layout.choose(entry, wishes, shards, label)
            dtype = layouts[node].fill.dtype
        notes[node] = attributes.as_json(entry, dtype, label)
    try:
        with Bucket(file) if isinstance(file, Url) else Folder(file) as target:
            _leave_out_shared(target, entries)
            decide = partial(_Decision, target, entries, notes, top, overwrite)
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


def _nodes(file: str, entries: dict[str, Entry]) -> dict[str, Entry]:
    """Groups and arrays only, with all the groups above them."""
    nodes = {"": Entry("group")}
    for path, entry in entries.items():
        if entry.kind == "null":
            entry = replace(entry, kind="array", value=Values.of(np.empty(0, entry.value)))
        if entry.kind not in ("group", "array"):
            warn_not_copied(f"{path} is a {entry.kind}, which Zarr does not have")
            continue
        parts = path[1:].split("/") if path != "/" else []
        for count, part in enumerate(parts):
            if not is_name(part) or not part.strip(".") or part.startswith(DRAFT) or part == V3:
                raise BadValueError(f"{file}: Zarr does not allow the name {part!r:.60}, in {path!r:.200}.")
            nodes.setdefault("/".join(parts[:count]), Entry("group"))
        nodes[path[1:]] = entry
    return nodes


def _leave_out_shared(target: Target, entries: dict[str, Entry]) -> None:
    """Coordinates that came along with an array, and are there already."""
    for node, entry in list(entries.items()):
        if entry.is_shared and (old := target.document(node)) is not None:
            units = attributes.as_json(entry, None, node).get("units")
            is_alike = old.get("node_type") == "array" and old.get("attributes", {}).get("units") == units
            if not (
                is_alike and sources.are_equal(entry.value, sources.whole(open_root(target.path).find(node).describe()))
            ):
                raise NameExistsError(
                    f"{target.path}: /{node} exists with other values than the coordinate of that name. Write into "
                    'another group, rename the coordinate, or replace the group with overwrite="all".'
                )
            del entries[node]


def _write_array(target: Target, node: str, entry: Entry, layout: Layout) -> Document:
    keys = target.begin_array(node)
    start = f"{node}/{first_of_key(keys, len(layout.shape))}"

    def put(place: Shape, data: Any) -> None:
        target.put(start + keys[1].join(map(str, place)), data)

    write_chunks(entry.value, layout, put, target.scratch, f"{target.path}: /{node}")
    return layout.document(keys) | {"dimension_names": complete_dims(entry.dims, layout.shape)}


class _Decision:
    """Which of the store's nodes are merged into and which are replaced, by the rules of HDF5's `write`."""

    def __init__(
        self, target: Target, entries: dict[str, Entry], notes: dict[str, Document], top: str, overwrite: bool | str
    ) -> None:
        self._target, self._entries, self._notes = target, entries, notes
        self._old: dict[str, Document] = {}  # the groups that stay
        self._replaced: list[str] = []
        self._dropped: dict[str, list[str]] = {}  # attributes that go with their arrays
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
            if overwrite != "all":
                self._dropped[label] = sorted(
                    old.get("attributes", {}).keys() - {*self._notes[node], checkpoint.TYPE, checkpoint.KEY, ASIDE}
                )
        else:
            self._replaced += self._members()

    def _members(self) -> list[str]:
        return [name for name in self._target.store.folders("") if self._target.document(name) is not None]

    def outcome(self, arrays: dict[str, Document]) -> Outcome:
        outcome = Outcome({}, self._replaced, [*self._old] or [""], is_new_store="" not in self._old)
        for node in self._entries:
            old = self._old.get(node, {})
            if not old or self._notes[node]:
                document = arrays.get(node) or EMPTY_GROUP | without_summary(old)
                notes = attributes.merged(old.get("attributes", {}), self._notes[node])
                outcome.documents[node] = document | {"attributes": notes}
        for label, names in self._dropped.items():
            if names:
                warnings.warn(
                    f"{label} was replaced without its attributes {names}. Pass attrs= to keep them.", stacklevel=5
                )
        return outcome

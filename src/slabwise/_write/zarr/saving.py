"""`save` for Zarr: all is checked, then the chunks are written, and the documents come last.

What a plain save to a folder does not need is imported where it is used.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, cast

import numpy as np

from slabwise._base.cached import cached_property
from slabwise._base.errors import BadValueError, FileInTheWayError, NameExistsError
from slabwise._base.shapes import Shape
from slabwise._conventions.variables import Variable
from slabwise._formats import checkpoint
from slabwise._formats.node import Node
from slabwise._formats.zarr.attributes import ORDER
from slabwise._formats.zarr.hierarchy import DRAFT, is_name, joined
from slabwise._stores.source import Source
from slabwise._write.errors import explained
from slabwise._write.tree.entries import Entry, request_for
from slabwise._write.tree.flattening import flatten
from slabwise._write.tree.merging import Destination, merge
from slabwise._write.tree.omissions import leave_out
from slabwise._write.values.array import Values
from slabwise._write.values.sinks import in_one_graph, pour, showing_progress
from slabwise._write.values.storage import StorageRequest, checked_overwrite
from slabwise._write.zarr import attributes
from slabwise._write.zarr.chunks import ChunkSink
from slabwise._write.zarr.codecs import Codecs
from slabwise._write.zarr.documents import (
    NAMES,
    Document,
    attributes_of,
    chunk_name,
    dims_of,
    empty_group,
    with_dims,
    without_summary,
)
from slabwise._write.zarr.folder import FolderTarget
from slabwise._write.zarr.layout import Layout
from slabwise._write.zarr.store import WritableStore
from slabwise._write.zarr.target import Outcome, Target, whole_store
from slabwise._write.zarr.updates import ShardUpdate

_MOST_NEIGHBOURS = 32


def save(
    source: Source, path: str, value: Any, requested: StorageRequest, *, overwrite: Any, **description: Any
) -> None:
    store, inside = whole_store(source)
    top, overwrite = joined(inside, path[1:]), checked_overwrite(overwrite)
    save_entries(store, top, flatten(store.path, f"/{top}", value, **description), requested, overwrite)


def target_in(store: WritableStore) -> Target:
    if not store.source.is_remote:
        return FolderTarget(store)
    from slabwise._write.zarr.bucket import BucketTarget

    return BucketTarget(store)


def _pour_all(arrays: dict[str, NewArray]) -> None:
    with in_one_graph():
        for array in arrays.values():
            if array.values.size and not array.values.is_unwritten:
                pour(array.values, array.sink(array.values))


def save_entries(
    store: WritableStore,
    top: str,
    given: dict[str, Entry],
    requested: StorageRequest,
    overwrite: bool | str = False,
    *,
    write: Callable[[dict[str, NewArray]], None] = _pour_all,
    has_lock: bool = False,
    stale: Sequence[str] = (),
) -> None:
    """Save flattened entries at the node `top`.

    `write` stores the arrays' chunks. `has_lock` says that the caller holds a group's lock. The `stale` nodes are
    deleted in the same commit.
    """
    file, given = store.path, storable(given)
    nodes_of(file, given, NAMES[3])  # it checks the names, before the store is touched
    with explained(file), target_in(store) as target:
        if not has_lock and store.may_be_appending():
            from slabwise._write.zarr import shapes

            shapes.finish_interrupted(store)
        entries = nodes_of(file, merge(given, f"/{top}", ZarrDestination(target), overwrite), NAMES[store.version])
        arrays, notes = {}, {}
        for node, entry in entries.items():
            if entry.kind == "array":
                arrays[node] = NewArray(target, node, entry, request_for(entry, requested, is_top=node == top))
            notes[node] = arrays[node].notes if node in arrays else attributes.as_json(entry, None, f"{file}: /{node}")
        make_plan = partial(SavePlan, target, entries, notes, top, overwrite)
        make_plan()  # raises for a name that is taken, before any chunk is written
        for array in arrays.values():
            array.begin()
        with showing_progress(f"{file}: /{top}", (array.values for array in arrays.values())):
            write(arrays)
        target.wait()
        with store.exclusive():  # plan again, since another save may have committed meanwhile
            outcome = make_plan().outcome({node: array.document for node, array in arrays.items()})
            outcome.replaced += stale
            target.commit(outcome)


class NewArray:
    def __init__(self, target: Target, node: str, entry: Entry, requested: StorageRequest) -> None:
        self._target, self._node, self._dims, self._label = target, node, entry.dims, f"{target.path}: /{node}"
        self.values: Values = entry.value
        self._layout = layout = Layout.choose(entry, requested, self._label, target.version)
        if target.version == 3:
            self.notes = attributes.as_json(entry, layout.fill.dtype, self._label)
            return
        self._mask = mask = attributes.mask_of(entry.attrs, layout.fill.dtype)  # it becomes the fill value
        has_fill = self.values.is_unwritten and entry.unwritten is not None
        if has_fill and mask is not None and mask.tobytes() != layout.fill.tobytes():
            raise BadValueError(f"{self._label}: in Zarr 2, fill_value and _FillValue are one, so they cannot differ.")
        self.notes = attributes.of_version_2(entry, layout.shape, self._label, has_mask=mask is not None)

    def begin(self) -> None:
        layout = self._layout
        self._keys = self._target.begin_array(self._node, len(layout.shape))
        if self._target.version == 2:
            self.document = layout.document_of_version_2(self._keys[1], self._mask)
        else:
            self.document = with_dims(layout.document(self._keys), self._dims)

    def sink(self, values: Values) -> ChunkSink:
        target, codecs, shape = self._target, Codecs(self.document, self._label), values.shape

        def put(place: Shape, content: Any) -> None:
            if (data := content.whole(codecs) if isinstance(content, ShardUpdate) else content) is not None:
                target.put(chunk_name(self._node, self._keys, place), data)

        sink = ChunkSink(values, codecs, list(map(range, shape)), shape, put, target.scratch)
        if values.dask is not None:
            from slabwise._write.zarr.arrays import ZarrArray

            store, folder = target.for_workers()
            array = ZarrArray(store, joined(folder, self._node), self.document, self._label, is_new=True)
            sink.workers = array.on_workers(list(map(range, shape)), shape, target.note_written)
        return sink


def storable(entries: dict[str, Entry]) -> dict[str, Entry]:
    """The entries that Zarr has. A group whose order matters lists its members."""
    kept: dict[str, Entry] = {}
    orders: dict[str, list[str]] = {}
    for path, entry in entries.items():
        parent, name = posixpath.split(path)
        if parent in orders:
            orders[parent].append(name)
        if entry.kind == "group" and checkpoint.stated_kind(entry.attrs.get(checkpoint.TYPE)) in checkpoint.ORDERED:
            entry = replace(entry, attrs=entry.attrs | {ORDER: orders.setdefault(path, [])})
        if entry.kind == "null":
            entry = replace(entry, kind="array", value=Values.of(np.empty(0, entry.value)))
        if entry.kind in ("group", "array"):
            kept[path] = entry
        else:
            leave_out(f"{path} is a {entry.kind}, which Zarr does not have")
    return kept


def nodes_of(file: str, entries: dict[str, Entry], reserved: Container[str]) -> dict[str, Entry]:
    """The entries by node, with all the groups above them. Raises for a name that Zarr does not allow."""
    nodes = {"": Entry("group")}
    for path, entry in entries.items():
        parts = path[1:].split("/") if path != "/" else []
        for count, part in enumerate(parts):
            if not is_name(part) or not part.strip(".") or part.startswith(DRAFT) or part in reserved:
                raise BadValueError(f"{file}: Zarr does not allow the name {part!r:.60}, in {path!r:.200}.")
            nodes.setdefault("/".join(parts[:count]), Entry("group"))
        nodes[path[1:]] = entry
    return nodes


class ZarrDestination(Destination):
    is_unlimited = True

    def __init__(self, target: Target) -> None:
        self._target, self.path = target, target.path

    @cached_property
    def _root(self) -> Any:
        return self._target.reader()

    def find(self, path: str, *, if_attributed: bool = False) -> Variable | None:
        return None if self._target.document(path[1:]) is None else Variable(self._root, path, self._root.find(path))

    def length_of(self, group: str, dim: str) -> int | None:
        """Zarr does not store dimensions, so take the length from a neighbouring array."""
        for name in islice(self._target.objects.folders(group[1:]), _MOST_NEIGHBOURS):
            document = self._target.document(joined(group[1:], name)) or {}
            if dim in (names := dims_of(document)):
                return int(document["shape"][names.index(dim)])
        return None


class SavePlan:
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
                self._plan_existing(node, entry, old, is_above=is_above, is_top=node == top, overwrite=overwrite)

    def _plan_existing(
        self, node: str, entry: Entry, old: Document, *, is_above: bool, is_top: bool, overwrite: Any
    ) -> None:
        label, is_group = f"{self._target.path}: /{node}", old.get("node_type") == "group"
        marker = checkpoint.kind_of(attributes_of(old).get(checkpoint.TYPE), label)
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
        if any(target.document(name) is None for name in target.objects.folders("")) and target.document(""):
            return list(cast(Node, target.reader()).names())  # includes implicit groups, such as an OME plate's rows
        return [name for name in target.objects.folders("") if target.document(name) is not None]

    def outcome(self, arrays: dict[str, Document]) -> Outcome:
        outcome = Outcome({}, self._replaced, [*self._old] or [""], is_new_store="" not in self._old)
        for node in self._entries:
            old = self._old.get(node, {})
            if not old or self._notes[node]:
                document = arrays.get(node) or empty_group(self._target.version) | without_summary(old)
                notes = attributes.merged(attributes_of(old), self._notes[node])
                outcome.documents[node] = document | {"attributes": notes}
        return outcome

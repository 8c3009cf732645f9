"""The Handle of a Zarr store that is open for writing. Nothing is buffered: each call is stored when it returns."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from slabwise._base.errors import BadTypeError, BadValueError, FileInTheWayError, NameExistsError, NoSuchNameError
from slabwise._base.shapes import Shape, check_broadcast
from slabwise._formats.info import ArrayInfo
from slabwise._formats.node import is_within
from slabwise._formats.zarr.attributes import MASK, TYPE_NOTES
from slabwise._formats.zarr.hierarchy import is_name, joined
from slabwise._formats.zarr.metadata import APPENDING, SUMMARY, V3, Metadata
from slabwise._stores import durable
from slabwise._stores.source import Source
from slabwise._write.errors import explained
from slabwise._write.handle import Select, WritingHandle
from slabwise._write.tree.appending import first_rows, planned_rows, wanted_shape
from slabwise._write.tree.entries import Entry, checked_fill, unwritten_entry
from slabwise._write.tree.flattening import flatten
from slabwise._write.tree.reconciling import reconciled
from slabwise._write.tree.steps import Steps
from slabwise._write.values.array import Values
from slabwise._write.values.broadcasting import ascending, broadcast, by_indexer, field_values
from slabwise._write.values.fits import check_values
from slabwise._write.values.overlap import TemporaryCopies
from slabwise._write.values.sinks import in_one_graph, showing_progress
from slabwise._write.values.storage import StorageRequest, checked_overwrite
from slabwise._write.zarr import attributes, shapes, summaries
from slabwise._write.zarr.arrays import ZarrArray, writing
from slabwise._write.zarr.chunks import as_chunks_hold
from slabwise._write.zarr.codecs import Codecs
from slabwise._write.zarr.documents import (
    NAMES,
    Document,
    as_text,
    attributes_of,
    empty_group,
    is_array,
    summary_of,
    without_summary,
)
from slabwise._write.zarr.points import patches_for
from slabwise._write.zarr.saving import nodes_of, save_entries, target_in
from slabwise._write.zarr.store import UNCHANGED
from slabwise._write.zarr.target import Outcome, whole_store


@dataclass
class _State:
    ended: str | None = None
    is_in_block: bool = False


class ZarrHandle(WritingHandle):
    writer: _State
    has_shards = True

    def __init__(self, source: Source, mode: str) -> None:
        super().__init__(source, lazily=True)
        self._store, self._top = whole_store(source)
        self.writer = _State()
        with explained(self._store.path):
            own = self._store.document(self._top)
            is_made = own is None and self._make()
            if mode == "x" and not is_made:
                raise FileInTheWayError(f"Cannot write {source}: it exists, and the mode is 'x'.")
            if mode == "w" and not is_made:
                save_entries(self._store, self._top, {f"/{self._top}": Entry("group")}, StorageRequest(), "all")
            shapes.finish_interrupted(self._store)
        self._is_array = mode != "w" and is_array(own)  # it is then called "data"

    def _make(self) -> bool:
        """Create the store or the group. Returns False if another process was first."""
        store, group = self._store, empty_group(3)
        if self._top:
            save_entries(store, self._top, {f"/{self._top}": Entry("group")}, StorageRequest())
            return True
        found: list[bool] = []

        def if_missing(old: object) -> list[Any]:
            found.append(old is not None)
            return UNCHANGED if found[-1] else [as_text(group | {SUMMARY: summary_of(group, {})})]

        with target_in(store), store.exclusive():  # it refuses a folder of other files
            store.update(V3, if_missing)
            store.sync()
        return not found[-1]

    def close(self) -> None:
        super().close()
        self.writer.ended = "is closed"

    def commit(self) -> None:
        pass

    def forget(self) -> None:
        if self._root is not None and isinstance(self._root.file, Metadata):
            self._root.file.supersede()
        super().forget()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            with explained(self._store.path):
                yield
        finally:
            if self.source.is_remote:  # a reader of local files notices by itself
                self.forget()

    def _node(self, path: str) -> str:
        if self._is_array and path != "/data":
            raise BadValueError(f"{self.source} is a single array, which is called 'data', so it has no {path!r}.")
        if path != "/" and not all(map(is_name, path[1:].split("/"))):
            raise BadValueError(f"{self.source}: Zarr does not allow the name {path!r:.200}.")
        return self._top if self._is_array else joined(self._top, path[1:])

    def _label(self, node: str) -> str:
        return f"{self._store.path}: /{node}"

    def _document(self, path: str) -> Document:
        if (document := self._store.document(self._node(path))) is None:
            self.forget()
            self.root().find(path)  # raises, with the nearest names
            raise NoSuchNameError(f"{self.source}: {path} has no metadata of its own, so it cannot be changed.")
        return document

    def _array(self, path: str) -> ZarrArray:
        return ZarrArray(self._store, node := self._node(path), self._document(path), self._label(node))

    def _locked(self, *nodes: str) -> Any:
        return shapes.locked(self._store, map(posixpath.dirname, nodes), f"{self._label(nodes[0])}: changing its shape")

    def _save(self, node: str, value: Any, requested: StorageRequest, **description: Any) -> None:
        """Save a value while the lock of its group is held."""
        entries = flatten(self._store.path, f"/{node}", value, **description)
        save_entries(self._store, node, entries, requested, has_lock=True)

    def write(self, path: str, value: Any, requested: StorageRequest, **options: Any) -> None:
        if options.pop("virtual", None) is not None:
            raise BadValueError(f"{self.source}: only an HDF5 file or a .json reference set can point to other files.")
        node, overwrite = self._node(path), checked_overwrite(options.pop("overwrite", False))
        with self._changing():
            save_entries(
                self._store, node, flatten(self._store.path, f"/{node}", value, **options), requested, overwrite
            )

    def create(self, path: str, shape: Shape, dtype: np.dtype[Any], requested: StorageRequest, **options: Any) -> None:
        label = self._label(self._node(path))
        entry = unwritten_entry(shape, dtype, options["attrs"], options["dims"], label)
        entry.unwritten = checked_fill(options["fill_value"], entry.value.dtype, label)
        self.write(path, entry, requested)

    def assign(self, path: str, select: Select, value: Any, fields: str | list[str] | None) -> None:
        with self._changing():
            shapes.finish_interrupted(self._store)  # or the array might state an older shape than readers see
            self._assign(array := self._array(path), select, value, fields)
            array.current()

    def _assign(self, array: ZarrArray, select: Select, value: Any, fields: str | list[str] | None) -> None:
        label, names = array.label, [fields] if isinstance(fields, str) else fields
        selection = select(array.shape, label)
        dtype = np.dtype([(name, array.dtype[name]) for name in names]) if names else array.dtype
        if fields:
            values = field_values(value, dtype, fields, selection.shape, label)
            check_values(values, dtype, label)
        else:
            values = reconciled(array, value, label, selection)[0]
        check_broadcast(values.shape, selection.shape, label)
        is_box = selection.is_ranges and len(selection.axes) == len(selection.shape) and not names
        copies = TemporaryCopies(self._store.scratch, partial(self._holds, array.node), without_commit=True)
        with copies as copied_if_own, writing(self._store) as writes:
            values = copied_if_own(values) if is_box and selection.size else values
            values = values if names else array.checked(values, label)
            if selection.size and is_box:
                array.pour(broadcast(values, selection), ascending(selection.ranges), writes)
            elif selection.size:
                block = by_indexer(as_chunks_hold(values.everything(), dtype, label), selection)
                array.patch(patches_for(selection, block, array.codecs.chunks, names), writes)

    def _holds(self, node: str, info: ArrayInfo) -> bool:
        """Whether values may come from that array. A URL, a store object or a reference set may lead anywhere."""
        file, folder = info.file, self._store.source.local_path
        if isinstance(file, Metadata) and not file.is_direct:
            return True
        if folder is None:
            return file.is_remote and not file.is_stored
        own = os.path.realpath(os.path.join(folder, node))
        if isinstance(file, Metadata):
            return own in {os.path.realpath(file.path + name) for name in ("", info.name)}
        above = (durable.identity_at(str(each)) for each in (Path(own), *Path(own).parents))
        return not file.is_stored and (file.is_remote or any(each and file.draws_on(each) for each in above))

    def append(self, path: str, rows: Any, requested: StorageRequest, **options: Any) -> None:
        store, node = self._store, self._node(path)
        with self._changing(), self._locked(node) as check:
            if store.document(node) is None:
                first = first_rows(store.path, f"/{node}", rows, store.reader, lambda _: True, **options)
                self._save(node, first, requested, attrs=options["attrs"], dims=options["dims"])
                return
            array = self._array(path)
            values, notes = planned_rows(array, rows, array.label, **options)
            annotate = self._annotation(array.node, array.document, notes) if notes else None
            (length, *rest), count = array.shape, values.shape[0]
            ranges = [range(length, length + count), *map(range, rest)]
            if annotate and not length:  # first, so that no reader sees rows without their units or packing
                self._edit(node, annotate)
            self._grow({array: (values, ranges)} if count else {}, check)
            if annotate and length:
                self._edit(node, annotate)

    def append_steps(self, path: str, value: Any, dim: str, requested: StorageRequest, **options: Any) -> None:
        store, node = self._store, self._node(path)
        steps = Steps(store.path, "/data" if self._is_array and not node else f"/{node}", value, dim, **options)
        with self._changing():
            groups = [group[1:] for group in steps.groups(store.reader)]
            with shapes.locked(store, groups, f"{self._label(node)}: appending") as check:
                if (planned := steps.planned(store.reader())) is None:
                    self._save(node, steps.first(), requested)
                    return
                nodes = [each.path[1:] if node or not self._is_array else "" for each in planned]
                growing = {}
                for each, own, document in zip(planned, nodes, store.each(store.document, nodes), strict=True):
                    array = ZarrArray(store, own, document or {}, each.label)
                    if array.shape != each.before:
                        raise array.replaced()
                    growing[array] = array.checked(each.rows, each.label), each.ranges
                self._grow(growing, check)

    def _grow(self, growing: dict[ZarrArray, tuple[Values, list[range]]], check: Callable[[], None]) -> None:
        """The new chunks lie outside the shapes, so nobody sees them until those change."""
        after = {array: tuple(span.stop for span in ranges) for array, (_, ranges) in growing.items()}
        progress = showing_progress(self._label(self._top), (values for values, _ in growing.values()))
        with progress, writing(self._store) as writes:
            with in_one_graph():
                for array, (values, ranges) in growing.items():
                    array.check = check
                    array.pour(values, ranges, writes, after[array])
            if changed := {array: shape for array, shape in after.items() if shape != array.shape}:
                shapes.commit(self._store, changed, check, writes)

    def resize(self, path: str, size: Any, axis: Any) -> None:
        with self._changing(), self._locked(self._node(path)) as check:
            array = self._array(path)
            array.check = check
            if (wanted := wanted_shape(array.shape, array.dtype, size, axis, array.label)) == array.shape:
                return
            kept = tuple(map(min, array.shape, wanted))
            with writing(self._store) as writes:
                array.clear(kept, wanted, writes)  # another program, or a failed append, may have left values there
                shapes.commit(self._store, {array: wanted}, check, writes)
                array.clear(kept, array.shape, writes)  # other programs grow arrays without clearing them

    def set_attributes(self, path: str, attrs: dict[str, Any]) -> None:
        with self._changing():
            self._edit(node := self._node(path), self._annotation(node, self._document(path), attrs))

    def delete_attribute(self, path: str, name: str) -> None:
        with self._changing():
            self._edit(node := self._node(path), self._annotation(node, self._document(path), {}, name))

    def _annotation(
        self, node: str, document: Document, attrs: dict[str, Any], without: str | None = None
    ) -> Callable[[Document], Document]:
        label, is_latest = self._label(node), self._store.version == 3
        if MASK in (*attrs, without) and not is_latest and document.get("fill_value") is not None:
            raise BadValueError(f"{label}: in Zarr 2, {MASK} is the array's fill value, which cannot be changed.")
        if reserved := {TYPE_NOTES, APPENDING}.intersection(attrs):
            raise BadValueError(f"{label}: the attribute {reserved.pop()!r} is slabwise's own. Choose another name.")
        dtype = Codecs(document, label).dtype if is_latest and is_array(document) and MASK in attrs else None
        new = attributes.as_json(Entry("group", attrs=attrs), dtype, label)
        return lambda now: now | {"attributes": attributes.merged(attributes_of(now), new, without)}

    def _edit(self, node: str, change: Callable[[Document], Document]) -> None:
        groups = shapes.groups_above(node)
        if self._store.version == 2 and not is_array(self._store.document(node)):
            groups.append(node)  # a .zmetadata covers its own group too
        with self._summarised(groups):
            self._store.edit(node, change)

    @contextmanager
    def _summarised(self, groups: list[str]) -> Iterator[None]:
        """Around a change below these groups, to keep their consolidated metadata true."""
        store = self._store

        def replace(group: str, document: Document) -> None:
            summary = {SUMMARY: document[SUMMARY]} if SUMMARY in document else {}
            store.edit(group, lambda now: without_summary(now) | summary)
            store.sync()

        with store.exclusive(), summaries.renewed(store, Outcome(groups=groups), replace):
            yield
            store.sync()

    def link(self, path: str, target: str, file: Any, **options: Any) -> None:
        raise BadTypeError(f"{self._label(self._node(path))}: Zarr has no links. Make a copy instead.")

    def _member(self, path: str, verb: str) -> str:
        """The node for a path that is about to be moved or deleted."""
        if path == "/" or self._is_array:
            raise BadValueError(f"{self.source}: the root cannot be {verb}.")
        self.forget()
        self.root().find(path)
        shapes.finish_interrupted(self._store)
        return self._node(path)

    def move(self, path: str, new_path: str) -> None:
        store = self._store
        with self._changing():
            if (old := self._member(path, "moved")) == (new := self._node(new_path)):
                return
            if is_within(new_path, path):
                raise BadValueError(f"{self._label(old)} cannot be moved into itself, as {new_path}.")
            nodes_of(store.path, {f"/{new}": Entry("group")}, NAMES[store.version])
            self._check_free(new)
            self._save(posixpath.dirname(new), {}, StorageRequest())
            with self._summarised(sorted({*shapes.groups_above(old), *shapes.groups_above(new)})):
                self._check_free(new)
                store.move(old, new)

    def _check_free(self, node: str) -> None:
        folder = self._store.source.local_path
        if os.path.lexists(os.path.join(folder, node)) if folder else self._store.names(node):
            raise NameExistsError(f"{self._label(node)} exists. Choose another name, or `del` it first.")

    def delete(self, path: str) -> None:
        with self._changing():
            node = self._member(path, "deleted")
            with target_in(self._store) as target, self._store.exclusive():
                target.commit(Outcome(replaced=[node], groups=shapes.groups_above(node)))

"""Giving arrays new shapes, all or none of them. docs/zarr.md describes what is stored meanwhile.

Each array has its own document, so the groups above them first record the new shapes. That is the commit point:
slabwise reads the record, other libraries read the summary stored with it, and after a crash the next writer finishes.
"""

from __future__ import annotations

import hashlib
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeAlias

from slabwise._base.shapes import Shape
from slabwise._formats.zarr.hierarchy import DRAFT, is_name
from slabwise._formats.zarr.metadata import APPENDING, SUMMARY, new_shapes_in
from slabwise._write.zarr.arrays import ZarrArray, writing
from slabwise._write.zarr.documents import Document, attributes_of, is_array, reshaped, with_members
from slabwise._write.zarr.store import T, WritableStore, Writes

Changes: TypeAlias = dict[str, list[list[int]]]  # by node, its old shape and its new one


def groups_above(node: str) -> list[str]:
    """From the root down."""
    parts = node.split("/") if node else []
    return ["/".join(parts[:count]) for count in range(len(parts))]


@contextmanager
def locked(store: WritableStore, groups: Iterable[str], action: str) -> Iterator[Callable[[], None]]:
    """Lock these groups' shapes, and finish an interrupted append. Yields a check that the locks still hold."""

    def check() -> None:
        for each in checks:
            each()

    groups = sorted(set(groups))
    with ExitStack() as stack:
        digests = (hashlib.sha256(group.encode(errors="surrogatepass")).hexdigest()[:16] for group in groups)
        checks = [stack.enter_context(store.lock(f"{DRAFT}lock-{digest}", action)) for digest in digests]
        if left := {node: pair for node, pair in _announced(store).items() if posixpath.dirname(node) in groups}:
            with store.exclusive(), writing(store) as writes:
                _apply(store, left, {node: store.document(node) for node in left}, writes)
        yield check


def finish_interrupted(store: WritableStore) -> None:
    if changes := _announced(store):
        with locked(store, map(posixpath.dirname, changes), f"{store.path}: finishing an interrupted append"):
            pass


def _announced(store: WritableStore) -> Changes:
    if not store.may_be_appending():
        return {}
    root = store.document("")
    changes = {} if root is None or is_array(root) else new_shapes_in(attributes_of(root))
    return {node: pair for node, pair in changes.items() if all(map(is_name, node.split("/")))}


def commit(store: WritableStore, shapes: dict[ZarrArray, Shape], check: Callable[[], None], writes: Writes) -> None:
    """Publish the new shapes, once all of `writes` is durable. The caller is inside `locked`."""
    writes.wait()
    store.sync()
    with store.exclusive():
        documents = dict(zip((array.node for array in shapes), store.each(ZarrArray.current, shapes), strict=True))
        for array in shapes:
            if documents[array.node]["shape"] != array.document["shape"]:  # resized by a program that ignores our lock
                raise array.replaced()
        check()
        _apply(
            store, {array.node: [list(array.shape), list(shape)] for array, shape in shapes.items()}, documents, writes
        )


def _apply(store: WritableStore, changes: Changes, documents: Mapping[str, Document | None], writes: Writes) -> None:
    def changed(node: str, document: Document) -> Document:
        old, new = changes[node]
        return reshaped(document, tuple(new)) if is_array(document) and document.get("shape") == old else document

    def with_record(group: str, members: dict[str, Document], is_done: bool, document: Document) -> Document:
        attributes = attributes_of(document)
        own = _below(group, changes)
        shapes = {path: pair for path, pair in new_shapes_in(attributes).items() if path not in own} | (
            {} if is_done else own
        )
        attributes = {name: value for name, value in attributes.items() if name != APPENDING}
        attributes |= {APPENDING: {"version": 1, "shapes": shapes}} if shapes else {}
        return with_members(document | {"attributes": attributes}, _below(group, members))

    members = {node: changed(node, document) for node, document in documents.items() if document and is_array(document)}
    groups = []
    for group in sorted({group for node in changes for group in groups_above(node)}):
        if not (document := store.document(group)) or is_array(document):
            continue
        if document.get(SUMMARY) or APPENDING in attributes_of(document) or len(_below(group, changes)) > 1:
            groups.append(group)
    if groups and "" not in groups:
        groups.insert(0, "")  # the next writer looks only at the root
    for group in groups:
        store.edit(group, partial(with_record, group, members, False))
        store.sync()
    try:
        for node in list(members)[1:]:
            writes.start(0, store.edit, node, partial(changed, node))
        for node in list(members)[:1]:  # on this thread, so that a single array starts none
            store.edit(node, partial(changed, node))
        writes.wait()
    except BaseException:
        writes.close()  # before the locks are given up
        raise
    store.sync()
    for group in reversed(groups):
        store.edit(group, partial(with_record, group, members, True))


def _below(group: str, by_node: dict[str, T]) -> dict[str, T]:
    start = f"{group}/" if group else ""
    return {node.removeprefix(start): value for node, value in by_node.items() if node.startswith(start)}

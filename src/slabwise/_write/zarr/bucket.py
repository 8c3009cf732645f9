"""Saving into an object store, which has no rename.

An array is its document, so that comes last. One that replaces another names its chunks in another way, as the
specification allows, so the old one stays whole until then.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from slabwise._base.errors import Error
from slabwise._formats.zarr.hierarchy import joined
from slabwise._formats.zarr.metadata import V3, chunk_keys
from slabwise._stores.durable import remove_tree
from slabwise._stores.remote.object_store import ObjectStore
from slabwise._stores.remote.requests import persist
from slabwise._stores.snapshot import Damage
from slabwise._stores.source import RemotePath
from slabwise._write.zarr import summaries
from slabwise._write.zarr.layout import Document
from slabwise._write.zarr.target import USUAL_KEYS, Outcome, T, Target, as_text, bytes_held

_OTHER_KEYS = (("default", "."), ("v2", "."))
_NAMES = {USUAL_KEYS: r"c(/[0-9]+)*", _OTHER_KEYS[0]: r"c(\.[0-9]+)*", _OTHER_KEYS[1]: r"[0-9]+(\.[0-9]+)*"}
_OURS = re.compile(rf"(.*/)?({_NAMES[USUAL_KEYS]}|{re.escape(V3)})")  # what an interrupted first save leaves
_ALL_LEVELS = 2


class BucketTarget(Target):
    source: RemotePath
    _writers = 16

    def _prepare(self) -> None:
        self._written: list[str] = []  # chunks, until a document may lead to them
        if self.document("") is None and not all(map(_OURS.fullmatch, self._below(""))):
            raise self.not_zarr("")
        self.scratch = tempfile.mkdtemp(prefix="slabwise-")
        self._stack.callback(remove_tree, self.scratch)
        self._stack.callback(self._take_back)

    def exclusive(self) -> AbstractContextManager[object]:
        return nullcontext()

    def each(self, work: Callable[[str], T], nodes: Iterable[str]) -> Iterable[T]:
        return self._workers.map(work, nodes)

    def _below(self, node: str) -> list[str]:
        return persist(
            self.source.url.below(node), lambda store, key: store.names(key, levels=_ALL_LEVELS), None, "list"
        )

    def begin_array(self, node: str) -> tuple[str, str]:
        old, names, keys = self.document(node), self._below(node), USUAL_KEYS
        if old is None and not all(map(_OURS.fullmatch, names)):
            raise self.not_zarr(node)
        if old is not None:
            taken = USUAL_KEYS  # a group may have a member named "c"
            with suppress(Damage):
                taken = chunk_keys(old) if old.get("node_type") == "array" else taken
            has_one_name = old.get("shape") == [] and taken[0] == "default"  # whatever its separator
            keys = _OTHER_KEYS[has_one_name] if taken == USUAL_KEYS or has_one_name else USUAL_KEYS
        # Chunks of only the fill value are not written, so none of an interrupted save may stand in for them.
        self._delete(joined(node, name) for name in names if re.fullmatch(_NAMES[keys], name))
        return keys

    def put(self, name: str, data: Any) -> None:
        self._written.append(name)
        self._upload(name, data)

    def _upload(self, name: str, data: Any) -> None:
        self._start(bytes_held(data), self._write, name, data)

    def _write(self, name: str, data: Any) -> None:
        self._request(
            name, "write", lambda store, key: store.put(key, data if isinstance(data, Path) else memoryview(data))
        )
        if isinstance(data, Path):
            data.unlink()

    def _request(self, name: str, verb: str, request: Any) -> None:
        def on_object_store(store: object, key: str) -> None:
            assert isinstance(store, ObjectStore)
            request(store, key)

        persist(self.source.url.below(name), on_object_store, None, verb)

    def _delete(self, names: Iterable[str]) -> None:
        for name in names:
            self._start(0, self._request, name, "delete", ObjectStore.delete)
        self.wait()

    def commit(self, outcome: Outcome) -> None:
        self.wait()
        kept = {*self._written, *(joined(node, V3) for node in outcome.documents)}
        old = [
            key for node in outcome.replaced for name in self._below(node) if (key := joined(node, name)) not in kept
        ]
        with summaries.renewed(self, outcome, self._replace):
            self._written = []
            for depth in sorted({_depth(node) for node in outcome.documents}, reverse=True):
                for node, document in outcome.documents.items():
                    if _depth(node) == depth:
                        self._upload(joined(node, V3), as_text(document))
                self.wait()
            for are_documents in (True, False):  # an array must not outlast its chunks
                self._delete(key for key in old if key.endswith(V3) == are_documents)

    def _replace(self, node: str, document: Document) -> None:
        self._write(joined(node, V3), as_text(document))

    def _take_back(self) -> None:
        with suppress(Error):  # the next save of that name removes the rest
            for name in self._written:
                self._request(name, "delete", ObjectStore.delete)


def _depth(node: str) -> int:
    return node.count("/") + bool(node)

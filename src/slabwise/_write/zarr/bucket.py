"""Saving into an object store, which has no rename.

An array exists once its metadata does, so that is uploaded last. One that replaces another uses the other separator in
its chunk names, so the old array stays whole until then.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from slabwise._base.errors import BadValueError, Error
from slabwise._formats.zarr.hierarchy import DRAFT, joined
from slabwise._formats.zarr.metadata import MARKS, V2_ATTRIBUTES, V2_CONSOLIDATED, V3, chunk_keys
from slabwise._stores.durable import remove_tree
from slabwise._stores.snapshot import Damage
from slabwise._write.zarr import summaries
from slabwise._write.zarr.documents import Document, as_text, chunk_pattern, files_of, is_array
from slabwise._write.zarr.remote_store import RemoteStore
from slabwise._write.zarr.target import USUAL_KEYS, USUAL_KEYS_OF_VERSION_2, Outcome, Target, bytes_held

_OTHER_KEYS = (("default", "."), ("v2", "."))
_OURS = {  # what an interrupted first save leaves
    3: re.compile(rf"(.*/)?(c(/[0-9]+)*|{re.escape(V3)}|{DRAFT}.*)"),
    2: re.compile(rf"(.*/)?([0-9]+(\.[0-9]+)*|{re.escape(V2_ATTRIBUTES)}|{DRAFT}.*)"),
}


class BucketTarget(Target):
    store: RemoteStore

    def _prepare(self) -> None:
        self._written: list[str] = []  # chunks to delete if the save fails before its metadata is uploaded
        if self.document("") is None:
            self._check_free("", self.store.names(""))
        self.scratch = tempfile.mkdtemp(prefix="slabwise-")
        self._stack.callback(remove_tree, self.scratch)
        self._stack.callback(self._delete_written)

    def _check_free(self, node: str, names: list[str]) -> None:
        if not all(map(_OURS[self.version].fullmatch, names)):
            raise self.not_zarr(node)

    def begin_array(self, node: str, rank: int) -> tuple[str, str]:
        old, names = self.document(node), self.store.names(node)
        if old is None:
            self._check_free(node, names)
        keys = _keys_unlike(old) if self.version == 3 else self._keys_of_version_2(node, old, rank)
        # Delete what an interrupted save left, which would show through where all-fill chunks are skipped.
        self._delete(joined(node, name) for name in filter(chunk_pattern(keys, rank).fullmatch, names))
        return keys

    def _keys_of_version_2(self, node: str, old: Document | None, rank: int) -> tuple[str, str]:
        if old is None or not is_array(old):
            return USUAL_KEYS_OF_VERSION_2
        if max(rank, len(old.get("shape") or ())) < 2:
            raise BadValueError(
                f"{self.path}: /{node} is a Zarr 2 array with one axis, which an object store cannot replace in one "
                "step. Assign to it, or `del` it first."
            )
        return "v2", "/" if self.store.chunk_keys(node, old)[1] == "." else "."

    def note_written(self, names: list[str]) -> None:
        self._written += names

    def put(self, name: str, data: Any) -> None:
        self._written.append(name)
        self._upload(name, data)

    def _upload(self, name: str, data: Any) -> None:
        self._writes.start(bytes_held(data), self._write, name, data)

    def _write(self, name: str, data: Any) -> None:
        self.store.request(
            name, "write", lambda store, key: store.put(key, data if isinstance(data, Path) else memoryview(data))
        )
        if isinstance(data, Path):
            data.unlink()

    def _delete(self, names: Iterable[str]) -> None:
        for name in names:
            self._writes.start(0, self.store.replace, name, None)
        self.wait()

    def commit(self, outcome: Outcome) -> None:
        self.wait()
        files = {
            joined(node, name): file
            for node, document in outcome.documents.items()
            for name, file in files_of(document).items()
        }
        kept = {*self._written, *files}
        old = [
            key
            for node in outcome.replaced
            for name in self.store.names(node)
            if (key := joined(node, name)) not in kept
        ]
        with summaries.renewed(self.store, outcome, self._replace):
            self._written = []
            for turn in sorted(set(map(_upload_order, files))):
                for name, file in files.items():
                    if _upload_order(name) == turn:
                        self._upload(name, as_text(file))
                self.wait()
            for are_documents in (True, False):  # an array must not outlast its chunks
                self._delete(key for key in old if key.endswith(MARKS) == are_documents)

    def _replace(self, node: str, document: Document) -> None:
        name = V2_CONSOLIDATED if self.version == 2 else V3  # only the summary changes
        file = files_of(document).get(name)
        self.store.replace(joined(node, name), None if file is None else [as_text(file)])

    def _delete_written(self) -> None:
        with suppress(Error):  # the next save of that name removes the rest
            for name in self._written:
                self.store.replace(name, None)


def _keys_unlike(old: Document | None) -> tuple[str, str]:
    """A chunk key encoding whose names cannot collide with those of the old node."""
    if old is None:
        return USUAL_KEYS
    taken = USUAL_KEYS  # a group may have a member named "c"
    with suppress(Damage):
        taken = chunk_keys(old) if is_array(old) else taken
    has_one_name = old.get("shape") == [] and taken[0] == "default"  # whatever its separator
    return _OTHER_KEYS[has_one_name] if taken == USUAL_KEYS or has_one_name else USUAL_KEYS


def _upload_order(name: str) -> tuple[int, bool]:
    """Members come before their groups, and attributes before the file that makes a node."""
    return -name.count("/"), name.endswith(MARKS)

"""Where a save goes. Paths are those of nodes, without a leading slash; the root's is empty."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from slabwise._base.errors import FileInTheWayError, NotPermittedError, ReadOnlyError
from slabwise._formats.node import Node
from slabwise._formats.zarr.hierarchy import is_local_node, joined, named_store
from slabwise._formats.zarr.metadata import V2_GROUP, V3
from slabwise._stores.source import LocalPath, RemotePath, Source
from slabwise._write.zarr.documents import Document
from slabwise._write.zarr.local_store import LocalStore
from slabwise._write.zarr.store import WritableStore, Writes

USUAL_KEYS, USUAL_KEYS_OF_VERSION_2 = ("default", "/"), ("v2", ".")


@dataclass
class Outcome:
    """What a save does to a store."""

    documents: dict[str, Document] = field(default_factory=dict)  # those that change, parents first
    replaced: list[str] = field(default_factory=list)  # nodes that go, with all below them
    groups: list[str] = field(default_factory=list)  # the root and the other groups that stay above the changes
    is_new_store: bool = False  # nothing old stays


def store_at(source: Source) -> WritableStore:
    if not isinstance(source, RemotePath):
        return LocalStore(source)
    from slabwise._write.zarr.remote_store import RemoteStore

    return RemoteStore(source)


def whole_store(source: Source) -> tuple[WritableStore, str]:
    """The outermost store that holds the source, and the path in it. A change affects all summaries above."""
    if isinstance(source, RemotePath) and source.url.is_http:
        raise ReadOnlyError(f"{source} can only be read. Zarr is written to a folder, or to s3://, gs:// or az://.")
    inside = ""
    if not is_local_node(source):
        source, inside = named_store(source) or (source, "")
    place = LocalPath(os.path.realpath(source.local_path)) if source.local_path else source
    with suppress(NotPermittedError):  # credentials may be for one prefix
        for mark in (V3, V2_GROUP):
            while (above := place.parent()) and _has(above, mark) and (mark == V3 or not _has(place, V3)):
                source, place, inside = above, above, joined(place.name, inside)
    return store_at(source), inside


def _has(folder: Source, name: str) -> bool:
    if folder.local_path:
        return os.path.exists(os.path.join(folder.local_path, name))
    return folder.store().head(name, 1) is not None


def bytes_held(data: Any) -> int:
    return 0 if isinstance(data, Path) else len(data)


class Target(ABC):
    """A context manager. Leaving it removes what was written, unless `commit` has completed."""

    scratch: str  # a local folder

    def __init__(self, store: WritableStore) -> None:
        self.store, self.source, self.path, self.objects = store, store.source, store.path, store.objects
        self._writes, self._stack = Writes(store.writers), ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as self._stack:
            self._prepare()
            self._stack.callback(self._writes.close)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *details: Any) -> None:
        self._stack.__exit__(*details)

    @property
    def version(self) -> int:
        return self.store.version

    def document(self, node: str) -> Document | None:
        return self.store.document(node)

    def reader(self) -> Node | None:
        return self.store.reader()

    def not_zarr(self, node: str) -> FileInTheWayError:
        what = f": /{node} has files, but is no part of the store" if node else " has files, but is not a Zarr store"
        return FileInTheWayError(
            f"{self.path}{what}. It is never replaced: remove it yourself, or choose another name."
        )

    def wait(self) -> None:
        self._writes.wait()

    def begin_array(self, node: str, rank: int) -> tuple[str, str]:
        """Prepare for a new array's chunks, and return their key encoding and separator."""
        return USUAL_KEYS if self.version == 3 else USUAL_KEYS_OF_VERSION_2

    def for_workers(self) -> tuple[WritableStore, str]:
        """Where other processes put chunks: a store, and the folder in it that stands for the root."""
        return self.store, ""

    def note_written(self, names: list[str]) -> None:  # noqa: B027
        """Record the objects that those processes have written."""

    @abstractmethod
    def _prepare(self) -> None: ...

    @abstractmethod
    def put(self, name: str, data: Any) -> None:
        """Store bytes, or move in a file from `scratch`. It is done when `wait` returns."""

    @abstractmethod
    def commit(self, outcome: Outcome) -> None: ...

"""Where a save goes. Paths are those of nodes, without a leading slash; the root's is empty."""

from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from slabwise._base import config
from slabwise._base.errors import FileInTheWayError, NotPermittedError
from slabwise._base.threads import Workers
from slabwise._formats.json_text import MOST_JSON_BYTES, check_length, parse_object
from slabwise._formats.zarr.hierarchy import is_local_node, joined, named_store
from slabwise._formats.zarr.metadata import SUMMARY, V3
from slabwise._stores.snapshot import Damage
from slabwise._stores.source import LocalPath, Source
from slabwise._write.zarr.layout import Document

T = TypeVar("T")
USUAL_KEYS = ("default", "/")
EMPTY_GROUP = {"zarr_format": 3, "node_type": "group", "attributes": {}}


@dataclass
class Outcome:
    """What a save does to a store."""

    documents: dict[str, Document] = field(default_factory=dict)  # those that change, parents first
    replaced: list[str] = field(default_factory=list)  # nodes that go, with all below them
    groups: list[str] = field(default_factory=list)  # the root and the other groups that stay above the changes
    is_new_store: bool = False  # nothing old stays


def whole_store(source: Source) -> tuple[Source, str]:
    """The root of the store that the source lies in, and the way from there. A save concerns all groups above it."""
    inside = ""
    if not is_local_node(source):
        source, inside = named_store(source) or (source, "")
    place = LocalPath(os.path.realpath(source.local_path)) if source.local_path else source
    with suppress(NotPermittedError):  # credentials may be for one prefix
        while (above := place.parent()) and _has_document(above):
            source, place, inside = above, above, joined(place.name, inside)
    return source, inside


def _has_document(folder: Source) -> bool:
    if folder.local_path:
        return os.path.exists(os.path.join(folder.local_path, V3))
    return folder.store().head(V3, 1) is not None


def as_text(document: Document) -> bytes:
    return json.dumps(document, indent=None if document.get(SUMMARY) else 2).encode()


def bytes_held(data: Any) -> int:
    return 0 if isinstance(data, Path) else len(data)


class Target(ABC):
    """A context manager. Unless `commit` has ended, leaving it takes away what was written."""

    scratch: str  # a local folder
    _writers: ClassVar[int]  # threads, which mostly wait for a disk or a server

    def __init__(self, source: Source) -> None:
        self.source, self.path, self.store, self._stack = source, source.label, source.store(), ExitStack()
        self._workers = Workers(self._writers, "writer")
        self._running: deque[tuple[Future[None], int]] = deque()
        self._running_bytes = 0

    def __enter__(self) -> Self:
        with ExitStack() as self._stack:
            self._prepare()
            self._stack.callback(self._workers.shutdown)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *details: Any) -> None:
        self._stack.__exit__(*details)

    def document(self, node: str) -> Document | None:
        """As it is in the store now."""
        try:
            return None if (text := self._text(joined(node, V3))) is None else parse_object(text)
        except Damage as damage:
            raise FileInTheWayError(f"{self.path}: {joined(node, V3)} {damage}, so nothing was changed.") from None

    def _text(self, name: str) -> bytes | None:
        if (head := self.store.head(name, MOST_JSON_BYTES)) is None:
            return None
        check_length(head.size)
        return bytes(head.data)

    def each(self, work: Callable[[str], T], nodes: Iterable[str]) -> Iterable[T]:
        """The results in order. Where that saves time, the calls run at once."""
        return map(work, nodes)

    def not_zarr(self, node: str) -> FileInTheWayError:
        what = (
            f"{self.path}: /{node} has files, but is no part of the store"
            if node
            else f"{self.path} has files, but is not a Zarr 3 store"
        )
        return FileInTheWayError(f"{what}. It is never replaced: remove it yourself, or choose another name.")

    def _start(self, size: int, work: Callable[..., None], *arguments: Any) -> None:
        most_bytes, most = config.current().buffer_bytes, 2 * self._writers
        while self._running and (
            self._running[0][0].done() or len(self._running) >= most or self._running_bytes + size > most_bytes
        ):
            self._wait_for_oldest()
        self._running.append((self._workers.submit(work, *arguments), size))
        self._running_bytes += size

    def _wait_for_oldest(self) -> None:
        future, size = self._running.popleft()
        self._running_bytes -= size
        future.result()

    def wait(self) -> None:
        while self._running:
            self._wait_for_oldest()

    @abstractmethod
    def _prepare(self) -> None: ...

    @abstractmethod
    def put(self, name: str, data: Any) -> None:
        """Bytes, or the Path of a file in `scratch`, which is then gone. It is done at the latest by `wait`."""

    @abstractmethod
    def begin_array(self, node: str) -> tuple[str, str]:
        """How its chunks are to be named."""

    @abstractmethod
    def exclusive(self) -> AbstractContextManager[object]:
        """Around the last look at the store and the commit."""

    @abstractmethod
    def commit(self, outcome: Outcome) -> None: ...

"""The interface for writing to a Zarr store. A node is a path without a leading slash; the root is empty."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, ClassVar, Final, TypeAlias, TypeVar

from slabwise._base import config
from slabwise._base.cached import cached_property
from slabwise._base.errors import FileInTheWayError
from slabwise._base.threads import Workers
from slabwise._formats.json_text import MOST_JSON_BYTES, check_length, parse_object
from slabwise._formats.node import Node
from slabwise._formats.zarr.hierarchy import FetchedHierarchy, joined
from slabwise._formats.zarr.metadata import (
    APPENDING,
    V2_ARRAY,
    V2_ATTRIBUTES,
    V2_CONSOLIDATED,
    V2_GROUP,
    V3,
    chunk_keys,
)
from slabwise._formats.zarr.node import root_of
from slabwise._formats.zarr.separators import lacks_separator
from slabwise._stores.snapshot import Damage
from slabwise._stores.source import Source
from slabwise._stores.store import Head, Store
from slabwise._write.zarr.documents import NAMES, Document, as_text, document_of, files_of

T = TypeVar("T")
UNCHANGED: Final[list[Any]] = []
# Takes the old object or None. Returns the pieces of the new one, None to delete it, or UNCHANGED.
Change: TypeAlias = Callable[[Head | None], Iterable[Any] | None]


class Writes:
    """A queue of writes on threads, with a limit on the bytes that are under way."""

    def __init__(self, threads: int) -> None:
        self._workers = Workers(threads, "writer")
        self._most, self._most_bytes = 2 * threads, config.current().buffer_bytes
        self._running: deque[tuple[Future[Any], int]] = deque()
        self._running_bytes = 0

    def start(self, size: int, work: Callable[..., object], *arguments: Any) -> None:
        while self._running and (
            self._running[0][0].done()
            or len(self._running) >= self._most
            or self._running_bytes + size > self._most_bytes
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

    def close(self) -> None:
        """Drop the writes that have not begun, and wait for the others."""
        self._workers.shutdown()


class WritableStore(ABC):
    """Each object changes in one step. Threads may share it, and a pickle of it reaches the same objects."""

    writers: ClassVar[int]  # threads
    objects: Store

    def __init__(self, source: Source) -> None:
        self.source, self.path = source, source.label

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.source,)

    @cached_property
    def version(self) -> int:
        """The store's version of Zarr. A new store gets the latest."""
        return 2 if self.file(V3) is None and (self.file(V2_GROUP) or self.file(V2_ARRAY)) else 3

    def file(self, name: str) -> Document | None:
        return self._parsed(name, self.objects.head(name, MOST_JSON_BYTES))

    def _parsed(self, name: str, head: Head | None) -> Document | None:
        if head is None:
            return None
        try:
            check_length(head.size)
            return parse_object(bytes(head.fetch(0, head.size, None) if len(head.data) < head.size else head.data))
        except Damage as damage:
            raise FileInTheWayError(f"{self.path}: {name} {damage}, so nothing was changed.") from None

    def _files(self, node: str) -> dict[str, Document]:
        def found(*names: str) -> dict[str, Document]:
            return {name: file for name in names if (file := self.file(joined(node, name))) is not None}

        if self.version == 3:
            return found(V3)
        if own := found(V2_ARRAY):
            return own | found(V2_ATTRIBUTES)
        own = found(V2_GROUP)
        return own and own | found(V2_ATTRIBUTES, V2_CONSOLIDATED)

    def document(self, node: str) -> Document | None:
        """The node's metadata as it is in the store now."""
        return document_of(self._files(node))

    def edit(self, node: str, change: Callable[[Document], Document]) -> None:
        """Change an existing node's document without losing another's edit. `change` may be called several times."""

        def changed(name: str, old: Head | None) -> Iterable[Any] | None:
            own = self._parsed(joined(node, name), old)
            files = {each: file for each, file in (others | {name: own}).items() if file is not None}
            new = (document := document_of(files)) and files_of(change(document)).get(name)
            return UNCHANGED if document is None or new is own else None if new is None else [as_text(new)]

        others: dict[str, Any] = {} if self.version == 3 else self._files(node)
        after = files_of(change(document)) if (document := document_of(others)) else {}
        for name in NAMES[self.version]:
            if self.version == 3 or repr(after.get(name)) != repr(others.get(name)):
                self.update(joined(node, name), partial(changed, name))

    def chunk_keys(self, node: str, document: Document) -> tuple[str, str]:
        """How an array names its chunks."""
        if lacks_separator(document) and any(map(str.isdecimal, self.objects.folders(node))):
            return "v2", "/"
        return chunk_keys(document)

    def may_be_appending(self) -> bool:
        """Whether the root may announce new shapes. It searches the bytes, since parsing a summary is slow."""
        head = self.objects.head(NAMES[self.version][0], MOST_JSON_BYTES)
        return head is not None and APPENDING.encode() in bytes(head.data)

    def reader(self) -> Node | None:
        """The root, for a look at the store as it is now."""
        return root_of(FetchedHierarchy(self.path, self.objects))

    def each(self, work: Callable[[Any], T], items: Iterable[Any]) -> Iterable[T]:
        """The results in order. Where that saves time, the calls run at once."""
        return map(work, items)

    def may_have(self, name: str) -> bool:
        """False if the object is absent and that is cheap to find out."""
        return True

    def identity(self, node: str) -> object:
        """A value that changes when the node is replaced, even by one with the same document."""
        return None

    def sync(self) -> None:  # noqa: B027
        """Afterwards, the changes so far survive a power cut."""

    def check_reachable(self) -> None:  # noqa: B027
        """Raise if this process, a worker of a cluster, cannot see the store."""

    @property
    @abstractmethod
    def scratch(self) -> str:
        """A local folder for temporary files."""

    @abstractmethod
    def names(self, node: str) -> list[str]:
        """The relative names of all the objects below the node."""

    @abstractmethod
    def replace(self, name: str, pieces: Iterable[Any] | None) -> None:
        """Store an object from its pieces, or delete it for None."""

    @abstractmethod
    def update(self, name: str, change: Change) -> None:
        """No other writer comes between reading and replacing it, unless `check_updates` raises."""

    @abstractmethod
    def check_updates(self, action: str) -> None:
        """Raise if `update` cannot exclude other writers. `action` starts the message's sentence."""

    @abstractmethod
    def lock(self, name: str, action: str) -> AbstractContextManager[Callable[[], None]]:
        """Wait for the lock. Yields a function that raises if it has been lost."""

    @abstractmethod
    def exclusive(self) -> AbstractContextManager[object]:
        """Exclude other writers of metadata, if the store can do that cheaply."""

    @abstractmethod
    def move(self, node: str, to: str) -> None:
        """Move a node to a free name in a group that exists."""

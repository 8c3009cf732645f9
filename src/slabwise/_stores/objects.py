"""The objects that hold an array's chunks, by number. The core opens local files itself, and asks here for the rest."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from slabwise import _native
from slabwise._base.cached import cached_property
from slabwise._base.shapes import Shape
from slabwise._base.threads import POLL_S, Event
from slabwise._stores.recent import Recent
from slabwise._stores.remote import transfers
from slabwise._stores.snapshot import Damage, Snapshot
from slabwise._stores.store import Checksum, Head, Store

Abandoned: TypeAlias = threading.Event | None  # set once nobody waits for the answer
_KEPT_BYTES, _MOST_KEPT = 2**25, 2**12


class Fetched(NamedTuple):
    data: memoryview | bytes  # less than was asked for only at the object's end
    size: int  # of the whole object
    version: Any = None  # passed to later fetches, which must read the same version


class Objects(ABC):
    is_remote: bool  # a fetch may wait for a round trip, so many are made at once

    @property
    def core(self) -> _native.ListedObjects | _native.Grid | None:
        """The core's description of the objects, by which it opens local ones. None if there is only one."""
        return None

    @abstractmethod
    def fetch(self, number: int, start: int, stop: int, version: Any, abandoned: Abandoned) -> Fetched | None:
        """None where there is no such object. Without a `version`, it is the current one."""

    def open(self, number: int, start: int, stop: int, version: Any, abandoned: Abandoned) -> Fetched | None:
        """The first fetch from an object that is read in parts."""
        return self.fetch(number, start, stop, version, abandoned)

    def name(self, number: int) -> str | None:
        """The object's name for messages, unless the chunk's coordinates imply it."""
        return None

    def confirm(self) -> None:  # noqa: B027
        """Called after a read met absent objects. Raises if the whole array was deleted or replaced."""

    def fetch_all(self, wanted: Sequence[tuple[int, int, int, Any]], opens: bool) -> list[Fetched | None]:
        """The core's one call for bytes, from any of its threads."""

        def fetch(number: int, start: int, stop: int, version: Any, abandoned: Abandoned) -> Fetched | None:
            try:
                return (self.open if opens else self.fetch)(number, start, stop, version, abandoned)
            except Damage as damage:
                damage.object = number
                raise

        return list(transfers.answers([partial(fetch, *each) for each in wanted], is_remote=self.is_remote))


class OneObject(Objects):
    def __init__(self, file: Snapshot, checksum: Checksum | None) -> None:
        self._file, self._checksum, self.is_remote = file, checksum, file.is_remote

    def fetch(self, number: int, start: int, stop: int, version: Any, abandoned: Abandoned) -> Fetched:
        data = self._file.fetch(start, stop, abandoned)
        if self._checksum:
            self._checksum.watch(start, data)
        return Fetched(data, self._file.size)


@dataclass
class _IndexRequest:
    """A request for a shard's index, which concurrent reads share."""

    abandoned: Abandoned
    ended: Event = field(default_factory=Event)
    answer: list[Fetched | None] = field(default_factory=list)


@dataclass(eq=False)
class ObjectGrid(Objects):
    """A grid of objects in a store. Each is one chunk, or a shard: a box of chunks with a table of where they lie.

    The table has an offset and a size for each chunk in C order, as 64-bit little-endian numbers, which are all ones
    for an absent chunk. A CRC-32C may follow. An absent object counts as absent chunks.
    """

    store: Store
    is_remote: bool
    prefix: str  # of each name; the object's coordinates in the grid follow
    separator: str
    grid: Shape
    chunks: Shape  # along each axis of one object
    most_stored_bytes: int  # of a chunk
    table_bytes: int
    is_table_last: bool
    check_array: Callable[[], None]

    @property
    def core(self) -> _native.Grid:
        path = os.fsencode(self.store.local_path(self.prefix) or "")
        return self.chunks, path, self.separator, self.table_bytes, self.is_table_last, self.most_stored_bytes

    def confirm(self) -> None:
        self.check_array()

    def name_in_store(self, number: int) -> str:
        return self.prefix + self.separator.join(map(str, np.unravel_index(number, self.grid) if self.grid else ()))

    def fetch(self, number: int, start: int, stop: int, version: Head | None, abandoned: Abandoned) -> Fetched | None:
        if version is not None:
            return Fetched(version.fetch(start, stop, abandoned), version.size)
        if (head := self.store.head(self.name_in_store(number), max(stop, 1), abandoned)) is None:
            return None
        data = head.data[start:stop] if start >= 0 else head.fetch(max(head.size + start, 0), head.size, abandoned)
        return Fetched(data, head.size, head)

    @cached_property
    def _opened(self) -> Recent[_IndexRequest]:
        return Recent(max(1, min(_KEPT_BYTES // max(2 * self.table_bytes, 1), _MOST_KEPT)))

    def open(self, number: int, start: int, stop: int, version: Any, abandoned: Abandoned) -> Fetched | None:
        """Fetch a shard's index once for all the reads that need it."""
        key = number, os.getpid()  # a forked child must not wait for its parent's threads
        if other := self._opened.get(key):
            while not other.ended.wait(POLL_S):
                if any(each and each.is_set() for each in (other.abandoned, abandoned)):
                    break
            if other.answer:
                return other.answer[0]
        opening = self._opened.put(key, _IndexRequest(abandoned))
        try:
            opening.answer.append(fetched := self.fetch(number, start, stop, None, abandoned))
        finally:
            opening.ended.set()
        if fetched and len(fetched.version.data) > self.table_bytes + 1:
            self._opened.drop(key)  # the store sent the whole shard, which is too large to keep
        return fetched

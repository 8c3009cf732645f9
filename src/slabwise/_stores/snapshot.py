"""One version of a stored object, wherever it lies."""

from __future__ import annotations

import hashlib
import os
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base.cached import cached_property
from slabwise._base.errors import ChangedError, Error, OutOfMemoryError, StorageError, from_os_error

T = TypeVar("T")
Damage = _native.Damage
FAULTS = (Damage, OSError, MemoryError)  # what `Snapshot.explained` takes


def as_sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else text + "."


def digest_of(value: object) -> tuple[int, int]:
    """Two numbers for a stamp or a version, which are the same in every process."""
    return struct.unpack("qq", hashlib.blake2b(ascii(value).encode(), digest_size=16).digest())


def unique_mark() -> tuple[int, int]:
    """Two random numbers, for a stamp that must share no cache entry with any other."""
    return struct.unpack("qq", os.urandom(16))


class Snapshot(ABC):
    """One version of an object. If a read meets another version, it raises or `changed` is true afterwards."""

    path: str  # as messages show it
    size: int
    stamp: list[int]  # two numbers that name the object, its size, and two that tell this version from others
    version: tuple[object, ...]  # like the stamp, but the same on every machine that sees the object
    is_direct = False  # the core reads it in place; otherwise it lists ranges, and Python fetches them
    is_remote = False  # each read waits for a round trip
    is_sequential = False  # going back costs as much as reading from the start
    is_ours = False  # this process holds its lock, as the writer
    is_live = False  # another writer has it open
    is_growing = False  # that writer appends in SWMR mode, so metadata that was read soon goes stale
    is_unfinished = False  # its writer has not closed it, and may have counted rows that it has not written
    stands_alone = False  # it stays valid when the root through which it was found changes
    is_stored = True  # False for the placeholder of a join or a calculation

    @cached_property
    def core(self) -> _native.Snapshot:
        return _native.PythonSnapshot(self.stamp, self)

    @abstractmethod
    def changed(self) -> bool:
        """Whether readers should move on to a newer version."""

    @abstractmethod
    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        """Fill the whole buffer, or raise."""

    def read(self, offset: int, count: int) -> bytes:
        self.check(offset, count)
        self.read_into(offset, memoryview(data := bytearray(count)))
        return bytes(data)

    def fetch(self, start: int, stop: int, abandoned: threading.Event | None = None) -> memoryview:
        """For array data. Unlike `read`, which is for metadata, it neither reads ahead nor caches."""
        self.check(start, stop - start)
        self.read_into(start, data := np.empty(stop - start, np.uint8).data)
        return data

    def expect(self, wanted: Iterable[tuple[int, int]]) -> None:  # noqa: B027
        """A hint that these offsets and sizes are read next. Those outside the object are ignored."""

    def release(self) -> None:  # noqa: B027
        """Free descriptors and buffers. A later read gets them again."""

    def draws_on(self, identity: tuple[int, int]) -> bool:
        """Whether its values come from the local file with this device and inode."""
        return tuple(self.stamp[:2]) == identity

    def check(self, offset: int, count: int) -> None:
        if offset < 0 or count < 0:
            raise Damage("has an impossible address")
        if offset + count > self.size:
            raise Damage(f"ends at byte {offset + count:,}, but the file has {self.size:,}. Was it copied in full?")

    def changed_error(self) -> ChangedError:
        return ChangedError(f"{self.path} changed while it was being read. Read it again once its writer is done.")

    def explained(self, fault: Exception, subject: str) -> Error:
        """One error that names the file, the subject and the cause."""
        if isinstance(fault, Error):
            return fault
        if isinstance(fault, MemoryError):
            return OutOfMemoryError(f"{self.path}: no memory is left to read {subject}.")
        if isinstance(fault, OSError):
            return from_os_error(fault, f"Cannot open {self.path} again, to read {subject}")
        return StorageError(as_sentence(f"{self.path}: {subject} {fault}"))


def unless_changed(files: Collection[Snapshot], read: Callable[..., T], *arguments: Any) -> T:
    """Read, and raise ChangedError if one of the files has changed meanwhile.

    The call may add to `files`. A change outranks the call's own error, since a mix of two versions looks damaged.
    """
    try:
        result = read(*arguments)
    except Error:
        if changed := next((file for file in files if file.changed()), None):
            raise changed.changed_error() from None
        raise
    for file in files:
        if file.changed():
            raise file.changed_error()
    return result

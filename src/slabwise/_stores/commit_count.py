"""How a writer tells readers which commit its locked file holds. docs/journal.md has more."""

from __future__ import annotations

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from slabwise import _native, _system
from slabwise._stores import durable

_FIRST = 2**62  # past the end of any file


class CommitCount(ABC):
    """A sequence lock: the count is even between commits, and starts at a random number.

    If it cannot be published, readers find no count and refuse to read the locked file.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._count = descriptor, _FIRST + 2 * int.from_bytes(os.urandom(7))
        self._start()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Wrap a commit. The count is odd during it, and stays odd after a failure."""
        self._count += 1
        self._advance()
        yield
        self._count += 1
        self._advance()

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def _advance(self) -> None: ...

    @abstractmethod
    def withdraw(self) -> None: ...

    @abstractmethod
    def disown(self) -> None:
        """Let go of it in a forked child, without withdrawing the parent's count."""

    @staticmethod
    @abstractmethod
    def read(descriptor: int) -> int | None:
        """The count of the file's current writer, or None."""


class InRangeLock(CommitCount):
    """The count is the offset of a one-byte lock. Only Linux reports that, and keeps such locks apart from `flock`."""

    def _start(self) -> None:
        self._lock(self._count, 1, hold=True)

    def _advance(self) -> None:
        self._lock(self._count, 1, hold=True)  # the two locks merge, so there is one at every moment
        self._lock(self._count - 1, 1, hold=False)

    def withdraw(self) -> None:
        self._lock(_FIRST, 0, hold=False)

    def disown(self) -> None:
        pass

    def _lock(self, start: int, length: int, *, hold: bool) -> None:
        # Network file systems may emulate flock with byte-range locks, and unlocking ours would break it.
        if _native.is_on_local_disk(self._descriptor):
            with suppress(OSError):
                _system.lock_range(self._descriptor, start, length, hold=hold)

    @staticmethod
    def read(descriptor: int) -> int | None:
        with suppress(OSError):
            return _system.last_locked_byte(descriptor, _FIRST)
        return None


class InTemporaryFile(CommitCount):
    """The count is in a temporary file named by device and inode. It is valid only while its writer locks that."""

    _own: int | None = None

    def _start(self) -> None:
        with suppress(OSError):
            self._path = _path_for(self._descriptor)
            with suppress(FileNotFoundError):
                _system.unlink(self._path)  # its writer has died
            self._own = durable.open_locked(self._path, os.O_CREAT | os.O_EXCL, must_lock=True, mode=0o600)
        self._advance()

    def _advance(self) -> None:
        try:
            if self._own is not None:
                durable.write_all(self._own, self._count.to_bytes(8, "little"), 0)
        except OSError:
            self.withdraw()

    def withdraw(self) -> None:
        own, self._own = self._own, None
        if own is not None:
            is_ours = False
            with suppress(OSError):
                is_ours = durable.is_named(own, self._path)
            durable.close_locked(own)
            if is_ours:
                with suppress(OSError):
                    _system.unlink(self._path)

    def disown(self) -> None:
        own, self._own = self._own, None
        if own is not None:
            os.close(own)

    @staticmethod
    def read(descriptor: int) -> int | None:
        try:
            found = _system.open_file(_path_for(descriptor), os.O_RDONLY | _system.NO_FOLLOW)
        except OSError:
            return None
        try:
            count = int.from_bytes(_system.pread(found, 8, 0), "little")
            # In this order: a lock that is held now was held at the read, since it is taken only once.
            is_valid = count >= _FIRST and _system.is_private(found) and _native.is_locked(_system.for_core(found))
            return count if is_valid else None
        except OSError:
            return None
        finally:
            os.close(found)


def _path_for(descriptor: int) -> str:
    device, inode = durable.identity(descriptor)
    if not inode:
        raise OSError("the file system does not tell its files apart")
    return os.path.join(tempfile.gettempdir(), f"slabwise-{device:x}-{inode:x}.commits")


Count: type[CommitCount] = InRangeLock if _system.IS_LINUX else InTemporaryFile

"""Files that a writer has open, and that can be read meanwhile.

Their modification times change with every write, so a version is told by the SWMR flag or the commit count instead.
What looks like damage may be a half-written structure, so it raises UnsettledError, and the handle reopens and retries.
"""

from __future__ import annotations

import os
import time
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from numpy.typing import NDArray

from slabwise import _native, _system
from slabwise._base.errors import ChangedError, Error, LockedError, StorageError, UnsettledError, from_os_error
from slabwise._stores import commit_count, durable
from slabwise._stores.local import LocalFile, being_written
from slabwise._stores.snapshot import Damage, Snapshot, unique_mark

SWMR_FLAG = 4
_OLD_WRITE_FLAG = 256  # the write flag in a superblock before version 3; old libraries never cleared it
_FLAGS_AT = 11  # in a version 3 superblock
_ROOM_BYTES = 2**30  # for what a writer adds during one read
_IDLE_S = 600


class _LiveFile(Snapshot):
    """Only the core keeps a descriptor, so that their number stays bounded. Checks reopen the file by its path."""

    core: _native.LiveFile
    is_direct = is_live = True

    @contextmanager
    def _opening(self, path: str) -> Iterator[int]:
        self.path = path
        try:
            with durable.opened(path) as descriptor:
                yield descriptor
        except OSError as error:
            raise from_os_error(error, f"Cannot open {path}") from None

    def _begin(self, descriptor: int, mark: tuple[int, int], room_bytes: int = 0) -> list[int]:
        """`mark` replaces the times in the stamp, so that no other version shares the cache. Returns the real stamp."""
        own = _native.stamp_of(opened := _system.for_core(descriptor))
        self.size, self.stamp = own[2], [*own[:2], own[2] + room_bytes, *mark]
        self.core = _native.LiveFile(os.fsencode(self.path), opened, self.stamp, bool(room_bytes))
        return own

    @abstractmethod
    def _is_as_before(self, descriptor: int, size: int) -> bool: ...

    def changed(self) -> bool:
        if _system.OPEN_FILES_ARE_IN_THE_WAY:
            self.release()
        try:
            with durable.opened(self.path) as descriptor:
                now = _native.stamp_of(_system.for_core(descriptor))
                return now[:2] != self.stamp[:2] or not self._is_as_before(descriptor, now[2])
        except OSError:
            return True

    def release(self) -> None:
        self.core.release()

    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        self.core.read_into(offset, to)

    def changed_error(self) -> ChangedError:
        return UnsettledError(*super().changed_error().args)


class GrowingFile(_LiveFile):
    """An HDF5 file under a SWMR writer, who only appends, but rewrites headers and indexes in place."""

    is_growing = is_unfinished = True

    def __init__(self, path: str, superblock: int) -> None:
        self._superblock = superblock
        with self._opening(path) as descriptor:
            self.version = ("growing", self._begin(descriptor, unique_mark(), _ROOM_BYTES)[1])
            self.has_writer = _system.has_writer(descriptor, path)

    def _is_as_before(self, descriptor: int, size: int) -> bool:
        flags = _system.pread(descriptor, 1, self._superblock + _FLAGS_AT)
        return size >= self.size and any(each & SWMR_FLAG for each in flags)

    def check(self, offset: int, count: int) -> None:
        if (now := _native.stamp_at(os.fsencode(self.path))) is not None and now[:2] == self.stamp[:2]:
            self.size = max(self.size, now[2])
        super().check(offset, count)

    def finish_writes(self) -> None:
        with suppress(OSError), durable.opened(self.path) as descriptor:  # if it is gone, it has changed
            _system.finish_writes(descriptor)

    def explained(self, fault: Exception, subject: str) -> Error:
        """What looks damaged may have been read while it was being written."""
        error = super().explained(fault, subject)
        return UnsettledError(*error.args) if isinstance(fault, Damage) else error


def as_marked(file: Snapshot, superblock: int, flags: int) -> Snapshot:
    """The snapshot to read for an HDF5 file whose superblock says that it is open for writing. It may refuse."""
    if flags == _OLD_WRITE_FLAG:
        may_refuse = not file.is_ours and not durable.locks_are_optional()
        if may_refuse and isinstance(file, LocalFile) and file.core.is_being_written():
            raise being_written(file.path)
        return file
    has_writer = None
    if isinstance(file, LocalFile):
        growing = GrowingFile(file.path, superblock)
        has_writer, idle_s = growing.has_writer, time.time() - file.stamp[3] / 1e9
        if flags & SWMR_FLAG and has_writer is not False:
            if has_writer is None and idle_s > _IDLE_S:
                _warn(f"{file.path} is marked as being written, but has long been unchanged. Its writer may have died.")
            return growing
        if has_writer:
            raise being_written(file.path)
        if file.changed():  # its writer has just closed it
            raise growing.changed_error()
    if not flags & SWMR_FLAG and not durable.locks_are_optional():  # only SWMR writes in an order that is safe to read
        state = "is open for writing, or was not closed" if has_writer is None else "was not closed"
        raise (LockedError if has_writer is None else StorageError)(
            f"{file.path} {state} by its writer, so it may hold wrong values. If that writer has died, "
            "`h5clear -s --increment` removes its mark, and the file can be read as it is."
        )
    file.is_unfinished = True
    _warn(
        f"{file.path} was not closed by its writer, so it may be incomplete. If that writer has died, "
        "`h5clear -s --increment` removes its mark."
    )
    return file


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)


class CommittedFile(_LiveFile):
    """The last commit of a file that slabwise has open for writing. Uncommitted data lies past its end."""

    def __init__(self, path: str) -> None:
        with self._opening(path) as descriptor:
            self.count = commit_count.Count.read(descriptor)
            self.version = tuple(self._begin(descriptor, (self.count or 0, -1))[2:4])

    def _is_as_before(self, descriptor: int, size: int) -> bool:
        return commit_count.Count.read(descriptor) == self.count

    def explained(self, fault: Exception, subject: str) -> Error:
        return self.changed_error() if self.changed() else super().explained(fault, subject)

"""Opening the committed state of a file, whatever its last writer left behind."""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from slabwise import _system
from slabwise._base.errors import Error, LockedError, from_os_error
from slabwise._stores import durable, journal
from slabwise._stores.journal import PAGE_BYTES
from slabwise._stores.live import CommittedFile
from slabwise._stores.local import LocalFile, being_written
from slabwise._stores.snapshot import Snapshot

_WAIT_S, _COMMIT_WAIT_S = 0.02, 5


def open_committed(path: str) -> Snapshot:
    """Waits briefly for a slabwise writer that is opening, closing or committing."""
    began = time.monotonic()
    while True:
        try:
            return _open_without_writer(path)
        except LockedError:
            file = CommittedFile(path)
            if file.count is not None and file.count % 2 == 0:
                return file
            if time.monotonic() - began > (_WAIT_S if file.count is None else _COMMIT_WAIT_S):
                raise
        time.sleep(0.0002)


def _open_without_writer(path: str) -> Snapshot:
    """Recovers from a crash, or reads through the journal where it may not write."""
    file = LocalFile(path, may_be_locked=durable.locks_are_optional())
    # Open first and look for a journal second, so that a commit which begins later shows as a changed stamp.
    if not journal.exists_for(path):
        return file
    if file.is_locked_by_writer():
        raise being_written(path)
    try:
        try:
            if not _discard_unneeded_journal(path):
                descriptor = durable.open_locked(path, must_lock=True)  # or the commit may be under way
                try:
                    journal.recover(path, descriptor)
                finally:
                    durable.close_locked(descriptor)
        except OSError as error:
            may_not_write = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EWOULDBLOCK)
            if not may_not_write and not isinstance(error, durable.NoLocksError):
                raise
            if file.is_locked_by_writer():
                raise being_written(path) from None
            return _through_journal(path)
    except Error:
        raise
    except OSError as error:
        raise from_os_error(error, f"Cannot recover {path} from its journal") from None
    return LocalFile(path)


def _discard_unneeded_journal(path: str) -> bool:
    """Remove a journal that needs no rollback. This avoids the lock, which would make an h5py writer fail."""
    with durable.opened(path) as descriptor, _system.writers_held_back(descriptor) as has_no_writer:
        if has_no_writer and journal.exists_for(path) and durable.is_named(descriptor, path):
            with suppress(FileNotFoundError), journal.Journal(path) as found:  # another reader may remove it
                size = os.fstat(descriptor).st_size
                if not found.must_roll_back(size, lambda at, count: _system.pread(descriptor, count, at)):
                    _system.fsync(descriptor)
                    journal.remove(path)
    return not journal.exists_for(path)


def _through_journal(path: str) -> Snapshot:
    file = LocalFile(path)
    with journal.Journal(path) as found:
        if not found.must_roll_back(file.size, file.read):
            return file
        return _RolledBack(file, found.old_size, {change.offset: place for place, change in found.changes()})


class _RolledBack(Snapshot):
    """The file as it would be after recovery, for someone who may not write to it."""

    def __init__(self, file: LocalFile, size: int, places: dict[int, int]) -> None:
        self.path, self.size, self.version = file.path, size, file.version
        self.stamp = [*file.stamp[:2], size, file.stamp[3], ~file.stamp[4]]  # its bytes are not those on the disk
        self._file, self._places, self._journal = file, places, LocalFile(journal.path_for(file.path))

    def changed(self) -> bool:
        return self._file.changed()

    def release(self) -> None:
        self._file.release()
        self._journal.release()

    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        self._file.read_into(offset, to)
        view, end = memoryview(to).cast("B"), offset + to.nbytes  # type: ignore[arg-type]
        for page in range(offset // PAGE_BYTES * PAGE_BYTES, end, PAGE_BYTES):
            if page in self._places:
                start, stop = max(page, offset), min(page + PAGE_BYTES, end)
                self._journal.read_into(self._places[page] + start - page, view[start - offset : stop - offset])

"""A store in a folder.

The lock file of a chunk is also its draft: it takes the new bytes and is renamed into place. So a killed writer leaves
nothing that the next must repair.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from slabwise import _system
from slabwise._base.cached import cached_property
from slabwise._base.errors import LockedError, NoSuchFileError, StorageError
from slabwise._formats.zarr.hierarchy import DRAFT
from slabwise._stores import durable
from slabwise._stores.source import Source
from slabwise._stores.store import Head, LocalFolder
from slabwise._write.zarr import locks
from slabwise._write.zarr.store import UNCHANGED, Change, WritableStore

DRAFTS, LOCK = DRAFT + "drafts", "lock"  # one folder for all drafts, so that finding stale ones is cheap


class _PlainFolder(LocalFolder):
    def head(self, name: str, count: int, abandoned: threading.Event | None = None) -> Head | None:
        """Read small files directly. A Snapshot would wait for a file that has just been written to age."""
        if not os.path.isfile(path := self.local_path(name)):
            return super().head(name, count)
        with _opened(path) as head:
            if head is None or head.size > count:
                return head and super().head(name, count)
            return Head.of(head.fetch(0, head.size, None))


@contextmanager
def _opened(path: str) -> Iterator[Head | None]:
    def fetch(start: int, stop: int, _: object) -> memoryview:
        durable.read_padded(descriptor, data := memoryview(bytearray(stop - start)), start)
        return data

    try:
        descriptor = _system.open_file(path, os.O_RDONLY)
    except FileNotFoundError:
        if os.path.islink(path):  # a dangling link is lost data, not an absent chunk
            raise
        descriptor = -1
    try:
        yield None if descriptor < 0 else Head(memoryview(b""), os.fstat(descriptor).st_size, fetch)
    finally:
        if descriptor >= 0:
            os.close(descriptor)


class LocalStore(WritableStore):
    writers = 8

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.objects, self._alone = _PlainFolder(self.path), threading.Lock()
        self._unsynced: set[str] = set()  # folders

    @property
    def scratch(self) -> str:
        return self.path

    def may_have(self, name: str) -> bool:
        return os.path.lexists(os.path.join(self.path, name))

    def identity(self, node: str) -> object:
        return durable.identity_at(os.path.join(self.path, node))

    def check_reachable(self) -> None:
        if not os.path.isdir(self.path):
            raise NoSuchFileError(
                f"A worker of the cluster cannot find {self.path}. Write to a file system that all of them share, or "
                "to an object store."
            )

    def names(self, node: str) -> list[str]:
        top = os.path.join(self.path, node, "")
        paths = (
            os.path.join(folder, name)
            for folder, _, names in os.walk(top, onerror=_raise, followlinks=True)
            for name in names
        )
        return [path[len(top) :].replace(os.sep, "/") for path in paths]

    def replace(self, name: str, pieces: Iterable[Any] | None) -> None:
        if pieces is not None or self.may_have(name):
            with self._locked(name) as (path, lock):
                self._publish(path, lock, pieces)

    def update(self, name: str, change: Change) -> None:
        with self._locked(name) as (path, lock), _opened(path) as old:
            if (pieces := change(old)) is not UNCHANGED:
                self._publish(path, lock, pieces)

    @contextmanager
    def _locked(self, name: str) -> Iterator[tuple[str, locks.Held]]:
        folder, own = os.path.split(path := os.path.join(self.path, *name.split("/")))
        changed = [folder]
        while not os.path.isdir(changed[-1]):  # `locks.held` creates the missing folders
            changed.append(os.path.dirname(changed[-1]))
        with locks.held(os.path.join(folder, DRAFT + own)) as lock:
            if lock.is_real:
                yield path, lock
            else:
                with self._alone:  # at least among the threads of this process
                    yield path, lock
        self._unsynced.update(changed)

    def _publish(self, path: str, lock: locks.Held, pieces: Iterable[Any] | None) -> None:
        if pieces is None:
            with suppress(FileNotFoundError):
                _system.unlink(path)
        elif lock.is_real:
            _write_and_rename(lock, pieces, path)
        else:  # others may have the same file open
            with locks.held(f"{lock.path}-{os.urandom(5).hex()}") as own:
                _write_and_rename(own, pieces, path)

    def sync(self) -> None:
        with self._alone:  # or a thread might return while another still syncs its folder
            for folder in list(self._unsynced):
                self._unsynced.discard(folder)
                with suppress(FileNotFoundError):
                    _system.sync_folder(folder)

    @cached_property
    def _has_locks(self) -> bool:
        with locks.held(os.path.join(self.path, DRAFT + os.urandom(5).hex())) as lock:
            return lock.is_real

    def check_updates(self, action: str) -> None:
        if not (durable.locks_are_optional() or self._has_locks):
            raise StorageError(
                f"{action} needs a lock, and this file system has none. If nothing else writes to the store meanwhile, "
                "set HDF5_USE_FILE_LOCKING=FALSE."
            )

    @contextmanager
    def lock(self, name: str, action: str) -> Iterator[Callable[[], None]]:
        def check() -> None:
            if not lock():
                raise LockedError(f"{action} has failed, because its lock was removed meanwhile. Try again.")

        with locks.held(os.path.join(self.path, name)) as lock:
            self._has_locks = lock.is_real
            self.check_updates(action)
            yield check

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        try:
            with locks.held(os.path.join(self.path, DRAFTS, LOCK)):
                yield
        finally:
            remove_if_empty(os.path.join(self.path, DRAFTS))

    def move(self, node: str, to: str) -> None:
        os.rename(old := os.path.join(self.path, node), new := os.path.join(self.path, to))
        self._unsynced.update(map(os.path.dirname, (old, new)))


def _write_and_rename(lock: locks.Held, pieces: Iterable[Any], path: str) -> None:
    size = 0
    for piece in pieces:
        durable.write_all(lock.descriptor, piece, size)
        size += len(piece)
    _system.ftruncate(lock.descriptor, size)  # a writer that was killed may have left more
    _system.fsync(lock.descriptor, folder_follows=True)
    _system.replace(lock.path, path)


def _raise(error: OSError) -> None:
    raise error


def remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)

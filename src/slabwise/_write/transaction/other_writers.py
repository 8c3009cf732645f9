"""Noticing a writer that holds no lock: one in SWMR mode, or with locking turned off."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from slabwise import _system

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SUPERBLOCK_BYTES = 96  # covers the status flags and the end-of-file address, in every version
_VERSION_AT, _MARKS_AT, _WRITER_MARKS = 8, 11, 0b101
_FIRST_TRUSTED_VERSION = 3  # old libraries left the marks set, so libhdf5 ignores them in older superblocks


def find_superblock(read: Callable[[int, int], bytes], size: int) -> tuple[int, bytes]:
    """Its offset, past any user block, and its first bytes. They are empty if there is none."""
    offset = 0
    while offset < size:
        if (found := read(offset, _SUPERBLOCK_BYTES)).startswith(_SIGNATURE):
            return offset, found
        offset = max(512, 2 * offset)
    return 0, b""


def is_marked(superblock: bytes) -> bool:
    if len(superblock) <= _MARKS_AT or superblock[_VERSION_AT] < _FIRST_TRUSTED_VERSION:
        return False
    return bool(superblock[_MARKS_AT] & _WRITER_MARKS)


class OtherWriters:
    """Watches the superblock, which libhdf5 marks on opening a file to write, and the file's size and time."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._seen = descriptor, False
        size = (status := os.fstat(descriptor)).st_size
        self._time_ns: int | None = status.st_mtime_ns  # watched only until our own first write
        self._size: int | None = size
        self._offset, self._superblock = find_superblock(self._read, size)
        if is_marked(self._superblock):
            raise BlockingIOError(
                errno.EWOULDBLOCK,
                "it is marked as open in another writer, perhaps for SWMR. If that has died, run `h5clear -s` on it",
            )

    def _read(self, offset: int, count: int) -> bytes:
        return _system.pread(self._descriptor, count, offset)

    def has_seen_one(self) -> bool:
        if not self._seen:
            status = os.fstat(self._descriptor)
            self._seen = (
                self._read(self._offset, len(self._superblock)) != self._superblock
                or self._size not in (None, status.st_size)
                # Another commit may change only values, and so only the time. If we hold the lock, it was a `touch`.
                or (self._time_ns not in (None, status.st_mtime_ns) and not self._has_lock())
            )
        return self._seen

    def _has_lock(self) -> bool:
        try:
            _system.lock(self._descriptor)
        except OSError as error:
            return isinstance(error, BlockingIOError)  # on Windows, our own is in the way
        return True

    def check(self) -> None:
        if self.has_seen_one():
            raise OSError(errno.EBUSY, "another writer has opened or changed it meanwhile")

    @contextmanager
    def resizing(self, size: int, *, at_least: bool = False) -> Iterator[None]:
        """Around each change of our own to the end of the file."""
        self.check()
        self._time_ns = None
        before, self._size = self._size or 0, None  # unknown if the change fails
        yield
        self._size = max(size, before) if at_least else size

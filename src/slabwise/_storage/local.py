"""One version of a local file."""

from __future__ import annotations

import fcntl
import hashlib
import os
import resource
import stat
import struct
import sys
import time
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._errors import (
    BadValueError,
    ChangedError,
    IsAFolderError,
    NoSuchFileError,
    RefusedContentError,
    from_os_error,
    nearest_names,
)
from slabwise._storage.recent import Recent

_SECOND_NS = 10**9
_CLOCK_OF_FILE_TIMES = 5 if sys.platform == "linux" else time.CLOCK_REALTIME  # 5 is CLOCK_REALTIME_COARSE


def _descriptor_limit() -> int:
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 128 if allowed == resource.RLIM_INFINITY else max(1, min(128, allowed // 8))


_descriptors: Recent[_native.File] = Recent(_descriptor_limit())


class Damage(Exception):
    """Stored bytes make no sense. The text continues a sentence; whoever knows its subject raises the real error."""


class LocalFile:
    """Holds a descriptor only while among the most recently opened, and opens the file again when needed."""

    indirect: str | None = None  # why the bytes on disk are not this version's, so that the core cannot read them
    is_ours = False  # this process holds its lock, as the writer

    def __init__(self, path: str) -> None:
        self.path = path
        self._key = object()
        opened = _descriptors.put(self._key, _open(path))
        weakref.finalize(self, _descriptors.drop, self._key)
        self.stamp = opened.stamp
        self.size = self.stamp[2]
        _wait_for_new_timestamp(changed_ns=self.stamp[4])

    @property
    def native(self) -> _native.File:
        opened = _descriptors.get(self._key)
        if opened is None:
            opened = _open(self.path)
            if opened.stamp != self.stamp:
                raise self.changed_error()
            _descriptors.put(self._key, opened)
        return opened

    def release(self) -> None:
        _descriptors.drop(self._key)

    def changed(self) -> bool:
        try:
            return self.native.changed()
        except ChangedError:
            return True

    def changed_error(self) -> ChangedError:
        return ChangedError(f"{self.path} changed while it was being read. Read it again once its writer is done.")

    def is_locked_by_writer(self) -> bool:
        opened = self.native
        try:
            fcntl.flock(opened.descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:  # any other error means that the file system has no locks
            return isinstance(error, BlockingIOError)
        fcntl.flock(opened.descriptor, fcntl.LOCK_UN)
        return False

    def token(self, address: int) -> tuple[int, int]:
        """A name in the caches for whatever lies at `address` in this version of the file."""
        digest = hashlib.blake2b(repr((self.stamp, address)).encode(), digest_size=16).digest()
        return struct.unpack("QQ", digest)

    def read(self, offset: int, count: int) -> bytes:
        self._check(offset, count)
        data = bytearray(count)
        self.read_into(offset, memoryview(data))
        return bytes(data)

    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        self._check(offset, to.nbytes)
        try:
            self.native.read_into(offset, to)
        except _native.Failure as failure:
            raise Damage(failure.args[1]) from None

    def read_rows(self, offsets: NDArray[np.int64], sizes: NDArray[np.int64]) -> NDArray[np.uint8]:
        """Many ranges at once, one to a row. What follows a short range in its row is undefined."""
        widest = int(sizes.max(initial=0))
        self._check(0, widest)
        rows = np.empty((len(offsets), widest), np.uint8)
        try:
            self.native.read_rows(offsets, sizes, rows)
        except _native.Failure as failure:
            raise Damage(failure.args[1]) from None
        return rows

    def _check(self, offset: int, count: int) -> None:
        if offset < 0 or count < 0:
            raise Damage("has an impossible address")
        if offset + count > self.size:
            raise Damage(f"ends at byte {offset + count:,}, but the file has {self.size:,}. Was it copied in full?")


def _open(path: str) -> _native.File:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a named pipe would block
    except FileNotFoundError as error:
        missing = NoSuchFileError(f"There is no file {path}.{_similar_files(path)}")
        missing.errno = error.errno
        raise missing from None
    except OSError as error:
        raise from_os_error(error, f"Cannot open {path}") from None
    except ValueError as error:
        raise BadValueError(f"{path!r} is not a path: {error}.") from None
    opened = _native.File(descriptor, os.fsencode(path))
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISDIR(mode):
        raise IsAFolderError(f"{path} is a folder, not a file.")
    if not stat.S_ISREG(mode):
        raise RefusedContentError(f"{path} is not a regular file, so it cannot be read in slices.")
    os.set_blocking(descriptor, True)
    return opened


def _similar_files(path: str) -> str:
    folder, name = os.path.split(path)
    try:
        with os.scandir(folder) as entries:
            offer = nearest_names(name, (entry.name for entry in entries))
    except OSError:
        return ""
    return offer if offer.endswith("?") else ""


def _wait_for_new_timestamp(*, changed_ns: int) -> None:
    """File times advance in ticks, so a write in the tick of the last one would go unseen. Let that tick pass."""
    tick_ns = 2 * _SECOND_NS if changed_ns % _SECOND_NS == 0 else 0
    longest_ns = tick_ns + _SECOND_NS // 50  # further ahead, the time is from another machine's clock
    while 0 <= changed_ns + tick_ns - time.clock_gettime_ns(_CLOCK_OF_FILE_TIMES) <= longest_ns:
        time.sleep(0.0005)


def as_sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else text + "."

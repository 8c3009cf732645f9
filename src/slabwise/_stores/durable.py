"""File operations for writers: full writes, syncs and locks."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from functools import partial

from slabwise import _native, _system
from slabwise._base.threads import sheltered

Identity = tuple[int, int]  # the first two numbers of a stamp
_LOCK_WAIT_S = 0.1  # a reader may hold it for a moment, to recover
_LOCKING = "HDF5_USE_FILE_LOCKING"
_USUAL_NAME_BYTES, _SAFE_NAME_BYTES, _KEPT_NAME_BYTES = 255, 120, 64  # eCryptfs allows only 143


def write_all(descriptor: int, data: bytes | bytearray | memoryview, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        written = _system.pwrite(descriptor, rest, offset)
        if not written:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        rest, offset = rest[written:], offset + written


def read_padded(descriptor: int, to: memoryview, offset: int) -> None:
    """What lies past the end reads as zeros."""
    while to and (count := _system.pread_into(descriptor, to, offset)):
        to, offset = to[count:], offset + count
    to[:] = bytes(len(to))


def sync_folder_of(path: str) -> None:
    _system.sync_folder(os.path.dirname(path))


def remove_tree(folder: str) -> None:
    """Best effort, and safe from Ctrl-C: an interrupted `rmtree` may close a descriptor that has been reused."""
    if os.path.lexists(folder):
        sheltered(partial(shutil.rmtree, folder, ignore_errors=True))


def beside(path: str, suffix: str) -> str:
    """The path with a suffix. Where that name would be too long, a digest stands for the end of it."""
    plain, encoded = _system.reachable(f"{path}{suffix}"), os.fsencode(os.path.basename(path))
    if len(encoded) <= _SAFE_NAME_BYTES:
        return plain
    folder = os.path.dirname(path)
    if len(encoded) + len(suffix) <= _most_name_bytes(folder):
        return plain
    if os.path.lexists(plain):  # some systems count characters
        return plain
    start = encoded[:_KEPT_NAME_BYTES].decode(errors="ignore")
    return _system.reachable(os.path.join(folder, f"{start}-{hashlib.sha256(encoded).hexdigest()[:32]}{suffix}"))


def _most_name_bytes(folder: str) -> int:
    most = _system.most_name_bytes(folder)
    return min(most, _USUAL_NAME_BYTES) if most > 0 else _USUAL_NAME_BYTES


class NoLocksError(OSError):
    """The file system cannot lock."""


@contextlib.contextmanager
def opened(path: str) -> Iterator[int]:
    """A descriptor for reading."""
    descriptor = _system.open_file(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_locked(path: str, flags: int = 0, *, must_lock: bool = False, mode: int = 0o666) -> int:
    """A descriptor for writing, with the lock that libhdf5 takes too. BlockingIOError if another has it."""
    deadline = time.monotonic() + _LOCK_WAIT_S
    while True:
        descriptor = _system.open_file(path, os.O_RDWR | flags, mode)
        try:
            _lock(descriptor, must_lock=must_lock)
            if is_named(descriptor, path):  # the lock's last holder may have renamed the file
                return descriptor
        except BlockingIOError:
            pass
        except BaseException:
            os.close(descriptor)
            if flags & os.O_EXCL:
                with contextlib.suppress(OSError):
                    _system.unlink(path)
            raise
        os.close(descriptor)
        if time.monotonic() > deadline:
            raise BlockingIOError(errno.EWOULDBLOCK, "it is open in another writer, or in h5py")
        time.sleep(0.002)


def _lock(descriptor: int, *, must_lock: bool) -> None:
    """Lock the file, or go on without a lock where libhdf5 would. Another's lock is always respected."""
    try:
        _system.lock(descriptor)
    except BlockingIOError:
        raise
    except OSError as error:
        is_best_effort = os.environ.get(_LOCKING) not in ("TRUE", "1")
        if must_lock or not (locks_are_optional() or (is_best_effort and error.errno == errno.ENOSYS)):
            raise NoLocksError(
                error.errno,
                f"it cannot be locked ({error.strerror}). If nothing else uses it meanwhile, set {_LOCKING}=FALSE",
            ) from None


def identity(descriptor: int) -> Identity:
    """From the core, since Python's own numbers differ from a stamp's on Windows."""
    device, inode, *_ = _native.stamp_of(_system.for_core(descriptor))
    return device, inode


def identity_at(path: str) -> Identity | None:
    stamp = _native.stamp_at(os.fsencode(path))
    return None if stamp is None else (stamp[0], stamp[1])


def is_named(descriptor: int, path: str) -> bool:
    try:
        opened, named = os.fstat(descriptor), os.stat(path)
    except FileNotFoundError:
        return False
    return opened.st_ino == named.st_ino and opened.st_dev in (named.st_dev, 0)  # Wine gives 0 after a rename


def close_locked(descriptor: int) -> None:
    try:
        _system.unlock(descriptor)
    except OSError:
        pass
    finally:
        os.close(descriptor)


def locks_are_optional() -> bool:
    return os.environ.get(_LOCKING) in ("FALSE", "0")

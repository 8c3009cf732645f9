"""Linux and macOS."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import shlex
import signal
import stat
import struct
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from slabwise import _native

assert sys.platform != "win32"

IS_LINUX, IS_MACOS = sys.platform == "linux", sys.platform == "darwin"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
DRAFT_FOLDER_MODE = 0o700
NO_FOLLOW = os.O_NOFOLLOW
OPEN_FILES_ARE_IN_THE_WAY = False  # whether our open descriptor can keep another program from replacing a file

_libc = ctypes.CDLL(None, use_errno=True)
_sync_file_range = getattr(_libc, "sync_file_range", None)
_SYNC_FILE_RANGE_WRITE, _AT_FDCWD, _SWAP = 2, -100, 2  # the last is both RENAME_EXCHANGE and macOS's RENAME_SWAP
_F_FULLFSYNC, _F_PREALLOCATE, _F_ALLOCATEALL, _F_PEOFPOSMODE, _COPYFILE_ACL, _COPYFILE_XATTR = 51, 42, 4, 3, 1, 4
_FSTORE = struct.Struct("Iiqqq")  # flags, position mode, offset, length, bytes allocated
_FLOCK = struct.Struct("hhqqi4x")  # on Linux: kind, whence, start, length, process
_LOCK_BYTE = 2**62 - 2  # apart from the locks of commit_count.py, since adjacent locks merge
_MOST_BYTES = 2**30  # macOS refuses a call for 2 GiB
_ACL = "system.posix_acl_access"
_CONTENT_BOUND_ATTRIBUTES = ("security.capability", "security.ima", "security.evm")  # not valid for other contents
_UNSUPPORTED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL, errno.ENOTTY)

# The process

register_at_fork = os.register_at_fork


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def installed_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def command_line(words: Iterable[str]) -> str:
    """For the user to paste into this system's shell."""
    return shlex.join(words)


def is_broken_pipe(error: OSError) -> bool:
    return isinstance(error, BrokenPipeError)


# Paths


def absolute(path: str) -> str:
    """Unlike abspath, this leaves ".." to the system, which knows about symbolic links."""
    return path if path.startswith("/") else os.path.join(os.getcwd(), path.removeprefix("./").lstrip("/"))


def reachable(path: str) -> str:
    """A form of the path that works at any length. Only Windows needs one."""
    return path


def is_file_name(name: str) -> bool:
    """Whether the system takes a name without slashes as it is, for one entry of a folder."""
    return "\0" not in name


def most_name_bytes(folder: str) -> int:
    """The longest file name that the folder allows, or 0 or less if unknown."""
    try:
        return os.pathconf(folder or ".", "PC_NAME_MAX")
    except OSError:
        return 0


def large_temporary_folder() -> str:
    """Prefer /var/tmp, since /tmp is often held in memory."""
    return "/var/tmp" if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()


# Open files


def open_file(path: str, flags: int, mode: int = 0o666) -> int:
    """Open in binary mode. Others may still write, replace and delete the file."""
    return os.open(path, flags, mode)


def for_core(descriptor: int) -> int:
    return descriptor


def pread(descriptor: int, count: int, offset: int) -> bytes:
    return os.pread(descriptor, count, offset)


def pread_into(descriptor: int, to: memoryview, offset: int) -> int:
    return os.preadv(descriptor, [to[:_MOST_BYTES]], offset)


def pwrite(descriptor: int, data: memoryview, offset: int) -> int:
    return os.pwrite(descriptor, data[:_MOST_BYTES], offset)


def ftruncate(descriptor: int, size: int) -> None:
    os.ftruncate(descriptor, size)


def reserve(descriptor: int, size: int) -> None:
    """Give an empty file its size and its space, so that a full disk is an error now and not a fault later."""
    if not IS_MACOS:
        return os.posix_fallocate(descriptor, 0, size)
    with _if_possible():
        fcntl.fcntl(descriptor, _F_PREALLOCATE, _FSTORE.pack(_F_ALLOCATEALL, _F_PEOFPOSMODE, 0, size, 0))
    return os.ftruncate(descriptor, size)


def allow_holes(descriptor: int) -> None:
    """Make the file sparse. Only Windows has to be asked."""


def finish_writes(descriptor: int) -> None:
    """Wait for another process's write that is under way. On Linux a read may overlap one, but this seek waits."""
    with suppress(OSError):
        os.lseek(descriptor, 0, os.SEEK_DATA)


# Durability


def start_syncing(descriptor: int, offset: int, count: int) -> None:
    """A hint to write these bytes out now, so that the disk works while the next are made."""
    if _sync_file_range is not None:
        _sync_file_range(descriptor, ctypes.c_int64(offset), ctypes.c_int64(count), _SYNC_FILE_RANGE_WRITE)


def drop_cached(descriptor: int) -> None:
    """A hint for a file that is being replaced, so that its successor takes over its place in the system's cache."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def fsync(descriptor: int, *, folder_follows: bool = False) -> None:
    """On macOS a plain sync stops at the drive's cache. Emptying that is slow, and a folder's sync does it too."""
    if IS_MACOS and not folder_follows:
        try:
            fcntl.fcntl(descriptor, _F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED:  # as on some network drives
                raise
    os.fsync(descriptor)


def sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def replace(source: str, target: str) -> None:
    os.replace(source, target)


def unlink(path: str) -> None:
    os.unlink(path)


def exchange(one: str, other: str) -> bool:
    """Swap two paths atomically. False where the system cannot."""
    first, second = os.fsencode(one), os.fsencode(other)
    if (rename := getattr(_libc, "renamex_np" if IS_MACOS else "renameat2", None)) is None:
        return False
    if (rename(first, second, _SWAP) if IS_MACOS else rename(_AT_FDCWD, first, _AT_FDCWD, second, _SWAP)) == 0:
        return True
    if (number := ctypes.get_errno()) not in _UNSUPPORTED:
        raise OSError(number, os.strerror(number))
    return False


# Locks


def lock(descriptor: int) -> None:
    """Take the lock that libhdf5 uses. BlockingIOError if it is held, another OSError if locks are unsupported."""
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    _show_lock(descriptor, hold=True)


def unlock(descriptor: int) -> None:
    _show_lock(descriptor, hold=False)
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough, since a forked child may hold a copy


def _show_lock(descriptor: int, *, hold: bool) -> None:
    """Mirror the flock in a byte-range lock, which readers on Linux can test for without taking it."""
    if IS_LINUX:
        with suppress(OSError):
            lock_range(descriptor, _LOCK_BYTE, 1, hold=hold)


def lock_range(descriptor: int, start: int, length: int, *, hold: bool) -> None:
    """On Linux only. A length of 0 has no end."""
    kind = fcntl.F_WRLCK if hold else fcntl.F_UNLCK
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))


def last_locked_byte(descriptor: int, first: int) -> int | None:
    """The last byte of a bounded `lock_range` that another holds at or after `first`. On Linux only."""
    asked = _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, first, 0, 0)
    kind, _, start, length, _ = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, asked))
    return start + length - 1 if kind == fcntl.F_WRLCK and start >= first and length else None


@contextmanager
def writers_held_back(descriptor: int) -> Iterator[bool | None]:
    """Take a read lease, which makes new writers wait. Yields True, False if a writer has the file, or None."""
    is_leased = None
    try:
        if IS_LINUX and _native.is_on_local_disk(descriptor):
            try:
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored; SIGIO would end the process
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                is_leased = True
            except OSError as error:
                is_leased = False if error.errno == errno.EAGAIN else None  # only the file's owner may ask
        yield is_leased
    finally:
        if is_leased:
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def has_writer(descriptor: int, path: str) -> bool | None:
    """Whether anybody has the file open for writing, or None where that is unknown."""
    with writers_held_back(descriptor) as has_none:
        return None if has_none is None else not has_none


# Owners and permissions


def is_private(descriptor: int) -> bool:
    """Whether a file in the temporary folder is this user's."""
    return os.fstat(descriptor).st_uid == os.geteuid()


def copy_access(source: int, target: int, *, mode_mask: int = 0o7777) -> None:
    """Copy the owner, mode and ACL, whatever the umask, as far as the system allows."""
    status = os.fstat(source)
    for owner in (-1, status.st_uid):  # most users may change only the group
        with _if_possible():
            os.fchown(target, owner, status.st_gid)
    if IS_MACOS:
        _libc.fcopyfile(source, target, None, _COPYFILE_ACL)
    elif _ACL in (names := _attribute_names(source)) or _ACL in _attribute_names(target):
        with _if_possible():
            if _ACL in names:
                os.setxattr(target, _ACL, os.getxattr(source, _ACL))
            else:  # it came from the folder
                os.removexattr(target, _ACL)
    mode = stat.S_IMODE(status.st_mode) & mode_mask
    if os.fstat(target).st_gid != status.st_gid:  # a different group gets only the rights of "others"
        mode = mode & ~0o070 | (mode & 0o007) << 3
    with _if_possible():
        os.fchmod(target, mode)


def copy_extended_attributes(source: int, target: int) -> None:
    if IS_MACOS:
        _libc.fcopyfile(source, target, None, _COPYFILE_XATTR)
        return
    for name in _attribute_names(source):
        if name != _ACL and name not in _CONTENT_BOUND_ATTRIBUTES:
            with _if_possible():
                os.setxattr(target, name, os.getxattr(source, name))


def _attribute_names(descriptor: int) -> list[str]:
    if IS_LINUX:
        with _if_possible():
            return os.listxattr(descriptor)
    return []


@contextmanager
def _if_possible() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (*_UNSUPPORTED, errno.EPERM, errno.EACCES, errno.ENODATA):
            raise

"""Windows. posix.py says what each function is for."""

from __future__ import annotations

import codecs
import ctypes
import errno
import os
import re
import signal
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from ctypes import byref

import numpy as np

assert sys.platform == "win32"

import msvcrt  # noqa: E402

from slabwise._system import win32  # noqa: E402

IS_LINUX = IS_MACOS = False
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
OPEN_FILES_ARE_IN_THE_WAY = True
DRAFT_FOLDER_MODE = 0o777  # what is made in a private folder would stay private when it is moved out
NO_FOLLOW = 1 << 30  # unused by the C library

_LOCK_BYTE = 2**62 - 1  # as in native/base/system_windows.cpp
_MOST_BYTES = 2**24  # network drives refuse much more in one call
_MOST_PLAIN_PATH = 247
_RENAME = struct.Struct("<I4xQI")  # flags, folder, bytes of the name that follows
_encode_utf16 = codecs.getencoder("utf-16-le")  # a commit at exit could no longer import the codec
_WAIT_S = 1
_NOT_A_NAME = re.compile(r'[\x00-\x1f\\:*?"<>|]|[. ]\Z|\A(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\.|\Z)', re.IGNORECASE)

# The process


def register_at_fork(**_: Callable[[], object]) -> None:
    pass


def core_count() -> int:
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


def installed_bytes() -> int:
    win32.GlobalMemoryStatus(byref(status := win32.MemoryStatus(ctypes.sizeof(win32.MemoryStatus))))
    return int(status.installed)


def command_line(words: Iterable[str]) -> str:
    """Double quotes serve cmd and PowerShell alike. The latter would take a comma for a list."""
    return " ".join(
        word if re.fullmatch(r"[\w./:\\=-]+", word) else '"' + word.replace('"', '""') + '"' for word in words
    )


def is_broken_pipe(error: OSError) -> bool:
    """The C library reports a broken pipe as EINVAL, so test the stream itself."""
    if type(error) is not OSError or error.errno != errno.EINVAL or error.winerror or error.filename:
        return isinstance(error, BrokenPipeError)
    try:
        print(flush=True)
    except OSError:
        return True
    return False


# Paths


def absolute(path: str) -> str:
    """Windows resolves ".." lexically, and each drive has its own working folder."""
    return path if "\0" in path else os.path.abspath(path)


def reachable(path: str) -> str:
    if len(path) <= _MOST_PLAIN_PATH or path.startswith("\\\\?\\"):
        return path
    full = os.path.abspath(path)
    return "\\\\?\\UNC" + full[1:] if full.startswith("\\\\") else "\\\\?\\" + full


def is_file_name(name: str) -> bool:
    return not _NOT_A_NAME.search(name)


def most_name_bytes(folder: str) -> int:
    return 0


def large_temporary_folder() -> str:
    return tempfile.gettempdir()


# Open files


def _create(
    path: str, access: int, share: int = win32.SHARE_ALL, how: int = win32.OPEN_EXISTING, flags: int = 0
) -> int:
    if "\0" in path:
        raise ValueError("embedded null character")
    return int(win32.CreateFile(reachable(path), access, share, None, how, flags, None))


@contextmanager
def _closing(handle: int) -> Iterator[int]:
    try:
        yield handle
    finally:
        win32.CloseHandle(handle)


def open_file(path: str, flags: int, mode: int = 0o666) -> int:
    """`os.open` would keep others from renaming or deleting the file."""
    access = win32.GENERIC_READ | (win32.GENERIC_WRITE if flags & (os.O_WRONLY | os.O_RDWR) else 0)
    how = win32.CREATE_NEW if flags & os.O_EXCL else win32.OPEN_ALWAYS if flags & os.O_CREAT else win32.OPEN_EXISTING
    handle = _create(path, access, how=how, flags=win32.OPEN_REPARSE_POINT if flags & NO_FOLLOW else 0)
    try:
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)
    except BaseException:
        win32.CloseHandle(handle)
        raise


def for_core(descriptor: int) -> int:
    return msvcrt.get_osfhandle(descriptor)


def _transfer(call: Callable[..., object], descriptor: int, data: memoryview, offset: int) -> int:
    array, count = np.frombuffer(data[:_MOST_BYTES], np.uint8), ctypes.c_uint32()
    address = array.__array_interface__["data"][0]  # `array.ctypes` imports, which a commit at exit cannot
    call(for_core(descriptor), address, array.nbytes, byref(count), byref(win32.Overlapped(offset=offset)))
    return count.value


def pread(descriptor: int, count: int, offset: int) -> bytes:
    data = memoryview(bytearray(count))
    return bytes(data[: pread_into(descriptor, data, offset)])


def pread_into(descriptor: int, to: memoryview, offset: int) -> int:
    with _unless(win32.END_OF_FILE):
        return _transfer(win32.ReadFile, descriptor, to, offset)
    return 0


def pwrite(descriptor: int, data: memoryview, offset: int) -> int:
    return _transfer(win32.WriteFile, descriptor, data, offset)


def ftruncate(descriptor: int, size: int) -> None:
    """`os.ftruncate` would write every zero, through a position that other threads move."""
    win32.SetFileInformation(for_core(descriptor), win32.END_OF_FILE_INFO, struct.pack("<q", size), 8)


def reserve(descriptor: int, size: int) -> None:
    ftruncate(descriptor, size)


def allow_holes(descriptor: int) -> None:
    with suppress(OSError):
        win32.DeviceIoControl(for_core(descriptor), win32.SET_SPARSE, None, 0, None, 0, byref(ctypes.c_uint32()), None)


def finish_writes(descriptor: int) -> None:
    pass


# Durability


def start_syncing(descriptor: int, offset: int, count: int) -> None:
    pass


def drop_cached(descriptor: int) -> None:
    pass


def fsync(descriptor: int, *, folder_follows: bool = False) -> None:
    win32.FlushFileBuffers(for_core(descriptor))


def sync_folder(folder: str) -> None:
    """Windows promises nothing for this, and some file systems refuse it."""
    with (
        _unless(win32.ACCESS_DENIED, win32.SHARING_VIOLATION, *win32.UNSUPPORTED),
        _closing(_create(folder, win32.GENERIC_WRITE, flags=win32.BACKUP_SEMANTICS)) as handle,
    ):
        win32.FlushFileBuffers(handle)


def replace(source: str, target: str) -> None:
    """Only NTFS replaces an open file atomically. Elsewhere it is moved aside first, and a crash leaves it there."""
    source, target = reachable(source), reachable(target)
    with _unless(win32.ACCESS_DENIED, win32.SHARING_VIOLATION):
        return os.replace(source, target)
    with _unless(win32.ACCESS_DENIED, win32.SHARING_VIOLATION, *win32.UNSUPPORTED):
        return _replace_open_file(source, target)
    if not os.path.isfile(target) or not os.access(target, os.W_OK):
        return os.replace(source, target)
    old = _move_aside(target)
    try:
        os.rename(source, target)
    except BaseException:
        os.rename(old, target)
        raise
    with suppress(OSError):
        os.unlink(old)
    return None


def _replace_open_file(source: str, target: str) -> None:
    name, _ = _encode_utf16(os.path.abspath(target), "surrogatepass")
    request = _RENAME.pack(win32.REPLACE_EVEN_IF_OPEN, 0, len(name)) + name + bytes(4)
    with _closing(_create(source, win32.DELETE, flags=win32.OPEN_REPARSE_POINT)) as handle:
        win32.SetFileInformation(handle, win32.RENAME_INFO_EX, request, len(request))


def _move_aside(path: str) -> str:
    """A virus scanner may hold a file for a moment, and then nobody can rename it."""
    folder, name = os.path.split(path)
    aside = reachable(os.path.join(folder, f"{name[:100]}.slabwise-old-{os.urandom(4).hex()}"))
    deadline = time.monotonic() + _WAIT_S
    while time.monotonic() < deadline:
        with _unless(win32.SHARING_VIOLATION):
            os.rename(path, aside)
            return aside
        time.sleep(0.01)
    raise PermissionError(errno.EACCES, "another program has it open, and Windows lets nobody replace it meanwhile")


def unlink(path: str) -> None:
    """Except on NTFS, a deleted file would keep its name from a successor for as long as it is open."""
    path = reachable(path)
    os.unlink(_move_aside(path) if _is_open(path, win32.SHARE_DELETE) else path)


def exchange(one: str, other: str) -> bool:
    return False


# Locks


def lock(descriptor: int) -> None:
    """Windows locks block reads, so lock a byte past the end of any file. libhdf5's lock covers that byte too."""
    try:
        place = byref(win32.Overlapped(offset=_LOCK_BYTE))
        win32.LockFile(for_core(descriptor), win32.LOCK_EXCLUSIVELY_AT_ONCE, 0, 1, 0, place)
    except OSError as error:
        if error.winerror == win32.LOCK_VIOLATION:
            raise BlockingIOError(errno.EWOULDBLOCK, error.strerror) from None
        raise


def unlock(descriptor: int) -> None:
    win32.UnlockFile(for_core(descriptor), 0, 1, 0, byref(win32.Overlapped(offset=_LOCK_BYTE)))


def _is_open(path: str, share: int) -> bool | None:
    """Whether others use the file in a way that `share` leaves out. None where that is unknown."""
    try:
        win32.CloseHandle(_create(path, win32.GENERIC_READ, share))
    except OSError as error:
        return True if error.winerror == win32.SHARING_VIOLATION else None
    return False


@contextmanager
def writers_held_back(descriptor: int) -> Iterator[bool | None]:
    yield None


def has_writer(descriptor: int, path: str) -> bool | None:
    return _is_open(path, win32.SHARE_READ | win32.SHARE_DELETE)


# Owners and permissions


def is_private(descriptor: int) -> bool:
    return True  # each user has a temporary folder


def copy_access(source: int, target: int, *, mode_mask: int = 0o7777) -> None:
    """Copy the access control list, but not the owner."""
    rules = ctypes.create_string_buffer(2**17)  # twice the longest list
    with _unless(win32.ACCESS_DENIED, *win32.UNSUPPORTED):
        win32.GetSecurity(for_core(source), win32.DACL, rules, len(rules), byref(ctypes.c_uint32()))
        with _closing(win32.ReOpenFile(for_core(target), win32.WRITE_DAC, win32.SHARE_ALL, 0)) as handle:
            win32.SetSecurity(handle, win32.DACL, rules)


def copy_extended_attributes(source: int, target: int) -> None:
    pass


@contextmanager
def _unless(*codes: int) -> Iterator[None]:
    """These errors end the block quietly."""
    try:
        yield
    except OSError as error:
        if error.winerror not in codes:
            raise

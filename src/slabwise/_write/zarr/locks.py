"""Locks between the writers of one store. They are on regular files, since NFS does not share those on folders."""

from __future__ import annotations

import errno
import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from typing import NamedTuple

from slabwise import _system
from slabwise._stores import durable

_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.0005, 0.02
# By thread and path. A WeakValueDictionary has a callback in Python, which would swallow Ctrl-C.
_opened: dict[object, weakref.ref[FileIO]] = {}


class Held(NamedTuple):
    descriptor: int
    path: str
    is_real: bool  # the file system has locks

    def __call__(self) -> bool:
        """Whether its file is still there."""
        return _is_named(self.descriptor, self.path)


@contextmanager
def held(path: str) -> Iterator[Held]:
    """Waits for the lock, if the file system has any. The holder may give its file another name."""
    holder, wait_s = (os.getpid(), threading.get_ident(), path), _FIRST_WAIT_S
    if earlier := _opened.get(holder):  # leaked by Ctrl-C, so this thread would wait for itself
        _unlock_and_close(earlier())
    while True:
        file, own = _open(path), None
        try:
            if file is not None:
                _opened[holder] = own = weakref.ref(file)
                if lock := _taken(file.fileno(), path):
                    try:
                        yield lock
                    finally:
                        if not file.closed:
                            with suppress(OSError):
                                if lock():
                                    _system.unlink(path)
                    return
        finally:
            _unlock_and_close(file)
            if _opened.get(holder) is own:
                _opened.pop(holder, None)
        if file is not None:
            time.sleep(wait_s)
            wait_s = min(2 * wait_s, _LONGEST_WAIT_S)


def _open(path: str) -> FileIO | None:
    """The last holder removes the file, and may remove its folder. A file object closes itself if it is lost."""
    try:
        return FileIO(_system.open_file(path, os.O_RDWR | os.O_CREAT), "r+")
    except FileNotFoundError:
        if os.path.islink(path) or os.path.islink(os.path.dirname(path)):
            raise
    with suppress(FileExistsError):
        os.makedirs(os.path.dirname(path))
    return None


def _taken(descriptor: int, path: str) -> Held | None:
    is_real = True
    try:
        _system.lock(descriptor)
    except BlockingIOError:
        return None
    except OSError:
        is_real = False
    return Held(descriptor, path, is_real) if _is_named(descriptor, path) else None


def _unlock_and_close(file: FileIO | None) -> None:
    if file is not None and not file.closed:
        with file, suppress(OSError):
            _system.unlock(file.fileno())


def _is_named(descriptor: int, path: str) -> bool:
    try:
        return durable.is_named(descriptor, path)
    except OSError as error:
        if error.errno != errno.ESTALE:  # another NFS client has removed it
            raise
        return False


def is_abandoned(path: str) -> bool:
    """Whether the lock is known to have no holder."""
    try:
        descriptor = _system.open_file(path, os.O_RDWR)
        try:
            _system.lock(descriptor)
        finally:
            durable.close_locked(descriptor)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True

"""Locks between saves to one store. They are on regular files, since NFS does not share those on folders."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from slabwise import _system
from slabwise._stores import durable

_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.001, 0.05


@contextmanager
def held(path: str) -> Iterator[Callable[[], bool]]:
    """Waits for the lock, if the file system has any, and gives a test of whether its file is still there."""
    wait_s = _FIRST_WAIT_S
    while (descriptor := _try(path)) is None:
        time.sleep(wait_s)
        wait_s = min(2 * wait_s, _LONGEST_WAIT_S)
    try:
        yield partial(_is_named, descriptor, path)
    finally:
        with suppress(OSError):
            _system.unlink(path)
        durable.close_locked(descriptor)


def _try(path: str) -> int | None:
    """The last holder removes the file, and may remove its folder."""
    with suppress(FileExistsError):
        os.makedirs(os.path.dirname(path))
    with ExitStack() as stack:
        try:
            descriptor = _system.open_file(path, os.O_RDWR | os.O_CREAT)
        except FileNotFoundError:
            if os.path.islink(path) or os.path.islink(os.path.dirname(path)):
                raise
            return None
        stack.callback(durable.close_locked, descriptor)
        try:
            _system.lock(descriptor)
        except BlockingIOError:
            return None
        except OSError:  # the file system has no locks
            pass
        if not _is_named(descriptor, path):
            return None
        stack.pop_all()
        return descriptor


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

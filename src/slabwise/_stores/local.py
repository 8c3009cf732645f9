"""One version of a local file."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from slabwise import _native, _system
from slabwise._base.errors import (
    BadValueError,
    IsAFolderError,
    LockedError,
    NoSuchFileError,
    RefusedContentError,
    from_os_error,
    nearest_names,
)
from slabwise._stores.snapshot import Snapshot, unique_mark


def being_written(path: str) -> LockedError:
    return LockedError(f"{path} is open for writing, so it may be incomplete. Close it there first.")


class LocalFile(Snapshot):
    """The core holds a descriptor for it only while it is among the most recently opened."""

    core: _native.LocalFile
    is_direct = True

    def __init__(
        self, path: str, *, may_be_locked: bool = True, is_superseded: Callable[[], bool] | None = None
    ) -> None:
        """The file's own writer gives `is_superseded`, for changes that have not reached the disk."""
        self._is_superseded, self.is_ours = is_superseded, is_superseded is not None
        self.path, self.core = path, _open(path)
        self.stamp = stamp = self.core.stamp
        self.size, self.version = stamp[2], (stamp[2], stamp[3])
        # File times advance in ticks, so a second write within the same tick would go unnoticed. Wait for it to pass.
        while True:
            is_settled = self.core.is_settled()
            if not may_be_locked and self.is_locked_by_writer():
                raise being_written(path)
            if is_settled:
                return
            time.sleep(0.0005)

    def release(self) -> None:
        self.core.release()

    def changed(self) -> bool:
        return (self._is_superseded is not None and self._is_superseded()) or self.core.changed()

    def is_locked_by_writer(self) -> bool:
        return self.core.is_locked_by_writer()

    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        self.check(offset, to.nbytes)
        self.core.read_into(offset, to)


def release_if_in_the_way(file: Snapshot) -> None:
    """On Windows, an open descriptor would keep others from replacing the file."""
    if _system.OPEN_FILES_ARE_IN_THE_WAY and isinstance(file, LocalFile):
        file.release()


class ScratchFile(Snapshot):
    """A finished file that is known only by its descriptor, such as a temporary one."""

    is_direct = True

    def __init__(self, descriptor: int, *, is_borrowed: bool = False) -> None:
        """It takes a copy of the descriptor, unless the caller keeps that open during every read."""
        opened = _system.for_core(descriptor)
        self.path, own = "a temporary file", _native.stamp_of(opened)
        self.size, self.stamp = own[2], [*own[:3], *unique_mark()]
        self.version, self.core = tuple(self.stamp), _native.ScratchFile(opened, self.stamp, is_borrowed)

    def changed(self) -> bool:
        return False

    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        self.core.read_into(offset, to)


def _open(path: str) -> _native.LocalFile:
    try:
        return _native.LocalFile(os.fsencode(path))
    except FileNotFoundError as error:
        missing = NoSuchFileError(f"There is no file {path}.{_similar_files(path)}")
        missing.errno = error.errno
        raise missing from None
    except IsADirectoryError:
        raise IsAFolderError(f"{path} is a folder, not a file.") from None
    except OSError as error:
        if error.errno == errno.ESPIPE:
            raise RefusedContentError(f"{path} is not a regular file, so it cannot be read in slices.") from None
        raise from_os_error(error, f"Cannot open {path}") from None
    except ValueError as error:
        raise BadValueError(f"{path!r} is not a path: {error}.") from None


def _similar_files(path: str) -> str:
    folder, name = os.path.split(path)
    try:
        with os.scandir(folder) as entries:
            offer = nearest_names(name, (entry.name for entry in entries))
    except OSError:
        return ""
    return offer if offer.endswith("?") else ""

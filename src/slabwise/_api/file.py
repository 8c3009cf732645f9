from __future__ import annotations

from typing import Self

from slabwise._api import writing
from slabwise._api.group import Group
from slabwise._base.errors import BadTypeError
from slabwise._handles.handle import Handle
from slabwise._handles.tracker import Tracker


class File(Group):
    """An open file, as `slabwise.open` returns it. It is the root Group of that file.

    Use it in a `with` statement. Leaving the block commits any changes and closes the file, while an exception undoes
    the changes since the last commit. Groups, Datasets and Views that you took from the file close with it.

    Zarr has no transactions. There, each call is stored when it returns, and nothing is undone.
    """

    def __init__(self, place: Tracker, *others: object, **options: object) -> None:
        if not isinstance(place, Tracker):
            raise BadTypeError("slabwise.File is not called as h5py.File is. Use `slabwise.open(path, mode)`.")
        super().__init__(place)

    def commit(self) -> None:
        """Make the changes so far permanent, so that they survive a crash and other readers see them.

        Raises:
            PermissionError: The file is open for reading.
            OSError: The changes could not be stored, for example because the disk is full. The file keeps its last
                commit.
        """
        writing.handle.writable(self._handle).commit()

    def close(self) -> None:
        """Commit any changes, and close the file. Closing it again does nothing.

        Raises:
            OSError: The commit failed. The file is closed all the same, and keeps its last commit.
        """
        try:
            if self._handle.writer and not self._handle.writer.ended:
                self.commit()
        finally:
            self._handle.close()

    def __enter__(self) -> Self:
        if writer := self._handle.writer:
            writer.is_in_block = True
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """An exception undoes everything since the last commit."""
        if error is None:
            self.close()
        else:
            self._handle.close()

    def __repr__(self) -> str:
        return f"<slabwise.File {self.source}{', closed' if self._handle.closed else ''}>"


def as_file(handle: Handle) -> File:
    return File(Tracker(handle, "/", handle.opened()))

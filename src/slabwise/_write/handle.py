"""The Handle of a file that is open for writing."""

from __future__ import annotations

from contextlib import AbstractContextManager

from slabwise._base.errors import ReadOnlyError
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import Node
from slabwise._handles.handle import Handle
from slabwise._stores.source import LocalPath
from slabwise._write.writer import Writer


class WritingHandle(Handle):
    """Reads see the writer's changes. A pickle of it opens the file for reading."""

    writer: Writer

    def __init__(self, path: str, mode: str) -> None:
        super().__init__(LocalPath(path), lazily=True)
        self.writer = Writer(path, mode)

    def check_open(self) -> None:
        self.writer.check_open()

    def root(self) -> Node:
        return self.writer.root()

    def using(self) -> AbstractContextManager[None]:
        return self.writer.using()

    def close(self) -> None:
        super().close()
        self.writer.close()


def writer_of(handle: Handle) -> Writer:
    handle.check_open()
    if isinstance(handle, WritingHandle):
        return handle.writer
    if not isinstance(handle.root(), Hdf5Node):
        raise ReadOnlyError(f"{handle.source} cannot be changed in place. Write a new array with slabwise.save().")
    raise ReadOnlyError(f"{handle.source} is open for reading. Open it with the mode 'a' to change it.")

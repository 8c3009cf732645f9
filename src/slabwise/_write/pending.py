"""What a read sees of a file that is open for writing."""

from __future__ import annotations

import os
import struct
import weakref
from typing import Any, Protocol

from numpy.typing import NDArray

from slabwise._base.errors import RefusedContentError
from slabwise._formats.hdf5.file import Hdf5File
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import Node
from slabwise._stores.local import LocalFile
from slabwise._stores.snapshot import Snapshot
from slabwise._stores.source import LocalPath
from slabwise._write.overlay import Overlay


class Edited(Protocol):
    """What a reader needs of the Writer."""

    path: str
    generation: int
    is_changed: bool

    @property
    def overlay(self) -> Overlay: ...

    def flush(self) -> None: ...


def current_root(writer: Edited) -> Node:
    """The tree with all changes so far. Its file counts as changed once the writer's `generation` moves on."""
    return _root_of(_Pending(writer) if writer.is_changed else _Committed(writer))


def steady_root(writer: Edited) -> Hdf5Node:
    """The same, for a change that reads objects while it adds others. It must neither free nor overwrite those."""
    return _root_of(_Steady(writer))


def _root_of(file: Snapshot) -> Hdf5Node:
    if (hdf5 := Hdf5File.open(file, LocalPath(file.path))) is None:
        raise RefusedContentError(f"{file.path} is not an HDF5 file, so nothing can be added to it.")
    root = Hdf5Node.root(hdf5)
    root.source = hdf5.source
    return root


class _Generation:
    def __init__(self, writer: Edited) -> None:
        self._writer, self._number = weakref.ref(writer), writer.generation

    def is_over(self) -> bool:
        writer = self._writer()
        return writer is None or writer.generation != self._number


class _Committed(LocalFile):
    is_ours = True

    def __init__(self, writer: Edited) -> None:
        super().__init__(writer.path)
        self._generation = _Generation(writer)

    def changed(self) -> bool:
        return self._generation.is_over() or super().changed()


class _Pending(Snapshot):
    """The file as it would be if it were committed now."""

    is_ours = is_pending = True

    def __init__(self, writer: Edited) -> None:
        writer.flush()
        self._generation, self._overlay = _Generation(writer), writer.overlay
        self.path, self.size = writer.path, self._overlay.size
        self.stamp = [-1, -1, self.size, *struct.unpack("qq", os.urandom(16))]
        self.version = tuple(self.stamp)

    def changed(self) -> bool:
        return self._generation.is_over()

    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        if self.changed():
            raise self.changed_error()
        self.check(offset, to.nbytes)
        self._overlay.read_at(offset, to)


class _Steady(_Pending):
    def changed(self) -> bool:
        return False

    def check(self, offset: int, count: int) -> None:
        self.size = self._overlay.size
        super().check(offset, count)

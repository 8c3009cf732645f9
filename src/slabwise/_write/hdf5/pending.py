"""What a read sees of a file that is open for writing."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, Protocol

from numpy.typing import NDArray

from slabwise._base.errors import RefusedContentError
from slabwise._formats.hdf5.file import Hdf5File
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import Node
from slabwise._stores.local import LocalFile
from slabwise._stores.snapshot import Snapshot, unique_mark
from slabwise._stores.source import LocalPath
from slabwise._write.transaction.overlay import Overlay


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
    if writer.is_changed:
        return _root_of(_Pending(writer))
    return _root_of(LocalFile(writer.path, is_superseded=_until_next_generation(writer)))


def steady_root(writer: Edited) -> Hdf5Node:
    """As `current_root`, but it stays valid during a change, which must not free or overwrite what it reads."""
    return _root_of(_Pending(writer, is_steady=True))


def _root_of(file: Snapshot) -> Hdf5Node:
    if (hdf5 := Hdf5File.open(file, LocalPath(file.path))) is None:
        raise RefusedContentError(f"{file.path} is not an HDF5 file, so nothing can be added to it.")
    root = Hdf5Node.root(hdf5)
    root.source = hdf5.source
    return root


def _until_next_generation(writer: Edited) -> Callable[[], bool]:
    reference, number = weakref.ref(writer), writer.generation
    return lambda: getattr(reference(), "generation", None) != number


class _Pending(Snapshot):
    """The file as it would be if it were committed now."""

    is_ours = True

    def __init__(self, writer: Edited, *, is_steady: bool = False) -> None:
        writer.flush()
        self._is_steady, self._is_superseded, self._overlay = is_steady, _until_next_generation(writer), writer.overlay
        self.path, self.size = writer.path, self._overlay.size
        self.stamp = [-1, -1, self.size, *unique_mark()]
        self.version = tuple(self.stamp)

    def changed(self) -> bool:
        return not self._is_steady and self._is_superseded()

    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        if self.changed():
            raise self.changed_error()
        self.check(offset, to.nbytes)
        self._overlay.read_at(offset, to)

    def check(self, offset: int, count: int) -> None:
        if self._is_steady:
            self.size = self._overlay.size
        super().check(offset, count)

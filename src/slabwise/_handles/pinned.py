"""One version of a file or an array, as a small value that any process can open again."""

from __future__ import annotations

import hashlib
import pickle
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.read import read
from slabwise._base.config import one_thread
from slabwise._base.errors import ChangedError
from slabwise._base.operation import Operation
from slabwise._base.schedulers import in_parallel_task
from slabwise._base.shapes import Shape
from slabwise._conventions.transforms import Transform
from slabwise._handles.handle import Handle, settled
from slabwise._handles.tracker import ArrayTracker
from slabwise._selection.selection import Selection
from slabwise._stores.recent import Recent
from slabwise._stores.source import Source

_handles: Recent[Handle] = Recent(32)  # each keeps the arrays opened through it, by name


class PinnedFile:
    def __init__(self, source: Source, version: tuple[object, ...]) -> None:
        self.source, self.version = source, version
        self._key = hashlib.blake2b(pickle.dumps((source.token, version)), digest_size=16).digest()

    def adopt(self, handle: Handle) -> None:
        """Take over an open handle, so that the first read need not open the file. Nobody else may close it."""
        self.release()
        _handles.put(self._key, handle)

    def handle(self) -> Handle:
        handle = _handles.get(self._key) or _handles.put(self._key, Handle(self.source))
        if settled(handle.root).file.version != self.version:
            self.release()
            raise changed_since_opened(self.source.label)
        return handle

    def release(self) -> None:
        """Close the cached handle. Anyone else who uses this version reopens the file at the next read."""
        if (handle := _handles.take(self._key)) is not None:
            handle.release()


@dataclass(frozen=True)
class PinnedArray:
    file: PinnedFile
    name: str
    version: tuple[object, ...]  # of the file that holds it, which is not `file` behind an external link
    shape: Shape
    dtype: np.dtype[Any]
    transform: Transform | None = None

    @property
    def label(self) -> str:
        return f"{self.file.source}: {self.name}"

    def read(self, selection: Selection) -> NDArray[Any]:
        def work(array: Array) -> NDArray[Any]:
            info = array.info
            shape = (
                (min(info.shape[0], self.shape[0]), *info.shape[1:]) if info.is_growing and info.shape else info.shape
            )
            if (info.file.version, shape, info.dtype) != (self.version, self.shape, self.dtype):
                raise changed_since_opened(info.file.path)
            return read(array, selection, Operation())

        with one_thread() if in_parallel_task() else nullcontext():
            return ArrayTracker.open(self.file.handle(), self.name, self.transform).run(work)


def changed_since_opened(source: str) -> ChangedError:
    return ChangedError(f"{source} has changed since it was opened, and two versions are never mixed. Open it again.")

"""The Handle of a file that is open for writing. Each format that can change in place has its own."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from slabwise._base.errors import ReadOnlyError
from slabwise._base.shapes import Shape
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.zarr.metadata import Metadata
from slabwise._handles.handle import Handle
from slabwise._selection.selection import Selection
from slabwise._stores.source import RemotePath, Source
from slabwise._write.values.storage import StorageRequest

Select: TypeAlias = Callable[[Shape, str], Selection]  # takes the array's shape and label


class WritingHandle(Handle, ABC):
    """Reads see its changes, and a pickle of it opens the file for reading.

    Paths are plain and absolute. The methods are those of Group, Dataset and Attributes, with their keywords.
    """

    has_shards = False

    @abstractmethod
    def write(self, path: str, value: Any, requested: StorageRequest, **options: Any) -> None: ...

    @abstractmethod
    def create(
        self, path: str, shape: Shape, dtype: np.dtype[Any], requested: StorageRequest, **options: Any
    ) -> None: ...

    @abstractmethod
    def append(self, path: str, rows: Any, requested: StorageRequest, **options: Any) -> None: ...

    @abstractmethod
    def append_steps(self, path: str, value: Any, dim: str, requested: StorageRequest, **options: Any) -> None: ...

    @abstractmethod
    def assign(self, path: str, select: Select, value: Any, fields: str | list[str] | None) -> None: ...

    @abstractmethod
    def resize(self, path: str, size: Any, axis: Any) -> None: ...

    @abstractmethod
    def set_attributes(self, path: str, attrs: dict[str, Any]) -> None: ...

    @abstractmethod
    def delete_attribute(self, path: str, name: str) -> None: ...

    @abstractmethod
    def link(self, path: str, target: str, file: Any, **options: Any) -> None: ...

    @abstractmethod
    def move(self, path: str, new_path: str) -> None: ...

    @abstractmethod
    def delete(self, path: str) -> None: ...

    @abstractmethod
    def commit(self) -> None: ...


def is_folder(source: Source) -> bool:
    """Whether the source is a folder that can be written to, on a disk or in a bucket."""
    if isinstance(source, RemotePath):
        return not source.url.is_http and source.seems_folder() is not False
    return source.local_path is not None and os.path.isdir(source.local_path)


def writable(handle: Handle) -> WritingHandle:
    handle.check_open()
    if isinstance(handle, WritingHandle):
        return handle
    if not isinstance(root := handle.root(), Hdf5Node) and not (
        isinstance(root.file, Metadata) and is_folder(handle.source)
    ):
        raise ReadOnlyError(f"{handle.source} cannot be changed in place. Write a new array with slabwise.save().")
    raise ReadOnlyError(f"{handle.source} is open for reading. Open it with the mode 'a' to change it.")

"""The Handle of an HDF5 file that is open for writing."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from slabwise._base.shapes import Shape
from slabwise._formats.node import Node
from slabwise._stores.source import LocalPath
from slabwise._write.handle import Select, WritingHandle
from slabwise._write.hdf5 import operations
from slabwise._write.hdf5.writer import Writer
from slabwise._write.values.storage import StorageRequest


class Hdf5Handle(WritingHandle):
    """Modules that a plain save does not need are imported on first use."""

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

    def write(self, path: str, value: Any, requested: StorageRequest, **options: Any) -> None:
        operations.write(self.writer, path, value, requested, **options)

    def create(self, path: str, shape: Shape, dtype: np.dtype[Any], requested: StorageRequest, **options: Any) -> None:
        operations.create(self.writer, path, shape, dtype, requested, **options)

    def append(self, path: str, rows: Any, requested: StorageRequest, **options: Any) -> None:
        from slabwise._write.hdf5 import growth

        growth.append(self.writer, path, rows, requested, **options)

    def append_steps(self, path: str, value: Any, dim: str, requested: StorageRequest, **options: Any) -> None:
        from slabwise._write.hdf5 import growth

        growth.append_steps(self.writer, path, value, dim, requested, **options)

    def assign(self, path: str, select: Select, value: Any, fields: str | list[str] | None) -> None:
        from slabwise._write.hdf5 import assignment

        assignment.assign(self.writer, path, select, value, fields)

    def resize(self, path: str, size: Any, axis: Any) -> None:
        from slabwise._write.hdf5 import growth

        growth.resize(self.writer, path, size, axis)

    def set_attributes(self, path: str, attrs: dict[str, Any]) -> None:
        operations.set_attributes(self.writer, path, attrs)

    def delete_attribute(self, path: str, name: str) -> None:
        operations.delete_attribute(self.writer, path, name)

    def link(self, path: str, target: str, file: Any, **options: Any) -> None:
        from slabwise._write.hdf5 import links

        links.link(self.writer, path, target, file, **options)

    def move(self, path: str, new_path: str) -> None:
        from slabwise._write.hdf5 import links

        links.move(self.writer, path, new_path)

    def delete(self, path: str) -> None:
        from slabwise._write.hdf5 import links

        links.delete(self.writer, path)

    def commit(self) -> None:
        self.writer.commit()

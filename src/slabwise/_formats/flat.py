"""Files that hold named arrays and nothing else."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from typing import Any

import numpy as np

from slabwise import _native
from slabwise._base.errors import BadTypeError
from slabwise._base.shapes import Shape
from slabwise._formats.info import ArrayInfo, Chunks, addressable_sides
from slabwise._formats.node import Node, no_such_name, path_parts
from slabwise._stores.snapshot import FAULTS, Snapshot


def contiguous(
    file: Snapshot,
    name: str,
    address: int,
    shape: Shape,
    dtype: np.dtype[Any],
    offset: int,
    *,
    is_swapped: bool = False,
) -> ArrayInfo:
    """An array in C order that is one run of the file's bytes."""
    sides = addressable_sides(shape, dtype.itemsize)
    if size := math.prod(shape) * dtype.itemsize:
        file.check(offset, size)
    storage = Chunks(file, _native.one_location(offset if size else 0, size), is_swapped=is_swapped)
    return ArrayInfo(file, f"/{name}", address, shape, dtype, sides, False, storage)


class _Attributed(Node):
    attributes: Mapping[str, Any] = {}

    def attribute_names(self) -> list[str]:
        return list(self.attributes)

    def attribute(self, name: str, *, addresses: bool = False) -> Any:
        return copy(self.attributes.get(name))


class FlatArray(_Attributed):
    kind = "dataset"
    axis_names: tuple[str | None, ...] | None = None

    def __init__(self, file: Snapshot, name: str, address: int, describe: Callable[[], ArrayInfo]) -> None:
        self.file, self.address = file, address
        self._name, self._describe = name, describe

    def find(self, path: str) -> Node:
        raise no_such_name(self, "", path, f"{self._name}/{path}")

    def dims(self) -> tuple[str | None, ...]:
        return super().dims() if self.axis_names is None else self.axis_names

    def describe(self) -> ArrayInfo:
        try:
            return self._describe()
        except FAULTS as fault:
            raise self.file.explained(fault, f"/{self._name}") from None


class FlatRoot(_Attributed):
    """A name may contain slashes, as in a zip archive; they make no groups."""

    kind = "group"
    address = -1

    def __init__(self, file: Snapshot, arrays: Mapping[str, Node], main_array: str | None = None) -> None:
        self.file, self._arrays, self.main_array = file, arrays, main_array

    @classmethod
    def of_one(cls, name: str, info: ArrayInfo) -> FlatRoot:
        return cls(info.file, {name: FlatArray(info.file, name, 0, lambda: info)}, main_array=name)

    def names(self) -> Iterator[str]:
        return iter(self._arrays)

    def join(self, group: str, path: str) -> str:
        return f"/{path}" if path in self._arrays else super().join(group, path)

    def find(self, path: str) -> Node:
        name = "/".join(path_parts(path))
        for spelling in (path.removeprefix("/"), path, name, name.removesuffix(".npy")):
            if spelling in self._arrays:
                return self._arrays[spelling]
        if name:
            raise no_such_name(self, "", name, name)
        return self

    def describe(self) -> ArrayInfo:
        raise BadTypeError(f"{self.file.path}: / is a group, not an array.")

"""A selection as lanes: each gives the source coordinates along one axis of the result."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._shapes import Shape

Column: TypeAlias = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Span:
    """Evenly spaced indices on one axis."""

    axis: int
    indices: range

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(frozen=True, eq=False)
class Points:
    """Index arrays of one shape, one for each of `axes`, read in C order. They are in range, and may be negative."""

    axes: tuple[int, ...]
    sizes: Shape
    arrays: tuple[NDArray[Any], ...]

    def __len__(self) -> int:
        return self.arrays[0].size

    def batches(self, most: int) -> Iterator[tuple[Column, ...]]:
        for start in range(0, len(self), most):
            columns = (_flat(array, start, start + most).astype(np.int64) for array in self.arrays)
            yield tuple(np.where(at < 0, at + size, at) for at, size in zip(columns, self.sizes, strict=True))


class Mask:
    """The true places of a boolean array. They are listed a batch at a time, since the list is far larger."""

    def __init__(self, first_axis: int, mask: NDArray[np.bool_]) -> None:
        self.axes = tuple(range(first_axis, first_axis + mask.ndim))
        self._mask = mask
        self._count = int(np.count_nonzero(mask))

    def __len__(self) -> int:
        return self._count

    def batches(self, most: int) -> Iterator[tuple[Column, ...]]:
        held: list[Column] = []
        count = 0
        for start in range(0, self._mask.size, most):
            found = np.flatnonzero(_flat(self._mask, start, start + most)) + start
            if count + len(found) > most:
                yield np.unravel_index(np.concatenate(held), self._mask.shape)
                held, count = [], 0
            if len(found):
                held.append(found)
                count += len(found)
        if held:
            yield np.unravel_index(np.concatenate(held), self._mask.shape)


def _flat(array: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
    return array.reshape(-1)[start:stop] if array.flags.c_contiguous else array.flat[start:stop]


Lane: TypeAlias = Span | Points | Mask


class Request(NamedTuple):
    """One lane for each source axis or group of axes, in the order of the result, and the result's shape."""

    lanes: tuple[Lane, ...]
    shape: Shape
    scalar: bool = False  # NumPy would give an element, not an array

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def by_lane(self, result: NDArray[Any]) -> NDArray[Any]:
        """A view of the result with one axis for each lane."""
        return result.reshape(tuple(map(len, self.lanes)), copy=False)

"""What one axis of a result takes from its source."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._base.shapes import Shape

Column: TypeAlias = NDArray[np.int64]


class Range(NamedTuple):
    """Evenly spaced indices on one axis."""

    axis: int
    indices: range

    @property
    def length(self) -> int:
        return len(self.indices)

    def part(self, where: slice) -> Range:
        return Range(self.axis, self.indices[where])


class Points(NamedTuple):
    """A contiguous column of indices, none negative, for each of `axes`."""

    axes: tuple[int, ...]
    columns: tuple[Column, ...]

    @property
    def length(self) -> int:
        return len(self.columns[0])

    def part(self, where: slice) -> Points:
        return Points(self.axes, tuple(column[where] for column in self.columns))

    def batches(self, most: int) -> Iterator[Points]:
        return (self.part(slice(start, start + most)) for start in range(0, self.length, most))


@dataclass(frozen=True, eq=False)
class IndexArrays:
    """A user's index arrays, broadcast to one shape and read in C order. They are in range, and may be negative."""

    axes: tuple[int, ...]
    sizes: Shape
    arrays: tuple[NDArray[Any], ...]

    @property
    def length(self) -> int:
        return self.arrays[0].size

    def batches(self, most: int) -> Iterator[Points]:
        for start in range(0, self.length, most):
            columns = (_flat(array, start, start + most).astype(np.int64) for array in self.arrays)
            wrapped = (np.where(at < 0, at + size, at) for at, size in zip(columns, self.sizes, strict=True))
            yield Points(self.axes, tuple(wrapped))


class Mask:
    """The true places of a boolean array. They are listed a batch at a time, since the list is far larger."""

    def __init__(self, first_axis: int, mask: NDArray[np.bool_]) -> None:
        self.axes = tuple(range(first_axis, first_axis + mask.ndim))
        self.length = int(np.count_nonzero(mask))
        self._mask = mask

    def batches(self, most: int) -> Iterator[Points]:
        held: list[Column] = []
        count, step = 0, max(most, 4096)
        for start in range(0, self._mask.size, step):
            found = np.flatnonzero(_flat(self._mask, start, start + step)) + start
            if count + len(found) > most:
                yield from self._points(held).batches(most)
                held, count = [], 0
            if len(found):
                held.append(found)
                count += len(found)
        yield from self._points(held).batches(most)

    def _points(self, places: list[Column]) -> Points:
        columns = np.unravel_index(np.concatenate([np.empty(0, np.int64), *places]), self._mask.shape)
        return Points(self.axes, tuple(map(np.ascontiguousarray, columns)))


def _flat(array: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
    return array.reshape(-1)[start:stop] if array.flags.c_contiguous else array.flat[start:stop]


Listed: TypeAlias = Range | Points
Indexer: TypeAlias = Listed | IndexArrays | Mask

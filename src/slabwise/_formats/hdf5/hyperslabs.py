"""HDF5's selections. A mapping pairs the elements of two of them by their ranks, which count in C order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._base.shapes import Shape, steps_of
from slabwise._selection.indexers import Column
from slabwise._stores.snapshot import Damage

StoredSelection: TypeAlias = tuple[int, int, tuple[int, ...]]  # as native/hdf5/dataset.h describes it
NOTHING, EVERYTHING, REGULAR, IRREGULAR = range(4)
_MOST_ROWS = 2**22


class Stripes(NamedTuple):
    """What a regular selection takes along one axis: `total` indices, in blocks that start `stride` apart."""

    start: int
    stride: int
    block: int  # 1 unless the blocks have gaps between them
    total: int  # negative for no limit

    @classmethod
    def of(cls, start: int, stride: int, count: int, block: int) -> Stripes:
        total = -1 if min(count, block) < 0 else count * block
        return cls(start, 1, 1, total) if count == 1 or stride == block else cls(start, stride, block, total)

    @property
    def stop(self) -> int:
        return self.at(self.total - 1) + 1 if self.total else 0

    def at(self, rank: int) -> int:
        return self.start + rank // self.block * self.stride + rank % self.block

    def below(self, size: int) -> int:
        """How many indices an axis of that size would hold, if there were no limit."""
        turns, rest = divmod(max(size - self.start, 0), self.stride)
        return turns * self.block + min(rest, self.block)

    def runs(self) -> list[tuple[int, range]]:
        """Ranges, each with the rank of its first index."""
        if self.block == 1:
            return [(0, range(self.start, self.stop, self.stride))]
        firsts = range(0, self.total, self.block)
        return [(at, range(self.at(at), self.at(at) + min(self.block, self.total - at))) for at in firsts]


class Regular(NamedTuple):
    axes: Sequence[Stripes]

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def total(self) -> int:
        return math.prod(axis.total for axis in self.axes)

    @property
    def stops(self) -> Shape:
        return tuple(axis.stop for axis in self.axes)

    @property
    def unlimited(self) -> int | None:
        return next((number for number, axis in enumerate(self.axes) if axis.total < 0), None)

    @property
    def box_count(self) -> int:
        return math.prod(-(-axis.total // axis.block) for axis in self.axes if axis.block > 1)

    def cut(self, axis: int, total: int) -> Regular:
        return Regular([each._replace(total=total) if n == axis else each for n, each in enumerate(self.axes)])

    def along(self, axes: Sequence[int]) -> Regular:
        return Regular([self.axes[axis] for axis in axes])

    def range_along(self, axis: int) -> range:
        """The indices along an axis whose `block` is 1."""
        return self.axes[axis].runs()[0][1]

    def boxes(self, shape: Shape) -> Iterator[tuple[tuple[range, ...], Shape]]:
        """Strided boxes that make up what lies inside the shape, each with the ranks of its first corner."""
        axes = [
            axis._replace(total=min(axis.total, axis.below(size))) for axis, size in zip(self.axes, shape, strict=True)
        ]
        if all(axis.total for axis in axes):
            for runs in itertools.product(*(axis.runs() for axis in axes)):
                yield tuple(run for _, run in runs), tuple(first for first, _ in runs)

    def ranks(self, columns: Sequence[Column], count: int) -> tuple[NDArray[np.bool_], Column]:
        """Which points are selected, and their ranks. The points come from `boxes`, so all of them are."""
        ranks = np.zeros(count, np.int64)
        for (start, stride, block, total), column in zip(self.axes, columns, strict=True):
            turns, rest = np.divmod(column - start, stride)
            ranks = ranks * total + turns * block + rest
        return np.ones(count, bool), ranks

    def points(self, ranks: Column) -> list[Column]:
        places = np.unravel_index(ranks, [axis.total for axis in self.axes])
        return [axis.at(place) for axis, place in zip(self.axes, places, strict=True)]  # type: ignore[arg-type, misc]


def check_rows(selections: Iterable[NDArray[np.int64]]) -> None:
    """Bound the memory that a dataset's irregular selections take together, given their corners."""
    rows = 0
    for corners in selections:
        rows += sum(map(math.prod, (corners[:, 1, :-1] - corners[:, 0, :-1] + 1).tolist()))
        if rows > _MOST_ROWS:
            raise Damage(f"has irregular selections past the limit of {_MOST_ROWS:,} rows")


class Irregular:
    """A selection of arbitrary boxes, held as runs along the last axis."""

    unlimited, box_count = None, 1

    def __init__(self, corners: NDArray[np.int64]) -> None:
        """`corners[box]` has its first corner and its last."""
        self.rank, self._starts = corners.shape[2], corners[:, 0].min(axis=0).tolist()
        self.stops: Shape = tuple((corners[:, 1].max(axis=0) + 1).tolist())
        sides = (corners[:, 1] - corners[:, 0] + 1).tolist()
        if math.prod(self.stops) >= 2**62:
            raise Damage("has an irregular selection that is too large to address")
        steps, firsts, lengths = steps_of(self.stops), [], []
        for corner, box in zip(corners[:, 0].tolist(), sides, strict=True):
            rows = np.array([corner[-1]])
            for at, side, step in zip(corner[:-1], box, steps, strict=False):
                rows = np.add.outer(rows, np.arange(at, at + side) * step).ravel()
            firsts.append(rows)
            lengths.append(np.full(len(rows), box[-1]))
        order = np.argsort(np.concatenate(firsts))
        self._firsts, self._lengths = np.concatenate(firsts)[order], np.concatenate(lengths)[order]
        if (self._firsts[1:] < (self._firsts + self._lengths)[:-1]).any():
            raise Damage("is damaged: the boxes of one of its selections overlap")
        self._ranks = np.cumsum(self._lengths) - self._lengths
        self.total = int(self._lengths.sum())

    def along(self, axes: Sequence[int]) -> Irregular:
        """An irregular selection cannot be split by axis, so `axes` is always all of them."""
        return self

    def boxes(self, shape: Shape) -> Iterator[tuple[tuple[range, ...], Shape]]:
        """Only the bounding box."""
        if all(box := tuple(map(range, self._starts, map(min, self.stops, shape)))):
            yield box, ()

    def ranks(self, columns: Sequence[Column], count: int) -> tuple[NDArray[np.bool_], Column]:
        offsets = np.ravel_multi_index(tuple(columns), self.stops)
        runs = np.searchsorted(self._firsts, offsets, side="right") - 1
        within = offsets - self._firsts[runs]
        return (runs >= 0) & (within < self._lengths[runs]), self._ranks[runs] + within

    def points(self, ranks: Column) -> list[Column]:
        runs = np.searchsorted(self._ranks, ranks, side="right") - 1
        return list(np.unravel_index(self._firsts[runs] + ranks - self._ranks[runs], self.stops))


Hyperslab: TypeAlias = Regular | Irregular


def everything(shape: Shape) -> Regular:
    return Regular([Stripes(0, 1, 1, size) for size in shape])

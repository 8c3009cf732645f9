"""What an object or region reference points to. Selections are serialized as in section VIII.A of the specification."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._base import machine
from slabwise._base.shapes import Shape
from slabwise._formats.hdf5.file import Hdf5File
from slabwise._selection.keys import numpy_selection, outer_selection
from slabwise._selection.selection import Selection
from slabwise._stores.snapshot import Damage

_NONE, _POINTS, _HYPERSLAB, _ALL = range(4)
_IMPOSSIBLE = "is damaged: its region is impossible"


class Region(NamedTuple):
    """`numbers` has a row for each point, for each axis if it is regular, or for each block's first and last corner."""

    kind: Literal["all", "none", "points", "regular", "blocks"]
    numbers: NDArray[np.int64]

    def check(self, shape: Shape) -> None:
        if self.kind in ("all", "none"):
            return
        if self.kind == "regular":
            axes = self.numbers.tolist()
            last = [start + stride * (count - 1) + block - 1 for start, stride, count, block in axes]
            is_sound = all(count and block and (count == 1 or stride >= block) for _, stride, count, block in axes)
        else:
            last = self.numbers.max(axis=0).tolist()
            is_sound = self.kind == "points" or bool(np.all(self.numbers[::2] <= self.numbers[1::2]))
        if not is_sound or len(last) != len(shape) or any(at >= size for at, size in zip(last, shape, strict=True)):
            raise Damage(f"has a region that does not lie in its dataset of shape {shape}")

    def selection(self, shape: Shape, label: str) -> Selection:
        """As in h5py, it keeps the axes if it is a product of them, and otherwise lists its elements."""
        self.check(shape)
        if self.kind == "all":
            return Selection.everything(shape)
        if self.kind == "none":
            return numpy_selection(tuple(slice(0) for _ in shape) or False, shape, label)
        if self.kind == "points":
            return numpy_selection(tuple(self.numbers.T), shape, label)
        if self.kind == "regular":
            return outer_selection(tuple(_along(*axis) for axis in self.numbers.tolist()), shape, label)
        firsts, sides = self.numbers[::2], self.numbers[1::2] - self.numbers[::2] + 1
        if len(firsts) == 1:
            return numpy_selection(tuple(map(slice, firsts[0], firsts[0] + sides[0])), shape, label)
        _check_listable(sum(map(math.prod, sides.tolist())) * len(shape))
        blocks = (np.indices(side).reshape(len(shape), -1).T + at for at, side in zip(firsts, sides, strict=True))
        points = np.unique(np.concatenate(list(blocks)), axis=0)
        axes = tuple(map(np.unique, points.T))
        if math.prod(map(len, axes)) == len(points):
            return outer_selection(axes, shape, label)
        return numpy_selection(tuple(points.T), shape, label)


def _along(start: int, stride: int, count: int, block: int) -> slice | NDArray[np.int64]:
    if count == 1 or stride == block:
        return slice(start, start + count * block)
    if block == 1:
        return slice(start, start + stride * (count - 1) + 1, stride)
    _check_listable(count * block)
    return (start + stride * np.arange(count)[:, None] + np.arange(block)).reshape(-1)


def _check_listable(indices: int) -> None:
    if indices * 32 > machine.memory_bytes():
        raise MemoryError


def target_of(hdf5: Hdf5File, stored: bytes, *, is_region: bool) -> tuple[int | None, Region | None]:
    """The object's address, or None for a null reference. A region's object is named in the global heap."""
    width, base = hdf5.address_bytes, hdf5.core.base
    address = int.from_bytes(stored[:width], "little")
    if not 0 < address < min(2**62, 256**width - 1):
        return None, None
    if not is_region:
        return base + address, None
    data = hdf5.core.read_heap_object(base + address, int.from_bytes(stored[width : width + 4], "little"))
    return target_of(hdf5, data, is_region=False)[0], _parse(data[width:])


def _parse(data: bytes) -> Region:
    position = 0

    def take(width: int, count: int = 1) -> NDArray[np.int64]:
        nonlocal position
        start, position = position, position + width * count
        if width not in (1, 2, 4, 8) or position > len(data):
            raise Damage(_IMPOSSIBLE)
        numbers = np.frombuffer(data, f"<u{width}", count, start)
        if count and int(numbers.max()) >= 2**62:
            raise Damage(_IMPOSSIBLE)
        return numbers.astype(np.int64)

    kind, version = take(4, 2).tolist()
    if kind in (_NONE, _ALL):
        return Region("all" if kind == _ALL else "none", take(1, 0))
    if kind not in (_POINTS, _HYPERSLAB) or not 1 <= version <= (2 if kind == _POINTS else 3):
        raise Damage(_IMPOSSIBLE)
    is_regular = kind == _HYPERSLAB and version > 1 and take(1)[0] & 1
    if version == 1 or (kind, version) == (_HYPERSLAB, 2):
        width, position = 4 * version, position + 8 // version  # past a length, and in version 1 a reserved field
    else:
        width = int(take(1)[0])
    if not 1 <= (rank := int(take(4)[0])) <= 32:
        raise Damage(_IMPOSSIBLE)
    if is_regular:
        return Region("regular", take(width, 4 * rank).reshape(rank, 4))
    rows = int(take(width)[0]) * (1 if kind == _POINTS else 2)
    numbers = take(width, rows * rank).reshape(rows, rank)
    return Region("none" if not rows else "points" if kind == _POINTS else "blocks", numbers)

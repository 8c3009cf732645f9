"""The memory for a batch whose samples differ in shape: padded to the longest, or one after the other."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.read import checked_cast
from slabwise._base.errors import BadTypeError
from slabwise._base.shapes import Shape
from slabwise._selection.indexers import Column
from slabwise._selection.parts import part_of

_ALIGNMENT = 64  # elements


def fill_value(given: Any, dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    value, label = np.asarray(given), f"pad for the field {name!r}"
    if value.ndim or (value.dtype.kind == "b" and dtype.kind != "b"):  # pad=True would fill with ones
        raise BadTypeError(f"{label} is the one value to pad with, such as 0, not {given!r:.60}.")
    return checked_cast(value, dtype, label)


class UnevenBatch:
    """Each sample's place in one block of memory."""

    def __init__(
        self,
        shapes: Column,
        dtype: np.dtype[Any],
        allocate: Callable[[Shape, np.dtype[Any]], NDArray[Any]],
        *,
        is_padded: bool,
    ) -> None:
        self.shapes, self._is_padded = shapes, is_padded
        if is_padded:
            longest = shapes.max(axis=0)
            self.block = allocate((len(shapes), *longest.tolist()), dtype)
            self.sizes, self.starts = longest, np.arange(len(shapes)) * math.prod(self.block.shape[1:])
        else:
            spans = -(-shapes.prod(axis=1) // _ALIGNMENT) * _ALIGNMENT
            self.block = allocate((int(spans.sum()),), dtype)
            self.sizes, self.starts = shapes, spans.cumsum() - spans

    def table(self, corners: Column) -> Column:
        """A row for each sample, for `_native.Samples.read`: its offset, its corner, its shape and its padded shape."""
        count, rank = self.shapes.shape
        table = np.empty((count, 1 + 3 * rank), np.int64)
        table[:, 0], table[:, 1 : 1 + rank] = self.starts * self.block.itemsize, corners
        table[:, 1 + rank : 1 + 2 * rank], table[:, 1 + 2 * rank :] = self.shapes, self.sizes
        return table

    def samples(self) -> list[NDArray[Any]]:
        """A view of each sample, without its padding."""
        block, shapes = self.block, self.shapes.tolist()
        if self._is_padded:
            return [part_of(block[slot, ...], map(slice, shape)) for slot, shape in enumerate(shapes)]
        places = zip(self.starts.tolist(), shapes, strict=True)
        return [block[start : start + math.prod(shape)].reshape(shape) for start, shape in places]

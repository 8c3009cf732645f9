"""Views of values that a function gives, so that the engine's reductions work on arrays in memory too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._api.view import View
from slabwise._arrays.array import Array, Cost
from slabwise._arrays.indices import as_slice
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._formats.flat import FlatRoot
from slabwise._formats.info import ArrayInfo, Calculated
from slabwise._formats.node import Node
from slabwise._formats.synthetic import NoFile, Synthetic
from slabwise._handles.handle import Handle
from slabwise._handles.tracker import ArrayTracker
from slabwise._selection.selection import Selection
from slabwise._stores.snapshot import digest_of, unique_mark

Take: TypeAlias = Callable[[Any], NDArray[Any]]  # gets a slice for each axis, and an ellipsis


class _Taken(Array):
    def __init__(self, info: ArrayInfo, take: Take) -> None:
        super().__init__(info, info.dtype)
        self._take = take

    def read(self, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
        block = self._take((*map(as_slice, selection.ranges), ...))
        out[...] = block.transpose([each.axis for each in selection.indexers]).reshape(out.shape)  # type: ignore[union-attr]

    def measure(self, selection: Selection, operation: Operation) -> Cost:
        return Cost()


class _Source(Synthetic):
    def __init__(self, label: str, shape: Shape, dtype: np.dtype[Any], sides: Shape | None, take: Take) -> None:
        self.label, self._mark = label, unique_mark()
        file, whole = NoFile(label, digest_of(self._mark)[0], is_remote=False), tuple(max(size, 1) for size in shape)
        storage = Calculated(lambda info: _Taken(info, take), True, False)
        info = ArrayInfo(file, "/values", 0, shape, dtype, sides or whole, bool(sides), storage)
        self._root = FlatRoot.of_one("values", info)

    def _compared(self) -> object:
        return self._mark

    def root(self) -> Node:
        return self._root


def lazy_view(label: str, shape: Shape, dtype: np.dtype[Any], take: Take, sides: Shape | None = None) -> View:
    """A View that takes only slices. `sides` is the shape of the blocks that are best taken whole."""
    tracker = ArrayTracker.open(Handle(_Source(label, shape, dtype, sides, take)), "/values")
    return View(tracker, Selection.everything(shape))

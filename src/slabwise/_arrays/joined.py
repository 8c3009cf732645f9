"""Arrays that lie end to end along one axis, as `concat` and `stack` make them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._arrays.concatenated import ConcatenatedArray, EndToEnd
from slabwise._base.cached import cached_property
from slabwise._base.errors import Error
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._formats.info import ArrayInfo, Part, Parts, PartsOnDemand, Placement
from slabwise._selection.indexers import Column, Range
from slabwise._selection.selection import Selection


class Run(EndToEnd, PartsOnDemand):
    """The parts of a join, each of which is a selection of some array."""

    is_cast: bool  # a part may have another type, and not only another byte order

    @abstractmethod
    def open(self, number: int) -> Array:
        """The array that holds a part. It raises if that is no longer what was joined."""

    @abstractmethod
    def selection(self, number: int) -> Selection:
        """The selection of that array that makes up the part."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    def part(self, number: int) -> Part:
        box = list(map(range, self.shape))
        box[self.axis] = range(*self.starts[number : number + 2].tolist())
        return Part(tuple(box), number, partial(self._place, number, tuple(box)))

    def _place(self, number: int, box: tuple[range, ...], source: ArrayInfo) -> Placement:
        selection = self.selection(number)
        ranges, ours = selection.ranges, [axis for axis in range(len(box)) if not self.is_stack or axis != self.axis]
        pairs = zip(ours, selection.axes, strict=True)
        axes = {axis: Range(theirs, ranges[theirs]) for axis, theirs in pairs if theirs is not None}
        return Placement(box, axes, [Range(*each) for each in enumerate(ranges) if each[0] not in selection.axes])


class JoinedArray(ConcatenatedArray):
    def __init__(self, info: ArrayInfo, parts: Parts, array_for: Callable[[ArrayInfo], Array]) -> None:
        super().__init__(info, parts, array_for)
        assert isinstance(parts.parts, Run)
        self.run, self.axis, self.starts = parts.parts, parts.parts.axis, parts.parts.starts

    @cached_property
    def chunk_shape(self) -> Shape | None:
        return self.info.chunk_shape if self.info.chunked else None

    def casts_to(self, dtype: np.dtype[Any]) -> bool:
        """Parts are cast straight to the result, which must not skip a rounding to the array's own dtype."""
        return dtype == self.dtype or (not self.run.is_cast and _native.can_cast(self.dtype.str, dtype.str))

    def _native_parts(self, numbers: Column) -> EndToEnd:
        return self.run

    def _open(self, name: Any) -> Array:
        return self.run.open(name)

    def _blamed(self, error: Error, operation: Operation) -> Error:
        return error

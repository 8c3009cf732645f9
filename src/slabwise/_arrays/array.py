"""The base class of everything that reads a Selection into memory."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import Error, RefusedContentError
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._formats.info import ArrayInfo
from slabwise._selection.indexers import Range
from slabwise._selection.selection import Selection, Where
from slabwise._selection.tiles import Segments, tiles, within


class Cost(NamedTuple):
    chunks: int = 0
    bytes_read: int = 0
    bytes_decoded: int = 0
    requests: int = 0

    def plus(self, other: Cost) -> Cost:
        return Cost(*map(sum, zip(self, other, strict=True)))


class Array(ABC):
    may_call_blas = False  # if so, BLAS is held to one thread while tiles run in parallel

    def __init__(self, info: ArrayInfo, dtype: np.dtype[Any]) -> None:
        self.info, self.dtype = info, dtype

    @property
    def chunk_shape(self) -> Shape | None:
        """The shape of the blocks that are best read whole, or None."""
        return self.info.chunk_shape if self.info.chunked else None

    @property
    def sides(self) -> Shape:
        """The chunk shape, or ones for an array that may be cut anywhere."""
        return self.chunk_shape or (1,) * len(self.info.shape)

    def begin(self, elements: int) -> None:
        """Check that the array is readable, once before an operation that reads this many elements."""
        if self.info.refusal:
            raise RefusedContentError(f"{self.info.label} {self.info.refusal}.")

    def casts_to(self, dtype: np.dtype[Any]) -> bool:
        """Whether `read` takes a result of this dtype."""
        return dtype == self.dtype

    @abstractmethod
    def read(self, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
        """Fill `out`, which has the selection's shape and is not empty."""

    def explained(self, fault: Exception, dtype: np.dtype[Any]) -> Error:
        """Turn a fault of the core, in a read to this dtype, into an error for the user."""
        return self.info.file.explained(fault, self.info.name)

    def mapped(self) -> Array:
        """A copy that may use a memory map, for reads so small that a system call costs more than the data."""
        return self

    def read_small(self, key: Any) -> Any:
        """Read a key of integers and slices in one call of the core, or return None if that is not possible."""
        return None

    @abstractmethod
    def measure(self, selection: Selection, operation: Operation) -> Cost:
        """What `read` would cost with an empty cache."""

    def split(
        self, selection: Selection, most_elements: int, operation: Operation, whole: Collection[int] = ()
    ) -> Iterator[tuple[Where, Selection, Operation]]:
        """Cut a selection at chunk borders. Each block comes with its place and the operation to read it under.

        The ranges along the `whole` axes are never cut.
        """
        sides = self.sides
        for where, listed in selection.batches(operation.settings.most_points):
            cuts = [
                Segments(each.axis, each.indices, sides[each.axis])
                if isinstance(each, Range)
                else Segments(min(each.axes), range(each.length), 1)
                for each in listed
            ]
            free, own = [cut for cut in cuts if cut.axis not in whole], operation
            most = max(most_elements // math.prod(cut.count for cut in cuts if cut.axis in whole), 1)
            if selection.is_ranges and math.prod(cut.widest for cut in free) <= most:  # no chunk is split
                own = operation.for_bytes(
                    math.prod(cut.segments for cut in cuts) * math.prod(sides) * self.dtype.itemsize
                )
            for parts in map(iter, tiles(free, most, fortran=self.info.fortran)):
                operation.check()
                tile = tuple(slice(0, cut.count) if cut.axis in whole else next(parts) for cut in cuts)
                yield within(where, tile), Selection.of([e.part(at) for e, at in zip(listed, tile, strict=True)]), own

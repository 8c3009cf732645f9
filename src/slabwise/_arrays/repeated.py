"""`numpy.repeat` along the first axis of another array."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array, Cost
from slabwise._arrays.indices import as_column
from slabwise._base.operation import Operation
from slabwise._selection.indexers import Column, Indexer, Points, Range
from slabwise._selection.parts import part_of
from slabwise._selection.selection import Selection, Where


class RepeatedArray(Array):
    def __init__(self, stored: Array, stops: Column) -> None:
        super().__init__(
            replace(stored.info, shape=(int(stops[-1]), *stored.info.shape[1:]), chunked=False), stored.dtype
        )
        self._stored, self._stops = stored, stops

    def begin(self, elements: int) -> None:
        self._stored.begin(elements)

    def read(self, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
        for where, part in self._parts(selection, operation):
            self._stored.read(part, block := np.empty(part.shape, self.dtype), operation)
            part_of(selection.by_indexer(out), where)[...] = block

    def measure(self, selection: Selection, operation: Operation) -> Cost:
        costs = (self._stored.measure(part, operation) for _, part in self._parts(selection, operation))
        return reduce(Cost.plus, costs, Cost())

    def _parts(self, selection: Selection, operation: Operation) -> Iterator[tuple[Where, Selection]]:
        for where, part, _ in self.split(selection, operation.settings.most_points, operation):
            yield where, Selection.of([self._as_stored(each) for each in part.indexers])

    def _as_stored(self, indexer: Indexer) -> Indexer:
        if isinstance(indexer, Range) and not indexer.axis:
            indexer = Points((0,), (as_column(indexer.indices),))
        if not isinstance(indexer, Points):
            return indexer
        pairs = zip(indexer.axes, indexer.columns, strict=True)
        return Points(
            indexer.axes, tuple(at if axis else np.searchsorted(self._stops, at, "right") for axis, at in pairs)
        )

"""A calculated array that is evaluated a whole box at a time. The selected elements are then picked from the box."""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.indices import as_indexers
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape, grid_of
from slabwise._compute.calculation import CalculatedArray, Tile
from slabwise._compute.operands import InFile, InMemory
from slabwise._selection.indexers import Column, Listed, Points, Range
from slabwise._selection.selection import Selection
from slabwise._selection.tiles import Segments


class BlockwiseArray(CalculatedArray):
    """Its tiles are the parts of a selection that lie in one block of a regular grid."""

    def _block_shape(self, operation: Operation) -> Shape:
        return self.sides

    @abstractmethod
    def _needed_for(self, box: list[range]) -> list[range]:
        """The box of the operand from which this box of the result is calculated."""

    @abstractmethod
    def _values_of(self, box: list[range], operation: Operation) -> NDArray[Any]: ...

    def _tile_elements(self, operation: Operation) -> int:
        return math.prod(self._block_shape(operation))

    def _tiles(self, selection: Selection, operation: Operation) -> Iterator[Tile]:
        sides = self._block_shape(operation)
        for where, listed in selection.batches(operation.settings.most_points):
            cut = [list(self._by_block(each, at.start, sides)) for each, at in zip(listed, where, strict=True)]
            for parts in itertools.product(*cut):
                yield Tile([places for places, _ in parts], [indexer for _, indexer in parts])

    def _by_block(self, indexer: Listed, first: int, sides: Shape) -> Iterator[tuple[slice | Column, Listed]]:
        if isinstance(indexer, Range):
            cut = Segments(*indexer, sides[indexer.axis])
            for start, stop in itertools.pairwise(map(cut.edge, range(cut.segments + 1))):
                yield slice(first + start, first + stop), indexer.part(slice(start, stop))
            return
        grid = grid_of(self.info.shape, sides)
        places = [column // sides[axis] for axis, column in zip(*indexer, strict=True)]
        blocks = np.ravel_multi_index(places, [grid[axis] for axis in indexer.axes])
        order = np.argsort(blocks, kind="stable")
        for some in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
            yield first + some, Points(indexer.axes, tuple(column[some] for column in indexer.columns))

    def _needs(self, tile: list[Listed]) -> Iterator[tuple[InFile, Sequence[Listed]]]:
        yield self.operands[0], as_indexers(self._needed_for(_around(tile)))

    def _calculate(self, tile: list[Listed], out: NDArray[Any], operation: Operation) -> None:
        box = _around(tile)
        out[...] = InMemory(self._values_of(box, operation)).take([_within(each, box) for each in tile])


def _around(tile: list[Listed]) -> list[range]:
    ends: dict[int, tuple[int, int]] = {}
    for each in tile:
        if isinstance(each, Range):
            ends[each.axis] = each.indices[0], each.indices[-1]
        else:
            ends |= {axis: (int(column.min()), int(column.max())) for axis, column in zip(*each, strict=True)}
    return [range(min(ends[axis]), max(ends[axis]) + 1) for axis in range(len(ends))]


def _within(indexer: Listed, box: list[range]) -> Listed:
    if isinstance(indexer, Points):
        return Points(indexer.axes, tuple(column - box[axis].start for axis, column in zip(*indexer, strict=True)))
    (axis, indices), origin = indexer, box[indexer.axis].start
    return Range(axis, range(indices.start - origin, indices.stop - origin, indices.step))

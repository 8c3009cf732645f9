"""The elements that a key with lists or masks picks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.indices import axes_of, indices_at
from slabwise._arrays.routes import every_point
from slabwise._base.cached import cached_property
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._compute.calculation import TILE_ELEMENTS, CalculatedArray, Calculation, Input, shrunk
from slabwise._compute.operands import InFile
from slabwise._formats.info import ArrayInfo
from slabwise._selection.indexers import Column, Listed, Points, Range
from slabwise._selection.overlap import at_places
from slabwise._selection.selection import Selection


class _Factor(NamedTuple):
    """An indexer of the key, and the axes of the result that it spans."""

    indexer: Listed
    axes: tuple[int, ...]


class Picked(Calculation):
    def __init__(self, source: Input, key: Selection) -> None:
        super().__init__([source], key.shape, source.dtype)
        self.factors: list[_Factor] = []
        longer = (axis for axis, size in enumerate(key.shape) if size > 1)
        for _, listed in key.batches(key.size) if key.size else ():  # a single batch, which copies the user's lists
            for indexer in listed:
                axes: tuple[int, ...] = ()
                while math.prod(key.shape[axis] for axis in axes) < indexer.length:
                    axes += (next(longer),)
                self.factors.append(_Factor(indexer, axes))

    def sides(self, operands: Sequence[InFile]) -> Shape:
        """Blocks span as many points as possible, since any two of them may share a chunk."""
        sides, theirs = [max(size, 1) for size in self.shape], operands[0].sides
        for indexer, axes in self.factors:
            if isinstance(indexer, Range) and axes:
                sides[axes[0]] = min(-(-theirs[indexer.axis] // abs(indexer.indices.step)), indexer.length)
        return shrunk(sides, max(4 * TILE_ELEMENTS, math.prod(theirs)))

    def array(self, info: ArrayInfo, operands: Sequence[InFile]) -> CalculatedArray:
        return _PickedArray(info, operands, self.factors)


class _PickedArray(CalculatedArray):
    def __init__(self, info: ArrayInfo, operands: Sequence[InFile], factors: list[_Factor]) -> None:
        super().__init__(info, operands)
        self._factors = factors

    @cached_property
    def _bytes_per_element(self) -> float:
        points = [each.indexer for each in self._factors if isinstance(each.indexer, Points)]
        across = math.prod(
            self.sides[each.axes[0]] for each in self._factors if each.axes and isinstance(each[0], Range)
        )
        return super()._bytes_per_element + 3 * 8 * sum(len(each.axes) for each in points) / across

    def _groups(self, tile: list[Listed]) -> list[tuple[list[int], list[_Factor]]]:
        """The tile's indexers, by number, that have to be looked up together, with the factors that they index."""
        groups: list[tuple[list[int], list[_Factor]]] = [([number], []) for number in range(len(tile))]
        for factor in filter(lambda each: each.axes, self._factors):
            spanned = {number for number, each in enumerate(tile) if not set(axes_of(each)).isdisjoint(factor.axes)}
            joined = [group for group in groups if not spanned.isdisjoint(group[0])]
            groups = [group for group in groups if spanned.isdisjoint(group[0])]
            groups.append(([n for group in joined for n in group[0]], [factor, *(f for g in joined for f in g[1])]))
        return groups

    def _in_source(self, indexers: list[Listed], factors: list[_Factor]) -> Listed:
        if len(indexers) == 1 and isinstance(ours := indexers[0], Range) and isinstance(theirs := factors[0][0], Range):
            return Range(theirs.axis, at_places(theirs.indices, ours.indices))
        grid = every_point(indexers)
        columns: dict[int, Column] = {}
        for indexer, axes in factors:
            at = np.ravel_multi_index([grid[axis] for axis in axes], [self.info.shape[axis] for axis in axes])
            if isinstance(indexer, Range):
                columns[indexer.axis] = indices_at(indexer.indices, at)
            else:
                columns |= {axis: column[at] for axis, column in zip(*indexer, strict=True)}
        return Points(tuple(columns), tuple(columns.values()))

    def _needs(self, tile: list[Listed]) -> Iterator[tuple[InFile, Sequence[Listed]]]:
        moving = [self._in_source([tile[n] for n in numbers], own) for numbers, own in self._groups(tile) if own]
        yield self.operands[0], [each.indexer for each in self._factors if not each.axes] + moving

    def _calculate(self, tile: list[Listed], out: NDArray[Any], operation: Operation) -> None:
        ((operand, needed),), groups = self._needs(tile), self._groups(tile)
        block = np.broadcast_to(operand.take(needed, operation), [each.length for each in needed])
        lengths = [tile[number].length if factors else 1 for numbers, factors in groups for number in numbers]
        out.transpose([number for numbers, _ in groups for number in numbers])[...] = block.reshape(lengths)

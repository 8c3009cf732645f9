"""Cells of neighbouring elements, each reduced to one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base import config
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape, grid_of, slabs
from slabwise._compute.blockwise import BlockwiseArray, as_tile
from slabwise._compute.calculation import PIECE_BYTES, TILE_ELEMENTS, CalculatedArray, Calculation, Input, grown, shrunk
from slabwise._compute.operands import InFile
from slabwise._formats.info import ArrayInfo
from slabwise._selection.axes import for_each_axis
from slabwise._selection.parts import part_of
from slabwise._selection.tiles import Segments, tiles

_FUNCTIONS: dict[str, np.ufunc] = {"mean": np.add, "sum": np.add, "min": np.minimum, "max": np.maximum}
_WIDEST_BYTES = 16  # of an accumulator
_MOST_STRIDED = 16  # along the last axis, a longer cell is better reduced by itself


class Coarsened(Calculation):
    def __init__(self, source: Input, factors: Any, how: str) -> None:
        label, dtype = source.tracker.label, source.dtype
        if not isinstance(how, str) or how not in _FUNCTIONS:
            raise BadValueError(f"{label}: coarsen takes 'mean', 'sum', 'min' or 'max', not {how!r:.60}.")
        if dtype.kind not in ("biufcmM" if how in ("min", "max") else "biufc"):
            raise BadTypeError(f"{label}: there is no {how} of {dtype}.")
        given = for_each_axis(factors, len(source.shape), f"{label}: coarsen's factor", least=1)
        self.how, self.factors = how, tuple(max(min(pair), 1) for pair in zip(given, source.shape, strict=True))
        super().__init__([source], grid_of(source.shape, self.factors), getattr(np.ones(1, dtype), how)().dtype)

    def sides(self, operands: Sequence[InFile]) -> Shape:
        """Cells and chunks end together, where that takes few of them."""
        sides, cell = operands[0].sides, math.prod(self.factors)
        aligned = [
            min(math.lcm(side, n) // n, max(size, 1))
            for side, n, size in zip(sides, self.factors, self.shape, strict=True)
        ]
        is_small = math.prod(aligned) <= max(TILE_ELEMENTS, math.prod(sides))
        block = grown(aligned if is_small else grid_of(sides, self.factors), self.shape, TILE_ELEMENTS // cell)
        return shrunk(block, config.current().ahead_bytes // _WIDEST_BYTES)

    def array(self, info: ArrayInfo, operands: Sequence[InFile]) -> CalculatedArray:
        return _CoarsenedArray(info, operands, self.factors, self.how)


class _CoarsenedArray(BlockwiseArray):
    def __init__(self, info: ArrayInfo, operands: Sequence[InFile], factors: Shape, how: str) -> None:
        super().__init__(info, operands)
        self._factors, self._how, self._function = factors, how, _FUNCTIONS[how]
        stored = operands[0].dtype
        if how in ("min", "max"):
            self._wide = self.dtype
        elif stored.kind in "biu" and stored.itemsize <= 2 and math.prod(factors) <= 2**15:
            self._wide = np.dtype(np.int32)  # which cannot overflow, and is quicker
        else:
            self._wide = self.dtype if self.dtype.kind in "iu" else np.result_type(self.dtype, np.float64)

    @cached_property
    def _bytes_per_element(self) -> float:
        (operand,) = self.operands
        read = min(math.prod(self._factors), max(math.prod(operand.sides), TILE_ELEMENTS) / math.prod(self.sides))
        return self._wide.itemsize + self.dtype.itemsize + operand.dtype.itemsize * read

    def _needed_for(self, box: list[range]) -> list[range]:
        sides = zip(box, self._factors, self.operands[0].shape, strict=True)
        return [range(cells.start * factor, min(cells.stop * factor, size)) for cells, factor, size in sides]

    def _values_of(self, box: list[range], operation: Operation) -> NDArray[Any]:
        """A cell may be larger than memory, so the operand comes a tile at a time."""
        (operand,), needed = self.operands, self._needed_for(box)
        total = np.zeros([*map(len, box)], self._wide)
        cuts = [Segments(axis, *pair) for axis, pair in enumerate(zip(needed, operand.sides, strict=True))]
        for where in tiles(cuts, max(math.prod(operand.sides), TILE_ELEMENTS), fortran=False):
            block = operand.take(as_tile([each[at] for each, at in zip(needed, where, strict=True)]), operation)
            for piece in slabs(block.shape, PIECE_BYTES // block.itemsize):
                operation.check()
                self._add(total, part_of(block, piece), [a.start + b.start for a, b in zip(where, piece, strict=True)])
        if self._how != "mean":
            return total
        counts = (
            np.minimum(len(each) - np.arange(0, len(each), n), n) for each, n in zip(needed, self._factors, strict=True)
        )
        return np.asarray(total / reduce(np.multiply.outer, counts, np.ones(())))

    def _add(self, total: NDArray[Any], values: NDArray[Any], corner: list[int]) -> None:
        """Pieces come in C order, so a cell's first piece is the one that has its corner."""
        firsts = [at // factor for at, factor in zip(corner, self._factors, strict=True)]
        with np.errstate(all="ignore"):
            for axis, (at, factor) in enumerate(zip(corner, self._factors, strict=True)):
                values = self._along(values, axis, factor, at % factor) if factor > 1 else values
            part = part_of(
                total, [slice(first, first + size) for first, size in zip(firsts, values.shape, strict=True)]
            )
            if self._function is not np.add:
                begun = [slice(int(at % factor > 0), None) for at, factor in zip(corner, self._factors, strict=True)]
                part_of(part, begun)[...] = part_of(values, begun)
            self._function(part, values, out=part, casting="unsafe")

    def _along(self, values: NDArray[Any], axis: int, factor: int, used: int) -> NDArray[Any]:
        """`used` elements of the first cell lie before these. It takes as few of NumPy's calls as it can."""
        length, function, before = values.shape[axis], self._function, (slice(None),) * axis
        edges = [0, *range(factor - used, length, factor), length]
        options: dict[str, Any] = {"dtype": self._wide} if function is np.add else {}
        if factor > _MOST_STRIDED and axis == values.ndim - 1:
            return function.reduceat(values, edges[:-1], axis, **options)
        if len(edges) <= factor:
            cells = [
                function.reduce(values[(*before, slice(*pair))], axis, **options) for pair in itertools.pairwise(edges)
            ]
            return np.stack(cells, axis)
        # Each cell starts as its first element, and the rest are added by their places in the cell.
        starts = values.take(edges[:-1], axis) if used else values[(*before, slice(None, None, factor))]
        result = starts.astype(options.get("dtype", values.dtype))
        for start in range(factor):
            start += factor * (start == 0 and used > 0)
            if (used + start) % factor == 0:
                continue
            some, first = values[(*before, slice(start, None, factor))], (used + start) // factor
            part = result[(*before, slice(first, first + some.shape[axis]))]
            function(part, some, out=part, **options)
        return result

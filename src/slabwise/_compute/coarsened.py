"""Cells of neighbouring elements, each reduced to one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.indices import as_indexers
from slabwise._base import config
from slabwise._base.cached import cached_property
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape, grid_of
from slabwise._compute.blockwise import BlockwiseArray
from slabwise._compute.calculation import TILE_ELEMENTS, CalculatedArray, Calculation, Input, grown, shrunk
from slabwise._compute.folds import extreme_identity
from slabwise._compute.operands import InFile
from slabwise._formats.info import ArrayInfo
from slabwise._selection.axes import for_each_axis
from slabwise._selection.parts import part_of
from slabwise._selection.tiles import Segments, tiles

_FUNCTIONS: dict[str, np.ufunc] = {"mean": np.add, "sum": np.add, "min": np.minimum, "max": np.maximum}
_WIDEST_BYTES = 16  # of an accumulator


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
        """Blocks end at borders of both cells and chunks, unless that makes them too large."""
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


class _Span(NamedTuple):
    """Along one axis, consecutive cells that each take `side` elements of a block."""

    elements: slice
    cells: slice
    side: int


def _spans(start: int, stop: int, factor: int) -> Iterator[_Span]:
    """Split a range into the rest of a first cell, whole cells, and the start of a last one."""
    first = min(-(-start // factor) * factor, stop)
    for low, high in itertools.pairwise([start, first, max(stop // factor * factor, first), stop]):
        if high > low:
            yield _Span(
                slice(low - start, high - start), slice(low // factor, -(-high // factor)), min(factor, high - low)
            )


class _CoarsenedArray(BlockwiseArray):
    def __init__(self, info: ArrayInfo, operands: Sequence[InFile], factors: Shape, how: str) -> None:
        super().__init__(info, operands)
        self._factors, self._how, self._function = factors, how, _FUNCTIONS[how]
        stored = operands[0].dtype
        self._own = own = stored.newbyteorder("=")
        self._start = 0 if self._function is np.add else extreme_identity(own, greatest=how == "max")
        if how in ("min", "max"):
            self._fold, self._wide = how, np.dtype("f4") if own == "f2" else own
        elif self.dtype.kind in "iu" or (own.kind in "biu" and own.itemsize <= 2):
            self._fold, self._wide = "sum", np.dtype("u8" if own.kind == "u" else "i8")
        else:
            self._fold, self._wide = "total", np.result_type(self.dtype, np.float64)
        self._is_native = _native.can_cast(own.str, self._fold)
        self._fields = 2 if self._is_native and self._fold == "total" and own.itemsize == 8 else 1

    @cached_property
    def _bytes_per_element(self) -> float:
        (operand,) = self.operands
        read = min(math.prod(self._factors), max(math.prod(operand.sides), TILE_ELEMENTS) / math.prod(self.sides))
        return self._wide.itemsize * self._fields + self.dtype.itemsize + operand.dtype.itemsize * read

    def _needed_for(self, box: list[range]) -> list[range]:
        sides = zip(box, self._factors, self.operands[0].shape, strict=True)
        return [range(cells.start * factor, min(cells.stop * factor, size)) for cells, factor, size in sides]

    def _values_of(self, box: list[range], operation: Operation) -> NDArray[Any]:
        """A cell may be larger than memory, so the operand comes a tile at a time."""
        (operand,), needed = self.operands, self._needed_for(box)
        shape = math.prod(map(len, box)), self._fields
        fields = np.full(shape, self._start, self._wide)
        cuts = [Segments(axis, *pair) for axis, pair in enumerate(zip(needed, operand.sides, strict=True))]
        for where in tiles(cuts, max(math.prod(operand.sides), TILE_ELEMENTS), fortran=False):
            block = operand.take(as_indexers([each[at] for each, at in zip(needed, where, strict=True)]), operation)
            block = block.astype(self._own, copy=False)
            operation.check()
            spans = (_spans(at.start, at.stop, factor) for at, factor in zip(where, self._factors, strict=True))
            for part in itertools.product(*spans):
                self._add(fields, [*map(len, box)], block, part)
        total = fields[:, 0].reshape([*map(len, box)])
        if self._how != "mean":
            return total
        counts = (
            np.minimum(len(each) - np.arange(0, len(each), n), n) for each, n in zip(needed, self._factors, strict=True)
        )
        return np.asarray(total / reduce(np.multiply.outer, counts, np.ones(())))

    def _add(self, fields: NDArray[Any], shape: list[int], block: NDArray[Any], spans: Sequence[_Span]) -> None:
        """Add a block to its cells. Each axis is reshaped to (cells, side), and the second of those is reduced."""
        sizes = [(size, is_kept) for _, at, side in spans for size, is_kept in ((at.stop - at.start, 1), (side, 0))]
        sizes = [(1, 0), *(each for each in sizes if each[0] > 1)]
        values = part_of(block, [each.elements for each in spans]).reshape([size for size, _ in sizes])
        cells = part_of(fields.view(f"V{fields.strides[0]}").reshape(shape), [each.cells for each in spans])
        into = cells.reshape([size if is_kept else 1 for size, is_kept in sizes] + [1], copy=False).view(self._wide)
        if self._is_native:
            _native.fold_block(values, self._own.str[1:], self._fold, into, 0, None, None)
            return
        reduced, into = tuple(axis for axis, (_, is_kept) in enumerate(sizes) if not is_kept), into[..., 0]
        with np.errstate(all="ignore"):
            self._function(
                into, self._function.reduce(values.astype(self._wide, copy=False), reduced, keepdims=True), out=into
            )

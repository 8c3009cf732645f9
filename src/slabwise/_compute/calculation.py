"""An array whose values are calculated from those of others, a tile at a time."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array, Cost
from slabwise._arrays.executor import executing
from slabwise._arrays.grain import grain_of
from slabwise._arrays.routes import assign
from slabwise._base import casting
from slabwise._base.cached import cached_property
from slabwise._base.errors import BadValueError
from slabwise._base.limits import MOST_CALCULATION_DEPTH, MOST_OPERATIONS
from slabwise._base.operation import Operation
from slabwise._base.progress import progress, reporting
from slabwise._base.shapes import Shape, element_bytes
from slabwise._compute.operands import InFile
from slabwise._formats.info import ArrayInfo
from slabwise._handles.handle import Handle
from slabwise._handles.tracker import ArrayTracker
from slabwise._selection.indexers import Column, Listed
from slabwise._selection.parts import part_of
from slabwise._selection.selection import Selection

Places: TypeAlias = Sequence[slice | Column]  # where a tile lies along each indexer of the result
TILE_ELEMENTS = 2**20  # smaller tiles would spend too much of their time in the hand-over to a thread
_TILE_BYTES = 12 * 2**20  # a tile of narrow elements has more of them


@dataclass(frozen=True, eq=False)
class Input:
    """A View as an operand of a calculation. Equal inputs are read once."""

    tracker: ArrayTracker
    selection: Selection
    depth: int = 0  # how many calculations are nested behind it
    operations: int = 0

    @property
    def shape(self) -> Shape:
        return self.selection.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.tracker.element_dtype

    @property
    def open_tracker(self) -> ArrayTracker:
        """A tracker that works even after its File was closed, since a calculation outlives that, as a join does."""
        if not self.tracker.handle.closed:
            return self.tracker
        tracker = copy.copy(self.tracker)
        tracker.handle = Handle(tracker.handle.source, lazily=True)
        return tracker

    def __reduce__(self) -> tuple[Any, ...]:
        return Input, (self.open_tracker, self.selection, self.depth, self.operations)

    def _key(self) -> object:
        tracker = self.tracker
        return tracker.handle if tracker.handle.writer else tracker.handle.source, tracker.name, tracker.transform

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Input) and (self._key(), self.selection) == (other._key(), other.selection)

    def __hash__(self) -> int:
        return hash((self.tracker.name, self.selection))


class Calculation(ABC):
    """The description of a lazy result. It can be pickled if the user's functions can."""

    def __init__(self, inputs: Sequence[Input], shape: Shape, dtype: np.dtype[Any], operations: int = 1) -> None:
        self.inputs, self.shape, self.dtype = tuple(inputs), shape, dtype
        self.depth = 1 + max(each.depth for each in inputs)
        self.operations = operations + sum(each.operations for each in inputs)
        if self.depth > MOST_CALCULATION_DEPTH or self.operations > MOST_OPERATIONS:
            raise BadValueError(
                f"{inputs[0].tracker.label}: an expression may take {MOST_OPERATIONS:,} operations, and slice, map or "
                f"coarsen its own results {MOST_CALCULATION_DEPTH} times over. Read or save a step on the way."
            )

    @abstractmethod
    def sides(self, operands: Sequence[InFile]) -> Shape:
        """The shape of the blocks that are best calculated at once. `operands` are the inputs, opened."""

    def is_divisible(self, operands: Sequence[InFile]) -> bool:
        """Whether a part of such a block can be calculated without the rest."""
        return False

    @abstractmethod
    def array(self, info: ArrayInfo, operands: Sequence[InFile]) -> CalculatedArray: ...


class Tile(NamedTuple):
    places: Places
    indexers: list[Listed]


class CalculatedArray(Array):
    def __init__(self, info: ArrayInfo, operands: Sequence[InFile]) -> None:
        super().__init__(info, info.dtype)
        self.operands, self.may_call_blas = operands, any(each.array.may_call_blas for each in operands)

    @abstractmethod
    def _needs(self, tile: list[Listed]) -> Iterator[tuple[InFile, Sequence[Listed]]]:
        """The part of each operand that a tile depends on."""

    @abstractmethod
    def _calculate(self, tile: list[Listed], out: NDArray[Any], operation: Operation) -> None:
        """Calculate a tile into `out`, which has an axis for each indexer, and this array's dtype."""

    @cached_property
    def _bytes_per_element(self) -> float:
        """The working memory for each element of a tile."""
        return element_bytes(self.dtype) + sum(element_bytes(each.dtype) for each in self.operands)

    @cached_property
    def _grain_elements(self) -> int:
        return math.prod(grain_of(self))

    def _tile_elements(self, operation: Operation) -> int:
        settings, each = operation.settings, self._bytes_per_element
        most, usual = int(settings.ahead_bytes / each), int(settings.buffer_bytes / each)
        wanted = max(TILE_ELEMENTS, int(_TILE_BYTES / each))
        return max(min(self._grain_elements, most), min(wanted, usual), 1)

    def _tiles(self, selection: Selection, operation: Operation) -> Iterator[Tile]:
        most = self._tile_elements(operation)
        if selection.size <= most and selection.is_ranges:  # as when a reduction has cut it already
            yield Tile([slice(0, each.length) for each in selection.indexers], list(selection.indexers))  # type: ignore[arg-type]
            return
        for places, part, _ in self.split(selection, most, operation):
            yield Tile(places, list(part.indexers))  # type: ignore[arg-type]

    def _for_reading(self, selection: Selection, operation: Operation) -> Operation:
        return operation.for_bytes(selection.size * self._bytes_per_element)

    def begin(self, elements: int) -> None:
        everything = math.prod(self.info.shape)
        for each in self.operands:
            each.array.begin(-(-each.selection.size * elements // max(everything, elements, 1)))

    def casts_to(self, dtype: np.dtype[Any]) -> bool:
        return dtype == self.dtype or {dtype.kind, self.dtype.kind} <= set("biufc")

    def read(self, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
        out, operation = selection.by_indexer(out), self._for_reading(selection, operation)

        def work(tile: Tile, share: Operation) -> None:
            is_box = all(isinstance(each, slice) for each in tile.places)
            part = part_of(out, tile.places) if is_box else None  # type: ignore[arg-type]
            if part is not None and out.dtype == self.dtype:
                self._calculate(tile.indexers, part, share)
                return
            block = np.empty([each.length for each in tile.indexers], self.dtype)
            self._calculate(tile.indexers, block, share)
            cast = np.empty(block.shape, out.dtype) if part is None else part
            casting.cast_into(cast, block, self.info.label)
            if part is None:
                assign(out, tile.places, cast)

        tiles, tile_bytes = self._tiles(selection, operation), self._tile_elements(operation) * self._bytes_per_element
        is_a_step = operation.is_shared or progress.get()  # of a larger operation, which reports the progress
        with (
            nullcontext(float) if is_a_step else reporting(self.info.name, out.nbytes) as report,
            executing(self, tiles, work, operation, tile_bytes=int(tile_bytes)) as done,
        ):
            for tile, _ in done:
                report(math.prod(each.length for each in tile.indexers) * out.itemsize)

    def measure(self, selection: Selection, operation: Operation) -> Cost:
        needs = (need for tile in self._tiles(selection, operation) for need in self._needs(tile.indexers))
        costs = (operand.array.measure(operand.selected(tile)[0], operation) for operand, tile in needs)
        return reduce(Cost.plus, costs, Cost())


def grown(sides: Sequence[int], shape: Shape, least_elements: int) -> Shape:
    """Enlarge a block towards `least_elements`, by whole multiples and from the last axis on."""
    sides = list(sides)
    for axis in reversed(range(len(sides))):
        sides[axis] = max(min(sides[axis] * max(least_elements // math.prod(sides), 1), shape[axis]), 1)
    return tuple(sides)


def shrunk(sides: Sequence[int], most_elements: int, kept: Sequence[int] = ()) -> Shape:
    """Reduce a block to `most_elements`, from the first axis on, and without changing the `kept` axes."""
    sides = list(sides)
    for axis in range(len(sides)):
        if axis not in kept:
            sides[axis] = max(min(sides[axis], most_elements * sides[axis] // math.prod(sides)), 1)
    return tuple(sides)

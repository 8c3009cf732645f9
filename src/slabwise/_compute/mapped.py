"""A user's function, applied to blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.indices import as_indexers
from slabwise._arrays.read import checked_cast
from slabwise._base import casting, config
from slabwise._base.cached import cached_property
from slabwise._base.errors import BadTypeError, BadValueError, mark_as_users
from slabwise._base.foreign import is_masked
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape, element_bytes
from slabwise._compute.blockwise import BlockwiseArray
from slabwise._compute.calculation import TILE_ELEMENTS, CalculatedArray, Calculation, Input, grown, shrunk
from slabwise._compute.margins import block_with_margins
from slabwise._compute.operands import InFile
from slabwise._formats.info import ArrayInfo
from slabwise._selection.axes import checked_axes, for_each_axis
from slabwise._selection.parts import part_of
from slabwise._selection.selection import Selection

_MARGINS_PER_SIDE = 32  # blocks are this many times their overlap, which is calculated twice
_MOST_BLOCK_BYTES = 2**25
_CACHED_BLOCKS = 4  # a block has an eighth of the budget, and the chunks of its margins have half


class Mapped(Calculation):
    """`View.map`. The axes that are not `whole` are called free: blocks may cut them, and they keep their lengths."""

    def __init__(
        self, source: Input, function: Callable[..., Any], whole: Any, overlap: Any, dtype: Any, shape: Any
    ) -> None:
        label, self.function, rank = source.tracker.label, function, len(source.shape)
        if not callable(function):
            raise BadTypeError(f"{label}: map takes a function, not {function!r:.60}.")
        self.subject = f"{label}: {getattr(function, '__name__', 'the function')}"
        self.whole = sorted(checked_axes(whole, rank, label))
        self.margins = for_each_axis(overlap, rank, f"{label}: overlap", least=0)
        free = [axis for axis in range(rank) if axis not in self.whole]
        dtype = None if dtype is None else casting.as_dtype(dtype)
        if shape is not None:
            listed = shape if np.iterable(shape) else [shape]
            shape = tuple(config.whole_number(size, f"{label}: each length in shape", least=0) for size in listed)
        elif not self.whole:
            shape = source.shape
        if dtype is None or shape is None:
            trial = self._tried(source)
            dtype = trial.dtype if dtype is None else dtype
            shape = self._widened(trial, source) if shape is None else shape
            if dtype is trial.dtype and dtype.kind in "SU":
                raise BadValueError(f"{self.subject} gives text, whose length a trial cannot tell. Pass a dtype.")
        self.free = dict(zip(self._places(free, rank, len(shape)), free, strict=True))  # by the result's axis
        if any(shape[ours] != source.shape[theirs] for ours, theirs in self.free.items()):
            raise BadValueError(f"{self.subject} cannot turn {source.shape} into {shape}. Only whole axes may change.")
        super().__init__([source], shape, dtype)

    def _trial_shape(self, source: Input) -> Shape:
        """The shape for the trial call. Its lengths differ, to expose a function that moves or drops a free axis."""
        shape, taken = list(source.shape), {source.shape[axis] for axis in self.whole}
        for axis in sorted(set(range(len(shape))) - set(self.whole), key=source.shape.__getitem__):
            unused = (size for size in range(2 * self.margins[axis] + 2, shape[axis]) if size not in taken)
            shape[axis] = next(unused, shape[axis])
            taken.add(shape[axis])
        return tuple(shape)

    def _tried(self, source: Input) -> NDArray[Any]:
        try:
            with np.errstate(all="ignore"):
                return np.asarray(self.function(np.ones(self._trial_shape(source), source.dtype)))
        except Exception as error:
            error.add_note(f"{self.subject} raised this in a trial on ones. To do without one, pass dtype and shape.")
            raise

    def _widened(self, trial: NDArray[Any], source: Input) -> Shape:
        given, shape = self._trial_shape(source), list(trial.shape)
        free = [axis for axis in range(len(given)) if axis not in self.whole]
        for ours, theirs in zip(self._places(free, len(given), trial.ndim), free, strict=True):
            if shape[ours] != given[theirs]:
                raise BadValueError(f"{self.subject} turns {given} into {trial.shape}. Only whole axes may change.")
            shape[ours] = source.shape[theirs]
        return tuple(shape)

    def _places(self, free: list[int], rank: int, new_rank: int) -> list[int]:
        """The positions of the free axes in a result of `new_rank` axes."""
        if new_rank == rank:
            return free
        if new_rank == len(free):
            return list(range(new_rank))
        if new_rank < len(free) or not self.whole or self.whole[-1] - self.whole[0] >= len(self.whole):
            raise BadValueError(
                f"{self.subject} turns {rank} axes into {new_rank}. It may only drop all whole axes, or put others in "
                "the place of whole axes that are neighbours."
            )
        return [axis if axis < self.whole[0] else axis + new_rank - rank for axis in free]

    def sides(self, operands: Sequence[InFile]) -> Shape:
        return self.block_shape(operands[0], config.current().buffer_bytes)

    def block_shape(self, operand: InFile, most_bytes: int) -> Shape:
        shape, most = operand.shape, min(most_bytes, _MOST_BLOCK_BYTES) // element_bytes(operand.dtype)
        cached = _CACHED_BLOCKS * most
        sides = tuple(
            max(min(size, size if axis in self.whole else -(-max(_MARGINS_PER_SIDE * margin, 1) // side) * side), 1)
            for axis, (size, side, margin) in enumerate(zip(shape, operand.sides, self.margins, strict=True))
        )
        # What the function adds to the whole axes takes memory too.
        ours = math.prod(size for axis, size in enumerate(self.shape) if axis not in self.free) * element_bytes(
            self.dtype
        )
        theirs = math.prod(shape[axis] for axis in self.whole) * element_bytes(operand.dtype)
        most = most * theirs // max(ours, theirs, 1)
        usual = min(TILE_ELEMENTS * (4 if any(self.margins) else 1), most)
        if operand.array.info.filters:
            sides = block_with_margins(
                shape, operand.sides, self.margins, sides, most_elements=usual, cached_elements=cached
            )
        block = shrunk(grown(sides, shape, usual), most, self.whole)
        return tuple(
            block[self.free[axis]] if axis in self.free else max(size, 1) for axis, size in enumerate(self.shape)
        )

    def array(self, info: ArrayInfo, operands: Sequence[InFile]) -> CalculatedArray:
        return _MappedArray(info, operands, self)


class _MappedArray(BlockwiseArray):
    def __init__(self, info: ArrayInfo, operands: Sequence[InFile], mapped: Mapped) -> None:
        super().__init__(info, operands)
        self._mapped, self.may_call_blas = mapped, True

    @cached_property
    def _bytes_per_element(self) -> float:
        (operand,) = self.operands
        share = math.prod(operand.shape) / max(math.prod(self.info.shape), 1)
        return element_bytes(self.dtype) + element_bytes(operand.dtype) * share

    def _for_reading(self, selection: Selection, operation: Operation) -> Operation:
        """Neighbouring blocks share the chunks that their margins lie in, which count as working memory."""
        usual = super()._for_reading(selection, operation)
        if usual.settings.cache or not any(self._mapped.margins):
            return usual
        return operation if operation.is_shared else operation.caching(operation.settings.memory // 2)

    def _block_shape(self, operation: Operation) -> Shape:
        if operation.is_shared:  # its caller has cut the work by the usual blocks
            return self.sides
        return self._mapped.block_shape(self.operands[0], operation.settings.buffer_bytes)

    def _needed_for(self, box: list[range]) -> list[range]:
        needed, margins = list(map(range, self.operands[0].shape)), self._mapped.margins
        for ours, theirs in self._mapped.free.items():
            needed[theirs] = needed[theirs][
                max(box[ours].start - margins[theirs], 0) : box[ours].stop + margins[theirs]
            ]
        return needed

    def _values_of(self, box: list[range], operation: Operation) -> NDArray[Any]:
        mapped, needed, (operand,) = self._mapped, self._needed_for(box), self.operands
        covered = [
            needed[mapped.free[axis]] if axis in mapped.free else range(n) for axis, n in enumerate(mapped.shape)
        ]
        block = (
            operand.take(as_indexers(needed), operation)
            if all(needed)
            else np.empty([*map(len, needed)], operand.dtype)
        )
        place = f"the block [{', '.join(f'{each.start}:{each.stop}' for each in needed)}]"
        try:
            given = mapped.function(block)
            result = np.asarray(given)
        except Exception as error:
            mark_as_users(error, f"{mapped.subject} raised this for {place}.")
            raise
        if is_masked(given):
            raise BadValueError(f"{mapped.subject} gave masked elements for {place}. Return their filled() instead.")
        if result.shape != (expected := tuple(map(len, covered))):
            raise BadValueError(f"{mapped.subject} gave the shape {result.shape} for {place}, instead of {expected}.")
        result = part_of(
            result, [slice(at.start - of.start, at.stop - of.start) for at, of in zip(box, covered, strict=True)]
        )
        return checked_cast(result, self.dtype, mapped.subject)

"""NumPy's calls on operands that broadcast. A chain of them runs at once, on pieces that fit the processor's cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.grain import is_divisible
from slabwise._arrays.indices import as_indexers
from slabwise._base.errors import BadTypeError, BadValueError, OverflowingError
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape, element_bytes, slabs
from slabwise._compute.calculation import TILE_ELEMENTS, CalculatedArray, Calculation, Input
from slabwise._compute.frame import broadcast_part
from slabwise._compute.operands import InFile, InMemory, Operand
from slabwise._compute.source import calculation_of
from slabwise._formats.info import ArrayInfo
from slabwise._selection.indexers import Listed
from slabwise._selection.parts import part_of
from slabwise._selection.selection import Selection

_MOST_MERGED_ELEMENTS = 4 * TILE_ELEMENTS
# The temporaries of a piece should stay in the processor's cache together, but small pieces contend for the GIL.
_TEMPORARY_BYTES, _USUAL_TEMPORARIES = 2**22, 4
_LEAST_USES = 4  # a broadcast operand whose elements are used this often is read once and kept


@dataclass(frozen=True, eq=False)
class _Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # earlier calls, Inputs, arrays InMemory, and scalars
    dtype: np.dtype[Any]


class Elementwise(Calculation):
    def __init__(self, calls: Sequence[_Call], shape: Shape) -> None:
        """The calls are in topological order, so that nothing has to recurse, not even pickle."""
        self.calls = tuple(calls)
        inputs = dict.fromkeys(each for call in calls for each in call.arguments if isinstance(each, Input))
        super().__init__(list(inputs), shape, calls[-1].dtype, len(calls))

    def sides(self, operands: Sequence[InFile]) -> Shape:
        """Whole chunks of every operand, or if that is too large, of the operand whose chunks are largest."""
        each = [(1,) * (len(self.shape) - len(operand.shape)) + operand.sides for operand in operands]
        merged = tuple(max(along) for along in zip(*each, strict=True))
        return merged if math.prod(merged) <= _MOST_MERGED_ELEMENTS else max(each, key=math.prod)

    def is_divisible(self, operands: Sequence[InFile]) -> bool:
        return all(is_divisible(each.array) for each in operands)

    def array(self, info: ArrayInfo, operands: Sequence[InFile]) -> CalculatedArray:
        return _ElementwiseArray(info, operands, self)


def applied(function: Callable[..., Any], arguments: Sequence[Any], name: str, shape: Shape = ()) -> Elementwise:
    """The arguments are Inputs, NumPy arrays and scalars. The result is broadcast to at least `shape`."""
    label = next(each.tracker.label for each in arguments if isinstance(each, Input))
    dtype = _dtype_of(function, arguments, f"{label}: {name}")
    shapes = [each.shape for each in arguments if isinstance(each, Input | np.ndarray)]
    try:
        shape = np.broadcast_shapes(shape, *shapes)
    except ValueError:
        raise BadValueError(f"{label}: {name} cannot broadcast the shapes {', '.join(map(str, shapes))}.") from None
    calls: dict[_Call, None] = {}
    terms: list[Any] = []
    for each in arguments:
        behind = calculation_of(each.tracker) if isinstance(each, Input) else None
        if isinstance(behind, Elementwise) and each.selection == Selection.everything(behind.shape):
            calls |= dict.fromkeys(behind.calls)
            terms.append(behind.calls[-1])
        else:
            terms.append(InMemory(_kept(each)) if isinstance(each, np.ndarray) else each)
    return Elementwise([*calls, _Call(function, tuple(terms), dtype)], shape)


def _kept(values: NDArray[Any]) -> NDArray[Any]:
    """A copy, since its owner may change it before the expression is read. A file that is mapped read-only stays."""
    if isinstance(values, np.memmap) and values.mode == "r":
        return np.asarray(values)
    unrepeated = part_of(values, [slice(None) if stride else slice(1) for stride in values.strides])
    return np.broadcast_to(np.array(unrepeated, order="C"), values.shape)


def _dtype_of(function: Callable[..., Any], arguments: Sequence[Any], subject: str) -> np.dtype[Any]:
    """The dtype of the result, found by calling the function on empty arrays."""
    try:
        result = function(
            *(np.empty(0, each.dtype) if isinstance(each, Input | np.ndarray) else each for each in arguments)
        )
    except (TypeError, ValueError, OverflowError, KeyError, IndexError) as error:
        kind = {TypeError: BadTypeError, OverflowError: OverflowingError}
        ours = next((kind[each] for each in kind if isinstance(error, each)), BadValueError)
        raise ours(f"{subject}: {str(error).removesuffix('.')}.") from None
    if not isinstance(result, np.ndarray) or result.shape != (0,):
        raise BadTypeError(f"{subject} does not give one element for each.")
    dtype: np.dtype[Any] = result.dtype
    return dtype


class _Step(NamedTuple):
    function: Callable[..., Any]
    arguments: list[int]  # slots
    dtype: np.dtype[Any]
    last_used: list[int]  # the slots of earlier steps that no later one takes


class _ElementwiseArray(CalculatedArray):
    """Runs the calls on a list of slots: first the inputs, then other arguments, then the result of each step."""

    def __init__(self, info: ArrayInfo, operands: Sequence[InFile], expression: Elementwise) -> None:
        super().__init__(info, operands)
        calls = expression.calls
        others = {id(each): each for call in calls for each in call.arguments if not isinstance(each, Input | _Call)}
        self._taken: list[Any] = [*operands, *others.values()]
        slots = {each: slot for slot, each in enumerate([*expression.inputs, *others, *calls])}
        listed = [[slots[each if isinstance(each, Input | _Call) else id(each)] for each in c.arguments] for c in calls]
        last_user = {slot: step for step, own in enumerate(listed) for slot in own if slot >= len(self._taken)}
        self._steps = [
            _Step(call.function, own, call.dtype, [slot for slot in set(own) if last_user.get(slot) == step])
            for step, (call, own) in enumerate(zip(calls, listed, strict=True))
        ]
        dtypes = [each.dtype for each in calls] + [each.dtype for each in operands]
        piece_bytes = _TEMPORARY_BYTES // min(max(len(calls) - 1, 1), _USUAL_TEMPORARIES)
        self._piece_elements = piece_bytes // max(map(element_bytes, dtypes)) or 1

    def begin(self, elements: int) -> None:
        super().begin(elements)
        operation, taken = Operation(), list(self._taken)
        room = operation.settings.buffer_bytes
        for slot, each in enumerate(self.operands):
            size, taken[slot] = math.prod(each.shape), each
            if 0 < size * _LEAST_USES <= elements and size * each.dtype.itemsize <= room and not each.dtype.hasobject:
                each.array.begin(size)
                taken[slot] = InMemory(each.take(as_indexers(map(range, each.shape)), operation))
                room -= size * each.dtype.itemsize
        self._taken = taken

    def _needs(self, tile: list[Listed]) -> Iterator[tuple[InFile, Sequence[Listed]]]:
        return ((each, tile) for each in self.operands)

    def _calculate(self, tile: list[Listed], out: NDArray[Any], operation: Operation) -> None:
        whole = [each.take(tile, operation) if isinstance(each, Operand) else each for each in self._taken]
        if not out.ndim:  # NumPy turns 0-d results into scalars, which follow other rules
            whole, out = [each[None] if isinstance(each, np.ndarray) else each for each in whole], out[None]
        arrays = [(slot, each) for slot, each in enumerate(whole) if isinstance(each, np.ndarray)]
        for piece in slabs(out.shape, self._piece_elements):
            operation.check()
            slots = list(whole)
            for slot, values in arrays:
                slots[slot] = values[piece] if values.shape == out.shape else broadcast_part(values, piece)
            self._run(slots, out[piece])

    def _run(self, slots: list[Any], out: NDArray[Any]) -> None:
        *earlier, last = self._steps
        for function, arguments, _, last_used in earlier:
            slots.append(function(*[slots[slot] for slot in arguments]))
            for slot in last_used:
                slots[slot] = None
        values = [slots[slot] for slot in last.arguments]
        if isinstance(last.function, np.ufunc) and self.dtype.kind in "biufc":
            last.function(*values, out=out)
        else:
            out[...] = last.function(*values)

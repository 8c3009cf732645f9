"""Cutting the values of a write into blocks that fit the memory budget, whatever the target's format."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.spill import Spill, block_bytes
from slabwise._base import config
from slabwise._base.errors import Error, from_os_error
from slabwise._base.operation import Operation
from slabwise._base.shapes import OBJECT_BYTES, Shape, element_bytes, slab_shape
from slabwise._selection.tiles import Segments, by_weight, tiles, within
from slabwise._write.values.array import Values, Where

_MOST_BLOCK_CHUNKS = 2**13
_MOST_BLOCK_BYTES, _MOST_STORED_BLOCK_BYTES = 2**23, 2**26
_SMALL_BYTES = 2**16
_READER_BYTES = 2**22  # about what a thread takes beside its block, for maps and buffers
_LEAST_RUN_BYTES = 2**16  # the shortest write that is worth a system call
_WORST_AMPLIFICATION, _HARMLESS_AMPLIFICATION = 1.5, 1.05

block_operation: ContextVar[Operation | None] = ContextVar("slabwise.block", default=None)  # set on reading threads


def for_a_block() -> Operation:
    """The threads and memory with which to read one block."""
    if (own := block_operation.get()) is not None:
        return own
    # Each block is read once, so caching would only crowd out what the user keeps.
    operation = Operation().for_bytes(math.inf)
    # The block itself and the writer have the rest of the budget.
    operation.settings = operation.settings._replace(memory=operation.settings.ahead_bytes)
    return operation


def small_block_bytes() -> int:
    """The size at which every thread can read a block of its own within the budget, or 0 if none can."""
    settings = config.current()
    each_bytes = settings.buffer_bytes // settings.threads
    return min(each_bytes, _MOST_BLOCK_BYTES) if each_bytes >= _READER_BYTES else 0


def block_elements(values: Values, dtype: np.dtype[Any]) -> int:
    most_bytes = min(
        2 * config.current().buffer_bytes, _MOST_STORED_BLOCK_BYTES if values.stored else _MOST_BLOCK_BYTES
    )
    converted_bytes = 0 if values.dtype == dtype else 4 * _least_bytes(dtype)  # with the temporaries of the check
    least_bytes = max(values.dtype.itemsize, 1) + OBJECT_BYTES * values.vary_in_size
    return max(1, most_bytes // (least_bytes + converted_bytes))


def chunked_block_elements(values: Values, dtype: np.dtype[Any], cuts: list[Segments]) -> int:
    """As `block_elements`, with a limit on the number of chunks, since each takes memory for its bookkeeping."""
    return min(block_elements(values, dtype), math.prod(cut.widest for cut in cuts) * _MOST_BLOCK_CHUNKS)


def _least_bytes(dtype: np.dtype[Any]) -> int:
    return dtype.itemsize + OBJECT_BYTES * dtype.hasobject


def is_small(values: Values, dtype: np.dtype[Any]) -> bool:
    return values.is_in_memory and 0 < values.size * element_bytes(dtype) <= _SMALL_BYTES and _fits_in_a_block(values)


def is_one_block(values: Values, dtype: np.dtype[Any]) -> bool:
    if is_small(values, dtype):
        return True
    return values.is_in_memory and 0 < values.size <= block_elements(values, dtype) and _fits_in_a_block(values)


def _fits_in_a_block(values: Values) -> bool:
    return not values.vary_in_size or values.size == 1 or values.weights(values.whole).sum() <= block_bytes()


def cuts_along(ranges: Iterable[range], sides: Shape) -> list[Segments]:
    """A range for each axis, cut at the borders of chunks with these sides."""
    return [Segments(axis, span, side) for axis, (span, side) in enumerate(zip(ranges, sides, strict=True))]


def cuts_of(shape: Shape, sides: Shape) -> list[Segments]:
    return cuts_along(map(range, shape), sides)


def elements_in(cuts: list[Segments], segments: Where) -> Where:
    """Turn slices of segments into slices of elements."""
    return tuple(slice(cut.edge(part.start), cut.edge(part.stop)) for cut, part in zip(cuts, segments, strict=True))


def ranges_at(ranges: Iterable[range], where: Where) -> list[range]:
    """The target's indices for one block of values that go into `ranges`."""
    return [span[part] for span, part in zip(ranges, where, strict=True)]


def run_cuts(values: Values, dtype: np.dtype[Any]) -> list[Segments]:
    """The cuts for a contiguous target. It takes blocks in any order, as long as their runs of bytes are long."""
    run = min(_LEAST_RUN_BYTES // max(dtype.itemsize, 1), block_elements(values, dtype) // 8)
    return cuts_of(values.shape, slab_shape(values.shape, run))


def slab_cuts(values: Values, most_elements: int) -> list[Segments]:
    """The cuts for a target that needs C order. They follow the source's chunk borders where those fit."""
    slab = slab_shape(values.shape, most_elements)
    sides = (values.stored and values.stored.sides) or slab
    each = zip(slab, sides, values.shape, strict=True)
    return cuts_of(values.shape, tuple(n - n % side if side < n < size else n for n, side, size in each))


def slab_places(values: Values, most_elements: int) -> Iterator[Where]:
    """Blocks in C order, for a pass over the values that cannot use a temporary file."""
    if not values.size:
        return iter(())
    return _places(values, slab_cuts(values, most_elements), [1] * len(values.shape), 1, splits_chunks=True)


def block_places(
    values: Values,
    cuts: list[Segments],
    most_elements: int,
    folder: str,
    stack: ExitStack,
    *,
    splits_chunks: bool = True,
) -> tuple[Values, Iterator[Where]]:
    """The values to read from, and blocks of whole target chunks that cover them.

    If the source's chunks would be decoded too often, the values are first copied to a temporary file in `folder`. With
    `splits_chunks`, a chunk whose strings or rows exceed the budget is split over several blocks.
    """
    together = _covering(cuts, values, most_elements)
    if (stored := values.stored) and not values.vary_in_size:  # spilling objects is slower than decoding them again
        few = min(most_elements, small_block_bytes() // max(values.dtype.itemsize, 1))
        with_few, with_most = (
            _read_amplification(cuts, next(_places(values, cuts, together, each, splits_chunks)), stored.sides)
            for each in (few, most_elements)
        )
        if with_most > _WORST_AMPLIFICATION:
            values, together = stack.enter_context(stored.set_aside(folder)), [1] * len(cuts)
        elif few and with_few <= with_most * _HARMLESS_AMPLIFICATION:
            most_elements = few
    return values, _places(values, cuts, together, most_elements, splits_chunks)


def _covering(cuts: list[Segments], values: Values, most_elements: int) -> list[int]:
    """How many of the target's chunks it takes on each axis to cover one of the source's, as far as they fit."""
    together, room = [1] * len(cuts), most_elements // math.prod(cut.widest for cut in cuts)
    sides = values.stored.sides if values.stored else None
    if not sides:
        return together
    for cut in reversed(cuts):
        wanted = -(-sides[cut.axis] // cut.widest)
        together[cut.axis] = max(1, min(wanted, cut.segments, room))
        room //= together[cut.axis]
    return together


def _places(
    values: Values, cuts: list[Segments], together: list[int], most_elements: int, splits_chunks: bool
) -> Iterator[Where]:
    """Tile the grid of chunks and not the elements, so that no block splits a chunk."""
    grid = [Segments(cut.axis, range(cut.segments), count) for cut, count in zip(cuts, together, strict=True)]
    most_chunks = max(most_elements // math.prod(cut.widest for cut in cuts), math.prod(together))
    for tile in tiles(grid, most_chunks, fortran=False):
        where = elements_in(cuts, tile)
        if not values.vary_in_size:
            yield where
            continue
        own = list(map(Segments.part, cuts, where))
        for part in list(by_weight(own, values.weights(where), block_bytes(), splits_chunks=splits_chunks)):
            yield within(where, part)


def _read_amplification(cuts: list[Segments], first: Where, sides: Shape | None) -> float:
    """About how many blocks like the first would decode each of the source's chunks."""
    times = 1.0
    for cut, part, side in zip(cuts, first, sides, strict=True) if sides else ():
        length = cut.widest * cut.part(part).segments
        # Each block border that falls inside a chunk makes that chunk be decoded once more.
        cuts_inside = (cut.count - 1) // length - (cut.count - 1) // math.lcm(length, side)
        times *= 1 + cuts_inside / -(-cut.count // side)
    return times


@contextmanager
def set_aside_in(
    folder: str, shape: Shape, dtype: np.dtype[Any]
) -> Iterator[tuple[Callable[[Where, NDArray[Any]], None], Values]]:
    """A temporary file. Yields a function that adds blocks in any order, and the Values that read them back."""

    def failed(error: OSError) -> Error:
        return from_os_error(error, f"Cannot write a temporary file in {folder}")

    def add(where: Where, block: NDArray[Any]) -> None:
        try:
            spill.add(where, block)
        except OSError as error:
            raise failed(error) from None

    try:
        file = tempfile.TemporaryFile(dir=folder, prefix="slabwise-")  # noqa: SIM115
    except OSError as error:
        raise failed(error) from None
    try:
        spill = Spill(file, dtype)
        weigh = spill.weigh if dtype.hasobject else None
        yield add, Values(shape, dtype, lambda where: spill.read(where, for_a_block()), weigh=weigh)
    finally:
        with suppress(OSError):  # closing tries a failed write again
            file.close()

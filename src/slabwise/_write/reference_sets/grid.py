"""One regular grid of chunks, each of which is a range of bytes in one of the pieces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from slabwise._base.limits import MOST_FILTERED_CHUNK_BYTES
from slabwise._base.shapes import Shape, grid_of
from slabwise._codecs.filters import Filter
from slabwise._formats.info import Chunks
from slabwise._formats.references.limits import MOST_REFERENCES
from slabwise._native import Codec
from slabwise._write.reference_sets.pieces import Gap, Inexpressible, Piece
from slabwise._write.values.chunking import at_least_one

# Other readers always fetch whole chunks, so large ones are cut. A tiny one takes less room than its reference.
_USUAL_CHUNK_BYTES, _LEAST_CUT_BYTES, _FEW_CHUNKS = 2**22, 2**8, 2**10


class Grid(NamedTuple):
    shape: Shape
    sides: Shape
    fortran: bool
    dtype: np.dtype[Any]  # in the stored byte order
    filters: tuple[Filter, ...]

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.sides) * self.dtype.itemsize

    @property
    def counts(self) -> Shape:
        return grid_of(self.shape, self.sides)


def chunks_of(piece: Piece) -> Chunks:
    storage = piece.array.info.storage
    assert isinstance(storage, Chunks)
    return storage


def grid_for(shape: Shape, dtype: np.dtype[Any], everything: Sequence[Piece | Gap]) -> Grid:
    """Chunks without filters are cut smaller where that makes them fit."""
    pieces = [each for each in everything if isinstance(each, Piece)]
    if not pieces:
        return Grid(shape, at_least_one(shape), False, dtype, ())
    first = pieces[0]
    stored, filters = _stored_dtype(first), _filters(first)
    for piece in pieces:
        labels = piece.array.info.label, first.array.info.label
        if _filters(piece) != filters:
            raise Inexpressible("{} has other filters than {}, and a set has one list of them".format(*labels))
        if _stored_dtype(piece) != stored:
            raise Inexpressible("{} has another byte order than {}".format(*labels))
    fortran = _is_fortran(pieces)
    sides = _own_sides(first) if filters else _cut_sides(shape, everything, fortran, stored.itemsize)
    grid = Grid(shape, sides, fortran, stored, filters)
    for each in everything:
        _check_borders(each, grid)
        if filters and isinstance(each, Piece):
            _check_whole_chunks(each, grid, first)
    if (count := math.prod(grid.counts)) > MOST_REFERENCES:
        raise Inexpressible(f"it has {count:,} chunks, and the limit is {MOST_REFERENCES:,}")
    if grid.chunk_bytes > MOST_FILTERED_CHUNK_BYTES:
        raise Inexpressible(f"its chunks of {sides} pass the limit of {MOST_FILTERED_CHUNK_BYTES:,} bytes")
    if not filters and grid.chunk_bytes < _LEAST_CUT_BYTES and count > _FEW_CHUNKS and _is_cut(first, sides):
        raise Inexpressible(f"it would need a reference for every {grid.chunk_bytes} bytes")
    return grid


def _is_cut(piece: Piece, sides: Shape) -> bool:
    return math.prod(sides) < math.prod(piece.array.info.chunk_shape)


def _stored_dtype(piece: Piece) -> np.dtype[Any]:
    return piece.array.dtype.newbyteorder() if chunks_of(piece).is_swapped else piece.array.dtype


def _filters(piece: Piece) -> tuple[Filter, ...]:
    info = piece.array.info
    if not isinstance(codecs := chunks_of(piece).codecs, tuple):
        names = ", ".join(each.name for each in info.filters)
        raise Inexpressible(f"{info.label} has filters ({names}) that slabwise cannot name as Zarr's codecs")
    # Each Blosc frame names its own compressor, so the parts may differ in that.
    return tuple(Filter(each.codec) if each.codec is Codec.blosc else each for each in codecs)


def _own_sides(piece: Piece) -> Shape:
    return tuple(1 if axis is None else piece.array.info.chunk_shape[axis] for axis in piece.axes)


def _is_fortran(pieces: Sequence[Piece]) -> bool:
    """Whether the chunks are in Fortran order. Raises unless all share C or Fortran order, which Zarr 2 needs."""
    orders = {False, True}
    for piece in pieces:
        long = [axis for axis, side in zip(piece.axes, _own_sides(piece), strict=True) if axis is not None and side > 1]
        long = long[::-1] if piece.array.info.fortran else long
        orders &= {fortran for fortran in orders if long == sorted(long, reverse=fortran)}
        if not orders:
            raise Inexpressible(f"the axes of {piece.array.info.label} would be transposed inside its chunks")
    return min(orders)


def _cut_sides(shape: Shape, everything: Sequence[Piece | Gap], fortran: bool, item_bytes: int) -> Shape:
    """The chunk shape for unfiltered data, in which each chunk is one byte range of a source's chunk.

    That holds if it is cut along one axis, and has a single index along each slower one.
    """
    sides, pieces = [0] * len(shape), [each for each in everything if isinstance(each, Piece)]
    for each in everything:
        for axis, span in enumerate(each.box):
            sides[axis] = math.gcd(sides[axis], span.start, span.stop if span.stop < shape[axis] else 0)
    for piece in pieces:
        trimmed = chunks_of(piece).trimmed_axis
        for axis, (theirs, own) in enumerate(zip(piece.axes, _own_sides(piece), strict=True)):
            taken = range(1) if theirs is None else piece.ranges[theirs]
            length = piece.array.info.shape[trimmed] if theirs == trimmed else 0
            sides[axis] = math.gcd(sides[axis], own, taken.start, length) if _is_run(taken) else 1
    slowest_first = list(range(len(shape)))[:: -1 if fortran else 1]
    for piece in pieces:
        info, is_broken = piece.array.info, False
        for theirs in range(len(info.shape))[:: 1 if info.fortran else -1]:
            ours = piece.axes.index(theirs) if theirs in piece.axes else None
            if is_broken and ours is not None:
                sides[ours] = 1
            is_broken |= (1 if ours is None else sides[ours]) < info.chunk_shape[theirs]
    for axis in slowest_first:
        row_bytes = math.prod(sides) // sides[axis] * item_bytes
        most = max(min(_USUAL_CHUNK_BYTES // row_bytes, sides[axis]), 1)
        side = next(side for side in range(most, 0, -1) if sides[axis] % side == 0)
        if side < sides[axis] and side * row_bytes < _USUAL_CHUNK_BYTES // 2**6:  # its length is prime, or nearly
            break
        sides[axis] = side
        if row_bytes <= _USUAL_CHUNK_BYTES:
            break
    return tuple(sides)


def _is_run(taken: range) -> bool:
    return len(taken) == 1 or taken.step == 1


def _check_borders(piece: Piece | Gap, grid: Grid) -> None:
    for axis, (box, side, size) in enumerate(zip(piece.box, grid.sides, grid.shape, strict=True)):
        if box.start % side or (box.stop % side and box.stop < size):
            label = piece.label if isinstance(piece, Gap) else piece.array.info.label
            raise Inexpressible(
                f"{label} takes the places {box.start:,} to {box.stop:,} of axis {axis}, which are not whole chunks "
                f"of {side:,}, and only an array's last chunks may be partly filled"
            )


def _check_whole_chunks(piece: Piece, grid: Grid, first: Piece) -> None:
    info, trimmed = piece.array.info, chunks_of(piece).trimmed_axis
    for axis, (taken, side) in enumerate(zip(piece.ranges, info.chunk_shape, strict=True)):
        if side > 1 and (axis not in piece.axes or not _is_run(taken) or taken.start % side):
            raise Inexpressible(f"it takes only a part of the compressed chunks of {info.label}, along axis {axis}")
        if axis == trimmed and max(taken[0], taken[-1]) >= info.shape[axis] // side * side:
            raise Inexpressible(f"the last chunk of {info.label} is stored shorter than the others")
    if _own_sides(piece) != grid.sides:
        theirs = first.array.info
        raise Inexpressible(
            f"{info.label} has chunks of {info.chunk_shape}, but {theirs.label} has {theirs.chunk_shape}"
        )

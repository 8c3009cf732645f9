"""Resolving joins, virtual datasets and slices into boxes of the arrays that store the chunks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.chunked import ChunkedArray
from slabwise._arrays.composite import CompositeArray
from slabwise._arrays.joined import Run
from slabwise._arrays.opening import array_for
from slabwise._base.limits import MOST_VIRTUAL_DEPTH
from slabwise._base.operation import Operation
from slabwise._formats.info import Part, Parts, Placement
from slabwise._joins.parts import opened_each
from slabwise._selection.overlap import overlap
from slabwise._selection.selection import Selection
from slabwise._stores.snapshot import FAULTS

T = TypeVar("T")
R = TypeVar("R")


class Inexpressible(Exception):
    """Why references would not give an array's values. The text follows "because"."""


class Piece(NamedTuple):
    box: tuple[range, ...]  # of the result; not empty
    array: Array
    axes: tuple[int | None, ...]  # the array's axis for each axis of the result
    ranges: tuple[range, ...]  # one for each axis of the array


class Gap(NamedTuple):
    """A box that reads as `fill` wherever no earlier piece covers it."""

    box: tuple[range, ...]
    fill: NDArray[Any]
    label: str


def each_of(work: Callable[[T], R], items: Sequence[T], operation: Operation, *, is_remote: bool) -> Iterator[R]:
    """`map`, on threads if the work is remote."""
    pairs = opened_each(
        lambda at: work(items[at]), range(len(items)), operation, is_remote=is_remote and len(items) > 1
    )
    return (result for _, result in pairs)


def pieces_of(array: Array, selection: Selection, operation: Operation) -> list[Piece | Gap]:
    """The pieces that make up a selection. Where they overlap, the first counts."""
    whole = Piece(tuple(map(range, selection.shape)), array, tuple(selection.axes), tuple(selection.ranges))
    return list(_leaves(whole, array.dtype, operation, 0)) if selection.size else []


def _leaves(piece: Piece, dtype: np.dtype[Any], operation: Operation, depth: int) -> Iterator[Piece | Gap]:
    array, info = piece.array, piece.array.info
    array.begin(0)
    if not isinstance(array, ChunkedArray | CompositeArray):
        if info.conversion or array.dtype.hasobject:
            raise Inexpressible(f"the elements of {info.label} are not stored as NumPy holds them")
        cause = "its parts differ in their packing or units, and are" if depth else "its values are"
        raise Inexpressible(f"{cause} converted as they are read")
    if not np.can_cast(array.dtype, dtype, "equiv"):
        raise Inexpressible(f"{info.label} holds {array.dtype}, which would have to be converted to {dtype}")
    if not isinstance(parts := info.storage, Parts):
        yield piece
        return
    if depth >= MOST_VIRTUAL_DEPTH:
        raise Inexpressible(f"{info.label} is among its own sources, or over {MOST_VIRTUAL_DEPTH} levels deep")
    run = parts.parts if isinstance(parts.parts, Run) else None

    def opened(part: Part) -> Piece | None:
        source = run.open(part.source) if run else array_for(parts.open(part.source))  # type: ignore[arg-type]
        try:
            return _inside(piece, source, part.place(source.info))
        except FAULTS as fault:
            raise info.file.explained(fault, info.name) from None

    touched = [part for part in _candidates(parts, piece.ranges) if all(map(_overlap, piece.ranges, part.box))]
    for inner in each_of(opened, touched, operation, is_remote=info.file.is_remote):
        yield from _leaves(inner, dtype, operation, depth + 1) if inner else ()
    if run is None:
        if parts.fill.ndim:
            raise Inexpressible(f"the elements of {info.label} are arrays")
        yield Gap(piece.box, parts.fill, info.label)


def _candidates(parts: Parts, wanted: tuple[range, ...]) -> Sequence[Part]:
    if not isinstance(run := parts.parts, Run):
        return run[::-1]  # a later part covers an earlier one
    ends = sorted((wanted[run.axis][0], wanted[run.axis][-1]))
    first, last = (np.searchsorted(run.starts, ends, "right") - 1).tolist()
    return run[first : last + 1]


def _overlap(wanted: range, box: range) -> range:
    """The places in `wanted` of the indices from the box's first to its last."""
    return box and range(len(wanted))[overlap(wanted, range(box[0], box[-1] + 1))[0]]


def _inside(outer: Piece, source: Array, placement: Placement) -> Piece | None:
    """What a part's source holds of a piece."""
    if placement.scatter or any(len(each) > 1 and each.step != 1 for each in placement.box):
        raise Inexpressible(f"{outer.array.info.label} reshapes or interleaves its sources")
    places = list(map(_overlap, outer.ranges, placement.box))
    if not all(places):
        return None
    ranges = {each.axis: each.indices for each in placement.fixed}
    for axis, (theirs, indices) in placement.axes.items():
        wanted = outer.ranges[axis][places[axis].start : places[axis].stop]
        first, step = indices[wanted[0] - placement.box[axis][0]], indices.step * wanted.step
        ranges[theirs] = range(first, first + step * len(wanted), step)
    box = tuple(
        side if axis is None else side[places[axis].start : places[axis].stop]
        for side, axis in zip(outer.box, outer.axes, strict=True)
    )
    axes = tuple(placement.axes[axis].axis if axis in placement.axes else None for axis in outer.axes)
    return Piece(box, source, axes, tuple(ranges[axis] for axis in range(len(source.info.shape))))

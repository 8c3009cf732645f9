"""How a selection is cut into Dask's tasks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from slabwise._arrays.array import Array
from slabwise._base.config import size_in_bytes
from slabwise._base.errors import BadValueError
from slabwise._base.shapes import Shape, element_bytes
from slabwise._selection.selection import Selection
from slabwise._selection.tiles import Segments

Chunks: TypeAlias = tuple[Shape, ...]  # for each axis, the lengths of its pieces


def task_chunks(wanted: Any, array: Array, selection: Selection) -> Chunks:
    """Take `chunks` as Dask does, except that "auto" and sizes in bytes follow the storage."""
    import dask
    from dask.utils import parse_bytes

    try:
        by_axis = _by_axis(wanted, len(selection.shape))
        given = _explicit([-1 if isinstance(part, str) else part for part in by_axis], selection.shape)
        limits = {parse_bytes(part) for part in by_axis if isinstance(part, str) and part != "auto"}
        if len(limits) > 1:
            raise ValueError("it has several sizes in bytes")
        limit = size_in_bytes(max(limits, default=parse_bytes(dask.config.get("array.chunk-size"))), "a size", least=1)
    except (ValueError, TypeError, ArithmeticError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise BadValueError(
            f"{array.info.label}: chunks={wanted!r} does not fit the shape {selection.shape}: {cause}."
        ) from None
    if not all(selection.shape):
        return given
    free = [place for place, part in enumerate(by_axis) if isinstance(part, str)]
    return _aligned(given, free, array, selection, limit)


def _by_axis(wanted: Any, rank: int) -> list[Any]:
    if isinstance(wanted, Mapping):
        if unknown := [axis for axis in wanted if axis not in range(rank)]:
            raise ValueError(f"there is no axis {unknown[0]!r}")
        return [wanted.get(axis) for axis in range(rank)]
    if wanted is None:
        raise ValueError("give 'auto', or -1 for a single task")
    parts = wanted.tolist() if isinstance(wanted, np.ndarray) else wanted
    if not isinstance(parts, tuple | list):
        return [parts] * rank
    if rank == 1 and len(parts) > 1:  # the pieces of the only axis
        return [tuple(parts)]
    if len(parts) != rank:
        raise ValueError(f"it has {len(parts)} axes")
    return list(parts)


def _explicit(by_axis: list[Any], shape: Shape) -> Chunks:
    from dask.array.core import normalize_chunks

    if any(size and np.isscalar(part) and part == 0 for part, size in zip(by_axis, shape, strict=True)):
        raise ValueError("a length cannot be 0")
    chunks: Chunks = normalize_chunks(tuple(by_axis), shape)
    if tuple(map(sum, chunks)) != shape or any(min(pieces) < 0 for pieces in chunks):
        raise ValueError("the lengths must be positive and add up to it")
    return chunks


def _aligned(given: Chunks, free: list[int], array: Array, selection: Selection, most_bytes: int) -> Chunks:
    """Cut the free axes between stored chunks, filling the axis that varies fastest in the file first.

    The limit counts the whole chunks that a task touches, so that a thin slice of much data is spread out too.
    """
    sides, ranges = array.sides, selection.ranges
    unit_bytes = math.prod(map(min, sides, array.info.shape)) * element_bytes(array.dtype)
    room = most_bytes // max(unit_bytes, 1)
    cuts = {
        place: Segments(axis, ranges[axis], sides[axis])
        for place, axis in enumerate(selection.axes)
        if axis is not None
    }
    for place, cut in cuts.items():
        if place not in free:
            room //= Segments(cut.axis, cut.indices[: max(given[place])], sides[cut.axis]).segments
    chunks = list(given)
    for place in sorted(cuts.keys() & free, key=lambda at: cuts[at].axis, reverse=not array.info.fortran):
        cut = cuts[place]
        tasks = -(-cut.segments // max(room, 1))
        each = -(-cut.segments // tasks)
        chunks[place] = tuple(cut.edge(first + each) - cut.edge(first) for first in range(0, cut.segments, each))
        room //= each
    return tuple(chunks)

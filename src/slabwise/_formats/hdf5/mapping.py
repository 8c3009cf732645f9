"""One mapping of a virtual dataset, and how it lies in its source once that is open."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import RefusedContentError, StorageError
from slabwise._base.shapes import Shape
from slabwise._formats.dtypes import notes_of
from slabwise._formats.hdf5 import library
from slabwise._formats.hdf5.datatypes import StoredType
from slabwise._formats.hdf5.hyperslabs import Hyperslab, Regular, everything
from slabwise._formats.info import ArrayInfo, Conversion, Placement, Scatter
from slabwise._selection.indexers import Column, Range


@dataclass(frozen=True)
class Mapping:
    target: Hyperslab
    source: Hyperslab | None  # None for all of it
    unlimited: int | None = None  # the target's axis along which the source's length decides what is mapped
    is_short: bool = False  # the source ends before the dataset does, and the rest reads as the fill value
    is_whole: bool = False  # the source must end where its selection does

    @property
    def is_partial(self) -> bool:
        return self.is_short or not isinstance(self.target, Regular)

    def available(self, source: ArrayInfo) -> int:
        """How many indices the source now has along its unlimited axis."""
        assert isinstance(self.source, Regular) and self.source.unlimited is not None
        axis = self.source.unlimited
        return self.source.axes[axis].below(source.shape[axis]) if axis < len(source.shape) else 0

    def place(
        self, needs: Callable[[], str], kind: StoredType, box: tuple[range, ...], firsts: Shape, source: ArrayInfo
    ) -> Placement:
        """`box` is a part of the target, and `firsts` has the rank of its first index along each axis."""
        shape, rank = source.outer_shape, len(box)
        if shape and source.file.is_unfinished and not self.is_short:  # a read of the rows that it lacks raises
            needed = self.target.total // max(math.prod(shape[1:]), 1)
            if self.source is not None and self.unlimited is None:
                needed = self.source.stops[0]
            rows = max(shape[0], needed) if self.unlimited is None else 2**61 // max(math.prod(shape[1:]), 1)
            shape = (rows, *shape[1:])
        target = self.target
        selected = everything((0,) if shape is None else shape) if self.source is None else self.source
        if self.unlimited is not None and isinstance(target, Regular) and isinstance(selected, Regular):
            axis, count = self.unlimited, target.axes[self.unlimited].total
            if self.is_short:
                count = min(count, self.available(source))
                box = (*box[:axis], box[axis][: max(count - firsts[axis], 0)], *box[axis + 1 :])
            if not all(box):
                return Placement(box + tuple(map(range, kind.shape)), {}, [])
            target, selected = target.cut(axis, count), selected.cut(selected.unlimited or 0, count)
        fits = shape is not None and selected.rank == len(shape) and all(map(int.__le__, selected.stops, shape))
        if self.is_whole and shape != tuple(selected.stops) and not (fits and source.file.is_unfinished):
            raise StorageError(f"{needs()}, but that source now has shape {shape} instead of {tuple(selected.stops)}.")
        if not fits or not target.total <= selected.total < 2**62:
            raise StorageError(f"{needs()}, but that source, of shape {shape}, lacks the mapped elements.")

        pairs, ours, theirs = _aligned_axes(target, selected)
        axes = {rank + n: Range(selected.rank + n, range(size)) for n, size in enumerate(kind.shape)}
        fixed = []
        if isinstance(selected, Regular):
            axes |= {a: Range(b, selected.range_along(b)[firsts[a] :]) for a, b in pairs}
            moving = {*theirs, *(b for _, b in pairs)}
            fixed = [Range(b, selected.range_along(b)) for b in range(selected.rank) if b not in moving]
        scatter = Scatter(ours, theirs, partial(_find, target.along(ours), selected.along(theirs))) if theirs else None
        return Placement(box + tuple(map(range, kind.shape)), axes, fixed, scatter, _conversion(needs, kind, source))


def _aligned_axes(target: Hyperslab, source: Hyperslab) -> tuple[list[tuple[int, int]], Shape, Shape]:
    """Pair equal axes from both ends, ignoring those of length 1. Gives the pairs and each side's other axes."""
    if not isinstance(target, Regular) or not isinstance(source, Regular):
        return [], tuple(range(target.rank)), tuple(range(source.rank))
    ours, theirs = ([n for n, axis in enumerate(slab.axes) if axis.total != 1] for slab in (target, source))
    pairs = []
    for end in (-1, 0) if target.total == source.total else (-1,):
        while ours and theirs:
            a, b = target.axes[ours[end]], source.axes[theirs[end]]
            if a.total != b.total or b.block > 1:
                break
            pairs.append((ours.pop(end), theirs.pop(end)))
    return pairs, tuple(ours), tuple(theirs)


def _find(
    target: Hyperslab, source: Hyperslab, columns: Sequence[Column], count: int
) -> tuple[NDArray[np.bool_], Sequence[Column]]:
    inside, ranks = target.ranks(columns, count)
    return inside, source.points(ranks[inside])


def _conversion(needs: Callable[[], str], kind: StoredType, source: ArrayInfo) -> Conversion | None:
    dtype, theirs = kind.dtype, source.dtype
    if source.refusal:
        raise RefusedContentError(f"{needs()}, but that source {source.refusal}.")
    is_alike = source.shape[len(source.shape) - source.subarray_axes :] == kind.shape
    if is_alike and theirs == dtype and (dtype.kind != "O" or _holds_alike(dtype, theirs)):
        return None
    if is_alike and theirs == dtype.newbyteorder():
        return Conversion(theirs, partial(np.asarray, dtype=dtype))
    if not is_alike or dtype.hasobject or theirs.hasobject:
        raise StorageError(f"{needs()}, but that source holds {source.outer_dtype} instead of {kind.outer_dtype}.")
    return Conversion(theirs, partial(library.convert_numbers, message=None, dtype=dtype))


def _holds_alike(one: np.dtype[np.generic], other: np.dtype[np.generic]) -> bool:
    """Text of both encodings is read alike."""
    items = [notes_of(dtype).get("vlen") for dtype in (one, other)]
    return bool(items[0] == items[1]) or all(item is str or item is bytes for item in items)

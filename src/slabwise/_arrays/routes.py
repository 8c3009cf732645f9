"""Translating a part's share of a selection into a read of the part's source."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.indices import as_column, axes_of, indices_at
from slabwise._arrays.table import Share
from slabwise._formats.info import Placement
from slabwise._selection.indexers import Column, Listed, Points, Range
from slabwise._selection.overlap import at_places
from slabwise._selection.parts import part_of
from slabwise._selection.selection import Selection
from slabwise._selection.tiles import Segments, tiles


class Route(NamedTuple):
    """A selection of a source, and where its elements go."""

    source: Array
    placement: Placement
    selection: Selection  # its first axis is for the joint shares, if there are any
    shares: Sequence[Share]
    joint: Sequence[int]  # the shares whose indices are looked up together, as points
    inside: Any  # which of those points the source holds
    is_direct: bool  # it is read straight into the result, and needs no `store`

    def target(self, out: NDArray[Any]) -> NDArray[Any]:
        if not self.is_direct:
            return np.empty(self.selection.shape, out.dtype)
        return part_of(out, [share.where for share in self.shares]).reshape(self.selection.shape, copy=False)  # type: ignore[misc]

    def store(self, out: NDArray[Any], block: NDArray[Any]) -> None:
        """Copy a block that was read from the source into the result, broadcasting along axes that the source lacks."""
        others = [number for number in range(len(self.shares)) if number not in self.joint]
        lengths = iter(block.shape[self.placement.scatter is not None :])
        shape = [next(lengths) if _moves(self.shares[number].within, self.placement) else 1 for number in others]
        if not self.joint:
            assign(out, [share.where for share in self.shares], block.reshape(shape))
            return
        sides = [self.shares[number].within.length for number in self.joint]
        places = np.unravel_index(np.flatnonzero(self.inside), sides)
        first = [as_column(self.shares[number].where)[at] for number, at in zip(self.joint, places, strict=True)]
        rest = [self.shares[number].where for number in others]
        assign(out.transpose([*self.joint, *others]), [tuple(first), *rest], block.reshape(-1, *shape))


def _moves(within: Listed, placement: Placement) -> bool:
    """Whether the source has an axis for this indexer."""
    return not placement.axes.keys().isdisjoint(axes_of(within))


def assign(out: NDArray[Any], where: Sequence[slice | Column | tuple[Column, ...]], values: NDArray[Any]) -> None:
    """`out[where] = values` with outer indexing. A tuple of columns picks points on as many axes."""
    slices: list[slice] = []
    for each in where:
        slices += [each] if isinstance(each, slice) else [slice(None)] * (len(each) if isinstance(each, tuple) else 1)
    part = part_of(out, slices)
    count = max((n + 1 for n, each in enumerate(where) if not isinstance(each, slice)), default=0)
    key: list[Any] = []
    for number, each in enumerate(where[:count]):
        columns = (np.arange(part.shape[len(key)]),) if isinstance(each, slice) else each
        key += [
            at.reshape(-1, *[1] * (count - number - 1)) for at in (columns if isinstance(columns, tuple) else [columns])
        ]
    part[(*key, ...)] = values


def routes_for(
    source: Array, placement: Placement, shares: list[Share], most_elements: int, most_points: int
) -> Iterator[Route]:
    """One route, or several if it would exceed `most_elements` in its buffer or `most_points` to look up."""
    joint, lengths = _joint(placement, shares), [share.within.length for share in shares]
    is_direct = not joint and all(
        isinstance(where, slice) and (within.length == 1 or _moves(within, placement)) for where, within in shares
    )
    if is_direct or not any(_moves(share.within, placement) or joint for share in shares):
        yield _route(source, placement, shares, joint, is_direct)
        return
    if joint:
        most_elements = min(
            most_elements, most_points * math.prod(n for at, n in enumerate(lengths) if at not in joint)
        )
    # The joint shares become the slowest axes, so that each tile has few points to look up.
    cuts = [
        Segments(number - len(shares) * (number in joint), range(length), 1) for number, length in enumerate(lengths)
    ]
    for tile in tiles(cuts, most_elements, fortran=False):
        parts = [Share(_part(where, at), within.part(at)) for (where, within), at in zip(shares, tile, strict=True)]
        if (found := _route(source, placement, parts, joint, False)).selection.size:
            yield found


def _part(where: slice | Column, at: slice) -> slice | Column:
    if not isinstance(where, slice):
        return where[at]
    taken = range(where.start, where.stop, where.step or 1)[at]
    return slice(taken.start, taken.stop, taken.step)


def _joint(placement: Placement, shares: Sequence[Share]) -> list[int]:
    if placement.scatter is None:
        return []
    axes = set(placement.scatter.axes)
    return [number for number, share in enumerate(shares) if not axes.isdisjoint(axes_of(share.within))]


def _route(source: Array, placement: Placement, shares: list[Share], joint: list[int], is_direct: bool) -> Route:
    box, axes, fixed, scatter, _ = placement
    indexers: list[Listed] = []
    inside = None
    if scatter:
        grid = every_point([shares[number].within for number in joint])
        count = math.prod(shares[number].within.length for number in joint)
        inside, columns = scatter.find([indices_at(box[axis], grid[axis]) for axis in scatter.axes], count)
        aligned = _in_source(Points(tuple(grid), tuple(column[inside] for column in grid.values())), axes)
        indexers.append(
            Points(scatter.source_axes + aligned.axes, tuple(map(np.ascontiguousarray, (*columns, *aligned.columns))))
        )
    for number, (_, within) in enumerate(shares):
        if number in joint or not _moves(within, placement):
            continue
        if isinstance(within, Range):
            axis, indices = axes[within.axis]
            indexers.append(Range(axis, at_places(indices, within.indices)))
        else:
            indexers.append(_in_source(within, axes))
    return Route(source, placement, Selection.of(indexers + fixed), shares, joint, inside, is_direct)


def _in_source(points: Points, axes: dict[int, Range]) -> Points:
    pairs = [(axes[axis], column) for axis, column in zip(*points, strict=True) if axis in axes]
    return Points(tuple(to.axis for to, _ in pairs), tuple(indices_at(to.indices, at) for to, at in pairs))


def every_point(listed: Sequence[Listed]) -> dict[int, Column]:
    """The coordinates of every combination of the indexers in C order, as a column for each axis."""
    shape, columns = [each.length for each in listed], {}
    for number, each in enumerate(listed):
        own = [as_column(each.indices)] if isinstance(each, Range) else each.columns
        for axis, column in zip(axes_of(each), own, strict=True):
            columns[axis] = np.broadcast_to(column.reshape(-1, *[1] * (len(shape) - number - 1)), shape).ravel()
    return columns

"""Cutting ranges into segments at chunk borders, and grouping the segments into tiles that fit a memory budget."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from slabwise._selection.selection import Where


class Segments:
    """A range along an axis whose chunks have that side."""

    def __init__(self, axis: int, indices: range, side: int) -> None:
        self.axis, self.indices, self._side = axis, indices, side
        self.count = len(indices)
        self.segments = min(self.count, abs(indices[-1] // side - indices[0] // side) + 1)
        self.widest = min(self.count, -(-side // abs(indices.step)))

    def part(self, where: slice) -> Segments:
        return Segments(self.axis, self.indices[where], self._side)

    def edge(self, segment: int) -> int:
        """The element that starts a segment."""
        if segment == 0 or segment >= self.segments:
            return self.count if segment else 0
        first, step = self.indices[0], self.indices.step
        if abs(step) >= self._side:
            return segment
        used = first % self._side if step > 0 else self._side - 1 - first % self._side
        return -(-(segment * self._side - used) // abs(step))


def tiles(cuts: Sequence[Segments], most_elements: int, *, fortran: bool) -> Iterator[Where]:
    """Cover the ranges in storage order with whole chunks. A chunk is split only if it alone has too many elements."""
    if math.prod(cut.count for cut in cuts) <= most_elements:
        yield tuple(slice(0, cut.count) for cut in cuts)
        return
    slow_to_fast = sorted(range(len(cuts)), key=lambda place: cuts[place].axis, reverse=fortran)
    elements = math.prod(cut.widest for cut in cuts)
    too_wide = elements > most_elements
    together = [1] * len(cuts)
    for place in reversed(slow_to_fast):
        cut = cuts[place]
        elements //= cut.widest
        fits = cut.segments if elements * cut.count <= most_elements else most_elements // (elements * cut.widest)
        together[place] = max(1, min(cut.segments, fits))
        if together[place] < cut.segments:
            break
        elements *= cut.count

    for tile in _grid(cuts, together, slow_to_fast, [slice(0)] * len(cuts)):
        if too_wide:
            singles = [Segments(cut.axis, range(at.start, at.stop), 1) for cut, at in zip(cuts, tile, strict=True)]
            yield from (within(tile, inner) for inner in tiles(singles, most_elements, fortran=fortran))
        else:
            yield tile


def _grid(cuts: Sequence[Segments], together: list[int], places: list[int], tile: list[slice]) -> Iterator[Where]:
    """Vary a tile at these places, the last one fastest. `itertools.product` would first list every slice."""
    if not places:
        yield tuple(tile)
        return
    cut, step, inner = cuts[places[0]], together[places[0]], places[1:]
    for segment in range(0, cut.segments, step):
        tile[places[0]] = slice(cut.edge(segment), cut.edge(segment + step))
        yield from _grid(cuts, together, inner, tile)


def by_weight(
    cuts: Sequence[Segments], weights: NDArray[np.int64], most_bytes: int, *, splits_chunks: bool = True
) -> Iterator[Where]:
    """Cover the ranges with tiles of at most that weight. One chunk, or else one element, may be heavier."""
    halves = [(place, cut.edge(cut.segments // 2)) for place, cut in enumerate(cuts) if cut.segments > 1]
    halves += [(place, cut.count // 2) for place, cut in enumerate(cuts) if cut.count > 1 and splits_chunks]
    whole = tuple(slice(0, cut.count) for cut in cuts)
    if not halves or weights.sum() <= most_bytes:
        yield whole
        return
    place, middle = halves[0]
    for half in (slice(0, middle), slice(middle, cuts[place].count)):
        tile = (*whole[:place], half, *whole[place + 1 :])
        own = [cut.part(at) for cut, at in zip(cuts, tile, strict=True)]
        for inner in by_weight(own, weights[tile], most_bytes, splits_chunks=splits_chunks):
            yield within(tile, inner)


def within(outer: Where, inner: Where) -> Where:
    """Where a part of a part lies in the whole."""
    return tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(outer, inner, strict=True))

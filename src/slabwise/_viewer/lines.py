"""A line at the size of the screen. Each bin has the points whose coordinates fall into one column of pixels."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadValueError
from slabwise._base.operation import Operation
from slabwise._viewer.axes import Axis, is_ordered, with_axis
from slabwise._viewer.limits import MAX_BIN_ELEMENTS, MAX_FRAMES, MAX_PIXELS, check_limit
from slabwise._viewer.pictures import Picture, flagged
from slabwise._viewer.planes import Plane
from slabwise._viewer.quantities import as_real

_BLOCK_ELEMENTS = 2**21
_LOG_MARGIN = 0.95  # as in the page's rulers.js

Pair = tuple[float, float]


class Viewport(NamedTuple):
    """The range that the plot covers. Element i of an axis covers the positions from i to i + 1."""

    width: int
    is_log: bool = False
    places: Pair | None = None  # the positions at its two ends, if those are not the ends of the slice
    coordinates: Pair | None = None  # instead, for a line that is drawn on the axis of another


@dataclass(frozen=True)
class Bins:
    starts: NDArray[np.int64]  # with the end of the last
    firsts: NDArray[np.float64]  # the coordinate of each one's first point
    lasts: NDArray[np.float64]
    window: Pair  # the coordinates at the ends of the plot
    extent: Pair  # and at the ends of the whole axis
    is_placed: bool = True  # if not, indices stand in for the coordinates

    def layout(self) -> dict[str, Any]:
        return {"window": self.window, "extent": self.extent, "isPlaced": self.is_placed}

    def as_bytes(self) -> bytes:
        return np.concatenate([self.starts, self.firsts, self.lasts], dtype="<f8").tobytes()


def _blocks(indices: range, length: int) -> Iterator[range]:
    operation = Operation()
    for start in range(0, len(indices), length):
        operation.check()
        yield indices[start : start + length]


def _place_at(axis: Axis, index: int) -> float:
    return float(axis.places(range(index, index + 1))[0])


def _ends(axis: Axis, around: range, places: Pair) -> tuple[Pair, Pair] | None:
    """The coordinates at two places, and at the ends of the axis. Past its last point, it goes on by its mean step."""
    indices = sorted({0, *around[:3], *around[-3:], axis.size - 1})
    values = np.array([_place_at(axis, index) for index in indices])
    if not is_ordered(values):  # the visible part may still be ordered
        inside = [index in around for index in indices]
        indices, values = np.compress(inside, indices).tolist(), values[inside]
    if not is_ordered(values):
        return None
    step = (values[-1] - values[0]) / (indices[-1] - indices[0]) if len(indices) > 1 else abs(values[0]) or 1
    centres, wanted = np.add(indices, 0.5), np.array([*places, 0, axis.size])
    found = np.interp(wanted, centres, values) + (wanted - wanted.clip(centres[0], centres[-1])) * step
    return (tuple(found[:2].tolist()), tuple(found[2:].tolist())) if np.isfinite(found).all() else None


def _binned(axis: Axis, indices: range, viewport: Viewport, block_length: int) -> Bins | None:
    """Bin the points by their coordinates. None if those in view are not monotonic."""
    around = range(max(indices.start - 1, 0), min(indices.stop + 1, axis.size))
    if (ends := _ends(axis, around, viewport.places or (indices.start, indices.stop))) is None:
        return None
    window, extent = viewport.coordinates or ends[0], ends[1]
    sign, (low, high) = 1 if extent[1] > extent[0] else -1, sorted(window)
    rising = indices[::sign]

    def count_below(coordinate: float) -> int:
        return bisect_left(rising, coordinate, key=lambda index: _place_at(axis, index))

    if viewport.coordinates:  # with a point on each side, to which the line runs
        rising = rising[max(count_below(low) - 1, 0) : count_below(high) + 1]
    edges = np.linspace(low, high, viewport.width + 1)
    if viewport.is_log and high > 0 and (positive := rising[count_below(math.ulp(0)) :]):
        rising = positive
        edges = np.geomspace(max(low, _place_at(axis, rising[0]) * _LOG_MARGIN), high, viewport.width + 1)
    indices, edges = rising[::sign], np.sort(edges * sign)
    found, last = [], -math.inf
    for block in _blocks(indices, block_length):
        places = axis.places(block) * sign if axis.has_coordinates else None
        if places is not None and not (places[0] >= last and (places[1:] >= places[:-1]).all()):
            return None
        if len(indices) <= viewport.width:
            cuts = np.arange(len(block) + 1)
        else:
            inner = np.ceil(edges) - block.start if places is None else np.searchsorted(places, edges)
            cuts = np.unique(np.r_[0, inner.clip(0, len(block)), len(block)].astype(np.int64))
        points = np.array([cuts[:-1], cuts[1:] - 1])
        found.append((cuts[:-1] + block.start, *(points + block.start if places is None else places[points] * sign)))
        last = last if places is None else places[-1]
    starts, firsts, lasts = map(np.concatenate, zip(*found, strict=True))
    return Bins(np.append(starts, indices.stop), firsts, lasts, window, extent, axis.has_coordinates)


@np.errstate(all="ignore")
def _bins(axis: Axis, indices: range, viewport: Viewport, block_length: int) -> Bins:
    """Bin the points by their coordinates, or space them evenly if those are unusable."""
    found = _binned(axis, indices, viewport, block_length) if axis.has_places else None
    if found is None:
        plain = replace(axis, stored=axis.stored._replace(coordinates=None))
        even = viewport._replace(is_log=False) if axis.has_coordinates else viewport
        found = _binned(plain, indices, even, block_length)
    if found is None:
        raise BadValueError(f"A plot cannot run over the places {viewport.places}.")
    return found


def line_of(plane: Plane, viewport: Viewport, known: int = 0) -> tuple[Picture, Bins]:
    """The picture has four rows: the greatest, the least, the first and the last value of each bin.

    If each point has a bin of its own, the first `known` are not read, and are 0.
    """
    plane.check_drawable()
    (frames, _, count), along = plane.shape, plane.kept[2]
    if along is None or (indices := plane.indices(along)).step != 1:
        raise BadValueError("A line runs along one axis, in steps of 1.")
    check_limit(frames, MAX_FRAMES, "frames")
    check_limit(frames * viewport.width, MAX_PIXELS, "pixels")
    check_limit(-(-count // viewport.width), MAX_BIN_ELEMENTS, "elements in each pixel")
    block_length = _BLOCK_ELEMENTS // frames
    check_limit(frames * (count // block_length), MAX_PIXELS, "pixels")
    bins = with_axis(plane.variable, along, lambda axis: _bins(axis, indices, viewport, block_length))
    starts, picture = bins.starts - indices.start, None
    skipped = min(known, count - 1) if len(starts) > count else 0
    for block in _blocks(range(starts[skipped], starts[-1]), block_length):
        values = as_real(plane.read(slice(None), slice(None), slice(block.start, block.stop)))[:, 0]
        if picture is None:
            rows, widest = np.zeros((frames, 4, len(starts) - 1), values.dtype), int(np.diff(starts).max())
            picture = Picture(rows, (1, widest), np.empty(frames), np.zeros((frames, 2), int))
        part = slice(*np.searchsorted(starts, [block.start, block.stop]))
        cuts = starts[part] - block.start
        ends = np.stack([each.reduceat(values, cuts, 1) for each in (np.maximum, np.minimum)], 1)
        if not np.isfinite(ends).all():
            values, flags = flagged(values)
            picture.flag((slice(None), slice(1), part), np.bitwise_or.reduceat(flags, cuts, 1)[:, None])
            ends = np.stack([each.reduceat(values, cuts, 1) for each in (np.fmax, np.fmin)], 1)
        picture.values[:, :2, part] = ends
        picture.values[:, 2:, part] = values[:, [cuts, np.append(cuts[1:], len(block)) - 1]]
    assert picture is not None
    picture.least = np.fmin.reduce(picture.values[:, 1], 1)
    return picture, bins

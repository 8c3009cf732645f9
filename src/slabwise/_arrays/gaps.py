"""What a set of strided boxes leaves uncovered."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from slabwise._base.shapes import Shape
from slabwise._selection.selection import Where

_MOST_CELLS, _MOST_GAPS, _LONGEST_PERIOD = 2**22, 2**10, 2**10


def gaps(shape: Shape, boxes: Sequence[Where]) -> list[Where]:
    """Boxes that cover exactly what `boxes` leave out, or the whole shape if that would take too many.

    Each axis is cut into classes of indices that no box tells apart, so that coverage is marked on a small grid.
    """
    everything = [tuple(slice(None) for _ in shape)]
    periods = [math.lcm(*{box[axis].step for box in boxes}) for axis in range(len(shape))]
    if not boxes or max(periods, default=1) > _LONGEST_PERIOD:
        return everything
    edges = [
        sorted({0, size, *(end for box in boxes for end in (box[n].start, box[n].stop))})
        for n, size in enumerate(shape)
    ]
    if (
        math.prod(min(len(at) * period, size) for at, period, size in zip(edges, periods, shape, strict=True))
        > _MOST_CELLS
    ):
        return everything
    classes = [
        [
            slice(first, stop, period)
            for start, stop in pairwise(at)
            for first in range(start, min(stop, start + period))
        ]
        for at, period in zip(edges, periods, strict=True)
    ]
    firsts = [np.array([each.start for each in axis]) for axis in classes]
    covered = np.zeros([len(axis) for axis in classes], bool)
    for box in boxes:
        members = []
        for part, starts in zip(box, firsts, strict=True):
            near = np.arange(*starts.searchsorted([part.start, part.stop]))
            members.append(near if part.step == 1 else near[(starts[near] - part.start) % part.step == 0])
        covered[np.ix_(*members)] = True
    if covered.size - np.count_nonzero(covered) > _MOST_GAPS:
        return everything
    return [tuple(axis[at] for axis, at in zip(classes, cell, strict=True)) for cell in np.argwhere(~covered).tolist()]

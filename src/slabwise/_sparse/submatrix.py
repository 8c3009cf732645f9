"""Which rows and columns of a sparse matrix a View stands for."""

from __future__ import annotations

from typing import NamedTuple

from slabwise._arrays.indices import Indices, as_slice, axes_of, indices_at
from slabwise._compute.picked import Picked
from slabwise._compute.source import calculation_of
from slabwise._handles.tracker import ArrayTracker
from slabwise._selection.indexers import Range
from slabwise._selection.selection import Selection
from slabwise._sparse.sources import MatrixSource


class Submatrix(NamedTuple):
    tracker: ArrayTracker  # of the matrix
    wanted: list[Indices]  # on each of its axes
    axes: tuple[int | None, ...]  # for each axis of the View: the matrix's axis, or None if it was added


def submatrix_of(tracker: ArrayTracker, selection: Selection) -> Submatrix | None:
    """None unless the View comes from a sparse matrix, by slices and by lists that each pick along one axis."""
    if not selection.size or tracker.transform is not None:
        return None
    if isinstance(tracker.handle.source, MatrixSource):
        return Submatrix(tracker, [*selection.ranges], selection.axes)
    picked = calculation_of(tracker)
    if not isinstance(picked, Picked):
        return None
    if not (inner := submatrix_of(picked.inputs[0].tracker, picked.inputs[0].selection)):
        return None
    wanted = [*inner.wanted]
    theirs: dict[int | None, int] = {}  # for an axis of the calculation, the matrix's
    for indexer, axes in picked.factors:
        if len(axes_of(indexer)) > 1 or len(axes) > 1:
            return None
        if (axis := inner.axes[axes_of(indexer)[0]]) is None:
            if axes:
                return None
            continue
        own = wanted[axis]
        wanted[axis] = (
            own[as_slice(indexer.indices)] if isinstance(indexer, Range) else indices_at(own, indexer.columns[0])
        )
        for ours in axes:
            wanted[axis], theirs[ours] = wanted[axis][as_slice(selection.ranges[ours])], axis
    return Submatrix(inner.tracker, wanted, tuple(map(theirs.get, selection.axes)))

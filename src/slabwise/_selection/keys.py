"""NumPy's indexing rules, and outer indexing, as selections."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadIndexError
from slabwise._base.shapes import Shape
from slabwise._selection.indexers import IndexArrays, Indexer, Mask, Range
from slabwise._selection.parts import Part, axes_taken, check_indices, check_mask, narrow, split_key
from slabwise._selection.selection import Selection


def numpy_selection(key: Any, shape: Shape, label: str) -> Selection:
    parts = split_key(key, len(shape), label)
    if not any(isinstance(part, np.ndarray) for part in parts):
        return _basic(parts, shape, label)

    # The axes of the index arrays replace them where they stand together, and otherwise come first.
    advanced = [place for place, part in enumerate(parts) if isinstance(part, int | np.ndarray)]
    place_of_picks = advanced[0] if advanced[-1] - advanced[0] + 1 == len(advanced) else 0
    placed = _with_axes(parts)
    picks = _broadcast([(axis, part) for axis, part in placed if isinstance(part, np.ndarray)], shape, label)
    factors = [_plain(axis, part, shape, label) for axis, part in placed]
    factors.insert(place_of_picks, picks)
    return _joined(factors)


def outer_selection(key: Any, shape: Shape, label: str) -> Selection:
    parts = split_key(key, len(shape), label)
    if not any(isinstance(part, np.ndarray) for part in parts):
        return _basic(parts, shape, label)
    factors = []
    for axis, part in _with_axes(parts):
        if not isinstance(part, np.ndarray):
            factors.append(_plain(axis, part, shape, label))
        elif part.ndim == 1:
            factors.append(_broadcast([(axis, part)], shape, label))
        else:
            raise BadIndexError(f"{label}: oindex takes lists and masks with one axis, not {part.ndim}.")
    return _joined(factors)


def _basic(parts: list[Part], shape: Shape, label: str) -> Selection:
    scalar = all(isinstance(part, int) for part in parts)
    return Selection.everything(shape).select_parts(parts, label)._replace(scalar=scalar)


def _with_axes(parts: list[Part]) -> list[tuple[int, Part]]:
    placed, axis = [], 0
    for part in parts:
        placed.append((axis, part))
        axis += axes_taken(part)
    return placed


def _joined(factors: list[Selection]) -> Selection:
    indexers = tuple(each for factor in factors for each in factor.indexers)
    return Selection(indexers, tuple(size for factor in factors for size in factor.shape))


def _plain(axis: int, part: Part, shape: Shape, label: str) -> Selection:
    if not isinstance(part, int | slice):
        return Selection((), (1,) if part is None else ())
    taken = Range(axis, narrow(range(shape[axis]), part, axis, label))
    return Selection((taken,), (taken.length,) if isinstance(part, slice) else ())


def _broadcast(given: list[tuple[int, NDArray[Any]]], shape: Shape, label: str) -> Selection:
    arrays: dict[int, NDArray[Any]] = {}
    shapes: list[Shape] = []
    for axis, array in given:
        if array.dtype.kind != "b":
            arrays[axis] = array
        elif array.ndim == 0:
            shapes.append((int(array),))
        else:
            check_mask(array, axis, shape, label)
            if len(given) == 1:
                mask = Mask(axis, array)
                return Selection((mask,), (mask.length,))
            arrays.update(enumerate(np.nonzero(array), axis))
    shapes += [array.shape for array in arrays.values()]
    try:
        common = np.broadcast_shapes(*shapes)
    except ValueError as error:
        listed = ", ".join(map(str, shapes))
        raise BadIndexError(
            f"{label}: index arrays of shapes {listed} do not broadcast. To pick along each axis apart, use oindex."
        ) from error
    if 0 in common:
        return Selection((), common)
    for axis, array in arrays.items():
        check_indices(array, axis, shape[axis], label)
    return Selection(tuple(_independent(arrays, common, shape)), common)


def _independent(arrays: dict[int, NDArray[Any]], common: Shape, shape: Shape) -> list[Indexer]:
    """Arrays that vary along different dimensions, as from numpy.ix_, need not be multiplied out."""
    indexers: list[Indexer] = []
    varying = []
    for axis, array in arrays.items():
        dimensions = [place for place, size in enumerate(array.shape, len(common) - array.ndim) if size > 1]
        if dimensions:
            varying.append((dimensions[0], dimensions[-1] + 1, axis))
        else:
            index = int(array.item()) % shape[axis]
            indexers.append(Range(axis, range(index, index + 1)))
    groups: list[tuple[int, int, list[int]]] = []
    for first, stop, axis in sorted(varying):
        if groups and first < groups[-1][1]:
            groups[-1] = groups[-1][0], max(stop, groups[-1][1]), [*groups[-1][2], axis]
        else:
            groups.append((first, stop, [axis]))
    for first, stop, axes in groups:
        own = (1,) * first + common[first:stop] + (1,) * (len(common) - stop)
        members = tuple(np.broadcast_to(arrays[axis], own) for axis in axes)
        indexers.append(IndexArrays(tuple(axes), tuple(shape[axis] for axis in axes), members))
    return indexers

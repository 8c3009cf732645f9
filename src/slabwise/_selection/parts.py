"""The parts of a NumPy key, checked and matched to axes."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadIndexError, BadTypeError, BadValueError
from slabwise._base.shapes import Shape

Part: TypeAlias = int | slice | EllipsisType | NDArray[Any] | None


def _part(item: Any, label: str) -> Part:
    if item is None or item is Ellipsis or isinstance(item, slice) or type(item) is int:
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    try:
        array = np.asarray(item)
    except ValueError as error:
        raise BadIndexError(f"{label}: an index list is ragged.") from error
    if array.dtype.kind == "b":
        return array
    if array.dtype.kind in "iu":
        return array if array.ndim else int(array)
    if array.size == 0 and not isinstance(item, np.ndarray):
        return array.astype(np.intp)
    if array.ndim == 0 and array.dtype.kind == "O" and hasattr(item, "__index__"):
        return operator.index(item)
    what = f"An array of {array.dtype}" if array.ndim else repr(item)
    raise BadIndexError(f"{label}: {what} is no index. Use integers, slices, ..., None, or integer or boolean arrays.")


def axes_taken(part: Part) -> int:
    if part is None or part is Ellipsis:
        return 0
    return part.ndim if isinstance(part, np.ndarray) and part.dtype.kind == "b" else 1


def split_key(key: Any, ndim: int, label: str) -> list[Part]:
    """The parts, with a slice for each axis left out. An ellipsis stays as a marker that takes no axis."""
    parts = [_part(item, label) for item in (key if isinstance(key, tuple) else (key,))]
    ellipses = [place for place, part in enumerate(parts) if part is Ellipsis]
    if len(ellipses) > 1:
        raise BadIndexError(f"{label}: an index can have only one '...'.")
    taken = sum(map(axes_taken, parts))
    if taken > ndim:
        raise BadIndexError(f"{label}: too many indices: {taken} for {ndim} {'axis' if ndim == 1 else 'axes'}.")
    place = ellipses[0] if ellipses else len(parts)
    parts[place:place] = [slice(None)] * (ndim - taken)
    return parts


def check_index(index: int, axis: int, size: int, label: str) -> None:
    if not -size <= index < size:
        raise BadIndexError(f"{label}: index {index} is out of range for axis {axis}, which has size {size}.")


def check_indices(indices: NDArray[Any], axis: int, size: int, label: str) -> None:
    if indices.size:
        check_index(int(indices.min()), axis, size, label)
        check_index(int(indices.max()), axis, size, label)


def check_mask(mask: NDArray[Any], axis: int, shape: Shape, label: str) -> None:
    covered = shape[axis : axis + mask.ndim]
    if mask.shape != covered and mask.shape != (0,):  # NumPy lets an empty mask pass
        raise BadIndexError(f"{label}: a mask of shape {mask.shape} does not match the sizes {covered} at axis {axis}.")


def narrow(indices: range, part: int | slice, axis: int, label: str) -> range:
    if isinstance(part, int):
        check_index(part, axis, len(indices), label)
        return range(indices[part], indices[part] + 1)
    try:
        taken = indices[part]
    except TypeError as error:
        raise BadTypeError(f"{label}: the bounds of {part} must be integers or None.") from error
    except ValueError as error:
        raise BadValueError(f"{label}: the step of a slice cannot be zero.") from error
    return taken if len(taken) > 1 else range(taken[0], taken[0] + 1) if taken else range(0)


def part_of(array: NDArray[Any], slices: Iterable[slice]) -> NDArray[Any]:
    """A view by slices of the first axes, which stays an array even where there are no axes."""
    key: tuple[Any, ...] = (*slices, ...)
    part: NDArray[Any] = array[key]
    return part

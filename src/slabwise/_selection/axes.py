"""The `axis` argument of NumPy's functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from slabwise._base.config import whole_number
from slabwise._base.errors import BadAxisError, BadTypeError, BadValueError


def checked_axes(axis: Any, ndim: int, label: str) -> tuple[int, ...]:
    """The axes as non-negative numbers, in the order given."""
    axis = axis.tolist() if isinstance(axis, np.ndarray) else axis
    given = range(ndim) if axis is None else axis if isinstance(axis, tuple | list | range) else [axis]
    for each in given:
        if isinstance(each, bool) or not isinstance(each, int | np.integer):
            raise BadTypeError(f"{label}: axis must be an integer, a tuple of them or None, not {axis!r}.")
        if not -ndim <= each < ndim:
            raise BadAxisError(f"{label}: axis {each} is out of range for a slice with {ndim} axes.")
    axes = tuple(int(each) % ndim for each in given)
    if len(set(axes)) < len(axes):
        raise BadValueError(f"{label}: axis {axis} repeats an axis.")
    return axes


def for_each_axis(given: Any, ndim: int, name: str, *, least: int) -> tuple[int, ...]:
    """Whole numbers, from one for all axes or one for each."""
    listed = list(given) if np.iterable(given) else [given] * ndim
    if len(listed) != ndim:
        raise BadValueError(f"{name} must be one number, or one for each of the {ndim} axes, not {given!r:.60}.")
    return tuple(whole_number(each, name, least=least) for each in listed)

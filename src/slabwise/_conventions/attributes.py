"""Attributes' values, whichever way a format or a writer has stored them."""

from __future__ import annotations

import pickle
from contextlib import suppress
from typing import Any

import numpy as np


def as_text(value: Any) -> str:
    """The attribute's text, or "" if it is not one string."""
    if isinstance(value, list):  # from JSON, so it may be ragged
        return as_text(value[0]) if len(value) == 1 else ""
    item = np.ravel(value)[0] if isinstance(value, np.ndarray) and value.size == 1 else value
    text = item.decode(errors="surrogateescape") if isinstance(item, bytes) else item
    return str(text).strip(" \0") if isinstance(text, str) else ""


def as_numbers(value: Any) -> list[Any]:
    """The attribute's numbers, including those that are written as text."""
    found = []
    with suppress(ValueError):  # a ragged list of JSON
        for item in () if value is None else np.ravel(value):
            with suppress(ValueError):
                found.append(item if isinstance(item, np.integer | np.inexact) else np.float64(as_text(item)))
    return found


def are_equal(one: Any, other: Any) -> bool:
    """Whether two attributes are equal. Bytes equal their decoded text, and NaN equals NaN."""
    one, other = (
        np.asarray(each.decode(errors="surrogateescape") if isinstance(each, bytes) else each, order="C")
        if not isinstance(each, list | dict)
        else np.array(repr(each))
        for each in (one, other)
    )
    if one.shape != other.shape or one.dtype.kind != other.dtype.kind or one.dtype.names != other.dtype.names:
        return False
    if one.dtype.hasobject:
        with suppress(TypeError):  # references cannot be pickled, and mean nothing in another file
            return pickle.dumps(one.tolist()) == pickle.dumps(other.tolist())
        return False
    return bool(np.array_equal(one, other, equal_nan=one.dtype.kind in "fcmM"))


def are_alike(one: Any, other: Any, *, tolerance: float) -> bool:
    """As `are_equal`, but ignoring list against array, spacing in text, and relative errors up to `tolerance`."""
    ours, theirs = as_numbers(one), as_numbers(other)
    if ours and len(ours) == len(theirs):
        if all(isinstance(each, np.integer) for each in (*ours, *theirs)):  # codes and masks have no rounding error
            return list(map(int, ours)) == list(map(int, theirs))
        return bool(np.allclose(ours, theirs, rtol=tolerance, atol=0, equal_nan=True))
    if as_text(one):
        return as_text(one).split() == as_text(other).split()
    return are_equal(one, other) or are_equal(np.asarray(one, object).tolist(), np.asarray(other, object).tolist())

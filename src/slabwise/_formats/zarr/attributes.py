"""The extra attributes in which a save records what Zarr loses.

TYPE_NOTES is JSON within a string, since xarray cannot write a dict to netCDF. It holds the NumPy types of some
numbers under "types", and a _FillValue that xarray could not read.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np

MASK, MISSING = "_FillValue", "missing_value"
TYPE_NOTES, TYPES = "slabwise_attributes", "types"
ORDER = "slabwise_order"  # a list of a group's members, since Zarr gives them no order
_NUMBERS = re.compile(r"[<>|]([iu][1248]|f[248])")


def noted(attributes: dict[str, Any]) -> dict[str, Any]:
    """The parsed note, or an empty dict if it is missing or invalid."""
    if isinstance(text := attributes.get(TYPE_NOTES), str):
        with suppress(ValueError, RecursionError):
            if isinstance(aside := json.loads(text), dict) and isinstance(aside.get(TYPES), dict):
                return aside
    return {}


def restored(attributes: dict[str, Any]) -> dict[str, Any]:
    if ORDER in attributes:
        attributes = {name: value for name, value in attributes.items() if name != ORDER}
    if not (aside := noted(attributes)):
        return attributes
    found = {name: value for name, value in attributes.items() if name != TYPE_NOTES}
    for name, kind in aside[TYPES].items():
        if name in found and isinstance(kind, str) and _NUMBERS.fullmatch(kind):
            found[name] = _typed(found[name], np.dtype(kind[1:]))
    return ({MASK: aside[MASK]} if MASK in aside else {}) | found


def order_in(attributes: dict[str, Any]) -> list[str]:
    listed = attributes.get(ORDER)
    return [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []


def _typed(value: Any, dtype: np.dtype[Any]) -> Any:
    """Another program may have changed the value since, so one that the type cannot hold stays as it is."""
    with suppress(TypeError, ValueError, OverflowError), np.errstate(all="ignore"):
        exact = np.array(value, "f8" if dtype.kind == "f" else None)  # this also reads "NaN", "Infinity" and null
        if exact.dtype.kind in "iuf":
            typed = exact.astype(dtype)
            return (typed if np.array_equal(typed, exact, equal_nan=True) else exact)[()]
    return value

"""NumPy's functions that stream a View. Each handler takes NumPy's arguments, and may return NotImplemented."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from slabwise._api.reductions import Reductions


def _method(name: str, skipna: bool, /, a: Any, axis: Any = None, *others: Any, **options: Any) -> Any:
    if others or not isinstance(a, Reductions) or a._tracker.element_dtype.kind not in "biufc":
        return NotImplemented
    if any(value is not None for value in options.values()):
        return NotImplemented
    return getattr(a, name)(axis, skipna=skipna)


REDUCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    getattr(np, "nan" * skipna + name): partial(_method, name, skipna)
    for name in ("sum", "mean", "std", "min", "max")
    for skipna in (False, True)
}

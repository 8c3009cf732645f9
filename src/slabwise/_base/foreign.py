"""Recognising the objects of libraries that slabwise does not want to import."""

from __future__ import annotations

import sys
from typing import Any


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` without importing the module, which another thread may be halfway through."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_masked(value: Any) -> bool:
    """Whether this is a masked array with masked elements. Importing numpy.ma would take longer than most calls."""
    return is_instance(value, "numpy.ma", "MaskedArray") and bool(sys.modules["numpy.ma"].is_masked(value))

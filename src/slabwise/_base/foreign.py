"""Recognising the objects of libraries that slabwise does not want to import."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` without importing the module, which another thread may be halfway through."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_masked(value: Any) -> bool:
    """As `numpy.ma.is_masked`, which goes by this attribute. Importing numpy.ma would take longer than most calls."""
    return hasattr(value, "_mask") and bool(np.ma.is_masked(value))

"""Libraries that slabwise imports only when it needs them, or never."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

from slabwise._base.errors import missing_extra


def import_extra(module: str, needer: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(needer, extra, error) from None


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` without importing the module, which another thread may be halfway through."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_masked(value: Any) -> bool:
    """As `numpy.ma.is_masked`, which goes by this attribute. Importing numpy.ma would take longer than most calls."""
    return hasattr(value, "_mask") and bool(np.ma.is_masked(value))

"""The dtypes of ml_dtypes, such as bfloat16. Importing it can take a second, so that waits until one is needed."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

_MODULE = "ml_dtypes"


def register() -> None:
    """Teach NumPy their names."""
    importlib.import_module(_MODULE)


def named(name: str) -> np.dtype[Any]:
    register()
    return np.dtype(name)


def name_of(dtype: np.dtype[Any]) -> str:
    """Empty for NumPy's own dtypes."""
    return dtype.type.__name__ if dtype.type.__module__ == _MODULE else ""


def is_float8(name: str) -> bool:
    return name.startswith("float8_")


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return name_of(dtype) == "bfloat16" and dtype.isnative

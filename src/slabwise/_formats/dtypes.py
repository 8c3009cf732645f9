"""Reading h5py's dtype metadata (strings, ragged rows and enums) without importing it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

UTF8_BYTES_PER_CHARACTER = 4
VARIABLE_TEXT = np.dtype(object, metadata={"vlen": str})


class Text(NamedTuple):
    is_utf8: bool
    length: int | None  # in bytes; None where it varies


def notes_of(dtype: np.dtype[Any]) -> Mapping[str, Any]:
    return {} if dtype.metadata is None else dtype.metadata


def text_of(dtype: np.dtype[Any]) -> Text | None:
    notes = notes_of(dtype)
    if dtype.kind == "T":
        return Text(True, None)
    if dtype.kind in "SU":
        return Text(notes.get("h5py_encoding") == "utf-8", dtype.itemsize)
    item = notes.get("vlen")
    return Text(item is str, None) if item is str or item is bytes else None


def ragged_item(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    item = notes_of(dtype).get("vlen")
    return item if isinstance(item, np.dtype) else None


def enum_members(dtype: np.dtype[Any]) -> dict[str, int] | None:
    return notes_of(dtype).get("enum")

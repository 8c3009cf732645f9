from __future__ import annotations

import sys
from typing import Any

import numpy as np


def printable(text: str) -> str:
    """Escape control codes and bytes that are not text, which names from files may hold."""
    text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def as_text(value: Any) -> Any:
    """Decode bytes to `str`, also inside an array or a record."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if not isinstance(value, np.ndarray | np.void):
        return value
    if not value.dtype.names:
        return np.vectorize(as_text, [object])(value) if value.dtype.kind in "OS" else value
    columns = {name: as_text(np.asarray(value)[name]) for name in value.dtype.names}
    records = np.empty(value.shape, [(name, each.dtype, each.shape[value.ndim :]) for name, each in columns.items()])
    for name, column in columns.items():
        records[name] = column
    return records if isinstance(value, np.ndarray) else records[()]


def complain(message: str) -> None:
    print(f"slabwise: {printable(message)}", file=sys.stderr)

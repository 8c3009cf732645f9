"""Values, attributes and names as text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from slabwise._base.errors import Error
from slabwise._conventions import attributes

BRIEF_CHARACTERS = 300


def _pieces(value: Any) -> Iterator[str]:
    is_record = isinstance(value, np.void) and value.dtype.names is not None
    if is_record or isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim):
        yield "(" if is_record else "["
        for number, item in enumerate(value):
            yield ", " * bool(number)
            yield from _pieces(item)
        yield ")" if is_record else "]"
    else:
        yield value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def as_text(value: Any, characters: int = BRIEF_CHARACTERS) -> str:
    """Longer text is cut after that many characters, and an ellipsis follows them."""
    text = ""
    for piece in _pieces(value):
        text += piece
        if len(text) > characters:
            return text[:characters] + "\N{HORIZONTAL ELLIPSIS}"
    return text


def attribute_text(value: Any, characters: int = BRIEF_CHARACTERS) -> str:
    """Many writers store a single value as an array of one."""
    return as_text(value[0] if isinstance(value, np.ndarray) and value.shape == (1,) else value, characters)


def word(attrs: Mapping[str, Any], name: str) -> str:
    """An attribute as brief text. It is empty if absent or damaged, so that the data can still be shown."""
    try:
        return attributes.as_text(attrs[name])[:BRIEF_CHARACTERS] if name in attrs else ""
    except Error:
        return ""


def for_page(name: str) -> str:
    """Escape the bytes that are not UTF-8, which a URL cannot hold, as NUL and their hex. No name has a NUL."""
    return re.sub("[\udc80-\udcff]", lambda found: f"\0{ord(found[0]) - 0xDC00:x}", name)


def from_page(name: str) -> str:
    return re.sub("\0([89a-f][0-9a-f])", lambda found: chr(0xDC00 + int(found[1], 16)), name)

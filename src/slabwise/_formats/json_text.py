"""JSON from a file, and the checks of its values that several formats share."""

from __future__ import annotations

import json
import math
from typing import Any

from slabwise._base.shapes import MOST_AXES, Shape
from slabwise._stores.snapshot import Damage

MOST_JSON_BYTES = 2**27


def check_length(size: int) -> None:
    if size > MOST_JSON_BYTES:
        raise Damage(f"has {size:,} bytes; the limit is {MOST_JSON_BYTES:,}")


def parse_value(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Damage(f"is damaged: it is not valid JSON ({error!s:.100})") from None


def parse_object(text: bytes) -> dict[str, Any]:
    return as_object(parse_value(text), "content")


def as_object(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise invalid(what, value)
    return value


def as_shape(value: Any, what: str, *, least: int = 0, rank: int | None = None) -> Shape:
    """A checked shape of fewer than 2**62 elements, where an empty axis counts as 1."""
    if not isinstance(value, list) or not all(type(size) is int and size >= least for size in value):
        raise invalid(what, value)
    if len(value) > MOST_AXES:
        raise Damage(f"has {len(value):,} axes; the limit is {MOST_AXES}")
    if rank not in (None, len(value)):
        raise invalid(what, value)
    if math.prod(max(size, 1) for size in value) >= 2**62:
        raise Damage(f"has the {what} {value!r:.80}, which is too large to address")
    return tuple(value)


def invalid(what: str, value: Any) -> Damage:
    try:
        shown = f"{value!r:.80}"
    except RecursionError:
        shown = "nested too deeply"
    return Damage(f"is damaged: its {what} cannot be {shown}")

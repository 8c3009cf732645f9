"""The order of files by their names, and whether that leaves any doubt."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

_DIGITS = re.compile("([0-9]{1,255})")
# A minus after a letter or a digit is a hyphen, and points between three numbers are those of a version or a date.
_NUMBER = re.compile(r"((?<![^\W_])-)?((?<![0-9]\.)[0-9]{1,255}\.[0-9]{1,255}(?![0-9]|\.[0-9])|[0-9]{1,255})")
_SIGN_OR_POINT = re.compile(r"(?<![^\W_])-[0-9]|[0-9]\.[0-9]")
_NO_DIGITS = str.maketrans("123456789", "0" * 9)
_LEAST_LISTED = 6  # fewer files may well be in their folder's order by chance


def natural_key(name: str) -> tuple[list[Any], str]:
    """A sort key that compares runs of digits as numbers."""
    parts: list[Any] = _DIGITS.split(name)
    parts[1::2] = map(int, parts[1::2])
    return parts, name


def natural_ranks(names: Sequence[str]) -> list[int]:
    return sorted(range(len(names)), key=lambda number: natural_key(names[number]))


def numeric_key(name: str) -> list[Any]:
    """As `natural_key`, but numbers may also have a sign and a fraction."""
    parts: list[Any] = _NUMBER.split(name)
    parts[2::3] = ((-1 if sign else 1) * _value(digits) for sign, digits in zip(parts[1::3], parts[2::3], strict=True))
    del parts[1::3]
    return parts


def _value(digits: str) -> float:
    return float(digits) if "." in digits else int(digits)


def out_of_order(names: Sequence[str], key: Callable[[str], Any]) -> tuple[str, str] | None:
    """The first two neighbours that are out of order by `key`, if any."""
    pairs = pairwise((name, key(name)) for name in names)
    return next(((one, other) for (one, ours), (other, theirs) in pairs if ours > theirs), None)


def doubt_about(names: Sequence[str], *, is_listed: bool) -> str | None:
    """Why the default order may not be the intended one, or None. `is_listed` is for a list that the user gave."""
    if is_listed and any(one > other for one, other in pairwise(names)):
        if not _is_as_found(names) or not out_of_order(names, natural_key):
            return None
        return "they are unsorted, as glob and listdir give them. Pass order='natural' to files(), or order='given'."
    text = "\0".join(names)
    has_signs = any(mark in text for mark in "-.") and _SIGN_OR_POINT.search(text)
    if len(set(text.translate(_NO_DIGITS).split("\0"))) > 1 and (pair := out_of_order(names, natural_key)):
        way_out = "Pass order='natural' to files() to sort by the numbers in the names"
    elif has_signs and (pair := out_of_order(names, numeric_key)):
        way_out = "Pass files() a list that is sorted by the numbers in the names"
    else:
        return None
    return f"by name, {pair[0]} comes before {pair[1]}. {way_out}, or order='name' to keep this order."


def _is_as_found(paths: Sequence[str]) -> bool:
    """Whether the paths, or their folders, are in the arbitrary order of `os.listdir`."""
    shared = os.path.commonprefix(list(paths))  # noqa: RUF071  # commonpath() would spell the folder anew
    for folder in {os.path.dirname(paths[0]), os.path.dirname(shared)}:
        start = os.path.join(folder, "")
        own = dict.fromkeys(path[len(start) :].partition(os.sep)[0] for path in paths if path.startswith(start))
        with suppress(OSError):
            if len(own) >= _LEAST_LISTED and list(own) == list(filter(own.__contains__, os.listdir(folder))):
                return True
    return False

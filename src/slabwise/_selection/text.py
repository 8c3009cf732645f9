"""Indexes as text. They are parsed, never evaluated."""

from __future__ import annotations

import re
from types import EllipsisType

from slabwise._base.errors import BadValueError
from slabwise._base.limits import MOST_INDEX_CHARACTERS

_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_TYPOGRAPHY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{HORIZONTAL ELLIPSIS}": "..."})
_WORDS: dict[str, EllipsisType | None] = {"...": ..., "None": None}


def parse_index(text: str) -> tuple[int | slice | EllipsisType | None, ...]:
    """Read "0,:,:,0" or "[-1, ..., ::2]"."""
    if len(text) > MOST_INDEX_CHARACTERS:
        raise BadValueError(f"This index has {len(text):,} characters; the limit is {MOST_INDEX_CHARACTERS:,}.")
    inner = text.translate(_TYPOGRAPHY).strip()
    if inner[:1] + inner[-1:] in ("[]", "()"):
        inner = inner[1:-1].strip()
    words = [word.strip() for word in inner.removesuffix(",").split(",")] if inner else []
    return tuple(_WORDS[word] if word in _WORDS else _integer_or_slice(word, text) for word in words)


def _integer_or_slice(word: str, text: str) -> int | slice:
    if _INTEGER.fullmatch(word):
        return int(word)
    bounds = ["" if bound.strip() == "None" else bound.strip() for bound in word.split(":")]
    if len(bounds) not in (2, 3) or not all(_INTEGER.fullmatch(bound) for bound in bounds if bound):
        raise BadValueError(
            f"{text.strip()!r} is not an index, because of {word!r}. "
            'Write integers, slices, ... and None between commas, as in "0,10:20,::2".'
        )
    taken = slice(*(int(bound) if bound else None for bound in bounds))
    if taken.step == 0:
        raise BadValueError(f"{text.strip()!r} is not an index: the step of a slice cannot be zero.")
    return taken

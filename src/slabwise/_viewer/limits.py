"""What one request may ask for. docs/viewer.md lists these."""

from __future__ import annotations

from slabwise._base.errors import BadValueError

MAX_PIXELS = 2**23
MAX_BIN_ELEMENTS = 2**22
MAX_SCANNED_ELEMENTS = 2**40
MAX_EXPORTED_ELEMENTS = 2**24
MAX_CELLS = 10_000
MAX_FRAMES = 256
MAX_KEPT_LINES = 9
MAX_TEXT_CHARACTERS = 2**20
MAX_ATTRIBUTES = 100_000
MAX_SEARCHED_NAMES = 2**22


class TooLargeError(BadValueError):
    pass


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise TooLargeError(f"This needs {count:,} {what}, and the limit is {limit:,}. Choose a smaller range.")

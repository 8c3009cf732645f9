from __future__ import annotations

import sys
from typing import NoReturn

from tqdm import tqdm


def printable(text: str) -> str:
    """Names come from files, so they may hold control codes, or bytes that are not text."""
    text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def progress_bar(total_bytes: int) -> tqdm[NoReturn]:
    """It appears on a terminal only, once the work has taken half a second."""
    return tqdm(total=total_bytes, unit="B", unit_scale=True, disable=None, delay=0.5, leave=False)

"""Finding whether chunks are named "0.0" or "0/0", in old Zarr 2 arrays that have no dimension_separator."""

from __future__ import annotations

import os
import re
import threading
from contextlib import suppress
from typing import Any

from slabwise._stores.store import Head, Store, Stored

SEPARATOR = "dimension_separator"
_DOTTED, _NUMBER = re.compile(r"[0-9]+(\.[0-9]+)+"), re.compile("[0-9]+")


def lacks_separator(document: Any) -> bool:
    """Whether a Zarr 2 array with several axes leaves its separator unstated."""
    if not isinstance(document, dict) or document.get("zarr_format") != 2 or document.get(SEPARATOR):
        return False
    return isinstance(shape := document.get("shape"), list) and len(shape) > 1


def separator_in(folder: str) -> str | None:
    """The separator in the name of a local array's first chunk. None if it has no chunks."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if _DOTTED.fullmatch(entry.name):
                return "."
            if _NUMBER.fullmatch(entry.name):
                return "/"
    return None


class EitherSeparator(Store):
    """For the chunks of one array that cannot be listed. Both names are tried until a chunk has been found."""

    def __init__(self, store: Store) -> None:
        self._store, self._separators, self.is_remote = store, "./", store.is_remote

    def head(self, name: str, count: int, abandoned: threading.Event | None = None) -> Head | None:
        folder, slash, place = name.rpartition("/")
        for separator in self._separators:
            if head := self._store.head(folder + slash + place.replace(".", separator), count, abandoned):
                self._separators = separator
                return head
        return None

    def folders(self, name: str) -> list[str]:
        return self._store.folders(name)

    def names(self, pattern: str) -> list[str]:
        return self._store.names(pattern)

    def open(self, name: str) -> Stored:
        folder, slash, place = name.rpartition("/")
        return self._store.open(folder + slash + place.replace(".", self._separators[0]))

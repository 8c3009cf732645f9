"""The cookies that servers set (RFC 6265). Each goes back only to its own scheme, host and port."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterable

from slabwise._stores.remote.connections import Origin
from slabwise._stores.remote.response import parsed_date

_MOST_COOKIES, _MOST_BYTES = 64, 4096


class Cookies:
    """Each change is one atomic dictionary call, so threads need no lock."""

    def __init__(self) -> None:
        self._kept: dict[tuple[Origin, str, str], tuple[str, float]] = {}  # (origin, path, name): (value, expiry)

    def take(self, origin: Origin, target: str, fields: Iterable[str]) -> None:
        for field in fields:
            first, *others = (part.partition("=") for part in field.split(";"))
            name, value = first[0].strip(), first[2].strip()
            if not (name and first[1] and (name + value).isprintable() and len(field) <= _MOST_BYTES):
                continue
            given = {key.strip().lower(): text.strip() for key, _, text in others}
            if not (path := given.get("path", "")).startswith("/"):
                path = target.partition("?")[0].rpartition("/")[0] or "/"
            end: float | None = parsed_date(given.get("expires", ""))
            if re.fullmatch("-?[0-9]{1,18}", given.get("max-age", "")):
                end = time.time() + int(given["max-age"])
            self._kept.pop((origin, path, name), None)
            if "secure" not in given or origin.scheme == "https":
                self._kept[origin, path, name] = value, math.inf if end is None else end
            for oldest in list(self._kept)[:-_MOST_COOKIES]:
                self._kept.pop(oldest, None)

    def header(self, origin: Origin, target: str, given: str) -> str:
        """The Cookie header: the server's cookies, then those in `given` that it has not replaced."""
        if not self._kept:
            return given
        path, now = target.partition("?")[0], time.time()
        pairs = [
            (name, value)
            for (own, folder, name), (value, end) in sorted(
                self._kept.copy().items(), key=lambda item: -len(item[0][1])
            )
            if own == origin and now < end and (path == folder or path.startswith(folder.rstrip("/") + "/"))
        ]
        others = [each.strip() for each in given.split(";") if each.partition("=")[0].strip() not in ("", *dict(pairs))]
        return "; ".join([*map("=".join, pairs), *others])

"""The objects whose names match a pattern, by the rules of `glob`."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import takewhile

from slabwise._base.errors import NoSuchFileError, NotPermittedError, TransferError
from slabwise._stores.remote.requests import with_retries
from slabwise._stores.remote.url import Url

_MOST_LEVELS = 64  # a link on the server can make a folder hold itself


def pattern_parts(pattern: str) -> list[str]:
    return [part for part in pattern.split("/") if part not in ("", ".")]


def matching(folder: Url, pattern: str) -> list[str]:
    """Names relative to the folder. Only the part of the tree that can match is listed."""
    parts = pattern_parts(pattern)
    fixed = list(takewhile(set("*?[").isdisjoint, parts[:-1]))
    left = parts[len(fixed) :]
    levels = _MOST_LEVELS if "**" in left else len(left)
    try:
        names = with_retries(
            folder.below("/".join(fixed)), lambda store, key: store.names(key, levels=levels), None, "list"
        )
    except (TransferError, NotPermittedError, NoSuchFileError) as error:
        if not folder.is_http:
            raise
        raise type(error)(f"{error} Listing over HTTP needs WebDAV; without it, give files() a list of URLs.") from None
    return ["/".join([*fixed, name]) for name in names if name and matches(name.split("/"), left)]


def folders_in(folder: Url) -> list[str]:
    return with_retries(folder, lambda store, key: store.folders(key), None, "list")


def matches(names: Sequence[str], parts: Sequence[str]) -> bool:
    if not names or not parts:
        return not names and not parts
    is_hidden = names[0].startswith(".") and not parts[0].startswith(".")
    if parts[0] == "**":
        return matches(names, parts[1:]) or (not is_hidden and matches(names[1:], parts if names[1:] else parts[1:]))
    return not is_hidden and fnmatchcase(names[0], parts[0]) and matches(names[1:], parts[1:])

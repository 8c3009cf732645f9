"""From what a user calls a file to its bytes."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from slabwise import _system
from slabwise._base.errors import BadTypeError, BadValueError, ReadOnlyError
from slabwise._stores.committed import open_committed
from slabwise._stores.lent import Lent, LentFile, Readable, as_lent
from slabwise._stores.remote.file import RemoteFile
from slabwise._stores.remote.url import SCHEMES, Url, has_scheme
from slabwise._stores.snapshot import Snapshot

Source: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes] | Readable
StorageOptions: TypeAlias = Mapping[str, Any] | None
_STRAY = re.compile(rf"([^\w/]+)({'|'.join(SCHEMES)})://", re.IGNORECASE)  # a quote, or a byte order mark


def resolve(source: Source, storage_options: StorageOptions = None) -> str:
    """An absolute path, a Url or a Lent. Only a Url has options; the others ignore them, so one call serves all."""
    if lent := as_lent(source):
        return lent
    if isinstance(source, Url):
        return source if storage_options is None else Url(source.in_full, storage_options)
    path = _as_text(source)
    if path.startswith("/"):
        return _system.absolute(path)
    if has_scheme(path):
        return Url(path, storage_options)
    if (stray := _STRAY.match(path)) and not os.path.lexists(path):  # as a path, errors would show its secrets
        raise BadValueError(f"This {stray[2]}:// address has {stray[1]!r} before it. Remove that.")
    return _system.absolute(os.path.expanduser(path))


def _as_text(source: Any) -> str:
    try:
        text = os.fsdecode(source)
    except TypeError:
        raise BadTypeError(
            f"A file is given by its path, its URL or a binary file object, not by {source!r:.80}."
        ) from None
    scheme, slash, rest = text.replace(os.sep, "/").partition(":/")
    if slash and scheme in SCHEMES and not rest.startswith("/") and not os.path.isdir(f"{scheme}:"):
        return f"{scheme}://{rest}"  # pathlib has joined the two slashes
    return text


def for_writing(source: Source) -> str:
    path = resolve(source)
    if isinstance(path, Url):
        raise ReadOnlyError(f"{path} is a URL, and those can only be read. Write a local file, and upload that.")
    if isinstance(path, Lent):
        raise ReadOnlyError(f"{path} is a file object, and those can only be read. A transaction needs a path.")
    return path


def open_snapshot(path: str) -> Snapshot:
    if isinstance(path, Lent):
        return LentFile(path)
    return RemoteFile(path) if isinstance(path, Url) else open_committed(path)

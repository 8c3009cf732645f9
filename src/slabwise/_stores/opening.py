"""From what a user calls a file to its Source."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from slabwise import _system
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._stores.python_file import PythonFile, Readable
from slabwise._stores.python_store import PythonStore, ZarrStoreLike
from slabwise._stores.remote.url import SCHEMES, Url, has_scheme
from slabwise._stores.source import LocalPath, RemotePath, Source, SourceText

SourceLike: TypeAlias = (
    str | bytes | os.PathLike[str] | os.PathLike[bytes] | Readable | Mapping[str, Any] | ZarrStoreLike
)
StorageOptions: TypeAlias = Mapping[str, Any] | None
_STRAY = re.compile(rf"([^\w/]+)({'|'.join(SCHEMES)})://", re.IGNORECASE)  # a quote, or a byte order mark


def resolve(source: SourceLike | Source, storage_options: StorageOptions = None) -> Source:
    """Only a URL and a reference set use the options. The other sources ignore them, so one call serves all."""
    if isinstance(source, SourceText):
        source = source.source
    if isinstance(source, Source):
        return source if storage_options is None else source.with_options(storage_options)
    is_name = isinstance(source, (str, bytes, os.PathLike)) and not hasattr(source, "read")
    if not is_name and (given := PythonStore.of(source) or PythonFile.of(source)):
        return resolve(given, storage_options)
    path = _as_text(source)
    if path.startswith("/"):
        return LocalPath(_system.absolute(path), storage_options)
    if has_scheme(path):
        return resolve(RemotePath(Url(path)), storage_options)
    if (stray := _STRAY.match(path)) and not os.path.lexists(path):  # as a path, errors would show its secrets
        raise BadValueError(f"This {stray[2]}:// address has {stray[1]!r} before it. Remove that.")
    return LocalPath(_system.absolute(os.path.expanduser(path)), storage_options)


def _as_text(source: Any) -> str:
    try:
        text = os.fsdecode(source)
    except TypeError:
        raise BadTypeError(
            f"A file is given by its path, its URL, a binary file object or a store, not by {source!r:.80}."
        ) from None
    scheme, slash, rest = text.replace(os.sep, "/").partition(":/")
    if slash and scheme in SCHEMES and not rest.startswith("/") and not os.path.isdir(f"{scheme}:"):
        return f"{scheme}://{rest}"  # pathlib has joined the two slashes
    return text

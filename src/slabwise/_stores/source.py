"""Where a file comes from. Each kind of source is one class, and `opening.resolve` chooses it."""

from __future__ import annotations

import copy
import glob
import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Self
from urllib.parse import unquote

from slabwise._base.errors import BadTypeError, NoMatchError, ReadOnlyError
from slabwise._stores import durable
from slabwise._stores.committed import open_committed
from slabwise._stores.remote.file import RemoteFile
from slabwise._stores.remote.url import Url, has_scheme
from slabwise._stores.snapshot import Snapshot
from slabwise._stores.store import (
    FILE_SUFFIXES,
    FOLDER_SUFFIX,
    OTHER_SUFFIXES,
    PARQUET_SUFFIXES,
    LocalFolder,
    Prefix,
    Store,
)

_SLASHES = "/" + os.sep


class Source:
    """The way to open a file again, also after pickling. The default methods suit a source without a path."""

    label: str  # for messages, so without secrets
    local_path: str | None = None
    is_remote = False
    options: Mapping[str, Any] = {}  # the caller's storage_options, which a reference set needs for its own sources

    def __str__(self) -> str:
        return self.label

    def __repr__(self) -> str:
        return repr(self.label)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash(self.label)

    def _compared(self) -> object:
        return self.label, self.options

    @property
    def token(self) -> object:
        """A value whose pickle tells it from other sources, even from those with the same label."""
        return self

    @property
    def text(self) -> str:
        """The string that users are given for it, which they can open again."""
        return SourceText(self)

    @property
    def name(self) -> str:
        return os.path.basename(self.label.rstrip(_SLASHES))

    @abstractmethod
    def open(self) -> Snapshot:
        """Its bytes as they are now. A folder raises IsAFolderError, if it knows that it is one."""

    def store(self) -> Store:
        """Its contents, taken as a folder."""
        raise BadTypeError(f"{self} is not a folder.")

    def seems_folder(self) -> bool | None:
        """Whether to try `store` before `open`. None means to try it after `open` has failed."""
        return False

    def beside(self, name: str) -> Source | None:
        """What a relative name in this file leads to."""
        return None

    def parent(self) -> Source | None:
        return None

    def split_pattern(self) -> tuple[Source, str] | None:
        """If its name has wildcards: the folder before them, and the pattern."""
        return None

    def with_options(self, options: Mapping[str, Any]) -> Source:
        other = copy.copy(self)
        other.options = options
        return other

    def renewed(self) -> Source:
        """For a join or a pattern: a new source with the files as they are now."""
        return self

    def part_names(self) -> Iterable[str]:
        """For a join: the names by which a loader's saved state recognises its parts."""
        return ()

    def draws_on(self, identity: durable.Identity) -> bool:
        """Whether its values come from the local file with this device and inode."""
        return False

    def path_for_writing(self) -> str:
        raise ReadOnlyError(f"{self} can only be read. Give the path of a file to write.")


class SourceText(str):
    """A source's label as users get it. Passed back, it opens the same file with the same credentials."""

    source: Source

    def __new__(cls, source: Source) -> Self:
        text = super().__new__(cls, source.label)
        text.source = source
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return SourceText, (self.source,)

    def __deepcopy__(self, _: object) -> Self:
        return self  # immutable like any string, and a file object may not be copyable


class LocalPath(Source):
    local_path: str

    def __init__(self, path: str, options: Mapping[str, Any] | None = None) -> None:
        """The path is absolute."""
        self.label = self.local_path = path
        # Options hold credentials, which a pickle would include. Keep them only if this may be a reference set.
        if options and not path.lower().endswith((*FILE_SUFFIXES, *OTHER_SUFFIXES, FOLDER_SUFFIX)):
            self.options = options

    @property
    def text(self) -> str:
        return SourceText(self) if self.options else self.local_path

    def open(self) -> Snapshot:
        return open_committed(self.local_path)

    def store(self) -> Store:
        return LocalFolder(self.local_path)

    def with_options(self, options: Mapping[str, Any]) -> Source:
        return LocalPath(self.local_path, options)

    def beside(self, name: str) -> LocalPath:
        return LocalPath(os.path.join(os.path.dirname(self.local_path), name), self.options)

    def parent(self) -> LocalPath | None:
        above, name = os.path.split(self.local_path.rstrip(_SLASHES))
        return LocalPath(above) if name else None

    def split_pattern(self) -> tuple[Source, str] | None:
        """The name of an existing file or folder is never a pattern."""
        path = self.local_path
        if not glob.has_magic(path) or os.path.lexists(path):
            return None
        folder = os.path.dirname(path)
        while glob.has_magic(folder) and not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        if not glob.has_magic(pattern := path[len(folder) :].lstrip(_SLASHES)):
            return None
        if not os.path.isdir(folder):
            raise NoMatchError(f"No file matches {path}, because there is no folder {folder}.")
        return LocalPath(folder), pattern

    def draws_on(self, identity: durable.Identity) -> bool:
        with suppress(OSError, ValueError):
            return durable.identity_at(self.local_path) == identity
        return False

    def path_for_writing(self) -> str:
        return self.local_path


class RemotePath(Source):
    is_remote = True

    def __init__(self, url: Url, options: Mapping[str, Any] | None = None) -> None:
        self.url, self.label, self.options = url, str(url), options or url.options

    def _compared(self) -> object:
        return self.url, self.options

    def open(self) -> Snapshot:
        return RemoteFile(self.url)

    def store(self) -> Store:
        return Prefix(self.url)

    def seems_folder(self) -> bool | None:
        location = self.url.location.lower()
        if location.endswith((*FILE_SUFFIXES, *OTHER_SUFFIXES, ".zip")):
            return False
        is_named = f"{FOLDER_SUFFIX}/" in f"{location}/" or location.endswith(PARQUET_SUFFIXES)
        return location[-1:] in "/" or is_named or None

    def below(self, name: str) -> RemotePath:
        return RemotePath(self.url.below(name), self.options)

    def beside(self, name: str) -> RemotePath:
        return RemotePath(self.url.beside(name), self.options)

    def parent(self) -> RemotePath | None:
        return self.below("..") if self.url.location.strip("/") else None

    def split_pattern(self) -> tuple[Source, str] | None:
        url = self.url
        if (wildcard := url.location.find("*")) < 0:  # a question mark starts the query
            return None
        start = url.location.rfind("/", 0, wildcard) + 1
        pattern = url.location[start:]
        return RemotePath(url.at(url.location[:start]), self.options), unquote(pattern) if url.is_http else pattern

    def with_options(self, options: Mapping[str, Any]) -> Source:
        """A key that is a URL holds options for that host or bucket only."""
        url = Url(self.url.in_full, options)
        places = [Url(name, value) for name, value in url.options.items() if has_scheme(name)]
        url.options = {name: value for name, value in url.options.items() if not has_scheme(name)}
        for place in filter(lambda place: place.origin == url.origin, places):
            url.user, url.query = url.user or place.user, url.query or place.query
            url.options |= place.options
        return RemotePath(url, dict(options))

    def path_for_writing(self) -> str:
        raise ReadOnlyError(f"{self} is a URL, and those can only be read. Write a local file, and upload that.")

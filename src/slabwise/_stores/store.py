"""Places that hold objects by name: a folder, a URL's prefix, or an archive."""

from __future__ import annotations

import glob
import os
import posixpath
import re
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from slabwise._base.cached import cached_property
from slabwise._base.errors import BadTypeError, NoSuchFileError, from_os_error
from slabwise._base.limits import MOST_GROUP_DEPTH
from slabwise._stores.committed import open_committed
from slabwise._stores.local import LocalFile
from slabwise._stores.remote import requests
from slabwise._stores.remote.clients import client_for
from slabwise._stores.remote.file import RemoteFile
from slabwise._stores.remote.listing import folders_in, matches, matching, pattern_parts
from slabwise._stores.remote.url import Url
from slabwise._stores.remote.validation import VersionGuard
from slabwise._stores.snapshot import Snapshot

FILE_SUFFIXES = (".npy", ".npz", ".h5", ".hdf5")
OTHER_SUFFIXES = (".nc", ".tif", ".tiff", ".mrc", ".mrcs", ".safetensors")
_ANY_WITH_SUFFIX = re.compile(r"\*[^*?[/]*")
FOLDER_SUFFIX = ".zarr"  # such a folder counts as a file
PARQUET_SUFFIXES = (".parq", ".parquet")  # of a folder of references


class Checksum(Protocol):
    """Covers a whole object. Both methods raise Damage if it is wrong."""

    def verify(self) -> None:
        """Read whatever has not been seen yet."""

    def watch(self, start: int, data: memoryview) -> None:
        """Take note of fetched bytes, which completes the check once all have passed."""


class Stored(NamedTuple):
    """An object's bytes, as a range of a snapshot."""

    snapshot: Snapshot
    offset: int
    size: int
    checksum: Checksum | None = None

    @classmethod
    def whole(cls, snapshot: Snapshot) -> Stored:
        return cls(snapshot, 0, snapshot.size)


class Head(NamedTuple):
    """The first bytes of an object, and a function that fetches more of the same version."""

    data: memoryview
    size: int  # of the whole object
    fetch: Callable[[int, int, threading.Event | None], memoryview]

    @classmethod
    def of(cls, whole: bytes | memoryview) -> Head:
        data = memoryview(whole)
        return cls(data, len(data), lambda start, stop, _: data[start:stop])


class Store(ABC):
    is_remote = False  # each request waits for a round trip

    def identity(self) -> object:
        """Tells it from another store that has the same label. By default no two openings count as the same."""
        return os.urandom(16)

    def local_path(self, name: str) -> str | None:
        """Where the core can open the object by itself."""
        return None

    @abstractmethod
    def folders(self, name: str) -> list[str]:
        """The names of a folder's subfolders, in no order."""

    @abstractmethod
    def head(self, name: str, count: int, abandoned: threading.Event | None = None) -> Head | None:
        """At least the first `count` bytes, or all, in one request. None only where there is no such object."""

    @abstractmethod
    def names(self, pattern: str) -> list[str]:
        """The objects that match by the rules of `glob`, in no order."""

    def open(self, name: str) -> Stored:
        """Raises FileNotFoundError only where there is no such object."""
        raise BadTypeError(f"{name} lies in a store whose objects are no files.")


class ListedStore(Store):
    """A store with a flat list of names, which imply its folders."""

    @abstractmethod
    def listed(self) -> Iterable[str]: ...

    def names(self, pattern: str) -> list[str]:
        parts = pattern_parts(pattern)
        return [name for name in self.listed() if matches(name.split("/"), parts)]

    def folders(self, name: str) -> list[str]:
        return list(self._folders.get(name, ()))

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        inside: defaultdict[str, set[str]] = defaultdict(set)
        for folder in {name.rpartition("/")[0] for name in self.listed()}:
            while folder.count("/") < MOST_GROUP_DEPTH:
                folder, _, name = folder.rpartition("/")
                if not name or name in inside[folder]:
                    break
                inside[folder].add(name)
        return inside


class LocalFolder(Store):
    def __init__(self, path: str) -> None:
        self._path = path

    def local_path(self, name: str) -> str:
        return os.path.join(self._path, name)

    def folders(self, name: str) -> list[str]:
        try:
            with os.scandir(self.local_path(name)) as entries:
                return [entry.name for entry in entries if entry.is_dir()]
        except OSError as error:
            raise from_os_error(error, f"Cannot list {self.local_path(name)}") from None

    def head(self, name: str, count: int, abandoned: threading.Event | None = None) -> Head | None:
        if not os.path.lexists(path := self.local_path(name)):
            return None
        file = LocalFile(path)
        return Head(file.fetch(0, min(count, file.size)), file.size, file.fetch)

    def names(self, pattern: str) -> list[str]:
        if _ANY_WITH_SUFFIX.fullmatch(pattern) and os.name == "posix":  # glob would take twice as long
            suffix = pattern[1:]
            try:
                names = [name for name in os.listdir(self._path) if name.endswith(suffix) and name[0] != "."]
            except OSError as error:
                raise from_os_error(error, f"Cannot list {self._path}") from None
        else:
            names = glob.glob(pattern, root_dir=self._path, recursive=True)
        if "**" in pattern or os.path.dirname(pattern):
            # Slashes sort alike on every system. With two "**", glob repeats names.
            names = list({name.replace(os.sep, "/").removeprefix("./") for name in names})
        # Trust a known suffix, since a stat for each of a million names is slow.
        if pattern.lower().endswith(FILE_SUFFIXES + OTHER_SUFFIXES):
            return names
        return [
            name for name in names if name.lower().endswith(FOLDER_SUFFIX) or not os.path.isdir(self.local_path(name))
        ]

    def open(self, name: str) -> Stored:
        return Stored.whole(open_committed(self.local_path(name)))


class Prefix(Store):
    is_remote = True

    def __init__(self, url: Url) -> None:
        self._url = url

    def identity(self) -> object:
        return client_for(self._url)[0].identity

    def folders(self, name: str) -> list[str]:
        return folders_in(self._url.below(name))

    def head(self, name: str, count: int, abandoned: threading.Event | None = None) -> Head | None:
        url = self._url.below(name)
        try:
            first = requests.get(url, 0, count, None, abandoned)
        except NoSuchFileError:
            return None
        data, size = first.data, first.version.size
        return Head.of(data) if len(data) == size else Head(data, size, VersionGuard(url, first).get)

    def names(self, pattern: str) -> list[str]:
        above, _, last = pattern.rpartition("/")
        if last.lower().endswith(FOLDER_SUFFIX) and not glob.has_magic(above):
            return [posixpath.join(above, name) for name in self.folders(above) if matches([name], [last])]
        return matching(self._url, pattern)

    def open(self, name: str) -> Stored:
        return Stored.whole(RemoteFile(self._url.below(name)))

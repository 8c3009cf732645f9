"""The files and URLs that a set points to, each in one version."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from slabwise import _native
from slabwise._base.errors import ChangedError, NoSuchFileError, NotPermittedError, StorageError
from slabwise._formats.json_text import invalid
from slabwise._formats.references.addresses import Addresses
from slabwise._stores.local import LocalFile
from slabwise._stores.objects import Abandoned, Fetched, Objects
from slabwise._stores.remote import requests
from slabwise._stores.remote.answers import Version
from slabwise._stores.remote.url import Url
from slabwise._stores.snapshot import Damage


class Embedded(NamedTuple):
    """Bytes in the set itself."""

    read: Callable[[int, int], bytes | memoryview]
    size: int


class Versions:
    """Each source's expected version: the one that the set records, or else the first one read."""

    def __init__(self, label: str, recorded: dict[str, Any]) -> None:
        self._label, self.recorded = label, recorded
        self.met: dict[str, Any] = {}

    def expected(self, name: str, *, is_remote: bool) -> Any:
        match self.recorded.get(name):
            case None:
                return self.met.get(name)
            case [int(size), int(modified_ns)] if not is_remote:
                return size, modified_ns
            case [int(size), str() | None as etag, int() | None as modified] if is_remote:
                if not etag or (etag.isprintable() and max(etag) <= "\xff"):  # it is sent as a header
                    return Version(size, etag, modified)
        raise invalid("version of a source", self.recorded[name])

    def changed(self, name: str, shown: object) -> ChangedError:
        since = (
            "the set was written. Write the set again" if name in self.recorded else "it was first read. Open it again"
        )
        return ChangedError(f"{self._label} points to {shown}, which has changed since {since}.")


class Target(NamedTuple):
    """One source, by the name that the set has for it."""

    name: str
    place: str | Url
    addresses: Addresses
    versions: Versions

    def local_file(self) -> tuple[bytes, int, int]:
        """Its path, its size, and its time of modification in ns."""
        name, place, addresses, versions = self
        if (stamp := _native.stamp_at(path := os.fsencode(place))) is None:  # type: ignore[arg-type]
            raise NoSuchFileError(f"{addresses.label} points to {place}, which is missing or out of reach.")
        found = stamp[2], stamp[3]
        is_recorded = name in versions.recorded
        if found != (versions.expected(name, is_remote=False) if is_recorded else versions.met.setdefault(name, found)):
            raise versions.changed(name, place)
        return path, stamp[2], stamp[3]

    def fetch(self, start: int, stop: int, abandoned: Abandoned) -> Fetched:
        """The bytes of the range, or fewer if the source ends first."""
        if isinstance(self.place, str):
            file = LocalFile(self.place)
            if file.version != self.local_file()[1:]:
                raise self.versions.changed(self.name, self.place)
            return Fetched(file.fetch(min(start, file.size), min(stop, file.size)), file.size)
        label, version = self.addresses.label, self.versions.expected(self.name, is_remote=True)
        if version and start >= version.size:
            return Fetched(b"", version.size, version)
        try:
            part = requests.get(self.place, start, stop, version, abandoned)
        except ChangedError:
            raise self.versions.changed(self.name, self.place) from None
        except (NoSuchFileError, StorageError) as error:
            advice = self.addresses.advice(self.place) if isinstance(error, NotPermittedError) else ""
            raise type(error)(f"{label} points to a source that fails. {error}{advice}") from None
        if not part.data:  # and so the server has not told its version
            raise StorageError(f"{label} points to byte {start:,} of {self.place}, which is shorter than that.")
        if self.versions.met.setdefault(self.name, part.version) != part.version:
            raise self.versions.changed(self.name, self.place)
        return Fetched(part.data[: stop - start], part.version.size, part.version)


class Sources(Objects):
    """The sources of one array, which are numbered as its chunks are located."""

    def __init__(self, most_stored_bytes: int, *, is_remote: bool) -> None:
        self._core, self.is_remote = _native.ListedObjects(most_stored_bytes), is_remote
        self.numbered: dict[int, Target | Embedded] = {}

    @property
    def core(self) -> _native.ListedObjects:
        return self._core

    def add(self, source: Target | Embedded) -> int:
        if isinstance(source, Target) and isinstance(source.place, str):
            number = self._core.add(*source.local_file())
        else:
            number = self._core.add(None)
        self.numbered[number] = source
        return number

    def name(self, number: int) -> str | None:
        return str(source.place) if isinstance(source := self.numbered[number], Target) else None

    def fetch(self, number: int, start: int, stop: int, version: Any, abandoned: Abandoned) -> Fetched:
        return fetch_from(self.numbered[number], start, stop, abandoned)


def fetch_from(source: Target | Embedded, start: int, stop: int, abandoned: Abandoned) -> Fetched:
    if isinstance(source, Target):
        return source.fetch(start, stop, abandoned)
    return Fetched(source.read(min(start, source.size), min(stop, source.size)), source.size)


def as_text(name: bytes) -> str:
    try:
        return name.decode(errors="surrogatepass")  # as JSON escapes a path that is not UTF-8
    except UnicodeDecodeError:
        raise Damage(f"is damaged: the name {name!r:.80} is not UTF-8") from None

"""Finding the documents of a store's groups and arrays."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from slabwise import _config, _system
from slabwise._errors import ChangedError, Error, NotPermittedError, StorageError
from slabwise._formats.json_text import MOST_JSON_BYTES, as_object, check_length, parse_object
from slabwise._formats.zarr.metadata import MARKS, V2_ATTRIBUTES, V2_CONSOLIDATED, V2_GROUP, V3, Metadata, chunk_keys
from slabwise._stores.local import LocalFile
from slabwise._stores.remote import transfers
from slabwise._stores.remote.clients import client_for
from slabwise._stores.remote.url import Url
from slabwise._stores.snapshot import Damage, Snapshot, as_sentence
from slabwise._stores.store import FOLDER_SUFFIX, Store

Documents = dict[str, Any]  # by their names in the node's folder
DRAFT = "__slabwise-"  # starts the name of a folder that is being written; Zarr keeps "__" from its nodes
_NAMES = {3: (V3,), 2: (*MARKS[1:], V2_ATTRIBUTES)}
_USUAL_BYTES = 2**20


def is_name(part: str) -> bool:
    """One that stays inside its folder."""
    return part not in ("", ".", "..") and "\0" not in part


def is_zarr_output(path: str) -> bool:
    """Whether what is saved there becomes Zarr: a store, or a group in one. A file that exists stays what it is."""
    if not isinstance(path, Url):
        if os.path.isfile(path):
            return False
        if any(os.path.exists(os.path.join(path, mark)) for mark in MARKS):
            return True
    return named_store(path) is not None


def named_store(path: str) -> tuple[str, str] | None:
    """The last folder on the way whose name says that it is a store, and the way on from there."""
    parts = path.replace(os.sep, "/").rstrip("/").split("/")
    for count in range(len(parts), 0, -1):
        if parts[count - 1].lower().endswith(FOLDER_SUFFIX):
            top = path[: len("/".join(parts[:count]))]
            inside = "/".join(parts[count:])
            return (path.below("/".join([".."] * len(parts[count:]))) if isinstance(path, Url) else top), inside
        if "." in parts[count - 1]:  # as in the name of a file of another format
            break
    return None


def joined(*parts: str) -> str:
    return "/".join(filter(None, parts))


class Hierarchy(ABC):
    """A folder is given by its path in the store."""

    format: int

    def __init__(self, path: str, store: Store) -> None:
        self.path, self.store = path, store

    @abstractmethod
    def root(self, folder: str) -> Metadata | None:
        """It comes first, and decides the format of all that lies below."""

    @abstractmethod
    def metadata(self, folder: str) -> Metadata | None:
        """None where there is no group or array."""

    @abstractmethod
    def members(self, folder: str) -> list[str]: ...

    def confirm(self, folder: str, metadata: Metadata) -> None:  # noqa: B027
        """Raise if an array's chunks have gone with it, where `metadata.changed()` cannot tell."""

    def _explained(self, name: str, step: Callable[[], Any]) -> Any:
        try:
            return step()
        except Damage as damage:
            raise StorageError(as_sentence(f"{self.path}: {name} {damage}")) from None


class LocalHierarchy(Hierarchy):
    """It follows changes. Consolidated metadata may be out of date, and would save little here, so it is not used."""

    def root(self, folder: str) -> Metadata | None:
        for self.format in _NAMES:
            if found := self.metadata(folder):
                return found
        # Early writers of version 3 left the root without a document.
        is_named_so = self.path.rstrip("/" + os.sep).lower().endswith(FOLDER_SUFFIX)
        for self.format in _NAMES:
            if is_named_so and self.members(folder):
                group = {"zarr_format": self.format, "node_type": "group"}
                path = self._path_of(folder, name := V3 if self.format == 3 else V2_GROUP)
                return Metadata(self.path, {name: group}, path, None, partial(os.path.lexists, path))
        return None

    def _path_of(self, *parts: str) -> str:
        return os.path.join(self.path, *parts)

    def metadata(self, folder: str) -> Metadata | None:
        if folder and not all(map(_system.is_file_name, folder.split("/"))):  # it might lead out of the store
            return None
        files, absent, documents = [], [], {}
        for name in _NAMES[self.format]:
            if os.path.lexists(path := self._path_of(folder, name)):
                files.append(file := LocalFile(path))
                documents[name] = self._explained(joined(folder, name), partial(_parsed, file))
                file.release()
            else:
                absent.append(path)
        if documents.keys().isdisjoint(MARKS):
            return None
        absent = [path for path in absent if path.endswith(V2_ATTRIBUTES)]

        def changed() -> bool:
            return any(file.changed() for file in files) or any(map(os.path.lexists, absent))

        # A folder that a link leads back to has the same place. Copies of a document may be links to one file.
        place = os.stat(self._path_of(folder))[1:3]
        made = partial(Metadata, self.path, documents, place, [file.stamp for file in files], changed)
        metadata: Metadata = self._explained(f"/{folder}", made)
        metadata.is_direct = True
        metadata.version += files[0].version
        return metadata

    def members(self, folder: str) -> list[str]:
        marks = [mark for mark in _NAMES[self.format] if mark in MARKS]
        names = (name for name in self.store.folders(folder) if not name.startswith(DRAFT))
        return sorted(name for name in names if any(os.path.lexists(self._path_of(folder, name, m)) for m in marks))


def _parsed(file: Snapshot) -> Documents:
    check_length(file.size)
    return parse_object(file.read(0, file.size))


class FetchedHierarchy(Hierarchy):
    """Behind a URL or in an archive. It stays with the documents that it has seen."""

    def __init__(self, path: str, store: Store, archive: Snapshot | None = None) -> None:
        super().__init__(path, store)
        self._archive, self._is_remote = archive, archive is None or archive.is_remote
        self._opening = archive.stamp if archive else os.urandom(16)  # a chunk may be replaced at any time
        self._place = (
            archive.stamp[:2] if archive else (client_for(path)[0].identity if isinstance(path, Url) else "", path)
        )
        self._documents: dict[str, Documents] = {}
        self._members: dict[str, list[str]] | None = None  # from consolidated metadata

    def root(self, folder: str) -> Metadata | None:
        self._fetch([folder], (V3, *_NAMES[2], V2_CONSOLIDATED))
        documents = self._documents[folder]
        self.format = 3 if V3 in documents else 2
        if self._archive is None:  # in an archive all is at hand, and a summary may be out of date
            self._explained("the consolidated metadata", partial(self._take_consolidated, documents))
        return self.metadata(folder)

    def _take_consolidated(self, root: Documents) -> None:
        summary = root[V3].get("consolidated_metadata") if V3 in root else root.get(V2_CONSOLIDATED)
        if not summary:
            return
        nodes: defaultdict[str, Documents] = defaultdict(dict)
        for key, document in as_object(as_object(summary, "content").get("metadata"), "content").items():
            folder, _, name = (key, "", V3) if V3 in root else key.rpartition("/")
            if not folder or all(map(is_name, folder.split("/"))):
                nodes[folder][name] = document
        self._members = defaultdict(list)
        for folder, documents in nodes.items():
            if not documents.keys().isdisjoint(MARKS) and (folder or root.keys().isdisjoint(MARKS)):
                self._documents[folder] = documents
                above, _, name = folder.rpartition("/")
                self._members[above] += filter(None, [name])

    def metadata(self, folder: str) -> Metadata | None:
        self._fetch([folder], _NAMES[self.format])
        if (documents := self._documents[folder]).keys().isdisjoint(MARKS):
            return None
        changed = self._archive.changed if self._archive else bool
        made = partial(Metadata, self.path, documents, (self._place, folder), self._opening, changed)
        metadata: Metadata = self._explained(f"/{folder}", made)
        metadata.is_remote = self._is_remote
        if self._archive:
            metadata.version += self._archive.version
            metadata.release = self._archive.release  # type: ignore[method-assign]
        return metadata

    def members(self, folder: str) -> list[str]:
        if self._members is not None and (not folder or folder in self._members or self._is_summarised(folder)):
            return sorted(self._members.get(folder, ()))
        try:
            names = sorted(name for name in self.store.folders(folder) if is_name(name) and not name.startswith(DRAFT))
        except Error as error:
            if not (names := _named_in(self.metadata(folder))):
                advice = "Without consolidated metadata or a listing, an array can be opened only by its name."
                raise type(error)(f"{error} {advice}") from None
        self._fetch([joined(folder, name) for name in names], _NAMES[self.format])
        return [name for name in names if not self._documents[joined(folder, name)].keys().isdisjoint(MARKS)]

    def confirm(self, folder: str, metadata: Metadata) -> None:
        if self._archive is None:
            key = joined(folder, _NAMES[self.format][0])
            now = self._explained(key, partial(transfers.wait_for, self._read, key))
            if now is None or self._explained(key, partial(chunk_keys, now)) != chunk_keys(metadata.document):
                raise ChangedError(
                    f"{self.path}: /{folder} was replaced or deleted after it was opened. Open it again."
                )

    def _is_summarised(self, folder: str) -> bool:
        above, _, name = folder.rpartition("/")
        return self._members is not None and name in self._members.get(above, ())

    def _fetch(self, folders: Iterable[str], names: Sequence[str]) -> None:
        """All at once."""
        answers: defaultdict[str, Documents] = defaultdict(dict)

        def fetch(_: int, __: int, folder: str, name: str, abandoned: threading.Event | None = None) -> memoryview:
            try:
                answers[folder][name] = self._explained(
                    key := joined(folder, name), partial(self._read, key, abandoned)
                )
            except NotPermittedError as refusal:
                answers[folder][name] = refusal
            return memoryview(b"")

        wanted = ((each, [(0, 0, each, name) for name in names]) for each in folders if each not in self._documents)
        ahead_bytes = _config.current().ahead_bytes
        arrivals = (
            transfers.fetch_ahead(fetch, wanted, ahead_bytes)
            if self._is_remote
            else transfers.fetch_in_turn(fetch, wanted)
        )
        with closing(arrivals):
            for folder, _ in arrivals:
                self._documents[folder] = _found_among(answers.pop(folder))

    def _read(self, key: str, abandoned: threading.Event | None) -> Documents | None:
        head = self.store.head(key, _USUAL_BYTES, abandoned)
        if head and len(head.data) < head.size:
            check_length(head.size)
            head = self.store.head(key, MOST_JSON_BYTES, abandoned)
        return head and parse_object(bytes(head.data))


def _found_among(answers: Documents) -> Documents:
    """A bucket that may not be listed refuses what it lacks. That matters only where the document might."""
    found = {name: answer for name, answer in answers.items() if isinstance(answer, dict)}
    needed = () if V3 in found else (V2_ATTRIBUTES,) if found.keys() & MARKS else tuple(answers)
    if refusal := next((answers[name] for name in needed if isinstance(answers.get(name), Error)), None):
        raise refusal
    return {V3: found[V3]} if V3 in found else found


def _named_in(group: Metadata | None) -> list[str]:
    """The members that OME-Zarr's attributes name. Such stores often lie on servers that list nothing."""
    attributes = group.attributes.get("ome", group.attributes) if group else {}
    try:
        paths = [each["path"] for image in attributes.get("multiscales", ()) for each in image["datasets"]]
        paths += ["labels"] * bool(paths) + list(attributes.get("labels", ()))
        paths += [each["path"] for each in attributes.get("plate", {}).get("wells", ())]
        paths += [each["path"] for each in attributes.get("well", {}).get("images", ())]
        return sorted(filter(is_name, {path.partition("/")[0] for path in paths}))
    except (TypeError, KeyError, AttributeError):
        return []

"""Finding the documents of a store's groups and arrays."""

from __future__ import annotations

import glob
import os
import posixpath
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

from slabwise import _system
from slabwise._base.errors import ChangedError, Error, NotPermittedError, StorageError
from slabwise._base.limits import MOST_GROUP_DEPTH
from slabwise._formats.info import ArrayInfo, Chunks
from slabwise._formats.json_text import MOST_JSON_BYTES, as_object, check_length, parse_object
from slabwise._formats.zarr.metadata import (
    MARKS,
    PARTITION_ROWS,
    SUMMARY,
    V2_ARRAY,
    V2_ATTRIBUTES,
    V2_CONSOLIDATED,
    V2_GROUP,
    V3,
    Metadata,
    new_shapes_in,
)
from slabwise._formats.zarr.separators import SEPARATOR, lacks_separator, separator_in
from slabwise._stores.local import LocalFile
from slabwise._stores.remote import transfers
from slabwise._stores.snapshot import Damage, Snapshot, as_sentence
from slabwise._stores.source import RemotePath, Source
from slabwise._stores.store import FOLDER_SUFFIX, Store

Documents = dict[str, Any]  # by their names in the node's folder
DRAFT = "__slabwise-"  # starts the name of a folder that is being written; Zarr keeps "__" from its nodes
_NAMES = {3: (V3,), 2: (*MARKS[1:], V2_ATTRIBUTES)}
_USUAL_BYTES = 2**20


def is_name(part: str) -> bool:
    """Whether a path component is a plain name, which cannot lead out of its folder."""
    return part not in ("", ".", "..") and "\0" not in part


def is_zarr_output(source: Source) -> bool:
    """Whether a save there writes a Zarr store, or a group in one. An existing file keeps its format."""
    if source.local_path and os.path.isfile(source.local_path):
        return False
    if is_local_node(source) or named_store(source) is not None:
        return True
    may_be = isinstance(source, RemotePath) and not source.url.is_http and "." not in source.name
    return may_be and any(source.store().head(mark, 1) is not None for mark in MARKS)


def is_local_node(source: Source) -> bool:
    folder = source.local_path
    return folder is not None and any(os.path.exists(os.path.join(folder, mark)) for mark in MARKS)


def named_store(source: Source) -> tuple[Source, str] | None:
    """The innermost folder of the path whose name ends in .zarr, and the rest of the path."""
    inside = ""
    while not (name := source.name).lower().endswith(FOLDER_SUFFIX):
        if "." in name or (above := source.parent()) is None:  # a dot suggests a file of another format
            return None
        source, inside = above, joined(name, inside)
    return source, inside


def joined(*parts: str) -> str:
    return "/".join(filter(None, parts))


class Hierarchy(ABC):
    """The groups and arrays of one store. Each `folder` is a path within the store."""

    format: int

    def __init__(self, path: str, store: Store) -> None:
        self.path, self.store = path, store
        self._new_shapes: dict[str, list[list[int]]] = {}

    @abstractmethod
    def root(self, folder: str) -> Metadata | None:
        """Call this first, since the root decides the Zarr version of everything below it."""

    @abstractmethod
    def metadata(self, folder: str) -> Metadata | None:
        """None where there is no group or array. A folder without a document is a group if it has members."""

    @abstractmethod
    def members(self, folder: str) -> list[str]: ...

    def confirm(self, folder: str, metadata: Metadata) -> None:  # noqa: B027
        """Raise if an array's chunks have gone with it, where `metadata.changed()` cannot tell."""

    def placed(self, folder: str, metadata: Metadata, info: ArrayInfo, chunks: Chunks) -> Chunks:
        """A hook for reference sets, whose chunks lie in other files and not under their own names."""
        return chunks

    def _as_root(self, folder: str, root: Metadata) -> Metadata:
        self._new_shapes |= {joined(folder, path): pair for path, pair in root.new_shapes.items()}
        return root

    def _committed(self, folder: str, documents: Documents) -> Documents:
        """Apply the new shape of an append that the root has committed, but the array's metadata lacks so far."""
        mark = _NAMES[self.format][0]
        if (pair := self._new_shapes.get(folder)) and (own := documents.get(mark)) and own.get("shape") == pair[0]:
            return documents | {mark: own | {"shape": pair[1]}}
        return documents

    def _implicit_group(self) -> Documents:
        return {V3 if self.format == 3 else V2_GROUP: {"zarr_format": self.format, "node_type": "group"}}

    def _explained(self, name: str, step: Callable[[], Any]) -> Any:
        try:
            return step()
        except Damage as damage:
            raise StorageError(as_sentence(f"{self.path}: {name} {damage}")) from None


class LocalHierarchy(Hierarchy):
    """A local store, whose changes are followed. Consolidated metadata may be stale and saves little, so is unused."""

    def root(self, folder: str) -> Metadata | None:
        for self.format in _NAMES:
            if found := self.metadata(folder, may_be_implicit=False):
                return self._as_root(folder, found)
        if self.path.rstrip("/" + os.sep).lower().endswith(FOLDER_SUFFIX):
            for self.format in _NAMES:
                if found := self.metadata(folder):
                    return found
        return None

    def _path_of(self, *parts: str) -> str:
        return os.path.join(self.path, *parts)

    def metadata(self, folder: str, *, may_be_implicit: bool = True) -> Metadata | None:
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
        if not documents.keys().isdisjoint(MARKS):
            absent = [path for path in absent if path.endswith(V2_ATTRIBUTES)]
        elif may_be_implicit and DRAFT not in folder and self._holds_nodes(self._path_of(folder)):
            documents |= self._implicit_group()
        else:
            return None
        is_open = lacks_separator(documents.get(V2_ARRAY))
        if is_open and (separator := separator_in(self._path_of(folder))):
            documents[V2_ARRAY][SEPARATOR], is_open = separator, False

        def changed() -> bool:
            if is_open and separator_in(self._path_of(folder)):
                return True
            return any(file.changed() for file in files) or any(map(os.path.lexists, absent))

        # Identify a node by its folder's inode. Documents would not do, since equal ones may be links to one file.
        place = os.stat(self._path_of(folder))[1:3]
        made = partial(
            Metadata, self.path, self._committed(folder, documents), place, [file.stamp for file in files], changed
        )
        metadata: Metadata = self._explained(f"/{folder}", made)
        metadata.is_direct = True
        metadata.version += files[0].version if files else ()
        return metadata

    def members(self, folder: str) -> list[str]:
        names = (name for name in self.store.folders(folder) if not name.startswith(DRAFT))
        return sorted(name for name in names if self._holds_nodes(self._path_of(folder, name)))

    def _is_node(self, path: str) -> bool:
        return any(os.path.lexists(os.path.join(path, name)) for name in _NAMES[self.format] if name in MARKS)

    def _holds_nodes(self, path: str) -> bool:
        """Whether it is a node itself, or has one at any depth."""
        if self._is_node(path):
            return True
        left = [path]
        while left:
            with suppress(OSError, ValueError), os.scandir(left.pop()) as entries:
                for entry in entries:
                    if entry.is_dir() and not entry.name.startswith(DRAFT):
                        if self._is_node(entry.path):
                            return True
                        if not (entry.is_symlink() or any(os.path.lexists(f"{entry.path}/{mark}") for mark in MARKS)):
                            left.append(entry.path)  # and not a node of the other version
        return False


def _parsed(file: Snapshot) -> Documents:
    check_length(file.size)
    return parse_object(file.read(0, file.size))


class FetchedHierarchy(Hierarchy):
    """A store behind a URL or in an archive. Each document is read once and kept.

    Programs change a store without renewing its consolidated metadata, so that only stands in for a listing.
    """

    def __init__(self, path: str, store: Store, archive: Snapshot | None = None, nodes: Iterable[str] = ()) -> None:
        """`nodes` are the folders of an archive that have documents."""
        super().__init__(path, store)
        self._archive, self._is_remote = archive, (archive or store).is_remote
        self._opening = archive.stamp if archive else os.urandom(16)  # a chunk may be replaced at any time
        self._place = archive.stamp[:2] if archive else (store.identity(), path)
        self._documents: dict[str, Documents] = {}
        self._named: defaultdict[str, set[str]] = defaultdict(set)  # members that something other than a listing names
        self._listed: dict[str, list[str]] = {}
        self._is_consolidated = False
        self._consolidated_shapes: dict[str, Any] = {}
        self._root: Metadata | None = None
        self._cannot_list = False
        self._take_names(nodes)

    def root(self, folder: str) -> Metadata | None:
        self._fetch([folder], (V3, *_NAMES[2], V2_CONSOLIDATED))
        documents = self._documents[folder]
        self.format = 3 if V3 in documents else 2
        if PARTITION_ROWS in documents.get(V2_CONSOLIDATED, ()) and self._archive is None:
            return None
        if self._archive is None:
            self._explained("the consolidated metadata", partial(self._take_consolidated, documents))
        found = None if self._documents[folder].keys().isdisjoint(MARKS) else self.metadata(folder)
        self._root = found and self._as_root(folder, found)
        return found

    def _take_consolidated(self, root: Documents) -> None:
        summary = root[V3].get(SUMMARY) if V3 in root else root.get(V2_CONSOLIDATED)
        if not summary:
            return
        nodes: defaultdict[str, Documents] = defaultdict(dict)
        for key, document in as_object(as_object(summary, "content").get("metadata"), "content").items():
            folder, _, name = (key, "", V3) if V3 in root else key.rpartition("/")
            if not folder or all(map(is_name, folder.split("/"))):
                nodes[folder][name] = document
        self._is_consolidated = True
        for folder, documents in nodes.items():
            if isinstance(own := documents.get(V3, documents.get(V2_ARRAY)), dict) and "shape" in own:
                self._consolidated_shapes[folder] = own["shape"]
        self._new_shapes |= new_shapes_in(as_object(nodes.get("", {}).get(V2_ATTRIBUTES) or {}, "attributes"))
        self._take_names(nodes)
        if root.keys().isdisjoint(MARKS):  # the server has nothing else
            self._documents |= nodes

    def _take_names(self, paths: Iterable[str]) -> None:
        for parts in (path.split("/") for path in paths):
            if all(is_name(part) and not part.startswith(DRAFT) for part in parts) and len(parts) <= MOST_GROUP_DEPTH:
                for count, part in enumerate(parts):
                    self._named["/".join(parts[:count])].add(part)

    def _holds_nodes(self, folder: str) -> bool:
        """Whether a folder without a document has nodes below it, which makes it an implicit group."""
        if folder not in self._named and not (self._archive or self._cannot_list):
            marks = V3 if self.format == 3 else ".z[ag]r*"
            with suppress(Error):
                self._take_names(map(posixpath.dirname, self.store.names(f"{glob.escape(folder)}/**/{marks}")))
        return folder in self._named and bool(self.members(folder))

    def metadata(self, folder: str) -> Metadata | None:
        self._fetch([folder], _NAMES[self.format])
        if (documents := self._documents[folder]).keys().isdisjoint(MARKS):
            if not self._holds_nodes(folder):
                return None
            documents = documents | self._implicit_group()
        changed = self._archive.changed if self._archive else self._is_superseded if self._root else lambda: False
        self._check_root(folder, documents := self._committed(folder, documents))
        made = partial(Metadata, self.path, documents, (self._place, folder), self._opening, changed)
        metadata: Metadata = self._explained(f"/{folder}", made)
        metadata.is_remote = self._is_remote
        self._take_names(f"{folder}/{path}" if folder else path for path in _named_in(metadata))
        if self._archive:
            metadata.version += self._archive.version
            metadata.release = self._archive.release  # type: ignore[method-assign]
        return metadata

    def _is_superseded(self) -> bool:
        return self._root is not None and self._root.changed()

    def _check_root(self, folder: str, documents: Documents) -> None:
        """If an array's shape differs from the consolidated one, see whether the root has changed too.

        An append may have just happened, so that arrays which were opened earlier are out of date.
        """
        expected = self._consolidated_shapes.pop(folder, None)
        if self._root is None or expected is None:
            return
        expected = self._new_shapes.get(folder, [expected])[-1]
        if documents.get(_NAMES[self.format][0], {}).get("shape") != expected:
            name = V3 if self.format == 3 else V2_CONSOLIDATED
            if repr(self._read_again(name)) != repr(self._documents[""].get(name)):
                self._root.supersede()

    def members(self, folder: str) -> list[str]:
        names = sorted({*self._listing(folder), *self._named.get(folder, ())})
        self._fetch(paths := [joined(folder, name) for name in names], _NAMES[self.format])
        return [
            name
            for name, path in zip(names, paths, strict=True)
            if not self._documents[path].keys().isdisjoint(MARKS) or self._holds_nodes(path)
        ]

    def _listing(self, folder: str) -> list[str]:
        is_named = self._is_consolidated or folder in self._named
        if folder not in self._listed and not (is_named and self._cannot_list):
            try:
                self._listed[folder] = self.store.folders(folder)
            except Error as error:
                if not is_named:
                    advice = "Without consolidated metadata or a listing, an array can be opened only by its name."
                    raise type(error)(f"{error} {advice}") from None
                self._cannot_list = not self._listed
        return [name for name in self._listed.get(folder, ()) if is_name(name) and not name.startswith(DRAFT)]

    def confirm(self, folder: str, metadata: Metadata) -> None:
        if self._archive is None:
            now = self._read_again(joined(folder, _NAMES[self.format][0]))
            if now is None or storage_of(now) != storage_of(metadata.document):
                raise ChangedError(
                    f"{self.path}: /{folder} was replaced or deleted after it was opened. Open it again."
                )

    def _fetch(self, folders: Iterable[str], names: Sequence[str]) -> None:
        """Fetch the documents of these folders in parallel."""

        def fetch(key: str, abandoned: threading.Event) -> Any:
            try:
                return self._explained(key, partial(self._read, key, abandoned))
            except NotPermittedError as refusal:
                return refusal

        wanted = [each for each in dict.fromkeys(folders) if each not in self._documents]
        requests = (partial(fetch, joined(folder, name)) for folder in wanted for name in names)
        with closing(transfers.answers(requests, is_remote=self._is_remote)) as answers:
            for folder in wanted:
                self._documents[folder] = _found_among({name: next(answers) for name in names})

    def _read_again(self, key: str) -> Any:
        return self._explained(key, partial(transfers.wait_for, self._read, key))

    def _read(self, key: str, abandoned: threading.Event | None) -> Documents | None:
        head = self.store.head(key, _USUAL_BYTES, abandoned)
        if head and len(head.data) < head.size:
            check_length(head.size)
            head = self.store.head(key, MOST_JSON_BYTES, abandoned)
        return head and parse_object(bytes(head.data))


def storage_of(document: Documents) -> str:
    """The metadata that resizing and attributes leave alone. If that differs, the array was replaced."""
    return repr(sorted(pair for pair in document.items() if pair[0] not in ("shape", "attributes", "dimension_names")))


def _found_among(answers: Documents) -> Documents:
    """A bucket that may not be listed answers 403 for a missing object. Raise that only for a needed document."""
    found = {name: answer for name, answer in answers.items() if isinstance(answer, dict)}
    needed = () if V3 in found else (V2_ATTRIBUTES,) if found.keys() & MARKS else tuple(answers)
    if refusal := next((answers[name] for name in needed if isinstance(answers.get(name), Error)), None):
        raise refusal
    return {V3: found[V3]} if V3 in found else found


def _named_in(group: Metadata) -> list[str]:
    """The paths that OME-Zarr's attributes name. Such stores often lie on servers that list nothing."""
    attributes = group.attributes.get("ome", group.attributes)
    try:
        paths = [each["path"] for image in attributes.get("multiscales", ()) for each in image["datasets"]]
        paths += ["labels"] * bool(paths) + list(attributes.get("labels", ()))
        paths += [each["path"] for each in attributes.get("plate", {}).get("wells", ())]
        paths += [each["path"] for each in attributes.get("well", {}).get("images", ())]
        return [path.strip("/") for path in paths]
    except (TypeError, KeyError, AttributeError):
        return []

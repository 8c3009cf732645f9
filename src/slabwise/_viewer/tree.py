"""The tree, a page at a time, and the search through its names."""

from __future__ import annotations

import threading
import unicodedata
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from slabwise._api.group import Group
from slabwise._base.errors import BadTypeError, Error
from slabwise._base.operation import Operation
from slabwise._formats.node import Node, walk
from slabwise._joins.file_order import natural_key
from slabwise._viewer.limits import MAX_SEARCHED_NAMES
from slabwise._viewer.sources import ARRAYS, Listing, ViewerSource
from slabwise._viewer.text import for_page

PAGE_ENTRIES = 200
_NAMES_AT_ONCE = 1000


def _below(path: str, name: str) -> str:
    return f"{path.rstrip('/')}/{name}"


def _entry(source: ViewerSource, path: str, kind: str | None = None) -> dict[str, Any]:
    """A file is not opened merely to be listed."""
    entry: dict[str, Any] = {"path": for_page(path), "kind": kind}
    if kind in ("file", "folder"):
        return entry
    try:
        member = source.find(path).member
    except Error as error:
        return entry | {"kind": "broken", "error": str(error)}
    if isinstance(member, ARRAYS):
        return entry | {"kind": "dataset", "shape": member.shape}
    return entry | {"kind": "group" if isinstance(member, Group) else "datatype"}


def children(source: ViewerSource, path: str, offset: int, around: str) -> dict[str, Any]:
    """The page that starts at `offset`, or the one that has the name `around`."""
    member = source.find(path).member
    if not isinstance(member, Group | Listing):
        raise BadTypeError(f"{path} is not a group.")
    kinds = member.kinds if isinstance(member, Listing) else {}
    names = list(member) if isinstance(member, Group) else sorted(kinds, key=natural_key)
    if around in names:
        offset = names.index(around) // PAGE_ENTRIES * PAGE_ENTRIES
    entries, operation = [], Operation()
    for name in names[offset : offset + PAGE_ENTRIES]:
        operation.check()
        entries.append(_entry(source, _below(path, name), kinds.get(name)) | {"name": for_page(name)})
    return {"entries": entries, "offset": offset, "total": len(names)}


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


class _Names:
    """Every path in one version of a file. Each key that is typed cancels a search, and the next goes on from there."""

    def __init__(self, root: Node) -> None:
        self.root, self._lock = root, threading.Lock()
        self._paths: list[str] = []
        self._rest = islice((path for path, _, _ in walk(root)), MAX_SEARCHED_NAMES)

    def paths(self) -> list[str]:
        operation = Operation()
        while True:
            operation.check()
            with self._lock:
                known = len(self._paths)
                self._paths.extend(islice(self._rest, _NAMES_AT_ONCE))
                if len(self._paths) == known:
                    return self._paths


class Search:
    def __init__(self, source: ViewerSource) -> None:
        self._source = source
        self._latest: _Names | None = None

    def matches(self, text: str, offset: int, selected: str) -> dict[str, Any]:
        """A page of the paths that have every word. In a folder: those of its files, and of the selected file."""
        wanted, found, searched = _folded(text).split(), [], 0
        for path, kind in islice(chain(self._in_file(selected), self._in_folders()), MAX_SEARCHED_NAMES):
            searched, folded = searched + 1, _folded(path)
            if all(each in folded for each in wanted):
                found.append((path, kind))
        entries = [_entry(self._source, *each) for each in found[offset : offset + PAGE_ENTRIES]]
        return {"entries": entries, "offset": offset, "total": len(found), "partial": searched == MAX_SEARCHED_NAMES}

    def _in_file(self, selected: str) -> Iterator[tuple[str, str | None]]:
        file, file_path = self._source.find("/")
        if not isinstance(file, Group):
            try:
                file_path = self._source.find(selected).file_path
            except Error:
                return
            file = self._source.find(file_path or "/").member
        if isinstance(file, Group):
            names, root = self._latest, file._handle.root()  # Group.walk would give each object only one of its names
            if names is None or names.root is not root:
                names = self._latest = _Names(root)
            try:
                yield from ((file_path + path, None) for path in self._source.permitted(file_path, names.paths()))
            except Error:
                self._latest = None  # its walk has ended early
                raise

    def _in_folders(self) -> Iterator[tuple[str, str | None]]:
        folders, seen, operation = ["/"], set(), Operation()
        for folder in folders:
            operation.check()
            try:
                listing = self._source.find(folder).member
            except Error:
                continue
            if isinstance(listing, Listing) and listing.identity not in seen:
                seen.add(listing.identity)
                for name in sorted(listing.kinds, key=natural_key):
                    yield _below(folder, name), listing.kinds[name]
                    folders += [_below(folder, name)] * (listing.kinds[name] == "folder")

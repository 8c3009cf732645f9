"""The tree, a page at a time, and the search through its names."""

from __future__ import annotations

import threading
import unicodedata
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from slabwise._api.group import Group
from slabwise._api.sparse import SparseDataset
from slabwise._base.errors import BadTypeError, Error
from slabwise._base.operation import Operation
from slabwise._formats.node import Node
from slabwise._joins.file_order import natural_key
from slabwise._viewer.limits import MAX_SEARCHED_NAMES
from slabwise._viewer.sources import ARRAYS, Listing, ViewerSource, ask_tree
from slabwise._viewer.text import for_page

PAGE_ENTRIES = 200
_NAMES_AT_ONCE = 1000
_MOST_REPEATED_NAMES = 2**18  # in groups that have been searched under another path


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


@lru_cache(4)
def _in_order(names: tuple[str, ...]) -> list[str]:
    return sorted(names, key=natural_key)


def children(source: ViewerSource, path: str, offset: int, around: str) -> dict[str, Any]:
    """The page that starts at `offset`, or the one that has the name `around`."""
    member, file_path = source.find(path)
    if isinstance(member, SparseDataset) and path == (file_path or "/"):  # the file is nothing else
        return {"entries": [_entry(source, path) | {"name": "matrix"}], "offset": 0, "total": 1}
    if not isinstance(member, Group | Listing):
        raise BadTypeError(f"{path} is not a group.")
    kinds = member.kinds if isinstance(member, Listing) else {}
    names = _in_order(tuple(member if isinstance(member, Group) else kinds))
    if around in names:
        offset = names.index(around) // PAGE_ENTRIES * PAGE_ENTRIES
    entries, operation = [], Operation()
    for name in names[offset : offset + PAGE_ENTRIES]:
        operation.check()
        entries.append(_entry(source, _below(path, name), kinds.get(name)) | {"name": for_page(name)})
    return {"entries": entries, "offset": offset, "total": len(names)}


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _names_of(group: Node) -> list[str]:
    with suppress(Error):
        return sorted(group.names(), key=natural_key)
    return []


class _Names:
    """Every path in one version of a file. Each keystroke cancels a search, and the next resumes the listing."""

    def __init__(self, root: Node, may_show: Callable[[Node, str], bool]) -> None:
        self.root, self._may_show, self._lock = root, may_show, threading.Lock()
        self.is_partial = False
        self._paths: list[str] = []
        self._rest = islice(self._walk(), MAX_SEARCHED_NAMES)

    def _walk(self) -> Iterator[str]:
        """Breadth first and through links, but not in circles. Groups that were seen under another path come last."""
        first, again = deque([("", self.root, frozenset([self.root.identity]))]), deque[Any]()
        seen, repeated = {self.root.identity}, 0
        while first or (again and repeated < _MOST_REPEATED_NAMES):
            is_repeat = not first
            prefix, group, above = (first or again).popleft()
            for name in _names_of(group):
                repeated += is_repeat
                yield (path := f"{prefix}/{name}")
                with suppress(Error):  # whoever opens this name meets the error too
                    child = group.find(name)
                    if child.kind == "group" and child.identity not in above and self._may_show(child, path):
                        (again if child.identity in seen else first).append((path, child, above | {child.identity}))
                        seen.add(child.identity)
        self.is_partial = bool(again)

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
        """A page of the paths that have every word, with exact names first.

        In a folder, it searches the names of the files, and those in the selected file.
        """
        wanted, found, searched, whole = _folded(text).split(), [], 0, _folded(text).strip().strip("/")
        names = self._in_file(selected)
        in_file = ((names[0] + path, None) for path in names[1].paths()) if names else ()
        for path, kind in islice(chain(in_file, self._in_folders()), MAX_SEARCHED_NAMES):
            searched, folded = searched + 1, _folded(path)
            if all(each in folded for each in wanted):
                name = folded.rpartition("/")[2]
                rank = 0 if folded.endswith(f"/{whole}") else 1 if name in wanted else 2
                found.append((rank, path, kind))
        found.sort(key=itemgetter(0))
        entries = [_entry(self._source, *each[1:]) for each in found[offset : offset + PAGE_ENTRIES]]
        is_partial = searched == MAX_SEARCHED_NAMES or bool(names and names[1].is_partial)
        return {"entries": entries, "offset": offset, "total": len(found), "partial": is_partial}

    def _in_file(self, selected: str) -> tuple[str, _Names] | None:
        """The path of the file to search, and its names."""
        file, file_path = self._source.find("/")
        if not isinstance(file, Group):
            try:
                file_path = self._source.find(selected).file_path
            except Error:
                return None
            file = self._source.find(file_path or "/").member
        if not isinstance(file, Group):
            return None
        names, root = self._latest, ask_tree(file, lambda node: node)
        if names is None or names.root is not root:
            names = self._latest = _Names(root, lambda node, path: self._source.may_show(node, file_path + path))
        return file_path, names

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

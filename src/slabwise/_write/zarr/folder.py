"""Saving into a local folder. New nodes are made in a draft, and take their places by a rename each."""

from __future__ import annotations

import os
import shutil
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from slabwise import _system
from slabwise._base import config
from slabwise._base.errors import BadValueError, LockedError
from slabwise._formats.json_text import check_length
from slabwise._formats.zarr.hierarchy import DRAFT, joined
from slabwise._formats.zarr.metadata import V3
from slabwise._stores import durable
from slabwise._write.zarr import locks, summaries
from slabwise._write.zarr.layout import Document
from slabwise._write.zarr.target import EMPTY_GROUP, USUAL_KEYS, Outcome, Target, as_text, bytes_held

_DRAFTS = DRAFT + "drafts"  # they lie together, so that a save need not list a large store
_NEW, _ASIDE, _LOCK = "new", "aside", "lock"
_FILES_TOGETHER = 8  # for each writer, so 64 may be open


class FolderTarget(Target):
    _writers = 8

    def _prepare(self) -> None:
        self._folders: set[str] = set()  # of the draft
        self._waiting: list[tuple[str, Any]] = []
        with suppress(FileExistsError):
            os.mkdir(self.path)
            self._stack.callback(_remove_if_empty, self.path)
            durable.sync_folder_of(self.path.rstrip("/" + os.sep))
        self._drafts = os.path.join(self.path, _DRAFTS)
        self._stack.callback(_remove_if_empty, self._drafts)
        with self.exclusive():
            is_store = os.path.lexists(os.path.join(self.path, V3))
            if not is_store and not all(name.startswith(DRAFT) for name in os.listdir(self.path)):
                raise self.not_zarr("")
            for draft in (os.path.join(self._drafts, name) for name in os.listdir(self._drafts) if name != _LOCK):
                if locks.is_abandoned(os.path.join(draft, _LOCK)):
                    _discard(draft)
            self.scratch = os.path.join(self._drafts, os.urandom(5).hex())
            os.mkdir(self.scratch, _system.DRAFT_FOLDER_MODE)
            self._stack.callback(_discard, self.scratch)
            self._is_draft_whole = self._stack.enter_context(locks.held(os.path.join(self.scratch, _LOCK)))

    def exclusive(self) -> AbstractContextManager[object]:
        return locks.held(os.path.join(self._drafts, _LOCK))

    def _text(self, name: str) -> bytes | None:
        """A Snapshot would wait for a file that has just been written to grow older."""
        if not os.path.isfile(path := os.path.join(self.path, name)):
            return super()._text(name)
        with open(_system.open_file(path, os.O_RDONLY), "rb") as file:
            check_length(os.fstat(file.fileno()).st_size)
            return file.read()

    def document(self, node: str) -> Document | None:
        self._check_name(node)
        return super().document(node)

    def begin_array(self, node: str) -> tuple[str, str]:
        self._check_place(node)
        return USUAL_KEYS

    def _check_name(self, node: str) -> None:
        if node and not all(map(_system.is_file_name, node.split("/"))):
            raise BadValueError(f"{self.path}: this system does not allow a folder named {node!r:.200}.")

    def _check_place(self, node: str) -> None:
        self._check_name(node)
        place = os.path.join(self.path, node)
        is_other = os.path.lexists(place) and not os.path.exists(os.path.join(place, V3))
        if is_other and node and (not os.path.isdir(place) or os.listdir(place)):
            above = self.document(node.rpartition("/")[0]) or {}
            if above.get("node_type") != "array":  # or these are the chunks of an array that a group replaces
                raise self.not_zarr(node)

    def put(self, name: str, data: Any) -> None:
        self._waiting.append((name, data))
        if len(self._waiting) == _FILES_TOGETHER or self._waiting_bytes() > config.current().buffer_bytes // 4:
            self._start_waiting()

    def _waiting_bytes(self) -> int:
        return sum(bytes_held(data) for _, data in self._waiting)

    def _start_waiting(self) -> None:
        if self._waiting:
            self._start(self._waiting_bytes(), self._write, self._waiting)
            self._waiting = []

    def wait(self) -> None:
        self._start_waiting()
        super().wait()

    def _write(self, files: list[tuple[str, Any]], *, folder_follows: bool = True) -> None:
        """All are on their way before the first is synced, so they share the file system's own writes."""
        with ExitStack() as stack:
            descriptors = []
            for name, data in files:
                descriptors.append(descriptor := self._create(name, data))
                stack.callback(os.close, descriptor)
                durable.write_all(descriptor, b"" if isinstance(data, Path) else data, 0)
                _system.start_syncing(descriptor, 0, 0)
            for descriptor in descriptors:
                _system.fsync(descriptor, folder_follows=folder_follows)

    def _create(self, name: str, data: Any) -> int:
        path = os.path.join(self.scratch, _NEW, name)
        if (folder := os.path.dirname(path)) not in self._folders:
            os.makedirs(folder, exist_ok=True)
            self._folders.add(folder)
        if isinstance(data, Path):
            os.rename(data, path)
        is_document = name.rpartition("/")[2] == V3
        try:
            return _system.open_file(path, os.O_WRONLY | os.O_CREAT | (os.O_EXCL if is_document else 0))
        except FileExistsError:  # two arrays would share their chunks
            raise BadValueError(
                f"{self.path}: this disk cannot tell {name.removesuffix(V3)!r} from another name, "
                "which may differ only in the case of its letters. Rename one of them."
            ) from None

    def commit(self, outcome: Outcome) -> None:
        renamed, groups = self._renames(outcome)
        for node, document in outcome.documents.items():
            self._check_name(node)
            self.put(joined(node, V3), as_text(document))
        self.wait()
        new = os.path.join(self.scratch, _NEW)
        folders = [folder for folder, _, _ in os.walk(new)]
        for first in range(min(len(folders), self._writers)):
            self._start(0, _sync_folders, folders[first :: self._writers])
        self.wait()
        if not self._is_draft_whole():
            raise LockedError(
                f"{self.path}: the draft of this save was removed while it ran, so nothing was changed. If the file "
                "system's locks do not reach other machines, let only one of them save to a store at a time."
            )
        with ExitStack() as undo:
            replace = partial(self._replace, undo)
            if self.document("") is None:  # it comes first, or a crash would leave a folder that is refused
                replace("", EMPTY_GROUP)
                groups = [node for node in groups if outcome.documents[node] != EMPTY_GROUP]
            with summaries.renewed(self, outcome, replace):
                for name in [*renamed, *(joined(node, V3) for node in reversed(groups))]:
                    self._swap(os.path.join(new, name), os.path.join(self.path, name), undo)
            undo.pop_all()
        durable.remove_tree(os.path.join(self.scratch, _ASIDE))

    def _renames(self, outcome: Outcome) -> tuple[list[str], list[str]]:
        """The nodes that come or go whole, and the groups that stay and get new documents."""
        renamed, groups, whole = list(outcome.replaced), [], set(outcome.replaced)
        for node in outcome.documents:
            if node and (node in whole or node.rpartition("/")[0] in whole):
                whole.add(node)
            elif not node or os.path.exists(os.path.join(self.path, node, V3)):
                groups.append(node)
            else:
                self._check_place(node)
                renamed.append(node)
                whole.add(node)
        return renamed, groups

    def _replace(self, undo: ExitStack, node: str, document: Document) -> None:
        self._write([(name := DRAFT + os.urandom(5).hex(), as_text(document))], folder_follows=False)
        self._swap(os.path.join(self.scratch, _NEW, name), os.path.join(self.path, node, V3), undo)

    def _swap(self, new: str, place: str, undo: ExitStack) -> None:
        """Either may be missing. What was in the place ends up in the draft."""
        if os.path.lexists(place) and os.path.lexists(new) and _system.exchange(new, place):
            undo.callback(_system.exchange, new, place)
        else:
            if os.path.lexists(place):
                os.makedirs(aside := os.path.join(self.scratch, _ASIDE), exist_ok=True)
                old = os.path.join(aside, f"{os.urandom(8).hex()}-{os.path.basename(place)[:100]}")
                (shutil.copy2 if os.path.isfile(place) else os.rename)(place, old)  # a document is never missing
                undo.callback(_system.replace, old, place)
            if os.path.lexists(new):
                is_first = not os.path.lexists(place)
                _system.replace(new, place)
                if is_first:
                    undo.callback(os.rename, place, new)
        durable.sync_folder_of(place)


def _sync_folders(folders: list[str]) -> None:
    for folder in folders:
        durable.sync_folder_of(os.path.join(folder, ""))


def _discard(draft: str) -> None:
    """An old array that a crash left aside is the only copy, so it stays."""
    _remove_if_empty(aside := os.path.join(draft, _ASIDE))
    if not os.path.exists(aside):
        with suppress(OSError):  # first, so that an owner who lives after all finds out
            os.unlink(os.path.join(draft, _LOCK))
        durable.remove_tree(draft)


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)

"""Saving into a local folder. New nodes are made in a draft, and take their places by a rename each."""

from __future__ import annotations

import os
import posixpath
import shutil
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from slabwise import _system
from slabwise._base import config
from slabwise._base.errors import BadValueError, LockedError
from slabwise._formats.zarr.hierarchy import DRAFT, joined
from slabwise._formats.zarr.metadata import MARKS, V2_CONSOLIDATED
from slabwise._stores import durable
from slabwise._stores.source import LocalPath
from slabwise._write.zarr import locks, summaries
from slabwise._write.zarr.documents import NAMES, Document, as_text, empty_group, files_of, is_array
from slabwise._write.zarr.local_store import DRAFTS, LOCK, LocalStore, remove_if_empty
from slabwise._write.zarr.store import WritableStore
from slabwise._write.zarr.target import Outcome, Target, bytes_held

_NEW, _ASIDE = "new", "aside"
_FILES_TOGETHER = 8  # written by one thread before it syncs them


class FolderTarget(Target):
    def _prepare(self) -> None:
        self._folders: set[str] = set()  # of the draft
        self._waiting: list[tuple[str, Any]] = []
        with suppress(FileExistsError):
            os.mkdir(self.path)
            self._stack.callback(remove_if_empty, self.path)
            durable.sync_folder_of(self.path.rstrip("/" + os.sep))
        self._drafts = os.path.join(self.path, DRAFTS)
        self._stack.callback(remove_if_empty, self._drafts)
        with self.store.exclusive():
            if not self._is_node("") and not all(name.startswith(DRAFT) for name in os.listdir(self.path)):
                raise self.not_zarr("")
            for draft in (os.path.join(self._drafts, name) for name in os.listdir(self._drafts) if name != LOCK):
                if locks.is_abandoned(os.path.join(draft, LOCK)):
                    _discard(draft)
            self.scratch = os.path.join(self._drafts, os.urandom(5).hex())
            os.mkdir(self.scratch, _system.DRAFT_FOLDER_MODE)
            self._stack.callback(_discard, self.scratch)
            self._is_draft_whole = self._stack.enter_context(locks.held(os.path.join(self.scratch, LOCK)))

    def for_workers(self) -> tuple[WritableStore, str]:
        return LocalStore(LocalPath(self.scratch)), _NEW

    def _is_node(self, node: str) -> bool:
        return any(
            os.path.lexists(os.path.join(self.path, node, name)) for name in NAMES[self.version] if name in MARKS
        )

    def document(self, node: str) -> Document | None:
        self._check_name(node)
        return super().document(node)

    def begin_array(self, node: str, rank: int) -> tuple[str, str]:
        self._check_place(node)
        return super().begin_array(node, rank)

    def _check_name(self, node: str) -> None:
        if node and not all(map(_system.is_file_name, node.split("/"))):
            raise BadValueError(f"{self.path}: this system does not allow a folder named {node!r:.200}.")

    def _check_place(self, node: str) -> None:
        self._check_name(node)
        place = os.path.join(self.path, node)
        is_other = os.path.lexists(place) and not self._is_node(node)
        if is_other and node and (not os.path.isdir(place) or os.listdir(place)):
            above = self.document(node.rpartition("/")[0])
            if not is_array(above):  # otherwise these are the chunks of an array that a group replaces
                raise self.not_zarr(node)

    def put(self, name: str, data: Any) -> None:
        self._waiting.append((name, data))
        if len(self._waiting) == _FILES_TOGETHER or self._waiting_bytes() > config.current().buffer_bytes // 4:
            self._start_waiting()

    def _waiting_bytes(self) -> int:
        return sum(bytes_held(data) for _, data in self._waiting)

    def _start_waiting(self) -> None:
        if self._waiting:
            self._writes.start(self._waiting_bytes(), self._write, self._waiting)
            self._waiting = []

    def wait(self) -> None:
        self._start_waiting()
        super().wait()

    def _write(self, files: list[tuple[str, Any]], *, folder_follows: bool = True) -> None:
        """Write all the files before syncing any, so that the file system can flush them together."""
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
        is_document = name.rpartition("/")[2] in MARKS
        try:
            return _system.open_file(path, os.O_WRONLY | os.O_CREAT | (os.O_EXCL if is_document else 0))
        except FileExistsError:  # two arrays would share their chunks
            raise BadValueError(
                f"{self.path}: this disk cannot tell {posixpath.dirname(name) + '/'!r} from another name, "
                "which may differ only in the case of its letters. Rename one of them."
            ) from None

    def commit(self, outcome: Outcome) -> None:
        renamed, groups = self._renames(outcome)
        for node, document in outcome.documents.items():
            self._check_name(node)
            for name, file in files_of(document).items():
                self.put(joined(node, name), as_text(file))
        self.wait()
        new = os.path.join(self.scratch, _NEW)
        folders = [folder for folder, _, _ in os.walk(new)]
        for first in range(min(len(folders), self.store.writers)):
            self._writes.start(0, _sync_folders, folders[first :: self.store.writers])
        self.wait()
        if not self._is_draft_whole():
            raise LockedError(
                f"{self.path}: the draft of this save was removed while it ran, so nothing was changed. If the file "
                "system's locks do not reach other machines, let only one of them save to a store at a time."
            )
        with ExitStack() as undo:
            replace = partial(self._replace, undo)
            if self.document("") is None:  # it comes first, or a crash would leave a folder that is refused
                replace("", empty := empty_group(self.version))
                groups = [node for node in groups if outcome.documents[node] != empty]
            with summaries.renewed(self.store, outcome, replace):
                for name in [
                    *renamed,
                    *(joined(node, name) for node in reversed(groups) for name in files_of(outcome.documents[node])),
                ]:
                    self._swap(os.path.join(new, name), os.path.join(self.path, name), undo)
            undo.pop_all()
        durable.remove_tree(os.path.join(self.scratch, _ASIDE))

    def _renames(self, outcome: Outcome) -> tuple[list[str], list[str]]:
        """The nodes that come or go whole, and the groups that stay and get new documents."""
        renamed, groups, whole = list(outcome.replaced), [], set(outcome.replaced)
        for node in outcome.documents:
            if node and (node in whole or node.rpartition("/")[0] in whole):
                whole.add(node)
            elif not node or self._is_node(node):
                groups.append(node)
            else:
                self._check_place(node)
                renamed.append(node)
                whole.add(node)
        return renamed, groups

    def _replace(self, undo: ExitStack, node: str, document: Document) -> None:
        files = files_of(document)
        if self.version == 2 and V2_CONSOLIDATED not in files:
            self.store.replace(joined(node, V2_CONSOLIDATED), None)
        for name, file in files.items():
            self._write([(draft := DRAFT + os.urandom(5).hex(), as_text(file))], folder_follows=False)
            self._swap(os.path.join(self.scratch, _NEW, draft), os.path.join(self.path, node, name), undo)

    def _swap(self, new: str, place: str, undo: ExitStack) -> None:
        """Move `new` to `place`, and what was there into the draft. Either may be missing."""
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
    """Remove a draft, unless it holds an old array that a crash left aside, which is then the only copy."""
    remove_if_empty(aside := os.path.join(draft, _ASIDE))
    if not os.path.exists(aside):
        with suppress(OSError):  # first, so that its owner notices if it is still running
            os.unlink(os.path.join(draft, LOCK))
        durable.remove_tree(draft)

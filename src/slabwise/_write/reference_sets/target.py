"""The file of a set, which is written anew with what stays of the old one."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from slabwise._base.errors import ChangedError, FileInTheWayError, NoSuchFileError
from slabwise._formats.detect import open_root
from slabwise._formats.json_text import MOST_JSON_BYTES, parse_object
from slabwise._formats.node import Node
from slabwise._formats.references.json_set import EMBEDDED, OWN_FIELD, OWN_VERSION, JsonSet
from slabwise._formats.references.limits import MOST_REFERENCES
from slabwise._formats.references.listing import WHOLE
from slabwise._formats.references.opening import scanned
from slabwise._formats.zarr.hierarchy import joined
from slabwise._formats.zarr.metadata import V2_ARRAY, V2_ATTRIBUTES, V2_CONSOLIDATED, V2_GROUP
from slabwise._formats.zarr.node import DIMENSIONS
from slabwise._stores.local import LocalFile
from slabwise._stores.remote import requests, transfers
from slabwise._stores.snapshot import Damage
from slabwise._stores.source import RemotePath, Source
from slabwise._write.reference_sets.pointing import SourceVersions, embedded_text
from slabwise._write.transaction.file import Transaction
from slabwise._write.zarr.documents import Document
from slabwise._write.zarr.target import Outcome, Target, store_at


class SetTarget(Target):
    """It presents its documents as version 3, so that the rules for saving into a Zarr store apply."""

    def __init__(self, source: Source) -> None:
        super().__init__(store_at(source))
        self.source_versions, self._count = SourceVersions(is_remote=source.is_remote), 0
        self.unwritten: dict[str, Any] = {}
        self.old: JsonSet | None = None

    def _prepare(self) -> None:
        if not isinstance(self.source, RemotePath):
            self._transaction = Transaction(self.source.path_for_writing(), "w")
            self._stack.callback(self._transaction.close)
        self.scratch = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="slabwise-"))
        self._draft = self._stack.enter_context(open(os.path.join(self.scratch, "set.json"), "w+b"))  # noqa: SIM115
        self._draft.write(b'{"version":1,"refs":{\n')
        with suppress(NoSuchFileError):
            file = LocalFile(self.source.local_path) if self.source.local_path else self.source.open()
            try:
                self.old = scanned(file, self.source) if file.size else None
            except Damage as damage:
                raise FileInTheWayError(
                    f"{self.path} {str(damage).removesuffix('.')}, so nothing was changed."
                ) from None
            file.release()
            if file.size and (self.old is None or V2_GROUP not in self.old.listed()):
                raise FileInTheWayError(
                    f"{self.path} exists, and is no reference set of a Zarr 2 group. It is never replaced: remove it "
                    "yourself, or choose another name."
                )
            self.objects = self.old or self.objects

    @property
    def version(self) -> int:
        return 3

    def reader(self) -> Node:
        return open_root(self.source)

    def document(self, node: str) -> Document | None:
        def parsed(name: str) -> Document | None:
            name = joined(node, name)
            try:
                head = self.objects.head(name, MOST_JSON_BYTES)
                return head and parse_object(bytes(head.data))
            except Damage as damage:
                raise FileInTheWayError(f"{self.path}: {name} {damage}, so nothing was changed.") from None

        if self.old is None or not self.old.has_below(node):  # a folder without a document counts as a group
            return None
        array, notes = parsed(V2_ARRAY), parsed(V2_ATTRIBUTES) or {}
        axes = {"shape": array.get("shape"), "dimension_names": notes.get(DIMENSIONS)} if array else {}
        return {"node_type": "array" if array else "group", "attributes": notes} | axes

    def put(self, name: str, data: Any) -> None:
        """A reference, as JSON."""
        self._count += 1
        self._draft.write(f"{json.dumps(name)}:{data},\n".encode())

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        position, count, source_versions = self._draft.tell(), self._count, self.source_versions.mark()
        try:
            yield
        except Exception:
            self._draft.seek(position)
            self._draft.truncate()
            self._count = count
            self.source_versions.return_to(source_versions)
            raise

    def commit(self, outcome: Outcome) -> None:
        documents: dict[str, Document] = {}
        for node, document in outcome.documents.items():
            own = {name: value for name, value in document.items() if name != "attributes"}
            is_array = own["zarr_format"] == 2
            documents[joined(node, V2_ARRAY if is_array else V2_GROUP)] = own if is_array else {"zarr_format": 2}
            documents[joined(node, V2_ATTRIBUTES)] = document["attributes"]
        if self.old and not outcome.is_new_store:
            self._keep(self.old, {*documents, V2_CONSOLIDATED}, outcome.replaced)
        for name, document in documents.items():
            self.put(name, json.dumps(json.dumps(document, separators=(",", ":"))))  # VirtualiZarr takes only text
        if self._count > MOST_REFERENCES:
            raise FileInTheWayError(
                f"{self.path} would have {self._count:,} references; the limit is {MOST_REFERENCES:,}."
            )
        own = {"version": OWN_VERSION, "sources": self.source_versions.versions, "unwritten": self.unwritten}
        self._draft.seek(-len(",\n"), os.SEEK_CUR)
        self._draft.write(f'\n}},\n"{OWN_FIELD}":{json.dumps(own, separators=(",", ":"))}}}\n'.encode())
        self._draft.seek(0)
        if isinstance(self.source, RemotePath):
            self._upload(self.source, Path(self._draft.name))
        else:
            shutil.copyfileobj(self._draft, self._transaction.overlay)
            self._transaction.commit()

    def _upload(self, source: RemotePath, draft: Path) -> None:
        def put(store: Any, key: str) -> None:
            store.put(key, draft)

        transfers.wait_for(lambda abandoned: requests.with_retries(source.url, put, abandoned, "write"))

    def _keep(self, old: JsonSet, rewritten: set[str], replaced: list[str]) -> None:
        """Copy the old set's references that stay, with their templates filled in."""
        gone, names = tuple(f"{node}/" for node in replaced), dict[int, str]()
        for name, number, offset, length in old.entries():
            if name in rewritten or name.startswith(gone):
                continue
            if number == EMBEDDED:
                data = bytes(old.embedded.read(offset, offset + length))
                is_document = name.rpartition("/")[2].startswith(".z") and data.isascii() and data[:1] == b"{"
                self.put(name, json.dumps(data.decode()) if is_document else embedded_text(data))
                continue
            if number not in names:
                names[number] = json.dumps(source := old.source_name(number))
                self._keep_version(source, old.versions.recorded.get(source), name)
            self.put(name, f"[{names[number]}]" if length == WHOLE else f"[{names[number]},{offset},{length}]")
        self.unwritten |= {node: each for node, each in old.all_unwritten.items() if not f"{node}/".startswith(gone)}

    def _keep_version(self, source: str, version: Any, user: str) -> None:
        if isinstance(version, list) and self.source_versions.versions.setdefault(source, tuple(version)) != tuple(
            version
        ):
            raise ChangedError(
                f"{self.path}: /{user.rpartition('/')[0]} points to an earlier version of {source}. Replace that array "
                "in the same call, or write a new set."
            )

"""A set in JSON, which the core scans into a compact table."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from slabwise import _native
from slabwise._base.errors import RefusedContentError
from slabwise._formats.json_text import MOST_JSON_BYTES, as_object, parse_value
from slabwise._formats.references.addresses import Addresses, Home
from slabwise._formats.references.limits import MOST_HELD_BYTES, MOST_NAME_BYTES, MOST_REFERENCES
from slabwise._formats.references.listing import WHOLE, ChunkNames, Listing, Locate, Numbering, rows_of
from slabwise._formats.references.sources import Embedded, Sources, Target, Versions, as_text, fetch_from
from slabwise._formats.references.templates import Templates, encoded
from slabwise._formats.references.text import json_blocks
from slabwise._formats.zarr.metadata import MARKS
from slabwise._selection.indexers import Column
from slabwise._stores.local import LocalFile
from slabwise._stores.snapshot import Damage, Snapshot
from slabwise._stores.store import Head

OWN_FIELD, OWN_VERSION, EMBEDDED = "slabwise", 1, 0
_LIMITS = MOST_REFERENCES, MOST_HELD_BYTES, MOST_NAME_BYTES, MOST_JSON_BYTES
_ENTRIES_AT_ONCE = 2**12


@dataclass(frozen=True, eq=False)
class _Contents:
    table: _native.ReferenceTable
    templates: Templates
    documents: list[str]
    own: dict[str, Any]

    def source_name(self, number: int) -> str:
        return self.templates.source(as_text(self.table.source(number)))

    def source_names(self) -> Iterator[str]:
        return map(self.source_name, range(1, self.table.sources))


# By the stamp of a local file. A join opens its parts several times, and a large set takes seconds to scan.
_in_use: WeakValueDictionary[tuple[int, ...], _Contents] = WeakValueDictionary()


def scan(file: Snapshot, home: Home) -> JsonSet | None:
    """Scan a reference set. None for any other file, JSON or not."""
    if (contents := _in_use.get(tuple(file.stamp)) or _contents_of(file)) is None:
        return None
    if isinstance(file, LocalFile):
        _in_use[tuple(file.stamp)] = contents
    return JsonSet(file, home, contents)


def _contents_of(file: Snapshot) -> _Contents | None:
    with closing(json_blocks(file)) as blocks:
        if (first := next(blocks, None)) is None:
            return None
        waiting = [first]
        table, fields, fault = _native.scan_references(lambda: waiting.pop() if waiting else next(blocks, b""), _LIMITS)
    if file.changed():
        raise file.changed_error()
    templates = Templates(None)
    if "version" in fields and (table.documents() or "gen" in fields):
        if (version := parse_value(fields["version"])) != 1:
            raise RefusedContentError(f"{file.path} is a reference set of version {version!r:.20}, which is unknown.")
        templates = Templates(parse_value(fields.get("templates", b"null")))
        for rows in templates.generate(parse_value(fields.get("gen", b"null")) or []):
            table.add(*rows)
    table.finish()
    documents = list(map(as_text, table.documents()))
    if not any(name.rpartition("/")[2] in MARKS for name in documents):
        return None
    if fault:
        raise Damage(fault)
    return _Contents(table, templates, documents, _own_field(file.path, fields.get(OWN_FIELD)))


class JsonSet(Listing):
    def __init__(self, file: Snapshot, home: Home, contents: _Contents) -> None:
        self.file, self._contents, self._table, self.source_name = file, contents, contents.table, contents.source_name
        self.addresses = Addresses(file.path, home, contents.source_names)
        self.versions = Versions(file.path, as_object(contents.own.get("sources", {}), "list of sources"))
        self.all_unwritten = as_object(contents.own.get("unwritten", {}), "list of fill values")
        self.embedded = Embedded(self._table.embedded, self._table.embedded_bytes)

    def listed(self) -> list[str]:
        return self._contents.documents

    def unwritten(self, folder: str) -> Any:
        return self.all_unwritten.get(folder)

    def _source(self, number: int) -> Target | Embedded | None:
        """VirtualiZarr gives a chunk that does not exist an empty path."""
        if number == EMBEDDED:
            return self.embedded
        return self.target(name) if (name := self.source_name(number)) else None

    def entries(self) -> Iterator[tuple[str, int, int, int]]:
        """Each name with its source, offset and length."""
        rows = self._table.entries(b"", _ENTRIES_AT_ONCE)
        while rows:
            yield from ((as_text(name), source, offset, length) for name, source, offset, length in rows)
            rows = self._table.entries(rows[-1][0], _ENTRIES_AT_ONCE)[1:]

    def has_below(self, folder: str) -> bool:
        start = encoded(folder and f"{folder}/")
        return any(row[0].startswith(start) for row in self._table.entries(start, 1))

    def head(self, name: str, count: int, abandoned: threading.Event | None = None) -> Head | None:
        rows = self._table.entries(encoded(name), 1)
        if not rows or rows[0][0] != encoded(name) or (source := self._source(rows[0][1])) is None:
            return None
        offset, length = rows[0][2:]

        def fetch(start: int, stop: int, abandoned: threading.Event | None) -> memoryview:
            data, size, _ = fetch_from(source, offset + start, offset + min(stop, length), abandoned)
            if offset + length > size:
                place = source.place if isinstance(source, Target) else "the set"
                raise Damage(f"ends at byte {offset + length:,} of {place}, which has {size:,}. Was it copied in full?")
            return memoryview(data)

        if length != WHOLE:
            return Head(fetch(0, count, abandoned) if length else memoryview(b""), length, fetch)
        data, length, _ = fetch_from(source, 0, count, abandoned)
        return Head(memoryview(data), length, fetch)

    def sample(self, folder: str) -> list[str]:
        last = self._table.sources - 1
        return [self.source_name(number) for number in {1, last} if last]

    def locator(self, names: ChunkNames, sources: Sources) -> Locate:
        prefix, separator = self._spelling(names)
        numbering = Numbering(sources, self._source)

        def locate(keys: Column) -> Column:
            self._table.locate(prefix, separator, names.grid, keys, found := np.empty((len(keys), 3), np.int64))
            return rows_of(numbering.numbers(found[:, 0]), found[:, 1], found[:, 2])

        return locate

    def _spelling(self, names: ChunkNames) -> tuple[bytes, bytes]:
        """The prefix and separator of chunk names, checked on the first. With wrong ones all would seem absent."""
        prefix, folder = encoded(names.prefix), encoded(names.folder and f"{names.folder}/")
        if not names.grid:  # VirtualiZarr leaves out the 0
            has = [name for name in (prefix, folder) if [row[0] for row in self._table.entries(name, 1)] == [name]]
            return (has or [prefix])[0], b""
        separators = [names.separator.encode()] if names.separator else [b".", b"/"]
        rows = (row for start in (prefix, folder, folder + b"c/") for row in self._table.entries(start + b"0", 1))
        first = next((row[0] for row in rows if re.match(re.escape(folder) + rb"(c[./])?[0-9]", row[0])), None)
        for separator in separators:
            place = re.escape(separator).join([b"(0|[1-9][0-9]*)"] * len(names.grid))
            if first is None or re.fullmatch(re.escape(prefix) + place, first):
                return prefix, separator
        example = names.prefix + separators[0].decode().join("0" * len(names.grid))
        raise Damage(f"is damaged: the set names a chunk {as_text(first or b'')!r:.80}, and not as in {example!r:.80}")


def _own_field(label: str, text: bytes | None) -> dict[str, Any]:
    own = as_object(parse_value(text), f"field {OWN_FIELD!r}") if text else {"version": OWN_VERSION}
    if (version := own.get("version")) != OWN_VERSION:
        raise RefusedContentError(
            f"{label} records its sources in version {version!r:.20}. Update slabwise to read it."
        )
    return own

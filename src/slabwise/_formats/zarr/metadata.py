"""The documents of one group or array. They stand for its version, since its chunks are objects of their own."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

from slabwise._base.errors import ChangedError, UnsettledError
from slabwise._formats.json_text import as_object, as_shape, invalid
from slabwise._formats.zarr.datatypes import extension
from slabwise._formats.zarr.separators import SEPARATOR
from slabwise._stores.snapshot import Damage, Snapshot, digest_of

V3, V2_ARRAY, V2_GROUP, V2_ATTRIBUTES, V2_CONSOLIDATED = "zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"
SUMMARY = "consolidated_metadata"
APPENDING = "slabwise_append"  # a group's attribute while the arrays below it change their shapes together
PARTITION_ROWS = "record_size"  # in .zmetadata, it says that the folder holds references and no chunks
MARKS = (V3, V2_ARRAY, V2_GROUP)  # a folder with one of these is a node
_BRIEF_S = 0.2
_FIELDS = {"zarr_format", "node_type", "attributes"}
_FIELDS_OF = {
    "group": _FIELDS | {SUMMARY},
    "array": _FIELDS
    | {"shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value", "codecs"}
    | {"storage_transformers", "dimension_names"},
}


class Metadata(Snapshot):
    """A node's metadata as a Snapshot, which has a version but no bytes."""

    size = 0

    def __init__(
        self, path: str, documents: dict[str, Any], place: object, opening: object, changed: Callable[[], bool]
    ) -> None:
        """`place` identifies the node. Two snapshots share cached chunks only if their `opening` is equal too."""
        self.path, self._changed, self._read_at = path, changed, time.monotonic()
        self.format = 3 if V3 in documents else 2
        self.document = as_object(next(documents[mark] for mark in MARKS if mark in documents), "metadata")
        if self.document.get("zarr_format") != self.format:
            raise Damage(f"has the Zarr version {self.document.get('zarr_format')!r:.20} where {self.format} belongs")
        kind = self.document.get("node_type") if self.format == 3 else "array" if V2_ARRAY in documents else "group"
        if kind not in ("array", "group"):
            raise invalid("node type", kind)
        self.is_array = self.stands_alone = kind == "array"
        stored = self.document.get("attributes") if self.format == 3 else documents.get(V2_ATTRIBUTES)
        self.attributes = as_object(stored or {}, "attributes")
        self.new_shapes = {} if self.is_array else new_shapes_in(self.attributes)
        if APPENDING in self.attributes and not self.is_array:  # it is no part of the group's version
            self.attributes = {name: value for name, value in self.attributes.items() if name != APPENDING}
            self.document = self.document | ({"attributes": self.attributes} if self.format == 3 else {})
        self.unknown_field = next(_unknown_fields(self.document, _FIELDS_OF[kind]), None) if self.format == 3 else None
        own = {name: value for name, value in self.document.items() if name != SUMMARY}
        try:
            self.version = digest_of((own, self.attributes))
        except RecursionError:
            raise Damage("is damaged: its metadata is nested too deeply") from None
        self.stamp = [*digest_of(place), 0, *digest_of((self.version, opening))]

    def changed(self) -> bool:
        return self._changed()

    def changed_error(self) -> ChangedError:
        """Ask for a retry if the read was short, since it may then fit between two changes by other writers."""
        error = super().changed_error()
        return UnsettledError(*error.args) if time.monotonic() - self._read_at < _BRIEF_S else error

    def supersede(self) -> None:
        """Mark it as changed, for a change that its own check cannot see."""
        self._changed = lambda: True

    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        self.check(offset, to.nbytes)

    def read(self, offset: int, count: int) -> bytes:
        return b""


def new_shapes_in(attributes: dict[str, Any]) -> dict[str, list[list[int]]]:
    """By an array's path, the shape that its own document may still state, and the one that it has."""
    if (record := attributes.get(APPENDING)) is None:
        return {}
    if (version := as_object(record, APPENDING).get("version")) != 1:
        raise Damage(f"has an append of the version {version!r:.20}, which this slabwise does not know. Upgrade it")
    shapes = as_object(record.get("shapes"), APPENDING)
    for pair in shapes.values():
        if not isinstance(pair, list) or len(pair) != 2:
            raise invalid(APPENDING, pair)
        as_shape(pair[1], APPENDING, rank=len(as_shape(pair[0], APPENDING)))
    return shapes


def chunk_keys(document: dict[str, Any]) -> tuple[str, str]:
    """The name of the way in which an array names its chunks, and its separator."""
    if document.get("zarr_format") == 2:
        name, separator = "v2", document.get(SEPARATOR) or "."
    else:
        name, settings = extension(document.get("chunk_key_encoding"), "chunk key encoding")
        separator = settings.get("separator", "." if name == "v2" else "/")
    if separator not in (".", "/"):
        raise invalid("separator", separator)
    return name, separator


def first_of_key(keys: tuple[str, str], rank: int) -> str:
    """The prefix of a chunk's key, before its coordinates."""
    return ("" if rank else "0") if keys[0] == "v2" else "c" + keys[1] * bool(rank)


def _unknown_fields(document: dict[str, Any], known: set[str]) -> Iterator[str]:
    """The unknown fields that lack `must_understand: false`."""
    for name, value in document.items():
        if name not in known and not (isinstance(value, dict) and value.get("must_understand") is False):
            yield name

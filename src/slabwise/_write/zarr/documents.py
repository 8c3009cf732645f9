"""The metadata of a node as one document, in either version of Zarr.

Version 2's files are merged into the layout of version 3. A *summary* is a group's consolidated metadata.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from slabwise._base.shapes import Shape
from slabwise._formats.json_text import as_object
from slabwise._formats.zarr.hierarchy import joined
from slabwise._formats.zarr.metadata import (
    SUMMARY,
    V2_ARRAY,
    V2_ATTRIBUTES,
    V2_CONSOLIDATED,
    V2_GROUP,
    V3,
    first_of_key,
)
from slabwise._formats.zarr.node import DIMENSIONS, complete_dims, given_dims

Document: TypeAlias = dict[str, Any]

NAMES = {3: (V3,), 2: (V2_ATTRIBUTES, V2_ARRAY, V2_GROUP, V2_CONSOLIDATED)}  # in the order in which they are written


def empty_group(version: int) -> Document:
    return {"zarr_format": version, "node_type": "group", "attributes": {}}


def is_array(document: Document | None) -> bool:
    return document is not None and document.get("node_type") == "array"


def attributes_of(document: Document) -> Document:
    return as_object(document.get("attributes") or {}, "attributes")


def document_of(files: Mapping[str, Document]) -> Document | None:
    if V3 in files:
        return files[V3]
    if (own := files.get(V2_ARRAY, files.get(V2_GROUP))) is None:
        return None
    kind, summary = "array" if V2_ARRAY in files else "group", files.get(V2_CONSOLIDATED)
    added = {"zarr_format": 2, "node_type": kind, "attributes": files.get(V2_ATTRIBUTES, {})}
    return without_summary(own) | added | ({SUMMARY: summary} if summary else {})


def files_of(document: Document) -> dict[str, Document]:
    if document.get("zarr_format") != 2:
        return {V3: document}
    own = {name: value for name, value in document.items() if name not in ("node_type", "attributes", SUMMARY)}
    files = {V2_ATTRIBUTES: document["attributes"], V2_ARRAY if is_array(document) else V2_GROUP: own}
    return files | ({V2_CONSOLIDATED: document[SUMMARY]} if document.get(SUMMARY) else {})


def as_text(file: Document) -> bytes:
    """JSON with one line for each field. `json.dumps` is slow with `indent`."""
    lines = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in file.items())
    return "\n".join(["{", ",\n".join(lines), "}"]).encode()


def without_summary(document: Document) -> Document:
    return {name: value for name, value in document.items() if name != SUMMARY}


def summary_of(group: Document, members: dict[str, Document]) -> Document:
    """A group's consolidated metadata. `members` has every node below it, by relative path."""
    if group.get("zarr_format") == 2:
        return {"metadata": _entries({"": group} | members), "zarr_consolidated_format": 1}
    return {"kind": "inline", "must_understand": False, "metadata": _entries(members)}


def with_members(group: Document, members: dict[str, Document]) -> Document:
    """The group with its summary, if it has one, updated for these arrays and for its own attributes."""
    if not (summary := group.get(SUMMARY)):
        return group
    listed = as_object(as_object(summary, "summary").get("metadata"), "summary")
    known = {path: each for path, each in members.items() if path in listed or joined(path, V2_ARRAY) in listed}
    own = {V2_ATTRIBUTES: group["attributes"]} if group.get("zarr_format") == 2 else {}
    return group | {SUMMARY: summary | {"metadata": listed | _entries(known) | own}}


def _entries(nodes: dict[str, Document]) -> Document:
    entries: Document = {}
    for path, document in nodes.items():
        if document.get("zarr_format") == 2:
            entries |= {joined(path, name): file for name, file in files_of(without_summary(document)).items()}
        else:  # a group's members are listed beside it
            entries[path] = document if is_array(document) else document | {SUMMARY: summary_of(document, {})}
    return entries


def with_dims(document: Document, dims: tuple[str | None, ...] | None) -> Document:
    names = complete_dims(dims, tuple(document["shape"]))
    if document["zarr_format"] == 2:
        return document | {"attributes": attributes_of(document) | {DIMENSIONS: names}}
    return document | {"dimension_names": names}


def dims_of(document: Document) -> list[Any]:
    """The dimension names as they are stored, or an empty list."""
    names = document.get("dimension_names") or attributes_of(document).get(DIMENSIONS)
    return names if isinstance(names, list) and len(names) == len(document.get("shape") or ()) else []


def reshaped(document: Document, shape: Shape) -> Document:
    """The document with a new shape. Placeholder dimension names contain the lengths, so they change too."""
    names, document = dims_of(document), document | {"shape": list(shape)}
    dims = given_dims(names) if all(name and isinstance(name, str) for name in names) else ()
    return with_dims(document, dims) if None in dims else document


def chunk_name(node: str, keys: tuple[str, str], place: Shape) -> str:
    return joined(node, first_of_key(keys, len(place)) + keys[1].join(map(str, place)))


def chunk_pattern(keys: tuple[str, str], rank: int) -> re.Pattern[str]:
    """Matches a chunk's name inside its array, with a group for each index."""
    return re.compile(re.escape(first_of_key(keys, rank)) + re.escape(keys[1]).join(["([0-9]+)"] * rank))

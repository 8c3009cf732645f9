"""Saving to a safetensors file."""

from __future__ import annotations

import json
import os
from typing import Any

from slabwise._base.errors import BadTypeError, BadValueError, FileInTheWayError
from slabwise._formats import checkpoint
from slabwise._formats.safetensors import METADATA, is_safetensors, open_safetensors, type_of
from slabwise._stores.local import LocalFile
from slabwise._stores.snapshot import Damage
from slabwise._write.flat.draft import replacing, write_elements
from slabwise._write.flat.members import INSTEAD, check_bare, only_array, stays
from slabwise._write.tree.entries import Entry
from slabwise._write.tree.flattening import flatten
from slabwise._write.values import sources
from slabwise._write.values.array import Values
from slabwise._write.values.sinks import in_one_graph, showing_progress
from slabwise._write.values.storage import StorageRequest, checked_overwrite

_MOST_HEADER_BYTES = 10**8  # that the format's own library reads
_FILES = "safetensors files"


def save(file: str, path: str, value: Any, requested: StorageRequest, *, overwrite: Any, **description: Any) -> None:
    overwrite = checked_overwrite(overwrite)
    if (
        requested.chunks is not None
        or requested.compression not in (None, "keep")
        or description.get("dims") is not None
    ):
        raise BadValueError(f"{file}: {_FILES} have no chunks, compression or dims. {INSTEAD}")
    entries = flatten(file, path, value, **description)
    metadata = _metadata(file, entries["/"]) if path == "/" else {}
    tensors = {name[1:]: values for name, entry in entries.items() if (values := _tensor(file, name, entry))}
    if any(entry.marker in ("tensor", "tensors") for entry in entries.values()):
        metadata.setdefault("format", "pt")  # which the transformers library asks for
    with replacing(file) as (draft, exists):
        if exists and not (path == "/" and overwrite == "all"):
            kept, old_metadata = _old(file)
            tensors = {
                name: each for name, each in kept.items() if stays(file, name, tensors, path, overwrite)
            } | tensors
            metadata = old_metadata | metadata
        header, starts = _header(file, tensors, metadata)
        draft.write(header)
        with showing_progress(file, tensors.values()), in_one_graph():
            for name, start in starts.items():
                values, label = tensors[name], f"{file}: /{name}"
                dtype = values.dtype if values.dtype.isnative else values.dtype.newbyteorder("<")
                write_elements(draft, len(header) + start, values, dtype, os.path.dirname(file), label)


def _metadata(file: str, root: Entry) -> dict[str, str]:
    """Remove the root's attributes from its entry, and return them as the file's metadata."""
    found = {name: root.attrs.pop(name) for name in list(root.attrs) if name != checkpoint.TYPE}
    for name, value in found.items():
        if not isinstance(name, str) or not isinstance(value, str):
            raise BadTypeError(f"{file}: the attributes of {_FILES} are text, so {name!r} cannot be {value!r:.60}.")
    return found


def _tensor(file: str, path: str, entry: Entry) -> Values | None:
    values = only_array(entry, label := f"{file}: {path}", _FILES)
    if values is not None and type_of(values.dtype) is None:
        raise BadTypeError(f"{label}: {_FILES} cannot hold the dtype {values.dtype}. {INSTEAD}")
    if values is not None and path[1:] == METADATA:
        raise BadValueError(f"{label}: that name is the format's own. Choose another.")
    check_bare(file, path, entry)
    return values


def _old(file: str) -> tuple[dict[str, Values], dict[str, Any]]:
    snapshot = LocalFile(file)
    try:
        if not is_safetensors(snapshot.read(0, min(snapshot.size, 9))):
            raise Damage("is no safetensors file")
        root = open_safetensors(snapshot)
    except Damage as damage:
        cause = str(damage).partition(". ")[0]
        raise FileInTheWayError(f"{file} {cause}. To replace it, save to '/' with overwrite=\"all\".") from None
    return {name: sources.whole(root.find(name).describe()) for name in root.names()}, dict(root.attributes)


def _header(file: str, tensors: dict[str, Values], metadata: dict[str, Any]) -> tuple[bytes, dict[str, int]]:
    """The header, and where each tensor starts. The widest types come first, so that every element is aligned."""
    described: dict[str, Any] = ({METADATA: metadata} if metadata else {}) | dict.fromkeys(tensors)
    starts, size = {}, 0
    for name, values in sorted(tensors.items(), key=lambda pair: -pair[1].dtype.itemsize):
        starts[name], size = size, size + values.nbytes
        described[name] = {"dtype": type_of(values.dtype), "shape": values.shape, "data_offsets": [starts[name], size]}
    try:
        text = json.dumps(described, separators=(",", ":"), ensure_ascii=False).encode()
    except UnicodeError:
        raise BadValueError(f"{file}: the names and attributes of {_FILES} must be valid UTF-8.") from None
    if len(text := text + b" " * (-len(text) % 8)) > _MOST_HEADER_BYTES:
        raise BadValueError(f"{file}: its header would pass the limit of {_MOST_HEADER_BYTES:,} bytes. {INSTEAD}")
    return len(text).to_bytes(8, "little") + text, starts

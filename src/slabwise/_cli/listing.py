"""`slabwise ls`."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from slabwise._api.file import File
from slabwise._api.patterns import open_file_or_pattern, shown
from slabwise._api.sparse import SparseDataset
from slabwise._base.errors import BadValueError, Error, NoSuchNameError, RefusedContentError, StorageError
from slabwise._base.units import format_bytes
from slabwise._cli.terminal import as_text, printable
from slabwise._formats.hdf5.library import is_empty, is_reference
from slabwise._formats.node import Node, walk
from slabwise._formats.sparse import layout_of
from slabwise._sparse.lines import index_dtype

Entry = dict[str, Any]
_LONGEST_VALUE = 200  # in characters; JSON has all of it


def run(file: str, path: str | None, json: bool, attrs: bool = False) -> None:
    root = (opened := open_file_or_pattern(file))._handle.root()
    path = root.join("/", path or "/")
    damaged: list[str] = []
    entries = _entries(opened, root.find(path), path, damaged, with_attributes=attrs)
    (_print_json if json else _print_tree)(entries)
    if damaged:
        raise StorageError(damaged[0] + (f" {len(damaged) - 1} more cannot be read." if damaged[1:] else ""))


def _entries(file: File, top: Node, top_path: str, damaged: list[str], *, with_attributes: bool) -> Iterator[Entry]:
    first_paths: dict[tuple[int, ...], str] = {}

    def entry(path: str, find: Callable[[], Node], link: str | None) -> Entry:
        found: Entry = {"path": path, "kind": "unreadable"} | ({} if link is None else {"link": link})
        try:
            node = find()
            found["kind"] = node.kind
            if node.kind == "dataset":
                info = node.describe()
                found.update(shape=info.outer_shape, dtype=str(info.outer_dtype), chunks=info.outer_chunks)
                found.update(
                    filters=[each.name for each in info.filters], nbytes=math.prod(info.shape) * info.dtype.itemsize
                )
                if info.refusal:
                    found["error"] = f"{info.label} {info.refusal}."
            elif node.kind == "group" and link is None and first_paths.setdefault(node.identity, path) != path:
                found["same_as"] = first_paths[node.identity]
            elif node.kind == "group" and link is None:
                node.names()  # raises for a damaged group, which the walk would skip
                if layout := layout_of(node):
                    found |= _of_matrix(shown(file[path])) | {"arrays": layout.arrays}
            if with_attributes and link is None and "same_as" not in found:
                found |= {"dims": node.dims()} if node.kind == "dataset" and any(node.dims()) else {}
                found["attrs"] = {name: _attribute(node, name) for name in node.attribute_names()}
        except Error as error:
            found["error"] = str(error)
            if not isinstance(error, NoSuchNameError | RefusedContentError):  # a broken link or a pickle is no damage
                damaged.append(str(error))
        return found

    yield entry(top_path, lambda: top, None)
    for path, group, name in walk(top, top_path.rstrip("/")):
        yield entry(path, partial(group.find, name), group.link_target(name))


def _of_matrix(matrix: SparseDataset) -> Entry:
    filters, entries = [each.name for each in matrix._tracker.current().info.filters], matrix.nnz
    found: Entry = {"sparse": matrix.format, "entries": entries, "shape": matrix.shape, "dtype": str(matrix.dtype)}
    index_bytes = index_dtype(*matrix.shape, entries).itemsize
    return found | {"chunks": None, "filters": filters, "nbytes": entries * (matrix.dtype.itemsize + index_bytes)}


def _attribute(node: Node, name: str) -> Any:
    try:
        return _plain(node, node.attribute(name))
    except RefusedContentError:
        return "<a type that NumPy cannot hold>"


def _plain(node: Node, value: Any) -> Any:
    """Convert a value for JSON. A reference becomes the path of its object."""
    if isinstance(value, np.ndarray) and not value.ndim:
        return _plain(node, value[()])
    if isinstance(value, np.ndarray | list | tuple):
        return [_plain(node, item) for item in value]
    if isinstance(value, np.void) and value.dtype.names:
        return {name: _plain(node, value[name]) for name in value.dtype.names}
    if is_reference(value):
        with suppress(BadValueError):
            return node.path_of(value)
    if is_empty(value) or is_reference(value):
        return None
    if isinstance(value, float | np.floating):
        return float(str(value)) if math.isfinite(value) else str(value)  # with the digits of its own precision
    value = value.item() if isinstance(value, np.integer | np.bool_) else as_text(value)
    return value if isinstance(value, str | int | dict | None) else str(value)


def _print_json(entries: Iterator[Entry]) -> None:
    separator = "["
    try:
        for entry in entries:
            print(separator, json.dumps(entry), sep="\n  ", end="")
            separator = ","
    finally:
        print("\n]")


def _print_tree(entries: Iterator[Entry]) -> None:
    of_matrices: set[str] = set()
    for entry in entries:
        path = entry["path"].rstrip("/")
        of_matrices.update(f"{path}/{name}" for name in entry.get("arrays", ()))
        if path in of_matrices:
            continue
        path += "/" if entry["kind"] == "group" and not (path and "sparse" in entry) else ""
        print(printable(f"{path:<39} {'  '.join(_details(entry))}".rstrip()))
        for name, value in entry.get("attrs", {}).items():
            text = json.dumps(value, ensure_ascii=False)
            print(printable(f"    @{name} = {text[:_LONGEST_VALUE]}{' ...' * (len(text) > _LONGEST_VALUE)}"))


def _details(entry: Entry) -> Iterator[str]:
    if "shape" in entry:
        yield from ("null" if entry["shape"] is None else str(entry["shape"]), entry["dtype"])
        yield format_bytes(entry["nbytes"])
        if "sparse" in entry:
            yield f"sparse {entry['sparse']}, {entry['entries']:,} entries"
        if "dims" in entry:
            yield f"dims ({', '.join(name or '?' for name in entry['dims'])})"
        if entry["chunks"]:
            yield f"chunks {entry['chunks']}"
        if entry["filters"]:
            yield "+".join(entry["filters"])
    if entry["kind"] == "datatype":
        yield "datatype"
    for key, form in (("link", "-> {}"), ("same_as", "same as {}"), ("error", "[{}]")):
        if key in entry:
            yield form.format(entry[key])

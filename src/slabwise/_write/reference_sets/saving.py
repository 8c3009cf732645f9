"""`save` with `virtual=True`, for a file whose name ends in .json."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from slabwise._arrays.opening import array_for
from slabwise._base.errors import BadTypeError, BadValueError, ReadOnlyError
from slabwise._base.limits import MOST_GROUP_DEPTH
from slabwise._conventions.variables import Variable
from slabwise._formats.node import absolute_name
from slabwise._selection.selection import Selection
from slabwise._stores.source import RemotePath, Source
from slabwise._write.errors import explained
from slabwise._write.reference_sets import arrays
from slabwise._write.reference_sets.pieces import Inexpressible
from slabwise._write.reference_sets.pointing import MOST_EMBEDDED_BYTES
from slabwise._write.reference_sets.target import SetTarget
from slabwise._write.tree.entries import Entry
from slabwise._write.tree.flattening import flatten
from slabwise._write.tree.merging import merge
from slabwise._write.tree.omissions import leave_out
from slabwise._write.values.storage import StorageRequest, checked_overwrite
from slabwise._write.zarr import attributes
from slabwise._write.zarr.documents import NAMES
from slabwise._write.zarr.saving import SavePlan, ZarrDestination, nodes_of, storable

# A coordinate is embedded, which saves xarray a request. So is a small array that references cannot express.
_MOST_COORDINATE_BYTES, _MOST_SMALL_BYTES = 2**22, 2**16


def save(
    source: Source, path: str, value: Any, requested: StorageRequest, *, overwrite: Any, **description: Any
) -> None:
    if isinstance(source, RemotePath) and source.url.is_http:
        raise ReadOnlyError(f"{source} can only be read. A set is written to a file, or to s3://, gs:// or az://.")
    has_storage = requested.chunks is not None or requested.compression not in (None, "keep")
    if has_storage or requested.shards is not None or description.get("dtype") is not None:
        raise BadValueError(f"{source}: a reference set takes its chunks, compression and dtype from its sources.")
    if not (named := dict(_variables(path, value))):
        kind = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}".removeprefix("builtins.")
        raise BadTypeError(f"virtual=True points to slabwise's Datasets, Views and Groups, and this {kind} has none.")
    file, overwrite = source.label, checked_overwrite(overwrite)
    given = storable(flatten(file, path, value, **description))
    with explained(file), SetTarget(source) as target:
        merged = merge(given, path, ZarrDestination(target) if target.old else None, overwrite)
        entries = nodes_of(file, merged, (*NAMES[2], *NAMES[3]))
        notes = {
            node: attributes.as_json(entry, None, f"{file}: /{node}") if entry.kind == "group" else {}
            for node, entry in entries.items()
        }
        plan, documents = SavePlan(target, entries, notes, path[1:], overwrite), {}
        for node, entry in list(entries.items()):
            if entry.kind == "array" and (written := _write(target, node, entry, named.get(f"/{node}"))):
                documents[node], notes[node] = written.document, written.attributes
                target.unwritten |= {} if written.unwritten is None else {node: written.unwritten}
            elif entry.kind == "array":
                del entries[node]
                plan = SavePlan(target, entries, notes, path[1:], overwrite)  # what it was to replace stays
        target.commit(plan.outcome(documents))


def _variables(path: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Variable]]:
    """The Datasets, Views and Groups that the caller has named."""
    if hasattr(type(value), "_as_original"):
        yield path, value._as_original().variable
    elif isinstance(value, Mapping) and depth < MOST_GROUP_DEPTH:
        for key, member in value.items():
            if isinstance(key, str):
                yield from _variables(absolute_name(path, key.lstrip("/")), member, depth + 1)


def _write(target: SetTarget, node: str, entry: Entry, variable: Variable | None) -> arrays.Written | None:
    """Write one array, or return None if it is left out. One that the caller named is embedded only as a coordinate."""
    label, size = f"{target.path}: /{node}", entry.value.nbytes
    is_coordinate = entry.is_shared or entry.dims == (posixpath.basename(node),)

    def put(name: str, reference: str) -> None:
        target.put(f"{node}/{name}", reference)

    def point() -> arrays.Written:
        if variable is not None:
            return arrays.point(entry, variable.array, variable.selection, put, target.source_versions, label)
        assert entry.origin is not None
        array = array_for(entry.origin.describe())
        return arrays.point(entry, array, Selection.everything(array.info.shape), put, target.source_versions, label)

    most = MOST_EMBEDDED_BYTES if is_coordinate else _MOST_SMALL_BYTES if variable is None else -1
    is_pointed = variable is not None or entry.origin is not None
    try:
        if is_pointed and not (is_coordinate and size <= _MOST_COORDINATE_BYTES):
            try:
                with target.all_or_nothing():
                    return point()
            except Inexpressible:
                if size > most:
                    raise
        return arrays.embed(entry, put, label)
    except Inexpressible as cause:
        sentence = f"{label} cannot be given by references, because {cause}"
    if variable is not None:
        raise BadValueError(f"{sentence}. Save a copy as HDF5 or Zarr instead.")
    leave_out(sentence, "Save a copy as HDF5 or Zarr")
    return None

"""Checks for the formats that hold only named arrays."""

from __future__ import annotations

from collections.abc import Container

from slabwise._base.errors import BadTypeError, NameExistsError
from slabwise._conventions.packing import Packing
from slabwise._formats import checkpoint
from slabwise._formats.node import is_within
from slabwise._write.tree.entries import Entry
from slabwise._write.tree.omissions import leave_out
from slabwise._write.values.array import Values

INSTEAD = "Save to an HDF5 file instead."


def only_array(entry: Entry, label: str, files: str) -> Values | None:
    """The entry's values, or None for a dict, whose key becomes a prefix of its members' names."""
    if entry.kind == "group" and entry.marker in checkpoint.MERGING and checkpoint.KEY not in entry.attrs:
        return None
    if entry.kind != "array" or entry.marker not in (None, "tensor", "tensors", "ndarray", "number", "list", "tuple"):
        raise BadTypeError(f"{label}: {files} hold only arrays, not a {entry.marker or entry.kind}. {INSTEAD}")
    if checkpoint.KEY in entry.attrs:
        raise BadTypeError(f"{label}: in {files}, every key must be a plain string. {INSTEAD}")
    values: Values = entry.value
    return values


def check_bare(file: str, name: str, entry: Entry) -> None:
    """Report the attributes and dimensions that such a file would lose."""
    if entry.is_view and not Packing.of(entry.value.dtype, entry.attrs).is_plain:
        leave_out(f"{file} cannot hold the packing of {name}", "Save its `.unpacked` values")
    elif not entry.is_view and (entry.dims or entry.attrs.keys() - {checkpoint.TYPE, checkpoint.METADATA}):
        leave_out(f"{file} cannot hold the attributes and dimensions of {name}", "Save to an HDF5 file")


def stays(file: str, name: str, new: Container[str], top: str, overwrite: bool | str) -> bool:
    """Whether an array of the old file is kept. Raises if replacing it was not allowed."""
    if name in new and not overwrite:
        raise NameExistsError(f"{file}: /{name} exists. Pass overwrite=True to replace it.")
    return name not in new and not (overwrite == "all" and is_within(f"/{name}", top))

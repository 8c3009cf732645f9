"""`open` and `dataset` for the commands and the viewer, which also take a pattern in place of a file."""

from __future__ import annotations

from typing import Any

from slabwise._api.dataset import Dataset
from slabwise._api.file import File, as_file
from slabwise._api.group import Group
from slabwise._api.joining import concat
from slabwise._api.opening import dataset, open
from slabwise._api.sparse import as_array
from slabwise._formats.sparse import is_categorical, layout_of
from slabwise._handles.handle import Handle
from slabwise._joins.patterns import Pattern, files_matching
from slabwise._sparse.sources import DerivedSource
from slabwise._stores.opening import SourceLike, resolve


def open_file_or_pattern(source: SourceLike) -> File:
    """A pattern gives the tree of its first file, with each array joined to those of the others."""
    matching = files_matching(source)
    return open(source) if matching is None else as_file(Handle(Pattern(resolve(source), matching)))


def dataset_or_pattern(source: SourceLike, name: str | None) -> Dataset:
    if (matching := files_matching(source)) is None:
        return dataset(source, name)
    file = as_file(Handle(pattern := Pattern(resolve(source), matching)))
    first = dataset(pattern.files[0], name)
    path = own.place.name if isinstance(own := first._handle.source, DerivedSource) else first.name
    found: Dataset = shown(file[path])
    return found


def shown(member: Any) -> Any:
    """As `as_array`, but also joins the sparse matrices or categorical columns of a pattern."""
    if not isinstance(member, Group) or not isinstance(pattern := member._handle.source, Pattern):
        return as_array(member)
    node = pattern.first.find(member.name)
    if not layout_of(node) and not is_categorical(node):
        return member
    listed = pattern.files._with_member(member.name)
    return concat(listed, axis=int(node.has("barcodes")))  # 10x has a column for each cell

"""`open` and `dataset` for the commands and the viewer, which also take a pattern in place of a file."""

from __future__ import annotations

from slabwise._api.dataset import Dataset
from slabwise._api.file import File
from slabwise._api.opening import dataset, open
from slabwise._handles.handle import Handle
from slabwise._handles.tracker import Tracker
from slabwise._joins.patterns import Pattern, files_matching
from slabwise._stores.opening import SourceLike, resolve


def open_file_or_pattern(source: SourceLike) -> File:
    """A pattern gives the tree of its first file, with each array joined to those of the others."""
    if (matching := files_matching(source)) is None:
        return open(source)
    handle = Handle(Pattern(resolve(source), matching))
    return File(Tracker(handle, "/", handle.opened()))


def dataset_or_pattern(source: SourceLike, name: str | None) -> Dataset:
    file = open_file_or_pattern(source)
    if not isinstance(pattern := file._handle.source, Pattern):
        return dataset(source, name)
    found: Dataset = file[dataset(pattern.files[0], name).name]
    return found

"""Opening a file's groups as xarray Datasets."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xarray import Dataset, DataTree, Variable
from xarray.backends import AbstractDataStore, StoreBackendEntrypoint

from slabwise._api.opening import open as open_file
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._formats.node import Node, absolute_name
from slabwise._handles.pinned import PinnedFile
from slabwise._xarray.dimensions import assign_dimensions
from slabwise._xarray.groups import Group, group_attributes, read_groups
from slabwise._xarray.variables import variable
from slabwise._xarray.views import with_views


@dataclass
class Undecoded(AbstractDataStore):
    """A group in the form from which xarray decodes those of its own engines."""

    file: PinnedFile
    paths: dict[str, str]  # of the variables
    variables: dict[str, Variable]
    attributes: dict[str, Any]
    encoding: dict[str, Any]

    def decoded(self, decoders: dict[str, Any], dropped: list[str], *, lazy: bool) -> Dataset:
        dataset = StoreBackendEntrypoint().open_dataset(self, drop_variables=dropped, **decoders)
        dataset.set_close(self.file.release)
        return with_views(dataset) if lazy else dataset

    def get_variables(self) -> dict[str, Variable]:
        return self.variables

    def get_attrs(self) -> dict[str, Any]:
        return self.attributes

    def get_encoding(self) -> dict[str, Any]:
        return self.encoding


def read_undecoded(
    source: Any,
    dropped: list[str],
    *,
    below: bool,
    group: str | None = None,
    phony_dims: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> dict[str, Undecoded]:
    """Read the metadata of one group, or also of those `below` it. The paths are relative to `group`."""
    if not isinstance(group, str | None):
        raise BadTypeError(f"group must be a string, not {group!r}.")
    if phony_dims not in (None, "access", "sort"):
        raise BadValueError(f"phony_dims is 'access' or 'sort', not {phony_dims!r}.")
    start = absolute_name("/", group or "")
    opened = open_file(source, storage_options=storage_options)
    handle = opened._handle

    def undecoded(root: Node) -> tuple[PinnedFile, dict[str, Undecoded]]:
        file = PinnedFile(handle.source, root.file.version)
        groups = read_groups(root, start, below=below, everything=phony_dims == "sort")
        assign_dimensions(groups, sort=phony_dims == "sort")
        return file, {found.path: _undecoded(file, found, dropped) for found in groups if found.shown}

    file, stores = opened._place.ask(lambda found: undecoded(found.node))
    file.adopt(handle)
    return {posixpath.relpath(path, start) if group else path: store for path, store in stores.items()}


def _undecoded(file: PinnedFile, group: Group, dropped: list[str]) -> Undecoded:
    for name, error in group.unreadable.items():
        if name not in dropped:
            raise type(error)(f"{error} To open the rest, pass drop_variables={name!r}.")
    unlimited = {name for name, dimension in group.dimensions.items() if dimension.unlimited}
    return Undecoded(
        file,
        {name: member.path for name, member in group.variables.items()},
        {name: variable(file, group, member) for name, member in group.variables.items()},
        group_attributes(group.node),
        {"unlimited_dims": unlimited, "source": file.source.text},  # else xarray would show a URL with its signature
    )


def as_tree(datasets: dict[str, Dataset]) -> DataTree:
    try:
        tree = DataTree.from_dict(datasets)
    except BaseException:
        for dataset in datasets.values():
            dataset.close()
        raise
    for path, dataset in datasets.items():
        tree[path].set_close(dataset._close)
    return tree

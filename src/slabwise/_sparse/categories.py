"""One of anndata's categorical columns, as an array of its codes."""

from __future__ import annotations

import posixpath
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.converted import ConvertedArray
from slabwise._arrays.opening import array_for
from slabwise._base.errors import StorageError
from slabwise._formats.hdf5.library import is_reference
from slabwise._formats.hdf5.scales import text_attribute
from slabwise._formats.info import ArrayInfo, Calculated
from slabwise._formats.node import Node
from slabwise._formats.sparse import is_categorical
from slabwise._handles.handle import OpenNode
from slabwise._handles.tracker import Tracker
from slabwise._joins.recipe import Recipe
from slabwise._sparse.names import values_of
from slabwise._sparse.sources import DerivedSource, FileVersions
from slabwise._stores.source import Source

CATEGORIES = "categories"
_INT64 = np.dtype(np.int64)


def has_codes(source: Source) -> bool:
    """Whether the source is a `Codes`, or a join of those that agree in their categories."""
    if isinstance(source, Recipe):
        first = source.node.members.member(0).source
        return has_codes(first) and source.node.attribute(CATEGORIES) is not None
    return isinstance(source, Codes)


def categories_of(place: Tracker, found: OpenNode) -> list[Any] | None:
    """The categories of a categorical column, of its codes, or of a join of those. It also reads anndata before 0.8."""
    root, node, (above, name) = found.root, found.node, posixpath.split(place.name)
    if is_categorical(node):
        return values_of(node.find(CATEGORIES))
    if name == "codes" and root.has(above) and is_categorical(group := root.find(above)):
        return values_of(group.find(CATEGORIES))
    if has_codes(place.handle.source):
        return [*np.ravel(node.attribute(CATEGORIES)).tolist()]
    if node.kind == "dataset" and CATEGORIES in node.attribute_names():
        pointer, path = node.attribute(CATEGORIES), f"__categories/{name}"
        if (is_reference(pointer) or text_attribute(node, CATEGORIES) == path) and root.has(f"{above}/{path}"):
            return values_of(root.find(f"{above}/{path}"))
    return None


class Codes(DerivedSource):
    def __init__(self, place: Tracker, categories: list[Any] | None = None) -> None:
        """With `categories`, the stored codes are translated into indices of that list."""
        super().__init__(place)
        self._categories = categories

    def _compared(self) -> object:
        return self.place.handle.source, self.place.name, self._categories

    def root(self) -> Node:
        return self.place.ask(self._root)

    def _root(self, found: OpenNode) -> Node:
        own, label = categories_of(self.place, found), self.place.label
        node = found.node.find("codes") if found.node.kind == "group" else found.node
        stored = array_for(node.describe())
        if own is None or stored.dtype.kind not in "iu":
            raise StorageError(f"{label} is a damaged categorical column: it has no integer codes.")
        categories = own if self._categories is None else self._categories
        numbers = {name: number for number, name in enumerate(categories)}
        if not numbers.keys() >= set(own):
            raise found.root.file.changed_error()
        table = np.array([*map(numbers.get, own), -1], np.int64)

        def recoded(codes: NDArray[Any]) -> NDArray[Any]:
            if codes.size and (codes.min() < -1 or codes.max() >= len(own)):
                raise StorageError(f"{label} is a damaged categorical column: a code has no category.")
            values: NDArray[Any] = table[codes]
            return values

        def array(info: ArrayInfo) -> Array:
            return ConvertedArray(info, _INT64, stored, recoded)

        file = FileVersions(self, [*found.files, node.file], self.place.handle)
        storage = Calculated(array, not stored.info.filters, stored.info.is_sequential)
        info = replace(stored.info, file=file, name=self.array_name, dtype=_INT64, storage=storage, narrow_dtype=None)
        return self._root_of(info, {CATEGORIES: np.array(categories)})

"""An array to show, whether it lies in a file or in memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from slabwise._api.dataset import Dataset
from slabwise._api.sparse import SparseDataset
from slabwise._api.view import View
from slabwise._arrays.array import Array
from slabwise._arrays.opening import array_for
from slabwise._base.cached import cached_property
from slabwise._base.errors import Error
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._conventions import variables
from slabwise._conventions.axes import is_text_in_characters, joined_characters, stated_encoding
from slabwise._conventions.encoding import Encoding
from slabwise._conventions.transforms import Transform, Unpacked
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.info import ArrayInfo, Chunks
from slabwise._formats.node import Node
from slabwise._selection.selection import Selection
from slabwise._viewer.lazy import lazy_view
from slabwise._viewer.quantities import Quantity

T = TypeVar("T")


@dataclass(frozen=True)
class _WithBegunRow:
    """Extends a growing array by its partly written last row, which in a raster scan already holds whole frames."""

    then: Transform | None = None

    def __call__(self, array: Array, node: Node) -> Array:
        info = array.info
        counted = node.header()[1] if isinstance(node, Hdf5Node) else None
        if counted and counted[0] > info.shape[0] and isinstance(info.storage, Chunks):
            longer = array_for(replace(info, shape=(info.shape[0] + 1, *info.shape[1:])))
            row = Selection.everything(longer.info.shape).select(-1, info.label)
            array = longer if longer.measure(row, Operation()).bytes_read else array
        return self.then(array, node) if self.then else array


@dataclass(frozen=True)
class Variable:
    name: str
    array: Dataset | View | NDArray[Any]

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.array.attrs if isinstance(self.array, Dataset) else {}

    @cached_property
    def elements(self) -> View:
        """The stored elements, without unpacking."""
        array = self.array
        if isinstance(array, np.ndarray):
            return lazy_view(self.name, array.shape, array.dtype, array.__getitem__)
        if isinstance(array, View):
            return array
        if array.shape is None:
            return View(array._tracker, Selection.everything((0,)))
        return (array._transformed(_WithBegunRow()) if self._is_raster else array).lazy[...]

    @cached_property
    def _is_raster(self) -> bool:
        array = self.array
        is_growing = isinstance(array, Dataset) and array.ndim > 3 and array._tracker.may_grow
        return is_growing and array._tracker.current().info.is_trimmed  # type: ignore[union-attr]

    @property
    def info(self) -> ArrayInfo:
        return self.elements._tracker.current().info

    def ask(self, question: Callable[[variables.Variable], T]) -> T:
        """Call `question` on the whole stored array behind this one, in one version of its file."""
        tracker = self.elements._tracker
        return tracker.ask(lambda found: question(found.variable(tracker.name)))

    def stored_axis(self, number: int) -> tuple[int, range] | None:
        """The stored axis that this one comes from, and the indices that it takes of that."""
        selection = self.elements._selection
        axis = selection.axes[number]
        return None if axis is None or self.array.shape is None else (axis, selection.ranges[axis])

    @cached_property
    def is_characters(self) -> bool:
        is_text = isinstance(self.array, Dataset) and self.array.dtype == "S1" and self.elements.size > 0
        return is_text and self.ask(is_text_in_characters)

    @property
    def shape(self) -> Shape:
        return self.elements.shape[: -1 if self.is_characters else None]

    def values(self, *, stored: bool) -> View:
        """The stored or the physical values. For a View or an array in memory, those are the same."""
        array = self.array
        if array.dtype.kind == "S" and self.is_characters:
            text = np.dtype(f"S{self.elements.shape[-1]}")
            return self.elements.map(joined_characters, whole=-1, dtype=text, shape=self.shape)
        if stored or not isinstance(array, Dataset) or (isinstance(array, SparseDataset) and not self.is_packed):
            return self.elements
        return array._transformed(_WithBegunRow(Unpacked())).lazy[...] if self._is_raster else array.unpacked

    @cached_property
    def _encoding(self) -> Encoding:
        """Where an attribute is damaged, the values are shown without their units."""
        transform = self.elements._tracker.transform if isinstance(self.array, View) else None
        with suppress(Error):
            return self.ask(lambda whole: stated_encoding(whole.viewed(transform, None)))
        return Encoding.of(self.name, self.elements.dtype, {})

    @property
    def is_packed(self) -> bool:
        packing = self._encoding.packing
        is_masked = packing.unwritten is not None and packing.raw.kind in "iuf"
        return isinstance(self.array, Dataset) and (is_masked or not packing.is_plain)

    def quantity(self, *, stored: bool) -> Quantity:
        dtype, encoding = self.elements.dtype, self._encoding
        if encoding.packing.is_scaled and (stored or not isinstance(self.array, Dataset)):
            return Quantity()
        quantity = Quantity.of(dtype, encoding)
        return Quantity(quantity.units) if stored and dtype.kind != "M" else quantity

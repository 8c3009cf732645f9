"""Decoded variables with Views for their data, so that xarray's calculations on them stream."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray import Dataset, Variable
from xarray.coding.common import _ElementwiseFunctionArray
from xarray.core import indexing

from slabwise._api.joining import concat, stack
from slabwise._api.view import View
from slabwise._compute.source import Expression
from slabwise._formats.info import ArrayInfo
from slabwise._formats.node import Node
from slabwise._formats.synthetic import Synthetic
from slabwise._handles.handle import Handle
from slabwise._handles.pinned import PinnedArray, changed_since_opened
from slabwise._handles.tracker import ArrayTracker
from slabwise._joins.recipe import Recipe
from slabwise._selection.selection import Selection
from slabwise._stores import durable
from slabwise._stores.source import Source
from slabwise._xarray.array import LazyArray

_JOINS: dict[Any, Any] = {np.concatenate: concat, np.stack: stack}
_MOST_NESTED_JOINS = 3  # a loop that joins its own result would soon be too deep to read
_CASTS = ("NativeEndiannessArray", "BoolTypeArray", "BooleanTypeArray")  # the names differ between xarray's versions


class LoadableView(View, indexing.ImplicitToExplicitIndexingAdapter):
    """A View that xarray's `load` reads, while `data` keeps it lazy. xarray does that only for this base class."""

    def get_duck_array(self) -> NDArray[Any]:
        return self.read()

    async def async_get_duck_array(self) -> NDArray[Any]:
        return self.read()

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Any:
        """Makes xarray's concatenations lazy. It always passes arrays of one dtype, and `axis` as a keyword."""
        if function in _JOINS and len(arguments) == 1 and options.keys() == {"axis"} and options["axis"] is not None:
            parts = arguments[0]
            if all(map(self._joins, parts)):
                # Wrapping each part in a calculation hides its attributes, so the join neither unpacks nor converts it.
                bare = [each._applied(np.asarray, [each], function.__name__) for each in parts]
                joined = _JOINS[function](bare, options["axis"], check=False).lazy[...]
                return LoadableView(joined._tracker, joined._selection)
        return super().__array_function__(function, types, arguments, options)

    def _joins(self, part: Any) -> bool:
        is_alike = isinstance(part, View) and part.dtype == self.dtype and part.size > 0
        return is_alike and _nesting(part._tracker.handle.source) < _MOST_NESTED_JOINS

    def __deepcopy__(self, memo: object) -> LoadableView:
        return self

    def _repr_inline_(self, max_width: int) -> str:
        return "<slabwise.View>"


def _nesting(source: Source) -> int:
    if isinstance(source, Expression):
        return max(_nesting(each.tracker.handle.source) for each in source.calculation.inputs)
    if isinstance(source, Recipe):
        members = source.node.members
        return 1 + max(_nesting(members.member(number).source) for number in range(len(members)))
    return 0


class _Version(Synthetic):
    """A source for the file as it was opened. Versions compare unequal, so that an expression cannot mix two."""

    def __init__(self, stored: PinnedArray) -> None:
        self.stored, self._source = stored, stored.file.source
        self.label, self.is_remote = self._source.label, self._source.is_remote

    def _compared(self) -> object:
        return self._source, self.stored.file.version, self.stored.version

    @property
    def token(self) -> object:
        return self._source.token, self.stored.file.version, self.stored.version

    def part_names(self) -> Iterable[str]:
        return self._source.part_names()

    def draws_on(self, identity: durable.Identity) -> bool:
        return self._source.draws_on(identity)

    def root(self) -> Node:
        return self.stored.file.handle().root()


class _PinnedTracker(ArrayTracker):
    version: tuple[object, ...]  # of the file that holds the array, which may be the target of an external link

    def _check(self, info: ArrayInfo) -> None:
        if info.file.version != self.version:
            raise changed_since_opened(info.file.path)
        super()._check(info)


class _Unwrapped(Variable):
    """Ignores xarray's first attempt to wrap the data in its caching classes, which would hide the View."""

    __slots__ = ()

    @Variable.data.setter  # type: ignore[attr-defined,untyped-decorator]
    def data(self, data: Any) -> None:
        self.__class__ = Variable  # type: ignore[assignment]
        if not isinstance(data, indexing.CopyOnWriteArray | indexing.MemoryCachedArray):
            self.data = data


def with_views(dataset: Dataset) -> Dataset:
    """Give the data variables Views. Text, times, coordinates and padded variables stay as they are."""
    for name in dataset.data_vars:
        variable: Any = dataset.variables[name]
        if variable.ndim and (view := _as_view(variable._data)) is not None:
            variable._data, variable.__class__ = view, _Unwrapped
    return dataset


def _as_view(data: Any) -> View | None:
    """A View for xarray's lazy array, or None. It applies xarray's own decoders to each block."""
    if data.dtype.kind not in "biufc":
        return None
    if isinstance(data, LazyArray):
        return _stored(data.stored) if data.shape == data.stored.shape else None
    if isinstance(data, indexing.LazilyIndexedArray):
        is_whole = all(isinstance(part, slice) and part == slice(None) for part in data.key.tuple)
        return _as_view(data.array) if is_whole else None
    if not isinstance(data, _ElementwiseFunctionArray) and type(data).__name__ not in _CASTS:
        return None
    if (view := _as_view(data.array)) is None:
        return None
    if isinstance(data, _ElementwiseFunctionArray):
        return view._applied(data.func, [view], "decoding")
    return view.astype(data.dtype)


def _stored(stored: PinnedArray) -> View:
    tracker = _PinnedTracker.open(Handle(_Version(stored)), stored.name)
    assert isinstance(tracker, _PinnedTracker)
    tracker.version = stored.version
    tracker._check(tracker.current().info)
    return LoadableView(tracker, Selection.everything(stored.shape))

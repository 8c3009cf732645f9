"""A variable's values, read when xarray indexes them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core.indexing import ExplicitIndexer, VectorizedIndexer

from slabwise._arrays.read import allocate
from slabwise._base.shapes import Shape
from slabwise._formats.dtypes import VARIABLE_TEXT, text_of
from slabwise._formats.hdf5.file import decode
from slabwise._handles.pinned import PinnedArray
from slabwise._selection.keys import numpy_selection, outer_selection
from slabwise._selection.parts import check_indices


def holds_text(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "O" and text_of(dtype) is not None


class LazyArray(BackendArray):
    """Along an unlimited dimension `shape` may exceed the stored one, and `fill` stands for what is missing."""

    def __init__(self, stored: PinnedArray, shape: Shape, fill: Any) -> None:
        self.stored, self._fill = stored, fill
        self.shape, self.dtype = shape, stored.dtype
        if holds_text(self.dtype):
            self.dtype = VARIABLE_TEXT
        elif self.dtype.names and not self.dtype.isnative:  # xarray swaps only the bytes of plain numbers
            self.dtype = self.dtype.newbyteorder("=")

    def __getitem__(self, key: ExplicitIndexer) -> NDArray[Any]:
        if isinstance(key, VectorizedIndexer) and any(isinstance(part, np.ndarray) for part in key.tuple):
            values = self._points(self._as_arrays(key.tuple))
        else:
            values = self._outer(key.tuple)
        if not holds_text(self.dtype):
            return values.astype(self.dtype, copy=False)
        strings = np.empty(values.shape, self.dtype)
        strings.reshape(-1)[:] = [decode(item) if isinstance(item, bytes) else item for item in values.flat]
        return strings

    def _outer(self, key: tuple[Any, ...]) -> NDArray[Any]:
        stored = self.stored
        selection = outer_selection(key, self.shape, stored.label)
        if self.shape == stored.shape:
            return stored.read(selection)
        picks = [self._indices(part, axis).reshape(-1) for axis, part in enumerate(key)]
        places = [np.flatnonzero(pick < length) for pick, length in zip(picks, stored.shape, strict=True)]
        inner = tuple(
            part if isinstance(part, slice) and size == length else pick[place]
            for part, size, length, pick, place in zip(key, self.shape, stored.shape, picks, places, strict=True)
        )
        result = self._filled(tuple(map(len, picks)))
        result[np.ix_(*places)] = stored.read(outer_selection(inner, stored.shape, stored.label))
        return result.reshape(selection.shape)

    def _points(self, key: list[NDArray[Any]]) -> NDArray[Any]:
        stored, shape = self.stored, np.broadcast_shapes(*(part.shape for part in key))
        if self.shape == stored.shape:
            values = stored.read(numpy_selection(tuple(map(_unbroadcast, key)), self.shape, stored.label))
            return values if values.shape == shape else np.broadcast_to(values, shape).copy()
        picks = np.broadcast_arrays(*(self._indices(part, axis) for axis, part in enumerate(key)))
        held = np.logical_and.reduce([pick < length for pick, length in zip(picks, stored.shape, strict=True)])
        result = self._filled(shape)
        result[held] = stored.read(numpy_selection(tuple(pick[held] for pick in picks), stored.shape, stored.label))
        return result

    def _as_arrays(self, key: tuple[Any, ...]) -> list[NDArray[Any]]:
        """A vectorised key with its slices as index arrays. xarray puts the axes of slices last in the result."""
        sliced = [axis for axis, part in enumerate(key) if isinstance(part, slice)]
        grid = dict(zip(sliced, np.ix_(*(self._indices(key[axis], axis) for axis in sliced)), strict=True))
        return [grid[axis] if axis in grid else part[(..., *[None] * len(sliced))] for axis, part in enumerate(key)]

    def _indices(self, part: Any, axis: int) -> NDArray[Any]:
        size = self.shape[axis]
        if isinstance(part, slice):
            return np.arange(*part.indices(size))
        indices = np.asarray(part)
        if indices.size:
            check_indices(indices, axis, size, self.stored.label)
        return np.where(indices < 0, indices + size, indices)

    def _filled(self, shape: Shape) -> NDArray[Any]:
        result = allocate(shape, self.stored.dtype, self.stored.label)
        result.fill(self._fill)
        return result


def _unbroadcast(indices: NDArray[Any]) -> NDArray[Any]:
    """xarray broadcasts its index arrays. Undoing that lets the engine plan by axes instead of by elements."""
    for axis in range(indices.ndim):
        first = indices[(*[slice(None)] * axis, slice(1))]
        if indices.shape[axis] > 1 and (indices == first).all():
            indices = first
    return indices

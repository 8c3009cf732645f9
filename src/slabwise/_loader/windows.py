"""Samples that are cut from one array."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._api.dataset import Dataset
from slabwise._api.view import View
from slabwise._base.config import whole_number
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.foreign import is_masked
from slabwise._base.shapes import Shape
from slabwise._devices.array import asarray
from slabwise._selection.indexers import Column
from slabwise._selection.parts import check_index


def as_data(source: Any) -> View | NDArray[Any] | None:
    """A source as a View or a NumPy array, or None. A tensor shares its memory, unless it is on a GPU."""
    if isinstance(source, Dataset):
        return source.lazy[...]
    if isinstance(source, View) or type(source) is np.ndarray:
        return source
    if isinstance(source, np.ndarray):
        if is_masked(source):
            raise BadValueError("A batch has no mask. Fill the masked values first, with .filled().")
        return np.asarray(source)
    return asarray(source).numpy() if hasattr(source, "__dlpack__") else None


class Windows:
    """Samples that are cut from one array, as `slabwise.windows` returns them.

    `len` counts the windows, and an integer index gives one of them as a View or a NumPy array.
    """

    def __init__(self, data: View | NDArray[Any], sides: Shape, strides: Shape, *, are_rows: bool = False) -> None:
        """With `are_rows`, each window is one row, and its first axis is dropped."""
        self._data, self._sides, self._strides, self._are_rows = data, sides, strides, are_rows
        across = zip(data.shape, sides, strides, strict=False)
        self._grid = tuple((size - side) // stride + 1 for size, side, stride in across)

    @property
    def shape(self) -> Shape:
        """The number of windows, followed by the shape of one window."""
        return (len(self), *self._sides[self._are_rows :], *self._data.shape[len(self._sides) :])

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._data.dtype

    def __len__(self) -> int:
        return math.prod(self._grid)

    def __getitem__(self, index: int) -> View | NDArray[Any]:
        try:
            index = operator.index(index)
        except TypeError:
            raise BadTypeError(f"Windows are indexed by one integer, not by {index!r:.60}.") from None
        check_index(index, 0, len(self), "The windows")
        corner = self._corners(np.array([index % len(self)]))[0].tolist()
        key: Any = (*(slice(at, at + side) for at, side in zip(corner, self._sides, strict=False)), ...)
        return self._data[(index, ...) if self._are_rows else key]

    def __iter__(self) -> Iterator[View | NDArray[Any]]:
        return map(self.__getitem__, range(len(self)))

    def _corners(self, indices: Column) -> Column:
        """The corner of each of these windows, with a column for each axis of the data."""
        corners = np.zeros((len(indices), self._data.ndim), np.int64)
        for axis in range(len(self._grid) - 1, 0, -1):
            indices, corners[:, axis] = np.divmod(indices, self._grid[axis])
            corners[:, axis] *= self._strides[axis]
        corners[:, 0] = indices * self._strides[0]
        return corners

    def __repr__(self) -> str:
        return f"<slabwise windows: {len(self):,} of shape {self.shape[1:]}, {self.dtype}>"


def windows(data: Any, shape: int | Shape, stride: int | Shape | None = None) -> Windows:
    """Cut an array into windows or tiles, as samples for a Loader. Only whole windows count.

    Args:
        data: A Dataset, a View, a NumPy array or a tensor.
        shape: A number of rows, or a tuple with the sides of a tile along the first axes. Tiles come in C order.
        stride: The distance from one window to the next, as one number or as one for each of those axes. The default is
            `shape`, so that windows do not overlap.

    Raises:
        ValueError: A window is larger than the data or has more axes, or `stride` does not match `shape`.
        TypeError: `data` is not an array.
    """
    if (source := as_data(data)) is None:
        raise BadTypeError(f"windows() cuts a Dataset, a View or an array, not a {type(data).__name__}.")
    sides = _whole_numbers(shape, "shape", 1)
    strides = sides if stride is None else _whole_numbers(stride, "stride", len(sides))
    if not 0 < len(sides) <= source.ndim:
        raise BadValueError(f"The windows' shape {sides} does not suit data of shape {source.shape}.")
    if len(strides) != len(sides):
        raise BadValueError(f"The windows' stride {strides} needs one number for each of their shape {sides}.")
    if any(side > size for side, size in zip(sides, source.shape, strict=False)):
        raise BadValueError(f"The windows' shape {sides} is larger than the data, of shape {source.shape}.")
    return Windows(source, sides, tuple(map(min, strides, source.shape)))


def _whole_numbers(given: Any, name: str, count: int) -> Shape:
    listed = given if np.iterable(given) else [given] * count
    return tuple(whole_number(each, f"The windows' {name}", least=1) for each in listed)

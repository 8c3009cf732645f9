"""What the page shows of an array: at most two of its axes, with each other one fixed or projected."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._api.view import View
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.progress import progress
from slabwise._compute.operands import InFile
from slabwise._selection.selection import Selection
from slabwise._selection.text import parse_index
from slabwise._viewer.lazy import lazy_view
from slabwise._viewer.limits import MAX_BIN_ELEMENTS, MAX_CELLS, MAX_SCANNED_ELEMENTS, check_limit
from slabwise._viewer.quantities import Quantity, as_real, is_drawable
from slabwise._viewer.text import as_text
from slabwise._viewer.variables import Variable

_PROJECTIONS = ("max", "mean", "sum")
_ALL = slice(None)


@dataclass(frozen=True)
class Plane:
    """One plane, or a run of them along a third axis. The axes that are not kept are projected, if longer than 1."""

    variable: Variable
    is_stored: bool
    key: tuple[slice, ...]
    values: View  # the array at that key, with all of its axes
    kept: tuple[int | None, int | None, int | None]  # the axes along which the frames, rows and columns run
    projection: str
    is_summed: bool = False  # its values are sums or means, and so no longer dates or names

    @classmethod
    def parse(
        cls,
        variable: Variable,
        index: str,
        kept: tuple[int | None, int | None, int | None],
        projection: str,
        *,
        stored: bool,
    ) -> Plane:
        whole, parts, name = variable.values(stored=stored), parse_index(index), variable.name
        if not all(isinstance(part, int | slice) for part in parts):
            raise BadValueError(f"The viewer takes integers and slices as an index, not {index!r}.")
        if len(parts) > whole.ndim or any(
            isinstance(part, int) and not -size <= part < size for part, size in zip(parts, whole.shape, strict=False)
        ):
            Selection.everything(whole.shape).select(parts, name)  # raises, and says which part is at fault
        key = tuple(part if isinstance(part, slice) else slice(part, part + 1 or None) for part in parts)  # type: ignore[operator]
        values = whole[(*key, ...)]
        shown = [axis for axis in kept if axis is not None]
        if len(set(shown)) < len(shown) or not all(axis < values.ndim for axis in shown):
            raise BadValueError(f"{shown} are not different axes of {name}.")
        _check_projection(projection)
        if not values.size:
            raise BadValueError(f"This slice of {name} is empty.")
        check_limit(values.size, MAX_SCANNED_ELEMENTS, "elements read")
        return cls(variable, stored, key + (_ALL,) * (values.ndim - len(key)), values, kept, projection)

    def of_region(self, sides: tuple[int, ...], reduction: str) -> Plane:
        """Reduces these axes of the picture as it is shown, so after the other axes have been projected."""
        _check_projection(reduction)
        values, name = self.values, self.projection
        axes = tuple(axis for axis, size in enumerate(values.shape) if size > 1 and axis not in (*self.kept, *sides))
        pixels = values
        if axes:

            def take(key: Any) -> NDArray[Any]:
                part: Any = tuple(_ALL if axis in axes else each for axis, each in enumerate(key))
                return np.expand_dims(_projected(values[part], name, axes), axes)

            shape, chunk = (
                tuple(1 if axis in axes else size for axis, size in enumerate(sizes))
                for sizes in (values.shape, InFile(values._tracker.current(), values._selection).sides)
            )
            dtype = _projected(values[(slice(1),) * values.ndim], name, axes).dtype
            pixels = lazy_view(self.variable.name, shape, dtype, take, chunk)
        pixels = abs(pixels) if pixels.dtype.kind == "c" else pixels
        return replace(self, values=pixels, projection=reduction, is_summed=bool(axes) and name != "max")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(1 if axis is None else self.values.shape[axis] for axis in self.kept)

    def indices(self, axis: int) -> range:
        """The indices that it takes along one axis of the array."""
        return range(self.variable.shape[axis])[self.key[axis]]

    @property
    def is_projected(self) -> bool:
        return math.prod(self.shape) < self.values.size

    @property
    def quantity(self) -> Quantity:
        """A sum of dates or a mean of names is only a number."""
        quantity = self.variable.quantity(stored=self.is_stored)
        is_number = self.is_summed or (self.is_projected and self.projection != "max")
        return Quantity(quantity.label) if is_number else quantity

    def field_quantity(self, name: str) -> Quantity:
        return Quantity() if self.is_stored else Quantity.of(self.values.dtype[name])

    def read(self, *where: slice, scratch: NDArray[np.uint8] | None = None) -> NDArray[Any]:
        """Frames, rows and columns, or the given part of each. The result may lie in `scratch`."""
        parts, ndim = dict(zip(self.kept, where, strict=False)), self.values.ndim
        key: Any = (*(parts.get(axis, _ALL) for axis in range(ndim)), ...)
        part = self.values[key]
        shown = sorted(axis for axis in self.kept if axis is not None)
        if self.is_projected:
            values = _projected(part, self.projection, tuple(axis for axis in range(ndim) if axis not in shown))
        else:
            is_reusing = scratch is not None and part.dtype.kind in "iuf"
            values = part.read(out=np.ndarray(part.shape, part.dtype, scratch) if is_reusing else None)
            if report := progress.get():
                report(part.nbytes)
        values = values.reshape([part.shape[axis] for axis in shown])
        ordered = values.transpose([shown.index(axis) for axis in self.kept if axis is not None])
        return ordered[tuple(None if axis is None else _ALL for axis in self.kept)]

    def check_drawable(self) -> None:
        if not is_drawable(self.values.dtype):
            raise BadTypeError(f"Values of {self.values.dtype} cannot be drawn. Use the table.")

    def extreme(self, *, is_least: bool) -> list[int]:
        """The row and column of the element that a pixel shows, if that covers all of this plane."""
        self.check_drawable()
        check_limit(math.prod(self.shape), MAX_BIN_ELEMENTS, "elements in each pixel")
        values = as_real(self.read()[0])
        extreme = (np.fmin if is_least else np.fmax).reduce(values, None)
        return [int(each) for each in np.unravel_index((values == extreme).argmax(), values.shape)]

    def cells(self, characters: int) -> dict[str, Any]:
        """Exact values, as text. Along one axis, the fields of records are the columns."""
        check_limit(math.prod(self.shape), MAX_CELLS, "cells")
        values = self.read()[0]
        fields = values.dtype.names if self.kept[2] is None else None
        if fields:
            columns = [self.field_quantity(name).spelled(values[name][:, 0]) for name in fields]
        else:
            items, width = self.quantity.spelled(values.reshape(-1)), values.shape[1]
            columns = [items[column::width] for column in range(width)]
        rows = [[as_text(item, characters) for item in row] for row in zip(*columns, strict=True)]
        return {"rows": rows, "fields": fields} if fields else {"rows": rows}


def _check_projection(name: str) -> None:
    if name not in _PROJECTIONS:
        raise BadValueError(f"A projection is one of {_PROJECTIONS}, not {name!r}.")


def wider_dtype(dtype: np.dtype[Any], projection: str) -> str | None:
    """A wider dtype for a sum or a mean that could overflow the default one, or None."""
    if projection == "max":
        return None
    if dtype.kind in "iu" and dtype.itemsize == 8:
        return "float64"
    return "float32" if dtype.kind == "f" and dtype.itemsize < 4 else None


def _projected(part: View, name: str, axes: tuple[int, ...]) -> NDArray[Any]:
    """NaN is skipped, but where there is nothing else the result is NaN, also for a sum."""
    if name == "max":
        return np.asarray((abs(part) if part.dtype.kind == "c" else part).max(axes, skipna=True))
    values = np.asarray(getattr(part, name)(axes, wider_dtype(part.dtype, name), skipna=True))
    if name == "sum" and part.dtype.kind in "fc" and not values.all():
        values[np.isnan(part.mean(axes, skipna=True))] = np.nan  # which a sparse matrix finds without its zeros
    return values

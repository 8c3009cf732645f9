"""Checks that the parts of a joined array are compatible, one part at a time, and finds their common encoding."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np

from slabwise import _native
from slabwise._base.cached import cached_property
from slabwise._base.errors import BadValueError
from slabwise._conventions.comparison import agree_on, common, compare
from slabwise._conventions.encoding import TERMS, UNITS, Encoding
from slabwise._conventions.likeness import likeness_of
from slabwise._conventions.nodes import is_time
from slabwise._conventions.packing import PACKING, default_fill
from slabwise._conventions.units import Units
from slabwise._conventions.variables import Variable


class Checks(Enum):
    ALL = "all"
    NOT_COORDINATES = "not coordinates"  # the caller compares those, once for all its arrays
    NONE = "none"


class Agreement:
    """`along` is the axis along which the parts follow each other, or None if they are stacked."""

    def __init__(self, first: Variable, along: int | None, checks: Checks, *, is_for_xarray: bool = False) -> None:
        self._first, self._along, self._checks, self._is_for_xarray = first, along, checks, is_for_xarray
        self._shared_axes = [] if checks is Checks.NONE else _shared_axes(first, along)
        self.axes = self._shared_axes if checks is Checks.ALL else []  # whose coordinates have to agree
        self._models: dict[Hashable, Variable] = {}  # later parts that state what the first omits, to compare with
        self._encodings = [self.encoding_for(first).without_axes()]
        self._unshared: set[str] = set()

    def likeness(self, layout: _native.Layout) -> _native.Likeness | None:
        return likeness_of(self._first, layout, self.axes)

    def add(self, part: Variable, *, has_same_coordinates: bool = False) -> None:
        first, encoding = self._first, self.encoding_for(part)
        are_known = has_same_coordinates and part.dims == first.dims
        # The caller compares coordinates by name, so axes that are named differently are compared here.
        axes = self.axes or [axis for axis in self._shared_axes if _name_of(part, axis) != _name_of(first, axis)]
        for model in () if self._checks is Checks.NONE else (first, *self._models.values()):
            if conflict := self._conflict(model, part, encoding, [] if are_known else axes):
                way_out = " To join them all the same, pass check=False." * (self._checks is Checks.ALL)
                raise BadValueError(conflict + way_out)
        if (stated := self._stated(part, are_known)) - self._stated_by_first:
            self._models.setdefault(stated, part)
        ours, theirs = first.encoding.attrs, encoding.attrs
        self._unshared |= {
            name
            for name in ours.keys() - {*PACKING, *UNITS}
            if name not in theirs or not agree_on(name, first.encoding, encoding)
        }
        if encoding.packing is not self._encodings[-1].packing or encoding.units is not self._encodings[-1].units:
            self._encodings.append(encoding.without_axes())

    def encoding_for(self, part: Variable) -> Encoding:
        """Different variables are stacked as the channels of one array, and each keeps its own units."""
        encoding = part.encoding.as_xarray_masks() if self._is_for_xarray else part.encoding
        if self._along is not None or part.name == self._first.name:
            return encoding
        is_other = encoding.units.quantity != self._first.encoding.units.quantity
        return encoding.without(TERMS).with_units(Units() if is_other else encoding.units)

    @cached_property
    def _stated_by_first(self) -> frozenset[Hashable]:
        return self._stated(self._first, False)

    def _stated(self, part: Variable, skips_coordinates: bool) -> frozenset[Hashable]:
        coordinates = () if skips_coordinates or not self.axes else part.encoding.coordinates(set(self.axes))
        names = self.encoding_for(part).attrs.keys() - set(PACKING)
        return frozenset([*names, *filter(None, part.dims), *((each.name, each.axes) for each in coordinates)])

    def _conflict(self, model: Variable, part: Variable, encoding: Encoding, axes: list[int]) -> str | None:
        """Why the part cannot join `model`, or None. Axes that are sliced or transposed differently are skipped."""
        ours, theirs = _spans(model), _spans(part)
        alike = [axis for axis in axes if ours[axis] == theirs[axis]] if _order(model) == _order(part) else None
        return compare(self.encoding_for(model), encoding, axes=alike).conflict

    def common(self, dtype: np.dtype[Any], *, is_cast: bool) -> Encoding | None:
        """The encoding to convert all parts into, or None if a cast to `dtype` is enough."""
        if len({each.start for each in self._encodings}) > 1:
            dated = [each.dated() for each in self._encodings]
            are_dates = all(each.units.is_date for each in dated) and not self._is_for_xarray
            self._encodings = dated if are_dates else [replace(each, start="") for each in self._encodings]
        encodings, units = self._encodings, {each.units for each in self._encodings}
        if self._checks is Checks.NONE and len({each.quantity for each in units}) > 1:
            self._encodings = encodings = [each.with_units(Units()) for each in encodings]
        elif len(units - {Units()}) > 1:
            for each in encodings:
                if not each.units.text:
                    raise BadValueError(f"{each.label} has no units, while those of the other parts differ.")
        first, packings = encodings[0], [each.packing for each in encodings]
        if self._checks is Checks.NONE and (faulty := [each for each in encodings if each.packing.fault]):
            self._encodings = [replace(first, packing=replace(first.packing, fault=faulty[0].packing.fault))]
            return None
        if len({each.units for each in encodings} - {Units()}) < 2 and all(map(first.packing.is_same, packings)):
            has_other_gaps = len({each.unwritten.item() for each in packings if each.unwritten is not None}) > 1
            if not is_cast or not (has_other_gaps or any(each.raw != each.stored for each in packings)):
                return None
            if first.packing.is_plain and (fill := default_fill(dtype)) is not None:
                return self._shared(first.with_packing(dtype, {} if dtype.kind == "f" else {"_FillValue": fill}))
        for each in encodings:
            each.packing.check(each.label)
        return self._shared(common(encodings, is_for_xarray=self._is_for_xarray))

    def as_stored(self, dtype: np.dtype[Any]) -> Encoding:
        """The joined array's encoding, where `common` found that the parts need no conversion."""
        first, unwritten = self._encodings[0], {repr(each.packing.unwritten) for each in self._encodings}
        packing = first.packing if len(unwritten) == 1 or dtype.kind == "f" else replace(first.packing, unwritten=None)
        if dtype == packing.stored or packing.fault:
            return self._shared(replace(first, packing=packing))
        cast = first.with_packing(dtype, packing.attrs_as(dtype))
        is_netcdf = packing.unwritten is not None and packing.raw.kind == "f"
        return self._shared(replace(cast, packing=cast.packing.of(dtype, cast.attrs, is_netcdf=is_netcdf)))

    def _shared(self, encoding: Encoding) -> Encoding:
        shared = encoding.without(self._unshared)
        return shared if all(each.units.text for each in self._encodings) else shared.with_units(Units())


def _shared_axes(first: Variable, along: int | None) -> list[int]:
    """The axes whose coordinates must agree. In a stack, those of time and of length 1 may differ."""
    own = {along}
    if along is None:
        own |= {axes[0] for each, axes, is_index in first.labels if is_index and is_time(each.name, each.encoding)}
        own |= {axis for axis, length in enumerate(first.shape) if length == 1}
    return [axis for axis in range(len(first.shape)) if axis not in own]


def _name_of(part: Variable, axis: int) -> str | None:
    """The axis's dimension name, or in NeXus the name of its coordinate array."""
    return part.dims[axis] or next((each.name for each, axes, _ in part.labels if axes == (axis,)), None)


def _order(part: Variable) -> list[int]:
    axes = [axis for axis in part.selection.axes if axis is not None]
    return [] if axes == sorted(axes) else axes


def _spans(part: Variable) -> list[Hashable]:
    """For each axis: the stored axis that it comes from, counted from the end, and the range selected there."""
    ranges = part.selection.ranges
    return [None if axis is None else (axis - len(ranges), ranges[axis]) for axis in part.selection.axes]

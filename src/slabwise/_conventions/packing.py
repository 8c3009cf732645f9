"""CF's packing: the scale and offset that lead to physical values, and which numbers are missing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base import casting
from slabwise._base.cached import cached_property
from slabwise._base.errors import BadTypeError, BadValueError, Error, MisfitError
from slabwise._conventions.attributes import as_numbers, as_text

SCALING, MARKS, LIMITS = ("scale_factor", "add_offset"), ("_FillValue", "missing_value"), ("valid_min", "valid_max")
PACKING = (*SCALING, *MARKS, "_Unsigned", "valid_range", *LIMITS)
# What netCDF's library stores where nothing was written. Bytes have too few values to spare one.
_DEFAULT_FILLS = {"i2": 1 - 2**15, "i4": 1 - 2**31, "i8": 2 - 2**63, "u2": 2**16 - 1, "u4": 2**32 - 1, "u8": 2**64 - 2}
_DEFAULT_FILLS |= {"f4": 15 * 2**119, "f8": 15 * 2**119}


def default_fill(dtype: np.dtype[Any]) -> Any:
    number = None if dtype.metadata else _DEFAULT_FILLS.get(dtype.str[1:])
    return None if number is None else dtype.type(number)


@dataclass(frozen=True, eq=False)
class Packing:
    stored: np.dtype[Any]
    raw: np.dtype[Any]  # with the sign that `_Unsigned` gives it
    attrs: Mapping[str, Any] = field(default_factory=dict)  # the attributes that it was parsed from
    scale: Any = None
    offset: Any = None
    marks: tuple[Any, ...] = ()  # the numbers that mean missing data, other than NaN
    low: Any = None  # of the valid numbers
    high: Any = None
    unwritten: Any = None  # netCDF's default fill value, where that applies
    fault: Error | None = None  # for invalid attributes; raised only when physical values are needed

    @classmethod
    def of(cls, dtype: np.dtype[Any], attrs: Mapping[str, Any], *, is_netcdf: bool = False) -> Packing:
        stored = raw = dtype if dtype.isnative else dtype.newbyteorder("=")
        attrs = {name: attrs[name] for name in PACKING if attrs.get(name) is not None}
        if {"true": "i", "false": "u"}.get(as_text(attrs.get("_Unsigned")).lower()) == stored.kind:
            raw = np.dtype(f"{'u' if stored.kind == 'i' else 'i'}{stored.itemsize}")
        unwritten = default_fill(stored) if is_netcdf and "_FillValue" not in attrs else None
        plain = cls(stored, raw, attrs, unwritten=unwritten)
        if not attrs:
            return plain
        try:
            scale, offset = (_factor(attrs, name, stored) for name in SCALING)
        except Error as error:
            return replace(plain, fault=error)
        if stored.kind not in "iufc":
            return plain
        numbers = [number for name in MARKS for number in as_numbers(attrs.get(name)) if not np.isnan(number)]
        scaled = replace(plain, scale=scale, offset=offset, marks=tuple(map(plain._as_raw, numbers)))
        low, high = scaled._limits()
        return replace(scaled, low=low, high=high)

    def _as_raw(self, number: Any) -> Any:
        """An attribute's number, comparable with raw values: with `_Unsigned` applied, and a wide float narrowed."""
        with np.errstate(all="ignore"):
            if self.raw != self.stored:
                return np.asarray(number.real).astype(np.int64 if number.real < 0 else np.uint64).astype(self.raw)[()]
            is_narrowed = self.raw.kind == number.dtype.kind == "f" and np.isfinite(self.raw.type(number))
            return self.raw.type(number) if is_narrowed else number

    @property
    def _raw_unwritten(self) -> Any:
        return None if self.unwritten is None else self.unwritten.view(self.raw)

    def _limits(self) -> list[Any]:
        limits = as_numbers(self.attrs.get("valid_range"))
        if len(limits) != 2:
            limits = [next(iter(as_numbers(self.attrs.get(name))), None) for name in LIMITS]
        limits = [None if each is None or np.iscomplexobj(each) or np.isnan(each) else each for each in limits]
        given = [each for each in limits if each is not None]
        if self.raw.kind == "c" or not given:
            return [None, None]
        low, high = (None if each is None else self._as_raw(each) for each in limits)
        if self.is_scaled and self.raw.kind in "iu" and all(each.dtype.kind == "f" for each in given):
            # Contrary to CF, archives such as NCEP's give physical limits. If ambiguous, take the wider range.
            packed, room = [None if each is None else np.rint(self._steps(each)) for each in limits], np.iinfo(self.raw)
            if all(each is None or room.min - 1 <= each <= room.max + 1 for each in packed):
                least, most = packed[:: -1 if (self.scale or 1) < 0 else 1]
                if not all(each % 1 == 0 and room.min <= each <= room.max for each in given):
                    return [least, most]
                pairs = (min, low, least), (max, high, most)
                return [None if one is None or other is None else wider(one, other) for wider, one, other in pairs]
        if self.raw.kind == "u" and high is not None and high < 0:  # a signed attribute that could not hold it
            high = None
        return [None, None] if low is not None and high is not None and low > high else [low, high]

    @property
    def is_scaled(self) -> bool:
        return bool((self.scale is not None and self.scale != 1) or self.offset)

    @property
    def is_masked(self) -> bool:
        return bool(self.marks) or self.low is not None or self.high is not None

    @property
    def is_plain(self) -> bool:
        """Whether no attribute changes what its numbers are."""
        return not (self.is_scaled or self.is_masked or self.raw != self.stored or self.fault)

    def is_same(self, other: Packing) -> bool:
        """Whether a number means the same in both, once it has been cast."""
        return self._key == other._key

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        scaling = repr(self.attrs) if self.fault else (1 if self.scale is None else self.scale.item(), self.offset or 0)
        limits = [None if each is None else each.item() for each in (self.low, self.high)]
        return scaling, {mark.item() for mark in self.marks}, limits, self.raw.str * (self.raw != self.stored)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the physical values, as xarray chooses it."""
        raw, scale, offset = self.raw, self.scale, self.offset
        # float64 would round such integers, which are often times or ids.
        is_masked = self.is_masked or (self.unwritten is not None and raw.itemsize < 8)
        if raw.kind == "f" and not self.marks and any(name in self.attrs for name in MARKS):
            return raw  # xarray does not widen floats whose fill value is NaN
        if scale is None and offset is None:
            return raw if not is_masked or raw.kind in "fc" else np.dtype("f4" if raw.itemsize <= 2 else "f8")
        if offset is None:  # xarray takes the scale's type even where that is an integer that cannot hold the result
            holds = scale.dtype.kind == "f" or (
                not is_masked and scale.dtype == np.int64 and np.can_cast(raw, np.int32)
            )
            return scale.dtype if holds else np.dtype("f8")
        are_single = scale is not None and scale.dtype == offset.dtype == np.float32
        return np.dtype("f4" if are_single and not (raw.kind in "iu" and raw.itemsize == 4) else "f8")

    def check(self, label: str) -> None:
        if self.fault is not None:
            raise type(self.fault)(f"{label} {self.fault}")

    def as_raw(self, block: NDArray[Any]) -> NDArray[Any]:
        return block.astype(self.stored, copy=False).view(self.raw)

    def missing(self, raw: NDArray[Any]) -> NDArray[np.bool_] | None:
        """A mask of the missing values, or None if there are none."""
        tests = [(np.equal, mark) for mark in (*self.marks, self._raw_unwritten)]
        found = None
        for test, number in (*tests, (np.less, self.low), (np.greater, self.high)):
            if number is not None and (hits := test(raw, number)).any():
                found = hits if found is None else found | hits
        return found

    def unpack(self, block: NDArray[Any], label: str) -> NDArray[Any]:
        """Stored numbers as physical values. It may overwrite the block."""
        raw = self.as_raw(block)
        with np.errstate(all="ignore"):
            # xarray compares only after the cast, and so misses a mark that the cast has rounded.
            missing, values = self.missing(raw), raw.astype(self.dtype, copy=False)
            if missing is not None:
                if values.dtype.kind in "iu":
                    raise BadValueError(
                        f"{label} has elements that were never written, which {values.dtype} cannot show as NaN. Read "
                        f"the stored values, where they are {self.unwritten}, or give the array a _FillValue."
                    )
                np.copyto(values, np.nan, where=missing)
            if self.scale is not None:
                np.multiply(values, self.scale, out=values)
            if self.offset is not None:
                np.add(values, self.offset, out=values)
        return values

    def _steps(self, values: Any) -> Any:
        with np.errstate(all="ignore"):
            return (np.asarray(values, "f8") - float(self.offset or 0)) / float(1 if self.scale is None else self.scale)

    def pack(
        self, values: NDArray[Any], missing: NDArray[np.bool_] | None, label: str, *, may_round: bool = False
    ) -> NDArray[Any]:
        """Physical values as stored numbers. Raises for a value that would not survive the round trip."""
        raw, present = np.empty(values.shape, self.raw), ... if missing is None else ~missing
        numbers = given = values[present]
        if self.is_scaled:
            numbers = self._steps(given)
        if self.raw.kind in "iu" and numbers.dtype.kind == "f" and (self.is_scaled or may_round):
            whole, room = np.rint(numbers), np.iinfo(self.raw)
            eps = max(np.finfo(each).eps for each in (values.dtype, self.dtype, numbers.dtype) if each.kind == "f")
            noise = 2 * eps * np.maximum(abs(given), abs(self.offset or 0)) / abs(self.scale or 1)
            self._refuse(~((whole >= room.min) & (whole <= room.max)), given, label, "is outside its packed range")
            if not may_round:
                way_out = f"Pass dtype='{self.stored}' to append() to round it"
                self._refuse(abs(whole - numbers) > noise, given, label, "falls between two packed values", way_out)
            numbers = whole
        cast = np.empty(numbers.shape, self.raw)
        casting.cast_into(cast, numbers, label, exact=True)
        self._refuse(self.missing(cast), given, label, "would be taken for a missing one")
        raw[present] = cast
        if missing is not None:
            raw[missing] = self._mark(label)
        return raw.view(self.stored)

    def _refuse(self, unfit: Any, values: NDArray[Any], label: str, why: str, way_out: str = "") -> None:
        if unfit is not None and np.any(unfit):
            way_out = f"{way_out}, or save" if way_out else "Save"
            raise MisfitError(
                f"{label}: the value {values[unfit].flat[0]} {why}. {way_out} the array's `.unpacked` values instead."
            )

    def _mark(self, label: str) -> Any:
        with np.errstate(all="ignore"):
            marks = [mark for mark in self.marks if np.asarray(mark.real).astype(self.raw) == mark]
        if not marks and self.raw.kind not in "fc":
            raise MisfitError(f"{label} holds {self.stored} and has no _FillValue, so it cannot take missing values.")
        return marks[0] if marks else np.nan

    def attrs_as(self, dtype: np.dtype[Any]) -> dict[str, Any]:
        """The packing attributes after a cast to `dtype`. Fill values that it cannot hold are dropped."""
        if dtype.kind not in "iuf" or self.raw.kind not in "iuf" or self.fault:
            return dict(self.attrs)

        def cast(numbers: list[Any]) -> NDArray[Any]:
            given = np.array([each.real for each in numbers if each is not None])
            with np.errstate(all="ignore"):
                result = given.astype(dtype)
            return result if dtype.kind == "f" else result[result == given]

        marks = cast([*dict.fromkeys(self.marks), self._raw_unwritten if self.raw.kind != "f" else None])
        limits = {name: cast([number]) for name, number in zip(LIMITS, (self.low, self.high), strict=True)}
        numbers = {"_FillValue": marks[:1], "missing_value": marks[1:]} | limits
        kept = {name: self.attrs[name] for name in SCALING if name in self.attrs}
        return kept | {name: each[0] if len(each) == 1 else each for name, each in numbers.items() if len(each)}


def _factor(attrs: Mapping[str, Any], name: str, stored: np.dtype[Any]) -> Any:
    if (value := attrs.get(name)) is None:
        return None
    if stored.kind not in "iuf":
        raise BadTypeError(f"has a scale_factor or an add_offset, but holds {stored}, not real numbers.")
    if len(numbers := as_numbers(value)) != 1 or np.size(value) != 1 or np.iscomplexobj(value) or np.isnan(numbers[0]):
        raise BadValueError(f"has a {name} that is not one real number: {value!r:.60}.")
    return numbers[0]

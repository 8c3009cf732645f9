"""What an array's numbers stand for: an amount in some unit, a date, or a name."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, field
from typing import Any

import cftime
import numpy as np
from numpy.typing import NDArray

from slabwise._conventions.attributes import as_numbers, as_text
from slabwise._conventions.encoding import Encoding
from slabwise._conventions.units import Units, parse_units
from slabwise._formats.dtypes import enum_members

_EPOCH = "since 1970-01-01"


def is_drawable(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufcmM" or np.can_cast(dtype, np.float32)  # the latter for bfloat16 and its like


def as_real(values: NDArray[Any]) -> NDArray[Any]:
    """Convert to a type that JavaScript has, copying only if needed. Dates are milliseconds since 1970."""
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind == "c":
        return as_real(np.abs(values))
    if kind == "M":
        # The coarsest unit that loses nothing, since a distant date would overflow in a finer one.
        unit: Any = next((u for u in ("D", "h", "m", "s", "ms") if np.can_cast(values.dtype, f"M8[{u}]")), "us")
        ticks = as_real(values.astype(f"M8[{unit}]").view(f"m8[{unit}]"))
        return as_real(ticks * (np.timedelta64(1, unit) / np.timedelta64(1, "us")) / 1000)
    if kind == "m":
        return np.where(np.isnat(values), np.nan, values.astype(np.float64))
    if kind in "biu" and size <= 4:
        return values.astype(f"<{'i' if kind == 'i' else 'u'}{size}", copy=False)
    with np.errstate(over="ignore"):
        return values.astype("<f4" if size <= 4 else "<f8", copy=False)


@dataclass(frozen=True)
class Quantity:
    units: str = ""
    names: dict[Any, str] = field(default_factory=dict)
    dates: Units | None = None  # where the numbers count from a date
    unix_ms: tuple[float, float] | None = None  # the factor and offset to Unix milliseconds, for a real calendar

    @classmethod
    def of(cls, dtype: np.dtype[Any], encoding: Encoding | None = None) -> Quantity:
        if dtype.kind in "mM":
            return cls(unix_ms=(1, 0)) if dtype.kind == "M" else cls(np.datetime_data(dtype)[0])
        units = encoding.units if encoding else Units()
        text = "" if units.text == "1" else units.text  # CF's way to say that there are none
        if dtype.kind not in "iuf":
            return cls(text)
        if units.origin is not None:
            unix = parse_units(f"milliseconds {_EPOCH}")
            factor, offset = map(float, units.into(unix))
            return cls(text, {}, units, (factor, offset) if units.quantity == unix.quantity else None)
        names = {number: name for name, number in (enum_members(dtype) or {}).items()}
        return cls(text, names or (_flag_names(encoding) if encoding else {}))

    @property
    def label(self) -> str:
        """The unit to write after a value."""
        return "" if self.dates else self.units

    @property
    def has_labels(self) -> bool:
        return bool(self.dates or self.names)

    def spelled(self, values: NDArray[Any]) -> list[Any]:
        """The date or the name that each value stands for, or else the value itself."""
        items = list(values)
        if self.names and values.ndim == 1:
            return [self.names.get(item, item) for item in items]
        if self.dates and values.ndim == 1:
            places = np.flatnonzero(np.isfinite(values))
            if not _spell_dates(self.dates, values, places, items):  # an unmarked fill value must not spoil the others
                for place in places.reshape(-1, 1):
                    _spell_dates(self.dates, values, place, items)
        return items


def _spell_dates(units: Units, values: NDArray[Any], places: NDArray[Any], items: list[Any]) -> bool:
    calendar = units.calendar.lower() or "standard"
    target = parse_units(f"microseconds {_EPOCH}", calendar)
    step, shift = units.step, (units.origin or 0) - (target.origin or 0)
    with contextlib.suppress(OverflowError, ValueError):
        counts = [(_nanoseconds(each, step) + shift) // 1000 for each in values[places].tolist()]
        dates = cftime.num2date(np.array(counts, np.int64), target.text, calendar) if counts else ()
        for place, date in zip(places, dates, strict=True):
            items[place] = str(date)
        return True
    return False


def _nanoseconds(count: float, step: int) -> int:
    """Rounded to the precision of the float, so that noon is not shown as just before noon."""
    if isinstance(count, int):
        return count * step
    return round(round(count * step), -max(math.ceil(math.log10(2 * math.ulp(count * step))), 3))


def _flag_names(encoding: Encoding) -> dict[Any, str]:
    """CF's enumerations. With `flag_masks` the values are sets of bits instead."""
    attrs = encoding.attrs
    meanings = " ".join(map(as_text, np.ravel(np.array(attrs.get("flag_meanings", ""), object)))).split()
    numbers = [each.item() for each in as_numbers(attrs.get("flag_values")) if np.isrealobj(each)]
    fits = "flag_masks" not in attrs and len(numbers) == len(meanings) and np.isfinite(numbers).all()
    return dict(zip(numbers, meanings, strict=True)) if fits else {}

"""Dates and durations as the numbers that CF stores for them."""

from __future__ import annotations

from functools import partial

import numpy as np

from slabwise._base.errors import BadValueError
from slabwise._conventions.conversion import convert
from slabwise._conventions.encoding import Encoding
from slabwise._conventions.units import Units, common_units, units_of_dtype
from slabwise._write.values.array import Values
from slabwise._write.values.casts import as_stored


def as_integers(times: Values) -> tuple[Values, Encoding]:
    """datetime64 or timedelta64 as int64, with the Encoding that gives their units."""
    unit = np.datetime_data(times.dtype)[0]
    unit = "D" if unit in "YMW" and (times.dtype.kind == "M" or unit == "W") else unit
    dtype = np.dtype(f"{times.dtype.kind}8[{'ns' if unit == 'generic' else unit}]")
    encoding = Encoding.of("the value", np.dtype("i8"), {"_FillValue": np.array("NaT", dtype).view("i8")[()]})
    integers = times.mapped(np.dtype("i8"), lambda block: as_stored(block, dtype, "the value").view("i8"))
    return integers, encoding.with_units(units_of_dtype(dtype))


def check_units(source: Encoding, units: Units, label: str) -> None:
    if source.units.quantity != units.quantity:
        kind = "dates" if source.units.is_date else "durations"
        raise BadValueError(f"{label} has the units {units}, so it cannot take these {kind}.")


def in_units(times: Values, source: Encoding, units: Units, label: str) -> Values:
    """Convert times to other units. Integer dates stay integers if that loses nothing."""
    check_units(source, units, label)
    is_whole = times.dtype.kind in "iu" and units.is_date and common_units([units, source.units]) == units
    target = Encoding.of(label, np.dtype("i8" if is_whole else "f8"), {}).with_units(units)
    return times.mapped(target.packing.stored, partial(convert, source=source, target=target))

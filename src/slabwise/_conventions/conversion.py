"""Stored numbers from one Encoding into another, with the same physical values."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import MisfitError
from slabwise._conventions.encoding import Encoding
from slabwise._conventions.units import Units, units_of_dtype

NOT_A_TIME = np.iinfo(np.int64).min  # NumPy's NaT, which xarray stores as it is
_LEAST_SHIFT_NS = 10**6  # how far rounding to float32 may always move a date


def convert(block: NDArray[Any], source: Encoding, target: Encoding, *, may_round: bool = False) -> NDArray[Any]:
    """Convert between encodings that do not conflict. Raises for a value that the target cannot hold."""
    ours, theirs = source.packing, target.packing
    ours.check(source.label)
    theirs.check(target.label)
    label = source.label if theirs.is_plain else target.label
    is_in_units = not (source.units.text and target.units.text) or source.units == target.units
    are_floats = ours.dtype.kind == theirs.raw.kind == "f"
    if is_in_units and theirs.is_plain and are_floats and np.can_cast(ours.dtype, theirs.raw):
        return ours.unpack(block.copy() if block.dtype == ours.dtype else block, label).astype(theirs.raw, copy=False)
    raw = ours.as_raw(block)
    values = ours.unpack(block.copy(), source.label) if ours.is_scaled else raw
    missing = np.isnan(values) if ours.is_scaled and values.dtype.kind == "f" else ours.missing(raw)
    if values.dtype.kind == "f" or (values.dtype == np.int64 and source.units.is_date):
        own = np.isnan(values) if values.dtype.kind == "f" else values == NOT_A_TIME
        missing = own if missing is None else missing | own
    missing = missing if missing is not None and missing.any() else None
    if not is_in_units:
        present = values if missing is None else np.where(missing, 0, values)
        values = _in_units(np.atleast_1d(present), source, target, may_round).reshape(block.shape)
    if missing is not None and theirs.raw == np.int64 and theirs.is_plain and target.units.is_date:
        return np.where(missing, NOT_A_TIME, theirs.pack(np.where(missing, 0, values), None, label))
    return theirs.pack(values, missing, label, may_round=may_round)


def _in_units(times: NDArray[Any], source: Encoding, target: Encoding, may_round: bool) -> NDArray[Any]:
    """Integers are converted exactly, since float64 cannot count the nanoseconds of a year."""
    (factor, shift), packing = source.units.into(target.units), target.packing
    if packing.raw.kind == "f" or packing.is_scaled:
        result = _as_floats(times, factor, shift)
        if factor > 1:  # a finer unit would expose the rounding error of the stored values
            result = np.where(
                abs(np.rint(result) - result) <= _noise(times, "f8") * float(factor), np.rint(result), result
            )
        if packing.raw.kind == "f" and packing.raw.itemsize < 8 and target.units.is_date and not may_round:
            with np.errstate(over="ignore"):
                moved_ns = abs(result.astype(packing.raw) - result) * target.units.step
            _check(moved_ns <= _noise(times) * source.units.step + _LEAST_SHIFT_NS, times, source, target)
        return result
    if times.dtype.kind == "f":
        steps = _as_floats(times, factor, shift - math.floor(shift))
        whole = np.rint(steps)
        is_whole = may_round | (abs(whole - steps) <= _noise(times) * float(factor))
        _check(is_whole & (abs(whole) < 2**62) & (abs(whole + float(shift)) < 2**63), times, source, target)
        return np.asarray(_exactly(whole.astype(np.int64), 1, math.floor(shift)), np.int64)
    divisor = math.lcm(factor.denominator, shift.denominator)
    scaled = _exactly(times, int(factor * divisor), int(shift * divisor) + may_round * (divisor // 2))
    whole = scaled // divisor
    _check((may_round | (whole * divisor == scaled)) & (abs(whole) < 2**63), times, source, target)
    return np.asarray(whole, np.int64)


def _exactly(integers: NDArray[Any], factor: int, shift: int) -> Any:
    largest = max(abs(int(integers.min(initial=0))), int(integers.max(initial=1)))
    return integers.astype(np.int64 if largest * factor + abs(shift) < 2**62 else object) * factor + shift


def _as_floats(times: NDArray[Any], factor: Fraction, shift: Fraction) -> NDArray[np.float64]:
    if times.dtype.kind == "f":
        return np.asarray(times.astype("f8") * factor.numerator / factor.denominator + float(shift))
    divisor = math.lcm(factor.denominator, shift.denominator)
    return np.asarray(_exactly(times, int(factor * divisor), int(shift * divisor)) / divisor, "f8")


def _noise(times: NDArray[Any], dtype: str | None = None) -> Any:
    return np.finfo(dtype or times.dtype).eps * abs(times.astype("f8")) if times.dtype.kind == "f" else 0


def _check(fits: Any, times: NDArray[Any], source: Encoding, target: Encoding) -> None:
    if not np.all(fits):
        raise MisfitError(
            f"{target.label} holds {target.packing.stored} in {target.units}, which cannot show the time "
            f"{_shown(times[~np.asarray(fits, bool)][0], source.units)}. Save it as float64, or in smaller units."
        )


def _shown(time: Any, units: Units) -> str:
    """A time for a message: as a date if it came from datetime64, and otherwise with its units."""
    for unit in ("D", "h", "m", "s", "ms", "us", "ns") if isinstance(time, np.integer) else ():
        if units == units_of_dtype(np.dtype(f"M8[{unit}]")):
            return str(np.datetime_as_string(np.datetime64(int(time), unit), "auto"))
    return f"{time} in {units}"

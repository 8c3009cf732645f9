"""Casts that keep values: nothing overflows or is cut, though a number may round on its way into a float."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from slabwise._base import small_floats
from slabwise._base.errors import BadTypeError, BadValueError, MisfitError

_FAMILIES = {"b": "number", "i": "number", "u": "number", "f": "number", "c": "number", "S": "text", "U": "text"}


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        return np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        small_floats.register()
    try:
        return np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError) as error:
        raise BadTypeError(f"{dtype!r} is not a NumPy dtype.") from error


def _kind(dtype: np.dtype[Any]) -> str:
    """As NumPy's, except that the floats of ml_dtypes count as floats."""
    return "f" if "float" in small_floats.name_of(dtype) else "U" if dtype.kind == "T" else dtype.kind


def misfit(label: str, value: object, dtype: np.dtype[Any]) -> MisfitError:
    return MisfitError(f"{label}: the value {value} does not fit {dtype}. Choose a dtype that holds it.")


def check_castable(source: np.dtype[Any], target: np.dtype[Any], label: str) -> None:
    """Refuse, before any value is read, the casts that make no sense."""
    if source == target or target.kind == "O":
        return
    if source.names and target.names:
        for name in target.names:
            if name not in source.names or source[name].shape != target[name].shape:
                raise BadTypeError(f"{label}: cannot cast {source} to {target}, whose field {name!r} has no match.")
            check_castable(source[name].base, target[name].base, label)
        return
    families = [_FAMILIES.get(_kind(dtype), dtype.kind) for dtype in (source, target)]
    if families[0] == "O":
        families[0] = "text"
    if families[0] != families[1] or families[0] == "V" or target.shape:
        raise BadTypeError(f"{label}: cannot cast {source} to {target}.")
    if target.itemsize == 0:
        raise BadTypeError(f"{label}: the dtype {target} needs a length, as in '{target.kind}20'.")


def cast_into(out: NDArray[Any], values: NDArray[Any], label: str, *, exact: bool = False) -> None:
    """`out[...] = values`, for a pair that passed `check_castable`, raising where a value does not survive.

    `exact` also refuses an integer that a float would round. It is for a dtype that the user did not choose.
    """
    if values.dtype == out.dtype or out.dtype.kind == "O":
        out[...] = values
        return
    if out.dtype.names:
        for name in out.dtype.names:
            cast_into(out[name], values[name], label, exact=exact)
        return
    if _kind(out.dtype) in "SU":
        values = _recode(values, _kind(out.dtype), label)
    elif values.dtype.kind == "c" and out.dtype.kind != "c":
        _expect(values.imag == 0, values, out.dtype, label)
        values = values.real
    try:
        with np.errstate(all="ignore"):
            out[...] = values
            kept = _survived(values, out, exact)
    except OverflowError:  # between units of time
        raise misfit(label, f"in {values.dtype}", out.dtype) from None
    _expect(kept, values, out.dtype, label)


def _expect(kept: Any, values: NDArray[Any], dtype: np.dtype[Any], label: str) -> None:
    if not np.all(kept):
        raise misfit(label, values[~np.asarray(kept)].flat[0], dtype)


def _recode(values: NDArray[Any], kind: str, label: str) -> NDArray[Any]:
    if _kind(values.dtype) == kind:
        return values
    items = values.ravel().tolist()
    if not all(isinstance(item, str | bytes) for item in items):
        raise BadTypeError(f"{label}: cannot cast to text, since the values are not text.")
    try:
        if kind == "U":
            items = [item.decode() if isinstance(item, bytes) else item for item in items]
        else:
            items = [item.encode() if isinstance(item, str) else item for item in items]
    except UnicodeError as error:
        raise BadValueError(f"{label}: {error.args[1]!r} is not UTF-8 text.") from error
    return np.array(items, object).reshape(values.shape)


def _survived(values: NDArray[Any], result: NDArray[Any], exact: bool) -> Any:
    source, target = _kind(values.dtype), _kind(result.dtype)
    if source in "mM":
        return (result.astype(values.dtype) == values) | np.isnat(values)
    if source in "fc" and target in "fc":
        kept = np.isfinite(result.real) == np.isfinite(values.real)
        return kept & (np.isfinite(result.imag) == np.isfinite(values.imag)) if source == "c" else kept
    if source in "iu" and target in "fc":
        return _same_number(values, result.real) if exact else np.isfinite(result.real)
    if source == "f" and target in "iu":
        return _same_number(result, values)
    return result == values


def _same_number(integers: NDArray[Any], floats: NDArray[Any]) -> Any:
    """Compare exactly; NumPy would first round 64-bit integers to floats."""
    limits = np.iinfo(integers.dtype)
    wide = floats if floats.dtype.itemsize >= 8 else floats.astype(np.float64)
    inside = (wide >= float(limits.min)) & (wide < float(limits.max + 1)) & (wide == np.trunc(wide))
    return inside & (wide.astype(integers.dtype) == integers)

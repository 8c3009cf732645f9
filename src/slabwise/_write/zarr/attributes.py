"""Attributes as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.limits import MOST_DTYPE_DEPTH
from slabwise._base.shapes import Shape
from slabwise._base.small_floats import name_of
from slabwise._conventions.packing import SCALING
from slabwise._formats.hdf5.library import is_empty
from slabwise._formats.zarr.attributes import MASK, MISSING, ORDER, TYPE_NOTES, TYPES, noted, order_in
from slabwise._formats.zarr.datatypes import fill_as_json, mask_as_json
from slabwise._formats.zarr.metadata import APPENDING
from slabwise._formats.zarr.node import DIMENSIONS, complete_dims
from slabwise._write.tree.entries import Entry
from slabwise._write.tree.portable import Json


def as_json(entry: Entry, dtype: np.dtype[Any] | None, label: str) -> dict[str, Any]:
    """An entry's attributes as JSON. `dtype` is that of its array, by which _FillValue is encoded."""
    # netCDF-4 stores a single number as a list of one.
    is_netcdf = "_NCProperties" in entry.attrs or (entry.origin is not None and entry.dims is not None)
    found: dict[str, Any] = {}
    aside: dict[str, Any] = {TYPES: {}}
    for name, value in entry.attrs.items():
        if not isinstance(name, str):
            raise BadTypeError(f"{label}: the attribute name {name!r} is not a string.")
        if isinstance(value, np.ndarray) and value.size == 1 and (is_netcdf or name in (MASK, MISSING, *SCALING)):
            value = value.reshape(())
        plain = partial(_plain, label=f"{label}, attribute {name!r}", depth=0)
        if name == MASK and dtype is not None:
            item = value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value
            (found if _xarray_reads(item, dtype) else aside)[name] = plain(mask_as_json(item, dtype))
            continue
        found[name] = plain(value)
        if (numbers := _as_numbers(value)) is not None:
            is_finite, is_usual = np.isfinite(numbers).all(), numbers.dtype.name in ("float64", "int64")
            if not is_finite or (name in SCALING and not is_usual):  # its type decides that of the unpacked values
                aside[TYPES][name] = numbers.dtype.newbyteorder("<").str
            if name == MISSING and not is_finite:  # xarray would compare the values with text
                found[name] = np.where(np.isnan(numbers), np.array(None), numbers.astype("f8")).tolist()
    if MASK in aside and dtype is not None and dtype.kind in "TU":
        found.setdefault(MISSING, aside[MASK])  # xarray masks by this too
    found.pop(APPENDING, None)  # another program has copied it from a store of ours
    return _with_notes(found, aside)


def _with_notes(attrs: dict[str, Any], notes: dict[str, Any]) -> dict[str, Any]:
    """Replace the attribute that records what JSON loses: dtypes, and a _FillValue that xarray would refuse."""
    attrs.pop(TYPE_NOTES, None)
    return attrs | ({TYPE_NOTES: json.dumps(notes)} if notes[TYPES] or MASK in notes else {})


def of_version_2(entry: Entry, shape: Shape, label: str, *, has_mask: bool) -> dict[str, Any]:
    """An array's .zattrs. With `has_mask`, its _FillValue is stored as the fill value instead."""
    attrs = {name: value for name, value in entry.attrs.items() if name != MASK or not has_mask}
    return as_json(replace(entry, attrs=attrs), None, label) | {DIMENSIONS: complete_dims(entry.dims, shape)}


def merged(old: dict[str, Any], new: dict[str, Any], without: str | None = None) -> dict[str, Any]:
    """Attributes as JSON, after some were added or one was deleted."""
    gone = {*new, *(noted(new).keys() & {MASK}), without}
    types = {name: kind for name, kind in noted(old).get(TYPES, {}).items() if name not in gone}
    aside = {name: value for name, value in noted(old).items() if name not in gone} | noted(new)
    aside[TYPES] = types | noted(new).get(TYPES, {})
    found = {name: value for name, value in old.items() if name in new or name not in gone} | new
    if ORDER in new:
        found[ORDER] = list(dict.fromkeys(order_in(old) + order_in(new)))
    return _with_notes(found, aside)


def _xarray_reads(mask: Any, dtype: np.dtype[Any]) -> bool:
    """Whether xarray accepts this _FillValue. One that it does not keeps it from opening the whole group."""
    if dtype.kind in "biu":
        return isinstance(mask, int) or (isinstance(mask, float) and mask.is_integer())
    return isinstance(mask, {"f": (int, float), "c": (int, float, complex)}.get(dtype.kind, ()))


def _as_numbers(value: Any) -> NDArray[Any] | None:
    is_row = isinstance(value, list | tuple) and all(isinstance(item, int | float | np.number) for item in value)
    if not (is_row or isinstance(value, float | np.ndarray | np.number)):
        return None
    numbers = np.asarray(value)
    return numbers if numbers.dtype.kind in "iuf" and numbers.itemsize <= 8 and not name_of(numbers.dtype) else None


def _plain(value: Any, label: str, depth: int) -> Any:
    if depth > 4 * MOST_DTYPE_DEPTH:
        raise BadValueError(f"{label} is nested too deeply. Does it contain itself?")
    if isinstance(value, Json):
        value = value.value
    if is_empty(value):
        return "" if value.dtype.kind == "S" else None
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind in "mM":
            array = array.astype(str)
        value = (array.astype("f8") if name_of(array.dtype) or array.dtype.kind == "f" else array).tolist()
    if isinstance(value, float) and not math.isfinite(value):  # strict readers would refuse the whole document
        return fill_as_json(np.array(value))
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, complex):
        value = [value.real, value.imag]
    if isinstance(value, list | tuple):
        return [_plain(item, label, depth + 1) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _plain(item, label, depth + 1) for key, item in value.items()}
    raise BadTypeError(f"{label}: JSON, in which Zarr keeps attributes, cannot hold {value!r:.60}.")


def mask_of(attrs: dict[str, Any], dtype: np.dtype[Any]) -> NDArray[Any] | None:
    """_FillValue as the fill value, which is where xarray looks for it. None unless the dtype holds it exactly."""
    if MASK not in attrs or dtype.kind not in "iufcS" or (given := np.asarray(attrs[MASK])).size != 1:
        return None
    if given.dtype.kind not in {"S": "S", "c": "iufc"}.get(dtype.kind, "iuf"):
        return None
    with np.errstate(all="ignore"):
        mask = given.reshape(()).astype(dtype)
    return mask if mask == given or (mask != mask and given != given) else None

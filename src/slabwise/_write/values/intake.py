"""Any array-like value as Values."""

from __future__ import annotations

import datetime
import math
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.foreign import is_instance, is_masked
from slabwise._devices import transfer
from slabwise._devices.intake import as_region
from slabwise._formats.checkpoint import is_text
from slabwise._write.values.array import Values
from slabwise._write.values.casts import as_stored, check_fits, labelled, row_item
from slabwise._write.values.objects import numpy_times, text_array

_NUMBERS = "biufc"


def as_values(value: Any, label: str, *, like: np.dtype[Any] | None = None) -> Values:
    """Convert any array-like value. `like` is the target's dtype, which says how to read tuples, rows and bytes."""
    if hasattr(type(value), "_as_values"):
        own: Values = value._as_values()
        return own
    if type(value) is np.ndarray and value.dtype.kind in _NUMBERS:
        return Values.of(value.view())
    if type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63) or isinstance(value, np.number):
        return Values.of(np.asarray(value))
    if isinstance(value, Mapping):
        raise BadTypeError(f"{label}: a dict becomes a group, so it can be given only to write() or save().")
    if is_instance(value, "torch", "Tensor") and _has_numpy_memory(value):  # a fast path for checkpoints
        return Values.of(value.detach().numpy())
    if is_instance(value, "dask.array.core", "Array"):
        if not all(map(math.isfinite, value.shape)):
            raise BadValueError(f"{label}: the Dask array's shape is unknown. Call its compute_chunk_sizes() first.")
        if not value.dtype.hasobject:
            return Values.of_dask(
                value.map_blocks(partial(_computed, label, value.dtype), meta=np.empty((0,) * value.ndim, value.dtype))
            )
        value = value.compute()
    if is_instance(value, "pandas", "DataFrame"):
        value = value.to_records(index=False).view(np.ndarray) if like is None or like.names else value.to_numpy()
    if is_instance(value, "pandas", "Series"):
        value = value.to_numpy()
    with labelled(label):
        if (array := _not_plain(value, like)) is not None:
            return Values.of(array)
        region = as_region(value, None, None, None)
    is_borrowed = region.device._addressable
    return Values(
        region.shape, region.dtype, lambda where: transfer.to_numpy(region.part(where)), is_borrowed=is_borrowed
    )


def _computed(label: str, dtype: np.dtype[Any], block: Any) -> NDArray[Any]:
    """A task may give any kind of array, and another dtype than Dask was told."""
    values = as_values(block, label)
    check_fits(values.dtype, dtype, label)
    return as_stored(values.everything(), dtype, label)


def _has_numpy_memory(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu and tensor.layout is torch.strided
    is_usual = tensor.dtype in (torch.float32, torch.float16, torch.float64, torch.int64)
    return bool(is_plain and is_usual and not (tensor.is_nested or tensor.is_neg()))


def _not_plain(value: Any, like: np.dtype[Any] | None) -> NDArray[Any] | None:
    """Records, ragged rows, dates or variable-length text as an array. None for any other value."""
    if like is not None and like.names and isinstance(value, list | tuple):
        return _records(value, like)
    own = value.dtype if isinstance(value, np.ndarray | np.void) and not is_masked(value) else None
    if own is not None and own.names and own.hasobject:
        return _records(np.asarray(value), own)
    for dtype in (like, own):
        if dtype is not None and (item := row_item(dtype)) is not None:
            return _ragged(value, dtype, item)
    first, depth = value, 0
    while isinstance(first, list | tuple) and first and (depth := depth + 1) < 64:
        first = first[0]
    if own is not None and own.hasobject and value.size:
        first = value.flat[0]
    if isinstance(first, datetime.date | datetime.timedelta):
        return as_region(numpy_times(np.array(value, object)), None, None, None).numpy()
    if type(value) is bytes and (like is None or like.kind in "OSUT"):
        return text_array(value) if is_text(value) else np.array(value) if like and not value.endswith(b"\0") else None
    if (
        isinstance(first, bytes)
        and depth
        and any(item.endswith(b"\0") for item in np.array(value, object).flat if isinstance(item, bytes))
    ):
        raise BadValueError("A string in the value ends in a NUL, which an array of strings would drop.")
    if isinstance(value, np.bytes_):
        return np.array(value)
    return text_array(value) if isinstance(first, str) or (own is not None and own.hasobject) else None


def _records(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Tuples are records, as in NumPy. NumPy only splits them into fields, since its casts would truncate."""
    try:
        fields = (
            value if isinstance(value, np.ndarray) else np.array(value, [(name, object) for name in dtype.names or ()])
        )
    except (TypeError, ValueError) as error:
        raise BadValueError(f"The value does not fit {dtype}: {error}.") from None
    columns = {}
    for name in dtype.names or () if fields.size else ():
        field, label = dtype[name], f"the field {name!r}"
        values = as_values(fields[name] if fields is value else fields[name].tolist(), label, like=field.base)
        if values.shape != fields.shape + field.shape:
            raise BadValueError(f"The field {name!r} needs the shape {fields.shape + field.shape}, not {values.shape}.")
        wanted = values.dtype if field.base.kind == "O" and not field.base.metadata else field.base
        check_fits(values.dtype, wanted, label)
        columns[name] = as_stored(values.everything(), wanted, label)
    if any(column.dtype != dtype[name].base for name, column in columns.items()):  # its objects were dates
        dtype = np.dtype([(name, column.dtype, dtype[name].shape) for name, column in columns.items()])
    records = np.zeros(fields.shape, dtype)
    for name, column in columns.items():
        records[name] = column
    return records


def _ragged(value: Any, dtype: np.dtype[Any], item: np.dtype[Any]) -> NDArray[Any]:
    """Rows of any length, or a single one. h5py would cast each without a check."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        given = value
    elif (
        hasattr(value, "__len__")
        and len(value)
        and np.iterable(value[0])
        and not (item.names and type(value[0]) is tuple)
    ):
        given = np.fromiter(value, object, len(value))
    else:
        given = np.fromiter([value], object, 1).reshape(())
    rows = np.empty(given.shape, dtype)
    for at, row in np.ndenumerate(given):
        values = as_values(row, label := "a ragged row", like=item.base)
        if values.size:
            check_fits(values.dtype, item.base, label)
        if len(values.shape) != 1 + len(item.shape):
            raise BadValueError(f"A ragged row has one axis, not the shape {values.shape}.")
        rows[at] = as_stored(values.everything(), item.base, label) if values.size else np.empty(0, item)
    return rows

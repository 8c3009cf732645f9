"""Python's strings and dates as arrays."""

from __future__ import annotations

import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.casting import misfit
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.shapes import Shape
from slabwise._formats.checkpoint import is_text
from slabwise._formats.dtypes import VARIABLE_TEXT
from slabwise._formats.hdf5.file import decode, encode


def _spelled(shape: Shape, number: int) -> str:
    return "value" + "".join(f"[{at}]" for at in np.unravel_index(number, shape))


def text_array(value: Any) -> NDArray[Any]:
    """Strings as UTF-8 objects. They are joined to be checked and encoded, which is far faster than a loop."""
    array = np.array(value, object)
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    if any(issubclass(kind, bytes) for kind in kinds):
        items = [decode(item) if isinstance(item, bytes) else item for item in items]
    if not all(issubclass(kind, str | bytes) for kind in kinds) or not is_text(" ".join(items)):
        number, item = next(pair for pair in enumerate(items) if not isinstance(pair[1], str) or not is_text(pair[1]))
        place = _spelled(array.shape, number)
        if not isinstance(item, str):
            raise BadTypeError(f"{place} is {item!r:.60}, but among objects only strings can be stored.")
        raise BadValueError(f"{place} has a NUL or a lone surrogate, which HDF5 text cannot hold.")
    return np.array(encode("\0".join(items)).split(b"\0") if items else [], VARIABLE_TEXT).reshape(array.shape)


def numpy_times(array: NDArray[Any]) -> Any:
    """Nested lists of NumPy's scalars, each in its own unit."""
    family = datetime.date if isinstance(array.flat[0], datetime.date) else datetime.timedelta
    times = np.empty(array.shape, object)
    for number, item in enumerate(array.flat):
        if not isinstance(item, family) or getattr(item, "tzinfo", None) is not None:
            place = _spelled(array.shape, number)
            raise BadTypeError(f"{place} is {item!r:.80}, but an array holds only times of one kind, without a zone.")
        times.flat[number] = _numpy_time(item)
    return times.tolist()


def _numpy_time(item: Any) -> Any:
    if item != item:  # pandas' NaT, whose nanoseconds could not count a distant date beside it
        return np.datetime64("NaT", "us")
    if hasattr(item, "to_numpy"):  # pandas has nanoseconds
        return item.to_numpy()
    if isinstance(item, datetime.date):
        return np.datetime64(item)
    if abs(item // datetime.timedelta.resolution) >= 2**63:
        raise misfit("A duration", item, np.dtype("m8[us]"))
    return np.timedelta64(item)

"""Casting a block into the dtype that stores it. Every format refuses the same changes to a value."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base import casting
from slabwise._base.errors import BadTypeError, Error
from slabwise._formats.dtypes import notes_of, text_of
from slabwise._write.values.objects import text_array


@contextmanager
def labelled(label: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"{label}: {error}") from None


def row_item(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """The dtype of the items of ragged rows, or None. h5py keeps it as the caller spelled it."""
    item = notes_of(dtype).get("vlen")
    return None if item is None or text_of(dtype) else np.dtype(item)


def check_fits(source: np.dtype[Any], target: np.dtype[Any], label: str) -> None:
    if source.names and target.names:
        if set(source.names) != set(target.names) or any(
            source[name].shape != target[name].shape for name in target.names
        ):
            raise BadTypeError(f"{label}: cannot cast {source} to {target}, whose fields have other names or shapes.")
        for name in target.names:
            check_fits(source[name].base, target[name].base, label)
        return
    if target.hasobject and (text_of(target) or not target.metadata):
        target = np.dtype("T")
    elif target.hasobject and (source != target or row_item(source) != row_item(target)):
        raise BadTypeError(f"{label}: ragged data takes only rows, and references cannot be written.")
    casting.check_castable(source, target, label)


def as_stored(block: NDArray[Any], dtype: np.dtype[Any], label: str, *, exact: bool = True) -> NDArray[Any]:
    """Cast a block, raising if a value would change. The dtypes must have passed `check_fits`."""
    if block.dtype == dtype:
        return block
    if dtype.hasobject and not dtype.names:
        with labelled(label):
            return text_array(block)
    result = np.zeros(block.shape, dtype)
    for name in dtype.names or ():
        result[name] = as_stored(block[name], dtype[name].base, label, exact=exact)
    if not dtype.names:
        casting.cast_into(result, block, label, exact=exact)
    return result

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from slabwise._api.dataset import Dataset
from slabwise._api.handle import Handle
from slabwise._api.tracker import ArrayTracker
from slabwise._base.casting import as_dtype
from slabwise._base.config import whole_number
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.shapes import MOST_AXES
from slabwise._formats.raw import Raw
from slabwise._stores.opening import Source, StorageOptions, resolve


def raw(
    source: Source,
    dtype: DTypeLike,
    shape: int | Iterable[int] | None = None,
    offset: int = 0,
    *,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Open a file that holds bare elements in C order, with no header that slabwise knows.

    Args:
        source: A path, a URL, or a binary file object that can seek.
        dtype: The type of the elements, with their byte order if it is not this machine's, as in `">u2"`.
        shape: The shape of the array. One length may be -1, and is then worked out from the size of the file. By
            default the array has a single axis.
        offset: The number of bytes to skip at the start of the file.
        storage_options: The credentials and settings for a URL.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: The file is too short for the shape, or a length has to be worked out and the bytes do not divide
            evenly. A remainder usually means that the dtype or the offset is wrong.
        TypeError: The elements of `dtype` have no fixed size.
    """
    kind = as_dtype(dtype)
    if kind.hasobject or not kind.itemsize:
        raise BadTypeError(f"A raw file cannot hold {kind}, whose elements have no fixed size.")
    given = (-1,) if shape is None else shape if np.iterable(shape) else (shape,)
    sides = tuple(whole_number(side, "Each size in a shape", least=-1) for side in given) + kind.shape
    if sides.count(-1) > 1 or len(sides) > MOST_AXES:
        raise BadValueError(f"A shape has at most one -1 and {MOST_AXES} axes, so it cannot be {sides}.")
    path = Raw(resolve(source, storage_options), kind.base, sides, whole_number(offset, "offset", least=0))
    return Dataset(ArrayTracker.open(Handle(path), "/data"))

"""The shape of a new array's chunks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from slabwise._base.config import whole_number
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.shapes import Shape, balanced_chunks
from slabwise._codecs.encoding import LARGEST_CHUNK_BYTES

_INDEXED_BYTES = (2**15, 2**20)  # the least and the most, for chunks that share a file
_WANTED_CHUNKS, _LEAST_EXPECTED_ROWS = 512, 64


def at_least_one(shape: Shape) -> Shape:
    return tuple(max(size, 1) for size in shape)


def default_chunks(
    shape: Shape, item_bytes: int, limits: tuple[int, int] = _INDEXED_BYTES, *, growing: bool = False
) -> Shape:
    shape, (least_bytes, most_bytes) = at_least_one(shape), limits
    if growing:
        shape = (max(shape[0], _LEAST_EXPECTED_ROWS, least_bytes // (math.prod(shape[1:]) * item_bytes)), *shape[1:])
    chunk_bytes = min(max(math.prod(shape) * item_bytes // _WANTED_CHUNKS, least_bytes), most_bytes)
    return balanced_chunks(shape, chunk_bytes // item_bytes)


def checked_sides(given: Any, shape: Shape, what: str, label: str) -> Shape:
    if isinstance(given, str | bool) or not (np.iterable(given) or hasattr(given, "__index__")):
        raise BadTypeError(f"{label}: {what} must be a shape, not {given!r:.60}.")
    each = given if np.iterable(given) else [given]
    sides = tuple(whole_number(side, f"{label}: each side of the {what}", least=1) for side in each)
    if len(sides) != len(shape):
        raise BadValueError(f"{label}: the {what} {sides} do not match the shape {shape}.")
    return sides


def check_size(chunks: Shape, dtype: np.dtype[Any], label: str) -> None:
    if math.prod(chunks) * dtype.itemsize > LARGEST_CHUNK_BYTES:
        raise BadValueError(f"{label}: chunks of {chunks} exceed the limit of 1 GiB.")

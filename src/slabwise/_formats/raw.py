"""A file without a header, whose type and shape the user gives."""

from __future__ import annotations

import math
import zlib
from typing import Any, Self

import numpy as np

from slabwise._base.errors import BadValueError
from slabwise._base.shapes import Shape
from slabwise._formats.flat import FlatArray, FlatRoot, contiguous
from slabwise._stores.opening import open_snapshot


class Raw(str):
    """Stands where a path does, so that whatever opens the file again takes it in the same way."""

    source: str
    settings: tuple[np.dtype[Any], Shape, int]  # the shape may have one -1, and the last is the offset

    def __new__(cls, source: str, dtype: np.dtype[Any], shape: Shape, offset: int) -> Self:
        raw = super().__new__(cls, source)
        raw.source, raw.settings = source, (dtype, shape, offset)
        return raw

    def __reduce__(self) -> tuple[Any, ...]:
        return Raw, (self.source, *self.settings)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Raw):
            return (self.source, self.settings) == (other.source, other.settings)
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def open_raw(raw: Raw) -> FlatRoot:
    file, (dtype, shape, offset) = open_snapshot(raw.source), raw.settings
    available, known_bytes = file.size - offset, math.prod(size for size in shape if size >= 0) * dtype.itemsize
    has = f"{raw} has {file.size:,} bytes" + (f", so {available:,} after the offset" if 0 < offset <= file.size else "")
    if available < 0:
        raise BadValueError(f"{has}, so the offset {offset:,} lies past its end.")
    if -1 in shape:
        if not known_bytes or available % known_bytes:
            raise BadValueError(
                f"{has}, which is no multiple of {known_bytes:,}, as {dtype} and the shape {shape} need. "
                "Check those and the offset, or give the whole shape."
            )
        shape = tuple(available // known_bytes if size < 0 else size for size in shape)
    elif known_bytes > available:
        raise BadValueError(f"{has}, but {dtype} and the shape {shape} need {known_bytes:,}.")
    # What is keyed by the stamp must not take one way of reading the file for another.
    file.stamp = [*file.stamp[:4], file.stamp[4] ^ zlib.crc32(ascii(raw.settings).encode())]
    info = contiguous(file, "data", 0, shape, dtype, offset)
    return FlatRoot(file, {"data": FlatArray(file, "data", 0, lambda: info)}, main_array="data")

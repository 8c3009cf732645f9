"""A file without a header, whose type and shape the user gives."""

from __future__ import annotations

import math
import zlib
from typing import Any

import numpy as np

from slabwise._base.errors import BadValueError
from slabwise._base.shapes import Shape
from slabwise._formats.flat import FlatRoot, contiguous
from slabwise._formats.synthetic import Synthetic
from slabwise._stores import durable
from slabwise._stores.snapshot import Snapshot
from slabwise._stores.source import Source


class RawFile(Synthetic):
    def __init__(self, source: Source, dtype: np.dtype[Any], shape: Shape, offset: int) -> None:
        """The shape may have one -1."""
        self.source, self.settings = source, (dtype, shape, offset)
        self.label, self.is_remote = source.label, source.is_remote

    def _compared(self) -> object:
        return self.source, self.settings

    @property
    def token(self) -> object:
        return self.source.token, self.settings

    def open(self) -> Snapshot:
        return self.source.open()

    def draws_on(self, identity: durable.Identity) -> bool:
        return self.source.draws_on(identity)

    def root(self) -> FlatRoot:
        file, (dtype, shape, offset) = self.open(), self.settings
        available, known_bytes = file.size - offset, math.prod(size for size in shape if size >= 0) * dtype.itemsize
        has = f"{self} has {file.size:,} bytes"
        if 0 < offset <= file.size:
            has += f", so {available:,} after the offset"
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
        # Caches are keyed by the stamp, so each dtype, shape and offset needs its own.
        file.stamp = [*file.stamp[:4], file.stamp[4] ^ zlib.crc32(ascii(self.settings).encode())]
        info = contiguous(file, "data", 0, shape, dtype, offset)
        return FlatRoot.of_one("data", info)

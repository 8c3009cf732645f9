"""The new file, and an array as one run of its bytes."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.shapes import steps_of
from slabwise._write.errors import explained
from slabwise._write.transaction.file import Transaction
from slabwise._write.transaction.overlay import Overlay
from slabwise._write.values.array import Values, Where
from slabwise._write.values.blocks import block_elements, is_small, run_cuts, slab_cuts
from slabwise._write.values.sinks import Sink, pour


class _Draft:
    """An Overlay that raises as soon as a write has failed."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay, self.seek, self.tell, self.flush = overlay, overlay.seek, overlay.tell, overlay.flush

    def seekable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        count = self._overlay.write(data)
        if self._overlay.error is not None:
            raise self._overlay.error
        return count


@contextmanager
def replacing(file: str) -> Iterator[tuple[Any, bool]]:
    """Yields a draft to write to, and whether an old file exists. The draft then replaces the file atomically."""
    with explained(file), closing(Transaction(file, "w")) as transaction:
        yield _Draft(transaction.overlay), os.path.exists(file) and os.path.getsize(file) > 0
        transaction.commit()


def write_elements(file: IO[bytes], start: int, values: Values, dtype: np.dtype[Any], folder: str, label: str) -> None:
    """Write the values in C order at `start`. A file that cannot seek must be there already."""
    if is_small(values, dtype):
        if file.seekable():
            file.seek(start)
        file.write(values.everything().astype(dtype, copy=False).tobytes())
    elif values.size and dtype.itemsize:
        pour(values, _RunSink(file, start, values, dtype, folder, label))


class _RunSink(Sink):
    def __init__(
        self, file: IO[bytes], start: int, values: Values, dtype: np.dtype[Any], folder: str, label: str
    ) -> None:
        self._file, self._start, self._shape, self._dtype = file, start, values.shape, dtype
        self.folder, self.label, self.is_in_order = folder, label, not file.seekable()
        self.most_elements = block_elements(values, dtype)
        self.cuts = slab_cuts(values, self.most_elements) if self.is_in_order else run_cuts(values, dtype)

    def write(self, where: Where, block: NDArray[Any]) -> None:
        block, steps = block.astype(self._dtype, order="C", copy=False), steps_of(self._shape)
        outer = max((axis for axis, size in enumerate(self._shape) if block.shape[axis] != size), default=0)
        corner = sum(part.start * step for part, step in zip(where, steps, strict=True))
        for run in np.ndindex(block.shape[:outer]):
            if not self.is_in_order:
                self._file.seek(self._start + (corner + sum(map(operator.mul, run, steps))) * block.itemsize)
            self._file.write(block[(*run, ...)].reshape(-1).view(np.uint8).data)

"""What can be written, as something to read block by block."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadValueError
from slabwise._base.shapes import Shape, weigh
from slabwise._formats.dtypes import VARIABLE_TEXT
from slabwise._selection.parts import part_of
from slabwise._stores.snapshot import Snapshot
from slabwise._write.values.casts import as_stored, check_fits

Where = tuple[slice, ...]

_VARIABLE_BYTES = np.dtype(object, metadata={"vlen": bytes})


@dataclass(frozen=True)
class Stored:
    """Values that lie in a file."""

    file: Snapshot
    sides: Shape | None  # of the least part that is worth reading, such as a chunk, counted in selected elements
    set_aside: Callable[[str], AbstractContextManager[Values]]  # as an unfiltered temporary file in a folder
    is_unwritten: Callable[[Where], bool]  # whether a block is known to be all fill value


@dataclass(frozen=True)
class Values:
    shape: Shape
    dtype: np.dtype[Any]
    read: Callable[[Where], NDArray[Any]]
    stored: Stored | None = None
    may_fail: bool = False  # reading casts them, so they are tried before anything is written
    weigh: Callable[[Where], NDArray[np.int64]] | None = None  # gives `weights` without reading the values

    @classmethod
    def of(cls, array: NDArray[Any]) -> Values:
        return cls(array.shape, array.dtype, lambda where: part_of(array, where))

    def _as_values(self) -> Values:
        return self

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def whole(self) -> Where:
        return tuple([slice(0, size) for size in self.shape])

    def everything(self) -> NDArray[Any]:
        return self.read(self.whole)

    @property
    def vary_in_size(self) -> bool:
        return self.dtype.hasobject or self.weigh is not None

    def weights(self, where: Where) -> NDArray[np.int64]:
        """About how many bytes of memory it takes to read each element."""
        if self.weigh is not None:
            return self.weigh(where)
        if self.dtype.hasobject:
            return weigh(self.read(where))
        return np.full([part.stop - part.start for part in where], self.dtype.itemsize, np.int64)

    def as_dtype(self, dtype: np.dtype[Any], label: str) -> Values:
        """For a dtype that was asked for, so that an integer may round into a float."""
        if dtype.kind in "SU" and not dtype.itemsize:
            is_bytes = dtype.kind == "S" and self.dtype.kind == "S"
            dtype = self.dtype if is_bytes else _VARIABLE_BYTES if dtype.kind == "S" else VARIABLE_TEXT
        if dtype.shape:
            if self.shape[len(self.shape) - len(dtype.shape) :] != dtype.shape:
                raise BadValueError(f"{label}: a value of shape {self.shape} does not end as the dtype {dtype} does.")
            dtype = dtype.base
        if self.size:
            check_fits(self.dtype, dtype, label)

        cast = self.mapped(dtype, partial(as_stored, dtype=dtype, label=label, exact=False))
        return replace(cast, may_fail=self.may_fail or self.dtype != dtype)

    def mapped(self, dtype: np.dtype[Any], function: Callable[[NDArray[Any]], NDArray[Any]]) -> Values:
        """Element by element, by a function that may refuse a value."""

        def read(where: Where) -> NDArray[Any]:
            block = self.read(where)
            return function(block) if block.size else np.empty(block.shape, dtype)

        @contextmanager
        def set_aside(folder: str) -> Iterator[Values]:
            assert self.stored is not None
            with self.stored.set_aside(folder) as values:
                yield values.mapped(dtype, function)

        stored = self.stored and Stored(self.stored.file, self.stored.sides, set_aside, lambda _: False)
        weights = self.weights if self.vary_in_size or dtype.hasobject else None
        return Values(self.shape, dtype, read, stored, may_fail=True, weigh=weights)


class TemporaryCopies:
    """Of values that lie in the very file that is about to change. They last until it is left."""

    def __init__(self, path: str, is_same_file: Callable[[Snapshot], bool]) -> None:
        self._path, self._is_same_file = path, is_same_file
        self._stack: ExitStack | None = None

    def __enter__(self) -> Self:
        return self

    def __call__(self, values: Values) -> Values:
        if values.stored is None or not self._is_same_file(values.stored.file):
            return values
        self._stack = self._stack or ExitStack()
        return self._stack.enter_context(values.stored.set_aside(os.path.dirname(self._path)))

    def __exit__(self, *details: Any) -> None:
        if self._stack is not None:
            self._stack.__exit__(*details)

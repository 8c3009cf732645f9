"""An array to be written, behind one interface that reads it block by block."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._base.errors import BadValueError
from slabwise._base.shapes import Shape, weigh
from slabwise._formats.dtypes import VARIABLE_TEXT
from slabwise._selection.parts import part_of
from slabwise._selection.selection import Where as Where
from slabwise._selection.selection import shape_of
from slabwise._write.values.casts import as_stored, check_fits

_VARIABLE_BYTES = np.dtype(object, metadata={"vlen": bytes})


@dataclass(frozen=True, eq=False, repr=False)
class Stored:
    """What a writer needs to know about values that are read from a file."""

    array: Array
    sides: Shape | None  # of the least part that is worth reading, such as a chunk, counted in selected elements
    set_aside: Callable[[str], AbstractContextManager[Values]]  # copies them to a temporary file in a folder
    is_unwritten: Callable[[Where], bool]  # whether a block is known to hold only the fill value

    def derived(self, derive: Callable[[Values], Values], sides: Shape | None) -> Stored:
        """For the values that `derive` makes of these. It is applied again to the temporary copy."""

        @contextmanager
        def set_aside(folder: str) -> Iterator[Values]:
            with self.set_aside(folder) as values:
                yield derive(values)

        return Stored(self.array, sides, set_aside, lambda _: False)


@dataclass(frozen=True, eq=False, repr=False)
class Values:
    """An array to be written. `read` gives any block of it."""

    shape: Shape
    dtype: np.dtype[Any]
    read: Callable[[Where], NDArray[Any]]
    stored: Stored | None = None
    may_fail: bool = False  # reading casts them, so a dry run comes before anything is written
    weigh: Callable[[Where], NDArray[np.int64]] | None = None  # gives `weights` without reading the values
    dask: Any = None  # the Dask array that computes them; `read` would compute a block again each time
    is_foreign: bool = False  # another library computes or reads them, perhaps from the target itself
    is_borrowed: bool = True  # a block may share its memory with the caller's value

    @classmethod
    def of(cls, array: NDArray[Any]) -> Values:
        return cls(array.shape, array.dtype, lambda where: part_of(array, where))

    @classmethod
    def unwritten(cls, shape: Shape, dtype: np.dtype[Any]) -> Values:
        """For an array that is only created."""
        return cls(shape, dtype, _unread)

    @classmethod
    def of_dask(cls, array: Any) -> Values:
        return cls(
            array.shape, array.dtype, lambda where: np.asarray(array[where].compute()), dask=array, is_foreign=True
        )

    @property
    def is_unwritten(self) -> bool:
        return self.read is _unread

    @property
    def is_in_memory(self) -> bool:
        return self.stored is None and self.dask is None

    @property
    def blocks(self) -> Shape | None:
        """The usual shape of the Dask array's blocks, if there is one."""
        return None if self.dask is None or not self.size else tuple(self.dask.chunksize)

    def _as_values(self) -> Values:
        """The hook that `intake.as_values` looks for, which Datasets and Views have too."""
        return self

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """As NumPy's, so without what objects point to."""
        return math.prod(self.shape) * self.dtype.itemsize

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
        return np.full(shape_of(where), self.dtype.itemsize, np.int64)

    def as_dtype(self, dtype: np.dtype[Any], label: str) -> Values:
        """Cast to a dtype that the caller asked for, so integers may be rounded into floats."""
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
        """Apply an elementwise function as the blocks are read. It may raise for a value that does not fit."""
        if self.dask is not None and not dtype.hasobject:
            meta = np.empty((0,) * len(self.shape), dtype)
            return Values.of_dask(self.dask.map_blocks(partial(_unless_empty, function, dtype), meta=meta))

        def read(where: Where) -> NDArray[Any]:
            return _unless_empty(function, dtype, self.read(where))

        stored = self.stored and self.stored.derived(lambda aside: aside.mapped(dtype, function), self.stored.sides)
        weights = self.weights if self.vary_in_size or dtype.hasobject else None
        return Values(self.shape, dtype, read, stored, may_fail=True, weigh=weights, is_foreign=self.is_foreign)

    def transposed(self, order: Shape) -> Values:
        if self.dask is not None:
            return Values.of_dask(self.dask.transpose(order))

        def read(where: Where) -> NDArray[Any]:
            return self.read(tuple(where[order.index(axis)] for axis in range(len(order)))).transpose(order)

        if stored := self.stored:
            sides = stored.sides and tuple(stored.sides[axis] for axis in order)
            stored = stored.derived(lambda aside: aside.transposed(order), sides)
        return Values(tuple(self.shape[axis] for axis in order), self.dtype, read, stored, self.may_fail)


def _unread(_: object) -> Any:
    raise AssertionError


def _unless_empty(function: Callable[[Any], NDArray[Any]], dtype: np.dtype[Any], block: Any) -> NDArray[Any]:
    return function(block) if block.size else np.empty(block.shape, dtype)

"""One unit of a reduction: its elements folded into a partial result, in the core where that knows their type."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._arrays.chunked import ChunkedArray
from slabwise._base.operation import Operation
from slabwise._selection.indexers import Range
from slabwise._selection.selection import Selection

_OPPOSITE = {"min": "max", "max": "min"}


class Partial(NamedTuple):
    """With an axis for each of the source's, of length 1 where reduced."""

    value: NDArray[Any]
    taken: NDArray[Any] | int  # how many elements were not skipped


@dataclass(frozen=True)
class Fold:
    name: str  # "min", "max", "sum" (of integers), "total" or "squares"
    dtype: np.dtype[Any]  # of the elements
    skip_nan: bool

    @property
    def core_name(self) -> str:
        return "nan" * self.skip_nan + self.name

    @property
    def wide(self) -> np.dtype[Any]:
        """Of partial results."""
        if self.name in ("min", "max"):
            return np.dtype("f4") if self.dtype.str[1:] == "f2" else self.dtype.newbyteorder("=")
        if self.name == "sum":
            return np.dtype(np.uint64 if self.dtype.kind == "u" else np.int64)
        real = np.dtype(np.longdouble if self.dtype.itemsize >= 8 else np.float64)
        return np.result_type(real, 1j) if self.dtype.kind == "c" and self.name == "total" else real

    @property
    def combine(self) -> np.ufunc:
        extremes = {"min": np.minimum, "max": np.maximum, "nanmin": np.fmin, "nanmax": np.fmax}
        return extremes.get(self.core_name, np.add)

    def is_fused(self, array: Array) -> bool:
        return isinstance(array, ChunkedArray) and _native.can_cast(self.dtype.str, self.core_name)

    def of_block(self, block: NDArray[Any], axes: tuple[int, ...], centre: Any) -> Partial:
        count = math.prod(block.shape[axis] for axis in axes)
        with np.errstate(all="ignore"):
            if self.name in ("min", "max"):
                return Partial(np.asarray(self.combine.reduce(block, axes, keepdims=True), self.wide), count)
            present: Any = ~np.isnan(block) if self.skip_nan else True
            terms = np.abs(block - centre) ** 2 if self.name == "squares" else block
            total = np.asarray(np.sum(terms, axes, self.wide, keepdims=True, where=present))
        return Partial(total, present.sum(axes, keepdims=True) if self.skip_nan else count)

    def _accumulators(self, shape: tuple[int, ...], centre: Any) -> NDArray[Any]:
        """As native/read/fold.h lays them out, with the fields of each on a last axis."""
        if self.name in ("total", "squares"):
            fields = np.zeros((*shape, 1 + (self.dtype.itemsize == 8) + (self.name == "squares" or self.skip_nan)))
            if self.name == "squares":
                fields[..., -1] = centre
            return fields
        start: Any = 0
        if self.name != "sum" and self.wide.kind == "f":
            start = np.nan if self.skip_nan else np.inf if self.name == "min" else -np.inf
        elif self.name != "sum":
            start = self.name == "min" if self.wide.kind == "b" else getattr(np.iinfo(self.wide), _OPPOSITE[self.name])
        return np.full((*shape, 1), start, self.wide)

    def in_core(
        self, array: Array, ranges: Sequence[Range], axes: tuple[int, ...], centre: Any, operation: Operation
    ) -> Partial:
        assert isinstance(array, ChunkedArray)
        selection = Selection.of(ranges)
        fields = self._accumulators(tuple(1 if axis in axes else n for axis, n in enumerate(selection.shape)), centre)
        records = fields.view(f"V{fields.shape[-1] * fields.itemsize}")[..., 0]
        strides = [0 if size == 1 else stride for size, stride in zip(records.shape, records.strides, strict=True)]
        array.read(
            selection, np.ndarray(selection.shape, records.dtype, fields, 0, strides), operation, fold=self.core_name
        )
        value = fields[..., 0]
        if self.name in ("total", "squares") and self.dtype.itemsize == 8:
            value = np.asarray(value.astype(self.wide) + np.where(np.isfinite(fields[..., 1]), fields[..., 1], 0))
        return Partial(value, fields[..., -1] if self.core_name == "nantotal" else selection.size // records.size)

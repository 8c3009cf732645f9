"""Arrays that give what another's stored values stand for: physical units, text, or another encoding."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.converted import ConvertedArray
from slabwise._arrays.opening import array_for
from slabwise._arrays.repeated import RepeatedArray
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.shapes import Shape
from slabwise._conventions.conversion import convert
from slabwise._conventions.encoding import Encoding
from slabwise._conventions.nodes import encoding_of
from slabwise._conventions.packing import PACKING
from slabwise._formats.dtypes import text_of
from slabwise._formats.info import Part, Parts, Placement
from slabwise._formats.node import Node
from slabwise._formats.properties import fill_value_of
from slabwise._selection.indexers import Range

Transform: TypeAlias = Callable[[Array, Node], Array]  # must be picklable, and have a repr that identifies it


def _converted(array: Array, dtype: np.dtype[Any], convert: Callable[[NDArray[Any]], NDArray[Any]]) -> Array:
    info = array.info
    subarray = np.dtype((dtype, info.shape[-info.subarray_axes :])) if info.subarray_axes else None
    return ConvertedArray(replace(info, dtype=dtype, subarray_dtype=subarray, narrow_dtype=None), dtype, array, convert)


@dataclass(frozen=True)
class AsText:
    encoding: str | None
    errors: str

    def __call__(self, array: Array, node: Node) -> Array:
        label, text = array.info.label, text_of(array.dtype)
        if text is None:
            raise BadTypeError(f"{label} holds {array.dtype}, not text.")
        # Files often declare ASCII and hold UTF-8, which h5py would refuse.
        encoding, errors = self.encoding or "utf-8", self.errors
        try:
            b" ".decode(encoding, "ignore"), codecs.lookup_error(errors)
        except (LookupError, TypeError, ValueError) as error:
            raise BadValueError(f"{label}: {error}.") from None

        def decode(block: NDArray[Any]) -> NDArray[Any]:
            items = block.reshape(-1).tolist()
            try:
                decoded = items if block.dtype.kind in "UT" else [item.decode(encoding, errors) for item in items]
            except UnicodeDecodeError as error:
                raise BadValueError(
                    f"{label}: {error.object!r:.60} is not {encoding} text. Pass its encoding, or errors='replace'."
                ) from None
            return np.array(decoded, object).reshape(block.shape)

        return _converted(array, np.dtype(object), decode)


@dataclass(frozen=True)
class Unpacked:
    def __call__(self, array: Array, node: Node) -> Array:
        label, packing = array.info.label, encoding_of(node, array, PACKING).packing
        packing.check(label)
        if packing.is_plain and packing.unwritten is None and packing.dtype == array.dtype:
            return array
        if array.dtype.kind not in "iufc":
            return array
        return _converted(array, packing.dtype, partial(packing.unpack, label=label))


@dataclass(frozen=True)
class Padded:
    """Pads an array with fill values, as netCDF does for a variable that is shorter than its dimension."""

    shape: Shape

    def __call__(self, array: Array, node: Node) -> Array:
        info, marks = array.info, encoding_of(node, array, PACKING).packing.marks
        box, fill = tuple(map(range, info.shape)), np.empty((), info.dtype)
        fill[()] = marks[0] if marks and np.can_cast(marks[0].dtype, fill.dtype) else fill_value_of(info)
        placement = Placement(box, {axis: Range(axis, each) for axis, each in enumerate(box)}, [])
        parts = Parts([Part(box, 0, lambda _: placement)] if all(box) else [], lambda _: info, fill)
        return array_for(replace(info, shape=self.shape, storage=parts))


@dataclass(frozen=True)
class Repeated:
    """As `numpy.repeat` along axis 0. It repeats a per-file value for each of that file's steps."""

    counts: tuple[int, ...]

    def __call__(self, array: Array, node: Node) -> Array:
        return RepeatedArray(array, np.cumsum(self.counts))


def converted(array: Array, source: Encoding, target: Encoding) -> Array:
    source = source.dated() if target.units.is_date else source
    return _converted(array, target.packing.stored, partial(convert, source=source, target=target))

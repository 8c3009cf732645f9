"""Values that are read from arrays in files."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.blocks import blocks
from slabwise._arrays.opening import array_for
from slabwise._arrays.read import read
from slabwise._arrays.spill import block_bytes
from slabwise._arrays.weights import weights_of
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape, element_bytes, slab_shape
from slabwise._conventions.variables import Variable
from slabwise._formats.info import ArrayInfo, Chunks
from slabwise._selection.selection import Selection, Where
from slabwise._stores.snapshot import unless_changed
from slabwise._write.values.array import Stored, Values
from slabwise._write.values.blocks import for_a_block, set_aside_in

Run: TypeAlias = Callable[[Callable[[Array], Any]], Any]  # does some work on the array's present version
_LEAST_READ_BYTES, _LEAST_FETCHED_BYTES = 2**11, 2**20  # shorter reads of a file or a URL are no cheaper


class Original(NamedTuple):
    """A group, dataset or named datatype to copy."""

    variable: Variable  # of a group, only its node and its place count
    values: Values | None = None  # where they are not the stored ones, as after `asstr`
    is_view: bool = False


def whole(info: ArrayInfo) -> Values:
    return _of(array_for(info), Selection.everything(info.shape))


def as_bytes(info: ArrayInfo, dtype: np.dtype[Any]) -> ArrayInfo:
    """The same array without any conversion, so that it reads as its stored bytes."""
    shape = info.outer_shape or ()
    plain: dict[str, Any] = dict.fromkeys(("conversion", "refusal", "subarray_dtype", "narrow_dtype"))
    return replace(info, shape=shape, chunk_shape=info.chunk_shape[: len(shape)], dtype=dtype, subarray_axes=0, **plain)


def of_variable(variable: Variable) -> Values:
    return _of(variable.array, variable.selection)


def _of(array: Array, selection: Selection) -> Values:
    return selected(lambda work: unless_changed((array.info.file,), work, array), array, selection)


def selected(run: Run, first: Array, selection: Selection) -> Values:
    first.begin(selection.size)  # verifies a checksum over the whole array, which no single block would
    info, shape = first.info, selection.shape
    file, dtype = info.file, info.exact_dtype

    def read_from(where: Where, source: Callable[[Array], Array], dtype: np.dtype[Any] | None) -> NDArray[Any]:
        part = selection.select(where, info.label)
        block, now = run(lambda array: (read(source(array), part, for_a_block(), dtype=dtype), array.info.file))
        if not (file.is_ours and file.is_stored) and now.stamp != file.stamp:
            raise file.changed_error()
        return np.asarray(block)

    def read_block(where: Where) -> NDArray[Any]:
        return read_from(where, lambda array: array, dtype)

    def weigh(where: Where) -> NDArray[np.int64]:
        return read_from(where, lambda array: weights_of(array, block_bytes()), None)

    def is_unwritten(where: Where) -> bool:
        storage = info.storage
        if not isinstance(storage, Chunks) or (storage.objects and not storage.source.is_direct):  # too costly to ask
            return False
        part = selection.select(where, info.label)
        return not run(lambda array: array.measure(part, Operation()).bytes_read)

    @contextmanager
    def set_aside(folder: str) -> Iterator[Values]:
        is_few = selection.size * element_bytes(dtype) <= block_bytes()
        if selection.size <= 1 or (is_few and not (dtype.hasobject and weigh(()).sum() > block_bytes())):
            yield Values.of(read_block(()))
            return
        with set_aside_in(folder, shape, first.dtype) as (add, aside):
            with closing(blocks(run(lambda array: array), selection, block_bytes())) as pairs:
                for where, block in pairs:
                    add(where, block)
                    del block  # before the next is read
            yield replace(aside, dtype=dtype, read=lambda where: aside.read(where).astype(dtype, copy=False))

    stored = Stored(first, _sides(first, selection), set_aside, is_unwritten)
    return Values(shape, dtype, read_block, stored, weigh=weigh if dtype.hasobject else None, is_borrowed=False)


def _sides(array: Array, selection: Selection) -> Shape:
    info, chunk, ranges = array.info, array.chunk_shape, selection.ranges
    if info.is_sequential:
        return selection.shape  # seeking back would decode the stream from its start
    if chunk is None or (isinstance(info.storage, Chunks) and not info.filters and not info.storage.items):
        run_bytes = min(_LEAST_FETCHED_BYTES if info.file.is_remote else _LEAST_READ_BYTES, block_bytes() // 16)
        chunk = slab_shape(chunk or info.shape, run_bytes // (info.dtype.itemsize or 1), fortran=info.fortran)
    along = (1 if axis is None else -(-chunk[axis] // abs(ranges[axis].step)) for axis in selection.axes)
    return tuple(map(min, selection.shape, along))

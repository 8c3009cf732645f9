"""An image at several resolutions. As each block is written, its smaller copy is set aside for the next level."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base import config
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.shapes import Shape, grid_of, slabs
from slabwise._base.small_floats import name_of
from slabwise._base.threads import Lock
from slabwise._conventions.encoding import Encoding
from slabwise._conventions.grids import OF_THE_WHOLE
from slabwise._formats import checkpoint
from slabwise._formats.zarr.hierarchy import joined
from slabwise._stores.source import Source
from slabwise._write.tree.entries import Entry
from slabwise._write.tree.flattening import flatten
from slabwise._write.values.array import Values, Where
from slabwise._write.values.blocks import cuts_of, set_aside_in
from slabwise._write.values.chunking import checked_sides
from slabwise._write.values.sinks import Sink, pour
from slabwise._write.values.storage import StorageRequest, checked_overwrite
from slabwise._write.zarr import ome
from slabwise._write.zarr.chunks import ChunkSink
from slabwise._write.zarr.documents import attributes_of, is_array
from slabwise._write.zarr.saving import NewArray, save_entries
from slabwise._write.zarr.store import WritableStore, Writes
from slabwise._write.zarr.target import whole_store

_METHODS = ("mean", "nearest")
_LAST_SIDE, _CHUNK_BYTES, _PIECE_ELEMENTS = 256, 2**21, 2**18
_MOST_UNEVEN = 1.5  # z is halved too once its step is below this multiple of the finest step
_OF_CODES = ("flag_values", "flag_masks", "ColorMap")


def save_pyramid(
    source: Source, path: str, value: Any, requested: StorageRequest, method: Any, *, overwrite: Any, **description: Any
) -> None:
    if method is not True and not (isinstance(method, str) and method in _METHODS):
        raise BadValueError(f"pyramid is True, 'mean' or 'nearest', not {method!r:.60}.")
    store, inside = whole_store(source)
    top, overwrite = joined(inside, path[1:]), checked_overwrite(overwrite)
    label, first = f"{store.path}: /{top}", f"/{joined(top, '0')}"
    entry = flatten(store.path, first, value, **description)[first]
    if entry.kind != "array" or not (entry.value.dtype.kind in "biufc" or name_of(entry.value.dtype)):
        found = f"the dtype {entry.value.dtype}" if entry.kind == "array" else f"a {entry.kind}"
        raise BadTypeError(f"{label}: a pyramid is made of one array of numbers, not of {found}.")
    axes = ome.axes_of(entry, label)
    if not entry.value.size:
        raise BadValueError(f"{label}: a pyramid cannot be made of the empty shape {entry.value.shape}.")
    if store.version == 2:
        raise BadValueError(f"{label}: the store is Zarr 2, and OME-Zarr 0.5 needs Zarr 3. Write a new store.")
    values = entry.value.transposed(order := tuple(axis.source for axis in axes))
    method, factors = _usual_method(entry, label) if method is True else method, _factors(axes, values.shape)
    levels = {f"/{top}": Entry("group", attrs={"ome": ome.multiscales(axes, factors, method)})}
    own = {name: each for name, each in entry.attrs.items() if name not in (checkpoint.TYPE, "coordinates")}
    for number, each in enumerate(factors):  # `_write` gives the later ones their values
        level = (
            Values.of(np.broadcast_to(np.zeros((), values.dtype), grid_of(values.shape, each))) if number else values
        )
        attrs = {name: each for name, each in own.items() if not number or name not in OF_THE_WHOLE}
        dims = tuple(axis.name for axis in axes)
        levels[f"/{joined(top, str(number))}"] = Entry(
            "array", level, attrs, dims, unwritten=entry.unwritten, is_described=True
        )
    write = partial(_write, factors, method)
    stale = _old_levels(store, top)[len(factors) :] if overwrite is True else []
    save_entries(
        store, top, levels, _request(requested, axes, order, values, label), overwrite, write=write, stale=stale
    )


def _old_levels(store: WritableStore, top: str) -> list[str]:
    """The levels of a pyramid that was saved there before."""
    if "ome" not in attributes_of(store.document(top) or {}):
        return []
    levels = (joined(top, str(number)) for number in itertools.count())
    return list(itertools.takewhile(lambda node: is_array(store.document(node)), levels))


def _usual_method(entry: Entry, label: str) -> str:
    """The default: "nearest" for labels and for values with a missing-value mark, whose means are meaningless."""
    dtype, packing = entry.value.dtype, Encoding.of(label, entry.value.dtype, entry.attrs).packing
    is_marked = packing.is_masked or packing.raw != packing.stored or (entry.unwritten is not None)
    is_codes = (
        dtype.kind == "b"
        or (dtype.kind in "iu" and dtype.itemsize == 8)
        or not entry.attrs.keys().isdisjoint(_OF_CODES)
    )
    return "nearest" if is_marked or is_codes else "mean"


def _factors(axes: list[ome.Axis], shape: Shape) -> list[Shape]:
    """Each level's downsampling factors. z is halved only once the voxels are about cubes."""
    space = [at for at, axis in enumerate(axes) if axis.name in ome.SPACE]
    is_known = all(axes[at].step and axes[at].unit == axes[space[0]].unit for at in space)
    found = [(1,) * len(shape)]
    while max((sizes := grid_of(shape, found[-1]))[at] for at in space) > _LAST_SIDE:
        steps = {at: (axes[at].step or 1) * found[-1][at] if is_known else 1 for at in space if sizes[at] > 1}
        halved = [at for at, step in steps.items() if axes[at].name != "z" or step < _MOST_UNEVEN * min(steps.values())]
        found.append(tuple(factor * (2 if at in halved else 1) for at, factor in enumerate(found[-1])))
    return found


def _request(
    requested: StorageRequest, axes: list[ome.Axis], order: Shape, values: Values, label: str
) -> StorageRequest:
    """The storage of all levels. The caller gives chunks in the order of the value's axes, not OME-Zarr's."""

    def in_order(sides: Any, what: str) -> Shape | None:
        if sides is None or sides is True:
            return None
        given = checked_sides(sides, tuple(values.shape[order.index(at)] for at in range(len(order))), what, label)
        return tuple(given[at] for at in order)

    chunks, shards = in_order(requested.chunks, "chunks"), in_order(requested.shards, "shards")
    if chunks is None and shards is None:
        sides = [1] * len(axes)
        while 2 * math.prod(sides) * values.dtype.itemsize <= _CHUNK_BYTES and (
            short := [at for at, axis in enumerate(axes) if axis.name in ome.SPACE and sides[at] < values.shape[at]]
        ):
            sides[min(reversed(short), key=sides.__getitem__)] *= 2
        chunks = tuple(sides)
    return StorageRequest(chunks, "zstd" if requested.compression == "keep" else requested.compression, shards=shards)


def _write(factors: list[Shape], method: str, arrays: dict[str, NewArray]) -> None:
    levels = list(arrays.values())
    values, earlier = levels[0].values, ExitStack()
    with ExitStack() as stack:
        for level, own, coarser in zip(levels, factors, factors[1:], strict=False):
            sink, steps = level.sink(values), tuple(map(operator.floordiv, coarser, own))
            later = stack.enter_context(ExitStack())
            add, smaller = later.enter_context(set_aside_in(sink.folder, grid_of(values.shape, steps), values.dtype))
            pour(values, _DownsamplingSink(sink, values.shape, steps, method, add))
            earlier.close()
            values, earlier = smaller, later
        pour(values, levels[-1].sink(values))


class _DownsamplingSink(Sink):
    splits_chunks = False

    def __init__(
        self, sink: ChunkSink, shape: Shape, steps: Shape, method: str, add: Callable[[Where, NDArray[Any]], None]
    ) -> None:
        self._sink, self._steps, self._method, self._add, self._lock = sink, steps, method, add, Lock()
        self.label, self.folder, self.most_elements = sink.label, sink.folder, sink.most_elements
        self.cuts = cuts_of(
            shape, tuple(math.lcm(cut.widest, step) for cut, step in zip(sink.cuts, steps, strict=True))
        )
        self._work = Writes(config.current().threads)

    def write(self, where: Where, block: NDArray[Any]) -> None:
        self._work.start(block.nbytes, self._halve, where, block)
        self._sink.write(where, block)

    def _halve(self, where: Where, block: NDArray[Any]) -> None:
        pairs = zip(where, self._steps, strict=True)
        smaller = (
            block[tuple(slice(None, None, step) for step in self._steps)]
            if self._method == "nearest"
            else _means(block, self._steps)
        )
        with self._lock:
            self._add(tuple(slice(part.start // step, -(-part.stop // step)) for part, step in pairs), smaller)

    def finish(self, *, frees: bool = False) -> None:
        self._sink.finish(frees=frees)
        self._work.wait()

    def close(self) -> None:
        self._work.close()
        self._sink.close()


def _means(block: NDArray[Any], steps: Shape) -> NDArray[Any]:
    """The means of pairs along each axis whose step is 2, in pieces that fit the cache. Integers are rounded."""
    dtype, count, result = block.dtype, math.prod(steps), np.empty(grid_of(block.shape, steps), block.dtype)
    wide = np.dtype("c16" if dtype.kind == "c" else "f8")
    if dtype.kind in "biu":
        wide = np.dtype({1: "i2", 2: "i4", 4: "i8"}.get(dtype.itemsize, "O"))
    for where in slabs(result.shape, _PIECE_ELEMENTS // count):
        piece = block[
            tuple(slice(part.start * step, part.stop * step) for part, step in zip(where, steps, strict=True))
        ]
        with np.errstate(all="ignore", over="raise"):
            try:
                total = _sums(piece, steps, wide)
            except FloatingPointError:  # dividing first costs another pass, so only the largest floats get it
                result[where] = _sums(piece / count, steps, wide)
                continue
            result[where] = (total + count // 2) >> (count.bit_length() - 1) if dtype.kind in "biu" else total / count
    return result


def _sums(total: NDArray[Any], steps: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    for axis in np.flatnonzero(np.array(steps) == 2):
        pairs = total.swapaxes(0, axis)
        if len(pairs) % 2:  # an odd last element counts twice
            pairs = np.concatenate([pairs, pairs[-1:]])
        total = np.add(pairs[::2], pairs[1::2], dtype=dtype, casting="unsafe").swapaxes(0, axis)
    return total

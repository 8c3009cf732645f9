"""The value of an assignment, brought into the shape of the selection."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.shapes import Shape, check_broadcast
from slabwise._selection.selection import Selection, shape_of
from slabwise._write.values.array import Values, Where
from slabwise._write.values.casts import as_stored, check_fits
from slabwise._write.values.intake import as_values


def field_values(value: Any, dtype: np.dtype[Any], fields: str | list[str], shape: Shape, label: str) -> Values:
    """The value of an assignment to some fields, as records of `dtype`, which has only those."""
    if not isinstance(fields, str):
        return as_values(value, label, like=dtype)
    field = dtype[0]
    values = as_values(value, label, like=field.base)
    check_broadcast(values.shape, shape + field.shape, label)
    records = np.zeros(values.shape[: max(len(values.shape) - len(field.shape), 0)], dtype)
    if values.size:
        check_fits(values.dtype, field.base, label)
        records[fields] = as_stored(values.everything(), field.base, label)
    return as_values(records, label, like=dtype)


def ascending(ranges: Iterable[range]) -> list[range]:
    return [span if span.step > 0 else span[::-1] for span in ranges]


def broadcast(values: Values, selection: Selection) -> Values:
    """The values broadcast to a selection, with one ascending axis for each of the dataset's."""
    ranges, wanted = selection.ranges, selection.shape
    pairs = [(None, 1)] * len(values.shape) + list(zip(selection.axes, wanted, strict=True))
    pairs = pairs[len(wanted) :]
    axes = [axis for axis, _ in pairs]
    shape = tuple(len(span) for span in ranges)
    own_axis = {axis: own for own, axis in enumerate(axes) if axis is not None and values.shape[own] != 1}

    if values.dask is not None:
        key = [
            slice(None, None, 1 if ranges[axis].step > 0 else -1) if axis is not None and axis in own_axis else 0
            for axis in axes
        ]
        expanded = values.dask[tuple(key)][tuple(slice(None) if at in own_axis else None for at in range(len(shape)))]
        return Values.of_dask(np.broadcast_to(expanded, shape))

    def read(where: Where) -> NDArray[Any]:
        parts, flips = [slice(0, 1)] * len(axes), [slice(None)] * len(axes)
        for axis, own in own_axis.items():
            parts[own] = part = where[axis]
            if ranges[axis].step < 0:
                parts[own], flips[own] = slice(shape[axis] - part.stop, shape[axis] - part.start), slice(None, None, -1)
        block, sides = values.read(tuple(parts)), shape_of(where)
        block = block[tuple(flips)] if flips else block
        return np.broadcast_to(
            block.reshape([side if axis in own_axis else 1 for axis, side in enumerate(sides)]), sides
        )

    if stored := values.stored:
        own = stored.sides
        sides = None if own is None else tuple(own[own_axis[at]] if at in own_axis else 1 for at in range(len(shape)))
        stored = stored.derived(lambda aside: broadcast(aside, selection), sides)
    weigh = values.weigh and broadcast(Values(values.shape, np.dtype(np.int64), values.weigh), selection).read
    return Values(shape, values.dtype, read, stored, weigh=weigh)


def by_indexer(block: NDArray[Any], selection: Selection) -> NDArray[Any]:
    """Broadcast to a selection, with an axis for each of its indexers."""
    block = np.broadcast_to(block.reshape(block.shape[max(block.ndim - len(selection.shape), 0) :]), selection.shape)
    return block.reshape([each.length for each in selection.indexers])

"""Assignment to an array that exists. It is checked in full before it touches the file."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from h5py import h5s
from numpy.typing import NDArray

from slabwise._base.operation import Operation
from slabwise._base.shapes import check_broadcast, slabs
from slabwise._selection.indexers import Listed, Points, Range
from slabwise._selection.parts import part_of
from slabwise._write.handle import Select
from slabwise._write.hdf5.existing import existing_array, will_cache
from slabwise._write.hdf5.fill import Target, write_ranges
from slabwise._write.hdf5.names import label_of
from slabwise._write.hdf5.writer import Writer
from slabwise._write.tree.reconciling import reconciled
from slabwise._write.values.array import Values
from slabwise._write.values.broadcasting import ascending, broadcast, by_indexer, field_values
from slabwise._write.values.casts import as_stored
from slabwise._write.values.overlap import TemporaryCopies

_LEAST_BOX_ELEMENTS = 128  # smaller boxes are written faster as lists of their points


def assign(writer: Writer, path: str, select: Select, value: Any, fields: str | list[str] | None) -> None:
    label = label_of(writer, path)
    with writer.using(), TemporaryCopies(writer.folder, writer.holds) as copied_if_own:
        array = whole = existing_array(writer, path)
        selection = select(array.shape, label)
        if fields:
            array = array.fields([fields] if isinstance(fields, str) else fields)
            values = field_values(value, array.dtype, fields, selection.shape, label)
        else:
            values, _ = reconciled(array, value, label, selection)
        target, values = array.target, copied_if_own(array.checked(values, label))
        writer.forget_encodings(but=whole)
        check_broadcast(values.shape, selection.shape, label)
        if not selection.size:
            return
        will_cache(writer, whole, selection.size)
        if selection.is_ranges and len(selection.axes) == len(selection.shape):
            values = broadcast(values, selection)
            with writer.changing(path):
                write_ranges(writer, target, ascending(selection.ranges), values, label)
            return
        block = by_indexer(as_stored(values.everything(), target.dtype, label), selection)
        with writer.changing(path):
            for where, listed in selection.batches(Operation().settings.most_points):
                _write_listed(writer, target, listed, part_of(block, where), label)


def _write_listed(writer: Writer, target: Target, listed: list[Listed], block: NDArray[Any], label: str) -> None:
    """`block` has an axis for each indexer. Where an index repeats, the last value stays, as in NumPy."""
    spans = [each for each in listed if isinstance(each, Range)]
    lists = [each for each in listed if isinstance(each, Points)]
    if math.prod(each.length for each in spans) < _LEAST_BOX_ELEMENTS and not target.packed_bits and listed:
        for where in slabs(block.shape, Operation().settings.most_points):
            _write_points(target, [each.part(part) for each, part in zip(listed, where, strict=True)], block[where])
            writer.checkpoint()
        return
    places = [at for at, each in enumerate(listed) if isinstance(each, Points)]
    order = places + sorted((at for at in range(len(listed)) if at not in places), key=lambda at: listed[at][0])
    block = block.transpose(order)
    for point in itertools.product(*(range(each.length) for each in lists)):
        ranges = {each.axis: each.indices for each in spans}
        for each, at in zip(lists, point, strict=True):
            ranges |= {axis: range(int(c[at]), int(c[at]) + 1) for axis, c in zip(each.axes, each.columns, strict=True)}
        box = [ranges[axis] for axis in range(len(ranges))]
        part = part_of(block, (slice(at, at + 1) for at in point)).reshape([len(span) for span in box])
        part = part_of(part, (slice(None, None, 1 if span.step > 0 else -1) for span in box))
        write_ranges(writer, target, ascending(box), Values.of(part), label)
        writer.checkpoint()


def _write_points(target: Target, listed: list[Listed], block: NDArray[Any]) -> None:
    space = target.dataset.get_space()
    points = np.empty((*block.shape, len(space.shape)), np.uint64)
    for place, each in enumerate(listed):
        columns = zip(each.axes, each.columns, strict=True) if isinstance(each, Points) else [(each.axis, each.indices)]
        for axis, column in columns:
            points[..., axis] = np.expand_dims(column, tuple(at for at in range(block.ndim) if at != place))
    space.select_elements(points.reshape(block.size, -1))
    values = np.ascontiguousarray(block).reshape(-1)
    target.dataset.write(h5s.create_simple(values.shape), space, values, target.memory_type)

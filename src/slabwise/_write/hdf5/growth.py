"""Appending to an array, and resizing it. Each is checked in full before it touches the file."""

from __future__ import annotations

from typing import Any

from h5py import h5a

from slabwise._base.errors import BadValueError
from slabwise._base.shapes import Shape
from slabwise._conventions.encoding import ENCODING
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.file import decode
from slabwise._write.hdf5 import attributes
from slabwise._write.hdf5.applying import apply
from slabwise._write.hdf5.change import Change
from slabwise._write.hdf5.copies import Copier
from slabwise._write.hdf5.dimensions import is_unlimited
from slabwise._write.hdf5.existing import ExistingDataset, existing_array, will_cache
from slabwise._write.hdf5.fill import fill, write_ranges
from slabwise._write.hdf5.names import has_other_names, is_link, label_of, place_of
from slabwise._write.hdf5.operations import write
from slabwise._write.hdf5.writer import Writer
from slabwise._write.tree.appending import first_rows, planned_rows, wanted_shape
from slabwise._write.tree.steps import Steps
from slabwise._write.values.overlap import TemporaryCopies
from slabwise._write.values.sinks import in_one_graph
from slabwise._write.values.storage import AS_STORED, StorageRequest


def append(
    writer: Writer, path: str, value: Any, requested: StorageRequest, *, attrs: Any, dtype: Any, dims: Any
) -> None:
    label = label_of(writer, path)
    with writer.using(), TemporaryCopies(writer.folder, writer.holds) as copied_if_own:
        if path not in writer.open_arrays and (not place_of(writer, path)[1] or _is_only_a_dimension(writer, path)):
            first = first_rows(writer.path, path, value, writer.root, is_unlimited, attrs=attrs, dtype=dtype, dims=dims)
            write(writer, path, first, requested, attrs=attrs, dims=dims)
            return
        array = existing_array(writer, path)
        rows, given = planned_rows(array, value, label, attrs=attrs, dtype=dtype, dims=dims)
        rows, notes, shape = copied_if_own(rows), attributes.checked(given, label), array.shape
        if not given.keys().isdisjoint(ENCODING):
            writer.forget_encodings()
        if not rows.shape[0] and not notes:
            return
        grown = (shape[0] + rows.shape[0], *shape[1:])
        array = _with_room(writer, path, array, shape, grown)
        will_cache(writer, array, rows.size)
        with writer.changing(path):
            target, ranges = array.target, [range(shape[0], grown[0]), *map(range, shape[1:])]
            if grown != shape:
                target.dataset.set_extent(grown)
            write_ranges(writer, target, ranges, rows, label)
            if notes:
                attributes.store(target.dataset, notes, in_place=True)


def _is_only_a_dimension(writer: Writer, path: str) -> bool:
    target = place_of(writer, path)[0]
    with writer.asking(path):
        may_be = not is_link(writer, target) and h5a.exists(writer.handle, b"REFERENCE_LIST", obj_name=target)
    return may_be and scales.is_only_a_dimension(writer.root().find(path))


def append_steps(writer: Writer, path: str, value: Any, dim: str, requested: StorageRequest, **options: Any) -> None:
    steps = Steps(writer.path, path, value, dim, **options)
    with writer.using(), TemporaryCopies(writer.folder, writer.holds) as copied_if_own:
        if (planned := steps.planned(writer.root())) is None:
            write(writer, path, steps.first(), requested)
            return
        checked = [existing_array(writer, each.path).checked(each.rows, each.label) for each in planned]
        checked = list(map(copied_if_own, checked))
        for each in planned:  # any refusal comes before the first rebuild
            _needed_maxshape(writer, existing_array(writer, each.path), each.before, each.after)
        for each in planned:
            _with_room(writer, each.path, existing_array(writer, each.path), each.before, each.after)
        writer.forget_encodings()
        targets = [existing_array(writer, each.path).target for each in planned]
        with writer.changing(path), in_one_graph():
            for each, target, rows in zip(planned, targets, checked, strict=True):
                target.dataset.set_extent(each.after)
                fill(writer, target, each.ranges, rows, each.label)


def resize(writer: Writer, path: str, size: Any, axis: Any) -> None:
    label = label_of(writer, path)
    with writer.using():
        array = existing_array(writer, path)
        wanted = wanted_shape(shape := array.shape, array.dtype, size, axis, label)
        if wanted != shape:
            writer.forget_encodings()
            array = _with_room(writer, path, array, shape, wanted)
            with writer.changing(path):
                array.target.dataset.set_extent(wanted)


def _needed_maxshape(
    writer: Writer, array: ExistingDataset, shape: Shape, wanted: Shape
) -> tuple[int | None, ...] | None:
    """The maxshape to rebuild the dataset with, or None if it can be resized in place."""
    limited = [axis for axis, most in enumerate(array.maxshape) if most is not None and wanted[axis] != shape[axis]]
    is_tight = bool(limited) and (array.chunks is None or any(wanted[at] > (array.maxshape[at] or 0) for at in limited))
    # When a dataset of one chunk is emptied, libhdf5 frees that chunk but keeps its address.
    if 0 in wanted and None not in array.maxshape and array.chunks is not None:
        is_tight = all(map(int.__le__, array.maxshape, array.chunks)) or is_tight  # type: ignore[arg-type]
    if not is_tight:
        return None
    if has_other_names(writer, array.path):
        raise BadValueError(
            f"{label_of(writer, decode(array.path))} has a fixed size, and other names tie it in place."
        )
    return tuple(None if axis in limited else most for axis, most in enumerate(array.maxshape))


def _with_room(writer: Writer, path: str, array: ExistingDataset, shape: Shape, wanted: Shape) -> ExistingDataset:
    """The dataset, rebuilt if it cannot take that shape. Fixed netCDF dimensions that change are rebuilt too."""
    axes = [axis for axis, length in enumerate(wanted) if length != shape[axis]]
    maxshape = _needed_maxshape(writer, array, shape, wanted)
    if maxshape is None and (not array.is_attached or array.free_axes.issuperset(axes)):
        return array
    with Change(writer, True) as change:
        copier = Copier(change, AS_STORED)
        node = change.root.find(decode(array.path))
        if maxshape is not None:
            copier.rebuild(node.path, maxshape)
        attached = scales.attached_scales(node, len(shape))
        fixed = {change.root.path_of(scale): scale for axis in axes for scale in attached[axis][-1:]}
        for place, scale in fixed.items():
            if scales.dimension_id(scale) is not None and not is_unlimited(scale):
                copier.rebuild(place, (None, *(scale.maxshape() or ())[1:]))
        if change.steps:
            apply(change, path)
    array = existing_array(writer, path)
    array.free_axes.update(axes)
    return array

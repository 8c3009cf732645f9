"""Values that go into an array which exists, converted into that array's Encoding."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from h5py import h5a

from slabwise._conventions.comparison import compare
from slabwise._conventions.conversion import convert
from slabwise._conventions.encoding import ENCODING, Coordinate, Encoding
from slabwise._conventions.units import units_of_dtype
from slabwise._conventions.variables import Variable
from slabwise._errors import BadValueError
from slabwise._formats.hdf5.file import decode
from slabwise._selection.selection import Selection
from slabwise._write import labelled
from slabwise._write.existing import ExistingArray
from slabwise._write.values import Values, as_values
from slabwise._write.writer import Writer

_WAY_OUT = "To store its numbers as they are, pass numpy.asarray(value)."


def reconciled(
    writer: Writer,
    array: ExistingArray,
    value: Any,
    label: str,
    selection: Selection | None = None,
    *,
    attrs: Any = None,
    may_round: bool = False,
) -> Values:
    """For an assignment to a `selection`, or else for rows to append, which `attrs` may describe."""
    dtype = array.target.dtype
    values, theirs = _described(value, label, dtype)
    given = {name: attrs[name] for name in ENCODING if name in attrs} if attrs else {}
    is_time = values.dtype.kind in "mM" and dtype.kind in "iuf"
    if theirs is None and not given and not is_time:
        if values.dtype.kind == "f" and dtype.kind in "iu" and values.size and _may_be_scaled(array):
            _refuse_floats(_encoding_of(writer, array), label)
        return values
    ours = _encoding_of(writer, array)
    if is_time:
        values, theirs = _as_numbers(values, ours, label)
    elif given:
        base = replace(ours.without_axes(), label="the value") if theirs is None else theirs
        described = Encoding.of(base.label, values.dtype, {**base.attrs, **given})
        if theirs is None and values.dtype.kind == "f" and dtype.kind in "iu" and described.packing.is_scaled:
            _refuse_floats(described, label)
        theirs = replace(base, packing=described.packing, units=described.units, attrs=described.attrs)
    assert theirs is not None
    if selection is not None and selection.is_ranges and array.shape and selection.ranges[0] == range(array.shape[0]):
        ours = _variable(writer, array).encoding  # with the coordinates of its first axis
    ours, axes = _aligned(ours, array, selection, values.shape)
    is_same, conflict = compare(ours, theirs, axes=axes)
    if ours.is_blank and theirs.packing.is_scaled:
        conflict = f"{theirs.label} is packed, but {label} has no attributes. Pass `.unpacked` for its physical values."
    if conflict:
        raise BadValueError(f"{conflict} {_WAY_OUT}")
    is_same &= theirs.packing.unwritten is None or repr(theirs.packing.unwritten) == repr(ours.packing.unwritten)
    if is_same or not values.size or dtype.kind not in "iufc" or values.dtype.kind not in "biufc":
        return values
    return values.mapped(ours.packing.stored, partial(convert, source=theirs, target=ours, may_round=may_round))


def forget_encodings(writer: Writer, but: ExistingArray | None = None) -> None:
    """After a change that may be to an attribute or a coordinate."""
    for each in writer.open_arrays.values():
        if each is not but:
            each.encoding = None


def _described(value: Any, label: str, dtype: np.dtype[Any]) -> tuple[Values, Encoding | None]:
    """Its Encoding is None if it says nothing of itself."""
    encoding = None
    if hasattr(type(value), "_as_values") and hasattr(type(value), "_as_source"):
        encoding = value._as_source().variable.encoding
    elif dtype.kind not in "mM" and type(value) is not np.ndarray and (own := labelled.described(value, label)):
        value, encoding = (value, None) if own.values is None else (own.values, _of_labelled(own, label))
    return as_values(value, label, like=dtype), None if encoding is None or encoding.is_blank else encoding


def _of_labelled(value: labelled.Labelled, label: str) -> Encoding:
    def coordinates(wanted: Set[int]) -> list[Coordinate]:
        found = []
        for name, each in value.members.items():
            if set(each.dims) <= {value.dims[axis] for axis in wanted if axis < len(value.dims)}:
                values, axes = as_values(each.values, label), tuple(map(value.dims.index, each.dims))
                own = Encoding.of(f"its {name!r}", values.dtype, each.attrs)
                found.append(Coordinate(name, axes, each.dims == (name,), values.shape, own, values.read))
        return found

    encoding = Encoding.of("the value", as_values(value.values, label).dtype, value.attrs)
    return replace(encoding, dims=value.dims, coordinates=coordinates)


def _as_numbers(times: Values, target: Encoding, label: str) -> tuple[Values, Encoding]:
    unit = np.datetime_data(times.dtype)[0]
    unit = "D" if unit in "YMW" and (times.dtype.kind == "M" or unit == "W") else unit
    dtype = np.dtype(f"{times.dtype.kind}8[{'ns' if unit == 'generic' else unit}]")
    units = units_of_dtype(dtype)
    if units.quantity != target.units.quantity:
        raise BadValueError(f"{label} has the units {target.units}, so it cannot take values of {times.dtype}.")
    encoding = Encoding.of("the value", np.dtype("i8"), {"_FillValue": np.array("NaT", dtype).view("i8")[()]})
    return times.mapped(np.dtype("i8"), lambda block: block.astype(dtype).view("i8")), encoding.with_units(units)


def _may_be_scaled(array: ExistingArray) -> bool:
    return any(h5a.exists(array.target.dataset, name) for name in (b"scale_factor", b"add_offset"))


def _refuse_floats(encoding: Encoding, label: str) -> None:
    if encoding.packing.is_scaled:
        raise BadValueError(
            f"{label} holds packed integers, so floats could be either those or physical values. Pass integers to "
            "store them as they are, or an `.unpacked` View or an xarray DataArray to have it packed."
        )


def _variable(writer: Writer, array: ExistingArray) -> Variable:
    root, path = writer.root(), decode(array.path)
    return Variable(root, path, root.find(path))


def _encoding_of(writer: Writer, array: ExistingArray) -> Encoding:
    """It is kept from one append to the next, since looking at the file writes out what libhdf5 has cached."""

    @cache
    def across() -> list[Coordinate]:
        found = _variable(writer, array).encoding.coordinates(set(range(1, len(array.shape))))
        return [each._replace(read=Values.of(each.read(())).read, key=None) for each in found]

    def coordinates(axes: Set[int]) -> list[Coordinate]:
        return [each for each in across() if axes >= set(each.axes)]

    if array.encoding is None:
        array.encoding = replace(_variable(writer, array).encoding, coordinates=coordinates)
    return array.encoding


def _aligned(
    encoding: Encoding, array: ExistingArray, selection: Selection | None, shape: Sequence[int]
) -> tuple[Encoding, list[int]]:
    """With the axes that a value of this shape meets, and which of those it fills from end to end."""
    if selection is None:
        return encoding, list(range(1, len(shape))) if len(shape) == len(array.shape) else []
    if not selection.is_ranges or len(shape) > len(selection.axes):
        return encoding, []
    met, ranges = selection.axes[len(selection.axes) - len(shape) :], selection.ranges
    whole = [axis for axis, length in zip(met, shape, strict=True) if axis is not None and length == array.shape[axis]]
    filled = {axis: met.index(axis) for axis in whole if ranges[axis] == range(array.shape[axis])}

    def coordinates(axes: Set[int]) -> list[Coordinate]:
        kept = encoding.coordinates({axis for axis, place in filled.items() if place in axes})
        return [each._replace(axes=tuple(filled[axis] for axis in each.axes)) for each in kept]

    dims = tuple(None if axis is None else encoding.dims[axis] for axis in met)
    return replace(encoding, dims=dims, coordinates=coordinates), list(filled.values())

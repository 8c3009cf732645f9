"""Values that go into an array which exists, converted into that array's Encoding."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadValueError
from slabwise._base.foreign import is_instance
from slabwise._base.shapes import Shape
from slabwise._conventions.comparison import compare, difference
from slabwise._conventions.conversion import convert
from slabwise._conventions.encoding import ENCODING, Coordinate, Encoding
from slabwise._conventions.grids import PLACE
from slabwise._conventions.packing import PACKING, SCALING
from slabwise._conventions.variables import Variable
from slabwise._selection.indexers import Range
from slabwise._selection.selection import Selection
from slabwise._write.values import dates, labelled
from slabwise._write.values.array import Values
from slabwise._write.values.intake import as_values

_WAY_OUT = "To store its numbers as they are, pass numpy.asarray(value)."


class ExistingArray(ABC):
    """An array that is about to change. It caches its Encoding from one change to the next."""

    encoding: Encoding | None = None  # cached by `_encoding_of`
    first_labels: tuple[str, Encoding] | None = None  # the path of its first axis's coordinate, found with `encoding`
    earlier_labels: Sequence[Coordinate] = ()  # the coordinates of earlier appends, if the file lacks them
    known_dims: tuple[str | None, ...] | None = None

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]: ...

    @abstractmethod
    def variable(self) -> Variable:
        """The array as a reader would find it now. This may be costly."""

    @abstractmethod
    def checked(self, values: Values, label: str) -> Values:
        """Raise for a value that would not survive being stored. Lazy values may be checked only later."""

    def stores_as(self, dtype: np.dtype[Any], label: str) -> bool:
        """Whether an array created with that dtype would be stored as this one is."""
        return dtype.newbyteorder("=") == self.dtype.newbyteorder("=") or (
            dtype.kind in "OTU" and self.dtype.kind == "T"
        )

    @abstractmethod
    def has_attribute(self, name: str) -> bool: ...

    @abstractmethod
    def labels(self, path: str, rows: slice) -> NDArray[Any] | None:
        """Those rows of another array of its file, as far as they exist. None unless that has one axis."""


def reconciled(
    array: ExistingArray,
    value: Any,
    label: str,
    selection: Selection | None = None,
    *,
    attrs: Any = None,
    may_round: bool = False,
) -> tuple[Values, Encoding | None]:
    """The value in the array's Encoding, and the value's own Encoding if it has one.

    It is assigned to `selection`, or without one it is appended, and `attrs` may then describe it.
    """
    dtype = array.dtype
    if isinstance(value, list | tuple) and value and all(map(_is_from_a_file, value)):
        rows = (reconciled(array, each, label, selection, attrs=attrs, may_round=may_round) for each in value)
        return as_values([each.everything() for each, _ in rows], label, like=dtype), None
    values, theirs = _described(value, label, dtype)
    if theirs is None and (stated := _foreign_attributes(value)) and _encoding_of(array).attrs:
        theirs = Encoding.of("the value", values.dtype, stated)
    given = {name: attrs[name] for name in ENCODING if name in attrs} if attrs else {}
    is_time = values.dtype.kind in "mM" and dtype.kind in "iuf"
    if theirs is None and not given and not is_time:
        if values.dtype.kind == "f" and dtype.kind in "iu" and values.size and any(map(array.has_attribute, SCALING)):
            refuse_floats(_encoding_of(array), label)
        return values, None
    ours = _encoding_of(array)
    if selection is None and array.shape[:1] == (0,):  # it is empty, so the first rows may set its Encoding
        ours = _restated(ours, dtype, {**({} if ours.attrs else unpacked_attrs(theirs)), **given})
    if is_time:
        values, theirs = dates.as_integers(values)
        dates.check_units(theirs, ours.units, label)
    elif given and not labelled.has_decoded_times(value):
        is_bare = theirs is None
        theirs = _restated(theirs or replace(ours.without_axes(), label="the value"), values.dtype, given)
        if is_bare and values.dtype.kind == "f" and dtype.kind in "iu":
            refuse_floats(theirs, label)
    assert theirs is not None
    if selection is not None and selection.is_ranges and array.shape and selection.ranges[0] == range(array.shape[0]):
        ours = array.variable().encoding  # with the coordinates of its first axis
    ours, axes = _aligned(ours, array, selection, values.shape)
    is_moved = selection is not None and theirs.label == ours.label  # a copy within one array may shift coordinates
    is_same, conflict = compare(ours, theirs, axes=None if is_moved else axes)
    if ours.is_blank and theirs.packing.is_scaled:
        conflict = f"{theirs.label} is packed, but {label} has no attributes. Pass `.unpacked` for its physical values."
    is_rows = selection is None and len(values.shape) == len(array.shape)
    if is_rows and not conflict:
        conflict = _against_earlier_rows(array, ours, theirs, axes)
    if conflict:
        raise BadValueError(f"{conflict} {_WAY_OUT}")
    if is_rows and array.first_labels and theirs.dims[:1] == ours.dims[:1]:
        path, encoding = array.first_labels
        for each in theirs.coordinates({0}):
            if each.is_index:
                check_labels(partial(array.labels, path), path, encoding, array.shape[0], each, label)
    return converted(values, theirs, ours, is_same=is_same, may_round=may_round), theirs


def converted(values: Values, theirs: Encoding, ours: Encoding, *, is_same: bool, may_round: bool = False) -> Values:
    """Convert values between two Encodings in which `compare` has found no conflict."""
    is_same &= theirs.packing.unwritten is None or repr(theirs.packing.unwritten) == repr(ours.packing.unwritten)
    if is_same or not values.size or ours.packing.stored.kind not in "iufc" or values.dtype.kind not in "biufc":
        return values
    source, target = theirs.without_axes(), ours.without_axes()  # which can go to the workers of a cluster
    return values.mapped(ours.packing.stored, partial(convert, source=source, target=target, may_round=may_round))


def check_labels(
    read: Callable[[slice], NDArray[Any] | None],
    path: str,
    encoding: Encoding,
    start: int,
    theirs: Coordinate,
    label: str,
) -> None:
    """If the coordinate at `path` already covers the new rows, its values must be those that they bring."""
    stored = read(slice(start, start + theirs.shape[0])) if len(theirs.shape) == 1 else None
    if stored is None or not (count := len(stored)):
        return
    values = Values.of(stored)
    ours = Coordinate(theirs.name, (0,), True, values.shape, encoding, values.read)
    if how := difference(ours, _in_memory(theirs, slice(count))):
        raise BadValueError(
            f"The rows for {label} have {theirs.name!r} {how} {path} has from row {start}, where they would go. Append "
            f"the earlier rows first, or name the axis otherwise. {_WAY_OUT}"
        )


def unpacked_attrs(encoding: Encoding | None) -> dict[str, Any]:
    """The attributes that do not depend on the packing or on the position in a grid."""
    pairs = encoding.with_units(encoding.units).attrs.items() if encoding else ()
    return {name: value for name, value in pairs if name not in (*PACKING, *PLACE)}


def _restated(encoding: Encoding, dtype: np.dtype[Any], attrs: dict[str, Any]) -> Encoding:
    if not attrs:
        return encoding
    new = Encoding.of(encoding.label, dtype, {**encoding.attrs, **attrs})
    return replace(encoding, packing=new.packing, units=new.units, attrs=new.attrs)


def _against_earlier_rows(array: ExistingArray, ours: Encoding, theirs: Encoding, axes: list[int]) -> str | None:
    """Where the file has no coordinates, compare with those of the rows that this writer appended before."""
    if not any(ours.dims[1:]) or ours.coordinates(set(axes)):
        return None
    if not array.earlier_labels or not array.shape[0]:
        array.earlier_labels = [_in_memory(each) for each in theirs.coordinates(set(axes))]
    earlier = replace(theirs, label="the earlier rows", coordinates=lambda _: array.earlier_labels)
    return compare(earlier, theirs, axes=axes).conflict


def _in_memory(coordinate: Coordinate, key: Any = ...) -> Coordinate:
    values, equals = Values.of(coordinate.read(())[key]), coordinate.equals if key is ... else None
    return coordinate._replace(shape=values.shape, read=values.read, key=None, equals=equals)


def _is_from_a_file(value: Any) -> bool:
    return hasattr(type(value), "_as_values") and hasattr(type(value), "_as_original")


def _foreign_attributes(value: Any) -> dict[str, Any]:
    """The attributes of an h5py or netCDF4 array, without a packing that netCDF4 has already applied."""
    if is_instance(value, "h5py", "Dataset"):
        return {name: value.attrs[name] for name in value.attrs if name in ENCODING}
    if not is_instance(value, "netCDF4", "Variable"):
        return {}
    return {name: value.getncattr(name) for name in value.ncattrs() if not (value.scale and name in PACKING)}


def _described(value: Any, label: str, dtype: np.dtype[Any]) -> tuple[Values, Encoding | None]:
    """The value's Values and its Encoding, which is None for bare numbers."""
    encoding = None
    if _is_from_a_file(value):
        encoding = value._as_original().variable.encoding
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


def refuse_floats(encoding: Encoding, label: str) -> None:
    if encoding.packing.is_scaled:
        raise BadValueError(
            f"{label} holds packed integers, so floats could be either those or physical values. Pass integers to "
            "store them as they are, or an `.unpacked` View or an xarray DataArray to have it packed."
        )


def _encoding_of(array: ExistingArray) -> Encoding:
    """The array's Encoding, cached between appends because reading an HDF5 file flushes libhdf5's caches."""

    @cache
    def across() -> list[Coordinate]:
        found = array.variable().encoding.coordinates(set(range(1, len(array.shape))))
        return [_in_memory(each) for each in found]

    def coordinates(axes: Set[int]) -> list[Coordinate]:
        return [each for each in across() if axes >= set(each.axes)]

    if array.encoding is None:
        variable = array.variable()
        array.encoding = replace(variable.encoding, coordinates=coordinates)
        found = variable.companions().get(variable.dims[0] or "") if variable.dims else None
        array.first_labels = None if found is None else (found.path, found.encoding_of_values)
    return array.encoding


def _aligned(
    encoding: Encoding, array: ExistingArray, selection: Selection | None, shape: Sequence[int]
) -> tuple[Encoding, list[int]]:
    """The Encoding reduced to the axes that a value of this shape covers, and those whose coordinates must agree."""
    lengths = array.shape
    axes: Sequence[int | None] = range(len(lengths))
    spans = {axis: range(length) for axis, length in enumerate(lengths) if axis}
    if selection is not None:
        spans = {each.axis: each.indices for each in selection.indexers if isinstance(each, Range)}
        if selection.is_ranges:
            axes = selection.axes
        elif len(selection.shape) == len(selection.indexers) == len(lengths):
            axes = [each.axis if isinstance(each, Range) else each.axes[0] for each in selection.indexers]
        else:
            return encoding, []
    if len(shape) > len(axes):
        return encoding, []
    met = axes[len(axes) - len(shape) :]
    # The coordinate of the first axis is often written only after the rows.
    spans = {axis: span for axis, span in spans.items() if axis or span == range(lengths[0])}
    filled = {axis: at for at, axis in enumerate(met) if axis in spans and len(spans[axis]) == shape[at]}

    def coordinates(wanted: Set[int]) -> list[Coordinate]:
        found = []
        for each in encoding.coordinates({axis for axis, place in filled.items() if place in wanted}):
            if any(spans[axis] != range(lengths[axis]) for axis in each.axes):
                if each.shape != tuple(lengths[axis] for axis in each.axes):
                    continue
                each = _in_memory(each, np.ix_(*(spans[axis] for axis in each.axes)))
            found.append(each._replace(axes=tuple(filled[axis] for axis in each.axes)))
        return found

    dims = tuple(None if axis is None else encoding.dims[axis] for axis in met)
    return replace(encoding, dims=dims, coordinates=coordinates), list(filled.values())

"""Nested lists and tuples, written straight into a device's memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base import casting
from slabwise._base.errors import BadTypeError, BadValueError, Error, MisfitError
from slabwise._base.shapes import MOST_AXES, Shape, slabs
from slabwise._devices import registry, transfer
from slabwise._devices.device import Device, in_private
from slabwise._devices.region import Region

ToNumpy = Callable[[Any], NDArray[Any] | None]  # an array of another library, or None for anything else
_MOST_SLOT_BYTES = 2**21
_SCALARS = (int, float, complex, str, bytes, np.generic)
_OF_MANY_DTYPES = (np.datetime64, np.timedelta64, np.void, np.record)  # NumPy would overflow or round a mixture


class _Widen(Exception):
    """The dtype that was guessed from the values so far is too narrow."""


def from_nested(value: Any, dtype: np.dtype[Any] | None, device: Device, to_numpy: ToNumpy) -> Region:
    """One pass, unless a dtype has to be inferred and a later value needs a wider one than the first."""
    shape, first = _first_leaf(value, to_numpy)
    inferring = dtype is None
    dtype = first if dtype is None else dtype
    while True:
        try:
            return _Packer(shape, dtype, inferring, to_numpy).pack(value, device)
        except _Widen as wider:
            dtype = wider.args[0]
        except _native.Damage as damage:
            raise BadValueError(f"A list {damage}.") from None


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray | memoryview)


def _first_leaf(value: Any, to_numpy: ToNumpy) -> tuple[Shape, np.dtype[Any]]:
    shape: Shape = ()
    while _is_list(value):
        if len(shape) == MOST_AXES:
            raise BadValueError(f"The lists are nested more than {MOST_AXES} deep. Does one contain itself?")
        shape += (len(value),)
        if not value:
            return shape, np.dtype(float)
        value = value[0]
    leaf = _as_array(value, (0,) * len(shape), to_numpy)
    return shape + leaf.shape, leaf.dtype


def _spell(place: Shape) -> str:
    return "value" + "".join(f"[{index}]" for index in place)


def _as_array(value: Any, place: Shape, to_numpy: ToNumpy) -> NDArray[Any]:
    array = np.asarray(value) if isinstance(value, _SCALARS) else to_numpy(value)
    if array is not None and array.dtype.hasobject and isinstance(value, int):  # past 64 bits
        if value.bit_length() > 1023 or int(float(value)) != value:
            shown = value if value.bit_length() < 200 else f"of {value.bit_length()} bits"
            raise MisfitError(f"{_spell(place)}: the integer {shown} fits no dtype.")
        return np.asarray(float(value))
    if array is None or array.dtype.hasobject:
        raise BadTypeError(f"{_spell(place)} is {value!r:.60}, which is not a number, a string, a list or an array.")
    return array


class _Packer:
    def __init__(self, shape: Shape, dtype: np.dtype[Any], inferring: bool, to_numpy: ToNumpy) -> None:
        self._shape, self._dtype, self._inferring, self._to_numpy = shape, dtype, inferring, to_numpy

    def pack(self, value: Any, device: Device) -> Region:
        region = Region.allocate(device, self._shape, self._dtype)
        flat = replace(region, shape=(region.size,), strides=(self._dtype.itemsize,))
        buffers = iter([flat.numpy()]) if device._addressable else self._staged(flat)
        if self._shape:
            self._fill(value, (), lambda: next(buffers))
        else:
            next(buffers)[...] = self._block(value, ())
        next(buffers, None)  # which sends the last
        return region

    def _staged(self, flat: Region) -> Iterator[NDArray[Any]]:
        """Yield host buffers to fill. Each is sent to the device when the next is asked for."""
        most = max(1, min(flat.nbytes, transfer.staging_bytes(), _MOST_SLOT_BYTES) // self._dtype.itemsize)
        with in_private():
            values = (slot := Region.allocate(registry.staging_for(flat.device), (most,), self._dtype)).numpy()
        for (where,) in slabs(flat.shape, most) if flat.size else ():
            yield values[: (count := len(range(flat.size)[where]))]
            with in_private():
                transfer.copy(flat[where], slot[:count], "asarray")

    def _fill(self, value: Any, place: Shape, next_buffer: Callable[[], NDArray[Any]]) -> None:
        shape, dtype = self._shape[len(place) :], self._dtype
        # When inferring, the core takes only the Python types that would not widen the dtype.
        takes = {"float64": 2, "int64": 1}.get(dtype.name, 0) if self._inferring else 2
        _native.pack_nested(
            value,
            shape,
            dtype.str,
            dtype.itemsize,
            takes,
            next_buffer,
            lambda items, at: self._items(items, place + at),
            lambda block, at: self._block(block, place + at),
        )

    def _ragged(self, place: Shape, found: str) -> BadValueError:
        shape = self._shape[len(place) :]
        expected = f"has length {shape[0]}" if len(shape) == 1 else f"has shape {shape}" if shape else "is one value"
        return BadValueError(
            f"The nesting is ragged: {_spell(place)} {found}, but {_spell((0,) * len(place))} {expected}."
        )

    def _block(self, value: Any, place: Shape) -> NDArray[Any]:
        """Whatever stands at a place, in the shape and dtype that belong there."""
        shape = self._shape[len(place) :]
        if _is_list(value):
            if (len(value),) != shape[:1]:
                raise self._ragged(place, f"has length {len(value)}")
            block = np.empty(shape, self._dtype)
            self._fill(list(value), place, lambda: block)
            return block
        array = _as_array(value, place, self._to_numpy)
        if array.shape != shape:
            raise self._ragged(place, f"has shape {array.shape}" if array.ndim else "is one value")
        return self._cast(array, _spell(place))

    def _items(self, items: Sequence[Any], place: Shape) -> NDArray[Any]:
        """A run of single values. Those of one type convert together, since NumPy would round a mixture."""
        result = np.empty(len(items), self._dtype)
        by_type: dict[object, list[int]] = {}
        for number, item in enumerate(items):
            by_type.setdefault(item.dtype if type(item) in _OF_MANY_DTYPES else type(item), []).append(number)
        for numbers in by_type.values():
            kind = type(items[numbers[0]])
            together = np.array([items[number] for number in numbers]) if issubclass(kind, _SCALARS) else None
            if together is not None and (together.dtype.kind in "biu" or not issubclass(kind, int)):
                try:
                    result[numbers] = self._cast(together, "")
                    continue
                except Error:
                    pass  # one at a time, the error names its place
            for number in numbers:
                result[number] = self._block(items[number], (*place[:-1], place[-1] + number))
        return result

    def _cast(self, array: NDArray[Any], label: str) -> NDArray[Any]:
        if self._inferring and array.dtype != self._dtype:
            casting.check_castable(array.dtype, self._dtype, label)
            try:
                common = np.promote_types(array.dtype, self._dtype)
            except TypeError:
                raise BadTypeError(
                    f"{label}: {array.dtype} and {self._dtype} have no common dtype. Pass one."
                ) from None
            if common != self._dtype:
                raise _Widen(common)
        if array.dtype == self._dtype:
            return np.asarray(array, order="C")
        casting.check_castable(array.dtype, self._dtype, label)
        result = np.empty(array.shape, self._dtype)
        casting.cast_into(result, array, label, exact=self._inferring)
        return result

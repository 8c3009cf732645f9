"""Strided elements in a device's memory."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base.errors import BadTypeError, BadValueError, OutOfMemoryError
from slabwise._base.shapes import MOST_AXES, Shape
from slabwise._base.units import format_bytes
from slabwise._devices.device import Allocation, Device
from slabwise._selection.selection import Selection


@dataclass(slots=True, eq=False)
class Region:
    """On a device that the processor can address, the allocation's memory is seen through `numpy()`.

    It is never changed, and is sliced, transposed and reshaped as a NumPy array is.
    """

    allocation: Allocation
    offset: int  # of the first element, from the start of the driver's memory
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]
    writeable: bool = True

    @classmethod
    def allocate(cls, device: Device, shape: Shape, dtype: np.dtype[Any]) -> Region:
        check_dtype(dtype)
        if len(shape) > MOST_AXES:
            raise BadValueError(f"An array can have at most {MOST_AXES} axes, not {len(shape)}.")
        strides = c_strides(shape, item_bytes := dtype.itemsize)
        if shape and (padded_bytes := strides[0] * (shape[0] or 1)) >= 2**62:
            raise OutOfMemoryError(f"{device} cannot allocate {format_bytes(min(padded_bytes, 10**30))}.")
        allocation = Allocation(device, math.prod(shape) * item_bytes)
        return cls(allocation, allocation.offset, shape, strides, dtype)

    @classmethod
    def of_numpy(cls, array: NDArray[Any], host: Device) -> Region:
        check_dtype(array.dtype)
        start, stop = np.lib.array_utils.byte_bounds(array)
        # A view holds the array, and cannot be reshaped or retyped by the array's user.
        memory = bytes_at(start, stop - start if array.size else 0, owner=array.view())
        allocation = Allocation.borrowed(host, memory, None)
        offset = array.__array_interface__["data"][0] - start if array.size else 0
        return cls(allocation, offset, array.shape, array.strides, array.dtype, array.flags.writeable)

    @classmethod
    def behind(cls, array: NDArray[Any]) -> Region | None:
        """The way back from `numpy()`, also for a view of its result. None for any other array."""
        base: object = array
        while isinstance(base, np.ndarray):
            base = base.base
        if not isinstance(base, _Memory) or not isinstance(base.owner, Allocation) or not array.size:
            return None
        offset = array.__array_interface__["data"][0] - base.__array_interface__["data"][0]
        return cls(base.owner, offset, array.shape, array.strides, array.dtype, array.flags.writeable)

    @property
    def device(self) -> Device:
        return self.allocation.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def bounds(self) -> tuple[int, int]:
        """The first byte and the one past the last."""
        reach = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(span, 0) for span in reach), sum(max(span, 0) for span in reach)
        return self.offset + low, self.offset + high + self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        packed = c_strides(self.shape, self.dtype.itemsize)
        return (
            self.strides == packed
            or not self.size
            or all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, packed, strict=True))
        )

    def select(self, selection: Selection) -> Region:
        ranges = selection.ranges
        shift = sum(span.start * step for span, step in zip(ranges, self.strides, strict=True)) if selection.size else 0
        strides = tuple(0 if axis is None else ranges[axis].step * self.strides[axis] for axis in selection.axes)
        return Region(self.allocation, self.offset + shift, selection.shape, strides, self.dtype, self.writeable)

    def part(self, slices: Iterable[slice]) -> Region:
        return self.select(Selection.everything(self.shape).select_parts([*slices], ""))

    def __getitem__(self, key: Any) -> Region:
        return self.select(Selection.everything(self.shape).select(key, ""))

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def transpose(self, *axes: Any) -> Region:
        order = axes[0] if len(axes) == 1 and np.iterable(axes[0]) else axes
        return replace(self, shape=tuple(self.shape[i] for i in order), strides=tuple(self.strides[i] for i in order))

    def reshape(self, shape: Shape, *, copy: bool) -> Region:
        """Unless it is contiguous, only axes of length 1 may come and go."""
        strides = c_strides(shape, self.dtype.itemsize)
        if not self.is_contiguous:
            assert [n for n in shape if n != 1] == [n for n in self.shape if n != 1]
            own = iter([stride for size, stride in zip(self.shape, self.strides, strict=True) if size != 1])
            strides = tuple(0 if size == 1 else next(own) for size in shape)
        return Region(self.allocation, self.offset, shape, strides, self.dtype, self.writeable)

    def broadcast_to(self, shape: Shape) -> Region:
        """The caller has checked that the shapes broadcast."""
        pairs = [(1, 0)] * len(shape) + list(zip(self.shape, self.strides, strict=True))
        strides = tuple(0 if size == 1 else stride for size, stride in pairs[len(self.shape) :])
        return replace(self, shape=shape, strides=strides)

    def numpy(self) -> NDArray[Any]:
        """A view that keeps the allocation alive."""
        self.allocation.lend()  # any view of page-locked memory may end as the source of a GPU's copy
        memory = self.allocation.memory
        if not isinstance(memory, np.ndarray):
            memory = self.device._driver.host_view(memory)
        held = bytes_at(memory.__array_interface__["data"][0], len(memory), self.allocation, self.writeable)
        return np.ndarray(
            self.shape, self.dtype, held, self.offset if self.size else 0, self.strides if self.size else None
        )


def c_strides(shape: Shape, item_bytes: int) -> Shape:
    strides: Shape = ()
    for size in shape[::-1]:
        strides, item_bytes = (item_bytes, *strides), item_bytes * (size or 1)
    return strides


def for_core(out: Any) -> Any:
    """A Region as the core takes it, and anything else as it is."""
    if not isinstance(out, Region):
        return out
    buffer = out.allocation.device._driver.address(out.allocation.memory)
    return _native.OnDevice(buffer, out.offset, out.shape, out.strides, out.dtype.itemsize)


def check_dtype(dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise BadTypeError(f"An Array cannot hold Python objects or strings of varying length, as {dtype} does.")
    if dtype.shape or not dtype.itemsize:
        raise BadTypeError(f"An Array needs a dtype with a size and without axes of its own, not {dtype}.")


class _Memory:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__, self.owner = interface, owner


def bytes_at(address: int, count: int, owner: object, writeable: bool = True) -> NDArray[np.uint8]:
    """Host memory that stays valid while `owner` lives, as an array that keeps it alive."""
    if not count:
        return np.empty(0, np.uint8)
    interface = {"version": 3, "shape": (count,), "typestr": "|u1", "data": (address, not writeable)}
    return np.asarray(_Memory(interface, owner))

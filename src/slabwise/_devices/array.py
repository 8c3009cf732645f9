from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from slabwise._base.casting import as_dtype
from slabwise._base.errors import BadIndexError, BadTypeError, BadValueError
from slabwise._base.shapes import Shape, check_broadcast
from slabwise._devices import dlpack, registry, transfer
from slabwise._devices.device import Device
from slabwise._devices.driver import CUDA
from slabwise._devices.intake import as_region, converted
from slabwise._devices.region import Region
from slabwise._selection.parts import split_key
from slabwise._selection.selection import Selection


class Array:
    """An array on a device, as `asarray`, `empty` and `View.read(device=...)` return it. It does no arithmetic.

    Indexing takes integers, slices, `...` and None, and any other key raises IndexError. A slice is a view on the
    device, and a single element comes back as a NumPy scalar. Assignment takes the same keys and broadcasts the value.

    Other libraries can share the memory through DLPack, `__array__` and `__cuda_array_interface__`. It is freed when
    the Array, its slices and those libraries have all let go of it.
    """

    __slots__ = ("__weakref__", "_device", "_dtype", "_lent", "_open_region", "_shape")

    def __init__(self, region: Region) -> None:
        if not isinstance(region, Region):
            raise BadTypeError("Make an Array with slabwise.asarray() or slabwise.empty().")
        self._open_region: Region | None = region
        self._device, self._shape, self._dtype = region.allocation.device, region.shape, region.dtype
        self._lent: Region | None = None

    @property
    def _region(self) -> Region:
        """The memory. Holding the result keeps it alive, even if another thread closes the array."""
        region = self._open_region
        self._device._check_process()
        if region is None or region.allocation.memory is None:  # the latter, if a finalizer revived this array
            raise BadValueError(f"This array on {self._device} is closed.")
        return region

    @property
    def device(self) -> Device:
        """The device that holds the elements."""
        return self._device

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        """The number of bytes that the elements take."""
        return self.size * self._dtype.itemsize

    def _select(self, key: Any) -> tuple[Region, bool]:
        """The region that a key selects, and whether NumPy would give a scalar for it."""
        region, label = self._region, f"array on {self._device}"
        parts = split_key(key, self.ndim, label)
        if any(isinstance(part, np.ndarray) for part in parts):
            raise BadIndexError(f"An {label} takes integers, slices, ... and None. For lists and masks, use .numpy().")
        selection = Selection.everything(self._shape).select_parts(parts, label)
        return region.select(selection), all(isinstance(part, int) for part in parts)

    def __getitem__(self, key: Any) -> Any:
        if (region := self._element(key)) is None:
            region, is_element = self._select(key)
            if not is_element:
                return Array(region)
        return transfer.to_numpy(region).copy()[()]

    def _element(self, key: Any) -> Region | None:
        """A fast path for a key of plain integers, which a Selection would slow several times. None for others."""
        region, indices = self._region, key if type(key) is tuple else (key,)
        if len(indices) != len(region.shape):
            return None
        offset = region.offset
        for index, size, stride in zip(indices, region.shape, region.strides, strict=True):
            if type(index) is not int or not -size <= index < size:
                return None
            offset += index % size * stride
        return Region(region.allocation, offset, (), (), region.dtype, region.writeable)

    def __setitem__(self, key: Any, value: Any) -> None:
        target = _writeable(self._select(key)[0])
        source = as_region(value, self._dtype, None, None)  # a value that does not fit changes nothing
        if source.shape != target.shape:
            check_broadcast(source.shape, target.shape, "assignment")
            if source.size < target.size:  # repeated on the host, each element leaves its device once
                source = converted(source, None, registry.device("host"), True)
            source = source.broadcast_to(target.shape)
        transfer.copy(target, source, "assignment")

    def numpy(self) -> NDArray[Any]:
        """Return the elements as a NumPy array. It shares memory that the host can address, and is otherwise a copy."""
        return transfer.to_numpy(self._region)

    def to(self, device: str | Device) -> Array:
        """Return these elements on a device. If they are there already, the result shares their memory.

        Args:
            device: A Device or its name.

        Raises:
            ValueError: There is no such device.
            MemoryError: The device has too little memory.
        """
        return Array(converted(self._region, None, registry.device(device), None))

    def copy_to(self, target: Array | NDArray[Any]) -> None:
        """Copy the elements into another array, and convert them to its dtype by the rules of `View.read`.

        Args:
            target: An Array on any device, or a NumPy array, of the same shape.

        Raises:
            ValueError: The shapes differ, the target is read-only, or a value does not fit its dtype.
            TypeError: The target is not an array.
        """
        if not isinstance(target, Array | np.ndarray):
            raise BadTypeError(f"copy_to needs an Array or a NumPy array, not {type(target).__name__}.")
        if target.shape != self._shape:
            raise BadValueError(f"Cannot copy shape {self._shape} to shape {target.shape}.")
        transfer.copy(_writeable(as_region(target, None, None, False)), self._region, "copy_to")

    def close(self) -> None:
        """Let go of the memory now, as the end of a `with` block does.

        Using this Array afterwards raises ValueError, but its slices and other libraries' views stay valid.
        """
        self._open_region = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _as_region(self, dtype: np.dtype[Any] | None, device: Device | None, copy: bool | None) -> Region:
        return converted(self._region, dtype, device, copy)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        region, wanted = self._region, self._dtype if dtype is None else as_dtype(dtype)
        if region.device._addressable and wanted == self._dtype and not copy:
            return region.numpy()
        return converted(region, wanted, registry.device("host"), True if copy is None else copy).numpy()

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        return dlpack.export(self._region, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device._exchange_id

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._device._exchange_id[0] != CUDA:
            raise AttributeError(f"An array on {self._device} has no __cuda_array_interface__.")
        self._lent = self._region  # this protocol's consumers hold the Array itself, so `close` must not free it
        return dlpack.cuda_interface(self._lent)

    def __len__(self) -> int:
        if not self._shape:
            raise BadTypeError("An array without axes has no length.")
        return self._shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        if self.size != 1:
            raise BadValueError(f"An array of shape {self._shape} is neither true nor false.")
        return bool(self.numpy())

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(asarray, device=self._device), (np.array(self.numpy()),)

    def __repr__(self) -> str:
        """It reads no element, so it is safe on any device and in any state."""
        closed = ", closed" if self._open_region is None else ""
        return f"<slabwise.Array on {self._device}: shape {self._shape}, {self._dtype}{closed}>"


def _writeable(region: Region) -> Region:
    if not region.writeable:
        raise BadValueError("The target is read-only, as is the memory that it shares.")
    return region


def asarray(
    value: Any, dtype: DTypeLike | None = None, *, device: str | Device | None = None, copy: bool | None = None
) -> Array:
    """Turn a value into an Array, and share its memory where that is possible.

    Args:
        value: Nested lists, a buffer, a NumPy array, a DLPack or CUDA array such as a tensor, a Dataset, a View or an
            Array.
        dtype: The type to convert to, by the rules of `View.read`. Without it, nested lists are read again from the
            start when a value needs a wider type than those before it.
        device: The device for the result. The default is the one that holds the value.
        copy: True always copies, False never does, and None copies only if it must.

    Raises:
        ValueError: A value does not fit the dtype, nested lists are ragged, there is no such device, or `copy` is False
            and a copy is needed.
        TypeError: The elements are Python objects or have no fixed size.
        MemoryError: The device has too little memory.
    """
    wanted, place = None if dtype is None else as_dtype(dtype), None if device is None else registry.device(device)
    return Array(as_region(value, wanted, place, copy))


def as_shape(shape: Any) -> Shape:
    if type(shape) is int and shape >= 0:
        return (shape,)
    try:
        sizes = tuple(map(operator.index, shape if type(shape) is tuple or np.iterable(shape) else [shape]))
    except TypeError:
        raise BadTypeError(f"A shape is made of whole numbers, unlike {shape!r}.") from None
    if sizes and min(sizes) < 0:
        raise BadValueError(f"The shape {sizes} has a negative size.")
    return sizes


def empty(shape: int | Shape, dtype: DTypeLike, *, device: str | Device | None = None) -> Array:
    """Allocate an Array without setting its elements.

    Args:
        shape: The length of each axis.
        dtype: The type of the elements.
        device: The device to allocate on. The default is the host.

    Raises:
        ValueError: A length is negative, or there is no such device.
        TypeError: The elements are Python objects or have no fixed size.
        MemoryError: The device has too little memory.
    """
    return Array(
        Region.allocate(registry.device("host" if device is None else device), as_shape(shape), as_dtype(dtype))
    )

"""Any value as a region, sharing its memory where that is possible and allowed."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.foreign import is_instance, is_masked
from slabwise._devices import dlpack, registry, transfer
from slabwise._devices.device import Device
from slabwise._devices.nested import from_nested
from slabwise._devices.region import Region


def as_region(value: Any, dtype: np.dtype[Any] | None, device: Device | None, copy: bool | None) -> Region:
    """Objects of ours offer `_as_region` with these arguments. The device defaults to where the value is."""
    if hasattr(type(value), "_as_region"):
        own: Region = value._as_region(dtype, device, copy)
        return own
    shared = _share(value, copy)
    if shared is not None:
        return converted(shared, dtype, device, copy)
    if copy is False:
        raise BadValueError(f"A {type(value).__name__} has no memory to share, so copy=False is impossible.")
    host = registry.device("host")
    if dtype is not None and dtype.names:
        return converted(Region.of_numpy(_records(value, dtype), host), None, device, None)
    if dtype is not None and dtype.kind in "SU" and not dtype.itemsize:
        return as_region(as_region(value, None, host, None).numpy().astype(dtype), None, device, None)
    return from_nested(value, dtype, device or host, _to_numpy)


def _records(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Tuples are records, as in NumPy. NumPy only splits them into fields, since its casts would truncate."""
    names = dtype.names or ()
    try:
        fields = np.array(value, [(name, object) for name in names])
    except (TypeError, ValueError) as error:
        raise BadValueError(f"The value does not fit {dtype}: {error}.") from None
    records = np.zeros(fields.shape, dtype)
    for name in names if records.size else ():
        column = transfer.to_numpy(as_region(fields[name].tolist(), dtype[name].base, None, None))
        if column.shape != records[name].shape:
            raise BadValueError(f"The field {name!r} needs the shape {records[name].shape}, not {column.shape}.")
        records[name] = column
    return records


def converted(region: Region, dtype: np.dtype[Any] | None, device: Device | None, copy: bool | None) -> Region:
    device, dtype = device or region.device, region.dtype if dtype is None else dtype
    if not copy and device is region.device and dtype == region.dtype:
        return region
    if copy is False:
        raise BadValueError(f"Going from {region.dtype} on {region.device} to {dtype} on {device} needs a copy.")
    result = Region.allocate(device, region.shape, dtype)
    transfer.copy(result, region, "asarray")
    return result


def _to_numpy(value: Any) -> NDArray[Any] | None:
    region = as_region(value, None, None, None) if hasattr(type(value), "_as_region") else _share(value, None)
    return None if region is None else transfer.to_numpy(region)


def _share(value: Any, copy: bool | None) -> Region | None:
    host = registry.device("host")
    if is_masked(value):
        raise BadValueError("An Array has no mask. Fill the masked values first, with .filled().")
    if isinstance(value, np.ndarray):
        return Region.of_numpy(np.asarray(value), host)
    if isinstance(value, str | np.generic) or (isinstance(value, Sequence) and not _has_buffer(value)):
        return None
    if is_instance(value, "torch", "Tensor"):
        return _share_tensor(value, copy)
    if type(value).__name__ == "PyCapsule" or hasattr(value, "__dlpack__"):
        return dlpack.import_from(value, copy)
    if hasattr(value, "__cuda_array_interface__"):
        return dlpack.import_cuda_interface(value)
    if _has_buffer(value):
        return Region.of_numpy(np.asarray(memoryview(value)), host)
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        return Region.of_numpy(np.asarray(value), host)
    return None


def _has_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except TypeError:
        return False
    return True


def _share_tensor(tensor: Any, copy: bool | None) -> Region:
    """torch exports neither gradients nor pending conjugations, and ignores a pending negation."""
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_quantized or tensor.is_meta:
        raise BadTypeError("Only a dense tensor with values can become an array, not a sparse, quantized or meta one.")
    must_copy = tensor.is_conj() or tensor.is_neg() or tensor.device.type not in ("cpu", "cuda")
    if must_copy and copy is False:
        raise BadValueError("This tensor cannot be shared without a copy.")
    plain = tensor.detach().resolve_conj().resolve_neg()
    if plain.device.type == "cuda":
        with sys.modules["torch"].cuda.device(plain.device):  # torch exports from its current device only
            return dlpack.import_from(plain, copy)
    plain = plain.cpu()
    # As .numpy() does, fix the size of the storage: growing it would free the memory that we point to.
    plain.new_empty(0, dtype=sys.modules["torch"].uint8).set_(plain.untyped_storage()).numpy()
    return dlpack.import_from(plain, copy)

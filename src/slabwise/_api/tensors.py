"""`slabwise.torch.load`. Importing this imports torch."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import torch

from slabwise._api.saving import load_with
from slabwise._base.errors import BadValueError, NoSuchDeviceError
from slabwise._base.shapes import Shape
from slabwise._base.small_floats import name_of
from slabwise._devices import registry
from slabwise._devices.device import Allocation
from slabwise._devices.region import Region, c_strides
from slabwise._stores.opening import SourceLike, StorageOptions


def load(file: SourceLike, name: str = "/", *, device: Any = None, storage_options: StorageOptions = None) -> Any:
    """Read what `slabwise.load` reads, but return torch tensors where tensors were saved, as all in safetensors are.

    `file`, `name`, `storage_options` and the other errors are those of `slabwise.load`.

    Args:
        device: The torch device for the tensors. The default is the CPU. With the extra `cuda`, all are read straight
            onto a GPU in one batch. Otherwise each moves to the device as soon as it is read.

    Raises:
        ValueError: torch cannot use this device.
    """
    try:
        place = torch.empty(0, device="cpu" if device is None else device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:  # a build without CUDA asserts
        cause = str(error).strip().partition("\n")[0]
        raise NoSuchDeviceError(f"torch cannot put tensors on the device {device!r}: {cause:.200}") from None

    def new_tensor(shape: Shape, dtype: np.dtype[Any]) -> tuple[Any, Region] | None:
        dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
        if (own := _torch_dtype(dtype)) is None or gpu is None:
            return None
        tensor = torch.empty(shape, dtype=own, device=place)
        allocation = Allocation.borrowed(gpu, tensor.data_ptr(), tensor)
        return tensor, Region(allocation, 0, shape, c_strides(shape, dtype.itemsize), dtype)

    gpu = None
    with suppress(NoSuchDeviceError):  # without the extra, torch moves each tensor
        gpu = registry.device(place) if place.type == "cuda" else None
    return load_with(
        lambda values: _on_host(values).to(place), file, name, storage_options, new_tensor if gpu else None
    )


@cache
def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    with suppress(BadValueError, TypeError):
        return _on_host(np.empty(0, dtype)).dtype
    return None


def _on_host(values: Any) -> Any:
    array = np.asarray(values, values.dtype.newbyteorder("=") if not values.dtype.isnative else None)
    if (name := name_of(array.dtype)) and isinstance(own := getattr(torch, name, None), torch.dtype):
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(own)
    if name or array.dtype.kind not in "biufc":
        raise BadValueError(f"An array of {array.dtype} is marked as a tensor, but torch has no such dtype.")
    return torch.from_numpy(array)

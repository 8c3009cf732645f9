"""`slabwise.torch.load`. Importing this imports torch."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from slabwise._api.saving import load_with
from slabwise._base.errors import BadValueError, NoSuchDeviceError
from slabwise._base.small_floats import name_of
from slabwise._stores.opening import SourceLike, StorageOptions


def load(file: SourceLike, name: str = "/", *, device: Any = None, storage_options: StorageOptions = None) -> Any:
    """Read what `slabwise.load` reads, but return torch tensors where tensors were saved, as all in safetensors are.

    `file`, `name`, `storage_options` and the other errors are those of `slabwise.load`.

    Args:
        device: The torch device that each tensor moves to as soon as it is read. The default is the CPU.

    Raises:
        ValueError: torch cannot use this device.
    """
    try:
        place = torch.empty(0, device="cpu" if device is None else device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:  # a build without CUDA asserts
        cause = str(error).strip().partition("\n")[0]
        raise NoSuchDeviceError(f"torch cannot put tensors on the device {device!r}: {cause:.200}") from None

    def as_tensor(values: Any) -> Any:
        array = np.asarray(values, values.dtype.newbyteorder("=") if not values.dtype.isnative else None)
        if (name := name_of(array.dtype)) and isinstance(own := getattr(torch, name, None), torch.dtype):
            return torch.from_numpy(array.view(f"i{array.itemsize}")).view(own).to(place)
        if name or array.dtype.kind not in "biufc":
            raise BadValueError(f"An array of {array.dtype} is marked as a tensor, but torch has no such dtype.")
        return torch.from_numpy(array).to(place)

    return load_with(as_tensor, file, name, storage_options)

"""What h5py would say of an array's storage, for any format."""

from __future__ import annotations

from typing import Any

import numpy as np

from slabwise._base.errors import RefusedContentError
from slabwise._formats.info import ArrayInfo, Calculated, Parts
from slabwise._stores.snapshot import FAULTS

_CHECKSUMS = {"fletcher32", "crc32c", "adler32", "crc32", "jenkins_lookup3"}
_ARRANGEMENTS = {"shuffle", "bitshuffle", "transpose", "delta", "base64"}
_CONVERSIONS = {"nbit", "scaleoffset", "packed", "astype", "fixedscaleoffset", "quantize"}
_NOT_COMPRESSION = _CHECKSUMS | _ARRANGEMENTS | _CONVERSIONS


def compression_of(info: ArrayInfo) -> str | None:
    names = (each.name for each in reversed(info.filters))
    return next((name for name in names if name not in _NOT_COMPRESSION and "predictor" not in name), None)


def fill_value_of(info: ArrayInfo) -> Any:
    if info.refusal:
        raise RefusedContentError(f"{info.label} {info.refusal}.")
    if isinstance(info.storage, Parts):
        return info.storage.fill.copy()[()]
    if isinstance(info.storage, Calculated):
        return np.zeros((), info.dtype)[()]
    if info.storage.items:
        return info.storage.items.fill
    stored = info.conversion.stored if info.conversion else info.dtype
    element = np.zeros(info.shape[len(info.shape) - info.subarray_axes :], stored)
    if info.storage.fill:
        element.reshape(-1)[:] = np.frombuffer(info.storage.fill, stored)
    try:
        return (info.conversion.convert(element.reshape(-1)).reshape(element.shape) if info.conversion else element)[()]
    except FAULTS as fault:
        raise info.file.explained(fault, f"the fill value of {info.name}") from None

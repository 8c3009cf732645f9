"""Which of a source's samples an epoch takes: a split, or draws by weight."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadSamplesError, BadValueError
from slabwise._loader.windows import as_data
from slabwise._selection.indexers import Column


def _as_array(given: Any, name: str) -> NDArray[Any]:
    data = as_data(given)
    try:
        array = np.asarray(given if data is None else data)
    except ValueError as error:
        raise BadValueError(f"{name} must be a flat list of numbers: {error}.") from None
    if array.ndim != 1:
        raise BadValueError(f"{name} must be a flat list of numbers, but has the shape {array.shape}.")
    return array


def checked_indices(given: Any, count: int) -> Column:
    indices = _as_array(given, "indices")
    if indices.dtype.kind == "b":
        if len(indices) != count:
            raise BadSamplesError(f"indices is a mask of {len(indices):,} values, but there are {count:,} samples.")
        indices = np.flatnonzero(indices)
    if not len(indices):
        raise BadValueError("indices selects no sample.")
    if indices.dtype.kind not in "iu":
        raise BadSamplesError(f"indices must be integers or a mask, not {indices.dtype}.")
    for index in (int(indices.min()), int(indices.max())):
        if not -count <= index < count:
            raise BadSamplesError(f"indices has {index}, which is out of range for {count:,} samples.")
    return indices.astype(np.int64) % count


def checked_weights(given: Any, count: int, indices: Column | None) -> NDArray[np.float64]:
    """The weights of the samples in use, scaled so that the largest is 1."""
    weights = _as_array(given, "weights")
    if not np.can_cast(weights.dtype, np.float64, "same_kind"):
        raise BadValueError(f"weights must be real numbers, not {weights.dtype}.")
    if len(weights) != count:
        also = "" if indices is None else ", also those that indices leaves out"
        raise BadValueError(f"weights has {len(weights):,} values, but needs one for each of {count:,} samples{also}.")
    weights = weights.astype(np.float64)
    for index in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise BadValueError(f"weights must be finite and not negative, but weights[{index}] is {weights[index]}.")
    used = weights if indices is None else weights[indices]
    if not used.any():
        raise BadValueError(f"weights are all zero{'' if indices is None else ' for these indices'}.")
    return np.asarray(used / used.max())


def digest_of(*arrays: NDArray[Any] | None) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for array in arrays:
        digest.update(b"/" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()

"""Lists and the columns of tables as the samples of a field."""

from __future__ import annotations

import numbers
import os
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._api.dataset import Dataset
from slabwise._api.view import View
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.foreign import is_instance
from slabwise._loader.windows import as_data
from slabwise._sparse.categories import CATEGORIES, has_codes
from slabwise._stores.store import FILE_SUFFIXES, FOLDER_SUFFIX, OTHER_SUFFIXES

_SCALARS = (numbers.Number, np.generic, str, bytes)


def from_pandas(source: Any, name: str) -> Any:
    """A pandas column as an array or a list, ignoring its index. Anything else is returned as it is."""
    if is_instance(source, "pandas", "Series") or is_instance(source, "pandas", "Index"):
        source = source.array
    if not is_instance(source, "pandas.api.extensions", "ExtensionArray"):
        return source
    if is_instance(source, "pandas", "Categorical"):
        return source.codes.astype(np.int64)  # the type that loss functions expect
    own = getattr(source.dtype, "numpy_dtype", np.dtype(object))
    if own.kind == "f":
        return source.to_numpy(own, na_value=np.nan)
    if source.dtype.kind not in "fcmM" and (missing := np.asarray(source.isna())).any():
        raise BadValueError(f"The field {name!r} has no value for sample {missing.argmax()}. Use fillna() first.")
    values = source.to_numpy() if own.hasobject else source.to_numpy(own)
    return values.tolist() if values.dtype.hasobject else values


def from_categorical(source: Any) -> NDArray[Any] | None:
    """Load the codes of an anndata column, in a small dtype. Reading them by batch would be slow."""
    if not isinstance(source, Dataset | View) or source.ndim != 1 or not has_codes(source._tracker.handle.source):
        return None
    count = source._tracker.ask(lambda found: np.size(found.node.attribute(CATEGORIES)))
    return np.asarray(source, np.min_scalar_type(-count - 1)) if source.dtype == np.int64 else None


def from_list(items: Any, name: str) -> NDArray[Any] | list[View | NDArray[Any]]:
    """One array for a list of scalars, and otherwise an array for each sample."""
    kinds, first = set(map(type, items)), items[0] if len(items) else None
    suffixes = (*FILE_SUFFIXES, *OTHER_SUFFIXES, FOLDER_SUFFIX)
    if isinstance(first, os.PathLike) or (isinstance(first, str) and first.lower().endswith(suffixes)):
        raise BadTypeError(
            f"The field {name!r} is a list of paths. Pass slabwise.files(paths) for the arrays in those files, or a "
            "NumPy array of text for their names."
        )
    if all(issubclass(kind, _SCALARS) for kind in kinds):
        return _array(items, name, kinds)
    return [_array(item, name, {type(item)}) if (data := as_data(item)) is None else data for item in items]


def _array(value: Any, name: str, kinds: set[type]) -> NDArray[Any]:
    with suppress(ValueError):
        array = np.asarray(value)
        is_mixed = array.dtype.kind in "SU" and len({issubclass(kind, str | bytes) for kind in kinds}) > 1
        if not array.dtype.hasobject and not is_mixed:  # NumPy would turn the numbers into text
            return array
    raise BadTypeError(f"The field {name!r} holds {value!r:.80}, which is neither numbers, text nor an array.")

"""Field names as keys of a compound dataset: alone as in NumPy, or beside other indices as in h5py."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.converted import read_through
from slabwise._arrays.read import allocate
from slabwise._base.errors import NoSuchFieldError, nearest_names
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._handles.tracker import ArrayTracker
from slabwise._selection.keys import numpy_selection


def split_key(key: Any) -> tuple[str | list[str], Any] | None:
    """The field or fields that a key names, and the rest of it."""
    if isinstance(key, str) or (isinstance(key, list) and key and all(isinstance(name, str) for name in key)):
        return key, ...
    names = [part for part in key if isinstance(part, str)] if isinstance(key, tuple) else []
    if not names:
        return None
    return names if names[1:] else names[0], tuple(part for part in key if not isinstance(part, str))


def check_names(tracker: ArrayTracker, names: str | list[str]) -> None:
    known = tracker.dtype.base.names or ()
    listed = [names] if isinstance(names, str) else names
    for name in listed:
        if name not in known:
            raise NoSuchFieldError(f"{tracker.label} has no field {name!r}.{nearest_names(name, known)}")
        if listed.count(name) > 1:
            raise NoSuchFieldError(f"{tracker.label}: the field {name!r} is named twice.")


def read_fields(tracker: ArrayTracker, shape: Shape, names: str | list[str], key: Any) -> Any:
    check_names(tracker, names)
    selection = numpy_selection(key, shape, tracker.label)
    sample = np.empty(0, tracker.dtype.base)[names]

    def keep(out: NDArray[Any], block: NDArray[Any]) -> None:
        out[...] = block[names]

    def work(array: Array) -> NDArray[Any]:
        out = allocate(selection.shape + sample.shape[1:], sample.dtype, tracker.label)
        array.begin(selection.size)
        if selection.size:
            lengths = (each.length for each in selection.indexers)
            read_through(array, selection, out.reshape((*lengths, *sample.shape[1:]), copy=False), keep, Operation())
        return out

    result = tracker.run(work)
    return result[()] if selection.scalar else result

"""A View as a Dask array."""

from __future__ import annotations

import hashlib
import uuid
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadValueError, missing_extra
from slabwise._dask.chunks import task_chunks
from slabwise._handles.pinned import PinnedArray, PinnedFile
from slabwise._handles.tracker import ArrayTracker
from slabwise._selection.selection import Selection

if TYPE_CHECKING:
    import dask.array


class TaskSource:
    """The array-like in a Dask graph. Each task indexes it, with any later slices fused into the key."""

    def __init__(self, array: PinnedArray, selection: Selection, token: str) -> None:
        self._array, self._selection, self._token = array, selection, token
        self.shape, self.ndim, self.dtype = selection.shape, len(selection.shape), array.dtype

    def __dask_tokenize__(self) -> str:
        return self._token

    def __getitem__(self, key: tuple[Any, ...]) -> NDArray[Any]:
        if not any(isinstance(part, list) for part in key):
            return self._array.read(self._selection.select(key, self._array.label))
        # Dask folds in at most one list, of indices from 0 up, and never beside an integer.
        place, picks = next((place, part) for place, part in enumerate(key) if isinstance(part, list))
        first, last = min(picks, default=0), max(picks, default=-1)
        around = self[(*key[:place], slice(first, last + 1), *key[place + 1 :])]
        return around.take(np.array(picks, np.intp) - first, axis=sum(isinstance(part, slice) for part in key[:place]))


def token_of(tracker: ArrayTracker, selection: Selection | None) -> str:
    """A token that differs whenever the values may. It is random for virtual and external datasets."""
    root, info = tracker.ask(lambda found: (found.root.file, found.array().info))
    return repr(
        (root.stamp, info.file.stamp, tracker.name, tracker.transform, selection, info.is_elsewhere and uuid.uuid4())
    )


def to_dask(tracker: ArrayTracker, selection: Selection, chunks: Any) -> dask.array.Array:
    try:
        from dask.array.core import from_array
    except ImportError as error:
        raise missing_extra("to_dask()", "dask", error) from None
    root, opened = tracker.ask(lambda found: (found.root.file, found.array(tracker.transform)))
    if root.is_ours:
        raise BadValueError(
            f"{tracker.handle.source} is open for writing, so tasks cannot read it. Open it for reading."
        )
    info, cuts = opened.info, task_chunks(chunks, opened, selection)
    token = hashlib.blake2b(repr((token_of(tracker, selection), cuts)).encode(), digest_size=16).hexdigest()
    file = PinnedFile(tracker.handle.source, root.version)
    array = PinnedArray(file, tracker.name, info.file.version, info.shape, info.dtype, tracker.transform)
    result: dask.array.Array = from_array(
        TaskSource(array, selection, token),
        cuts,
        name=f"slabwise-{token}",
        meta=np.empty((0,) * len(cuts), info.dtype),
        inline_array=root.is_stored,  # a list of files is too long to repeat in each task
    )
    return result

"""A View as a Dask array."""

from __future__ import annotations

import hashlib
import uuid
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from slabwise._api.dask_chunks import task_chunks
from slabwise._api.pinned import PinnedArray, PinnedFile
from slabwise._api.tracker import Tracker
from slabwise._errors import BadValueError, missing_extra
from slabwise._selection.basic import Selection

if TYPE_CHECKING:
    import dask.array


class TaskSource:
    """All that a graph holds. Dask indexes it with each task's slices, into which it folds later ones."""

    def __init__(self, array: PinnedArray, selection: Selection, token: str) -> None:
        self._array, self._selection, self._token = array, selection, token
        self.shape, self.ndim, self.dtype = selection.shape, len(selection.shape), array.dtype

    def __dask_tokenize__(self) -> str:
        return self._token

    def __getitem__(self, key: tuple[Any, ...]) -> NDArray[Any]:
        if not any(isinstance(part, list) for part in key):
            return self._array.read(self._selection.select(key, self._array.label).request())
        # Dask folds in at most one list, of indices from 0 up, and never beside an integer.
        place, picks = next((place, part) for place, part in enumerate(key) if isinstance(part, list))
        first, last = min(picks, default=0), max(picks, default=-1)
        around = self[(*key[:place], slice(first, last + 1), *key[place + 1 :])]
        return around.take(np.array(picks, np.intp) - first, axis=sum(isinstance(part, slice) for part in key[:place]))


def to_dask(tracker: Tracker, selection: Selection, chunks: Any) -> dask.array.Array:
    try:
        from dask.array.core import from_array
    except ImportError as error:
        raise missing_extra("to_dask()", "dask", error) from None
    opened = tracker.current()
    if tracker.handle.writer:
        raise BadValueError(f"{tracker.handle.path} is open for writing, so tasks cannot read it. Open it for reading.")
    layout, root = opened.reader.layout, opened.root.file
    cuts = task_chunks(chunks, layout, selection)
    # No stamp covers the files that hold a virtual or external dataset's values, so its tasks are never reused.
    identity = root.stamp, layout.file.stamp, tracker.name, selection, cuts, opened.stored.elsewhere and uuid.uuid4()
    token = hashlib.blake2b(repr(identity).encode(), digest_size=16).hexdigest()
    file = PinnedFile(tracker.handle.path, root.version)
    array = PinnedArray(file, tracker.name, layout.file.version, layout.shape, layout.dtype)
    result: dask.array.Array = from_array(
        TaskSource(array, selection, token),
        cuts,
        name=f"slabwise-{token}",
        meta=np.empty((0,) * len(cuts), layout.dtype),
        inline_array=True,
    )
    return result

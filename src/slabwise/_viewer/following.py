"""What the page's Follow mode polls: which frame is the newest, and whether the earlier ones have changed."""

from __future__ import annotations

import hashlib
import math
import os
from bisect import bisect_left
from contextlib import suppress
from typing import Any

import numpy as np

from slabwise._api.view import View
from slabwise._base.errors import BadValueError, ChangedError, Error
from slabwise._base.shapes import slabs
from slabwise._formats.info import Chunks, Parts
from slabwise._formats.properties import fill_value_of
from slabwise._joins.members import Members
from slabwise._stores.snapshot import digest_of
from slabwise._viewer.axes import Axis, with_axis
from slabwise._viewer.text import as_text
from slabwise._viewer.variables import Variable

_SAMPLED_ELEMENTS = 2**20


def _digest(*parts: object) -> str:
    return str(digest_of(parts))


def _sample(view: View) -> View:
    return view[(*next(slabs(view.shape, _SAMPLED_ELEMENTS)), ...)] if view.ndim else view


class _Frames:
    """The frames of an array along some of its axes, which a writer is assumed to fill in order."""

    def __init__(self, variable: Variable, axes: list[int]) -> None:
        self._view, self._info, self._axes = variable.elements, variable.info, axes
        self._shape = [self._view.shape[axis] for axis in axes]
        self._limits = variable.ask(lambda whole: whole.node.maxshape())
        self._is_whole = self._view.shape == self._info.shape

    def _at(self, *parts: Any) -> View:
        given = dict(zip(self._axes, parts, strict=False))
        return self._view[(*(given.get(axis, slice(None)) for axis in range(self._view.ndim)), ...)]

    def _is_written(self, number: int) -> bool:
        """Whether it holds more than zeros and fill values. The file that should hold it may be yet to come."""
        frame = self._at(*np.unravel_index(number, self._shape))
        if frame.dtype.kind not in "biufc":
            return True
        try:
            fill = fill_value_of(self._info)
            return any(((part != fill) & (part != 0) & (part == part)).any() for part in (_sample(frame), frame))
        except ChangedError:
            raise
        except Error:
            return False

    def _last_stored(self) -> list[int]:
        """The last frame that lies in a chunk which exists."""
        found: list[int] = []
        for size in self._shape:
            low, high = 0, size
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (
                    (middle, high) if self._at(*found, slice(middle, high)).explain().bytes_read else (low, middle)
                )
            found.append(low)
        return found

    def newest(self) -> list[int]:
        info, least, last = self._info, 0, math.prod(self._shape) - 1
        if not self._is_written(last) and isinstance(info.storage, Chunks) and info.chunked and self._is_whole:
            stored = self._last_stored()
            number = int(np.ravel_multi_index(stored, self._shape))
            # Unless chunks were allocated early, a chunk exists only once its first frame is written, even as zeros.
            if number < last or (self._limits or ())[self._axes[0] : self._axes[0] + 1] == (None,):
                first = [index - index % info.chunk_shape[axis] for axis, index in zip(self._axes, stored, strict=True)]
                least = int(np.ravel_multi_index(first, self._shape))
            last = number
        blank, step = last + 1, 1
        while last > least and not self._is_written(last):
            blank, last, step = last, max(last - step, least), 2 * step
        last += bisect_left(range(last + 1, blank), True, key=lambda number: not self._is_written(number))
        return [int(index) for index in np.unravel_index(last, self._shape)]

    def mark(self, stop: int) -> str:
        """A cheap digest of the frames before `stop` along the first of the axes."""
        info, parts = self._info, list[object]()
        if not 0 < stop <= self._shape[0]:
            return str(stop > 0)
        members = info.storage.parts if isinstance(info.storage, Parts) else None
        if isinstance(members, Members):
            count = (
                np.searchsorted(members.starts, stop, "right") - 1 if members.axis == self._axes[0] else len(members)
            )
            parts += [members.versions[:count].tolist(), members.starts[:count].tolist()]
        elif info.file.is_stored and not info.file.is_remote:
            side = info.chunk_shape[self._axes[0]] if info.chunked and stop < self._shape[0] else 1
            with suppress(Error):  # the last chunk may still be filled up
                parts.append(self._at(slice(stop - stop % side)).explain().bytes_read)
        for index in {0, stop - 1}:
            with suppress(Error):
                values = _sample(self._at(index)).read()
                parts.append(as_text(values) if values.dtype.hasobject else hashlib.sha256(values.tobytes()).digest())
        return _digest(parts)


def _last_coordinate(axis: Axis, index: int) -> object:
    found = axis.stored.coordinates
    return found and (found.length, axis.spelled(range(index, index + 1)))


def _version(variable: Variable) -> object:
    """A value that changes with the file. A growing file has no version, so its size and time stand in."""
    file = variable.info.file
    with suppress(OSError):
        if file.is_growing:
            status = os.stat(file.path)
            return status.st_ino, status.st_size, status.st_mtime_ns
    return file.version if file.is_stored or isinstance(variable.info.storage, Parts) else None


def state_of(variable: Variable, axes: list[int], settled: int) -> dict[str, Any]:
    """The answer to one poll. `settled` is the newest frame of the previous poll, along the first of the axes.

    If `before` equals the previous poll's `after`, the frames before `settled` are unchanged.
    """
    shape = variable.shape
    if len(set(axes)) < len(axes):
        raise BadValueError(f"{axes} are not different axes of {variable.name}.")
    state = {"shape": shape, "newest": [], "mark": "", "before": "", "after": "", "isGrowing": variable.info.is_growing}
    if not all(shape) or not axes or max(axes) >= len(shape):
        return state | {"mark": _digest(shape, _version(variable))}
    frames = _Frames(variable, axes)
    newest = frames.newest()
    places = dict(enumerate(size - 1 for size in shape)) | dict(zip(axes, newest, strict=True))
    coordinates = [with_axis(variable, axis, lambda each: _last_coordinate(each, at)) for axis, at in places.items()]  # noqa: B023
    after = frames.mark(newest[0])
    return state | {
        "newest": newest,
        "mark": _digest(shape, newest, coordinates, _version(variable), after, frames.mark(newest[0] + 1)),
        "before": after if settled == newest[0] else frames.mark(settled),
        "after": after,
    }

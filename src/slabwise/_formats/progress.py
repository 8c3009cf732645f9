"""How far the writing of an array has come, also where its rows lie in other arrays."""

from __future__ import annotations

import math
from typing import NamedTuple

from slabwise._base.errors import ChangedError, Error, LockedError, NoSuchFileError
from slabwise._base.limits import MOST_VIRTUAL_DEPTH
from slabwise._formats.info import ArrayInfo, Part, Parts, Placement
from slabwise._formats.written_rows import written_rows
from slabwise._stores.snapshot import FAULTS


class Progress(NamedTuple):
    rows: int  # that are written, counted from the first
    is_unfinished: bool  # a writer has not closed one of its files
    is_growing: bool  # a SWMR writer is at work
    is_awaited: bool = False  # a source file is missing or locked, and may yet appear


def progress_of(info: ArrayInfo, start: int = 0, depth: int = 0) -> Progress:
    """The rows before `start` are known to be written."""
    file, rows = info.file, math.prod(info.shape[:1])
    if not isinstance(info.storage, Parts) or not info.shape or depth > MOST_VIRTUAL_DEPTH:
        is_counted_ahead = file.is_unfinished and not info.is_trimmed and info.shape
        return Progress(written_rows(info) if is_counted_ahead else rows, file.is_unfinished, file.is_growing)
    own = progress_of_parts(info.storage, rows, start, depth)
    return own._replace(is_growing=own.is_growing or info.is_growing)


def progress_of_parts(parts: Parts, rows: int, start: int = 0, depth: int = 0) -> Progress:
    """A short source limits the rows only while a writer is at work or a source file is awaited."""
    complete, is_unfinished, is_growing, is_awaited = rows, False, False, False
    for part in parts.parts if parts.watched is None else map(parts.parts.__getitem__, parts.watched):
        if not part.box[0] or part.box[0][-1] < start:
            continue
        try:
            held, source = _of_part(parts, part, depth)
        except ChangedError:
            raise
        except (Error, *FAULTS) as error:  # wait for a missing or locked file; a read reports other errors
            held, source = 0, Progress(0, False, False, isinstance(error, NoSuchFileError | LockedError))
        is_unfinished, is_growing = is_unfinished or source.is_unfinished, is_growing or source.is_growing
        is_awaited |= source.is_awaited
        if held < len(part.box[0]):
            complete = min(complete, part.box[0][held])
    return Progress(complete if is_unfinished or is_awaited else rows, is_unfinished, is_growing, is_awaited)


def _of_part(parts: Parts, part: Part, depth: int) -> tuple[int, Progress]:
    info = parts.open(part.source)
    placement, source = part.place(info), progress_of(info, 0, depth + 1)
    if not all(placement.box):
        return 0, source
    if source.is_unfinished or source.is_awaited:
        return _rows_held(placement, source), source
    return len(placement.box[0]), source


def _rows_held(placement: Placement, source: Progress) -> int:
    count = len(placement.box[0])
    for axis, (theirs, indices) in (*placement.axes.items(), *((None, each) for each in placement.fixed)):
        if theirs == 0:
            wanted = 1 if axis is None else len(placement.box[axis])
            if indices.step < 0:
                return count * (indices.start < source.rows)
            held = len(range(indices.start, source.rows, indices.step))
            return min(count, held) if axis == 0 else count * (held >= wanted)
    return 0 if source.is_growing else count

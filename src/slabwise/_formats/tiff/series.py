"""A series of pages as tifffile finds it, checked against what the file really has."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from slabwise._base.cached import cached_property
from slabwise._base.shapes import Shape
from slabwise._formats.tiff.directories import Directories, Signature
from slabwise._stores.snapshot import Snapshot

_COUNTED = ("imagej", "shaped")  # their first page's description says how many follow
_WITH_GAPS = ("ome", "mmstack")


class Series:
    def __init__(self, file: Snapshot, directories: Directories, found: Any) -> None:
        self._file, self._directories, self.found, self.first = file, directories, found, found.keyframe
        self.shape: Shape = tuple(map(int, found.shape))
        self.count = math.prod(self.shape) // max(self.first.size, 1)  # of pages
        self.has_its_pages = self.count == len(found)
        if found.kind in _WITH_GAPS and self.has_its_pages and self.count % max(self.shape[0], 1) == 0:
            self._leave_out_unwritten_end()

    def _leave_out_unwritten_end(self) -> None:
        """An acquisition that was stopped early declares more steps than it has."""
        last = next((number for number in reversed(range(self.count)) if _is_written(self.found[number])), None)
        if last is not None and last + 1 < self.count:
            step = self.count // self.shape[0]
            self.shape = (last // step + 1, *self.shape[1:])
            self.count = step * self.shape[0]

    @property
    def _pages_left(self) -> int | None:
        """The file's pages from the first of this series on. None for a series in SubIFDs."""
        place = self.first.treeindex
        return len(self._directories) - place[0] if len(place) == 1 else None

    @cached_property
    def _run(self) -> int | None:
        """Where the values start, if they seem to be one run of bytes that nothing else lies in."""
        start = self.found.dataoffset
        if not start or self._directories.lie_within(start, start + self.count * self.first.nbytes):
            return None
        return int(start)

    @property
    def is_miscounted(self) -> bool:
        """Whether the description has the wrong page count, as in an excerpt that kept that of the whole recording."""
        if self.found.kind not in _COUNTED or (left := self._pages_left) is None or not self.first.size:
            return False
        if self.count <= left:
            with_next = self._directories.signatures(self.first.index, self.count + 1)
            return self.found.kind == "imagej" and self.count < left and len({each.layout for each in with_next}) == 1
        if self._run is None:
            return True
        # With room for more pages than it has directories, it is whole or cut short, which reading tells.
        return bool(self._run + (left + 1) * self.first.nbytes > self._file.size)

    @property
    def directories_used(self) -> int:
        """How many directories of the file's main chain belong to this series."""
        return 0 if self._pages_left is None else 1 if self.found.is_truncated else self.count

    @cached_property
    def _signatures_of_run(self) -> set[Signature] | None:
        """The signatures of a contiguous run, if they are known without tifffile, which parses pages slowly."""
        if self._run is None or (left := self._pages_left) is None:
            return None
        if self.found.is_truncated or self.count > left:
            return {self._directories.signature(self.first.offset)}
        return self._directories.signatures(self.first.index, self.count) if self.found.kind in _COUNTED else None

    @cached_property
    def frames(self) -> list[Any]:
        """tifffile's frames, with None for a missing page. For a run of equal pages, only the first."""
        if len(self._signatures_of_run or ()) == 1:
            return [self.first]
        return [frame if _is_written(frame) else None for frame in self.found[: self.count]]

    @cached_property
    def pages(self) -> list[Any]:
        """For each frame, a fully parsed page with the same tags, apart from the offsets of its data."""
        known = {self._directories.signature(self.first.offset): self.first}

        def like(frame: Any) -> Any:
            if frame.is_virtual:
                return self.first
            if (signature := self._directories.signature(frame.offset)) not in known:
                known[signature] = frame.aspage()
            return known[signature]

        return [None if frame is None else like(frame) for frame in self.frames]

    def is_like_first(self, page: Any) -> bool:
        return page is self.first or (page.hash, page.subsampling) == (self.first.hash, self.first.subsampling)

    @cached_property
    def start(self) -> int | None:
        """Where the values start, if they are one run of bytes."""
        if len({each.layout for each in self._signatures_of_run or ()}) == 1:
            return self._run
        if self._run is None or not all(page is not None and self.is_like_first(page) for page in self.pages):
            return None
        places = np.array(self.first.dataoffsets)
        if len(places) > 1 and any((np.diff(each.dataoffsets) != np.diff(places)).any() for each in self.frames):
            return None
        return self._run


def geometry_of(page: Any) -> tuple[Any, ...]:
    """What the pages of one array must share."""
    return page.dtype, page.shaped, page.rowsperstrip, page.tiledepth, page.tilelength, page.tilewidth


def _is_written(frame: Any) -> bool:
    return frame is not None and not (frame.is_virtual and not any(frame.dataoffsets))

"""A composite of whole files that lie end to end, which the core opens and reads without Python."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.boxes import Boxes, Reader, layout_of
from slabwise._arrays.composite import CompositeArray
from slabwise._arrays.end_to_end import Chunk, EndToEnd, read_in_core
from slabwise._arrays.table import Table
from slabwise._base.errors import Error
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._formats.finders import is_findable
from slabwise._formats.info import ArrayInfo, Series
from slabwise._selection.selection import Selection
from slabwise._stores.recent import Recent
from slabwise._stores.snapshot import FAULTS

_MOST_OPEN = 4096


class _Files(EndToEnd):
    """Those that are stored like a model."""

    def __init__(self, series: Series, shape: Shape, model: ArrayInfo, reader: Reader, finder: _native.Finder) -> None:
        rank, self.chunk = len(model.shape), Chunk(model.chunk_shape, model.chunk_bytes) if model.filters else None
        self.shape, self.axis, self.starts, self.is_stack = shape, series.axis, series.starts, rank < len(shape)
        self._series, self._rank, self._reader, self._finder = series, rank, reader, finder
        self._layouts: Recent[_native.Layout] = Recent(_MOST_OPEN)
        self.is_unlike = np.zeros(len(series.starts) - 1, bool)  # so that no read tries those again

    def reader(self) -> Reader:
        return self._reader

    def layouts(self, numbers: list[int], operation: Operation) -> list[_native.Layout | None]:
        layouts = list(map(self._layouts.get, numbers))
        places = [place for place, layout in enumerate(layouts) if layout is None]
        if not (paths := self._series.paths(missing := [numbers[place] for place in places])):
            return layouts
        found, rows = self._finder.find_all(paths, self._rank, operation.settings, operation.check)
        shapes = np.frombuffer(rows, np.int64).reshape(len(paths), -1)[:, 3:]
        fits = (shapes == self.shapes_of(missing)).all(axis=1).tolist()
        for place, number, layout, is_fit in zip(places, missing, found, fits, strict=True):
            if layout is not None and is_fit:
                layouts[place] = self._layouts.put(number, layout)
            else:
                self.is_unlike[number] = True
        return layouts

    def changed(self, numbers: list[int]) -> list[int]:
        return []

    def forget(self, number: int) -> None:
        self._layouts.drop(number)


class SeriesArray(CompositeArray):
    """At any surprise, the whole read takes a composite's way, which copes with it or names the fault."""

    _files: _Files | None = None

    @cached_property
    def _series(self) -> Series:
        assert self._parts.series is not None
        return self._parts.series

    @cached_property
    def _table(self) -> Table:
        return Table.end_to_end(self.info.shape, self._series.axis, self._series.starts)

    def read(self, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
        origin = np.zeros((1, len(self.info.shape)), np.int64)
        if not selection.is_ranges or not self.read_alike(Boxes.of(selection, origin, out[None]), operation):
            super().read(selection, out, operation)

    def read_alike(self, boxes: Boxes, operation: Operation) -> bool:
        """Whether the core could read all of the boxes."""
        axis, starts = self._series.axis, self._series.starts
        firsts = boxes.corners[:, axis]
        ends = np.append(firsts, firsts + (boxes.out.shape[axis + 1] - 1) * boxes.steps[axis])
        low, high = (starts.searchsorted([ends.min(), ends.max()], "right") - 1).tolist()
        if self._files is None and low < high:
            self._files = self._like(low)
        if (files := self._files) is None or files.is_unlike[low : high + 1].any():
            return False
        return not read_in_core(files, boxes, self._one_deeper(operation), files.chunk).left

    def _like(self, number: int) -> _Files | None:
        with suppress(Error, *FAULTS):
            source = self._source(self._parts.parts[number].source)
            info, layout = source.info, layout_of(source)
            if layout is None or source.dtype != self.dtype or not is_findable(info):
                return None
            if [info.file.path] == self._series.paths([number]) and (finder := self._series.finder(layout, info)):
                return _Files(self._series, self.info.shape, info, Reader(layout, self.dtype), finder)
        return None

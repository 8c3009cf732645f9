"""A virtual dataset of whole files that lie end to end, which the core can open by itself."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._arrays.boxes import Reader, layout_of
from slabwise._arrays.concatenated import ConcatenatedArray, EndToEnd
from slabwise._base.errors import Error
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._formats.finders import is_findable
from slabwise._formats.info import ArrayInfo, Parts, Series
from slabwise._selection.indexers import Column
from slabwise._stores.recent import Recent
from slabwise._stores.snapshot import FAULTS

_MOST_OPEN = 4096


class _Files(EndToEnd):
    """Those that are stored like a model."""

    def __init__(self, series: Series, shape: Shape, model: ArrayInfo, reader: Reader, finder: _native.Finder) -> None:
        rank = len(model.shape)
        self.shape, self.axis, self.starts, self.is_stack = shape, series.axis, series.starts, rank < len(shape)
        self._series, self._rank, self._reader, self._finder = series, rank, reader, finder
        self._layouts: Recent[_native.Layout] = Recent(_MOST_OPEN)
        self._is_unlike = np.zeros(len(series.starts) - 1, bool)  # so that no read tries those again

    def reader(self) -> Reader:
        return self._reader

    def layouts(self, numbers: list[int], operation: Operation) -> list[_native.Layout | None]:
        layouts = list(map(self._layouts.get, numbers))
        places = [
            place for place, layout in enumerate(layouts) if layout is None and not self._is_unlike[numbers[place]]
        ]
        if not (paths := self._series.paths(missing := [numbers[place] for place in places])):
            return layouts
        found, rows = self._finder.find_all(paths, self._rank, operation.settings, operation.check)
        shapes = np.frombuffer(rows, np.int64).reshape(len(paths), -1)[:, 3:]
        fits = (shapes == self.shapes_of(missing)).all(axis=1).tolist()
        for place, number, layout, is_fit in zip(places, missing, found, fits, strict=True):
            if layout is not None and is_fit:
                layouts[place] = self._layouts.put(number, layout)
            else:
                self._is_unlike[number] = True
        return layouts

    def changed(self, numbers: list[int]) -> list[int]:
        return []

    def forget(self, number: int) -> None:
        self._layouts.drop(number)


class SeriesArray(ConcatenatedArray):
    def __init__(self, info: ArrayInfo, parts: Parts, array_for: Callable[[ArrayInfo], Array]) -> None:
        super().__init__(info, parts, array_for)
        assert parts.series is not None
        self._series, self.axis, self.starts = parts.series, parts.series.axis, parts.series.starts
        self._files: _Files | None = None

    def _in_core(self, numbers: Column) -> EndToEnd | None:
        if self._files is None and (first := int(numbers.min())) < numbers.max():
            self._files = self._like(first)
        return self._files

    def _like(self, number: int) -> _Files | None:
        with suppress(Error, *FAULTS):
            source = self._source(self._parts.parts[number].source)
            info, layout = source.info, layout_of(source)
            if layout is None or source.dtype != self.dtype or not is_findable(info):
                return None
            if [info.file.path] == self._series.paths([number]) and (finder := self._series.finder(layout, info)):
                return _Files(self._series, self.info.shape, info, Reader(layout, self.dtype), finder)
        return None

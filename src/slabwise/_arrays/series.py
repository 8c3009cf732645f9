"""A virtual dataset of whole files that lie end to end, which the core can open by itself."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._arrays.boxes import Reader, layout_of
from slabwise._arrays.concatenated import MOST_OPEN, ConcatenatedArray, EndToEnd
from slabwise._base.errors import Error
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._formats.finders import is_findable
from slabwise._formats.info import ArrayInfo, Parts, Series
from slabwise._selection.indexers import Column
from slabwise._stores.recent import Recent
from slabwise._stores.snapshot import FAULTS


class _Files(EndToEnd):
    """The files that have the dtype, chunks and codecs of a first one, the model."""

    def __init__(self, series: Series, shape: Shape, model: ArrayInfo, reader: Reader, finder: _native.Finder) -> None:
        rank = len(model.shape)
        self.shape, self.axis, self.starts, self.is_stack = shape, series.axis, series.starts, rank < len(shape)
        self._series, self._rank, self._reader, self._finder = series, rank, reader, finder
        self._layouts = Recent(MOST_OPEN)
        self._unlike: set[int] = set()  # files that the core could not open, and does not try again

    def reader(self) -> Reader:
        return self._reader

    def _find(self, numbers: list[int], operation: Operation) -> list[_native.Layout | None]:
        fresh = [number for number in numbers if number not in self._unlike]
        found: dict[int, _native.Layout | None] = {}
        if paths := self._series.paths(fresh):
            layouts, rows = self._finder.find_all(paths, self._rank, operation.settings, operation.check)
            fits = self._have_shapes(fresh, rows[:, 3:]).tolist()
            found = {number: each for number, each, is_fit in zip(fresh, layouts, fits, strict=True) if each and is_fit}
            self._unlike.update(set(fresh) - found.keys())
        return list(map(found.get, numbers))


class SeriesArray(ConcatenatedArray):
    def __init__(self, info: ArrayInfo, parts: Parts, array_for: Callable[[ArrayInfo], Array]) -> None:
        super().__init__(info, parts, array_for)
        assert parts.series is not None
        self._series, self.axis, self.starts = parts.series, parts.series.axis, parts.series.starts
        self._files: _Files | None = None

    def _native_parts(self, numbers: Column) -> EndToEnd | None:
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

"""Reductions over any axes, in bounded memory.

The work is cut into units by the shapes alone. Each unit runs on one thread, and their results are combined in order,
so the number of threads cannot change a bit of the result.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.array import Array
from slabwise._arrays.executor import WAITING_THREADS
from slabwise._arrays.folds import Fold, Partial
from slabwise._arrays.grain import GRAIN_ELEMENTS, grain_of
from slabwise._arrays.read import allocate
from slabwise._base.config import LEAST_DEFAULT_BYTES, Settings
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.operation import Operation, progress
from slabwise._base.shapes import slabs
from slabwise._base.threads import Workers
from slabwise._selection.axes import checked_axes
from slabwise._selection.indexers import Range
from slabwise._selection.parts import part_of
from slabwise._selection.selection import Selection, Where
from slabwise._selection.tiles import Segments, tiles

_LEAST_UNIT_BYTES, _MOST_UNIT_BYTES, _WANTED_UNITS = 2**21, 2**25, 32
_BYTES_PER_PARTIAL = 48  # at most: its fields, and the temporaries that combine them
_Unit = tuple[Where, list[Range]]  # where its result goes, and its elements


def reduce(array: Array, selection: Selection, name: str, axis: Any, *, skipna: bool, ddof: int = 0) -> Any:
    label, dtype = array.info.label, array.dtype
    array.begin(selection.size)
    if dtype.kind not in ("biufcmM" if name in ("min", "max") else "biufc"):
        raise BadTypeError(f"{label}: there is no {name} of {dtype}.")
    axes = checked_axes(axis, len(selection.shape), label)
    count = math.prod(selection.shape[each] for each in axes)
    if not count and name in ("min", "max"):
        raise BadValueError(f"{label}: there is no {name} along an empty axis.")
    shape = tuple(size for each, size in enumerate(selection.shape) if each not in axes)
    result = allocate(shape, getattr(np.ones(1, dtype), name)().dtype, label)
    if not count or not result.size:
        result[...] = 0 if name == "sum" or not result.size else np.nan
        return result[()]

    # From here on, axes are the source's and in its order.
    ranges = [Range(*each) for each in enumerate(selection.ranges)]
    reduced = tuple(sorted(at for each in axes if (at := selection.axes[each]) is not None))
    order = [each.axis for each in selection.indexers if isinstance(each, Range)]
    by_axis = result.reshape([1 if at in reduced else ranges[at].length for at in order]).transpose(np.argsort(order))
    operation = Operation().for_bytes(math.inf)  # a cached chunk would be summed in other runs
    threads = (
        1 if array.info.is_sequential else WAITING_THREADS if array.info.file.is_remote else operation.settings.threads
    )
    with operation.threads(threads, "reduction") as (workers, share), np.errstate(all="ignore"):
        # The core cuts a unit by its budget, which must not depend on the threads.
        sharers = threads if array.info.file.is_remote else 1
        share.settings = share.settings._replace(memory=max(_for_cutting(operation.settings).memory // sharers, 1))
        reduction = _Reduction(array, reduced, operation, workers, share, threads)
        reduction.run(name, ranges, by_axis, skipna and dtype.kind in "fcmM", ddof)
    return result[()]


def _for_cutting(settings: Settings) -> Settings:
    """The cuts decide the rounding, and the default budget grows with the cores. So all defaults cut alike."""
    return settings._replace(memory=min(settings.memory, LEAST_DEFAULT_BYTES))


class _Reduction:
    def __init__(
        self,
        array: Array,
        axes: tuple[int, ...],
        operation: Operation,
        workers: Workers,
        share: Operation,
        threads: int,
    ) -> None:
        self._array, self._axes, self._grain = array, axes, grain_of(array)
        self._operation, self._settings = operation, _for_cutting(operation.settings)
        self._workers, self._share, self._threads = workers, share, threads
        self._is_wide = False

    def _tiles(
        self, ranges: Sequence[Range], *, reduced: bool, most_elements: int, exact: bool = False
    ) -> Iterator[_Unit]:
        """Parts that divide either the reduced axes or the others. Unless `exact`, none is smaller than a grain."""
        cuts = [Segments(*each, self._grain[each.axis]) for each in ranges if (each.axis in self._axes) == reduced]
        most = max(most_elements, 1 if exact else math.prod(cut.widest for cut in cuts))
        for tile in tiles(cuts, most, fortran=self._array.info.fortran):
            parts = {cut.axis: part for cut, part in zip(cuts, tile, strict=True)}
            where = tuple(parts.get(each.axis, slice(None)) for each in ranges)
            yield where, [each.part(part) for each, part in zip(ranges, where, strict=True)]

    def _kept_in_grain(self, ranges: Sequence[Range]) -> int:
        return math.prod(
            Segments(*each, self._grain[each.axis]).widest for each in ranges if each.axis not in self._axes
        )

    def run(self, name: str, ranges: list[Range], out: NDArray[Any], skip_nan: bool, ddof: int) -> None:
        """Region by region, so that the wide partial results fit the budget."""
        dtype, ahead_bytes = self._array.dtype, self._settings.ahead_bytes
        is_exact = name in ("min", "max") or (name == "sum" and dtype.kind in "biu")
        first = Fold(name if is_exact else "total", dtype, skip_nan)
        most = ahead_bytes // _BYTES_PER_PARTIAL
        # Where a single chunk has more results than that, a region keeps only its value, count and centre.
        self._is_wide = self._kept_in_grain(ranges) > max(most, GRAIN_ELEMENTS)
        if self._is_wide:
            most = max(ahead_bytes // (first.wide.itemsize * (1 + (name == "std")) + 8 * skip_nan), GRAIN_ELEMENTS)
        for where, region in self._tiles(ranges, reduced=False, most_elements=most, exact=self._is_wide):
            value, count = self._folded(first, region)
            if name in ("mean", "std"):
                value /= count
            if name == "std":
                value = self._folded(Fold("squares", dtype, skip_nan), region, value).value
                value /= np.maximum(count - ddof, 0)
                np.sqrt(value, out=value)
            part_of(out, where)[...] = value
            del value, count  # before the next are made

    def _units(self, ranges: list[Range], is_fused: bool) -> Iterator[_Unit]:
        info, total = self._array.info, math.prod(each.length for each in ranges)
        touched = math.prod(Segments(*each, self._grain[each.axis]).segments for each in ranges)
        work_bytes = touched * math.prod(self._grain) * self._array.dtype.itemsize
        most = total * min(max(work_bytes // _WANTED_UNITS, _LEAST_UNIT_BYTES), _MOST_UNIT_BYTES) // work_bytes
        if not is_fused:
            most = min(most, self._settings.buffer_bytes // _BYTES_PER_PARTIAL)
        along = math.prod(ranges[axis].length for axis in self._axes)
        # Rows that are kept stay long, or a unit would take a little from every part of the file.
        fastest = 0 if info.fortran else len(ranges) - 1
        row = ranges[fastest].length if ranges and fastest not in self._axes else 1
        for where, column in self._tiles(
            ranges, reduced=False, most_elements=min(max(most // along, row), GRAIN_ELEMENTS)
        ):
            across = math.prod(each.length for each in column) // along
            for _, unit in self._tiles(column, reduced=True, most_elements=most // across):
                yield where, unit

    def _folded(self, fold: Fold, ranges: list[Range], centre: NDArray[Any] | None = None) -> Partial:
        shape = [1 if each.axis in self._axes else each.length for each in ranges]
        value, is_fused = np.empty(shape, fold.wide), fold.is_fused(self._array) and not self._is_wide
        counts: Any = (
            np.zeros(shape) if fold.core_name == "nantotal" else math.prod(ranges[a].length for a in self._axes)
        )

        def work(unit: _Unit) -> Partial | NDArray[Any]:
            """A large block is left to be folded a slab at a time, which needs no wide copy of it."""
            where, part = unit
            if is_fused:
                return fold.in_core(self._array, part, self._axes, _part(centre, where), self._share)
            self._array.read(
                selection := Selection.of(part), block := np.empty(selection.shape, fold.dtype), self._share
            )
            return block if self._is_wide else fold.of_block(block, self._axes, _part(centre, where))

        def combine(where: Where, slab: Where, partial: Partial, is_first: bool) -> None:
            target = part_of(part_of(value, where), slab)
            if is_first:
                target[...] = partial.value
            else:
                fold.combine(target, partial.value, out=target)
            if isinstance(counts, np.ndarray):
                part_of(part_of(counts, where), slab)[...] += partial.taken

        latest, units = None, self._units(ranges, is_fused)
        for (where, part), done in self._workers.in_order(
            work, units, ahead=self._ahead(ranges, fold), check=self._operation.check
        ):
            if isinstance(done, Partial):
                combine(where, (), done, where != latest)
            else:
                for slab in slabs(part_of(value, where).shape, GRAIN_ELEMENTS):
                    block = part_of(done, [slice(None) if axis in self._axes else at for axis, at in enumerate(slab)])
                    combine(
                        where,
                        slab,
                        fold.of_block(block, self._axes, _part(_part(centre, where), slab)),
                        where != latest,
                    )
                del block
            latest = where
            del done
            if report := progress.get():
                report(math.prod(each.length for each in part) * fold.dtype.itemsize)
        return Partial(value, counts)

    def _ahead(self, ranges: list[Range], fold: Fold) -> int:
        """How many units may be under way. Each holds a grain as stored and as decoded, and its results or elements."""
        grain_bytes = math.prod(self._grain) * fold.dtype.itemsize
        kept = max(
            self._kept_in_grain(ranges),
            min(math.prod(r.length for r in ranges if r.axis not in self._axes), GRAIN_ELEMENTS),
        )
        held_bytes = 2 * grain_bytes + (grain_bytes if self._is_wide else kept * _BYTES_PER_PARTIAL)
        return max(1, min(2 * self._threads, 2 * self._operation.settings.ahead_bytes // held_bytes))


def _part(array: NDArray[Any] | None, where: Where) -> NDArray[Any] | None:
    return None if array is None else part_of(array, where)

"""An array in a grid of chunks, which the core plans and reads."""

from __future__ import annotations

import math
import os
import random
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.array import Array, Cost
from slabwise._arrays.fetched import Fetcher
from slabwise._arrays.fetched_objects import ObjectFetcher
from slabwise._base import casting, config, machine
from slabwise._base.errors import Error, OutOfMemoryError
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape, grid_of
from slabwise._base.units import format_bytes
from slabwise._formats.info import ArrayInfo, Chunks, Objects
from slabwise._selection.parts import part_of
from slabwise._selection.selection import Selection
from slabwise._stores.snapshot import FAULTS, Damage

READ_FAULTS = (*FAULTS, _native.Misfit)
# Up to here, a checksum over the whole array is cheap enough for any slice.
_ALWAYS_VERIFIED_BYTES, _ALWAYS_VERIFIED_REMOTE_BYTES = 2**24, 2**17
_probes = random.Random()  # the module's own generator is the user's


class ChunkedArray(Array):
    def __init__(self, info: ArrayInfo, chunks: Chunks, dtype: np.dtype[Any]) -> None:
        self.info, self.dtype, self.chunks = info, dtype, chunks
        self._unverified = chunks.checksum
        self.layout = _native.Layout(
            chunks.source.core,
            info.address,
            chunks.addresses,
            info.shape,
            info.chunk_shape,
            info.fortran,
            dtype.itemsize or 1,
            chunks.codecs,
            chunks.fill,
            chunks.objects and _for_core(chunks.objects),
            _swapped_unit(dtype) if chunks.is_swapped else 0,
            chunks.trimmed_axis,
            chunks.is_reentrant,
        )

    @cached_property
    def _fetcher(self) -> Fetcher:
        if self.chunks.objects:
            return ObjectFetcher(self.info, self.chunks, self.chunks.objects, self.layout)
        return Fetcher(self.info, self.chunks)

    def casts_to(self, dtype: np.dtype[Any]) -> bool:
        return dtype == self.dtype or _native.can_cast(self.dtype.str, dtype.str)

    def begin(self, elements: int) -> None:
        super().begin(elements)
        if (checksum := self._unverified) is None or not elements:
            return
        everything, source = math.prod(self.info.shape), self.chunks.source
        is_small = everything * self.dtype.itemsize <= (
            _ALWAYS_VERIFIED_REMOTE_BYTES if source.is_remote else _ALWAYS_VERIFIED_BYTES
        )
        # What is fetched in full is checked on its way.
        if source.is_direct if elements >= everything and not (is_small and source.is_remote) else is_small:
            try:
                checksum.verify()
            except FAULTS as fault:
                raise self.explained(fault, self.dtype) from None
            self._unverified = None

    def read_small(self, key: Any) -> Any:
        if self._unverified or self.info.refusal or not self.chunks.source.is_direct or not self.dtype.itemsize:
            return None
        try:
            return _native.read_key(self.layout, key, self.dtype, config.current())
        except READ_FAULTS:  # `read` meets it again, and explains it
            return None

    def plans(
        self, selection: Selection, out: NDArray[Any] | None, operation: Operation, fold: str | None = None
    ) -> Iterator[_native.Plan]:
        """One, unless there are too many points to list at once."""
        cast = None
        if out is not None:
            out = selection.by_indexer(out)
            cast = (self.dtype.str, fold or out.dtype.str) if fold or out.dtype != self.dtype else None
        if selection.is_ranges:
            yield _native.Plan(self.layout, selection.indexers, out, cast)
            return
        for where, listed in selection.batches(operation.settings.most_points):
            operation.check()
            yield _native.Plan(self.layout, listed, None if out is None else part_of(out, where), cast)

    def read(self, selection: Selection, out: NDArray[Any], operation: Operation, *, fold: str | None = None) -> None:
        """With a `fold`, `out` holds its accumulators, and has a stride of 0 along the axes to reduce."""
        try:
            for plan in self.plans(selection, out, operation, fold) if self.dtype.itemsize else ():
                if self.chunks.source.is_direct:
                    with operation.turn:
                        if operation.maps is None or not self._ran_mapped(plan, operation.maps, operation):
                            _native.run_plans([plan], operation.settings, operation.check)
                else:
                    self._fetcher.read(plan, operation)
        except READ_FAULTS as fault:
            raise self.explained(fault, out.dtype) from None

    def _ran_mapped(self, plan: _native.Plan, maps: dict[object, Any], operation: Operation) -> bool:
        """For a small sample, the system call costs more than the copy. Page tables bound the file's size."""
        file = self.chunks.source
        is_plain = not self.chunks.codecs and not self.chunks.objects and file.size <= machine.memory_bytes() // 4
        if not is_plain or not isinstance(file.core, _native.LocalFile):
            return False
        if (mapped := maps.get(self)) is None:
            maps.clear()
            mapped = maps[self] = _native.WholeMap(file.core)
        return _native.run_mapped(plan, mapped, _probes.randrange(file.size), operation.settings, operation.check)

    def measure(self, selection: Selection, operation: Operation) -> Cost:
        cost = Cost()
        try:
            for plan in self.plans(selection, None, operation):
                if self.chunks.source.is_direct:
                    cost = cost.plus(Cost(plan.chunks, *plan.measure(operation.settings, operation.check)))
                else:
                    cost = cost.plus(self._fetcher.measure(plan, operation))
        except READ_FAULTS as fault:
            raise self.explained(fault, self.dtype) from None
        return cost if self.info.chunked else cost._replace(chunks=1)

    def explained(self, fault: Exception, dtype: np.dtype[Any]) -> Error:
        info, subject = self.info, self.info.name
        if isinstance(fault, _native.Misfit):
            return casting.misfit(info.label, fault, dtype)
        if isinstance(fault, MemoryError) and not isinstance(fault, Error):
            return OutOfMemoryError(
                f"{info.label}: no memory is left to decode its chunks of {format_bytes(info.chunk_bytes)}."
            )
        if isinstance(fault, Damage) and info.chunked and fault.chunk >= 0:
            place = np.unravel_index(fault.chunk, grid_of(info.shape, info.chunk_shape), "F" if info.fortran else "C")
            subject = f"chunk {tuple(map(int, place))} of {subject}"
        return info.file.explained(fault, subject)


def _for_core(objects: Objects) -> tuple[Shape, bytes, str, int, bool, int]:
    store, prefix, separator, chunks, most_stored_bytes, table_bytes, is_table_last, _ = objects
    return chunks, os.fsencode(store.local_path(prefix) or ""), separator, table_bytes, is_table_last, most_stored_bytes


def _swapped_unit(dtype: np.dtype[Any]) -> int:
    unit = 4 if dtype.kind == "U" else dtype.itemsize // (2 if dtype.kind == "c" else 1)
    return unit if unit > 1 and dtype.kind != "S" else 0

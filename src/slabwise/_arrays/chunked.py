"""An array in a grid of chunks, which the core plans and reads."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._arrays.array import Array, Cost
from slabwise._base import casting, config, machine
from slabwise._base.errors import Error, OutOfMemoryError
from slabwise._base.operation import Operation
from slabwise._base.shapes import grid_of
from slabwise._base.units import format_bytes
from slabwise._devices.region import for_core
from slabwise._formats.info import ArrayInfo, Chunks
from slabwise._selection.indexers import Column
from slabwise._selection.parts import part_of
from slabwise._selection.selection import Selection
from slabwise._stores.inflated import Inflated
from slabwise._stores.objects import ObjectGrid, OneObject
from slabwise._stores.snapshot import FAULTS, Damage

READ_FAULTS = (*FAULTS, _native.Misfit)
# For an array up to this size, any slice verifies the checksum of the whole.
_ALWAYS_VERIFIED_BYTES, _ALWAYS_VERIFIED_REMOTE_BYTES = 2**24, 2**17


class ChunkedArray(Array):
    def __init__(self, info: ArrayInfo, chunks: Chunks, dtype: np.dtype[Any]) -> None:
        self.info, self.dtype, self.chunks = info, dtype, chunks
        self._unverified, objects = chunks.checksum, chunks.objects
        self.is_local = chunks.source.is_direct and (objects is None or isinstance(objects, ObjectGrid))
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
            objects.core if objects else None,
            None if self.is_local else objects or OneObject(chunks.source, chunks.checksum),
            _swapped_unit(dtype) if chunks.is_swapped else 0,
            chunks.trimmed_axis,
            chunks.is_reentrant,
        )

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
        # A remote array that is read in full is verified as it is fetched.
        if self.is_local if elements >= everything and not (is_small and source.is_remote) else is_small:
            with self._explaining():
                checksum.verify()
            self._unverified = None

    def read_small(self, key: Any) -> Any:
        if self._unverified or self.info.refusal or not self.is_local or not self.dtype.itemsize:
            return None
        try:
            return _native.read_key(self.layout, key, self.dtype, config.current())
        except READ_FAULTS:  # `read` meets it again, and explains it
            return None

    def plans(
        self, selection: Selection, out: Any, operation: Operation, fold: str | None = None
    ) -> Iterator[_native.Plan]:
        """One plan, or several if there are too many points to list at once. `out` is an array, a Region or None."""
        cast = None
        if out is not None:
            out = selection.by_indexer(out)
            cast = (self.dtype.str, fold or out.dtype.str) if fold or out.dtype != self.dtype else None
        if selection.is_ranges:
            yield _native.Plan(self.layout, selection.indexers, for_core(out), cast)
            return
        for where, listed in selection.batches(operation.settings.most_points):
            operation.check()
            yield _native.Plan(self.layout, listed, None if out is None else for_core(part_of(out, where)), cast)

    def read(self, selection: Selection, out: NDArray[Any], operation: Operation, *, fold: str | None = None) -> None:
        """With a `fold`, `out` holds its accumulators, and has a stride of 0 along the axes to reduce."""
        for plan in self.plans(selection, out, operation, fold) if self.dtype.itemsize else ():
            if faults := _native.read_plans([plan], operation.settings, operation.check, operation.team):
                raise_first(faults, lambda _, fault: self.explained(fault, out.dtype))

    def mapped(self) -> Array:
        file, twin = self.chunks.source, copy.copy(self)
        is_plain = not self.chunks.codecs and not self.chunks.objects and isinstance(file.core, _native.LocalFile)
        if is_plain and file.size <= machine.memory_bytes() // 4:  # its page tables take memory too
            with self._explaining():
                twin.layout = self.layout.mapped()
        return twin

    def measure(self, selection: Selection, operation: Operation) -> Cost:
        cost, source = Cost(), self.chunks.source
        is_remote = (self.chunks.objects or source).is_remote
        for plan in self.plans(selection, None, operation):
            with self._explaining():
                measured, *sizes, furthest = plan.measure(operation.settings, operation.check)
            read, decoded, requests = (each * plan.chunks // measured for each in sizes)
            if isinstance(source, Inflated):  # it is decoded from its start
                read, decoded = source.stored_bytes * furthest // source.size, furthest
            read = max(read, measured < plan.chunks)  # for an estimate, 0 would claim that no chunk is stored
            cost = cost.plus(Cost(plan.chunks, read, decoded, requests * is_remote))
        return cost if self.info.chunked else cost._replace(chunks=1)

    def locations(self, selection: Selection, operation: Operation) -> Column:
        """Where the chunks of a selection of ranges are stored, as `_native.Plan.locations` lists them."""
        (plan,) = self.plans(selection, None, operation)
        with self._explaining():
            return plan.locations(operation.settings, operation.check)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except READ_FAULTS as fault:
            raise self.explained(fault, self.dtype) from None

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
        if isinstance(fault, Damage) and fault.object >= 0 and (objects := self.chunks.objects):
            subject += f", stored in {name}," if (name := objects.name(fault.object)) else ""
        return info.file.explained(fault, subject)


def raise_first(
    faults: list[tuple[int, BaseException]], explained: Callable[[int, Exception], Error], *, left: Sequence[int] = ()
) -> None:
    """Raise the first of the core's faults. An interrupt takes precedence over a fault in the data.

    Damage is ignored in the items that are `left` to be reopened, since their files have changed.
    """
    again = set(left)
    counted = [each for each in faults if not (each[0] in again and _may_come_of_a_change(each[1]))]
    if not counted:
        return
    item, fault = min(counted, key=lambda each: (isinstance(each[1], READ_FAULTS), each[0]))
    try:
        raise explained(item, fault) if isinstance(fault, READ_FAULTS) and not isinstance(fault, Error) else fault
    finally:
        faults.clear()  # breaks a reference cycle through the traceback, which would keep the result alive
        del counted, fault


def _may_come_of_a_change(fault: BaseException) -> bool:
    return isinstance(fault, Damage | _native.Misfit | OSError) and not isinstance(fault, Error)


def _swapped_unit(dtype: np.dtype[Any]) -> int:
    unit = 4 if dtype.kind == "U" else dtype.itemsize // (2 if dtype.kind == "c" else 1)
    return unit if unit > 1 and dtype.kind != "S" else 0

"""Allocating results, and reading selections into them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from slabwise import _native
from slabwise._arrays.array import Array
from slabwise._arrays.chunked import ChunkedArray, raise_first
from slabwise._arrays.converted import read_through
from slabwise._arrays.executor import WAITING_THREADS
from slabwise._base import casting, machine
from slabwise._base.errors import BadValueError, OutOfMemoryError
from slabwise._base.operation import Operation
from slabwise._base.shapes import Shape
from slabwise._base.units import format_bytes
from slabwise._selection.selection import Selection


class Read(NamedTuple):
    array: Array
    selection: Selection
    out: NDArray[Any]


def allocate(shape: Shape, dtype: np.dtype[Any], label: str, *, fortran: bool = False) -> NDArray[Any]:
    needed, installed = math.prod(shape) * dtype.itemsize, machine.memory_bytes()
    problem = f"this machine has {format_bytes(installed)} of memory"
    if needed <= installed:
        try:
            return np.empty(shape, dtype, order="F" if fortran else "C")
        except MemoryError:
            problem = "that much memory is not free"
        except ValueError as error:
            raise BadValueError(f"{label}: NumPy cannot make a result of shape {shape}: {error}.") from None
    raise OutOfMemoryError(
        f"{label}: the result of shape {shape} needs {format_bytes(min(needed, 10**30))}, but {problem}. "
        "Take a smaller slice, or go through it with .lazy[...].blocks()."
    )


def allocate_zeros(shape: Shape, dtype: DTypeLike, label: str) -> NDArray[Any]:
    (values := allocate(shape, np.dtype(dtype), label)).fill(0)
    return values


def checked_cast(values: NDArray[Any], dtype: np.dtype[Any], label: str) -> NDArray[Any]:
    """Convert values in memory by the rules of `View.read`. There is no copy if they have that dtype."""
    if values.dtype == dtype:
        return values
    casting.check_castable(values.dtype, dtype, label)
    casting.cast_into(cast := np.empty(values.shape, dtype), values, label)
    return cast


def read(
    array: Array, selection: Selection, operation: Operation, *, dtype: np.dtype[Any] | None = None
) -> NDArray[Any]:
    info, dtype = array.info, array.dtype if dtype is None else dtype
    casting.check_castable(array.dtype, dtype, info.label)  # NumPy would turn "U" into "U1", or add axes
    # Points merge several axes of the result into one indexer, which only C order allows.
    out = allocate(selection.shape, dtype, info.label, fortran=info.fortran and selection.is_ranges)
    read_into(array, selection, out, operation)
    return out


def read_into(array: Array, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
    array.begin(selection.size)
    casting.check_castable(array.dtype, out.dtype, array.info.label)
    if selection.size:
        fill(array, selection, out, operation)


def fill(array: Array, selection: Selection, out: NDArray[Any], operation: Operation) -> None:
    """As `Array.read`, but also for dtypes that the array cannot cast to by itself."""
    if array.casts_to(out.dtype):
        array.read(selection, out, operation)
        return

    def cast(to: NDArray[Any], block: NDArray[Any]) -> None:
        casting.cast_into(to, block, array.info.label)

    read_through(array, selection, selection.by_indexer(out), cast, operation)


def fill_all(reads: Sequence[Read], operation: Operation) -> None:
    """Do many reads in parallel and in any order. Those that need no Python make one call of the core."""
    plans: list[_native.Plan] = []
    planned: list[tuple[ChunkedArray, np.dtype[Any]]] = []
    others = []
    for each in reads:
        array, selection, out = each
        if isinstance(array, ChunkedArray) and out.itemsize and array.casts_to(out.dtype):
            plans += array.plans(selection, out, operation)
            planned += [(array, out.dtype)] * (len(plans) - len(planned))
        else:
            others.append(each)
    if faults := _native.read_plans(plans, operation.settings, operation.check, operation.team):
        raise_first(faults, lambda item, fault: planned[item][0].explained(fault, planned[item][1]))
    if len(others) < 2 or operation.is_shared or not any(each.array.info.file.is_remote for each in others):
        for each in others:
            fill(*each, operation)
        return
    with operation.threads(min(len(others), WAITING_THREADS), "reader") as (workers, share):
        for _ in workers.in_order(lambda each: fill(*each, share), others, ahead=len(others), check=operation.check):
            pass

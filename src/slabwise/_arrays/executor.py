"""Work on the tiles of an array, on all cores and within the budget."""

from __future__ import annotations

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from slabwise._arrays.array import Array
from slabwise._arrays.blas import one_blas_thread
from slabwise._base.operation import Operation
from slabwise._selection.selection import Selection, Where

T = TypeVar("T")
R = TypeVar("R")
WAITING_THREADS = 16  # for reads and openings that spend their time on a server or a slow disk


@contextmanager
def executing(
    array: Array, tiles: Iterable[T], work: Callable[[T, Operation], R], operation: Operation, *, tile_bytes: int
) -> Iterator[Iterator[tuple[T, R]]]:
    """Each tile with its result, in order. Leaving the block stops the work, and waits for what has begun.

    `work` gets the operation to read under, and holds about `tile_bytes` until its result has been taken.
    """
    settings, tiles = operation.settings, iter(tiles)
    threads = 1 if array.info.is_sequential else WAITING_THREADS if array.info.file.is_remote else settings.threads
    ahead = max(1, min(2 * threads, 2 * settings.ahead_bytes // max(tile_bytes, 1)))
    first = list(islice(tiles, 2))
    if len(first) > 1 and not operation.is_shared and not array.dtype.hasobject:  # objects have Python's allocator
        _keep_freed_memory(min(2 * tile_bytes, settings.buffer_bytes))
    if operation.is_shared or min(threads, ahead, len(first)) < 2:
        yield _in_turn(chain(first, tiles), work, operation)
        return
    context = contextvars.copy_context()  # which has NumPy's errstate
    limit = one_blas_thread() if array.may_call_blas else nullcontext()  # only if needed, since setting it is slow
    with limit, operation.threads(min(threads, ahead), "calculation") as (workers, share):
        yield workers.in_order(
            lambda tile: context.copy().run(work, tile, share), chain(first, tiles), ahead=ahead, check=operation.check
        )


def for_each_block(
    array: Array,
    selection: Selection,
    most_elements: int,
    work: Callable[[Where, Selection, Operation], None],
    operation: Operation,
    *,
    tile_bytes: int,
) -> None:
    """Call `work` in parallel on the blocks of `Array.split`."""

    def run(tile: tuple[Where, Selection, Operation], share: Operation) -> None:
        where, part, own = tile
        work(where, part, share if own.settings.cache else share.caching(0))

    with executing(
        array, array.split(selection, most_elements, operation), run, operation, tile_bytes=tile_bytes
    ) as done:
        deque(done, 0)


def _keep_freed_memory(nbytes: int) -> None:
    """Keep glibc from giving each tile's memory back to the system, only to fault it in again for the next tile.

    Its thresholds follow the largest block that has been freed, up to 32 MiB: see mallopt(3). No page is touched here.
    """
    np.empty(min(nbytes, 31 * 2**20), np.uint8)


def _in_turn(tiles: Iterator[T], work: Callable[[T, Operation], R], operation: Operation) -> Iterator[tuple[T, R]]:
    for tile in tiles:
        operation.check()
        yield tile, work(tile, operation)

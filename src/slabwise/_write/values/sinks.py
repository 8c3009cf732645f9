"""Passing values block by block into whatever stores them, from memory, from a file or from Dask."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from slabwise._arrays.executor import executing
from slabwise._base import config
from slabwise._base.operation import Operation
from slabwise._base.progress import Report, reporting, reporting_together
from slabwise._base.shapes import Shape
from slabwise._selection.selection import size_of
from slabwise._selection.tiles import Segments, within
from slabwise._write.values.array import Values, Where
from slabwise._write.values.blocks import block_operation, block_places, for_a_block, set_aside_in, small_block_bytes

if TYPE_CHECKING:
    from slabwise._write.values.encoder import Encoder

_MOST_GROWTH = 4  # how many times larger a Dask block may get when it is aligned with the chunks


class OnWorkers(NamedTuple):
    """How the workers of a cluster can store blocks themselves."""

    cuts: list[Segments]  # no two workers may write to the same segment
    write: Callable[[Where, NDArray[Any]], Any]  # it can be pickled
    note: Callable[[Any], object]  # gets the result of `write`, in this process


class Sink(ABC):
    """Takes the blocks of one array. Each is made of whole segments of `cuts`, and they may come in any order."""

    label: str
    folder: str  # for temporary files
    cuts: list[Segments]
    most_elements: int  # in a block
    splits_chunks = True  # a block may be a part of a segment whose strings or rows are too long
    is_in_order = False  # it needs the blocks in C order
    workers: OnWorkers | None = None
    _encoder: Encoder[Shape] | None = None  # it outlives a block, so that no thread idles between two

    @abstractmethod
    def write(self, where: Where, block: NDArray[Any]) -> None:
        """The block must stay as it is until `finish`."""

    def finish(self, *, frees: bool = False) -> None:
        """Store all blocks so far. More may follow; with `frees`, the buffers are released until then."""
        if self._encoder:
            self._encoder.finish(frees=frees)

    def close(self) -> None:
        """Release threads and buffers. It is called after an error too."""
        if self._encoder:
            self._encoder.close()

    def check(self) -> None:  # noqa: B027
        """Called while waiting for blocks. It may raise to stop the write."""

    def needs(self, values: Values, where: Where) -> bool:
        """False for a block that can be skipped without reading it."""
        return True


_postponed: ContextVar[list[tuple[Values, Sink]] | None] = ContextVar("slabwise.postponed", default=None)


class in_one_graph:
    """The Dask arrays that are poured inside are computed at the end, in one graph."""

    def __enter__(self) -> None:
        self._pairs: list[tuple[Values, Sink]] = []
        self._token = _postponed.set(self._pairs)

    def __exit__(self, error: object, *_: object) -> None:
        _postponed.reset(self._token)
        if self._pairs:
            with ExitStack() as stack:
                for _values, sink in self._pairs:
                    stack.callback(sink.close)
                if error is None:
                    _compute(self._pairs, stack)


def showing_progress(label: str, arrays: Iterable[Values]) -> AbstractContextManager[Report]:
    """One bar for all that is poured inside."""
    return reporting_together(label, sum(each.nbytes for each in arrays))


def pour(values: Values, sink: Sink) -> None:
    """Write all of the values, which must not be empty, and close the sink."""
    if values.dask is not None and not sink.is_in_order and (pairs := _postponed.get()) is not None:
        pairs.append((values, sink))
        return
    with ExitStack() as stack:
        stack.callback(sink.close)
        if values.dask is not None:
            _compute([(values, sink)], stack)
        else:
            _read(values, sink, stack.enter_context(reporting(sink.label, values.nbytes)))


def _read(values: Values, sink: Sink, report: Report, at: Where | None = None) -> None:
    """Read the values block by block into the sink. `at` is their place in it, if they are only a part."""
    cuts = sink.cuts if at is None else list(map(Segments.part, sink.cuts, at))
    with ExitStack() as stack:
        source, places = block_places(
            values, cuts, sink.most_elements, sink.folder, stack, splits_chunks=sink.splits_chunks
        )
        for where, block in stack.enter_context(_blocks(source, filter(partial(sink.needs, values), places))):
            sink.write(where if at is None else within(at, where), block)
            if values.stored and (block.nbytes > small_block_bytes() or values.vary_in_size):
                sink.finish()  # there is no room for two such blocks
            report(block.size * values.dtype.itemsize)
            del block  # before the next is read
        sink.finish()


@contextmanager
def _blocks(values: Values, places: Iterator[Where]) -> Iterator[Iterator[tuple[Where, NDArray[Any]]]]:
    """Each place with its block. From a file, small blocks are read ahead in parallel, and large ones in turn."""

    def read(where: Where, operation: Operation) -> NDArray[Any]:
        token = block_operation.set(operation)
        try:
            return values.read(where)
        finally:
            block_operation.reset(token)

    if values.stored is None:
        yield ((where, values.read(where)) for where in places)
        return
    first = list(islice(places, 2))
    is_ours = values.stored.array.info.file.is_ours  # then this thread may hold its writer's lock, so no other may read
    sizes = (size_of(where) * values.dtype.itemsize for where in first)
    if (tile_bytes := max(sizes, default=0)) > small_block_bytes() or values.vary_in_size or is_ours:
        tile_bytes = config.current().memory
    with executing(values.stored.array, chain(first, places), read, for_a_block(), tile_bytes=tile_bytes) as pairs:
        yield pairs


def _compute(pairs: list[tuple[Values, Sink]], stack: ExitStack) -> None:
    from slabwise._write.values import dask_blocks
    from slabwise._write.values.dask_blocks import Job

    total_bytes = sum(values.nbytes for values, _ in pairs)
    report = stack.enter_context(reporting(pairs[0][1].label, total_bytes))
    is_on_cluster, jobs, later = dask_blocks.cluster_client() is not None, [], []
    latest = pairs[0][1]

    def write(sink: Sink, where: Where, block: NDArray[Any]) -> None:
        nonlocal latest
        if sink is not latest:  # only one holds buffers
            latest.finish(frees=True)
            latest = sink
        _read(Values.of(block), sink, report, where)

    def note(workers: OnWorkers, item_bytes: int, where: Where, result: Any) -> None:
        workers.note(result)
        report(size_of(where) * item_bytes)

    for values, sink in pairs:
        array, workers = values.dask, sink.workers if is_on_cluster else None
        chunks = dask_blocks.aligned_chunks(array, workers.cuts if workers else sink.cuts)
        most = max(_MOST_GROWTH * dask_blocks.largest_block(array.chunks), sink.most_elements)
        if workers:
            jobs.append(Job(sink.label, array.rechunk(chunks), partial(note, workers, array.itemsize), workers.write))
        elif dask_blocks.largest_block(chunks) <= most and not (sink.is_in_order and array.npartitions > 1):
            jobs.append(Job(sink.label, array.rechunk(chunks), partial(write, sink)))
        else:  # Dask would have to hold much of the array
            add, aside = stack.enter_context(set_aside_in(sink.folder, values.shape, values.dtype))
            jobs.append(Job(sink.label, array, add))
            later.append((aside, sink))
    dask_blocks.compute(jobs, latest.check)
    for aside, sink in later:
        _read(aside, sink, report)
        sink.finish(frees=True)

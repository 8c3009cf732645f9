"""A selection in chunk-aligned blocks, each read while the caller works on the one before."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

from slabwise._engine.cuts import Tile
from slabwise._engine.delegated import element_bytes
from slabwise._engine.job import Job
from slabwise._engine.read import allocate, split
from slabwise._engine.reader import Reader
from slabwise._errors import Error
from slabwise._selection.basic import Selection
from slabwise._selection.lanes import Request, Span

T = TypeVar("T")


def blocks(reader: Reader, selection: Selection, max_bytes: int) -> Generator[tuple[Tile, NDArray[Any]], None, None]:
    layout, request = reader.layout, selection.request()
    if not request.size:
        return
    reader.begin(request.size)

    def read_block(tile: Tile, spans: list[Span], job: Job) -> tuple[Tile, NDArray[Any]]:
        where = selection.in_result(tile)
        part = Request(tuple(spans), tuple(side.stop - side.start for side in where))
        block = allocate(part.shape, layout.dtype, layout.label, fortran=layout.fortran)
        try:
            reader.fill(spans, part.by_lane(block), job)
        except Error:
            if not layout.file.changed():
                raise
        if layout.file.changed():
            raise layout.file.changed_error()
        return where, block

    cancelled = threading.Event()
    spans = [lane for lane in request.lanes if isinstance(lane, Span)]
    parts = split(layout, spans, max(1, max_bytes // element_bytes(layout.dtype)), Job(cancelled=cancelled))
    yield from read_ahead((partial(read_block, *part) for part in parts), cancelled)


def read_ahead(steps: Iterator[Callable[[], T]], cancelled: threading.Event) -> Generator[T, None, None]:
    """The steps' results, in order, with one step running ahead. None runs after the generator is closed."""
    ahead: _Background[T] | None = None
    try:
        step = next(steps, None)
        while step is not None:
            ready = [step() if ahead is None else ahead.result()]
            step = next(steps, None)
            ahead = None if step is None else _Background(step)
            yield ready.pop()  # holding it here would keep a third block alive
    finally:
        cancelled.set()
        if ahead is not None:
            ahead.wait()


class _Background(Generic[T]):
    def __init__(self, step: Callable[[], T]) -> None:
        self._step, self._process = step, os.getpid()
        self._results: list[T] = []
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="slabwise read-ahead")
        self._thread.start()

    def _run(self) -> None:
        try:
            self._results.append(self._step())
        except Exception as error:
            self._error = error

    def wait(self) -> None:
        # The garbage collector may close a generator on any thread, this one included.
        if self._process == os.getpid() and self._thread is not threading.current_thread():
            self._thread.join()

    def result(self) -> T:
        if self._process != os.getpid():  # the thread did not survive the fork
            return self._step()
        self.wait()
        if self._error is not None:
            raise self._error
        return self._results.pop()

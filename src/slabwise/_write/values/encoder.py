"""Encoding chunks on all cores, while the caller stores those before them."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from numpy.typing import NDArray

from slabwise import _native
from slabwise._base import config
from slabwise._base.shapes import Shape
from slabwise._base.threads import Task, Workers
from slabwise._codecs.encoding import Encoding

K = TypeVar("K")
_COMPRESSOR_BYTES = 2**21
_BATCH_BYTES, _MOST_ROUND_CHUNKS = 2**22, 2**12  # a batch must take longer than waiting for the GIL


class _ByPython(NamedTuple):
    encode_one: Callable[[NDArray[Any]], Any]

    def encode(self, chunks: list[NDArray[Any]], *_: object) -> list[Any]:
        return list(map(self.encode_one, chunks))


class Encoder(Generic[K]):
    """`store` is given each chunk's key and bytes in order, on the caller's thread.

    Chunks go out in rounds of one batch for each thread. The next round is queued before this one ends, so no thread
    waits for another. `fill` is one element, which pads a chunk at an edge. With `skips_fill`, a chunk of only that is
    None. `by_python` encodes one chunk, in place of steps that the core lacks.
    """

    def __init__(
        self,
        steps: Sequence[Encoding],
        chunks: Shape,
        fill: NDArray[Any],
        store: Callable[[K, Any], object],
        *,
        skips_fill: bool = False,
        by_python: Callable[[NDArray[Any]], Any] | None = None,
    ) -> None:
        self._new_core: Callable[[], Any] = partial(_native.ChunkEncoder, steps, chunks, fill.tobytes(), skips_fill)
        if by_python is not None:
            self._new_core = partial(_ByPython, by_python)
        self._core, self._store = self._new_core(), store
        settings, chunk_bytes = config.current(), math.prod(chunks) * fill.itemsize
        # A thread holds a gathered chunk, its stages and the compressor's state. Two rounds are in memory.
        affordable = settings.ahead_bytes // (3 * chunk_bytes + _COMPRESSOR_BYTES)
        self._threads, self._is_over_budget = max(1, min(settings.threads, affordable)), not affordable
        batch_chunks = min(_BATCH_BYTES, settings.buffer_bytes // self._threads) // chunk_bytes
        self._round_chunks = min(max(batch_chunks, 1) * self._threads, _MOST_ROUND_CHUNKS)
        self._workers, self._is_closed = Workers(self._threads, "encoder"), False
        self._keys: list[K] = []
        self._elements: list[NDArray[Any]] = []
        self._running: deque[tuple[list[K], Task[Any]]] = deque()

    def add(self, key: K, elements: NDArray[Any]) -> None:
        """Queue a chunk. Its elements must not change until `finish`."""
        self._keys.append(key)
        self._elements.append(elements)
        if len(self._keys) >= self._round_chunks:
            self._start_round()
            self._store_all_but(self._threads)

    def finish(self, *, frees: bool = False) -> None:
        if self._running:
            self._start_round()
            self._store_all_but(0)
        elif self._keys:  # too few to be worth threads of their own
            keys, elements, self._keys, self._elements = self._keys, self._elements, [], []
            self._store_batch(keys, self._core.encode(elements, self._threads))
        if frees or self._is_over_budget:  # release its buffers before the next block is read
            self._core = self._new_core()

    def _start_round(self) -> None:
        keys, elements, self._keys, self._elements = self._keys, self._elements, [], []
        step = max(-(-len(keys) // self._threads), 1)
        for at in range(0, len(keys), step):
            task = self._workers.submit(self._core.encode, elements[at : at + step], 1, self._check)
            self._running.append((keys[at : at + step], task))

    def _store_all_but(self, count: int) -> None:
        while len(self._running) > count:
            keys, task = self._running.popleft()
            self._store_batch(keys, task.result())

    def _store_batch(self, keys: list[K], batch: Any) -> None:
        for place, key in enumerate(keys):
            self._store(key, batch[place])

    def _check(self) -> None:
        """Stop a running batch after an error or Ctrl-C."""
        if self._is_closed:
            raise CancelledError

    def close(self) -> None:
        self._is_closed = True
        self._workers.shutdown()

"""Encoding chunks on the core's threads, while the caller stores those before them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from ctypes import c_int
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base import config
from slabwise._base.shapes import Shape
from slabwise._base.threads import Workers
from slabwise._codecs.filters import Filter, StoredFilter
from slabwise._native import Codec

K = TypeVar("K")
Bytes: TypeAlias = NDArray[np.uint8]
LARGEST_CHUNK_BYTES = 2**30  # one block of the LZ4 filter
_COMPRESSOR_BYTES, _RESULT_BYTES_PER_THREAD, _MOST_BATCH_CHUNKS = 2**21, 2**22, 2**12
_ENCODED_FILTERS = {Codec.shuffle, Codec.gzip, Codec.zstd, Codec.lz4, Codec.bitshuffle_lz4}


class Encoding(NamedTuple):
    codec: Codec
    element_bytes: int = 1
    option: int = 0  # the elements in a block of bitshuffle, or Blosc's number for its shuffle
    level: int = 0


def encodings_of(filters: Sequence[StoredFilter]) -> list[Encoding] | None:
    """For HDF5's filters; None if libhdf5 has to apply them."""
    steps = []
    for stored in filters:
        if not isinstance(native := stored.for_core(), Filter) or native.codec not in _ENCODED_FILTERS:
            return None
        block = stored.parameters[3] or native.block_elements if native.codec is Codec.bitshuffle_lz4 else 0
        steps.append(Encoding(native.codec, native.element_bytes, block, c_int(next(iter(stored.parameters), 0)).value))
    return steps


class Encoder(Generic[K]):
    """`store` is given each chunk's key and bytes in order, on the caller's thread.

    `fill` is one element, which pads a chunk at an edge. With `skips_fill`, a chunk of only that is None.
    """

    def __init__(
        self,
        steps: Sequence[Encoding],
        chunks: Shape,
        fill: NDArray[Any],
        store: Callable[[K, Any], object],
        *,
        skips_fill: bool = False,
    ) -> None:
        self._core, self._store = _native.ChunkEncoder(steps, chunks, fill.tobytes(), skips_fill), store
        settings, chunk_bytes = config.current(), math.prod(chunks) * fill.itemsize
        # A thread holds a gathered chunk, its stages and the compressor's state. Two batches of results are about.
        self._threads = max(1, min(settings.threads, settings.ahead_bytes // (3 * chunk_bytes + _COMPRESSOR_BYTES)))
        self._most_rounds = settings.buffer_bytes // self._threads // chunk_bytes
        self._size_batches(chunk_bytes)
        self._worker, self._is_left = Workers(1, "encoder"), False
        self._keys: list[K] = []
        self._elements: list[NDArray[Any]] = []
        self._running: tuple[list[K], Future[_native.EncodedBatch]] | None = None

    def _size_batches(self, encoded_bytes: int) -> None:
        """Threads wait for each other at the end of a batch, so it is longer where the results take little memory."""
        rounds = min(_RESULT_BYTES_PER_THREAD // max(encoded_bytes, 1), self._most_rounds)
        self._batch_chunks = min(max(rounds, 1) * self._threads, _MOST_BATCH_CHUNKS)

    def add(self, key: K, elements: NDArray[Any]) -> None:
        """They must stay as they are until `finish`."""
        self._keys.append(key)
        self._elements.append(elements)
        if len(self._keys) >= self._batch_chunks:
            self._advance()

    def finish(self) -> None:
        while self._keys or self._running:
            self._advance()

    def _advance(self) -> None:
        before, self._running = self._running, None
        if self._keys:
            encoded = self._worker.submit(self._core.encode, self._elements, self._threads, self._check)
            self._running, self._keys, self._elements = (self._keys, encoded), [], []
        if before:
            keys, batch = before[0], before[1].result()
            self._size_batches(batch.nbytes // len(keys))
            for place, key in enumerate(keys):
                self._store(key, batch[place])

    def _check(self) -> None:
        """After an error or Ctrl-C, the rest of a batch is not waited for."""
        if self._is_left:
            raise CancelledError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_left = True
        self._worker.shutdown()


def shuffle(data: Bytes, size: int) -> Bytes:
    shuffled = np.empty(len(data), np.uint8)
    _native.shuffle_bytes(np.ascontiguousarray(data), size, shuffled)
    return shuffled

"""How many rows a writer has stored, in a file that it has not closed. Its header may count more."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base import config
from slabwise._base.shapes import grid_of
from slabwise._formats.info import ArrayInfo, Chunks
from slabwise._selection.indexers import Range
from slabwise._stores.live import GrowingFile
from slabwise._stores.objects import OneObject
from slabwise._stores.snapshot import FAULTS

_CHUNKS_AT_ONCE = 2**15


def written_rows(info: ArrayInfo) -> int:
    """The rows before the first absent chunk. If the writer has died, the rows up to the last chunk present."""
    chunks = info.storage
    if not all(info.shape) or info.refusal or not isinstance(chunks, Chunks) or chunks.source is not info.file:
        return info.shape[0]
    count, side = info.shape[0], info.chunk_shape[0]
    try:
        probe = _Probe(info, chunks)
        layers = probe.whole_layers() if info.file.is_growing else probe.layers_in_use()
        rows = min(layers * side, count)
        if layers and info.file.is_direct:
            rows = probe.filled_rows((layers - 1) * side + info.chunked, rows)  # a chunk is made for its first row
    except FAULTS as fault:
        raise info.file.explained(fault, info.name) from None
    if isinstance(info.file, GrowingFile):
        info.file.finish_writes()
    return rows


class _Probe:
    """Searches for the last written row. A layer is all the chunks with the same index along axis 0."""

    def __init__(self, info: ArrayInfo, chunks: Chunks) -> None:
        self._shape, self._sides = info.shape, info.chunk_shape
        size = (info.conversion.stored if info.conversion else info.dtype).itemsize
        self._fill = np.frombuffer(chunks.fill or bytes(size), np.uint8)
        self._layout = _native.Layout(
            info.file.core,
            info.address,
            chunks.addresses,
            info.shape,
            self._sides,
            False,
            size,
            chunks.codecs,
            chunks.fill,
            fetcher=None if info.file.is_direct else OneObject(info.file, None),
        )
        self._layers, *self._grid = grid_of(info.shape, self._sides)
        self._across = math.prod(self._grid)
        self._firsts = range(0, self._layers, max(_CHUNKS_AT_ONCE // self._across, 1))

    def _plan(self, rows: range, out: NDArray[Any] | None) -> _native.Plan:
        others = [Range(axis, range(size)) for axis, size in enumerate(self._shape) if axis]
        return _native.Plan(self._layout, [Range(0, rows), *others], out, None)

    def _block(self, first: int) -> range:
        return range(first, min(first + self._firsts.step, self._layers))

    def _present(self, layers: range) -> int:
        side = self._sides[0]
        plan = self._plan(range(layers.start * side, (layers.stop - 1) * side + 1, side), None)
        return len(plan.locations(config.current(), None))

    def whole_layers(self) -> int:
        for block in map(self._block, self._firsts):
            if self._present(block) < len(block) * self._across:
                while len(block) > 1:
                    half = block[: len(block) // 2]
                    block = block[len(half) :] if self._present(half) == len(half) * self._across else half
                return block.start
        return self._layers

    def layers_in_use(self) -> int:
        for block in map(self._block, reversed(self._firsts)):
            if self._present(block):
                while len(block) > 1:
                    half = block[len(block) // 2 :]
                    block = half if self._present(half) else block[: -len(half)]
                return block.start + (self._present(block) == self._across)
        return 0

    def filled_rows(self, least: int, stop: int) -> int:
        """A row counts as written once every chunk across it has a non-fill value in that row or a later one."""
        settings, shape, size = config.current(), self._shape, len(self._fill)
        most = max(settings.buffer_bytes // (math.prod(shape[1:]) * size), 1)
        step, is_seen = 1, np.zeros(self._grid, bool)
        while stop > least:
            rows = range(max(stop - step, least), stop)
            block = np.empty((len(rows), *shape[1:], size), np.uint8)
            for _, fault in _native.read_plans(
                [self._plan(rows, block.view(f"V{size}")[..., 0])], settings, None, None
            ):
                raise fault
            differs = (block != self._fill).any(axis=-1)
            for axis in range(len(shape) - 1, 0, -1):
                differs = np.logical_or.reduceat(differs, range(0, shape[axis], self._sides[axis]), axis)
            seen = np.logical_or.accumulate(differs[::-1]) | is_seen
            if (is_whole := seen.reshape(len(seen), -1).all(axis=1)).any():
                return stop - int(is_whole.argmax())
            stop, step, is_seen = rows.start, min(4 * step, most), seen[-1]
        return least

"""Blocks set aside in a temporary file as they come, so that they can be read in another order."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.opening import array_for
from slabwise._arrays.read import Read, fill_all
from slabwise._base import config
from slabwise._base.cached import cached_property
from slabwise._base.operation import Operation
from slabwise._base.shapes import OBJECT_BYTES
from slabwise._formats import flat
from slabwise._selection.parts import part_of
from slabwise._selection.selection import Selection, Where
from slabwise._stores.local import ScratchFile

_POINTER = np.dtype([("offset", np.int64), ("size", np.int64)])
_READS_AT_ONCE = 256


def block_bytes() -> int:
    return min(config.current().buffer_bytes, 2**24)


class Spill:
    """Each block is one run of the file, in C order. Objects are pickled, so only an unnamed file is safe."""

    def __init__(
        self, file: IO[bytes], dtype: np.dtype[Any], blocks: Iterable[tuple[Where, NDArray[Any]]] = ()
    ) -> None:
        self._file, self._dtype, self._stored = file, dtype, _POINTER if dtype.hasobject else dtype
        self._offsets: list[int] = []
        self._places: list[Any] = []
        for where, block in blocks:
            self.add(where, block)
            del block  # before the next is read

    def add(self, where: Where, block: NDArray[Any]) -> None:
        """Append a block. All must be added before the first read."""
        stored = self._pickled(block) if self._dtype.hasobject else np.ascontiguousarray(block)
        self._offsets.append(self._file.tell())
        self._places.append([[part.start for part in where], [part.stop for part in where]])
        self._file.write(stored.reshape(-1).view(np.uint8).data)
        self._file.flush()

    @cached_property
    def _bounds(self) -> NDArray[np.int64]:
        return np.array(self._places, np.int64).swapaxes(0, 1)

    @cached_property
    def _snapshot(self) -> ScratchFile:
        return ScratchFile(self._file.fileno())

    def _pickled(self, block: NDArray[Any]) -> NDArray[Any]:
        pointers, offset = np.empty(block.size, _POINTER), self._file.tell()
        pointers["size"] = sizes = [self._file.write(pickle.dumps(item)) for item in block.reshape(-1).tolist()]
        pointers["offset"] = offset + np.cumsum(sizes) - sizes
        return pointers

    def weigh(self, where: Where) -> NDArray[np.int64]:
        """The size in memory of each element, for a dtype with objects."""
        return np.asarray(self._read_stored(where, Operation())["size"] + OBJECT_BYTES)

    def read(self, where: Where, operation: Operation) -> NDArray[Any]:
        stored = self._read_stored(where, operation)
        if not self._dtype.hasobject:
            return stored
        items = np.empty(stored.size, self._dtype)
        for place, (offset, size) in enumerate(stored.reshape(-1).tolist()):
            items[place] = pickle.loads(self._snapshot.read(offset, size))
        return items.reshape(stored.shape)

    def _read_stored(self, where: Where, operation: Operation) -> NDArray[Any]:
        first, end = np.array([[part.start for part in where], [part.stop for part in where]], np.int64)
        out = np.empty((end - first).tolist(), self._stored)
        starts, stops = self._bounds
        lows, highs = np.maximum(starts, first), np.minimum(stops, end)

        def piece(number: int) -> Read:
            low, high, start, offset = lows[number], highs[number], starts[number], self._offsets[number]
            shape = tuple((stops[number] - start).tolist())
            array = array_for(flat.contiguous(self._snapshot, "", number, shape, self._stored, offset))
            selection = Selection.everything(shape).select_parts(_slices(low - start, high - start))
            return Read(array, selection, part_of(out, _slices(low - first, high - first)))

        touched = np.flatnonzero((lows < highs).all(axis=1)).tolist()
        for at in range(0, len(touched), _READS_AT_ONCE):
            fill_all(list(map(piece, touched[at : at + _READS_AT_ONCE])), operation)
        return out


def _slices(starts: NDArray[np.int64], stops: NDArray[np.int64]) -> list[slice]:
    return list(map(slice, starts.tolist(), stops.tolist()))

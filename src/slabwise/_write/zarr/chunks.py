"""Values, cut into chunks that are encoded on all cores and gathered into objects."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._base import config
from slabwise._base.shapes import Shape
from slabwise._selection.parts import part_of
from slabwise._selection.tiles import Segments
from slabwise._write.values.array import Values, Where
from slabwise._write.values.blocks import chunked_block_elements, cuts_along, ranges_at
from slabwise._write.values.casts import as_stored
from slabwise._write.values.chunking import by_chunk
from slabwise._write.values.sinks import Sink
from slabwise._write.zarr.codecs import Codecs
from slabwise._write.zarr.updates import Patch, ShardUpdate

# Takes an object's place, and its bytes, None where it holds only the fill value, a Patch or a ShardUpdate.
Put: TypeAlias = Callable[[Shape, Any], None]


def as_chunks_hold(block: NDArray[Any], dtype: np.dtype[Any], label: str) -> NDArray[Any]:
    if dtype.hasobject:
        return block.astype(object, copy=False)
    is_same = not dtype.names and np.can_cast(block.dtype, dtype, "equiv")
    return block.astype(dtype, copy=False) if is_same else as_stored(block, dtype, label)


class Unencoded(NamedTuple):
    """A whole chunk, for the thread that stores it to encode."""

    elements: NDArray[Any]

    @property
    def nbytes(self) -> int:
        return self.elements.nbytes


class ChunkSink(Sink):
    """Encodes values that have an axis for each ascending range. What lies past `ends` need not be preserved."""

    splits_chunks = False

    def __init__(
        self,
        values: Values,
        codecs: Codecs,
        ranges: Sequence[range],
        ends: Shape | None,
        put: Put,
        folder: str,
        most_unencoded: int = 0,
    ) -> None:
        """If there are no more chunks than `most_unencoded`, `put` gets them as they are."""
        self.label, self.folder, self._codecs, self._ranges, self._put = codecs.label, folder, codecs, ranges, put
        self._ends = ends or (None,) * len(ranges)
        self.cuts = cuts_along(ranges, codecs.chunks)
        self.most_elements = chunked_block_elements(values, codecs.dtype, self.cuts)
        self._store: Put = _Shards(codecs, ranges, put, folder).add if codecs.shard else put
        self._is_few = not codecs.shard and math.prod(cut.segments for cut in self.cuts) <= most_unencoded
        self._encoder = None if codecs.dtype.hasobject or self._is_few else codecs.encoder(self._store)

    def write(self, where: Where, block: NDArray[Any]) -> None:
        codecs, block = self._codecs, as_chunks_hold(np.asarray(block), self._codecs.dtype, self.label)
        for chunk in itertools.product(*map(by_chunk, ranges_at(self._ranges, where), codecs.chunks, self._ends)):
            place, in_block, in_chunk, is_whole = zip(*chunk, strict=True) if chunk else ((), (), (), ())
            elements = part_of(block, in_block)
            if not all(is_whole):  # a copy, or it would keep all of the block alive
                self._store(place, Patch(partial(_assign, in_chunk, elements.copy()), elements.nbytes))
            elif self._encoder:
                self._encoder.add(place, codecs.for_encoder(elements))
            else:
                self._store(place, Unencoded(elements) if self._is_few else codecs.encode(elements))


def _assign(key: Where, elements: NDArray[Any], chunk: NDArray[Any]) -> None:
    chunk[key] = elements


class _Shards:
    """Collects chunks into shards, and passes each on when it is complete. Large ones spill to files."""

    def __init__(self, codecs: Codecs, ranges: Sequence[range], put: Put, folder: str) -> None:
        self._codecs, self._ranges, self._put, self._folder = codecs, ranges, put, folder
        self._chunks = tuple(map(operator.floordiv, codecs.objects, codecs.chunks))
        self._most_bytes = config.current().buffer_bytes // 2
        self._open: dict[Shape, ShardUpdate] = {}
        self._missing: dict[Shape, int] = {}
        self._held_bytes = 0

    def add(self, chunk: Shape, content: Any) -> None:
        place, within = zip(*map(divmod, chunk, self._chunks), strict=True) if chunk else ((), ())
        if place not in self._open:
            self._open[place], self._missing[place] = ShardUpdate(self._chunks), self._count(place)
        self._open[place].add(within, content)
        self._held_bytes += content.nbytes if isinstance(content, Patch) else 0 if content is None else len(content)
        self._missing[place] -= 1
        if not self._missing[place]:
            del self._missing[place]
            self._held_bytes -= (update := self._open.pop(place)).nbytes
            self._put(place, update)
        elif self._held_bytes > self._most_bytes:
            self._make_room()

    def _count(self, place: Shape) -> int:
        """How many chunks of that shard the write touches."""
        count = 1
        for at, span, size, side in zip(place, self._ranges, self._codecs.objects, self._codecs.chunks, strict=True):
            first, end = (max(-(-(edge * size - span.start) // span.step), 0) for edge in (at, at + 1))
            count *= Segments(0, span[first:end], side).segments
        return count

    def _make_room(self) -> None:
        for update in self._open.values():
            update.spill(self._folder)
        self._held_bytes = sum(update.nbytes for update in self._open.values())
        if self._held_bytes > self._most_bytes // 2:  # what remains is patches, so store those early
            for place, update in self._open.items():
                if update.patches:
                    early = ShardUpdate(self._chunks)
                    early.patches, update.patches = update.patches, {}
                    self._put(place, early)
            self._held_bytes = 0

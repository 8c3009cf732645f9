"""Values, cut into chunks that are encoded on all cores and gathered into objects."""

from __future__ import annotations

import itertools
import math
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base import config
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.operation import progress
from slabwise._base.shapes import Shape, grid_of
from slabwise._codecs.encoding import LARGEST_CHUNK_BYTES, Encoding
from slabwise._native import Codec
from slabwise._selection.parts import part_of
from slabwise._write.values.array import Values, Where
from slabwise._write.values.blocks import MOST_BLOCK_CHUNKS, block_elements, block_places, cuts_of
from slabwise._write.values.encoder import Encoder
from slabwise._write.zarr.layout import Layout

Put: TypeAlias = Callable[[Shape, Any], None]  # takes an object's place, and its bytes or the Path of a file to move
_LENGTH = struct.Struct("<I")


def write_chunks(values: Values, layout: Layout, put: Put, scratch: str, label: str) -> None:
    """A chunk that holds only the fill value is left out."""
    if not values.size:
        return
    dtype, sides, stored = layout.fill.dtype, layout.chunks, values.stored
    shards = _Shards(layout, layout.shards, put, scratch) if layout.shards else None

    def store(place: Shape, data: Any) -> None:
        if shards:
            shards.add(place, data)
        elif data is not None:
            put(place, data)

    with ExitStack() as stack:
        encoder: Encoder[Shape] | None = None
        if not dtype.hasobject:
            encoder = stack.enter_context(Encoder(layout.encodings, sides or (1,), layout.fill, store, skips_fill=True))
        most = min(block_elements(values, dtype), math.prod(sides) * MOST_BLOCK_CHUNKS)
        values, blocks = block_places(values, cuts_of(values.shape, sides), most, scratch, stack, splits_chunks=False)
        for where in blocks:
            block = np.asarray(values.read(where))
            block = block if dtype.hasobject else block.astype(dtype, copy=False)
            for place, within in _chunks_of(where, sides):
                if encoder:
                    encoder.add(place, np.atleast_1d(part_of(block, within)))
                else:
                    store(place, _encoded_strings(part_of(block, within), layout, label))
            if stored and encoder:  # its blocks are too large for two to be held
                encoder.finish()
            if report := progress.get():
                report(block.size * values.dtype.itemsize)
            del block  # before the next is read
        if encoder:
            encoder.finish()


def _chunks_of(block: Where, sides: Shape) -> Iterator[tuple[Shape, Where]]:
    """Each chunk's place in the grid, and in the block."""
    places = [range(span.start // side, -(-span.stop // side)) for span, side in zip(block, sides, strict=True)]
    parts = [
        [slice(at * side, (at + 1) * side) for at in range(len(each))] for each, side in zip(places, sides, strict=True)
    ]
    return zip(itertools.product(*places), itertools.product(*parts), strict=True)


def _encoded(steps: list[Encoding], data: bytes) -> Any:
    return _native.ChunkEncoder(steps, (len(data),), b"\0", False).encode([np.frombuffer(data, np.uint8)], 1)[0]


def _encoded_strings(strings: NDArray[Any], layout: Layout, label: str) -> Any:
    padded = np.full(layout.chunks, b"", object)
    padded[tuple(map(slice, strings.shape))] = strings.astype(object) if strings.shape else strings.item()
    parts = [_LENGTH.pack(padded.size)]
    try:
        for item in padded.flat:
            data = item.encode() if isinstance(item, str) else item
            if not isinstance(data, bytes):
                raise BadTypeError(f"{label} has {item!r:.60}, but among objects only strings can be stored.")
            if data is item and layout.fill.dtype.kind == "T":
                data.decode()
            parts += _LENGTH.pack(len(data)), data
    except UnicodeError as error:
        raise BadValueError(f"{label}: Zarr's text is UTF-8, which {error.args[1]!r:.60} is not.") from None
    if sum(map(len, parts)) > LARGEST_CHUNK_BYTES:
        raise BadValueError(f"{label}: the strings of one chunk exceed the limit of 1 GiB. Choose smaller chunks.")
    return _encoded(layout.encodings, b"".join(parts))


class _Shard:
    def __init__(self, chunks: Shape, missing: int) -> None:
        self.table, self.missing = np.full((*chunks, 2), 2**64 - 1, "<u8"), missing
        self.held: list[Any] = []
        self.size = 0
        self.file: Path | None = None  # has what is no longer held


class _Shards:
    """Chunks lie in a shard in the order in which they come. Shards too large to hold grow in files."""

    def __init__(self, layout: Layout, shards: Shape, put: Put, scratch: str) -> None:
        self._grid, self._chunks = grid_of(layout.shape, layout.chunks), grid_of(shards, layout.chunks)
        self._put, self._scratch, self._most_bytes = put, scratch, config.current().buffer_bytes // 2
        self._open: dict[Shape, _Shard] = {}
        self._held_bytes = 0

    def add(self, chunk: Shape, data: Any) -> None:
        place, within = zip(*map(divmod, chunk, self._chunks), strict=True)
        if (shard := self._open.get(place)) is None:
            inside = (
                min(count, size - at * count) for at, count, size in zip(place, self._chunks, self._grid, strict=True)
            )
            shard = self._open[place] = _Shard(self._chunks, math.prod(inside))
        if data is not None:
            shard.table[within] = shard.size, len(data)
            shard.held.append(data)
            shard.size += len(data)
            self._held_bytes += len(data)
        shard.missing -= 1
        if not shard.missing:
            self._finish(place, self._open.pop(place))
        elif self._held_bytes > self._most_bytes:
            for each in self._open.values():
                self._spill(each)
            self._held_bytes = 0

    def _spill(self, shard: _Shard) -> None:
        if shard.held:
            shard.file = shard.file or Path(self._scratch, os.urandom(8).hex())
            with shard.file.open("ab") as file:
                file.writelines(shard.held)
            shard.held = []

    def _finish(self, place: Shape, shard: _Shard) -> None:
        if not shard.size:
            return
        self._held_bytes -= sum(map(len, shard.held))
        shard.held.append(_encoded([Encoding(Codec.crc32c)], shard.table.tobytes()))
        if shard.file:
            self._spill(shard)
        self._put(place, shard.file or b"".join(shard.held))

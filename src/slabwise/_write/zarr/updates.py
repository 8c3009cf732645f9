"""What a write has for one object: new chunks, and changes to parts of chunks, to be merged with what is there."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._base.shapes import Shape
from slabwise._formats.zarr.hierarchy import DRAFT
from slabwise._formats.zarr.pipeline import ABSENT
from slabwise._stores.snapshot import Damage
from slabwise._stores.store import Head
from slabwise._write.zarr.codecs import Codecs
from slabwise._write.zarr.store import UNCHANGED

_PIECE_BYTES = 2**22


class Patch(NamedTuple):
    """A change to a part of one chunk."""

    apply: Callable[[NDArray[Any]], None]
    nbytes: int = 0
    only_clears: bool = False  # so an absent chunk stays absent

    def applied(self, codecs: Codecs, old: Any, *, even_if_fill: bool = False) -> Any:
        """The chunk's new bytes, None for no chunk, or UNCHANGED."""
        if old is None and self.only_clears:
            return UNCHANGED
        chunk = codecs.blank() if old is None else codecs.decode(old)
        before = _contents(chunk) if self.only_clears else None
        self.apply(chunk)
        if self.only_clears and before == _contents(chunk):
            return UNCHANGED
        return codecs.encode(chunk, even_if_fill=even_if_fill and old is not None)

    def merged(self, codecs: Codecs, old: Head | None) -> Iterable[Any] | None:
        """The new object for an unsharded chunk. It is never deleted, since a bucket has no conditional delete."""
        data = self.applied(codecs, old and old.fetch(0, old.size, None), even_if_fill=True)
        return UNCHANGED if data is None or data is UNCHANGED else [data]


def _contents(chunk: NDArray[Any]) -> object:
    return chunk.tolist() if chunk.dtype.hasobject else chunk.tobytes()


class ShardUpdate:
    """The changes to one shard. Whole chunks are appended as they come, in memory or in a file."""

    def __init__(self, chunks: Shape) -> None:
        self.table = np.full((*chunks, 2), ABSENT, "u8")
        self.is_replaced = np.zeros(chunks, bool)
        self.patches: dict[Shape, Patch] = {}
        self.held: list[Any] = []
        self.file: Path | None = None  # the chunks that were spilled from `held`
        self.size = 0

    @property
    def nbytes(self) -> int:
        """The bytes that it holds in memory."""
        return sum(map(len, self.held)) + sum(patch.nbytes for patch in self.patches.values())

    def add(self, place: Shape, content: Any) -> None:
        """A chunk's bytes, None for one of only the fill value, or a Patch."""
        if isinstance(content, Patch):
            self.patches[place] = content
            return
        self.is_replaced[place] = True
        if content is not None:
            self.table[place] = self.size, len(content)
            self.held.append(content)
            self.size += len(content)

    def spill(self, folder: str) -> None:
        if self.held:
            if self.file is None:
                self.file = Path(folder, DRAFT + os.urandom(8).hex())
                self._remove = weakref.finalize(self, self.file.unlink, missing_ok=True)
            with self.file.open("ab") as file:
                file.writelines(self.held)
            self.held = []

    def whole(self, codecs: Codecs) -> bytes | Path | None:
        """A complete new shard, with its index last. The caller must remove or move a returned file."""
        if not self.size:
            return None
        self.held.append(codecs.encode_index(self.table))
        if self.file is None:
            return b"".join(self.held)
        self.spill("")
        self._remove.detach()
        return self.file

    def merged(self, codecs: Codecs, old: Head | None) -> Iterable[Any] | None:
        """The pieces of the new shard. Old chunks that stay are copied without decoding."""
        assert codecs.shard is not None
        before, table, patched = _index(codecs, old), self.table.copy(), []
        size, is_old = self.size, (before != ABSENT).any(axis=-1)
        stays = is_old & ~self.is_replaced
        for place, patch in self.patches.items():
            start, length = before[place].tolist()
            data = patch.applied(codecs, old.fetch(start, start + length, None) if old and is_old[place] else None)
            stays[place] &= data is UNCHANGED
            if data is not None and data is not UNCHANGED:
                table[place] = size, len(data)
                patched.append(data)
                size += len(data)
        if not size and (stays == is_old).all() and not self.is_replaced.all():
            return UNCHANGED
        if not size and self.is_replaced.all():
            return None
        order = np.argsort((kept := before[stays])[:, 0])
        starts, lengths = kept[order].T
        kept[order, 0] = size + np.cumsum(lengths) - lengths
        table[stays] = kept
        if not codecs.shard.is_index_last:
            table[..., 0][table[..., 1] != ABSENT] += codecs.shard.index_bytes
        pieces = (self._own_pieces(), patched, _runs(old, starts, starts + lengths))
        return _in_order(codecs.encode_index(table), codecs.shard.is_index_last, pieces)

    def _own_pieces(self) -> Iterator[Any]:
        if self.file is not None:
            with self.file.open("rb") as file:
                yield from iter(lambda: file.read(_PIECE_BYTES), b"")
        yield from self.held


def _index(codecs: Codecs, old: Head | None) -> NDArray[np.uint64]:
    shard = codecs.shard
    assert shard is not None
    if old is None:
        return np.full((*shard.chunks, 2), ABSENT, "u8")
    if old.size < shard.index_bytes:
        raise Damage("is damaged: it is shorter than its index")
    start = old.size - shard.index_bytes if shard.is_index_last else 0
    table = codecs.decode_index(old.fetch(start, start + shard.index_bytes, None))
    used = table[(table != ABSENT).any(axis=-1)]
    if (used > old.size).any() or (used.sum(axis=1) > old.size).any():
        raise Damage("is damaged: its index points past its end")
    return table


def _runs(old: Head | None, starts: NDArray[Any], stops: NDArray[Any]) -> Iterator[Any]:
    """Chunks that follow each other are fetched together."""
    if old is not None and len(starts):
        is_apart = starts[1:] != stops[:-1]
        for start, stop in zip(
            starts[np.r_[True, is_apart]].tolist(), stops[np.r_[is_apart, True]].tolist(), strict=True
        ):
            yield from (old.fetch(at, min(at + _PIECE_BYTES, stop), None) for at in range(start, stop, _PIECE_BYTES))


def _in_order(index: Any, is_index_last: bool, parts: Iterable[Iterable[Any]]) -> Iterator[Any]:
    for part in [*parts, [index]] if is_index_last else [[index], *parts]:
        yield from part

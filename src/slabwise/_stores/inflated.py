"""Ranges of a raw deflate stream, without holding the stream."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray
from zlib_ng import zlib_ng

from slabwise._stores.recent import Recent
from slabwise._stores.snapshot import Damage, Snapshot

_INPUT_BYTES = 2**16
_OUTPUT_BYTES = 2**18
_MOST_BOOKMARKS = 64  # each holds a 32 KiB window
_LEAST_BOOKMARK_GAP_BYTES = 2**21
_BEST_RATIO = 1032  # of deflate: a match of 258 bytes in two bits


@dataclass
class _Cursor:
    state: Any  # a decompressor; libdeflate has none that can pause
    consumed: int = 0
    position: int = 0
    crc: int = 0

    def copy(self) -> _Cursor:
        return replace(self, state=self.state.copy())


# Where the latest read of each stream began and ended, so that stepping through one never goes back.
_latest: Recent[tuple[_Cursor, ...]] = Recent(16)


class Inflated(Snapshot):
    """A stream can be decoded only from its start, or from a bookmark that an earlier read left on its way.

    Shared cursors are only ever copied, so threads need no lock.
    """

    is_sequential = True

    def __init__(self, file: Snapshot, offset: int, stored_bytes: int, size: int, crc: int) -> None:
        if size > stored_bytes * _BEST_RATIO:
            raise Damage(f"is damaged: its {stored_bytes:,} bytes cannot decode to {size:,}")
        self.path, self.version = file.path, file.version
        self.stamp = [hash((file.stamp[0], offset)), file.stamp[1], size, *file.stamp[3:]]  # each stream has its own
        self.stored_bytes, self.size = stored_bytes, size
        self._file, self._offset, self._crc = file, offset, crc
        self._gap = max(_LEAST_BOOKMARK_GAP_BYTES, size // _MOST_BOOKMARKS)
        self._bookmarks: dict[int, _Cursor] = {}
        self._key = object()

    def changed(self) -> bool:
        return self._file.changed()

    def check(self, offset: int, count: int) -> None:
        if offset + count > self.size:
            raise Damage(f"ends after {self.size:,} bytes, where {offset + count:,} are needed")
        super().check(offset, count)

    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        self._advance(cursor := self._nearest(offset), offset, None)
        before = cursor.copy()
        self._advance(cursor, offset + to.nbytes, memoryview(to).cast("B"))  # type: ignore[arg-type]
        _latest.put(self._key, (before, cursor))

    def watch(self, start: int, data: memoryview) -> None:
        """A stream checks itself on reaching its end."""

    def verify(self) -> None:
        self._advance(self._nearest(self.size), self.size, None)

    def _nearest(self, position: int) -> _Cursor:
        known = [*self._bookmarks.copy().values(), *(_latest.get(self._key) or ())]
        behind = [cursor for cursor in known if cursor.position <= position]
        return max(behind, key=lambda cursor: cursor.position).copy() if behind else _Cursor(zlib_ng.decompressobj(-15))

    def _advance(self, cursor: _Cursor, stop: int, to: memoryview | None) -> None:
        start = cursor.position
        while cursor.position < stop:
            data = self._next(cursor, min(stop - cursor.position, _OUTPUT_BYTES))
            if to is not None:
                to[cursor.position - start : cursor.position - start + len(data)] = data
            cursor.position += len(data)
            cursor.crc = zlib_ng.crc32(data, cursor.crc)
            if cursor.position == self.size and cursor.crc != self._crc:
                raise Damage("is damaged: its CRC-32 checksum is wrong")
            stretch = cursor.position // self._gap
            if stretch and stretch not in self._bookmarks:
                self._bookmarks[stretch] = cursor.copy()

    def _next(self, cursor: _Cursor, most_bytes: int) -> bytes:
        pending = cursor.state.unconsumed_tail
        if not pending:
            pending = self._file.read(
                self._offset + cursor.consumed, min(_INPUT_BYTES, self.stored_bytes - cursor.consumed)
            )
            cursor.consumed += len(pending)
        try:
            data: bytes = cursor.state.decompress(pending, most_bytes)
        except zlib_ng.error as error:  # type: ignore[misc]  # its stub declares an instance
            raise Damage(f"is damaged: its compressed data is invalid ({str(error).rpartition(': ')[2]})") from None
        if not data and (cursor.state.eof or not pending):
            raise Damage("is damaged: its compressed data ends early")
        return data

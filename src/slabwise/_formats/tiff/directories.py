"""The chain of a file's image file directories, which tifffile trusts too much."""

from __future__ import annotations

import bisect
import io
import struct
from typing import Any, NamedTuple

from slabwise._base.cached import cached_property
from slabwise._formats.tiff import attributes
from slabwise._stores.snapshot import Damage, Snapshot

MOST_PAGES = 2**22
_MOST_TAGS = 4096  # as in tifffile
# The size, samples, compression, order, predictor, strips and tiles of a page.
_LAYOUT = frozenset({256, 257, 258, 259, 262, 266, 277, 278, 284, 317, 322, 323, 338, 339, 530, 32997, 32998})
_NOTED = _LAYOUT | attributes.OF_EACH_PAGE.keys()
_TYPE_BYTES = dict(enumerate([1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8], 1))


class Signature(NamedTuple):
    """Pages with equal numbers have equal tags."""

    layout: int
    meaning: int


class Directories:
    def __init__(self, stream: io.BufferedReader[Any], file: Snapshot) -> None:
        """tifffile takes a file that is cut short for one with fewer pages, and follows a long cycle for ever."""
        self._stream, self._file, self._left_bytes = stream, file, 8 * file.size
        start = stream.read(16)
        order, is_big = "<" if start[:2] == b"II" else ">", b"+" in start[2:4]
        codes = ("Q", "Q", "HHQ8s") if is_big else ("H", "I", "HHI4s")
        self._count, self._pointer, self._entry = (struct.Struct(order + code) for code in codes)
        self._signatures: dict[int, Signature] = {}
        self._values: dict[tuple[Any, ...], int] = {}
        (offset,) = self._pointer.unpack_from(start, self._pointer.size)
        while offset:
            if offset in self._signatures or len(self._signatures) == MOST_PAGES:
                raise Damage(f"is damaged: its pages form a cycle, or pass the limit of {MOST_PAGES:,}")
            offset = self._visit(offset)
        self._chain = list(self._signatures)
        self.have_one_layout = len({layout for layout, _ in self._signatures.values()}) < 2

    def __len__(self) -> int:
        return len(self._chain)

    def signature(self, offset: int) -> Signature:
        """tifffile takes most tags of a series from its first page, without looking at the others."""
        if offset not in self._signatures:
            self._visit(offset)
        return self._signatures[offset]

    def signatures(self, first: int, count: int) -> set[Signature]:
        """The signatures of consecutive pages, as far as the file has them."""
        return {self._signatures[offset] for offset in self._chain[first : first + count]}

    def lie_within(self, start: int, stop: int) -> bool:
        """Whether any directory starts in this byte range."""
        return bisect.bisect_left(self._in_order, start) < bisect.bisect_left(self._in_order, stop)

    @cached_property
    def _in_order(self) -> list[int]:
        return sorted(self._chain)

    def _visit(self, offset: int) -> int:
        """Record a directory's signature, and return the offset of the next one."""
        (count,) = self._count.unpack(self._read(offset, self._count.size))
        if count > _MOST_TAGS:
            raise Damage(f"is damaged: a page has {count:,} tags")
        size = count * self._entry.size
        data = self._read(offset + self._count.size, size + self._pointer.size)
        layout: list[int] = []
        meaning: list[int] = []
        for entry in self._entry.iter_unpack(data[:size]):
            if entry[0] in _NOTED:
                (layout if entry[0] in _LAYOUT else meaning).append(self._values.get(entry) or self._value(entry))
        self._signatures[offset] = Signature(hash(tuple(layout)), hash(tuple(meaning)))
        return int(self._pointer.unpack_from(data, size)[0])

    def _value(self, entry: tuple[Any, ...]) -> int:
        """A hash that does not depend on where a long value lies."""
        code, kind, count, value = entry
        if (size := count * _TYPE_BYTES.get(kind, 0)) > len(value):
            (offset,) = self._pointer.unpack(value)
            if offset + size <= self._file.size:  # tifffile ignores any other
                value = self._read(offset, size)
        if len(self._values) > _MOST_TAGS:
            self._values.clear()
        found = self._values[entry] = hash((code, kind, value[:size]))
        return found

    def _read(self, offset: int, count: int) -> bytes:
        self._file.check(offset, count)
        self._left_bytes -= count
        if self._left_bytes < -(2**28):
            raise Damage("is damaged: its tags overlap")
        self._stream.seek(offset)
        return self._stream.read(count)

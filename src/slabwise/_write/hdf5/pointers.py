"""Converting stored elements of any type to libhdf5's memory layout, where heap pointers and references differ."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from h5py import h5t
from numpy.typing import NDArray

from slabwise import _native
from slabwise._formats.hdf5.datatypes import ARRAY, COMPOUND, RAGGED, REFERENCE, Parsed, heap_objects
from slabwise._formats.hdf5.file import Hdf5File
from slabwise._formats.hdf5.lengths import parts_of, weigh
from slabwise._stores.snapshot import FAULTS, Damage

Rows: TypeAlias = NDArray[np.uint8]  # each row has the bytes of one element
Retarget: TypeAlias = Callable[[Hdf5File, bytes, bool], bytes]  # a reference, and whether it is to a region


def ragged_rows(rows: list[NDArray[Any]]) -> NDArray[np.uintp]:
    """libhdf5's `hvl_t` for each. They point to the rows, which must outlive them."""
    return np.array([(len(row), row.ctypes.data if len(row) else 0) for row in rows], np.uintp).reshape(-1, 2)


class StoredElements:
    """Elements of one datatype in one file, whose heap pointers and references are rewritten for a copy."""

    def __init__(self, hdf5: Hdf5File, message: bytes, subject: str, retarget: Retarget) -> None:
        self._hdf5, self._subject, self._retarget = hdf5, subject, retarget
        try:
            self._parsed = Parsed(*_native.parse_datatype(message, hdf5.address_bytes))
        except FAULTS as fault:
            raise hdf5.file.explained(fault, subject) from None
        parts = parts_of(self._parsed)
        self.message, self.dtype = message, np.dtype((np.void, self._parsed.size))
        self.has_pointers = any(part.kind in (RAGGED, REFERENCE) for part in parts)
        self.has_references = any(part.kind == REFERENCE for part in parts)
        # h5py has no way to make the references that HDF5 1.12 added.
        self.can_be_written = not any(part.kind == REFERENCE and part.flags & 15 > 1 for part in parts)
        self._held: list[Any] = []

    def new_type(self) -> Any:
        made = h5t.decode(b"\3\0" + self.message)
        if not self.has_pointers and made.get_size() != self._parsed.size:  # libhdf5 would read past our buffers
            raise self._hdf5.file.explained(Damage("is damaged: the sizes in its type disagree"), self._subject)
        return made

    def weights(self, block: NDArray[Any]) -> NDArray[np.int64]:
        try:
            return weigh(self._hdf5, self._parsed, block)
        except FAULTS as fault:
            raise self._hdf5.file.explained(fault, self._subject) from None

    def packed(self, block: NDArray[Any]) -> NDArray[Any]:
        """The block in the memory layout of `new_type`. Its pointers are valid until the next call."""
        if not self.has_pointers or not block.size:
            return block
        self._held = []
        rows = np.ascontiguousarray(block).reshape(-1).view(np.uint8).reshape(-1, self._parsed.size)
        try:
            packed = np.ascontiguousarray(self._pack(self._parsed, self.new_type(), rows))
        except FAULTS as fault:
            raise self._hdf5.file.explained(fault, self._subject) from None
        return packed.view((np.void, packed.shape[1])).reshape(block.shape)

    def visit_references(self, block: NDArray[Any], visit: Callable[[Hdf5File, bytes, bool, str], object]) -> None:
        """Call `visit` for each reference in the block, also with the name of what holds it."""
        other = copy.copy(self)

        def retarget(hdf5: Hdf5File, stored: bytes, is_region: bool) -> bytes:
            visit(hdf5, stored, is_region, self._subject)
            return b""

        other._retarget = retarget
        other.packed(block)

    def _pack(self, parsed: Parsed, memory: Any, rows: Rows) -> Rows:
        if not any(part.kind in (RAGGED, REFERENCE) for part in parts_of(parsed)):
            if memory.get_size() != rows.shape[1]:
                raise Damage("is damaged: the sizes in its type disagree")
            return rows
        rows, children = np.ascontiguousarray(rows), [Parsed(*child) for child in parsed.children]
        packed = np.zeros((len(rows), memory.get_size()), np.uint8)
        if not len(rows):
            return packed
        if parsed.kind == COMPOUND:
            for offset, name, child in zip(parsed.numbers, parsed.names, children, strict=True):
                number = memory.get_member_index(name)
                member = self._pack(child, memory.get_member_type(number), rows[:, offset : offset + child.size])
                packed[:, (start := memory.get_member_offset(number)) : start + member.shape[1]] = member
        elif parsed.kind == ARRAY:
            items = rows.reshape(len(rows) * math.prod(parsed.numbers), -1)
            packed[...] = self._pack(children[0], memory.get_super(), items).reshape(len(rows), -1)
        elif parsed.kind == REFERENCE:
            distinct, places = np.unique(rows, axis=0, return_inverse=True)
            made = (self._retarget(self._hdf5, row.tobytes(), bool(parsed.flags & 15)) for row in distinct)
            joined = b"".join(each.ljust(packed.shape[1], b"\0")[: packed.shape[1]] for each in made)
            packed[...] = np.frombuffer(joined, np.uint8).reshape(len(distinct), -1)[places.reshape(-1)]
        elif parsed.flags & 15:
            packed.view(np.uintp)[:, 0] = self._strings(rows)
        else:
            packed.view(np.uintp)[...] = self._sequences(children[0], memory.get_super(), rows)
        return packed

    def _strings(self, rows: Rows) -> NDArray[Any]:
        strings = heap_objects(self._hdf5, rows, np.dtype(object), 1, is_text=True)
        self._held.append(joined := np.frombuffer(b"\0".join(strings) + b"\0", np.uint8))
        sizes = np.fromiter(map(len, strings), np.int64, len(strings)) + 1
        is_set = rows[:, 4 : 4 + self._hdf5.address_bytes].any(axis=1)  # a null string is not an empty one
        return np.where(is_set, joined.ctypes.data + np.cumsum(sizes) - sizes, 0)

    def _sequences(self, item: Parsed, memory: Any, rows: Rows) -> NDArray[Any]:
        objects = heap_objects(self._hdf5, rows, np.dtype(object), item.size, is_text=False)
        stored = np.frombuffer(b"".join(objects), np.uint8).reshape(-1, item.size)
        self._held.append(items := np.ascontiguousarray(self._pack(item, memory, stored)))
        counts = np.fromiter(map(len, objects), np.int64, len(objects)) // item.size
        starts = items.ctypes.data + (np.cumsum(counts) - counts) * items.shape[1]
        return np.stack([counts, np.where(counts, starts, 0)], axis=1)

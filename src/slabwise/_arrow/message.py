"""An IPC record batch message (Arrow's format/Message.fbs), of which only the metadata is brought to the host."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from slabwise._arrow.data import Data, Form, damaged, form_of, index_dtype, offset_dtype, storage_of
from slabwise._base.errors import RefusedContentError
from slabwise._base.limits import MOST_ARROW_METADATA_BYTES, MOST_BYTELESS_VALUES
from slabwise._devices import transfer
from slabwise._devices.region import Region

_CONTINUATION = -1
_RECORD_BATCH = 3
_OLDEST_VERSION, _NEWEST_VERSION = 3, 4  # V4 and V5


class _Table:
    """A FlatBuffers table. Every read is checked against the buffer."""

    def __init__(self, data: bytes, position: int) -> None:
        self._data, self._position = data, position
        self._fields = position - self._at("i", position)

    def _at(self, code: str, position: int) -> int:
        if not 0 <= position <= len(self._data) - struct.calcsize(code):
            raise damaged("its metadata points outside itself")
        return int(struct.unpack_from(f"<{code}", self._data, position)[0])

    def _place(self, field: int) -> int | None:
        entry = 4 + 2 * field
        offset = self._at("H", self._fields + entry) if entry < self._at("H", self._fields) else 0
        return self._position + offset if offset else None

    def _target(self, field: int) -> int | None:
        place = self._place(field)
        return None if place is None else place + self._at("I", place)

    def number(self, field: int, code: str) -> int:
        place = self._place(field)
        return 0 if place is None else self._at(code, place)

    def table(self, field: int) -> _Table | None:
        target = self._target(field)
        return None if target is None else _Table(self._data, target)

    def pairs(self, field: int) -> Iterator[tuple[int, int]]:
        """A vector of structs of two 64-bit integers."""
        target = self._target(field)
        for at in () if target is None else range(target + 4, target + 4 + 16 * self._at("I", target), 16):
            yield self._at("q", at), self._at("q", at + 8)


def _byte_range(message: Region, start: int, count: int, what: str) -> Region:
    if start < 0 or count < 0:
        raise damaged(f"{what} has a negative place or size")
    if start + count > message.size:
        raise damaged(f"{what} ends at byte {start + count:,} of {message.size:,}. The message may be cut short")
    return replace(message, offset=message.offset + start, shape=(count,))


def _batch_header(message: Region) -> tuple[_Table, Region]:
    """The RecordBatch table, and the body."""
    first, second = struct.unpack("<ii", transfer.to_numpy(_byte_range(message, 0, 8, "its prefix")).tobytes())
    start, size = (8, second) if first == _CONTINUATION else (4, first)  # older writers leave the marker out
    if not 4 <= size <= MOST_ARROW_METADATA_BYTES:
        raise damaged(f"its metadata claims {size:,} bytes; the limit is {MOST_ARROW_METADATA_BYTES:,}")
    metadata = transfer.to_numpy(_byte_range(message, start, size, "its metadata")).tobytes()
    root = _Table(metadata, int.from_bytes(metadata[:4], "little"))
    batch = root.table(2)
    if root.number(1, "B") != _RECORD_BATCH or batch is None:
        raise RefusedContentError("This Arrow message is not a record batch. Pass what batch.serialize() gives.")
    if not _OLDEST_VERSION <= root.number(0, "h") <= _NEWEST_VERSION:
        raise RefusedContentError(f"This Arrow message has the unknown metadata version {root.number(0, 'h') + 1}.")
    if batch.table(3) is not None:
        raise RefusedContentError("This Arrow message is compressed, so its columns cannot be slices of it.")
    return batch, _byte_range(message, start + size, root.number(3, "q"), "its body")


def read_columns(message: Region, schema: Any, dictionary_for: Callable[[str, Any], Data]) -> tuple[int, list[Data]]:
    batch, body = _batch_header(message)
    nodes, buffers, rows = batch.pairs(1), batch.pairs(2), batch.number(0, "q")

    def take(pairs: Iterator[tuple[int, int]]) -> tuple[int, int]:
        pair = next(pairs, None)
        if pair is None:
            raise damaged("it has fewer fields or buffers than the schema")
        return pair

    def column(field: Any, path: str, least_rows: int, in_list: bool) -> Data:
        kind, form = storage_of(field.type), form_of(field.type)
        length, nulls = take(nodes)
        if not 0 <= nulls <= length or length < least_rows:
            raise damaged(f"{path!r} has {length:,} rows with {nulls:,} nulls, where {least_rows:,} rows are needed")
        if in_list and length > 8 * body.size + MOST_BYTELESS_VALUES:  # one element would become a list of them all
            raise damaged(f"{path!r} has {length:,} values in {body.size:,} bytes, which is past the limit")
        regions: list[Region | None] = []
        for number, needed in enumerate(_least_buffer_bytes(kind, form, length)):
            region = _byte_range(body, *take(buffers), f"a buffer of {path!r}")
            if number == 0 and not nulls:
                regions.append(None)
            elif region.size < needed:
                raise damaged(f"a buffer of {path!r} has {region.size:,} bytes, where {needed:,} are needed")
            else:
                regions.append(region)
        below = length * (kind.list_size if form is Form.FIXED_LIST else form is Form.STRUCT)
        inner = map(kind.field, range(kind.num_fields))
        children = tuple(column(f, f"{path}.{f.name}", below, in_list or form is not Form.STRUCT) for f in inner)
        dictionary = dictionary_for(path, kind.value_type) if form is Form.DICTIONARY else None
        return Data(field.type, form, message.device, length, 0, tuple(regions), children, dictionary)

    columns = [column(field, field.name, rows, False) for field in schema]
    if rows < 0 or any(data.length != rows for data in columns):
        raise damaged(f"its columns do not all have its {rows:,} rows")
    if next(nodes, None) or next(buffers, None):
        raise damaged("it has more fields or buffers than the schema")
    return rows, columns


def _least_buffer_bytes(kind: Any, form: Form, length: int) -> list[int]:
    bitmap = (length + 7) // 8
    if form in (Form.BYTES, Form.LIST):
        second = (length + 1) * offset_dtype(kind).itemsize if length else 0
    elif form is Form.DICTIONARY:
        second = length * index_dtype(kind).itemsize
    else:
        second = length * (kind.bit_width // 8) if form is Form.FIXED else bitmap
    return [bitmap, second, 0][: form.buffer_count]

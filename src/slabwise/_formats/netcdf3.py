"""The classic netCDF formats: CDF-1, CDF-2 with 64-bit offsets, and CDF-5 with 64-bit sizes too."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from slabwise import _native
from slabwise._base.shapes import MOST_AXES, Shape
from slabwise._formats.flat import FlatArray, FlatRoot, contiguous
from slabwise._formats.info import ArrayInfo, Chunks
from slabwise._stores.snapshot import Damage, Snapshot

T = TypeVar("T")
MAGICS = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
MOST_HEADER_BYTES, MOST_ENTRIES = 2**27, 2**20
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12
_STEP_BYTES = 2**16
# By their numbers from 1, with the value that the library fills a variable with. Only CDF-5 has the last five.
_TYPES = [
    *[("i1", -127), ("S1", b""), ("i2", -32767), ("i4", 1 - 2**31), ("f4", 15 * 2.0**119), ("f8", 15 * 2.0**119)],
    *[("u1", 255), ("u2", 2**16 - 1), ("u4", 2**32 - 1), ("i8", 2 - 2**63), ("u8", 2**64 - 2)],
]


class _Variable(NamedTuple):
    dimensions: tuple[str, ...]
    shape: Shape  # with 0 for the record dimension
    attributes: dict[str, Any]
    dtype: np.dtype[Any]
    offset: int

    @property
    def has_records(self) -> bool:
        return self.shape[:1] == (0,)

    @property
    def record_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


class _Header:
    def __init__(self, file: Snapshot) -> None:
        self._file, self._data, self._at, self._entries = file, bytearray(), 0, 0
        self._version = self._take(4)[3]
        self._count_bytes = 8 if self._version == 5 else 4
        records = self._count()
        self.records = None if records == 256**self._count_bytes - 1 else records  # all ones if it was streamed
        self._dimensions = list(self._named(_DIMENSIONS, self._count).items())
        self.attributes = self._named(_ATTRIBUTES, self._attribute)
        self.variables = self._named(_VARIABLES, self._variable)

    def _take(self, count: int) -> bytearray:
        """The next bytes of the header, skipping the padding to a multiple of four."""
        start, self._at = self._at, self._at + count + -count % 4
        if self._at > len(self._data):
            self._file.check(0, self._at)
            if self._at > MOST_HEADER_BYTES:
                raise Damage(f"passes the limit of {MOST_HEADER_BYTES:,} bytes")
            stop = min(max(self._at, len(self._data) + _STEP_BYTES), self._file.size, MOST_HEADER_BYTES)
            self._data += self._file.read(len(self._data), stop - len(self._data))
        return self._data[start : start + count]

    def _number(self, size: int = 4) -> int:
        return int.from_bytes(self._take(size))

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _named(self, tag: int, read: Callable[[], T]) -> dict[str, T]:
        found, count, entries = self._number(), self._count(), {}
        if found != tag and (found or count):
            raise Damage("is damaged: one of its lists has the wrong tag")
        self._entries += count
        if self._entries > MOST_ENTRIES:
            raise Damage(f"has more dimensions, attributes and variables than the limit of {MOST_ENTRIES:,}")
        for _ in range(count):
            name = self._take(self._count()).partition(b"\0")[0].decode(errors="surrogateescape")
            if not name or (name in entries and tag != _ATTRIBUTES):
                raise Damage(f"is damaged: the name {name!r:.80} is empty or repeated")
            entries[name] = read()
        return entries

    def _dtype(self) -> np.dtype[Any]:
        if not 1 <= (number := self._number()) <= (len(_TYPES) if self._version == 5 else 6):
            raise Damage(f"has the type number {number}, which this version of netCDF does not have")
        return np.dtype(_TYPES[number - 1][0])

    def _attribute(self) -> Any:
        """An attribute's value, as the netCDF4 package gives it."""
        dtype = self._dtype()
        data = self._take(self._count() * dtype.itemsize)
        if dtype.kind == "S":
            return data.replace(b"\0", b"").decode(errors="surrogateescape")
        values = np.frombuffer(data, dtype.newbyteorder(">")).astype(dtype)
        return values[0] if len(values) == 1 else values

    def _variable(self) -> _Variable:
        if (rank := self._count()) > MOST_AXES:
            raise Damage(f"has a variable with {rank:,} axes; the limit is {MOST_AXES}")
        numbers = [self._count() for _ in range(rank)]
        if any(number >= len(self._dimensions) for number in numbers):
            raise Damage("is damaged: a variable has a dimension that does not exist")
        names, shape = (tuple(self._dimensions[number][part] for number in numbers) for part in (0, 1))
        if 0 in shape[1:]:
            raise Damage("is damaged: a variable has the record dimension after its first axis")
        attributes, dtype = self._named(_ATTRIBUTES, self._attribute), self._dtype()
        self._count()  # skip the stored size, which overflows for a large variable
        if dtype.kind == "S" and isinstance(fill := attributes.get("_FillValue"), str):
            attributes["_FillValue"] = np.bytes_(fill.encode(errors="surrogateescape"))
        return _Variable(names, shape, attributes, dtype, self._number(4 if self._version == 1 else 8))  # type: ignore[arg-type]


def open_netcdf3(file: Snapshot) -> FlatRoot:
    try:
        header = _Header(file)
    except Damage as damage:
        raise file.explained(damage, "the header of this netCDF-3 file") from None
    interleaved = [variable for variable in header.variables.values() if variable.has_records]
    sizes = [variable.record_bytes for variable in interleaved]
    step = sizes[0] if len(sizes) == 1 else sum(size + -size % 4 for size in sizes)  # one variable has no padding
    records = header.records
    if records is None:
        last = max((variable.offset + variable.record_bytes for variable in interleaved), default=0)
        records = max((file.size - last) // step + 1, 0) if step else 0
    arrays = {}
    for address, (name, variable) in enumerate(header.variables.items()):
        array = arrays[name] = FlatArray(
            file, name, address, partial(_describe, file, name, address, variable, records, step)
        )
        array.attributes, array.axis_names = variable.attributes, variable.dimensions
    root = FlatRoot(file, arrays)
    root.attributes = header.attributes
    return root


def _describe(file: Snapshot, name: str, address: int, variable: _Variable, records: int, step: int) -> ArrayInfo:
    _, shape, attributes, dtype, offset = variable
    is_strided = variable.has_records and records > 1 and step != variable.record_bytes
    if variable.has_records:
        shape = (1 if is_strided else records, *shape[1:])
    info = contiguous(file, name, address, shape, dtype, offset, is_swapped=True)
    assert isinstance(info.storage, Chunks)
    if is_strided:
        if offset + records * step >= 2**63:
            raise Damage(f"has {records:,} records, which are too many to address")
        index = _native.regular_locations(offset, variable.record_bytes, step)
        info.shape, info.storage = (records, *shape[1:]), info.storage._replace(addresses=index)
    fill = attributes.get("_FillValue")
    if not isinstance(fill, np.generic) or not np.can_cast(fill.dtype, dtype):
        fill = dict(_TYPES)[dtype.str[1:]]
    info.storage, info.is_unlimited = info.storage._replace(fill=np.array(fill, dtype).tobytes()), variable.has_records
    return info

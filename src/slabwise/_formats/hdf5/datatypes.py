"""HDF5's datatypes as the dtypes that h5py gives, each with the way from its stored bytes to its values."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise import _native
from slabwise._base import config, machine, small_floats
from slabwise._base.shapes import MOST_AXES, Shape
from slabwise._formats.dtypes import notes_of, ragged_item
from slabwise._formats.hdf5 import library
from slabwise._formats.hdf5.file import Hdf5File, decode
from slabwise._formats.type_text import check_type_text
from slabwise._stores.snapshot import Damage

Convert: TypeAlias = Callable[[Hdf5File, NDArray[np.uint8]], NDArray[Any]]  # takes a stored element in each row
INTEGER, FLOAT, TIME, STRING, BITFIELD, OPAQUE, COMPOUND, REFERENCE, ENUM, RAGGED, ARRAY, COMPLEX = range(12)
_NUL_PADDED, _SPACE_PADDED = 1, 2
_BIG_ENDIAN, _SIGNED, _VAX, _MANTISSA_AND_SIGN = 0x01, 0x08, 0x40, 0xFF30
_BFLOAT16 = (0x0F20, 0, 16, 7, 8, 0, 7, 127)
_NEEDS_CONVERSION = "its stored type needs a conversion to become NumPy's"
_LARGEST_ITEM_BYTES = 2**31 - 1  # in NumPy


class Parsed(NamedTuple):
    """As native/hdf5/datatype.h describes it."""

    kind: int
    flags: int
    size: int
    numbers: tuple[int, ...]
    names: tuple[bytes, ...]
    children: tuple[Any, ...]
    stored: bytes


class _NotInNumpy(Exception):
    pass


@dataclass(frozen=True)
class StoredType:
    """An HDF5 datatype as NumPy holds it. An array type is described by its base type and a `shape`."""

    dtype: np.dtype[Any]
    size: int  # of one stored element
    convert: Convert | None = None  # None where the stored bytes are NumPy's
    shape: Shape = ()
    subarray_dtype: np.dtype[Any] | None = None
    growth: int = 0  # how much more room libhdf5 gives it in memory, which moves the later fields of a record
    is_pointer: bool = False  # it is, or holds, variable-length data or a reference
    is_variable_text: bool = False
    narrow_dtype: np.dtype[Any] | None = None
    delegation: str | None = None
    refusal: str | None = None

    @property
    def outer_dtype(self) -> np.dtype[Any]:
        return self.dtype if self.subarray_dtype is None else self.subarray_dtype

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        return np.dtype((np.void, self.size))

    def converted(self, hdf5: Hdf5File, block: NDArray[Any]) -> NDArray[Any]:
        """Convert a contiguous block of `stored_dtype`, which may be overwritten."""
        if self.convert is None:
            return block.view(self.dtype)
        return self.convert(hdf5, block.reshape(-1).view(np.uint8).reshape(-1, self.size)).reshape(block.shape)

    def values(self, hdf5: Hdf5File, stored: bytes) -> NDArray[Any]:
        """The stored elements as a flat array, whatever the type's shape."""
        if self.convert is None:
            return np.frombuffer(bytearray(stored), self.dtype)
        return self.convert(hdf5, np.frombuffer(bytearray(stored), np.uint8).reshape(-1, self.size))


@lru_cache(1024)
def stored_type(message: bytes, address_bytes: int, addresses: bool) -> StoredType:
    """With `addresses`, an object reference becomes its object's address, or -1, and h5py is not needed."""
    parsed = Parsed(*_native.parse_datatype(message, address_bytes))
    if parsed.size > _LARGEST_ITEM_BYTES:
        raise Damage(f"has elements of {parsed.size:,} bytes, which NumPy cannot hold")
    try:
        return _translate(parsed, addresses)
    except _NotInNumpy as cause:
        refusal = f"has a type that NumPy cannot hold ({cause})"
        return StoredType(np.dtype((np.void, parsed.size)), parsed.size, refusal=refusal)


def _translate(parsed: Parsed, addresses: bool) -> StoredType:
    if parsed.kind == COMPLEX:
        part = Parsed(*parsed.children[0])
        # h5py gives a dtype for parts of quadruple precision, though it refuses such floats alone.
        is_quadruple = part.kind == FLOAT and part.size == 16 and part.numbers[-2] > 64
        rounded = _odd_number(part, np.dtype(np.longdouble).newbyteorder(_order(part))) if is_quadruple else None
        return _complex(parsed, rounded or _translate(part, addresses), (0, part.size))
    children = [_translate(Parsed(*child), addresses) for child in parsed.children]
    if parsed.kind == TIME:
        raise _NotInNumpy("HDF5's own kind of time")
    if parsed.kind == REFERENCE:
        return _reference(parsed, addresses)
    try:
        return _TRANSLATORS[parsed.kind](parsed, *children)
    except (ValueError, TypeError, OverflowError) as error:  # NumPy has limits of its own
        raise _NotInNumpy(error) from None


def _order(parsed: Parsed) -> Literal["<", ">"]:
    return ">" if parsed.flags & _BIG_ENDIAN else "<"


def _odd_number(parsed: Parsed, dtype: np.dtype[Any]) -> StoredType:
    def convert(_: Hdf5File, rows: NDArray[np.uint8]) -> NDArray[Any]:
        return library.convert_numbers(rows.view((np.void, parsed.size))[:, 0], parsed.stored, dtype)

    return StoredType(dtype, parsed.size, convert, delegation=_NEEDS_CONVERSION)


def _integer(parsed: Parsed) -> StoredType:
    if parsed.size not in (1, 2, 4, 8):
        raise _NotInNumpy(f"integers of {parsed.size} bytes")
    is_signed = parsed.kind == INTEGER and parsed.flags & _SIGNED
    dtype = np.dtype(f"{_order(parsed)}{'i' if is_signed else 'u'}{parsed.size}")
    is_plain = parsed.kind == BITFIELD or parsed.numbers == (0, 8 * parsed.size)
    return StoredType(dtype, parsed.size) if is_plain else _odd_number(parsed, dtype)


def _float(parsed: Parsed) -> StoredType:
    if parsed.flags & _VAX:
        raise _NotInNumpy("floats in VAX's byte order")
    *_, exponent_bits, _, mantissa_bits, bias = parsed.numbers
    bits = (parsed.flags & _MANTISSA_AND_SIGN, *parsed.numbers)
    for kind in (np.float16, np.float32, np.float64, np.longdouble):
        limits, dtype = np.finfo(kind), np.dtype(kind).newbyteorder(_order(parsed))
        is_x87 = limits.nmant == 63  # its mantissa stores the leading bit
        digits, sign = limits.nmant + is_x87, limits.nmant + is_x87 + limits.nexp
        holds_range = 2**exponent_bits - bias - 1 <= limits.maxexp and 1 - bias >= limits.minexp
        if dtype.itemsize < parsed.size or mantissa_bits > digits or not holds_range:
            continue
        own = (sign << 8 | (0 if is_x87 else 0x20), 0, sign + 1, digits, limits.nexp, 0, digits, limits.maxexp - 1)
        if bits == own and dtype.itemsize == parsed.size:
            return StoredType(dtype, parsed.size)
        if bits == _BFLOAT16 and parsed.size == 2 and dtype.isnative:
            return StoredType(dtype, 2, _widen_bfloat16, narrow_dtype=small_floats.named("bfloat16"))
        return _odd_number(parsed, dtype)
    raise _NotInNumpy(f"floats with {exponent_bits} bits of exponent and {mantissa_bits} of mantissa")


def _widen_bfloat16(_: Hdf5File, rows: NDArray[np.uint8]) -> NDArray[Any]:
    bits: NDArray[np.uint32] = np.left_shift(rows.view("<u2")[:, 0], 16, dtype=np.uint32)
    return bits.view(np.float32)


def _string(parsed: Parsed) -> StoredType:
    encoding, padding = "utf-8" if parsed.flags >> 4 & 15 else "ascii", parsed.flags & 15
    dtype = np.dtype(f"S{parsed.size}", metadata={"h5py_encoding": encoding})

    def convert(_: Hdf5File, rows: NDArray[np.uint8]) -> NDArray[Any]:
        _native.pad_with_nuls(rows, parsed.size, padding == _SPACE_PADDED)
        return rows.view(dtype)[:, 0]

    is_plain = padding == _NUL_PADDED or (parsed.size == 1 and padding != _SPACE_PADDED)
    return StoredType(dtype, parsed.size, None if is_plain else convert)


def _opaque(parsed: Parsed) -> StoredType:
    """h5py keeps a dtype that HDF5 lacks in the tag."""
    prefix, _, text = parsed.names[0].decode("latin-1").partition(":")
    if prefix != "NUMPY":
        return StoredType(np.dtype((np.void, parsed.size)), parsed.size)
    check_type_text(text)
    if small_floats.is_float8(text):
        small_floats.register()
    try:
        dtype = np.dtype(text) if small_floats.is_float8(text) else np.dtype(text, metadata={"h5py_opaque": True})
    except (SyntaxError, Warning):
        dtype = None
    if dtype is None or dtype.hasobject or dtype.shape or dtype.names or dtype.itemsize != parsed.size:
        raise _NotInNumpy(f"{parsed.size} opaque bytes that are tagged {text!r:.60}")
    return StoredType(dtype, parsed.size)


def _enum(parsed: Parsed, base: StoredType) -> StoredType:
    numbers = base.values(None, parsed.stored).tolist()  # type: ignore[arg-type]  # integers need no file
    members = dict(zip(map(decode, parsed.names), numbers, strict=True))
    if members != {"FALSE": 0, "TRUE": 1}:
        return replace(base, dtype=np.dtype(base.dtype.str, metadata={"enum": members}))

    def convert(hdf5: Hdf5File, rows: NDArray[np.uint8]) -> NDArray[Any]:
        return base.converted(hdf5, rows.view(base.stored_dtype)[:, 0]).astype(np.bool_)

    return replace(base, dtype=np.dtype(bool), convert=None if base.size == 1 and not base.convert else convert)


def _array(parsed: Parsed, base: StoredType) -> StoredType:
    if len(shape := parsed.numbers + base.shape) >= MOST_AXES:
        raise Damage(f"has a type with {len(shape)} axes, which NumPy cannot index")
    subarray = np.dtype((base.outer_dtype, parsed.numbers))
    return replace(base, shape=shape, subarray_dtype=subarray, growth=base.growth * math.prod(parsed.numbers))


def _member(hdf5: Hdf5File, rows: NDArray[np.uint8], offset: int, member: StoredType) -> NDArray[Any]:
    stored = np.ascontiguousarray(rows[:, offset : offset + member.size * math.prod(member.shape)])
    return member.converted(hdf5, stored.view(member.stored_dtype).reshape(len(rows), *member.shape))


def _complex(parsed: Parsed, part: StoredType, offsets: tuple[int, ...]) -> StoredType:
    if part.dtype.itemsize < 4:
        raise _NotInNumpy("complex numbers of half precision")
    dtype = np.dtype(f"{part.dtype.str[0]}c{2 * part.dtype.itemsize}")

    def convert(hdf5: Hdf5File, rows: NDArray[np.uint8]) -> NDArray[Any]:
        values = np.empty(len(rows), dtype)
        values.real, values.imag = (_member(hdf5, rows, offset, part) for offset in offsets)
        return values

    is_plain = not part.convert and offsets == (0, part.size) and parsed.size == dtype.itemsize
    return StoredType(dtype, parsed.size, None if is_plain else convert, delegation=part.delegation)


def _compound(parsed: Parsed, *members: StoredType) -> StoredType:
    first = members[0]
    is_pair = parsed.names == (b"r", b"i") and parsed.children[0] == parsed.children[1] and not first.shape
    if is_pair and first.dtype.kind == "f" and first.dtype.itemsize >= 4:
        return _complex(parsed, first, parsed.numbers)
    fields = list(zip(parsed.numbers, map(decode, parsed.names), members, strict=True))
    if is_pointer := any(member.is_pointer for member in members):
        fields.sort(key=lambda field: field[0])
    offsets, growth = {}, 0
    for offset, name, member in sorted(fields, key=lambda field: field[0]):
        offsets[name] = offset + growth
        # A field that h5py widens would overlap the next.
        growth += max(member.growth, member.outer_dtype.itemsize - member.size * math.prod(member.shape))
    dtype = np.dtype(
        {
            "names": [name for _, name, _ in fields],
            "formats": [member.outer_dtype for _, _, member in fields],
            "offsets": [offsets[name] for _, name, _ in fields],
            "itemsize": parsed.size + growth,
        }
    )

    def convert(hdf5: Hdf5File, rows: NDArray[np.uint8]) -> NDArray[Any]:
        records = np.zeros(len(rows), dtype)
        for offset, name, member in fields:
            records[name] = _member(hdf5, rows, offset, member)
        return records

    needs_converting = any(member.convert for member in members)
    delegation = next((member.delegation for member in members if member.delegation), None)
    return StoredType(
        dtype,
        parsed.size,
        convert if needs_converting else None,
        growth=growth,
        is_pointer=is_pointer,
        delegation=delegation,
    )


def heap_objects(
    hdf5: Hdf5File, rows: NDArray[np.uint8], dtype: np.dtype[Any], item_bytes: int, *, is_text: bool
) -> NDArray[Any]:
    """The bytes that each row points to. Many may point to one large object, so their sum is checked first."""
    total = int(rows[:, :4].view("<u4").sum(dtype=np.uint64)) if len(rows) > 1 else 0
    if total * item_bytes > max(hdf5.file.size, machine.memory_bytes()):
        raise MemoryError
    objects = np.empty(len(rows), dtype)
    threads = 1 if hdf5.file.is_remote else config.current().threads
    hdf5.core.read_heap_objects(rows, item_bytes, is_text, objects, threads)
    return objects


def _ragged(parsed: Parsed, base: StoredType) -> StoredType:
    if parsed.flags & 15:
        dtype = np.dtype(object, metadata={"vlen": str if parsed.flags >> 8 & 15 else bytes})
        text = partial(heap_objects, dtype=dtype, item_bytes=1, is_text=True)
        return StoredType(dtype, parsed.size, text, growth=8 - parsed.size, is_pointer=True, is_variable_text=True)
    dtype, item_bytes = np.dtype(object, metadata={"vlen": base.outer_dtype}), base.size * math.prod(base.shape)

    def convert(hdf5: Hdf5File, rows: NDArray[np.uint8]) -> NDArray[Any]:
        objects = heap_objects(hdf5, rows, dtype, item_bytes, is_text=False)
        ends = np.cumsum(np.fromiter(map(len, objects), np.int64, len(objects)) // item_bytes).tolist()
        items = base.values(hdf5, b"".join(objects)).reshape(-1, *base.shape)
        if items.dtype.kind in "iufc":  # as in h5py
            items = items.astype(items.dtype.newbyteorder("="), copy=False)
        elif items.dtype.kind == "O":
            items = items.astype(object)
        for number, (start, stop) in enumerate(zip([0, *ends], ends, strict=False)):
            objects[number] = items[start:stop].copy()
        return objects

    return StoredType(dtype, parsed.size, convert, growth=16 - parsed.size, is_pointer=True, delegation=base.delegation)


def _reference(parsed: Parsed, addresses: bool) -> StoredType:
    if parsed.flags & 15 > 1:
        raise _NotInNumpy("references of the kind that HDF5 1.12 added")
    is_region = bool(parsed.flags & 15)
    growth = (12 if is_region else 8) - parsed.size

    def as_addresses(hdf5: Hdf5File, rows: NDArray[np.uint8]) -> NDArray[Any]:
        stored = [0 if is_region else int.from_bytes(row[: hdf5.address_bytes], "little") for row in map(bytes, rows)]
        return np.array([hdf5.core.base + at if 0 < at < 2**62 else -1 for at in stored], np.int64)

    def as_objects(_: Hdf5File, rows: NDArray[np.uint8]) -> NDArray[Any]:
        return library.references(rows, is_region=is_region)

    if addresses:
        return StoredType(np.dtype(np.int64), parsed.size, as_addresses, growth=growth, is_pointer=True)
    dtype, why = library.reference_dtype(is_region=is_region), "its references are objects of h5py's"
    return StoredType(dtype, parsed.size, as_objects, growth=growth, is_pointer=True, delegation=why)


_TRANSLATORS: dict[int, Callable[..., StoredType]] = {
    INTEGER: _integer,
    FLOAT: _float,
    STRING: _string,
    BITFIELD: _integer,
    OPAQUE: _opaque,
    COMPOUND: _compound,
    ENUM: _enum,
    RAGGED: _ragged,
    ARRAY: _array,
}


def has_references(dtype: np.dtype[Any]) -> bool:
    dtype = dtype.base
    if dtype.names:
        return any(has_references(dtype[name]) for name in dtype.names)
    return "ref" in notes_of(dtype) or ((item := ragged_item(dtype)) is not None and has_references(item))

"""Checks for the filters that libhdf5 and its plugins decode unchecked, where damage would crash or hang the process.

The formats of N-bit and scale-offset are defined only by libhdf5's H5Znbit.c and H5Zscaleoffset.c.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from slabwise._base.limits import MOST_DTYPE_DEPTH
from slabwise._codecs.filters import StoredFilter
from slabwise._stores.snapshot import Damage

BZIP2 = 307
_SZIP, _NBIT, _SCALE_OFFSET = 4, 5, 6
_NUMBER, _ARRAY, _RECORD, _BYTES = range(1, 5)  # N-bit's kinds of type
_SCALE_OFFSET_HEADER_BYTES = 21
_NUMBERS = {
    "deflate": 1,
    "shuffle": 2,
    "fletcher32": 3,
    "szip": _SZIP,
    "nbit": _NBIT,
    "scaleoffset": _SCALE_OFFSET,
    "bzip2": BZIP2,
    "lzf": 32000,
    "blosc": 32001,
    "HDF5 lz4 filter": 32004,
    "bitshuffle": 32008,
    "HDF5 zstd filter": 32015,
    "Zstandard compression": 32015,
}
# A real file with one of these filter numbers has this word in the filter's name, which the plugin itself writes.
_WORDS = {32013: "zfp", 32017: "sz compressor", 32024: "sz3", 32028: "sperr"}


class _Impossible(Exception):
    pass


def _require(is_sound: bool) -> None:
    if not is_sound:
        raise _Impossible


def undo_bzip2(stored: bytes, room: int) -> bytes:
    import bz2  # some builds of Python lack it

    decoder = bz2.BZ2Decompressor()
    try:
        decoded = decoder.decompress(stored, room + 1)
    except OSError:
        raise Damage("is damaged: its bzip2 stream is invalid") from None
    if len(decoded) > room:
        raise Damage("is damaged: it decodes past the chunk's size")
    if not decoder.eof:
        raise Damage("is damaged: its bzip2 stream ends early")
    return decoded


def checked_size(stage: StoredFilter, stored: bytes) -> int | None:
    """Validate the input of one of libhdf5's built-in filters, and give its decoded size. None for other filters."""
    if stage.number not in _MEASURES:
        return None
    size, needed_bits = _measured(stage, stored)
    if not size or 8 * len(stored) < needed_bits:
        raise Damage(f"is damaged: its {stage.name} stream ends early")
    return size


def check_settings(stage: StoredFilter) -> None:
    """Validate only the settings, for a filter whose input is produced inside libhdf5."""
    if stage.is_impossible:  # libhdf5 and the bitshuffle plugin divide by an element size of 0
        raise _impossible_settings(stage)
    if stage.number in _MEASURES:
        _measured(stage, b"")


def check_name(stage: StoredFilter) -> None:
    """A damaged number may be that of another plugin, and some of those end the process over a foreign stream."""
    name = stage.stored_name.replace(":", ";").partition(";")[0]
    if _NUMBERS.get(name, stage.number) != stage.number:
        raise Damage(f"is damaged: its filter {name} has the number {stage.number} instead of {_NUMBERS[name]}")
    if _WORDS.get(stage.number, "") not in stage.stored_name.lower():
        raise Damage(f"is damaged: its filter number {stage.number} has the name {stage.stored_name!r:.60}")


def _measured(stage: StoredFilter, stored: bytes) -> tuple[int, int]:
    """The decoded size in bytes, and the bits of input that it needs."""
    try:
        return _MEASURES[stage.number](stage.parameters, stored)
    except (_Impossible, StopIteration):
        raise _impossible_settings(stage) from None


def _impossible_settings(stage: StoredFilter) -> Damage:
    return Damage(f"is damaged: its filter {stage.name} has impossible settings")


def _szip(settings: tuple[int, ...], stored: bytes) -> tuple[int, int]:
    _require(len(settings) == 4)
    _, block, bits, line = settings
    _require(block in range(2, 33, 2) and (1 <= bits <= 32 or bits == 64) and 1 <= line <= 4096)
    return int.from_bytes(stored[:4], "little"), 40


def _scale_offset(settings: tuple[int, ...], stored: bytes) -> tuple[int, int]:
    _require(len(settings) == 20)
    method, factor, count, is_float, size = settings[:5]
    _require(method == (0 if is_float else 2) and is_float < 2 and size in ((4, 8) if is_float else (1, 2, 4, 8)))
    if not is_float and factor == 8 * size:  # it was left as it is
        return count * size, 8 * count * size
    if (bits := int.from_bytes(stored[:4], "little")) > 8 * size:
        raise Damage(f"is damaged: its scaleoffset stream has numbers of {bits:,} bits")
    return count * size, 8 * _SCALE_OFFSET_HEADER_BYTES + count * bits


def _nbit(settings: tuple[int, ...], stored: bytes) -> tuple[int, int]:
    _require(len(settings) >= 3 and settings[0] == len(settings))
    if settings[1]:  # it was left as it is
        return len(stored), 0
    _require(settings[3:4] != (_BYTES,))
    size, bits, _ = _nbit_type(iter(settings[3:]), 0)
    return settings[2] * size, settings[2] * bits


def _nbit_type(settings: Iterator[int], depth: int) -> tuple[int, int, bool]:
    """A type's size, its stored bits, and whether libhdf5 can still parse the settings that follow it."""
    kind, size = next(settings), next(settings)
    _require(_NUMBER <= kind <= _BYTES and size > 0 and depth <= MOST_DTYPE_DEPTH)
    if kind == _BYTES:
        return size, 8 * size, True
    if kind == _NUMBER:
        order, bits, offset = next(settings), next(settings), next(settings)
        _require(order < 2 and bits > 0 and offset + bits <= 8 * size)
        return size, bits, True
    if kind == _ARRAY:
        base = next(settings)
        item, bits, _ = _nbit_type(itertools.chain([base], settings), depth + 1)
        _require(size % item == 0)
        return size, size // item * bits, base in (_NUMBER, _BYTES)
    bits, used, goes_on = 0, 0, True
    for _ in range(next(settings)):
        _require(goes_on)
        offset, (item, member_bits, goes_on) = next(settings), _nbit_type(settings, depth + 1)
        bits, used = bits + member_bits, used + item
        _require(max(offset + item, used) <= size)
    _require(used > 0)
    return size, bits, goes_on


_MEASURES = {_SZIP: _szip, _NBIT: _nbit, _SCALE_OFFSET: _scale_offset}

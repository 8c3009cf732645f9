"""A TIFF file's series of images, as tifffile finds them."""

from __future__ import annotations

import importlib
import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from slabwise._errors import Error, missing_extra
from slabwise._formats.flat import FlatArray, FlatRoot
from slabwise._formats.info import ArrayInfo
from slabwise._formats.tiff.describe import describe
from slabwise._stores.file_object import FileObject
from slabwise._stores.snapshot import Damage, Snapshot

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MOST_PAGES = 2**22
_BUFFER_BYTES = 2**12  # a directory, with the tables that follow it
_TAGS = ("ImageDescription", "Software", "DateTime", "XResolution", "YResolution", "ResolutionUnit", "GDAL_NODATA")


class _Stream(FileObject, io.RawIOBase):
    """tifffile goes on after a failed read with what it has, so the failure is kept."""

    failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return super().readinto(buffer)
        except Exception as error:
            self.failure = error
            raise

    @contextmanager
    def parsing(self) -> Iterator[None]:
        try:
            yield
        except (Error, Damage):
            raise
        except Exception as error:  # a damaged file makes it fail in every way
            raise self.failure or Damage(f"is a damaged TIFF file ({type(error).__name__}: {error!s:.200})") from None
        if self.failure:
            raise self.failure


def open_tiff(file: Snapshot) -> FlatRoot:
    try:
        tifffile = importlib.import_module("tifffile")
    except ImportError as error:
        raise missing_extra("A TIFF file", "tiff", error) from None
    stream = _Stream(file)
    buffered = io.BufferedReader(stream, _BUFFER_BYTES)

    def described(name: str, address: int, series: Any) -> ArrayInfo:
        with stream.parsing():
            return describe(file, name, address, series)

    arrays: dict[str, FlatArray] = {}
    with stream.parsing():
        _check_directories(buffered, file)
        # Metadata may name other files, which are not followed: such a file gives its own pages.
        tiff = tifffile.TiffFile(buffered, offset=0, size=file.size, _multifile=False, is_ndtiff=False)
        for number, pyramid in enumerate(tiff.series):
            for level, series in enumerate(pyramid.levels):
                name = (f"series_{number}" if number else "data") + f"_level_{level}" * bool(level)
                address = len(arrays)
                array = arrays[name] = FlatArray(file, name, address, cache(partial(described, name, address, series)))
                array.axis_names, array.attributes = _axis_names(series.axes), _attributes(series)
    if not arrays:
        raise Damage("is a TIFF file without images")
    return FlatRoot(file, arrays, main_array="data")


def _check_directories(stream: io.BufferedReader[Any], file: Snapshot) -> None:
    """tifffile takes a file that is cut short for one with fewer pages, and follows a long cycle for ever."""
    start = stream.read(16)
    order, is_big = "<" if start[:2] == b"II" else ">", b"+" in start[2:4]
    count, pointer = (struct.Struct(order + code) for code in ("QQ" if is_big else "HI"))
    (offset,), seen = pointer.unpack_from(start, pointer.size), set[int]()
    while offset:
        if offset in seen or len(seen) == MOST_PAGES:
            raise Damage(f"is damaged: its pages form a cycle, or pass the limit of {MOST_PAGES:,}")
        seen.add(offset)
        file.check(offset, count.size)
        stream.seek(offset)
        offset += count.size + count.unpack(stream.read(count.size))[0] * (20 if is_big else 12)
        file.check(offset, pointer.size)
        stream.seek(offset)
        (offset,) = pointer.unpack(stream.read(pointer.size))


def _axis_names(axes: str) -> tuple[str | None, ...]:
    return tuple(axis if axes.count(axis) == 1 else None for axis in axes)


def _attributes(series: Any) -> dict[str, Any]:
    tags, found = series.keyframe.tags, {"axes": series.axes}
    for name in _TAGS:
        value = tags.valueof(name)
        if isinstance(value, tuple) and len(value) == 2 and value[1]:
            found[name] = value[0] / value[1]
        elif isinstance(value, str | int):
            found[name] = value if isinstance(value, str) else int(value)
    return found

"""A TIFF file's series of images, as tifffile finds them."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from slabwise._base.errors import Error
from slabwise._base.foreign import import_extra
from slabwise._base.threads import Lock
from slabwise._formats.flat import FlatArray, FlatRoot
from slabwise._formats.info import ArrayInfo
from slabwise._formats.lazy_attributes import LazyAttributes
from slabwise._formats.tiff import attributes
from slabwise._formats.tiff.describe import describe
from slabwise._formats.tiff.directories import Directories
from slabwise._formats.tiff.ome import Ome
from slabwise._formats.tiff.series import Series, geometry_of
from slabwise._stores.file_object import FileObject
from slabwise._stores.snapshot import Damage, Snapshot

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BUFFER_BYTES = 2**12  # a directory, with the tables that follow it
_PLAIN = {"is_imagej": False, "is_shaped": False, "is_ome": False, "is_mmstack": False, "is_uniform": False}


class _Stream(FileObject, io.RawIOBase):
    """The file as tifffile reads it. tifffile swallows read errors, so they are recorded and raised afterwards."""

    failure: Exception | None = None

    def __init__(self, file: Snapshot) -> None:
        super().__init__(file)
        self._turn = Lock()  # there is one position for all threads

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
            with self._turn:
                yield
        except (Error, Damage):
            raise
        except Exception as error:  # a damaged file makes it fail in every way
            raise self.failure or Damage(f"is a damaged TIFF file ({type(error).__name__}: {error!s:.200})") from None
        if self.failure:
            raise self.failure


def open_tiff(file: Snapshot) -> FlatRoot:
    tifffile = import_extra("tifffile", "A TIFF file", "tiff")
    stream = _Stream(file)
    buffered = io.BufferedReader(stream, _BUFFER_BYTES)

    def described(name: str, address: int, series: Series, refusal: str | None) -> ArrayInfo:
        with stream.parsing():
            return describe(file, name, address, series, refusal)

    def noted(series: Series, full: Series) -> dict[str, Any]:
        with stream.parsing():
            return _attributes(series, full, ome)

    def parsed(**flags: Any) -> Any:
        # Metadata may name other files, which are not followed.
        name = os.path.basename(file.path)
        return tifffile.TiffFile(
            buffered, name=name, offset=0, size=file.size, _multifile=False, is_ndtiff=False, **flags
        )

    def pyramids(tiff: Any) -> list[list[Series]]:
        return [[Series(file, directories, level) for level in pyramid.levels] for pyramid in tiff.series]

    arrays: dict[str, FlatArray] = {}
    lengths: dict[str, int] = {}

    def add(name: str, series: Series, full: Series, refusal: str | None = None) -> None:
        address = len(arrays)
        array = arrays[name] = FlatArray(file, name, address, cache(partial(described, name, address, series, refusal)))
        array.axis_names = _axis_names(name, series, lengths)
        array.attributes = LazyAttributes(file, partial(noted, series, full))

    with stream.parsing():
        directories = Directories(buffered, file)
        tiff = parsed()
        may_differ = not directories.have_one_layout and tiff.is_uniform  # it judges by four pages
        if may_differ and len({geometry_of(page.keyframe) for page in tiff.pages}) > 1:
            tiff = parsed(is_uniform=False)
        ome = Ome(tiff.ome_metadata)
        other, found = ome.other_file(), pyramids(tiff)
        is_shaped = any(series.kind == "shaped" for series in tiff.series)  # it skips pages that do not fit
        used = sum(series.directories_used for levels in found for series in levels)
        if any(levels[0].is_miscounted for levels in found) or (is_shaped and used < len(directories)):
            found = pyramids(parsed(**_PLAIN))
        elif tiff.is_imagej and len(directories) == 1 and found:
            _check_imagej_length(file, directories, found[0][0])
        for number, levels in enumerate(found):
            for level, series in enumerate(levels):
                name = f"series_{number}" if number else "pages" if other else "data"
                add(name + f"_level_{level}" * bool(level), series, levels[0])
        if other and found:
            advice = "slabwise does not join them. The pages of this one are the array 'pages'"
            add("data", found[0][0], found[0][0], f"is in a set of OME-TIFF files with {other!r:.200}, and {advice}")
    if not arrays:
        raise Damage("is a TIFF file without images")
    return FlatRoot(file, arrays, main_array="data")


def _check_imagej_length(file: Snapshot, directories: Directories, series: Series) -> None:
    """A large stack has only one directory. If it is cut short, tifffile takes it for a single image."""
    page, stated = series.first, series.first.parent.imagej_metadata or {}
    if series.found.kind != "imagej" and page.is_final and isinstance(images := stated.get("images"), int):
        start = page.dataoffsets[0]
        if start + 2 * page.nbytes <= file.size and not directories.lie_within(start, file.size):
            file.check(start, max(images, 1) * page.nbytes)


def _axis_names(name: str, series: Series, lengths: dict[str, int]) -> tuple[str | None, ...]:
    """In netCDF and xarray a dimension has one length, so an axis that differs gets the array's name as a suffix."""
    axes = series.found.axes
    return tuple(
        None if axes.count(axis) > 1 else axis if lengths.setdefault(axis, size) == size else f"{axis}_{name}"
        for axis, size in zip(axes, series.shape, strict=False)
    )


def _attributes(series: Series, full: Series, ome: Ome) -> dict[str, Any]:
    """`full` is the finest level of its pyramid."""
    found = {"axes": series.found.axes} | attributes.of_pages(full.pages)
    found |= attributes.of_imagej(full.first) | ome.steps(
        next(frame.index for frame in full.frames if frame is not None)
    )
    if series is not full:
        steps = {name: value for name, value in found.items() if name.startswith(("PhysicalSize", "TimeIncrement"))}
        for axis, size, finest in zip(series.found.axes, series.shape, full.shape, strict=False):
            if size and (name := f"PhysicalSize{axis}") in steps:
                steps[name] *= finest / size
        found = {name: found[name] for name in ("axes", *attributes.OF_VALUES) if name in found} | steps
        found |= attributes.of_pages(series.pages)
    if missing := [number for number, frame in enumerate(series.frames) if frame is None]:
        found["missing_pages"] = np.array(missing)
    return found

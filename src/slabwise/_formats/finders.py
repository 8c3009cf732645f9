"""Opening many similar files without Python.

Python opens the first and makes a Finder of it, with which the core's threads open those that are stored alike. Python
opens any other.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from slabwise import _native
from slabwise._formats import npy
from slabwise._formats.flat import FlatRoot
from slabwise._formats.hdf5.file import encode
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.hdf5.series import finder_by_path
from slabwise._formats.info import ArrayInfo, Chunks
from slabwise._formats.json_text import parse_object
from slabwise._formats.node import Node
from slabwise._formats.tiff.file import MAGICS as TIFF_MAGICS
from slabwise._formats.zarr.metadata import MARKS, V2_ARRAY, V2_ATTRIBUTES, V3, Metadata
from slabwise._formats.zarr.separators import lacks_separator
from slabwise._stores import archive
from slabwise._stores.local import LocalFile
from slabwise._stores.objects import ObjectGrid
from slabwise._stores.snapshot import FAULTS

_TIFF_NOTES = (269, 306, 315, 316)  # the document's name, its date, its artist and its computer
_TIFF_PLACE = (33550, 33922, 34264, 34735, 34736, 34737)  # GeoTIFF's


def _is_plain(info: ArrayInfo) -> bool:
    return not (info.conversion or info.delegation or info.refusal) and all(info.shape) and info.dtype.itemsize > 0


def is_findable(info: ArrayInfo, *, is_member: bool = False) -> bool:
    """Whether it can be a Finder's model. Its data must be in the file itself, unless it is an archive's member."""
    file, chunks = info.file, info.storage
    if not isinstance(file, LocalFile) or not isinstance(chunks, Chunks) or file.is_unfinished:
        return False
    return _is_plain(info) and (is_member or chunks.source is file)


def finder_for(
    root: Node, name: str, info: ArrayInfo, model: _native.Layout, *, is_only: bool, for_samples: bool = False
) -> _native.Finder | None:
    """A Finder for files like `root`, whose array `name` is the model. With `is_only`, it must be their only array.

    `for_samples` is for a loader, which reads each file once, and ignores where a GeoTIFF lies on the map.
    """
    file = root.file
    with suppress(*FAULTS):
        if isinstance(info.file, Metadata) and for_samples:
            return _for_zarr(root, info.file, info, model) if isinstance(root, FlatRoot) or not is_only else None
        if info.file is not file or not is_findable(info, is_member=not isinstance(root, Hdf5Node)):
            return None
        if isinstance(root, Hdf5Node):
            return finder_by_path(name, model, is_only=is_only)
        start = file.read(0, len(npy.MAGIC))
        if start == npy.MAGIC:
            return _native.Finder.by_header(model, file.read(0, npy.read_header(file.read).size))
        if start.startswith(TIFF_MAGICS):
            return _native.Finder.by_tags(model, _TIFF_NOTES + _TIFF_PLACE * for_samples)
        if start.startswith(archive.MAGICS) and isinstance(root, FlatRoot):
            member = f"{info.name.removeprefix('/')}.npy"
            source, offset, *_ = archive.Archive(file).open(member)
            header = source.read(offset, npy.read_header(lambda at, count: source.read(offset + at, count)).size)
            return _native.Finder.by_member(model, encode(member), header, is_only)
    return None


def _for_zarr(root: Node, metadata: Metadata, info: ArrayInfo, model: _native.Layout) -> _native.Finder | None:
    """A Finder for stores whose array has byte-identical metadata. The root group only has to exist."""
    grid = info.storage.objects if isinstance(info.storage, Chunks) and not info.storage.items else None
    if not isinstance(grid, ObjectGrid) or not (top := grid.store.local_path("")) or not _is_plain(info):
        return None
    folder = "" if isinstance(root, FlatRoot) else info.name.strip("/") + "/"
    names = [V3] if metadata.format == 3 else [V2_ARRAY, V2_ATTRIBUTES, V3]
    documents: dict[str, tuple[bool, bytes | None]] = {}
    for name in (folder + name for name in names):
        documents[name] = (True, Path(top, name).read_bytes()) if os.path.lexists(Path(top, name)) else (False, None)
    for name in MARKS if folder else ():
        documents[name] = os.path.lexists(Path(top, name)), None
    if metadata.format == 2 and lacks_separator(parse_object(documents[folder + V2_ARRAY][1] or b"")):
        documents[grid.prefix + grid.separator.join("0" * len(info.shape))] = True, None  # only a chunk's name tells
    listed = [(os.fsencode(name), *rest) for name, rest in documents.items()]
    return None if metadata.changed() else _native.Finder.by_documents(model, listed, os.fsencode(grid.prefix))

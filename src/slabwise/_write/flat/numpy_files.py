"""Saving to .npy and .npz files."""

from __future__ import annotations

import os
import shutil
import zipfile
from contextlib import ExitStack
from dataclasses import replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _system
from slabwise._base.errors import BadTypeError, BadValueError, FileInTheWayError, StorageError, is_users
from slabwise._base.small_floats import name_of
from slabwise._formats import npy
from slabwise._formats.dtypes import ragged_item
from slabwise._formats.hdf5.file import decode
from slabwise._selection.selection import shape_of
from slabwise._write.flat.draft import replacing, write_elements
from slabwise._write.flat.members import INSTEAD, check_bare, only_array, stays
from slabwise._write.tree.entries import Entry
from slabwise._write.tree.flattening import flatten
from slabwise._write.tree.merging import merge
from slabwise._write.values.array import Values, Where
from slabwise._write.values.blocks import block_elements, slab_places
from slabwise._write.values.storage import StorageRequest, checked_overwrite, parse_compression


def save(file: str, path: str, value: Any, requested: StorageRequest, *, overwrite: Any, **description: Any) -> None:
    is_archive, overwrite = file.lower().endswith(".npz"), checked_overwrite(overwrite)
    method = None if requested.compression == "keep" else parse_compression(requested.compression, file)
    if requested.chunks is not None or description.get("attrs") or description.get("dims") is not None:
        raise BadValueError(f"{file}: NumPy's files have no chunks, attrs or dims. {INSTEAD}")
    if method and (method[0] != "gzip" or not is_archive):
        raise BadValueError(f"{file}: the only compression of NumPy's files is gzip in an .npz file. {INSTEAD}")
    path = "/data" if path == "/" and not is_archive else path
    entries = flatten(file, path, value, **description)
    if is_archive:
        bringing = {
            name: replace(each, coordinates={}, may_rename=False) if each.is_view else each
            for name, each in entries.items()
        }
        entries = merge(bringing, path, None, overwrite)
    arrays = {name[1:]: values for name, entry in entries.items() if (values := _array(entry, f"{file}: {name}"))}
    if not is_archive and entries[path].kind != "array":
        raise BadTypeError(f"{file}: a .npy file holds one array. Save several to an .npz file.")
    for name, entry in entries.items():
        check_bare(file, name, entry)
    try:
        with replacing(file) as (draft, exists), ExitStack() as stack:
            if exists and not is_archive and not overwrite:
                raise FileInTheWayError(f"{file} exists. Pass overwrite=True to replace it.")
            if is_archive:
                old = None
                if exists:  # our opener lets Windows replace the file while it is open
                    stream = stack.enter_context(open(file, "rb", opener=_system.open_file))
                    old = stack.enter_context(zipfile.ZipFile(stream))
                _write_archive(draft, old, arrays, path, overwrite, method, file)
            else:
                write_npy(draft, arrays[path[1:]], os.path.dirname(file), file)
    except (zipfile.BadZipFile, NotImplementedError) as error:
        if is_users(error):
            raise
        raise StorageError(f"{file} is not an .npz file that can be added to: {error}.") from None


def _array(entry: Entry, label: str) -> Values | None:
    if (values := only_array(entry, label, "NumPy's files")) is None:
        return None
    if name_of(values.dtype) or (values.dtype.hasobject and (values.dtype.names or ragged_item(values.dtype))):
        raise BadTypeError(f"{label}: NumPy's files hold the dtype {values.dtype} only as a pickle. {INSTEAD}")
    return _as_fixed_width(values, label) if values.dtype.kind in "OT" else values


def _as_fixed_width(values: Values, label: str) -> Values:
    """Variable-length strings as a fixed-width dtype. Finding the longest takes an extra pass."""

    def strings(where: Where) -> list[str]:
        items = values.read(where).ravel().tolist()
        if not all(isinstance(item, str | bytes) for item in items):
            raise BadTypeError(f"{label}: NumPy's files hold objects only as a pickle. {INSTEAD}")
        texts = list(map(decode, items))
        if any(text.endswith("\0") for text in texts):
            raise BadValueError(f"{label}: a string ends in a NUL, which NumPy's files would drop. Save to Zarr.")
        return texts

    def read(where: Where) -> NDArray[Any]:
        return np.array(strings(where), dtype).reshape(shape_of(where))

    places = slab_places(values, block_elements(values, values.dtype))
    dtype = np.dtype((np.str_, max((max(map(len, strings(where))) for where in places), default=0) or 1))
    return Values(values.shape, dtype, read)


def _write_archive(
    draft: IO[bytes],
    old: zipfile.ZipFile | None,
    arrays: dict[str, Values],
    path: str,
    overwrite: bool | str,
    method: tuple[str, int] | None,
    file: str,
) -> None:
    members = old.infolist() if old else []
    kept = [each for each in members if stays(file, each.filename.removesuffix(".npy"), arrays, path, overwrite)]
    kind = zipfile.ZIP_DEFLATED if method else zipfile.ZIP_STORED
    with zipfile.ZipFile(draft, "w", kind, compresslevel=method and method[1]) as archive:
        for member in kept:
            assert old is not None
            with old.open(member) as source, archive.open(member, "w", force_zip64=True) as target:
                shutil.copyfileobj(source, target)
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as target:
                write_npy(target, values, os.path.dirname(file), f"{file}: /{name}")


def write_npy(file: IO[bytes], values: Values, folder: str, label: str = "") -> None:
    dtype = npy.plain_dtype(values.dtype)
    write_elements(file, file.write(npy.header_for(values.shape, dtype)), values, dtype, folder, label)

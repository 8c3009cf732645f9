"""Saving to .npy and .npz files. Neither can change in place, so a new file replaces the old one when it is whole."""

from __future__ import annotations

import operator
import os
import shutil
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from slabwise import _system
from slabwise._base.errors import (
    BadTypeError,
    BadValueError,
    Error,
    FileInTheWayError,
    NameExistsError,
    StorageError,
    from_os_error,
)
from slabwise._base.operation import progress
from slabwise._base.shapes import steps_of
from slabwise._base.small_floats import name_of
from slabwise._conventions.packing import Packing
from slabwise._formats import checkpoint, npy
from slabwise._formats.dtypes import ragged_item
from slabwise._formats.hdf5.file import decode
from slabwise._formats.node import is_within
from slabwise._write.transaction.file import Transaction
from slabwise._write.transaction.overlay import Overlay
from slabwise._write.tree.entries import Entry
from slabwise._write.tree.flattening import flatten
from slabwise._write.tree.merging import merge
from slabwise._write.tree.omissions import leave_out
from slabwise._write.values.array import Values, Where
from slabwise._write.values.blocks import block_elements, block_places, run_cuts, slab_cuts, slab_places
from slabwise._write.values.storage import StorageRequest, checked_overwrite, parse_compression

_INSTEAD = "Save to an HDF5 file instead."


class _Draft:
    """An Overlay that raises as soon as a write has failed."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay, self.seek, self.tell, self.flush = overlay, overlay.seek, overlay.tell, overlay.flush

    def seekable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        count = self._overlay.write(data)
        if self._overlay.error is not None:
            raise self._overlay.error
        return count


def save(file: str, path: str, value: Any, requested: StorageRequest, *, overwrite: Any, **description: Any) -> None:
    is_archive, overwrite = file.lower().endswith(".npz"), checked_overwrite(overwrite)
    method = None if requested.compression == "keep" else parse_compression(requested.compression, file)
    if requested.chunks is not None or description.get("attrs") or description.get("dims") is not None:
        raise BadValueError(f"{file}: NumPy's files have no chunks, attrs or dims. {_INSTEAD}")
    if method and (method[0] != "gzip" or not is_archive):
        raise BadValueError(f"{file}: the only compression of NumPy's files is gzip in an .npz file. {_INSTEAD}")
    path = "/data" if path == "/" and not is_archive else path
    entries = flatten(file, path, value, **description)
    if is_archive:
        bringing = {
            name: replace(each, brings={}, may_rename=False) if each.is_view else each for name, each in entries.items()
        }
        entries = merge(bringing, path, None, overwrite)
    arrays = {name[1:]: values for name, entry in entries.items() if (values := _array(entry, f"{file}: {name}"))}
    if not is_archive and entries[path].kind != "array":
        raise BadTypeError(f"{file}: a .npy file holds one array. Save several to an .npz file.")
    for name, entry in entries.items():
        if entry.is_view and not Packing.of(entry.value.dtype, entry.attrs).is_plain:
            leave_out(f"{file} cannot hold the packing of {name}", "Save its `.unpacked` values")
        elif not entry.is_view and (entry.dims or entry.attrs.keys() - {checkpoint.TYPE, checkpoint.METADATA}):
            leave_out(f"{file} cannot hold the attributes and dimensions of {name}", "Save to an HDF5 file")
    try:
        with ExitStack() as stack:
            stack.callback((transaction := Transaction(file, "w")).close)
            exists = os.path.exists(file) and os.path.getsize(file) > 0
            if exists and not is_archive and not overwrite:
                raise FileInTheWayError(f"{file} exists. Pass overwrite=True to replace it.")
            draft: Any = _Draft(transaction.overlay)
            if is_archive:
                old = None
                if exists:  # opened so that it can be replaced meanwhile
                    stream = stack.enter_context(open(file, "rb", opener=_system.open_file))
                    old = stack.enter_context(zipfile.ZipFile(stream))
                _write_archive(draft, old, arrays, path, overwrite, method, file)
            else:
                write_npy(draft, arrays[path[1:]], os.path.dirname(file), progress.get())
            transaction.commit()
    except Error:
        raise
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise StorageError(f"{file} is not an .npz file that can be added to: {error}.") from None
    except OSError as error:
        raise from_os_error(error, f"Cannot write {file}") from None


def _array(entry: Entry, label: str) -> Values | None:
    if entry.kind == "group" and entry.marker in checkpoint.MERGING and checkpoint.KEY not in entry.attrs:
        return None
    if entry.kind != "array" or entry.marker not in (None, "tensor", "tensors", "ndarray", "number", "list", "tuple"):
        raise BadTypeError(f"{label}: NumPy's files hold only arrays, not a {entry.marker or entry.kind}. {_INSTEAD}")
    values: Values = entry.value
    if checkpoint.KEY in entry.attrs:
        raise BadTypeError(f"{label}: in NumPy's files, every key must be a plain string. {_INSTEAD}")
    if name_of(values.dtype) or (values.dtype.hasobject and (values.dtype.names or ragged_item(values.dtype))):
        raise BadTypeError(f"{label}: NumPy's files hold the dtype {values.dtype} only as a pickle. {_INSTEAD}")
    return _of_one_width(values, label) if values.dtype.kind in "OT" else values


def _of_one_width(values: Values, label: str) -> Values:
    """Strings of any length, which are read once more to find the longest."""

    def strings(where: Where) -> list[str]:
        items = values.read(where).ravel().tolist()
        if not all(isinstance(item, str | bytes) for item in items):
            raise BadTypeError(f"{label}: NumPy's files hold objects only as a pickle. {_INSTEAD}")
        texts = list(map(decode, items))
        if any(text.endswith("\0") for text in texts):
            raise BadValueError(f"{label}: a string ends in a NUL, which NumPy's files would drop. Save to Zarr.")
        return texts

    def read(where: Where) -> NDArray[Any]:
        return np.array(strings(where), dtype).reshape([part.stop - part.start for part in where])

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
    kept = []
    for member in old.infolist() if old else ():
        name = member.filename.removesuffix(".npy")
        if name in arrays and not overwrite:
            raise NameExistsError(f"{file}: /{name} exists. Pass overwrite=True to replace it.")
        if name not in arrays and not (overwrite == "all" and is_within(f"/{name}", path)):
            kept.append(member)
    kind = zipfile.ZIP_DEFLATED if method else zipfile.ZIP_STORED
    with zipfile.ZipFile(draft, "w", kind, compresslevel=method and method[1]) as archive:
        for member in kept if old else ():
            assert old is not None
            with old.open(member) as source, archive.open(member, "w", force_zip64=True) as target:
                shutil.copyfileobj(source, target)
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as target:
                write_npy(target, values, os.path.dirname(file), progress.get())


def write_npy(file: IO[bytes], values: Values, folder: str, report: Callable[[float], object] | None) -> None:
    dtype, shape, steps = npy.plain_dtype(values.dtype), values.shape, steps_of(values.shape)
    start, most = file.write(npy.header_for(shape, dtype)), block_elements(values, dtype)
    if not values.size or not dtype.itemsize:
        return
    with ExitStack() as stack:
        cuts = run_cuts(values, dtype) if file.seekable() else slab_cuts(values, most)
        values, places = block_places(values, cuts, most, folder, stack)
        for where in places:
            block = values.read(where).astype(dtype, order="C", copy=False)
            outer = max((axis for axis, size in enumerate(shape) if block.shape[axis] != size), default=0)
            corner = sum(part.start * step for part, step in zip(where, steps, strict=True))
            for run in np.ndindex(block.shape[:outer]):
                if file.seekable():
                    file.seek(start + (corner + sum(map(operator.mul, run, steps))) * dtype.itemsize)
                file.write(block[(*run, ...)].reshape(-1).view(np.uint8).data)
            if report:
                report(block.nbytes)
            del block  # before the next is read

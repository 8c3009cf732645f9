"""Telling formats apart by content."""

from __future__ import annotations

import codecs
import os
from contextlib import suppress

from slabwise._base.errors import (
    IsAFolderError,
    NoSuchFileError,
    NotPermittedError,
    RefusedContentError,
    StorageError,
    TransferError,
)
from slabwise._formats import mrc, netcdf3, npy, npz, safetensors
from slabwise._formats.hdf5.file import Hdf5File
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import Node
from slabwise._formats.references import opening as references
from slabwise._formats.synthetic import Synthetic
from slabwise._formats.tiff import file as tiff
from slabwise._formats.zarr import node as zarr
from slabwise._formats.zarr.metadata import MARKS, V2_CONSOLIDATED
from slabwise._stores import archive
from slabwise._stores.local import release_if_in_the_way
from slabwise._stores.snapshot import Damage, Snapshot, as_sentence
from slabwise._stores.source import LocalPath, Source
from slabwise._stores.store import PARQUET_SUFFIXES

_ZARR_NAMES = (*MARKS, V2_CONSOLIDATED)  # each stands for its folder, which a file dialog cannot choose
_HDF5_MAGIC = b"\x89HDF"
_OTHER_KINDS = {
    b"CDF": "a netCDF-3 file of an unknown version",
    b"\x0e\x03\x13\x01": "an HDF4 file; convert it with `h4toh5`",
    b"MATLAB 5": "a MATLAB file older than 7.3; save it with '-v7.3'",
    b"\x1f\x8b": "gzip-compressed; unpack it first",
    b"\x80": "a pickle, which slabwise never loads",
    b"version https://git-lfs": "a Git LFS pointer; fetch the data with `git lfs pull`",
}


def open_root(source: Source) -> Node:
    try:
        root = source.root() if isinstance(source, Synthetic) else _detect(source)
    except Damage as damage:
        raise StorageError(as_sentence(f"{source} {damage}")) from None
    root.source = source
    release_if_in_the_way(root.file)
    return root


def _detect(source: Source) -> Node:
    is_document = source.label.endswith(_ZARR_NAMES) and source.name in _ZARR_NAMES
    if is_document and (folder := source.beside("")) and (root := _as_store(folder)):
        return root
    seems_folder = source.seems_folder()
    if seems_folder and (root := references.open_dict(source) or _as_store(source)):
        return root
    try:
        return _open_file(references.open_bytes(source), source)
    except IsAFolderError:
        pass
    except (NoSuchFileError, NotPermittedError, RefusedContentError):
        if seems_folder is None:
            with suppress(NotPermittedError, TransferError):  # the error from opening it as a file is more useful
                if root := _as_store(source):
                    return root
        raise
    return _open_folder(source)


def _as_store(source: Source) -> Node | None:
    """Zarr, or references in Parquet. The suffix only decides which is tried first."""
    if source.name.lower().endswith(PARQUET_SUFFIXES):
        return references.open_parquet(source) or zarr.open_folder(source)
    return zarr.open_folder(source) or references.open_parquet(source)


def _open_folder(source: Source) -> Node:
    if root := _as_store(source):
        return root
    for model in map(source.store().local_path, safetensors.IN_A_FOLDER):
        if model and os.path.isfile(model):
            return open_root(LocalPath(model))
    raise IsAFolderError(f"{source} is a folder, but not a Zarr store: it has no zarr.json, .zarray or .zgroup.")


def _open_file(file: Snapshot, source: Source) -> Node:
    if file.size == 0:
        raise RefusedContentError(f"{file.path} is empty. Was it written or copied in full?")
    start = file.read(0, min(file.size, 32))
    if start.startswith(npy.MAGIC):
        return npy.open_npy(file)
    if start.startswith(archive.MAGICS):
        members = archive.Archive(file)
        return zarr.open_archive(file, members) or npz.open_npz(file, members)
    if start.startswith(netcdf3.MAGICS):
        return netcdf3.open_netcdf3(file)
    if start.startswith(tiff.MAGICS):
        return tiff.open_tiff(file)
    if safetensors.is_safetensors(start):
        return safetensors.open_safetensors(file)
    fault = None
    try:
        if not start.startswith(_HDF5_MAGIC) and (root := references.open_json(file, source)):
            return root
    except Damage as damage:  # the user block of an HDF5 file may start like JSON
        fault = str(damage)
    if hdf5 := Hdf5File.open(file, source):
        return Hdf5Node.root(hdf5)
    if mrc.is_mrc(file):
        return mrc.open_mrc(file)
    is_json = start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    if is_json and (model := safetensors.open_index(file, source)):
        return model
    if fault:
        raise RefusedContentError(as_sentence(f"{file.path} {fault}"))
    guess = next((f" It seems to be {kind}." for magic, kind in _OTHER_KINDS.items() if start.startswith(magic)), "")
    raise RefusedContentError(
        f"{file.path} is not an HDF5, .npy, .npz, Zarr, netCDF-3, TIFF, MRC or safetensors file, or a reference set."
        + (guess or " If it has no header, open it with slabwise.raw().")
    )

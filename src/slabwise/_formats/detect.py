"""Telling formats apart by content."""

from __future__ import annotations

import codecs
import os
from contextlib import suppress

from slabwise import _system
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
from slabwise._formats.raw import Raw, open_raw
from slabwise._formats.tiff import file as tiff
from slabwise._formats.zarr import node as zarr
from slabwise._formats.zarr.metadata import MARKS, V2_CONSOLIDATED
from slabwise._stores import archive
from slabwise._stores.local import LocalFile
from slabwise._stores.opening import open_snapshot
from slabwise._stores.remote.url import Url
from slabwise._stores.snapshot import Damage, Snapshot, as_sentence
from slabwise._stores.store import FILE_SUFFIXES, FOLDER_SUFFIX, OTHER_SUFFIXES

_ZARR_NAMES = (*MARKS, V2_CONSOLIDATED)  # each stands for its folder, which a file dialog cannot choose
_OTHER_KINDS = {
    b"CDF": "a netCDF-3 file of an unknown version",
    b"\x0e\x03\x13\x01": "an HDF4 file; convert it with `h4toh5`",
    b"MATLAB 5": "a MATLAB file older than 7.3; save it with '-v7.3'",
    b"\x1f\x8b": "gzip-compressed; unpack it first",
    b"\x80": "a pickle, which slabwise never loads",
    b"version https://git-lfs": "a Git LFS pointer; fetch the data with `git lfs pull`",
}


def open_root(path: str) -> Node:
    root = _open(path)
    if _system.OPEN_FILES_ARE_IN_THE_WAY and isinstance(root.file, LocalFile):
        root.file.release()
    return root


def _open(path: str) -> Node:
    try:
        if isinstance(path, Raw):
            return open_raw(path)
        if path.endswith(_ZARR_NAMES) and (name := os.path.basename(path)) in _ZARR_NAMES:
            folder = path.beside("") if isinstance(path, Url) else path.removesuffix(name)
            if root := zarr.open_folder(folder):
                return root
        return _open_url(path) if isinstance(path, Url) else _open_path(path)
    except Damage as damage:
        raise StorageError(as_sentence(f"{path} {damage}")) from None


def _open_path(path: str) -> Node:
    try:
        return _open_file(open_snapshot(path))
    except IsAFolderError:
        if root := zarr.open_folder(path):
            return root
    if model := next(filter(os.path.isfile, (os.path.join(path, name) for name in safetensors.IN_A_FOLDER)), None):
        return open_root(model)
    raise IsAFolderError(f"{path} is a folder, but not a Zarr store: it has no zarr.json, .zarray or .zgroup.")


def _open_url(url: Url) -> Node:
    """Nothing tells a folder from a file there, so the name only decides which is tried first."""
    location = url.location.lower()
    is_file = location.endswith((*FILE_SUFFIXES, *OTHER_SUFFIXES, ".zip"))
    is_folder = not is_file and (location[-1:] in "/" or f"{FOLDER_SUFFIX}/" in f"{location}/")
    if is_folder and (root := zarr.open_folder(url)):
        return root
    try:
        return _open_file(open_snapshot(url))
    except (NoSuchFileError, NotPermittedError, RefusedContentError):
        if not (is_file or is_folder):
            with suppress(NotPermittedError, TransferError):  # the first error says more
                if root := zarr.open_folder(url):
                    return root
        raise


def _open_file(file: Snapshot) -> Node:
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
    if hdf5 := Hdf5File.open(file):
        return Hdf5Node.root(hdf5)
    if mrc.is_mrc(file):
        return mrc.open_mrc(file)
    if start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{") and (model := safetensors.open_index(file)):
        return model
    guess = next((f" It seems to be {kind}." for magic, kind in _OTHER_KINDS.items() if start.startswith(magic)), "")
    raise RefusedContentError(
        f"{file.path} is not an HDF5, .npy, .npz, Zarr, netCDF-3, TIFF, MRC or safetensors file."
        + (guess or " If it has no header, open it with slabwise.raw().")
    )

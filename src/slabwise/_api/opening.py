"""`open`, `dataset` and `raw`."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from slabwise._api import writing
from slabwise._api.dataset import Dataset
from slabwise._api.file import File, as_file
from slabwise._api.from_h5py import place_of
from slabwise._api.group import Group
from slabwise._api.sparse import as_array, only_array_or_matrix
from slabwise._base.casting import as_dtype
from slabwise._base.config import whole_number
from slabwise._base.errors import BadTypeError, BadValueError, Error, NoSuchFileError, RefusedContentError
from slabwise._base.foreign import is_instance
from slabwise._base.shapes import MOST_AXES
from slabwise._conventions.main_array import first_arrays, listed
from slabwise._formats.detect import open_root
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import absolute_name
from slabwise._formats.npz import is_numpy_output
from slabwise._formats.raw import RawFile
from slabwise._formats.safetensors import is_safetensors_output
from slabwise._formats.zarr.hierarchy import is_zarr_output
from slabwise._handles.handle import Handle
from slabwise._handles.tracker import ArrayTracker
from slabwise._stores.opening import SourceLike, StorageOptions, resolve
from slabwise._stores.source import Source

_FOREIGN_SUFFIXES = (
    *(".tif", ".tiff", ".mrc", ".mrcs", ".zip", ".csv", ".tsv", ".txt", ".json", ".png", ".jpg"),
    *(".jpeg", ".parquet", ".fits", ".nii", ".grib"),
)


def open(source: SourceLike, mode: str = "r", *, storage_options: StorageOptions = None) -> File:
    """Open a file for reading, or an HDF5 file or a Zarr store for writing.

    The format is recognised from the contents of the file, whatever its suffix.

    Args:
        source: A path, a URL, a binary file object that can seek, a store object of zarr-python, or a mapping of names
            to bytes. Only a path, or the `s3`, `gs` or `az` URL of a Zarr store, can be opened for writing.
        mode: `"r"` reads. `"a"` changes a file, and creates it if it is missing. `"w"` replaces a file. `"x"` creates a
            file that must not exist yet.
        storage_options: The credentials and settings for a URL, or for the sources of a reference set.

    Raises:
        FileNotFoundError: There is no such file.
        FileExistsError: The mode is `"x"`, and the file exists.
        PermissionError: You may not open the file in this mode, or the mode writes and it is no such path or URL.
        OSError: The file is damaged, has an unknown format, or is locked by another writer.
        ValueError: The mode is unknown, or it writes and the file is .npy, .npz or safetensors. Use `save` for those.
    """
    if mode not in ("r", "a", "w", "x"):
        raise BadValueError(
            f"The mode is 'r', 'a', 'w' or 'x', not {mode!r}. To open one array, use slabwise.dataset()."
        )
    found = resolve(source, storage_options)
    if mode == "r":
        return as_file(_for_reading(found))
    writing.wait_for_background(found)
    return as_file(for_writing(found, mode))


def _for_reading(source: Source) -> Handle:
    try:
        return Handle(source)
    except NoSuchFileError as error:
        if "*" in (source.local_path or ""):
            error.args = (f"{error} For a pattern, use slabwise.concat(slabwise.files(folder, pattern)).",)
        raise


def for_writing(source: Source, mode: str) -> Handle:
    if is_zarr_output(source):
        return writing.zarr_handle.ZarrHandle(source, mode)
    if is_numpy_output(path := source.path_for_writing()) or is_safetensors_output(path):
        raise RefusedContentError(
            f"{path} is not an HDF5 file by its name, so it is written whole. Use slabwise.save()."
        )
    if path.lower().endswith(_FOREIGN_SUFFIXES) and not _is_hdf5(source):
        raise BadValueError(
            f"{path} would be written as HDF5, which its suffix belies. End the name in .h5, .nc, .zarr, .npy or .npz."
            + " For a reference set, use slabwise.save() with virtual=True." * path.lower().endswith(".json")
        )
    return writing.hdf5_handle.Hdf5Handle(path, mode)


def _is_hdf5(source: Source) -> bool:
    with suppress(Error):
        return isinstance(open_root(source), Hdf5Node)
    return False


def dataset(source: SourceLike, name: str | None = None, *, storage_options: StorageOptions = None) -> Dataset:
    """Open one array of a file for reading. The Dataset keeps the file open, so there is nothing to close.

    A group that holds a sparse matrix counts as an array. So does one of anndata's categorical columns, which gives its
    codes, and has the attribute `categories`.

    Args:
        source: Anything that `open` takes, or a Dataset or Group of h5py's in a file that is open for reading.
        name: The path of the array inside the file. You can leave it out if the file holds only one array and
            its coordinates.
        storage_options: The credentials and settings for a URL.

    Raises:
        FileNotFoundError: There is no such file.
        OSError: The file is damaged, has an unknown format, or cannot be read.
        KeyError: The file has nothing under this name.
        TypeError: The name is that of any other group.
        ValueError: No name was given, and the file holds several arrays or none.
    """
    if is_instance(source, "h5py", "HLObject"):
        file, own = place_of(source)
        name = own if name is None else absolute_name(own, name)
    else:
        file = open(source, storage_options=storage_options)
    if name is None:
        name = file._place.ask(lambda root: only_array_or_matrix(root.node))
    found = as_array(file[name])
    if isinstance(found, Dataset):
        return found
    if not isinstance(found, Group):
        raise BadTypeError(f"{file.source}: {found.name} is a datatype, not an array.")
    inside = found._place.ask(lambda group: first_arrays(group.node, found.name.rstrip("/")))
    offer = f" Its arrays: {listed(inside)}." if inside else ""
    raise BadTypeError(f"{file.source}: {found.name} is a group, not an array.{offer}")


def raw(
    source: SourceLike,
    dtype: DTypeLike,
    shape: int | Iterable[int] | None = None,
    offset: int = 0,
    *,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Open a file that holds bare elements in C order, with no header that slabwise knows.

    Args:
        source: A path, a URL, or a binary file object that can seek.
        dtype: The type of the elements, with their byte order if it is not this machine's, as in `">u2"`.
        shape: The shape of the array. One length may be -1, and is then worked out from the size of the file. By
            default the array has a single axis.
        offset: The number of bytes to skip at the start of the file.
        storage_options: The credentials and settings for a URL.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: The file is too short for the shape, or a length has to be worked out and the bytes do not divide
            evenly. A remainder usually means that the dtype or the offset is wrong.
        TypeError: The elements of `dtype` have no fixed size.
    """
    kind = as_dtype(dtype)
    if kind.hasobject or not kind.itemsize:
        raise BadTypeError(f"A raw file cannot hold {kind}, whose elements have no fixed size.")
    given = (-1,) if shape is None else shape if np.iterable(shape) else (shape,)
    sides = tuple(whole_number(side, "Each size in a shape", least=-1) for side in given) + kind.shape
    if sides.count(-1) > 1 or len(sides) > MOST_AXES:
        raise BadValueError(f"A shape has at most one -1 and {MOST_AXES} axes, so it cannot be {sides}.")
    file = RawFile(resolve(source, storage_options), kind.base, sides, whole_number(offset, "offset", least=0))
    return Dataset(ArrayTracker.open(Handle(file), "/data"))

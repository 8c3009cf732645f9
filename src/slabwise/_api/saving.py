"""`save` and `load`: a file as a dict of dicts."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, cast

from numpy.typing import DTypeLike

from slabwise._api import writing
from slabwise._api.file import as_file
from slabwise._api.group import checked_path
from slabwise._api.opening import for_writing, open
from slabwise._base.casting import as_dtype
from slabwise._base.errors import BadValueError
from slabwise._base.shapes import Shape
from slabwise._conventions.loading import Loading, NewTensor
from slabwise._formats.npz import is_numpy_output
from slabwise._formats.references.opening import is_set_output
from slabwise._formats.safetensors import is_safetensors_output
from slabwise._formats.zarr.hierarchy import is_zarr_output
from slabwise._stores.opening import SourceLike, StorageOptions, resolve
from slabwise._stores.remote.url import has_scheme
from slabwise._stores.source import Source

if TYPE_CHECKING:
    from slabwise._write.hdf5.hdf5_handle import Hdf5Handle
    from slabwise._write.values.storage import StorageRequest

_FILE_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nxs", ".nc", ".npz", ".npy", ".zarr", ".safetensors")


def save(
    file: SourceLike,
    name: str,
    value: Any,
    *,
    overwrite: bool | Literal["all"] = False,
    chunks: Shape | bool | None = None,
    compression: str | tuple[str, int] | None = None,
    attrs: Mapping[str, Any] | None = None,
    dtype: DTypeLike | None = None,
    dims: Sequence[str | None] | None = None,
    exact: bool = False,
    virtual: bool = False,
    shards: Shape | None = None,
    pyramid: bool | Literal["mean", "nearest"] = False,
    background: bool = False,
    skip_unsupported: bool = False,
    storage_options: StorageOptions = None,
) -> Any:
    """Store a value in a file, and create the file if it does not exist. A save that fails changes nothing.

    Args:
        file: The path of the file. It is written as HDF5, unless its name ends in .zarr, .npy, .npz or
            .safetensors. A Zarr store or a reference set may also be an `s3`, `gs` or `az` URL.
        name: The path inside the file. Missing groups on it are created.
        value: An array, a tensor, a number, text, a Dask, pandas or xarray object, a Group, a Dataset, a View, or
            dicts and lists of those. A dict becomes a group, and is merged into a group that exists.
        overwrite: True replaces the arrays that the value names and keeps the others. A bare array keeps the
            attributes of the one that it replaces. `"all"` replaces whatever has the name, even a whole group.
        chunks: The shape of a chunk, or True to have one chosen. In HDF5, an array is not chunked unless you pass
            `chunks` or `compression`.
        compression: `"gzip"`, `"zstd"`, `"lz4"` or `"bitshuffle-lz4"`. To choose a level, pass a pair such as `("gzip",
            9)`. gzip has the levels 0 to 9, and zstd has 1 to 22.
        attrs: Attributes to store with the value.
        dtype: The type to convert the values to, by the rules of `View.read`.
        dims: A name or None for each axis. The names are stored as netCDF-4 dimensions.
        exact: Record Python's types, so that numbers and lists load as themselves and not as NumPy's types.
        virtual: Store where the values of a Dataset or View lie, and not the values. A name that ends in .json gives a
            kerchunk reference set, which also takes Groups, dicts and remote sources. Any other gives an HDF5 virtual
            dataset.
        shards: For Zarr, the shape of the box of chunks that one file holds. Each side is a multiple of the chunk's.
        pyramid: Store one array as an OME-Zarr image, with smaller copies of it. Their elements are the `"mean"` of
            neighbours, or for labels the `"nearest"` one. True takes the mean, unless the array is known to hold codes.
        background: Copy the values into memory and return, while a thread stores them. Saves to one file keep their
            order, and the program waits for them before it ends.
        skip_unsupported: Leave out, with a warning, what the new file cannot hold of a Group, a Dataset or a View.
        storage_options: The credentials and settings for a URL.

    Returns:
        With `background`, a `concurrent.futures.Future` whose `result()` waits for the save and raises its error.
        Otherwise None.

    Raises:
        ValueError: The name is taken, a value does not fit `dtype`, or a keyword does not suit the value or the format.
            Or the save would leave something out, or change the coordinates of an array that stays.
        TypeError: The value, or a part of it, has a type that cannot be stored.
        OSError: The file cannot be written, has another format, or is locked by another writer. Or an earlier save to
            it failed in the background, and nobody has asked for its result.
        MemoryError: With `background`, the copy does not fit in memory.
    """
    _check_order(file, name)
    requested = writing.storage.StorageRequest(chunks, compression, shards=shards)
    wanted = None if dtype is None else as_dtype(dtype)
    source = resolve(file, storage_options)
    description: dict[str, Any] = {"attrs": attrs, "dtype": wanted, "dims": dims, "exact": exact}
    options: dict[str, Any] = {"overwrite": overwrite, "virtual": virtual, "pyramid": pyramid}
    with writing.omissions.allowed(skip_unsupported):
        if not background:
            writing.wait_for_background(source)
            return store(source, name, value, requested, **options, **description)
        if virtual:
            raise BadValueError(f"{source}: virtual=True stores no values, so it takes no background=True.")
        writing.storage.checked_overwrite(overwrite)
        writing.storage.parse_compression(compression, source.label)
        later = partial(store, source, name, requested=copy.deepcopy(requested), **options)
        return writing.background.start(source, checked_path(source.label, "/", name), value, later, **description)


def store(
    source: Source,
    name: str,
    value: Any,
    requested: StorageRequest,
    *,
    virtual: bool = False,
    pyramid: bool | str = False,
    **options: Any,
) -> None:
    """Write a value in the format that the file has, or that its name asks for."""
    place, is_zarr = checked_path(source.label, "/", name), is_zarr_output(source)
    if virtual and (is_zarr or is_numpy_output(source.label) or is_safetensors_output(source.label)):
        raise BadValueError(f"{source}: only an HDF5 file or a .json reference set can point to other files.")
    if pyramid and not is_zarr:
        raise BadValueError(f"{source}: a pyramid is written as OME-Zarr. Give a name that ends in .zarr.")
    if virtual and is_set_output(source):
        writing.reference_sets.save(source, place, value, requested, **options)
    elif pyramid:
        writing.pyramid.save_pyramid(source, place, value, requested, pyramid, **options)
    elif is_zarr:
        writing.saving.save(source, place, value, requested, **options)
    elif requested.shards is not None:
        raise BadValueError(f"{source}: only Zarr has shards. Give a name that ends in .zarr.")
    elif is_numpy_output(path := source.path_for_writing()):
        writing.numpy_files.save(path, place, value, requested, **options)
    elif is_safetensors_output(path):
        writing.safetensors.save(path, place, value, requested, **options)
    else:
        with as_file(for_writing(resolve(path), "a")) as opened:
            if options.get("overwrite") == "all" and not virtual:
                cast("Hdf5Handle", opened._handle).writer.start_anew_if_only(place)
            opened._write(name, value, requested, virtual=virtual, **options)


def load(file: SourceLike, name: str = "/", *, storage_options: StorageOptions = None) -> Any:
    """Read an array, or a whole group as nested dicts, into memory.

    Text comes back as `str`, and a link that leads nowhere as None. An HDF5 reference is replaced by the value that it
    points to, by None if it is null, and by a path if it points back to an object that is being loaded.

    In a MATLAB 7.3 file, cells become object arrays, characters become `str`, and empty arrays get their shapes. The
    axes stay in their stored order, which is the reverse of MATLAB's.

    Args:
        file: A path, a URL, a binary file object that can seek, or a Zarr store object.
        name: The path inside the file. By default the whole file is read.
        storage_options: The credentials and settings for a URL.

    Raises:
        FileNotFoundError: There is no such file.
        OSError: The file is damaged, has an unknown format, or cannot be read.
        KeyError: The file has nothing under this name.
        ValueError: A group links to a group above it, so that the result would have no end.
    """
    return load_with(lambda array: array, file, name, storage_options)


def load_with(
    as_tensor: Callable[[Any], Any],
    file: SourceLike,
    name: str,
    storage_options: StorageOptions,
    new_tensor: NewTensor | None = None,
) -> Any:
    _check_order(file, name)
    with open(file, storage_options=storage_options) as opened:
        top = opened[name or "/"]
        return top._place.ask(lambda found: Loading(found.node, as_tensor, new_tensor).load(top.name), is_quick=False)


def _check_order(file: SourceLike, name: object) -> None:
    path = resolve(file).local_path
    if path is None or path.lower().endswith(_FILE_SUFFIXES) or os.path.isfile(path):
        return
    is_url = isinstance(name, str) and has_scheme(name)
    if is_url or isinstance(name, os.PathLike) or (isinstance(name, str) and name.lower().endswith(_FILE_SUFFIXES)):
        shown = "the URL" if is_url else repr(str(name))
        raise BadValueError(
            f"{os.path.basename(path)!r} and {shown} seem to be swapped. The file comes first, then the name in it."
        )

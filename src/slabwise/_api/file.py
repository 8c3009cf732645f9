from __future__ import annotations

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Self

from slabwise._api.dataset import Dataset
from slabwise._api.group import Group
from slabwise._api.handle import Handle, WritingHandle
from slabwise._api.tracker import Tracker
from slabwise._base.errors import (
    BadTypeError,
    BadValueError,
    Error,
    NoSuchFileError,
    NoSuchNameError,
    RefusedContentError,
)
from slabwise._conventions.nodes import companions
from slabwise._formats import npy
from slabwise._formats.detect import open_root
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.hdf5.scales import is_only_a_dimension
from slabwise._formats.hdf5.virtual import TABLES
from slabwise._formats.node import Node, walk
from slabwise._formats.zarr.hierarchy import is_zarr_output
from slabwise._stores import archive
from slabwise._stores.opening import Source, StorageOptions, for_writing, resolve

_NAMES_SHOWN = 8
_FOREIGN_SUFFIXES = (
    *(".tif", ".tiff", ".mrc", ".mrcs", ".safetensors", ".zip", ".csv", ".tsv", ".txt", ".json", ".png", ".jpg"),
    *(".jpeg", ".parquet", ".fits", ".nii", ".grib"),
)


class File(Group):
    """An open file, as `slabwise.open` returns it. It is the root Group of that file.

    Use it in a `with` statement. Leaving the block commits any changes and closes the file, while an exception undoes
    the changes since the last commit. Groups, Datasets and Views that you took from the file close with it.
    """

    def __init__(self, place: Tracker, *others: object, **options: object) -> None:
        if not isinstance(place, Tracker):
            raise BadTypeError("slabwise.File is not called as h5py.File is. Use `slabwise.open(path, mode)`.")
        super().__init__(place)

    def commit(self) -> None:
        """Make the changes so far permanent, so that they survive a crash and other readers see them.

        Raises:
            PermissionError: The file is open for reading.
            OSError: The changes could not be stored, for example because the disk is full. The file keeps its last
                commit.
        """
        self._handle.for_writing().commit()

    def close(self) -> None:
        """Commit any changes, and close the file. Closing it again does nothing.

        Raises:
            OSError: The commit failed. The file is closed all the same, and keeps its last commit.
        """
        try:
            if self._handle.writer and not self._handle.writer.ended:
                self.commit()
        finally:
            self._handle.close()

    def __enter__(self) -> Self:
        if writer := self._handle.writer:
            writer.is_in_block = True
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """An exception undoes everything since the last commit."""
        if error is None:
            self.close()
        else:
            self._handle.close()

    def __repr__(self) -> str:
        return f"<slabwise.File {self.source}{', closed' if self._handle.closed else ''}>"


def open(source: Source, mode: str = "r", *, storage_options: StorageOptions = None) -> File:
    """Open a file for reading, or an HDF5 file for writing.

    The format is recognised from the contents of the file, whatever its suffix.

    Args:
        source: A path, a URL, or a binary file object that can seek. Only a path can be opened for writing.
        mode: `"r"` reads. `"a"` changes a file, and creates it if it is missing. `"w"` replaces a file. `"x"` creates a
            file that must not exist yet.
        storage_options: The credentials and settings for a URL.

    Raises:
        FileNotFoundError: There is no such file.
        FileExistsError: The mode is `"x"`, and the file exists.
        PermissionError: You may not open the file in this mode, or it is a URL or a file object and the mode writes.
        OSError: The file is damaged, has an unknown format, or is locked by another writer.
        ValueError: The mode is unknown, or it writes and the file is Zarr, .npy or .npz. Use `save` for those.
    """
    if mode not in ("r", "a", "w", "x"):
        raise BadValueError(
            f"The mode is 'r', 'a', 'w' or 'x', not {mode!r}. To open one array, use slabwise.dataset()."
        )
    if mode == "r":
        handle = _for_reading(resolve(source, storage_options))
    elif is_zarr_output(path := resolve(source)):
        raise BadValueError(f"{path}: Zarr is written whole, by slabwise.save().")
    elif is_numpy_output(for_writing(path)):
        raise RefusedContentError(
            f"{path} is not an HDF5 file by its name, so it is written whole. Use slabwise.save()."
        )
    elif path.lower().endswith(_FOREIGN_SUFFIXES) and not _is_hdf5(path):
        raise BadValueError(
            f"{path} would be written as HDF5, which its suffix belies. End the name in .h5, .nc, .zarr, .npy or .npz."
        )
    else:
        handle = WritingHandle(path, mode)
    return File(Tracker(handle, "/", handle.opened()))


def _for_reading(path: str) -> Handle:
    try:
        return Handle(path)
    except NoSuchFileError as error:
        if type(path) is str and "*" in path:
            error.args = (f"{error} For a pattern, use slabwise.concat(slabwise.files(folder, pattern)).",)
        raise


def _is_hdf5(path: str) -> bool:
    with suppress(Error):
        return isinstance(open_root(path), Hdf5Node)
    return False


def is_numpy_output(path: str) -> bool:
    """A file of another kind that has such a name stays what it is."""
    if not path.lower().endswith((".npy", ".npz")):
        return False
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path):
            with Path(path).open("rb") as file:
                return file.read(8).startswith((npy.MAGIC, *archive.MAGICS))
    return True


def dataset(source: Source, name: str | None = None, *, storage_options: StorageOptions = None) -> Dataset:
    """Open one array of a file for reading. The Dataset keeps the file open, so there is nothing to close.

    Args:
        source: A path, a URL, or a binary file object that can seek.
        name: The path of the array inside the file. You can leave it out if the file holds only one array and
            its coordinates.
        storage_options: The credentials and settings for a URL.

    Raises:
        FileNotFoundError: There is no such file.
        OSError: The file is damaged, has an unknown format, or cannot be read.
        KeyError: The file has nothing under this name.
        TypeError: The name is that of a group.
        ValueError: No name was given, and the file holds several arrays or none.
    """
    file = open(source, storage_options=storage_options)
    if name is None:
        name = file._place.ask(lambda root: _only_array(root.node))
    found = file[name]
    if isinstance(found, Dataset):
        return found
    if not isinstance(found, Group):
        raise BadTypeError(f"{file.source}: {found.name} is a datatype, not an array.")
    inside = found._place.ask(lambda group: _first_arrays(group.node, found.name.rstrip("/")))
    offer = f" Its arrays: {_listed(inside)}." if inside else ""
    raise BadTypeError(f"{file.source}: {found.name} is a group, not an array.{offer}")


def _first_arrays(group: Node, path: str = "") -> list[str]:
    """A path for each of the first few arrays below a group."""
    found: dict[tuple[int, ...], str] = {}
    for link_path, parent, name in walk(group, path):
        if link_path.startswith(TABLES + "/"):
            continue
        try:
            node = parent.find(name)
        except NoSuchNameError:  # a link that leads nowhere
            continue
        if node.kind == "dataset":
            found.setdefault(node.identity, link_path)
        if len(found) > _NAMES_SHOWN:
            break
    return list(found.values())


def _listed(paths: list[str]) -> str:
    shown = ", ".join(repr(path.removeprefix("/")) for path in islice(paths, _NAMES_SHOWN))
    return shown + (" and more" if len(paths) > _NAMES_SHOWN else "")


def _without_coordinates(root: Node, paths: list[str]) -> list[str]:
    with suppress(Error):
        nodes = {path: root.find(path) for path in paths}
        others = {
            at for path, node in nodes.items() for at, _ in companions(root, path, node, node.dims()) if at != path
        }
        return [path for path, node in nodes.items() if path not in others and not is_only_a_dimension(node)]
    return paths


def _only_array(root: Node) -> str:
    paths = [root.main_array] if root.main_array else _first_arrays(root)
    if 1 < len(paths) <= _NAMES_SHOWN and len(own := _without_coordinates(root, paths)) == 1:
        return own[0]
    if not paths:
        raise BadValueError(f"{root.file.path} holds no array.")
    if len(paths) > 1:
        raise BadValueError(f"{root.file.path} holds several arrays. Name one of them: {_listed(paths)}.")
    return paths[0]

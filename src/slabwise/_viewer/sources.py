"""What a viewer shows, as one tree: a file, a folder with the files in it, or a single array."""

from __future__ import annotations

import contextlib
import os
import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from slabwise import _system
from slabwise._api.dataset import Dataset
from slabwise._api.file import File
from slabwise._api.group import Group
from slabwise._api.opening import dataset, open
from slabwise._api.patterns import open_file_or_pattern
from slabwise._api.view import View
from slabwise._base.errors import BadTypeError, IsAFolderError, NoSuchNameError, NotPermittedError, from_os_error
from slabwise._joins.patterns import Pattern
from slabwise._stores.opening import StorageOptions, resolve
from slabwise._stores.python_store import is_store
from slabwise._stores.recent import Recent
from slabwise._viewer.variables import Values, Variable

ARRAYS = (Dataset, View, np.ndarray)
_OPEN_FILES = 16


class Place(NamedTuple):
    """Where a path of the tree leads."""

    member: Any  # a member of a file, an array, or the names in a folder
    file_path: str = ""  # the part of the path that leads to the member's file


class Listing(NamedTuple):
    """A folder of the tree that is in no file."""

    kinds: dict[str, str]  # by name
    identity: str = ""  # the same for every path that links lead here by


class ViewerSource(ABC):
    title: str
    first_path = "/"

    @abstractmethod
    def find(self, path: str) -> Place: ...

    def close(self) -> None:  # noqa: B027
        """Close what this opened itself."""

    def variable(self, path: str) -> Variable:
        member = self.find(path).member
        if not isinstance(member, ARRAYS):
            raise BadTypeError(f"{path} is not an array.")
        return Variable(path, member)

    def permitted(self, file_path: str, paths: list[str]) -> list[str]:
        """Those of a file's paths that may be shown."""
        return paths

    def latest(self, path: str) -> Variable:
        """With the shape that a growing array has now."""
        variable = self.variable(path)
        if isinstance(variable.array, Dataset):
            variable.array.refresh()
        return variable

    def opening(self, path: str) -> str | None:
        """The Python expression for this array, if it is in a file."""
        data = self.variable(path).array
        return _opening(data) if isinstance(data, Dataset) else None


class OneFile(ViewerSource):
    def __init__(self, group: Group, first_path: str | None = None, *, is_own: bool = False) -> None:
        self._group, self._is_own = group, is_own
        self.title, self.first_path = group.source, first_path or group.name

    def find(self, path: str) -> Place:
        return Place(self._group[path if path.startswith("/") else f"/{path}"])

    def latest(self, path: str) -> Variable:
        before, variable = self.variable(path), super().latest(path)
        if isinstance(variable.array, Dataset) and variable.array.shape != before.array.shape:
            self._group = variable.array.parent["/"]  # a pattern has taken in its new files
        return variable

    def close(self) -> None:
        if self._is_own and isinstance(self._group, File):
            self._group.close()


class OneArray(ViewerSource):
    def __init__(self, array: Dataset | Values, name: str) -> None:
        self._array, self.title, self.first_path = array, name, f"/{name}"

    def find(self, path: str) -> Place:
        if path not in ("/", self.first_path):
            raise NoSuchNameError(f"This viewer shows only {self.first_path}, not {path}.")
        return Place(Listing({self.title: "dataset"}) if path == "/" else self._array)

    def opening(self, path: str) -> None:
        return None


class OneFolder(ViewerSource):
    def __init__(self, folder: str) -> None:
        self._root, self.title = Path(folder).resolve(), os.path.normpath(folder)
        self._files: Recent[File] = Recent(_OPEN_FILES)

    def find(self, path: str) -> Place:
        names, place = [name for name in path.split("/") if name], self._root
        for depth, name in enumerate(names, 1):
            place = self._below(place, name, path)
            if not os.path.isdir(place) and not os.path.isfile(place):  # reading a pipe would never end
                raise NoSuchNameError(f"{place.parent} has no file or folder {name!r}.")
            if file := self._open(place):
                for inner in names[depth:] if place.is_dir() else ():  # its members are folders, and may be links
                    place = self._below(place, inner, path)
                member = file["/" + "/".join(names[depth:])]
                if not self._holds(member._place.ask(lambda found: found.node.file.path)):
                    raise NotPermittedError(
                        f"{path} links to a file outside the folder. To follow the link, view {name} by itself."
                    )
                return Place(member, "/" + "/".join(names[:depth]))
        return Place(self._listing(place))

    def _holds(self, path: str | Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self._root)

    def permitted(self, file_path: str, paths: list[str]) -> list[str]:
        place = self._root / file_path.lstrip("/")
        return [path for path in paths if self._holds(f"{place}{path}")] if place.is_dir() else paths

    def _below(self, folder: Path, name: str, path: str) -> Path:
        if name == ".." or not _system.is_file_name(name) or not self._holds(folder / name):
            raise NotPermittedError(f"{path!r} leads outside the folder that is being viewed.")
        return folder / name

    def _open(self, place: Path) -> File | None:
        file = self._files.get(place) or (_as_file(str(place)) if place.is_dir() else open(place))
        return file and self._files.put(place, file)

    def _listing(self, folder: Path) -> Listing:
        try:
            with os.scandir(folder) as entries:
                shown = [each for each in entries if not each.name.startswith(".")]
        except OSError as error:
            raise from_os_error(error, f"Cannot list {folder}") from None
        return Listing(
            {each.name: "folder" if os.path.isdir(each) else "file" for each in shown}, os.path.realpath(folder)
        )

    def close(self) -> None:
        for file in self._files.clear():
            file.close()


def _opening(data: Dataset) -> str:
    source, name = str(data.source), data.name
    if not isinstance(pattern := data._handle.source, Pattern):
        return f"sw.dataset({source!r}, {name!r})"
    first = dataset(pattern.files[0], name)
    if first.shape == data.shape:
        return f"sw.dataset({str(first.source)!r}, {name!r})"
    folder = os.path.dirname(re.split(r"[*?[]", source)[0])
    parts = f"sw.files({folder!r}, {source[len(folder) :].lstrip('/' + os.sep)!r}, member={name!r}, order='natural')"
    if first.ndim < data.ndim:
        return f"sw.stack({parts})"
    return f"sw.concat({parts}, axis={np.flatnonzero(np.subtract(first.shape, data.shape))[0]})"


def _as_file(folder: str) -> File | None:
    """Some formats store one file's tree as a folder."""
    with contextlib.suppress(IsAFolderError):
        return open(folder)
    return None


def source_for(thing: Any, name: str | None = None, storage_options: StorageOptions = None) -> ViewerSource:
    if name is not None and not isinstance(name, str):
        raise BadTypeError(f"A name must be a string, not {name!r}.")
    if isinstance(thing, Group):
        return OneFile(thing, thing[name].name if name else None)
    if isinstance(thing, Dataset):
        return OneArray(thing, (name or thing.name).rpartition("/")[2] or "data")
    if is_store(thing) and not hasattr(thing, "dims"):  # an xarray Dataset is a mapping too
        root = open(thing, storage_options=storage_options)
        return OneFile(root, root[name].name if name else None, is_own=True)
    if not isinstance(thing, str | bytes | os.PathLike) and not hasattr(thing, "seek"):  # nor a binary file
        return OneArray(thing if isinstance(thing, View) else _in_memory(thing), name or "array")
    path = resolve(thing, storage_options).text
    file = _as_file(path) if os.path.isdir(path) else open_file_or_pattern(path)
    source = OneFile(file, is_own=True) if file else OneFolder(path)
    if name:
        source.first_path = "/" + name.lstrip("/")
        source.find(source.first_path)
    return source


def _in_memory(thing: Any) -> Values:
    if np.ma.is_masked(thing) and thing.dtype.kind in "biufc":
        return np.where(thing.mask, np.nan, thing.data)
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if isinstance(thing, np.ndarray) or np.asarray(thing).dtype != object:
            return np.asarray(thing)
    raise BadTypeError(
        f"The viewer shows a file, a folder, a Group, a Dataset, a View or an array, not this {type(thing).__name__}."
    )

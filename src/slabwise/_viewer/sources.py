"""What a viewer shows, as one tree: a file, a folder with the files in it, or a single array."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from slabwise import _system
from slabwise._api.dataset import Dataset
from slabwise._api.file import File
from slabwise._api.group import Group
from slabwise._api.opening import dataset, open
from slabwise._api.patterns import open_file_or_pattern
from slabwise._api.sparse import SparseDataset, as_array
from slabwise._api.view import View
from slabwise._base.errors import BadTypeError, Error, IsAFolderError, NoSuchNameError, NotPermittedError, from_os_error
from slabwise._base.foreign import is_masked
from slabwise._conventions import multiscales, nexus
from slabwise._formats.node import Node, absolute_name
from slabwise._handles.handle import Handle, OpenNode
from slabwise._handles.tracker import Tracker
from slabwise._joins.patterns import Pattern
from slabwise._stores.opening import StorageOptions, resolve
from slabwise._stores.python_store import is_store
from slabwise._stores.recent import Recent
from slabwise._viewer import first_view
from slabwise._viewer.variables import Variable

T = TypeVar("T")
ARRAYS = (Dataset, View, np.ndarray)
_OPEN_FILES = 16


class Place(NamedTuple):
    """Where a path of the tree leads."""

    member: Any  # a member of a file, an array, or a Listing
    file_path: str = ""  # the part of the path that leads to the member's file


class Listing(NamedTuple):
    """A folder on disk, or the root above a single array."""

    kinds: dict[str, str]  # by name
    identity: str = ""  # the same for all paths that lead here through links


def ask_tree(member: Group | Dataset, question: Callable[[Node], T]) -> T:
    """Call `question` on the member's node. For a pattern, use the first file's, so that nothing is joined."""
    source = member._handle.source
    if isinstance(source, Pattern):
        return question(source.first.find(member.name))
    return member._place.ask(lambda found: question(found.node))


def _as_shown(member: Any) -> Any:
    """Show a group that holds a sparse matrix as one array."""
    if not isinstance(member, Group) or not ask_tree(member, first_view.is_matrix):
        return member
    if isinstance(member._handle.source, Pattern):
        raise BadTypeError(
            f"{member.source}: a pattern does not join sparse matrices such as {member.name}. In Python, view "
            "slabwise.concat() of them."
        )
    return as_array(member)


def coarser_levels(data: Dataset) -> list[multiscales.Level]:
    return data._place.ask(lambda found: multiscales.coarser_levels(found.root, data.name, data.shape))


def auxiliary_signals(data: Dataset) -> list[str]:
    """The paths of the arrays that NeXus says to draw together with this one."""

    def paths(found: OpenNode) -> list[str]:
        group = found.root.find(above := data.parent.name)
        names = nexus.names_in(group.attribute("auxiliary_signals"))
        is_signal = names and absolute_name(above, nexus.signal_of(group) or "") == data.name
        return [absolute_name(above, name) for name in names if is_signal and group.has(name)]

    with contextlib.suppress(Error):
        return [path for path in data._place.ask(paths) if _has_shape_of(data, path)]
    return []


def _has_shape_of(data: Dataset, path: str) -> bool:
    with contextlib.suppress(Error):
        return isinstance(other := _root_of(data._handle)[path], Dataset) and other.shape == data.shape
    return False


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

    def may_show(self, node: Node, path: str) -> bool:
        """Whether the search may look inside the node at this path."""
        return True

    def forget(self) -> None:  # noqa: B027
        """Drop what is cached, so that later requests see changes to the files."""

    def latest(self, path: str) -> Variable:
        """The array with its present shape, in a file that may grow."""
        member = self.variable(path).array
        if isinstance(member, Dataset):
            member.refresh()
        return Variable(path, member)

    def opening(self, path: str) -> str | None:
        """The Python expression for this array, if it is in a file."""
        data = self.variable(path).array
        return _opening(data) if isinstance(data, Dataset) else None


class OneFile(ViewerSource):
    def __init__(self, group: Group, first_path: str | None = None, *, is_own: bool = False) -> None:
        self._group, self._own = _root_of(group._handle), group if is_own and isinstance(group, File) else None
        self.title, self.first_path = group.source, first_path or group.name
        self._is_stale, self._lock = False, threading.Lock()

    def _renewed(self) -> Group:
        """Reopen the file. A pattern is matched again."""
        handle = self._group._handle
        return self._group if handle.writer else _root_of(handle.renewed())

    def find(self, path: str) -> Place:
        with self._lock:
            if self._is_stale:
                self._group, self._is_stale = self._renewed(), False
        return Place(_as_shown(self._group[path if path.startswith("/") else f"/{path}"]))

    def forget(self) -> None:
        self._is_stale = True

    def latest(self, path: str) -> Variable:
        """If a new file cannot be joined yet, this raises, and the earlier files stay on show."""
        variable = OneFile(group := self._renewed()).variable(path)
        self._group = group
        return variable

    def close(self) -> None:
        if self._own is not None:
            self._own.close()


def _root_of(handle: Handle) -> Group:
    return Group(Tracker(handle, "/"))


class OneArray(ViewerSource):
    def __init__(self, array: Dataset | View | NDArray[Any], name: str) -> None:
        self._array, self.title, self.first_path = array, name, f"/{name}"

    def find(self, path: str) -> Place:
        if path not in ("/", self.first_path):
            raise NoSuchNameError(f"This viewer shows only {self.first_path}, not {path}.")
        return Place(Listing({self.title: "dataset"}) if path == "/" else self._array)

    def opening(self, path: str) -> None:
        return None


class OneDataset(OneArray):
    """Besides the Dataset, it serves only its auxiliary signals and coarser levels, below the Dataset's path."""

    def __init__(self, data: Dataset, name: str) -> None:
        super().__init__(data, name)
        self._data, self._is_stale = data, False

    def _refreshed(self) -> Dataset:
        data = type(self._data)(self._data._tracker)  # a copy, so the user's Dataset keeps its shape
        data.refresh()
        self._array = self._data = data
        self._is_stale = False
        return data

    def find(self, path: str) -> Place:
        data, inner = self._refreshed() if self._is_stale else self._data, path.removeprefix(self.first_path)
        is_below = path not in ("/", self.first_path, inner)
        if is_below and inner in (*auxiliary_signals(data), *(level.path for level in coarser_levels(data))):
            return Place(_root_of(data._handle)[inner], self.first_path)
        return super().find(path)._replace(file_path=self.first_path * (path != "/"))

    def forget(self) -> None:
        self._is_stale = True

    def latest(self, path: str) -> Variable:
        self._refreshed()
        return self.variable(path)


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
                return Place(_as_shown(member), "/" + "/".join(names[:depth]))
        return Place(self._listing(place))

    def _holds(self, path: str | Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self._root)

    def may_show(self, node: Node, path: str) -> bool:
        """The members of a store are folders, which may be links too."""
        return self._holds(node.file.path) and self._holds(f"{self._root}{path}")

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
    source, name = str(data.source), data._source.place.name if isinstance(data, SparseDataset) else data.name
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
    """Open a folder as a file, as for Zarr, or return None for an ordinary folder."""
    with contextlib.suppress(IsAFolderError):
        return open(folder)
    return None


def source_for(thing: Any, name: str | None = None, storage_options: StorageOptions = None) -> ViewerSource:
    if name is not None and not isinstance(name, str):
        raise BadTypeError(f"A name must be a string, not {name!r}.")
    if isinstance(thing, Group):
        return OneFile(thing, thing[name].name if name else None)
    if isinstance(thing, Dataset):
        return OneDataset(thing, (name or thing.name).rpartition("/")[2] or "data")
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


def _in_memory(thing: Any) -> NDArray[Any]:
    if is_masked(thing) and thing.dtype.kind in "biufc":
        return np.where(thing.mask, np.nan, thing.data)
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if isinstance(thing, np.ndarray) or np.asarray(thing).dtype != object:
            return np.asarray(thing)
    raise BadTypeError(
        f"The viewer shows a file, a folder, a Group, a Dataset, a View or an array, not this {type(thing).__name__}."
    )

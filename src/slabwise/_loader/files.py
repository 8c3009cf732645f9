from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator

from slabwise._api.handle import Source, absolute_path
from slabwise._errors import BadTypeError, BadValueError, NoMatchError

_SUFFIXES = (".npy", ".npz", ".h5", ".hdf5")


class Files:
    """One sample in each file, from `slabwise.files`. Iterating gives their paths."""

    def __init__(self, paths: list[str], member: str | None) -> None:
        self._paths, self._member = paths, member

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __getitem__(self, index: int) -> str:
        return self._paths[index]

    def __repr__(self) -> str:
        return f"<slabwise files: {len(self):,}, from {self._paths[0]}>"


def files(source: Source | Iterable[Source], pattern: str | None = None, *, member: str | None = None) -> Files:
    """The files in a folder that match a pattern, sorted; or a list of paths, in its order.

    `member` names the array in .npz or HDF5 files that hold several. Without a pattern, every array file matches.
    """
    if not isinstance(source, str | bytes | os.PathLike):
        if not isinstance(source, Iterable):
            raise BadTypeError(f"files() takes a folder or a list of paths, not {source!r}.")
        if pattern is not None:
            raise BadValueError("A pattern goes with a folder, not with a list of files.")
        paths = [absolute_path(path) for path in source]
        if not paths:
            raise NoMatchError("The list of files is empty.")
        return Files(paths, member)
    folder = absolute_path(source)
    if not os.path.isdir(folder):
        raise NoMatchError(f"There is no folder {folder}. files() takes a folder and a pattern, or a list of paths.")
    names = glob.glob(pattern or "*", root_dir=folder, recursive=True)
    paths = [os.path.join(folder, name) for name in sorted(names) if pattern or name.lower().endswith(_SUFFIXES)]
    if pattern and not pattern.lower().endswith(_SUFFIXES):  # it may have matched folders
        paths = [path for path in paths if not os.path.isdir(path)]
    if not paths:
        raise NoMatchError(f"No file in {folder} matches {pattern or ', '.join(_SUFFIXES)!r}.")
    return Files(paths, member)

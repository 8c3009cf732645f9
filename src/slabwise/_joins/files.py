"""Lists of files that each hold one array."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Set
from typing import Literal, overload

from slabwise import _native
from slabwise._base.cached import cached_property
from slabwise._base.errors import BadTypeError, BadValueError, NoMatchError
from slabwise._joins.file_order import doubt_about, natural_key, numeric_key, out_of_order
from slabwise._stores.opening import SourceLike, StorageOptions, resolve
from slabwise._stores.source import LocalPath, RemotePath, Source, SourceText
from slabwise._stores.store import FILE_SUFFIXES, FOLDER_SUFFIX, OTHER_SUFFIXES


class Files:
    """A list of files with one array in each, as `slabwise.files` returns it.

    Its items are their paths. A slice is a plain list, which you can pass to `slabwise.files` with the same `member`.
    """

    def __init__(self, names: list[str], member: str | None, folder: str = "", *, is_by_default: bool = False) -> None:
        """`folder` is a prefix with its slash, stored once to save memory. Without it, the names are paths or URLs."""
        self._names, self._member, self._folder, self._is_by_default = names, member, folder, is_by_default

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> list[str]: ...

    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        return self._folder + self._names[index] if self._folder else self._names[index]

    def _with_member(self, member: str) -> Files:
        return Files(self._names, member, self._folder)

    def _at(self, numbers: Iterable[int]) -> list[str]:
        names, folder = self._names, self._folder
        return [folder + names[number] for number in numbers] if folder else [names[number] for number in numbers]

    def _for_core(self) -> _native.Paths:
        names = self._names
        if not self._folder:  # an empty name leaves the file to Python
            names = [each if type(each) is str and "\0" not in each else "" for each in names]
        return _native.Paths(os.fsencode(self._folder), os.fsencode("\0".join(names) + "\0"))

    def _source(self, number: int) -> Source:
        path = self[number]
        return path.source if isinstance(path, SourceText) else LocalPath(path)

    @cached_property
    def _is_remote(self) -> bool:
        return not self._folder and any(isinstance(path, SourceText) and path.source.is_remote for path in self._names)

    def _check_order(self) -> None:
        """Refuse an ambiguous order. Call it before the files are joined, or paired with other samples."""
        if self._is_by_default and (doubt := doubt_about(self._names, is_listed=not self._folder)):
            raise BadValueError(f"The order of the files is ambiguous: {doubt}")

    def _by_numbers(self) -> Files:
        """The files in natural order. It is for patterns, where the user cannot choose one."""
        names = sorted(self._names, key=natural_key)
        if pair := out_of_order(names, numeric_key):
            raise BadValueError(
                f"The order of the files is ambiguous: {pair[0]} comes before {pair[1]} only if the signs and "
                "points in their names are no part of the numbers. In Python, pass a list in the right order."
            )
        return Files(names, self._member, self._folder)

    def __repr__(self) -> str:
        return f"<slabwise files: {len(self):,}, from {self[0]}>"


def _ending_in(names: list[str], suffixes: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.lower().endswith(suffixes)]


def _better_pattern(folder: Source, pattern: str | None) -> str:
    """A sentence, with a leading space, for a pattern that lacks its star or has its suffix in the wrong case."""
    if not pattern or folder.is_remote:
        return ""
    stem, _, suffix = pattern.strip().rpartition(".")
    tries = dict.fromkeys(f"{stem or '*'}.{each}" for each in (suffix, suffix.lower(), suffix.upper()))
    return next((f" Did you mean {each!r}?" for each in tries if each != pattern and folder.store().names(each)), "")


def files(
    source: SourceLike | Iterable[SourceLike],
    pattern: str | os.PathLike[str] | None = None,
    *,
    member: str | None = None,
    order: Literal["name", "natural", "given"] | None = None,
    storage_options: StorageOptions = None,
) -> Files:
    """List files that each hold one array, for `concat`, `stack` or a Loader. No file is opened yet.

    Args:
        source: A folder, or a list of paths. Either may consist of URLs.
        pattern: A glob pattern for the files in the folder, such as `"*.nc"` or `"**/x_*.npy"`. Without it, the files
            that end in .npy, .npz, .h5 or .hdf5 are taken, or those of the other formats if there are none.
        member: The name of the array inside each file, if the files hold several.
        order: `"name"` sorts by character, which puts `day_10` before `day_2`. `"natural"` compares runs of digits as
            numbers, and `"given"` keeps the order of a list. By default a folder is sorted by name, and a list keeps
            its order. If the names leave doubt that this is meant, joining the files or pairing them with other
            samples raises ValueError.
        storage_options: The credentials and settings for URLs.

    Raises:
        FileNotFoundError: The folder does not exist, no file matches, or the list is empty.
        ValueError: The order is unknown, a pattern is given with a list, or no pattern is given and most of the
            folder's arrays would be left out.
        TypeError: The pattern or the member is not text.
    """
    if order is not None and (not isinstance(order, str) or order not in ("name", "natural", "given")):
        raise BadValueError(f"order is 'name', 'natural' or 'given', not {order!r}.")
    if not isinstance(pattern, str | os.PathLike | None):
        raise BadTypeError(f"pattern is one glob pattern, such as '*.npy', not {pattern!r:.80}.")
    if not isinstance(member, str | None):
        raise BadTypeError(f"member is the name of an array inside each file, not {member!r:.80}.")
    pattern = None if pattern is None else os.fspath(pattern)
    key = natural_key if order == "natural" else None
    if not isinstance(source, str | bytes | os.PathLike):
        if not isinstance(source, Iterable):
            raise BadTypeError(f"files() takes a folder or a list of paths, not {source!r}.")
        if pattern is not None:
            raise BadValueError("A pattern goes with a folder, not with a list of files.")
        paths = [resolve(path, storage_options).text for path in source]
        if not paths:
            raise NoMatchError("The list of files is empty.")
        is_sorted = order in ("name", "natural") or isinstance(source, Set)
        is_by_default = order is None and (not isinstance(source, Files) or source._is_by_default)
        return Files(sorted(paths, key=key) if is_sorted else paths, member, is_by_default=is_by_default)
    if order == "given":
        raise BadValueError("A folder has no order of its own. Pass order='name' or order='natural'.")
    folder = resolve(source, storage_options)
    if not folder.is_remote and not os.path.isdir(folder.local_path or ""):
        raise NoMatchError(f"There is no folder {folder}. files() takes a folder and a pattern, or a list of paths.")
    names = sorted(folder.store().names(pattern or "*"), key=key)
    if not pattern:  # a folder of arrays may well hold pictures too
        usual, others = _ending_in(names, FILE_SUFFIXES), _ending_in(names, (*OTHER_SUFFIXES, FOLDER_SUFFIX))
        if 0 < len(usual) < len(others):
            raise BadValueError(f"{folder} has files such as {others[0]}, and also {usual[0]}. Choose with a pattern.")
        names = usual or others
    if not names:
        wanted = pattern or ", ".join((*FILE_SUFFIXES, *OTHER_SUFFIXES, FOLDER_SUFFIX))
        raise NoMatchError(f"No file in {folder} matches {wanted!r}.{_better_pattern(folder, pattern)}")
    if isinstance(folder, RemotePath):
        return Files([folder.below(name).text for name in names], member, is_by_default=order is None)
    if storage_options:  # for the sources of reference sets
        paths = [resolve(os.path.join(folder.label, name), storage_options).text for name in names]
        if any(isinstance(path, SourceText) for path in paths):
            return Files(paths, member, is_by_default=order is None)
    prefix = "" if os.path.isabs(names[0]) else os.path.join(folder.label, "")
    return Files(names, member, prefix, is_by_default=order is None)

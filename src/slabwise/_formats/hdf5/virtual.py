"""A virtual dataset's mappings, as the parts of a composite."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import ChangedError, Error, LockedError, NoSuchFileError, NoSuchNameError, StorageError
from slabwise._base.limits import MOST_VIRTUAL_BOXES, MOST_VIRTUAL_DEPTH
from slabwise._base.shapes import Shape
from slabwise._formats.hdf5.datatypes import StoredType
from slabwise._formats.hdf5.file import Hdf5File
from slabwise._formats.hdf5.hyperslabs import (
    EVERYTHING,
    IRREGULAR,
    NOTHING,
    REGULAR,
    Hyperslab,
    Irregular,
    Regular,
    StoredSelection,
    Stripes,
    check_rows,
    everything,
)
from slabwise._formats.hdf5.mapping import Mapping
from slabwise._formats.hdf5.series import PREFIX_VARIABLE, series_of
from slabwise._formats.info import ArrayInfo, Part, Parts, PartsOnDemand
from slabwise._formats.progress import progress_of_parts
from slabwise._stores.snapshot import Damage

FindArray: TypeAlias = Callable[[Hdf5File, str], ArrayInfo]
_Name: TypeAlias = tuple[str, str]  # of a file, and of a dataset in it
WHOLE = "/./"  # at the start of a source's path, it says that all of the source was mapped; libhdf5 reads it as "/"
TABLES = "/.slabwise-parts"  # the group that holds the inner virtual datasets of saved recipes
_PATTERN = re.compile("%[%b]")
_MOST_FILL_BYTES = 2**26
_TOO_MANY = f"has its sources in more boxes than the limit of {MOST_VIRTUAL_BOXES:,}"

# The enclosing virtual datasets that are being resolved, to detect cycles.
_waiting: ContextVar[tuple[object, ...]] = ContextVar("slabwise.waiting", default=())
# The virtual sources that they have opened. Without it, each level of nesting would multiply the work of the next.
_opened: ContextVar[dict[object, ArrayInfo]] = ContextVar("slabwise.opened")


class StoredSource(NamedTuple):
    file: str  # from the folder of the virtual dataset; "." for its own file
    name: str
    shape: Shape
    is_final: bool  # reading fails if the source's shape changes


class Mapped(NamedTuple):
    box: tuple[range, ...]
    source: StoredSource | Virtual
    ranges: tuple[range, ...]  # of the source


class Virtual(NamedTuple):
    """A virtual dataset that is to be written."""

    shape: Shape
    dtype: np.dtype[Any]
    mapped: list[Mapped]
    uses: frozenset[str] = frozenset()  # the paths that it needs in the very file that it is written to


@dataclass(frozen=True)
class _Sources:
    hdf5: Hdf5File
    path: str
    find: FindArray
    unfinished: list[bool] = field(default_factory=list)  # for each such source, whether it still grows

    def needs(self, name: _Name) -> str:
        source = name[1].replace(WHOLE, "/", 1)
        return f"{self.hdf5.file.path}: the virtual dataset {self.path} needs {source} in {name[0]}"

    def open_if_present(self, name: _Name, absent: type[Error] | tuple[()] = NoSuchNameError) -> ArrayInfo | None:
        try:
            home = self.hdf5 if name[0] == "." else self.hdf5.linked_file(name[0], PREFIX_VARIABLE)
            return None if home is None else self.find(home, name[1])
        except absent:
            return None
        except (ChangedError, LockedError):
            raise
        except Error as error:
            raise StorageError(f"{self.needs(name)}, but that source cannot be read. {error}") from None

    def open_for_shape(self, name: _Name) -> ArrayInfo | None:
        opened, key = _opened.get(), (*self.hdf5.file.stamp[:2], name)
        if key in opened:
            return opened[key]
        source = self.open_if_present(name)
        if source is not None and isinstance(source.storage, Parts):
            opened[key] = source
        if source is not None and (source.file.is_unfinished or source.is_trimmed):
            self.unfinished.append(source.is_growing)
        return source

    def open(self, name: _Name) -> ArrayInfo:
        """libhdf5 would give the fill value for any source that it cannot open, even for lack of descriptors."""
        if (source := self.open_if_present(name, ())) is None:
            raise NoSuchFileError(f"{self.needs(name)}, but that source file is missing.")
        return source


class _Mapped(PartsOnDemand):
    def __init__(self, count: int, make: Callable[[int], Part]) -> None:
        self._count, self._make = count, cache(make)

    def __len__(self) -> int:
        return self._count

    def part(self, number: int) -> Part:
        return self._make(number)


def resolve(
    hdf5: Hdf5File, path: str, shape: Shape, stored: Sequence[Any], kind: StoredType, fill: bytes, find: FindArray
) -> tuple[Shape, Parts, bool]:
    """An unlimited virtual dataset is as large as its sources make it, and is trimmed while those are written."""
    sources, identity, waiting = _Sources(hdf5, path, find), (*hdf5.file.stamp[:2], path), _waiting.get()
    if identity in waiting or len(waiting) >= MOST_VIRTUAL_DEPTH:
        raise Damage(f"is among its own sources, or over {MOST_VIRTUAL_DEPTH} levels deep")
    if (fill_bytes := kind.size * math.prod(kind.shape)) > _MOST_FILL_BYTES:
        raise Damage(f"is virtual, and its elements are past the limit of {_MOST_FILL_BYTES:,} bytes")
    filler = kind.values(hdf5, fill or bytes(fill_bytes)).reshape(kind.shape)

    def parts_of(name: _Name, mapping: Mapping, shape: Shape) -> Iterator[Part]:
        for box, firsts in mapping.target.boxes(shape):
            place = partial(mapping.place, partial(sources.needs, name), kind, box, firsts)
            yield Part(box + tuple(map(range, kind.shape)), name, place, mapping.is_partial)

    def only_part(number: int) -> Part:
        file, name, source, target = stored[number]
        return next(parts_of(*next(_mappings(sources, (os.fsdecode(file), name), source, target, shape, set())), shape))

    if not kind.shape and (series := series_of(hdf5, shape, stored)):
        return shape, Parts(_Mapped(len(stored), only_part), sources.open, filler, series=series), False
    found: list[tuple[_Name, Mapping]] = []
    growing: set[int] = set()
    check_rows(_corners(each) for mapping in stored for each in mapping[2:] if each[0] == IRREGULAR)
    token, opened_token = _waiting.set((*waiting, identity)), _opened.set(_opened.get({}))
    try:
        for file, name, source, target in stored:
            if target[0] != NOTHING:
                found += _mappings(sources, (os.fsdecode(file), name), source, target, shape, growing)
    finally:
        _waiting.reset(token)
        _opened.reset(opened_token)
    ends = {axis: max((mapping.target.stops[axis] for _, mapping in found), default=0) for axis in growing}
    shape = tuple(ends.get(axis, size) for axis, size in enumerate(shape))
    if max(shape, default=0) >= 2**62:
        raise Damage(f"has the shape {shape}, which is too large to address")

    def parts_within(shape: Shape) -> Parts:
        parts: list[Part] = []
        for name, whole in found:
            mapping = _up_to(shape, whole)
            if len(parts) + mapping.target.box_count > MOST_VIRTUAL_BOXES + len(stored):
                raise Damage(_TOO_MANY)
            parts += parts_of(name, mapping, shape)
        return Parts(parts, sources.open, filler, is_growing=any(sources.unfinished))

    if is_trimmed := bool(sources.unfinished) and 0 in growing:
        shape = (progress_of_parts(parts_within(shape), shape[0]).rows, *shape[1:])
    return shape, parts_within(shape), is_trimmed


def _up_to(shape: Shape, mapping: Mapping) -> Mapping:
    """Extend an unlimited mapping to the dataset's end, since a source that is shorter may yet grow."""
    if (axis := mapping.unlimited) is None or not isinstance(target := mapping.target, Regular):
        return mapping
    room = target.axes[axis].below(shape[axis])
    return replace(mapping, target=target.cut(axis, room), is_short=room > target.axes[axis].total)


def _corners(stored: StoredSelection) -> NDArray[np.int64]:
    return np.array(stored[2], np.int64).reshape(-1, 2, stored[1])


def _hyperslab(stored: StoredSelection, shape: Shape) -> Hyperslab:
    kind, _, numbers = stored
    if kind == IRREGULAR:
        return Irregular(_corners(stored))
    if kind == REGULAR:
        return Regular([Stripes.of(*numbers[at : at + 4]) for at in range(0, len(numbers), 4)])
    return everything(shape if kind == EVERYTHING else (0,))


def _filled_in(name: _Name, block: int) -> _Name:
    if "%" not in name[0] and "%" not in name[1]:
        return name
    file, path = (_PATTERN.sub(lambda found: "%" if found[0] == "%%" else str(block), part) for part in name)
    return file, path


def _mappings(
    sources: _Sources,
    pattern: _Name,
    stored_source: StoredSelection,
    stored: StoredSelection,
    shape: Shape,
    growing: set[int],
) -> Iterator[tuple[_Name, Mapping]]:
    """Expand a stored mapping. An unlimited one is cut to its source, and a `%b` pattern gives one for each block."""
    name, target = _filled_in(pattern, 0), _hyperslab(stored, shape)
    source = None if stored_source[0] == EVERYTHING else _hyperslab(stored_source, ())
    axis, source_grows = target.unlimited, source is not None and source.unlimited is not None
    if target.rank != len(shape) or (axis is not None) != (source_grows or name != _filled_in(pattern, 1)):
        raise Damage("is damaged: one of its mappings does not fit it")
    if axis is None or not isinstance(target, Regular):
        yield name, Mapping(target, source, is_whole=source is not None and name[1].startswith(WHOLE))
        return
    growing.add(axis)
    if source_grows:
        mapping, present = Mapping(target, source, axis), sources.open_for_shape(name)
        yield name, replace(mapping, target=target.cut(axis, mapping.available(present) if present else 0))
        return
    start, stride, _, side = stored[2][4 * axis : 4 * axis + 4]
    if side < 0:
        raise Damage("is damaged: one of its mappings does not fit it")
    for block in itertools.count():
        if sources.open_for_shape(name := _filled_in(pattern, block)) is None:
            return
        if block == MOST_VIRTUAL_BOXES:
            raise Damage(_TOO_MANY)
        axes = [*target.axes[:axis], Stripes(start + block * stride, 1, 1, side), *target.axes[axis + 1 :]]
        yield name, Mapping(Regular(axes), source)

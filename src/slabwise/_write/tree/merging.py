"""Fitting new arrays into a file: sharing coordinates, and inheriting from the arrays that they replace."""

from __future__ import annotations

import itertools
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from slabwise._base.cached import cached_property
from slabwise._base.errors import BadValueError, NameExistsError, NoSuchNameError, OmissionError
from slabwise._conventions import nodes
from slabwise._conventions.attributes import as_text
from slabwise._conventions.comparison import difference
from slabwise._conventions.encoding import UNITS, Coordinate, Encoding
from slabwise._conventions.grids import OF_THE_WHOLE
from slabwise._conventions.packing import PACKING, SCALING
from slabwise._conventions.variables import Variable
from slabwise._formats import checkpoint
from slabwise._formats.hdf5 import scales
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.node import HARD_LINK, Node, is_within, walk
from slabwise._write.tree.entries import Entry, as_coordinate, places_above
from slabwise._write.tree.omissions import leave_out
from slabwise._write.tree.portable import portable_attributes
from slabwise._write.values import dates

_OTHER_KIND = "as something other than"


class Destination(ABC):
    """The file as it is before the change."""

    path: str
    is_unlimited = False  # every dimension can grow

    @abstractmethod
    def find(self, path: str, *, if_attributed: bool = False) -> Variable | None:
        """What is at that path. With `if_attributed`, it may save time by returning None for a bare array."""

    @abstractmethod
    def length_of(self, group: str, dim: str) -> int | None:
        """The length of a dimension that has no coordinate. None if it is absent or unlimited."""


def merge(
    entries: dict[str, Entry], top: str, destination: Destination | None, overwrite: bool | str
) -> dict[str, Entry]:
    """Add to the entries the coordinates that they bring and the file lacks. Raises for a conflict."""
    merger = _Merger(entries, top, destination, overwrite)
    if overwrite is True:
        merger.check_replaced_coordinates()
    for path, entry in list(entries.items()):
        if overwrite is True and entry.kind == "array" and not entry.is_described:
            merger.inherit(path, entry)
        if entry.coordinates or entry.may_rename:
            merger.place_coordinates(path, entry)
    for path, entry in entries.items():
        merger.check_hidden_coordinate(path, entry)
    return entries


class _Merger:
    def __init__(
        self, entries: dict[str, Entry], top: str, destination: Destination | None, overwrite: bool | str
    ) -> None:
        self._entries, self._top, self._destination, self._overwrite = entries, top, destination, overwrite
        self._file = destination.path if destination else "the file"
        self._found: dict[str, Variable] = {}
        self._differences: dict[tuple[str, int], str | None] = {}  # by the place, and the values that are meant for it
        self._lengths: dict[str, int] = {}  # of the dimensions that have been placed, by path

    def _destination_at(self, path: str) -> Destination | None:
        """None if nothing old can stay at that path."""
        return None if self._overwrite == "all" and is_within(path, self._top) else self._destination

    def _old(self, path: str, *, if_attributed: bool = False) -> Variable | None:
        if (destination := self._destination_at(path)) is None:
            return None
        if (old := self._found.get(path) or destination.find(path, if_attributed=if_attributed)) is not None:
            self._found[path] = old
        return None if old is None or scales.is_only_a_dimension(old.node) else old

    def inherit(self, path: str, entry: Entry) -> None:
        """Let bare values keep the attributes and dimensions of the array that they replace."""
        if (old := self._old(path, if_attributed=True)) is None or old.node.kind != "dataset":
            return
        packing, values, given = old.encoding.packing, entry.value, entry.attrs.keys()
        if packing.is_scaled and given.isdisjoint(SCALING):
            raise BadValueError(
                f"{self._file}: {path} is packed, and nothing says whether the new values are. Pass its scale_factor "
                'and add_offset as attrs= if they are, and overwrite="all" if they are not.'
            )
        new_units = as_text(entry.attrs.get("units"))
        dropped = {checkpoint.TYPE, checkpoint.KEY, "actual_range"}
        is_same_type = np.can_cast(packing.stored, values.dtype, "equiv")
        if values.dtype.kind in "mM" and old.encoding.units.is_date and old.stored.dtype.kind in "iuf":
            units = Encoding.of(path, packing.stored, {**old.encoding.attrs, **entry.attrs}).units
            entry.value = values = dates.in_units(*dates.as_integers(values), units, f"{self._file}: {path}")
            is_same_type = False
        if not given.isdisjoint(SCALING):  # never combine a new scale with an old offset
            dropped.update(SCALING)
        if (
            not is_same_type
            or (not packing.is_scaled and not given.isdisjoint(SCALING))
            or new_units not in ("", old.encoding.units.text)
        ):
            dropped.update(PACKING)
        if values.dtype.kind not in "iufc" and values.dtype.kind != packing.stored.kind:
            dropped.update(UNITS)
        if values.shape != old.shape:
            dropped.update(OF_THE_WHOLE)
        elif entry.dims is None and not isinstance(old.node, Hdf5Node) and any(old.dims):  # HDF5 inherits its scales
            entry.dims = old.dims
        try:
            kept = portable_attributes(old.node)
        except OmissionError as error:
            cause = str(error).partition(" Pass skip_unsupported")[0]
            raise BadValueError(f'{cause} To replace {path} without its attributes, pass overwrite="all".') from None
        entry.attrs = {name: value for name, value in kept.items() if name not in dropped} | entry.attrs
        if "_FillValue" not in entry.attrs and "_FillValue" not in dropped:
            entry.unwritten = packing.unwritten

    def check_replaced_coordinates(self) -> None:
        """Refuse a new coordinate that would relabel arrays which stay.

        A coordinate that is written on its own is meant to relabel them, so only its shape and units are checked.
        """
        arrays = dict(self._arrays())
        for path, new in arrays.items():
            old = self._old(path, if_attributed=True)
            if old is None or old.node.kind != "dataset" or old.stored.info.refusal:
                continue
            if old.dims[:1] == (old.name,) or old.name in self._named:
                ours = new()
                if len(arrays) > 1:
                    how = None if _extends(old, ours) else difference(old.as_coordinate(), ours)
                else:  # for HDF5, `dimensions.py` checks the length
                    is_attached = isinstance(old.node, Hdf5Node) and len(ours.shape) in (0, len(old.shape))
                    how = None if is_attached or ours.shape == old.shape else f"with another shape {ours.shape} than"
                bounds = [
                    posixpath.join(posixpath.dirname(path), name) for name in nodes.named_by(old.node, *nodes.BOUNDS)
                ]
                is_restated = bool(ours.encoding.units.text) and ours.encoding.units != old.encoding.units
                if not how and is_restated and old.encoding.units.text and not arrays.keys() >= set(bounds):
                    how = "in other units than"
                if how and (user := remaining_user(old, arrays.__contains__)):
                    raise BadValueError(
                        f"The value has {old.name!r} {how} {self._file}, which would relabel {user}. Write into "
                        "another group, or replace that variable in the same call."
                    )

    def check_hidden_coordinate(self, path: str, entry: Entry) -> None:
        """Refuse a new coordinate that would shadow a different one in a group above, which is in use."""
        group, name = posixpath.split(path)
        if entry.kind != "array" or entry.dims != (name,) or group == "/" or self._old(path) or not self._old(group):
            return
        old = next(filter(None, map(self._old, places_above(group, name))), None)
        if old is None or old.node.kind != "dataset" or not (how := self._difference(old, path, entry)):
            return
        if user := remaining_user(old, lambda user: user in self._entries or not is_within(user, group)):
            raise BadValueError(
                f"The value has {name!r} {how} {self._file}: {old.path}, which would relabel {user}. Write into "
                "another group, or rename the coordinate."
            )

    @cached_property
    def _named(self) -> set[str]:
        """The names of the coordinates that the new arrays refer to."""
        found: set[str] = set()
        for entry in self._entries.values():
            found.update(nodes.words_in(entry.attrs.get(name) for name in nodes.NAMING_OTHERS))
            if entry.kind == "copy":
                found.update(
                    word for _, each in _copied("", entry) for word in nodes.named_by(each.node, "coordinates")
                )
        return found

    def _arrays(self) -> Iterator[tuple[str, Callable[[], Coordinate]]]:
        for path, entry in self._entries.items():
            if entry.kind == "array":
                yield path, partial(as_coordinate, path, entry)
            elif entry.kind == "copy":
                yield from ((place, each.as_coordinate) for place, each in _copied(path, entry))

    def place_coordinates(self, path: str, entry: Entry) -> None:
        group, own = posixpath.split(path)
        suffixes = (f"_{own}" + f"_{count}" * bool(count) for count in itertools.count())
        if self._overwrite and entry.dims == (own,):  # it replaces its own coordinate, so do not bring the old one
            entry.coordinates.pop(own, None)
        coordinates, names = entry.coordinates, dict[str, str]()
        original = replace(entry)
        while clashes := dict(self._clashes(group, entry)):
            if not entry.may_rename:
                name, how = next(iter(clashes.items()))
                cause = f"{self._file}: {posixpath.join(group, name)} exists {how} the coordinate of {path}"
                if posixpath.join(group, name) in self._entries:
                    cause = f"{self._file}: {posixpath.join(group, name)} is named twice, with different coordinates"
                if not entry.is_copy:
                    raise NameExistsError(f"{cause}. Write into another group, or rename the coordinate.")
                leave_out(cause, "Write into another group")
                entry.dims, entry.coordinates = None, {}
                entry.attrs = {name: value for name, value in entry.attrs.items() if name not in nodes.NAMING_OTHERS}
                return
            were = {new: old for old, new in names.items()}
            clashing = {*names, *(were.get(name, name) for name in clashes)}
            clashing |= {name for name, each in coordinates.items() if clashing.intersection(each.dims or ())}
            suffix = next(suffixes)
            names = {name: name + suffix for name in clashing}
            _rename(entry, original, names)
        for dim, length in zip(entry.dims or (), entry.value.shape, strict=False):
            self._lengths[posixpath.join(group, dim or "")] = length
        for name, each in entry.coordinates.items():
            place = posixpath.join(group, name)
            if place not in self._entries and ((old := self._old(place)) is None or self._difference(old, place, each)):
                self._entries[place] = each

    def _difference(self, old: Variable, place: str, entry: Entry) -> str | None:
        if old.node.kind != "dataset":
            return _OTHER_KIND
        if (key := (place, id(entry.value))) not in self._differences:
            self._differences[key] = difference(as_coordinate(place, entry), old.as_coordinate())
        return self._differences[key]

    def _clashes(self, group: str, entry: Entry) -> Iterator[tuple[str, str]]:
        """The names that already mean something else in the group, each with words for the difference."""
        coming = {posixpath.join(group, name) for name in entry.coordinates}

        def is_replaced(path: str) -> bool:
            return path in self._entries or path in coming

        for name, each in entry.coordinates.items():
            if (other := self._entries.get(place := posixpath.join(group, name))) is not None:
                is_array = other.kind == "array"
                how = difference(*(as_coordinate(place, one) for one in (each, other))) if is_array else _OTHER_KIND
            elif (old := self._old(place)) is not None and (how := self._difference(old, place, each)):
                is_coordinate = old.node.kind == "dataset" and (old.dims in (each.dims, (name,)) or not old.shape)
                how = None if self._overwrite and is_coordinate and not remaining_user(old, is_replaced) else how
            else:
                how = None
            if how:
                yield name, how
        for axis, (dim, length) in enumerate(zip(entry.dims or (), entry.value.shape, strict=False)):
            if entry.may_rename and dim and not self._has_room(group, dim, length, entry, axis):
                yield dim, "of another length than"

    def _has_room(self, group: str, dim: str, length: int, entry: Entry, axis: int) -> bool:
        place, is_growing = posixpath.join(group, dim), entry.is_growing and not axis
        if is_growing and self._destination and self._destination.is_unlimited and place not in self._entries:
            return True
        if place in self._lengths:
            return self._lengths[place] == length
        if place in self._entries and self._entries[place] is not entry:
            return self._entries[place].kind == "array" and self._entries[place].value.shape[:1] == (length,)
        if (old := self._old(place)) is not None:
            if dim in entry.coordinates or place in self._entries:
                return True
            is_index = old.node.kind == "dataset" and old.dims[:1] in ((dim,), (None,))
            return is_index and is_growing and (old.stored.info.is_unlimited or old.shape[0] == length)
        destination = self._destination_at(place)
        return destination is None or destination.length_of(group, dim) in (None, length)


def _rename(entry: Entry, original: Entry, names: dict[str, str]) -> None:
    def renamed(each: Entry) -> Entry:
        attrs = dict(each.attrs)
        for name in attrs.keys() & set(nodes.NAMING_OTHERS):
            attrs[name] = " ".join(names.get(word, word) for word in as_text(attrs[name]).split())
        return replace(each, attrs=attrs, dims=each.dims and tuple(names.get(dim or "", dim) for dim in each.dims))

    entry.attrs, entry.dims = (new := renamed(original)).attrs, new.dims
    entry.coordinates = {names.get(name, name): renamed(each) for name, each in original.coordinates.items()}


def nodes_in(top: Node) -> Iterator[tuple[str, Node]]:
    """`top` and all that hard links lead to below it, each with its path from there."""
    yield "", top
    yield from ((at, group.find(name)) for at, group, name in walk(top) if group.link(name) == HARD_LINK)


def _copied(path: str, entry: Entry) -> Iterator[tuple[str, Variable]]:
    """The arrays of an entry that is copied between HDF5 files, with their new paths."""
    root, origin = entry.value.root, entry.value.path
    for at, node in nodes_in(entry.value.node):
        if node.kind == "dataset" and not scales.is_only_a_dimension(node):
            yield path.rstrip("/") + at, Variable(root, origin.rstrip("/") + at, node)


def _extends(old: Variable, new: Coordinate) -> bool:
    """Whether an unlimited coordinate only gets more steps."""
    is_longer = (
        bool(old.shape) and old.stored.info.is_unlimited and new.shape[1:] == old.shape[1:] and new.shape > old.shape
    )
    return is_longer and not difference(old.as_coordinate(), new._replace(shape=old.shape))


def remaining_user(coordinate: Variable, is_replaced: Callable[[str], bool]) -> str | None:
    """The path of an array that uses this coordinate and is not about to be replaced."""
    above, name = posixpath.dirname(coordinate.path), coordinate.name
    for at, group, link in walk(coordinate.root.find(above)):
        with suppress(NoSuchNameError):
            path, node = above.rstrip("/") + at, group.find(link)
            if node.kind == "dataset" and path != coordinate.path and not is_replaced(path) and _uses(node, name):
                found = nodes.companions(coordinate.root, path, node, node.dims())
                if any(place == coordinate.path for place, _ in found):
                    return path
    users = (coordinate.root.path_of(user) for user, _ in scales.users_of(coordinate.node))  # in any other group
    with suppress(BadValueError):  # one that has been deleted
        return next((path for path in users if not is_replaced(path)), None)
    return None


def _uses(node: Node, name: str) -> bool:
    return name in node.dims() or name in nodes.named_by(node, *nodes.NAMING_OTHERS)

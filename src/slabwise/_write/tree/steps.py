"""Appending along a dimension: every variable that has it grows by the same steps, and the others have to agree."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from slabwise._base.errors import BadTypeError, BadValueError, NoSuchNameError, nearest_names
from slabwise._base.foreign import is_instance
from slabwise._base.shapes import Shape
from slabwise._conventions.comparison import compare, difference
from slabwise._conventions.encoding import Encoding
from slabwise._conventions.nodes import BOUNDS, words_in
from slabwise._conventions.units import parse_units
from slabwise._conventions.variables import Variable
from slabwise._formats.hdf5 import scales
from slabwise._formats.node import HARD_LINK, Node
from slabwise._write.tree.appending import attrs_for_growth
from slabwise._write.tree.entries import Entry, as_coordinate, places_above
from slabwise._write.tree.flattening import Flattened, flatten
from slabwise._write.tree.reconciling import converted, refuse_floats
from slabwise._write.values import dates
from slabwise._write.values.array import Values


class Growth(NamedTuple):
    """How one array grows."""

    path: str
    label: str
    before: Shape
    after: Shape
    ranges: list[range]
    rows: Values  # converted to the array's Encoding


class Steps:
    """A value that is to be appended at `path`. `description` has the keywords of `flatten`."""

    def __init__(self, file: str, path: str, value: Any, dim: Any, **description: Any) -> None:
        self._file, self._top, self._dim, label = file, path, dim, f"{file}: {path}"
        if not isinstance(dim, str):
            raise BadTypeError(f"{label}: dim is the name of one dimension, such as 'time', not {dim!r:.60}.")
        if path == "/" and is_instance(value, "xarray", "DataArray") and value.name is not None:
            value = value.to_dataset()
        self._flatten = partial(flatten, file, path, value, **description)
        # xarray would take long to encode dates, and in units that are then converted to the file's.
        self._entries = self._flatten(dtype=None, keeps_dates=True)
        self._known: set[str] = set()
        self._dtype: Any = description.get("dtype")
        self._arrays = {place: entry for place, entry in self._entries.items() if entry.kind == "array"}
        self._brought = {
            posixpath.join(posixpath.dirname(place), name): each
            for place, entry in self._arrays.items()
            for name, each in entry.coordinates.items()
        }
        everything = self._brought | self._arrays
        lengths = {entry.value.shape[axis] for entry in everything.values() for axis in self._axes(entry.dims)}
        if not lengths:
            dims = sorted({name for entry in everything.values() for name in entry.dims or () if name})
            hint = nearest_names(dim, dims) if dims else " Name its axes with dims=."
            if dim in map(posixpath.basename, everything):
                hint = f" For a single step, pass value.expand_dims({dim!r})."
            raise BadValueError(f"{label}: the value has no dimension {dim!r}.{hint}")
        if len(lengths) > 1 or any(len(self._axes(entry.dims)) > 1 for entry in everything.values()):
            raise BadValueError(f"{label}: each variable must have {dim!r} at most once, and with the same length.")

    def _axes(self, dims: Iterable[str | None] | None) -> list[int]:
        return [axis for axis, name in enumerate(dims or ()) if name == self._dim]

    def first(self) -> Flattened:
        """The value as it is written when the file has nothing to append to yet."""

        def growing(entry: Entry) -> Entry:
            coordinates = {name: growing(each) for name, each in entry.coordinates.items()}
            if entry.kind != "array" or not (axes := self._axes(entry.dims)):
                return replace(entry, coordinates=coordinates)
            own = replace(entry, coordinates=coordinates, attrs=attrs_for_growth(entry.attrs), may_rename=False)
            return replace(own, is_growing=True, step_axis=axes[0])

        return Flattened(
            {path: growing(entry) for path, entry in self._flatten().items() if path not in self._known}, self._top
        )

    def groups(self, find_root: Callable[[], Node | None]) -> set[str]:
        """The groups whose arrays take part."""
        groups = {path for path, entry in self._entries.items() if entry.kind == "group"}
        return groups | set(map(posixpath.dirname, self._placed(find_root() if self._brought else None)))

    def _placed(self, root: Node | None) -> dict[str, Entry]:
        """All arrays by their paths in the file. A coordinate may already lie in a group above its array."""
        placed = {}
        for path, entry in self._brought.items():
            places = places_above(path, posixpath.basename(path))
            placed[next((place for place in places if root and root.has(place)), path)] = entry
        return placed | self._arrays

    def planned(self, root: Node | None) -> list[Growth] | None:
        """How each array grows, or None if these are the first steps."""
        new = self._placed(root)
        old = {each.path: each for group in sorted(self.groups(lambda: root)) for each in _arrays_in(root, group)}
        growing = {path: each for path, each in old.items() if self._axes(each.dims)}
        if not growing and not any(self._axes(entry.dims) and path in old for path, entry in new.items()):
            for path in old.keys() & self._arrays.keys():  # such as the grid, which is not written again
                self._growth(old[path], new)
                self._known.add(path)
            return None
        lacking, extra = sorted(growing.keys() - new.keys()), sorted(new.keys() - old.keys())
        if lacking or extra:
            said = [f"{verb} {_listed(paths)}" for verb, paths in (("lacks", lacking), ("also has", extra)) if paths]
            raise BadValueError(
                f"The value {' and '.join(said)}, unlike {self._file}. An append along {self._dim!r} needs the same "
                "variables as the file has."
            )
        lengths = {each.shape[self._axes(each.dims)[0]]: path for path, each in growing.items()}
        if len(lengths) > 1:
            said = [f"{path} has {length}" for length, path in lengths.items()]
            raise BadValueError(
                f"{self._file}: its variables differ along {self._dim!r}, where {' and '.join(said):.300}. Resize them "
                "to one length first."
            )
        return [growth for path in new if (growth := self._growth(old[path], new))]

    def _growth(self, old: Variable, new: dict[str, Entry]) -> Growth | None:
        entry, label = new[old.path], f"{self._file}: {old.path}"
        values, dims = entry.value, entry.dims or (None,) * len(entry.value.shape)
        theirs, ours = _encoding_of(old.path, new), old.encoding_of_values
        if dims != old.dims:
            raise BadValueError(f"The value has {old.name!r} with the dimensions {dims}, but {label} has {old.dims}.")
        is_bare = not entry.is_described and not theirs.attrs
        if values.dtype.kind in "mM" and ours.packing.stored.kind in "iuf":
            (values, theirs), is_bare = dates.as_integers(values), False
            dates.check_units(theirs, ours.units, label)
        if not (axes := self._axes(dims)):
            own = as_coordinate(old.path, replace(entry, value=values, encoding=theirs))
            if how := difference(old.as_coordinate(), own):
                raise BadValueError(f"The value has {old.name!r} {how} {self._file}, so it cannot be appended.")
            return None
        axis, before = axes[0], old.shape
        after = (*before[:axis], before[axis] + values.shape[axis], *before[axis + 1 :])
        ranges = [range(before[at] * (at == axis), size) for at, size in enumerate(after)]
        if tuple(map(len, ranges)) != values.shape:
            raise BadValueError(f"{label} has shape {before}, so a value of shape {values.shape} cannot be appended.")
        # Passing the variable's own dtype allows rounding into it, except for dates.
        is_named = self._dtype is not None and np.can_cast(self._dtype, ours.packing.stored, "equiv")
        may_round = is_named and not ours.units.is_date
        if may_round and self._dtype.kind in "fc" and values.dtype.kind in "iu" and theirs.packing.is_plain:
            values, theirs = values.as_dtype(self._dtype, label), theirs.with_packing(self._dtype)
        if is_bare:  # such numbers are stored as they are
            if values.dtype.kind == "f" and ours.packing.stored.kind in "iu":
                refuse_floats(ours, label)
            return Growth(old.path, label, before, after, ranges, values)
        is_same, conflict = compare(ours, theirs)
        if conflict:
            raise BadValueError(f"{conflict[0].upper()}{conflict[1:]}")
        values = converted(values, theirs, ours, is_same=is_same, may_round=may_round)
        return Growth(old.path, label, before, after, ranges, values)


def _encoding_of(path: str, entries: dict[str, Entry]) -> Encoding:
    """The bounds of a coordinate have its units."""
    entry, (group, name) = entries[path], posixpath.split(path)
    own = entry.encoding or Encoding.of(f"the value's {name!r}", entry.value.dtype, entry.attrs)
    for place, owner in entries.items() if entry.value.shape[-1:] == (2,) and not entry.encoding else ():
        if posixpath.dirname(place) == group and name in words_in(map(owner.attrs.get, BOUNDS)):
            units = Encoding.of(place, owner.value.dtype, owner.attrs).units
            return own.with_units(parse_units(own.units.text or units.text, own.units.calendar or units.calendar))
    return own.without_axes()


def _arrays_in(root: Node | None, path: str) -> Iterator[Variable]:
    if root is None or not root.has(path) or (group := root.find(path)).kind != "group":
        return
    for name in group.names():
        with suppress(NoSuchNameError):
            node = group.find(name) if group.link(name) == HARD_LINK else group
            found = Variable(root, posixpath.join(path, name), node)
            if node.kind == "dataset" and not scales.is_only_a_dimension(node) and not found.stored.info.is_null:
                yield found


def _listed(paths: list[str]) -> str:
    return ", ".join(repr(path[1:]) for path in paths[:8]) + (f" and {len(paths) - 8} more" if paths[8:] else "")

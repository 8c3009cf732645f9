"""Giving each axis of each variable a dimension."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterator
from itertools import count

import numpy as np

from slabwise._base.errors import BadValueError
from slabwise._formats.hdf5.scales import numbers, referent
from slabwise._xarray.groups import Dimension, Group, StoredVariable


def assign_dimensions(groups: list[Group], *, sort: bool) -> None:
    """`groups` must list parents first. With `sort`, phony dimensions are numbered after the true ones met so far."""
    declared = {member: _declared(group, member) for group in groups for member in group.variables.values()}
    for member, dimensions in declared.items():  # a file need not list the users of a dimension
        for dimension, length in zip(dimensions, member.info.shape, strict=True):
            if dimension and dimension.unlimited:
                dimension.size = max(dimension.size, length)
    phony, true_count = count(), 0
    for group in groups:
        true_count += len(group.dimensions)
        names = _free_names(group, phony, true_count if sort else 0)
        _add_phony(group, [member for member in group.variables.values() if not any(declared[member])], names)
        for name, member in group.variables.items():
            member.dimensions = _completed(group, name, member, declared[member], names)


def _free_names(group: Group, phony: Iterator[int], offset: int) -> Iterator[str]:
    """Unused names for phony dimensions. A file that xarray wrote may have true dimensions with such names."""
    names = (f"phony_dim_{number + offset}" for number in phony)
    return (name for name in names if _visible(group, name) is None)


def _visible(group: Group, name: str) -> Dimension | None:
    return next((outer.dimensions[name] for outer in group.outwards() if name in outer.dimensions), None)


def _in_scope(group: Group) -> Iterator[Dimension]:
    return (dimension for outer in group.outwards() for dimension in reversed(outer.dimensions.values()))


def _declared(group: Group, member: StoredVariable) -> list[Dimension | None]:
    """The dimension that the file declares for each axis, or None."""
    if member.named is not None:
        return member.named
    found: list[Dimension | None] = [None] * len(member.info.shape)
    scales = member.attributes.get("DIMENSION_LIST")
    if isinstance(scales, np.ndarray) and scales.ndim == 1 and scales.dtype.kind == "O" and len(scales) <= len(found):
        for axis, attached in enumerate(scales):
            if isinstance(attached, np.ndarray) and len(attached):
                found[axis] = _referred_to(group, member, attached[-1])  # of several scales, netCDF takes the last
    # A scale cannot have scales, so a coordinate with several axes has only these ids.
    elif len(ids := numbers(member.attributes.get("_Netcdf4Coordinates"))) == len(found):
        found = [next((known for known in _in_scope(group) if known.number == id_), None) for id_ in ids]
    if member.defines and (len(found) == 1 or member.defines not in found):
        found[0] = member.defines
    return found


def _referred_to(group: Group, member: StoredVariable, reference: object) -> Dimension | None:
    if (scale := referent(member.node, reference)) is None:
        return None
    identity = scale.identity
    if known := next((known for known in _in_scope(group) if known.identity == identity), None):
        return known
    if not (shape := scale.describe().outer_shape):
        return None
    try:  # plain HDF5 may keep its scales in any group
        return Dimension(posixpath.basename(member.node.path_of(scale)), shape[0], identity=identity)
    except BadValueError:  # it has no name
        return None


def _add_phony(group: Group, bare: list[StoredVariable], names: Iterator[str]) -> None:
    """For each length, as many dimensions as any one variable needs. They are numbered by length, as in h5netcdf."""
    needed: Counter[int] = Counter()
    for member in bare:
        needed |= Counter(member.info.shape)
    needed -= Counter(known.size for known in group.dimensions.values() if not known.unlimited)
    for size in needed.elements():
        _add(group, Dimension(next(names), size))


def _add(group: Group, dimension: Dimension) -> Dimension:
    group.dimensions[dimension.name] = dimension
    return dimension


def _completed(
    group: Group, name: str, member: StoredVariable, declared: list[Dimension | None], names: Iterator[str]
) -> list[Dimension]:
    shape = member.info.shape
    if declared == [None] and (namesake := _visible(group, name)) and namesake.size == shape[0]:
        return [namesake]
    usable = [wanted and _usable(group, wanted, length) for wanted, length in zip(declared, shape, strict=True)]
    chosen: list[Dimension] = []
    for dimension, length in zip(usable, shape, strict=True):
        spare = (known for known in group.dimensions.values() if known.size == length and known not in usable + chosen)
        chosen.append(dimension or next(spare, None) or _add(group, Dimension(next(names), length)))
    return chosen


def _usable(group: Group, wanted: Dimension, length: int) -> Dimension | None:
    """xarray knows a dimension by its name alone, and a scale may be of another length, as the edges of bins are."""
    if length != wanted.size and not wanted.unlimited:
        return None
    visible = _visible(group, wanted.name) or _add(group, wanted)
    return visible if visible.size == wanted.size else None

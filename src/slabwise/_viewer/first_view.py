"""What to plot for a group or a file, by the attributes of NeXus, NXcanSAS, netCDF and OME.

A path that a convention names is given even if it cannot be opened, so that its error is shown and no other array.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from slabwise._base.errors import Error
from slabwise._base.operation import Operation
from slabwise._conventions import multiscales, nexus
from slabwise._conventions.attributes import as_numbers, as_text
from slabwise._conventions.nodes import NAMING_OTHERS, named_by
from slabwise._formats.hdf5 import scales
from slabwise._formats.node import Node, absolute_name
from slabwise._formats.sparse import layout_of
from slabwise._viewer.quantities import is_drawable

_CONSIDERED, _CONSIDERED_IN_A_GROUP, _DEFAULTS_FOLLOWED = 2000, 500, 16


def _array_or_broken(group: Node, path: str, name: str | None) -> str | None:
    with suppress(Error):
        if not name or group.find(name).kind != "dataset":
            return None
    return absolute_name(path, name or "")


def own_plot(group: Node, path: str) -> str | None:
    """The array that an OME image or a NeXus data group exists to show, or None."""
    with suppress(Error):  # damaged attributes name nothing
        if finest := multiscales.finest_level(group):
            return _array_or_broken(group, path, finest)
        if nexus.class_of(group) in ("", "NXdata", "SASdata", "NXlog"):
            return _array_or_broken(group, path, nexus.signal_of(group))
    return None


def _default_plot(group: Node, path: str) -> str | None:
    with suppress(Error):
        for _ in range(_DEFAULTS_FOLLOWED):
            if not (name := as_text(group.attribute("default"))) or not group.has(name):
                break
            if found := _array_or_broken(group, path, name):
                return found
            group, path = group.find(name), absolute_name(path, name)
            if found := _array_or_broken(group, path, nexus.signal_of(group)):
                return found
    return None


def _is_auxiliary(group: Node) -> bool:
    with suppress(Error):
        return nexus.class_of(group) == "NXlog" or "transmission" in as_text(group.attribute("canSAS_class"))
    return False


def is_matrix(node: Node) -> bool:
    """Whether the node is a group that holds a sparse matrix."""
    with suppress(Error):
        return layout_of(node) is not None
    return False


def _members(group: Node) -> Iterator[tuple[str, Node]]:
    with suppress(Error):
        for name in islice(group.names(), _CONSIDERED_IN_A_GROUP):
            with suppress(Error):
                yield name, group.find(name)


class _Candidate(NamedTuple):
    path: str
    is_plot: bool
    is_coordinate: bool
    size: float


def first_plot(top: Node, top_path: str) -> str | None:
    """The plot that a convention names nearest the top, or else the largest of the first variables."""
    groups, candidates, supporting, seen, operation = deque([(top, top_path)]), [], set(), 0, Operation()
    while groups:
        group, path = groups.popleft()
        if found := _default_plot(group, path) or (None if _is_auxiliary(group) else own_plot(group, path)):
            return found
        for name, member in islice(_members(group), max(_CONSIDERED - seen, 0)):
            operation.check()
            seen, below = seen + 1, f"{path.rstrip('/')}/{name}"
            if member.kind == "group" and not is_matrix(member):
                groups.append((member, below))
            with suppress(Error):
                if layout := layout_of(member):  # without a shape of its own, it counts by its entries
                    shape = as_numbers(layout.shape)
                    shape = shape if len(shape) == 2 else [*member.find(layout.arrays[0]).describe().shape]
                    candidates.append(_Candidate(below, True, False, math.prod(float(abs(n)) for n in shape)))
                if member.kind == "dataset" and not scales.is_only_a_dimension(member):
                    info = member.describe()
                    if size := math.prod(info.shape):
                        is_plot = is_drawable(info.dtype) and size > 1
                        candidates.append(_Candidate(below, is_plot, _is_coordinate(member, name), size))
                    supporting.update(named_by(member, *NAMING_OTHERS, "ancillary_variables"))

    def rank(each: _Candidate) -> tuple[bool, bool, float]:
        return each.is_plot, not each.is_coordinate and each.path.rpartition("/")[2] not in supporting, each.size

    return max(candidates, key=rank).path if candidates else None


def _is_coordinate(array: Node, name: str) -> bool:
    with suppress(Error):
        return scales.is_scale(array) or array.dims() == (name,)
    return False

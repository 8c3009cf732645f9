"""What to plot for a group or a file, by the attributes of NeXus, NXcanSAS, netCDF and OME."""

from __future__ import annotations

import contextlib
import re
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from slabwise._api.dataset import Dataset
from slabwise._api.group import Group
from slabwise._base.errors import Error
from slabwise._base.operation import Operation
from slabwise._viewer.quantities import is_drawable
from slabwise._viewer.text import attribute, word, words

_CONSIDERED, _CONSIDERED_IN_A_GROUP, _DEFAULTS_FOLLOWED = 2000, 500, 16


def member_of(group: Group, name: Any) -> Any:
    """None where an attribute names something that is not there."""
    with contextlib.suppress(Error):
        return group[name] if not isinstance(name, str) or name in group else None
    return None


def parent_of(member: Group | Dataset) -> Group | None:
    with contextlib.suppress(Error):
        parent: Group = member.parent
        return parent
    return None


def base_name(member: Group | Dataset) -> str:
    return member.name.rpartition("/")[2]


def nexus_names(attrs: Mapping[str, Any], name: str) -> list[str]:
    """NeXus gives names as a list, or in older files as one string with separators."""
    return [each.strip() for item in words(attrs, name) for each in re.split("[:,]", item.strip("[]"))]


def holds_no_data(data: Dataset) -> bool:
    """netCDF stores a dimension without coordinates as an empty scale, with this remark."""
    return "not a netCDF variable" in word(data.attrs, "NAME")


def _members(group: Group) -> Iterator[Any]:
    with contextlib.suppress(Error):
        yield from (member_of(group, name) for name in islice(group, _CONSIDERED_IN_A_GROUP))


def nexus_signal(group: Group) -> Dataset | None:
    nx_class = word(group.attrs, "NX_class")
    is_canSAS = "SASdata" in (nx_class, word(group.attrs, "canSAS_class"), word(group.attrs, "SAS_class"))
    named = word(group.attrs, "signal") or ("I" if is_canSAS else "value" if nx_class == "NXlog" else "")
    if isinstance(found := member_of(group, named), Dataset):
        return found
    if nx_class != "NXdata":
        return None
    fields = [each for each in _members(group) if isinstance(each, Dataset)]
    marked = [each for each in fields if word(each.attrs, "signal") == "1"]  # the way before 2014
    return next(iter(marked or [each for each in fields if base_name(each) == "data"]), None)


def multiscale(group: Group) -> dict[str, Any] | None:
    """OME's description of a pyramid, whose `datasets` each have a `path`. Version 0.5 moved it below "ome"."""
    with contextlib.suppress(TypeError, LookupError, ValueError):
        found = (attribute(group.attrs, "multiscales") or attribute(group.attrs, "ome")["multiscales"])[0]
        if found["datasets"] and all(isinstance(level["path"], str) for level in found["datasets"]):
            return dict(found)
    return None


def own_plot(group: Group) -> Dataset | None:
    """For a group whose whole purpose is one plot."""
    if pyramid := multiscale(group):
        finest = member_of(group, pyramid["datasets"][0]["path"])
        return finest if isinstance(finest, Dataset) else None
    return nexus_signal(group) if word(group.attrs, "NX_class") in ("", "NXdata", "SASdata", "NXlog") else None


def _default_plot(group: Any) -> Dataset | None:
    for _ in range(_DEFAULTS_FOLLOWED):
        following = member_of(group, word(group.attrs, "default"))
        if not isinstance(following, Group):
            return following if isinstance(following, Dataset) else None
        if signal := nexus_signal(following):
            return signal
        group = following
    return None


def _is_beside_the_point(group: Group) -> bool:
    return word(group.attrs, "NX_class") == "NXlog" or "transmission" in word(group.attrs, "canSAS_class")


def first_plot(top: Group) -> Dataset | None:
    """The plot that a convention names nearest the top, or else the largest of the first variables."""
    groups, datasets, seen, operation = deque([top]), [], 0, Operation()
    while groups:
        group = groups.popleft()
        if found := _default_plot(group) or (None if _is_beside_the_point(group) else own_plot(group)):
            return found
        for member in islice(_members(group), max(_CONSIDERED - seen, 0)):
            operation.check()
            seen += 1
            if isinstance(member, Group):
                groups.append(member)
            elif isinstance(member, Dataset) and member.size and not holds_no_data(member):
                datasets.append(member)
    roles = ("coordinates", "bounds", "ancillary_variables")
    supporting = {name for data in datasets for role in roles for name in " ".join(words(data.attrs, role)).split()}

    def rank(data: Dataset) -> tuple[bool, bool, int]:
        name = base_name(data)
        is_coordinate = word(data.attrs, "CLASS") == "DIMENSION_SCALE" or dims_of(data) == (name,)
        is_plot = is_drawable(data.dtype.base) and data.size > 1
        return is_plot, not is_coordinate and name not in supporting, data.size

    return max(datasets, key=rank, default=None)


def dims_of(data: Dataset) -> tuple[str | None, ...]:
    with contextlib.suppress(Error):
        return data.dims
    return ()

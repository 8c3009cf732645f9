"""What the page is told about one member of the tree."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import Any

from slabwise._api.dataset import Dataset
from slabwise._api.group import Group
from slabwise._base.errors import Error
from slabwise._viewer import conventions, pyramids
from slabwise._viewer.axes import Axis, axis_of
from slabwise._viewer.quantities import Quantity, is_drawable
from slabwise._viewer.sources import ARRAYS, ViewerSource
from slabwise._viewer.text import attribute_text, for_page, word, words
from slabwise._viewer.variables import Variable

_CHANNEL_NAMES = ("s", "rgb", "rgba", "samples", "colour", "color")


def first_path(source: ViewerSource) -> str:
    member, file_path = source.find(source.first_path)
    plot = conventions.first_plot(member) if isinstance(member, Group) else None
    return for_page(file_path + plot.name if plot else source.first_path)


def _attribute_text(attrs: Mapping[str, Any], name: str) -> str:
    try:
        return attribute_text(attrs[name])
    except Error as error:
        return str(error)


def details(source: ViewerSource, path: str, attribute_count: int) -> dict[str, Any]:
    member, file_path = source.find(path)
    attrs = getattr(member, "attrs", {})
    found: dict[str, Any] = {
        "path": for_page("/" + path.lstrip("/")),
        "kind": "group",
        "attributes": [[for_page(name), _attribute_text(attrs, name)] for name in islice(attrs, attribute_count)],
        "attributeCount": len(attrs),
    }
    if isinstance(member, Group):
        is_file = file_path and member.name == "/"
        plot = conventions.first_plot(member) if is_file else conventions.own_plot(member)
        found["plot"] = for_page(file_path + plot.name) if plot else None
    elif isinstance(member, ARRAYS):
        found |= _of_array(Variable(path, member), file_path)
    return found


def shape_of(variable: Variable) -> tuple[int, ...]:
    """With the axes of a subarray dtype."""
    return (0,) if variable.array.shape is None else variable.array.shape + variable.array.dtype.shape


def _of_quantity(quantity: Quantity) -> dict[str, Any]:
    return {"units": quantity.label, "names": list(quantity.names.items()), "unixMs": quantity.unix_ms}


def _of_axis(axis: Axis) -> dict[str, Any]:
    return {
        "size": axis.size,
        "label": axis.label,
        "title": axis.long_name or axis.label,
        "units": axis.quantity.label,
        "coordinates": axis.read is not None,
        "compass": axis.compass,
        "upward": axis.is_upward,
        "wordy": axis.is_wordy,
    }


def _channel_axis(variable: Variable, axes: list[Axis]) -> int | None:
    """The axis that holds red, green and blue, if the array says or suggests that it is a colour picture."""
    candidates = [number for number, axis in enumerate(axes) if axis.size in (3, 4)][::-1] if len(axes) > 2 else []
    attrs = variable.attrs
    if word(attrs, "interpretation").startswith("rgb") or word(attrs, "IMAGE_SUBCLASS") == "IMAGE_TRUECOLOR":
        return next(iter(candidates), None)
    for number in candidates:
        is_usual = number == len(axes) - 1 and variable.array.dtype.base == "u1" and axes[number].read is None
        if is_usual or axes[number].label.lower() in _CHANNEL_NAMES:
            return number
    return None


def _of_array(variable: Variable, file_path: str) -> dict[str, Any]:
    data, shape, dtype = variable.array, shape_of(variable), variable.array.dtype.base
    axes = [axis_of(variable, number, size) for number, size in enumerate(shape)]
    physical, stored = (variable.quantity(stored=each) for each in (False, True))
    found = {
        "kind": "dataset",
        "axes": [_of_axis(axis) for axis in axes],
        "dtype": str(dtype),
        "drawable": is_drawable(dtype),
        "numeric": dtype.kind in "biufc",
        "complex": dtype.kind == "c",
        "title": word(variable.attrs, "long_name"),
        "physical": _of_quantity(physical),
        "stored": _of_quantity(stored) if variable.is_packed or stored != physical else None,
        "channels": _channel_axis(variable, axes),
        "spectrum": word(variable.attrs, "interpretation") == "spectrum",
        "levels": [],
        "companions": [],
    }
    if isinstance(data, Dataset):
        filters = [each.name for each in data._tracker.current().info.filters]
        found["storage"] = {"chunks": data.chunks, "filters": filters}
        found["levels"] = [
            {"path": for_page(file_path + level.name), "shape": level.shape, "factors": factors}
            for level, factors in pyramids.coarser_levels(data)
        ]
        found["companions"] = [for_page(file_path + each.name) for each in _auxiliary_signals(data)]
    return found


def _auxiliary_signals(data: Dataset) -> list[Dataset]:
    group = conventions.parent_of(data)
    names = words(group.attrs, "auxiliary_signals") if group else []
    if group is None or not names or conventions.nexus_signal(group) != data:
        return []
    members = (conventions.member_of(group, name) for name in names)
    return [each for each in members if isinstance(each, Dataset) and each.shape == data.shape]

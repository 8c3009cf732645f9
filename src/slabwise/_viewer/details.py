"""What the page is told about one member of the tree."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from slabwise._api.dataset import Dataset
from slabwise._api.group import Group
from slabwise._api.sparse import SparseDataset
from slabwise._base.errors import Error
from slabwise._formats.dtypes import enum_members, notes_of, ragged_item, text_of
from slabwise._formats.info import Parts
from slabwise._joins.members import Members
from slabwise._viewer import first_view
from slabwise._viewer.axes import Axis, with_axis
from slabwise._viewer.quantities import Quantity, is_drawable
from slabwise._viewer.sources import ARRAYS, OneArray, ViewerSource, ask_tree, auxiliary_signals, coarser_levels
from slabwise._viewer.text import attribute_text, for_page, word
from slabwise._viewer.variables import Variable

_CHANNEL_NAMES = ("s", "rgb", "rgba", "samples", "colour", "color")


def _plot_of(group: Group, file_path: str, *, is_first: bool) -> str | None:
    find = first_view.first_plot if is_first else first_view.own_plot
    path = ask_tree(group, lambda node: find(node, group.name))
    return path and for_page(file_path + path)


def first_path(source: ViewerSource) -> str:
    member, file_path = source.find(source.first_path)
    plot = _plot_of(member, file_path, is_first=True) if isinstance(member, Group) else None
    return plot or for_page(source.first_path)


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
    if isinstance(member, Group | Dataset) and not isinstance(source, OneArray):
        found["file"] = _of_file(source, file_path or "/") if member.name != "/" else None
        found["link"] = _link_text(member)
    if isinstance(member, Group):
        found["plot"] = _plot_of(member, file_path, is_first=bool(file_path) and member.name == "/")
    elif isinstance(member, ARRAYS):
        found |= _of_array(Variable(path, member), file_path)
    return found


def _of_file(source: ViewerSource, path: str) -> str | None:
    """The path of the file's root group, if that has attributes."""
    with suppress(Error):
        return for_page(path) if len(source.find(path).member.attrs) else None
    return None


def _link_text(member: Group | Dataset) -> str | None:
    """Describe the last soft or external link on the member's path."""
    path = member.name
    with suppress(Error):  # in an archive, a slash makes no group
        while path != "/" and (link := member.parent.getlink(path)).kind == "hard":
            path = path.rpartition("/")[0] or "/"
        if path != "/":
            text = f"{link.kind} link to {link.path}" + f" in {link.file}" * bool(link.file)
            return for_page(text if path == member.name else f"{path}: {text}")
    return None


def _type_text(dtype: np.dtype[Any]) -> str:
    """NumPy's name, unless that hides what the elements are."""
    if dtype.shape:
        return f"{_type_text(dtype.base)} {list(dtype.shape)}"
    if dtype.names:
        return f"record of {', '.join(f'{name}: {_type_text(dtype[name])}' for name in dtype.names)}"
    if text := text_of(dtype):
        length = f"{dtype.itemsize // 4} characters" if dtype.kind == "U" else f"{text.length} bytes"
        return "string of " + ("variable length" if text.length is None else length)
    if (item := ragged_item(dtype)) is not None:
        return f"ragged array of {_type_text(item)}"
    if kind := notes_of(dtype).get("ref"):
        return "region reference" if "Region" in kind.__name__ else "object reference"
    return f"enumeration of {dtype}" if enum_members(dtype) else str(dtype)


def _layout_text(variable: Variable) -> str | None:
    """Describe a sparse, joined or virtual array. None for any other."""
    if isinstance(matrix := variable.array, SparseDataset):
        return f"sparse, as {matrix.format.upper()}"
    if not isinstance(storage := variable.info.storage, Parts):
        return None
    count, is_joined = len(storage.parts), isinstance(storage.parts, Members)
    return f"{'joined from' if is_joined else 'virtual, with'} {count:,} part{'s' * (count != 1)}"


def _of_quantity(quantity: Quantity) -> dict[str, Any]:
    return {"units": quantity.label, "names": list(quantity.names.items()), "unixMs": quantity.unix_ms}


def _channel_axis(variable: Variable, axes: list[dict[str, Any]]) -> int | None:
    """The axis that holds red, green and blue, if the array says or suggests that it is a colour picture."""
    candidates = [number for number, axis in enumerate(axes) if axis["size"] in (3, 4)][::-1] if len(axes) > 2 else []
    attrs = variable.attrs
    if word(attrs, "interpretation").startswith("rgb") or word(attrs, "IMAGE_SUBCLASS") == "IMAGE_TRUECOLOR":
        return next(iter(candidates), None)
    for number in candidates:
        is_usual = number == len(axes) - 1 and variable.array.dtype.base == "u1" and not axes[number]["coordinates"]
        if is_usual or axes[number]["label"].lower() in _CHANNEL_NAMES:
            return number
    return None


def _of_array(variable: Variable, file_path: str) -> dict[str, Any]:
    data, dtype = variable.array, variable.values(stored=True).dtype
    axes = [with_axis(variable, number, Axis.details) for number in range(len(variable.shape))]
    physical, stored = (variable.quantity(stored=each) for each in (False, True))
    found = {
        "kind": "dataset",
        "axes": axes,
        "dtype": for_page(_type_text(dtype)),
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
        filters, chunks = [each.name for each in variable.info.filters], data.chunks
        found["storage"] = {"chunks": chunks, "filters": filters, "layout": _layout_text(variable)}
        found["levels"] = [
            level._replace(path=for_page(file_path + level.path))._asdict() for level in coarser_levels(data)
        ]
        found["companions"] = [for_page(file_path + path) for path in auxiliary_signals(data)]
    return found

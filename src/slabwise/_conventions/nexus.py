"""NeXus and NXcanSAS: which array of a group is its signal, and which ones hold the coordinates of its axes."""

from __future__ import annotations

import posixpath
import re
from contextlib import suppress
from itertools import islice
from typing import Any

from slabwise._base.errors import NoSuchNameError
from slabwise._conventions.attributes import as_numbers, as_text
from slabwise._formats.node import Node

_FIELDS_CONSIDERED = 500


def names_in(value: Any) -> list[str]:
    """The names in an attribute, which is a list or, in older files, one string with separators."""
    items = [value] if isinstance(value, str | bytes) else value if _is_list(value) else ()
    return [name.strip() for item in items for name in re.split("[:,]", as_text(item).strip("[]")) if name.strip()]


def _is_list(value: Any) -> bool:
    return isinstance(value, list) or getattr(value, "ndim", 0) == 1


def class_of(group: Node) -> str:
    return as_text(group.attribute("NX_class"))


def signal_of(group: Node) -> str | None:
    """The name of the group's signal, or None. It may name a dangling link."""
    nx_class = class_of(group)
    classes = (nx_class, *(as_text(group.attribute(name)) for name in ("canSAS_class", "SAS_class")))
    usual = "I" if "SASdata" in classes else "value" if nx_class == "NXlog" else ""
    if (name := as_text(group.attribute("signal")) or usual) and group.has(name):
        return name
    if nx_class != "NXdata":
        return None
    for name in islice(group.names(), _FIELDS_CONSIDERED):
        with suppress(NoSuchNameError):
            if as_numbers(group.find(name).attribute("signal")) == [1]:  # the way before 2014
                return name
    return "data" if group.has("data") else None


def axes_of(root: Node, path: str, node: Node, ndim: int) -> list[str | None]:
    """For each axis, the name of the array beside it that holds its coordinates."""
    names, (above, own) = names_in(node.attribute("axes")), posixpath.split(path)
    group = root.find(above) if not names and root.has(above) else None
    if group is not None:
        names = _axes_in(group, own, node)
    found: list[str | None] = [None] * ndim
    for place, name in enumerate(names):
        axes = [place] if len(names) == ndim else []
        if group is not None and (stated := as_numbers(group.attribute(f"{name}_indices"))):
            axes = stated if not axes or stated == axes or _fits(group, name, node, stated) else axes
        if name not in (".", own) and "/" not in name and len(axes) == 1 and axes[0] in range(ndim):
            found[int(axes[0])] = found[int(axes[0])] or name
    return found


def _fits(group: Node, name: str, signal: Node, axes: list[Any]) -> bool:
    """Where a file contradicts itself about an axis, the lengths decide."""
    with suppress(NoSuchNameError):
        shape, field = signal.describe().shape, group.find(name)
        if field.kind == "dataset" and len(axes) == 1 and axes[0] in range(len(shape)):
            return field.describe().shape in ((shape[int(axes[0])],), (shape[int(axes[0])] + 1,))
    return False


def _axes_in(group: Node, own: str, node: Node) -> list[str]:
    """The axis names of the group's signal, if `node` is the signal or has its shape, as its errors do."""
    listed = names_in(group.attribute("axes"))
    signal = signal_of(group) or "data"
    names = listed or names_in(group.attribute(f"{signal}_axes")) or ["time"] * (class_of(group) == "NXlog")
    if not names or own in (signal, *names_in(group.attribute("auxiliary_signals"))):
        return names
    with suppress(NoSuchNameError):
        other = group.find(signal)
        if own not in names and other.kind == "dataset" and other.describe().shape == node.describe().shape:
            return names
    return []

"""OME's `multiscales`: the same image at several resolutions."""

from __future__ import annotations

import math
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from slabwise._base.errors import Error
from slabwise._base.shapes import Shape
from slabwise._formats.hdf5.scales import groups_above
from slabwise._formats.node import Node, absolute_name

_MALFORMED = (TypeError, LookupError, ValueError, AttributeError, ZeroDivisionError, Error)
_DEEPEST_LEVEL = 3  # how many groups above an array are searched for its pyramid


class RegularAxis(NamedTuple):
    name: str
    units: str
    step: float
    origin: float


class Level(NamedTuple):
    path: str
    shape: Shape
    factors: list[float]  # how many elements of the finest level make one of its own, along each axis


def _described(group: Node) -> dict[str, Any] | None:
    """The group's first `multiscales` entry, or None. Version 0.5 moved the attribute below "ome"."""
    with suppress(*_MALFORMED):
        found = (group.attribute("multiscales") or group.attribute("ome")["multiscales"])[0]
        if found["datasets"] and all(isinstance(level["path"], str) for level in found["datasets"]):
            return dict(found)
    return None


def finest_level(group: Node) -> str | None:
    """The path of the full-resolution array relative to the group, or None."""
    found = _described(group)
    return None if found is None else found["datasets"][0]["path"]


def _pyramid(root: Node, path: str) -> tuple[dict[str, Any], list[str]] | None:
    """The description that lists this array as a level, and the paths of all the levels."""
    for above, group in islice(groups_above(root, path), _DEEPEST_LEVEL):
        if found := _described(group):
            paths = [absolute_name(above, level["path"]) for level in found["datasets"]]
            return (found, paths) if path in paths else None
    return None


def _transform(owners: list[dict[str, Any]], axis: int) -> tuple[float, float]:
    step, origin = 1.0, 0.0
    for each in (each for owner in owners for each in owner.get("coordinateTransformations", ())):
        factor = float(each["scale"][axis]) if "scale" in each else 1
        step, origin = step * factor, origin * factor + (each["translation"][axis] if "translation" in each else 0)
    return step, origin


def regular_axis(root: Node, path: str, axis: int) -> RegularAxis | None:
    with suppress(*_MALFORMED):
        if found := _pyramid(root, path):
            pyramid, paths = found
            stated = pyramid["axes"][axis]
            stated = {"name": stated} if isinstance(stated, str) else stated  # as in version 0.3
            step, origin = _transform([pyramid["datasets"][paths.index(path)], pyramid], axis)
            return RegularAxis(str(stated["name"]), str(stated.get("unit", "")), step, origin)
    return None


def coarser_levels(root: Node, path: str, shape: Shape) -> list[Level]:
    """Empty unless the array is the finest level of its pyramid."""
    levels = []
    with suppress(*_MALFORMED):
        if not (found := _pyramid(root, path)) or path != found[1][0]:
            return []
        pyramid, paths = found
        finest, *others = pyramid["datasets"]
        for level, at in zip(others, paths[1:], strict=True):
            coarse, factors = root.find(at).describe().shape, []
            for axis, (size, smaller) in enumerate(zip(shape, coarse, strict=True)):
                stated = _transform([level], axis)[0] / _transform([finest], axis)[0]
                agrees = math.isfinite(stated) and abs(size / stated - smaller) <= 1  # older versions state none
                factors.append(1 if size == smaller else stated if agrees else size / smaller)
            levels.append(Level(at, coarse, factors))
    return levels

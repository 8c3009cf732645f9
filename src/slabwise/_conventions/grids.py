"""The attributes that stand for an image's coordinates in GeoTIFF, OME and MRC: how large its pixels are, and where."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from slabwise._conventions.attributes import as_numbers
from slabwise._selection.selection import Selection

_SCALE, _TIEPOINT, _MATRIX = "ModelPixelScaleTag", "ModelTiepointTag", "ModelTransformationTag"
_STEPS = {"PhysicalSizeX": "X", "PhysicalSizeY": "Y", "PhysicalSizeZ": "Z", "TimeIncrement": "T"}
_RESOLUTIONS = {"XResolution": "X", "YResolution": "Y"}
PIXEL_SIZE = ("voxel_size", _SCALE, "PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeXUnit", "PhysicalSizeYUnit")
PLACE = (_TIEPOINT, _MATRIX, "origin")
# These refer to the origin or the axes of the whole array, so they are wrong for a slice.
OF_THE_WHOLE = (
    *("voxel_size", _SCALE, _TIEPOINT, _MATRIX, *_STEPS, *_RESOLUTIONS, "XPosition", "YPosition", "RPCCoefficientTag"),
    *("GeoTransform", "origin", "start", "cell_lengths", "ImageDescription", "missing_pages", "axes", "actual_range"),
)


def axes_of_the_place(dims: tuple[str | None, ...]) -> set[int]:
    """The spatial axes. Parts that are joined along one of them are expected to have different origins."""
    named = {axis for axis, name in enumerate(dims) if (name or "").partition("_")[0] in ("X", "Y", "Z")}
    return named or set(range(len(dims)))


def of_slice(attrs: Mapping[str, Any], dims: tuple[str | None, ...], selection: Selection) -> dict[str, Any]:
    """The attributes in OF_THE_WHOLE that can be recomputed for a slice. `dims` are the whole array's."""
    spans = {(name or "").partition("_")[0]: span for name, span in zip(dims, selection.ranges, strict=True)}
    x, y, z = (spans.get(name, range(1)) for name in "XYZ")
    numbers = {name: np.array(as_numbers(attrs[name]), "f8") for name in OF_THE_WHOLE if name in attrs}
    found: dict[str, Any] = {}
    for name, axis in (_STEPS | _RESOLUTIONS).items():
        if len(numbers.get(name, ())) == 1:
            found[name] = numbers[name][0] * float(abs(spans.get(axis, range(1)).step)) ** (1 if name in _STEPS else -1)
    if len(size := numbers.get("voxel_size", ())) == 3:
        found["voxel_size"] = size * np.abs([x.step, y.step, z.step])
    axes = [axis for axis in selection.axes if axis is not None]
    if axes != sorted(axes) or min(x.step, y.step, z.step) < 0 or not {"X", "Y"} <= spans.keys():
        return found
    if len(size) == len(numbers.get("origin", ())) == 3:
        found["origin"] = numbers["origin"] + size * np.array([x.start, y.start, z.start])
        found |= {"start": attrs["start"]} if "start" in attrs and x.step == y.step == z.step == 1 else {}
    # GeoTIFF counts from a pixel's corner unless it says otherwise, and the centres have to stay where they are.
    half = 0.5 * (as_numbers(attrs.get("GTRasterTypeGeoKey")) != [2])
    steps = np.array([x.step, y.step, 1.0])
    corner = np.array([x.start, y.start, 0]) + half * (1 - steps)
    if len(scale := numbers.get(_SCALE, ())) == 3 and len(tie := numbers.get(_TIEPOINT, ())) == 6:
        place = tie[3:] + (corner - tie[:3]) * scale * np.array([1, -1, 1])
        found |= {_SCALE: scale * steps, _TIEPOINT: np.concatenate([np.zeros(3), place])}
    if len(numbers.get(_MATRIX, ())) == 16:
        moved = np.diag([*steps, 1])
        moved[:3, 3] = corner
        found[_MATRIX] = (numbers[_MATRIX].reshape(4, 4) @ moved).ravel()
    return found

"""The axes of an image as OME-Zarr 0.5 describes them (ngff.openmicroscopy.org/0.5), from what its source says."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from slabwise._base.errors import BadValueError
from slabwise._conventions.attributes import as_numbers, as_text
from slabwise._write.tree.entries import Entry
from slabwise._write.tree.omissions import leave_out

ORDER, SPACE = "tczyx", "zyx"
_ALIASES = {"time": "t", "channel": "c", "s": "c", "band": "c"}  # TIFF calls the colours of a pixel its samples
_LENGTHS = {
    "angstrom": ("\N{LATIN SMALL LETTER A WITH RING ABOVE}", "a"),
    "picometer": ("pm",),
    "nanometer": ("nm",),
    "micrometer": ("\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "um", "micron"),
    "millimeter": ("mm",),
    "centimeter": ("cm",),
    "meter": ("m",),
    "kilometer": ("km",),
    "inch": ("in", "inches"),
}
_TIMES = {
    "nanosecond": ("ns",),
    "microsecond": ("\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s", "us"),
    "millisecond": ("ms", "msec"),
    "second": ("s", "sec"),
    "minute": ("min",),
    "hour": ("h", "hr"),
    "day": ("d",),
}
_RESOLUTION_UNITS, _SCREEN_DPI = {2: "inch", 3: "centimeter"}, (1, 72, 96)  # placeholders, not real resolutions


class Axis(NamedTuple):
    name: str
    source: int  # its position among the value's axes
    step: float | None = None
    unit: str | None = None
    origin: float = 0.0

    def described(self) -> dict[str, str]:
        kind = {"t": "time", "c": "channel"}.get(self.name, "space")
        return {"name": self.name, "type": kind} | ({"unit": self.unit} if self.unit else {})


def axes_of(entry: Entry, label: str) -> list[Axis]:
    """The image's axes, in the order that OME-Zarr prescribes."""
    dims = entry.dims or (None,) * len(entry.value.shape)
    axes = [
        _from_attributes(Axis(name, at), entry.attrs)
        for at, name in enumerate(_letters(dims, entry.value.shape, label))
    ]
    for name, coordinate in entry.coordinates.items():
        found = (
            _from_coordinate(axes[dims.index(name)], coordinate)
            if coordinate.dims == (name,) and name in dims
            else None
        )
        if found is None:
            leave_out(f"{label}: OME-Zarr cannot hold the coordinate {name!r}, which is no row of even, rising steps")
        else:
            axes[found.source] = found
    return sorted(axes, key=lambda axis: ORDER.index(axis.name))


def _letters(dims: tuple[str | None, ...], shape: tuple[int, ...], label: str) -> list[str]:
    """OME-Zarr's name for each axis. Unknown ones take the free names from the last axis back: x, y, z, c, t."""
    words = [(name or "").partition("_")[0].lower() for name in dims]
    letters = [word if word in list(ORDER) else _ALIASES.get(word, "") for word in words]
    if not any(letters) and len(shape) > 2 and shape[-1] in (3, 4) and min(shape[-3:-1]) > 4:
        letters[-1] = "c"  # the colours of a picture
    left = [letter for letter in ORDER if letter not in letters]
    letters = [letter or (left.pop() if left else "") for letter in reversed(letters)][::-1]
    if not all(letters) or len(set(letters)) < len(letters) or sum(letter in SPACE for letter in letters) < 2:
        raise BadValueError(
            f"{label}: a pyramid has two or three of the axes z, y and x, and perhaps t and c, but the value has the "
            f"shape {shape} and the dims {dims}. Take a slice, or name its axes with dims=."
        )
    return letters


def _unit(text: Any, axis: Axis) -> str | None:
    word = as_text(text).partition(" since ")[0].strip().lower().replace("metre", "meter")
    known = _TIMES if axis.name == "t" else _LENGTHS
    spellings = {word, word.removesuffix("s") if len(word) > 3 else word}
    return next((name for name, others in known.items() if spellings & {name, *others}), None)


def _positive(value: Any, at: int = 0, count: int = 1) -> float | None:
    numbers = as_numbers(value)
    if len(numbers) != count or not (math.isfinite(numbers[at]) and numbers[at] > 0):
        return None
    single = np.float32(numbers[at])  # by its shortest digits, so that 0.1 does not become 0.10000000149
    return float(str(single)) if single == np.float64(numbers[at]) else float(numbers[at])


def _from_attributes(axis: Axis, attrs: dict[str, Any]) -> Axis:
    """The axis with the step and unit from the attributes of OME, ImageJ, MRC or TIFF."""
    if axis.name == "c":
        return axis
    name = "TimeIncrement" if axis.name == "t" else f"PhysicalSize{axis.name.upper()}"
    if step := _positive(attrs.get(name)):
        return axis._replace(step=step, unit=_unit(attrs.get(f"{name}Unit"), axis))
    if axis.name in SPACE and (step := _positive(attrs.get("voxel_size"), at := "xyz".index(axis.name), 3)):
        origin = numbers[at] if len(numbers := as_numbers(attrs.get("origin"))) == 3 else 0
        return axis._replace(step=step, unit="angstrom", origin=float(origin) if math.isfinite(origin) else 0.0)
    unit = _RESOLUTION_UNITS.get(int(_positive(attrs.get("ResolutionUnit")) or 0))
    if unit and (count := _positive(attrs.get(f"{axis.name.upper()}Resolution"))) and count not in _SCREEN_DPI:
        return axis._replace(step=1 / count, unit=unit)
    return axis


def _from_coordinate(axis: Axis, coordinate: Entry) -> Axis | None:
    """The axis with its coordinate's start and step, or None unless that rises evenly."""
    if coordinate.value.dtype.kind not in "iuf" or not coordinate.value.size or "scale_factor" in coordinate.attrs:
        return None
    values = coordinate.value.everything().astype("f8")
    step = (values[-1] - values[0]) / (len(values) - 1) if len(values) > 1 else axis.step or 1.0
    if not (step > 0 and (abs(values - values[0] - step * np.arange(len(values))) <= 1e-3 * step).all()):
        return None
    return axis._replace(
        step=float(step), unit=_unit(coordinate.attrs.get("units"), axis) or axis.unit, origin=float(values[0])
    )


def multiscales(axes: list[Axis], factors: list[tuple[int, ...]], method: str) -> dict[str, Any]:
    """`factors` has, for each level, how many of the first level's elements make one of its own along each axis."""
    datasets = []
    for level, own in enumerate(factors):
        steps = [axis.step or 1.0 for axis in axes]
        # A coordinate is that of an element's centre.
        shifts = [(factor - 1) / 2 * step * (method == "mean") for factor, step in zip(own, steps, strict=True)]
        scale = [step * factor for step, factor in zip(steps, own, strict=True)]
        translation = [axis.origin + shift for axis, shift in zip(axes, shifts, strict=True)]
        moves = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": translation}]
        datasets.append({"path": str(level), "coordinateTransformations": moves})
    image = {"name": "image", "axes": [axis.described() for axis in axes], "datasets": datasets, "type": method}
    return {"version": "0.5", "multiscales": [image]}

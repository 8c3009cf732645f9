"""The names and coordinates of an array's axes, from NeXus, dimension scales, CF or OME."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._api.dataset import Dataset
from slabwise._api.group import Group
from slabwise._base.errors import Error
from slabwise._viewer import conventions, pyramids
from slabwise._viewer.conventions import base_name, member_of, nexus_names, parent_of
from slabwise._viewer.quantities import Quantity, as_real, is_drawable
from slabwise._viewer.text import as_text, attribute, word, words
from slabwise._viewer.variables import Variable

_SAMPLES = 2048
_NORTH = re.compile(r"degrees?_?n(orth)?|(grid_)?lat(itude)?|projection_y_(angular_)?coordinate", re.IGNORECASE)
_EAST = re.compile(r"degrees?_?e(ast)?|(grid_)?lon(gitude)?|projection_x_(angular_)?coordinate", re.IGNORECASE)


@dataclass(frozen=True)
class Axis:
    size: int
    label: str
    quantity: Quantity = field(default_factory=Quantity)
    read: Callable[[slice], NDArray[Any]] | None = None  # its coordinates
    compass: str = ""  # "north" or "east"
    is_upward: bool = False  # whether index 0 belongs at the bottom of a picture
    is_wordy: bool = False  # whether its coordinates are dates or names
    long_name: str = ""

    def samples(self, start: int, stop: int) -> dict[str, Any]:
        """The coordinates in a range, or of a long range evenly spaced ones and the last."""
        indices = range(self.size)[start:stop]
        if self.read is None or not indices:
            return {"indices": [], "texts": [], "values": None, "time": False}
        spaced = indices[:: -(-len(indices) // _SAMPLES)]
        parts = [spaced] if spaced[-1] == indices[-1] else [spaced, indices[-1:]]
        values = np.concatenate([self.read(slice(part.start, part.stop, part.step)) for part in parts])
        return {
            "indices": [index for part in parts for index in part],
            "texts": [_coordinate_text(each) for each in self.quantity.spelled(values)],
            "values": self._places(values),
            "time": self.quantity.unix_ms is not None,
        }

    def _places(self, values: NDArray[Any]) -> Any:
        """Numbers between which ticks can be set: they only rise or only fall."""
        quantity = self.quantity
        if not is_drawable(values.dtype) or quantity.names or (quantity.calendar and not quantity.unix_ms):
            return None
        factor, offset = quantity.unix_ms or (1, 0)
        with np.errstate(all="ignore"):
            places = as_real(values).astype(float) * factor + offset
            steps = np.diff(places)
        is_monotonic = steps.size and np.isfinite(places).all() and ((steps > 0).all() or (steps < 0).all())
        return places.tolist() if is_monotonic else None


def _coordinate_text(value: Any) -> str:
    """Without the noise in the last digit that computing a coordinate leaves."""
    return as_text(float(f"{value:.15g}") if isinstance(value, float) else value, 60)


def _fits(source: Any, size: int) -> bool:
    """A histogram's axis has its edges, which are one more."""
    return isinstance(source, Dataset) and source.shape in ((size,), (size + 1,))


def _nexus_source(data: Dataset, group: Group, number: int) -> Any:
    names, size = nexus_names(data.attrs, "axes"), data.shape[number]
    signal = None if names else conventions.nexus_signal(group)
    if signal is not None and signal.shape == data.shape:
        names = nexus_names(group.attrs, "axes") or nexus_names(group.attrs, f"{base_name(signal)}_axes")
        names = names or ["time"] * (word(group.attrs, "NX_class") == "NXlog")
    in_place = names[number : number + 1] if len(names) == data.ndim else []
    by_indices = [name for name in names if nexus_names(group.attrs, f"{name}_indices") == [str(number)]]
    return next((found for name in in_place + by_indices if _fits(found := member_of(group, name), size)), None)


def _scale(data: Dataset, group: Group, number: int) -> Any:
    scales = attribute(data.attrs, "DIMENSION_LIST")
    if isinstance(scales, np.ndarray) and scales.ndim == 1 and number < len(scales) and np.ndim(scales[number]) == 1:
        return next((member_of(group, each) for each in scales[number]), None)
    return None


def _coordinate_variable(group: Group | None, name: str | None) -> Any:
    """CF looks for it in the variable's group, and then in those above."""
    while name and group is not None:
        if isinstance(found := member_of(group, name), Dataset):
            return found
        group = None if group.name == "/" else parent_of(group)
    return None


def _compass(source: Dataset) -> str:
    hints = [word(source.attrs, "units"), word(source.attrs, "standard_name"), base_name(source)]
    for side, pattern, letter in (("north", _NORTH, "Y"), ("east", _EAST, "X")):
        if any(map(pattern.fullmatch, hints)) or word(source.attrs, "axis") == letter:
            return side
    return ""


def _with_coordinates(axis: Axis, source: Dataset) -> Axis:
    values, quantity = source.unpacked, Quantity.of(source.dtype, source.attrs)
    are_edges = len(values) > axis.size and values.dtype.kind in "iuf"

    def read(part: slice) -> NDArray[Any]:
        lower = values[: axis.size][part].read()
        return lower / 2 + values[1:][part].read() / 2 if are_edges else lower

    compass, positive = _compass(source), word(source.attrs, "positive").lower()
    is_upward = False
    if (compass == "north" or positive in ("up", "down")) and values.dtype.kind in "iuf" and axis.size > 1:
        first, last = read(slice(None, None, axis.size - 1))
        is_upward = bool(first > last if positive == "down" else first < last)
    is_wordy = bool(quantity.calendar or quantity.names) or values.dtype.kind not in "iuf"
    return Axis(axis.size, axis.label, quantity, read, compass, is_upward, is_wordy, word(source.attrs, "long_name"))


def _swath_rises(data: Dataset, group: Group, number: int) -> bool:
    """Whether latitude grows along the rows of a curved grid, whose coordinates have two axes."""
    for name in " ".join(words(data.attrs, "coordinates")).split() if number == data.ndim - 2 else ():
        source = member_of(group, name)
        if isinstance(source, Dataset) and source.shape == data.shape[-2:] and _compass(source) == "north":
            ends = as_real(source.unpacked[:: max(source.shape[0] - 1, 1), source.shape[1] // 2].read())
            return bool(ends[0] < ends[-1])
    return False


def _described(axis: Axis, data: Dataset, number: int) -> Axis:
    name = dict(enumerate(conventions.dims_of(data))).get(number)
    axis = replace(axis, label=name or axis.label)
    if (group := parent_of(data)) is None:
        return axis
    if regular := pyramids.axis_of(data, number):
        label, units, step, origin = regular
        indices = range(axis.size)
        read = (lambda part: np.round(np.array(indices[part]) * step + origin, 12)) if units else None
        return Axis(axis.size, label or axis.label, Quantity(units), read)
    nexus = _nexus_source(data, group, number)
    source = nexus or _scale(data, group, number) or _coordinate_variable(group, name)
    if not _fits(source, axis.size) or source == data or conventions.holds_no_data(source):
        return replace(axis, is_upward=bool(data.size) and _swath_rises(data, group, number))
    return _with_coordinates(replace(axis, label=base_name(source) if nexus or not name else name), source)


def axis_of(variable: Variable, number: int, size: int) -> Axis:
    axis, data = Axis(size, f"axis {number}"), variable.array
    if isinstance(data, Dataset) and number < data.ndim:
        with contextlib.suppress(Error):  # an axis with broken metadata keeps its number
            return _described(axis, data, number)
    return axis

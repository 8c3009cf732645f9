"""An axis as the page shows it: its label, and its coordinates as texts and as places."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from slabwise._arrays.indices import as_column, as_slice
from slabwise._base.cached import cached_property
from slabwise._base.errors import BadValueError, ChangedError, Error
from slabwise._conventions import axes
from slabwise._conventions.variables import Variable as Whole
from slabwise._joins.members import Members
from slabwise._joins.recipe import JoinedNode
from slabwise._viewer.quantities import Quantity, as_real, is_drawable
from slabwise._viewer.text import BRIEF_CHARACTERS, as_text, for_page
from slabwise._viewer.variables import Variable

T = TypeVar("T")
_SAMPLES = 2048


@dataclass(frozen=True)
class Axis:
    label: str
    span: range  # the indices of the stored axis that are shown
    stored: axes.Axis
    files: Members | None = None  # the files that are joined along it
    problem: str = ""  # why it has no coordinates

    @property
    def size(self) -> int:
        return len(self.span)

    @property
    def has_coordinates(self) -> bool:
        return self.stored.coordinates is not None

    @cached_property
    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(int) if (found := self.stored.coordinates) is None else found.read(slice(0)).dtype

    @cached_property
    def quantity(self) -> Quantity:
        if (found := self.stored.coordinates) is None:
            return Quantity()
        return Quantity.of(self._dtype, found.encoding)

    @property
    def has_places(self) -> bool:
        """Whether its coordinates are numbers between which ticks can be set."""
        quantity = self.quantity
        return self.has_coordinates and is_drawable(self._dtype) and bool(quantity.unix_ms or not quantity.has_labels)

    def read(self, indices: range) -> NDArray[Any]:
        """The coordinates at ascending indices, as far as they have been written. Without any, the indices."""
        if (found := self.stored.coordinates) is None:
            return as_column(indices)
        stored = self.span[as_slice(indices)]
        return found.read(as_slice(stored) if stored and stored[0] < found.length else slice(0))

    def places(self, indices: range) -> NDArray[np.float64]:
        """The coordinates as floats, with NaN for a missing one. Dates are milliseconds since 1970."""
        (factor, offset), values = self.quantity.unix_ms or (1, 0), as_real(self.read(indices))
        places = np.full(len(indices), np.nan)
        with np.errstate(all="ignore"):
            np.multiply(values, factor, out=places[: len(values)], dtype=float)
            places += offset
        return places

    def spelled(self, indices: range) -> list[Any]:
        items = self.quantity.spelled(self.read(indices))
        return items + [""] * (len(indices) - len(items))

    def details(self) -> dict[str, Any]:
        quantity, stored = self.quantity, self.stored
        encoding = stored.coordinates and stored.coordinates.encoding
        return {
            "size": self.size,
            "label": for_page(self.label),
            "title": for_page(stored.long_name[:BRIEF_CHARACTERS] or self.label),
            "units": quantity.label,
            "unitsKey": repr((encoding.units.quantity, encoding.units.step)) if encoding and quantity.label else "",
            "coordinates": self.has_coordinates,
            "time": quantity.unix_ms is not None,
            "compass": stored.compass,
            "upward": stored.is_upward == (self.span.step > 0),
            "wordy": quantity.has_labels or self._dtype.kind not in "iuf",
            "files": self.files is not None,
            "problem": self.problem,
        }

    def samples(self, start: int, stop: int | None) -> dict[str, Any]:
        """The coordinates in a range, or of a long range evenly spaced ones and the last."""
        indices = range(self.size)[start:stop]
        spaced = indices[:: max(-(-len(indices) // _SAMPLES), 1)]
        parts = [spaced] if spaced[-1:] == indices[-1:] else [spaced, indices[-1:]]
        listed = [index for part in parts for index in part]
        found = {"indices": listed, "texts": [], "values": None, "files": self._file_names(listed)}
        if self.has_coordinates:
            found["texts"] = [_coordinate_text(each) for part in parts for each in self.spelled(part)]
        if self.has_places and is_ordered(places := np.concatenate([self.places(part) for part in parts])):
            found["values"] = places.tolist() if len(places) > 1 else None
        return found

    def _file_names(self, indices: list[int]) -> list[str]:
        """The name of the file at each index, without the folder that all files share."""
        if (files := self.files) is None:
            return []
        ends = [files.member(number).source.label for number in (0, len(files) - 1)]
        skipped = len(os.path.dirname(os.path.commonprefix(ends)))  # noqa: RUF071  # these may be URLs
        numbers = np.searchsorted(files.starts, [self.span[index] for index in indices], "right") - 1
        labels = (files.member(number).source.label for number in numbers.tolist())
        return [
            for_page(each[skipped:].lstrip("/\\") if each[:skipped] == ends[0][:skipped] else each) for each in labels
        ]


def is_ordered(places: NDArray[Any]) -> bool:
    """Whether they are finite, and only rise or only fall. Some may be equal, but not all."""
    if len(places) < 2 or not np.isfinite(places[[0, -1]]).all():
        return bool(np.isfinite(places).all())
    follows = np.greater_equal if places[-1] > places[0] else np.less_equal
    return bool(places[-1] != places[0] and follows(places[1:], places[:-1]).all())


def _coordinate_text(value: Any) -> str:
    """A coordinate as text, without rounding noise in its last digit."""
    return as_text(float(f"{value:.15g}") if isinstance(value, float) else value, 60)


def with_axis(variable: Variable, number: int, work: Callable[[Axis], T]) -> T:
    """Call `work` with an axis. That is valid for one version of the file, so it must not be kept."""
    if number >= len(variable.shape):
        raise BadValueError(f"{variable.name} has no axis {number}.")
    label = f"axis {number}"
    if (place := variable.stored_axis(number)) is None:
        return work(Axis(label, range(variable.shape[number]), axes.Axis(None)))
    stored, span = place

    def answer(whole: Whole) -> T:
        members = whole.node.members if isinstance(whole.node, JoinedNode) else None
        files = members if members is not None and members.axis == stored and len(members) > 1 else None
        try:
            found = axes.axis_of(whole, stored)
        except ChangedError:
            raise
        except Error as error:
            return work(Axis(label, span, axes.Axis(None), files, str(error)))
        return work(Axis(found.name or label, span, found, files))

    return variable.ask(answer)

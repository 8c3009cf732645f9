"""Selections by integers, slices, `...` and None, which compose."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from slabwise._errors import BadIndexError
from slabwise._selection.lanes import Request, Span
from slabwise._selection.parts import Part, narrow, split_key
from slabwise._shapes import Shape


@dataclass(frozen=True, slots=True)
class Selection:
    rank: int  # of the source
    ranges: tuple[range, ...]  # one for each axis of the source, then one for each axis that None added
    kept: tuple[int, ...]  # which ranges are the axes of the result

    @classmethod
    def everything(cls, shape: Shape) -> Selection:
        return cls(len(shape), tuple(map(range, shape)), tuple(range(len(shape))))

    @property
    def shape(self) -> Shape:
        return tuple(len(self.ranges[axis]) for axis in self.kept)

    def select(self, key: Any, label: str, *, role: str = "a View") -> Selection:
        return self.select_parts(split_key(key, len(self.kept), label), label, role=role)

    def select_parts(self, parts: list[Part], label: str, *, role: str = "a View") -> Selection:
        ranges, kept = list(self.ranges), []
        axes = enumerate(self.kept)
        for part in parts:
            if isinstance(part, np.ndarray):
                raise BadIndexError(
                    f"{label}: {role} takes integers, slices, ... and None. To read lists and masks, index the Dataset."
                )
            if part is None:
                kept.append(len(ranges))
                ranges.append(range(1))
            elif isinstance(part, int | slice):
                place, axis = next(axes)
                ranges[axis] = narrow(ranges[axis], part, place, label)
                if isinstance(part, slice):
                    kept.append(axis)
        return Selection(self.rank, tuple(ranges), tuple(kept))

    def spans(self) -> list[Span]:
        return [Span(axis, self.ranges[axis]) for axis in range(self.rank)]

    def request(self, *, scalar: bool = False) -> Request:
        return Request(tuple(self.spans()), self.shape, scalar)

    def in_result(self, by_source_axis: tuple[slice, ...]) -> tuple[slice, ...]:
        """Turn slices of this selection's ranges into slices of its result."""
        return tuple(by_source_axis[axis] if axis < self.rank else slice(0, 1) for axis in self.kept)

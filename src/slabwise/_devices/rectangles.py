"""A strided copy, as the two-dimensional copies that drivers can do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from slabwise._base.shapes import Shape
from slabwise._devices.driver import LARGEST_PITCH, Rows


class Side(NamedTuple):
    memory: Any
    offset: int
    strides: Shape


def rectangles(target: Side, source: Side, shape: Shape, item_bytes: int) -> Iterator[tuple[Rows, Rows, int, int]]:
    """Arguments for a driver's copy: the target, the source, the width of a row and the number of rows."""
    axes: list[tuple[int, int, int]] = [(item_bytes, 1, 1)]  # size and both strides, fastest first
    for size, to, of in sorted(zip(shape, target.strides, source.strides, strict=True), key=lambda axis: axis[1]):
        inner_size, inner_to, inner_of = axes[-1]
        if (to, of) == (inner_size * inner_to, inner_size * inner_of):
            axes[-1] = inner_size * size, inner_to, inner_of
        elif size > 1:
            axes.append((size, to, of))
    width = axes.pop(0)[0]
    as_rows = [axis for axis in axes if width <= min(axis[1:]) and max(axis[1:]) <= LARGEST_PITCH]
    count, to_pitch, from_pitch = longest = max(as_rows, default=(1, width, width))
    if as_rows:
        axes.remove(longest)
    for place in np.ndindex(*(size for size, _, _ in axes)):
        to = target.offset + sum(at * axis[1] for at, axis in zip(place, axes, strict=True))
        of = source.offset + sum(at * axis[2] for at, axis in zip(place, axes, strict=True))
        yield Rows(target.memory, to, to_pitch), Rows(source.memory, of, from_pitch), width, count

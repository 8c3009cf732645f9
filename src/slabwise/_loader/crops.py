"""Where each sample's crop lies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from slabwise._base.errors import BadValueError
from slabwise._base.shapes import Shape
from slabwise._loader.sampler import Draw
from slabwise._loader.shuffle import fractions, generator, key_of
from slabwise._selection.indexers import Column

CropAt: TypeAlias = Callable[[int, "np.random.Generator"], Any]  # quoted, or NumPy would import `random` now


@dataclass(frozen=True)
class Crop:
    """A window on the last axes. Without sides, or on a sample with fewer axes, it is the whole sample."""

    sides: Shape = ()
    place: tuple[float, ...] | None = None  # from 0 to 1 on each of those axes; None for a random one
    is_limit: bool = False  # a shorter sample is taken whole, and padded

    def applies_to(self, shape: Shape | Column) -> bool:
        return 0 < len(self.sides) <= len(shape)

    def window(self, shape: Shape, label: str) -> Shape:
        if not self.applies_to(shape):
            return shape
        window = shape[: -len(self.sides)] + self.sides
        if self.is_limit:
            return tuple(map(min, window, shape))
        if any(side > size for side, size in zip(window, shape, strict=True)):
            raise BadValueError(f"{label}: the crop {self.sides} is larger than the sample, of shape {shape}.")
        return window

    def windows(self, shapes: Column, label: Callable[[int], str]) -> Column:
        """As `window`, for shapes that are the rows of a table."""
        windows = shapes.copy()
        if self.applies_to(shapes[0]):
            last = windows[:, -len(self.sides) :]
            for slot in np.flatnonzero((last < self.sides).any(axis=1))[:1].tolist():
                self.window(tuple(shapes[slot].tolist()), label(slot))  # raises unless it may be shorter
            np.minimum(last, self.sides, out=last)
        return windows

    def corners(self, shape: Shape | Column, numbers: Column, key: int) -> Column:
        """The corner of each sample's crop. Fields of one size get the same corner, and others one in proportion.

        Each side of `shape` may be a column, with a value for each sample.
        """
        corners = np.zeros((len(numbers), len(shape)), np.int64)
        for back in range(1, len(self.sides) + 1) if self.applies_to(shape) else ():
            room = np.maximum(shape[-back] - self.sides[-back], 0)
            if self.place is None:
                corners[:, -back] = fractions(numbers, key_of(key, back)) * (room + 1)
            else:
                corners[:, -back] = self.place[-back] * room
        return corners


class CropPlaces:
    """The crop positions of one batch. A centre from `crop_at` is in the coordinates of the first cropped field."""

    def __init__(self, draw: Draw, key: int, crop_at: CropAt | None) -> None:
        self._draw, self._key = draw, key
        self._centres: dict[int, Any] = {}
        self._shapes: dict[int, tuple[str, Shape]] = {}
        if crop_at is not None:
            for slot, (index, position) in enumerate(zip(draw.indices.tolist(), draw.positions.tolist(), strict=True)):
                if (centre := crop_at(index, generator(key, position))) is not None:
                    self._centres[slot] = centre

    def corners(self, field: str, crop: Crop, shape: Shape, slots: range | None = None) -> Column:
        """The corners for samples of one shape. A later call for a slot corrects an earlier one."""
        slots = range(len(self._draw.indices)) if slots is None else slots
        corners = crop.corners(shape, self._draw.crop_numbers[slots.start : slots.stop], self._key)
        for slot in filter(self._centres.__contains__, slots) if self._centres and crop.applies_to(shape) else ():
            if self._shapes.get(slot, (field,))[0] == field:
                self._shapes[slot] = field, shape
            first = self._shapes[slot][1]
            centre = self._centre(slot, len(crop.sides), len(first))
            for back in range(1, len(crop.sides) + 1):
                size, side = shape[-back], min(crop.sides[-back], shape[-back])
                middle = (np.floor(centre[-back]) + 0.5) * size / max(first[-back], 1)
                corners[slot - slots.start, -back] = np.clip(np.floor(middle) - side // 2, 0, size - side)
        return corners

    def corners_of_each(self, field: str, crop: Crop, shapes: Column) -> Column:
        """The corners for samples that differ in shape. `shapes` has a row for each."""
        corners = crop.corners(shapes.T, self._draw.crop_numbers, self._key)
        for slot in self._centres:
            corners[slot] = self.corners(field, crop, tuple(shapes[slot].tolist()), range(slot, slot + 1))[0]
        return corners

    def _centre(self, slot: int, least: int, most: int) -> Any:
        given = self._centres[slot]
        try:
            centre = np.atleast_1d(np.asarray(given.tolist() if hasattr(given, "tolist") else given, np.float64))
        except (TypeError, ValueError):
            centre = np.empty(0)
        if centre.ndim != 1 or not least <= len(centre) <= most or not np.isfinite(centre).all():
            raise BadValueError(
                f"crop_at gave {given!r:.80} for sample {self._draw.indices[slot]}. It must give None, or a finite "
                f"number for each of the {least} cropped axes."
            )
        return centre


def slices(corner: Column, window: Shape) -> tuple[slice, ...]:
    return tuple(slice(start, start + side) for start, side in zip(corner.tolist(), window, strict=True))

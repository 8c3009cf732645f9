"""A dataset's grid of chunks, and the ways in which the indexes number it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slabwise._formats.hdf5.metadata import bad_index
from slabwise._selection.lanes import Column
from slabwise._shapes import Shape, grid_of, steps_of

UNLIMITED = 2**64 - 1


@dataclass(frozen=True)
class Grid:
    shape: Shape
    max_shape: Shape
    chunk_shape: Shape
    chunk_bytes: int

    @cached_property
    def counts(self) -> Shape:
        return grid_of(self.shape, self.chunk_shape)

    def coordinates(self, keys: Column) -> tuple[Column, ...]:
        return np.unravel_index(keys, self.counts)

    def slot_steps(self, slot_bytes: int = 1) -> Shape:
        """The array indexes have a slot for each chunk of the largest shape, with the unlimited axis slowest."""
        order = sorted(range(len(self.shape)), key=lambda axis: self.max_shape[axis] != UNLIMITED)
        room = grid_of(self.max_shape, self.chunk_shape)
        inner = [room[axis] for axis in order[1:]]
        too_small = any(have < need for have, need in zip(room, self.counts, strict=True))
        if too_small or max(self.counts[order[0]], 1) * math.prod(inner) * slot_bytes >= 2**62:
            raise bad_index("it does not fit the dataset's largest shape")
        steps = steps_of([1, *inner])
        return tuple(steps[order.index(axis)] for axis in range(len(order)))

    def slots(self, keys: Column) -> Column:
        steps = self.slot_steps()
        if steps == steps_of(self.counts):
            return keys
        slots: Column = np.add.reduce([at * step for at, step in zip(self.coordinates(keys), steps, strict=True)])
        return slots

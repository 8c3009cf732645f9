"""The rows or the columns that are wanted, in the order of storage."""

from __future__ import annotations

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from slabwise._arrays.indices import Indices


class Picks(NamedTuple):
    indices: Indices  # sorted, and may repeat
    places: Indices  # of each in the result

    @classmethod
    def of(cls, given: Indices) -> Picks:
        places = range(len(given))
        if isinstance(given, range):
            return cls(given, places) if given.step > 0 else cls(given[::-1], places[::-1])
        if (given[1:] >= given[:-1]).all():
            return cls(given, places)
        order = np.argsort(given, kind="stable")
        return cls(given[order], order)

    @property
    def length(self) -> int:
        return len(self.indices)

    def part(self, where: slice) -> Picks:
        return Picks(self.indices[where], self.places[where])

    def within(self, start: int, size: int) -> Picks:
        """The picks inside one block of the matrix, counted from its start."""
        indices, places = self.part(slice(bisect_left(self.indices, start), bisect_left(self.indices, start + size)))
        if isinstance(indices, range):
            return Picks(range(indices.start - start, indices.stop - start, indices.step), places)
        return Picks(indices - start, places)

    def are_all_of(self, size: int) -> bool:
        """Whether they are the whole axis, in order."""
        return all(isinstance(each, range) and each == range(size) for each in self)

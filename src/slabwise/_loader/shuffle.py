"""Shuffles without state: position in, index out.

Saved states depend on every bit of these functions, so a change needs a new state version.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._selection.indexers import Column

_LARGEST_SORTED = 4096  # a Feistel network is not uniform on small domains
_ROUNDS = 6
_LANES = 8


def key_of(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest(), "little")


def hashed(values: NDArray[Any], key: int) -> NDArray[np.uint64]:
    """SplitMix64's output at these steps from the key."""
    bits: NDArray[Any] = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> 31), np.uint64)


def below(values: NDArray[Any], key: int, count: int) -> Column:
    return (hashed(values, key) % np.uint64(count)).astype(np.int64)


def fractions(values: NDArray[Any], key: int) -> NDArray[np.float64]:
    """A uniform number in [0, 1) for each value."""
    return (hashed(values, key) >> 11) * 2.0**-53


def generator(key: int, position: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64([key, position]))


@lru_cache(maxsize=64)
def _small_permutation(count: int, key: int) -> Column:
    return np.argsort(hashed(np.arange(count), key), kind="stable")


def permuted(positions: Column, count: int, key: int) -> Column:
    if count <= _LARGEST_SORTED:
        return _small_permutation(count, key)[positions]
    # A Feistel network on a square just large enough; whatever lands outside goes through it again.
    side, result, pending = math.isqrt(count - 1) + 1, positions.copy(), np.arange(len(positions))
    keys = [key_of(key, turn) for turn in range(_ROUNDS)]
    rounds: list[Callable[[Column], Column]] = [partial(below, key=each, count=side) for each in keys]
    if side <= len(positions):  # looking up is several times faster than hashing
        rounds = [each(np.arange(side)).take for each in rounds]
    while len(pending):
        left = result[pending] // side
        right = result[pending] - left * side
        for shift in rounds:
            left, right = right, left + shift(right)
            right -= side * (right >= side)
        result[pending] = left * side + right
        pending = pending[result[pending] >= count]
    return result


@dataclass(frozen=True)
class Chunking:
    rows: int  # of one chunk
    first: int  # the first sample that starts a chunk
    window_chunks: int

    def in_runs(self, positions: Column, count: int, key: int) -> Column:
        """The chunks in random order, each whole. The odd rows at both ends make one short chunk."""
        whole, odd = divmod(count, self.rows)
        gap = key_of(key, "odd") % (whole + 1) * self.rows
        is_odd = (positions >= gap) & (positions < gap + odd)
        chunks, within = np.divmod(np.where(positions >= gap, positions - odd, positions)[~is_odd], self.rows)
        indices = positions - gap + whole * self.rows
        indices[~is_odd] = permuted(chunks, whole, key) * self.rows + within
        return (indices + self.first) % count

    def within(self, start: int, length: int, key: int) -> Chunking:
        """The chunks in a stretch of what `in_runs` gives."""
        return replace(self, first=-start % self.rows)

    def shuffled(self, positions: Column, count: int, key: int) -> Column:
        """The order of `in_runs`, shuffled within windows of `window_chunks` chunks.

        Positions take turns among eight lanes of different chunks, so that 2, 4 or 8 ranks decode no chunk twice.
        """
        width = self.rows * self.window_chunks
        windows, within = np.divmod(positions, width)
        groups, mixed = windows * _LANES + within % _LANES, np.empty_like(positions)
        for group in set(groups.tolist()):
            (window, lane), members = divmod(group, _LANES), groups == group
            each, longer = divmod(min(width, count - window * width), _LANES)
            start = window * width + lane * each + min(lane, longer)
            mixed[members] = start + permuted(within[members] // _LANES, each + (lane < longer), key_of(key, group))
        return self.in_runs(mixed, count, key)


@dataclass(frozen=True)
class UnevenChunking(Chunking):
    """Chunks that differ in their number of samples. `rows` is the mean."""

    borders: Column  # between the chunks, from 0 to the count
    order: Column | None  # of the samples, where those of a chunk are not neighbours
    _latest: dict[int, tuple[Column, Column]] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, borders: Column, order: Column | None, window_chunks: int) -> UnevenChunking:
        return cls(-(-int(borders[-1]) // (len(borders) - 1)), 0, window_chunks, borders, order)

    def _laid_out(self, key: int) -> tuple[Column, Column]:
        """The borders in the shuffled order, and where each of those chunks starts in the stored one."""
        if (found := self._latest.get(key)) is None:
            count = len(self.borders) - 1
            chunks = permuted(np.arange(count), count, key)
            found = np.append(0, np.diff(self.borders)[chunks].cumsum()), self.borders[chunks]
            self._latest.clear()
            self._latest[key] = found
        return found

    def in_runs(self, positions: Column, count: int, key: int) -> Column:
        borders, starts = self._laid_out(key)
        chunks = borders.searchsorted(positions, "right") - 1
        places: Column = starts[chunks] + positions - borders[chunks]
        return places if self.order is None else self.order[places]

    def within(self, start: int, length: int, key: int) -> Chunking:
        borders = self._laid_out(key)[0] - start
        inner = borders[(borders > 0) & (borders < length)]
        return UnevenChunking(self.rows, 0, self.window_chunks, np.concatenate([[0], inner, [length]]), None)

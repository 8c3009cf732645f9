"""Which samples a rank gets in each batch: a pure function of the seed, the epoch and the position.

The sampler has no state. A Feistel network maps a position to a sample, so an epoch is never listed in memory, and a
saved position means the same for any number of ranks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slabwise._base.cached import cached_property
from slabwise._loader.shuffle import Chunking, below, fractions, key_of, permuted
from slabwise._selection.indexers import Column

_SAMPLES_AT_ONCE = 2**14


class Draw(NamedTuple):
    """The samples of some batches that follow each other."""

    indices: Column
    valid: NDArray[np.bool_]
    positions: Column
    crop_numbers: Column  # the seeds of the random crops
    batch_size: int
    positions_after: list[int | None]  # one for each batch; None ends the epoch

    def part(self, first: int, count: int) -> Draw:
        """A run of its batches. `indices` and `valid` are copied, since users get them and may change them."""
        own, afters = slice(first * self.batch_size, (first + count) * self.batch_size), self.positions_after
        indices, valid, numbers = self.indices[own].copy(), self.valid[own].copy(), self.crop_numbers[own]
        return Draw(indices, valid, self.positions[own], numbers, self.batch_size, afters[first : first + count])


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """An epoch has one position for each sample, and ranks take turns: rank r has r, r + world_size, and so on."""

    count: int  # of positions
    batch_size: int
    rank: int
    world_size: int
    seed: int
    shuffle: bool
    chunking: Chunking | None
    fixed: bool
    last_batch: str
    indices: Column | None = None  # the samples in use
    population: int | None = None  # the number of samples in use, if they are drawn with replacement
    weights: NDArray[np.float64] | None = None  # one for each sample in use

    def batches(self, position: int = 0) -> int:
        left, step = self.count - position, self.batch_size * self.world_size
        return left // step if self.last_batch == "drop" else -(-left // step)

    def _runs(self, position: int) -> Iterator[tuple[int, int]]:
        """A number of batches, and their size on the longest rank, for the rest of an epoch."""
        total, size, ranks = self.batches(position), self.batch_size, self.world_size
        last = self.count - position - (total - 1) * size * ranks
        ending = []
        if self.last_batch == "partial" and last < size * ranks:
            # Every rank keeps a sample back, so that all positions before a saved one have still been handed out.
            is_short = last < ranks and total > 1 and size > 1
            ending = [(1, size - 1), (1, 2)] if is_short else [(1, -(-last // ranks))]
        whole, together = total - len(ending), max(1, _SAMPLES_AT_ONCE // size)
        for first in range(0, whole, together):
            yield min(together, whole - first), size
        yield from ending

    def draws(self, epoch: int, position: int) -> Iterator[Draw]:
        start, left, order = position, self.batches(position), self._order(epoch)
        may_repeat = self.indices is not None or self.population is not None
        for batches, size in self._runs(position):
            positions = start + self.rank + self.world_size * np.arange(batches * size)
            if self.last_batch == "partial":  # padding only where a batch would be empty
                positions = positions[: max(np.count_nonzero(positions < self.count), 1)]
            chosen, valid = order(self._padded(epoch, positions, position)), positions < self.count
            indices, step = chosen if self.indices is None else self.indices[chosen], size * self.world_size
            afters = [start + number * step if number < left else None for number in range(1, batches + 1)]
            yield Draw(indices, valid, positions, positions if may_repeat else indices, size, afters)
            start, left = start + batches * step, left - batches

    def _padded(self, epoch: int, positions: Column, origin: int) -> Column:
        """Replace positions past the end by this rank's own, or by any if it has none."""
        if positions[-1] < self.count:
            return positions
        own = range((origin + self.rank) % self.world_size, self.count, self.world_size) or range(self.count)
        if self.last_batch == "random":
            padding = own.start + own.step * below(positions, key_of(self.seed, epoch, "padding"), len(own))
            return np.where(positions < self.count, positions, padding)
        return np.minimum(positions, own[-1])

    def _order(self, epoch: int) -> Callable[[Column], Column]:
        """The epoch's function from positions to indices into the samples in use."""
        key, count, chunking = key_of(self.seed, epoch), self.count, self.chunking
        if self.population is not None:
            return lambda positions: self._drawn(positions, key_of(key, "weights"))
        if not self.shuffle or (self.fixed and self.rank >= count):
            return lambda positions: positions
        if not self.fixed:
            order = permuted if chunking is None else chunking.shuffled
            return lambda positions: order(positions, count, key)
        (each, longer), key, ranks = divmod(count, self.world_size), key_of(key, self.rank), self.world_size
        share = each + (self.rank < longer)
        if chunking is None:
            return lambda positions: self.rank + ranks * permuted(positions // ranks, share, key)
        # A rank's share is a stretch of an order of whole chunks that is the same in every epoch.
        start, shares = self.rank * each + min(self.rank, longer), key_of(self.seed, "shares")
        own = chunking.within(start, share, shares)
        return lambda positions: chunking.in_runs(start + own.shuffled(positions // ranks, share, key), count, shares)

    def _drawn(self, positions: Column, key: int) -> Column:
        """Draw with replacement. With fixed shards, each rank has an equal part of the total weight."""
        assert self.population is not None
        drawn = fractions(positions, key)
        if self.fixed:
            drawn = (self.rank + drawn) / self.world_size
        if (totals := self._totals) is None:
            places = np.minimum((drawn * self.population).astype(np.int64), self.population - 1)
        else:
            places = totals.searchsorted(np.minimum(drawn * totals[-1], np.nextafter(totals[-1], 0)), "right")
        return self._mixed(places)

    def _mixed(self, places: Column) -> Column:
        """Permute the samples for fixed shards, so that no rank gets one stretch of sorted data."""
        return permuted(places, self.population or 0, key_of(self.seed, "shares")) if self.fixed else places

    @cached_property
    def _totals(self) -> NDArray[np.float64] | None:
        return None if self.weights is None else self.weights[self._mixed(np.arange(len(self.weights)))].cumsum()

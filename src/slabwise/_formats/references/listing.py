"""What a reference set offers, whichever way it is stored."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from slabwise._base.shapes import Shape
from slabwise._formats.references.addresses import Addresses
from slabwise._formats.references.sources import Embedded, Sources, Target, Versions
from slabwise._selection.indexers import Column
from slabwise._stores.snapshot import Snapshot
from slabwise._stores.store import ListedStore

WHOLE = -1  # in place of a length
Locate: TypeAlias = Callable[[Column], Column]  # from keys in C order to rows of `_native.asked_locations`


class ChunkNames(NamedTuple):
    """How an array names its chunks."""

    folder: str
    prefix: str  # with the folder
    separator: str | None  # None where its metadata leaves that open
    grid: Shape


class Listing(ListedStore):
    """A reference set as a Store. It lists only the metadata documents, and `locator` finds the chunks."""

    file: Snapshot
    addresses: Addresses
    versions: Versions

    def target(self, name: str) -> Target:
        return Target(name, self.addresses.resolve(name), self.addresses, self.versions)

    def unwritten(self, folder: str) -> Any:
        """The value of unwritten chunks where it does not mean missing data, which Zarr 2 cannot express."""
        return None

    @abstractmethod
    def sample(self, folder: str) -> Iterable[str]:
        """A few of an array's sources, if those are known without waiting."""

    @abstractmethod
    def locator(self, names: ChunkNames, sources: Sources) -> Locate: ...


class Numbering:
    """Numbers an array's sources as they are first needed. Two threads may both add one, which does no harm."""

    def __init__(self, sources: Sources, find: Callable[[Any], Target | Embedded | None]) -> None:
        self._sources, self._find = sources, find
        self._numbers: dict[Hashable, int] = {}

    def number(self, key: Hashable) -> int:
        if (number := self._numbers.get(key)) is None:
            source = self._find(key)
            number = self._numbers[key] = -1 if source is None else self._sources.add(source)
        return number

    def numbers(self, codes: Column, key_of: Callable[[int], Hashable] = int) -> Column:
        """A negative code stands for no source."""
        distinct, places = np.unique(codes, return_inverse=True)
        return np.array([-1 if code < 0 else self.number(key_of(code)) for code in distinct.tolist()], np.int64)[places]


def rows_of(objects: Column, offsets: Column, lengths: Column) -> Column:
    return np.stack((np.where(objects < 0, -1, offsets), lengths, np.zeros_like(objects), objects), axis=1)

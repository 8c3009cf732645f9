"""Sources that make their own tree, so that no format has to be detected."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from slabwise._base.errors import BadTypeError
from slabwise._formats.node import Node
from slabwise._stores.snapshot import Damage, Snapshot
from slabwise._stores.source import Source


class Synthetic(Source):
    @abstractmethod
    def root(self) -> Node: ...

    def open(self) -> Snapshot:
        raise BadTypeError(f"{self} stands for several files, so it has no bytes of its own.")

    def with_options(self, options: Mapping[str, Any]) -> Source:
        return self  # its files have their own


class NoFile(Snapshot):
    """The placeholder snapshot of a synthetic source. Each real file is checked for changes when it is read."""

    is_stored = False

    def __init__(
        self, label: str, digest: int, *, is_remote: bool, sources: Callable[[], Iterable[Source]] = tuple
    ) -> None:
        """`sources` lists the files that it stands for."""
        self.path, self.size, self.is_remote, self._sources = label, 0, is_remote, sources
        self.stamp, self.version = [-1, digest, 0, 0, 0], (digest,)

    def draws_on(self, identity: tuple[int, int]) -> bool:
        return any(source.draws_on(identity) for source in self._sources())

    def changed(self) -> bool:
        return False

    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        raise Damage("has no bytes of its own")

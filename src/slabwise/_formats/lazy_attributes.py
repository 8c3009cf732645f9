"""Attributes that are read on first use, since they cost extra reads and are rarely needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from slabwise._base.cached import cached_property
from slabwise._stores.snapshot import FAULTS, Snapshot


class LazyAttributes(Mapping[str, Any]):
    def __init__(self, file: Snapshot, read: Callable[[], dict[str, Any]]) -> None:
        self._file, self._read = file, read

    @cached_property
    def _values(self) -> dict[str, Any]:
        try:
            return self._read()
        except FAULTS as fault:
            raise self._file.explained(fault, "the file") from None

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

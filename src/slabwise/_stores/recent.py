"""A bounded cache without locks, for things that can be made again."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """The latest `limit` values put. A dropped value lives on while a thread still uses it.

    Each step is one atomic dictionary call, so there is no lock for `fork` or a finalizer to trip over.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self.get = self._values.get

    def put(self, key: Hashable, value: T) -> T:
        self._values[key] = value
        while len(self._values) > self.limit:
            try:
                self._values.popitem(last=False)
            except KeyError:  # another thread emptied it
                break
        return value

    def drop(self, key: Hashable) -> None:
        self._values.pop(key, None)

    def take(self, key: Hashable) -> T | None:
        """For a value that one thread at a time may use."""
        return self._values.pop(key, None)

    def clear(self) -> list[T]:
        if not self._values:  # the usual case when a file is closed
            return []
        values = list(self._values.copy().values())
        self._values.clear()
        return values

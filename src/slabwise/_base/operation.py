"""What all the parts of one read, reduction or write share: its threads, its memory, and the way to stop it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from slabwise import _native
from slabwise._base import config
from slabwise._base.threads import Event, Workers

# A client sets this around an operation, to be able to stop it.
cancellation: ContextVar[threading.Event | None] = ContextVar("slabwise.cancellation", default=None)


class Cancelled(Exception):
    """Ends work whose result nobody waits for. It never reaches a user."""


@dataclass(slots=True)
class Operation:
    settings: config.Settings = field(default_factory=config.current)
    cancelled: threading.Event | None = field(default_factory=cancellation.get)
    nesting: int = 0  # how many virtual datasets and joins this read is inside
    team: _native.Team | None = None  # limits how many of the operation's threads decode at once
    decode: str = "auto"  # where chunks are decoded if the result is on a device

    def check(self) -> None:
        """Python and the core both call this between steps. On the main thread, Ctrl-C raises there too."""
        if self.cancelled is not None and self.cancelled.is_set():
            raise Cancelled

    @property
    def is_shared(self) -> bool:
        """Whether this is one thread's share of a larger operation, so that it must start no threads of its own."""
        return self.team is not None and self.settings.threads == 1

    def for_bytes(self, decoded_bytes: float) -> Operation:
        """Turn the chunk cache off for a read that decodes more than it holds, and would only evict the rest."""
        return self if decoded_bytes <= self.settings.cache else self.caching(0)

    def caching(self, most_bytes: int) -> Operation:
        if self.settings.cache <= most_bytes:
            return self
        return replace(self, settings=self.settings._replace(cache=most_bytes))

    def share(self, count: int) -> Operation:
        """The operation for each of `count` threads. All may wait for I/O, but only `threads` decode at once."""
        settings = self.settings._replace(threads=1, memory=max(self.settings.memory // count, 1))
        return replace(self, settings=settings, team=_native.Team(self.settings.threads))

    @contextmanager
    def threads(self, count: int, name: str) -> Iterator[tuple[Workers, Operation]]:
        """A pool, and each thread's share. Leaving the block, even by an error or Ctrl-C, stops the work."""
        share = replace(self.share(count), cancelled=(ended := Event()))
        with Workers(count, name, begin=lambda: cancellation.set(ended)) as workers:
            try:
                yield workers, share
            finally:
                ended.set()

"""What the pieces of one operation share."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from slabwise import _config


class Cancelled(Exception):
    """Ends work whose result nobody waits for. It never reaches a user."""


@dataclass
class Job:
    settings: _config.Settings = field(default_factory=_config.current)
    may_cache: bool = True  # false where a larger operation, of which this is a part, exceeds the cache
    cancelled: threading.Event | None = None

    def check(self) -> None:
        if self.cancelled is not None and self.cancelled.is_set():
            raise Cancelled

    def fits_cache(self, decoded_bytes: int) -> bool:
        return self.may_cache and decoded_bytes <= self.settings.cache

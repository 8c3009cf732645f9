"""Holds BLAS to one thread while our own threads call it. The setting is global, so its users are counted."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from slabwise._base.threads import Lock


@lru_cache(maxsize=1)
def _libraries(modules: int) -> Any:
    """Cached by the number of imported modules: the search is slow, and only an import loads a new library."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Limit:
    def __init__(self) -> None:
        self.lock, self.users = Lock(), set[object]()
        self.limiter: Any = None

    def leave(self, user: object) -> None:
        with self.lock:
            self.users.discard(user)
            if self.limiter is not None and not self.users:
                self.limiter.restore_original_limits()
                self.limiter = None

    def after_fork(self) -> None:
        self.lock, self.users = Lock(), set()
        self.leave(None)


_limit = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.after_fork)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Uses may overlap, on any threads. The last one to end restores the setting."""
    user = object()
    try:
        with _limit.lock:
            _limit.users.add(user)
            if _limit.limiter is None:
                _limit.limiter = _libraries(len(sys.modules)).limit(limits=1)
        yield
    finally:
        _limit.leave(user)

"""Reports of progress, and the bar that shows them on a terminal."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeAlias

Report: TypeAlias = Callable[[float], object]  # is told how much more is done. `float` ignores that
progress: ContextVar[Report | None] = ContextVar("slabwise.progress", default=None)  # a client's listener for bytes
_QUIET_S = 1.0  # shorter work shows no bar


def reporting(label: str, total_bytes: int) -> AbstractContextManager[Report]:
    """Gives the client's listener, or else a bar."""
    listener = progress.get()
    return bar(label, total_bytes) if listener is None else nullcontext(listener)


@contextmanager
def reporting_together(label: str, total_bytes: int) -> Iterator[Report]:
    """As `reporting`, but all the work inside reports to it too."""
    with reporting(label, total_bytes) as report:
        token = progress.set(report)
        try:
            yield report
        finally:
            progress.reset(token)


@contextmanager
def bar(label: str, total: int, unit: str = "B") -> Iterator[Report]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield float
        return
    shown: Any = None
    due, done = time.monotonic() + _QUIET_S, 0.0

    def report(count: float) -> None:
        nonlocal shown, done
        done += count
        if shown is not None:
            shown.update(count)
        elif time.monotonic() > due:
            shown = stack.enter_context(_drawn(desc=label, total=total, initial=done, unit=unit))

    with ExitStack() as stack:
        try:
            yield report
        finally:
            due = math.inf  # nothing would close a bar that began later


def _drawn(**options: Any) -> Any:
    from tqdm import tqdm  # which takes long to import

    # By default it starts a thread, and makes a semaphore that Python 3.14 may report as leaked.
    own = type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": getattr(tqdm, "_lock", threading.RLock())})
    return own(unit_scale=True, leave=False, miniters=1, **options)

"""Telling whether a Dask scheduler already keeps the cores busy."""

from __future__ import annotations

import sys
from types import FrameType


def in_parallel_task() -> bool:
    """Whether this thread is one of a Dask pool or worker. It imports nothing, since Dask is then loaded."""
    return _on_distributed_worker() or ("dask.local" in sys.modules and _in_local_pool())


def _on_distributed_worker() -> bool:
    get_worker = getattr(sys.modules.get("distributed.worker"), "get_worker", None)
    try:
        return get_worker is not None and get_worker() is not None
    except ValueError:
        return False


def _in_local_pool() -> bool:
    """The local schedulers mark a task nowhere but on the stack.

    The outermost frame decides: the synchronous scheduler runs tasks below its own loop, one at a time.
    """
    outermost = None
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_bootstrap":  # beyond it lies a forked child's parent
        if frame.f_code.co_name in ("execute_task", "get_async") and frame.f_globals.get("__name__") == "dask.local":
            outermost = frame.f_code.co_name
        frame = frame.f_back
    return outermost == "execute_task"

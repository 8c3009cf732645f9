"""Telling how a program or worker process is ending, so that a writer left open can commit or roll back."""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, TracebackType
from typing import Any

_has_lost_data = False
_served_process: int | None = None
_at_worker_exit: dict[Callable[[], object], None] = {}


def has_failed() -> bool:
    """Whether an exception that nobody caught is ending the program. At a prompt, none does."""
    last = getattr(sys, "last_traceback", None)  # test runners and toolkits set it too, but from further up the stack
    return last is not None and last.tb_frame.f_back is None and not hasattr(sys, "ps1")


def is_unwinding(frame: FrameType | None) -> bool:
    """Whether an exception is leaving the frame's present instruction. It searches all objects, so it is slow."""
    found = gc.get_referrers(frame) if frame else []
    return any(type(each) is TracebackType and each.tb_lasti == each.tb_frame.f_lasti for each in found)


class WorkerProcess:
    """A multiprocessing worker, which catches every exception itself and skips the handlers of `atexit`."""

    def __init__(self, frame: FrameType) -> None:
        self._frame = frame

    @classmethod
    def current(cls, at_exit: Callable[[], object]) -> WorkerProcess | None:
        """This process if it is such a worker, which will then call `at_exit` when it ends."""
        global _served_process
        package = sys.modules.get("multiprocessing")
        if package is None or package.parent_process() is None:
            return None
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        while frame is not None and frame.f_code is not package.process.BaseProcess._bootstrap.__code__:
            frame = frame.f_back
        _at_worker_exit[at_exit] = None
        if _served_process != os.getpid():
            from multiprocessing.util import Finalize

            _served_process = os.getpid()
            Finalize(None, _end_worker, exitpriority=-sys.maxsize)
        return frame and cls(frame)

    def has_failed(self, *, is_ending: bool) -> bool:
        error = sys.exception() if is_ending else None  # some versions end it before they set the code
        code = error.code if isinstance(error, SystemExit) else error is not None
        return bool(code or self._frame.f_locals.get("exitcode"))


def _end_worker() -> None:
    threading._shutdown()  # type: ignore[attr-defined]  # before 3.13, its threads are waited for only afterwards
    for at_exit in list(_at_worker_exit):
        at_exit()
    if _has_lost_data:
        with suppress(Exception):
            sys.stdout.flush()
        os._exit(1)


def print_error(message: str) -> None:
    """For places that cannot raise. A warning could be filtered out, or shown only once."""
    with suppress(Exception):
        print(f"slabwise: {message}", file=sys.stderr, flush=True)


def fail_program(message: str) -> None:
    """Report lost data, and make the program's exit status nonzero."""
    global _has_lost_data
    print_error(message)
    _has_lost_data = True


def set_exit_status() -> None:
    """Python exits with 120 if its last flush fails. No other way to set the status lets all cleanup run."""
    if _has_lost_data and not isinstance(sys.stderr, _FailingAtExit):
        sys.stderr = _FailingAtExit(sys.stderr)


class _FailingAtExit:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        self._stream.flush()
        if sys.is_finalizing():
            raise OSError("a file was not stored")


def after_fork() -> None:
    global _has_lost_data
    _has_lost_data = False

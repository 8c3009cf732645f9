"""Saves that go on after their caller has returned. Each has a thread, which waits for the one before it."""

from __future__ import annotations

import atexit
import contextvars
import os
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from slabwise import _system
from slabwise._base import machine
from slabwise._base.errors import OutOfMemoryError, StorageError
from slabwise._base.operation import cancellation
from slabwise._base.progress import progress
from slabwise._base.threads import Event, Lock, sheltered
from slabwise._base.units import format_bytes
from slabwise._formats.zarr.hierarchy import named_store
from slabwise._stores.snapshot import as_sentence
from slabwise._stores.source import Source
from slabwise._write.transaction import program_exit
from slabwise._write.tree import snapshots
from slabwise._write.tree.flattening import Flattened, flatten


class Saving(Future[None]):
    """The Future of one save. It remembers a failure until that has been reported to somebody."""

    def __init__(self, file: str, label: str) -> None:
        super().__init__()
        self.file, self.label, self.ended = file, label, Event()
        self.unreported: BaseException | None = None
        self.thread: threading.Thread | None = None

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error, self.unreported = super().exception(timeout), None
        return error

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        return super().result()

    def run(self, before: Saving | None, work: list[Callable[[], object]]) -> None:
        """Wait for the save `before`, then do this one.

        `work` is a list so that it can be emptied, which frees the copy of the values before any waiter wakes up.
        """
        try:
            if before is not None:
                before.ended.wait()
            if not self.set_running_or_notify_cancel():
                return
            try:
                work.pop()()
            except BaseException as error:
                _free_locals(error)
                self.unreported = error
                self.set_exception(error)
            else:
                self.set_result(None)
        finally:
            work.clear()
            self.ended.set()


def _free_locals(error: BaseException | None) -> None:
    """Clear the frames of the tracebacks, which would keep the copy of the values alive."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__


_lock = Lock()
_saves: list[Saving] = []  # in order: those that have not ended, and those whose failure is unreported


def _file_of(source: Source) -> str:
    """A key that is the same for all names of a file, and for all groups of a store."""
    source = (named_store(source) or (source,))[0]
    return os.path.realpath(source.local_path) if source.local_path else source.label.rstrip("/")


def _remaining(file: str | None = None) -> list[Saving]:
    with _lock:
        _saves[:] = [each for each in _saves if not each.ended.is_set() or each.unreported]
        return [each for each in _saves if file in (None, each.file)]


def settle(source: Source) -> None:
    """Wait for the background saves to this file and raise their failures. Call it before any other write."""
    if _saves:
        for each in (earlier := _remaining(_file_of(source))):
            if each.thread is threading.current_thread():  # one of its callbacks is writing
                break
            each.ended.wait()
        _raise_unreported(earlier)


def _raise_unreported(saves: list[Saving]) -> None:
    if failed := [(each, error) for each in saves if each.done() and (error := each.unreported)]:
        for each, _ in failed:
            each.unreported = None
        each, error = failed[0]
        others = f" So did {len(failed) - 1} more." if failed[1:] else ""
        raise StorageError(f"{_failure(each, error)}{others} This call has written nothing, so repeat it.") from error


def _failure(saving: Saving, error: BaseException) -> str:
    return f"An earlier save of {saving.label} failed in the background: {as_sentence(str(error) or repr(error))}"


def start(
    source: Source, path: str, value: Any, store: Callable[[Flattened], object], **description: Any
) -> Future[None]:
    """Copy the value now, and call `store` with the copy on a thread. `description` has the keywords of `flatten`."""
    saving = Saving(_file_of(source), f"{source.label}: {path}")
    _raise_unreported(_remaining(saving.file))
    top = "/data" if path == "/" and not isinstance(value, Mapping) else path  # `store` refuses "/" if it must
    entries = flatten(source.label, top, value, **description)
    _make_room(snapshots.bytes_of(entries), saving.label)
    context = contextvars.copy_context()  # which has the caller's settings
    context.run(lambda: (progress.set(float), cancellation.set(None)))  # no bar: `float` ignores the reports
    try:
        work: list[Callable[[], object]] = [partial(context.run, store, Flattened(snapshots.copied(entries), top))]
    except MemoryError:
        raise _no_room(snapshots.bytes_of(entries), "that much is not free", saving.label) from None
    program_exit.WorkerProcess.current(_at_exit)
    left: list[Saving | None] = []  # the save to wait for; it stays here if no thread could be started
    caller = threading.current_thread()

    def begin() -> None:
        with _lock:
            left.append(next((each for each in reversed(_remaining(saving.file)) if each.thread is not caller), None))
            _saves.append(saving)
            if threading.main_thread().is_alive() and not sys.is_finalizing():  # or nothing would wait for a thread
                with suppress(RuntimeError):
                    saving.thread = threading.Thread(
                        target=saving.run, args=(left[0], work), name="slabwise save", daemon=False
                    )
                    saving.thread.start()
                    left.clear()

    sheltered(begin)
    if left:
        saving.thread = caller
        saving.run(left[0], work)
    return saving


def _make_room(needed: int, label: str) -> None:
    """Wait for earlier saves while the copy would take more than half of the free memory."""
    for each in _remaining():
        if 2 * needed > machine.available_bytes() and each.thread is not threading.current_thread():
            each.ended.wait()
    if needed > (free := machine.available_bytes()):
        raise _no_room(needed, f"only {format_bytes(free)} is free", label)


def _no_room(needed: int, why: str, label: str) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"{label}: a save in the background needs {format_bytes(needed)} of memory for its copy, but {why}. Nothing "
        "was written. Save without background=True."
    )


@atexit.register
def _at_exit() -> None:
    for each in _remaining():
        if not each.done():  # Ctrl-C has ended Python's wait for its thread
            program_exit.fail_program(f"The program ended before {each.label} was saved.")
        elif error := each.unreported:
            each.unreported = None
            program_exit.fail_program(_failure(each, error))
    program_exit.set_exit_status()


def _after_fork() -> None:
    global _lock
    _lock = Lock()
    _saves.clear()
    program_exit.after_fork()


_system.register_at_fork(after_in_child=_after_fork)

"""An HDF5 file open for writing.

libhdf5 lays out the file, but cannot survive an exception in a callback. So it writes through a file object that never
raises (`Overlay`), and signal handlers are deferred while it runs (`DeferredSignals`).
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import h5py
from h5py import h5f, h5fd, h5p
from h5py._objects import phil

from slabwise import _system
from slabwise._base import libhdf5
from slabwise._base.errors import BadValueError, Error, StorageError, from_os_error, is_users
from slabwise._base.signals import DeferredSignals
from slabwise._base.threads import Lock
from slabwise._formats.hdf5.node import Hdf5Node
from slabwise._formats.info import ArrayInfo
from slabwise._formats.node import Node, path_parts
from slabwise._stores import durable
from slabwise._stores.snapshot import Damage, Snapshot, as_sentence
from slabwise._write.errors import explained
from slabwise._write.hdf5.known_names import KnownNames
from slabwise._write.hdf5.library import access_list, ordered
from slabwise._write.hdf5.pending import current_root
from slabwise._write.hdf5.scale_users import open_at, store_users
from slabwise._write.transaction import program_exit
from slabwise._write.transaction.file import Transaction
from slabwise._write.transaction.overlay import Overlay

_writers: weakref.WeakSet[Writer] = weakref.WeakSet()


class _OnExit:
    """A minimal context manager. `contextmanager` takes longer than libhdf5 needs to write a small dataset."""

    __slots__ = ("_call", "_subject")

    def __init__(self, call: Callable[[str, BaseException | None], None], subject: str) -> None:
        self._call, self._subject = call, subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._call(self._subject, error)


class Writer:
    """Operations check their arguments first. If one fails after it began to change the file, the writer ends."""

    def __init__(self, path: str, mode: str) -> None:
        self.path, self.folder = path, os.path.dirname(path)
        self.ended: str | None = "is closed"  # why it cannot be used, in words that follow its path
        self._lock, self._depth = Lock(), 0
        self._signals: DeferredSignals | None = None
        self._id: Any = None
        self._file: Any = None  # an h5py.File from the first operation on
        self.is_changed = self._has_committed = False
        self.open_arrays: dict[str, Any] = {}  # by path; closing one writes what its chunk cache holds
        self.proxy: Writer = weakref.proxy(self)  # for those arrays
        # Long lists of a scale's users, by its address. Storing one for each new user would take quadratic time.
        self.postponed: dict[int, list[tuple[int, int]]] = {}
        self.may_have_references = True  # until a search has found none
        self._root: Node | None = None
        self.is_in_block = False  # inside a `with` statement, so it commits only if that ends normally
        self._last_thread, self._has_thread_failed = threading.current_thread(), False  # the last thread to change it
        self._is_after_failure = program_exit.has_failed()  # opened by an exit handler after an uncaught exception
        self._worker = program_exit.WorkerProcess.current(_end_all)
        self.generation = 0  # incremented by each change, by each commit and on closing
        with explained(path):
            self._transaction = Transaction(path, mode)
        self.ended = None
        self.known = KnownNames(is_empty=self._transaction.is_draft)
        _writers.add(self)
        try:
            if self._transaction.is_draft:
                with self.using(), self.changing("/"):
                    self._open()
            else:
                self.root()
        except BaseException:
            self.close()
            raise
        self._first_generation = self.generation

    def start_anew_if_only(self, path: str) -> None:
        """Before any change: start a new file if `path` is all it holds. That is faster than the journal."""
        node = root = self.root()
        if self.is_changed or not isinstance(root, Hdf5Node) or root.hdf5.core.base:  # a user block would be lost
            return
        for name in path_parts(path):
            if list(node.names()) != [name] or node.attribute_names() or node.link_target(name) is not None:
                return
            node = node.find(name)
        with self.using(), self.changing(path):
            root.release()
            self._transaction.start_anew()
            self.known = KnownNames(is_empty=True)
            self._open()

    def check_open(self) -> None:
        if self.ended:
            raise BadValueError(f"{self.path} {self.ended}.")

    def using(self) -> AbstractContextManager[None]:
        """Around every use of libhdf5, which may write even while it reads."""
        return self

    def __enter__(self) -> None:
        self._lock.__enter__()
        self._depth += 1
        try:
            self.check_open()
            if self._depth == 1:
                self._signals = DeferredSignals().__enter__()
                libhdf5.use_zstd_checksums(True)
                if not self.is_changed and self._transaction.forget_if_touched():
                    self.known = KnownNames()
                    with contextlib.suppress(Exception):  # whatever it writes is thrown away
                        self._close_handle()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        if not self._depth:  # a child that was forked inside has a new lock
            return
        self._depth -= 1
        try:
            if not self._depth and (signals := self._signals) is not None:
                self._signals = None
                libhdf5.use_zstd_checksums(False)
                try:
                    self._raise_failed_write()
                finally:
                    signals.__exit__()
        finally:
            self._lock.release()

    def checkpoint(self) -> None:
        """Raise a failed write or a deferred signal. Call it between the pieces of a long operation."""
        self._raise_failed_write()
        if self._signals is not None:
            self._signals.deliver()

    def _raise_failed_write(self) -> None:
        if self._file is not None and not self.ended and (error := self._transaction.error) is not None:
            raise self._abort(error) from None

    def _abort(self, error: BaseException) -> BaseException:
        self._end("was closed by an error, which undid all changes since the last commit")
        if isinstance(error, OSError) and not isinstance(error, Error):
            return from_os_error(error, f"Cannot write {self.path}, so all changes since the last commit are undone")
        return error

    def changing(self, subject: str) -> AbstractContextManager[None]:
        """Around a change inside `using`. If it fails, the writer ends."""
        self.check_open()
        self.is_changed = True
        self._last_thread, self._has_thread_failed = threading.current_thread(), False
        self._supersede()
        return _OnExit(self._after_change, subject)

    def _after_change(self, subject: str, error: BaseException | None) -> None:
        self._transaction.finish_writes()  # the caller may now change its arrays
        self._supersede()
        if error is None:
            return
        cause = error if self.ended else self._transaction.error or error
        if (
            cause is error
            and isinstance(error, Exception)
            and not (isinstance(error, Error | MemoryError) or is_users(error))
        ):
            cause = StorageError(
                f"{self.path}: cannot write {subject}: {error}. All changes since the last commit are undone."
            )
        if (cause := self._abort(cause)) is not error:
            raise cause from None

    def asking(self, subject: str) -> AbstractContextManager[None]:
        """Around a query inside `using`. Damage that libhdf5 finds raises, but does not end the writer."""
        return _OnExit(self._after_check, subject)

    def _after_check(self, subject: str, error: BaseException | None) -> None:
        if error is None or isinstance(error, Error):
            return
        if isinstance(error, Damage):
            raise StorageError(as_sentence(f"{self.path}: {subject} {error}")) from None
        if isinstance(error, OSError | RuntimeError | LookupError | ValueError | TypeError | ArithmeticError):
            cause = error.args[-1] if error.args else type(error).__name__
            raise StorageError(as_sentence(f"{self.path}: {subject} is damaged or cut short: {cause}")) from None

    def _supersede(self) -> None:
        self.generation += 1
        self._root = None

    def root(self) -> Node:
        """The tree with all changes so far. It is for reads, and too costly for the checks before each change."""
        with self.using():
            if self._root is None or self._root.file.changed():
                self._store_postponed()
                self._root = current_root(self)
            return self._root

    def flush(self) -> None:
        """Afterwards `overlay` reads as a whole HDF5 file, with all changes so far."""
        with self.using():
            if self._file is not None:
                self._file.flush()
                self._raise_failed_write()

    @property
    def overlay(self) -> Overlay:
        try:
            return self._transaction.overlay
        except OSError as error:
            raise from_os_error(error, f"Cannot write {self.path}") from None

    def _open(self) -> Any:
        if self._file is None:
            libhdf5.wrap_zstd_filter()
            access, name = access_list(), os.fsencode(self.path)
            access.set_fileobj_driver(h5fd.fileobj_driver, self.overlay)
            access.set_fclose_degree(h5f.CLOSE_STRONG)
            if self._transaction.is_draft:
                access.set_libver_bounds(h5f.LIBVER_V110, h5f.LIBVER_LATEST)  # whose chunk indexes have checksums
                creation = ordered(h5p.create(h5p.FILE_CREATE), attributes=True)
                self._file = h5py.File(h5f.create(name, h5f.ACC_TRUNC, creation, access))
            else:
                access.set_libver_bounds(h5f.LIBVER_V18, h5f.LIBVER_LATEST)  # which allows large attributes
                self._file = h5py.File(h5f.open(name, h5f.ACC_RDWR, access))
            self._id = self._file.id
        return self._id

    @property
    def handle(self) -> Any:
        """For use inside `using`, and inside `changing` to change anything."""
        return self._id if self._file is not None else self._open()

    def forget_names(self) -> None:
        self.open_arrays.clear()
        self.known = KnownNames()

    def forget_encodings(self, but: object = None) -> None:
        """Drop the open arrays' cached Encodings, after a change that may affect an attribute or a coordinate."""
        for each in self.open_arrays.values():
            if each is not but:
                each.encoding = None

    def _store_postponed(self) -> None:
        if postponed := self.postponed:
            self.postponed = {}
            with self.changing("the lists of its dimensions"):
                for address, users in postponed.items():
                    store_users(open_at(self.handle, address), users)

    def unlink(self, path: bytes) -> None:
        self._store_postponed()
        self.forget_names()
        self.handle.unlink(path)

    def is_same_file(self, file: Snapshot) -> bool:
        return file.draws_on(durable.identity(self._transaction.descriptor)) or (
            file.is_ours and (file.path == self.path or not file.is_stored)
        )

    def holds(self, info: ArrayInfo) -> bool:
        return self.is_same_file(info.file)

    def _close_handle(self) -> None:
        self.open_arrays.clear()
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _flush_for_commit(self) -> None:
        """Close libhdf5's handle at the first commit, and only flush it at later ones.

        libhdf5 forgets the file's free space on closing, so a writer that commits often would make the file grow.
        """
        self.open_arrays.clear()
        if self._has_committed and self._file is not None:
            self._file.flush()
            stores_free_space = self.handle.get_create_plist().get_file_space_strategy()[1]
            if not stores_free_space and not self.overlay.has_writer_mark():  # libhdf5 updates these only on closing
                return
        self._close_handle()

    def commit(self) -> None:
        with self.using():
            if self.is_changed:
                self._store_postponed()
                with self.changing("the file"):
                    self._flush_for_commit()
                    try:
                        self._transaction.commit()
                    except OSError as error:
                        raise self._abort(error) from None
                    self.is_changed, self._has_committed = False, True

    def close(self) -> None:
        """Undo what is not committed."""
        with self._lock, DeferredSignals():
            self._end("is closed")

    def _end(self, how: str) -> None:
        if self.ended:
            return
        self.ended = how
        if self._root is not None:
            self._root.release()
        self._supersede()
        try:
            if self._file is not None:
                self._transaction.overlay.fail(OSError("abandoned"))
                with contextlib.suppress(Exception):  # whatever it writes is thrown away
                    self._close_handle()
        finally:
            self._transaction.close()

    def __del__(self) -> None:
        if self.ended:
            return
        # As in `open(path, "w").write(name, compute())`, where no traceback holds on to the writer.
        is_unused = self.is_changed and self.generation == self._first_generation
        if is_unused and program_exit.is_unwinding(sys._getframe().f_back):
            self.close()
        elif sys.is_finalizing() or not (phil._is_owned() or _is_on_own_thread()):
            self._finish_unclosed(is_ending=False)
        else:  # libhdf5 has called back, or may be waiting for this thread, and cannot be entered meanwhile
            _writers.add(self)
            with contextlib.suppress(RuntimeError):  # no thread can be started
                _thread.start_new_thread(partial(self._finish_unclosed, is_ending=False), ())

    def _finish_unclosed(self, *, is_ending: bool) -> None:
        """Commit or roll back a writer that the program never closed."""
        with self._lock:
            if self.ended:
                return
            try:
                if self.is_changed and (why := self._why_unfinished(is_ending)):
                    program_exit.print_error(
                        f"{self.path} was still open when {why}, so its changes since the last commit are undone."
                    )
                else:
                    self.commit()
            except BaseException as error:
                program_exit.fail_program(
                    f"{self.path} was not closed, and committing it failed. {str(error) or repr(error)}"
                )
            finally:
                self.close()

    def _why_unfinished(self, is_ending: bool) -> str | None:
        if program_exit.has_failed() and not self._is_after_failure:
            return "an exception ended the program"
        if self._worker is not None and self._worker.has_failed(is_ending=is_ending):
            return "its worker process failed"
        if self._has_thread_failed:
            return "an exception ended the thread that wrote to it"
        return "its `with` block was cut short" if self.is_in_block else None


def _is_on_own_thread() -> bool:
    return threading.current_thread().name.startswith("slabwise ")


@atexit.register
def _end_all() -> None:
    for writer in list(_writers):
        with writer._lock, contextlib.suppress(Exception):
            writer._finish_unclosed(is_ending=True)
            writer._close_handle()  # in a forked child, it is still open
    program_exit.set_exit_status()


def _after_thread_failed(details: Any, earlier: Callable[[Any], object] = threading.excepthook) -> None:
    for writer in list(_writers) if details.exc_type is not SystemExit else ():
        writer._has_thread_failed |= writer._last_thread is threading.current_thread()
    earlier(details)


def _disown_all() -> None:
    program_exit.after_fork()
    for writer in _writers:
        writer._lock, writer._depth, writer._signals = Lock(), 0, None
        if not writer.ended:
            writer.ended = "is open for writing in the process that this one was forked from"
            writer._transaction.disown()


threading.excepthook = _after_thread_failed
_system.register_at_fork(after_in_child=_disown_all)

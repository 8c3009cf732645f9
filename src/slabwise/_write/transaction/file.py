"""A locked file whose changes happen in full or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import stat

from slabwise import _system
from slabwise._base import config
from slabwise._base.errors import from_os_error
from slabwise._stores import commit_count, durable, journal
from slabwise._write.transaction.other_writers import OtherWriters
from slabwise._write.transaction.overlay import Overlay

_DRAFT_SUFFIX = ".slabwise-new"


class Transaction:
    """A new or replacing file is a draft beside the path until its first commit."""

    def __init__(self, path: str, mode: str) -> None:
        self.path = os.path.realpath(path)
        self._existing: int | None = None
        self._draft: int | None = None
        self._draft_path = durable.beside(self.path, _DRAFT_SUFFIX)
        self._overlay: Overlay | None = None
        self._replaced: OtherWriters | None = None
        self._commits: commit_count.CommitCount | None = None
        self._is_applying = False
        try:
            self._open(mode)
        except BaseException:
            self.close()
            raise

    def _open(self, mode: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.lstat(self.path)  # a name that is too long fails now, and not at the commit
        if not os.path.lexists(self.path):
            self._start_draft()
            if not os.path.lexists(self.path):
                return
            self._drop_draft()  # another writer made the file meanwhile
        if mode == "x":
            raise FileExistsError(errno.EEXIST, "it exists, and the mode is 'x'")
        status = os.stat(self.path)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.EINVAL, "it is not a regular file")
        if not status.st_mode & 0o222:  # root could write even so
            raise PermissionError(errno.EACCES, "it is read-only")
        self._existing = durable.open_locked(self.path)
        OtherWriters(self._existing)  # refuses before recovery can write under another writer
        journal.recover(self.path, self._existing)
        self._commits = commit_count.Count(self._existing)
        if mode == "w" or os.fstat(self._existing).st_size == 0:
            self.start_anew()
        else:
            _check_single_name(self._existing)

    def start_anew(self) -> None:
        """Switch to an empty draft, which the commit puts in the file's place. Call it before any change."""
        assert self._existing is not None and self._overlay is None
        self._replaced = OtherWriters(self._existing)
        _system.copy_access(self._existing, self._start_draft())
        _system.drop_cached(self._existing)

    def _start_draft(self) -> int:
        while self._draft is None:
            try:
                self._draft = durable.open_locked(self._draft_path, os.O_CREAT | os.O_EXCL)
            except FileExistsError:  # its writer has died, or without locks will fail at its commit
                with contextlib.suppress(FileNotFoundError):
                    left = durable.open_locked(self._draft_path, _system.NO_FOLLOW)
                    try:
                        _system.unlink(self._draft_path)
                    finally:
                        durable.close_locked(left)
        return self._draft

    def _drop_draft(self) -> None:
        draft, self._draft = self._draft, None
        if draft is not None:
            with contextlib.suppress(OSError):  # the next writer removes it
                if durable.is_named(draft, self._draft_path):
                    _system.unlink(self._draft_path)
            durable.close_locked(draft)

    @property
    def is_draft(self) -> bool:
        return self._draft is not None

    @property
    def descriptor(self) -> int:
        descriptor = self._existing if self._draft is None else self._draft
        assert descriptor is not None
        return descriptor

    @property
    def overlay(self) -> Overlay:
        """The file object that holds the changes since the last commit."""
        if self._overlay is None:
            self._overlay = Overlay(self.descriptor, os.path.dirname(self.path), config.current().buffer_bytes)
        return self._overlay

    @property
    def error(self) -> BaseException | None:
        """The first write since the last commit that failed."""
        return None if self._overlay is None else self._overlay.error

    def finish_writes(self) -> None:
        if self._overlay is not None:
            self._overlay.finish_writes()

    def commit(self) -> None:
        """Make the changes durable. The same overlay then collects those of the next commit."""
        overlay = self.overlay
        if overlay.error is not None:
            raise overlay.error
        overlay.tail.drain()
        if self.is_draft:
            self._publish(overlay)
        else:
            self._apply(overlay)

    def _publish(self, overlay: Overlay) -> None:
        if self._existing is not None:
            _system.copy_extended_attributes(self._existing, self.descriptor)
            _system.copy_access(self._existing, self.descriptor)
        _system.fsync(self.descriptor)
        if not durable.is_named(self.descriptor, self._draft_path):
            raise OSError(errno.ESTALE, "another writer has started it anew")
        if os.path.lexists(self.path):
            if self._existing is None or self._replaced is None:
                raise FileExistsError(errno.EEXIST, "another program has created it meanwhile")
            self._check_name(self._existing)
            self._replaced.check()
        journal.remove(self.path)
        commits = commit_count.Count(self.descriptor)
        try:
            _system.replace(self._draft_path, self.path)
        except BaseException:
            commits.withdraw()
            raise
        if self._commits is not None:
            self._commits.withdraw()
        self._commits = commits
        replaced, self._existing, self._draft = self._existing, self._draft, None
        overlay.restart()
        if replaced is not None:
            durable.close_locked(replaced)
        try:
            durable.sync_folder_of(self.path)
        except OSError as error:
            raise from_os_error(error, f"{self.path} was written, but a power cut may yet undo that") from None

    def _check_name(self, descriptor: int) -> None:
        if not durable.is_named(descriptor, self.path):
            raise OSError(errno.ESTALE, "another program has replaced, moved or deleted it")

    def _apply(self, overlay: Overlay) -> None:
        descriptor = self.descriptor
        _system.fsync(descriptor)  # what was appended is on disk before anything points to it
        self._check_name(descriptor)
        overlay.tail.other_writers.check()
        if next(overlay.changes(), None) is not None:
            size = os.fstat(descriptor).st_size
            journal.write(self.path, descriptor, overlay.committed_size, size, overlay.changes(witnesses=True))
            overlay.tail.other_writers.check()
            _check_single_name(descriptor)
            assert self._commits is not None
            with self._commits.changing():
                self._is_applying = True
                for change in overlay.changes():
                    durable.write_all(descriptor, change.new, change.offset)
                _system.fsync(descriptor)
            self._is_applying = False  # the point of no return
            with contextlib.suppress(OSError):  # whoever finds it sees that the commit is complete
                journal.remove(self.path)
        if overlay.size < overlay.committed_size:
            with contextlib.suppress(OSError):  # libhdf5 ignores what follows its data
                _system.ftruncate(descriptor, overlay.size)
        overlay.restart()

    def forget_if_touched(self) -> bool:
        """Drop the overlay if another program has written since the commit. libhdf5's caches are then stale."""
        overlay = self._overlay
        if overlay is None or not overlay.is_stale():
            return False
        overlay.fail(OSError("abandoned"))
        self._overlay = None
        return True

    def close(self) -> None:
        """Undo what is not committed, and unlock. If undoing fails, the journal stays for the next to open the file."""
        overlay, self._overlay = self._overlay, None
        was_draft = self.is_draft
        if overlay is not None:
            overlay.close()  # first, since a write may be under way
        self._drop_draft()
        existing, self._existing = self._existing, None
        if existing is None:
            return
        try:
            if overlay is not None and not was_draft:
                with contextlib.suppress(OSError):
                    self._undo(existing, overlay)
        finally:
            if self._commits is not None:
                self._commits.withdraw()
            durable.close_locked(existing)

    def _undo(self, descriptor: int, overlay: Overlay) -> None:
        if not self._is_applying and overlay.tail.other_writers.has_seen_one():
            # Do not truncate, since the end of the file may now be the other writer's.
            journal.remove(self.path)
            return
        journal.recover(self.path, descriptor, even_if_done=self._is_applying)
        if os.fstat(descriptor).st_size > overlay.committed_size:
            _system.ftruncate(descriptor, overlay.committed_size)

    def disown(self) -> None:
        """In a forked child: touch neither the file nor its lock, which are the parent's."""
        if self._overlay is not None:
            self._overlay.error = OSError("forked")
        if self._commits is not None:
            self._commits.disown()
        with open(os.devnull, "rb") as nothing:
            for descriptor in (self._existing, self._draft):
                if descriptor is not None:
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)
        self._existing = self._draft = self._overlay = self._commits = None


def _check_single_name(descriptor: int) -> None:
    """The journal lies beside one name, so after a crash the others would lead to half a commit."""
    if (count := os.fstat(descriptor).st_nlink) > 1:
        raise OSError(
            errno.EMLINK, f"it has {count} hard links, and a crash could be repaired through only one. Change a copy"
        )

"""The rollback journal. docs/journal.md describes its format and why each step is safe."""

from __future__ import annotations

import contextlib
import hashlib
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np

from slabwise import _native, _system
from slabwise._base.errors import StorageError
from slabwise._stores import durable

PAGE_BYTES = 4096
SUFFIX = ".slabwise-journal"
_MAGIC, _VERSION = b"slabwise journal", 1
_HEADER = struct.Struct("<16sIQQ")  # magic, version, the file's size before and during the commit
_RECORD = struct.Struct("<QI")  # offset and length; the old bytes and the new bytes follow
_DIGEST_BYTES = 32
_WRITE_BYTES = 2**20


class Change(NamedTuple):
    offset: int
    old: bytes
    new: bytes


def path_for(path: str) -> str:
    """The journal's path. It lies beside the real file, even if that is opened through a symbolic link."""
    return durable.beside(os.path.realpath(path) if _native.is_link(os.fsencode(path)) else path, SUFFIX)


def exists_for(path: str) -> bool:
    """Every open asks this, and the core answers in half the time of `os.path`."""
    return _native.stamp_at(os.fsencode(path_for(path))) is not None


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        _system.unlink(path_for(path))


def write(path: str, file: int, old_size: int, size: int, changes: Iterable[Change]) -> None:
    """On return the journal is on disk, and the file may be changed."""
    remove(path)
    descriptor = _system.open_file(path_for(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        _system.copy_access(file, descriptor, mode_mask=0o666)  # whoever reads the file next must read this too
        digest, pending, position = hashlib.sha256(), bytearray(_HEADER.pack(_MAGIC, _VERSION, old_size, size)), 0
        for change in changes:
            pending += _RECORD.pack(change.offset, len(change.old)) + change.old + change.new
            if len(pending) >= _WRITE_BYTES:
                digest.update(pending)
                durable.write_all(descriptor, pending, position)
                pending, position = bytearray(), position + len(pending)
        digest.update(pending)
        durable.write_all(descriptor, pending + digest.digest(), position)
        _system.fsync(descriptor)
    finally:
        os.close(descriptor)
    durable.sync_folder_of(path_for(path))


class Journal:
    """The journal beside a file, open for reading."""

    def __init__(self, path: str) -> None:
        self._path = path_for(path)
        self._file = open(self._path, "rb", opener=_system.open_file)  # noqa: SIM115
        self._end = os.fstat(self._file.fileno()).st_size - _DIGEST_BYTES
        self.old_size = self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _is_complete(self) -> bool:
        self._file.seek(0)
        header = self._file.read(_HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(_MAGIC):
            return False
        _, version, self.old_size, self._size = _HEADER.unpack(header)
        if version > _VERSION:
            raise StorageError(f"{self._path} is from a newer slabwise. Open the file once with that, to recover it.")
        digest = hashlib.sha256(header)
        while (left := self._end - self._file.tell()) > 0:
            digest.update(self._file.read(min(left, _WRITE_BYTES)))
        return self._file.read() == digest.digest()

    def changes(self) -> Iterator[tuple[int, Change]]:
        """Each change, with the place of its old bytes in the journal."""
        self._file.seek(_HEADER.size)
        while self._file.tell() + _RECORD.size <= self._end:
            offset, length = _RECORD.unpack(self._file.read(_RECORD.size))
            place = self._file.tell()
            aligned = offset % PAGE_BYTES == 0 and length == min(PAGE_BYTES, self.old_size - offset) > 0
            if not aligned or place + 2 * length > self._end:
                raise StorageError(f"{self._path} is damaged: a record lies outside the file or the journal.")
            yield place, Change(offset, self._file.read(length), self._file.read(length))

    def must_roll_back(self, size: int, read: Callable[[int, int], bytes], *, even_if_done: bool = False) -> bool:
        """False if the commit never began to change the file, changed it completely, or was of another file."""
        if not self._is_complete() or size not in (self.old_size, self._size):
            return False
        if self.old_size > self._size:  # a file shrinks only once its journal is gone
            raise StorageError(f"{self._path} is damaged: it would make the file grow to {self.old_size:,} bytes.")
        is_done = True
        for _, change in self.changes():
            now = read(change.offset, len(change.old))
            if now != change.new:
                is_done = False
                have, old, new = (np.frombuffer(data, np.uint8) for data in (now, change.old, change.new))
                if len(have) != len(old) or ((have != old) & (have != new)).any():
                    return False
        return even_if_done or not is_done


def recover(path: str, descriptor: int, *, even_if_done: bool = False) -> None:
    """Settle an unfinished commit, if there is one. The caller holds the lock. It is safe to interrupt and rerun."""
    if not exists_for(path):
        return
    with Journal(path) as journal:
        size = os.fstat(descriptor).st_size
        if journal.must_roll_back(
            size, lambda at, count: _system.pread(descriptor, count, at), even_if_done=even_if_done
        ):
            for _, change in journal.changes():
                durable.write_all(descriptor, change.old, change.offset)
            _system.fsync(descriptor)
            _system.ftruncate(descriptor, journal.old_size)
    _system.fsync(descriptor)
    remove(path)

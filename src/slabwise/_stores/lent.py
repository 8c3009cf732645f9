"""A binary file object that the caller has opened, and still owns."""

from __future__ import annotations

import io
import os
import struct
import weakref
from typing import Any, Protocol, Self

from numpy.typing import NDArray

from slabwise import _system
from slabwise._base.errors import BadTypeError, BadValueError, StorageError
from slabwise._base.threads import Lock
from slabwise._stores.snapshot import Damage, Snapshot

_locks: weakref.WeakValueDictionary[int, Lock] = weakref.WeakValueDictionary()  # by the object's id
_locks_lock = Lock()


class Readable(Protocol):
    def read(self, count: int, /) -> bytes: ...
    def seek(self, offset: int, whence: int = ..., /) -> object: ...
    def tell(self) -> int: ...


class Lent(str):
    """Stands where a path does. The text is for messages, and `token` tells this opening from every other."""

    file: Readable
    token: bytes

    def __new__(cls, file: Readable, token: bytes | None = None) -> Self:
        name = getattr(file, "name", None) or getattr(file, "path", None)
        shown = f" {os.path.basename(name.partition('?')[0])}" if isinstance(name, str) else ""  # a query may be secret
        lent = super().__new__(cls, f"<{type(file).__name__}{shown} at {id(file):#x}>")
        lent.file, lent.token = file, token or os.urandom(16)
        return lent

    def __reduce__(self) -> tuple[Any, ...]:
        return Lent, (self.file, self.token)


def as_lent(source: Any) -> Lent | None:
    """None for what is no file object."""
    if isinstance(source, (str, bytes, os.PathLike)) and not hasattr(source, "read"):
        return source if isinstance(source, Lent) else None
    if isinstance(source, io.TextIOBase):
        raise BadTypeError("This file object gives text. Open it with the mode 'rb'.")
    if all(hasattr(source, name) for name in ("read", "seek", "tell")):
        return Lent(source)
    if hasattr(source, "fs") and hasattr(source, "open"):
        raise BadTypeError("This fsspec file is not open yet. Call its .open(), or pass its URL.")
    return None


class LentFile(Snapshot):
    """A file object has no versions, so it must stay as it is while it is read."""

    def __init__(self, lent: Lent) -> None:
        self.path, self._file = lent, lent.file
        with _locks_lock:  # all who read one object share its position
            self._lock = _locks.setdefault(id(lent.file), Lock())
        with self._lock:
            try:
                self._file.seek(0, os.SEEK_END)
                self.size = self._file.tell()
            except Exception as error:
                raise self._failure("is a stream that cannot seek. Read it into an io.BytesIO first", error) from error
        names = struct.unpack("qq", lent.token)
        self.stamp = [*names, self.size, *names]
        self.version = tuple(self.stamp)

    def _failure(self, cause: str, error: Exception) -> Exception:
        if getattr(self._file, "closed", False):
            return BadValueError(f"{self.path} is closed. Keep a file object open for as long as it is read.")
        return StorageError(f"{self.path} {cause}: {type(error).__name__}: {error}")

    def changed(self) -> bool:
        return False

    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        self.check(offset, to.nbytes)
        left = memoryview(to).cast("B") if to.nbytes else memoryview(b"")  # type: ignore[arg-type]
        with self._lock:
            try:
                self._file.seek(offset)
                while left and (count := self._read_some(left)):
                    left = left[count:]
            except Exception as error:  # of any library
                raise self._failure("cannot be read", error) from error
        if left:
            raise Damage("was cut short while it was open")

    def _read_some(self, to: memoryview) -> int:
        if hasattr(self._file, "readinto"):
            return int(self._file.readinto(to) or 0)
        data = self._file.read(len(to))
        to[: len(data)] = data
        return len(data)


def _renew_lock() -> None:
    global _locks_lock
    _locks_lock = Lock()
    _locks.clear()


_system.register_at_fork(after_in_child=_renew_lock)

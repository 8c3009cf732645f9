"""A binary file object that the caller has opened, and still owns."""

from __future__ import annotations

import io
import os
import weakref
from typing import Any, Protocol

from numpy.typing import NDArray

from slabwise import _system
from slabwise._base.errors import BadTypeError, BadValueError, ReadOnlyError, StorageError
from slabwise._base.threads import Lock
from slabwise._stores.snapshot import Damage, Snapshot, unique_mark
from slabwise._stores.source import Source

_locks: weakref.WeakValueDictionary[int, Lock] = weakref.WeakValueDictionary()  # by the object's id
_locks_lock = Lock()


class Readable(Protocol):
    def read(self, count: int, /) -> bytes: ...
    def seek(self, offset: int, whence: int = ..., /) -> object: ...
    def tell(self) -> int: ...


class PythonFile(Source):
    def __init__(self, file: Readable) -> None:
        name = getattr(file, "name", None) or getattr(file, "path", None)
        shown = f" {os.path.basename(name.partition('?')[0])}" if isinstance(name, str) else ""  # a query may be secret
        self.file, self.label = file, f"<{type(file).__name__}{shown} at {id(file):#x}>"
        self._token = unique_mark()

    @classmethod
    def of(cls, thing: Any) -> PythonFile | None:
        """None if it is not a file object."""
        if isinstance(thing, io.TextIOBase):
            raise BadTypeError("This file object gives text. Open it with the mode 'rb'.")
        if all(hasattr(thing, name) for name in ("read", "seek", "tell")):
            return cls(thing)
        if hasattr(thing, "fs") and hasattr(thing, "open"):
            raise BadTypeError("This fsspec file is not open yet. Call its .open(), or pass its URL.")
        return None

    @property
    def token(self) -> tuple[int, int]:
        """Random, since the file object may not be picklable."""
        return self._token

    def open(self) -> Snapshot:
        return _Bytes(self)

    def path_for_writing(self) -> str:
        raise ReadOnlyError(f"{self} is a file object, and those can only be read. A transaction needs a path.")


class _Bytes(Snapshot):
    """A file object has no versions, so it must stay as it is while it is read."""

    def __init__(self, source: PythonFile) -> None:
        self.path, self._file = source.label, source.file
        with _locks_lock:  # all who read one object share its position
            self._lock = _locks.setdefault(id(source.file), Lock())
        with self._lock:
            try:
                self._file.seek(0, os.SEEK_END)
                self.size = self._file.tell()
            except Exception as error:
                raise self._failure("is a stream that cannot seek. Read it into an io.BytesIO first", error) from error
        self.stamp = [*source.token, self.size, *source.token]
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

"""Stores that the caller has made: zarr-python's store objects, and mappings of names to bytes.

Neither has versions, so what has been read of one may be kept for as long as it is open.
"""

from __future__ import annotations

import importlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import numpy as np

from slabwise._base.errors import BadTypeError, ChangedError, Error, ReadOnlyError, StorageError, TransferError
from slabwise._base.foreign import is_instance
from slabwise._base.threads import Lock
from slabwise._stores.objects import Abandoned, Fetched, ObjectGrid
from slabwise._stores.remote.listing import matches
from slabwise._stores.snapshot import Snapshot
from slabwise._stores.source import Source
from slabwise._stores.store import Head, ListedStore, Store

_WHOLE_BYTES = 2**20  # a request for this much is for a document or a chunk, so fetch the whole object
_UNKNOWN_SIZE = 2**61


class ZarrStoreLike(Protocol):
    async def exists(self, key: str) -> bool: ...


def is_store(thing: Any) -> bool:
    return isinstance(thing, Mapping) or is_instance(thing, "zarr.abc.store", "Store")


class PythonStore(Source):
    def __init__(self, store: Any) -> None:
        self.object, self.label = store, f"<{type(store).__name__} at {id(store):#x}>"  # its repr may show secrets
        self._token = os.urandom(16)

    @classmethod
    def of(cls, thing: Any) -> PythonStore | None:
        return cls(thing) if is_store(thing) else None

    @property
    def token(self) -> bytes:
        return self._token

    def open(self) -> Snapshot:
        """Format detection calls this only after finding no Zarr in the store."""
        cause = f"{self} holds no Zarr store: it has no zarr.json, .zarray or .zgroup."
        raise BadTypeError(cause) if isinstance(self.object, Mapping) else StorageError(cause)

    def store(self) -> Store:
        return (MappedStore if isinstance(self.object, Mapping) else ZarrStore)(self.label, self.object)

    def seems_folder(self) -> bool:
        return True

    def path_for_writing(self) -> str:
        raise ReadOnlyError(f"{self} is a store object, and those can only be read. Give a path or a URL.")


@contextmanager
def _failing_to(action: str, label: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # of any library
        cause = re.sub(r"(?<=://)[^/\s]*@|\?[^\s=]+=\S*", "", " ".join(str(error).split()))
        raise TransferError(f"Cannot {action} in {label}: {type(error).__name__}: {cause:.600}") from None


class MappedStore(ListedStore):
    def __init__(self, label: str, mapping: Mapping[str, Any]) -> None:
        self._label, self._mapping = label, mapping
        self.is_remote = is_instance(mapping, "fsspec.mapping", "FSMap")
        self._lock: AbstractContextManager[object] = (
            nullcontext() if self.is_remote or type(mapping) is dict else Lock()
        )

    def listed(self) -> Iterable[str]:
        with self._lock, _failing_to("list the names", self._label):
            return [name for name in self._mapping if isinstance(name, str)]

    def head(self, name: str, count: int, abandoned: threading.Event | None = None) -> Head | None:
        with self._lock, _failing_to(f"read {name!r}", self._label):
            if (value := self._mapping.get(name)) is None:
                return None
        if hasattr(value, "as_numpy_array"):  # the dict of a MemoryStore holds zarr-python's buffers
            value = value.as_numpy_array()
        try:
            data = memoryview(value.encode() if isinstance(value, str) else value)
        except (TypeError, ValueError):
            raise BadTypeError(f"{self._label} has a {type(value).__name__} under {name!r}, and not bytes.") from None
        return Head.of(data.cast("B") if data.c_contiguous and data.nbytes else data.tobytes())


class ZarrStore(Store):
    """Its coroutines run on zarr-python's event loop, so it also works while the caller runs a loop of their own."""

    is_remote = True

    def __init__(self, label: str, store: Any) -> None:
        self._label, self._store, self._requests = label, store, importlib.import_module("zarr.abc.store")
        self._prototype = importlib.import_module("zarr.buffer").default_buffer_prototype()
        self._run: Callable[[Any], Any] = importlib.import_module("zarr.core.sync").sync
        with _failing_to("open the root", label):
            if is_instance(store, "zarr.storage", "ZipStore") and not store._is_open:
                self._store = type(store)(store.path, mode="r")  # in the mode "w", opening it again would empty it
            self._run(self._store._ensure_open())

    def get(self, name: str, start: int = 0, stop: int | None = None) -> memoryview | None:
        """A negative start counts from the end."""
        wanted = None if stop is None else self._requests.RangeByteRequest(start, stop)
        wanted = self._requests.SuffixByteRequest(-start) if start < 0 else wanted
        with _failing_to(f"read {name!r}", self._label):
            found = self._run(self._store.get(name, self._prototype, wanted))
            return None if found is None else np.ascontiguousarray(found.as_numpy_array()).view(np.uint8).data

    def get_more(self, name: str, start: int, stop: int) -> memoryview:
        if (data := self.get(name, start, stop)) is None:
            raise ChangedError(f"{self._label}: {name} was deleted while it was being read.")
        return data

    def head(self, name: str, count: int, abandoned: threading.Event | None = None) -> Head | None:
        if (data := self.get(name, 0, None if count >= _WHOLE_BYTES else count)) is None:
            return None
        if count >= _WHOLE_BYTES or len(data) < count:
            return Head.of(data)
        with _failing_to(f"measure {name!r}", self._label):
            size = self._run(self._store.getsize(name))
        return Head(data, size, lambda start, stop, _: self.get_more(name, start, min(stop, size)))

    def _listed(self, method: str, folder: str) -> list[str]:
        async def gathered() -> list[str]:
            return [name async for name in getattr(self._store, method)(folder)]  # even the call may need the loop

        with _failing_to(f"list /{folder}", self._label):
            if not self._store.supports_listing:
                raise StorageError(f"{self._label} cannot be listed.")
            names: list[str] = self._run(gathered())
        return names

    def folders(self, name: str) -> list[str]:
        """`list_dir` mixes folders and objects, but a group's only objects are its metadata."""
        names = (each.strip("/") for each in self._listed("list_dir", name))
        return [each for each in names if each not in ("zarr.json", ".zgroup", ".zattrs", ".zarray", ".zmetadata")]

    def names(self, pattern: str) -> list[str]:
        above = re.split(r"[*?[]", pattern)[0].rpartition("/")[0]
        found = self._listed("list_prefix", above and f"{above}/")
        return [name for name in found if matches(name.split("/"), pattern.split("/"))]


class ZarrShards(ObjectGrid):
    """Few stores tell an object's size without reading it all, and none its version, so no table is kept."""

    store: ZarrStore

    def fetch(self, number: int, start: int, stop: int, version: Any, abandoned: Abandoned) -> Fetched | None:
        name = self.name_in_store(number)
        data = self.store.get_more(name, start, stop) if version else self.store.get(name, start, stop)
        return None if data is None else Fetched(data, _UNKNOWN_SIZE, True)

    def open(self, number: int, start: int, stop: int, version: Any, abandoned: Abandoned) -> Fetched | None:
        return self.fetch(number, start, stop, version, abandoned)

"""A store in a bucket.

A conditional upload, which replaces only the version that was read, is both the lock and the atomic rename.
"""

from __future__ import annotations

import _thread
import itertools
import os
import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from slabwise import _system
from slabwise._base.cached import cached_property
from slabwise._base.errors import Error, LockedError, NoSuchFileError, StorageError
from slabwise._base.threads import Event, Lock, Workers
from slabwise._formats.zarr.hierarchy import DRAFT, joined
from slabwise._formats.zarr.metadata import MARKS
from slabwise._stores.remote.object_store import ObjectStore, Tag
from slabwise._stores.remote.requests import with_retries
from slabwise._stores.source import RemotePath
from slabwise._stores.store import Head
from slabwise._write.zarr.store import UNCHANGED, Change, T, WritableStore

LEASE_S = 20.0  # after which a lock that nobody renews is taken over
_RENEWALS = 5  # per lease period
_ALL_LEVELS, _MOST_IDLE_REFUSALS = 2, 20
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.005, 0.5
_jitter = random.SystemRandom()


def _wait(turn: int) -> None:
    time.sleep(_jitter.uniform(0, min(_FIRST_WAIT_S * 2 ** min(turn, 10), _LONGEST_WAIT_S)))


class RemoteStore(WritableStore):
    source: RemotePath
    writers = 16

    def __init__(self, source: RemotePath) -> None:
        super().__init__(source)
        self.objects = source.store()

    @property
    def scratch(self) -> str:
        return _system.large_temporary_folder()

    def request(self, name: str, verb: str, request: Callable[[ObjectStore, str], T]) -> T:
        def on_object_store(store: object, key: str) -> T:
            assert isinstance(store, ObjectStore)
            return request(store, key)

        return with_retries(self.source.url.below(name), on_object_store, None, verb)

    def tagged(self, name: str) -> tuple[memoryview, Tag] | tuple[None, None]:
        try:
            return self.request(name, "read", ObjectStore.get_tagged)
        except NoSuchFileError:
            return None, None

    def put_if(self, name: str, data: bytes, tag: Tag | None) -> Tag | None:
        return self.request(name, "write", lambda store, key: store.put_if(key, data, tag))

    def each(self, work: Callable[[Any], T], items: Iterable[Any]) -> Iterable[T]:
        with Workers(self.writers, "writer") as workers:
            return workers.map(work, items)

    def names(self, node: str) -> list[str]:
        return self.request(node, "list", lambda store, key: store.names(key, levels=_ALL_LEVELS))

    def replace(self, name: str, pieces: Iterable[Any] | None) -> None:
        if pieces is None:
            self.request(name, "delete", ObjectStore.delete)
        else:
            data = memoryview(b"".join(pieces))
            self.request(name, "write", lambda store, key: store.put(key, data))

    def update(self, name: str, change: Change) -> None:
        """Deletes cannot be conditional, so `change` may return None only if it replaces the whole object."""
        refused_tag, refusals = None, 0  # in a row, although the object stayed the same
        for turn in itertools.count():
            old, tag = self.tagged(name)
            pieces = change(None if old is None else Head.of(old))
            if pieces is UNCHANGED or (pieces is None and old is None):
                return
            if pieces is None or not self._has_conditions:
                self.replace(name, pieces)
                return
            if self.put_if(name, b"".join(pieces), tag):
                return
            refused_tag, refusals = tag, refusals + 1 if tag == refused_tag else 1
            if refusals > _MOST_IDLE_REFUSALS:
                raise StorageError(
                    f"Cannot write {self.path}: the server refuses to replace {name}, which is unchanged."
                )
            _wait(turn)

    @cached_property
    def _has_conditions(self) -> bool:
        """Probe for conditional uploads. Some servers ignore the condition silently, and some answer 501."""
        self.replace(name := DRAFT + os.urandom(5).hex(), [b"probe"])
        try:
            return not self.put_if(name, b"stale", {"e_tag": '"0"', "version": "1"})
        except StorageError as error:
            if " 501 " not in str(error):
                raise
            return False
        finally:
            self.replace(name, None)

    def check_updates(self, action: str) -> None:
        if not self._has_conditions:
            raise StorageError(
                f"{action} needs conditional uploads, which this server lacks. Assign to whole chunks, or use save()."
            )

    @contextmanager
    def lock(self, name: str, action: str) -> Iterator[Callable[[], None]]:
        self.check_updates(action)
        lease = _Lease(self, name, action)
        try:
            with suppress(RuntimeError):  # without a thread, each check renews it
                _thread.start_new_thread(lease.keep, ())
            yield lease.check
        finally:
            lease.end()

    def exclusive(self) -> AbstractContextManager[object]:
        return nullcontext()

    def move(self, node: str, to: str) -> None:
        """Metadata is copied last and deleted first, so every node that has metadata is whole."""

        def copy(name: str) -> None:
            place = self.source.url.below(joined(to, name)).location[1:]
            self.request(joined(node, name), "copy", lambda store, key: store.copy(key, place))

        names = self.names(node)
        marks = [name for name in names if name.rpartition("/")[2] in MARKS]
        others = sorted(set(names).difference(marks))
        for each in (others, marks):
            self.each(copy, each)
        for each in (marks, others):
            self.each(lambda name: self.replace(joined(node, name), None), each)


class _Lease:
    """A lock, as an object that its holder keeps rewriting. Others take over if it stays unchanged for `LEASE_S`."""

    def __init__(self, store: RemoteStore, name: str, action: str) -> None:
        self._store, self._name, self._action, self._token = store, name, action, os.urandom(16).hex().encode()
        self._lock, self._ended, self._count = Lock(), Event(), itertools.count()
        self._tag: Tag | None = None
        seen, since = None, 0.0
        for turn in itertools.count():
            if (tag := store.tagged(name)[1] if turn else None) != seen:
                seen, since = tag, time.monotonic()
            if (tag is None or time.monotonic() - since > LEASE_S) and self._take(tag):
                return
            _wait(turn)

    def _take(self, tag: Tag | None) -> bool:
        self._taken_at = time.monotonic()
        if not (own := self._store.put_if(self._name, b"%s %d" % (self._token, next(self._count)), tag)):
            data, own = self._store.tagged(self._name)  # the answer to an earlier try may have been lost
            own = own if data is not None and bytes(data).startswith(self._token) else None
        self._tag = own
        return own is not None

    def check(self) -> None:
        with self._lock:
            if self._tag is not None and time.monotonic() - self._taken_at > LEASE_S / _RENEWALS:
                try:
                    self._take(self._tag)
                except BaseException:
                    self._taken_at = -LEASE_S
                    raise
            if self._tag is None:
                raise LockedError(f"{self._action} stalled for so long that another writer took over. Try again.")

    def keep(self) -> None:
        while not self._ended.wait(LEASE_S / _RENEWALS / 2):
            with suppress(Error):
                self.check()

    def end(self) -> None:
        self._ended.set()
        with self._lock, suppress(Error):  # otherwise the lease expires
            self.check()
            self._tag = None
            self._store.replace(self._name, None)

"""Requests, tried again where that can help, and what to say when they fail."""

from __future__ import annotations

import math
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from slabwise._base.errors import ChangedError
from slabwise._base.threads import Event
from slabwise._stores.remote.answers import Fault, Part, Version
from slabwise._stores.remote.clients import Store, client_for
from slabwise._stores.remote.url import Url

T = TypeVar("T")
_jitter = random.SystemRandom()  # a program's own seeded generator stays untouched


def replaced(url: Url) -> ChangedError:
    return ChangedError(f"{url} was replaced after it was opened, and two versions are never mixed. Open it again.")


def get(url: Url, start: int, stop: int, version: Version | None, abandoned: threading.Event | None = None) -> Part:
    """The bytes from `start` to at least `stop` or the object's end, of that version or else of the current one."""
    first = _get_some(url, start, stop, version, abandoned)
    reached, stop = start + len(first.data), min(stop, first.version.size)
    if reached >= stop:
        return first
    data = bytearray(first.data)
    while start + len(data) < stop:
        data += _get_some(url, start + len(data), stop, first.version, abandoned).data
    return first._replace(data=memoryview(data))


def _get_some(url: Url, start: int, stop: int, version: Version | None, abandoned: threading.Event | None) -> Part:
    def request(store: Store, key: str) -> Part | None:
        try:
            return store.get(key, start, stop, version)
        except Fault as fault:
            if fault.status == 416 and not version:
                return Part(memoryview(b""), Version(0, None, None), 0)
            if not version or fault.status not in (412, 416):
                raise
        return None

    part = with_retries(url, request, abandoned, "read")
    if part is None or version not in (None, part.version):
        raise replaced(url)
    return part


def with_retries(url: Url, request: Callable[[Store, str], T], abandoned: threading.Event | None, verb: str) -> T:
    """Retry transient faults with backoff. obstore's own retries are off, because they miss a short body."""
    client, key = client_for(url)
    retries, deadline, tries = client.retries, math.inf, 0
    backoff_s = retries.first_wait_s
    while True:
        tries += 1
        try:
            return request(client.store, key)
        except Fault as caught:  # raise outside this block, since chained errors may show the URL's secrets
            fault = caught
        backoff_s = min(backoff_s, retries.longest_wait_s)
        wait_s = fault.retry_after_s + backoff_s * _jitter.uniform(0.5, 1)
        deadline = min(deadline, time.monotonic() + retries.timeout_s)  # the first try may take longer than that
        may_go_on = fault.is_transient and tries <= retries.most and time.monotonic() + wait_s < deadline
        if not may_go_on or (abandoned or Event()).wait(wait_s):
            raise fault.kind(f"Cannot {verb} {url}{f' in {tries} tries' if tries > 1 else ''}: {fault.cause}.")
        backoff_s *= retries.base

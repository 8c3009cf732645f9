"""Telling versions apart where the server's ETag and date cannot be relied on (RFC 9110, 8.8)."""

from __future__ import annotations

import math
import threading
import time

from zlib_ng import zlib_ng

from slabwise._stores.remote import requests
from slabwise._stores.remote.answers import Part
from slabwise._stores.remote.url import Url

_SECOND_S = 1.05  # file times lag the clock by a tick


class VersionGuard:
    """The version that the first request met, and further bytes of that version only.

    Last-Modified advances in whole seconds, so two versions from one second have the same date, and often the same
    weak ETag. If the object is that new, further requests wait for the second to pass, and its first bytes are then
    compared again. A weak ETag without a date may never change, so there they are compared after every request.
    """

    def __init__(self, url: Url, head: Part) -> None:
        self._url, self.version = url, head.version
        self._head_bytes, self.head_crc = len(head.data), zlib_ng.crc32(head.data)
        self._is_dated = head.version.modified is not None
        if head.version.modified is not None:
            age_s = math.floor(head.now) - head.version.modified
        else:
            age_s = 0 if head.version.etag and not head.version.is_exact else 2
        self._is_in_doubt = age_s < 2  # the server may have read its clock a moment after the file
        self._settled_at = time.monotonic() + (_SECOND_S if age_s < 1 else 0)

    def get(self, start: int, stop: int, abandoned: threading.Event | None) -> memoryview:
        is_in_doubt = self._is_in_doubt
        if is_in_doubt:
            time.sleep(max(self._settled_at - time.monotonic(), 0))
        data = requests.get(self._url, start, stop, self.version, abandoned).data
        if is_in_doubt:
            head = requests.get(self._url, 0, self._head_bytes, self.version, abandoned).data
            if zlib_ng.crc32(head[: self._head_bytes]) != self.head_crc:
                raise requests.replaced(self._url)
            self._is_in_doubt = not self._is_dated
        return data if len(data) <= stop - start else memoryview(bytes(data[: stop - start]))

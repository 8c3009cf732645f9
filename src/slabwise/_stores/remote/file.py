"""One version of a remote object."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from functools import partial
from typing import Any

from numpy.typing import NDArray

from slabwise import _native
from slabwise._base import config
from slabwise._base.errors import ChangedError
from slabwise._stores.recent import Recent
from slabwise._stores.remote import requests, transfers
from slabwise._stores.remote.clients import client_for
from slabwise._stores.remote.url import Url
from slabwise._stores.remote.validation import VersionGuard
from slabwise._stores.snapshot import Snapshot, digest_of

_BLOCK_BYTES = 2**13
_LEAST_AHEAD_BYTES, MOST_AHEAD_BYTES = 2**17, 2**22
_FEW_REQUESTS = 8

_blocks: Recent[bytes] = Recent(2**25 // _BLOCK_BYTES)  # the metadata of all files


class RemoteFile(Snapshot):
    """It is pinned to the version that was opened: a request that meets another raises."""

    is_remote = True

    def __init__(self, url: Url) -> None:
        self.url, self.path = url, str(url)
        client, key = client_for(url)
        first = transfers.wait_for(requests.get, url, 0, _LEAST_AHEAD_BYTES, None)
        head, version, self._guard = first.data, first.version, VersionGuard(url, first)
        self.size, self.version = version.size, (*version, self._guard.head_crc)
        # Only a strong ETag proves that the bytes are the same, so only then do two openings share cached ones.
        content = (version.etag if version.is_exact else os.urandom(16), self._guard.head_crc)
        self.stamp = [*digest_of((client.identity, key)), self.size, *digest_of(content)]
        self._key = tuple(self.stamp)
        if len(head) < self.size:  # a server may send more than was asked for, and only the last block may be short
            head = head[: len(head) // _BLOCK_BYTES * _BLOCK_BYTES]
        self._keep(0, head)
        self._ahead = len(head), _LEAST_AHEAD_BYTES  # where the last read-ahead ended, and its length

    def changed(self) -> bool:
        return False

    def changed_error(self) -> ChangedError:
        return requests.replaced(self.url)

    def fetch(self, start: int, stop: int, abandoned: threading.Event | None = None) -> memoryview:
        """Request the bytes on the calling thread, unless they are among the cached metadata blocks."""
        blocks = []
        for block in range(start // _BLOCK_BYTES, -(-stop // _BLOCK_BYTES)):
            if (kept := _blocks.get((self._key, block))) is None:
                return self._guard.get(start, stop, abandoned)
            blocks.append(kept)
        return memoryview(b"".join(blocks))[start % _BLOCK_BYTES :][: stop - start]

    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        """For metadata, which is read ahead and kept."""
        self.check(offset, to.nbytes)
        left = memoryview(to).cast("B") if to.nbytes else memoryview(b"")  # type: ignore[arg-type]
        while len(left):
            start = offset // _BLOCK_BYTES * _BLOCK_BYTES
            kept = _blocks.get((self._key, start // _BLOCK_BYTES))
            start, data = self._read_ahead(start, offset + len(left)) if kept is None else (start, memoryview(kept))
            part = data[offset - start :][: len(left)]
            left[: len(part)] = part
            offset, left = offset + len(part), left[len(part) :]

    def _read_ahead(self, start: int, needed: int) -> tuple[int, memoryview]:
        """Fetch and cache blocks. The read-ahead doubles while access is sequential."""
        ended, length = self._ahead
        length = 2 * length if 0 <= start - ended < length else _LEAST_AHEAD_BYTES
        length = min(max(length, -(-(needed - start) // _BLOCK_BYTES) * _BLOCK_BYTES), MOST_AHEAD_BYTES)
        stop = min(start + length, self.size)
        # An archive's list of members is read from its end backwards.
        start = min(start, max(0, stop - _LEAST_AHEAD_BYTES) // _BLOCK_BYTES * _BLOCK_BYTES)
        data, self._ahead = transfers.wait_for(self.fetch, start, stop), (stop, length)
        self._keep(start, data)
        return start, data

    def _keep(self, start: int, data: memoryview) -> None:
        for at in range(0, len(data), _BLOCK_BYTES):
            _blocks.put((self._key, (start + at) // _BLOCK_BYTES), bytes(data[at : at + _BLOCK_BYTES]))

    def expect(self, wanted: Iterable[tuple[int, int]]) -> None:
        """Fetch, all at once, the blocks that the ranges lack."""
        missing: set[int] = set()
        for offset, size in wanted:
            if 0 <= offset <= self.size - size and len(missing) + size // _BLOCK_BYTES < _blocks.limit // 2:
                blocks = range(offset // _BLOCK_BYTES, -(-(offset + size) // _BLOCK_BYTES))
                missing.update(block for block in blocks if _blocks.get((self._key, block)) is None)
        merged = _native.merge_ranges([(block * _BLOCK_BYTES, _BLOCK_BYTES) for block in missing])
        if len(merged) > _FEW_REQUESTS and (span := sum(merged[-1]) - merged[0][0]) <= MOST_AHEAD_BYTES:
            missing.update(range(min(missing), max(missing)))  # what lies between is needed next
            merged = [(merged[0][0], span)]

        def fetch(start: int, stop: int, abandoned: threading.Event) -> None:
            data = self.fetch(start, min(stop, self.size), abandoned)
            for at in range(0, len(data), _BLOCK_BYTES):
                if (start + at) // _BLOCK_BYTES in missing:
                    self._keep(start + at, data[at : at + _BLOCK_BYTES])

        step = _native.REQUEST_BYTES
        spans = [
            (at, min(at + step, start + size)) for start, size in merged for at in range(start, start + size, step)
        ]
        ahead = config.current().ahead_bytes // max((stop - start for start, stop in spans), default=1)
        list(transfers.answers((partial(fetch, *span) for span in spans), ahead=ahead))

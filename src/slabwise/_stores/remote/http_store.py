"""Ranges of the objects on an HTTP server, in every form that RFC 9110 allows an answer to take."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote, urljoin

import numpy as np

from slabwise._stores.recent import Recent
from slabwise._stores.remote import answers, webdav
from slabwise._stores.remote.answers import Fault, Part, Version
from slabwise._stores.remote.connections import SENT_AS_GIVEN, Connections, Origin, origin_and_target
from slabwise._stores.remote.cookies import Cookies
from slabwise._stores.remote.response import Response, parsed_date

_MOST_UNASKED_BYTES = 2**20  # up to here, a whole file is taken in place of a range
_MOST_REDIRECTS = 10
_MOST_ERROR_BYTES = 2**16
_MOST_LISTING_BYTES = 2**28
_LARGEST_SIZE = 2**53
_CONTENT_RANGE = re.compile(r"(?i)bytes[ =]([0-9]{1,18})-([0-9]{1,18})/([0-9]{1,18}|\*)")


class _Address(NamedTuple):
    url: str
    origin: Origin
    target: str


class HttpStore:
    """The objects of one HTTP server. A key is a path with its query."""

    def __init__(self, root: str, settings: Mapping[str, Any]) -> None:
        self._root, self._connections = root, Connections(settings)
        self._origin = origin_and_target(root)[0]
        self._for_any_host = {"user-agent": _header(settings.get("user_agent", "slabwise"))}
        given = {name.lower(): _header(value) for name, value in settings.get("default_headers", {}).items()}
        if not all(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) for name in given):
            raise ValueError("default_headers has an invalid name")
        self._for_own_host = self._for_any_host | given
        self._cookies = Cookies()
        self._redirected: Recent[_Address] = Recent(1024)  # where each version of an object was found

    def _address(self, key: str) -> _Address:
        return _Address(self._root + key, self._origin, key)

    def get(self, key: str, start: int, stop: int, known: Version | None) -> Part:
        """Redirects are followed on opening, and their target is reused until it fails. Servers may count each one."""
        if (found := self._redirected.get((key, known))) is not None:
            try:
                if (part := self._get(found, start, stop, known)[0]).version == known:
                    return part
            except Fault as fault:
                if fault.is_transient:
                    self._redirected.drop((key, known))
                    raise
            self._redirected.drop((key, known))
        part, found = self._get(self._address(key), start, stop, known)
        if found.url != self._root + key:
            self._redirected.put((key, part.version), found)
        return part

    def _get(self, address: _Address, start: int, stop: int, known: Version | None) -> tuple[Part, _Address]:
        with self._range(address, start, stop, known and known.if_match) as (response, found):
            etag, modified = _validators(response)
            now = parsed_date(response.field("date")) or time.time()
            if response.status == 206:
                first, end, size = _extent(response, start, stop)
                data = _body(response, end - first + 1)
                if len(data) != end - first:
                    raise answers.short_body(len(data), end - first)
            else:
                most = max(stop - start, _MOST_UNASKED_BYTES)
                if (response.length or 0) > most or len(data := _body(response, most + 1)) > most:
                    raise Fault(answers.IGNORES_RANGE)
                first, size = 0, len(data)
        if size is None:
            size = known.size if known else self._find_size(address, first + len(data), (etag, modified))
        return Part(data[start - first :], answers.version_of(size, etag, modified), now), found

    def _find_size(self, address: _Address, least: int, validators: tuple[str | None, int | None]) -> int:
        """Probe with ranges, since a signed URL allows no HEAD. Two suffice, unless the server shortens ranges."""
        most, probes = _LARGEST_SIZE, 0
        while least < most:
            at, probes = least if probes < 2 else min(2 * least, (least + most) // 2), probes + 1
            try:
                with self._range(address, at, _LARGEST_SIZE, None) as (response, _):
                    if response.status != 206:
                        raise Fault(answers.IGNORES_RANGE)
                    if _validators(response) != validators:
                        raise Fault("it keeps being replaced", is_transient=True)
                    least = _extent(response, at, _LARGEST_SIZE)[1]
            except Fault as fault:
                if fault.status != 416:
                    raise
                most = at
        return least

    def names(self, key: str, *, levels: int) -> list[str]:
        """Folder by folder, since most servers refuse a request for a whole tree."""
        path, mark, query = key.partition("?")
        names, folders = self._members(key)
        for folder in folders if levels > 1 else ():
            below = f"{path.rstrip('/')}/{quote(folder, errors='surrogateescape')}{mark}{query}"
            names += [f"{folder}/{name}" for name in self.names(below, levels=levels - 1)]
        return names

    def folders(self, key: str) -> list[str]:
        return self._members(key).folders

    def _members(self, key: str) -> webdav.FolderListing:
        path, mark, query = key.partition("?")
        target, headers = f"{path.rstrip('/')}/{mark}{query}", {"depth": "1", "content-type": "application/xml"}
        with self._request("PROPFIND", self._address(target), headers, webdav.QUESTION) as (response, found):
            answer = response.read(_MOST_LISTING_BYTES)
            if response.length and len(answer) < _MOST_LISTING_BYTES:
                raise Fault(answers.DROPPED, is_transient=True)
        return webdav.members(answer, found.url)

    def _range(
        self, address: _Address, start: int, stop: int, etag: str | None
    ) -> AbstractContextManager[tuple[Response, _Address]]:
        headers = {"range": f"bytes={start}-{stop - 1}"} | ({"if-match": etag} if etag else {})
        return self._request("GET", address, headers, b"")

    @contextmanager
    def _request(
        self, method: str, address: _Address, headers: dict[str, str], body: bytes
    ) -> Iterator[tuple[Response, _Address]]:
        """The successful answer, and the address that gave it."""
        url, origin, target = address
        for _ in range(_MOST_REDIRECTS + 1):
            # Any header that the user gave may be a secret. A range of compressed bytes would be useless.
            sent = (self._for_own_host if origin == self._origin else self._for_any_host) | headers
            sent["accept-encoding"] = "identity"
            if cookie := self._cookies.header(origin, target, sent.get("cookie", "")):
                sent["cookie"] = cookie
            with self._connections.exchange(origin, method, target, sent, body) as response:
                self._cookies.take(origin, target, response.cookies)
                status, location = response.status, response.field("location")
                if status in ((200, 206) if method == "GET" else (200, 207)):
                    if re.search(r"(?i)\b(x-)?(gzip|deflate|br|zstd|compress)\b", response.field("content-encoding")):
                        raise Fault("the server compresses its answer, though asked not to. Download the file first")
                    yield response, _Address(url, origin, target)
                    return
                text = response.read(_MOST_ERROR_BYTES).decode("latin-1")
            if status not in (301, 302, 303, 307, 308):
                raise answers.status_fault(status, text, _retry_after_s(response))
            if not location:
                raise Fault(answers.BARE_REDIRECT)
            try:
                url = urljoin(url, quote(location, SENT_AS_GIVEN, "latin-1"))
                origin, target = origin_and_target(url)
            except ValueError:
                raise Fault("the server redirects to something other than an HTTP address") from None
        raise Fault(f"the server redirects more than {_MOST_REDIRECTS} times")


def _header(value: str | bytes) -> str:
    text = (value.encode() if isinstance(value, str) else value).decode("latin-1")
    if re.search(r"[\x00-\x08\n-\x1f\x7f]", text):
        raise ValueError("a header has a control character")
    return text


def _validators(response: Response) -> tuple[str | None, int | None]:
    etag = response.field("etag")  # it is sent back, so it must be fit for a header
    return etag if etag.isprintable() and etag else None, parsed_date(response.field("last-modified"))


def _retry_after_s(response: Response) -> float:
    text = response.field("retry-after")
    if re.fullmatch("[0-9]{1,18}", text):
        return int(text)
    return max((parsed_date(text) or 0) - (parsed_date(response.field("date")) or time.time()), 0)


def _extent(response: Response, start: int, stop: int) -> tuple[int, int, int | None]:
    """Where the answer's bytes start and end, and the object's size if the server knows it."""
    if found := _CONTENT_RANGE.fullmatch(response.field("content-range")):
        first, end, size = int(found[1]), int(found[2]) + 1, None if found[3] == "*" else int(found[3])
        if first <= start < end and end - first <= stop - start + _MOST_UNASKED_BYTES and (size is None or end <= size):
            return first, end, size
    raise Fault(answers.OTHER_RANGE)


def _body(response: Response, most_bytes: int) -> memoryview:
    """Read the body straight into uninitialised memory, which saves zeroing and copying it."""
    declared = response.length
    room = np.empty(most_bytes if declared is None else min(declared, most_bytes), np.uint8).data
    count = response.readinto(room)
    if declared is not None and count < len(room):
        raise Fault(answers.DROPPED, is_transient=True)
    return room[:count]

"""The standard library's HTTP response, with an overall deadline, and skipping 1xx responses."""

from __future__ import annotations

import functools
import io
import socket
import time
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException, HTTPResponse
from typing import Any, NamedTuple


class Limits(NamedTuple):
    silence_s: float
    deadline: float  # by time.monotonic


class Response(HTTPResponse):
    def __init__(self, limits: Limits, sock: socket.socket, method: str) -> None:
        super().__init__(sock, method=method)
        self._input = _Timed(self.fp.detach(), sock, limits)
        self.fp = io.BufferedReader(self._input)

    def begin(self) -> None:
        super().begin()
        while self.status < 200:  # such as 103 Early Hints
            self.headers = None  # type: ignore[assignment]
            super().begin()
        if self._input.has_ended:  # http.client would accept truncated headers
            raise HTTPException
        self._fields = {name.lower(): value for name, value in reversed(list(self.headers.raw_items()))}

    def field(self, name: str) -> str:
        """The first header with this lower-case name, or an empty string."""
        return self._fields.get(name, "").strip(" \t")

    @property
    def cookies(self) -> list[str]:
        return [value for name, value in self.headers.raw_items() if name.lower() == "set-cookie"]


@functools.lru_cache(256)
def parsed_date(text: str) -> int | None:
    """A date that makes no sense counts as none."""
    try:
        return mktime_tz(fields) if (fields := parsedate_tz(text)) else None
    except (ValueError, OverflowError):
        return None


class _Timed(io.RawIOBase):
    """A socket's input with a deadline, which a server cannot put off by sending a byte now and then."""

    def __init__(self, raw: io.RawIOBase, sock: socket.socket, limits: Limits) -> None:
        self._raw, self._socket, self._limits, self.has_ended = raw, sock, limits, False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        timeout_s = min(self._limits.silence_s, self._limits.deadline - time.monotonic())
        if timeout_s <= 0:
            raise TimeoutError
        if timeout_s != self._socket.gettimeout():
            self._socket.settimeout(timeout_s)
        count = self._socket.recv_into(buffer, len(buffer))
        self.has_ended = not count
        return count

    def close(self) -> None:
        self._raw.close()  # which has kept the socket open
        super().close()

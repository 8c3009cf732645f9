"""One HTTP/1.1 answer, read from a socket (RFC 9112).

The standard library reads the body. It would parse the head as an e-mail, which costs a third of a small request, so
that is done here, and `begin` sets the fields that its own would.
"""

from __future__ import annotations

import functools
import io
import re
import socket
import time
from email.utils import mktime_tz, parsedate_tz
from http.client import BadStatusLine, HTTPException, HTTPResponse
from typing import Any

_STATUS = re.compile(rb"HTTP/1\.([0-9]) +([1-9][0-9]{2})\s")
_MOST_HEAD_BYTES = 2**18


class Response(HTTPResponse):
    fields: dict[str, str]  # by their names in lower case
    cookies: list[str]  # the one field that may come several times

    def __init__(self, sock: socket.socket, silence_s: float, deadline: float) -> None:
        super().__init__(_Timed(sock, silence_s, deadline))  # type: ignore[arg-type]

    def begin(self) -> None:
        self.status, self.cookies, left = 100, [], _MOST_HEAD_BYTES
        while self.status < 200:  # hints may come before the answer
            if not (status := _STATUS.match(line := self.fp.readline(left))):
                raise BadStatusLine("")
            self.version, self.status, self.fields, left = 10 + int(status[1]), int(status[2]), {}, left - len(line)
            while (line := self.fp.readline(left)) not in (b"\r\n", b"\n"):
                if not line.endswith(b"\n"):
                    raise HTTPException
                name, _, value = line.decode("latin-1").partition(":")
                self.fields.setdefault(name.lower(), value.strip(" \t\r\n"))
                if name.lower() == "set-cookie":
                    self.cookies.append(value)
                left -= len(line)
        self.chunked, self.chunk_left = self.field("transfer-encoding").lower() == "chunked", None
        length = "0" if self.status in (204, 304) else self.field("content-length")
        self.length = int(length) if length.isdecimal() and not self.chunked else None
        ends_by_closing = self.length is None and not self.chunked
        self.will_close = ends_by_closing or self.version == 10 or "close" in self.field("connection").lower()

    def field(self, name: str) -> str:
        return self.fields.get(name, "")


@functools.lru_cache(256)
def parsed_date(text: str) -> int | None:
    """A date that makes no sense counts as none."""
    try:
        return mktime_tz(fields) if (fields := parsedate_tz(text)) else None
    except (ValueError, OverflowError):
        return None


class _Timed(io.RawIOBase):
    """A socket's input with a deadline, which a server cannot put off by sending a byte now and then."""

    def __init__(self, sock: socket.socket, silence_s: float, deadline: float) -> None:
        self._socket, self._silence_s, self._deadline = sock, silence_s, deadline

    def makefile(self, _: str) -> io.BufferedReader[Any]:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        timeout_s = min(self._silence_s, self._deadline - time.monotonic())
        if timeout_s <= 0:
            raise TimeoutError
        if timeout_s != self._socket.gettimeout():
            self._socket.settimeout(timeout_s)
        return self._socket.recv_into(buffer, len(buffer))

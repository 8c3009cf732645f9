"""A second process holds a copy of each connection that waits for an answer, and answers it if the server dies."""

from __future__ import annotations

import contextlib
import itertools
import socket
import weakref
from collections.abc import Iterator
from typing import Any

_READY = b"ready"
_FAILURE_HEAD = (
    b"HTTP/1.1 503 Service Unavailable\r\n"
    b"Content-Type: text/plain; charset=utf-8\r\n"
    b"Content-Length: %d\r\n"
    b"X-Content-Type-Options: nosniff\r\n"
    b"Cache-Control: no-store\r\n"
    b"Connection: close\r\n\r\n"
)


class Listener(socket.socket):
    """Knows its connections, which an ASGI application cannot otherwise reach."""

    def __init__(self, listening: socket.socket) -> None:
        super().__init__(fileno=listening.detach())
        self.connections: weakref.WeakValueDictionary[Any, socket.socket] = weakref.WeakValueDictionary()

    def accept(self) -> tuple[socket.socket, Any]:
        connection, peer = super().accept()
        self.connections[peer] = connection
        return connection, peer


class Cover:
    """The server's side. Without a channel, nobody stands by."""

    def __init__(self, listener: Listener, channel: socket.socket | None) -> None:
        self._listener, self._channel, self._numbers = listener, channel, itertools.count()

    def ready(self) -> None:
        if self._channel:
            self._channel.send(_READY)

    @contextlib.contextmanager
    def around(self, peer: Any) -> Iterator[None]:
        """No byte of the answer may be sent inside."""
        connection = self._listener.connections.get(peer)
        if self._channel is None or connection is None or connection.fileno() < 0:
            yield
            return
        name = b"%d" % next(self._numbers)
        socket.send_fds(self._channel, [name], [connection.fileno()])
        try:
            yield
        finally:
            self._channel.send(name)


class Standby:
    """The other process's side, for the life of one server."""

    def __init__(self) -> None:
        self.was_ready = False
        self._waiting: dict[bytes, socket.socket] = {}

    def receive(self, message: bytes, descriptors: list[int]) -> None:
        if message == _READY:
            self.was_ready = True
        elif descriptors:
            self._waiting[message] = socket.socket(fileno=descriptors[0])
        elif connection := self._waiting.pop(message, None):
            connection.close()

    def answer(self, text: str) -> None:
        """With 503, since most of these requests are innocent, and the next server can tell which."""
        body = text.encode(errors="backslashreplace")
        while self._waiting:
            with self._waiting.popitem()[1] as connection, contextlib.suppress(OSError):  # the page has left
                connection.sendall(_FAILURE_HEAD % len(body) + body, socket.MSG_DONTWAIT)

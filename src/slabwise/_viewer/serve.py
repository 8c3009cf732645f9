"""The server, on a port of the loopback address."""

from __future__ import annotations

import errno
import secrets
import socket

import uvicorn

from slabwise._base.errors import StorageError, from_os_error
from slabwise._viewer.app import App
from slabwise._viewer.sources import ViewerSource

_USUAL_PORT = 8642


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", _USUAL_PORT if port is None else port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise from_os_error(error, f"Cannot listen on port {port}") from None
        if port is None:
            return _listen(0)
        raise StorageError(f"Port {port} is in use. Choose another, or port 0 for any free one.") from None


class Server:
    """It listens at once, so `url` may be opened before `run` is called. `embedded` lets other pages frame it."""

    def __init__(self, source: ViewerSource, port: int | None, *, embedded: bool = False) -> None:
        self._source, self._listener = source, _listen(port)
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port, token = self._listener.getsockname()[1], secrets.token_urlsafe(18)
        self.url = f"http://127.0.0.1:{self.port}/{token}/"
        config = uvicorn.Config(
            App(source, self.port, token, embedded=embedded),
            log_config=None,  # the logging of a notebook stays as it is
            log_level="critical",
            access_log=False,
            proxy_headers=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Until `stop`, or on the main thread until Ctrl-C."""
        try:
            self._server.run([self._listener])
        finally:
            self._listener.close()
            self._source.close()

    def stop(self) -> None:
        self._server.should_exit = True

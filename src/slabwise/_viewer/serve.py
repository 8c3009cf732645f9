from __future__ import annotations

import errno
import secrets
import socket
import threading
import webbrowser

import uvicorn

from slabwise._api.file import open
from slabwise._errors import StorageError, from_os_error
from slabwise._viewer.app import Viewer
from slabwise._viewer.standby import Cover, Listener

_USUAL_PORT = 8642


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", _USUAL_PORT if port is None else port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise from_os_error(error, f"Cannot listen on port {port}") from None
        if port is None:
            return _listen(0)
        raise StorageError(f"Port {port} is in use. Choose another, or --port 0 for any free one.") from None


class Site:
    """An address, at which one process after another can serve."""

    def __init__(self, port: int | None, *, open_browser: bool) -> None:
        self._listener = Listener(_listen(port))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._port, self._token = self._listener.getsockname()[1], secrets.token_urlsafe(18)
        self._open_browser = open_browser

    def close(self) -> None:
        self._listener.close()

    def serve(self, path: str, *, announce: bool = True, standby: socket.socket | None = None) -> None:
        cover = Cover(self._listener, standby)
        with open(path) as file:
            viewer = Viewer(file, self._port, self._token, cover)
            if announce:
                address = f"http://127.0.0.1:{self._port}/{self._token}/"
                print(f"{address}\nPress Ctrl-C to stop.", flush=True)
                if self._open_browser:
                    threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
            cover.ready()
            config = uvicorn.Config(
                viewer.app,
                loop="asyncio",  # uvloop would not call the listener's `accept`
                proxy_headers=False,  # they would hide a request's peer
                log_level="critical",
                lifespan="off",
                timeout_graceful_shutdown=1,
            )
            uvicorn.Server(config).run([self._listener])

"""`slabwise.view`. The server's libraries are imported only when it is called."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, Self

from slabwise._base.config import whole_number
from slabwise._base.errors import BadValueError, missing_extra
from slabwise._stores.opening import StorageOptions

if TYPE_CHECKING:
    from slabwise._viewer.serve import Server

_running: dict[int | None, Viewer] = {}  # by port


def new_server(
    thing: Any, port: int | None, name: str | None = None, options: StorageOptions = None, *, embedded: bool = False
) -> Server:
    try:
        from slabwise._viewer.serve import Server
        from slabwise._viewer.sources import source_for
    except ModuleNotFoundError as error:
        raise missing_extra("The viewer", "viewer", error) from None
    source = source_for(thing, name, options)
    if earlier := _running.get(port):  # as when a cell is run again
        earlier.close()
    return Server(source, port, embedded=embedded)


class Viewer:
    """A running viewer, as `slabwise.view` returns it. A `with` statement closes it at the end of the block."""

    def __init__(self, server: Server, height: int) -> None:
        self._server, self._height = server, height
        self._thread = threading.Thread(target=server.run, name="slabwise-viewer", daemon=True)
        self._thread.start()
        _running[server.port] = self

    @property
    def url(self) -> str:
        """The page's address, which any browser on this machine can open."""
        return self._server.url

    def close(self) -> None:
        """Stop the server, and close the files that it opened."""
        self._server.stop()
        self._thread.join()
        if _running.get(self._server.port) is self:
            del _running[self._server.port]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<slabwise viewer at {self.url}>" if self._thread.is_alive() else "<slabwise viewer, closed>"

    def _repr_html_(self) -> str | None:
        if not self._thread.is_alive():
            return None
        style = f"width: 100%; height: {self._height}px; border: 1px solid #8884; box-sizing: border-box"
        return f'<iframe src="{self.url}" title="slabwise viewer" allow="clipboard-write" style="{style}"></iframe>'


def view(
    source: Any, name: str | None = None, *, height: int = 600, port: int = 0, storage_options: StorageOptions = None
) -> Viewer:
    """Start the viewer. As the last line of a notebook's cell, the result shows itself there.

    The viewer runs until you close it or Python exits.

    Args:
        source: A path, a URL, a folder, a pattern, a Group, a Dataset, a View or a NumPy array, which is not copied.
        name: The object to show first in a file, or the title for an array.
        height: The height of the viewer in the notebook, in pixels.
        port: The port to listen on, at 127.0.0.1. By default any free port is taken. A viewer that an earlier call
            started on this port is closed.
        storage_options: The credentials and settings for a URL.

    Raises:
        ImportError: The extra `viewer` is not installed.
        OSError: The file cannot be opened, or another program uses the port.
        TypeError: The source is none of the things above.
        ValueError: The height or the port is out of range.
    """
    height = whole_number(height, "height", least=1)
    if whole_number(port, "port", least=0) > 65535:
        raise BadValueError(f"A port is a number from 0 to 65535, not {port}.")
    return Viewer(new_server(source, port, name, storage_options, embedded=True), height)

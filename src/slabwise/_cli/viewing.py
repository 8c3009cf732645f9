"""`slabwise view`."""

from __future__ import annotations

import contextlib
import threading

from slabwise._base.errors import BadValueError
from slabwise._viewer.notebook import new_server


def parse_port(text: str) -> int:
    if not text.strip().isdecimal() or int(text) > 65535:
        raise BadValueError(f"A port is a number from 0 to 65535, not {text.strip()!r}.")
    return int(text)


def run(file: str, port: int | None, no_browser: bool) -> None:
    import webbrowser

    with contextlib.suppress(KeyboardInterrupt):  # the usual way to stop
        server = new_server(file, port)
        print(f"{server.url}\nPress Ctrl-C to stop.", flush=True)
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        server.run()

"""`slabwise view`."""

from __future__ import annotations

import contextlib

from slabwise._cli.guard import Guard
from slabwise._cli.terminal import complain
from slabwise._errors import BadValueError, StorageError, missing_extra
from slabwise._viewer.standby import Standby


def parse_port(text: str) -> int:
    if not text.strip().isdecimal() or int(text) > 65535:
        raise BadValueError(f"A port is a number from 0 to 65535, not {text.strip()!r}.")
    return int(text)


def run(file: str, port: int | None, no_browser: bool, guard: Guard | None = None) -> None:
    try:
        from slabwise._viewer.serve import Site
    except ModuleNotFoundError as error:
        raise missing_extra("The viewer", "viewer", error) from None
    site = Site(port, open_browser=not no_browser)
    with contextlib.closing(site), contextlib.suppress(KeyboardInterrupt):  # the usual way to stop
        is_first = True
        while guard and guard.fork():
            standby = Standby()
            failure = guard.wait(receive=standby.receive)
            if not standby.was_ready:
                raise StorageError(failure)
            standby.answer(failure)
            complain(failure)
            is_first = False
        site.serve(file, announce=is_first, standby=guard.channel if guard else None)

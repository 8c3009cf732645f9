"""Keeping signal handlers from raising where that does harm, as in libhdf5's callbacks or in an import."""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]  # `signal` wraps each call in slow searches of enums
import threading
from collections.abc import Callable
from typing import Any, Self

from slabwise import _system


class DeferredSignals:
    """Inside, Python's handlers for the signals that stop work run only in `deliver` and on leaving."""

    def __init__(self) -> None:
        self._handlers: dict[int, Callable[[int, Any], Any]] = {}
        self._received: list[tuple[int, Any]] = []

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # handlers run on no other
            for number in _system.STOP_SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    self._handlers[number] = handler
                    signal.signal(number, lambda *received: self._received.append(received))
        return self

    def deliver(self) -> None:
        while self._received:
            number, frame = self._received.pop(0)
            self._handlers[number](number, frame)

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self.deliver()

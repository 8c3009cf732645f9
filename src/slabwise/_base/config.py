"""Threads, memory and cache: the process's defaults, and overrides for one context."""

from __future__ import annotations

import operator
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

from slabwise import _native, _system
from slabwise._base import machine
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.threads import Lock
from slabwise._base.units import parse_bytes

_DEFAULT_BYTES = 256 * 2**20
_MOST_THREADS = 1024
_MOST_BYTES = 2**62


class Settings(NamedTuple):
    """The shares below are the only way in which `memory` is divided. The core decodes within what they leave."""

    threads: int
    memory: int
    cache: int

    @property
    def buffer_bytes(self) -> int:
        """For each of the few buffers that values pass through."""
        return max(self.memory // 8, 1)

    @property
    def ahead_bytes(self) -> int:
        """For work under way: bytes being fetched or encoded, and partial results."""
        return max(min(self.memory // 3, 2**30), 1)

    @property
    def most_points(self) -> int:
        """In one list of points, each with its columns and the temporaries that sort them."""
        return max(16, min(self.memory // 256, 2**18))


def whole_number(value: Any, name: str, *, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise BadTypeError(f"{name} must be a whole number, not {value!r}.")
    if value < least:
        raise BadValueError(f"{name} must be at least {least}, not {value}.")
    return operator.index(value)


def size_in_bytes(value: Any, name: str, *, least: int) -> int:
    if isinstance(value, str):
        text, value = value, parse_bytes(value)
        if value is None:
            raise BadValueError(f"{name} must be a size such as '256MB' or '1GiB', not {text!r}.")
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return min(whole_number(value, name, least=least), _MOST_BYTES)


def _checked(setting: str, value: Any, name: str) -> int:
    if setting != "threads":
        return size_in_bytes(value, name, least=0 if setting == "cache" else 1)
    if isinstance(value, str):
        if not value.strip().isdecimal():
            raise BadValueError(f"{name} must be a whole number above 0, not {value!r}.")
        value = int(value)
    return min(whole_number(value, name, least=1), _MOST_THREADS)


class _Defaults:
    """The environment, then each call of `config` in order. A call may yet be entered, which takes it back."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.calls: list[tuple[weakref.ref[config], dict[str, int]]] = []
        self.settings: Settings | None = None

    def update(self) -> Settings:
        with self.lock:
            values = {"threads": machine.usable_cores(), "memory": _DEFAULT_BYTES, "cache": _DEFAULT_BYTES}
            for setting in values:
                if text := os.environ.get(variable := f"SLABWISE_{setting.upper()}", "").strip():
                    values[setting] = _checked(setting, text, variable)
            final: set[str] = set()
            for call, changes in reversed(self.calls):
                for setting in final:
                    changes.pop(setting, None)
                if call() is None:  # nobody can enter it any more
                    final.update(changes)
            self.calls = [(call, changes) for call, changes in self.calls if changes]
            for _, changes in self.calls:
                values.update(changes)
            self.settings = Settings(**values)
            return self.settings

    def after_fork(self) -> None:
        self.lock, self.settings = Lock(), None


_defaults = _Defaults()
_overrides: ContextVar[tuple[dict[str, int], ...]] = ContextVar("slabwise.config", default=())
_system.register_at_fork(after_in_child=_defaults.after_fork)


def _apply() -> Settings:
    with _defaults.lock:
        settings = _defaults.update()
        _native.resize_cache(settings.cache)
        return settings


def current() -> Settings:
    settings = _defaults.settings or _apply()
    for changes in _overrides.get():
        settings = settings._replace(**changes)
    return settings


@contextmanager
def one_thread() -> Iterator[None]:
    """For the current context. `config` would take a lock, and set the process's default until it is entered."""
    token = _overrides.set((*_overrides.get(), {"threads": 1}))
    try:
        yield
    finally:
        _overrides.reset(token)


class config:
    """Set how many threads and how much memory slabwise uses.

    A plain call changes the defaults of the process. In a `with` statement the settings end with the block, and
    `threads` and `memory` apply only to the current thread or asyncio task. A size is a number of bytes, or text such
    as `"256MB"` or `"1GiB"`. MB means 10⁶ bytes, and MiB means 2²⁰.

    Args:
        threads: The number of threads for one operation. The default is `SLABWISE_THREADS`, or else the number of cores
            that the process may use.
        memory: The working memory of one operation, not counting its result. The default is `SLABWISE_MEMORY`, or else
            256 MiB.
        cache: The memory for decoded chunks that are kept between reads, for the whole process. The default is
            `SLABWISE_CACHE`, or else 256 MiB. Zero turns the cache off.

    Raises:
        ValueError: A number is too small, or text is not a size.
        TypeError: A value is neither a whole number nor text.
    """

    def __init__(
        self, *, threads: int | None = None, memory: int | str | None = None, cache: int | str | None = None
    ) -> None:
        given = {"threads": threads, "memory": memory, "cache": cache}
        self._values = {name: _checked(name, value, name) for name, value in given.items() if value is not None}
        self._set_for_process(self._values)

    def _set_for_process(self, values: dict[str, int]) -> None:
        with _defaults.lock:
            others = [(call, changes) for call, changes in _defaults.calls if call() is not self]
            _defaults.calls = [*others, (weakref.ref(self), dict(values))]
            _apply()

    def __enter__(self) -> Self:
        self._set_for_process({name: value for name, value in self._values.items() if name == "cache"})
        local = {name: value for name, value in self._values.items() if name != "cache"}
        _overrides.set((*_overrides.get(), local))
        return self

    def __exit__(self, *_: object) -> None:
        _overrides.set(_overrides.get()[:-1])
        self._set_for_process({})

    def __repr__(self) -> str:
        return "slabwise.config(threads={}, memory={}, cache={})".format(*current())

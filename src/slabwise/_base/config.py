"""Threads, memory and cache: the process's defaults, and overrides for one context."""

from __future__ import annotations

import operator
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from opcode import opname
from types import FrameType
from typing import Any, NamedTuple, Self

from slabwise import _native, _system
from slabwise._base import machine
from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._base.threads import Lock
from slabwise._base.units import parse_bytes

LEAST_DEFAULT_BYTES, _BYTES_PER_CORE, _CACHE_BYTES = 256 * 2**20, 128 * 2**20, 256 * 2**20
_MOST_THREADS = 1024
_MOST_BYTES = 2**62


class Settings(NamedTuple):
    """The properties divide `memory` among its uses. The core decodes within the remainder."""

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
        """The longest list of point indices to hold at once, allowing for the temporaries that sort it."""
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


def _default_memory(cores: int) -> int:
    """The default budget. It depends on the cores and not on `threads`, since that must not change a result.

    Workers of torch or Dask each see the whole node. If every core runs an operation, they take a quarter of it.
    """
    return max(LEAST_DEFAULT_BYTES, min(cores * _BYTES_PER_CORE, machine.memory_bytes() // (4 * cores)))


class _Defaults:
    """The process's settings: the environment, overridden by each plain call of `config` in order.

    Each call's changes are kept apart, because they are undone if its object is later used in a `with` statement.
    """

    def __init__(self) -> None:
        self.lock = Lock()
        self.calls: list[tuple[weakref.ref[config], dict[str, int]]] = []
        self.settings: Settings | None = None

    def update(self) -> Settings:
        with self.lock:
            cores = machine.usable_cores()
            values = {"threads": cores, "memory": _default_memory(cores), "cache": _CACHE_BYTES}
            for setting in values:
                if text := os.environ.get(variable := f"SLABWISE_{setting.upper()}", "").strip():
                    values[setting] = _checked(setting, text, variable)
            final: set[str] = set()
            for call, changes in reversed(self.calls):
                for setting in final:
                    changes.pop(setting, None)
                if call() is None:  # the object is gone, so its changes can no longer be undone
                    final.update(changes)
            self.calls = [(call, changes) for call, changes in self.calls if changes]
            for _, changes in self.calls:
                values.update(changes)
            self.settings = settings = Settings(**values)
            _native.resize_cache(settings.cache)
            return settings

    def change(self, owner: config, changes: dict[str, int]) -> None:
        """Replace the changes that `owner` made earlier."""
        with self.lock:
            others = [each for each in self.calls if each[0]() is not owner]
            self.calls = [*others, (weakref.ref(owner), changes)]
            self.update()

    def after_fork(self) -> None:
        self.lock, self.settings = Lock(), None


@dataclass(slots=True)
class _Block:
    changes: dict[str, int]  # with those of the blocks around it
    outer: _Block | None
    applied: tuple[Settings, Settings] | None = None  # the latest defaults, and what the changes make of them


_defaults = _Defaults()
_block: ContextVar[_Block | None] = ContextVar("slabwise.config", default=None)
_system.register_at_fork(after_in_child=_defaults.after_fork)


def current() -> Settings:
    defaults = _defaults.settings or _defaults.update()
    if (block := _block.get()) is None:
        return defaults
    if (applied := block.applied) is None or applied[0] is not defaults:
        block.applied = applied = defaults, defaults._replace(**block.changes)
    return applied[1]


@contextmanager
def one_thread() -> Iterator[None]:
    with config(threads=1):
        yield


def _opens_a_block(caller: FrameType | None) -> bool:
    """Whether the call that this frame is making stands in a `with` statement. Only its next instruction tells."""
    if caller is None:
        return False
    following = caller.f_code.co_code[caller.f_lasti + 2 :: 2]
    names = (name for code in following if (name := opname[code]) not in ("CACHE", "COPY"))
    return next(names, None) in ("BEFORE_WITH", "LOAD_SPECIAL")  # the latter from Python 3.14 on


class config:
    """Set how many threads and how much memory slabwise uses.

    A plain call changes the defaults of the process. In a `with` statement the settings end with the block, and
    `threads` and `memory` apply only to the current thread or asyncio task. A size is a number of bytes, or text such
    as `"256MB"` or `"1GiB"`. MB means 10⁶ bytes, and MiB means 2²⁰.

    Args:
        threads: The number of threads for one operation. The default is `SLABWISE_THREADS`, or else the number of cores
            that the process may use.
        memory: The working memory of one operation, not counting its result. The default is `SLABWISE_MEMORY`, or else
            128 MiB for each core that the process may use, but at most a quarter of one core's share of the machine's
            memory, and at least 256 MiB.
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
        self._is_for_process = not _opens_a_block(sys._getframe().f_back)
        if self._is_for_process:
            _defaults.change(self, dict(self._values))

    def __enter__(self) -> Self:
        local, outer = dict(self._values), _block.get()
        shared = {"cache": local.pop("cache")} if "cache" in local else {}
        if shared or self._is_for_process:
            _defaults.change(self, shared)
        _block.set(_Block(outer.changes | local if outer else local, outer))
        return self

    def __exit__(self, *_: object) -> None:
        _block.set((block := _block.get()) and block.outer)
        if "cache" in self._values:
            _defaults.change(self, {})

    def __repr__(self) -> str:
        return "slabwise.config(threads={}, memory={}, cache={})".format(*current())

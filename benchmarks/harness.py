"""Runs each lap in a fresh process, and prints a Markdown table."""

from __future__ import annotations

import gc
import importlib.util
import multiprocessing
import os
import sys
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")
Work: TypeAlias = Callable[[], Any]
Contender: TypeAlias = Callable[[], Work]  # sets up, untimed, and returns the work to time
Digest: TypeAlias = Callable[[Any], Any]
_SLOW_S = 1.5


def checksum(result: Any) -> Any:
    array = np.ascontiguousarray(result)
    return array.shape, array.dtype.str, zlib.crc32(array.reshape(-1).view(np.uint8).data)


@dataclass(eq=False)
class Close:
    """A digest that lets sums differ in their last digits."""

    shape: tuple[int, ...]
    some: Any

    @classmethod
    def of(cls, result: Any) -> Close:
        array = np.asarray(result)
        return cls(array.shape, array.flat[:: 1 + array.size // 5000].astype("c16"))

    def __eq__(self, other: Any) -> bool:
        return self.shape == other.shape and np.allclose(self.some, other.some, rtol=1e-3, equal_nan=True)


@dataclass(frozen=True)
class Case:
    name: str
    ours: Contender
    peers: dict[str, Contender]  # named "library" or "library, setting"; each library's fastest is shown
    limits: Sequence[Contender] = ()  # the fastest counts
    prepare: Work = lambda: None  # makes the input, once
    digest: Digest = checksum  # must agree between us and the peers
    inputs: Sequence[Path] = ()  # the files or folders that a cold run drops from the page cache


class Lap(NamedTuple):
    seconds: float
    extra_bytes: int  # the growth of peak resident memory, mapped files included, less the result
    digest: Any


_pending: list[Work] = []


def _run_pending() -> Any:
    return _pending[-1]()


def in_child(work: Callable[[], T]) -> T:
    _pending.append(work)  # a forked child inherits it, so it need not be picklable
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            result: T = pool.submit(_run_pending).result()
            return result
    finally:
        _pending.pop()


def _status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def _drop_from_page_cache(inputs: Sequence[Path]) -> None:
    for path in (each for top in inputs for each in (filter(Path.is_file, top.rglob("*")) if top.is_dir() else [top])):
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _lap(contender: Contender, digest: Digest | None, cold: Sequence[Path]) -> Lap:
    gc.freeze()  # or one contender would pay for a collection of all that the process has imported
    work = contender()
    _drop_from_page_cache(cold)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = _status_bytes("VmRSS"), time.perf_counter()
    result = work()
    seconds, peak = time.perf_counter() - start, _status_bytes("VmHWM")
    return Lap(seconds, max(0, peak - before - getattr(result, "nbytes", 0)), digest and digest(result))


def best_laps(
    contenders: Sequence[tuple[Contender, Digest | None]], rounds: int, cold: Sequence[Path] = ()
) -> list[Lap]:
    """They take turns, so that a slow spell of the machine meets them all. A slow one stops after two laps."""
    laps: list[list[Lap]] = [[] for _ in contenders]
    for _ in range(rounds):
        for (contender, digest), own in zip(contenders, laps, strict=True):
            if len(own) < 2 or min(lap.seconds for lap in own) < _SLOW_S:
                own.append(in_child(partial(_lap, contender, digest, cold)))
    return [Lap(min(lap.seconds for lap in own), max(lap.extra_bytes for lap in own), own[0].digest) for own in laps]


def cell(lap: Lap) -> str:
    return f"{lap.seconds * 1e3:,.1f} ms, {lap.extra_bytes / 1e6:,.0f} MB"


def is_installed(module: str) -> bool:
    """For a peer from the `peers` extra, which is left out with a note if it is missing."""
    try:
        found = importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        found = False
    if not found:
        print(f"Without {module}, which `scripts/setup test peers` installs.", file=sys.stderr)
    return found


def report(suite: str, cases: Sequence[Case], rounds: int, *, cold: bool) -> None:
    has_limits = any(case.limits for case in cases)
    print(f"\n| {suite}{', cold' * cold} | slabwise | peers | speed-up |{' limit | share |' * has_limits}")
    print("|---|--:|--:|--:|" + "--:|--:|" * has_limits)
    for case in cases:
        in_child(case.prepare)
        compared = [(each, case.digest) for each in (case.ours, *case.peers.values())]
        ours, *others = best_laps(
            [*compared, *((each, None) for each in case.limits)], rounds, case.inputs if cold else ()
        )
        peers = sorted(zip(others, case.peers, strict=False), key=lambda pair: pair[0].seconds)
        if wrong := [name for lap, name in peers if lap.digest != ours.digest]:
            raise SystemExit(f"{case.name}: the result differs from that of {wrong[0]}")
        by_library: dict[str, str] = {}
        for lap, name in peers:
            by_library.setdefault(name.partition(",")[0], f"{name}: {cell(lap)}")
        cells = [case.name, cell(ours), "<br>".join(by_library.values()), f"{peers[0][0].seconds / ours.seconds:.2f}x"]
        if limit := min((lap.seconds for lap in others[len(peers) :]), default=0):
            cells += [f"{limit * 1e3:,.1f} ms", f"{limit / ours.seconds:.0%}"]
        print(f"| {' | '.join(cells)} |" + " | |" * (has_limits and not limit), flush=True)

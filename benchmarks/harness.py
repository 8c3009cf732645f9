"""Runs each lap in a fresh process, and prints a Markdown table."""

from __future__ import annotations

import multiprocessing
import time
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")
Work: TypeAlias = Callable[[], Any]
Contender: TypeAlias = Callable[[], Work]  # sets up, untimed, and returns the work to time


def checksum(result: Any) -> Any:
    array = np.ascontiguousarray(result)
    return array.shape, array.dtype.str, zlib.crc32(array.reshape(-1).view(np.uint8).data)


@dataclass(frozen=True)
class Case:
    name: str
    ours: Contender
    peers: dict[str, Contender]  # the fastest is shown
    limit: Contender | None = None
    prepare: Work = lambda: None  # makes the input, once
    digest: Callable[[Any], Any] = checksum  # must agree between us and the peers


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


def _best_lap(contender: Contender, digest: Callable[[Any], Any], rounds: int) -> Lap:
    def lap() -> Lap:
        work = contender()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, start = _status_bytes("VmRSS"), time.perf_counter()
        result = work()
        seconds, peak = time.perf_counter() - start, _status_bytes("VmHWM")
        return Lap(seconds, max(0, peak - before - getattr(result, "nbytes", 0)), digest(result))

    laps = [in_child(lap) for _ in range(rounds)]
    return Lap(min(lap.seconds for lap in laps), max(lap.extra_bytes for lap in laps), laps[0].digest)


def _cell(lap: Lap) -> str:
    return f"{lap.seconds * 1e3:,.1f} ms, {lap.extra_bytes / 1e6:,.0f} MB"


def report(suite: str, cases: Sequence[Case], rounds: int) -> None:
    print(f"\n| {suite} | slabwise | fastest peer | speed-up | limit |\n|---|--:|--:|--:|--:|")
    for case in cases:
        in_child(case.prepare)
        ours = _best_lap(case.ours, case.digest, rounds)
        peers = {name: _best_lap(peer, case.digest, rounds) for name, peer in case.peers.items()}
        if wrong := [name for name, lap in peers.items() if lap.digest != ours.digest]:
            raise SystemExit(f"{case.name}: the result differs from that of {wrong[0]}")
        name, peer = min(peers.items(), key=lambda item: item[1].seconds)
        limit = f"{_best_lap(case.limit, lambda _: None, rounds).seconds * 1e3:,.1f} ms" if case.limit else ""
        ratio = peer.seconds / ours.seconds
        print(f"| {case.name} | {_cell(ours)} | {name}: {_cell(peer)} | {ratio:.1f}x | {limit} |", flush=True)

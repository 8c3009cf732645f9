from __future__ import annotations

import argparse
import sys
import warnings
from functools import partial

from benchmarks.harness import Work, best_laps, in_child
from benchmarks.inputs import maker
from benchmarks.surface import calculating, clients, reading, writing
from benchmarks.surface.jobs import LARGE, TINY, Job, Size, remove_outputs

_PARTS = {"read": reading, "calculate": calculating, "write": writing, "use": clients}


def _jobs(size: Size) -> dict[str, Job]:
    return {f"{part} {job.name}": job for part, module in _PARTS.items() for job in module.jobs(size)}


def _warmed(work: Work, on_tiny: Work, calls: int) -> Work:
    on_tiny()  # pays for imports and threads
    return lambda: [work() for _ in range(calls)][-1]


def _timed(name: str, job: Job, tiny: Job, rounds: int) -> tuple[float, str]:
    """How many times as long as the fastest peer we take, and a row that says so."""
    in_child(maker(*tiny.inputs, *job.inputs))
    calls = job.tiny_calls if job is tiny else 1
    pairs = zip((job.ours, *job.peers.values()), (tiny.ours, *tiny.peers.values()), strict=True)
    cold = [each.path for each in job.inputs if job.is_cold]
    ours, *others = best_laps([(partial(_warmed, *pair, calls), job.digest) for pair in pairs], rounds, cold)
    remove_outputs()
    if any(lap.digest != ours.digest for lap in others):
        raise SystemExit(f"{name}: the result differs from a peer's")
    seconds, peer = min(zip((lap.seconds for lap in others), job.peers, strict=True))
    gap = ours.seconds / seconds
    return (
        gap,
        f"| {name} | {ours.seconds / calls * 1e3:,.2f} ms | {peer}: {seconds / calls * 1e3:,.2f} ms | {gap:.2f} |",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.surface", description="The worst gaps come first.")
    parser.add_argument("words", nargs="*", help="run only the jobs whose name has one of these")
    parser.add_argument("--size", choices=["large", "tiny"], help="run only this size")
    parser.add_argument("--rounds", type=int, default=2, help="laps for each contender; the best counts")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tiny = _jobs(TINY)
    for size in (each for each in (LARGE, TINY) if options.size in (None, each.name)):
        rows = []
        for name, job in (tiny if size is TINY else _jobs(size)).items():
            if any(word in name for word in options.words or [""]):
                rows.append(_timed(name, job, tiny[name.removesuffix(", cold")], options.rounds))
                print(rows[-1][1], file=sys.stderr)
        print(f"\n| {size.name} | slabwise | peer | gap |\n|---|--:|--:|--:|")
        print(*(text for _, text in sorted(rows, reverse=True)), sep="\n", flush=True)


main()

from __future__ import annotations

import argparse

from benchmarks import batches, devices, harness, reads, reductions, writes

SUITES = {
    "read": reads.CASES,
    "reduce": reductions.CASES,
    "device": devices.cases(),
    "write": writes.CASES,
    "batch": batches.CASES,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time and peak memory beside peers.")
    parser.add_argument("words", nargs="*", help="run only the suites or cases whose name has one of these")
    parser.add_argument("--rounds", type=int, default=3, help="laps for each contender; the best counts")
    options = parser.parse_args()
    chosen = {
        suite: [case for case in cases if any(word in f"{suite} {case.name}" for word in options.words or [""])]
        for suite, cases in SUITES.items()
    }
    if not any(chosen.values()):
        parser.error("no case has such a name")
    for suite, cases in chosen.items():
        if cases:
            harness.report(suite, cases, options.rounds)


main()

from __future__ import annotations

import argparse

from benchmarks import (
    analysis,
    batches,
    calculations,
    cells,
    devices,
    formats,
    harness,
    host_share,
    memory,
    metadata,
    reads,
    remote,
    virtual,
    writes,
)

SUITES = {
    "read": reads.CASES,
    "metadata": metadata.CASES,
    "formats": formats.CASES,
    "virtual": virtual.CASES,
    "sparse": cells.CASES,
    "remote": remote.CASES,
    "xarray": analysis.CASES,
    "calculate": calculations.cases(),
    "device": devices.cases(),
    "host's share": host_share.cases(),
    "write": writes.CASES,
    "batch": batches.CASES,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time and peak memory beside peers.")
    parser.add_argument("words", nargs="*", help="run only the suites or cases whose name has one of these")
    parser.add_argument("--rounds", type=int, default=5, help="laps for each contender; the best counts")
    parser.add_argument("--cold", action="store_true", help="drop the input from the page cache before each lap")
    options = parser.parse_args()

    def is_named(name: str) -> bool:
        return any(word in name for word in options.words or [""])

    chosen = {
        suite: [case for case in cases if is_named(f"{suite} {case.name}") and (case.inputs or not options.cold)]
        for suite, cases in SUITES.items()
    }
    sweep = [case for case in memory.CASES if is_named(f"peak {case.name}") and not options.cold]
    if not any(chosen.values()) and not sweep:
        parser.error("no case has such a name")
    with remote.serving():
        for suite, cases in chosen.items():
            if cases:
                harness.report(suite, cases, options.rounds, cold=options.cold)
    if sweep:  # it has a bound in place of peers and times
        memory.report(sweep)


main()

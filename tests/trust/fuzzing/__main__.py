"""Give mutated inputs to slabwise's parsers. The only outcomes allowed are values or a slabwise.Error."""

import argparse
import gc
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

from trust.fuzzing import (
    format_targets,
    harness,
    hdf5_targets,
    numpy_targets,
    other_targets,
    reference_targets,
    sparse_targets,
)

import slabwise as sw
from slabwise import _native

TARGETS = hdf5_targets.TARGETS | numpy_targets.TARGETS | format_targets.TARGETS | other_targets.TARGETS
TARGETS |= reference_targets.TARGETS | sparse_targets.TARGETS
_CHOICES = TARGETS | {"hdf5": hdf5_targets.all_in_one}
_COLUMNS = ("inputs", "values", "refused", "no memory", "faults")


def _row(name, cells):
    print(f"{name:<21}" + "".join(f"{cell:>11}" for cell in cells), flush=True)


def _fuzz(name, seeds):
    # In `reading.store` each file gets a time of its own, so the wait for the clock's next tick would be wasted.
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(_native.LocalFile, "is_settled", lambda _: True):
        attempt = _CHOICES[name](Path(folder))
        gc.freeze()
        return harness.run(attempt, seeds, Path(folder))


def main():
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=100_000, help="inputs in all (default: %(default)s)")
    parser.add_argument("--target", action="append", choices=_CHOICES, metavar="NAME", help=", ".join(_CHOICES))
    parser.add_argument("--seed", type=int, default=0, help="each target's first seed")
    options = parser.parse_args()
    names, total, faults, is_interrupted = options.target or [*TARGETS], Counter(), [], False
    sw.config(threads=1)
    _row("", _COLUMNS)
    for number, name in enumerate(names):
        count = len(range(number, options.count, len(names)))
        try:
            result = _fuzz(name, range(options.seed, options.seed + count))
        except harness.Interrupted as interruption:
            (result,), is_interrupted = interruption.args, True
        counts = result.outcomes + Counter(faults=len(result.faults))
        counts["inputs"] = counts.total()
        _row(name, [counts[column] for column in _COLUMNS])
        total += counts
        faults += [(name, fault) for fault in result.faults]
        if is_interrupted:
            break
    _row("all", [total[column] for column in _COLUMNS])
    for name, fault in faults:
        print(f"{fault.kind}: scripts/fuzz 1 --target {name} --seed {fault.seed}\n{fault.stack}")
    return 1 if faults or is_interrupted else 0


if __name__ == "__main__":
    sys.exit(main())

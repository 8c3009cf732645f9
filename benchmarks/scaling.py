"""Time and working memory at ten times the chunks, files or samples: `python -m benchmarks.scaling`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import slabwise as sw
from benchmarks.batches import write_folder
from benchmarks.harness import best_laps, cell, in_child
from benchmarks.inputs import WARM_UP, Input
from benchmarks.reads import warm

_INDEXES: dict[str, dict[str, Any]] = {
    "B-tree 1": {},
    "fixed array": {"libver": "latest"},
    "extensible array": {"libver": "latest", "maxshape": (None, 16)},
    "B-tree 2": {"libver": "latest", "maxshape": (None, None)},
}


def _write_rows(index: str, count: int, path: Path) -> None:
    options, rows = dict(_INDEXES[index]), np.arange(16_000, dtype="i4").reshape(1000, 16)
    with h5py.File(path, "w", libver=options.pop("libver", None)) as file:
        data = file.create_dataset("data", (count, 16), "i4", chunks=(1, 16), **options)
        for start in range(0, count, len(rows)):
            data[start : start + len(rows)] = rows


def _rows(index: str, count: int) -> Input:
    return Input(f"{count} rows, {index}.h5", partial(_write_rows, index, count))


def _files(count: int) -> Input:
    return Input(f"{count} files", partial(write_folder, count, (3, 32, 32), "u1"))


def _epoch(samples: Any) -> int:
    return sum(len(batch["x"]) for batch in sw.Loader({"x": samples}, batch_size=256))


_JOBS: list[tuple[str, Callable[[int], Input], int, Callable[[Path], Any]]] = [
    *((f"a column of chunks, {n}", partial(_rows, n), 100_000, lambda path: sw.dataset(path)[:, 0]) for n in _INDEXES),
    ("the sum of chunks", partial(_rows, "B-tree 1"), 100_000, lambda path: sw.dataset(path).lazy[...].sum()),
    *(
        (f"an epoch of rows, {n}", partial(_rows, n), 100_000, lambda path: _epoch(sw.dataset(path)))
        for n in ("B-tree 1", "fixed array")
    ),
    ("an epoch of files", _files, 10_000, lambda path: _epoch(sw.files(path))),
]


def main() -> None:
    in_child(WARM_UP.make)
    print("| job | count | at that count | at ten times | time grows |\n|---|--:|--:|--:|--:|")
    for name, make, count, job in _JOBS:
        sources = make(count), make(10 * count)
        for source in sources:
            in_child(source.make)
        laps = best_laps([(warm(partial(job, source.path)), None) for source in sources], 5)
        growth = laps[1].seconds / laps[0].seconds
        print(f"| {name} | {count:,} | {cell(laps[0])} | {cell(laps[1])} | {growth:.1f}x |", flush=True)


main()

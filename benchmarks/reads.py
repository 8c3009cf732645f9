"""Open a file and read one slice, with the page cache warm."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import slabwise as sw
from benchmarks.harness import Case, Contender, Work
from benchmarks.inputs import CLIMATE, DETECTOR, NPY, NPZ, ROWS, WARM_UP, Input
from slabwise._selection.text import parse_index

_PEERS: dict[str, dict[str, Callable[[Path, Any], Any]]] = {
    ".h5": {
        "h5py": lambda path, key: h5py.File(path)["data"][key],
        "h5py, no cache": lambda path, key: h5py.File(path, rdcc_nbytes=0)["data"][key],
    },
    ".npy": {"NumPy map": lambda path, key: np.array(np.load(path, mmap_mode="r")[key])},
    ".npz": {"NumPy": lambda path, key: np.load(path)["data"][key].copy()},
}


def warm(work: Work) -> Contender:
    """Libraries are loaded and threads started on another file first."""

    def set_up() -> Work:
        sw.dataset(WARM_UP.path)[...]
        h5py.File(WARM_UP.path)["data"][...]
        return work

    return set_up


def _plain_read(path: Path, key: Any) -> Work:
    """The bytes that `explain` says the slice needs, as one stretch, on all cores, into a buffer that is reused."""
    count, cores = sw.dataset(path).lazy[key].explain().bytes_read, len(os.sched_getaffinity(0))
    pool, descriptor, share = ThreadPoolExecutor(cores), os.open(path, os.O_RDONLY), -(-count // cores)

    def read(start: int) -> None:
        buffer = memoryview(bytearray(2**18))
        for offset in range(start, start + share, len(buffer)):
            os.preadv(descriptor, [buffer[: start + share - offset]], offset)

    return lambda: list(pool.map(read, range(0, count, share)))


def _case(name: str, source: Input, index: str) -> Case:
    key, path = parse_index(index), source.path

    def prepare() -> None:
        WARM_UP.make()
        source.make()

    return Case(
        f"{name} `[{index}]`",
        warm(lambda: sw.dataset(path)[key]),
        {label: warm(partial(read, path, key)) for label, read in _PEERS[path.suffix].items()},
        partial(_plain_read, path, key),
        prepare,
    )


CASES = [
    _case("rows", ROWS, "0, :, :, 0"),
    _case("rows", ROWS, "0, 7"),
    _case("rows", ROWS, "..."),
    _case("detector", DETECTOR, ":40"),
    _case("detector", DETECTOR, ":, 1000, :"),
    _case("climate", CLIMATE, "..."),
    _case("climate", CLIMATE, "17"),
    _case("climate", CLIMATE, ":, 400, 700"),
    _case(".npy", NPY, ":, ::4, ::8"),
    _case(".npy", NPY, ":, :, 0"),
    _case("deflated .npz", NPZ, ":, ::4, ::8"),
]

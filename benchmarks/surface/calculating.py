"""Reductions and expressions on uncompressed data, where no decoding hides their cost. NumPy works on a memory map."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.ndimage

import slabwise as sw
from benchmarks.harness import Close
from benchmarks.surface.jobs import Job, Size, volume

Run = Callable[[Any], Any]
_REDUCTIONS = ("sum", "mean", "std", "max", "argmax", "any", "median", "nanmean", "count_nonzero")
_AXES = {"all": None, "first": 0, "last": 2}


def _by_group(data: Any, groups: Any) -> Any:
    return np.stack([data[groups == group].mean(axis=0) for group in range(groups.max() + 1)])


def _binned(data: Any) -> Any:
    return data.reshape(len(data), -1, 2, data.shape[2] // 2, 2).mean(axis=(2, 4))


def _calculations(size: Size) -> dict[str, Run | tuple[Run, Run]]:
    """One for both sides, or ours and NumPy's."""
    frame, groups = (
        np.linspace(1, 2, size.shape[1] * size.shape[2], dtype="f4").reshape(size.shape[1:]),
        np.arange(size.shape[0]) % 3,
    )
    smooth, matrix = partial(scipy.ndimage.uniform_filter, size=3), frame[:8].T.copy()
    return {
        "a sum of two": lambda data: data + data[::-1],
        "a long expression": lambda data: np.sqrt(abs((data - frame) / frame)) * 2 + 1,
        "where and clip": lambda data: np.where(data > 100, data.clip(0, 150), 0),
        "a slice of an expression": (lambda data: (data * frame)[2, 3], lambda data: data[2, 3] * frame[3]),
        "a sum with where": lambda data: data.sum(axis=(1, 2), where=frame > 1.5),
        "a weighted mean": lambda data: np.average(data, (1, 2), frame),
        "a product with a matrix": lambda data: data @ matrix,
        "quantiles": lambda data: np.quantile(data, [0.1, 0.9], axis=0),
        "a histogram": (lambda data: data.histogram(64)[0], lambda data: np.histogram(data, 64)[0]),
        "means by group": (lambda data: data.mean(axis=0, by=groups), partial(_by_group, groups=groups)),
        "coarsen": (lambda data: data.coarsen((1, 2, 2)), _binned),
        "map": (lambda data: data.map(smooth, overlap=1), smooth),
    }


def jobs(size: Size) -> Iterator[Job]:
    def job(name: str, dtype: str, ours: Run, theirs: Run) -> Job:
        label = np.dtype(dtype).name + "-swapped" * (not np.dtype(dtype).isnative)
        source = size.input(f"{label}.npy", lambda path: np.save(path, volume(size, dtype)))
        peers = {"NumPy": lambda: np.asarray(theirs(np.asarray(np.load(source.path, mmap_mode="r"))))}
        return Job(
            f"{name}, {label}", lambda: np.asarray(ours(sw.dataset(source.path).lazy[...])), peers, [source], Close.of
        )

    for dtype in ("f4", "u2"):
        for name in _REDUCTIONS:
            for which, axis in _AXES.items():
                run = partial(getattr(np, name), axis=axis)
                yield job(f"{name} over {which}", dtype, run, run)
        for name, runs in _calculations(size).items():
            yield job(name, dtype, *(runs if isinstance(runs, tuple) else (runs, runs)))
    for dtype in (">f4", "f2", "u1", "i8", "c8", "?"):
        yield job("max over first", dtype, *[partial(np.max, axis=0)] * 2)
        yield job("mean over last", dtype, *[partial(np.mean, axis=2)] * 2)

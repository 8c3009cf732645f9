"""Whole calculations, against loops over h5py, and Dask, Blosc2's lazy expressions and flox on h5py's datasets."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dask.array
import h5py
import numpy as np
import scipy.ndimage

import slabwise as sw
from benchmarks.harness import Case, Close, Contender, Work, is_installed
from benchmarks.inputs import CLIMATE, DETECTOR, GZIP, Input, hdf5, maker, photon_counts

TINY = hdf5("tiny-frames.h5", lambda: photon_counts((24, 32, 32), "u2"), (12, 32, 32), **GZIP)
Run = Callable[[Any], Any]


def _ramp(data: Any) -> Any:
    """One value for each pixel."""
    return np.linspace(0.5, 1.5, data.shape[1] * data.shape[2], dtype="f4").reshape(data.shape[1:])


def _maximum(data: Any) -> Any:
    return data.max(axis=0)


def _maximum_in_a_loop(data: Any) -> Any:
    greatest, depth = data[0], data.chunks[0]
    for start in range(0, len(data), depth):
        for frame in data[start : start + depth]:
            np.maximum(greatest, frame, out=greatest)
    return greatest


def _corrected(data: Any) -> Any:
    return ((data - (flat := _ramp(data))) / flat).max(axis=0)


def _hot(data: Any) -> Any:
    return (data > 30).sum(axis=(1, 2))


def _weighted(data: Any) -> Any:
    return np.average(data, axis=(1, 2), weights=_ramp(data))


def _weighted_by_dask(data: Any) -> Any:
    return (data * (weights := _ramp(data))).sum(axis=(1, 2)) / weights.sum()


def _months(data: Any) -> Any:
    return np.arange(len(data)) % 12


def _months_by_flox(data: Any) -> Any:
    means, _ = importlib.import_module("flox").groupby_reduce(np.moveaxis(data, 0, -1), _months(data), func="mean")
    return np.moveaxis(means, -1, 0)


def _smooth(block: Any) -> Any:
    return scipy.ndimage.uniform_filter(block, 3)


class _Job(NamedTuple):
    name: str
    source: Input
    ours: Run
    peers: dict[str, Run]
    is_scaled: bool = False  # it is also run on a tiny input, and on ten times the usual one


_JOBS = [
    _Job("detector `max(axis=0)`", DETECTOR, _maximum, {"h5py loop": _maximum_in_a_loop, "Dask": _maximum}),
    _Job("climate `max(axis=0)`", CLIMATE, _maximum, {"h5py loop": _maximum_in_a_loop, "Dask": _maximum}),
    _Job("corrected maximum", DETECTOR, _corrected, {"Dask": _corrected, "Blosc2": _corrected}, True),
    _Job("hot pixels", DETECTOR, _hot, {"Dask": _hot, "Blosc2": _hot}, True),
    _Job(
        "binning",
        DETECTOR,
        lambda data: data[:, :2160].coarsen((1, 4, 4), "sum").read(),
        {"Dask": lambda data: dask.array.coarsen(np.sum, data[:, :2160], {1: 4, 2: 4})},
    ),
    _Job("monthly means", CLIMATE, lambda data: data.mean(axis=0, by=_months(data)), {"flox": _months_by_flox}, True),
    _Job("weighted means", CLIMATE, _weighted, {"Dask": _weighted_by_dask}),
    _Job(
        "median over time",
        CLIMATE,
        lambda data: data.median(axis=0),
        {"Dask": lambda data: np.median(data.rechunk((-1, 103, -1)), axis=0)},
    ),
    _Job(
        "filter with overlap",
        CLIMATE,
        lambda data: data.map(_smooth, overlap=1).read(),
        {"Dask": lambda data: data.map_overlap(_smooth, depth=1, boundary="none", dtype="f4")},
    ),
]


def _run(library: str, job: Run, source: Input, times: int) -> Any:
    if library == "slabwise":
        data = sw.dataset(source.path)
        return job((sw.concat([data] * times) if times > 1 else data).lazy[...])
    stored = h5py.File(source.path, rdcc_nbytes=0)["data"]
    if library == "h5py loop":
        return job(stored)
    if library == "Blosc2":
        return np.asarray(job(importlib.import_module("blosc2").SimpleProxy(stored)))
    chunks = (stored.chunks[0], *stored.shape[1:])
    parts = [dask.array.from_array(stored, chunks, name=False) for _ in range(times)]  # or Dask would read only one
    return job(dask.array.concatenate(parts)).compute()


def _contender(library: str, job: Run, source: Input, times: int) -> Contender:
    def set_up() -> Work:
        _run(library, job, TINY, 1)  # pays for imports and threads
        return partial(_run, library, job, source, times)

    return set_up


def cases() -> list[Case]:
    missing = {library for library in ("Blosc2", "flox") if not is_installed(library.lower())}

    def case(job: _Job, size: str, source: Input, times: int) -> Case:
        left_out = missing | ({"Blosc2"} if times > 1 else set())  # it cannot join datasets without reading them
        peers = {name: _contender(name, run, source, times) for name, run in job.peers.items() if name not in left_out}
        ours = _contender("slabwise", job.ours, source, times)
        return Case(job.name + size, ours, peers, prepare=maker(TINY, source), digest=Close.of, inputs=[source.path])

    found = [case(job, "", job.source, 1) for job in _JOBS]
    for job in filter(lambda job: job.is_scaled, _JOBS):
        found += [case(job, ", tiny", TINY, 1), case(job, ", ten times the size", job.source, 10)]
    return [each for each in found if each.peers]

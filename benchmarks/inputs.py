"""Seeded input files, made on first use under $BENCHMARK_DATA (by default in the temporary folder)."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
from numpy.typing import NDArray

FOLDER = Path(os.environ.get("BENCHMARK_DATA", Path(tempfile.gettempdir()) / "slabwise-benchmarks"))
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Input:
    name: str
    write: Callable[[Path], object]

    @property
    def path(self) -> Path:
        return FOLDER / self.name

    def make(self) -> None:
        if not self.path.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            draft = FOLDER / f"{os.getpid()}-{self.name}"
            self.write(draft)
            draft.rename(self.path)


def maker(*inputs: Input) -> Callable[[], None]:
    def make() -> None:
        for each in inputs:
            each.make()

    return make


def _drifting(frame: NDArray[Any], shape: Shape) -> NDArray[Any]:
    stack = np.empty(shape, frame.dtype)
    for number, target in enumerate(stack.reshape(-1, *frame.shape)):
        target[...] = np.roll(frame, 5 * number, axis=1)
    return stack


def photon_counts(shape: Shape, dtype: str) -> NDArray[Any]:
    """Poisson noise around a central beam."""
    radius = np.hypot(np.linspace(-1, 1, shape[-2])[:, None], np.linspace(-1, 1, shape[-1]))
    return _drifting(np.random.default_rng(1).poisson(0.4 + 50 * np.exp(-8 * radius)).astype(dtype), shape)


def temperatures(shape: Shape) -> NDArray[Any]:
    """A noisy field, rounded to six binary places."""
    latitude, longitude = np.linspace(-1.5, 1.5, shape[-2])[:, None], np.linspace(0, 25, shape[-1])
    kelvin = 250 + 50 * np.cos(latitude) + 4 * np.sin(longitude) + np.random.default_rng(2).normal(0, 0.3, shape[-2:])
    return _drifting((np.rint(kelvin * 64) / 64).astype("f4"), shape)


def hdf5(name: str, make: Callable[[], NDArray[Any]], chunks: Shape, **filters: Any) -> Input:
    def write(path: Path) -> None:
        array = make()
        with h5py.File(path, "w") as file:
            stored = file.create_dataset("data", array.shape, array.dtype, chunks=chunks, **filters)
            for start in range(0, array.shape[-3], chunks[-3]):  # at once, libhdf5 would need gigabytes
                stored[..., start : start + chunks[-3], :, :] = array[..., start : start + chunks[-3], :, :]

    return Input(name, write)


GZIP: dict[str, Any] = {"compression": "gzip", "compression_opts": 4, "shuffle": True}
ROWS = hdf5("rows.h5", lambda: photon_counts((1, 120, 1679, 1475), "i4"), (1, 1, 1, 1475))
DETECTOR = hdf5(
    "detector.h5", lambda: photon_counts((100, 2162, 2068), "u2"), (1, 2162, 2068), **hdf5plugin.Bitshuffle()
)
CLIMATE = hdf5("climate.h5", lambda: temperatures((96, 721, 1440)), (12, 103, 180), **GZIP)
NPY = Input("volume.npy", lambda path: np.save(path, photon_counts((256, 1024, 1024), "i4")))
NPZ = Input("volume.npz", lambda path: np.savez_compressed(path, data=photon_counts((256, 1024, 1024), "i4")))
WARM_UP = hdf5("warm-up.h5", lambda: photon_counts((8, 256, 256), "u2"), (1, 256, 256), **GZIP)

"""One shuffled epoch, set-up included, against torch's DataLoader."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import slabwise as sw
from benchmarks.harness import Case, Work
from benchmarks.inputs import GZIP, Input, Shape, photon_counts


class _NpyFiles:
    def __init__(self, folder: Path) -> None:
        self._paths = sorted(folder.iterdir())

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Any:
        return np.load(self._paths[index])


def _write_folder(count: int, shape: Shape, dtype: str, folder: Path) -> None:
    folder.mkdir()
    for number, sample in enumerate(photon_counts((count, *shape), dtype)):
        np.save(folder / f"{number:06}.npy", sample)


def _write_rows(path: Path) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=photon_counts((4096, 3, 64, 64), "u1"), chunks=(64, 3, 64, 64), **GZIP)


def _first_rows(batches: Iterable[Any]) -> list[bytes]:
    return sorted(row.tobytes() for batch in batches for row in np.asarray(batch)[:, 0, 0])


def _with_torch(samples: Callable[[], Any], batch_size: int, workers: int) -> Work:
    loader = importlib.import_module("torch.utils.data").DataLoader
    return lambda: _first_rows(loader(samples(), batch_size, shuffle=True, num_workers=workers))


def _case(name: str, source: Input, batch_size: int) -> Case:
    path, is_folder = source.path, not source.path.suffix

    def ours() -> list[bytes]:
        samples = sw.files(path) if is_folder else sw.dataset(path)
        return _first_rows(batch["x"] for batch in sw.Loader({"x": samples}, batch_size=batch_size, shuffle="chunks"))

    def samples() -> Any:
        return _NpyFiles(path) if is_folder else h5py.File(path)["data"]

    peers = {f"DataLoader, {n} workers": partial(_with_torch, samples, batch_size, n) for n in (0, 2)}
    return Case(name, lambda: ours, dict(peers), prepare=source.make, digest=lambda rows: rows)


CASES = [
    _case("20,000 files of 3 kB", Input("small", partial(_write_folder, 20_000, (3, 32, 32), "u1")), 256),
    _case("1,500 files of 600 kB", Input("images", partial(_write_folder, 1500, (3, 224, 224), "f4")), 32),
    _case("4,096 gzip rows, 64 a chunk", Input("samples.h5", _write_rows), 128),
]

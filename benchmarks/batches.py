"""One shuffled epoch, set-up included, against torch's DataLoader and DALI's NumPy reader on the CPU."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import slabwise as sw
from benchmarks.harness import Case, Contender, Work, is_installed
from benchmarks.inputs import GZIP, Input, Shape, photon_counts

_HAS_DALI = is_installed("nvidia.dali")


class _Files:
    def __init__(self, folder: Path) -> None:
        self._paths = sorted(folder.iterdir())

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Any:
        if (path := self._paths[index]).suffix == ".npy":
            return np.load(path)
        with np.load(path) if path.suffix == ".npz" else h5py.File(path) as file:
            return file["x"][...]


def _save_hdf5(path: Path, sample: Any) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=sample, chunks=sample.shape, **GZIP)


_SAVERS: dict[str, Callable[[Path, Any], None]] = {
    ".npy": np.save,
    ".npz": lambda path, sample: np.savez_compressed(path, x=sample),
    ".h5": _save_hdf5,
}


def write_folder(count: int, shape: Shape, dtype: str, folder: Path, suffix: str = ".npy") -> None:
    folder.mkdir()
    for number, sample in enumerate(photon_counts((count, *shape), dtype)):
        _SAVERS[suffix](folder / f"{number:06}{suffix}", sample)


def _write_rows(path: Path) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=photon_counts((4096, 3, 64, 64), "u1"), chunks=(64, 3, 64, 64), **GZIP)


def _first_rows(batches: Iterable[Any]) -> list[bytes]:
    return sorted(row.tobytes() for batch in batches for row in np.asarray(batch)[:, 0, 0])


def _with_torch(samples: Callable[[], Any], batch_size: int, workers: int) -> Work:
    loader = importlib.import_module("torch.utils.data").DataLoader
    return lambda: _first_rows(loader(samples(), batch_size, shuffle=True, num_workers=workers))


def _with_dali(folder: Path, batch_size: int, *, mapped: bool) -> Work:
    dali = importlib.import_module("nvidia.dali")

    def batches() -> Iterator[Any]:
        pipeline = dali.Pipeline(batch_size, num_threads=len(os.sched_getaffinity(0)), device_id=None)
        with pipeline:
            options = {"shuffle_after_epoch": True, "dont_use_mmap": not mapped, "name": "files"}
            pipeline.set_outputs(dali.fn.readers.numpy(device="cpu", file_root=str(folder), **options))
        pipeline.build()
        count = pipeline.epoch_size("files")
        for start in range(0, count, batch_size):
            yield pipeline.run()[0].as_array()[: count - start]

    return lambda: _first_rows(batches())


def _case(name: str, source: Input, batch_size: int, *, suits_dali: bool = False) -> Case:
    path, is_folder = source.path, not source.path.suffix

    def ours() -> list[bytes]:
        samples = sw.files(path) if is_folder else sw.dataset(path)
        return _first_rows(batch["x"] for batch in sw.Loader({"x": samples}, batch_size=batch_size, shuffle="chunks"))

    def samples() -> Any:
        return _Files(path) if is_folder else h5py.File(path)["data"]

    peers: dict[str, Contender] = {
        f"DataLoader, {n} workers": partial(_with_torch, samples, batch_size, n) for n in (0, 2)
    }
    if suits_dali and _HAS_DALI:
        peers |= {f"DALI, {how}": partial(_with_dali, path, batch_size, mapped=how == "map") for how in ("map", "read")}
    return Case(name, lambda: ours, peers, prepare=source.make, digest=lambda rows: rows, inputs=[path])


def _write_sequences(count: int, longest: int, features: int, folder: Path) -> None:
    folder.mkdir()
    frames = photon_counts((2 * longest, features), "f4")
    for number, length in enumerate(np.random.default_rng(0).integers(longest // 8, longest, count)):
        np.save(folder / f"{number:06}.npy", frames[number % longest :][:length])


def _padded(name: str, source: Input, batch_size: int) -> Case:
    def totals(batches: Iterable[tuple[Any, Any]]) -> tuple[int, int]:
        """Of the lengths, and of the first feature with its padding."""
        sums = [(int(lengths.sum()), int(np.asarray(batch)[:, :, 0].sum())) for batch, lengths in batches]
        return sum(each[0] for each in sums), sum(each[1] for each in sums)

    def ours() -> tuple[int, int]:
        loader = sw.Loader({"x": sw.files(source.path)}, batch_size=batch_size, pad={"x": 0})
        return totals((batch["x"], batch.shapes["x"][:, 0]) for batch in loader)

    def with_torch(workers: int) -> Work:
        torch = importlib.import_module("torch")

        def collate(samples: list[Any]) -> tuple[Any, Any]:
            padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, samples)), batch_first=True)
            return padded, torch.tensor(list(map(len, samples)))

        options = {"shuffle": True, "num_workers": workers, "collate_fn": collate}
        return lambda: totals(torch.utils.data.DataLoader(_Files(source.path), batch_size, **options))

    peers: dict[str, Contender] = {f"DataLoader, {n} workers": partial(with_torch, n) for n in (0, 2)}
    return Case(name, lambda: ours, peers, prepare=source.make, digest=lambda sums: sums, inputs=[source.path])


CASES = [
    _padded("20,000 files of 1 to 8 kB, padded", Input("sequences", partial(_write_sequences, 20_000, 128, 16)), 64),
    _padded("4,000 files of 16 to 128 kB, padded", Input("spectrograms", partial(_write_sequences, 4000, 400, 80)), 32),
    _case(
        "20,000 files of 3 kB", Input("small", partial(write_folder, 20_000, (3, 32, 32), "u1")), 256, suits_dali=True
    ),
    _case(
        "1,500 files of 600 kB", Input("images", partial(write_folder, 1500, (3, 224, 224), "f4")), 32, suits_dali=True
    ),
    *(
        _case(
            f"5,000 compressed {suffix} files of 12 kB",
            Input(f"folder of {suffix[1:]}", partial(write_folder, 5000, (3, 64, 64), "u1", suffix=suffix)),
            128,
        )
        for suffix in (".npz", ".h5")
    ),
    _case("4,096 gzip rows, 64 a chunk", Input("samples.h5", _write_rows), 128),
]

"""`slabwise demo`."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from slabwise import _system
from slabwise._api.opening import dataset
from slabwise._base import config
from slabwise._base.errors import BadValueError, StorageError, from_os_error
from slabwise._base.units import format_bytes
from slabwise._selection.text import parse_index

_SHAPE = (40, 1024, 1024)
_MARK = "slabwise demo"
_STORAGE: dict[str, dict[str, Any]] = {
    "rows": {"chunks": (1, 1, _SHAPE[2])},
    "frames": {"chunks": (1, *_SHAPE[1:]), **hdf5plugin.Bitshuffle()},
    "tiles": {"chunks": (8, 128, 128), "compression": "gzip", "compression_opts": 1, "shuffle": True},
}
_SLICES = [
    ("rows", ":,:,0", "a column of every frame; one row a chunk"),
    ("frames", ":,500,:", "a sinogram; bitshuffle and LZ4"),
    ("frames", "...", "everything"),
    ("tiles", "17", "one frame; gzip"),
]


def run(folder: Path | None) -> None:
    if folder is None:
        with tempfile.TemporaryDirectory(prefix="slabwise-demo-") as scratch:
            _demonstrate(Path(scratch) / "scan.h5")
        print("\nTo keep the scan and try it yourself: slabwise demo FOLDER")
        return
    path = folder / "scan.h5"
    if path.exists() and not _is_ours(path):
        raise BadValueError(f"{path} exists and is not from an earlier demo. Choose another folder.")
    _demonstrate(path)
    quoted = _system.command_line([str(path)])
    print(f'\nTry:\n  slabwise ls {quoted}\n  slabwise explain {quoted} frames ":,500,:"')
    print(f"  slabwise slice {quoted} frames 17 -o frame.png")


def _is_ours(path: Path) -> bool:
    try:
        with h5py.File(path) as file:
            return bool(file.attrs.get("creator") == _MARK)
    except OSError:
        return False


def _write_scan(path: Path) -> None:
    y, x = np.ogrid[-1 : 1 : _SHAPE[1] * 1j, -1 : 1 : _SHAPE[2] * 1j]
    radius = np.hypot(x, y)
    rings = np.random.default_rng(0).poisson(0.3 + 60 * np.exp(-4 * radius) * np.cos(22 * radius) ** 2)
    scan = np.stack([np.roll(rings.astype("u2"), 3 * frame, axis=1) for frame in range(_SHAPE[0])])
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(path, "w") as file:
            file.attrs["creator"] = _MARK
            for name, storage in _STORAGE.items():
                file.create_dataset(name, data=scan, **storage)
    except OSError as error:
        raise from_os_error(error, f"Cannot write {path}") from None


def _timed(read: Callable[[], Any]) -> tuple[float, Any]:
    """The best of three, in milliseconds."""
    seconds = []
    for _ in range(3):
        with config.config(cache=0):  # so that no run profits from the one before
            start = time.perf_counter()
            result = read()
            seconds.append(time.perf_counter() - start)
    return min(seconds) * 1e3, result


def _compare(path: Path, name: str, index: str) -> str:
    key = parse_index(index)

    def with_h5py() -> Any:
        with h5py.File(path) as file:
            return file[name][key]

    (ours_ms, ours), (theirs_ms, theirs) = _timed(lambda: dataset(path, name)[key]), _timed(with_h5py)
    if not np.array_equal(ours, theirs):
        raise StorageError(f"{path}: slabwise and h5py disagree on {name}[{index}]. Please report this.")
    return f"{format_bytes(ours.nbytes):>8}{ours_ms:8.1f} ms{theirs_ms:8.1f} ms{theirs_ms / ours_ms:8.1f}x"


def _demonstrate(path: Path) -> None:
    print(f"Writing a scan of shape {_SHAPE}, uint16, stored in three ways, to {path}", flush=True)
    _write_scan(path)
    print(f"\n{'slice':<18}{'result':>8}{'slabwise':>11}{'h5py':>11}{'speed-up':>9}")
    for name, index, remark in _SLICES:
        print(f"{f'{name}[{index}]':<18}{_compare(path, name, index)}  {remark}", flush=True)
    print(f"\nBoth gave the same values. Each time includes opening the file; threads: {config.current().threads}.")

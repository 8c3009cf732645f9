"""The host's share of feeding a GPU, against the stand-in for CUDA's driver, which here drops all work that is queued.

A real GPU can only add to these times. Each peer is the same job with the host's memory as its goal.
"""

from __future__ import annotations

import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import slabwise as sw
from benchmarks.harness import Case, Work
from benchmarks.inputs import CLIMATE, DETECTOR, FOLDER, Input, photon_counts, temperatures

_GPU, _REPEATS = "cuda:0", 1000
_STAND_IN = Path(__file__).parents[1] / "tests" / "stand_in_cuda.py"
Job = Callable[[str | None], Work]  # for a device, or for NumPy arrays


def _saved(name: str, make: Callable[[], Any], **options: Any) -> Input:
    return Input(name, lambda path: sw.save(path, "data", make(), **options))


def _images() -> Any:
    return photon_counts((34, 2162, 2068), "u2").reshape(-1).view("u1")[: 2000 * 150_528].reshape(-1, 3, 224, 224)


def _model() -> Any:
    import torch

    weights = {f"{number}.weight": torch.ones(2048, 4096, dtype=torch.bfloat16) for number in range(25)}
    return weights | {f"{number}.bias": torch.ones(4096) for number in range(400)}


_PLAIN = _saved("share-plain.npy", lambda: photon_counts((50, 2162, 2068), "u2"))
_ZSTD = _saved("share-zstd.zarr", lambda: temperatures((96, 721, 1440)), chunks=(12, 103, 180), compression="zstd")
_IMAGES = _saved("share-images.npy", _images)
_IMAGES_LZ4 = _saved("share-images.h5", _images, chunks=(1, 3, 224, 224), compression="lz4")
_MODEL = _saved("share-model.h5", _model)


def _prepare(source: Input | None) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    runpy.run_path(str(_STAND_IN))["build"](FOLDER)
    if source:
        source.make()


def _warmed(job: Job, device: str | None) -> Work:
    runpy.run_path(str(_STAND_IN))["load"](FOLDER / "libcuda.so.1").set_idle(True)
    (work := job(device))()
    return work


def _reading(source: Input, dtype: str | None, device: str | None) -> Work:
    view = sw.dataset(source.path).lazy[...]
    wanted = view.dtype if dtype is None else np.dtype(dtype)
    out: Any = sw.empty(view.shape, wanted, device=device) if device else np.ones(view.shape, wanted)
    return lambda: sw.dataset(source.path).lazy[...].read(out=out) is None


def _fetching(key: Any, device: str | None) -> Work:
    shape = (50, 2162, 2068)
    return sw.empty(shape, "u2", device=device)[key].numpy if device else np.ones(shape, "u2")[key].copy  # type: ignore[no-any-return]


def _repeated(step: Callable[[int], Any]) -> Work:
    return lambda: all(step(number) is not None for number in range(_REPEATS))


def _elements(device: str | None) -> Work:
    import torch

    ours, theirs = sw.empty((2, 3, _REPEATS), "i4", device=device), torch.ones(2, 3, _REPEATS)
    return _repeated((lambda at: ours[1, 2, at]) if device else lambda at: theirs[1, 2, at].item())


def _allocations(device: str | None) -> Work:
    import torch

    ours, theirs = (
        partial(sw.empty, 4000, "u1", device=device),
        partial(torch.empty, 4000, dtype=torch.uint8, device="cpu"),
    )
    return _repeated(lambda _: ours() if device else theirs())


def _small_reads(device: str | None) -> Work:
    rows = sw.dataset(_IMAGES.path)
    return _repeated((lambda at: rows.lazy[at].read(device=device)) if device else rows.__getitem__)


def _epoch(source: Input, dtype: str, device: str | None) -> Work:
    loader = sw.Loader({"x": sw.dataset(source.path)}, batch_size=256, seed=0, device=device, dtype={"x": dtype})
    return lambda: sum(1 for _ in loader)


def _loading(device: str | None) -> Work:
    """The processor's build of torch has no tensors on a GPU, so ours take their place."""
    from slabwise._api.saving import load_with

    def new_tensor(shape: Any, dtype: Any) -> Any:
        return (array := sw.empty(shape, dtype, device=device)), array._region

    return lambda: len(load_with(lambda values: values, _MODEL.path, "/", None, new_tensor if device else None))


def cases() -> list[Case]:
    jobs: list[tuple[str, Input | None, Job, str]] = [
        ("uncompressed frames, 447 MB", _PLAIN, partial(_reading, _PLAIN, None), "into used memory"),
        ("bitshuffle-LZ4 frames, 894 MB", DETECTOR, partial(_reading, DETECTOR, None), "into used memory"),
        ("the same as float32", DETECTOR, partial(_reading, DETECTOR, "f4"), "into used memory"),
        ("gzip", CLIMATE, partial(_reading, CLIMATE, None), "into used memory"),
        ("zstd, 399 MB", _ZSTD, partial(_reading, _ZSTD, None), "into used memory"),
        ("447 MB to the host", None, partial(_fetching, ...), "NumPy's copy"),
        ("`[:32, ::2, ::2]` to the host", None, partial(_fetching, np.s_[:32, ::2, ::2]), "NumPy's copy"),
        ("`[:, :, 5]` to the host", None, partial(_fetching, np.s_[:, :, 5]), "NumPy's copy"),
        ("1,000 elements", None, _elements, "torch on the host"),
        ("1,000 allocations", None, _allocations, "torch on the host"),
        ("1,000 reads of 150 kB", _IMAGES, _small_reads, "to NumPy"),
        ("an epoch of 301 MB", _IMAGES, partial(_epoch, _IMAGES, "u1"), "to NumPy"),
        ("the same as float32", _IMAGES, partial(_epoch, _IMAGES, "f4"), "to NumPy"),
        ("the same from LZ4", _IMAGES_LZ4, partial(_epoch, _IMAGES_LZ4, "u1"), "to NumPy"),
        ("a checkpoint of 426 MB", _MODEL, _loading, "to NumPy"),
    ]
    return [
        Case(
            name,
            partial(_warmed, job, _GPU),
            {peer: partial(_warmed, job, None)},
            prepare=partial(_prepare, source),
            digest=lambda _: None,
        )
        for name, source, job, peer in jobs
    ]

"""Store checkpoints, rows, one array and many small ones durably, and rechunk one far larger than the memory budget."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

import slabwise as sw
from benchmarks import results
from benchmarks.harness import Case, Work, checksum
from benchmarks.inputs import FOLDER, GZIP, hdf5, photon_counts, temperatures
from slabwise._cli.main import main

_OUT = FOLDER / "written.h5"
_SMALL_FILE, _SMALL_COUNT = FOLDER / "small datasets.h5", 20_000
_CHUNKS, _SERIES = (12, 103, 180), (256, 32, 32)
_WIDTH, _ROW_CHUNKS = 722, (512, 16)
_FRAMES = hdf5("frames.h5", lambda: photon_counts((256, 2048, 2048), "u2"), (1, 2048, 2048), **hdf5plugin.Bitshuffle())


def _with_h5py(array: Any, **options: Any) -> None:
    with h5py.File(_OUT, "w") as file:
        file.create_dataset("data", data=array, **options)
    _sync()


def _sync() -> None:
    with _OUT.open("rb") as written:
        os.fsync(written.fileno())


def _fresh(work: Work) -> Work:
    FOLDER.mkdir(parents=True, exist_ok=True)
    _OUT.unlink(missing_ok=True)
    return work


def _saving(save: Callable[[Any], object]) -> Work:
    return _fresh(partial(save, temperatures((24, 721, 1440))))


def _plain_write(array: Any) -> None:
    with _OUT.open("wb") as file:
        file.write(array.data)
        os.fsync(file.fileno())


def _rechunk() -> None:
    with sw.config(memory="256MB"):
        if main(["copy", str(_FRAMES.path), "data", str(_OUT), "--chunks", ",".join(map(str, _SERIES))]):
            raise SystemExit("the copy failed")


def _rechunk_in_memory() -> None:
    _with_h5py(h5py.File(_FRAMES.path)["data"][...], chunks=_SERIES, **hdf5plugin.Bitshuffle())


def _written(_: object) -> Any:
    with h5py.File(_OUT) as file:
        return file["data"].chunks, checksum(file["data"][...])


def _small_arrays() -> dict[str, Any]:
    return {f"d{number:05}": np.arange(16, dtype="f4") + number for number in range(_SMALL_COUNT)}


def _saving_small(save: Callable[[dict[str, Any]], object]) -> Work:
    return _fresh(partial(save, _small_arrays()))


def _all_at_once(arrays: dict[str, Any]) -> None:
    sw.save(_OUT, "/", arrays)


def _one_by_one(arrays: dict[str, Any]) -> None:
    with sw.open(_OUT, "w") as file:
        for name, array in arrays.items():
            file.write(name, array)


def _one_by_one_with_h5py(arrays: dict[str, Any]) -> None:
    with h5py.File(_OUT, "w") as file:
        file.update(arrays)
    _sync()


def _make_small_file() -> None:
    if not _SMALL_FILE.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        sw.save(_SMALL_FILE, "/", _small_arrays())


def _load_with_h5py(path: Path) -> dict[str, Any]:
    with h5py.File(path) as file:
        return {name: dataset[()] for name, dataset in file.items()}


def _digest_of_small(arrays: dict[str, Any]) -> Any:
    return len(arrays), checksum([arrays[name] for name in _small_arrays()])


def _checkpoint() -> dict[str, Any]:
    """A model of 42 million weights in 160 tensors, with the two moments that Adam keeps of each."""
    import torch

    import slabwise.torch  # noqa: F401

    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(_WIDTH, _WIDTH) for _ in range(80)))
    optimizer = torch.optim.Adam(model.parameters())
    for weights in model.parameters():
        weights.grad = torch.randn_like(weights)
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "rng": torch.get_rng_state()}


def _save_checkpoint(state: dict[str, Any]) -> None:
    sw.save(_OUT, "last", state, overwrite="all")


def _load_checkpoint() -> Any:
    import slabwise.torch

    return slabwise.torch.load(_OUT, "last")


def _save_with_torch(state: dict[str, Any]) -> None:
    import torch

    torch.save(state, _OUT)
    _sync()


def _load_with_torch() -> Any:
    import torch

    return torch.load(_OUT)


def _saving_checkpoint(save: Callable[[Any], None], *, again: bool) -> Work:
    work = _fresh(partial(save, _checkpoint()))
    if again:
        work()
    return work


def _loading_checkpoint(save: Callable[[Any], None], load: Work) -> Work:
    _saving_checkpoint(save, again=True)
    return load


def _digest_of_checkpoint(state: Any) -> Any:
    state = state or (_load_checkpoint() if h5py.is_hdf5(_OUT) else _load_with_torch())
    moments = [tensor for each in state["optimizer"]["state"].values() for tensor in each.values()]
    tensors = [*state["model"].values(), *moments, state["rng"]]
    return [checksum(tensor.numpy()) for tensor in tensors], state["optimizer"]["param_groups"]


def _append_rows(rows: Any) -> None:
    with sw.open(_OUT, "w") as file:
        for number in range(len(rows)):
            file.append("data", rows[number : number + 1], chunks=_ROW_CHUNKS)


def _append_rows_with_h5py(rows: Any) -> None:
    with h5py.File(_OUT, "w") as file:
        data = file.create_dataset("data", (0, 16), rows.dtype, maxshape=(None, 16), chunks=_ROW_CHUNKS)
        for number in range(len(rows)):
            data.resize(number + 1, axis=0)
            data[number : number + 1] = rows[number : number + 1]
    _sync()


def _appending(append: Callable[[Any], None]) -> Work:
    return _fresh(partial(append, np.arange(2000 * 16, dtype="f4").reshape(2000, 16)))


CASES = [
    *(
        Case(
            f"500 MB checkpoint, {what}",
            partial(_saving_checkpoint, _save_checkpoint, again=again),
            {"torch": partial(_saving_checkpoint, _save_with_torch, again=again)},
            digest=_digest_of_checkpoint,
        )
        for what, again in [("`save`", False), ("`save` over the last", True)]
    ),
    Case(
        "500 MB checkpoint, `slabwise.torch.load`",
        partial(_loading_checkpoint, _save_checkpoint, _load_checkpoint),
        {"torch": partial(_loading_checkpoint, _save_with_torch, _load_with_torch)},
        digest=_digest_of_checkpoint,
    ),
    Case(
        "2,000 appends of one row",
        partial(_appending, _append_rows),
        {"h5py": partial(_appending, _append_rows_with_h5py)},
        digest=_written,
    ),
    Case(
        "100 MB, plain",
        partial(_saving, partial(sw.save, _OUT, "data")),
        {"h5py": partial(_saving, _with_h5py)},
        [partial(_saving, _plain_write)],
        digest=_written,
    ),
    Case(
        "100 MB, gzip",
        partial(_saving, partial(sw.save, _OUT, "data", chunks=_CHUNKS, compression=("gzip", 4))),
        {"h5py": partial(_saving, partial(_with_h5py, chunks=_CHUNKS, **GZIP))},
        digest=_written,
    ),
    Case(
        'copy 2.1 GB from frames to time series, `memory="256MB"`',
        partial(_fresh, _rechunk),
        {"h5py, in memory": partial(_fresh, _rechunk_in_memory)},
        prepare=_FRAMES.make,
        digest=_written,
    ),
    *(
        Case(
            f"20,000 small datasets, {how}",
            partial(_saving_small, save),
            {"h5py": partial(_saving_small, _one_by_one_with_h5py)},
            digest=lambda _: _digest_of_small(_load_with_h5py(_OUT)),
        )
        for how, save in [("one `save`", _all_at_once), ("`write` for each", _one_by_one)]
    ),
    Case(
        "20,000 small datasets, `load`",
        lambda: partial(sw.load, _SMALL_FILE),
        {"h5py": lambda: partial(_load_with_h5py, _SMALL_FILE)},
        prepare=_make_small_file,
        digest=_digest_of_small,
        inputs=[_SMALL_FILE],
    ),
    *results.cases(),
]

"""Append days to a store, save a Dask array, write a pyramid, and save a checkpoint without stopping.

slabwise syncs what it writes, and the peers here do not.
"""

from __future__ import annotations

import importlib
import os
import shutil
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import slabwise as sw
from benchmarks.harness import Case, Work, checksum, is_installed
from benchmarks.inputs import FOLDER, Input, photon_counts, temperatures

_OUT = FOLDER / "results.zarr"
_YEAR, _FEW, _GRID = 365, 30, (181, 360)
_VOLUME_CHUNKS, _FACTORS = (64, 128, 128), [2, 4]


def _cleared() -> None:
    warnings.simplefilter("ignore")
    FOLDER.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(_OUT, ignore_errors=True)
    os.sync()  # or the next to sync would pay for the last one's files


def _days(count: int) -> list[Any]:
    import xarray

    field, dims = temperatures((1, *_GRID)), ("time", "lat", "lon")
    grid = {"lat": np.linspace(90, -90, _GRID[0]), "lon": np.arange(_GRID[1], dtype="f8")}
    return [
        xarray.Dataset(
            {"t2m": (dims, field + day, {"units": "K"}), "msl": (dims, field * 360 - day, {"units": "Pa"})},
            {"time": [np.datetime64("2021-01-01", "ns") + np.timedelta64(day, "D")], **grid},
        )
        for day in range(count)
    ]


def _append(day: Any) -> None:
    with sw.open(_OUT, "a") as file:
        file.append("/", day, dim="time", compression="zstd")


def _append_with_xarray(day: Any) -> None:
    day.to_zarr(_OUT, **{"append_dim": "time"} if _OUT.exists() else {})


def _appending(append: Callable[[Any], None], start: int, stop: int) -> Work:
    """The days before `start` are there already."""
    days = _days(stop)
    for warming_up in (True, False):
        _cleared()
        for day in days[:2] if warming_up else days[:start]:
            append(day)
    return lambda: [*map(append, days[start:])]


def _append_bare(day: Any) -> None:
    """Only the compression and the system calls of an append that survives a power cut, on one core."""
    import numcodecs

    def put(*names: str, data: bytes = bytes(1000)) -> None:
        path = _OUT.joinpath(*names)
        changed = [path.parent, *(folder.parent for folder in path.parents if not folder.exists())]
        path.parent.mkdir(parents=True, exist_ok=True)
        with (draft := path.with_name("draft")).open("wb", buffering=0) as file:
            file.write(data)
            os.fsync(file)
        draft.replace(path)
        for folder in changed:
            os.fsync(descriptor := os.open(folder, os.O_RDONLY))
            os.close(descriptor)

    for name, each in day.data_vars.items():
        put(name, "c", str(day.time.item()), "0", "0", data=numcodecs.Zstd(3).encode(each.values))
    put("time", "c", "0")
    for node in ("", *day.data_vars, "time", ""):
        put(node, "zarr.json")


def _stored_days(_: object) -> Any:
    import xarray

    return {name: checksum(each.values) for name, each in sorted(xarray.open_zarr(_OUT, chunks=None).variables.items())}


def _saving_dask(save: Callable[[Any], object]) -> Work:
    import dask.array as da

    _cleared()
    save(da.ones((4, 4), chunks=2))
    _cleared()
    steps = da.arange(1460, chunks=40, dtype="f4")[:, None, None]
    return partial(save, da.from_array(temperatures((1, *_GRID))) + steps)


def _stored(path: str) -> Any:
    return checksum(sw.dataset(_OUT, path)[...])


def _write_volume(path: Any) -> None:
    import tifffile

    tifffile.imwrite(path, photon_counts((128, 1024, 1024), "u2"), metadata={"axes": "ZYX"})


_VOLUME = Input("volume.tif", _write_volume)


def _pyramid() -> None:
    sw.save(_OUT, "/", sw.dataset(_VOLUME.path), pyramid=True, chunks=_VOLUME_CHUNKS, compression="zstd")


def _lazy_volume() -> Any:
    import dask.array as da
    import tifffile

    return da.from_array(tifffile.memmap(_VOLUME.path), _VOLUME_CHUNKS, name="volume")


def _pyramid_with_ome_zarr() -> None:
    import zarr

    factors = [dict.fromkeys("zyx", factor) for factor in _FACTORS]
    write, group = importlib.import_module("ome_zarr.writer").write_image, zarr.open_group(_OUT, mode="w")
    write(
        _lazy_volume(),
        group,
        scale_factors=factors,
        method="local_mean",
        axes="zyx",
        storage_options={"chunks": _VOLUME_CHUNKS},
    )


def _pyramid_with_ngff_zarr(method: str) -> None:
    ngff = importlib.import_module("ngff_zarr")
    image = ngff.to_ngff_image(_lazy_volume(), dims=("z", "y", "x"))
    levels = ngff.to_multiscales(image, _FACTORS, method=ngff.Methods[method], chunks=_VOLUME_CHUNKS, cache=False)
    ngff.to_ngff_zarr(_OUT, levels, version="0.5")


def _making_pyramid(make: Work, module: str) -> Work:
    for name in (module, "dask.array", "tifffile", "zarr"):
        importlib.import_module(name)
    _cleared()
    return make


def _stored_levels(_: object) -> Any:
    """The libraries round their means differently, so only the first level is compared by its values."""
    with sw.open(_OUT) as file:
        levels = [file[each["path"]] for each in file.attrs["ome"]["multiscales"][0]["datasets"]]
        return [each.shape for each in levels], checksum(levels[0][...])


def _pyramid_peers() -> dict[str, Callable[[], Work]]:
    peers: dict[str, Callable[[], Work]] = {}
    if is_installed("ome_zarr"):
        peers["ome-zarr-py"] = partial(_making_pyramid, _pyramid_with_ome_zarr, "ome_zarr.writer")
    for method in ("ITKWASM_BIN_SHRINK", "DASK_BIN_SHRINK") if is_installed("ngff_zarr") else ():
        peers[f"ngff-zarr, {method.lower()}"] = partial(
            _making_pyramid, partial(_pyramid_with_ngff_zarr, method), "ngff_zarr"
        )
    return peers


def _holding(hold: Callable[[dict[str, Any]], Any]) -> Work:
    FOLDER.mkdir(parents=True, exist_ok=True)
    _in_background({"first": np.ones(1)}).result()
    return partial(hold, {f"layer{number}": np.full((1250, 1000), number, "f4") for number in range(100)})


def _in_background(state: dict[str, Any]) -> Any:
    return sw.save(FOLDER / "background.h5", "last", state, overwrite="all", background=True)


def _held(result: Any) -> Any:
    if not isinstance(result, dict):
        result.result()
        result = sw.load(FOLDER / "background.h5", "last")
    return [checksum(each) for each in result.values()]


def cases() -> list[Case]:
    year = Case(
        f"{_YEAR} daily appends",
        partial(_appending, _append, 0, _YEAR),
        {"xarray": partial(_appending, _append_with_xarray, 0, _YEAR)},
        [partial(_appending, _append_bare, 0, _YEAR)],
        digest=_stored_days,
    )
    last = Case(
        f"the last {_FEW} of those appends",
        partial(_appending, _append, _YEAR - _FEW, _YEAR),
        {"slabwise, the first": partial(_appending, _append, 1, _FEW + 1)},
        digest=lambda _: None,
    )
    dask = Case(
        "a Dask array of 380 MB to Zarr",
        partial(_saving_dask, partial(sw.save, _OUT, "x", compression="zstd")),
        {"dask": partial(_saving_dask, lambda array: array.to_zarr(str(_OUT), component="x"))},
        digest=lambda _: _stored("x"),
    )
    background = Case(
        "a background save of 500 MB, until it returns",
        partial(_holding, _in_background),
        {"numpy, a plain copy": partial(_holding, lambda state: {name: each.copy() for name, each in state.items()})},
        digest=_held,
    )
    ours, peers = partial(_making_pyramid, _pyramid, "slabwise._write.zarr"), _pyramid_peers()
    pyramid = Case("a pyramid of a 270 MB TIFF", ours, peers, prepare=_VOLUME.make, digest=_stored_levels)
    return [year, last, dask, background, *[pyramid] * bool(peers)]

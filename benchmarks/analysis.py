"""Open a gzip netCDF-4 file with xarray and select or average, against xarray's own engines."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Case, Work
from benchmarks.inputs import Input, Shape, maker, temperatures

Question = Callable[[Any], Any]


def _write(shape: Shape, chunks: Shape, path: Path) -> None:
    import xarray

    axes = {"time": np.arange(shape[0]), "lat": np.linspace(-90, 90, shape[1]), "lon": np.arange(shape[2]) / 4}
    dataset = xarray.Dataset({"air": (tuple(axes), temperatures(shape))}, axes)
    encoding = {"air": {"zlib": True, "complevel": 4, "shuffle": True, "chunksizes": chunks}}
    dataset.to_netcdf(path, engine="netcdf4", encoding=encoding)


_CLIMATE = Input("climate.nc", partial(_write, (96, 721, 1440), (12, 103, 180)))
_WARM_UP = Input("warm-up.nc", partial(_write, (8, 256, 256), (1, 256, 256)))


def _answer(source: Input, engine: str, options: dict[str, Any], question: Question) -> Any:
    import xarray

    with xarray.open_dataset(source.path, engine=engine, **options) as dataset:
        return question(dataset["air"]).load().values


def _contender(engine: str, options: dict[str, Any], question: Question) -> Work:
    """Libraries are loaded and threads started on another file first."""
    _answer(_WARM_UP, engine, options, lambda air: air.isel(time=[0, 1]).mean())
    return partial(_answer, _CLIMATE, engine, options, question)


def _case(name: str, question: Question, chunks: Any = None, *, lazy: bool = False) -> Case:
    ours = partial(_contender, "slabwise", {"chunks": chunks, "lazy": lazy}, question)
    peers = (partial(_contender, engine, {"chunks": chunks}, question) for engine in ("h5netcdf", "netcdf4"))
    label = f"`{name}`" + ("" if chunks is None else f", `chunks={chunks}`") + ", `lazy=True`" * lazy
    return Case(label, ours, dict(zip(("h5netcdf", "netCDF4"), peers, strict=True)), prepare=maker(_WARM_UP, _CLIMATE))


CASES = [
    _case("isel(time=40).load()", lambda air: air.isel(time=40)),
    _case("isel(lat=300, lon=700).load()", lambda air: air.isel(lat=300, lon=700)),
    _case("isel(time=slice(24, 72)).load()", lambda air: air.isel(time=slice(24, 72))),
    _case("mean()", lambda air: air.mean()),
    _case("mean()", lambda air: air.mean(), lazy=True),
    _case("isel(time=40).load()", lambda air: air.isel(time=40), {}),
    _case("mean()", lambda air: air.mean(), {}),
    _case("mean('time')", lambda air: air.mean("time"), {"time": 12, "lat": -1, "lon": -1}),
]

"""What stands on the engine: joins, batches, xarray, sparse matrices, devices, Arrow and the commands."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import scipy.sparse
import tifffile
import xarray as xr

import slabwise as sw
from benchmarks.harness import Close, checksum
from benchmarks.surface.jobs import Job, Size, output, volume, words
from benchmarks.surface.reading import from_hdf5, to_hdf5, to_netcdf4
from benchmarks.surface.writing import saved, stored, synced

_BATCH = 32


def _many_files(size: Size) -> Iterator[Job]:
    def jobs(suffix: str, write: Any, peer: str, read: Any) -> Iterator[Job]:
        def fill(folder: Path) -> None:
            folder.mkdir()
            for number in range(size.repeats):
                write(folder / f"{number:04}{suffix}", volume(size)[number % size.shape[0], :100, :100])

        source = size.input(f"folder-{suffix[1:]}", fill)
        files = partial(sw.files, source.path, f"*{suffix}")
        peers = {peer: lambda: np.stack([read(path) for path in sorted(source.path.iterdir())])}
        yield Job(f"stack {suffix} files", lambda: sw.stack(files())[...], peers, [source])
        yield Job(
            f"concat {suffix} files",
            lambda: sw.concat(files())[...],
            peers,
            [source],
            lambda each: checksum(each.ravel()),
        )
        yield Job(f"an epoch of {suffix} files", lambda: _epoch(files(), shuffle=False), peers, [source])

    yield from jobs(".npy", np.save, "NumPy", np.load)
    yield from jobs(".h5", lambda path, values: to_hdf5(values, path), "h5py", from_hdf5)
    yield from jobs(".tif", tifffile.imwrite, "tifffile", tifffile.imread)


def _epoch(source: Any, **options: Any) -> Any:
    return np.concatenate([batch["x"] for batch in sw.Loader({"x": source}, batch_size=_BATCH, seed=0, **options)])


def _batches(size: Size) -> Iterator[Job]:
    def job(name: str, values: Any, ours: Callable[[Any], Any], samples: Callable[[Any], Any]) -> Job:
        def by_numpy() -> Any:
            data = samples(np.asarray(np.load(source.path, mmap_mode="r")))
            order = np.random.default_rng(0).permutation(len(data))
            return np.concatenate([data[order[at : at + _BATCH]] for at in range(0, len(order), _BATCH)])

        source = size.input(f"{name.split()[-1]}.npy", lambda path: np.save(path, values))
        return Job(
            name,
            lambda: _epoch(ours(sw.dataset(source.path))),
            {"NumPy": by_numpy},
            [source],
            lambda each: each.sum(dtype="f8"),
        )

    def same(data: Any) -> Any:
        return data

    yield job("an epoch of frames", volume(size), same, same)
    yield job("an epoch of rows", volume(size).reshape(-1, size.shape[2]), same, same)
    yield job(
        "an epoch of windows",
        volume(size).ravel(),
        lambda data: sw.windows(data, 256, 200),
        lambda data: np.lib.stride_tricks.sliding_window_view(data, 256)[::200],
    )


def _xarray(size: Size) -> Iterator[Job]:
    packed = size.input("packed.nc", partial(to_netcdf4, size))
    classic = size.input("classic.nc", lambda path: xr.open_dataset(packed.path).to_netcdf(path, engine="scipy"))
    in_zarr = size.input("packed.zarr", lambda path: xr.open_dataset(packed.path).to_zarr(path))
    stations = {
        name: xr.DataArray(np.arange(size.repeats) * 7 % length, dims="station")
        for name, length in zip("yx", size.shape[1:], strict=True)
    }
    runs: dict[str, Callable[[Any], Any]] = {
        "open": lambda data: data.x.values,
        "load": lambda data: data.values,
        "a series": lambda data: data.sel(y=3, x=4).values,
        "stations": lambda data: data.isel(stations).values,
        "a mean": lambda data: data.mean("time").values,
        "monthly means": lambda data: data.groupby("time.month").mean().values,
    }

    def run(work: Any, path: Path, **options: Any) -> Any:
        with xr.open_dataset(path, **options) as dataset:
            return work(dataset["data"])

    for label, source, engine in (
        ("netCDF-4", packed, "netcdf4"),
        ("netCDF-3", classic, "scipy"),
        ("Zarr", in_zarr, "zarr"),
    ):
        for name, work in runs.items():
            peers = {engine: partial(run, work, source.path, engine=engine)}
            ours = partial(run, work, source.path, engine="slabwise", lazy="mean" in name)
            yield Job(f"xarray, {label}: {name}", ours, peers, [packed, source], Close.of)
    tree = partial(xr.open_datatree, packed.path)
    yield Job(
        "xarray: open_datatree",
        partial(tree, engine="slabwise"),
        {"netcdf4": tree},
        [packed],
        lambda each: dict(each.sizes),
    )
    dataset = xr.Dataset({"data": (("z", "y", "x"), volume(size))}, {"z": np.arange(size.shape[0])})
    for suffix, write in (
        (".nc", dataset.to_netcdf),
        (".zarr", partial(dataset.to_zarr, encoding={"data": {"compressors": None}})),
    ):
        ours = partial(saved, partial(sw.save, name="/", value=dataset), suffix)
        yield Job(
            f"xarray: save, {suffix}",
            ours,
            {"xarray": partial(synced, write, suffix)},
            (),
            lambda path: checksum(sw.dataset(path, "data")[...]),
        )


def _sparse(size: Size) -> Iterator[Job]:
    def write(path: Path) -> None:
        values = volume(size).reshape(-1, size.shape[2])
        scipy.sparse.save_npz(path, scipy.sparse.csr_array(values * (values % 4 == 0)), compressed=False)

    source = size.input("sparse.npz", write)

    def job(name: str, ours: Any, theirs: Any = None) -> Job:
        peers = {"SciPy": lambda: (theirs or ours)(scipy.sparse.load_npz(source.path))}
        return Job(
            f"sparse: {name}",
            lambda: ours(sw.dataset(source.path)),
            peers,
            [source],
            lambda each: Close.of(each.toarray() if scipy.sparse.issparse(each) else each),
        )

    yield job("everything", lambda matrix: matrix[:, :])
    yield job("rows", lambda matrix: matrix[np.arange(0, matrix.shape[0], 7)[::-1]])
    yield job("columns", lambda matrix: matrix[:, [9, 2, 5]])
    yield job("sums", lambda matrix: matrix.lazy[...].sum(axis=0), lambda matrix: matrix.sum(axis=0))
    yield job("dense", lambda matrix: matrix.lazy[...].read(), lambda matrix: matrix.toarray())


def _devices(size: Size) -> Iterator[Job]:
    values, nested = volume(size), volume(size)[:6].tolist()
    yield Job("asarray of lists", lambda: sw.asarray(nested, "f4").numpy(), {"NumPy": lambda: np.array(nested, "f4")})
    yield Job("asarray, a copy", lambda: sw.asarray(values, copy=True).numpy(), {"NumPy": values.copy})
    yield Job(
        "asarray, every other",
        lambda: sw.asarray(values[..., ::2], copy=True).numpy(),
        {"NumPy": values[..., ::2].copy},
    )
    batch = pa.record_batch({"x": np.arange(size.rows), "name": words(size)})
    message = batch.serialize()
    yield Job(
        "read_record_batch",
        lambda: sw.read_record_batch(sw.asarray(message), batch.schema).to_arrow(),
        {"pyarrow": lambda: [each := pa.ipc.read_record_batch(message, batch.schema), each.validate(full=True)][0]},
        digest=batch.equals,
    )


def _commands(size: Size) -> Iterator[Job]:
    """The peer is a script that does the same with h5py."""
    source = size.input("copied.h5", partial(to_hdf5, volume(size), chunks=size.chunks, compression="gzip"))

    def python(*arguments: Any, suffix: str = "") -> Path:
        path = output(suffix)
        subprocess.run(
            [sys.executable, *(str(path if each is ... else each) for each in arguments)],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        return path

    def job(command: str, arguments: list[Any], script: str, suffix: str = "") -> Job:
        ours = partial(python, "-m", "slabwise", command.split()[0], source.path, *arguments, suffix=suffix)
        script = f"import sys, h5py, numpy; file = h5py.File(sys.argv[1]); data = file['data']; {script}"
        peers = {"h5py": partial(python, "-c", script, source.path, ..., suffix=suffix)}
        return Job(
            f"slabwise {command}",
            ours,
            peers,
            [source],
            stored if suffix in (".npy", ".h5") else Path.exists,
            tiny_calls=1,
        )

    if size.name == "tiny":
        yield Job(
            "import slabwise",
            partial(python, "-c", "import slabwise"),
            {"h5py": partial(python, "-c", "import h5py")},
            digest=Path.exists,
            tiny_calls=1,
        )
    yield job("ls", [], "file.visititems(print)")
    yield job("explain", ["data", "0"], "print(data.chunks)")
    yield job("slice", ["data", "0"], "print(data[0])")
    yield job("slice to .npy", ["data", "::2", "-o", ...], "numpy.save(sys.argv[2], data[::2])", ".npy")
    yield job("slice to .csv", ["data", "0", "-o", ...], "numpy.savetxt(sys.argv[2], data[0], '%.9g', ',')", ".csv")
    yield job(
        "slice to .png",
        ["data", "0", "-o", ...],
        "import PIL.Image; PIL.Image.fromarray(data[0].astype('u1')).save(sys.argv[2])",
        ".png",
    )
    yield job("slice --reduce", ["data", "--reduce", "max", "--axis", "0"], "print(data[...].max(axis=0))")
    yield job("copy", ["data", ...], "h5py.File(sys.argv[2], 'w').copy(data, 'data')", ".h5")


def _accelerated(size: Size) -> Iterator[Job]:
    source = size.input("copied.h5", partial(to_hdf5, volume(size), chunks=size.chunks, compression="gzip"))

    def read() -> Any:
        with sw.accelerate_h5py():
            return h5py.File(source.path)["data"][...]

    yield Job("accelerate_h5py", read, {"h5py": partial(from_hdf5, source.path)}, [source])


def jobs(size: Size) -> Iterator[Job]:
    for some in (_many_files, _batches, _xarray, _sparse, _devices, _accelerated, _commands):
        yield from some(size)

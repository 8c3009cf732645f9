"""Each kind of key on each kind of storage, opening included."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import hdf5plugin
import mrcfile
import netCDF4
import numpy as np
import safetensors.numpy
import scipy.io
import tensorstore
import tifffile
import zarr

import slabwise as sw
from benchmarks.harness import Close, checksum
from benchmarks.surface.jobs import Job, Size, as_list, records, volume, words


class Storage(NamedTuple):
    name: str
    suffix: str
    write: Callable[[Path], object]
    peer: str
    read: Callable[[Path, Any], Any]
    takes_points: bool = True  # or the peer reads everything, and NumPy picks them


def to_hdf5(values: Any, path: Path, **options: Any) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=values() if callable(values) else values, **options)


def from_hdf5(path: Path, key: Any = ...) -> Any:
    with h5py.File(path) as file:
        return file["data"][key]


def _from_map(mapped: Any, key: Any) -> Any:
    picked = mapped[key]
    return np.array(picked) if np.may_share_memory(picked, mapped) else picked


def _from_tensorstore(driver: str, path: Path, key: Any) -> Any:
    store = {"driver": "file", "path": str(path)}
    store = {"driver": "zip", "base": store} if path.suffix == ".zip" else store  # type: ignore[dict-item]
    return tensorstore.open({"driver": driver, "kvstore": store}).result()[key].read().result()


def _to_zipped_zarr(size: Size, path: Path) -> None:
    zarr.create_array(folder := path.with_suffix(""), data=volume(size), chunks=size.chunks)
    shutil.make_archive(str(folder), "zip", folder)
    shutil.rmtree(folder)


def _to_netcdf3(size: Size, path: Path) -> None:
    with netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_OFFSET") as file:
        for name, length in zip("zyx", (None, *size.shape[1:]), strict=True):
            file.createDimension(name, length)
        file.createVariable("data", "f4", tuple("zyx"))[...] = volume(size)
        file.createVariable("z", "f8", "z")[...] = np.arange(size.shape[0])


def _from_netcdf3(path: Path, key: Any) -> Any:
    return scipy.io.netcdf_file(path).variables["data"].data[key].astype("f4")


def _from_safetensors(path: Path, key: Any) -> Any:
    file: Any = safetensors.safe_open(path, "numpy")
    return file.get_slice("data")[key]


def _storages(size: Size) -> Iterator[Storage]:
    def hdf5(name: str, dtype: str = "f4", **options: Any) -> Storage:
        write = partial(to_hdf5, partial(volume, size, dtype), **options)
        return Storage(f"HDF5, {name}", ".h5", write, "h5py", from_hdf5, False)

    def npy(name: str, dtype: str = "f4", order: Any = "C") -> Storage:
        return Storage(
            name,
            ".npy",
            lambda path: np.save(path, np.asarray(volume(size, dtype), order=order)),
            "NumPy",
            lambda path, key: _from_map(np.load(path, mmap_mode="r"), key),
        )

    def in_zarr(name: str, **options: Any) -> Storage:
        return Storage(
            name,
            ".zarr",
            lambda path: zarr.create_array(path, data=volume(size), **{"chunks": size.chunks} | options),
            "TensorStore",
            partial(_from_tensorstore, "zarr" if "zarr_format" in options else "zarr3"),
        )

    yield hdf5("contiguous")
    yield hdf5("big-endian", ">f4", chunks=size.chunks)
    yield hdf5("gzip", chunks=size.chunks, compression="gzip", shuffle=True, fletcher32=True)
    yield hdf5("LZF", chunks=size.chunks, compression="lzf")
    yield hdf5("Blosc", chunks=size.chunks, **hdf5plugin.Blosc())
    yield hdf5("Blosc2", chunks=size.chunks, **hdf5plugin.Blosc2())
    yield hdf5("scale-offset", "i4", chunks=size.chunks, scaleoffset=0)
    yield hdf5("tiny chunks", chunks=(2, 8, 12), compression="gzip")
    yield npy(".npy")
    yield npy(".npy, big-endian", ">f4")
    yield npy(".npy, Fortran order", order="F")
    for name, save in ((".npz", np.savez), (".npz, deflated", np.savez_compressed)):
        write = partial(lambda save, path: save(path, data=volume(size)), save)
        yield Storage(name, ".npz", write, "NumPy", lambda path, key: np.load(path)["data"][key])
    yield in_zarr("Zarr 3")
    yield in_zarr("Zarr 3, shards", shards=tuple(4 * side for side in size.chunks))
    yield in_zarr("Zarr 2, Fortran order", zarr_format=2, order="F")
    yield Storage(
        "Zarr, zipped", ".zip", partial(_to_zipped_zarr, size), "TensorStore", partial(_from_tensorstore, "zarr3")
    )
    yield Storage("netCDF-3", ".nc", partial(_to_netcdf3, size), "SciPy", _from_netcdf3)
    yield Storage(
        "TIFF",
        ".tif",
        lambda path: tifffile.imwrite(path, volume(size)),
        "tifffile",
        lambda path, key: _from_map(tifffile.memmap(path, mode="r"), key),
    )
    yield Storage(
        "TIFF, deflated tiles",
        ".tif",
        lambda path: tifffile.imwrite(path, volume(size), tile=(128, 128), compression="zlib", predictor=True),
        "tifffile",
        lambda path, key: tifffile.imread(path, key=key) if isinstance(key, int) else tifffile.imread(path)[key],
    )
    yield Storage(
        "MRC",
        ".mrc",
        lambda path: mrcfile.write(path, volume(size)),
        "mrcfile",
        lambda path, key: _from_map(mrcfile.mmap(path).data, key),
    )
    yield Storage(
        "safetensors",
        ".safetensors",
        lambda path: safetensors.numpy.save_file({"data": volume(size)}, path),
        "safetensors",
        _from_safetensors,
        False,
    )


def _keys(size: Size) -> dict[str, Any]:
    rng = np.random.default_rng(3)
    return {
        "everything": ...,
        "a frame": 3,
        "a series": np.s_[:, 9, 13],
        "every third": np.s_[::3, ::3, ::3],
        "points": tuple(rng.integers(0, length, size.rows // 5) for length in size.shape),
        "listed columns": np.s_[:, :, rng.integers(0, size.shape[2], size.shape[2] // 5)],
        "a mask": np.s_[:, rng.random(size.shape[1:]) < 0.3],
    }


def _ours(path: Path, key: Any = ...) -> Any:
    return sw.dataset(path, "data")[key]


def _slices(size: Size) -> Iterator[Job]:
    for each in _storages(size):
        source = size.input("".join(filter(str.isalnum, each.name)) + each.suffix, each.write)
        for name, key in _keys(size).items():
            peer = partial(each.read, source.path, key)
            if not each.takes_points and isinstance(key, tuple) and any(map(np.ndim, key)):
                peer = partial(lambda read, path, key: read(path, ...)[key], each.read, source.path, key)
            job = partial(Job, ours=partial(_ours, source.path, key), peers={each.peer: peer}, inputs=[source])
            yield job(f"{each.name}: {name}")
            if name in ("everything", "a series") and size.name == "large":
                yield job(f"{each.name}: {name}, cold", is_cold=True)


def _ragged(size: Size) -> Any:
    rows = np.empty(size.rows // 5, h5py.vlen_dtype("i4"))
    rows[:] = [np.arange(number % 50 + 1, dtype="i4") for number in range(len(rows))]
    return rows


def _kinds(size: Size) -> Iterator[Job]:
    def job(name: str, source: Any, ours: Any, peer: Any = None, digest: Any = checksum) -> Job:
        """Both are given the dataset."""
        theirs = {"h5py": lambda: (peer or ours)(h5py.File(source.path)["data"])}
        return Job(name, lambda: ours(sw.dataset(source.path, "data")), theirs, [source], digest)

    def stored(name: str, values: Any, **options: Any) -> Any:
        return size.input(f"{name}.h5", partial(to_hdf5, values, **options))

    text = stored("text", partial(words, size), dtype=h5py.string_dtype())
    fixed = stored("fixed", lambda: np.strings.encode(words(size).astype("U"), "utf-8"))
    table = stored("records", partial(records, size), chunks=True, compression="lzf")
    plain, some = stored("u2", partial(volume, size, "u2")), np.arange(0, size.rows, 7)[:2000]
    yield job("text", text, lambda data: data[...], digest=as_list)
    yield job("text, as str", text, lambda data: data.asstr()[...], digest=as_list)
    yield job("text, listed rows", text, lambda data: data[some], digest=as_list)
    yield job("fixed text, as str", fixed, lambda data: data.asstr("utf-8")[...], digest=as_list)
    yield job(
        "ragged rows",
        stored("ragged", partial(_ragged, size)),
        lambda data: data[...],
        digest=lambda rows: checksum(np.concatenate(rows)),
    )
    yield job("records", table, lambda data: data[...])
    yield job("a field of records", table, lambda data: data["energy"])
    yield job("listed records", table, lambda data: data[some])
    for dtype in ("?", "f2", "c8"):
        yield job(
            f"dtype {np.dtype(dtype)}",
            stored(np.dtype(dtype).name, partial(volume, size, dtype)),
            lambda data: data[...],
        )
    for dtype in ("f8", "f2", "u1"):
        cast = partial(lambda dtype, data: data.lazy[...].read(dtype=dtype), dtype)
        yield job(
            f"read(dtype={np.dtype(dtype)})", plain, cast, partial(lambda dtype, data: data[...].astype(dtype), dtype)
        )
    yield job("transposed", plain, lambda data: data.lazy[...].T.read(), lambda data: data[...].T.copy())
    yield job("reversed", plain, lambda data: data[::-1, ::-1, ::-1], lambda data: data[...][::-1, ::-1, ::-1].copy())
    yield job("oindex", plain, lambda data: data.oindex[:, 2::2, [1, 5, 9]], lambda data: data[:, 2::2, [1, 5, 9]])
    yield job("iterating", plain, lambda data: [frame[0, 0] for frame in data])
    yield job("elements in a loop", plain, lambda data: [data[1, 2, at % 9] for at in range(size.repeats * 10)])
    yield job("refresh", plain, lambda data: [data.refresh() for _ in range(size.repeats)], digest=len)
    yield job("follow", plain, lambda data: sum(len(rows) for _, rows in data.follow()), lambda data: len(data[...]))
    yield job(
        "blocks",
        plain,
        lambda data: sum(len(block) for _, block in data.lazy[...].blocks()),
        lambda data: len(data[...]),
    )
    yield job("to_dask", plain, lambda data: data.to_dask().max(axis=0).compute(), _maximum_by_dask)

    packed = size.input("packed.nc", partial(to_netcdf4, size))
    peers = {"netCDF4": lambda: netCDF4.Dataset(packed.path)["data"][...].filled(np.nan)}
    yield Job("unpacked", lambda: sw.dataset(packed.path, "data").unpacked.read(), peers, [packed], Close.of)
    bare = size.input("bare.bin", lambda path: volume(size).tofile(path))
    yield Job("raw", lambda: sw.raw(bare.path, "f4")[...], {"NumPy": lambda: np.fromfile(bare.path, "f4")}, [bare])
    strings = size.input("text.zarr", lambda path: zarr.create_array(path, data=words(size).astype("T")))
    peers = {"zarr-python": lambda: zarr.open_array(strings.path, mode="r")[...]}
    yield Job("text in Zarr", partial(_ours, strings.path), peers, [strings], as_list)


def _maximum_by_dask(data: Any) -> Any:
    import dask.array

    return dask.array.from_array(data).max(axis=0).compute()


def to_netcdf4(size: Size, path: Path) -> None:
    """Packed, with times."""
    with netCDF4.Dataset(path, "w") as file:
        for name, length in zip(("time", "y", "x"), size.shape, strict=True):
            file.createDimension(name, length)
            file.createVariable(name, "f8", name)[...] = np.arange(length)
        file["time"].units = "days since 2020-01-01"
        data = file.createVariable("data", "i2", ("time", "y", "x"), "zlib", chunksizes=size.chunks, fill_value=7)
        data[...] = volume(size, "i2")
        data.setncatts({"scale_factor": np.float32(0.5), "add_offset": np.float32(200), "units": "K"})


def _to_tree(size: Size, path: Path) -> None:
    root = h5py.File(path, "w") if path.suffix == ".h5" else zarr.open_group(path, mode="w")
    for number in range(size.repeats):
        root[name := f"group{number % 10}/array{number}"] = np.arange(10)
        root[name].attrs.update({"units": "mm", "number": number})


def _described(members: Any) -> Any:
    return sorted((each.shape, dict(each.attrs)["number"]) for each in members if hasattr(each, "shape"))


def _members_in_h5py(path: Path) -> list[Any]:
    found: list[Any] = []
    h5py.File(path).visititems(lambda _, member: found.append(member))
    return found


def _members_in_zarr(path: Path) -> list[Any]:
    return [each for _, each in zarr.open_group(path, mode="r").members(None)]


def _trees(size: Size) -> Iterator[Job]:
    def jobs(suffix: str, peer: str, members: Callable[[Path], list[Any]]) -> Iterator[Job]:
        tree = size.input(f"tree{suffix}", partial(_to_tree, size))
        yield Job(
            f"walk, {suffix}",
            lambda: _described(each for _, each in sw.open(tree.path).walk()),
            {peer: lambda: _described(members(tree.path))},
            [tree],
            list,
        )
        yield Job(
            f"load, {suffix}",
            lambda: [each for group in sw.load(tree.path).values() for each in group.values()],
            {peer: lambda: [each[...] for each in members(tree.path) if hasattr(each, "shape")]},
            [tree],
        )

    yield from jobs(".h5", "h5py", _members_in_h5py)
    yield from jobs(".zarr", "zarr-python", _members_in_zarr)


def jobs(size: Size) -> Iterator[Job]:
    yield from _slices(size)
    yield from _kinds(size)
    yield from _trees(size)

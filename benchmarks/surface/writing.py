"""Saving and changing files. slabwise syncs what it writes, so the peers do too."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import safetensors.numpy
import tensorstore
import zarr

import slabwise as sw
from benchmarks.harness import checksum
from benchmarks.surface.jobs import Job, Size, as_list, output, records, volume, words
from benchmarks.surface.reading import from_hdf5, to_hdf5

Write = Callable[[Path], object]


def synced(write: Write, suffix: str) -> Path:
    write(path := output(suffix))
    for each in (*path.rglob("*"), path, path.parent):
        os.fsync(descriptor := os.open(each, os.O_RDONLY))
        os.close(descriptor)
    return path


def saved(write: Write, suffix: str) -> Path:
    write(path := output(suffix))
    return path


def stored(path: Path) -> Any:
    """A digest of all arrays."""
    with sw.open(path) as file:
        arrays = [each[...] for _, each in sorted(file.walk()) if isinstance(each, sw.Dataset)]
    return [
        as_list(each) if each.dtype.kind in "OT" else checksum(each.astype(each.dtype.newbyteorder("=")))
        for each in arrays
    ]


def _job(name: str, suffix: str, ours: Write, peer: str, theirs: Write, inputs: Any = ()) -> Job:
    return Job(
        f"{name}, {suffix}", partial(saved, ours, suffix), {peer: partial(synced, theirs, suffix)}, inputs, stored
    )


def _to_tensorstore(values: Any, path: Path, chunks: Any) -> None:
    layout = {"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}}}
    codecs = {
        "codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "zstd", "configuration": {"level": 3}},
        ]
    }
    store = {"driver": "file", "path": str(path)}
    spec = {"driver": "zarr3", "kvstore": store, "metadata": layout | codecs, "context": {"file_io_sync": False}}
    tensorstore.open(spec, create=True, shape=values.shape, dtype=values.dtype.name).result().write(values).result()


def _saves(size: Size) -> Iterator[Job]:
    def save(values: Any, path: Path, **options: Any) -> None:
        sw.save(path, "data", values, **options)

    plain, text, table = volume(size), words(size), records(size)
    kinds = {"save": plain, "save big-endian": volume(size, ">f4"), "save Fortran order": np.asfortranarray(plain)}
    for name, values in (kinds | {"save strided": plain[:, ::2, ::2], "save records": table}).items():
        yield _job(name, ".h5", partial(save, values), "h5py", partial(to_hdf5, values))
        yield _job(name, ".npy", partial(save, values), "NumPy", partial(np.save, arr=values))
    for name, values in kinds.items():
        ours = partial(save, values, chunks=size.chunks, compression="zstd")
        yield _job(name, ".zarr", ours, "TensorStore", partial(_to_tensorstore, values, chunks=size.chunks))
    storages: dict[str, dict[str, Any]] = {
        "gzip": {"chunks": size.chunks, "compression": "gzip"},
        "a row a chunk": {"chunks": (1, 1, size.shape[2])},
        "tiny gzip chunks": {"chunks": (2, 8, 12), "compression": "gzip"},
    }
    for name, options in storages.items():
        yield _job(f"save {name}", ".h5", partial(save, plain, **options), "h5py", partial(to_hdf5, plain, **options))
    yield _job("save text", ".h5", partial(save, text), "h5py", partial(to_hdf5, text, dtype=h5py.string_dtype()))
    yield _job(
        "save text",
        ".zarr",
        partial(save, text),
        "zarr-python",
        lambda path: zarr.create_array(path, data=text.astype("T")),
    )
    yield _job(
        "save a list", ".h5", partial(save, numbers := list(range(size.rows))), "h5py", partial(to_hdf5, numbers)
    )
    yield _job("save as float64", ".h5", partial(save, plain, dtype="f8"), "h5py", partial(to_hdf5, plain, dtype="f8"))
    yield _job("save", ".npz", partial(save, plain), "NumPy", partial(np.savez, data=plain))
    yield _job(
        "save deflated",
        ".npz",
        partial(save, plain, compression="gzip"),
        "NumPy",
        partial(np.savez_compressed, data=plain),
    )
    many: dict[str, Any] = {f"array{number}": np.arange(100 + number) for number in range(size.repeats)}
    ours = partial(sw.save, name="/", value=many)
    yield _job("save a dict", ".h5", ours, "h5py", lambda path: h5py.File(path, "w").update(many))
    yield _job("save a dict", ".npz", ours, "NumPy", partial(np.savez, **many))
    yield _job("save a dict", ".safetensors", ours, "safetensors", partial(safetensors.numpy.save_file, many))
    yield _job("save a dict", ".zarr", ours, "zarr-python", lambda path: zarr.save_group(path, **many))
    yield _job(
        "save",
        ".safetensors",
        partial(save, plain),
        "safetensors",
        partial(safetensors.numpy.save_file, {"data": plain}),
    )


def _edits(size: Size) -> Iterator[Job]:
    values, count = volume(size), size.repeats

    def create(file: Any, shape: Any = size.shape, chunks: Any = size.chunks) -> Any:
        if isinstance(file, sw.File):
            return file.create("data", shape, "f4", chunks=chunks)
        if isinstance(file, h5py.File):
            return file.create_dataset("data", shape, "f4", chunks=chunks, maxshape=(None, *shape[1:]))
        return file.create_array("data", shape=shape, dtype="f4", chunks=chunks, compressors=None)

    def assign(keys: list[Any], file: Any) -> None:
        data = create(file)
        for key in keys:
            data[key] = values[key]

    def append(file: Any) -> None:
        data = create(file, (0, *size.shape[1:]), (1, *size.shape[1:]))
        for number, frame in enumerate(values):
            if isinstance(file, sw.File):
                file.append("data", frame[None])
            else:
                data.resize((number + 1, *size.shape[1:]))
                data[number] = frame

    def resize(file: Any) -> None:
        data = create(file)
        for length in range(count // 3):
            data.resize((length + 1, *size.shape[1:]))

    def annotate(file: Any) -> None:
        attrs = create(file, size.chunks).attrs
        for number in range(count):
            attrs[f"name{number}"] = number

    def rename(file: Any) -> None:
        for number in range(count):
            file[f"old{number}"] = values[0, 0]
            file.move(f"old{number}", f"new{number}")
        for number in range(1, count):
            del file[f"new{number}"]

    def edit(opener: Any, change: Callable[[Any], None], path: Path) -> None:
        change(file := opener(path, mode="w"))
        getattr(file, "close", int)()

    changes: dict[str, Callable[[Any], None]] = {
        "assign slabs": partial(
            assign, [np.s_[at : at + size.chunks[0]] for at in range(0, len(values), size.chunks[0])]
        ),
        "assign frames": partial(assign, list(range(min(len(values), 24)))),
        "assign elements": partial(assign, [(1, 2, at % size.shape[2]) for at in range(count)]),
        "assign listed frames": partial(assign, [np.arange(0, len(values), 5)]),
        "append frames": append,
        "resize": resize,
        "set attributes": annotate,
        "update attributes": lambda file: create(file, size.chunks).attrs.update({f"a{n}": n for n in range(count)}),
    }
    for name, change in (changes | {"move and delete": rename}).items():
        yield _job(name, ".h5", partial(edit, sw.open, change), "h5py", partial(edit, h5py.File, change))
    for name, change in changes.items():
        yield _job(name, ".zarr", partial(edit, sw.open, change), "zarr-python", partial(edit, zarr.open_group, change))


def _copies(size: Size) -> Iterator[Job]:
    source = size.input("copied.h5", partial(to_hdf5, volume(size), chunks=size.chunks, compression="gzip"))

    def copy(opener: Any, path: Path) -> None:
        with opener(source.path) as old, opener(path, "w") as new:
            new.copy(old["data"], "data")

    def save(path: Path, **options: Any) -> None:
        sw.save(path, "data", sw.dataset(source.path), **options)

    series = (size.shape[0], 4, 4)
    yield _job("copy", ".h5", partial(copy, sw.open), "h5py", partial(copy, h5py.File), [source])
    yield _job(
        "copy to series",
        ".h5",
        partial(save, chunks=series),
        "h5py",
        lambda path: to_hdf5(from_hdf5(source.path), path, chunks=series),
        [source],
    )
    yield _job("convert", ".npy", save, "h5py", lambda path: np.save(path, from_hdf5(source.path)), [source])
    yield _job(
        "convert",
        ".zarr",
        partial(save, chunks=size.chunks, compression="zstd"),
        "TensorStore",
        lambda path: _to_tensorstore(from_hdf5(source.path), path, size.chunks),
        [source],
    )


def jobs(size: Size) -> Iterator[Job]:
    yield from _saves(size)
    yield from _edits(size)
    yield from _copies(size)

"""Sparse matrices of single cells.

`python -m benchmarks.cells` shows an epoch of sparse batches beside annbatch and scDataset, and how well each mixes.
annbatch needs Python 3.12, and reads only Zarr. No contender's input is shuffled beforehand.
"""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import scipy.sparse
import zarr

import slabwise as sw
from benchmarks.harness import Case, Contender, Work, best_laps, cell, checksum, in_child, is_installed
from benchmarks.inputs import Input

CELLS, GENES, PER_CELL, BATCH, PLATES = 64_000, 20_000, 600, 256, 64
Batches = Iterable[tuple[Any, Any]]  # each matrix with the numbers of its cells


def _write(path: Path, **options: Any) -> None:
    rng = np.random.default_rng(0)
    genes = rng.integers(1, 2 * GENES // PER_CELL - 8, (CELLS, PER_CELL), dtype="i4").cumsum(axis=1, dtype="i4")
    arrays = rng.geometric(0.4, genes.size).astype("f4"), genes.ravel(), np.arange(CELLS + 1, dtype="i4") * PER_CELL
    root = zarr.open_group(path, mode="w") if path.suffix == ".zarr" else h5py.File(path, "w")
    anndata.io.write_elem(root, "X", scipy.sparse.csr_matrix(arrays, (CELLS, GENES)), dataset_kwargs=options)
    if isinstance(root, h5py.File):
        root.close()


def _write_sharded(path: Path) -> None:
    """In small chunks, as annbatch's own collections are."""
    _write(path, chunks=(2**15,), shards=(2**23,), compressors=zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle"))


INPUTS = {
    ".h5ad": Input("cells.h5ad", _write),
    ".h5ad, gzip": Input("cells-gzip.h5ad", partial(_write, compression="gzip")),
    "sharded Zarr, LZ4": Input("cells.zarr", _write_sharded),
}


def _epoch(batches: Callable[[], Batches]) -> Work:
    return lambda: [(np.array(cells), matrix.data[matrix.indptr[:-1]]) for matrix, cells in batches()]


def _digest(epoch: list[tuple[Any, Any]]) -> tuple[int, float]:
    """A sum that depends on which values each cell got, and the mean entropy of a batch's plates, in bits."""
    shares = [np.unique_counts(cells * PLATES // CELLS).counts / len(cells) for cells, _ in epoch]
    entropy = float(np.mean([-(each * np.log2(each)).sum() for each in shares]))
    return sum(int((cells + 1) @ firsts.astype(np.int64)) for cells, firsts in epoch), entropy


def _ours(path: Path, shuffle: Any) -> Work:
    def batches() -> Batches:
        loader = sw.Loader({"x": sw.dataset(path, "X")}, batch_size=BATCH, shuffle=shuffle, sparse=True, seed=0)
        return ((batch["x"], batch.indices) for batch in loader)

    return _epoch(batches)


def _backed(path: Path) -> Any:
    return anndata.io.sparse_dataset((zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path))["X"])


def _annbatch(path: Path, run: int) -> Work:
    annbatch = importlib.import_module("annbatch")
    if is_installed("zarrs"):
        zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})

    def batches() -> Batches:
        options = {"chunk_size": run, "preload_nchunks": 2**14 // run, "return_index": True, "to": None}
        loader = annbatch.Loader(batch_size=BATCH, shuffle=True, **options).add_dataset(_backed(path))
        return ((batch["X"], batch["index"]) for batch in loader)

    return _epoch(batches)


def _scdataset(path: Path, run: int) -> Work:
    scdataset = importlib.import_module("scdataset")

    def batches() -> Batches:
        matrix = _backed(path)
        loader: Batches = scdataset.scDataset(
            np.arange(CELLS),
            scdataset.BlockShuffling(run),
            BATCH,
            fetch_factor=2**14 // BATCH,
            fetch_callback=lambda _, cells: (matrix[cells], np.asarray(cells)),
            batch_callback=lambda fetched, places: (fetched[0][places], fetched[1][places]),
            seed=0,
        )
        return loader

    return _epoch(batches)


def _selection(name: str, source: Input, key: Any) -> Case:
    def digest(matrix: Any) -> Any:
        return checksum(matrix.data), checksum(matrix.indices.astype(np.int64))

    def ours() -> Any:
        return sw.dataset(source.path, "X")[key]

    peers: dict[str, Contender] = {"anndata": lambda: lambda: _backed(source.path)[key]}
    return Case(name, lambda: ours, peers, prepare=source.make, digest=digest, inputs=[source.path])


def _through_h5py(source: Input) -> Case:
    def read() -> Any:
        return _backed(source.path).to_memory().data

    def accelerated() -> Work:
        sw.accelerate_h5py()
        return read

    name = "all, by anndata after `accelerate_h5py`"
    return Case(name, accelerated, {"h5py": lambda: read}, prepare=source.make, inputs=[source.path])


_PICKED = np.random.default_rng(0).permutation(CELLS)[:3000]
CASES = [
    *(_selection(f"3,000 random cells of {name}", source, _PICKED) for name, source in INPUTS.items()),
    _selection("one gene of .h5ad, gzip", INPUTS[".h5ad, gzip"], np.s_[:, [700]]),
    _through_h5py(INPUTS[".h5ad, gzip"]),
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cells", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="laps for each contender; the best counts")
    rounds, has_annbatch, has_scdataset = parser.parse_args().rounds, *map(is_installed, ("annbatch", "scdataset"))
    for module in ("annbatch",) * has_annbatch + ("scdataset",) * has_scdataset:
        importlib.import_module(module)  # once, and not in each lap
    uniform = np.random.default_rng(0).permutation(CELLS).reshape(-1, BATCH)
    print(f"A uniform shuffle mixes {_digest([(each, each) for each in uniform])[1]:.2f} bits.\n")
    print("| input | loader | epoch | mixing, in bits | slabwise's speed-up |\n|---|---|--:|--:|--:|")
    for name, source in INPUTS.items():
        in_child(source.make)
        path = source.path
        contenders: dict[str, Contender] = {'slabwise, `"chunks"`': partial(_ours, path, "chunks")}
        if "gzip" not in name:
            contenders["slabwise, uniform"] = partial(_ours, path, True)
        for run in (32, 512):
            if has_annbatch and path.suffix == ".zarr":
                contenders[f"annbatch, runs of {run}"] = partial(_annbatch, path, run)
            if has_scdataset:
                contenders[f"scDataset, runs of {run}"] = partial(_scdataset, path, run)
        laps = best_laps([(each, _digest) for each in contenders.values()], rounds)
        for loader, lap in zip(contenders, laps, strict=True):
            if lap.digest[0] != laps[0].digest[0]:
                raise SystemExit(f"{name}: the epoch of {loader} differs")
            speed_up = f"{lap.seconds / laps[0].seconds:.2f}x" * (not loader.startswith("slabwise"))
            print(f"| {name} | {loader} | {cell(lap)} | {lap.digest[1]:.2f} | {speed_up} |", flush=True)


if __name__ == "__main__":
    main()

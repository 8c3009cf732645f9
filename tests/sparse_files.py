"""Sparse matrices in the layouts of the programs that write them."""

import h5py
import numpy as np
import scipy.sparse
from helpers import assert_same


def random_matrix(shape, form="csr", dtype="f4", *, density=0.3, seed=0, is_messy=False):
    """A messy one has its indices out of order, repeats some, and stores zeros."""
    rng, (lines, size) = np.random.default_rng(seed), shape if form == "csr" else shape[::-1]
    counts = rng.binomial(size, density, lines) * (rng.random(lines) < 0.8)
    indices = [rng.integers(0, size, n) if is_messy else np.sort(rng.permutation(size)[:n]) for n in counts if n]
    data = rng.integers(not is_messy, 120, counts.sum()).astype(dtype)
    arrays = data, np.concatenate([[], *indices]).astype("i4"), np.append(0, counts.cumsum()).astype("i4")
    return getattr(scipy.sparse, f"{form}_array")(arrays, shape=shape)


def write_matrix(path, matrix, name="X", *, chunks=(None,) * 3, dtypes=(None,) * 3, **options):
    with h5py.File(path, "a") as file:
        group = file.create_group(name)
        group.attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape})
        for member, side, dtype in zip(("data", "indices", "indptr"), chunks, dtypes, strict=True):
            storage = {"chunks": (side,), "maxshape": (None,), **options} if side else {}
            group.create_dataset(member, data=getattr(matrix, member), dtype=dtype, **storage)
    return path


def write_cells(path, matrix, *, genes=None, kinds=None, zarr_format=3, **options):
    import anndata
    import pandas as pd
    import zarr

    rows, columns = matrix.shape
    obs = pd.DataFrame({} if kinds is None else {"kind": pd.Categorical(kinds)}, [f"c{n}" for n in range(rows)])
    cells = anndata.AnnData(matrix, obs, pd.DataFrame(index=genes or [f"g{n}" for n in range(columns)]))
    if path.suffix != ".zarr":
        cells.write_h5ad(path, **options)
        return path
    anndata.io.write_elem(zarr.open_group(path, mode="w", zarr_format=zarr_format), "/", cells)
    zarr.consolidate_metadata(path)
    return path


def assert_same_matrix(found, expected):
    assert scipy.sparse.issparse(found) and found.shape == expected.shape
    if found.ndim == 2 and found.format != "coo":
        found.copy().check_format(full_check=True)
    assert_same(np.ascontiguousarray(found.toarray()), np.ascontiguousarray(expected.toarray()))

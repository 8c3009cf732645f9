"""Joins of matrices and of categorical columns, and saving so that anndata reads the result."""

import pickle

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr
from helpers import assert_same, raises
from sparse_files import assert_same_matrix, random_matrix, write_cells, write_matrix

import slabwise as sw

pytestmark = pytest.mark.filterwarnings("ignore:.*[Zz]arr")


def test_files_are_joined_as_one_sparse_matrix(tmp_path):
    parts = [random_matrix((rows, 6), form, seed=rows) for rows, form in ((4, "csr"), (0, "csr"), (9, "csc"))]
    for number, part in enumerate(parts):
        write_cells(tmp_path / f"{number}.h5ad", part)
    joined = pickle.loads(pickle.dumps(sw.concat(sw.files(tmp_path, "*.h5ad", member="X"))))
    assert_same_matrix(joined[::-1], scipy.sparse.vstack(parts, "csr")[::-1])
    groups = [sw.open(tmp_path / f"{number}.h5ad")["X"] for number in range(3)]
    assert_same_matrix(sw.concat(groups, dtype="i2")[...], scipy.sparse.vstack(parts, "csr").astype("i2"))


@pytest.mark.parametrize("dense", [(), (0,), (1,), (0, 1)])
def test_matrices_whose_columns_have_other_names_are_refused(tmp_path, dense):
    matrix = random_matrix((4, 3), density=1)
    for number, genes in enumerate((["a", "b", "c"], ["a", "c", "b"])):
        write_cells(tmp_path / f"{number}.h5ad", matrix.toarray() if number in dense else matrix, genes=genes)
    files = sw.files(tmp_path, "*.h5ad", member="X")
    one, other = (sw.dataset(path, "X") for path in files)
    for parts in (files, [one, other], [one.lazy[1:], other.lazy[:2]], [sw.concat([one, one]), other][bool(dense) :]):
        if len(parts) > 1:
            with raises(ValueError, "0.h5ad", "1.h5ad", "other columns", "'b'", "check=False"):
                sw.concat(parts)
    assert_same(np.asarray(sw.concat(files, check=False)), np.tile(matrix.toarray(), (2, 1)))
    assert sw.concat([one.lazy[:, 1:], other.lazy[:, :0:-1]]).shape == (8, 2)
    assert sw.concat([one, other], axis=1).shape == (4, 6)


def test_names_are_found_for_layers_raw_and_older_tables(tmp_path):
    for number, genes in enumerate(([b"a", b"b"], [b"b", b"a"])):
        for name in ("X", "layers/counts", "raw/X", "raw.X"):
            path = write_matrix(tmp_path / f"{number}.h5", random_matrix((3, 2)), name)
        with h5py.File(path, "a") as file:
            file["var"] = file["raw.var"] = np.array([(gene, 0) for gene in genes], [("index", "S1"), ("n", "i4")])
            file["raw/var/gene"], file["raw/var"].attrs["_index"] = genes, "gene"
    for name in ("X", "layers/counts", "raw/X", "raw.X"):
        with raises(ValueError, "other columns"):
            sw.concat(sw.files(tmp_path, member=name))


def test_matrices_that_do_not_fit_together_are_refused(path):
    for name, shape, dtype in (("a", (2, 3), "f4"), ("b", (2, 4), "f4"), ("c", (2, 3), "i4")):
        write_matrix(path, random_matrix(shape, dtype=dtype, density=1) * np.array(300, dtype), name)
    a, b, c = (sw.dataset(path, name) for name in "abc")
    with raises(ValueError, "/b has shape (2, 4)"):
        sw.concat([a, b])
    with raises(ValueError, "/c has dtype int32", "Pass a dtype"):
        sw.concat([a, c])
    with raises(ValueError, "does not fit uint8"):
        sw.concat([a, c], dtype="u1")[...]
    with raises(TypeError, "float16"):
        sw.concat([a, c], dtype="f2")
    with raises(ValueError, "axis 2"):
        sw.concat([a, a], axis=2)
    assert_same(sw.stack([a, a])[1], a[...].toarray())


def labels(column):
    return [None if code < 0 else column.attrs["categories"][code] for code in column[...]]


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
@pytest.mark.parametrize("name", ["obs/kind", "obs/kind/codes"])
def test_joined_categorical_columns_count_in_the_categories_of_all(tmp_path, suffix, name):
    kinds = [["T", "B", None], ["NK", "T"], [str(n) for n in range(200)]]
    for number, own in enumerate(kinds):
        write_cells(tmp_path / f"{number}{suffix}", random_matrix((len(own), 2)), kinds=own)
    assert labels(sw.dataset(tmp_path / f"0{suffix}", "obs/kind")) == kinds[0]
    joined = pickle.loads(pickle.dumps(sw.concat(sw.files(tmp_path, f"*{suffix}", member=name))))
    assert labels(joined) == [kind for own in kinds for kind in own] and joined.dtype == np.int64
    assert joined.attrs["categories"][:3].tolist() == ["B", "T", "NK"]
    first, second = (sw.dataset(tmp_path / f"{number}{suffix}", name) for number in (0, 1))
    assert labels(sw.concat([second.lazy[:1], sw.concat([first, second])])) == ["NK", *kinds[0], *kinds[1]]
    twice = [sw.concat([each, each]) for each in (first, second)]
    assert labels(sw.concat(twice)) == 2 * kinds[0] + 2 * kinds[1]


def test_categorical_columns_before_anndata_0_8_are_joined_too(tmp_path):
    for number, categories in enumerate((["a", "b"], ["b", "c"])):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["obs/__categories/kind"], file["obs/kind"] = categories, np.array([1, 0], "i1")
            file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
    assert labels(sw.concat(sw.files(tmp_path, member="obs/kind"))) == ["b", "a", "c", "b"]


def test_a_code_without_a_category_is_refused(tmp_path):
    with h5py.File(path := write_cells(tmp_path / "a.h5ad", random_matrix((2, 2)), kinds=["a", "b"]), "a") as file:
        file["obs/kind/codes"][1] = 2
    with raises(OSError, "obs/kind", "no category"):
        sw.dataset(path, "obs/kind")[...]
    with raises(ValueError, "is not categorical"):
        sw.concat([sw.dataset(path, "obs/kind"), sw.dataset(path, "X/indptr")])


def read_by_anndata(path, name="X"):
    if path.suffix == ".zarr":
        return anndata.io.read_elem(zarr.open_group(path, mode="r")[name])
    with h5py.File(path) as file:
        return anndata.io.read_elem(file[name])


@pytest.mark.parametrize("name", ["a.h5", "a.zarr"])
@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "coo_array", "lil_matrix"])
@pytest.mark.parametrize("density", [0, 0.4])
def test_a_saved_matrix_is_read_by_anndata_and_loads_as_itself(tmp_path, name, kind, density):
    matrix = getattr(scipy.sparse, kind)(random_matrix((7, 5), density=density))
    sw.save(path := tmp_path / name, "X", matrix, compression="gzip")
    for found in (read_by_anndata(path), sw.load(path)["X"], sw.dataset(path, "X")[...]):
        assert_same_matrix(found, matrix)
        assert found.format == ("csc" if kind == "csc_matrix" else "csr")


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_a_matrix_is_saved_into_anndatas_file(tmp_path, name):
    path, other = write_cells(tmp_path / name, random_matrix((7, 5))), random_matrix((7, 5), "csc", seed=1)
    sw.save(path, "layers/counts", other, dtype="i2")
    with raises(ValueError, "/X"):
        sw.save(path, "X", other)
    sw.save(path, "X", other, overwrite="all")
    cells = anndata.read_zarr(path) if name == "a.zarr" else anndata.read_h5ad(path)
    assert_same_matrix(cells.X, other)
    assert_same_matrix(cells.layers["counts"], other.astype("i2"))
    sw.save(path, "X", sw.dataset(path, "layers/counts").T.T, overwrite=True)
    assert_same_matrix(read_by_anndata(path), other.astype("i2"))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("forms", [("csr", "csr"), ("csc", "csr")])
def test_a_join_is_saved_sparse_in_bounded_memory(tmp_path, forms, axis):
    parts = [random_matrix((60, 60), form, seed=seed, is_messy=True) for seed, form in enumerate(forms)]
    joined = sw.concat([sw.dataset(write_matrix(tmp_path / f"{n}.h5", x), "X") for n, x in enumerate(parts)], axis)
    with sw.config(memory="20kB"):
        sw.save(tmp_path / "all.h5", "X", joined, chunks=(100,))
    assert_same_matrix(
        read_by_anndata(tmp_path / "all.h5"), (scipy.sparse.hstack if axis else scipy.sparse.vstack)(parts)
    )


def test_a_matrix_in_a_checkpoint_loads_as_itself(path):
    matrix = random_matrix((3, 4))
    sw.save(path, "state", {1: (matrix, None)})
    assert_same_matrix(sw.load(path, "state")[1][0], matrix)
    sw.save(path, "X", matrix)
    with h5py.File(path, "a") as file:
        file["X/indices"][0] = 4
    with raises(OSError, "/X", "damaged"):
        sw.load(path, "X")


def test_what_cannot_be_saved_as_a_matrix_is_refused(tmp_path):
    matrix = random_matrix((3, 4), density=1)
    with raises(ValueError, "two axes"):
        sw.save(tmp_path / "a.h5", "X", matrix[1])
    with raises(ValueError, "does not fit"):
        sw.save(tmp_path / "a.h5", "X", matrix / 7, dtype="i4")
    with raises(TypeError, "not a sparse", "HDF5"):
        sw.save(tmp_path / "a.npz", "X", matrix)


@pytest.mark.parametrize("dtype", ["f4", "f8"])  # to NumPy, the dtype float64 equals None
def test_a_nested_join_keeps_its_dtype_when_transposed_or_refreshed(path, dtype):
    sw.save(path, "x", matrix := scipy.sparse.csr_array(np.eye(2, 3, dtype="i4")))
    inner = sw.concat([sw.dataset(path, "x")] * 2, dtype=dtype)
    outer, expected = sw.concat([inner, inner]), scipy.sparse.vstack([matrix] * 4, "csr").astype(dtype)
    assert_same(outer.T.lazy[...].read(), expected.T.toarray())
    outer.refresh()
    assert_same(outer.lazy[...].read(), expected.toarray())

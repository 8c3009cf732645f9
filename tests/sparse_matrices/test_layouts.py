"""The layouts that other programs write, and what happens where one is damaged."""

import json
import os

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse
from helpers import assert_same, peak_bytes, raises, run_python, work
from http_server import sent, serving
from sparse_files import assert_same_matrix, random_matrix, write_cells, write_matrix

import slabwise as sw
from slabwise._cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore:.*[Zz]arr")
ROWS, COLUMNS = [17, 3, 3, 39], [4, 0, 11]


def check(data, matrix):
    assert (data.shape, data.dtype, data.format, data.nnz) == (matrix.shape, matrix.dtype, matrix.format, matrix.nnz)
    for key in (..., ROWS, np.s_[:, COLUMNS], np.s_[5:30:2]):
        assert_same_matrix(data[key], matrix[key])
    assert_same(np.ascontiguousarray(data), np.ascontiguousarray(matrix.toarray()))


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("name", ["plain.h5ad", "gzip.h5ad", "2.zarr", "3.zarr"])
def test_what_anndata_wrote_reads_equal_also_from_a_url(tmp_path, name, form):
    matrix = random_matrix((40, 12), form)
    options = {"gzip.h5ad": {"compression": "gzip"}, "2.zarr": {"zarr_format": 2}}.get(name, {})
    path = write_cells(tmp_path / name, matrix, **options)
    check(sw.dataset(path, "X"), matrix)
    assert isinstance(sw.open(path)["X"], sw.Group)
    with serving(tmp_path) as server:
        check(sw.dataset(server.url(name), "X"), matrix)


def test_a_few_rows_of_a_url_cost_a_few_chunks(tmp_path):
    matrix = random_matrix((4000, 1000))
    path = write_matrix(tmp_path / "a.h5", matrix, chunks=(9000, 9000, None), compression="lzf")
    with serving(tmp_path) as server:
        assert_same_matrix(sw.dataset(server.url("a.h5"), "X")[[3900, 7, 2000]], matrix[[3900, 7, 2000]])
        assert len(server.log) < 16 and sent(server.log) < path.stat().st_size / 4


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix"])
def test_what_scipy_saved_reads_equal(tmp_path, kind, compressed):
    matrix = random_matrix((40, 12), kind[:3], "i8", is_messy=True)
    scipy.sparse.save_npz(tmp_path / "m.npz", getattr(scipy.sparse, kind)(matrix), compressed=compressed)
    check(sw.dataset(tmp_path / "m.npz"), matrix)
    check(sw.dataset(tmp_path / "m.npz", "/"), matrix)


def test_another_of_scipys_formats_is_refused(tmp_path):
    scipy.sparse.save_npz(tmp_path / "m.npz", random_matrix((4, 4)).tobsr((2, 2)))
    with raises(ValueError, "m.npz", "'bsr'", "tocsr"):
        sw.dataset(tmp_path / "m.npz")


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_anndatas_layout_before_0_7_reads_equal(path, form):
    write_matrix(path, matrix := random_matrix((40, 12), form))
    with h5py.File(path, "a") as file:
        file["X"].attrs.clear()
        file["X"].attrs.update(h5sparse_format=np.bytes_(form), h5sparse_shape=matrix.shape)
        assert_same_matrix(anndata.io.sparse_dataset(file["X"]).to_memory(), matrix)
    check(sw.dataset(path, "X"), matrix)


def write_10x(path, matrix, version, genes=None):
    name = "matrix" if version == 3 else "GRCh38"
    with h5py.File(write_matrix(path, matrix, name, chunks=(16, 16, 16), dtypes=("i4", "i8", "i8")), "a") as file:
        (group := file[name]).attrs.clear()
        group["shape"], group["barcodes"] = np.array(matrix.shape, "i4"), [b"AC-1"] * matrix.shape[1]
        group["features/id" if version == 3 else "genes"] = np.array(genes or range(matrix.shape[0])).astype("S")
    return path


@pytest.mark.parametrize("version", [2, 3])
def test_10xs_matrices_read_equal_and_join_by_their_genes(tmp_path, version):
    matrix = random_matrix((40, 12), "csc", "i4", is_messy=True)
    check(data := sw.dataset(write_10x(tmp_path / "a.h5", matrix, version)), matrix)
    check(sw.concat([data.T] * 4), scipy.sparse.vstack([matrix.T] * 4, "csr"))
    other = sw.dataset(write_10x(tmp_path / "b.h5", matrix, version, range(1, 41)))
    with raises(ValueError, "b.h5", "other rows"):
        sw.concat([data, other], axis=1)
    with raises(ValueError, "b.h5", "other columns"):
        sw.concat([data.T, other.T])


@pytest.mark.parametrize(("dtype", "density"), [("f8", 0.3), ("c16", 0.3), ("?", 0.3), ("f8", 0), ("?", 0)])
def test_matlabs_matrices_read_equal(tmp_path, dtype, density):
    matrix = random_matrix((40, 12), "csc", dtype, density=density)
    matrix.data *= 1 + 2j if dtype == "c16" else True
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        group, kind = file.create_group("A"), b"logical" if dtype == "?" else b"double"
        group.attrs.update(MATLAB_class=np.bytes_(kind), MATLAB_sparse=np.uint64(40))
        group["jc"] = matrix.indptr.astype("u8")
        if matrix.nnz:  # it may have room for more entries
            stored = {"c16": [("real", "f8"), ("imag", "f8")], "?": "u1", "f8": "f8"}[dtype]
            group["ir"] = np.append(matrix.indices, np.int32(99)).astype("u8")
            group["data"] = np.append(matrix.data, matrix.data[:1]).view(stored)
    check(sw.dataset(tmp_path / "a.mat", "A"), matrix)


def test_a_group_that_does_not_say_which_way_it_runs_is_no_matrix(path):
    matrix = random_matrix((4, 4))
    sw.save(path, "X", {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "shape": [4, 4]})
    with raises(TypeError, "is a group"):
        sw.dataset(path, "X")


def read_in_every_way(path):
    def opened():
        return sw.dataset(path, "X")

    yield lambda: opened()[...]
    yield lambda: opened()[[5, 2, 0, 1, 3, 4]]
    yield lambda: opened()[:, [1]]
    yield lambda: opened().T.lazy[...].read()
    yield lambda: opened().lazy[...].sum(0)
    yield lambda: sw.concat([opened(), opened()])[:]
    yield lambda: list(sw.Loader({"x": opened()}, shuffle="chunks"))
    yield lambda: sw.save(path.with_name("copy.h5"), "X", opened())


@pytest.mark.parametrize(
    ("name", "values", "fragment"),
    [
        ("indptr", [0, 1, 4, 3, 4, 5, 6], "falls"),
        ("indptr", [0, -1, 2, 3, 4, 5, 6], "falls"),
        ("indptr", [0, 1, 2, 3, 4, 5, 7], "past the end"),
        ("indptr", [0, 1, 2, 3, 4, 5, 2**62], "past the end"),
        ("indptr", np.array([0, 1, 2, 3, 4, 5, 2**63], "u8"), "indptr"),
        ("indptr", [1, 1, 2, 3, 4, 5, 6], "not at 0"),
        ("indptr", [0, 6], "does not suit"),
        ("indptr", np.arange(7.0), "dtype float64"),
        ("indices", [0, 1, 2, 6, 4, 5], "index 6"),
        ("indices", [0, 1, 2, -1, 4, 5], "index -1"),
        ("indices", [0, 1, 2, 2**32 + 1, 4, 5], "outside its shape"),
        ("indices", [0, 1, 2], "past the end"),
        ("indices", np.zeros((6, 1), "i4"), "shape (6, 1)"),
        ("data", [b"a"] * 6, "'data'"),
        ("data", None, "no 'data'"),
        ("shape", [6], "not two sizes"),
        ("shape", [6, -6], "not two sizes"),
        ("shape", "6, 6", "not two sizes"),
    ],
)
def test_damage_raises_an_error_that_names_the_matrix(path, name, values, fragment):
    with h5py.File(write_matrix(path, scipy.sparse.eye_array(6, format="csr")), "a") as file:
        members = file["X"].attrs if name == "shape" else file["X"]
        del members[name]
        if values is not None:
            members[name] = values
    for read in read_in_every_way(path):
        with raises(OSError, f"{path}: /X is a damaged sparse matrix", fragment):
            read()


def test_a_fall_in_a_long_indptr_is_met_where_it_is_read(path, monkeypatch):
    monkeypatch.setattr("slabwise._sparse.stored._MOST_CHECKED_LINES", 2)
    with h5py.File(write_matrix(path, scipy.sparse.eye_array(6, format="csr")), "a") as file:
        file["X/indptr"][2] = 5
    for key in (2, [1, 3]):
        with raises(OSError, "falls"):
            sw.dataset(path, "X")[key]


@pytest.mark.parametrize("key", [..., np.s_[::7], [900, 5, 411, 412], np.s_[:, [3]], np.s_[:, 100:], np.s_[::-1, ::9]])
@pytest.mark.parametrize("memory", ["64kB", "1GB"])
def test_no_chunk_is_decoded_twice(path, key, memory):
    matrix = random_matrix((1000, 300))
    data = sw.dataset(write_matrix(path, matrix, chunks=(1000, 777, None), compression="gzip"), "X")
    with sw.config(memory=memory, cache=0), work() as done:
        found = data[key]
    assert_same_matrix(found, matrix[key])
    whole = sum(-(-matrix.nnz // side) * side * 4 for side in (1000, 777))
    assert 0 < done["decoded"] <= (whole // 10 if isinstance(key, list) else whole)
    assert data.lazy[...].explain().bytes_decoded == whole


@pytest.mark.parametrize("key", [[3, 4, 8], np.s_[3:9, [1, 5]], ([8, 3], [0, 7])])
def test_explain_counts_the_rows_that_a_list_spans(path, key):
    data = sw.dataset(write_matrix(path, random_matrix((1000, 300)), chunks=(100, 77, None), compression="gzip"), "X")
    listed, sliced = data.lazy[key].explain(), data.lazy[3:9].explain()
    assert (listed.chunks, listed.bytes_read) == (sliced.chunks, sliced.bytes_read)
    assert listed.bytes_read > 0


@pytest.mark.parametrize("work", [lambda data: data[:, [7]], lambda data: data[::50], lambda x: x.lazy[...].mean(0)])
def test_memory_is_bounded_with_and_against_the_grain(path, work):
    counts = np.arange(5001, dtype="i4") * 400
    matrix = scipy.sparse.csr_array((np.ones(counts[-1], "f4"), np.tile(np.arange(400, dtype="i4"), 5000), counts))
    data = sw.dataset(write_matrix(path, matrix, chunks=(9000, 9000, None), compression="lzf"), "X")  # 16 MB
    with sw.config(memory="2MB"):
        assert peak_bytes(lambda: work(data))[1] < 2e6


def test_a_long_read_needs_little_beyond_its_result(path):
    counts = np.arange(5001, dtype="i4") * 400
    matrix = scipy.sparse.csr_array((np.ones(counts[-1], "f4"), np.tile(np.arange(400, dtype="i4"), 5000), counts))
    data = sw.dataset(write_matrix(path, matrix, chunks=(9000, 9000, None), compression="lzf"), "X")
    with sw.config(memory="1MB"):
        found, peak = peak_bytes(lambda: data[...])
    assert found.nnz == matrix.nnz and peak < 8 * matrix.nnz + 1e6


def test_a_matrix_far_too_large_to_be_dense_is_read_and_summed(path):
    size, places = 2**40, ([0, 0, 2], [5, 2**40 - 1, 2**33])
    matrix = scipy.sparse.csr_array(([1.0, 2.0, 4.0], places), shape=(3, size))
    data = sw.dataset(write_matrix(path, matrix), "X")
    assert data[:, [2**33, 5, -1]].toarray().tolist() == [[0, 1, 2], [0, 0, 0], [4, 0, 0]]
    assert data[1:].indices.tolist() == [2**33]
    assert data.lazy[...].sum(1).tolist() == [3, 0, 4]
    with raises(MemoryError, "/X"):
        data.lazy[...].read()


def test_a_matrix_follows_its_file_and_a_join_notices(tmp_path):
    first, second, path = random_matrix((5, 4)), random_matrix((5, 4), seed=1), tmp_path / "a.h5"
    data = sw.dataset(write_matrix(path, first), "X")
    joined = sw.concat([data, data])
    os.replace(write_matrix(tmp_path / "b.h5", second), path)
    assert_same_matrix(sw.concat([data, data])[:5], second)
    assert_same_matrix(data[...], second)
    with raises(OSError, "a.h5", "since it was joined"):
        joined[...]
    joined.refresh()
    assert_same_matrix(joined[5:], second)
    with raises(PermissionError, "a.h5"):
        data[0, 0] = 1


def test_only_sparse_results_need_scipy(path):
    write_matrix(path, matrix := random_matrix((5, 4)))
    code = """
        import sys
        sys.modules["scipy"] = None
        import slabwise as sw
        data = sw.dataset(sys.argv[1], "X")
        print(data.lazy[...].sum(), next(iter(sw.Loader({"x": data})))["x"].sum())
        try:
            data[1:]
        except ImportError as error:
            print(error)
    """
    totals, error = run_python(code, path).splitlines()
    assert totals == f"{matrix.sum()} {matrix.sum()}" and "slabwise[sparse]" in error


def test_the_commands_show_a_matrix(tmp_path, capsys):
    matrix = scipy.sparse.eye_array(3, dtype="f4", format="csr")
    for name in ("1.h5ad", "2.h5ad"):
        write_cells(tmp_path / name, matrix)

    def printed(*words):
        assert not main([str(word) for word in words])
        return capsys.readouterr().out

    lines = [line.split() for line in printed("ls", tmp_path / "1.h5ad").splitlines() if line.startswith("/X")]
    assert [" ".join(words) for words in lines] == ["/X (3, 3) float32 24 B sparse csr, 3 entries"]
    entry = json.loads(printed("ls", tmp_path / "*.h5ad", "X", "--json"))[0]
    assert (entry["sparse"], entry["shape"], entry["entries"]) == ("csr", [6, 3], 6)
    assert printed("slice", tmp_path / "1.h5ad", "X", "1") == "[0. 1. 0.]\n"
    assert printed("slice", tmp_path / "*.h5ad", "X", "--reduce", "sum", "--axis", "0") == "[2. 2. 2.]\n"
    printed("slice", tmp_path / "*.h5ad", "X", "2:5", "-o", tmp_path / "part.h5")
    assert_same(sw.load(tmp_path / "part.h5", "X"), np.tile(matrix.toarray(), (2, 1))[2:5])
    printed("copy", tmp_path / "1.h5ad", "X", tmp_path / "one.h5")
    assert_same_matrix(sw.dataset(tmp_path / "one.h5", "X")[...], matrix)
    assert main(["copy", str(tmp_path / "*.h5ad"), "X", str(tmp_path / "all.h5")]) == 1
    assert "slabwise.concat() on /X" in capsys.readouterr().err

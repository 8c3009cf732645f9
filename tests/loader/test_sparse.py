"""Batches from sparse matrices."""

import pickle
import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from helpers import assert_same, raises, work
from sparse_files import random_matrix, write_cells, write_matrix

import slabwise as sw
from slabwise._loader import grouping, sparse
from slabwise._sparse.matrix import Matrix

GZIP = {"chunks": (64, 64, None), "compression": "gzip"}


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    for module in (grouping, sparse):
        monkeypatch.setattr(module, "WINDOW_BYTES", 2**15)


def check_epoch(loader, dense, expected=None):
    seen = []
    for batch in loader:
        values = batch["x"]
        if scipy.sparse.issparse(values):
            assert values.format == "csr" and values.has_canonical_format
            values = values.toarray()
        assert_same(values, np.ascontiguousarray(dense[batch.indices]))
        seen += batch.indices.tolist()
    assert sorted(seen) == sorted(range(len(dense)) if expected is None else expected)
    return seen


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("shuffle", [False, True, "chunks"])
@pytest.mark.parametrize("form", ["csr", "csc"])
def test_batches_hold_the_rows_of_the_matrix(path, form, shuffle, is_sparse):
    matrix = random_matrix((700, 40), form, "i1", is_messy=True)
    data, dense = sw.dataset(write_matrix(path, matrix, **GZIP), "X"), matrix.toarray()
    options = {"batch_size": 50, "shuffle": shuffle, "sparse": is_sparse}
    loader = pickle.loads(pickle.dumps(sw.Loader({"x": data}, dtype="f4", **options)))
    for _ in range(2):
        check_epoch(loader, dense.astype("f4"))
    chosen = [*np.random.default_rng(0).permutation(700)[:300].tolist(), 5, 5]
    check_epoch(sw.Loader({"x": sw.open(path)["X"]}, indices=chosen, **options), dense, chosen)
    check_epoch(sw.Loader({"x": data.T}, **options), dense.T)
    for key in (np.s_[::-3, 5:], np.s_[:, [7, 1, 7]], np.s_[chosen], np.s_[:, [3]], np.s_[[4]], np.ix_([9, 2], [1, 0])):
        check_epoch(sw.Loader({"x": data.lazy[key]}, **options), dense[key])


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array"])
def test_a_matrix_in_memory_is_a_field_and_stays_as_it_is(kind, is_sparse):
    matrix = getattr(scipy.sparse, kind)(random_matrix((70, 9), kind[:3], is_messy=True))
    loader, before = sw.Loader({"x": matrix}, sparse=is_sparse, dtype="f8", shuffle="chunks"), matrix.indices.copy()
    loader.load_state_dict(loader.state_dict())
    check_epoch(loader, matrix.toarray().astype("f8"))
    assert_same(matrix.indices, before)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("shard", ["epoch", "fixed"])
def test_ranks_share_an_epoch_and_resume(path, ranks, shard):
    matrix = random_matrix((900, 40))
    data, seen = sw.dataset(write_matrix(path, matrix, **GZIP), "X"), []
    for rank in range(ranks):
        options = {"shuffle": "chunks", "seed": 0, "rank": rank, "world_size": ranks, "shard": shard}
        first, second = (sw.Loader({"x": data}, **options) for _ in range(2))
        batches = [next(iter(first))]
        second.load_state_dict(first.state_dict())
        for batch in [*batches, *second]:
            assert_same(batch["x"], matrix[batch.indices].toarray())
            seen += batch.indices.tolist()
    assert sorted(seen) == list(range(900))


def test_a_chunk_shuffle_mixes_and_decodes_little_twice(path):
    matrix = random_matrix((3000, 40))
    data = sw.dataset(write_matrix(path, matrix, **GZIP), "X")
    loader = sw.Loader({"x": data}, shuffle="chunks", seed=0, batch_size=64, prefetch=0)
    with sw.config(cache=0), work() as done:
        order = np.array(check_epoch(loader, matrix.toarray()))
    assert done["decoded"] < 1.3 * 8 * matrix.nnz
    assert np.mean([len(set(batch // 100)) for batch in order[:2944].reshape(-1, 64)]) > 9
    assert not loader._outputs[0].field._held.clear()[0]._loads


def test_rows_of_other_ranks_do_not_pile_up(path):
    data = sw.dataset(write_matrix(path, random_matrix((3000, 40)), **GZIP), "X")
    loader = sw.Loader({"x": data}, shuffle="chunks", seed=0, rank=0, world_size=3, prefetch=0)
    list(loader)
    held = loader._outputs[0].field._held.clear()[0]
    assert sum(lines.nbytes for lines, _ in held._loads.values()) < 3 * 2**15


def test_random_padding_does_not_load_the_groups_of_its_samples(path):
    matrix = random_matrix((3001, 40))
    data = sw.dataset(write_matrix(path, matrix, **GZIP), "X")
    with mock.patch.object(Matrix, "take", autospec=True, side_effect=Matrix.take) as take:
        for batch in sw.Loader({"x": data}, shuffle="chunks", batch_size=200, last_batch="random", prefetch=0):
            assert_same(batch["x"], matrix[batch.indices].toarray())
    assert max(len(call.args[1][0]) for call in take.call_args_list) < 800


def test_many_files_give_batches_with_their_labels(tmp_path):
    parts = [random_matrix((rows, 9), seed=rows) for rows in (50, 70, 30)]
    kinds = [["T", "B"] * 25, ["NK", "T"] * 35, ["B"] * 30]
    for number, part in enumerate(parts):
        write_cells(tmp_path / f"{number}.h5ad", part, kinds=kinds[number], compression="gzip")
    x, y = (sw.concat(sw.files(tmp_path, "*.h5ad", member=name)) for name in ("X", "obs/kind"))
    loader = sw.Loader({"x": x, "y": y}, shuffle="chunks", sparse=True)
    check_epoch(loader, scipy.sparse.vstack(parts).toarray())
    for batch in loader:
        assert batch["y"].dtype == np.int64
        assert_same(y.attrs["categories"][batch["y"]], np.concatenate(kinds)[batch.indices])


def test_a_dense_field_may_decide_the_order(path):
    matrix, images = random_matrix((300, 9)), np.arange(300 * 500.0).reshape(300, 500)
    sw.save(write_matrix(path, matrix), "images", images, chunks=(7, 500), compression="gzip")
    fields = {"x": sw.dataset(path, "X").lazy[3:], "image": sw.dataset(path, "images").lazy[3:]}
    check_epoch(sw.Loader(fields, shuffle="chunks"), matrix.toarray()[3:])


def test_crops_and_calculations_take_the_dense_values(path):
    matrix = random_matrix((60, 9))
    data, dense = sw.dataset(write_matrix(path, matrix, **GZIP), "X"), matrix.toarray()
    check_epoch(sw.Loader({"x": data}, crop=3, crop_at="center", shuffle="chunks"), dense[:, 3:6])
    check_epoch(sw.Loader({"x": np.log1p(data.lazy[...])}, shuffle="chunks"), np.log1p(dense))
    check_epoch(sw.Loader({"x": data}, dtype="bfloat16"), dense.astype("bfloat16"))


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("options", [{}, {"device": "host", "transform": lambda batch, rng: batch}])
def test_torch_gets_csr_tensors(path, options):
    import torch

    from slabwise.torch import Loader

    matrix = random_matrix((60, 9), is_messy=True)
    for batch in Loader({"x": sw.dataset(write_matrix(path, matrix), "X"), "y": range(60)}, sparse=True, **options):
        assert batch["x"].layout == torch.sparse_csr
        assert_same((batch["x"] @ torch.eye(9)).numpy(), matrix[batch["y"].numpy()].toarray())


def test_dense_batches_reach_a_device(path, device):
    matrix = random_matrix((60, 9))
    for batch in sw.Loader({"x": sw.dataset(write_matrix(path, matrix), "X")}, device=device):
        assert_same(batch["x"].numpy(), matrix[batch.indices].toarray())


def test_settings_that_do_not_suit_a_sparse_batch_are_refused(path):
    data = sw.dataset(write_matrix(path, random_matrix((6, 9), density=1) * np.float32(300)), "X")
    for fields, options, kind, fragment in [
        ({"x": np.eye(6)}, {"sparse": True}, ValueError, "is dense"),
        ({"x": data.lazy[...] + 1}, {"sparse": True}, ValueError, "is dense"),
        ({"x": data, "y": np.eye(6)}, {"sparse": {"y": True}}, ValueError, "'y' is dense"),
        ({"x": data}, {"sparse": "yes"}, TypeError, "True or False"),
        ({"x": data}, {"sparse": True, "crop": 3}, ValueError, "no crop"),
        ({"x": data}, {"sparse": True, "dtype": "f2"}, TypeError, "float16"),
        ({"x": data}, {"sparse": True, "device": "host"}, ValueError, "slabwise.torch"),
        ({"x": data}, {"dtype": "u1"}, ValueError, "does not fit uint8"),
    ]:
        with raises(kind, fragment):
            list(sw.Loader(fields, **options))


def test_the_example_learns_the_types_of_cells(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/classify_cells.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1] == "epoch 2: 100% right among B, T, NK, monocyte"

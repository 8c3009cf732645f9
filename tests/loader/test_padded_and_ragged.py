"""Samples that differ in shape, and lists and pandas' columns as fields."""

import pickle
from unittest import mock

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, raises, values
from hypothesis import given
from hypothesis import strategies as st

import slabwise as sw
from slabwise._loader.fields import FileField

SHAPES = [(3, 4), (9, 2), (1, 7), (12, 4), (3, 4), (4000, 5), (2, 1)]
SAVERS = {
    ".npy": np.save,
    "fortran.npy": lambda path, sample: np.save(path, np.asfortranarray(sample)),
    "swapped.npy": lambda path, sample: np.save(path, sample.astype(sample.dtype.newbyteorder())),
    ".npz": lambda path, sample: np.savez_compressed(path, x=sample),
    ".h5": lambda path, sample: sw.save(path, "x", sample, compression="gzip"),
    ".zarr": lambda path, sample: sw.save(path, "x", sample),
}


def samples_of(shapes, dtype="i2"):
    return [values(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def saved(folder, samples, kind=".npy"):
    for number, sample in enumerate(samples):
        SAVERS[kind](folder / f"{number:02}{kind}", sample)
    return sw.files(folder)


def padded(samples, fill):
    longest = np.max([sample.shape for sample in samples], axis=0)
    return np.stack([np.pad(x, [(0, n) for n in longest - x.shape], constant_values=fill) for x in samples])


def check_epoch(source, samples, fill, **options):
    seen = []
    for batch in sw.Loader({"x": source}, batch_size=3, seed=1, pad={"x": fill}, **options):
        own = [samples[index] for index in batch.indices]
        assert_same(batch["x"], padded(own, fill))
        assert batch.shapes["x"].tolist() == [list(sample.shape) for sample in own]
        seen += batch.indices.tolist()
    assert sorted(seen) == list(range(len(samples)))


@pytest.mark.parametrize("fill", [0, -1, 300])
@pytest.mark.parametrize("kind", SAVERS)
def test_files_are_padded_to_the_longest_of_their_batch(tmp_path, kind, fill):
    files = saved(tmp_path, samples := samples_of(SHAPES), kind)
    check_epoch(files, [sample.astype("f4") for sample in samples], fill, dtype="f4")


@pytest.mark.parametrize("options", [{"pad": 0}, {"ragged": True}])
@pytest.mark.parametrize("kind", [".npy", ".npz", ".h5"])
def test_files_of_other_shapes_need_no_python(tmp_path, kind, options):
    files = saved(tmp_path, samples := samples_of(SHAPES), kind)
    with mock.patch.object(FileField, "_opened", side_effect=AssertionError):
        (batch,) = sw.Loader({"x": files}, shuffle=False, **options)
    for found, sample in zip(batch["x"], samples if "ragged" in options else padded(samples, 0), strict=True):
        assert_same(found, sample)


@given(st.data())
def test_any_shapes_are_padded_as_by_numpy(tmp_path_factory, data):
    rank, dtype = data.draw(st.integers(1, 3)), data.draw(st.sampled_from(["u1", "i4", "f8", "c16"]))
    samples = samples_of(data.draw(st.lists(st.tuples(*[st.integers(0, 11)] * rank), min_size=1, max_size=5)), dtype)
    fill = data.draw(st.integers(0, 3))
    check_epoch(saved(tmp_path_factory.mktemp("samples"), samples), samples, fill)
    check_epoch(samples, samples, fill)


def test_a_longer_header_and_a_short_file_are_noticed(tmp_path):
    fields = [(f"field_{'x' * 9}", "u1"), ("b", "u1")]
    samples = [np.ones((n, 1), fields) for n in (2, 1000)]
    (batch,) = sw.Loader({"x": saved(tmp_path, samples)}, shuffle=False, ragged=True)
    assert_same(batch["x"][1], samples[1])
    (tmp_path / "01.npy").write_bytes((tmp_path / "01.npy").read_bytes()[:-1])
    with raises(OSError, "01.npy", "cut short"):
        list(sw.Loader({"x": sw.files(tmp_path)}, ragged=True))


def test_ragged_rows_datasets_and_series_are_padded(path):
    samples = samples_of([(5,), (0,), (2,), (9,)], "f4")
    with h5py.File(path, "w") as file:
        rows = file.create_dataset("rows", (4,), h5py.vlen_dtype("f4"))
        for number, sample in enumerate(samples):
            rows[number] = file[str(number)] = sample
    file = sw.open(path)
    for source in (file["rows"], file["rows"][...], [file[str(n)] for n in range(4)], pd.Series(samples)):
        check_epoch(source, samples, np.nan)
        (batch,) = sw.Loader({"x": source}, ragged=True, shuffle=False, dtype="f8")
        for found, sample in zip(batch["x"], samples, strict=True):
            assert_same(found, sample.astype("f8"))


@pytest.mark.parametrize("crop_at", [None, "center", lambda index, rng: [3]])
@pytest.mark.parametrize("in_files", [False, True])
def test_with_pad_a_crop_is_an_upper_limit(tmp_path, in_files, crop_at):
    samples = [np.arange(1, n + 1) for n in (20, 3, 0, 6, 5)]
    source = saved(tmp_path, samples) if in_files else samples
    (batch,) = sw.Loader({"x": source, "twin": samples}, crop=5, crop_at=crop_at, pad=0, shuffle=False, seed=0)
    assert batch.shapes["x"].ravel().tolist() == [5, 3, 0, 5, 5]
    assert_same(batch["x"], batch["twin"])
    assert batch["x"][1:3].tolist() == [[1, 2, 3, 0, 0], [0] * 5]
    assert (np.diff(batch["x"][[0, 3, 4]]) == 1).all()
    if crop_at:
        assert batch["x"][0, 0] == (8 if crop_at == "center" else 2)


def test_ragged_and_pad_go_by_field():
    rows = [[1, 2], [], [3]]
    fields = {"a": rows, "b": rows, "c": np.eye(3), "d": np.eye(3)}
    loader = sw.Loader(fields, ragged={"a": True, "c": False}, pad={"b": 9, "d": 0}, shuffle=False)
    (batch,) = pickle.loads(pickle.dumps(loader))
    assert [row.tolist() for row in batch["a"]] == rows
    assert_same(batch["b"], np.array([[1, 2], [9, 9], [3, 9]]))
    assert_same(batch["c"], np.eye(3))
    assert {name: shapes.tolist() for name, shapes in batch.shapes.items()} == {"b": [[2], [0], [1]], "d": [[3]] * 3}
    loader.load_state_dict(loader.state_dict())


def test_shapes_outlive_a_transform_and_become_tensors(tmp_path):
    import torch

    from slabwise.torch import Loader

    files = saved(tmp_path, samples := samples_of(SHAPES[:3]))
    (batch,) = Loader({"x": files}, pad=0, shuffle=False, transform=lambda batch, rng: {"y": batch["x"] + 1})
    assert torch.equal(batch.to("cpu").shapes["x"], torch.tensor(SHAPES[:3]))
    assert_same(batch["y"].numpy(), padded(samples, 0) + 1)


def test_padded_batches_reach_a_device(tmp_path, device):
    files = saved(tmp_path, samples := samples_of(SHAPES))
    (batch,) = sw.Loader({"x": files, "y": files}, pad={"x": 5}, ragged={"y": True}, shuffle=False, device=device)
    assert_same(batch["x"].numpy(), padded(samples, 5))
    assert_same(batch["y"][3].numpy(), samples[3])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ([3, 1, 2], np.array([3, 1, 2])),
        (range(3), np.arange(3)),
        (("a", "bc", ""), np.array(["a", "bc", ""])),
        ([[1, 2], [3, 4], [5, 6.5]], np.array([[1, 2], [3, 4], [5, 6.5]])),
        (pd.Series([3, 1, 2], index=[2, 0, 1], dtype="i2"), np.array([3, 1, 2], "i2")),
        (pd.Series([3, 1, 2], dtype="Int8"), np.array([3, 1, 2], "i1")),
        (pd.Series([1.5, None, 2], dtype="Float32"), np.array([1.5, np.nan, 2], "f4")),
        (pd.Series(["x", "yy", "x"], dtype="string"), np.array(["x", "yy", "x"])),
        (pd.Series(["T", None, "B"], dtype="category"), np.array([1, -1, 0])),
        (pd.Categorical([5, 7, 5], categories=[7, 5]), np.array([1, 0, 1])),
        (pd.Index([True, False, True]), np.array([True, False, True])),
        (pd.Series(np.arange(3).astype("M8[s]")), np.arange(3).astype("M8[s]")),
    ],
)
def test_lists_and_columns_are_fields(source, expected):
    (batch,) = sw.Loader({"y": source}, seed=0)
    assert_same(batch["y"], expected[batch.indices])


@pytest.mark.parametrize(
    ("source", "options", "kind", "fragment"),
    [
        ([[1], [2, 3]], {}, ValueError, "Pass pad"),
        ([[1], [[2]]], {"pad": 0}, ValueError, "number of axes"),
        ([[1], [2, 3]], {"pad": 0.5}, ValueError, "does not fit int64"),
        ([[1], [2, 3]], {"pad": True}, TypeError, "such as 0"),
        ([[1], [2, 3]], {"pad": [0, 0]}, TypeError, "such as 0"),
        ([[1], [2, 3]], {"pad": "zero"}, TypeError, "pad for the field 'x'"),
        ([[1], [2, 3]], {"pad": {"y": 0}}, ValueError, "no field"),
        ([[1], [2, 3]], {"pad": 0, "ragged": True}, ValueError, "either"),
        ([[1], [2, 3]], {"ragged": {"x": "yes"}}, TypeError, "True or False"),
        ([[1], [2, 3]], {"ragged": True, "crop": 2}, ValueError, "larger than the sample"),
        ([1, "a"], {}, TypeError, "neither"),
        ([1, None], {}, TypeError, "neither"),
        ([], {}, ValueError, "no samples"),
        (["a.npy", "b.npy"], {}, TypeError, "slabwise.files"),
        (pd.Series([1, None], dtype="Int64"), {}, ValueError, "sample 1"),
        (pd.Series(["a", None]), {}, ValueError, "fillna"),
    ],
)
def test_bad_fields_and_settings_are_refused(source, options, kind, fragment):
    with raises(kind, fragment):
        list(sw.Loader({"x": source}, **options))


def test_files_that_cannot_share_a_batch_are_named(tmp_path):
    files = saved(tmp_path, [np.ones(3), np.ones((2, 2))])
    with raises(ValueError, "01.npy", "equally many axes"):
        list(sw.Loader({"x": files}, pad=0))
    assert [x.shape for x in next(iter(sw.Loader({"x": files}, ragged=True, shuffle=False)))["x"]] == [(3,), (2, 2)]
    np.save(tmp_path / "01.npy", np.ones(5, "f4"))
    with raises(ValueError, "01.npy", "float32"):
        list(sw.Loader({"x": files}, pad=0))
    np.save(tmp_path / "01.npy", np.full(5, 300.0))
    with raises(ValueError, "01.npy", "300"):
        list(sw.Loader({"x": files}, pad=0, dtype="u1"))


def test_datasets_in_other_scales_are_refused(path):
    for name, scale in (("a", 0.1), ("b", 0.2)):
        sw.save(path, name, np.ones(2, "i2"), attrs={"scale_factor": scale})
    with raises(ValueError, "another scale"):
        sw.Loader({"x": list(sw.open(path).values())})
    (batch,) = sw.Loader({"x": [each.unpacked for each in sw.open(path).values()]}, shuffle=False)
    assert batch["x"].tolist() == [[0.1, 0.1], [0.2, 0.2]]

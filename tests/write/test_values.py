import datetime
import shutil
import tracemalloc
from unittest import mock

import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_same, basic_keys, raises, run_program, values, work, write
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import slabwise as sw
from slabwise._codecs import encoding

COMPRESSIONS = [None, "gzip", ("gzip", 0), ("zstd", 9), "lz4", "bitshuffle-lz4"]
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6)
SHAPES = npst.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=6)
DTYPES = (
    npst.integer_dtypes()
    | npst.floating_dtypes()
    | npst.complex_number_dtypes()
    | st.sampled_from(["?", "u1", "S3", "M8[ms]", "i2,f4"])
)
LEAVES = npst.arrays(DTYPES, SHAPES) | npst.arrays("U6", SHAPES, elements=TEXT) | TEXT | st.lists(TEXT, min_size=1)
LEAVES |= st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.complex_numbers() | st.lists(st.floats())
KEYS = TEXT.filter(lambda key: "/" not in key and key not in ("", "."))
TREES = st.dictionaries(
    KEYS, st.recursive(LEAVES, lambda inner: st.dictionaries(KEYS, inner, max_size=3), max_leaves=5), max_size=4
)


def check_tree(value, ours, theirs):
    if isinstance(value, dict):
        assert list(ours) == list(theirs) == list(value)
        for key in value:
            check_tree(value[key], ours[key], theirs[key])
        return
    expected = np.asarray(value)
    if expected.dtype.kind == "U":
        assert np.asarray(ours).tolist() == np.asarray(theirs.asstr()[()]).tolist() == expected.tolist()
        assert isinstance(ours, str) if not expected.shape else ours.dtype == getattr(value, "dtype", object)
        return
    for got in (ours, theirs[()]):
        if expected.shape:
            assert (got.shape, got.dtype, got.tobytes()) == (expected.shape, expected.dtype, expected.tobytes())
        else:
            assert repr(got) == repr(expected[()])


@given(TREES, st.sampled_from(COMPRESSIONS))
def test_nested_values_round_trip_and_h5py_agrees(tmp_path_factory, tree, compression):
    path = tmp_path_factory.mktemp("tree") / "tree.h5"
    sw.save(path, "/", tree, compression=compression)
    with h5py.File(path) as file:
        check_tree(tree, sw.load(path), file)


@given(
    npst.array_shapes(max_dims=3, max_side=12), st.sampled_from(COMPRESSIONS), st.sampled_from([200, 2**28]), st.data()
)
def test_assignments_and_appends_match_numpy(tmp_path_factory, shape, compression, memory, data):
    path, expected = tmp_path_factory.mktemp("edit") / "edit.h5", np.full(shape, 3, ">i4")
    chunks = data.draw(st.none() | st.tuples(*[st.integers(1, 7)] * len(shape)))
    with sw.config(memory=memory), sw.open(path, "x") as file:
        if data.draw(st.booleans()):
            file.create("x", shape, ">i4", chunks=chunks, compression=compression, fill_value=3)
        else:
            file.write("x", expected, chunks=chunks, compression=compression)
        dataset = file["x"]
        for seed, action in enumerate(
            data.draw(st.lists(st.sampled_from(["set", "set", "append", "commit"]), max_size=6))
        ):
            if action == "set":
                key = data.draw(basic_keys(expected.shape))
                full = np.shape(expected[key])
                value_shape = tuple(
                    data.draw(st.sampled_from([n, n, 1])) for n in full[data.draw(st.integers(0, len(full))) :]
                )
                dataset[key] = expected[key] = values(value_shape, "f8", seed)
            elif action == "append":
                rows = values((data.draw(st.integers(0, 9)), *shape[1:]), "u2", seed)
                file.append("x", rows)
                expected = np.concatenate([expected, rows], dtype=">i4")
            else:
                file.commit()
            assert dataset.shape == expected.shape
            assert_same(dataset[...], expected)
    with h5py.File(path) as file:
        assert_same(file["x"][...], expected)
    assert_same(sw.load(path, "x"), expected)


def test_tensors_and_a_state_dict(path):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    odd = {"grad": model[0].weight, "strided": torch.arange(12).reshape(3, 4).T[::2], "flag": torch.tensor(True)}
    sw.save(path, "data/", {"model": model.state_dict(), **odd})
    loaded = sw.load(path, "data")
    assert list(loaded["model"]) == list(model.state_dict())
    for name, tensor in {**odd, **model.state_dict()}.items():
        assert_same(loaded.get(name, loaded["model"].get(name)), tensor.detach().numpy()[()])


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_every_bfloat16(path, compression):
    every = np.arange(2**16, dtype="u2").view(ml_dtypes.bfloat16)
    sw.save(path, "x", torch.from_numpy(every.view("i2")).view(torch.bfloat16), compression=compression)
    with sw.open(path, "a") as file:
        file.append("x", [1.5])
        file.write("twin", file["x"])
    expected = np.append(every.astype("f4"), np.float32(1.5))
    with h5py.File(path) as file:
        assert file["twin"].id.get_type().get_size() == 2
        assert_same(file["x"][...], expected)
    assert_same(sw.dataset(path, "x")[...], expected)
    assert sw.load(path, "twin").dtype == ml_dtypes.bfloat16
    assert_same(sw.load(path, "twin").astype("f4"), expected)


def test_an_array_on_any_device(path, device):
    array = values((40, 50))
    with sw.config(memory=4000):
        sw.save(path, "x", sw.asarray(array, device=device)[::-1, ::2], compression="lz4")
    assert_same(sw.load(path, "x"), array[::-1, ::2])


@pytest.mark.parametrize("source", ["view", "same file", "device"])
def test_sources_are_streamed(tmp_path, path, source):
    array = write(
        tmp_path / "in.h5" if source != "same file" else path,
        values((64, 256, 256)),
        chunks=(1, 256, 256),
        compression="gzip",
    )
    value = sw.dataset(tmp_path / "in.h5" if source != "same file" else path)
    value = sw.asarray(value, device="opencl:0") if source == "device" else value
    tracemalloc.start()
    with sw.config(memory="4MB"), work() as done:
        sw.save(path, "series", value, chunks=(64, 16, 16), compression="zstd")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6 and done["decoded"] < array.nbytes * 1.1
    assert_same(sw.load(path, "series"), array)


def test_a_dataset_can_be_assigned_to_from_itself(path):
    array = values((300, 50))
    sw.save(path, "x", array, chunks=(7, 50))
    with sw.config(memory=8000), sw.open(path, "a") as file:
        file["x"][1:] = file["x"].lazy[:-1]
        file.append("x", file["x"])
        file.create("y", (600, 50), "i8")
        for where, block in file["x"].lazy[...].blocks(max_bytes=9000):
            file["y"][where] = block * 2
    assert (sw.load(path, "y") == 2 * np.concatenate([array[:1], array[:-1]] * 2)).all()


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("dtype", ["u1", "f8", "V3"])
def test_incompressible_chunks_and_missing_encoders(path, compression, dtype):
    noise = np.frombuffer(np.random.default_rng(0).bytes(24 * 5001), dtype)
    sw.save(path, "ours", noise, chunks=(4099,), compression=compression)
    with mock.patch.object(encoding, "_ENCODED_FILTERS", set()):
        sw.save(path, "theirs", noise, chunks=(4099,), compression=compression)
    with h5py.File(path) as file:
        assert file["ours"][...].tobytes() == file["theirs"][...].tobytes() == noise.tobytes()
    assert sw.load(path, "ours").tobytes() == noise.tobytes()


def test_a_shuffle_is_applied_where_it_helps(path):
    rng = np.random.default_rng(0)
    tree = {
        "smooth": np.arange(10**5) * 0.25,
        "palette": rng.choice(rng.random(40), 10**5),
        "bytes": np.ones(10**5, "u1"),
    }
    sw.save(path, "/", tree, compression="gzip")
    with h5py.File(path) as file:
        assert [file[name].shuffle for name in tree] == [True, False, False]


@pytest.mark.parametrize("shape", [(100, 2162, 2068), (8760, 721, 1440), (20_000, 3000), (1, 120, 1679, 1475)])
def test_default_chunks_serve_every_axis(path, shape):
    with sw.open(path, "w") as file:
        chunks = file.create("x", shape, "f4", compression="gzip").chunks
    assert 2**17 <= np.prod(chunks) * 4 <= 2**20
    assert all(side <= max(1, size / 5) for side, size in zip(chunks, shape, strict=True))


def test_h5dump_reads_it_without_plugins(path):
    assert shutil.which("h5dump"), "install hdf5-tools"
    tree = {"n": np.array([[11, 12], [13, 14]]), "text": "héllo", "half": torch.tensor([2.5], dtype=torch.bfloat16)}
    sw.save(path, "group", tree, compression="gzip", attrs={"units": "counts"})
    with sw.open(path, "a") as file:
        file.append("group/n", [[15, 16]])
    dump = run_program(["h5dump", path]).stdout
    assert all(part in dump for part in ("11, 12", "15, 16", "llo", "2.5", '"counts"'))


def test_text_ragged_rows_and_records_in_existing_datasets(tmp_path, path):
    ragged = np.array([np.arange(2), np.arange(3)], h5py.vlen_dtype("i8"))
    write(tmp_path / "in.h5", ragged)
    with sw.open(path, "w") as file:
        file.append("words", ["a"])
        file.append("words", np.array(["bé", "c"]))
        file["words"][0] = "longer"
        file.create("fixed", 2, "S3", fill_value="ab")[1] = "xyz"
        file.create("records", 2, "i1,f4", fill_value=(1, 2.5))[1] = (3, 4)
        file["ragged"] = sw.dataset(tmp_path / "in.h5")
    loaded = sw.load(path)
    assert (loaded["words"].tolist(), loaded["fixed"].tolist()) == (["longer", "bé", "c"], [b"ab", b"xyz"])
    assert (loaded["records"].tolist(), loaded["ragged"][1].tolist()) == ([(1, 2.5), (3, 4)], [0, 1, 2])


@pytest.mark.parametrize("order", [1, -1])
def test_a_distant_date_beside_a_missing_one_keeps_its_value(path, order):
    sw.save(path, "t", np.array([[datetime.datetime(9999, 12, 31), pd.NaT][::order]], object))
    assert_same(sw.load(path, "t"), np.array([["9999-12-31", "NaT"][::order]], "M8[us]"))


def test_times_in_several_units_take_the_finest(path):
    sw.save(path, "t", [np.datetime64("2020-01-01"), np.datetime64(1, "ns"), np.datetime64(2, "s")])
    assert_same(sw.load(path, "t"), np.array(["2020-01-01", 1, 2 * 10**9], "M8[ns]"))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "times",
    [
        [pd.Timestamp(1, unit="ns"), datetime.datetime(3000, 1, 1)],
        [pd.Timedelta(1, "ns"), datetime.timedelta(200_000)],
        [datetime.timedelta(1), datetime.timedelta.max],
        [np.datetime64(1, "ns"), np.datetime64("3000-01-01")],
        [np.timedelta64(1, "ns"), np.timedelta64(200_000, "D")],
    ],
)
def test_times_that_no_one_unit_holds_are_never_changed(path, times, order):
    sw.save(path, "t", times := times[::order])
    assert list(map(str, sw.load(path, "t")))[::order][1] == str(times[::order][1])
    with raises(ValueError, "does not fit"):
        sw.save(path, "other", 1, attrs={"times": times})
    assert list(sw.open(path)) == ["t"]

"""Whatever the orders of a source and a target, a save reads and writes in large pieces."""

import hdf5plugin
import numpy as np
import pytest
from helpers import basic_keys, linux_only, values, work, write
from hypothesis import given, settings
from hypothesis import strategies as st

import slabwise as sw
from slabwise import _export

ARRAY = values((24, 192, 256), "u2")  # 2.4 MB
VIEWS = {
    "transposed": lambda array: array[...].transpose(1, 2, 0),
    "reversed and strided": lambda array: array[::-1, 1::2, ::-1].transpose(2, 1, 0),
    "whole": lambda array: array[...],
}


def system_calls():
    with open("/proc/self/io") as file:
        fields = dict(line.split(": ") for line in file)
    return int(fields["syscr"]) + int(fields["syscw"])


def save(output, view):
    if output.stem == "export":
        _export.write(view, output, lambda _: None, source=output.parent)
    else:
        sw.save(output, "data", view, overwrite=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    write(folder / "frames.h5", ARRAY, chunks=(1, 192, 256), **hdf5plugin.Zstd())
    write(folder / "plain.h5", ARRAY)
    np.save(folder / "fortran.npy", np.asfortranarray(ARRAY))
    for name in ("b.h5", "b.zarr", "b.npz"):  # their modules are read now
        sw.save(folder / name, "data", sw.dataset(folder / "plain.h5").lazy[0])
    return folder


@linux_only("counts system calls")
@pytest.mark.parametrize("output", ["b.npy", "b.npz", "b.h5", "b.zarr", "export.npy"])
@pytest.mark.parametrize(
    ("source", "view"),
    [
        ("frames.h5", "transposed"),
        ("frames.h5", "reversed and strided"),
        ("plain.h5", "transposed"),
        ("fortran.npy", "whole"),
    ],
)
def test_a_save_in_another_order_makes_few_calls_and_passes(folder, tmp_path, source, view, output):
    data, before = sw.dataset(folder / source), system_calls()
    with sw.config(memory="2MB", cache=0), work() as done:
        save(tmp_path / output, VIEWS[view](data.lazy))
    assert system_calls() - before < 1000
    assert done["read"] < 3 * ARRAY.nbytes and done["decoded"] < 1.6 * ARRAY.nbytes
    np.testing.assert_array_equal(sw.dataset(tmp_path / output)[...], VIEWS[view](ARRAY))


def test_a_transposed_view_is_assigned_with_each_chunk_decoded_once(folder, path):
    view = sw.dataset(folder / "frames.h5").lazy[...].T
    with sw.config(memory="2MB", cache=0), sw.open(path, "w") as file, work() as done:
        file.create("x", view.shape, view.dtype)[::-1] = view
    assert done["decoded"] == ARRAY.nbytes
    np.testing.assert_array_equal(sw.load(path, "x")[::-1], ARRAY.T)


def test_a_transposed_table_is_exported_with_each_chunk_decoded_once(tmp_path):
    table = write(tmp_path / "a.h5", values((60, 500), "i8"), chunks=(1, 500), compression="gzip")
    with sw.config(memory="200kB", cache=0), work() as done:
        save(tmp_path / "export.csv", sw.dataset(tmp_path / "a.h5").lazy[...].T)
    assert done["decoded"] == table.nbytes
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "export.csv", "i8", delimiter=","), table.T)


@settings(max_examples=60)
@given(
    basic_keys((7, 12, 30)),
    st.randoms(),
    st.sampled_from(["frames.h5", "plain.h5", "fortran.npy"]),
    st.sampled_from(["b.npy", "b.npz", "b.h5", "export.npy"]),
    st.sampled_from([1000, 5000, 20_000]),
)
def test_any_view_is_saved_as_numpy_gives_it(folder, tmp_path_factory, key, random, source, output, memory):
    view, expected = sw.dataset(folder / source).lazy[:7, 3:15, 5:35][key], np.asarray(ARRAY[:7, 3:15, 5:35][key])
    order, output = random.sample(range(view.ndim), view.ndim), tmp_path_factory.mktemp("any") / output
    with sw.config(memory=memory):
        save(output, view.transpose(order))
    np.testing.assert_array_equal(sw.dataset(output)[...], expected.transpose(order), strict=True)


def test_a_copy_in_blocks_verifies_the_checksum_of_an_npz_member(tmp_path, path):
    np.savez(source := tmp_path / "a.npz", x=np.zeros(2**21 + 1))
    with source.open("r+b") as file:
        file.seek(10**6)
        file.write(b"x")
    with sw.config(memory="16MB"), pytest.raises(sw.Error, match="checksum"):
        sw.save(path, "x", sw.dataset(source))

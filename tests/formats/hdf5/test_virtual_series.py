"""Virtual datasets of whole files that lie end to end, which the core opens by itself."""

import os
from unittest import mock

import h5py
import numpy as np
import pytest
from helpers import any_keys, assert_indexes_like_numpy, assert_same, raises, values, write
from hypothesis import given
from hypothesis import strategies as st

import slabwise as sw
from slabwise._formats.hdf5.file import Hdf5File

KINDS = ["concat", "columns", "stack", "sliced"]


def write_series(folder, kind="concat"):
    axis, lengths = int(kind == "columns"), [1] * 8 if kind == "stack" else [2, 1, 3, 2, 2, 1, 4, 2]
    array = np.moveaxis(values((sum(lengths), 4, 3)), 0, axis)
    layout, start = h5py.VirtualLayout(array.shape, array.dtype), 0
    for number, length in enumerate(lengths):
        where = (slice(None),) * axis + (start if kind == "stack" else slice(start, start + length),)
        write(folder / f"{number}.h5", array[where], compression="gzip")
        source = h5py.VirtualSource(f"{number}.h5", "data", array[where].shape)
        layout[where], start = source[:length] if kind == "sliced" else source, start + length
    with h5py.File(folder / "scan.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    return array


def by_h5py(path):
    with h5py.File(path) as file:
        return file["data"][...]


@pytest.fixture(scope="module", params=KINDS)
def series(tmp_path_factory, request):
    array = write_series(folder := tmp_path_factory.mktemp("series"), request.param)
    return sw.dataset(folder / "scan.h5"), array


@given(st.data())
def test_any_key_reads_as_in_numpy(series, data):
    assert_indexes_like_numpy(*series, data.draw(any_keys(series[1].shape)))


@pytest.mark.parametrize("kind", KINDS)
def test_python_opens_one_source_for_a_read_or_an_epoch(tmp_path, path, kind):
    array = write_series(tmp_path, kind)
    for read in (lambda data: data[...], lambda data: next(iter(sw.Loader({"x": data}, shuffle=False)))["x"]):
        dataset = sw.dataset(path)
        with mock.patch.object(Hdf5File, "open", wraps=Hdf5File.open) as opening:
            assert_same(read(dataset), array)
        assert len({call.args[0].path for call in opening.call_args_list} - {str(path)}) == 1


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("odd", [0, 3])
@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((2, 4, 3), "i4", {"compression": "gzip"}),
        ((2, 4, 3), "i4", {}),
        ((2, 4, 3), ">i4", {"compression": "gzip"}),
        ((2, 4, 3), "f4", {"compression": "gzip"}),
        ((2, 3, 4), "i4", {"compression": "gzip"}),
        ((24,), "i4", {"compression": "gzip"}),
    ],
)
def test_a_source_unlike_the_others_reads_as_in_h5py(tmp_path, path, odd, shape, dtype, options, is_open):
    array, dataset = write_series(tmp_path), sw.dataset(path)
    if is_open:
        assert_same(dataset[...], array)
    write(tmp_path / "new.h5", np.arange(24).reshape(shape).astype(dtype), **options)
    os.replace(tmp_path / "new.h5", tmp_path / f"{odd}.h5")
    for _ in range(2):
        assert_same(dataset[...], by_h5py(path))


@pytest.mark.parametrize("number", [0, 3])
def test_a_missing_source_is_named_and_found_once_it_is_back(tmp_path, path, number):
    array, dataset = write_series(tmp_path), sw.dataset(path)
    assert_same(dataset[...], array)
    (tmp_path / f"{number}.h5").rename(tmp_path / "aside")
    for each in (dataset, sw.dataset(path)):
        with raises(FileNotFoundError, "scan.h5", f"{number}.h5", "missing"):
            each[...]
        assert_same(each[8:], array[8:])
    (tmp_path / "aside").rename(tmp_path / f"{number}.h5")
    assert_same(dataset[...], array)


def test_the_prefix_variable_comes_first(tmp_path, path, monkeypatch):
    array = write_series(tmp_path)
    (tmp_path / "other").mkdir()
    array[6:8] = write(tmp_path / "other" / "3.h5", -array[6:8], compression="gzip")
    monkeypatch.setenv("HDF5_VDS_PREFIX", str(tmp_path / "other"))
    assert_same(sw.dataset(path)[...], array)


@pytest.mark.parametrize(
    "place",
    [
        lambda n: (np.s_[2 * n : 2 * n + 2], np.s_[1:3]),
        lambda n: (np.s_[2 * n : 2 * n + 2], np.s_[::2]),
        lambda n: (np.s_[2 * n : 2 * n + 2], np.s_[:2]),
        lambda n: (np.s_[n::5], np.s_[:2]),
        lambda n: (np.s_[8 - 2 * n : 10 - 2 * n], np.s_[:2]),
    ],
)
def test_parts_of_files_are_not_taken_for_whole_ones(tmp_path, path, place):
    layout = h5py.VirtualLayout((10, 3), "i4")
    for number in range(5):
        write(tmp_path / f"{number}.h5", values((4, 3), seed=number))
        layout[place(number)[0]] = h5py.VirtualSource(f"{number}.h5", "data", (4, 3))[place(number)[1]]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("data", layout)
    assert_same(sw.dataset(path)[...], by_h5py(path))

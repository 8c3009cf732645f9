"""What a newcomer types first."""

from pathlib import Path

import numpy as np
import pytest
from helpers import not_on_windows, raises

import slabwise as sw


@pytest.fixture
def folder(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3))
    return tmp_path


def test_a_pattern_may_be_a_path(folder):
    assert list(sw.files(folder, Path("*.npy"))) == [str(folder / "a.npy")]


@pytest.mark.parametrize("arguments", [{"pattern": ["*.npy", "*.h5"]}, {"member": 3}])
def test_a_pattern_and_a_member_are_text(folder, arguments):
    with raises(TypeError, *arguments):
        sw.files(folder, **arguments)


@pytest.mark.parametrize(
    "pattern", ["npy", ".npy", pytest.param(".NPY", marks=not_on_windows("matches either case")), "*.npy\r"]
)
def test_a_pattern_that_nearly_matches_is_corrected(folder, pattern):
    with raises(FileNotFoundError, "Did you mean '*.npy'?"):
        sw.files(folder, pattern)


def test_a_pattern_in_place_of_a_file_points_to_concat(folder):
    with raises(FileNotFoundError, "slabwise.concat(slabwise.files("):
        sw.dataset(folder / "*.npy")


def test_a_method_of_views_points_to_lazy(folder):
    data = sw.dataset(folder / "a.npy")
    for owner in (data, data.lazy):
        with raises(AttributeError, "dataset.lazy[...].mean"):
            owner.mean()
    assert np.mean(data) == 1 and np.transpose(data).shape == (3,)


@pytest.mark.parametrize("name", ["a.tif", "a.zarr.zip"])
def test_hdf5_is_not_started_under_the_suffix_of_another_format(tmp_path, name):
    with raises(ValueError, "would be written as HDF5"):
        sw.save(tmp_path / name, "x", 1)
    assert not list(tmp_path.iterdir())
    sw.save(tmp_path / "a.h5", "x", 1), (tmp_path / "a.h5").rename(tmp_path / name)
    sw.save(tmp_path / name, "y", 2)
    assert sw.load(tmp_path / name) == {"x": 1, "y": 2}


def test_a_view_is_compared_by_its_elements_and_a_dataset_only_with_another(path):
    sw.save(path, "x", [1, 65535])
    data = sw.dataset(path)
    for other in (65535, [1, 2], b"a", np.array([1, 2])):
        for compare in (data.__eq__, data.__ne__):
            with raises(TypeError, "dataset.lazy"):
                compare(other)
    assert (data.lazy[...] == 65535).read().tolist() == (data != data.lazy[:1]).read().tolist() == [False, True]
    assert data == sw.dataset(path) and data != None  # noqa: E711
    assert all(unread in {unread} for unread in (data, data.lazy[...]))


def test_only_hdf5_and_zarr_are_said_to_be_writable_with_another_mode(tmp_path):
    for name, advice in [("a.h5", "mode 'a'"), ("a.zarr", "mode 'a'"), ("a.npy", "slabwise.save()")]:
        sw.save(tmp_path / name, "data", [1])
        with raises(PermissionError, advice):
            sw.dataset(tmp_path / name, "data")[0] = 2

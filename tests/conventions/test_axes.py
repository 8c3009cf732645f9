"""The coordinates of an axis, where a file leaves them to be worked out."""

import h5py
import numpy as np
import pytest
from helpers import assert_same, raises

import slabwise as sw


def write_log(path, start):
    with h5py.File(path, "w") as file:
        file.update(time=[0.0, 1.5], value=[1, 2])
        file["time"].attrs.update({"units": "s"} | ({"start": start} if start else {}))
    return path


@pytest.mark.parametrize("as_files", [False, True])
def test_times_with_their_own_starts_are_joined_on_one_origin(tmp_path, as_files):
    paths = [write_log(tmp_path / f"{n}.h5", f"2020-01-01T00:0{n}:00+01:00") for n in range(3)]
    joined = sw.concat(sw.files(paths, member="time") if as_files else [sw.dataset(each, "time") for each in paths])
    assert_same(joined[...], np.array([0, 1.5, 60, 61.5, 120, 121.5]))
    assert dict(joined.attrs) == {"units": "seconds since 2020-01-01T00:00:00+01:00"}


@pytest.mark.parametrize("second", ["2020-01-01", None])
def test_times_with_one_start_stay_as_they_are(tmp_path, second):
    paths = [write_log(tmp_path / f"{n}.h5", start) for n, start in enumerate(["2020-01-01", second])]
    joined = sw.concat(sw.files(paths, member="time"))
    assert_same(joined[...], np.array([0, 1.5, 0, 1.5]))
    assert dict(joined.attrs) == {"units": "s"} | ({"start": second} if second else {})


def write_scan(path, angles):
    with h5py.File(path, "w") as file:
        file.attrs.update(NX_class="NXdata", signal="frames", axes=["angle", "."])
        file["errors"] = np.ones((2, 3))
        file.create_dataset("frames", data=np.ones((2, 3)), maxshape=(None, 3), chunks=(1, 3))
        file.create_dataset("angle", data=angles, maxshape=(None,), chunks=(8,))
    return path


def test_a_slice_of_a_scan_that_was_cut_short_brings_its_own_angles(tmp_path):
    sw.save(tmp_path / "part.h5", "frames", sw.dataset(write_scan(tmp_path / "a.h5", [10, 20, 30]), "frames").lazy[1:])
    assert sw.load(tmp_path / "part.h5", "angle").tolist() == [20]


def test_the_axes_of_a_signal_hold_for_its_errors(tmp_path):
    parts = [sw.dataset(write_scan(tmp_path / f"{n}.h5", [n, 20]), "errors") for n in (1, 2)]
    with raises(ValueError, "'angle' with other values"):
        sw.stack(parts)

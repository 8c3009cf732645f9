"""Settings that must not be taken for something else."""

import numpy as np
import pytest
from helpers import raises

import slabwise as sw
from slabwise.mediapipe import fn
from slabwise.mediapipe.mediapipe import MediaPipe


@pytest.mark.parametrize("value", [{"x": 0}, ["x"], "False", None])
def test_a_flag_is_true_or_false(tmp_path, value):
    with raises(TypeError, "ragged is True or False"):
        sw.Loader({"x": np.ones(4)}, ragged=value)
    np.save(tmp_path / "0.npy", [0])
    for name in ("shuffle", "shuffle_across_dataset", "drop_remainder", "pad_remainder", "dense"):
        with raises(TypeError, f"{name} is True or False"):
            fn.ReadNumpyDatasetFromDir(dir=tmp_path, pattern="*.npy", **{name: value})


@pytest.mark.parametrize("crop", [{3, 2}, {"x": {3: 1}}])
def test_a_crop_has_an_order(crop):
    with raises(TypeError, "tuple"):
        sw.Loader({"x": np.ones((4, 5, 5))}, crop=crop)


def test_a_pipe_pairs_numbered_files_rightly_or_refuses(tmp_path):
    def pairs(**labels):
        readers = [fn.ReadNumpyDatasetFromDir(**each)() for each in ({"dir": tmp_path, "pattern": "x*"}, labels)]
        pipe = type("Pipe", (MediaPipe,), {"definegraph": lambda _: readers})(batch_size=12)
        pipe.build(), pipe.iter_init()
        return [tensor.as_nparray().tolist() for tensor in pipe.run()]

    for number in range(12):
        for name in (f"x{number}.npy", f"y{number}.npy", f"{number}_z.npy"):
            np.save(tmp_path / name, number)
    images, labels = pairs(dir=tmp_path, pattern="y*")
    assert images == labels
    for other in ({"dir": tmp_path, "pattern": "*_z.npy"}, {"file_list": [tmp_path / f"y{n}.npy" for n in range(12)]}):
        with raises(ValueError, "sorting by name pairs", "file_list"):
            pairs(**other)

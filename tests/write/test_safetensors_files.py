"""What is saved as safetensors, the format's own library reads."""

import errno
import json
from unittest import mock

import h5py
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
from helpers import assert_same, raises, values

import slabwise as sw
import slabwise.torch
from slabwise import _system
from slabwise._cli.main import main


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.safetensors"


def test_a_state_dict_of_every_dtype(path):
    model = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.BatchNorm1d(5))
    sw.save(path, "/", model.state_dict(), attrs={"step": "12"})
    model.load_state_dict(safetensors.torch.load_file(path))
    assert list(loaded := slabwise.torch.load(path)) == list(model.state_dict())
    assert loaded._metadata == model.state_dict()._metadata
    assert safetensors.safe_open(path, "pt").metadata().items() >= {"step": "12", "format": "pt"}.items()
    kinds = (
        "bool uint8 int8 int16 uint16 int32 int64 float16 bfloat16 float32 float64 complex64 float8_e4m3fn float8_e5m2"
    )
    state = {kind: torch.arange(15).reshape(3, 5).to(getattr(torch, kind)).T for kind in kinds.split()}
    sw.save(path, "/", state | {"none": torch.ones(0, 2), "a/b": torch.tensor(1.5)}, overwrite="all")
    got = safetensors.torch.load_file(path)
    for kind, tensor in state.items():
        assert got[kind].dtype == tensor.dtype and got[kind].tolist() == tensor.tolist()
    assert got["none"].shape == (0, 2) and got["a/b"] == 1.5 and "0.weight" not in got
    data = path.read_bytes()
    header = json.loads(data[8 : (start := 8 + int.from_bytes(data[:8], "little"))])
    assert all((start + header[kind]["data_offsets"][0]) % each.element_size() == 0 for kind, each in state.items())


def test_tensors_that_are_not_named_stay(path):
    safetensors.numpy.save_file({"a": values((9, 9)), "b": np.ones(2)}, path, {"by": "them"})
    with raises(ValueError, "/b exists"):
        sw.save(path, "b", [1])
    sw.save(path, "/", {"b": values((7,), ">f4"), "c": sw.dataset(path, "a").lazy[::-1]}, overwrite=True)
    got = safetensors.numpy.load_file(path)
    assert_same(got["a"], values((9, 9)))
    assert_same(got["b"], values((7,), ">f4").astype("f4"))
    assert_same(got["c"], values((9, 9))[::-1].copy())
    assert safetensors.safe_open(path, "np").metadata() == {"by": "them"}


def test_a_save_that_fails_leaves_the_old_file(path):
    sw.save(path, "x", [1])
    before = path.read_bytes()
    with mock.patch.object(_system, "fsync", side_effect=OSError(errno.ENOSPC, "full")), raises(OSError, "full"):
        sw.save(path, "x", [2], overwrite=True)
    for kind, fragment, value, options in [
        (TypeError, "dtype", {"y": "text"}, {}),
        (TypeError, "dtype", {"y": np.ones(2, "c16")}, {}),
        (TypeError, "only arrays", {"y": None}, {}),
        (TypeError, "are text", {"y": [1]}, {"attrs": {"step": 12}}),
        (ValueError, "format's own", {"__metadata__": [1]}, {}),
        (ValueError, "UTF-8", {"\udcff": [1]}, {}),
        (ValueError, "no chunks", {"y": [1]}, {"compression": "gzip"}),
        (ValueError, "needs a name", [1], {}),
    ]:
        with raises(kind, fragment):
            sw.save(path, "/", value, **options)
    with raises(ValueError, "slabwise.save"):
        sw.open(path, "a")
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_a_damaged_file_is_replaced_only_on_request(path):
    path.write_bytes(b"something else")
    with raises(FileExistsError, 'overwrite="all"'):
        sw.save(path, "x", [1], overwrite=True)
    sw.save(path, "/", {"x": [1]}, overwrite="all")
    assert sw.load(path, "x").tolist() == [1]


def test_an_hdf5_file_with_such_a_name_stays_hdf5(path):
    for user_block in (0, 512):
        with h5py.File(path, "w", userblock_size=user_block) as file:
            file["old"] = [1]
        sw.save(path, "/", {"x": [2]}, overwrite="all")
        with h5py.File(path) as file:
            assert list(file) == ["x"]


def test_the_command_converts_a_checkpoint(path):
    sw.save(source := path.with_suffix(".h5"), "model", {"w": torch.ones(2, dtype=torch.bfloat16)})
    assert main(["copy", str(source), "model", str(path), "/"]) == 0
    assert safetensors.torch.load_file(path)["w"].dtype == torch.bfloat16

"""Two writers on a file system that has no locks."""

import errno
import os
from unittest import mock

import pytest
from helpers import raises

import slabwise as sw
from slabwise import _system


@pytest.fixture
def saved(path, monkeypatch):
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)
    sw.save(path, "x", [0, 0])
    os.utime(path, (0, 0))
    return path


@pytest.mark.parametrize("grows", [False, True])
def test_a_commit_that_changed_only_values_is_not_overwritten_by_another(saved, grows):
    with mock.patch.object(_system, "lock", side_effect=OSError(errno.ENOSYS, "no locks")):
        late = sw.open(saved, "a")
        late["x"][0] = 1
        with sw.open(saved, "a") as early:
            early["x"][1] = 2
        with raises(OSError, "another writer"), late:
            late["x"][0] = 3
            if grows:
                late["y"] = range(10_000)
    assert sw.load(saved, "x").tolist() == [0, 2]


def test_touching_a_locked_file_does_not_stop_its_commit(saved):
    with sw.open(saved, "a") as file:
        file["x"][0] = 1
        os.utime(saved)
    assert sw.load(saved, "x").tolist() == [1, 0]

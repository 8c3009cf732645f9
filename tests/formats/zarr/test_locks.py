"""Saves to one store from several machines."""

import os
import stat
from unittest import mock

import numpy as np
import pytest
from helpers import assert_same, raises

import slabwise as sw
from slabwise._write.values.array import Values

fcntl = pytest.importorskip("fcntl")
ARRAY = np.arange(1, 4001).reshape(40, 100)


def save_around_another(path, reaches_others):
    """Half way through, a machine saves whose locks reach the others only for some kinds of file."""
    flock, others = fcntl.flock, ["other"]

    def partial_flock(descriptor, how):
        if reaches_others(os.fstat(descriptor).st_mode):
            flock(descriptor, how)

    def read(where):
        if where[0].start > 30 and others:
            with mock.patch.object(fcntl, "flock", partial_flock):
                sw.save(path, others.pop(), [1])
        return ARRAY[where]

    with sw.config(memory=4000):
        sw.save(path, "x", Values(ARRAY.shape, ARRAY.dtype, read), chunks=(1, 100))


def test_locks_on_folders_are_not_relied_on(tmp_path):
    save_around_another(path := tmp_path / "a.zarr", stat.S_ISREG)
    assert_same(sw.load(path, "x"), ARRAY)
    assert sorted(os.listdir(path)) == ["other", "x", "zarr.json"]


def test_a_save_whose_draft_was_cleared_away_fails(tmp_path):
    with raises(OSError, "a.zarr"):
        save_around_another(path := tmp_path / "a.zarr", lambda mode: False)
    assert list(sw.open(path)) == ["other"]

"""The fuzzer's harness notices what it is there to notice."""

import ctypes
import itertools
import os
import random
import threading

import h5py
import numpy as np
import pytest
from helpers import values, write
from trust.fuzzing import harness, hdf5_targets, reading

import slabwise as sw


def loop_in_python():
    while True:
        pass


@pytest.mark.parametrize(
    ("misdeed", "kind", "fragment"),
    [
        pytest.param(lambda: ctypes.string_at(1), "crash", "Segmentation fault", id="a wild pointer"),
        pytest.param(os.abort, "crash", "Aborted", id="an abort"),
        pytest.param(lambda: os._exit(0), "crash", "exit status 0", id="a silent exit"),
        pytest.param(loop_in_python, "hang", "loop_in_python", id="a loop in Python"),
        pytest.param(lambda: any(itertools.repeat(0)), "hang", "test_harness.py", id="a loop in C"),
        pytest.param(lambda: threading.Event().wait(), "hang", "in wait", id="a deadlock"),
        pytest.param(lambda: [][0], "exception", "IndexError", id="a foreign exception"),
        pytest.param(lambda: np.int8(127) + np.int8(1), "exception", "RuntimeWarning", id="a warning"),
        pytest.param(lambda: np.empty(2**31, "u1"), "exception", "MemoryError", id="too much memory"),
    ],
)
def test_a_fault_is_named_with_its_seed_and_the_run_goes_on(tmp_path, misdeed, kind, fragment):
    def attempt(rng):
        drawn = rng.random()
        if drawn == random.Random(12).random():
            misdeed()
        if drawn == random.Random(13).random():
            sw.open(tmp_path / "missing")

    outcomes, (fault,) = harness.run(attempt, range(10, 15), tmp_path, cpu_seconds=0.15)
    assert fault[:3] == (12, kind, "slabwise")
    assert fragment in fault.stack
    assert +outcomes == {"values": 3, "refused": 1}


def test_a_hang_in_libhdf5_is_told_from_ours(tmp_path):
    os.mkfifo(tmp_path / "pipe")  # libhdf5 waits for a writer
    _, (fault,) = harness.run(lambda _: h5py.File(tmp_path / "pipe"), range(1), tmp_path, cpu_seconds=0.15)
    assert fault[:3] == (0, "hang", "libhdf5")


def test_wrong_values_are_noticed(path):
    array = write(path, values((5,)))
    reading.read(random.Random(0), path, "data", expected=array)
    with pytest.raises(AssertionError, match="wrong values"):
        reading.read(random.Random(0), path, "data", expected=array + 1)


def test_repaired_checksums_get_past_the_reader(tmp_path):
    messages = []
    for name in ("fixed-array", "shuffle-fletcher32"):
        attempt = hdf5_targets.TARGETS[name](tmp_path)
        for seed in range(100):
            try:
                attempt(random.Random(seed))
            except sw.Error as error:
                messages.append(str(error))
    for text in ("has a wrong checksum", "Fletcher-32 checksum is wrong"):
        assert 0 < sum(text in message for message in messages) < 35

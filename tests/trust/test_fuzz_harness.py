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
from trust.fuzzing import harness, hdf5_samples, hdf5_targets, reading
from trust.fuzzing.hdf5_structures import Structures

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
        pytest.param(lambda: any(itertools.repeat(0)), "hang", "test_fuzz_harness.py", id="a loop in C"),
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
    assert fault[:2] == (12, kind)
    assert fragment in fault.stack
    assert +outcomes == {"values": 3, "refused": 1}


def test_wrong_values_are_noticed(path):
    array = write(path, values((5,)))
    reading.read(random.Random(0), path, "data", expected=array)
    with pytest.raises(AssertionError, match="wrong values"):
        reading.read(random.Random(0), path, "data", expected=array + 1)


def test_reading_goes_on_after_an_error_and_ends_in_a_cycle(path):
    with h5py.File(path, "w") as file:
        file.update({"a": h5py.SoftLink("/nowhere"), "again": file["/"], "data": values((5,))})
    with pytest.raises(sw.Error, match="nowhere"):
        reading.read_everything(random.Random(0), path, expected=values((5,)))
    with pytest.raises(AssertionError, match="wrong values"):
        reading.read_everything(random.Random(0), path, expected=values((5,)) + 1)


def test_every_sample_is_sound_and_its_checksums_are_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, versions = tmp_path / "sample.h5", set()
    for sample in hdf5_samples.ALL:
        sample(path)
        file = Structures(path)
        reading.read_everything(random.Random(0), path)
        file.reseal(data := bytearray(file.data), 0, len(data))
        assert data == file.data
        # In dense storage, a changed name would also miss its hash.
        for name in file.around(b"attribute 1", 0, 1) if not file.signed(b"BTHD") else ():
            data[name.start] = ord("A")
            file.reseal(data, name.start, name.stop)
            reading.read_everything(random.Random(0), reading.store(path, data))
        versions.add(file.data[file.base + 8])
    assert versions == {0, 1, 2, 3}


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

"""Another process writes the file with h5py, and holds no lock."""

import contextlib
import os
import subprocess
import sys
from unittest import mock

import h5py
import pytest
from helpers import raises, values

import slabwise as sw
from slabwise._cli.main import main
from slabwise._stores import journal

RIVAL = """
import sys, h5py
with h5py.File(sys.argv[1], "r+", libver="latest" if sys.argv[2] == "swmr" else None) as file:
    log = file["log"]
    if sys.argv[2] == "swmr":
        file.swmr_mode = True
    for size in (1000, 2000):
        log.resize((size,))
        log[size - 1000 :] = range(size - 1000, size)
        log.flush()
        print(flush=True)
        sys.stdin.readline()
"""


def prepare(path, libver="latest", **options):
    with h5py.File(path, "w", libver=libver, **options) as file:
        file.create_dataset("log", (0,), "i8", maxshape=(None,), chunks=(100,))


@contextlib.contextmanager
def rival(path, how="swmr", locking="FALSE"):
    """It writes before and after the block, and must lose nothing."""
    command, env = [sys.executable, "-c", RIVAL, path, how], {**os.environ, "HDF5_USE_FILE_LOCKING": locking}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as process:
        assert process.stdout.readline() == os.linesep.encode()
        try:
            yield
        finally:
            process.communicate()
    assert process.returncode == 0
    with h5py.File(path, locking=False) as file:
        assert list(file) == ["log"] and file["log"][...].tolist() == list(range(2000))


@pytest.mark.parametrize("user_block", [0, 8192])
@pytest.mark.parametrize(("how", "locking"), [("swmr", "TRUE"), ("swmr", "FALSE"), ("plain", "FALSE")])
def test_a_file_that_another_writer_has_marked_is_refused(path, monkeypatch, capfd, user_block, how, locking):
    prepare(path, userblock_size=user_block)
    sw.save(source := path.with_name("in.h5"), "x", [1])
    monkeypatch.setenv("HDF5_USE_FILE_LOCKING", locking)
    with rival(path, how, locking):
        before = path.read_bytes()
        for call in (lambda: sw.save(path, "x", [1]), lambda: sw.open(path, "a"), lambda: sw.open(path, "w")):
            with raises(OSError, "scan.h5", "another writer", "h5clear"):
                call()
        assert main(["copy", str(source), "x", str(path)]) == 1
        assert "another writer" in capfd.readouterr().err
        assert path.read_bytes() == before
    assert sorted(os.listdir(path.parent)) == ["in.h5", "scan.h5"]
    sw.save(path, "x", [1])


@pytest.mark.parametrize(("how", "libver"), [("swmr", "latest"), ("plain", "earliest")])
@pytest.mark.parametrize("mode", "aw")
@pytest.mark.parametrize("then", ["write", "commit", "undo"])
def test_a_writer_that_comes_later_keeps_the_file(path, how, libver, mode, then):
    prepare(path, libver)
    file = sw.open(path, mode)
    file["early"] = values((30_000,))
    with rival(path, how):
        before = path.read_bytes()
        with pytest.raises(ZeroDivisionError) if then == "undo" else raises(OSError, "another writer", "undone"), file:
            if then == "write":
                file["late"] = values((30_000,))
            if then == "undo":
                raise ZeroDivisionError
        assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_a_writer_that_comes_between_two_commits_is_noticed(path):
    prepare(path)
    with sw.open(path, "a") as file:
        file.attrs["note"] = 1
        file.commit()
        with rival(path), raises(OSError, "another writer"):
            file["late"] = 1


def test_a_writer_that_came_and_went_is_noticed(path):
    prepare(path)
    with raises(OSError, "another writer"), sw.open(path, "a") as file:
        file["early"] = values((30_000,))
        with rival(path):
            pass
    assert list(sw.load(path)) == ["log"]


def test_a_writer_that_comes_while_the_journal_is_written_is_noticed(path):
    prepare(path)
    real = journal.write
    with contextlib.ExitStack() as stack:

        def write(*arguments):
            real(*arguments)
            stack.enter_context(rival(path))

        with mock.patch.object(journal, "write", write), raises(OSError, "another writer"):
            sw.save(path, "x", 1)
    assert os.listdir(path.parent) == [path.name]

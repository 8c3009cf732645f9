"""The command as a process of its own, on a damaged file and under signals."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
from hanging import write_hanging
from helpers import not_on_windows, write

import slabwise as sw

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture(autouse=True)
def in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fail(*arguments):
    done = subprocess.run([sys.executable, "-m", "slabwise", *arguments], timeout=60, **PIPES)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    return done


@pytest.mark.parametrize(
    ("arguments", "subject"),
    [
        ("explain virtual :", "/virtual"),
        ("slice text : -o out.csv", "/text"),
        ("slice text : -o out.h5", "/text"),
        ("copy text out.h5", "/text"),
    ],
)
def test_damage_is_one_line_and_leaves_nothing(path, arguments, subject):
    name, *rest = arguments.split()
    assert fail(name, write_hanging(path), *rest).stderr.startswith(f"slabwise: {path}: {subject} is damaged")
    assert os.listdir() == [path.name]


def test_a_listing_goes_past_the_damage(path):
    done = subprocess.run([sys.executable, "-m", "slabwise", "ls", write_hanging(path)], timeout=60, **PIPES)
    assert "/text" in done.stdout and "/virtual is damaged" in done.stdout + done.stderr


def test_a_file_that_was_added_to_is_as_before(path):
    sw.save("out.h5", "kept", [1, 2])
    before = Path("out.h5").read_bytes()
    with h5py.File(write_hanging(path), "a") as file:
        file["both/first"], file["both/second"] = file["entry/fine"], h5py.SoftLink("/text")
    fail("copy", path, "both", "out.h5")
    assert Path("out.h5").read_bytes() == before and sorted(os.listdir()) == ["out.h5", path.name]


@not_on_windows("cannot send these to another process")
@pytest.mark.parametrize(
    ("number", "status", "error"),
    [(signal.SIGINT, 130, "slabwise: interrupted\n"), (signal.SIGTERM, -signal.SIGTERM, "")],
)
def test_a_signal_leaves_no_output(path, number, status, error):
    write(path, [1, 2])
    code = """if True:
        import sys, time
        from slabwise import _export
        from slabwise._cli.main import main
        # One long sleep would miss a signal that came just before it.
        _export.WRITERS[".csv"] = lambda *_: (print("writing", flush=True), [time.sleep(0.05) for _ in range(1000)])
        sys.exit(main())
    """
    with subprocess.Popen([sys.executable, "-c", code, "slice", path, ":", "-o", "out.csv"], **PIPES) as process:
        process.stdout.readline()
        process.send_signal(number)
        told = process.communicate(timeout=20)[1]
    assert (process.returncode, told, os.listdir()) == (status, error, [path.name])

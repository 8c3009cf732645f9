"""A writer that is never closed commits, unless a failure cut its work short."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
import time

import h5py
import pytest
from helpers import not_on_windows, run_python

import slabwise as sw

START = """
import atexit, multiprocessing, os, sys, threading, slabwise as sw

def job(then="pass"):
    file = sw.open(sys.argv[1], "w")
    file["new"] = ["text"]
    exec(then, globals(), {"file": file})

def on_thread(then):
    (thread := threading.Thread(target=job, args=(then,))).start()
    thread.join()

def in_worker(then):
    (process := multiprocessing.get_context("fork").Process(target=job, args=(then,))).start()
    process.join()
    sys.exit(process.exitcode)

def break_commits():
    def commit(_):
        raise OSError(28, "No space left on device")
    sys.modules["slabwise._write.transaction.file"].Transaction.commit = commit
"""
KEEP = "global kept; kept = file"
# Each has the code, the exit status, and what is said if the changes are undone.
ENDINGS = {
    "left open": (f"job({KEEP!r})", 0, None),
    "exit": ("job('sys.exit(0)')", 0, None),
    "an earlier error that a runner caught": (
        f"job({KEEP!r})\nimport code; code.InteractiveInterpreter().runsource('1 / 0')",
        0,
        None,
    ),
    "saved after the failure": ("import slabwise._write.hdf5.writer; atexit.register(job); 1 / 0", 1, None),
    "left by the last exit handler": (f"atexit.register(job, {KEEP!r})", 0, None),
    "another thread fails": (f"job({KEEP!r}); threading.Thread(target=lambda: 1 / 0).start()", 0, None),
    "an exception": ("job('1 / 0')", 1, "an exception ended the program"),
    "ctrl-c": ("job('raise KeyboardInterrupt')", None, "an exception ended the program"),
    "its thread fails": ("on_thread('1 / 0')", 0, "an exception ended the thread"),
    "a daemon that waits": (
        "done = threading.Event()\n"
        "threading.Thread(target=job, args=('done.set(); threading.Event().wait()',), daemon=True).start()\n"
        "done.wait()",
        0,
        None,
    ),
    "inside a block": (f"job({KEEP + '; file.__enter__()'!r})", 0, "block was cut short"),
    "the commit fails at exit": (f"job({KEEP!r}); break_commits()", 120, "No space left"),
    "the commit fails on dropping": ("job('break_commits()')", 120, "No space left"),
}
FORKS = {
    "a child ends": ("job('os.fork() or sys.exit(); os.wait(); assert \"old\" in sw.load(sys.argv[1])')", 0, None),
    "a worker leaves it open": (f"in_worker({KEEP!r})", 0, None),
    "a worker's thread goes on": (
        "in_worker('threading.Timer(0.05, lambda f: f.write(\"new\", 1, overwrite=True), [file]).start()')",
        0,
        None,
    ),
    "a worker fails": ("in_worker('1 / 0')", 1, "its worker process failed"),
    "a worker's commit fails": (f"in_worker({KEEP + '; break_commits()'!r})", 1, "No space left"),
}


def run(path, code, *flags, typed=""):
    sw.save(path, "old", 0)
    command = [sys.executable, *flags, "-c", START + textwrap.dedent(code), path]
    return subprocess.run(command, input=typed, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    "name", [*ENDINGS, *(pytest.param(name, marks=not_on_windows("cannot fork")) for name in FORKS)]
)
def test_the_end_of_a_program_commits_unless_it_failed(path, name):
    code, status, said = (ENDINGS | FORKS)[name]
    done = run(path, code)
    assert done.returncode == status or (status is None and done.returncode), done.stderr
    assert list(sw.load(path)) == ["old" if said else "new"], done.stderr
    assert (said or "") in done.stderr and done.stderr.count("slabwise: ") == bool(said)
    assert os.listdir(path.parent) == [path.name]


def test_an_error_at_the_prompt_undoes_nothing(path):
    run(path, f"job({KEEP!r})", "-i", typed="1 / 0\n")
    assert list(sw.load(path)) == ["new"]


def test_a_file_is_committed_when_the_last_of_its_datasets_is_dropped(path):
    dataset = sw.open(path, "w").create("x", (2,), "i4")
    dataset[0] = 7
    assert not path.exists()
    del dataset
    assert sw.load(path, "x").tolist() == [7, 0]


def test_a_file_that_is_opened_and_dropped_is_emptied_unless_an_exception_drops_it(path):
    sw.save(path, "old", 0)
    with pytest.raises(ZeroDivisionError):
        sw.open(path, "w").write("new", 1 / 0)
    assert sw.load(path) == {"old": 0}
    sw.open(path, "w")
    assert sw.load(path) == {}


def in_a_cycle(path):
    cycle = [sw.open(path, "w")]
    cycle[0]["x"] = ["text"]
    cycle.append(cycle)


@pytest.fixture
def no_collections():
    gc.disable()
    yield
    gc.enable()


def test_a_file_in_a_cycle_is_committed_by_any_thread(path, no_collections):
    in_a_cycle(path)
    (thread := threading.Thread(target=gc.collect)).start()
    thread.join()
    assert sw.load(path, "x").tolist() == ["text"]


def test_a_collection_inside_libhdf5_commits_only_afterwards(tmp_path, path, no_collections):
    in_a_cycle(path)
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["a"] = 1
        assert other.visit(lambda _: (gc.collect(), path.exists()))[1] is False
    for _ in range(6000):
        if not path.exists():
            time.sleep(0.01)
    assert sw.load(path, "x").tolist() == ["text"]


def test_garbage_of_h5pys_does_not_stop_the_thread_that_libhdf5_waits_for(path):
    code = """
        import gc, sys, threading, time, h5py, numpy as np, slabwise as sw
        from slabwise._stores import durable

        spaces, write_all = [h5py.h5s.create_simple((1,)) for _ in range(9)], durable.write_all

        def amid_garbage(*arguments):
            if threading.current_thread() is not threading.main_thread():
                time.sleep(0.05)
                cycle = [spaces.pop()]
                cycle.append(cycle)
                del cycle
                [[] for _ in range(10_000)]
            write_all(*arguments)

        durable.write_all = amid_garbage
        sw.save(sys.argv[1], "/", {name: np.ones(2**17) for name in "abc"})
        print(gc.isenabled(), len(spaces) < 9)
    """
    assert run_python(code, path, timeout=60) == "True True"

"""A file on which libhdf5 never returns, and the command with faults put into it."""

import contextlib
import re
import signal
import subprocess
import sys
import textwrap

import h5py
import numpy as np
from helpers import overwrite

_PRELUDE = """
import ctypes, resource, sys, time
from slabwise._cli import guard, main
from slabwise._formats.hdf5.global_heap import CheckedFileObject

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
guard._PATIENCE_S, guard._WRITING_PATIENCE_S, guard._LOOK_EVERY_S = 0.2, 0.6, 0.02

def crash(*_):
    ctypes.string_at(0)

def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

def before(owner, name, action):
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **options: (action(*arguments), original(*arguments, **options))[1])
"""
# Without the library's check of heaps, the damage reaches libhdf5.
HANG = "CheckedFileObject._check = lambda *_: None"
CRASH = "CheckedFileObject._check = crash"


def write_hanging(path):
    """`text`, `virtual` and the attribute of `entry/labelled` use heaps whose first object has no size."""
    with h5py.File(path, "w") as file:
        file["entry/fine"] = np.arange(50_000)
        file["entry/labelled"] = [4, 5]
        file["entry/labelled"].attrs.update(units="K", number=7)
        file["text"] = ["alpha", "beta"] * 200
        layout = h5py.VirtualLayout((2,), "i8")
        layout[:] = h5py.VirtualSource(".", "entry/labelled", (2,))
        file.create_virtual_dataset("virtual", layout)
    for heap in re.finditer(b"GCOL", path.read_bytes()):
        overwrite(path, heap.start() + 16, bytes(16))
    return path


def command(fault, *arguments):
    """`slabwise` with little patience, after the statements in `fault`."""
    code = f"{_PRELUDE}\n{textwrap.dedent(fault)}\nsys.exit(main.program())"
    return [sys.executable, "-c", code, *map(str, arguments)]


@contextlib.contextmanager
def viewing(fault, path):
    """The viewer's address, and a list that gets the lines of its standard error at the end."""
    call, errors = command(fault, "view", path, "--port", "0", "--no-browser"), []
    with subprocess.Popen(call, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip(), errors
            server.send_signal(signal.SIGINT)
            errors += server.communicate(timeout=30)[1].splitlines()
            assert server.returncode == 0
        finally:
            server.kill()

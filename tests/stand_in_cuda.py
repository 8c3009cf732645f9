"""Builds and loads stand_in_cuda.cpp, for the tests and the benchmarks."""

import contextlib
import ctypes
import os
import subprocess
from collections import Counter
from importlib.resources import files
from pathlib import Path


def build(folder):
    library, source = Path(folder) / "libcuda.so.1", Path(__file__).with_suffix(".cpp")
    flags = ["-std=c++17", "-O1", "-fno-strict-aliasing", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    flags += [f"-I{files('slabwise._devices')}", *os.environ.get("STAND_IN_FLAGS", "").split()]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", library], check=True)
    return library


def load(library):
    """Afterwards, libcuda.so.1 means this one."""
    return ctypes.CDLL(library, ctypes.RTLD_GLOBAL)


@contextlib.contextmanager
def counting():
    """The driver's calls inside by their names, and the "bytes in" and "bytes out" of all copies."""
    take_counts, counts = load("libcuda.so.1").take_counts, Counter()
    take_counts.restype = ctypes.c_char_p
    take_counts()
    yield counts
    for line in take_counts().decode().splitlines():
        name, count = line.split("=")
        counts[name] = int(count)

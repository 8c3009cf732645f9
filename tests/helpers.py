"""Files, comparisons and child processes that many tests share."""

import contextlib
import ctypes
import gc
import io
import os
import subprocess
import sys
import textwrap
import tracemalloc
from unittest import mock

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import slabwise as sw
from slabwise import _native, _system
from slabwise._base import progress
from slabwise._formats.hdf5 import describe

WINDOWS = sys.platform == "win32"
try:
    import pyopencl
except ModuleNotFoundError:  # a machine with a GPU need not have it
    pyopencl = None
DEVICES = ["host", "pinned", "disk", *["opencl:0"] * bool(pyopencl), "cuda:0"]
needs_opencl = pytest.mark.skipif(not pyopencl, reason="needs pyopencl")
FILTERS = {
    "none": {},
    "gzip": {"compression": "gzip"},
    "shuffle": {"shuffle": True},
    "shuffle+gzip": {"compression": "gzip", "shuffle": True},
    "fletcher32": {"fletcher32": True},
    "shuffle+gzip+fletcher32": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf"},
    "lz4": dict(hdf5plugin.LZ4()),
    "lz4 blocks": dict(hdf5plugin.LZ4(nbytes=100)),
    "shuffle+lz4": {**hdf5plugin.LZ4(nbytes=64), "shuffle": True},
    "zstd": dict(hdf5plugin.Zstd()),
    "blosc": dict(hdf5plugin.Blosc()),
    "blosc zstd": dict(hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE)),
    "bitshuffle": dict(hdf5plugin.Bitshuffle(16, cname="none")),
    "bitshuffle-lz4": dict(hdf5plugin.Bitshuffle()),
    "bitshuffle-lz4 blocks": dict(hdf5plugin.Bitshuffle(8)),
    "bitshuffle-zstd": dict(hdf5plugin.Bitshuffle(24, cname="zstd")),
    "bitshuffle-lz4+fletcher32": {**hdf5plugin.Bitshuffle(16), "fletcher32": True},
}


libhdf5 = ctypes.CDLL("hdf5" if WINDOWS else h5py.h5p.__file__)  # the one that h5py has loaded
CALLS = _system if WINDOWS else os  # the lowest level at which system calls can be watched
ZSTD_ENGINE = "h5netcdf" if WINDOWS else "netcdf4"  # netCDF4's wheel for Windows has no Zstandard
needs_szip = pytest.mark.skipif("szip" not in h5py.filters.encode, reason="this h5py cannot write szip")


def not_on_windows(reason):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows {reason}")


def linux_only(reason):
    return pytest.mark.skipif(sys.platform != "linux", reason=f"only Linux {reason}")


def symlink(link, target):
    """Windows lets only some users make one, and Wine only pretends to."""
    with contextlib.suppress(OSError):
        link.symlink_to(target)
    if not link.is_symlink():
        pytest.skip("no symbolic link can be made here")


def values(shape, dtype="i4", seed=0):
    """Compressible, and nearly all different."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.names:
        array = np.zeros(shape, dtype)
        for number, name in enumerate(dtype.names):
            array[name] = values(array[name].shape, dtype[name].base, seed + number)
        return array
    if dtype.kind == "V":
        return rng.integers(0, 4, (*shape, dtype.itemsize), "u1").view(dtype)[..., 0]
    numbers = np.asarray(np.arange(np.prod(shape, dtype=int)).reshape(shape) % 9973 + rng.integers(1, 4, shape))
    return np.asarray(numbers % 3 == 0) if dtype.kind == "b" else numbers.astype(dtype)


def write(path, data, *, libver=None, **options):
    with h5py.File(path, "w", libver=libver) as file:
        file.create_dataset("data", data=data, **options)
    return data


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, np.ndarray | np.generic):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(got, expected)


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def chunk_info(path, number=0):
    with h5py.File(path) as file:
        return file["data"].id.get_chunk_info(number)


@contextlib.contextmanager
def raises(builtin, *fragments):
    """One short sw.Error that is also the built-in, and has every fragment."""
    with pytest.raises(sw.Error) as caught:
        yield caught
    message = str(caught.value)
    assert isinstance(caught.value, builtin), repr(caught.value)
    assert all(str(fragment) in message for fragment in fragments), message
    assert "\n" not in message and "HDF5-DIAG" not in message


def through_h5py():
    """Datasets opened inside have their chunks decoded by h5py."""
    pipeline, reason = describe._pipeline, "the test says so"

    class Foreign(describe.StoredFilter):
        def for_core(self):
            return reason

    return mock.patch.object(
        describe, "_pipeline", lambda message: (tuple(Foreign(*each) for each in pipeline(message)[0]), reason)
    )


@contextlib.contextmanager
def work():
    """The bytes that the core read, decoded and hinted to the system inside."""
    before, done = _native.work_done(), {}
    yield done
    done.update(zip(("read", "decoded", "hinted"), np.subtract(_native.work_done(), before).tolist(), strict=True))


@contextlib.contextmanager
def system_reads():
    """The calls that this thread made inside to read files, and their bytes, by the kernel's count."""

    def counts():
        with open("/proc/thread-self/io") as file:
            fields = dict(line.split(": ") for line in file)
        return int(fields["syscr"]), int(fields["rchar"])

    if WINDOWS or not os.path.exists("/proc/thread-self/io"):  # Wine would count its own calls too
        pytest.skip("the kernel does not count reads")
    before, done = counts(), {}
    yield done
    done.update(zip(("calls", "bytes"), np.subtract(counts(), before).tolist(), strict=True))


def run_program(command, *, timeout=300, **options):
    """The finished process. If it fails, so does the test, with what the program complained of."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout, **options)
    assert done.returncode == 0, done.stderr
    return done


def run_python(code, *arguments, env=None, timeout=120):
    """What a fresh interpreter prints. It must end well and silently."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(code), *map(str, arguments)]
    done = run_program(command, timeout=timeout, env={**os.environ, **(env or {})})
    assert done.stderr == "", done.stderr
    return done.stdout.strip()


def basic_keys(shape):
    return npst.basic_indices(shape, allow_newaxis=True)


@st.composite
def any_keys(draw, shape):
    """Every kind of part that NumPy takes, in any mix. Some keys are ones that NumPy refuses."""
    count = draw(st.integers(0, 5))
    parts, axis = [], 0
    while axis < len(shape):
        size = shape[axis]
        kind = draw(st.sampled_from(["slice", "all", "int", "list", "list", "grid", "mask", "new", "flag", "dots"]))
        index = st.integers(-size, size - 1) if size else st.just(0)
        if kind == "mask":
            covered = shape[axis : axis + draw(st.integers(1, 3))]
            parts.append(np.random.default_rng(count).random(covered) < draw(st.sampled_from([0.1, 0.5, 1])))
            axis += len(covered)
        elif kind in ("new", "flag"):
            parts.append(None if kind == "new" else draw(st.sampled_from([True, True, np.False_])))
        elif kind == "dots":
            if not any(part is Ellipsis for part in parts):
                parts.append(Ellipsis)
                axis += draw(st.integers(0, len(shape) - axis))
        else:
            grids = st.sampled_from([(2, 1), (1, count), (3, 1, 1), (2, count), (1,)])
            choices = {
                "slice": st.slices(size),
                "all": st.just(slice(None)),
                "int": index | index.map(np.int64),
                "list": st.lists(index, min_size=count, max_size=count),
                "grid": npst.arrays("i2", grids, elements=index, fill=st.nothing()),
            }
            parts.append(draw(choices[kind]))
            axis += 1
    return parts[0] if len(parts) == 1 and draw(st.booleans()) else tuple(parts)


def assert_indexes_like_numpy(dataset, array, key):
    try:
        expected = array[key]
    except (IndexError, DeprecationWarning):  # NumPy before 2.3 only warns of a bad index if the result is empty
        with raises(IndexError):
            dataset[key]
    else:
        assert_same(dataset[key], expected)


def device_named(name):
    if ":" in name and sys.platform != "linux":
        pytest.skip("the stand-ins for a GPU run on Linux")
    if name.startswith("opencl"):
        pytest.importorskip("pyopencl")
    return sw.device(name)


@contextlib.contextmanager
def moved(device):
    """The bytes that went to and from the host inside."""
    before, counts = device.stats(), {}
    yield counts
    after = device.stats()
    counts.update(out=after.bytes_to_host - before.bytes_to_host, into=after.bytes_from_host - before.bytes_from_host)


@contextlib.contextmanager
def progress_bars():
    """Gives the bars that are drawn inside, at once and as if on a terminal, and their text."""
    bars, terminal, draw = [], io.StringIO(), progress._drawn
    terminal.isatty = lambda: True

    def drawn(**options):
        bars.append(draw(**options))
        return bars[-1]

    with contextlib.redirect_stderr(terminal), mock.patch.multiple(progress, _QUIET_S=-1, _drawn=drawn):
        yield bars, terminal


def in_use(device):
    gc.collect()
    return device.stats().in_use


def peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

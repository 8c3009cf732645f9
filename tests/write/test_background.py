"""Saves that go on after their caller has returned."""

import concurrent.futures
import gc
import subprocess
import sys
import textwrap
import threading
import tracemalloc
from contextlib import contextmanager
from unittest import mock

import dask.array as da
import numpy as np
import pytest
import torch
import xarray
from helpers import assert_same, raises, values

import slabwise as sw
import slabwise.torch
from slabwise._api import saving
from slabwise._base import machine

ARRAY = values((300, 400))


@contextmanager
def held_back():
    """No save in the background starts before the end."""

    def later(*arguments, **options):
        assert threading.current_thread() is threading.main_thread() or gate.wait(60)
        store(*arguments, **options)

    gate, store = threading.Event(), saving.store
    with mock.patch.object(saving, "store", later):
        try:
            yield
        finally:
            gate.set()


@pytest.mark.parametrize("name", ["a.h5", "a.zarr"])
def test_what_is_stored_is_the_state_at_the_call(tmp_path, name):
    weights, array, limits = torch.ones(300, 400), ARRAY.copy(), np.array([1.0, 2.0])
    state = {"model": {"w": weights, "t": weights.T, "half": weights.bfloat16()}, "array": array, "steps": [1, None]}
    with held_back():
        future = sw.save(tmp_path / name, "last", state, attrs={"limits": limits}, background=True)
        for each in (weights, state["model"]["half"], array, limits):
            each *= 0
        state["steps"].append(3)
        assert not future.done()
    assert isinstance(future, concurrent.futures.Future) and future.result() is None
    got = slabwise.torch.load(tmp_path / name, "last")
    assert all(each.eq(1).all() for each in got["model"].values()) and got["model"]["t"].shape == (400, 300)
    assert_same(got["array"], ARRAY)
    assert got["steps"] == [1, None] and list(sw.open(tmp_path / name)["last"].attrs["limits"]) == [1, 2]


def test_values_are_copied_from_any_device(path, device):
    array = sw.asarray(ARRAY, device=device, copy=True)
    with held_back():
        future = sw.save(path, "x", array, background=True)
        array[...] = 0
    future.result()
    assert_same(sw.load(path, "x"), ARRAY)


def test_values_are_copied_from_files_dask_and_xarray(path, tmp_path):
    sw.save(source := tmp_path / "source.h5", "x", array := ARRAY.copy(), chunks=(50, 50))
    labelled = xarray.DataArray(array, {"y": np.arange(300)}, ("y", "z"))
    with held_back():
        with sw.open(source) as file:
            value = {"a": file["x"], "b": file["x"].lazy[...] + 0, "c": da.from_array(array, 100), "d": labelled}
            future = sw.save(path, "/", value, dtype="f8", background=True)
        source.unlink()
        array[...] = 0
    future.result()
    assert [np.array_equal(sw.load(path, name), ARRAY) for name in "abcd"] == [True] * 4


@pytest.mark.parametrize(
    ("name", "inside"), [("a.npy", "/"), ("a.npz", "x"), ("a.safetensors", "x"), ("a.zarr/x", "/")]
)
def test_saves_to_one_file_keep_their_order(tmp_path, name, inside):
    with held_back():
        futures = [
            sw.save(tmp_path / name, inside, np.full(10 ** (6 - step), step), overwrite=True, background=True)
            for step in range(5)
        ]
        assert futures[2].cancel()
    assert not concurrent.futures.wait(futures, 60).not_done
    assert sw.dataset(tmp_path / name)[...].tolist() == [4] * 100


def test_other_writes_wait_for_their_turn(path):
    sw.save(path, "x", ARRAY, background=True)
    sw.save(path, "x", [1], overwrite=True)
    sw.save(path, "x", [2], overwrite=True, background=True).add_done_callback(lambda _: sw.save(path, "y", [1]))
    with sw.open(path, "a") as file:
        assert file["x"][...].tolist() == [2] and "y" in file


@pytest.mark.parametrize("background", [False, True])
def test_a_failure_that_nobody_asked_about_is_raised_by_the_next_save(path, background):
    sw.save(path, "x", [1])
    with raises(ValueError, "exists"):
        sw.save(path, "x", [2], background=True).result()
    concurrent.futures.wait([sw.save(path, "x", [3], background=True)])
    sw.save(path.with_name("other.h5"), "x", [1])
    with raises(OSError, "earlier save", "/x exists", "repeat it"):
        sw.save(path, "y", [4], background=background)
    sw.save(path, "z", [5])
    assert list(sw.load(path)) == ["x", "z"]


def test_bad_arguments_are_refused_at_once(path):
    for kind, options in [
        (TypeError, {"value": {"a": object()}}),
        (ValueError, {"value": [1], "compression": "zip"}),
        (ValueError, {"value": [1], "overwrite": "yes"}),
        (ValueError, {"value": np.array([300]), "dtype": "u1"}),
        (ValueError, {"value": [1], "virtual": True}),
    ]:
        with raises(kind):
            sw.save(path, "x", background=True, **options)
    assert not path.exists()


def test_a_copy_that_does_not_fit_is_refused_before_it_starts(path):
    with raises(MemoryError, "8", "TB", "background=True"):
        sw.save(path, "x", np.broadcast_to(1.0, 10**12), background=True)
    with mock.patch.object(machine, "available_bytes", lambda: ARRAY.nbytes * 3 // 2):
        with raises(MemoryError, "is free"):
            sw.save(path, "/", {"a": ARRAY, "b": ARRAY}, background=True)
        assert not path.exists()
        first = sw.save(path, "a", ARRAY, background=True)
        second = sw.save(path, "b", ARRAY, background=True)
        assert first.done()  # there was no room for both copies
    second.result()


@pytest.mark.parametrize("name", ["x", "taken"])
def test_a_future_does_not_keep_the_copy(path, name):
    sw.save(path, "taken", [1])
    array = np.ones(2**22)
    tracemalloc.start()
    try:
        future = sw.save(path, name, array, background=True)
        future.exception()
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < array.nbytes / 4
    finally:
        tracemalloc.stop()


ENDINGS = {
    "at once": ("save('x')", 0),
    "by an exception": ("save('x'); 1 / 0", 1),
    "from a daemon thread": ("t = threading.Thread(target=save, args='x', daemon=True); t.start(); t.join()", 0),
    "from an exit handler": ("atexit.register(save, 'x')", 0),
    "after a failure": ("save('x'); save('x')", 120),
    "after a failure that was seen": ("save('x'); save('x').exception()", 0),
    "in a worker that fails": (
        "p = multiprocessing.get_context('fork').Process(target=lambda: [*map(save, 'xx')]); "
        "p.start(); p.join(); sys.exit(p.exitcode)",
        1,
    ),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_program_waits_for_its_saves(path, ending):
    last, status = ENDINGS[ending]
    if "fork" in last and sys.platform == "win32":
        pytest.skip("Windows cannot fork")
    code = """
        import atexit, multiprocessing, sys, threading, numpy as np, slabwise as sw
        def save(name):
            return sw.save(sys.argv[1], name, np.ones(10**6), compression="zstd", background=True)
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code) + "\n" + last, path], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == status, done.stderr
    assert ("failed in the background" in done.stderr) == ending.endswith(("failure", "fails"))
    assert sw.load(path, "x").sum() == 10**6

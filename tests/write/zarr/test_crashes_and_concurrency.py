"""Writers that are killed, and writers and readers side by side."""

import itertools
import json
import os
import random
import shutil
import signal
import time
import traceback
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from helpers import not_on_windows, raises

import slabwise as sw
from slabwise import _system

pytestmark = [not_on_windows("cannot fork"), pytest.mark.filterwarnings("ignore::UserWarning")]
CALLS = ("pwrite", "replace", "unlink")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.zarr"


def day(number):
    field = np.full((1, 3, 4), number + 1.0)
    return xarray.Dataset(
        {"a": (("time", "y", "x"), field), "b": (("y", "time"), -field[:, :, 0].T)}, {"time": [number]}
    )


def forked(work, *arguments):
    if child := os.fork():
        return child
    try:
        work(*arguments)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def die_at(step):
    """Before that one of the calls which change the disk."""
    steps = itertools.count()

    def watched(call):
        def counted(*arguments, **options):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return call(*arguments, **options)

        return counted

    for name in CALLS:
        setattr(_system, name, watched(getattr(_system, name)))


def days_in(found):
    """Their number, if all variables have the same days in full."""
    numbers = np.arange(len(found["time"]))
    np.testing.assert_array_equal(found["time"], numbers)
    np.testing.assert_array_equal(found["a"], np.broadcast_to(numbers[:, None, None] + 1, (len(numbers), 3, 4)))
    np.testing.assert_array_equal(found["b"], np.broadcast_to(-numbers - 1, (3, len(numbers))))
    return len(numbers)


def by_zarr(path, **options):
    return {name: array[...] for name, array in zarr.open_group(path, mode="r", **options).arrays()}


@pytest.mark.parametrize(("version", "is_summarised"), [(3, True), (2, True), (3, False)])
def test_an_append_that_is_killed_at_any_step_is_whole_or_absent(path, version, is_summarised):
    def append(step):
        die_at(step)
        sw.open(path, "a").append("/", day(1), dim="time")

    day(0).to_zarr(
        start := path.with_name("start"),
        zarr_format=version,
        consolidated=is_summarised,
        encoding={"b": {"chunks": (3, 4)}},
    )
    counts = []
    for step in itertools.count():
        shutil.copytree(start, path)
        status = status_of(forked(append, step))
        counts.append(count := days_in(sw.load(path)))
        assert not sw.open(path).attrs
        if is_summarised:
            assert days_in(by_zarr(path)) <= count
        sw.open(path, "a").append("/", day(count), dim="time")
        assert days_in(by_zarr(path, use_consolidated=False)) == count + 1
        shutil.rmtree(path)
        if status != -signal.SIGKILL:
            break
    assert status == 0 and counts == sorted(counts) and counts.count(1) > 5 < counts.count(2)


def test_two_hundred_kills_lose_nothing_that_was_committed(path):
    def write(telling):
        with sw.open(path, "a") as file:
            for number in itertools.count(len(file["days/time"])):
                file["x"][1:] = file["sharded"][:, 1:] = number
                file.append("days", day(number), dim="time")
                os.write(telling, b"%d\n" % number)

    with sw.open(path, "a") as file:
        file.append("days", day(0), dim="time")
        file.create("x", (8, 64), "i4", chunks=(4, 64), compression="zstd")
        file.create("sharded", (8, 64), "i4", chunks=(4, 32), shards=(8, 64))
    committed, moments = 0, random.Random(0)
    for _ in range(200):
        hearing, telling = os.pipe()
        child = forked(write, telling)
        time.sleep(moments.uniform(0, 0.04))
        os.kill(child, signal.SIGKILL)
        assert status_of(child) == -signal.SIGKILL
        os.close(telling)
        with open(hearing) as told:
            committed = max([committed, *map(int, told)])
        found = sw.load(path)
        assert days_in(found["days"]) > committed
        for chunk in (found["x"][1:4], found["x"][4:], found["sharded"][:, 1:]):
            assert chunk.min() == chunk.max() >= committed
        assert not found["x"][0].any() and not found["sharded"][:, 0].any()


@pytest.mark.parametrize("shards", [None, (16, 8)])
def test_eight_processes_that_share_chunks_lose_nothing(path, shards):
    def write(number):
        with sw.open(path, "a") as file:
            for row in range(16):
                file["x"][row, number] = 100 * number + row + 1
                file.append("log", [100 * number + row]) if row % 4 == 0 else None
            file["x"].attrs[f"done_{number}"] = True

    sw.open(path, "a").create("x", (16, 8), "i4", chunks=(8, 8), shards=shards, compression="zstd")
    assert list(map(status_of, [forked(write, number) for number in range(8)])) == [0] * 8
    group = zarr.open_group(path, mode="r", use_consolidated=True)
    np.testing.assert_array_equal(group["x"][...], 100 * np.arange(8) + np.arange(1, 17)[:, None])
    assert sorted(group["log"][...]) == [100 * number + row for number in range(8) for row in range(0, 16, 4)]
    assert len(group["x"].attrs) == 8


def test_eight_processes_may_open_a_new_store(path):
    children = [forked(lambda number: sw.open(path, "a").attrs.update({f"n{number}": 1}), each) for each in range(8)]
    assert list(map(status_of, children)) == [0] * 8 and len(sw.open(path).attrs) == 8


def test_a_reader_beside_the_writer_sees_all_of_a_day_or_none(path):
    def append():
        for number in range(1, 30):
            sw.open(path, "a").append("/", day(number), dim="time")
            time.sleep(0.01)

    sw.open(path, "a").append("/", day(0), dim="time")
    child, counts = forked(append), []
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        try:
            counts.append(days_in(sw.load(path)))
        except sw.Error as error:  # a read that takes long is not repeated
            assert "changed" in str(error)
    assert not ended[1] and counts == sorted(counts) and days_in(sw.load(path)) == 30


def test_an_announced_append_of_version_1(path):
    """Its writer was killed between the documents of the two arrays."""
    for name, document in json.loads(Path(__file__).with_name("append_1.json").read_text()).items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(json.dumps(document).encode() if isinstance(document, dict) else bytes(document))
    assert {name: each.tolist() for name, each in sw.load(path).items()} == {"a": [1, 2], "time": [10, 20]}
    root = (path / "zarr.json").read_text()
    for old, new, fragment in [
        ('"version": 1', '"version": 2', "Upgrade"),
        ("[[1], [2]]", "[[1], [-2]]", "slabwise_append"),
    ]:
        (path / "zarr.json").write_text(root.replace(old, new))
        for mode in "ra":
            with raises(OSError, fragment):
                sw.open(path, mode)
    (path / "zarr.json").write_text(root)
    sw.save(path, "other", [1])
    assert by_zarr(path)["time"].tolist() == [10, 20] and not zarr.open_group(path).attrs

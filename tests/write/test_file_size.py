"""A log that is committed line by line takes about the space that h5py's does when it is flushed."""

import os
import time

import h5py
import numpy as np
import pytest

import slabwise as sw

COUNT = int(os.environ.get("COMMITS", "150"))
NUMBERS = np.random.default_rng(0).random((2, COUNT))
LOGS = {
    "gzip": ({"a": NUMBERS[0], "b": NUMBERS[1]}, {"compression": "gzip"}),
    "text": ({"a": np.array([f"line {number}" for number in range(COUNT)], h5py.string_dtype())}, {}),
}


def start_with_h5py(path, logs, options, **file_options):
    file = h5py.File(path, "w", **file_options)
    for name, log in logs.items():
        file.create_dataset(name, (0,), log.dtype, maxshape=(None,), chunks=(4096,), **options)
    return file


def flushed_bytes(path, logs, options):
    with start_with_h5py(path, logs, options) as file:
        for number in range(COUNT):
            for name, log in logs.items():
                file[name].resize((number + 1,))
                file[name][number] = log[number]
            file.flush()
    return path.stat().st_size


def assert_compact(path, logs, options):
    np.testing.assert_equal(sw.load(path), logs)
    assert path.stat().st_size <= 2 * flushed_bytes(path.with_name("peer.h5"), logs, options)


@pytest.mark.parametrize("kind", LOGS)
@pytest.mark.parametrize("origin", ["ours", "h5py", "stored free space"])
def test_a_commit_after_each_append(path, kind, origin):
    logs, options = LOGS[kind]
    if origin != "ours":
        start_with_h5py(path, logs, options, fs_strategy="fsm", fs_persist=origin != "h5py").close()
    with sw.open(path, "a") as file:
        for number in range(COUNT):
            for name, log in logs.items():
                file.append(name, log[number], **options)
            file.commit()
    assert_compact(path, logs, options)


def test_opening_the_file_for_each_line(path):
    logs, options = LOGS["text"]
    for line in logs["a"]:
        with sw.open(path, "a") as file:
            file.append("a", line)
    assert_compact(path, logs, options)


def test_a_text_attribute_that_changes_with_each_commit(path):
    with sw.open(path, "w") as file:
        for number in range(COUNT):
            file.attrs["status"] = f"step {number}"
            file.commit()
    assert path.stat().st_size < 12_288 + 64 * COUNT


def test_what_another_program_changes_between_commits_is_kept(path):
    with h5py.File(path, "w") as file:
        file.update(a=[1], b=[2])
    with sw.open(path, "a") as file:
        for number in (2, 3):
            file["a"][0] = number
            file.commit()
        time.sleep(0.02)  # a tick of the file's clock
        with h5py.File(path, "r+", locking=False) as other:
            other.move("b", "c")
        file["b"] = [4]
    np.testing.assert_equal(sw.load(path), {"a": [3], "b": [4], "c": [2]})


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("shapes", [[(0, 4), (6, 4)], [(6, 0), (6, 4)], [(2, 4), (0, 4), (9, 4)], [(0, 0)]])
def test_emptying_a_dataset_of_one_chunk_harms_no_other(path, libver, compression, shapes):
    with h5py.File(path, "w", libver=libver) as file:
        file.create_dataset("one", data=np.ones((6, 4)), chunks=(6, 4), compression=compression)
        file["after"] = np.arange(24.0)
    for number, shape in enumerate(shapes):
        with sw.open(path, "a") as file:
            file["one"].resize(shape)
            file.write(f"kept{number}", np.full(3 if compression else 24, 5.0))
    assert not sw.load(path, "one").any()
    with sw.open(path, "a") as file:
        del file["one"]
        file.write("last", np.full(24, -1.0))
    assert all((kept == 5).all() for name, kept in sw.load(path).items() if name.startswith("kept"))

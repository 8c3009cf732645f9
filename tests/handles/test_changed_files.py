"""A changed file never gives stale values."""

import os
from unittest import mock

import h5py
import numpy as np
import pytest
from helpers import assert_same, not_on_windows, raises, run_python, values, write

import slabwise as sw
from slabwise._arrays.chunked import ChunkedArray

STORAGE = [{}, {"chunks": (4, 64, 64), "compression": "gzip"}, {"chunks": (4, 64, 64), "scaleoffset": 0}]


@pytest.mark.parametrize("how", ["edited", "rewritten", "replaced"])
@pytest.mark.parametrize("options", STORAGE)
def test_an_open_dataset_follows_its_file(path, options, how):
    array = write(path, values((4, 64, 64)), **options)
    dataset, stamp = sw.dataset(path), path.stat()
    view = dataset.lazy[1]
    for _ in range(5):
        for read in (lambda: dataset[1], lambda: dataset[1], view.read, lambda: sw.dataset(path)[1]):
            assert_same(read(), array[1])
        array = array[::-1] + 1
        if how == "edited":
            with h5py.File(path, "r+") as file:
                file["data"][...] = array
        else:
            write(path.with_name("new") if how == "replaced" else path, array, **options)
            if how == "replaced":
                path.with_name("new").replace(path)
        os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))


def test_names_and_attributes_follow_too(path):
    write(path, [1])
    file = sw.open(path)
    assert list(file) == ["data"]
    with h5py.File(path, "r+") as writer:
        writer.create_group("more").attrs["n"] = 2
    assert (list(file), file["more"].attrs["n"]) == (["data", "more"], 2)


def test_another_shape_is_refused_until_opened_again(path):
    write(path, [1, 2])
    file = sw.open(path)
    dataset = file["data"]
    write(path, [1, 2, 3])
    with raises(OSError, "scan.h5", "/data", "(2,)", "(3,)", "Open it again"):
        dataset[-1]
    assert file["data"][-1] == 3


@not_on_windows("has each file closed after a read")
def test_a_deleted_file_stays_readable(path):
    array = write(path, values((5,)))
    dataset = sw.dataset(path)
    path.unlink()
    assert_same(dataset[...], array)


@pytest.mark.parametrize("options", STORAGE)
def test_a_file_cut_while_open_raises(path, options):
    write(path, values((4, 64, 64)), **options)
    dataset = sw.dataset(path)
    dataset[3], dataset[3]
    os.truncate(path, 3000)
    with raises(OSError, "scan.h5", "cut short"):
        dataset[3]


@not_on_windows("reads through no map")
def test_a_file_that_shrinks_under_a_memory_map_raises(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((4000, 1024), "i4"))
    code = """
        import faulthandler, os, sys, numpy, slabwise as sw
        from slabwise._base.operation import Operation
        faulthandler.enable()
        view = sw.dataset(sys.argv[1]).lazy[:, 0]
        array, out = view._tracker.current(), numpy.empty(4000, "i4")
        os.truncate(sys.argv[1], 100_000)
        try:
            array.read(view._selection, out, Operation())  # past the checks that would notice first
        except sw.Error as error:
            print(error)
    """
    assert "cut short while open" in run_python(code, tmp_path / "a.npy")


def test_a_file_that_changes_during_every_attempt_raises(path):
    write(path, values((5,)))
    dataset = sw.dataset(path)
    with (
        mock.patch.object(ChunkedArray, "read", lambda *_: write(path, values((5,)))),
        mock.patch.object(ChunkedArray, "read_small", return_value=None),
        raises(OSError, "changed while"),
    ):
        dataset[...]


def test_blocks_never_mix_two_versions(path):
    write(path, values((10, 10)))
    blocks = sw.dataset(path).lazy[...].blocks(max_bytes=40)
    next(blocks)
    write(path, values((10, 10)) + 1)
    with raises(OSError, "changed while"):
        list(blocks)


def test_a_file_that_a_writer_holds_is_refused(path):
    with h5py.File(path, "w") as file:
        file["data"] = [1]
        file.flush()
        with raises(OSError, "scan.h5", "open for writing"):
            sw.open(path)

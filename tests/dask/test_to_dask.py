"""Dataset.to_dask and View.to_dask."""

import os
import pickle
import tracemalloc
from contextlib import contextmanager
from unittest import mock

import dask.array
import h5py
import numpy as np
import pytest
from distributed import Client, LocalCluster
from helpers import assert_same, basic_keys, raises, run_python, system_reads, values, work, write
from hypothesis import given, settings
from hypothesis import strategies as st

import slabwise as sw
from slabwise._base import config
from slabwise._handles import handle, pinned
from slabwise._handles.tracker import ArrayTracker
from slabwise._stores.source import LocalPath

SHAPE, CHUNKS, CHUNK_BYTES = (23, 30, 17), (4, 7, 5), 4 * 7 * 5 * 4


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("dask") / "scan.h5"
    array = write(path, values(SHAPE), chunks=CHUNKS, compression="gzip")
    return sw.dataset(path), array


@pytest.fixture(autouse=True)
def no_cache():
    with sw.config(cache=0):
        yield


@contextmanager
def threads_of_reads():
    counts, read = [], pinned.read

    def counting(*arguments):
        counts.append(config.current().threads)
        return read(*arguments)

    with mock.patch.object(pinned, "read", counting):
        yield counts


@settings(max_examples=100)
@given(basic_keys(SHAPE), st.sampled_from([1, 2, 3, 7, 1000]))
def test_tasks_of_any_view_share_no_stored_chunk(stored, key, chunks_each):
    dataset, array = stored
    lazy = dataset.lazy[key].to_dask(f"{chunks_each * CHUNK_BYTES}B")
    assert (lazy.shape, lazy.dtype) == (np.shape(array[key]), array.dtype)
    np.testing.assert_array_equal(lazy.compute(scheduler="sync"), array[key])
    owners = np.asarray(
        np.ravel_multi_index([at // side for at, side in zip(np.indices(SHAPE), CHUNKS, strict=True)], SHAPE)[key]
    )
    touched = [len(np.unique(owners[where])) for where in dask.array.core.slices_from_chunks(lazy.chunks)]
    assert sum(touched) == len(np.unique(owners))
    assert max(touched) <= chunks_each or not owners.size


def test_auto_fills_the_size_that_dask_is_set_to(stored):
    dataset, _ = stored
    assert dataset.to_dask().chunks == ((23,), (30,), (17,))
    with dask.config.set({"array.chunk-size": 41 * CHUNK_BYTES}):
        assert dataset.to_dask().chunks == ((8, 8, 7), (30,), (17,))
        assert dataset.lazy[3:].to_dask().chunks == ((5, 8, 7), (30,), (17,))
        assert dataset.lazy[::-1].to_dask().chunks == ((7, 8, 8), (30,), (17,))


@pytest.mark.parametrize(
    ("order", "expected"), [("C", ((1,) * 6, (5, 5), (20,))), ("F", ((6,), (10,), (2,) * 10))], ids=["C", "Fortran"]
)
def test_an_array_without_chunks_is_cut_into_runs(tmp_path, order, expected):
    array = np.asarray(values((6, 10, 20)), order=order)
    np.save(tmp_path / "a.npy", array)
    lazy = sw.dataset(tmp_path / "a.npy").to_dask("500B")
    assert lazy.chunks == expected
    assert_same(lazy.compute(), array)


@pytest.mark.parametrize(
    "chunks", [10, -1, (5, -1, None), [9, 9, 9], {1: 11}, ((20, 3), (30,), (0, 1, 16)), np.array([8, 30, 9])], ids=str
)
def test_explicit_chunks_mean_what_they_do_in_dask(stored, chunks):
    dataset, array = stored
    lazy = dataset.to_dask(chunks)
    assert lazy.chunks == dask.array.from_array(array, chunks).chunks
    assert_same(lazy.compute(), array)


def test_auto_mixes_with_explicit_axes(stored):
    size = f"{8 * CHUNK_BYTES}B"
    assert stored[0].to_dask((4, size, -1)).chunks == ((4, 4, 4, 4, 4, 3), (14, 14, 2), (17,))
    assert stored[0].lazy[0, 0].to_dask((10, 7)).chunks == ((10, 7),)


@pytest.mark.parametrize(
    "chunks",
    [
        0,
        -2,
        1.5,
        None,
        "huge",
        "0B",
        (1, 2),
        {3: 1},
        {"x": 1},
        ((1, 2), 3, 4),
        ("1kB", "2kB", 1),
        ((25, -2), 3, 4),
        print,
    ],
    ids=str,
)
def test_bad_chunks_are_refused(stored, chunks):
    with raises(ValueError, "/data", "chunks=", SHAPE):
        stored[0].to_dask(chunks)


@pytest.mark.parametrize(
    "array",
    [
        np.array(7.5),
        np.empty((0, 4), "f4"),
        values((9, 4), ">i2"),
        values((9,), [("a", "i2"), ("b", "f8")]),
        np.array([b"a", b"bc", b""], h5py.string_dtype()),
    ],
    ids=["scalar", "empty", "big-endian", "compound", "strings"],
)
def test_other_shapes_and_types(path, array):
    write(path, array)
    for chunks in ("auto", 2):
        lazy = sw.dataset(path).to_dask(chunks)
        assert (lazy.shape, lazy.dtype) == (array.shape, array.dtype)
        np.testing.assert_array_equal(lazy.compute(), array)


def test_a_slice_of_the_dask_array_reads_only_its_chunks(stored):
    dataset, array = stored
    with work() as done:
        lazy = dataset.lazy[:, ::-1].to_dask()
    assert done["decoded"] == 0 and lazy.npartitions == 1
    with work() as done:
        assert_same(lazy[5, :2, 6:9].compute(), array[:, ::-1][5, :2, 6:9])
    assert done["decoded"] == CHUNK_BYTES


@settings(max_examples=40)
@given(basic_keys(SHAPE))
def test_slices_of_the_dask_array_match_numpy(stored, key):
    dataset, array = stored
    np.testing.assert_array_equal(dataset.to_dask((9, 16, 17))[key].compute(scheduler="sync"), array[key])


def test_lists_pick_from_the_dask_array(stored):
    dataset, array = stored
    assert_same(dataset.to_dask(9)[2, :, [7, 3, 3]].compute(), array[2][:, [7, 3, 3]])
    picked = dataset.to_dask().map_blocks(
        dask.array.chunk.getitem, (slice(None), [7, 3, 3]), chunks=(23, 3, 17), dtype="i4"
    )
    assert_same(picked.compute(), array[:, [7, 3, 3]])


def test_the_graph_of_a_petabyte_is_small(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", (10**5,) * 3, "u1", chunks=(100, 100, 100), fillvalue=3)
    dataset = sw.dataset(path)
    tracemalloc.start()
    lazy = dataset.to_dask()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert lazy.npartitions > 10**6 and len(pickle.dumps(lazy)) < 20_000 and peak < 10**7


def test_the_graph_outlives_its_file_object_and_its_process(path, tmp_path):
    array = write(path, values((40, 50)), chunks=(10, 50))
    with sw.open(path) as file:
        lazy = file["data"].lazy[5:].to_dask(10)
    assert_same(lazy.compute(), array[5:])
    (tmp_path / "graph").write_bytes(pickle.dumps(lazy))
    code = """
        import pickle, sys, slabwise as sw
        print(pickle.load(open(sys.argv[1], "rb")).sum().compute(), sw.dataset(sys.argv[2]).lazy[5:].to_dask(10).name)
    """
    assert run_python(code, tmp_path / "graph", path) == f"{array[5:].sum()} {lazy.name}"


def test_the_token_follows_the_file_the_array_the_selection_and_the_chunks(path):
    with h5py.File(path, "w") as file:
        file["a"] = file["b"] = np.arange(12)

    def name(array="a", key=slice(6), chunks=3):
        return sw.dataset(path, array).lazy[key].to_dask(chunks).name

    names = [name(), name("b"), name(key=slice(6, 12)), name(key=slice(5, None, -1)), name(chunks=2)]
    assert name() == names[0]
    before = os.stat(path)
    with h5py.File(path, "r+") as file:
        file["a"][0] = 99
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len({*names, name()}) == 6


@pytest.mark.parametrize("was_read", [False, True])
@pytest.mark.parametrize("replaced", [False, True])
def test_tasks_refuse_another_version(path, was_read, replaced):
    write(path, np.arange(12), chunks=(3,))
    lazy = sw.dataset(path).to_dask(3)
    if was_read:
        lazy.compute()
    target = path.with_suffix(".new") if replaced else path
    write(target, -np.arange(12), chunks=(3,))
    target.replace(path)
    with raises(OSError, path, "changed since it was opened"):
        lazy.compute()
    assert_same(sw.dataset(path).to_dask(3).compute(), -np.arange(12))


def test_a_change_during_a_task_raises(path):
    write(path, np.arange(12))
    lazy, read, changes = sw.dataset(path).to_dask(), pinned.read, [-np.arange(12)]

    def disturbed(*arguments):
        if changes:
            write(path, changes.pop())
        return read(*arguments)

    with mock.patch.object(pinned, "read", disturbed), raises(OSError, path, "changed"):
        lazy.compute()


def test_the_file_behind_an_external_link_is_pinned_too(path, tmp_path):
    write(tmp_path / "other.h5", np.arange(5))
    with h5py.File(path, "w") as file:
        file["data"] = h5py.ExternalLink("other.h5", "data")
    lazy = sw.dataset(path, "data").to_dask()
    assert_same(lazy.compute(), np.arange(5))
    write(tmp_path / "other.h5", -np.arange(5))
    assert sw.dataset(path, "data").to_dask().name != lazy.name
    with raises(OSError, "other.h5", "changed since it was opened"):
        lazy.compute()


def test_a_virtual_dataset_is_cut_as_its_source_is_and_never_reuses_a_name(path, tmp_path):
    array = write(tmp_path / "source.h5", values((12, 5)), chunks=(4, 5))
    layout = h5py.VirtualLayout(array.shape, array.dtype)
    layout[:] = h5py.VirtualSource("source.h5", "data", array.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("data", layout)
    before = sw.dataset(path).to_dask("100B")
    assert before.chunks == ((4, 4, 4), (5,))
    assert_same(before.compute(), array)
    write(tmp_path / "source.h5", array + 1, chunks=(4, 5))
    after = sw.dataset(path).to_dask("100B")
    assert after.name != before.name
    assert_same(after.compute(), array + 1)


def test_a_process_opens_the_file_once_for_all_tasks(path):
    array = write(path, values((40, 5)), chunks=(1, 5))
    lazy = sw.dataset(path).to_dask(5)
    with mock.patch.object(handle, "open_root", wraps=handle.open_root) as opening:
        for _ in range(2):
            assert_same(pickle.loads(pickle.dumps(lazy)).compute(scheduler="sync"), array)
    assert opening.call_count == 1


def test_small_tasks_share_their_searches_of_the_chunk_index(path):
    array = write(path, values((100, 5)), chunks=(1, 5), compression="gzip")
    lazy = sw.dataset(path).to_dask((1, 5))
    lazy[0].compute(scheduler="sync")  # Dask reads files of its own at first
    with system_reads() as done:
        assert_same(lazy.compute(scheduler="sync"), array)
    assert done["bytes"] < 2 * path.stat().st_size


class Address(LocalPath):
    """A source that carries more than its text, as a URL does its credentials."""


def test_sources_with_equal_text_and_other_credentials_share_no_handle(path):
    write(path, np.arange(4))
    seen = []
    for secret in ("one", "two"):
        source = Address(str(path))
        source.secret = secret
        lazy = pickle.loads(pickle.dumps(sw.Dataset(ArrayTracker.open(handle.Handle(source), "/data", None)).to_dask()))
        with mock.patch.object(handle, "open_root", wraps=handle.open_root) as opening:
            lazy.compute()
        seen += [call.args[0].secret for call in opening.call_args_list]
    assert seen == ["one", "two"]


@pytest.mark.parametrize(("scheduler", "threads"), [("threads", 1), ("sync", 3)])
def test_a_task_takes_one_thread_where_others_run_beside_it(stored, scheduler, threads):
    with sw.config(threads=3), threads_of_reads() as counts:
        stored[0].to_dask(12).sum().compute(scheduler=scheduler)
    assert set(counts) == {threads}


def test_a_task_in_a_forked_pool_takes_one_thread(stored):
    def threads_as_data(array, selection, operation):
        return np.full(selection.shape, config.current().threads)

    with sw.config(threads=3), mock.patch.object(pinned, "read", threads_as_data):
        with dask.config.set({"multiprocessing.context": "fork"}), mock.patch.dict(os.environ):
            assert stored[0].to_dask(12).max().compute(scheduler="processes", num_workers=2) == 1
        assert stored[0].to_dask(12).max().compute(scheduler="sync") == 3


def test_a_synchronous_run_inside_a_pool_takes_one_thread(stored):
    def inner():
        with sw.config(threads=3):
            return stored[0].to_dask().compute(scheduler="sync")

    with threads_of_reads() as counts:
        dask.delayed(inner)().compute(scheduler="threads")
    assert counts == [1]


def test_a_closed_or_writable_file_is_refused(path):
    with sw.open(path, "w") as file:
        file["data"] = np.arange(3)
        with raises(ValueError, path, "open for writing"):
            file["data"].to_dask()
    with sw.open(path) as file:
        dataset = file["data"]
    with raises(ValueError, "closed"):
        dataset.to_dask()


def test_dask_is_optional(path):
    write(path, np.arange(3))
    code = """
        import sys
        sys.modules["dask"] = sys.modules["xarray"] = None
        import slabwise as sw
        try:
            sw.dataset(sys.argv[1]).to_dask()
        except sw.Error as error:
            print(error)
    """
    assert "slabwise[dask]" in run_python(code, path)


def test_two_workers_reduce_more_than_their_memory(path):
    import xarray

    limit_bytes, frames, frame = 500 * 10**6, 260, values((1024, 1024), "f4") % 50
    write(path, frame[None], chunks=(1, 1024, 1024), maxshape=(None, 1024, 1024), compression="gzip")
    with h5py.File(path, "r+") as file:
        data = file["data"]
        data.resize(frames, axis=0)
        mask, packed = data.id.read_direct_chunk((0, 0, 0))
        for number in range(1, frames):
            data.id.write_direct_chunk((number, 0, 0), packed, mask)
        data[217] = frame + 1
    dataset = sw.dataset(path)
    assert dataset.nbytes > 2 * limit_bytes

    def threads_of_a_task(lazy):
        """Defined here, so that it travels by value."""
        from slabwise._base import config
        from slabwise._handles import pinned

        def threads_as_data(array, selection, operation):
            return np.full(selection.shape, config.current().threads)

        with sw.config(threads=3), mock.patch.object(pinned, "read", threads_as_data):
            return lazy[0, 0, 0].compute(scheduler="sync")

    with (
        LocalCluster(
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address="127.0.0.1:0",
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            memory_limit=limit_bytes,
            local_directory=str(path.parent),
        ) as cluster,
        Client(cluster) as client,
    ):
        workers = client.run(os.getpid)
        lazy = dataset.to_dask("20MB")
        assert lazy.sum(dtype="f8").compute() == frame.sum(dtype="f8") * frames + frame.size
        with xarray.open_dataset(path, engine="slabwise", chunks={"phony_dim_0": 4}) as opened:
            assert opened["data"].max(skipna=False).compute() == frame.max() + 1
        assert client.submit(threads_of_a_task, lazy).result() == 1
        assert len(workers) == 2 and client.run(os.getpid) == workers  # none was killed for its memory

"""Reads of many objects, when something goes wrong beside them."""

import gc
import io
import threading
import time
import tracemalloc
import weakref
from unittest import mock

import numpy as np
import pytest
import zarr
from helpers import assert_same, overwrite, raises, run_python, values, write

import slabwise as sw
from slabwise._base.operation import Cancelled, cancellation
from slabwise._stores.objects import OneObject


def test_a_fault_that_stops_a_batch_leaves_no_part_unread(tmp_path):
    for number, row in enumerate(array := values((6, 300))):
        np.savez_compressed(tmp_path / f"{number}.npz", a=row)
    joined = sw.concat([sw.dataset(tmp_path / f"{number}.npz") for number in range(6)])
    joined[...], joined[...]
    run, fetch, calls = joined._tracker.current().run, OneObject.fetch, iter(range(99))

    def failing_once(*arguments):
        if next(calls) == 1:
            raise FileNotFoundError("moved aside")
        return fetch(*arguments)

    with mock.patch.object(OneObject, "fetch", failing_once), mock.patch.object(run, "changed", return_value=[1]):
        assert_same(joined.lazy[...].read(out=np.full(array.size, -7, array.dtype)), array.ravel())


@pytest.mark.parametrize("peek", [100, 500_000])
def test_a_members_checksum_holds_in_whatever_order_its_parts_arrive(tmp_path, server, peek):
    np.savez(tmp_path / "x.npz", data=np.arange(2**20, dtype="f8"))
    overwrite(tmp_path / "x.npz", 5_000_000, b"\xff")
    data = sw.dataset(server.url("x.npz"), "data")
    data[peek]
    server.fault = lambda request: time.sleep(0.3) if request.start < 2**20 else None
    for key in (..., ..., np.s_[624_000:626_000]):
        with raises(OSError, "CRC-32"):
            data[key]


def until_given_up(job):
    """Cancels it once a request goes unanswered."""
    cancelled = threading.Event()
    token = cancellation.set(cancelled)
    threading.Timer(0.3, cancelled.set).start()
    try:
        with pytest.raises(Cancelled):
            job()
    finally:
        cancellation.reset(token)


def test_an_abandoned_request_for_a_shard_holds_up_no_later_read(tmp_path, server):
    zarr.create_array(tmp_path / "a.zarr", data=values((64, 64)), chunks=(8, 8), shards=(32, 32))
    data, answer, held = sw.dataset(server.url("a.zarr")), threading.Event(), []
    server.fault = lambda request: None if held else [held.append(None), held.append(answer.wait(30)), None][2]
    until_given_up(lambda: data[0, 1])
    assert data[0, 1] == values((64, 64))[0, 1] and held == [None]
    answer.set()


def test_opening_the_parts_of_a_join_can_be_given_up(tmp_path, server):
    np.savez(tmp_path / "x.npz", a=np.arange(2**17))
    joined, answer, ended = sw.concat([sw.dataset(server.url("x.npz"))] * 2), threading.Event(), []
    server.fault = lambda request: ended.append(answer.wait(30))
    until_given_up(lambda: joined[...])
    assert not ended
    answer.set()


def test_a_batch_fetches_a_chunk_once_for_all_its_samples(path, url, server, empty_cache):
    array = write(
        path, np.random.default_rng(0).integers(0, 2**15, (4, 256, 256)), chunks=(1, 256, 256), compression="lzf"
    )
    loader = sw.Loader({"x": sw.windows(sw.dataset(url), (1, 32, 32))}, batch_size=256, shuffle=False, prefetch=0)
    with server.watching() as requests:
        (batch,) = loader
    assert_same(batch["x"][9, 0], array[0, 32:64, 32:64])
    assert len(requests) <= 4


def test_daemon_threads_may_fail_while_the_program_ends(tmp_path, server):
    zarr.create_array(tmp_path / "a.zarr", data=values((64, 8)), chunks=(1, 8), shards=(2, 8))
    server.fail(403, when=lambda request: "/c/" in request.target)
    code = """
        import contextlib, sys, threading, slabwise as sw
        data, failed = sw.dataset(sys.argv[1]), threading.Semaphore(0)
        def forever():
            while True:
                with contextlib.suppress(sw.Error):
                    data[...]
                failed.release()
        for _ in range(6):
            threading.Thread(target=forever, daemon=True).start()
        print(all(failed.acquire() for _ in range(3)))
    """
    assert {run_python(code, server.url("a.zarr"), timeout=60) for _ in range(5)} == {"True"}


def test_a_file_object_that_holds_its_dataset_is_freed(path):
    class Owner(io.BytesIO):
        pass

    write(path, values(5))
    file = Owner(path.read_bytes())
    file.data = sw.dataset(file)
    file.data[...]
    gone = weakref.ref(file)
    del file
    gc.collect()
    assert gone() is None


def test_the_shards_of_a_mapping_are_not_kept(tmp_path):
    class Copying(dict):
        def __getitem__(self, name):
            return bytes(bytearray(super().__getitem__(name)))

    zarr.create_array(tmp_path, data=values((16, 2**16)), chunks=(1, 2**10), shards=(1, 2**16), compressors=None)
    files = filter(lambda each: each.is_file(), tmp_path.rglob("*"))
    data = sw.dataset(Copying({each.relative_to(tmp_path).as_posix(): each.read_bytes() for each in files}))
    tracemalloc.start()
    try:
        assert_same(data[:, 0], values((16, 2**16))[:, 0])
        assert tracemalloc.get_traced_memory()[0] < data.nbytes / 4
    finally:
        tracemalloc.stop()

import threading
from unittest import mock

import numpy as np
from helpers import assert_same, raises, values, write

import slabwise as sw
from slabwise import _native


def samples(folder, server, count, shape=(20, 30), suffix="npy"):
    array = values((count, *shape))
    for number, sample in enumerate(array):
        path = folder / f"{number}.{suffix}"
        write(path, sample) if suffix == "h5" else (np.save if suffix == "npy" else np.savez)(path, sample)
    return sw.files([server.url(f"{number}.{suffix}") for number in range(count)]), array


def test_a_batch_of_small_files_is_one_request_each_all_at_once(tmp_path, server):
    files, array = samples(tmp_path, server, 48)
    with sw.Loader({"x": files}, batch_size=24, seed=0, prefetch=0, threads=1) as loader:
        batches = iter(loader)
        next(batches)
        together = threading.Barrier(24, timeout=30)
        server.fault = lambda request: [together.wait(), None][1]
        with server.watching() as requests:
            batch = next(batches)
    assert_same(batch["x"], array[batch.indices])
    assert len(requests) == 24 and not together.broken


def test_crops_of_files_and_rows_match_those_of_local_ones(tmp_path, server, path, url):
    for suffix in ("npy", "npz", "h5"):
        files, array = samples(tmp_path, server, 10, (300, 200), suffix)
        write(path, array, chunks=(2, 50, 200), compression="gzip")
        local = {"x": sw.files([tmp_path / f"{n}.{suffix}" for n in range(10)]), "y": sw.dataset(path)}
        loaders = [
            sw.Loader(each, batch_size=4, seed=3, crop=(9, 7)) for each in ({"x": files, "y": sw.dataset(url)}, local)
        ]
        assert loaders[0].state_dict() == loaders[1].state_dict()
        for far, near in zip(*loaders, strict=True):
            assert_same(far["x"], near["x"])
            assert_same(far["y"], near["x"])


def test_a_batch_of_rows_or_windows_is_one_plan(tmp_path, server, path, url):
    array = write(path, values((40, 300)), chunks=(4, 300), compression="gzip")
    np.save(tmp_path / "tokens.npy", array.ravel())
    for source in (sw.dataset(url), sw.windows(sw.dataset(server.url("tokens.npy")), 300)):
        with mock.patch.object(_native, "Plan", side_effect=_native.Plan) as plans:
            (batch,) = sw.Loader({"x": source}, batch_size=40)
        assert_same(batch["x"], array[batch.indices])
        assert plans.call_count == 1


def test_joined_urls_are_opened_and_read_side_by_side(tmp_path, server):
    files, array = samples(tmp_path, server, 8, (200, 300), "h5")
    joined = sw.concat([sw.stack(files), sw.stack([sw.dataset(tmp_path / "0.h5")])])
    with server.watching() as requests:
        assert_same(joined[2:4, 150:], array[2:4, 150:])
    assert {request.target for request in requests} == {"/2.h5", "/3.h5"}
    for batch in sw.Loader({"x": sw.windows(joined, 2, 1)}, crop=(3, 3), crop_at="center"):
        assert_same(batch["x"][:, 1], np.roll(array, -1, 0)[batch.indices, 98:101, 148:151])
    together, seen = threading.Barrier(7, timeout=30), {"/0.h5"}

    def first_of_each(request):
        if request.target not in seen:
            seen.add(request.target), together.wait()

    server.fault = first_of_each
    assert sw.stack(files).shape == array.shape and len(seen) == 8 and not together.broken
    write(tmp_path / "6.h5", array[0] + 1)
    with raises(OSError, "6.h5", "replaced"):
        joined[6]


def test_a_missing_sample_is_named(tmp_path, server):
    files, _ = samples(tmp_path, server, 8)
    (tmp_path / "5.npy").unlink()
    with raises(FileNotFoundError, server.url("5.npy"), "404"):
        list(sw.Loader({"x": files}, batch_size=2))


def test_a_plain_server_cannot_list(server):
    with raises(OSError, "Cannot list", server.address, "a list of URLs"):
        sw.files(server.url("train"))


def test_the_rows_of_joined_urls_need_no_plan_each(tmp_path, server):
    files, array = samples(tmp_path, server, 8, (300, 200), "h5")
    loader = sw.Loader({"x": sw.concat(files)}, batch_size=600, seed=0)
    with mock.patch.object(_native, "Plan", side_effect=_native.Plan) as plans:
        for batch in loader:
            assert_same(batch["x"], array.reshape(-1, 200)[batch.indices])
    assert plans.call_count == 0

import threading

import numpy as np
from helpers import assert_same, raises, values, write

import slabwise as sw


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


def test_a_missing_sample_is_named(tmp_path, server):
    files, _ = samples(tmp_path, server, 8)
    (tmp_path / "5.npy").unlink()
    with raises(FileNotFoundError, server.url("5.npy"), "404"):
        list(sw.Loader({"x": files}, batch_size=2))


def test_a_plain_server_cannot_list(server):
    with raises(OSError, "Cannot list", server.address, "a list of URLs"):
        sw.files(server.url("train"))

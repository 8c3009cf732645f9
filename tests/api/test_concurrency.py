import multiprocessing
import operator
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from helpers import FILTERS, assert_same, linux_only, not_on_windows, run_python, values, write

import slabwise as sw


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """Reading `[:, 0]` would decode a terabyte: every chunk's address is that of the first."""
    path, count = tmp_path_factory.mktemp("endless") / "scan.h5", 2**15
    with h5py.File(path, "w") as file:
        stored = file.create_dataset("data", (count, 2**25), "u1", chunks=(1, 2**25), compression="gzip")
        stored[0] = 0
        for row in range(1, count):
            stored.id.write_direct_chunk((row, 0), b"x")
        first, layout = stored.id.get_chunk_info(0), h5py.VirtualLayout(stored.shape, "u1")
        layout[:] = h5py.VirtualSource(stored)
        file.create_virtual_dataset("virtual", layout)
    data = bytearray(path.read_bytes())
    for leaf in re.finditer(b"TREE\x01\0", data):
        entries = np.frombuffer(data, "<u8", data[leaf.start() + 6] * 5, leaf.start() + 24).reshape(-1, 5)
        entries[:, 0], entries[:, 4] = first.size, first.byte_offset
    path.write_bytes(data)
    return f"""
        import os, signal, sys, threading, time, slabwise as sw
        dataset = sw.dataset({str(path)!r}, "data")
        def endless():
            dataset[:, 0]
    """


@pytest.mark.parametrize("filters", ["none", "shuffle+gzip", "bitshuffle-lz4", "blosc", "h5py", "npz"])
def test_many_threads_share_a_dataset(path, filters):
    array = values((32, 200, 200))
    if filters == "npz":
        with path.open("wb") as file:
            np.savez_compressed(file, array)
    else:
        write(path, array, chunks=(8, 100, 100), **FILTERS.get(filters, {"scaleoffset": 0}))
    dataset = sw.dataset(path)

    def check(seed):
        key = (slice(None),) * (seed % 3) + (seed % 32,)
        assert_same(dataset[key], array[key])

    with sw.config(cache="3MB"), ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(150)))


def test_files_datasets_and_views_pickle(path):
    array = write(path, values((6, 5)), chunks=(2, 2), compression="gzip")
    file = sw.open(path)
    view = file["data"].lazy[::-2, None]
    assert_same(pickle.loads(pickle.dumps(file))["data"][...], array)
    assert len(pickle.dumps(view)) < 1500
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.apply(operator.getitem, (file["data"], 3)), array[3])
        assert_same(pool.apply(np.asarray, (view,)), array[::-2, None])


@not_on_windows("cannot fork")
def test_fork_while_other_threads_read(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("gzip", data=values((16, 256, 256)), chunks=(4, 64, 64), compression="gzip")
        file.create_dataset("other", data=values((16, 256, 256)), chunks=(4, 64, 64), scaleoffset=0)
        file["plain"] = values((16, 256, 256))
    code = """
        import os, signal, sys, threading, slabwise as sw
        datasets = list(sw.open(sys.argv[1]).values())
        expected, stop = datasets[0][..., 5], threading.Event()
        def read(dataset):
            while not stop.is_set():
                with sw.config(cache="2MB"):
                    dataset[..., 7], dataset[3], sw.dataset(sys.argv[1], dataset.name)
        threads = [threading.Thread(target=read, args=(dataset,)) for dataset in datasets]
        [thread.start() for thread in threads]
        statuses = set()
        for _ in range(25):
            blocks = datasets[0].lazy[..., 5].blocks(max_bytes=4096)
            next(blocks)
            if (child := os.fork()) == 0:
                signal.alarm(30)
                fresh = [sw.dataset(sys.argv[1], dataset.name) for dataset in datasets]
                right = all((dataset[..., 5] == expected).all() for dataset in datasets + fresh)
                os._exit(not (right and all((block == expected[where]).all() for where, block in blocks)))
            statuses.add(os.waitpid(child, 0)[1])
        stop.set()
        print(statuses)
    """
    assert run_python(code, path) == "{0}"


LONG_READS = [
    "endless()",
    "dataset.lazy[:, 0].sum()",
    "dataset.lazy[:, 0].histogram()",
    "list(dataset.lazy[:, 0].blocks())",
    "dataset.lazy[:, 0].read(device='disk')",
    "dataset.oindex[range(2**15), [0, 5]]",
    "sw.dataset(dataset.source, 'virtual')[:, 0]",
]


@pytest.mark.parametrize(("threads", "read"), [(1, "endless()"), *((3, read) for read in LONG_READS)])
def test_ctrl_c_stops_a_long_read_which_holds_no_gil(endless, threads, read):
    code = f"""
        sw.config(threads={threads})
        threading.Timer(0.3, signal.raise_signal, (signal.SIGINT,)).start()
        try:
            {read}
        except KeyboardInterrupt:
            print("stopped", dataset[0, :2])
    """
    assert run_python(endless + code, timeout=30) == "stopped [0 0]"


@linux_only("lists threads in /proc")
def test_a_read_uses_the_threads_that_it_is_given(endless):
    code = """
        sw.config(threads=5)
        before = len(os.listdir("/proc/self/task"))
        threading.Thread(target=endless, daemon=True).start()
        while len(os.listdir("/proc/self/task")) < before + 5:
            time.sleep(0.01)
        print("five")  # and the process exits cleanly in mid-read
    """
    assert run_python(endless + code, timeout=30) == "five"


@not_on_windows("has no limit on handles")
def test_thousands_of_open_datasets_need_few_descriptors(tmp_path):
    for number in range(1000):
        np.save(tmp_path / f"{number}.npy", [number])
        write(tmp_path / f"{number}.h5", [number], chunks=(1,))
    code = """
        import resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        import slabwise as sw
        datasets = [sw.dataset(f"{sys.argv[1]}/{n}.{kind}") for n in range(1000) for kind in ("npy", "h5")]
        print(all(d[0] == d[0] == n // 2 and not d.attrs for n, d in enumerate(datasets)))
    """
    assert run_python(code, tmp_path) == "True"


@not_on_windows("cannot fork")
def test_fork_while_another_thread_works_out_a_cached_property(path):
    sw.save(path, "x", [1, 2])
    code = """
        import functools, os, signal, sys, threading, slabwise as sw
        inside, done = threading.Event(), threading.Event()
        def read():
            return sw.concat([sw.dataset(sys.argv[1])] * 2)[[0, 3]].tolist()
        def pause(frame, event, _):
            if event == "call" and getattr(frame.f_back, "f_code", 0) is functools.cached_property.__get__.__code__:
                if "slabwise" in frame.f_code.co_filename and not inside.is_set():
                    inside.set(), done.wait()
        threading.Thread(target=lambda: (sys.setprofile(pause), read())).start()
        assert inside.wait(30)
        if (child := os.fork()) == 0:
            signal.alarm(10)
            os._exit(read() != [1, 2])
        print(os.waitpid(child, 0)[1])
        done.set()
    """
    assert run_python(code, path) == "0"

"""The cache of decoded chunks and the open descriptors, which all threads share."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_same, not_on_windows, run_python, values, work, write

import slabwise as sw
from slabwise import _native

pytestmark = pytest.mark.usefixtures("empty_cache")
CHUNK_BYTES = 64 * 64 * 4


@pytest.fixture
def frames(path):
    write(path, values((200, 64, 64)), chunks=(1, 64, 64), compression="gzip")
    return sw.dataset(path)


def decoded_chunks(frames, numbers):
    with work() as done:
        for number in numbers:
            frames[number, 0]
    return done["decoded"] // CHUNK_BYTES


def test_the_chunk_that_has_been_unused_longest_goes_first(frames):
    assert decoded_chunks(frames, range(100)) == 100
    with sw.config(cache=_native.cached_bytes()):
        assert decoded_chunks(frames, range(30)) == 0
        assert decoded_chunks(frames, range(100, 150)) == 50
        assert decoded_chunks(frames, [*range(30), *range(80, 150)]) == 0
        assert decoded_chunks(frames, range(30, 80)) == 50


def test_a_chunk_as_large_as_the_cache_is_kept(frames):
    with sw.config(cache=CHUNK_BYTES):
        assert decoded_chunks(frames, [0, 0, 1, 1, 2, 2]) == 3
        assert _native.cached_bytes() == CHUNK_BYTES


def test_threads_that_evict_each_others_chunks_keep_to_the_bound(frames):
    array = frames[...]

    def read(seed):
        for number in np.random.default_rng(seed).integers(0, 40, 300).tolist():
            assert_same(frames[number, seed], array[number, seed])

    with sw.config(cache=20 * CHUNK_BYTES), ThreadPoolExecutor(8) as pool:
        list(pool.map(read, range(8)))
        assert 0 < _native.cached_bytes() <= 20 * CHUNK_BYTES
    with sw.config(cache=0):
        assert _native.cached_bytes() == 0


@not_on_windows("has no limit on handles")
def test_threads_take_each_others_descriptors_while_the_process_forks(tmp_path):
    for number in range(20):
        np.save(tmp_path / f"{number}.npy", [number])
    code = """
        import os, resource, signal, sys
        from concurrent.futures import ThreadPoolExecutor
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        import slabwise as sw
        datasets = [sw.dataset(f"{sys.argv[1]}/{n}.npy") for n in range(20)]
        def is_right(step):
            return all(datasets[n % 20][0] == n % 20 for n in range(0, 500 * step, step))
        with ThreadPoolExecutor(6) as pool:
            results, statuses = pool.map(is_right, range(1, 25)), set()
            for _ in range(10):
                if (child := os.fork()) == 0:
                    signal.alarm(30)
                    os._exit(not is_right(1))
                statuses.add(os.waitpid(child, 0)[1])
            print(all(results), statuses)
    """
    assert run_python(code, tmp_path) == "True {0}"

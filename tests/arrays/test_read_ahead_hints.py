"""A read of a file that the system has not cached tells it what comes next."""

import os

import numpy as np
import pytest
from helpers import FILTERS, assert_same, values, work, write

import slabwise as sw

pytestmark = pytest.mark.usefixtures("empty_cache")
TRIES = 4  # asking whether a page is cached starts to read it, and a virtual disk may deliver before the answer


def drop_from_page_cache(path):
    """Skips the test where that cannot be done or seen."""
    with path.open("r+b") as file:
        os.fsync(file)
        for _ in range(TRIES):
            try:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT)
            except BlockingIOError:
                return
            except (AttributeError, OSError):
                break
    pytest.skip("this file system does not tell what it has cached")


def hinted_when_cold(path, read):
    most = 0
    for _ in range(TRIES):
        drop_from_page_cache(path)
        with work() as done:
            read()
        most = max(most, done["hinted"])
    return most


@pytest.mark.parametrize("filters", ["none", "shuffle+gzip", "bitshuffle-lz4", "blosc"])
def test_scattered_chunks_are_hinted_only_while_cold(path, filters):
    array = np.random.default_rng(0).integers(0, 2**30, (64, 128, 256), "i4")
    write(path, array, chunks=(1, 128, 256), **FILTERS[filters])

    def read():
        with sw.config(cache=0):
            assert_same(sw.dataset(path)[3::4, 50:100], array[3::4, 50:100])

    assert 0 < hinted_when_cold(path, read) < array.nbytes / 3
    path.read_bytes()
    with work() as warm:
        read()
    assert warm["hinted"] == 0


def test_the_next_sinogram_asks_only_for_its_own_blocks(path):
    array = np.random.default_rng(0).integers(0, 16, (4, 1024, 2048), "u2")
    write(path, array, chunks=(1, 1024, 2048), **FILTERS["bitshuffle-lz4"])
    dataset, stored_bytes = sw.dataset(path), path.stat().st_size
    with sw.config(cache=0):
        assert_same(dataset[:, 700], array[:, 700])
        for row in (703, 300):
            with work() as done:
                assert_same(dataset[:, row], array[:, row])
            assert done["read"] < stored_bytes / 50
        assert hinted_when_cold(path, lambda: assert_same(dataset[:, 703], array[:, 703])) < stored_bytes / 20


def test_a_long_run_is_left_to_the_system(tmp_path):
    np.save(path := tmp_path / "a.npy", array := values((48, 512, 512)))
    with sw.config(threads=2):
        assert hinted_when_cold(path, lambda: assert_same(sw.dataset(path)[...], array)) == 0


@pytest.mark.parametrize("options", [{}, {"libver": "latest", "maxshape": (None, None)}], ids=["btree1", "btree2"])
def test_the_nodes_of_an_index_level_are_hinted(path, options):
    write(path, values((2000, 1024)), chunks=(1, 1024), **options)
    assert hinted_when_cold(path, sw.dataset(path).lazy[...].explain) > 0


def test_only_a_stretch_that_a_read_fills_is_read_through(path):
    write(path, array := values((8000, 1024)), chunks=(1, 1024))

    def hinted_for(key):
        return hinted_when_cold(path, lambda: assert_same(sw.dataset(path)[key], array[key]))

    with sw.config(threads=1):
        assert hinted_for(np.s_[:, 5]) > array.nbytes * 0.9
        assert hinted_for(np.s_[::6, 5]) < array.nbytes / 2
        assert hinted_when_cold(path, sw.dataset(path).lazy[:, 5].explain) < array.nbytes / 10


@pytest.mark.parametrize("filters", ["shuffle+gzip", "bitshuffle-lz4"])
def test_compressed_chunks_are_left_to_the_system_only_where_they_form_long_runs(path, filters):
    array = np.random.default_rng(0).integers(0, 2**30, (64, 128, 256), "i4")
    write(path, array, chunks=(1, 128, 256), **FILTERS[filters])

    def hinted_for(key):
        return hinted_when_cold(path, lambda: assert_same(sw.dataset(path)[key], array[key]))

    with sw.config(threads=2, cache=0):
        assert hinted_for(...) < array.nbytes / 100  # the index
        assert hinted_for(np.s_[::2]) > array.nbytes / 10

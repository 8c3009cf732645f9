"""Which chunks the cache keeps."""

import pytest
from helpers import FILTERS, assert_same, values, work, write

import slabwise as sw
from slabwise import _native

pytestmark = pytest.mark.usefixtures("empty_cache")
CHUNKS = (4, 256, 256)


@pytest.mark.parametrize("filters", ["shuffle+gzip", "zstd"])
def test_a_large_read_that_is_not_repeated_keeps_nothing(path, filters):
    array = write(path, values((4, 512, 512)), chunks=CHUNKS, **FILTERS[filters])
    assert_same(sw.dataset(path)[1], array[1])
    assert _native.cached_bytes() == 0


def test_stepping_decodes_only_its_first_chunks_twice(tmp_path):
    arrays = [
        write(tmp_path / f"{n}.h5", values((8, 256, 512), seed=n), chunks=CHUNKS, compression="lzf") for n in range(3)
    ]
    with work() as done:
        for number, array in enumerate(arrays):
            for step, frame in enumerate(array):
                assert_same(sw.dataset(tmp_path / f"{number}.h5")[step], frame)
    assert done["decoded"] == sum(array.nbytes for array in arrays) + arrays[0][:4].nbytes


def test_keeping_ends_once_chunks_are_no_longer_wanted_again(path):
    write(path, values((4 * 24, 256, 256)), chunks=CHUNKS, compression="lzf")
    dataset = sw.dataset(path)
    for step in (0, *range(0, len(dataset), 4)):
        dataset[step]
    assert 2**20 <= _native.cached_bytes() < 12 * 2**20


def test_one_small_chunk_is_kept_at_once_and_many_when_they_are_wanted_again(path):
    array = write(path, values((96, 64, 64)), chunks=(4, 32, 32), compression="lzf")
    dataset, chunk_bytes = sw.dataset(path), 4 * 32 * 32 * 4
    with work() as done:
        for row in range(32):
            assert_same(dataset[0, row, :32], array[0, row, :32])
    assert done["decoded"] == chunk_bytes
    assert_same(dataset[:, 40, 40], array[:, 40, 40])
    dataset[:, 40, 41]
    with work() as done:
        assert_same(dataset[:, 40, 42], array[:, 40, 42])
    assert done["decoded"] == 0


def test_a_time_series_that_is_not_repeated_keeps_one_chunk(path):
    array = write(path, values((96, 64, 64)), chunks=(4, 32, 32), compression="lzf")
    assert_same(sw.dataset(path)[:, 40, 40], array[:, 40, 40])
    assert _native.cached_bytes() < 2 * array[:4, :32, :32].nbytes

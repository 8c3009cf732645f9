"""What a read does not do, by the core's own counts."""

from unittest import mock

import h5py
import hdf5plugin
import numpy as np
import pytest
from helpers import FILTERS, assert_same, peak_bytes, system_reads, values, work, write

import slabwise as sw
from slabwise import _native
from slabwise._formats.hdf5 import library

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.mark.parametrize("filters", [hdf5plugin.Bitshuffle(), hdf5plugin.Blosc(clevel=1), hdf5plugin.LZ4(nbytes=2**14)])
def test_only_the_blocks_of_a_row_are_decoded(path, filters):
    array = write(path, values((3, 2048, 1024), "u2"), chunks=(1, 2048, 1024), **filters)
    view = sw.dataset(path).lazy[:, 1000]
    with work() as done:
        assert_same(view.read(), array[:, 1000])
    assert 0 < done["decoded"] <= array.nbytes / 16
    assert view.explain().bytes_decoded == done["decoded"]


def test_an_unfiltered_chunk_is_read_in_part(path):
    array = write(path, values((4, 512, 512)), chunks=(1, 512, 512))
    view = sw.dataset(path).lazy[:, 7]
    with work() as done:
        assert_same(view.read(), array[:, 7])
    assert (done["read"], done["decoded"]) == (view.nbytes, 0)
    assert view.explain().bytes_read == view.nbytes


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("filters", ["shuffle+gzip", "zstd", "lz4", "blosc", "bitshuffle-lz4"])
def test_stepping_through_a_deep_chunk_decodes_it_once(path, filters, axis):
    array = write(path, values((32, 64, 64)), chunks=(32, 64, 64), **FILTERS[filters])
    with work() as done:
        for step in range(array.shape[axis]):
            key = (slice(None),) * axis + (step,)
            assert_same(sw.dataset(path)[key], array[key])  # the cache belongs to the process, not to a Dataset
    assert done["decoded"] == array.nbytes


def test_stepping_decodes_once_through_h5py_too(path):
    array = write(path, values((32, 64, 64)), chunks=(32, 64, 64), **hdf5plugin.BZip2())
    with mock.patch.object(library, "decode_chunk", side_effect=library.decode_chunk) as decode_chunk:
        assert_same(np.stack(list(sw.dataset(path))), array)
    assert decode_chunk.call_count == 1


def test_the_cache_takes_only_filtered_chunks_used_in_part(path):
    write(path, values((10, 100, 100)), chunks=(4, 64, 64), compression="gzip")
    sw.dataset(path)[...]
    assert _native.cached_bytes() == 0
    sw.dataset(path)[0, 0, 0]
    assert _native.cached_bytes() // (4 * 64 * 64 * 4) == 1
    write(path, values((10, 100, 100)), chunks=(4, 64, 64))
    sw.dataset(path)[0]
    assert _native.cached_bytes() // (4 * 64 * 64 * 4) == 1


def test_the_cache_keeps_to_its_size_and_a_larger_read_bypasses_it(path):
    write(path, values((16, 256, 256)), chunks=(1, 256, 256), compression="gzip")
    dataset = sw.dataset(path)
    with sw.config(cache="1MB"):
        dataset[:, 0]
        list(dataset.lazy[:, 0].blocks(max_bytes=1024))
        assert _native.cached_bytes() == 0
        for frame in range(16):
            dataset[frame, 0]
            assert 0 < _native.cached_bytes() <= 10**6
        with work() as done:
            dataset[15, 1]
        assert done["decoded"] == 0


@pytest.mark.parametrize(
    ("libver", "maxshape"), [(None, None), ("latest", None), ("latest", (None, 1)), ("latest", (None, None))]
)
def test_one_element_visits_few_index_nodes(path, libver, maxshape):
    array = write(path, values((50_000, 1)), chunks=(1, 1), libver=libver, maxshape=maxshape)
    dataset = sw.dataset(path)
    with system_reads() as done:
        assert dataset[31_000, 0] == array[31_000, 0]
    assert done["calls"] <= 8 and done["bytes"] < path.stat().st_size / 20


@pytest.mark.parametrize("dtype", ["i4", "f8", "c8"])
@pytest.mark.parametrize("options", [{}, {"chunks": (64, 500), "scaleoffset": 0}])
def test_out_and_dtype_make_no_second_copy(path, options, dtype):
    array = write(path, values((2000, 1000)), **options)
    view = sw.dataset(path).lazy[...]
    with sw.config(memory="2MB"):  # below the bound, since many threads may use all of it
        result, peak = peak_bytes(lambda: view.read(dtype=dtype))
        assert peak < result.nbytes + array.nbytes / 3
        result[...] = 0
        assert peak_bytes(lambda: view.read(out=result))[1] < array.nbytes / 3
    assert_same(result, array.astype(dtype))


def test_a_mask_is_never_listed_whole(path):
    array = write(path, values((2000, 2000), "u1"), chunks=(100, 100))
    mask, dataset = array % 4 > 0, sw.dataset(path)
    with sw.config(memory="4MB"):
        result, peak = peak_bytes(lambda: dataset[mask])
    assert peak < result.nbytes + 4e6
    assert_same(result, array[mask])


def test_a_slice_does_not_load_a_deflated_member(tmp_path):
    array = values((2000, 4000))
    np.savez_compressed(tmp_path / "big.npz", x=array)
    with sw.config(threads=2):  # each thread holds a window of its own
        result, peak = peak_bytes(lambda: sw.dataset(tmp_path / "big.npz")[::-3, 5])
    assert peak < array.nbytes / 2
    assert_same(result, array[::-3, 5])


def test_sparse_picks_do_not_read_the_ragged_rows_between(path):
    with h5py.File(path, "w") as file:
        stored = file.create_dataset("data", (50,), h5py.vlen_dtype("u1"))
        for row in range(50):
            stored[row] = np.full(10**5, row)
    with system_reads() as done:
        assert [row[0] for row in sw.dataset(path)[[49, 0]]] == [49, 0]
    assert done["bytes"] < 5 * 10**5


def test_blocks_follow_chunks_and_leave_no_thread_behind(path, new_threads):
    write(path, values((40, 60)), chunks=(8, 16), compression="gzip")
    view = sw.dataset(path).lazy[3:, 5:]
    with work() as done:
        corners = [(rows.start, columns.start) for (rows, columns), _ in view.blocks(max_bytes=1100)]
    assert corners == [(row, column) for row in (0, 5, 13, 21, 29) for column in (0, 27)]
    assert done["decoded"] == 5 * 4 * 8 * 16 * 4
    blocks = view.blocks(max_bytes=1100)
    next(blocks)
    blocks.close()
    assert not new_threads()


def test_explain_counts_and_decodes_nothing(path):
    write(path, values((40, 60)), chunks=(8, 16), compression="gzip")
    with h5py.File(path) as file:
        stored = sum(file["data"].id.get_chunk_info_by_coord((row, 0)).size for row in range(0, 40, 8))
    with work() as done:
        plan = sw.dataset(path).lazy[:, 0].explain()
    assert done["decoded"] == 0
    assert (plan.reader, plan.reason, plan.chunks) == ("native", None, 5)
    assert (plan.bytes_read, plan.bytes_decoded, plan.bytes_returned) == (stored, 5 * 512, 160)
    assert "16 times" in str(plan)

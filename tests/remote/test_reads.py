"""Right values from URLs, in few round trips."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from urllib.parse import quote

import h5py
import hdf5plugin
import numpy as np
import pytest
from helpers import (
    FILTERS,
    any_keys,
    assert_indexes_like_numpy,
    assert_same,
    overwrite,
    raises,
    run_python,
    values,
    write,
)
from http_server import sent, serving
from hypothesis import given, settings
from hypothesis import strategies as st

import slabwise as sw
from slabwise import _native
from slabwise._stores.remote import transfers
from slabwise._stores.remote.file import RemoteFile

SHAPE = (12, 90, 130)


def noise(shape, dtype="i4"):
    return np.random.default_rng(0).integers(0, 2**15, shape).astype(dtype)


def save(folder, kind, array):
    if kind in ("npy", "fortran"):
        np.save(folder / "x.npy", np.asfortranarray(array) if kind == "fortran" else array)
        return "x.npy"
    if kind.endswith("npz"):
        (np.savez if kind == "npz" else np.savez_compressed)(folder / "x.npz", data=array)
        return "x.npz"
    options = {
        "contiguous": {},
        "large chunks": {"chunks": (5, 80, 100)},
        "small chunks": {"chunks": (1, 7, 20)},
        "through h5py": {"chunks": (3, 40, 50), "scaleoffset": 0},
    }
    write(folder / "x.h5", array, **options.get(kind, {"chunks": (3, 40, 50), **FILTERS.get(kind, {})}))
    return "x.h5"


KINDS = ["npy", "fortran", "npz", "deflated npz", "contiguous", "large chunks", "small chunks", "through h5py"]


@pytest.fixture(scope="module", params=[*KINDS, "shuffle+gzip+fletcher32", "bitshuffle-lz4", "blosc"])
def stored(request, tmp_path_factory):
    folder, array = tmp_path_factory.mktemp("remote"), noise(SHAPE)
    name = save(folder, request.param, array)
    with serving(folder) as server:
        yield sw.dataset(server.url(name)), array


@settings(max_examples=50)
@given(st.data())
def test_any_key_in_pieces_and_requests_of_any_size(stored, data):
    memory = data.draw(st.sampled_from([10**5, 2**28]))  # with little, chunks straddle requests and are cut in parts
    with sw.config(memory=memory, cache=data.draw(st.sampled_from([0, 2**28]))):
        assert_indexes_like_numpy(*stored, data.draw(any_keys(SHAPE)))


def test_views_blocks_casts_and_reductions(stored):
    dataset, array = stored
    view, expected = dataset.lazy[::-2, 5:], array[::-2, 5:]
    for dtype in ("f8", "c16"):
        assert_same(view.read(dtype=dtype), expected.astype(dtype))
    assert_same(view.sum(axis=(0, 2)), expected.sum(axis=(0, 2)))
    assert all((block == expected[where]).all() for where, block in view.blocks(max_bytes=50_000))
    assert view.explain().requests > 0


def test_a_read_to_a_device(path, url, device):
    array = write(path, noise(SHAPE), chunks=(3, 40, 50), compression="gzip")
    assert_same(sw.dataset(url).lazy[2:, ::-3].read(device=device).numpy(), array[2:, ::-3])


def test_groups_attributes_strings_and_load(path, url):
    with h5py.File(path, "w") as file:
        file.update({"a/filler": noise(SHAPE), "a/b/names": ["one", "two"], "soft": h5py.SoftLink("/a/b")})
        file["a"].attrs["title"] = "far away"
    with sw.open(url) as file:
        assert (file.source, list(file), file["a"].attrs["title"]) == (url, ["a", "soft"], "far away")
        assert file["soft/names"][::-1].tolist() == [b"two", b"one"]
    assert sw.load(url, "a")["b"]["names"].tolist() == ["one", "two"]


def test_links_and_virtual_sources_are_sought_beside_the_url(tmp_path, path, url, server):
    (tmp_path / "sub dir").mkdir()
    array = write(tmp_path / "sub dir" / "a%.h5", noise((4, 5)))
    layout = h5py.VirtualLayout((2, 4, 5), "i4")
    layout[1] = h5py.VirtualSource("sub dir/a%%.h5", "data", (4, 5))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("virtual", layout, fillvalue=3)
        file["link"] = h5py.ExternalLink("sub dir/a%.h5", "data")
        file["local"] = h5py.ExternalLink(str(tmp_path / "sub dir" / "a%.h5"), "data")
        file.create_dataset("raw", data=array, external=[(str(tmp_path / "x.raw"), 0, 80)])
    assert_same(sw.dataset(url, "link")[...], array)
    assert_same(sw.dataset(url, "virtual")[...], np.stack([np.full_like(array, 3), array]))
    # A remote file never leads to a local one.
    with raises(FileNotFoundError, "the link /local", "missing"):
        sw.dataset(url, "local")
    with raises(OSError, url, "external raw files"):
        sw.dataset(url, "raw")[...]


@pytest.mark.parametrize("name", ["a b.npy", "100%.npy", "é+[1]#.npy", ".hidden.npy"])
def test_names_that_need_encoding(tmp_path, server, name):
    np.save(tmp_path / name, [1, 2])
    assert sw.dataset(server.url(quote(name)))[...].tolist() == [1, 2]
    assert server.log[0].target == f"/{quote(name)}"


def test_a_small_file_takes_one_request(path, url, server):
    array = write(path, values((50, 50)), chunks=(5, 5), compression="gzip")
    assert_same(sw.dataset(url)[::2], array[::2])
    assert len(server.log) == 1


def test_metadata_is_read_ahead(path, url, server):
    with h5py.File(path, "w") as file:
        for number in range(3000):
            file.create_group(f"group {number}").attrs["number"] = number
    with sw.open(url) as file:
        assert sum(group.attrs["number"] for group in file.values()) == sum(range(3000))
    assert len(server.log) < path.stat().st_size / 2**17


INDEXES = {
    "btree1": {"libver": "earliest"},
    "fixed": {"libver": "latest"},
    "extensible": {"libver": "latest", "maxshape": (None, 1024)},
    "btree2": {"libver": "latest", "maxshape": (None, None)},
}


@pytest.mark.parametrize("index", INDEXES)
def test_a_level_of_an_index_takes_one_round_trip(path, url, server, index, monkeypatch):
    array = write(path, noise((20_000, 1024), "u2"), chunks=(1, 1024), **INDEXES[index])
    dataset, rows, trips = sw.dataset(url), np.s_[::499], []
    answers = transfers.answers

    def counted(requests, **options):
        requests = list(requests)
        trips.extend(requests[:1])
        return answers(requests, **options)

    monkeypatch.setattr(transfers, "answers", counted)
    with server.watching() as requests:
        dataset.lazy[rows].explain()
    assert len(requests) >= len(trips) and 1 <= len(trips) <= 4
    assert_same(dataset[rows], array[rows])


@pytest.mark.parametrize("kind", ["npy", "npz", "contiguous", "chunks"])
def test_only_the_needed_part_of_unfiltered_data_travels(tmp_path, server, kind):
    array = noise((16, 512, 512))
    if kind == "chunks":
        write(tmp_path / "x.h5", array, chunks=(4, 512, 512))
    dataset = sw.dataset(server.url("x.h5" if kind == "chunks" else save(tmp_path, kind, array)))
    cost = dataset.lazy[:, 300:304].explain()
    with server.watching() as requests:
        assert_same(dataset[:, 300:304], array[:, 300:304])
    assert (len(requests), sent(requests)) == (cost.requests, cost.bytes_read) == (16, 16 * 4 * 512 * 4)
    assert "requests  16" in str(cost)


def test_near_ranges_are_merged_and_long_ones_shared_out(path, url, server):
    array = write(path, noise((4000, 1024)), chunks=(1, 1024))
    dataset = sw.dataset(url)
    for key in (np.s_[100:, 7], np.s_[100::9]):
        cost = dataset.lazy[key].explain()
        with server.watching() as requests:
            assert_same(dataset[key], array[key])
        assert 8 <= len(requests) == cost.requests <= 16 and sent(requests) == cost.bytes_read


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 20)), max_size=64))
def test_merged_ranges_cover_the_given_ones_and_no_wide_gap(spans):
    needed = sorted({at for start, size in spans for at in range(start, start + size)})
    expected = {at for a, b in pairwise(needed) if b - a <= 8 + 1 for at in range(a, b)}.union(needed)
    merged = _native.merge_ranges([(start * 1024, size * 1024) for start, size in spans])
    assert [at // 1024 for start, size in merged for at in range(start, start + size, 1024)] == sorted(expected)


def test_many_requests_are_in_flight_at_once(tmp_path, server):
    array = noise((40, 2**16))
    dataset, together = sw.dataset(server.url(save(tmp_path, "npy", array))), threading.Barrier(39, timeout=30)
    server.fault = lambda request: [together.wait(), None][1]
    assert_same(dataset[1:, 5], array[1:, 5])
    assert not together.broken


def test_decoding_overlaps_with_transfer_and_both_keep_to_the_budget(path, url, server):
    array = write(path, noise((96, 2**16)), chunks=(1, 2**16), compression="lzf")
    dataset, ahead = sw.dataset(url), []
    dataset.lazy[...].explain()
    before, logged = _native.work_done()[1], len(server.log)
    server.fault = lambda request: ahead.append(sent(server.log[logged:]) - (_native.work_done()[1] - before))
    with sw.config(memory="12MB"):
        assert_same(dataset[...], array)
    assert 2 * 10**6 < max(ahead) <= 4 * 10**6


@pytest.mark.parametrize("filters", [{"compression": "gzip"}, dict(hdf5plugin.Bitshuffle(256))], ids=["gzip", "blocks"])
def test_a_cached_chunk_is_not_fetched_again(path, url, server, filters, empty_cache):
    array = write(path, noise((4, 300, 400)), chunks=(2, 300, 400), **filters)
    dataset = sw.dataset(url)
    dataset[:, 0]
    with server.watching() as requests:
        for row in range(1, 300, 7):
            assert_same(dataset[:, row], array[:, row])
    assert not requests


def test_a_chunk_dropped_from_the_cache_during_a_read_is_still_there(path, url, server, empty_cache):
    array = write(path, noise((4, 300, 400)), chunks=(1, 300, 400), compression="gzip")
    dataset = sw.dataset(url)
    dataset[1:3, 0]
    server.fault = lambda request: _native.resize_cache(0)
    try:
        assert_same(dataset[:, 5], array[:, 5])
    finally:
        sw.config()


def test_a_stored_member_is_checked_without_being_fetched_twice(tmp_path, server):
    array = noise((2000, 1000))
    np.savez(tmp_path / "x.npz", first=[1], data=array)
    assert_same(sw.dataset(server.url("x.npz"), "data")[...], array)
    assert sent(server.log) < 1.1 * array.nbytes
    overwrite(tmp_path / "x.npz", 5_000_000, b"\xff" * 4)
    with raises(OSError, "x.npz", "CRC-32"):
        sw.dataset(server.url("x.npz"), "data")[...]


def test_threads_and_pickles(path, url):
    array = write(path, noise(SHAPE), chunks=(3, 40, 50), compression="gzip")
    dataset = sw.dataset(f"{url}?signature=x", storage_options={"timeout": "9s"})
    copy = pickle.loads(pickle.dumps(dataset))
    assert copy == dataset != sw.dataset(f"{url}?signature=y")
    with ThreadPoolExecutor(8) as pool:
        assert_same(np.stack(list(pool.map(copy.__getitem__, range(12)))), array)


def test_a_forked_child_reads_and_leaves_its_parent_whole(path, url):
    array = write(path, noise(SHAPE))
    code = """
        import multiprocessing, sys
        import slabwise as sw
        dataset = sw.dataset(sys.argv[1])
        def total(row):
            return int(dataset[row].sum())
        first = total(11)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(sum(pool.map(total, range(1, 11))) + first + total(0), total(7))
    """
    assert run_python(code, url, timeout=60) == f"{array.sum()} {array[7].sum()}"


@pytest.mark.parametrize(
    ("scheme", "options"),
    [
        ("s3", lambda at: {"endpoint": at, "skip_signature": True}),
        ("gs", lambda at: {"base_url": at, "skip_signature": True}),
        ("az", lambda at: {"endpoint": at, "account_name": "account", "skip_signature": True}),
    ],
)
def test_each_kind_of_store_is_reached(tmp_path, server, scheme, options):
    (tmp_path / "bucket" / "a b").mkdir(parents=True)
    array, server.validator = write(tmp_path / "bucket" / "a b" / "x%20.h5", noise(SHAPE)), "both"
    dataset = sw.dataset(f"{scheme}://bucket/a b/x%20.h5", storage_options=options(server.address))
    assert_same(dataset[::-5], array[::-5])


def test_a_virtual_dataset_of_any_mapping_and_type(tmp_path, path, url):
    numbers = write(tmp_path / "numbers.h5", values((6, 4)), chunks=(2, 2), compression="gzip")
    write(tmp_path / "words.h5", ["a", "bc"], dtype=h5py.string_dtype())
    reshaped, words = h5py.VirtualLayout((3, 8), "f8"), h5py.VirtualLayout((4,), h5py.string_dtype())
    reshaped[...] = h5py.VirtualSource("numbers.h5", "data", (6, 4))
    words[::2] = h5py.VirtualSource("words.h5", "data", (2,))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("reshaped", reshaped)
        file.create_virtual_dataset("words", words)
    assert_same(sw.dataset(url, "reshaped")[::-1, 1:], numbers.reshape(3, 8).astype("f8")[::-1, 1:])
    assert sw.dataset(url, "words")[...].tolist() == [b"a", b"", b"bc", b""]


def test_the_sources_of_a_virtual_dataset_are_fetched_side_by_side(tmp_path, path, url, monkeypatch):
    array, layout = values((4, 5)), h5py.VirtualLayout((4, 5), "i4")
    for row in range(4):
        write(tmp_path / f"{row}.h5", array[row])
        layout[row] = h5py.VirtualSource(f"{row}.h5", "data", (5,))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("data", layout)
    dataset, together, begin = sw.dataset(url), threading.Barrier(4, timeout=20), RemoteFile.__init__
    monkeypatch.setattr(RemoteFile, "__init__", lambda *arguments: (together.wait(), begin(*arguments))[1])
    assert_same(dataset[...], array)

"""Files under a real h5py writer in SWMR mode, and under one of ours."""

import contextlib
import subprocess
import sys
import threading
import warnings
from unittest import mock

import h5py
import numpy as np
import pytest
import xarray
from helpers import assert_same, raises

import slabwise as sw
from slabwise import _system
from slabwise._cli.main import main
from slabwise._handles import following

WIDTH = 24
WRITER = """
import sys, h5py, numpy as np
path, count, rows, compression = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4] or None
with h5py.File(path, "w", libver="latest") as file:
    data = file.create_dataset("data", (0, 24), "i4", maxshape=(None, 24), chunks=(rows, 16), compression=compression)
    file.swmr_mode = True
    print(flush=True), sys.stdin.readline()
    for row in range(count):
        data.resize(row + 1, 0)
        if row % 3 == 0:
            data.flush()  # the row is counted, and not yet written
        data[row] = row * 24 + np.arange(1, 25)
        data.flush()
"""


@pytest.fixture(autouse=True)
def on_a_disk_that_tells_of_writers(tmp_path):
    with open(tmp_path / "probe", "w"), open(tmp_path / "probe") as file:
        if _system.has_writer(file.fileno(), file.name) is None:
            pytest.skip("this file system has no leases")
    (tmp_path / "probe").unlink()


def rows(start, stop):
    return np.arange(start * WIDTH + 1, stop * WIDTH + 1, dtype="i4").reshape(-1, WIDTH)


@contextlib.contextmanager
def writer_process(path, count, chunk_rows, compression):
    """It begins with a line on its input."""
    command = [sys.executable, "-c", WRITER, path, str(count), str(chunk_rows), compression]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def swmr(path, **options):
    with h5py.File(path, "w", libver="latest") as file:
        options = {"shape": (0, WIDTH), "maxshape": (None, WIDTH), "chunks": (4, 16), **options}
        data = file.create_dataset("data", dtype="i4", **options)
        file.swmr_mode = True
        yield data


def append(data, block):
    data.resize(len(data) + len(block), 0)
    data[len(data) - len(block) :] = block
    data.flush()


def arrived(follower):
    return [(start, len(block)) for start, block in follower]


@pytest.mark.parametrize(("chunk_rows", "compression"), [(1, ""), (7, ""), (7, "gzip")])
def test_every_row_of_10_000_appends_arrives_once(path, chunk_rows, compression):
    with writer_process(path, 10_000, chunk_rows, compression) as process:
        data, seen = sw.dataset(path), 0
        process.stdin.write(b"\n")
        for start, block in data.follow():
            assert start == seen
            assert_same(block, rows(start, seen := start + len(block)))
            assert_same(data[-1], rows(len(data) - 1, len(data))[0])
        assert (seen, process.wait(), data.shape) == (10_000, 0, (10_000, WIDTH))


@pytest.mark.parametrize("compression", ["", "gzip"])
def test_a_writer_that_is_killed_midway(path, compression):
    with writer_process(path, 10**7, 7, compression) as process, pytest.warns(UserWarning, match="not closed"):
        follower, seen = sw.dataset(path).follow(timeout=60), 0
        process.stdin.write(b"\n")
        for start, block in follower:
            assert_same(block, rows(start, seen := seen + len(block)))
            if seen > 200:
                process.kill(), process.wait()
    with pytest.warns(UserWarning, match="scan.h5 was not closed by its writer"):
        assert_same(sw.load(path, "data"), rows(0, seen))
    assert seen > 200


def test_a_plain_writer_that_died_leaves_a_file_that_opens_only_if_asked(path, tmp_path, monkeypatch):
    with h5py.File(path, "w", libver="latest") as file:
        file["data"] = rows(0, 3)
        file.flush()
        (tmp_path / "left.h5").write_bytes(path.read_bytes())
    with raises(OSError, "left.h5 was not closed", "h5clear"):
        sw.open(tmp_path / "left.h5")
    monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "FALSE")
    with pytest.warns(UserWarning, match="left.h5 was not closed.*h5clear"):
        assert_same(sw.dataset(tmp_path / "left.h5")[...], rows(0, 3))


def test_a_plain_writer_without_a_lock_is_refused(path):
    with h5py.File(path, "w", libver="latest", locking=False) as file, raises(OSError, "open for writing"):
        file.flush()
        sw.open(path)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_the_shape_stays_until_a_refresh(path, compression):
    with swmr(path, compression=compression) as written:
        append(written, rows(0, 3))
        data = sw.dataset(path)
        view = data.lazy[1:]
        assert_same(data[-1], rows(2, 3)[0])
        append(written, rows(3, 9))
        assert_same(data[...], rows(0, 3))
        data.refresh()
        assert_same(data[...], rows(0, 9)), assert_same(view.read(), rows(1, 3))
        task = data.to_dask()
        append(written, rows(9, 10))
        assert_same(task.compute(), rows(0, 9))
    assert_same(data[-1], rows(8, 9)[0])
    data.refresh()
    assert data.shape == (10, WIDTH)


@pytest.mark.parametrize("fill", [0, -7])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_rows_that_are_counted_and_not_written_are_held_back(path, compression, fill):
    with swmr(path, compression=compression, fillvalue=fill) as written:
        written.resize(20, 0), written.flush()
        data = sw.dataset(path)
        for count in (0, 1, 3, 4, 6, 20):
            written[:count] = rows(0, count)
            written[count : count + 1, :16] = rows(count, count + 1)[: 20 - count, :16]  # one of its two chunks
            written.flush(), data.refresh()
            assert_same(data[...], rows(0, count))


def test_rows_of_fill_values_arrive_with_the_next_or_at_the_end(path):
    zeros = np.zeros((1, WIDTH), "i4")
    with swmr(path) as written:
        append(written, zeros), append(written, zeros)
        data = sw.dataset(path)
        assert arrived(data.follow(timeout=0)) == [(0, 1)]
        append(written, rows(0, 1)), append(written, zeros)
        follower = data.follow(1)
        assert next(follower)[1].shape == (2, WIDTH)
    assert arrived(follower) == [(3, 1)]


@pytest.mark.parametrize("chunks", [(4, 16), None])
def test_a_dataset_of_fixed_size_is_followed_as_it_fills(path, tmp_path, chunks):
    with swmr(path, shape=(10, WIDTH), maxshape=None, chunks=chunks) as written:
        written[:6] = rows(0, 6)
        written.flush()
        data = sw.dataset(path)
        sw.save(tmp_path / "recipe.h5", "data", sw.concat([sw.concat([data]).lazy[:9]]), virtual=True)
        for source in (data, sw.concat([data, data]), sw.dataset(tmp_path / "recipe.h5")):
            assert arrived(source.follow(timeout=0)) == [(0, 6)]


@pytest.mark.parametrize("longest", [None, 100])
@pytest.mark.filterwarnings("ignore:.*not closed by its writer")
def test_every_way_of_reading_leaves_out_the_unwritten_rows(path, tmp_path, longest, capsys):
    with swmr(path, maxshape=(longest, WIDTH)) as written:
        append(written, rows(0, 5))
        written.resize(7, 0), written.flush()
        (tmp_path / "left.h5").write_bytes(path.read_bytes())
        for source in (path, tmp_path / "left.h5"):
            assert_same(sw.load(source, "data"), rows(0, 5))
            assert_same(xarray.open_dataset(source, engine="slabwise")["data"].values, rows(0, 5))
            for copy in (f"{source}.copy.h5", f"{source}.zarr"):
                assert main(["copy", str(source), "/", copy]) == 0
                assert_same(sw.load(copy, "data"), rows(0, 5))
            assert main(["ls", str(source)]) == 0 and "(5, 24)" in capsys.readouterr().out


def test_the_last_rows_arrive_if_the_writer_closes_just_after_a_look(path):
    with contextlib.ExitStack() as writing:
        append(written := writing.enter_context(swmr(path)), rows(0, 3))
        refreshed = following.refreshed

        def overtaken(tracker):
            tracker = refreshed(tracker)
            if written:
                append(written, rows(3, 5)), writing.close()
            return tracker

        with mock.patch.object(following, "refreshed", overtaken):
            assert arrived(sw.dataset(path).follow()) == [(0, 3), (3, 2)]


def test_a_structure_that_is_being_rewritten_is_read_again(path):
    with swmr(path) as written, open(path, "r+b", buffering=0) as raw:
        append(written, rows(0, 5))
        place = path.read_bytes().index(b"EAIB") + 20
        whole = path.read_bytes()[place : place + 1]
        raw.seek(place), raw.write(bytes([whole[0] ^ 1]))
        with raises(OSError, "scan.h5", "checksum"):
            sw.dataset(path)
        (repair := threading.Timer(0.02, lambda: (raw.seek(place), raw.write(whole)))).start()
        try:
            assert_same(sw.dataset(path)[...], rows(0, 5))
        finally:
            repair.join()


def test_an_index_block_that_is_ahead_of_its_header(path):
    with swmr(path, chunks=(1, WIDTH)) as written, open(path, "r+b", buffering=0) as raw:
        append(written, rows(0, 9))
        place = path.read_bytes().index(b"EAHD")
        header = path.read_bytes()[place : place + 72]
        append(written, rows(9, 10))
        raw.seek(place), raw.write(header)
        data = sw.dataset(path)
        assert_same(np.stack(list(data)), rows(0, 9))


def interleaved(path, sources, length):
    layout = h5py.VirtualLayout((length or 2, WIDTH), "i4", maxshape=(length, WIDTH))
    for turn, name in enumerate(sources):
        if length:
            layout[turn::2] = h5py.VirtualSource(name, "data", (length // 2, WIDTH))
        else:
            source = h5py.VirtualSource(name, "data", (1, WIDTH), maxshape=(None, WIDTH))
            layout[turn : h5py.h5s.UNLIMITED : 2] = source[0 : h5py.h5s.UNLIMITED]
    with h5py.File(path, "w", libver="latest") as file:
        file.create_virtual_dataset("data", layout, fillvalue=-1)


@pytest.mark.parametrize("length", [None, 12], ids=["unlimited", "fixed"])
def test_a_virtual_dataset_over_growing_sources(tmp_path, path, length):
    everything = rows(0, 12)
    interleaved(path, ["even.h5", "odd.h5"], length)
    with swmr(tmp_path / "even.h5") as even:
        append(even, everything[0:8:2])
        follower = sw.dataset(path).follow()
        assert_same(next(follower)[1], everything[:1])  # the other file does not exist yet
        with swmr(tmp_path / "odd.h5") as odd:
            append(odd, everything[1:4:2])
            assert_same(next(follower)[1], everything[1:5])
            if length:
                with raises(OSError, "odd.h5", "not written yet"):
                    sw.dataset(path)[5]
            else:
                assert_same(sw.dataset(path)[...], everything[:5])
            append(odd, everything[5::2])
        assert_same(next(follower)[1], everything[5:8])
        append(even, everything[8::2])
    assert_same(np.concatenate([block for _, block in follower]), everything[8:])


def test_a_joined_array_whose_last_part_grows(tmp_path):
    np.save(tmp_path / "0.npy", rows(0, 3))
    with swmr(tmp_path / "1.h5") as written:
        append(written, rows(3, 5))
        joined = sw.concat(sw.files(tmp_path))
        append(written, rows(5, 6))
        assert_same(joined[...], rows(0, 5))
        follower = joined.follow(-1)
        assert_same(next(follower)[1], rows(4, 6))
        append(written, rows(6, 9))
    assert arrived(follower) == [(6, 3)]


def test_our_own_writer_shows_its_commits_and_nothing_else(path):
    with sw.open(path, "w") as file:
        file.append("data", rows(0, 2), chunks=(4, WIDTH), compression="gzip"), file.commit()
        data = sw.dataset(path)
        follower = data.follow()
        assert_same(next(follower)[1], rows(0, 2))
        file.append("data", rows(2, 5000))
        data.refresh()
        assert_same(data[...], rows(0, 2))
        file.commit()
        assert_same(data[...], rows(0, 2))
        assert_same(next(follower)[1], rows(2, 5000))
        file.append("data", rows(5000, 5001))
    assert arrived(follower) == [(5000, 1)]


@pytest.mark.parametrize("stays_open", [True, False])
def test_following_our_own_writer_on_another_thread(path, stays_open):
    def write():
        with sw.open(path, "a") if stays_open else contextlib.nullcontext() as file:
            for row in range(1, 100):
                with contextlib.nullcontext(file) if stays_open else sw.open(path, "a") as now:
                    now.append("data", rows(row, row + 1)), now.commit()

    with sw.open(path, "w") as file:
        file.append("data", rows(0, 1), chunks=(8, WIDTH), compression="gzip")
    follower, seen = sw.dataset(path).follow(timeout=60), 0
    (thread := threading.Thread(target=write)).start()
    while seen < 100:
        assert_same(block := next(follower)[1], rows(seen, seen := seen + len(block)))
    thread.join()


def test_following_ends_at_once_on_a_finished_file_and_never_mixes_two(path, tmp_path):
    sw.save(path, "data", rows(0, 5))
    with warnings.catch_warnings(action="error"):
        assert arrived(sw.dataset(path).follow(2)) == arrived(sw.dataset(path).follow(-3, timeout=0.01)) == [(2, 3)]
    follower = sw.dataset(path).follow(timeout=60)
    next(follower)
    with sw.open(path, "w") as file:
        file["data"] = rows(10, 20)
    with raises(OSError, "scan.h5", "other than by new rows"):
        next(follower)


def test_bad_arguments(path):
    sw.save(path, "/", {"data": rows(0, 1), "scalar": 1})
    data = sw.dataset(path, "data")
    for builtin, cause, call in [
        (TypeError, "start", lambda: data.follow(0.5)),
        (TypeError, "timeout", lambda: data.follow(timeout="1s")),
        (ValueError, "timeout", lambda: data.follow(timeout=-1)),
        (TypeError, "no axes", sw.dataset(path, "scalar").follow),
    ]:
        with raises(builtin, cause):
            call()

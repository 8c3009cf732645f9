"""Strings and ragged rows are budgeted by their contents, wherever the long ones lie."""

import contextlib
import tracemalloc

import h5py
import numpy as np
import pytest
import zarr
from helpers import raises

import slabwise as sw
from slabwise import _export
from slabwise._cli import copying

SHORT, LONG, LONG_BYTES = 600, 400, 50_000  # 20 MB
TEXT = np.array([b"%d" % n for n in range(SHORT)] + [b"%05d" % n * (LONG_BYTES // 5) for n in range(LONG)], object)
STRING, ROW = h5py.string_dtype(), h5py.vlen_dtype("u1")


@contextlib.contextmanager
def within(most_bytes=4e6):
    with sw.config(memory="4MB", cache=0):
        tracemalloc.start()
        try:
            yield
            assert tracemalloc.get_traced_memory()[1] < most_bytes
        finally:
            tracemalloc.stop()


def plain(values):
    """Text as bytes and rows as lists, at any depth."""
    if isinstance(values, np.ndarray | np.void) and values.dtype == np.uint8:
        return values.tobytes()
    if isinstance(values, np.ndarray | np.void | tuple):
        return [plain(each) for each in (values.item() if isinstance(values, np.void) else values)]
    return values.encode() if isinstance(values, str) else values


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, count = tmp_path_factory.mktemp("varying"), len(TEXT)
    records = np.zeros(count, [("number", "i2"), ("name", STRING), ("both", STRING, (2,))])
    records["number"], records["name"], records["both"] = range(count), b"a", b"b"
    records["both"][:, 1] = TEXT
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("text", data=TEXT, dtype=STRING, chunks=(count,))
        file.create_dataset("table", data=TEXT.reshape(4, -1), dtype=STRING)
        file["records"] = records
        file.create_dataset("rows", (count,), ROW)[:] = [np.frombuffer(text, "u1") for text in TEXT]
        layout = h5py.VirtualLayout((count,), STRING)
        layout[:] = h5py.VirtualSource(file["text"])
        file.create_virtual_dataset("virtual", layout)
    sw.save(folder / "a.zarr", "text", [text.decode() for text in TEXT], chunks=(5,))
    sw.save(folder / "warm.npy", "data", sw.dataset(folder / "a.h5", "text").lazy[:2])  # imports are not counted
    return folder


SOURCES = {
    **{name: lambda at, name=name: sw.dataset(at / "a.h5", name) for name in ("text", "records", "rows", "virtual")},
    "zarr": lambda at: sw.dataset(at / "a.zarr", "text"),
    "sparse zarr": lambda at: sw.dataset(at / "a.zarr", "text").lazy[::5],
    "str": lambda at: sw.dataset(at / "a.h5", "text").asstr(),
    "reversed": lambda at: sw.dataset(at / "a.h5", "records").lazy[::-1],
    "transposed": lambda at: sw.dataset(at / "a.h5", "table").lazy[...].T,
    "joined": lambda at: sw.concat([sw.dataset(at / "a.h5", "text").lazy[part] for part in np.s_[:700, 700:]]),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_save_to_hdf5_keeps_to_the_budget(folder, path, name):
    source = SOURCES[name](folder)
    with within():
        sw.save(path, "x", source)
    with h5py.File(path) as file:
        assert plain(file["x"][...]) == plain(np.asarray(source))


@pytest.mark.parametrize("name", ["text", "zarr", "transposed", "joined"])
def test_a_save_to_zarr_chooses_chunks_that_fit(folder, tmp_path, name):
    source = SOURCES[name](folder)
    with within(9e6):
        sw.save(tmp_path / "b.zarr", "x", source)
    assert plain(zarr.open_array(tmp_path / "b.zarr/x")[...]) == plain(np.asarray(source))


@pytest.mark.parametrize("output", ["b.h5", "b.zarr"])
def test_the_copy_command_keeps_to_the_budget(folder, tmp_path, output):
    with within(9e6):
        copying.run(str(folder / "a.h5"), "text", str(tmp_path / output), None, None, "keep", False)
    assert plain(sw.load(tmp_path / output, "text")) == TEXT.tolist()


def test_one_long_string_does_not_shrink_the_chunks(tmp_path):
    with sw.config(memory="4MB"):
        sw.save(tmp_path / "a.zarr", "x", ["x" * 3_000_000] + ["a"] * 999)
    assert sw.dataset(tmp_path / "a.zarr", "x").chunks == (1000,)


@pytest.mark.parametrize("name", ["text", "records", "rows"])
def test_a_dataset_is_appended_to_itself_within_the_budget(folder, path, name):
    source = SOURCES[name](folder)
    with sw.open(path, "w") as file, within():
        file.append("x", source.lazy[:1])
        file.append("x", source.lazy[1:])
        file.append("x", file["x"])
    assert plain(sw.dataset(path, "x")[...]) == 2 * plain(source[...])


@pytest.mark.parametrize("name", ["text", "records", "rows", "zarr"])
def test_an_assignment_from_a_dataset_keeps_to_the_budget(folder, path, name):
    source = SOURCES[name](folder)
    with sw.open(path, "w") as file, within():
        file.create("x", source.shape, source.dtype)[::-1] = source
    assert plain(sw.dataset(path, "x")[::-1]) == plain(source[...])


@pytest.mark.parametrize("name", SOURCES)
def test_blocks_have_at_most_max_bytes(folder, name):
    view = source if isinstance(source := SOURCES[name](folder), sw.View) else source.lazy[...]
    expected, seen = view.read(), np.zeros(view.shape, int)
    with within():
        for where, block in view.blocks(max_bytes=300_000):
            assert len(repr(plain(block))) < 330_000 and plain(block) == plain(expected[where])
            seen[where] += 1
    assert (seen == 1).all()


def test_blocks_of_strings_go_on_while_their_file_changes(path):
    with sw.open(path, "w") as file:
        file["x"] = texts = [f"{n}" * 100 for n in range(50)]
        for _, block in file["x"].lazy[...].blocks(max_bytes=1000):
            assert len(block) < 7
            file.append("y", block)
    assert sw.load(path, "y").tolist() == texts


def test_strings_inside_ragged_rows_count(path):
    row = np.dtype([("name", STRING)])
    with h5py.File(path, "w") as file:
        rows = file.create_dataset("x", (8,), h5py.vlen_dtype(row))
        for at in range(8):
            rows[at] = np.array([(b"x" * 1000,)] * 3, row)
    assert [len(block) for _, block in sw.dataset(path).lazy[...].blocks(max_bytes=8000)] == [2] * 4


def test_a_sparse_read_of_zarr_strings_does_not_hold_their_chunks(folder):
    dataset = sw.dataset(folder / "a.zarr", "text")
    with within(8e6):
        strided = dataset[::5]
    assert plain(strided) == TEXT[::5].tolist()


def test_text_files_keep_to_the_budget(folder, tmp_path):
    view = sw.dataset(folder / "a.h5", "text").lazy[590:700]
    with within():
        sw.save(tmp_path / "b.npy", "data", view)
        _export.write(view, tmp_path / "b.csv", lambda _: None, source=folder)
    assert plain(np.load(tmp_path / "b.npy")) == TEXT[590:700].tolist() == (tmp_path / "b.csv").read_bytes().split()


def test_numpy_files_refuse_a_string_that_they_would_cut(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(1,), dtype=str)[:] = np.array(["a\0"], object)
    with raises(ValueError, "NUL"):
        sw.save(tmp_path / "b.npy", "data", sw.dataset(tmp_path / "a.zarr"))

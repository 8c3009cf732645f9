"""What must hold on every system, though each gets there by other calls."""

import os
import shutil
from pathlib import Path, PurePath
from unittest import mock

import h5py
import numpy as np
import pytest
from helpers import WINDOWS, assert_same, raises, values, write
from http_server import serving

import slabwise as sw
from slabwise import _system
from slabwise._base import machine
from slabwise._cli.main import main
from slabwise._stores import durable
from slabwise._write.hdf5.mappings import _relative

ARRAY = values((40, 50))
windows_only = pytest.mark.skipif(not WINDOWS, reason="other systems have no such rule")


def test_any_bytes_at_any_offset(tmp_path):
    data, far = b"\r\n\x1a\n\0end", 2**32 + 5
    descriptor = _system.open_file(str(tmp_path / "far"), os.O_RDWR | os.O_CREAT)
    try:
        _system.allow_holes(descriptor)
        durable.write_all(descriptor, data, far)
        assert (_system.pread(descriptor, 99, far), _system.pread(descriptor, 9, far + 99)) == (data, b"")
        assert sw.raw(tmp_path / "far", "u1", (len(data),), offset=far)[...].tobytes() == data
        _system.ftruncate(descriptor, far + 2)
        durable.read_padded(descriptor, memoryview(got := bytearray(b"????")), far - 1)
        assert got == b"\0\r\n\0"
    finally:
        os.close(descriptor)


@pytest.mark.parametrize("suffix", [".h5", ".npy", ".npz", ".zarr"])
def test_a_path_in_any_script(tmp_path, suffix):
    (folder := tmp_path / "größe 数据 \N{MICROSCOPE}").mkdir()
    for number in range(3):
        sw.save(folder / f"é{number}{suffix}", "data", ARRAY + number)
    assert_same(sw.stack(sw.files(folder, member="data"))[:, 3], ARRAY[3] + np.arange(3, dtype="i4")[:, None])


@pytest.mark.parametrize("start", ["./", ".//", ".///", "././/"])
def test_a_relative_path_with_repeated_slashes_stays_relative(tmp_path, monkeypatch, start):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", ARRAY)
    assert_same(sw.dataset(f"{start}a.npy")[...], ARRAY)


def test_chunks_whose_paths_are_longer_than_260_characters_are_not_taken_for_absent(tmp_path):
    array = values((2,) + (1,) * 24)
    sw.save(tmp_path / "a.zarr", "x", array, chunks=(1,) * 25)
    deep = Path(shutil.move(tmp_path / "a.zarr", tmp_path / ("d" * (235 - len(str(tmp_path))))))
    assert_same(sw.load(deep, "x"), array)


READERS = {
    "opened": lambda path: sw.open(path),
    "read": lambda path: (data := sw.dataset(path), data[...], data[3, 4]),
    "listed": lambda path: (file := sw.open(path), list(file), dict(file["data"].attrs)),
    "joined": lambda path: sw.concat(sw.files(path.parent)),
    "joined and read": lambda path: (data := sw.concat(sw.files(path.parent)), data[...]),
}


@pytest.mark.parametrize("suffix", [".h5", ".npy", ".npz"])
@pytest.mark.parametrize("reader", READERS)
def test_a_reader_keeps_nobody_from_replacing_or_deleting_its_files(tmp_path, reader, suffix):
    (folder := tmp_path / "data").mkdir()
    paths = [folder / f"{number}{suffix}" for number in range(3)]
    for path in paths:
        sw.save(path, "data", ARRAY)
    held = [READERS[reader](paths[1])]
    for path in paths:
        sw.save(new := tmp_path / path.name, "data", -ARRAY)
        os.replace(new, path)
    assert_same(sw.load(paths[1], "data"), -ARRAY)
    held.append(READERS[reader](paths[1]))
    shutil.rmtree(folder)
    assert not os.listdir(tmp_path)


def test_an_open_file_is_replaced_and_deleted_by_name(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.write_bytes(b"old"), new.write_bytes(b"new")
    with open(old, "rb", opener=_system.open_file) as first:
        _system.replace(str(new), str(old))
        with open(old, "rb", opener=_system.open_file) as second:
            _system.unlink(str(old))
            with old.open("xb"):
                assert (first.read(), second.read()) == (b"old", b"new")
    assert os.listdir(tmp_path) == ["old"]


def test_our_writer_and_h5py_exclude_each_other(path):
    write(path, ARRAY)
    with sw.open(path, "a"):
        for mode in ("r", "r+"):
            with pytest.raises(OSError, match="lock"):
                h5py.File(path, mode)
    for mode in ("r", "r+"):
        with h5py.File(path, mode), raises(OSError, "another writer, or in h5py"):
            sw.open(path, "a")


def test_patterns_and_recipes_take_the_systems_separators_and_keep_slashes(tmp_path, capsys):
    for number, name in enumerate(["a", "a1", "aB"]):  # the digit and the capital lie between "/" and "\"
        (tmp_path / name).mkdir()
        write(tmp_path / name / "x.h5", [number])
    joined = sw.concat(sw.files(tmp_path, os.path.join("*", "x.h5"), order="name"))
    sw.save(tmp_path / "all.h5", "all", joined, virtual=True)
    with h5py.File(tmp_path / "all.h5") as file:
        assert [each.file_name for each in file["all"].virtual_sources()] == ["a/x.h5", "a1/x.h5", "aB/x.h5"]
        assert file["all"][...].tolist() == sw.load(tmp_path / "all.h5", "all").tolist() == [0, 1, 2]
    assert main(["slice", str(tmp_path / "a?" / "*.h5"), "data"]) == 0
    assert "[1 2]" in capsys.readouterr().out


def test_a_url_that_went_through_pathlib(tmp_path):
    (tmp_path / "run").mkdir()
    write(tmp_path / "run" / "a.h5", ARRAY)
    with serving(tmp_path) as server:
        assert_same(sw.load(PurePath(server.url("run/a.h5")), "data"), ARRAY)


def test_zarr_names_that_the_disk_cannot_tell_apart_are_refused(tmp_path):
    (tmp_path / "probe").touch()
    tree, store = {"T": ARRAY, "t": -ARRAY}, tmp_path / "a.zarr"
    if (tmp_path / "PROBE").exists():
        with raises(ValueError, "case of its letters"):
            sw.save(store, "/", tree)
        assert not store.exists()
    else:
        sw.save(store, "/", tree)
        np.testing.assert_equal(sw.load(store), tree)


def test_the_machine_has_cores_and_memory():
    assert 1 <= machine.usable_cores() <= os.cpu_count() and 2**28 < machine.memory_bytes() < 2**50


@windows_only
@pytest.mark.parametrize("name", ["..\\outside", "C:x", "a:stream", "nul", "Aux.data", "dot.", "what?"])
def test_a_zarr_name_that_windows_would_misread_is_refused(tmp_path, name):
    sw.save(tmp_path / "outside.zarr", "x", [1])
    (tmp_path / "outside.zarr").rename(tmp_path / "outside")
    sw.save(store := tmp_path / "a.zarr", "x", [1])
    for value in ([2], {}):
        with raises(ValueError, "does not allow"):
            sw.save(store, name, value, overwrite=True)
    assert name not in sw.open(store) and list(sw.open(store)) == ["x"]


@windows_only
def test_a_file_that_another_program_will_not_share_is_left_as_it_was(path):
    write(path, ARRAY)
    with path.open("rb"), raises(PermissionError, "another program has it open"), sw.open(path, "w") as file:
        file["new"] = 1
    assert list(sw.load(path)) == ["data"] and os.listdir(path.parent) == [path.name]


@windows_only
def test_a_replacement_in_two_steps_puts_the_old_file_back_if_the_second_fails(path):
    def rename(source, target, real=os.rename):
        if source.endswith("-new") and target.endswith(".h5"):
            raise OSError(5, "the disk failed")
        real(source, target)

    write(path, ARRAY)
    with (
        mock.patch("slabwise._system.windows._replace_open_file", side_effect=OSError(0, "", None, 87)),
        mock.patch.object(os, "rename", rename),
        raises(OSError, "the disk failed"),
    ):
        sw.open(path, "w").close()
    assert list(sw.load(path)) == ["data"] and os.listdir(path.parent) == [path.name]


@windows_only
def test_a_recipe_names_a_file_on_another_drive_in_full(tmp_path):
    source = Path(__file__).with_name("absent.h5")
    if source.drive == tmp_path.drive:
        pytest.skip("the tests are on the drive of the temporary folder")
    assert _relative(str(source), str(tmp_path / "all.h5")) == source.as_posix()

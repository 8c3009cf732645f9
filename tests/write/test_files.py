import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import h5py
import ml_dtypes
import numpy as np
import pytest
from helpers import FILTERS, assert_same, overwrite, raises, run_python, symlink, values, write

import slabwise as sw
from slabwise import _system
from slabwise._write.hdf5 import known_names
from slabwise._write.hdf5.writer import Writer


@pytest.mark.parametrize(
    ("name", "stored"), [("data/", "data"), ("/data", "data"), ("//a//b/", "a/b"), ("./a/./é", "a/é")]
)
def test_names_mean_what_they_seem_to(path, name, stored):
    sw.save(path, name, [1])
    with h5py.File(path) as file:
        assert file[stored][0] == sw.load(path, name)[0] == 1


def test_dicts_merge_and_overwrite_replaces_only_what_it_names(path):
    sw.save(path, "run", {"a": 1, "sub": {"b": 2, "c": 3}, "none": {}}, attrs={"seed": 5})
    sw.save(path, "run", {"sub/b": "two", "d": 4}, overwrite=True)
    assert sw.load(path) == {"run": {"a": 1, "sub": {"c": 3, "b": "two"}, "none": {}, "d": 4}}
    assert sw.open(path)["run"].attrs["seed"] == 5


def test_modes(path):
    with sw.open(path, "x") as file:
        file["a"] = 1
        assert not path.exists()
    with raises(FileExistsError, "scan.h5", "'x'"):
        sw.open(path, "x")
    path.chmod(0o640)
    symlink(path.with_name("link.h5"), path)
    with sw.open(path.with_name("link.h5"), "w") as file:
        file["b"] = 2
    assert (sw.load(path), path.stat().st_mode & 0o777) == ({"b": 2}, 0o640)
    before = path.stat()
    sw.open(path, "a").close()
    assert path.stat().st_mtime_ns == before.st_mtime_ns
    path.write_bytes(b"")
    sw.save(path, "c", 3)
    assert sw.load(path) == {"c": 3}


@pytest.mark.parametrize("mode", "aw")
def test_an_exception_undoes_everything_since_the_commit(path, mode):
    sw.save(path, "old", 0)
    with pytest.raises(ZeroDivisionError), sw.open(path, mode) as file:
        file["kept"] = values((5000,))
        file.commit()
        committed = path.read_bytes()
        assert file["kept"].lazy[...].explain().reader == "native"
        file["kept"][...] = 0
        file["lost"] = 2
        assert (file["kept"][7], file["lost"][()]) == (0, 2)
        raise ZeroDivisionError
    assert path.read_bytes() == committed and os.listdir(path.parent) == [path.name]
    with raises(ValueError, "closed"):
        file["late"] = 1


def test_attributes_and_deleting(path):
    notes = {
        "units": "counts",
        "n": 3,
        "on": True,
        "axes": ["y", "x"],
        "large": np.arange(20_000),
        "u": np.array(["é"]),
    }
    write(path, [1])
    with sw.open(path, "a") as file:
        file.write("g/x", [1], attrs=notes)
        file["g/x"].attrs["n"] = 4.5
        file.attrs.update(a=1, b=2)
        del file.attrs["a"], file["data"]
        with raises(KeyError, "no attribute 'a'"):
            del file.attrs["a"]
        with raises(KeyError, "Did you mean 'g/x'?"):
            del file["g/xx"]
    with h5py.File(path) as file:
        assert (list(file), dict(file.attrs)) == (["g"], {"b": 2})
        np.testing.assert_equal(dict(file["g/x"].attrs), {**notes, "n": 4.5})


def test_appending_to_a_fixed_dataset_keeps_its_settings(path):
    array = write(path, values((5, 4)), chunks=(2, 4), compression="lzf", fletcher32=True, fillvalue=9)
    with h5py.File(path, "r+") as file:
        file["data"].attrs["units"] = "m"
    with sw.open(path, "a") as file:
        view = file["data"].lazy[-1]
        file.append("data", array)
        file.append("loss", 0.5), file.append("loss", [0.25])
        assert_same(view.read(), array[-1])
    with h5py.File(path) as file:
        stored = file["data"]
        assert (stored.compression, stored.fillvalue, stored.attrs["units"]) == ("lzf", 9, "m")
        assert_same(stored[...], np.concatenate([array, array]))
        assert file["loss"][...].tolist() == [0.5, 0.25]


def test_threads_share_a_writer(path):
    with sw.open(path, "w") as file, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: (file.append("log", [n]), file["log"][-1], n % 9 or file.commit()), range(60)))
    assert sorted(sw.load(path, "log")) == list(range(60))


def cyclic():
    value = {}
    value["self"] = value
    return value


BAD_CALLS = [
    (lambda f: f.write("", [1]), ValueError, "needs a name"),
    (lambda f: f.write("/", [1]), ValueError, "needs a name"),
    (lambda f: f.create("/", 1, "u1"), ValueError, "group"),
    (lambda f: f.write("a\0b", [1]), ValueError, "NUL"),
    (lambda f: f.write("x", [1]), ValueError, "overwrite=True"),
    (lambda f: f.write("/", {"fine": 1, "x": 2}), ValueError, "/x exists"),
    (lambda f: f.write("g", [1], overwrite=True), ValueError, "/g is a group"),
    (lambda f: f.write("x/y", [1]), ValueError, "/x is a dataset"),
    (lambda f: f.write("x", {"y": 1}, overwrite=True), ValueError, "/x is a dataset"),
    (lambda f: f.write("n", {"a": 1, "a/b": 2}), ValueError, "/n/a is named twice"),
    (lambda f: f.write("n", {"ok": 1, "sub": {"bad": object()}}), TypeError, "/n/sub/bad"),
    (lambda f: f.write("n", {"groups": [{"lr": None, "hook": print}]}), TypeError, "/n/groups/0/hook"),
    (lambda f: f.write("n", {frozenset(): 1}), TypeError, "key frozenset()"),
    (lambda f: f.write("n", cyclic()), ValueError, "itself"),
    (lambda f: f.write("n", [[1], [2, 3]], dtype="i4"), ValueError, "ragged"),
    (lambda f: f.append("n", ["a", 1]), TypeError, "value[1]"),
    (lambda f: f.append("n", "a\0b"), ValueError, "NUL"),
    (lambda f: f.write("n", [1, 300], dtype="u1"), ValueError, "300"),
    (lambda f: f.write("n", [1], dims=("a", "b")), ValueError, "has 1 axes"),
    (lambda f: f.write("n", [1], dims="a/b"), ValueError, "cannot name a dimension"),
    (lambda f: f.write("n", [1], dims="g"), ValueError, "/g is no coordinate"),
    (lambda f: f.write("n", {"a": [1]}, dims="a"), TypeError, "one array"),
    (lambda f: f.append("x", [[1, 2, 3]], dtype="f4"), TypeError, "has the dtype uint8"),
    (lambda f: f.append("x", [[1, 2, 3]], dims=("a", "b")), ValueError, "has the dims"),
    (lambda f: f.link("x", "/g"), ValueError, "/x exists"),
    (lambda f: f.link("n", ""), ValueError, "cannot point"),
    (lambda f: f.link("n", "/nothing", hard=True), KeyError, "nothing"),
    (lambda f: f.link("n", "/data", file="other.h5", hard=True), ValueError, "another file"),
    (lambda f: f.link("x", "/x", hard=True, overwrite=True), ValueError, "would go with it"),
    (lambda f: f.move("g", "g/inside"), ValueError, "into itself"),
    (lambda f: f.move("g", "x"), ValueError, "/x exists"),
    (lambda f: f.move("gg", "n"), KeyError, "Did you mean 'g'?"),
    (lambda f: f.copy("g", "x"), ValueError, "/x is a dataset"),
    (lambda f: f.copy([1], "n"), TypeError, "not a list"),
    (lambda f: f["x"].resize(5), ValueError, "axis="),
    (lambda f: f["x"].resize(5, axis=2), IndexError, "no axis 2"),
    (lambda f: f["x"].resize((-1, 3)), ValueError, "at least 0"),
    (lambda f: f["x"].resize((2**62, 3)), ValueError, "cannot hold"),
    (lambda f: f.write("n", np.ones(2, ml_dtypes.int4)), TypeError, "int4"),
    (lambda f: f.write("n", [1], compression="zip"), ValueError, "Did you mean 'gzip'?"),
    (lambda f: f.write("n", [1], compression=("gzip", 11)), ValueError, "0 to 9"),
    (lambda f: f.write("n", [1], chunks=(1, 1)), ValueError, "do not match"),
    (lambda f: f.write("n", [1], chunks=(0,)), ValueError, "at least 1"),
    (lambda f: f.write("n", [1], attrs={"a": {}}), TypeError, "attribute 'a'"),
    (lambda f: f.create("n", 2, "u1", fill_value=300), ValueError, "300"),
    (lambda f: f.append("x", [[1, 2]]), ValueError, "(1, 2)"),
    (lambda f: f.append("x", [1, 2, 3]), ValueError, "value[None]"),
    (lambda f: f.append("x", [[1, 2, 300]]), ValueError, "300"),
    (lambda f: f.append("g", [1]), TypeError, "group"),
    (lambda f: f.append("twice", [1]), ValueError, "other names"),
    (lambda f: f["x"].__setitem__(..., [[1, 2, 3], [4, 5, 0.5]]), ValueError, "0.5"),
    (lambda f: f["x"].__setitem__(0, "text"), TypeError, "cannot cast"),
    (lambda f: f["x"].__setitem__(0, [1, 2]), ValueError, "does not fit"),
    (lambda f: f["x"].__setitem__(2, 1), IndexError, "out of range"),
    (lambda f: f["x"].__setitem__([0, 2], 1), IndexError, "out of range"),
    (lambda f: f["x"].__setitem__([0, 1], [[1, 2, 3], [4, 5, 256]]), ValueError, "256"),
    (lambda f: f["out/data"].__setitem__(0, 1), ValueError, "external link"),
    (lambda f: f.write("out/new", 1), ValueError, "external link"),
    (lambda f: f["virtual"].__setitem__(0, 1), ValueError, "virtual"),
    (lambda f: f.__delitem__("/"), ValueError, "delete"),
]


@pytest.mark.parametrize(("call", "builtin", "cause"), BAD_CALLS, ids=range(len(BAD_CALLS)))
def test_a_bad_call_changes_nothing_even_if_caught(path, call, builtin, cause):
    write(path.with_name("other.h5"), [1])
    with h5py.File(path, "w") as file:
        file.update({"x": np.ones((2, 3), "u1"), "g/y": [1], "out": h5py.ExternalLink("other.h5", "/")})
        file["twice"] = file["g/y"]
        file.create_virtual_dataset("virtual", h5py.VirtualLayout((1,), "u1"))
    before = path.read_bytes()
    with sw.config(memory=8), sw.open(path, "a") as file:
        with raises(builtin, "scan.h5", cause):
            call(file)
        assert file["x"][0, 0] == 1
    assert path.read_bytes() == before


def test_a_failed_save_creates_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for call in (
        lambda: sw.save("data", "out.h5", [1]),
        lambda: sw.save("/a/b", tmp_path / "o", 1),
        lambda: sw.load("x", "o.h5"),
    ):
        with raises(ValueError, "swapped"):
            call()
    with raises(TypeError):
        sw.save("out.h5", "x", object())
    with raises(FileNotFoundError, os.path.join("gone", "out.h5")):
        sw.save("gone/out.h5", "x", 1)
    assert not os.listdir(tmp_path)


def test_files_that_cannot_be_written(tmp_path, path):
    np.save(tmp_path / "a.npy", [1])
    with raises(OSError, "a.npy", "not an HDF5"):
        sw.open(tmp_path / "a.npy", "a")
    assert np.load(tmp_path / "a.npy") == 1
    with raises(IsADirectoryError):
        sw.open(tmp_path, "w")
    write(path, [1])
    with raises(OSError, "mode 'a'"):
        sw.dataset(path)[0] = 2
    path.chmod(0o444)
    for mode in "aw":
        with raises(PermissionError, "scan.h5", "read-only"):
            sw.open(path, mode)


@pytest.mark.parametrize("exists", [False, True])
def test_a_second_writer(path, exists):
    if exists:
        sw.save(path, "old", 0)
    with sw.open(path, "a") as first:
        first["x"] = 1
        for mode in "aw":
            with raises(OSError, "scan.h5", "another writer"):
                sw.open(path, mode)
        first.commit()
        with pytest.raises(OSError, match="lock"):
            h5py.File(path, "r+")
    with h5py.File(path, "r+"), raises(OSError, "another writer"):
        sw.save(path, "y", 2)
    assert sw.load(path, "x") == 1


def test_a_source_that_fails_midway_ends_the_transaction(tmp_path, path):
    write(tmp_path / "in.h5", values((4, 100)), chunks=(1, 100), fletcher32=True)
    with h5py.File(tmp_path / "in.h5", "r+") as file:
        file["data"].id.write_direct_chunk((3, 0), b"\1" * 404)
    sw.save(path, "old", 0)
    with sw.config(memory=1600), sw.open(path, "a") as file:
        with raises(OSError, "in.h5", "checksum"):
            file["new"] = sw.dataset(tmp_path / "in.h5")
        with raises(ValueError, "undid all changes"):
            file.commit()
    assert sw.load(path) == {"old": 0}


def test_load_refuses_a_cycle(path):
    with h5py.File(path, "w") as file:
        file["a/up"] = h5py.SoftLink("/")
    with raises(ValueError, "/a/up"):
        sw.load(path)


def test_changes_follow_soft_links_and_never_parse_the_file(path):
    with h5py.File(path, "w") as file:
        file.update({"a/b/x": [1], "a/near": h5py.SoftLink("b"), "far": h5py.SoftLink("/a/near")})
        file.update(alias=h5py.SoftLink("far/x"), gone=h5py.SoftLink("/nothing"), loop=h5py.SoftLink("/loop"))
    with sw.open(path, "a") as file:
        alias = file["alias"]
        with mock.patch.object(Writer, "root", side_effect=AssertionError):
            file.write("far/sub/y", 2, attrs={"n": 1})
            file.append("alias", [5])
            alias[0], alias.attrs["unit"] = 4, "m"
            file.write("far/x", [4, 5], overwrite=True, attrs={"unit": "s"})
            del file["far/sub"], file["gone"]
            file.write("far/sub", 3)
        with raises(KeyError, "cycle"):
            file["loop/x"] = 1
        with raises(KeyError, "has no 'alias/x'"):
            del file["alias/x"]
        del file["loop"]
    np.testing.assert_equal(sw.load(path, "a/b"), {"x": [4, 5], "sub": 3})


def test_damage_that_a_check_meets_is_named(path):
    sw.save(path, "g/x", [1])
    overwrite(path, path.read_bytes().rindex(b"OHDR") + 8, b"\xff" * 8)
    before = path.read_bytes()
    with sw.open(path, "a") as file, raises(OSError, "scan.h5", "/g/x", "damaged"):
        file.append("g/x", [2])
    assert path.read_bytes() == before


def test_a_flushed_overlay_reads_as_a_whole_file(path):
    sw.save(path, "old", values((5000,)))
    with sw.open(path, "a") as file:
        file["old"][7] = -1
        file.append("log", [1, 2], compression="gzip")
        writer = file._handle.writer
        writer.flush()
        writer.overlay.read_at(0, image := bytearray(writer.overlay.size))
    path.write_bytes(image)
    with h5py.File(path) as file:
        assert (file["old"][7], file["log"][...].tolist()) == (-1, [1, 2])


def test_a_name_is_taken_under_every_name_of_its_group(path):
    with h5py.File(path, "w") as file:
        file["b"] = file.create_group("a")
    with sw.open(path, "a") as file:
        file["a/new/x"], file["b/new/y"] = 1, 2
        for name in ("a/new/x", "a/new/y", "b/new/x"):
            with raises(ValueError, "exists"):
                file[name] = 3
    assert sw.load(path, "a") == {"new": {"x": 1, "y": 2}}


def test_many_small_arrays_reach_the_disk_in_few_writes(path, monkeypatch):
    monkeypatch.setattr(known_names, "_MOST_PATHS", 250)
    arrays = {f"g{number % 3}/{number}": values((number % 7 + 1,), seed=number) for number in range(600)}
    with mock.patch.object(_system, "pwrite", side_effect=_system.pwrite) as pwrite, sw.open(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
        for name in ("g0/0", "g2/599"):
            with raises(ValueError, "exists"):
                file[name] = 1
    assert pwrite.call_count < 30
    with h5py.File(path) as file:
        np.testing.assert_equal({name: file[name][...] for name in arrays}, arrays)


@pytest.mark.parametrize("number", [True, 0.5, -(2**63), 2**63 - 1, np.float16(1), np.timedelta64(3, "s")])
def test_a_number_has_the_dtype_that_numpy_gives_it(path, number):
    sw.save(path, "x", number)
    assert_same(sw.load(path, "x"), np.asarray(number)[()])


def test_the_plugins_that_netcdf4_brings_are_not_used(path):
    pytest.importorskip("netCDF4")
    write(path, np.ones((100, 100), "i4"), **FILTERS["blosc"])
    code = """
        import os, sys, numpy as np, slabwise as sw
        os.environ.pop("HDF5_PLUGIN_PATH", None)
        import netCDF4
        with sw.open(sys.argv[1], "a") as file:
            file.append("data", np.ones((2, 100), "i4"))
        print(sw.load(sys.argv[1], "data").sum())
    """
    assert run_python(code, path) == "10200"

import io
import pickle

import fsspec
import h5py
import numpy as np
import pytest
import xarray as xr
from helpers import FILTERS, assert_same, raises, values, write

import slabwise as sw


@pytest.fixture
def linked(path):
    with h5py.File(path, "w") as file:
        file.update({"a/x": [1], "a/null": h5py.Empty("f4"), "type": np.dtype("i2"), "z/y": 2})
        file.update({"a/again": file["a"], "z/x": file["a/x"], "gone": h5py.SoftLink("/nothing")})
        file.update(loop=h5py.SoftLink("loop"), near=h5py.SoftLink("z/y"), out=h5py.ExternalLink("lost.h5", "/data"))
    return path


def test_a_walk_meets_each_object_once(linked):
    with h5py.File(linked) as file:
        file.visit((expected := []).append)
    with sw.open(linked) as file:
        assert [(path, member.name) for path, member in file.walk()] == [(path, f"/{path}") for path in expected]
        assert [path for path, _ in file["z"].walk()] == ["x", "y"]


def test_a_broken_link_stops_nothing(linked):
    with sw.open(linked) as file:
        assert [name for name, member in file.items() if member is None] == ["gone", "loop", "out"]
        assert None in file.values() and file["z"] in file.values() and len(list(file["a"].values())) == 3
        assert [tuple(file.getlink(name)) for name in ("a/x", "/", "gone", "out")] == [
            ("hard", None, None),
            ("hard", None, None),
            ("soft", "/nothing", None),
            ("external", "/data", "lost.h5"),
        ]
        with raises(KeyError, "Did you mean 'near'?"):
            file.getlink("neer")
    with sw.open(linked, "a") as file:
        del file["a/again"]
    loaded = sw.load(linked)
    assert (loaded["gone"], loaded["out"], loaded["near"], loaded["a"]["null"]) == (None, None, 2, h5py.Empty("f4"))


def test_a_datasets_properties(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("g/x", (2, 3, 4), ">f4", maxshape=(None, 5, 4), fillvalue=-1, **FILTERS["shuffle+gzip"])
        file.create_dataset("text", (2,), h5py.string_dtype(), fillvalue="none")
        file.create_dataset("packed", data=values((9,)), **FILTERS["bitshuffle-lz4+fletcher32"])
        file.update({"g/time": [1, 2], "null": h5py.Empty("i2")})
        file["g/x"].dims[0].attach_scale(file["g/time"])
        file["g/x"].dims[2].label = "energy"
    with sw.open(path) as file:
        x = file["g/x"]
        assert (x.compression, x.maxshape, x.fillvalue, x.dims) == ("gzip", (None, 5, 4), -1, ("time", None, "energy"))
        assert x.parent == file["g"] and x.parent.parent == file == file.parent and x.parent["time"].dims == ("time",)
        assert (file["text"].fillvalue, file["text"].compression, file["text"].maxshape) == (b"none", None, (2,))
        assert (file["packed"].compression, file["null"].maxshape, file["null"].dims) == ("bitshuffle-lz4", None, ())
    np.savez_compressed(path.with_name("a.npz"), **{"run/x": values((2, 3))})
    ((name, x),) = sw.open(path.with_name("a.npz")).walk()
    assert (name, x.maxshape, x.fillvalue, x.dims, x.parent.name) == ("run/x", (2, 3), 0, (None, None), "/")
    assert x.parent.getlink("run/x").kind == "hard"


def test_names_that_only_h5py_has_say_what_to_call(linked):
    with sw.open(linked) as file:
        for owner, name, instead in [
            (file, "create_dataset", "group.write("),
            (file, "visititems", "walk()"),
            (file["a/x"], "astype", "read(dtype="),
            (file.attrs, "create", "attrs[name] ="),
        ]:
            with raises(AttributeError, name, instead):
                getattr(owner, name)
        assert not hasattr(file, "anything")
    with raises(TypeError, "slabwise.open("):
        sw.File(linked, "r")


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_load_follows_references(path, libver):
    array, pair = values((6, 8)), np.dtype([("n", "u1"), ("to", h5py.ref_dtype)])
    with h5py.File(path, "w", libver=libver) as file:
        x, file["g/name"] = file.create_dataset("x", data=array), "é"
        keys = [
            np.s_[1:3, ::2],
            array % 5 == 0,
            np.s_[[0, 1, 4]],
            ...,
            np.s_[2:2],
            np.s_[h5py.MultiBlockSlice(0, 3, 2, 2)],
        ]
        file["regions"] = np.array([x.regionref[key] for key in keys], h5py.regionref_dtype)
        expected = [x[region] for region in file["regions"]]
        file["objects"] = np.array([x.ref, file["g"].ref, h5py.Reference(), file.ref], h5py.ref_dtype)
        file["pairs"], file["one"] = np.array([(1, file["g/name"].ref)], pair), x.ref
        itself = file.create_dataset("itself", (), h5py.ref_dtype)
        itself[()] = itself.ref
    loaded = sw.load(path)
    for got, by_key, wanted in zip(loaded["regions"], sw.dataset(path, "regions"), expected, strict=True):
        assert wanted.size == got.size == 0 or np.array_equal(got, wanted)
        assert_same(sw.dataset(path, "x")[by_key], got)
    assert_same(loaded["objects"][0], array), assert_same(loaded["one"], array)
    assert loaded["objects"][1:].tolist() == [{"name": "é"}, None, "/"] and loaded["itself"] == "/itself"
    assert loaded["pairs"].tolist() == [(1, "é")] and sw.load(path, "objects")[3]["g"] == {"name": "é"}


def test_a_long_chain_of_references_ends(path):
    with h5py.File(path, "w") as file:
        file["0"] = 0
        for number in range(1, 300):
            file[str(number)] = np.array([file[str(number - 1)].ref] * 2, h5py.ref_dtype)
    assert sw.load(path, "40")[1][0].shape == (2,)
    with raises(OSError, "nested past the limit"):
        sw.load(path, "299")


def test_load_gives_matlabs_cells_text_and_empties(path):
    with h5py.File(path, "w", userblock_size=512) as file:

        def put(name, kind, data, **attrs):
            file[name] = data
            file[name].attrs.update(MATLAB_class=np.bytes_(kind), **attrs)
            return file[name].ref

        def characters(*rows):
            return np.array([np.frombuffer(row.encode("utf-16-le"), "u2") for row in rows]).T

        inner = [put("#refs#/a", "char", characters("é😀")), put("#refs#/b", "double", [[1.0, 2]])]
        inner.append(put("#refs#/c", "double", np.array([0, 3], "u8"), MATLAB_empty=np.uint8(1)))
        put("cell", "cell", np.array(inner, h5py.ref_dtype)[:, None])
        put("s/rows", "char", characters("ab", "cd")), put("s/none", "char", np.zeros(2, "u8"), MATLAB_empty=1)
    loaded = sw.load(path)
    assert (list(loaded), loaded["cell"].shape, loaded["cell"][0, 0]) == (["cell", "s"], (3, 1), "é😀")
    assert_same(loaded["cell"][1, 0], np.array([[1.0, 2]])), assert_same(loaded["cell"][2, 0], np.empty((3, 0)))
    assert (loaded["s"]["rows"].tolist(), loaded["s"]["none"]) == (["ab", "cd"], "")


class Stingy:
    """It has no `readinto`, and gives a few bytes at a time."""

    def __init__(self, path):
        self._file = io.BytesIO(path.read_bytes())
        self.seek, self.tell = self._file.seek, self._file.tell

    def read(self, count):
        return self._file.read(min(count, 100))


@pytest.mark.parametrize("kind", ["h5", "npz"])
def test_file_objects_are_sources(tmp_path, kind):
    array, path = values((30, 40)), tmp_path / f"a.{kind}"
    sw.save(path, "x", array, compression="gzip")
    (memory := fsspec.filesystem("memory")).pipe(str(path), path.read_bytes())
    with path.open("rb") as plain, memory.open(str(path)) as remote, fsspec.open(path) as local:
        for file in (plain, remote, local, io.BytesIO(path.read_bytes()), Stingy(path)):
            with sw.open(file) as opened:
                assert_same(opened["x"][[3, 1], ::7], array[[3, 1], ::7])
            assert_same(sw.load(file, "x"), array)
            assert sw.dataset(file).to_dask((7, 40)).sum().compute() == array.sum()
        data = sw.open(plain)
    memory.rm(str(path))
    with sw.config(cache=0), raises(ValueError, "is closed"):
        data["x"][...]
    assert_same(pickle.loads(pickle.dumps(sw.dataset(io.BytesIO(path.read_bytes()))))[...], array)


def test_a_file_object_in_xarray(path):
    data = xr.Dataset({"t": ("x", [1.5, 2])}, {"x": [3, 4]})
    sw.save(path, "/", data)
    with path.open("rb") as file:
        for source in (file, io.BytesIO(path.read_bytes())):
            with xr.open_dataset(source, engine="slabwise", chunks={}) as opened:
                xr.testing.assert_identical(opened.load(), data)


def test_file_objects_that_cannot_serve(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    write("local.h5", [1])
    with h5py.File(upload := io.BytesIO(), "w") as file:
        file["out"] = h5py.ExternalLink("local.h5", "/data")
    assert sw.open(upload).get("out") is None
    with raises(OSError, "can only be read"):
        sw.save(upload, "x", 1)
    with raises(TypeError, "'rb'"):
        sw.open(io.StringIO())
    with raises(OSError, "cannot seek"):
        sw.open(io.RawIOBase.__new__(type("Stream", (io.RawIOBase,), {})))
    with raises(TypeError, ".open()"):
        sw.open(fsspec.open("memory://a.h5"))

"""What h5py's users do to a file that exists."""

import datetime
import sys
import zipfile

import h5py
import ml_dtypes
import numpy as np
import pytest
from h5py import h5d, h5s, h5t
from helpers import any_keys, assert_same, raises, values, write
from hypothesis import given
from hypothesis import strategies as st

import slabwise as sw
from slabwise._cli.main import main


@given(st.sampled_from([(), (5,), (4, 3, 5), (3, 2, 150)]), st.sampled_from([None, "gzip"]), st.data())
def test_assignment_takes_every_key_that_numpy_takes(tmp_path_factory, shape, compression, data):
    path, expected = tmp_path_factory.mktemp("keys") / "keys.h5", np.array(values(shape))
    with sw.config(memory=data.draw(st.sampled_from([4000, 2**28]))), sw.open(path, "w") as file:
        file.write("x", expected, compression=compression, chunks=compression and shape and (2,) * len(shape))
        for seed in range(4):
            key = data.draw(any_keys(shape))
            try:
                full = np.shape(expected[key])
            except (IndexError, DeprecationWarning):
                with raises(IndexError):
                    file["x"][key] = 0
                continue
            file["x"][key] = expected[key] = values(full[data.draw(st.integers(0, len(full))) :], "i2", seed) - 999
    with h5py.File(path) as file:
        assert_same(file["x"][...], expected)


def test_outer_indices_regions_and_fields(path):
    records = np.zeros(4, [("a", "f4"), ("b", "f4"), ("pair", "i2", 2), ("name", h5py.string_dtype())])
    records["name"] = b"old"
    with h5py.File(path, "w") as file:
        file.update(x=np.zeros((3, 4), "i4"), records=records, two=np.zeros(2, "f4,f4"))
        file.attrs["corner"] = file["x"].regionref[2:, 2:]
    with sw.open(path, "a") as file:
        file["x"].oindex[[0, 1], [3, 0]] = [[1, 2], [3, 4]]
        file["x"][file.attrs["corner"]] = [[5, 6]]
        table = file["records"]
        table["a"], table["pair", 1:3], table[[3, 0], "name"] = 1.5, [7, 8], ["é", "first"]
        table["b", "a", 2] = (3, 4)
        file["two"][["f1", "f0"]] = [(1, 2)] * 2
        with raises(ValueError, "Did you mean 'pair'?"):
            table["pairs"] = 1
        with raises(TypeError, "other names"):
            file["two"][0] = np.zeros((), "f4,f4,f4")
    with h5py.File(path) as file:
        assert file["x"][...].tolist() == [[2, 0, 0, 1], [4, 0, 0, 3], [0, 0, 5, 6]]
        assert file["records"]["a"].tolist() == [1.5, 1.5, 4, 1.5] and file["records"]["b"].tolist() == [0, 0, 3, 0]
        assert file["records"]["pair"].tolist() == [[0, 0], [7, 8], [7, 8], [0, 0]]
        assert file["records"]["name"].tolist() == [b"first", b"old", b"old", "é".encode()]
        assert file["two"][0].tolist() == (2, 1)


def test_records_with_text_and_dates(path):
    dtype = np.dtype([("name", "U4"), ("at", "M8[s]"), ("note", object), ("inner", [("tags", "U2", 2)])])
    noon = datetime.datetime(2024, 1, 2, 12)
    rows = [("é", noon, "any length", (["a", "b"],)), ("four", noon.date(), "", (["", "cd"],))]
    expected = np.array(rows, dtype)
    with sw.open(path, "w") as file:
        file.write("whole", expected, compression="gzip")
        file.write("typed", rows, dtype=dtype)
        file.append("log", rows[0], dtype=dtype), file.append("log", [rows[1]])
        file.create("made", 2, dtype)[...] = expected
        file.append("times", noon), file.append("times", [noon.date()])
        with raises(ValueError, "does not fit"):
            file["log"]["at", 0] = noon.replace(microsecond=5)
    for name in ("whole", "typed", "log", "made"):
        assert sw.load(path, name).dtype == dtype and (sw.load(path, name) == expected).all()
    assert_same(sw.load(path, "times"), expected["at"].astype("M8[us]"))
    with h5py.File(path) as file:
        assert (file["log"][0]["name"].decode(), file["log"][0]["at"]) == ("é", np.datetime64(noon))


def test_bytes_are_text(path):
    with h5py.File(path.with_name("in.h5"), "w") as file:
        file.update(varying="é", fixed=np.bytes_("ab"), nothing=np.bytes_(""))
        file.attrs.create("latin", b"\xb5m", dtype=h5py.string_dtype("ascii"))
    with sw.open(path.with_name("in.h5")) as source, sw.open(path, "w") as file:
        file.write("t", b"scan", attrs={"units": b"mm", **source.attrs})
        for name, member in source.items():
            file[name] = member[()]
        file.append("lines", b"one"), file.append("lines", [b"two"])
        file.create("octets", 2, "u1")[...] = b"ab"
        file.create("short", 1, "S3")[0] = b"ab"
    with h5py.File(path) as file:
        assert (file["t"][()], dict(file["t"].attrs)) == (b"scan", {"units": "mm", "latin": "\udcb5m"})
        assert [file[name][()] for name in ("varying", "fixed", "nothing")] == ["é".encode(), b"ab", b""]
        assert [file[name][...].tolist() for name in ("lines", "octets", "short")] == [
            [b"one", b"two"],
            [97, 98],
            [b"ab"],
        ]


def narrowed(base, **settings):
    stored = base.copy()
    for name, value in settings.items():
        getattr(stored, f"set_{name}")(*np.atleast_1d(value).tolist())
    return stored


def in_a_record(member):
    stored = h5t.create(h5t.COMPOUND, 2 * member.get_size())
    stored.insert(b"field", 0, h5t.array_create(member, (2,)))
    return stored


@pytest.mark.parametrize(
    ("stored", "fits", "misfit"),
    [
        (narrowed(h5t.C_S1, size=4), b"abc", b"abcd"),
        (narrowed(h5t.C_S1, size=4), b"", np.bytes_(b"a\0b")),
        (narrowed(h5t.C_S1, size=4, cset=h5t.CSET_UTF8), "é".encode(), "éé"),
        (h5t.C_S1, b"a", b"ab"),
        (narrowed(h5t.FORTRAN_S1, size=4), b"abcd", b"ab "),
        (narrowed(h5t.STD_I16LE, precision=12), -2048, 2048),
        (narrowed(h5t.IEEE_F32LE, fields=(23, 18, 5, 0, 18), ebias=15, precision=24), 1.5, 1e6),
        (h5t.py_create(h5py.enum_dtype({"A": 0, "B": 4}, "u1"), logical=True), 4, 3),
        (in_a_record(narrowed(h5t.C_S1, size=2)), ([b"a", b"b"],), ([b"a", b"bc"],)),
        (h5t.vlen_create(h5t.STD_U8LE), [1, 2, 3], [1, 300]),
    ],
    ids=range(10),
)
def test_a_value_that_the_stored_type_would_cut_is_refused(path, stored, fits, misfit):
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"x", stored, h5s.create_simple((1,)))
    with sw.open(path, "a") as file:
        file["x"][0] = fits
        file.append("x", [fits])
        with raises(ValueError, "scan.h5", "/x"):
            file["x"][1] = misfit
        with raises(ValueError, "scan.h5", "/x"):
            file.append("x", [misfit])
    with h5py.File(path) as file:
        np.testing.assert_equal([np.asarray(each).tolist() for each in file["x"][...]], [fits] * 2)


def test_links_and_moves(path):
    write(path.with_name("raw.h5"), [5])
    with sw.open(path, "w") as file:
        file["entry/detector/data"] = [1, 2]
        file.link("entry/data/data", "/entry/detector/data")
        file["entry"].link("twin", "detector", hard=True)
        file.link("entry/raw", "/data", file="raw.h5")
        file["later"], file["far"] = h5py.SoftLink("/nothing"), file.getlink("entry/raw")
        file.link("later", file["entry/twin"], overwrite=True)
        file["entry/twin/more"] = 3
        with raises(ValueError, "exists"):
            file["entry/detector/more"] = 4
        with raises(ValueError, "into itself"):
            file.move("entry/detector", "entry/twin/inside")
        file.append("old/log", [1]), file.move("old", "new/é"), file.move("far", "moved")
        file.append("old/log", [2]), file.append("new/é/log", [3])
    with h5py.File(path) as file:
        assert file["entry/twin"] == file["entry/detector"] == file["later"] and file["entry/data/data"][1] == 2
        assert (file.get("moved", getlink=True).filename, file["entry/raw"][0]) == ("raw.h5", 5)
        assert (file["old/log"][...].tolist(), file["new/é/log"][...].tolist()) == ([2], [1, 3])


@pytest.mark.parametrize(("dtype", "fill"), [("i4", 9), ("S2", b"no"), ("i1,f4", (1, 2)), (str, b"")])
def test_resizing_along_any_axis_shows_the_fill_value(path, dtype, fill):
    with sw.open(path, "w") as file:
        data = file.create("x", (3, 30_001), dtype, chunks=(2, 20_000), fill_value=fill or 0, attrs={"units": "m"})
        data[:, 20_000:] = other = b"x" if dtype is str else np.zeros((), dtype).item()
        data.resize(4, axis=0), data.resize((5, 30_002))
        assert data[2:, -2:].tolist() == [[other, fill], [fill, fill], [fill, fill]]
        data.resize(1, -2), data.resize(2, 0)
        assert (data.shape, data.maxshape, data.attrs["units"]) == ((2, 30_002), (None, None), "m")
        assert data[:, -2].tolist() == [other, fill] and np.asarray(data.fillvalue).tolist() == fill


def test_dtype_and_attrs_wherever_a_dataset_is_made(path):
    with sw.open(path, "w") as file:
        file.write("a", {"x": [1, 2], "y": np.ones(2)}, dtype="f2")
        file.append("b", 1, dtype="f4", attrs={"units": "s"}), file.append("b", 0.1, attrs={"last": 1})
        file.write("c", ["é", "long"], dtype=str), file.write("d", [1.5], dtype=ml_dtypes.bfloat16)
        file.write("e", [[1], [2, 3]], dtype=h5py.vlen_dtype("u1")), file.write("f", [], dtype="i2")
        file["null"], file["type"] = h5py.Empty("f4"), np.dtype("i2")
        assert dict(file["b"].attrs) == {"units": "s", "last": 1}
    loaded = sw.load(path)
    assert [each.dtype for each in (*loaded["a"].values(), loaded["b"], loaded["f"])] == ["f2", "f2", "f4", "i2"]
    assert (loaded["c"].tolist(), loaded["d"].dtype, loaded["e"][1].tolist()) == (["é", "long"], "bfloat16", [2, 3])
    assert (loaded["null"], loaded["type"]) == (h5py.Empty("f4"), "i2")


def test_an_attribute_that_keeps_changing_keeps_its_place(path):
    with sw.open(path, "w") as file:
        file.attrs.update(step=0, status="a", last=1)
        file.attrs.update(step=1, status="longer")
    with h5py.File(path) as file:
        assert list(file.attrs.items()) == [("step", 1), ("status", "longer"), ("last", 1)]


def test_small_appends_ask_libhdf5_little(path):
    calls = []
    with sw.open(path, "w") as file:
        for _ in range(2):
            file.append("loss", 0.5), file.append("rows", np.ones((1, 8)), compression="gzip")
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
        try:
            file.append("loss", 0.5), file.append("rows", np.ones((1, 8)))
        finally:
            sys.setprofile(None)
    assert "write_box" in calls and not {"_open", "place_of", "fill", "readinto", "write"} & set(calls)


def test_numpys_files_are_written_as_their_names_say(tmp_path):
    array, archive = write(tmp_path / "in.h5", values((40, 50)), chunks=(40, 2), compression="gzip"), tmp_path / "a.NPZ"
    with sw.config(memory=4000):
        sw.save(tmp_path / "a.npy", "x", sw.dataset(tmp_path / "in.h5"))
    sw.save(archive, "/", {"x": array, "run": {"names": ["é", "bc"], "step": 3}}, compression="gzip")
    sw.save(archive, "run", {"step": 4}, overwrite=True)
    assert main(["copy", str(tmp_path / "in.h5"), "data", str(archive)]) == 0
    assert_same(np.load(tmp_path / "a.npy"), array)
    with np.load(archive) as loaded:
        assert (list(loaded), loaded["run/names"].tolist()) == (["x", "run/names", "run/step", "data"], ["é", "bc"])
        assert_same(loaded["x"], array), assert_same(loaded["data"], array)
        assert loaded.zip.getinfo("x.npy").compress_type == zipfile.ZIP_DEFLATED and loaded["run/step"] == 4
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for name, value, options, builtin, cause in [
        ("a.npy", 1, {}, FileExistsError, "overwrite=True"),
        ("a.NPZ", 1, {}, ValueError, "/x exists"),
        ("b.npy", {"a": 1}, {}, TypeError, "one array"),
        ("b.npz", {"a": None}, {}, TypeError, "/x/a"),
        ("b.npz", 1, {"attrs": {"a": 1}}, ValueError, "no chunks, attrs"),
        ("b.npz", np.ones(1, ml_dtypes.bfloat16), {}, TypeError, "bfloat16"),
    ]:
        with raises(builtin, name, cause):
            sw.save(tmp_path / name, "x", value, **options)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    (tmp_path / "in.h5").rename(tmp_path / "old.npz")
    sw.save(tmp_path / "old.npz", "more", 1)
    assert h5py.is_hdf5(tmp_path / "old.npz")


@pytest.mark.parametrize("name", ["a.h5", "a.zarr"])
def test_attributes_are_updated_all_or_none(tmp_path, name):
    with sw.open(tmp_path / name, "w") as file:
        file.write("x", [1, 2], attrs={"kept": 0})
        file["x"].attrs.update([("a", 1)], b="two")
        with raises(TypeError):
            file["x"].attrs.update(a=5, c=object())
    assert dict(sw.dataset(tmp_path / name, "x").attrs) == {"kept": 0, "a": 1, "b": "two"}

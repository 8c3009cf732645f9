import struct
import zipfile

import numpy as np
import pytest
from helpers import assert_same, overwrite, raises, values

import slabwise as sw


def write_header(path, text, data=b""):
    path.write_bytes(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode() + data)


@pytest.mark.parametrize(("version", "field"), [((1, 0), "é"), ((2, 0), "x" * 70_000), ((3, 0), "温度")], ids="123")
def test_each_version(path, version, field):
    array = values((4, 3), [(field, ">i4")])
    with path.open("wb") as file:
        np.lib.format.write_array(file, array, version)
    with sw.open(path) as file:
        assert (list(file), dict(file.attrs), file["data"].chunks) == (["data"], {}, None)
        assert_same(file["data"][::-1, 1], array[::-1, 1])


def test_a_header_from_python_2(path):
    write_header(path, "{'descr': [('2L', '<i2')], 'fortran_order': False, 'shape': (2L,), }\n", b"\1\0\2\0")
    assert sw.dataset(path)["2L"].tolist() == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').abort()",
        "{'descr': '<i2', 'fortran_order': False, 'shape': (-1,)}",
        "{'descr': 'what', 'fortran_order': False, 'shape': (1,)}",
        "{'descr': '<i2', 'fortran_order': 'no', 'shape': (1,)}",
        "{'descr': '<i2', 'shape': (1,)}",
        f"{{'descr': '<i2', 'fortran_order': False, 'shape': (0, {2**70})}}",
        "[" * 5000,
    ],
    ids=range(7),
)
def test_a_bad_header(path, text):
    write_header(path, text, bytes(8))
    with raises(OSError, "scan.h5", "header"):
        sw.open(path)


def test_items_of_no_size(path):
    with path.open("wb") as file:
        np.save(file, np.zeros((3, 2), []))
    assert sw.dataset(path)[1:].shape == (2, 2)


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("the pickle was loaded",)


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([Bomb()]))
    np.savez(tmp_path / "a.npz", bad=np.array([Bomb()]), good=[1])
    with raises(ValueError, "a.npy", "pickle"):
        sw.dataset(tmp_path / "a.npy")
    with raises(ValueError, "a.npz", "/bad", "pickle"):
        sw.dataset(tmp_path / "a.npz", "bad")
    assert sw.dataset(tmp_path / "a.npz", "good")[0] == 1


def test_members_keep_numpys_names(tmp_path):
    names = ["x", "a/b", "/rooted", "dot.npy", "ü//."]
    np.savez(tmp_path / "a.npz", **{name: [number] for number, name in enumerate(names)})
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("notes.txt", "not an array")
    with sw.open(tmp_path / "a.npz") as file:
        assert {name: member[0] for name, member in file.items()} == {name: n for n, name in enumerate(names)}
        assert file["x.npy"][0] == file["/x"][0] == 0
        with raises(KeyError, "Did you mean 'a/b'?"):
            file["a/c"]


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("keep", [7, 40, -1])
def test_a_cut_file(path, save, keep):
    with path.open("wb") as file:
        save(file, values((100,)))
    path.write_bytes(path.read_bytes()[:keep])
    with raises(OSError, "scan.h5", "copied in full"):
        sw.dataset(path)[0]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(("count", "key"), [(100_000, 0), (5_000_000, ...)], ids=["small, a slice", "large, whole"])
def test_a_wrong_checksum(tmp_path, save, count, key):
    save(tmp_path / "a.npz", x=np.zeros(count, "i4"))
    overwrite(tmp_path / "a.npz", (tmp_path / "a.npz").read_bytes().rindex(b"PK\1\2") + 16, b"oops")
    dataset = sw.dataset(tmp_path / "a.npz")
    for _ in range(2):
        with raises(OSError, "a.npz", "/x", "CRC-32"):
            dataset[key]


def test_a_damaged_deflate_stream(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=values((100_000,)))
    overwrite(tmp_path / "a.npz", 5000, b"\xff" * 200)
    with raises(OSError, "a.npz", "/x", "damaged"):
        sw.dataset(tmp_path / "a.npz")[-1]


def test_a_deflated_member_in_any_order(tmp_path):
    array = values((600, 5000))
    np.savez_compressed(tmp_path / "a.npz", x=array)
    dataset = sw.dataset(tmp_path / "a.npz")
    for row in (599, 0, 300, 300, 301, 120, 598):
        assert_same(dataset[row], array[row])


def test_other_archives(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("report.xml", "")
    with raises(OSError, "not an .npz"):
        sw.open(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", "")
    with raises(OSError, "/x", "compressed in a way"):
        sw.dataset(path)

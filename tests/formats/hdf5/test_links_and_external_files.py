"""Links and external raw files."""

import h5py
from helpers import assert_same, raises, values, write

import slabwise as sw


def test_soft_and_external_links_resolve(tmp_path, path):
    (tmp_path / "sub").mkdir()
    array = write(tmp_path / "sub" / "other.h5", values((4, 3)), chunks=(1, 3))
    with h5py.File(path, "w") as file:
        file["a/outside"] = h5py.ExternalLink("sub/other.h5", "/")
        file["a/relative"] = h5py.SoftLink("outside/data")
        file["absolute"] = h5py.SoftLink("/a/relative")
    for name in ("a/outside/data", "a/relative", "absolute"):
        dataset = sw.dataset(path, name)
        assert_same(dataset[::-1], array[::-1])
        assert (dataset.name, dataset.lazy[...].explain().reader) == (f"/{name}", "native")
    changed = write(tmp_path / "sub" / "other.h5", array + 1)
    assert_same(dataset[::-1], changed[::-1])


def test_broken_links_and_cycles_say_so(path):
    with h5py.File(path, "w") as file:
        file.update(a=h5py.SoftLink("b"), b=h5py.ExternalLink("scan.h5", "a"), data=[1])
        file.update(soft=h5py.SoftLink("/dat"), outside=h5py.ExternalLink("gone.h5", "/x"))
    with sw.open(path) as file:
        assert "soft" in file and file.get("soft") is None and file.get("outside") is None
        with raises(KeyError, "scan.h5", "/a", "cycle"):
            file["a"]
        with raises(KeyError, "the link /soft", "Did you mean 'data'?"):
            file["soft"]
        with raises(FileNotFoundError, "the link /outside", "gone.h5"):
            file["outside"]
    assert sw.dataset(path).name == "/data"


def test_external_raw_files(tmp_path, path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    array = write(path, values((10, 10)), external=[("a.raw", 8, 200), ("b.raw", 0, 200)])
    monkeypatch.chdir("/")
    dataset = sw.dataset(path)
    assert_same(dataset[::-3, [7, 1]], array[::-3, [7, 1]])
    (tmp_path / "b.raw").write_bytes(array[5].tobytes())
    assert_same(dataset[:6], array[:6])
    with raises(OSError, "scan.h5", "/data", "b.raw", "cut short"):
        dataset[6]
    (tmp_path / "b.raw").unlink()
    with raises(FileNotFoundError, "b.raw", "missing"):
        dataset[5]

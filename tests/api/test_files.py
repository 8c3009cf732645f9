import os
import pickle
from collections.abc import Mapping

import h5py
import numpy as np
import pytest
from helpers import WINDOWS, assert_same, not_on_windows, raises, run_python, values, write

import slabwise as sw


@pytest.fixture
def scan(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("entry/data/frames", data=values((4, 5), "u2"), chunks=(1, 5)).attrs["units"] = "counts"
        file["entry/title"] = "a scan"
        file["entry/kind"] = np.dtype("f4")
        file.attrs["default"] = "entry"
    return path


def test_a_file_is_a_mapping_of_groups_and_datasets(scan):
    with sw.open(scan) as file:
        assert isinstance(file, sw.Group) and isinstance(file, Mapping)
        assert (list(file["entry"]), len(file["entry"])) == (["data", "kind", "title"], 3)
        assert "entry/data" in file and "entry/nothing/x" not in file and "entry/title/x" not in file and 3 not in file
        assert dict(file.attrs) == {"default": "entry"}
        assert file["entry/kind"].dtype == "f4"
        frames = file["entry"]["data"]["frames"]
        assert frames == file["//entry/./data/frames/"] == file["entry"]["/entry/data/frames"]
        assert (frames.shape, frames.dtype, frames.chunks) == ((4, 5), "u2", (1, 5))
        assert (frames.ndim, frames.size, frames.nbytes, len(frames)) == (2, 20, 40, 4)
        assert (frames.name, frames.source, frames.attrs["units"]) == ("/entry/data/frames", str(scan), "counts")
        assert_same(np.asarray(frames), values((4, 5), "u2"))
        assert_same(np.asarray(frames.lazy[1], "f4"), values((4, 5), "f4")[1])


@pytest.mark.parametrize("options", [{}, {"libver": "latest"}, {"track_order": True}])
def test_names_come_in_h5pys_order(path, options):
    with h5py.File(path, "w", **options) as file:
        for number in np.random.default_rng(0).permutation(1024 + 4096):
            file[f"n{number}"] = h5py.SoftLink("/")
        expected = list(file)
    assert list(sw.open(path)) == expected


def test_names_that_are_not_text(path):
    with h5py.File(path, "w") as file:
        file[b"caf\xe9"] = [1]
    assert [member[0] for member in sw.open(path).values()] == [1]


def test_closing_ends_everything_taken_from_the_file(scan):
    before = 0 if WINDOWS else len(os.listdir("/dev/fd"))
    with sw.open(scan) as file:
        frames = file["entry/data/frames"]
        view, blocks = frames.lazy[0], frames.lazy[...].blocks(max_bytes=10)
        frames[0], frames[0]
    assert WINDOWS or len(os.listdir("/dev/fd")) <= before
    for use in (
        lambda: frames[0],
        view.read,
        lambda: next(blocks),
        lambda: file["entry"],
        lambda: frames.attrs["units"],
    ):
        with raises(ValueError, "scan.h5 is closed"):
            use()
    file.close()


def test_a_relative_path_survives_a_change_of_folder(scan, monkeypatch):
    monkeypatch.chdir(scan.parent)
    frames = sw.dataset("scan.h5", "entry/data/frames")
    monkeypatch.chdir("/")
    assert_same(pickle.loads(pickle.dumps(frames))[...], values((4, 5), "u2"))


def test_missing_things_come_with_the_nearest_names(scan):
    with raises(FileNotFoundError, "scans.h5", "Did you mean 'scan.h5'?"):
        sw.open(scan.with_name("scans.h5"))
    with raises(KeyError, "scan.h5 has no 'entry/dat'. Did you mean 'entry/data'?"):
        sw.dataset(scan, "entry/dat")
    with raises(KeyError, "It has 'entry'."):
        sw.open(scan)["zzz"]
    with raises(KeyError, "no attribute 'unit'", "'units'"):
        sw.dataset(scan, "entry/data/frames").attrs["unit"]
    with raises(ValueError, "several arrays", "'entry/data/frames', 'entry/title'"):
        sw.dataset(scan)
    with raises(TypeError, "/entry/data is a group", "'entry/data/frames'"):
        sw.dataset(scan, "entry/data")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"a,b\n1,2\n" * 200, "not an HDF5"), (b"CDF\x01....", "netCDF-3")],
    ids=range(3),
)
def test_a_file_of_another_kind(path, content, cause):
    path.write_bytes(content)
    with raises(OSError, "scan.h5", cause):
        sw.open(path)


@not_on_windows("keeps no pipes in folders")
def test_a_pipe_is_refused_without_waiting_for_its_writer(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with raises(OSError, "not a regular file"):
        sw.open(tmp_path / "pipe")


def test_things_that_are_not_files(tmp_path):
    with raises(IsADirectoryError, "folder"):
        sw.open(tmp_path)
    with raises(OSError, "not a regular file"):
        sw.open(os.devnull)
    with raises(TypeError, "path"):
        sw.open(3)
    with raises(ValueError, "mode"):
        sw.open(tmp_path / "x.h5", "entry/data")


@pytest.mark.parametrize("keep", [8, 60, 1000, -1])
def test_a_cut_hdf5_file(scan, keep, capfd):
    scan.write_bytes(scan.read_bytes()[:keep])
    with raises(OSError, "scan.h5", "cut short" if keep > 8 or keep < 0 else "damaged"):
        sw.open(scan)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("key", "builtin", "cause"),
    [
        (4, IndexError, "index 4 is out of range for axis 0, which has size 4"),
        (np.s_[0, -6], IndexError, "index -6"),
        (10**30, IndexError, "out of range"),
        (np.s_[:, [0, 5]], IndexError, "index 5"),
        (np.array([2**64 - 1], "u8"), IndexError, "out of range"),
        (np.s_[0, 0, 0], IndexError, "too many"),
        (np.s_[..., ...], IndexError, "only one"),
        (1.0, IndexError, "1.0 is no index"),
        ("x", IndexError, "is no index"),
        ([[0], [0, 1]], IndexError, "ragged"),
        ([True, False], IndexError, "mask"),
        (np.s_[[0, 1], [0, 1, 2]], IndexError, "oindex"),
        (np.s_[::0], ValueError, "zero"),
        (np.s_[:1.5], TypeError, "integers"),
    ],
)
def test_a_bad_key(scan, key, builtin, cause):
    frames = sw.dataset(scan, "entry/data/frames")
    for _ in range(2):  # before and after the short path is set up
        with raises(builtin, "scan.h5", "/entry/data/frames", cause):
            frames[key]
        frames[0]


def test_bad_arguments_of_a_view(scan):
    view = sw.dataset(scan, "entry/data/frames").lazy[0]
    with raises(IndexError, "index 5 is out of range"):
        view[[0, 5]]
    with raises(ValueError, "(4,)", "(5,)"):
        view.read(out=np.empty(4))
    with raises(ValueError, "read-only"):
        view.read(out=np.broadcast_to(0, 5))
    with raises(ValueError, "dtype"):
        view.read(out=np.empty(5), dtype="i4")
    with raises(TypeError, "list"):
        view.read(out=[0] * 5)
    with raises(TypeError, "'nope'"):
        view.read(dtype="nope")
    with raises(ValueError, "max_bytes"):
        view.blocks(max_bytes=0)


def test_a_result_larger_than_memory(path):
    write(path, None, shape=(10**7, 10**7), dtype="f8", chunks=(100, 100))
    dataset = sw.dataset(path)
    for read in (lambda: dataset[...], dataset.lazy[...].read, lambda: np.asarray(dataset)):
        with raises(MemoryError, "scan.h5", "/data", "800 TB", "blocks()"):
            read()
    assert next(dataset.lazy[...].blocks(max_bytes="1MB"))[1].shape == (100, 1200)


def test_errors_survive_pickling(scan):
    with pytest.raises(KeyError) as caught:
        sw.open(scan)["x"]
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (type(caught.value), str(caught.value))


def test_an_absolute_path_below_a_group_starts_at_the_root(path):
    with h5py.File(path, "w") as file:
        file.update({"entry/x": [1], "entry/y": [3], "x": [2]})
    group = sw.open(path)["entry"]
    assert [group[name][0] for name in ("/entry/x", "/entry/y", "/x", "x")] == [1, 3, 2, 1]


def test_importing_loads_no_optional_dependency():
    optional = {"torch", "pyarrow", "pyopencl", "cuda", "obstore", "xarray", "dask", "PIL", "tqdm", "numpy.random"}
    assert not optional & set(run_python("import slabwise._cli.main, sys; print(*sys.modules)").split())


def test_a_first_epoch_imports_no_further_library(path):
    sw.save(path, "x", np.ones((64, 4)), chunks=(8, 4), compression="gzip")
    code = """
        import sys, slabwise as sw
        before = set(sys.modules)
        list(sw.Loader({"x": sw.dataset(sys.argv[1])}, shuffle="chunks"))
        print(*(name for name in set(sys.modules) - before if name.split(".")[0] not in sys.stdlib_module_names))
    """
    assert run_python(code, path) == ""

"""Links, virtual datasets and external raw files."""

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t
from helpers import any_keys, assert_indexes_like_numpy, assert_same, raises, run_python, values, write
from hypothesis import given
from hypothesis import strategies as st

import slabwise as sw


def write_virtual(folder, count, frame_shape=(6, 5)):
    """One frame from each source, and a last frame that nothing maps to."""
    array = np.concatenate([values((count, *frame_shape)), np.full((1, *frame_shape), -1, "i4")])
    layout = h5py.VirtualLayout(array.shape, "i4")
    for number in range(count):
        write(folder / f"part{number}.h5", array[number], chunks=(1, frame_shape[1]), compression="gzip")
        layout[number] = h5py.VirtualSource(f"part{number}.h5", "data", frame_shape)
    with h5py.File(folder / "scan.h5", "w") as file:
        file.create_virtual_dataset("data", layout, fillvalue=-1)
    return array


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


@pytest.fixture(scope="module")
def virtual(tmp_path_factory):
    folder = tmp_path_factory.mktemp("virtual")
    array = write_virtual(folder, 20, (4, 3))
    return sw.dataset(folder / "scan.h5"), array


@given(st.data())
def test_a_virtual_dataset_takes_any_key(virtual, data):
    assert_indexes_like_numpy(*virtual, data.draw(any_keys(virtual[1].shape)))


def test_a_virtual_dataset_over_many_small_chunks(tmp_path, path):
    array = write_virtual(tmp_path, 2, (1500, 2))
    assert_same(sw.dataset(path)[:, ::-1, 0], array[:, ::-1, 0])
    assert "virtual" in sw.dataset(path).lazy[0].explain().reason


@pytest.mark.parametrize(
    ("damage", "builtin", "cause"),
    [
        (lambda part: part.unlink(), FileNotFoundError, "missing"),
        (lambda part: h5py.File(part, "w").close(), OSError, "has no 'data'"),
        (lambda part: part.write_bytes(part.read_bytes()[:900]), OSError, "cut short"),
        (lambda part: write(part, values((2, 5))), OSError, "lacks the mapped elements"),
    ],
)
def test_a_bad_source_raises_only_where_it_is_needed(tmp_path, path, damage, builtin, cause):
    array = write_virtual(tmp_path, 3)
    dataset = sw.dataset(path)
    assert_same(dataset[...], array)
    damage(tmp_path / "part1.h5")
    assert_same(dataset[::2], array[::2])
    with raises(builtin, "scan.h5", "/data", "part1.h5", cause):
        dataset[:, 0]


def test_a_changed_source_gives_its_new_values(tmp_path, path):
    write_virtual(tmp_path, 2)
    dataset = sw.dataset(path)
    dataset[1]
    array = write(tmp_path / "part1.h5", values((6, 5)) * 2)
    assert_same(dataset[1], array)


def test_sources_in_the_same_file_nested_and_circular(path):
    with h5py.File(path, "w") as file:
        file["data"] = [1, 2, 3]
        for name, source in {"once": "data", "twice": "once", "self": "self", "hole": "gone", "deep": "hole"}.items():
            layout = h5py.VirtualLayout((3,), "i8")
            layout[:] = h5py.VirtualSource(".", source, (3,))
            file.create_virtual_dataset(name, layout)
    assert sw.dataset(path, "twice")[::-1].tolist() == [3, 2, 1]
    with raises(OSError, "among its own sources"):
        sw.dataset(path, "self")[...]
    with raises(OSError, "/deep", "has no 'gone'"):
        sw.dataset(path, "deep")[...]


def test_a_pattern_of_sources(tmp_path, path):
    array = np.concatenate([write(tmp_path / f"100%-{n}.h5", values((2, 3), seed=n)) for n in range(3)])
    creation, space = h5p.create(h5p.DATASET_CREATE), h5s.create_simple((0, 3), (h5s.UNLIMITED, 3))
    space.select_hyperslab((0, 0), (h5s.UNLIMITED, 1), (2, 1), (2, 3))
    creation.set_virtual(space, b"100%%-%b.h5", b"data", h5s.create_simple((2, 3)))
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"data", h5t.NATIVE_INT32, space, creation)
    assert_same(sw.dataset(path)[::-1], array[::-1])


def test_more_sources_than_descriptors(tmp_path, path):
    array = write_virtual(tmp_path, 150)
    code = """
        import resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        import slabwise as sw
        print(sw.dataset(sys.argv[1])[:, 2, 1].tolist())
    """
    assert run_python(code, path) == str(array[:, 2, 1].tolist())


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

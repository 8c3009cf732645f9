"""h5py's own Datasets, reading through slabwise."""

import contextlib
import io
import json
import os
import pickle
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
from helpers import any_keys, assert_same, chunk_info, not_on_windows, overwrite, raises, values, work, write
from hypothesis import given
from hypothesis import strategies as st
from sparse_files import assert_same_matrix, random_matrix, write_cells, write_matrix

import slabwise as sw

pytestmark = not_on_windows("all reads stay h5py's")
GZIP = {"chunks": (3, 4, 5), "compression": "gzip", "shuffle": True}
RECORD = np.dtype([("a", "i1"), ("b", ">f8"), ("c", "S3")], align=True)


def outcome(read):
    try:
        result = read()
    except Exception as error:
        return type(error), str(error)
    array = np.asarray(result)
    return type(result), array.dtype, array.dtype.metadata, array.shape, array.flags.c_contiguous, repr(array.tolist())


def is_ours(read):
    """Whether the core does this read. Either way, it must end as it does without."""
    expected = outcome(read)
    with sw.accelerate_h5py(min_bytes=0), sw.config(cache=0), work() as done:
        assert outcome(read) == expected
    return done["read"] > 0


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    path = tmp_path_factory.mktemp("h5py") / "samples.h5"
    with h5py.File(path, "w", userblock_size=1024) as file:
        file.create_dataset("gzip", data=values((7, 6, 5), ">i2"), **GZIP)
        file["plain"], file["flags"] = values((9, 4), "c8"), values((11,)) % 2 > 0
        file["records"] = np.array([(n, n / 2, b"ab") for n in range(5)], RECORD)
        file.create_dataset("never filled", (9,), "i4", chunks=(3,), fillvalue=5, fill_time="never")[0] = 1
        file.create_dataset("gaps", (9, 8), "f2", chunks=(2, 2), fillvalue=7, **hdf5plugin.Zstd())[3:5] = 1
    with h5py.File(path) as file:
        yield file


@given(st.data())
def test_any_key_ends_as_it_does_in_h5py(samples, data):
    dataset = samples[data.draw(st.sampled_from(sorted(samples)))]
    second = np.timedelta64(1, "s")
    odd = st.sampled_from(
        [(), ..., (..., ...), "a", 1.0, True, [], 2**70, slice(1.0, 2), np.uint8(1), second, (0,) * 4, [[0]]]
    )
    out = np.zeros(1, dataset.dtype)
    rising = st.sets(st.integers(0, 7), min_size=1).map(sorted)
    for key in data.draw(
        st.lists(any_keys(dataset.shape) | odd | rising | rising.map(np.array), min_size=6, max_size=6)
    ):
        is_ours(lambda key=key: dataset[key])
        with contextlib.suppress(Exception):
            out = np.zeros(np.shape(np.empty(dataset.shape)[key]), dataset.dtype)
        is_ours(lambda key=key, out=out: (dataset.read_direct(own := out.copy(), key), own)[1])


@pytest.mark.parametrize(
    "key", [(), ..., 2, (1, 2, 3), (1, 2, 3, ...), np.s_[1::2, -1], (0, ..., [1, 4]), np.arange(7) % 3 == 0], ids=str
)
def test_usual_keys_are_ours(samples, key):
    assert is_ours(lambda: samples["gzip"][key])


def test_other_ways_to_read_are_ours_unless_they_cast_or_broadcast(samples):
    data = samples["gzip"]

    def direct(shape, dtype, *keys):
        data.read_direct(out := np.ones(shape, dtype), *keys)
        return out

    assert all(is_ours(lambda name=name: samples[name][...]) for name in samples)
    assert is_ours(lambda: np.asarray(data)) and is_ours(lambda: direct((9, 6, 5), ">i2", np.s_[:2], np.s_[4:6]))
    assert not is_ours(lambda: data.astype("i1")[...]) and not is_ours(lambda: np.asarray(data, "u1"))
    assert not is_ours(lambda: direct((3, 6, 5), ">i2", 1)) and not is_ours(lambda: direct((2, 2), ">i2"))
    assert not is_ours(lambda: data[::-1]) and not is_ours(lambda: data[[2, 1]])


def test_what_h5py_converts_or_finds_elsewhere_stays_its_own(tmp_path):
    write(tmp_path / "source.h5", values((6,)))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["text"], file["scalar"], file["null"] = ["a", "bc"], 5, h5py.Empty("f4")
        file.create_dataset("offset", data=values((9,)), scaleoffset=0)
        file.create_dataset("outside", data=values((9,)), external=[(tmp_path / "raw", 0, 36)])
        file.create_dataset("pairs", (3,), "(2,)i4")[...] = np.ones((3, 2))
        layout = h5py.VirtualLayout((6,), "i4")
        layout[:] = h5py.VirtualSource(tmp_path / "source.h5", "data", (6,))
        file.create_virtual_dataset("virtual", layout)
        (narrow := h5py.h5t.STD_I32LE.copy()).set_precision(24)
        file.create_dataset("narrow", (4,), h5py.Datatype(narrow))[...] = -5
    with h5py.File(tmp_path / "a.h5") as file:
        assert [name for name in file if is_ours(lambda name=name: file[name][()])] == []


def test_writable_files_and_other_drivers_stay_h5pys(path):
    write(path, values((7, 6, 5)), libver="latest", **GZIP)
    for source, options in [(path, {"mode": "r+"}), (path, {"swmr": True}), (path, {"driver": "core"})]:
        with h5py.File(source, **options) as file:
            assert not is_ours(lambda: file["data"][...])
    with h5py.File(io.BytesIO(path.read_bytes())) as file:
        assert not is_ours(lambda: file["data"][...])
    with h5py.File(path, "r+") as writer, h5py.File(path) as reader:
        writer["data"][0] = 5
        assert not is_ours(lambda: reader["data"][...])


def test_damage_and_a_closed_file_raise_h5pys_errors(path):
    write(path, values((7, 6, 5)), **GZIP)
    overwrite(path, chunk_info(path).byte_offset + 9, b"\xff" * 9)
    with h5py.File(path) as file:
        data = file["data"]
        assert outcome(lambda: data[...])[0] is OSError and is_ours(lambda: data[6])
        is_ours(lambda: data[...])
    assert not is_ours(lambda: data[6])


@pytest.mark.parametrize("change", ["replace", "move", "delete"])
def test_the_very_file_that_h5py_has_open_is_read(tmp_path, change):
    write(path := tmp_path / "a.h5", array := values((7, 6, 5)), **GZIP)
    write(other := tmp_path / "b.h5", array + 1, **GZIP)
    with h5py.File(path) as file, sw.accelerate_h5py(min_bytes=0):
        (early := file["data"])[0]
        {"replace": other.replace, "move": lambda _: path.replace(other), "delete": os.remove}[change](path)
        for data in (early, file["data"]):
            with sw.config(cache=0), work() as done:
                assert_same(data[...], array)
            assert done["read"]
        ours = sw.dataset(file["data"])
    assert_same(ours[1:], array[1:])
    with raises(ValueError, "no longer the name"):
        pickle.dumps(ours)


def test_nothing_holds_the_file_once_h5py_has_closed_it(path):
    with sw.accelerate_h5py(min_bytes=0):
        kept = []
        for number in range(3):
            write(path, array := values((7, 6, 5), seed=number), **GZIP)
            with h5py.File(path) as file:
                kept.append(file["data"])
                assert_same(kept[-1][2], array[2])


def test_small_datasets_and_a_few_small_reads_are_left_to_h5py(path):
    with h5py.File(path, "w") as file:
        file["small"], file["large"] = values((100,)), values((1000, 100))
    with h5py.File(path) as file, sw.accelerate_h5py():
        with work() as done:
            file["small"][...], file["large"][3]
        assert not done["read"]
        with work() as done:
            file["large"][...]
        assert done["read"]


def test_it_can_be_undone_and_a_second_call_is_harmless(samples):
    methods = h5py.Dataset.__getitem__, h5py.Dataset.read_direct

    def is_on():
        with sw.config(cache=0), work() as done:
            samples["gzip"][...]
        return done["read"] > 0

    first = sw.accelerate_h5py(min_bytes=0)
    try:
        wrapper = h5py.Dataset.__getitem__
        with sw.accelerate_h5py(min_bytes=0):
            assert is_on() and h5py.Dataset.__getitem__ is wrapper
        assert is_on()
    finally:
        first.undo()
    first.undo()
    assert not is_on() and methods == (h5py.Dataset.__getitem__, h5py.Dataset.read_direct)
    with raises(ValueError, "min_bytes"):
        sw.accelerate_h5py(min_bytes="much")


def test_a_dataset_of_h5pys_becomes_one_of_ours(tmp_path, samples):
    ours = pickle.loads(pickle.dumps(sw.dataset(samples["gzip"])))
    assert ours.name == "/gzip" and sw.dataset(samples, "gzip") == ours
    assert_same(next(iter(sw.Loader({"x": samples["plain"]}, shuffle=False)))["x"], samples["plain"][...])
    matrix = random_matrix((4, 3))
    with h5py.File(write_matrix(tmp_path / "sparse.h5", matrix)) as file:
        assert_same_matrix(sw.dataset(file["X"])[...], matrix)
    assert_same(ours[::-1], samples["gzip"][...][::-1])
    with h5py.File(tmp_path / "links.h5", "w") as file:
        file["gzip"], file["link"] = [1], h5py.ExternalLink(samples.filename, "plain")
        with raises(ValueError, "links.h5", "open for writing"):
            sw.dataset(file["gzip"])
    with h5py.File(tmp_path / "links.h5") as file:
        assert_same(sw.dataset(linked := file["link"])[...], linked[...])
        closed = file["gzip"]
    with raises(ValueError, "closed"):
        sw.dataset(closed)


def with_anndata(path):
    import anndata

    write_cells(path, random_matrix((900, 400)), compression="gzip")
    return lambda: anndata.read_h5ad(path).X.toarray()


def with_pynwb(path):
    import pynwb

    session = pynwb.NWBFile("a session", "1", datetime(2020, 1, 1, tzinfo=UTC))
    stored = pynwb.H5DataIO(values((9000, 16)), compression="gzip")
    session.add_acquisition(pynwb.TimeSeries(name="trace", data=stored, unit="V", rate=1.0))
    with pynwb.NWBHDF5IO(path, "w") as file:
        file.write(session)

    def read():
        with pynwb.NWBHDF5IO(path, "r") as file:
            return file.read().acquisition["trace"].data[100:]

    return read


def with_h5netcdf(path):
    import h5netcdf

    with h5netcdf.File(path, "w") as file:
        file.dimensions = {"t": 9000, "x": 16}
        file.create_variable("v", ("t", "x"), data=values((9000, 16)), compression="gzip")

    def read():
        with h5netcdf.File(path, "r") as file:
            return file["v"][100:]

    return read


@pytest.mark.parametrize("writer", [with_anndata, with_pynwb, with_h5netcdf])
def test_packages_built_on_h5py_read_through_us(tmp_path, monkeypatch, writer):
    monkeypatch.setenv("PYNWB_NO_CACHE_DIR", "1")
    read = writer(tmp_path / ("a.nwb" if writer is with_pynwb else "a.h5"))
    expected = read()
    with sw.accelerate_h5py(), work() as done:
        assert_same(read(), expected)
    assert done["decoded"] > 500_000


PLUGIN = """
import json, os, pathlib
import slabwise as sw

if least := os.environ.pop("LEAST", None):
    sw.accelerate_h5py(min_bytes=least)
report_file, outcomes = os.environ.pop("REPORT", None), {}  # some tests start a pytest of their own

def pytest_runtest_logreport(report):
    if report.when == "call" or report.failed:
        outcomes[report.nodeid] = report.outcome

def pytest_sessionfinish():
    if report_file:
        pathlib.Path(report_file).write_text(json.dumps([outcomes, sw._native.work_done()[0]]))
"""


def test_h5pys_own_tests_end_the_same(tmp_path):
    (tmp_path / "accelerating.py").write_text(PLUGIN)
    (tmp_path / "pytest.ini").touch()
    folder = Path(h5py.__file__).parent / "tests"
    command = [sys.executable, "-m", "pytest", "-c", "pytest.ini", folder]
    # The tests of the driver for S3 would go to the internet, and those of the plugins' paths each start a process.
    command += [f"--ignore={folder / name}" for name in ("test_ros3.py", "test_h5pl.py")]
    env = os.environ | {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "-p accelerating -p pytest_mpi -p no:cacheprovider --assert=plain",
    }

    def outcomes(least, *chosen):
        report = tmp_path / f"report{least}.json"
        own = env | {"LEAST": least, "REPORT": str(report)}
        subprocess.run([*command, *chosen], cwd=tmp_path, env=own, capture_output=True, timeout=900)
        return json.loads(report.read_text())

    (usual, _), (eager, nbytes) = map(outcomes, ("256KiB", "0B"))
    assert usual == eager
    assert sum(result == "passed" for result in eager.values()) > 500 and nbytes > 0
    if failed := [name for name, result in eager.items() if result == "failed"]:  # as one does for the user root
        without, _ = outcomes("", "-k", " or ".join(name.partition("[")[0].split("::")[-1] for name in failed))
        assert {without[name] for name in failed} == {"failed"}

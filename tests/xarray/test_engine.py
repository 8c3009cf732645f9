"""The engine's life cycle, and bad input."""

import io
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import xarray as xr
from helpers import assert_same, chunk_info, overwrite, raises, run_python, values, write
from xarray.backends.locks import HDF5_LOCK
from xarray.testing import assert_identical

import slabwise as sw
from slabwise._base import config
from slabwise._handles import pinned
from slabwise._xarray import datasets


def open_dataset(source, **keywords):
    return xr.open_dataset(source, engine="slabwise", **keywords)


def descriptors_on(path):
    return sum(os.path.realpath(link) == str(path) for link in Path("/proc/self/fd").iterdir())


def test_other_engines_keep_their_files_and_their_start_up(netcdf_files, tmp_path):
    code = """
        import sys, xarray
        dataset = xarray.open_dataset(sys.argv[1])
        print("slabwise" in xarray.backends.list_engines(), "slabwise" in sys.modules)
    """
    assert run_python(code, netcdf_files["climate"]) == "True False"
    assert not xr.backends.list_engines()["slabwise"].guess_can_open(netcdf_files["climate"])


def test_a_pickle_is_read_by_a_process_without_other_netcdf_libraries(netcdf_files, tmp_path):
    with open_dataset(netcdf_files["climate"]) as dataset:
        (tmp_path / "pickle").write_bytes(pickle.dumps(dataset))
    code = """
        import pickle, sys, warnings
        warnings.filterwarnings("ignore", "Engine '(?!slabwise)")  # other plug-ins may need what is hidden here
        sys.modules.update(h5netcdf=None, netCDF4=None)
        import xarray
        dataset = pickle.load(open(sys.argv[1], "rb"))
        print(dataset.identical(xarray.open_dataset(sys.argv[2], engine="slabwise")), float(dataset["packed"].max()))
    """
    assert run_python(code, tmp_path / "pickle", netcdf_files["climate"]) == f"True {float(dataset['packed'].max())}"


def test_without_xarray_the_error_names_the_extra():
    code = """
        import sys
        sys.modules["xarray"] = None
        import slabwise
        try:
            import _slabwise_xarray
        except slabwise.Error as error:
            print(error)
    """
    assert "slabwise[xarray]" in run_python(code)


def test_a_pickle_holds_no_data(path):
    array = write(path, values((300, 300)))
    pickled = pickle.dumps(xr.open_datatree(path, engine="slabwise"))
    assert len(pickled) < 5000
    assert_same(pickle.loads(pickled)["data"].values, array)


@pytest.mark.parametrize("open_", [xr.open_dataset, xr.open_datatree])
def test_closing_frees_the_file_and_a_later_read_opens_it_again(path, open_):
    array = write(path, values((6, 5)), chunks=(2, 5))
    other = open_dataset(path)
    with open_(path, engine="slabwise") as opened:
        assert_same(opened["data"][0].values, array[0])
        assert descriptors_on(path) == 1
    assert descriptors_on(path) == 0
    assert_same(opened["data"].values, array)
    assert_same(other["data"].values, array)


def test_reads_overlap_and_ignore_the_lock_of_other_engines(path):
    array = write(path, values((2, 50)), chunks=(1, 50), compression="gzip")
    data, both, read = open_dataset(path)["data"], threading.Barrier(2, timeout=20), pinned.read

    def together(*arguments):
        both.wait()
        return read(*arguments)

    with mock.patch.object(pinned, "read", together), ThreadPoolExecutor(2) as pool, HDF5_LOCK:
        rows = list(pool.map(lambda row: data[row].values, range(2), timeout=30))
    assert_same(np.array(rows), array)


@pytest.mark.parametrize(("chunks", "threads"), [(None, 3), ({}, 1)])
def test_a_read_takes_all_threads_except_in_a_dask_task(path, chunks, threads):
    write(path, values((4, 5)), chunks=(2, 5))

    def threads_as_data(array, selection, operation):
        return np.full(selection.shape, config.current().threads, "i4")

    with sw.config(threads=3), mock.patch.object(pinned, "read", threads_as_data):
        assert (open_dataset(path, chunks=chunks)["data"].values == threads).all()


@pytest.mark.parametrize("chunks", [None, {}])
def test_lazy_reads_refuse_another_version(path, chunks):
    write(path, np.arange(8), chunks=(2,))
    dataset = open_dataset(path, chunks=chunks)
    copy = pickle.loads(pickle.dumps(dataset))
    assert dataset["data"][1] == 1
    write(path, -np.arange(8), chunks=(2,))
    assert open_dataset(path, chunks=chunks)["data"][1] == -1
    for stale in (dataset, copy):
        with raises(OSError, path, "changed since it was opened"):
            stale.load()


def test_many_files_combine(tmp_path):
    whole = xr.Dataset({"v": (("t", "x"), values((6, 3)))}, {"t": np.arange(6)})
    for start in (0, 2, 4):
        whole.isel(t=slice(start, start + 2)).to_netcdf(tmp_path / f"{start}.nc")
    with xr.open_mfdataset(str(tmp_path / "*.nc"), engine="slabwise", parallel=True) as combined:
        assert_identical(combined.load(), whole)


def test_storage_options_are_passed_on(path):
    write(path, np.arange(3))
    with mock.patch.object(datasets, "open_file", side_effect=lambda source, **_: sw.open(source)) as opening:
        open_dataset(path)
        open_dataset(path, storage_options={"region": "here"})
    assert [call.kwargs for call in opening.call_args_list] == [
        {"storage_options": None},
        {"storage_options": {"region": "here"}},
    ]


@pytest.mark.parametrize(
    ("keywords", "builtin", "fragment"),
    [
        ({"group": "iner"}, KeyError, "Did you mean 'inner'?"),
        ({"group": "long"}, TypeError, "/long is a dataset, not a group"),
        ({"group": 3}, TypeError, "group must be a string"),
        ({"phony_dims": "yes"}, ValueError, "'access' or 'sort'"),
        ({"grop": "inner"}, TypeError, "Did you mean 'group'?"),
        ({"drop_variables": 3}, TypeError, "drop_variables"),
    ],
)
@pytest.mark.parametrize("open_", [xr.open_dataset, xr.open_datatree])
def test_bad_keywords(netcdf_files, open_, keywords, builtin, fragment):
    with raises(builtin, fragment):
        open_(netcdf_files["dimensions"], engine="slabwise", **keywords)


def test_bad_sources(netcdf_files, path):
    content = netcdf_files["climate"].read_bytes()
    with raises(FileNotFoundError, path):
        open_dataset(path)
    for source in (content, io.BytesIO(content)):
        xr.testing.assert_identical(open_dataset(source), open_dataset(netcdf_files["climate"]))
    path.write_bytes(content[: len(content) // 2])
    with raises(OSError, path, "cut short"):
        open_dataset(path)


def test_a_damaged_chunk_raises_when_it_is_read(path):
    array = write(path, values((2, 500)), chunks=(1, 500), compression="gzip")
    overwrite(path, chunk_info(path, 1).byte_offset + 10, bytes(40))
    data = open_dataset(path)["data"]
    assert_same(data[0].values, array[0])
    with raises(OSError, path, "chunk (1, 0)"):
        data.load()


def test_a_dataset_from_a_file_object_has_a_deep_copy(tmp_path):
    sw.save(tmp_path / "a.nc", "x", [1, 2], dims=("n",))
    with (tmp_path / "a.nc").open("rb") as file:
        assert xr.open_dataset(file, engine="slabwise").load().copy(deep=True)["x"].values.tolist() == [1, 2]

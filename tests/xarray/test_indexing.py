"""Lazy indexing: the values, and how much is read for them."""

import numpy as np
import pytest
import xarray as xr
from helpers import assert_same, raises, values, work
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from xarray.core.indexing import VectorizedIndexer
from xarray.testing import assert_identical

import slabwise as sw

CHUNK_BYTES = 10 * 10 * 10 * 4


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    path = tmp_path_factory.mktemp("cube") / "cube.nc"
    array = xr.DataArray(values((40, 50, 60), "f4"), dims=("t", "y", "x"), name="v")
    array.to_netcdf(path, encoding={"v": {"zlib": True, "chunksizes": (10, 10, 10)}})
    return path, array


@pytest.fixture(scope="module", params=["climate/packed", "dimensions/short", "dimensions/unwritten", "types/big"])
def lazy_and_loaded(request, netcdf_files):
    file, name = request.param.split("/")
    lazy = xr.open_dataset(netcdf_files[file], engine="slabwise", cache=False)
    return lazy[name].variable, xr.load_dataset(netcdf_files[file], engine="netcdf4")[name].variable


@st.composite
def indexers(draw, sizes):
    chosen = {}
    for dimension, size in sizes.items():
        if size:
            index = st.integers(-size, size - 1)
            lists = npst.arrays("i8", st.integers(0, 4), elements=index)
            points = npst.arrays("i8", 3, elements=index).map(lambda at: xr.Variable("point", at))
            grids = npst.arrays("i8", (2, 3), elements=index).map(lambda at: xr.Variable(("row", "point"), at))
            slices = st.slices(size).filter(lambda part, size=size: range(size)[part] or (part.step or 1) > 0)
            plain = index | slices | lists | npst.arrays("?", size)
            chosen[dimension] = draw(st.just(slice(None)) if dimension in ("row", "point") else plain | points | grids)
    return chosen


@settings(max_examples=100)
@given(st.data())
def test_any_chain_of_indexers_gives_what_memory_gives(lazy_and_loaded, data):
    lazy, loaded = lazy_and_loaded
    for _ in range(data.draw(st.integers(1, 2))):
        chosen = data.draw(indexers(loaded.sizes))
        lazy, loaded = lazy.isel(chosen), loaded.isel(chosen)
        if data.draw(st.booleans()):
            lazy, loaded = lazy.T, loaded.T
    assert lazy.dims == loaded.dims
    assert_same(lazy.values, loaded.values)


def test_a_negative_index_after_a_reversed_slice(cube):
    path, array = cube
    lazy = xr.open_dataset(path, engine="slabwise", cache=False)["v"]
    assert_same(lazy[5::-1][[-1]].values, array.values[[0]])


def along(*indices):
    return xr.DataArray(list(indices), dims="point")


@pytest.mark.parametrize(
    ("pick", "chunks"),
    [
        (lambda v: v.isel(t=3, y=4, x=5), 1),
        (lambda v: v.isel(y=7, x=slice(None, None, -30)), 4 * 2),
        (lambda v: v.isel(t=[39, 0, 0], y=[49, 1], x=[0, 59]), 2 * 2 * 2),
        (lambda v: v.isel(t=along(0, 15, 39), y=along(0, 25, 49), x=along(59, 30, 0)), 3),
        (lambda v: v.isel(y=along(0, 25, 49), x=along(59, 30, 0)), 4 * 3),
        (lambda v: v.T.isel(t=slice(5), y=slice(10, 20))[::59], 2),
    ],
    ids=["element", "strided", "outer", "points", "series at points", "transposed"],
)
def test_only_the_chunks_that_hold_the_selection_are_decoded(cube, pick, chunks):
    path, array = cube
    with sw.config(cache=0):
        with work() as done:
            picked = pick(xr.open_dataset(path, engine="slabwise")["v"])
        assert done["decoded"] == 0
        with work() as done:
            picked.load()
    assert done["decoded"] == chunks * CHUNK_BYTES
    assert_identical(picked, pick(array))


def test_dask_tasks_follow_the_stored_chunks(cube):
    path, array = cube
    lazy = xr.open_dataset(path, engine="slabwise", chunks={})["v"]
    assert lazy.chunks == ((10,) * 4, (10,) * 5, (10,) * 6)
    with sw.config(cache=0), work() as done:
        assert_identical(lazy.isel(t=12, y=slice(5, 15)).compute(), array.isel(t=12, y=slice(5, 15)))
    assert done["decoded"] == 2 * 6 * CHUNK_BYTES


def backend_array(variable):
    array = variable._data
    while hasattr(array, "array"):
        array = array.array
    return array


def test_slices_in_a_vectorised_key_come_last(cube):
    path, array = cube
    key = VectorizedIndexer((slice(2, 9, 3), np.array([4, 1]), slice(None, None, -20)))
    got = backend_array(xr.open_dataset(path, engine="slabwise")["v"].variable)[key]
    assert_same(got, array.values[2:9:3, [4, 1], ::-20].transpose(1, 0, 2))


@pytest.mark.parametrize("name", ["short", "x"])
def test_an_index_past_the_end_is_never_padding(netcdf_files, name):
    variable = xr.open_dataset(netcdf_files["dimensions"], engine="slabwise")[name].variable
    with raises(IndexError, 7):
        backend_array(variable)[VectorizedIndexer((np.array([7]), np.array([0]))[: variable.ndim])]

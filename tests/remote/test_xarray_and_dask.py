"""xarray and Dask on a URL."""

import pickle

import pytest
import xarray as xr
from helpers import assert_same, raises, values, write

import slabwise as sw


@pytest.fixture
def array(path):
    return write(path, values((20, 300, 200)), chunks=(2, 100, 100), compression="gzip", compression_opts=0)


def test_tasks_carry_the_options_and_show_no_secret(server, array):
    options = {"default_headers": {"x-key": "hush"}}
    lazy = sw.dataset(server.url("scan.h5?token=hush"), storage_options=options).to_dask("1MB")
    with xr.open_dataset(server.url("scan.h5?token=hush"), engine="slabwise", storage_options=options) as opened:
        assert "hush" not in f"{lazy} {dict(lazy.dask)} {opened} {opened.encoding} {opened['data'].encoding}"
        copy = pickle.loads(pickle.dumps(opened))
    assert_same(copy["data"][7, ::9].values, array[7, ::9])
    assert_same(pickle.loads(pickle.dumps(lazy)).compute(), array)
    assert {(each.target, each.headers["x-key"]) for each in server.log} == {("/scan.h5?token=hush", "hush")}


def test_a_replaced_object_changes_the_token_and_fails_the_old_tasks(path, url, array):
    old, labelled = sw.dataset(url).to_dask(), xr.open_dataset(url, engine="slabwise")
    assert sw.dataset(url).to_dask().name == old.name
    write(path, array + 1, chunks=(2, 100, 100))
    new = sw.dataset(url).to_dask()
    assert new.name != old.name
    assert_same(new.compute(), array + 1)
    for stale in (old.compute, labelled.load):
        with raises(OSError, "Open it again"):
            stale()

"""Zarr and netCDF-3, against xarray's own engines."""

import pickle

import numpy as np
import pytest
import xarray
from helpers import assert_same, values

import slabwise as sw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore::FutureWarning:zarr")
DECODINGS = [{}, {"decode_cf": False}]


def climate():
    field = values((4, 3, 5), "f4")
    field[1, 2] = np.nan
    dataset = xarray.Dataset(
        {
            "t2m": (("time", "y", "x"), field, {"units": "K", "levels": [1, 2], "CLASS": "field"}),
            "packed": (("time", "y", "x"), field.astype("f8")),
            "wet": ("x", values((5,), "?")),
            "height": 2.0,
            "code": ("y", np.array([b"ab", b"c", b""])),
        },
        {"time": np.arange(4).astype("M8[D]").astype("M8[ns]"), "x": np.arange(5.0), "name": ("y", ["é", "b", "cd"])},
        {"title": "é", "NAME": "run", "one": [1]},
    )
    dataset["packed"].encoding = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 1.0, "_FillValue": -99}
    return dataset


def assert_identical(ours, theirs):
    # Taken first, because xarray's Zarr engine before 2026.9 changes the dtype of strings as it loads them.
    declared = {name: each.dtype for name, each in theirs.variables.items()}
    xarray.testing.assert_identical(ours, theirs)
    assert {name: each.dtype for name, each in ours.variables.items()} == declared


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(tmp_path, version):
    dataset = climate().assign(words=("y", np.array(["a", "bc", ""], object)))
    dataset["t2m"].encoding = {"chunks": (2, 3, 2)}
    tree = xarray.DataTree.from_dict({"/": dataset, "below": xarray.Dataset({"v": (("x", "z"), values((5, 2)))})})
    tree.to_zarr(path := tmp_path / "a.zarr", zarr_format=version)
    for options in DECODINGS:
        ours = xarray.open_dataset(path, engine="slabwise", **options)
        assert_identical(ours, xarray.open_dataset(path, engine="zarr", **options))
    xarray.testing.assert_identical(
        xarray.open_datatree(path, engine="slabwise"), xarray.open_datatree(path, engine="zarr")
    )
    lazy = pickle.loads(pickle.dumps(xarray.open_dataset(path, engine="slabwise", chunks={})))
    assert lazy["t2m"].data.chunksize == (2, 3, 2)
    lazy.compute(scheduler="sync").to_zarr(again := tmp_path / "again.zarr", zarr_format=version)
    xarray.testing.assert_identical(xarray.open_zarr(again, chunks=None), xarray.open_zarr(path, chunks=None))
    assert_same(sw.dataset(path, "packed").unpacked.read(), dataset["packed"].values)


@pytest.mark.parametrize("version", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA"])
def test_netcdf3(tmp_path, version):
    climate().to_netcdf(path := tmp_path / "a.nc", format=version, engine="netcdf4", unlimited_dims=["time"])
    for options in reversed(DECODINGS):
        ours = xarray.open_dataset(path, engine="slabwise", **options)
        assert_identical(ours, xarray.load_dataset(path, engine="netcdf4", **options))
    assert ours.encoding["unlimited_dims"] == {"time"}
    ours.to_netcdf(again := tmp_path / "again.nc", format=version, engine="netcdf4")
    xarray.testing.assert_identical(xarray.load_dataset(again), ours)


def test_many_stores_are_joined(tmp_path):
    dataset = climate()[["t2m", "packed"]].drop_vars("name")
    for day in range(2):
        dataset.isel(time=slice(2 * day, 2 * day + 2)).to_zarr(tmp_path / f"day_{day}.zarr")
    joined = xarray.open_dataset(str(tmp_path / "day_*.zarr"), engine="slabwise", concat_dim="time")
    xarray.testing.assert_identical(joined, dataset)

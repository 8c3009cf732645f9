from unittest import mock

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from helpers import assert_same, raises, values

import slabwise as sw
from slabwise._formats.hdf5 import scales

DIMS = ("time", "lat", "lon")


def opened(path, **options):
    """As netCDF4 has it, where the other two engines agree."""
    first, *others = (xr.load_dataset(path, engine=engine, **options) for engine in ("netcdf4", "h5netcdf", "slabwise"))
    for other in others:
        xr.testing.assert_identical(other, first)
    return first


@pytest.fixture
def sea():
    times = np.array(["2020-01-01", "2020-01-02T06"], "M8[ns]")
    coordinates = {"time": times, "lat": ("lat", [1.0, 2, 3], {"units": "degrees_north"}), "depth": 5}
    coordinates |= {"place": ("lon", ["é", "b", "c"])}
    sst = xr.Variable(DIMS, values((2, 3, 3), "f4"), {"units": "K", "long_name": "sea"})
    return xr.Dataset({"sst": sst, "land": (("lon", "lat"), np.eye(3, dtype=bool))}, coordinates, {"title": "t"})


@pytest.mark.parametrize("coordinate_first", [True, False])
def test_dims_make_a_netcdf_file(path, coordinate_first):
    steps = [("lat", [1.0, 2, 3], "lat"), ("sst", values((2, 3, 3)), DIMS), ("inner/t", values((3, 3)), ("lon", "lat"))]
    with sw.open(path, "w") as file:
        file["lon"] = [7, 8, 9]  # which becomes a coordinate once an axis has its name
        for name, array, dims in steps if coordinate_first else [*steps[1:], steps[0]]:
            file.write(name, array, dims=dims, compression="gzip")
        file.create("square", (3, 3), "u1", dims=("lat", "lat"), attrs={"units": "1"})
        file.write("half", values((2, 5)), dims=(None, "n"))
        assert (file["sst"].dims, file["lat"].dims, file["half"].dims) == (DIMS, ("lat",), (None, "n"))
        del file["half"]
        with raises(ValueError, "4 elements along 'lat'", "has 3"):
            file.write("other", np.zeros(4), dims="lat")
    with netCDF4.Dataset(path, "a") as file:
        assert {name: (len(each), each.isunlimited()) for name, each in file.dimensions.items()} == {
            "time": (2, False),
            "lat": (3, False),
            "lon": (3, False),
        }
        assert (file["inner/t"].dimensions, file["square"].dimensions) == (("lon", "lat"), ("lat", "lat"))
    with sw.open(path, "a") as file:
        del file["square"]
    data = opened(path)
    assert (data.sst.dims, data.lat.values.tolist(), data.lon.values.tolist()) == (DIMS, [1, 2, 3], [7, 8, 9])
    assert "time" not in sw.load(path)


@pytest.mark.parametrize("start", ["append", "write"])
def test_a_dimension_grows_with_its_variables(path, start):
    array = values((5, 3, 2))
    with sw.open(path, "w") as file:
        getattr(file, start)("sst", array[:2], dims=DIMS, attrs={"units": "K"})
        getattr(file, start)("time", [0, 1], dims="time", dtype="f4")
    with sw.open(path, "a") as file:
        for step in range(2, 5):
            file.append("sst", array[step : step + 1], dims=DIMS)
            file.append("time", step, dtype="f4")
    data = opened(path)
    assert_same(data.sst.values, array), assert_same(data.time.values, np.arange(5, dtype="f4"))
    assert (data.encoding["unlimited_dims"], data.sst.attrs) == ({"time"}, {"units": "K"})
    with sw.open(path, "a") as file:
        file["sst"].resize(3, axis=2)
    assert dict(opened(path).sizes) == {"time": 5, "lat": 3, "lon": 3}


@pytest.mark.parametrize("how", [lambda data: data, lambda data: data.chunk(time=1)], ids=["memory", "dask"])
def test_xarray_objects_keep_everything(path, sea, how):
    sea.sst.encoding = {"dtype": "i1", "scale_factor": 10.0}
    sw.save(path, "/", how(sea))
    sw.save(path, "one/sst", how(sea).sst)
    sw.save(path, "one/twice", sea.sst * 2)
    sw.save(path, "tree", xr.DataTree.from_dict({"/": sea, "child": xr.Dataset({"x": ("lat", [4, 5, 6])})}))
    xr.testing.assert_identical(opened(path), sea)
    xr.testing.assert_identical(opened(path, group="one").sst, sea.sst)
    assert opened(path, group="tree/child").x.dims == ("lat",) and sea.sst.encoding["dtype"] == "i1"
    before = path.read_bytes()
    with raises(ValueError, "/one/lat exists with other values"):
        sw.save(path, "one/moved", sea.sst.assign_coords(lat=[7, 8, 9]), overwrite=True)
    with raises(ValueError, "/two/lat is named twice"):
        sw.save(path, "two/lat", sea.lat * 2)
    assert path.read_bytes() == before
    sw.save(path, "/", smaller := sea.isel(lat=[0, 1]), overwrite="all")
    sw.save(path, "/", smaller := smaller.isel(lon=[0]), overwrite=True)
    xr.testing.assert_identical(opened(path), smaller)


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_overwriting_keeps_dimensions_and_refuses_to_guess_a_packing(path, sea, engine):
    packing = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}
    sea.to_netcdf(path, engine=engine, encoding={"sst": packing}, unlimited_dims="time")
    with raises(ValueError, "/sst is packed", 'overwrite="all"'):
        sw.save(path, "sst", sea.sst.values + 1, overwrite=True)
    sw.save(path, "sst", sea.sst.values + 1, overwrite="all")
    sw.save(path, "lat", [7.0, 8, 9], overwrite=True, attrs={"units": "m", "_FillValue": np.nan})
    sw.save(path, "time", [3, 4], overwrite="all")
    data = opened(path)
    assert (data.sst.dims, data.land.dims, data.lat.values.tolist()) == (DIMS, ("lon", "lat"), [7, 8, 9])
    assert_same(data.sst.values, sea.sst.values + 1)
    assert data.encoding["unlimited_dims"] == {"time"}
    with raises(ValueError, "/lat is a dimension of", "Replace both"):
        sw.save(path, "lat", [1], overwrite="all")
    sw.save(path, "sst", np.zeros(7), overwrite=True)
    assert sw.dataset(path, "sst").dims == (None,)
    with h5py.File(path) as file:
        assert [file[user].name for user, _ in file["lat"].attrs["REFERENCE_LIST"]] == ["/land"]


def test_deleting_leaves_a_file_that_netcdf_opens(path, sea):
    sea.to_netcdf(path, unlimited_dims="time")
    sea.sst.to_netcdf(path, "a", group="inner")
    with sw.open(path, "a") as file:
        del file["inner"], file["land"], file["lat"]
        with raises(ValueError, "/lon is a dimension of"):
            del file["lon"]
    data = opened(path)
    assert (data.sst.dims, "lat" in data.coords, list(data)) == (DIMS, False, ["sst"])


@pytest.mark.parametrize("is_unlimited", [False, True])
def test_many_variables_of_one_dimension_take_linear_work_and_are_all_listed(path, is_unlimited):
    def users():
        with h5py.File(path) as file:
            return sorted(file[user].name[1:] for user, _ in file["t"].attrs["REFERENCE_LIST"])

    names = [f"x{number:03}" for number in range(200)]
    with sw.open(path, "w") as file, mock.patch.object(scales, "referent", wraps=scales.referent) as followed:
        (file.append if is_unlimited else file.write)("t", [1, 2, 3], dims="t")
        for name in names:
            file.write(name, np.arange(3), dims="t")
        assert followed.call_count < 1200 and len(file["t"].attrs["REFERENCE_LIST"]) == 200
        for name in "ab":
            file.write(name, np.arange(3), dims="t")
        del file["a"], file[names.pop()]
        file.write("c", np.arange(3), dims="t"), file.write("b", np.ones(3), overwrite=True)
        file.write("d", np.arange(3), dims="t"), file.write("t", [4, 5, 6], overwrite=True)
        file.write("e", np.arange(3), dims="t")
    assert users() == ["b", "c", "d", "e", *names]
    assert all(each.dims == ("t",) for each in opened(path).variables.values())

"""Files that netCDF did not write."""

import h5py
import hdf5plugin
import numpy as np
import pytest
import xarray as xr
from helpers import assert_same, raises, values, write
from xarray.testing import assert_identical


def load(path, **keywords):
    return xr.load_dataset(path, engine="slabwise", **keywords)


def scale(group, name, data, **options):
    dataset = group.create_dataset(name, data=data, **options)
    dataset.make_scale(name)
    return dataset


@pytest.mark.parametrize("phony_dims", [None, "access", "sort"])
@pytest.mark.parametrize("group", [None, "b", "b/c"])
def test_phony_dimensions_are_named_as_by_h5netcdf(path, phony_dims, group):
    with h5py.File(path, "w") as file:
        shapes = {"cube": (3, 4, 3), "line": (4,), "one": (), "a/v": (4, 2), "b/v": (6, 6), "b/w": (5,), "b/c/v": (3,)}
        for name, shape in shapes.items():
            file[name] = values(shape)
        scale(file["b"], "x", np.arange(5.0))
        file["b/c/x"] = np.arange(5.0)
    for open_ in (xr.load_dataset, xr.load_datatree):
        ours = open_(path, engine="slabwise", group=group, phony_dims=phony_dims)
        assert_identical(ours, open_(path, engine="h5netcdf", group=group, phony_dims=phony_dims or "access"))


def test_a_flat_file_is_identical_in_both_engines(path):
    with h5py.File(path, "w") as file:
        file["a"], file["b"], file["text"] = values((3, 4), ">i2"), values((4,), "f8"), ["x", "yz", ""]
        file["a"].attrs.update(fixed=np.bytes_("mm"), free="m", single=[2.5], several=["p", "q"])
        file["a"].dims[0].label = "row"
    assert_identical(load(path), xr.load_dataset(path, engine="netcdf4"))
    assert_identical(load(path), xr.load_dataset(path, engine="h5netcdf", phony_dims="access"))


def test_an_axis_without_a_fitting_scale_gets_a_phony_dimension(path):
    with h5py.File(path, "w") as file:
        file["half"], file["counts"] = values((3, 3)), values((6,))
        file["half"].dims[1].attach_scale(scale(file, "x", np.arange(3)))
        file["counts"].dims[0].attach_scale(scale(file, "edges", np.arange(7)))
    dataset = load(path)
    assert (dataset["counts"].dims, dataset["half"].dims) == (("phony_dim_0",), ("phony_dim_1", "x"))
    assert_same(dataset["counts"].values, values((6,)))


def test_a_scale_in_another_group_gives_its_name(path):
    with h5py.File(path, "w") as file:
        file["data/v"] = values((3,))
        file["data/v"].dims[0].attach_scale(scale(file, "axes/energy", np.arange(3)))
    assert load(path, group="data")["v"].dims == ("energy",)


def test_a_phony_name_that_is_taken_is_passed_over(path):
    with h5py.File(path, "w") as file:
        scale(file, "phony_dim_0", np.arange(3))
        file["v"] = values((5,))
    assert dict(load(path).sizes) == {"phony_dim_0": 3, "phony_dim_1": 5}


def test_references_to_deleted_datasets_are_ignored(path):
    with h5py.File(path, "w") as file:
        time = scale(file, "time", np.arange(3), maxshape=(None,))
        file["gone"], file["kept"], file["orphan"] = values((3,)), values((3,)), values((4,))
        file["gone"].dims[0].attach_scale(time)
        file["kept"].dims[0].attach_scale(time)
        file["orphan"].dims[0].attach_scale(scale(file, "lost", np.arange(4)))
        del file["gone"], file["lost"]
    assert {name: v.dims for name, v in load(path).items()} == {"kept": ("time",), "orphan": ("phony_dim_0",)}


def test_types_that_netcdf_lacks(path):
    record = values((3,), [("a", ">i2"), ("b", ">f8")])
    with h5py.File(path, "w") as file:
        file["record"], file["complex"], file["flag"] = record, values((3,), "c8"), values((3,), "?")
        file.create_dataset("vector", (3,), np.dtype(("i4", (2,))), chunks=(2,))[...] = values((3, 2))
        file["ascii"] = np.array([b"a", b"\xff", b""], h5py.string_dtype("ascii"))
        file["null"] = h5py.Empty("f4")
    dataset = load(path)
    assert dataset["record"].values.tolist() == record.tolist()
    assert_same(dataset["complex"].values, values((3,), "c8"))
    assert_same(dataset["flag"].values, values((3,), "?"))
    assert_same(dataset["vector"].values, values((3, 2)))
    assert dataset["ascii"].values.tolist() == ["a", "\udcff", ""]
    assert dataset["null"].shape == (0,)


def test_links_and_virtual_datasets_are_followed_but_not_cycles(path, tmp_path):
    array = write(tmp_path / "other.h5", values((4,)))
    layout = h5py.VirtualLayout((4,), "i4")
    layout[:] = h5py.VirtualSource(tmp_path / "other.h5", "data", (4,))
    with h5py.File(path, "w") as file:
        file["g/external"], file["g/soft"] = h5py.ExternalLink("other.h5", "data"), h5py.SoftLink("external")
        file["g"].create_virtual_dataset("virtual", layout)
        file["g/back"] = file["/"]
    tree = xr.load_datatree(path, engine="slabwise")
    assert tree.groups == ("/", "/g")
    for name in ("external", "soft", "virtual"):
        assert_same(tree["g"][name].values, array)


def test_a_broken_link_raises_unless_it_is_dropped_or_elsewhere(path):
    with h5py.File(path, "w") as file:
        file["v"], file["g/w"], file["broken"] = [1], [2], h5py.SoftLink("/nowhere")
    with raises(KeyError, path, "/broken", "drop_variables='broken'"):
        load(path)
    assert list(load(path, drop_variables="broken")) == ["v"]
    assert list(load(path, group="g")) == ["w"]


@pytest.mark.parametrize("engine", ["h5netcdf", "netcdf4"])
def test_data_in_other_codecs_can_be_written_out(path, tmp_path, engine):
    array = write(path, values((20, 30)), **hdf5plugin.Bitshuffle())
    load(path).to_netcdf(tmp_path / "copy.nc", engine=engine)
    assert_same(xr.load_dataset(tmp_path / "copy.nc", engine=engine)["data"].values, array)


def test_numpy_files_open_too(tmp_path):
    np.savez(tmp_path / "a.npz", x=values((2, 3)), y=values((3,)))
    dataset = load(tmp_path / "a.npz")
    assert dataset["y"].dims == ("phony_dim_1",)
    assert_same(dataset["x"].values, values((2, 3)))

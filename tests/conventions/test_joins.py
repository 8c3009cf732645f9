"""What joins compare, and what they let pass."""

from unittest import mock

import h5py
import netCDF4
import numpy as np
import pytest
import tifffile
import xarray as xr
from helpers import assert_same, raises

import slabwise as sw
from slabwise._api.parts import Member
from slabwise._cli.main import main


def grid(number=0, *, lat=(1.0, 2, 3), units="K", **coordinates):
    data = xr.DataArray(np.full((2, 3, 3), number, "f4"), dims=("time", "lat", "lon"), attrs={"units": units}, name="t")
    return data.assign_coords(time=[2 * number, 2 * number + 1], lat=list(lat), lon=[4, 5, 6], **coordinates)


def write_all(folder, arrays, suffix="nc", **options):
    for number, array in enumerate(arrays):
        (array.to_zarr if suffix == "zarr" else array.to_netcdf)(folder / f"{number:02}.{suffix}", **options)
    return sw.files(folder, f"*.{suffix}", member="t")


SWATH = ("lat", "lon"), np.eye(3)
CONFLICTS = [
    (grid(1, units="degC"), "the units 'degC'"),
    (grid(1, lat=(3.0, 2, 1)), "'lat' in the opposite order"),
    (grid(1, lat=(1.0, 2, 3.001)), "'lat' with other values"),
    (grid(1).transpose("time", "lon", "lat"), "the dimensions"),
    (grid(1).assign_attrs(flag_meanings="wet dry"), "flag_meanings"),
    (grid(1, lat=(1.0, 2, 3)).assign_coords(lon=("lon", [4, 5, 6], {"units": "km"})), "'lon' with another meaning"),
    (grid(1, depth=(SWATH[0], -SWATH[1])), "'depth' with other values"),
]


@pytest.mark.parametrize(("odd", "cause"), CONFLICTS)
@pytest.mark.parametrize("options", [{}, {"engine": "h5netcdf"}, {"suffix": "zarr", "consolidated": False}])
def test_one_odd_file_among_many_is_named(tmp_path, odd, cause, options):
    usual = grid(depth=SWATH).assign_attrs(flag_meanings="dry wet")
    usual["lon"].attrs["units"] = "m"
    files = write_all(tmp_path, [usual, usual, odd, usual], **options)
    views = [sw.dataset(path, "t").lazy[:1] for path in files]
    for join, parts in [(sw.concat, files), (sw.stack, files), (sw.concat, views)]:
        with raises(ValueError, "02.", cause, "check=False"):
            join(parts)
    unchecked = sw.concat(files, check=False)
    assert unchecked[:, 0, 0].tolist() == [0] * 4 + [1, 1, 0, 0]
    assert ("units" in unchecked.attrs) == ("degC" not in cause)


def test_files_that_differ_from_each_other_in_what_the_first_leaves_unsaid(tmp_path):
    for odd in (grid(units="degC"), grid(lat=(3.0, 2, 1))):
        with raises(ValueError, "02.nc", "01.nc"):
            sw.concat(write_all(tmp_path, [grid().drop_vars("lat").drop_attrs(), grid(), odd]))


def test_coordinates_are_compared_in_the_core_and_only_other_bytes_by_value(tmp_path):
    arrays = [grid(number) for number in range(30)]
    arrays[7] = arrays[7].assign_coords(lat=np.float32([1, 2, 3]))
    files = write_all(tmp_path, arrays, engine="h5netcdf", unlimited_dims="time")
    with mock.patch.object(Member, "open", autospec=True, side_effect=Member.open) as in_python:
        assert sw.concat(files).unpacked[:, 0, 0].read().tolist() == np.arange(30).repeat(2).tolist()
    assert [call.args[0].path[-5:] for call in in_python.call_args_list] == ["00.nc", "07.nc"]


def test_what_is_arranged_on_purpose_is_joined(tmp_path):
    north, south = (sw.dataset(path, "t") for path in write_all(tmp_path, [grid(), grid(1, lat=(3.0, 2, 1))]))
    sw.save(out := tmp_path / "out.h5", "flipped/t", sw.concat([north, south.lazy[:, ::-1]]))
    assert sw.load(out, "flipped/lat").tolist() == [1, 2, 3]
    sw.save(out, "patches/t", sw.concat([north.lazy[:, :2], north.lazy[:, 1:]]))
    assert sorted(sw.load(out, "patches")) == ["lon", "t", "time"]
    sw.save(out, "wind", np.ones((2, 3, 3), "f4"), attrs={"units": "m/s"})
    assert "units" not in sw.stack([north, sw.dataset(out, "wind")]).attrs
    assert sw.stack([north.lazy[0], north.lazy[0].T]).shape == (2, 3, 3)
    sw.save(out, "days/t", sw.stack(write_all(tmp_path, [grid(), grid(1)])))
    assert sorted(sw.load(out, "days")) == ["lat", "lon", "t"]


def test_nanoseconds_survive_another_origin(tmp_path):
    times = np.array(["2001-01-01", "2020-01-01T00:00:00.000000001", "NaT"], "M8[ns]")
    for number, part in enumerate([times[:1], times[1:]]):
        xr.Dataset({"t": ("n", part)}).to_netcdf(tmp_path / f"{number}.nc")
    assert_same(xr.load_dataset(tmp_path / "*.nc", engine="slabwise", concat_dim="n").t.values, times)


def test_nexus_axes_are_compared_and_a_pattern_joins_only_the_first(tmp_path, capsys):
    def write(name, energy):
        with h5py.File(tmp_path / name, "w") as file:
            file["d/counts"], file["d/angle"], file["d/energy"] = np.ones((2, 3)), [1, 2], energy
            file["d"].attrs.update(NX_class="NXdata", signal="counts", axes=["angle", "energy"])

    write("0.nxs", [7, 8, 9]), write("1.nxs", [7, 8, 9])
    assert main(["copy", f"{tmp_path}/*.nxs", "/", f"{tmp_path}/all.h5"]) == 0
    shapes = {name: each.shape for name, each in sw.load(tmp_path / "all.h5", "d").items()}
    assert shapes == {"counts": (4, 3), "angle": (4,), "energy": (3,)}
    write("2.nxs", [7, 8, 10])
    with raises(ValueError, "2.nxs", "'energy' with other values"):
        sw.concat(sw.files(tmp_path, "*.nxs", member="d/counts"))
    assert main(["ls", f"{tmp_path}/*.nxs"]) and "'energy'" in "".join(capsys.readouterr())


def test_maps_of_different_places_are_not_stacked(tmp_path):
    for number, east in enumerate([10.0, 10.0, 99.0]):
        tags = [(33550, "d", 3, (1.0, 1.0, 0.0), True), (33922, "d", 6, (0, 0, 0, east, 5.0, 0), True)]
        tifffile.imwrite(tmp_path / f"{number}.tif", np.ones((2, 2), "u1"), extratags=tags)
    assert sw.stack(sw.files(tmp_path, "[01].tif")).attrs["ModelTiepointTag"][3] == 10
    with raises(ValueError, "2.tif", "ModelTiepointTag"):
        sw.stack(sw.files(tmp_path))
    assert "ModelTiepointTag" not in sw.stack(sw.files(tmp_path), check=False).attrs


def joined_both_ways(folder, dim="time"):
    assert main(["copy", f"{folder}/0*.nc", "/", f"{folder}/all.h5"]) == 0
    yield xr.load_dataset(folder / "all.h5")
    yield xr.load_dataset(folder / "0*.nc", engine="slabwise", concat_dim=dim)


def test_a_variable_that_lacks_the_dimension_and_differs_is_repeated(tmp_path):
    write_all(tmp_path, [grid(n).to_dataset().assign(orbit=n + 7, land=SWATH) for n in range(2)])
    for joined in joined_both_ways(tmp_path):
        assert joined.orbit.dims == ("time",) and joined.orbit.values.tolist() == [7, 7, 8, 8]
        assert joined.land.dims == ("lat", "lon")


def test_a_variable_that_stops_early_stays_beside_its_times(tmp_path):
    for number, written in enumerate([1, 2]):
        with netCDF4.Dataset(tmp_path / f"0{number}.nc", "w") as file:
            file.createDimension("time", None)
            file.createVariable("time", "i4", "time")[:] = [2 * number, 2 * number + 1]
            file.createVariable("t", "i2", "time", fill_value=-1)[:written] = number + 5
    for joined in joined_both_ways(tmp_path):
        np.testing.assert_array_equal(joined.t, [5, np.nan, 6, 6])


def test_text_of_different_widths_is_joined(tmp_path):
    names = ["uv", "thermal", "red"]
    parts = [xr.Dataset({"t": ("band", [1.0]), "kind": ("band", ["ab"])}, {"band": [name]}) for name in names]
    write_all(tmp_path, parts, format="NETCDF3_64BIT")
    for joined in joined_both_ways(tmp_path, "band"):
        assert joined.band.values.tolist() == names and joined.kind.values.tolist() == ["ab"] * 3


def test_a_copy_of_a_pattern_does_not_drop_what_only_later_files_have(tmp_path, capsys):
    write_all(tmp_path, [grid(), grid(1).to_dataset().assign(snow=grid(1))])
    command = ["copy", f"{tmp_path}/0*.nc", "/", f"{tmp_path}/all.h5"]
    assert main(command) == 1 and "01.nc has /snow" in capsys.readouterr().err and not (tmp_path / "all.h5").exists()
    assert main([*command, "--skip-unsupported"]) == 0 and "Not copied" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["h5", "zarr"])
@pytest.mark.parametrize("attrs", [{"scale_factor": 2.0, "units": "K"}, {"units": "degC"}])
def test_a_loader_does_not_mix_files_whose_numbers_mean_different_things(tmp_path, suffix, attrs):
    for number, own in enumerate([{"units": "K"}, {"units": "K", "_FillValue": 9}, attrs]):
        sw.save(tmp_path / f"{number}.{suffix}", "x", [1, 2], attrs=own)
    assert next(iter(sw.Loader({"x": sw.files(tmp_path, "[01].*")})))["x"].shape == (2, 2)
    with raises(ValueError, f"2.{suffix}", "slabwise.stack"):
        list(sw.Loader({"x": sw.files(tmp_path)}))

"""What joins compare, and what they let pass."""

from unittest import mock

import h5py
import netCDF4
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from helpers import assert_same, raises

import slabwise as sw
from slabwise._api.patterns import open_file_or_pattern
from slabwise._cli.main import main
from slabwise._joins.parts import Member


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
    assert [call.args[0].source.name for call in in_python.call_args_list] == ["07.nc"]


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
    assert sorted(sw.load(out, "days")) == ["lat", "lon", "t", "time_by_dim_0"]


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


def raw(path, dims, **variables):
    """Each variable is its dimensions, its stored values and perhaps its attributes."""
    with netCDF4.Dataset(path, "w") as file:
        for name, length in dims.items():
            file.createDimension(name, length)
        for name, (own, values, *attrs) in variables.items():
            attrs, values = dict(*attrs), np.asarray(values)
            made = file.createVariable(name, values.dtype, own.split(), fill_value=attrs.pop("_FillValue", None))
            made.set_auto_maskandscale(False)
            made.setncatts(attrs)
            made[tuple(map(slice, values.shape))] = values


def archive(folder, **options):
    return xr.open_dataset(str(folder / "*.nc"), engine="slabwise", concat_dim="time", **options)


def one_by_one(folder, name):
    return np.concatenate([xr.load_dataset(path)[name].values for path in sorted(folder.glob("*.nc"))])


def by_pattern(folder, name, suffix="nc"):
    return open_file_or_pattern(str(folder / f"*.{suffix}"))[name]


@pytest.mark.parametrize("scale", [0.5, 0.25])
def test_an_unchecked_join_still_has_the_physical_values(tmp_path, scale):
    for number, (units, own) in enumerate([("K", 0.5), ("degC", scale)]):
        attrs = {"scale_factor": own, "units": units, "_FillValue": np.int16(-1)}
        raw(tmp_path / f"{number}.nc", {"time": 2}, t=("time", np.int16([8, -1]), attrs))
    joined = sw.concat(sw.files(tmp_path, member="t"), check=False)
    assert_same(joined.unpacked.read(), np.array([4, np.nan, 8 * scale, np.nan]))
    assert "units" not in joined.attrs


def test_one_more_differently_packed_file_at_a_time(tmp_path):
    joined = []
    for number in range(1, 21):
        raw(path := tmp_path / f"{number}.nc", {"time": 1}, t=("time", np.int16([2]), {"scale_factor": number / 2}))
        joined = [sw.concat([*joined, sw.dataset(path, "t")])]
    assert joined[0][:].tolist() == list(range(1, 21))


def test_gaps_in_integers_of_different_widths_stay_gaps(tmp_path):
    for number, dtype in enumerate(["i2", "i4"]):
        raw(tmp_path / f"{number}.nc", {"time": 2}, t=("time", np.array([5], dtype)))
    files = sw.files(tmp_path, member="t")
    for joined in (sw.concat(files, dtype="i4"), sw.concat(files, dtype="f8"), by_pattern(tmp_path, "t")):
        assert_same(joined.unpacked.read(), np.array([5, np.nan] * 2))
    assert by_pattern(tmp_path, "t").dtype == "i4"


def test_the_engine_masks_what_xarray_masks(tmp_path):
    for number in range(2):
        attrs = {"scale_factor": 1.0 + number, "valid_range": np.int16([-32767, 5])}
        raw(tmp_path / f"{number}.nc", {"time": 3}, t=("time", np.int16([-32767, 1, 9]), attrs))
    assert_same(archive(tmp_path).t.values, one_by_one(tmp_path, "t"))


def test_bounds_with_units_have_the_calendar_of_their_time(tmp_path):
    for year in (2000, 2001):
        units = {"units": f"days since {year}-01-01"}
        time = ("time", [15.0], {**units, "calendar": "360_day", "bounds": "ends"})
        raw(tmp_path / f"{year}.nc", {"time": None, "two": 2}, time=time, ends=("time two", [[0.0, 30]], units))
    assert archive(tmp_path).ends.values.tolist() == one_by_one(tmp_path, "ends").tolist()
    assert by_pattern(tmp_path, "ends")[1].tolist() == [360, 390]


def test_converted_times_are_exact(tmp_path):
    (days := tmp_path / "days").mkdir()
    for year in (1970, 2020):
        raw(days / f"{year}.nc", {"time": 72}, time=("time", np.arange(72) / 72, {"units": f"days since {year}-1-1"}))
        attrs = {"units": f"nanoseconds since {year}-01-01", "_FillValue": np.int64(-1)}
        raw(tmp_path / f"{year}.nc", {"time": 3}, time=("time", [1, 2, 3], attrs))
    steps = np.arange(72) * np.timedelta64(20, "m")
    assert (archive(days).time.values == np.concatenate([np.datetime64(y) + steps for y in ("1970", "2020")])).all()
    assert_same(archive(tmp_path).time.values, one_by_one(tmp_path, "time"))


def test_a_coordinate_under_another_name_is_compared(tmp_path):
    write_all(tmp_path, [grid(), grid(1, lat=(3.0, 2, 1)).rename(lat="latitude")])
    for route in (archive, lambda folder: by_pattern(folder, "t")):
        with raises(ValueError, "'latitude' in the opposite order"):
            route(tmp_path)


@pytest.mark.parametrize("term", ["straight_vertical_longitude_from_pole", "semi_major_axis", "crs_wkt"])
def test_projections_are_compared(tmp_path, term):
    named = {} if term == "crs_wkt" else {"grid_mapping_name": "polar_stereographic"}
    parts = [grid(each, crs=((), 0, {**named, term: str(each)})).assign_attrs(grid_mapping="crs") for each in (1, 2)]
    files = write_all(tmp_path, parts)
    for route in (lambda: sw.concat(files), lambda: archive(tmp_path), lambda: by_pattern(tmp_path, "t")):
        with raises(ValueError, term):
            route()


def test_pages_of_other_places_do_not_follow_each_other(tmp_path):
    for east in (0, 1):
        tags = [(33550, 12, 3, (1.0, 1, 0)), (33922, 12, 6, (0.0, 0, 0, east, 0, 0))]
        tifffile.imwrite(tmp_path / f"{east}.tif", np.ones((2, 5, 6), "u1"), extratags=tags)
    with raises(ValueError, "ModelTiepointTag"):
        sw.concat(sw.files(tmp_path))
    assert sw.concat(sw.files(tmp_path), axis=2).shape == (2, 5, 12)


@pytest.mark.parametrize("group", ["/", "/entry"])
def test_swapped_nexus_axes_are_noticed(tmp_path, group):
    for number, axes in enumerate(["tyx", "txy"]):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            (own := file.require_group(group)).attrs.update(signal="data", axes=list(axes))
            own.update(data=np.zeros((1, 2, 2)), t=[number], y=[1, 2], x=[3, 4])
    name = f"{group}/data".replace("//", "/")
    for route in (lambda: sw.concat(sw.files(tmp_path, member=name)), lambda: by_pattern(tmp_path, name, "h5")):
        with raises(ValueError, "'x' with other values"):
            route()


def test_a_saved_stack_keeps_each_part_s_labels(tmp_path):
    parts = [grid(number // 2, member=number % 2) for number in range(3)]
    sw.save(out := tmp_path / "out.h5", "t", sw.stack(write_all(tmp_path, parts)))
    saved = xr.load_dataset(out, engine="netcdf4").t
    assert saved.dims == ("dim_0", "time", "lat", "lon")
    assert saved.member.values.tolist() == [0, 1, 0]
    assert saved.time_by_dim_0.values.tolist() == [[0, 1], [0, 1], [2, 3]]


def test_a_pattern_pads_only_along_the_record_dimension(tmp_path):
    for number in range(2):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file.update(x=np.ones((5, 2)), y=[7 + number, 8], z=[number] * 3, nothing=h5py.Empty("f4"))
            file["x"].dims[0].label = file["y"].dims[0].label = "sample"
            file["z"].dims[0].label = "trial"
    assert by_pattern(tmp_path, "y", "h5")[:].tolist() == [7, 8, 8, 8]
    assert by_pattern(tmp_path, "z", "h5")[:].tolist() == [0, 0, 0, 1, 1, 1]


def test_a_short_variable_in_a_group_stays_beside_its_times(tmp_path):
    for number in range(2):
        raw(path := tmp_path / f"{number}.nc", {"unused": None, "time": None}, time=("time", [number, number + 0.5]))
        with netCDF4.Dataset(path, "a") as file:
            file.createGroup("g").createVariable("t", "f8", "time", fill_value=-1)[: 1 + number] = 7
    assert by_pattern(tmp_path, "g/t")[:].tolist() == [7, -1, 7, 7]
    assert_same(archive(tmp_path, group="g").t.values, np.array([7, np.nan, 7, 7]))


@pytest.mark.parametrize("lengths", [(300_000, 0, 2), (0, 0, 0)])
def test_a_value_of_each_file_stands_beside_any_number_of_steps(tmp_path, lengths):
    for number, length in enumerate(lengths):
        others = {"base": ("", number), "pair": ("two", [number, -number])}
        raw(tmp_path / f"{number}.nc", {"time": None, "two": 2}, t=("time", np.zeros(length, "i1")), **others)
    expected = np.repeat([0, 1, 2], lengths)
    assert_same(archive(tmp_path).base.values, expected)
    pairs, expected = by_pattern(tmp_path, "pair"), np.stack([expected, -expected], 1)
    for key in (np.s_[::-7], np.s_[-3:, 1], expected > 1, expected[:, 0] > 1):
        assert_same(pairs[key], expected[key])


@pytest.mark.parametrize("name", ["units", "_Unsigned", "flag_values"])
def test_a_ragged_list_in_an_attribute_is_compared_like_any_other_value(tmp_path, name):
    for number, ragged in enumerate(([[1], [2, 3]], [[1], [2, 4]])):
        zarr.create_array(tmp_path / f"{number}.zarr", data=np.arange(3), attributes={name: ragged})
    one, other = (sw.dataset(path) for path in sw.files(tmp_path))
    assert sw.concat([one, one]).unpacked.read().tolist() == [0, 1, 2] * 2
    if name == "flag_values":
        with raises(ValueError, "1.zarr", "the flag_values [[1], [2, 4]]"):
            sw.concat([one, other])


@pytest.mark.parametrize("name", ["flag_values", "flag_masks"])
def test_large_codes_that_differ_by_one_are_not_taken_as_equal(tmp_path, name):
    for number in range(2):
        sw.save(tmp_path / f"{number}.h5", "x", np.ones(2, "i4"), attrs={name: np.array([1, 2**24 + number], "i4")})
    with raises(ValueError, "1.h5", name, "16777217"):
        sw.concat(sw.files(tmp_path))

"""netCDF-4 files, against xarray's own engines."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from xarray.testing import assert_identical

ENGINES = ["h5netcdf", "netcdf4"]


def load(path, engine="slabwise", **keywords):
    return xr.load_dataset(path, engine=engine, **keywords)


def assert_alike(ours, theirs):
    assert_identical(ours, theirs)
    assert [(name, v.dtype) for name, v in ours.variables.items()] == [
        (name, v.dtype) for name, v in theirs.variables.items()
    ]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("decode_cf", [True, False])
def test_datasets_and_trees_are_identical(netcdf_file, engine, decode_cf):
    ours, theirs = (load(netcdf_file, name, decode_cf=decode_cf) for name in ("slabwise", engine))
    assert_identical(ours, theirs)
    assert ours.encoding == theirs.encoding
    assert_identical(
        *(xr.load_datatree(netcdf_file, engine=name, decode_cf=decode_cf) for name in ("slabwise", engine))
    )


def test_dtypes_order_and_encodings_are_those_of_the_netcdf4_engine(netcdf_file):
    ours, theirs = load(netcdf_file), load(netcdf_file, "netcdf4")
    assert list(ours.variables) == list(theirs.variables)
    for name, variable in ours.variables.items():
        other = theirs.variables[name]
        assert variable.dtype.names or variable.dtype == other.dtype
        unlike = {"szip", "bzip2", "blosc", "zstd", *(["dtype"] if variable.dtype.names else [])}
        np.testing.assert_equal(*({k: v for k, v in e.encoding.items() if k not in unlike} for e in (variable, other)))
        assert [type(value) for value in variable.attrs.values()] == [type(value) for value in other.attrs.values()]


@pytest.mark.parametrize(
    "keywords",
    [
        {"mask_and_scale": False},
        {"mask_and_scale": {"packed": False}},
        {"decode_times": False},
        {"decode_times": xr.coders.CFDatetimeCoder(time_unit="s")},
        {"decode_times": xr.coders.CFDatetimeCoder(use_cftime=True)},
        {"decode_timedelta": False},
        {"concat_characters": False},
        {"decode_coords": False},
        {"decode_coords": "all"},
        {"drop_variables": "packed"},
        {"drop_variables": ["lat", "area", "absent"]},
        {"chunks": {}},
        {"create_default_indexes": False},
    ],
    ids=lambda keywords: next(iter(keywords)),
)
def test_keywords_act_as_in_other_engines(netcdf_files, keywords):
    assert_alike(load(netcdf_files["climate"], **keywords), load(netcdf_files["climate"], "netcdf4", **keywords))


@pytest.mark.filterwarnings("ignore:Usage of 'use_cftime'")
def test_use_cftime(netcdf_files):
    assert load(netcdf_files["climate"], use_cftime=True)["time"].dtype == object


@pytest.mark.parametrize("group", ["inner", "/inner/deep", "inner/", "bare", "/"])
def test_a_group_sees_the_dimensions_above_it(netcdf_files, group):
    path = netcdf_files["dimensions"]
    assert_alike(load(path, group=group), load(path, "netcdf4", group=group))
    assert_identical(*(xr.load_datatree(path, engine=name, group=group) for name in ("slabwise", "netcdf4")))


@pytest.mark.parametrize("group", [None, "inner"])
def test_open_groups(netcdf_files, group):
    ours, theirs = (xr.open_groups(netcdf_files["dimensions"], engine=e, group=group) for e in ("slabwise", "h5netcdf"))
    assert list(ours) == list(theirs)
    for name, dataset in theirs.items():
        assert_identical(ours[name], dataset)
    for dataset in theirs.values():
        dataset.close()


def test_short_variables_are_padded_to_the_longest_in_any_group(netcdf_files):
    dataset = load(netcdf_files["dimensions"], decode_cf=False)
    assert dataset.sizes["t"] == 7
    assert (dataset["short"][3:] == -7).all() and (dataset["short"][:3] > 0).all()
    assert (dataset["long"][5:] == netCDF4.default_fillvals["i4"]).all()


def test_strings_chars_and_ragged_arrays_are_padded_too(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("t", None)
        file.createVariable("long", "i4", ("t",))[:] = range(3)
        file.createVariable("text", str, ("t",))[0] = "é"
        file.createVariable("filled", str, ("t",), fill_value="?")[0] = "a"
        file.createVariable("char", "S1", ("t",), fill_value=b"-")[0] = "c"
        ragged = file.createVariable("ragged", file.createVLType("i2", "ragged_t"), ("t",))
        ragged[0], ragged[1] = np.array([1, 2], "i2"), np.array([3], "i2")
    dataset = load(tmp_path / "a.nc", decode_cf=False)
    assert dataset["text"].values.tolist() == ["é", "", ""]
    assert dataset["filled"].values.tolist() == ["a", "?", "?"]
    assert dataset["char"].values.tolist() == [b"c", b"-", b"-"]
    assert [row.tolist() for row in dataset["ragged"].values] == [[1, 2], [3], []]


def test_dimension_ids_serve_where_no_scale_is_attached(netcdf_files, tmp_path):
    original, path = netcdf_files["dimensions"], tmp_path / "detached.nc"
    path.write_bytes(original.read_bytes())

    def detach(_, member):
        for name in {"DIMENSION_LIST", "REFERENCE_LIST"} & set(member.attrs):
            del member.attrs[name]

    with h5py.File(path, "r+") as file:
        file.visititems(detach)
    assert_identical(xr.load_datatree(path, engine="slabwise"), xr.load_datatree(original, engine="netcdf4"))


def test_text_attributes_are_utf8_even_where_declared_ascii(path):
    with h5py.File(path, "w") as file:
        file.attrs["units"] = np.bytes_("°C".encode())
    assert load(path).attrs == load(path, "netcdf4").attrs == {"units": "°C"}


@pytest.mark.parametrize("engine", ENGINES)
def test_the_encoding_survives_to_netcdf(netcdf_files, tmp_path, engine):
    with xr.open_dataset(netcdf_files["climate"], engine="slabwise") as first:
        first.to_netcdf(tmp_path / "copy.nc", engine=engine)
    again = load(tmp_path / "copy.nc", engine)
    assert_identical(again, first)
    assert "time" in again.encoding["unlimited_dims"]
    kept = {"zlib": True, "complevel": 6, "shuffle": True, "chunksizes": (2, 5, 3)}
    assert {key: again["zipped"].encoding[key] for key in kept} == kept
    assert again["packed"].encoding["dtype"] == "i2" and again["square"].encoding["fletcher32"]


@pytest.mark.parametrize("engine", ENGINES)
def test_an_enum_survives_to_netcdf(netcdf_files, tmp_path, engine):
    load(netcdf_files["types"])[["sky"]].to_netcdf(tmp_path / "copy.nc", engine=engine)
    metadata = load(tmp_path / "copy.nc", engine)["sky"].encoding["dtype"].metadata
    assert metadata == {"enum": {"clear": 0, "cloudy": 1, "unknown": 255}, "enum_name": "sky_t"}

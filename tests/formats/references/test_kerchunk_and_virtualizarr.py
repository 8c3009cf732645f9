"""Sets that kerchunk and VirtualiZarr have written, and the other ways in which slabwise reads one."""

import json
import warnings

import numpy as np
import pytest
import xarray as xr
from helpers import assert_same
from reference_sets import through_xarray, write_days

import slabwise as sw
from slabwise._cli.main import main

PACKED = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 3.0, "_FillValue": -99}


@pytest.fixture(autouse=True)
def quiet_writers():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="zarr|kerchunk|virtualizarr|fastparquet|fsspec")
        yield


def by_kerchunk(paths, kind, output, format="NETCDF4", inline=0):
    from kerchunk.combine import MultiZarrToZarr
    from kerchunk.df import refs_to_dataframe
    from kerchunk.hdf import SingleHdf5ToZarr
    from kerchunk.netCDF3 import NetCDF3ToZarr

    scan = SingleHdf5ToZarr if format == "NETCDF4" else NetCDF3ToZarr
    singles = [scan(str(path), inline_threshold=inline).translate() for path in paths]
    combined = MultiZarrToZarr(
        singles, concat_dims="time", identical_dims=["lat", "lon", "crs"], inline_threshold=inline
    )
    refs = combined.translate()
    output.write_text(json.dumps(refs)) if kind == "json" else refs_to_dataframe(refs, str(output), record_size=7)
    return refs


def by_virtualizarr(paths):
    from obspec_utils.registry import ObjectStoreRegistry
    from obstore.store import LocalStore
    from virtualizarr import open_virtual_dataset
    from virtualizarr.parsers import HDFParser

    registry = ObjectStoreRegistry({"file://": LocalStore()})
    singles = [open_virtual_dataset(path.as_uri(), registry=registry, parser=HDFParser()) for path in paths]
    return xr.concat(singles, "time", data_vars="minimal", coords="minimal", compat="override")


@pytest.mark.parametrize(
    ("format", "encoding", "inline"), [("NETCDF4", {}, 0), ("NETCDF4", PACKED, 30), ("NETCDF3_64BIT", {}, 0)]
)
def test_kerchunks_sets(tmp_path, kind, format, encoding, inline):
    paths, expected = write_days(tmp_path, format=format, **encoding)
    refs = by_kerchunk(paths, kind, output := tmp_path / f"refs.{kind}", format, inline)
    for source in (output, refs):
        with xr.open_dataset(source, engine="slabwise") as dataset:
            xr.testing.assert_equal(dataset, expected)
            if kind == "json":
                xr.testing.assert_identical(dataset, through_xarray(output))
    assert np.array_equal(sw.dataset(output, "t2m").unpacked[...], expected["t2m"], equal_nan=True)


def test_kerchunks_strings_and_groups(tmp_path):
    from kerchunk.hdf import SingleHdf5ToZarr

    sw.save(tmp_path / "a.h5", "/", {"names": np.array(["a", "é"], object), "g": {"x": np.arange(500)}})
    refs = SingleHdf5ToZarr(str(tmp_path / "a.h5")).translate()
    loaded = sw.load(refs)
    assert loaded["names"].tolist() == ["a", "é"]
    assert_same(loaded["g"]["x"], np.arange(500))


@pytest.mark.parametrize("encoding", [{}, PACKED])
def test_virtualizarrs_sets(tmp_path, kind, encoding):
    paths, expected = write_days(tmp_path, **encoding)
    virtual = by_virtualizarr(paths)
    if kind == "parquet":  # it cannot write a scalar there
        virtual, expected = virtual.drop_vars("crs"), expected.drop_vars("crs")
    virtual.vz.to_kerchunk(str(output := tmp_path / f"refs.{kind}"), format=kind)
    with xr.open_dataset(output, engine="slabwise") as dataset:
        xr.testing.assert_equal(dataset, expected)


@pytest.mark.filterwarnings("ignore:Passing `None`:DeprecationWarning")  # the only way in Icechunk 1
def test_icechunks_virtual_chunks(tmp_path):
    import icechunk

    paths, expected = write_days(tmp_path / "days")
    prefix, config = f"{(tmp_path / 'days').as_uri()}/", icechunk.RepositoryConfig.default()
    files = icechunk.local_filesystem_store(str(tmp_path / "days"))
    config.set_virtual_chunk_container(icechunk.VirtualChunkContainer(prefix, files))
    access = {"authorize_virtual_chunk_access": {prefix: None}}
    repository = icechunk.Repository.create(icechunk.in_memory_storage(), config, **access)
    session = repository.writable_session("main")
    by_virtualizarr(paths).vz.to_icechunk(session.store)
    session.commit("days")
    with xr.open_dataset(repository.readonly_session("main").store, engine="slabwise") as dataset:
        xr.testing.assert_equal(dataset, expected)
    paths[1].unlink()
    with pytest.raises(sw.Error, match="t2m/c/2/0/0"):
        sw.dataset(repository.readonly_session("main").store, "t2m")[2, 0, 0]


def test_kerchunk_and_virtualizarr_take_what_slabwise_writes(tmp_path):
    from kerchunk.combine import MultiZarrToZarr
    from obspec_utils.registry import ObjectStoreRegistry
    from obstore.store import LocalStore
    from virtualizarr.parsers import KerchunkJSONParser

    paths, expected = write_days(tmp_path)
    sets = [path.with_suffix(".json") for path in paths]
    for path, output in zip(paths, sets, strict=True):
        sw.save(output, "/", sw.open(path), virtual=True)
    refs = MultiZarrToZarr(list(map(str, sets)), concat_dims="time", identical_dims=["lat", "lon", "crs"]).translate()
    xr.testing.assert_equal(xr.load_dataset(refs, engine="slabwise"), expected)
    parser = KerchunkJSONParser(skip_variables=["time", "lat", "lon", "crs"])  # it takes no embedded chunks
    store = parser(sets[0].as_uri(), ObjectStoreRegistry({"file://": LocalStore()}))
    assert np.array_equal(sw.dataset(store, "t2m")[...], expected["t2m"][:2], equal_nan=True)


def test_the_commands_and_dask(tmp_path, kind, capsys):
    paths, expected = write_days(tmp_path)
    by_kerchunk(paths, kind, output := tmp_path / f"refs.{kind}")
    assert main(["ls", str(output)]) == 0 and "t2m" in capsys.readouterr().out
    assert main(["explain", str(output), "t2m", "0"]) == 0
    assert main(["slice", str(output), "t2m", ":,1,1", "-o", str(tmp_path / "series.npy")]) == 0
    assert_same(np.load(tmp_path / "series.npy"), expected["t2m"].values[:, 1, 1])
    for copy in ("copy.nc", "copy.zarr", "copy.json"):
        assert main(["copy", str(output), "/", str(tmp_path / copy)]) == 0
        xr.testing.assert_equal(xr.load_dataset(tmp_path / copy, engine="slabwise"), expected)
    with xr.open_dataset(output, engine="slabwise", chunks={}) as dataset:
        xr.testing.assert_equal(dataset.compute(), expected)

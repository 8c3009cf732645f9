"""Views as the data of xarray's objects, against the same objects over NumPy."""

import asyncio
import copy
import pickle

import netCDF4
import numpy as np
import pytest
import xarray as xr
from helpers import peak_bytes, raises, work

import slabwise as sw

GRID = ("time", "lat", "lon")
STATIONS = {"lat": xr.DataArray([0, 5, 2], dims="station"), "lon": xr.DataArray([7, 1, 3], dims="station")}


def climate(steps=12, lats=6, lons=8, first=0):
    field = np.random.default_rng(first).integers(0, 800, (steps, lats, lons)).astype("f4") / 8 + 200
    counts = field.astype("i2")
    field[1, 2] = field[:, 0, 0] = np.nan
    days = np.datetime64("2001-01-01", "ns") + (first + np.arange(steps)) * np.timedelta64(9, "D")
    coords = {"time": days, "lat": np.linspace(-60, 60, lats), "lon": np.arange(lons)}
    dataset = xr.Dataset({"t": (GRID, field, {"units": "K"}), "n": (GRID, counts)}, coords)
    chunked = {"zlib": True, "complevel": 1, "chunksizes": (2, min(lats, 64), min(lons, 64))}
    dataset.t.encoding = {"dtype": "i2", "scale_factor": np.float32(0.125), "add_offset": np.float32(250), **chunked}
    dataset.t.encoding["_FillValue"] = -9999
    dataset.n.encoding = chunked
    return dataset


def lazily(source, **options):
    return xr.open_dataset(source, engine="slabwise", lazy=True, **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    whole = climate()
    whole.to_netcdf(folder / "whole.nc")
    for number in range(3):
        part = whole.isel(time=slice(4 * number, 4 * number + 4)).copy()
        part.t.encoding["add_offset"] = np.float32(250 + number)
        part.to_netcdf(folder / f"part_{number}.nc")
    return folder


@pytest.fixture(params=["file", "joined", "by hand"])
def pair(request, folder):
    plain = xr.load_dataset(folder / "whole.nc", engine="netcdf4")
    if request.param == "file":
        return lazily(folder / "whole.nc"), plain
    if request.param == "joined":
        return lazily(folder / "part_*.nc", concat_dim="time"), plain
    file = sw.open(folder / "whole.nc")
    return plain.copy(data={"t": file["t"].unpacked, "n": file["n"].lazy[...]}), plain


def weights(array):
    return np.cos(np.deg2rad(array.lat))


def shifted_in_place(array):
    array = array.copy()
    array += 1
    return array


LAZY = {
    "arithmetic": lambda a: -((a - 273) ** 2) / 2 + np.sqrt(a),
    "reflected": lambda a: weights(a) * a,
    "in place": shifted_in_place,
    "by name": lambda a: a.isel(lon=0, drop=True) - a.isel(time=1, drop=True).T,
    "compare": lambda a: (a > 230) & ~(a == 250),
    "where": lambda a: a.where(a > 230),
    "where other": lambda a: xr.where(a.lat > 0, a, 0),
    "fillna": lambda a: a.fillna(0),
    "isnull": lambda a: a.isnull(),
    "isin": lambda a: a.isin([210, 211.5]),
    "clip": lambda a: a.clip(220, 260).round().astype("f8"),
    "basic": lambda a: a[::-2, 1, 2:],
    "scalar": lambda a: a[3, 1, 2],
    "empty": lambda a: a[:0] + 1,
    "outer": lambda a: a.isel(time=[5, 0, 5], lon=[7, 1]),
    "outer and integer": lambda a: a.isel(time=2, lon=[7, 1]),
    "vectorized": lambda a: a.isel(STATIONS),
    "vectorized apart": lambda a: a.isel(time=STATIONS["lat"], lon=STATIONS["lon"]),
    "labels": lambda a: a.sel(time="2001-02"),
    "transpose": lambda a: a.transpose("lon", "time", "lat"),
    "expand": lambda a: a.expand_dims(member=3),
    "squeeze": lambda a: a[:1].squeeze(),
    "broadcast": lambda a: a[0].drop_vars("time").broadcast_like(a),
    "copy": lambda a: copy.deepcopy(a.copy()),
    "pickle": lambda a: pickle.loads(pickle.dumps(a * 2)),
    "like": lambda a: xr.zeros_like(a) + xr.full_like(a, 3, dtype="i1"),
    "diff": lambda a: a.diff("time"),
    "sortby": lambda a: a.sortby("lat", ascending=False),
    "reindex": lambda a: a.reindex(lon=[3, 99, 1]),
}
READING = {
    **{name: lambda a, name=name: getattr(a, name)() for name in ("mean", "sum", "max", "std", "count", "median")},
    **{
        f"{name} over time, {skipna}": lambda a, name=name, skipna=skipna: getattr(a, name)("time", skipna=skipna)
        for name in ("mean", "sum", "min", "var", "median", "cumsum")
        for skipna in (True, False)
    },
    "min_count": lambda a: a.sum("time", min_count=1),
    "any": lambda a: (a > 290).any("lon"),
    "argmax": lambda a: a.fillna(0).argmax("lon"),
    "idxmax": lambda a: a.idxmax("time"),
    "quantile": lambda a: a[:, 1:].quantile([0.1, 0.5], "time"),  # NumPy's dtype differs if the first series is NaN
    "weighted mean": lambda a: a.weighted(weights(a)).mean(("lat", "lon")),
    "weighted std": lambda a: a.weighted(weights(a)).std("lat"),
    "dot": lambda a: xr.dot(a.astype("f8"), a[0].drop_vars("time"), dim="lon"),
    "groups": lambda a: a.groupby("time.month").mean(),
    "anomalies": lambda a: a.groupby("time.month") - a.groupby("time.month").max(),
    "groups by value": lambda a: a.groupby((a > 250).rename("warm")).max(),
    "bins": lambda a: a.groupby_bins(a.rename("level"), [200, 250, 300]).count().drop_vars("level_bins"),
    "first": lambda a: a.groupby("time.month").first(),
    "resample": lambda a: a.resample(time="MS").sum(),
    "rolling": lambda a: a.rolling(time=3).mean(),
    "coarsen": lambda a: a.coarsen(lon=2).mean(),
    "shift": lambda a: a.shift(time=1),
    "roll": lambda a: a.roll(lon=3),
    "pad": lambda a: a.pad(lon=1),
    "stack": lambda a: a.stack(cell=("lat", "lon")).unstack(),
    "concat": lambda a: xr.concat([a, a * 2], "member"),
    "drop": lambda a: a.where(a > 298, drop=True),
    "dropna": lambda a: a.dropna("lat"),
    "mask": lambda a: a.isel(time=a.isel(lat=1, lon=1, drop=True) > 250),
    "interp": lambda a: a.interp(lat=[1.0, 20.0]),
    "interpolate_na": lambda a: a.interpolate_na("lat"),
    "integrate": lambda a: a.integrate("lat"),
    "differentiate": lambda a: a.differentiate("lat"),
    "polyfit": lambda a: a[:, 1:].polyfit("lon", 1).polyfit_coefficients,
    "corr": lambda a: xr.corr(a, a**2.0, "time"),
    "combine_first": lambda a: a[:4].combine_first(a[2:] + 1),
    "apply_ufunc": lambda a: xr.apply_ufunc(np.sort, a, input_core_dims=[["lon"]], output_core_dims=[["lon"]]),
    "argsort": lambda a: a.fillna(0).argsort(kind="stable"),
    "series": lambda a: a.to_series().to_xarray(),
    "dask": lambda a: (a.chunk(time=5) + 1).compute(),
    "dask blocks": lambda a: a.chunk(time=5).map_blocks(lambda b: b.copy(data=np.cumsum(b.data, 2))).compute(),
    "with dask": lambda a: (a + a.as_numpy().chunk(time=5)).compute(),
}


def assert_close(got, expected):
    got = got.as_numpy()
    assert got.dtype == expected.dtype
    xr.testing.assert_allclose(got, expected, rtol=1e-4)


@pytest.mark.parametrize("name", ["t", "n"])
@pytest.mark.parametrize("step", LAZY)
def test_a_step_reads_nothing_and_gives_xarrays_values(pair, step, name):
    lazy, plain = pair
    with work() as done:
        result = LAZY[step](lazy[name])
        repr(result), result._repr_html_(), repr(result.to_dataset(name="x"))
    assert isinstance(result.data, sw.View) and done["decoded"] == 0
    assert_close(result, LAZY[step](plain[name]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Treating an array-like")
@pytest.mark.parametrize("name", ["t", "n"])
@pytest.mark.parametrize("step", READING)
def test_what_reads_gives_xarrays_values(pair, step, name):
    lazy, plain = pair
    assert_close(READING[step](lazy[name]), READING[step](plain[name]))


@pytest.mark.parametrize("options", [{}, {"decode_cf": False}, {"cache": False}, {"chunks": {}}])
def test_it_decodes_as_the_engine_does_without_the_keyword(netcdf_file, options):
    trees = [xr.open_datatree(netcdf_file, engine="slabwise", lazy=lazy, **options) for lazy in (True, False)]
    if "chunks" in options:
        trees[0].load()  # Dask's blocks are Views, which only the next load reads
    xr.testing.assert_identical(*(tree.load() for tree in trees))
    for ours, theirs in zip(*(tree.subtree for tree in trees), strict=True):
        for name, variable in ours.variables.items():
            assert type(variable) is type(theirs.variables[name]) and variable._in_memory
            assert variable.dtype == theirs[name].dtype and variable.encoding.keys() == theirs[name].encoding.keys()


def test_numbers_of_every_encoding_become_views(netcdf_files):
    for file, names in {"climate": ("packed", "zipped", "wet", "nothing"), "types": ("big", "unsigned")}.items():
        opened = lazily(netcdf_files[file])
        assert all(isinstance(opened[name].data, sw.View) for name in names)


def test_load_and_compute_read(folder):
    opened, plain = lazily(folder / "whole.nc"), xr.load_dataset(folder / "whole.nc")
    for loaded in ((opened * 1).compute(), asyncio.run(opened.copy().load_async()), opened.copy().load()):
        assert type(loaded.t.data) is np.ndarray
        xr.testing.assert_equal(loaded, plain)
    assert isinstance(opened.t.data, sw.View) and opened.equals(plain)
    assert float(opened.t[3, 1, 2]) == plain.t[3, 1, 2] == opened.t[3, 1, 2].item()
    with raises(TypeError, "cannot be changed"):
        opened.t[0] = 1
    with raises(TypeError, "True or False"):
        xr.open_dataset(folder / "whole.nc", engine="slabwise", lazy="yes")


@pytest.mark.parametrize("decode_cf", [True, False])
@pytest.mark.parametrize("dim", ["time", "lon", "member"])
def test_concat_reads_nothing(folder, dim, decode_cf):
    def joined(parts):
        return xr.concat([parts[0], parts[2][::-1], parts[1]], dim, join="override").roll(lat=2)

    paths = sorted(folder.glob("part_*.nc"))  # each packed in its own way
    with work() as done:
        result = joined([lazily(path, decode_cf=decode_cf).t for path in paths])
    assert isinstance(result.data, sw.View) and done["decoded"] == 0
    expected = joined([xr.load_dataset(path, decode_cf=decode_cf).t for path in paths])
    xr.testing.assert_identical(pickle.loads(pickle.dumps(result)).load(), expected)
    assert type(result.compute().data) is np.ndarray
    assert_close(result.sum("lat"), expected.sum("lat"))
    assert_close(result.isel(STATIONS), expected.isel(STATIONS))


def test_a_loop_may_join_its_own_result(pair):
    def grown(array):
        result = array[:0]
        for _ in range(20):
            result = xr.concat([array[1:3], result + 1 if result.size else array[:1]], "time")
        return result

    assert_close(*(grown(each.n) for each in pair))


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_saving(pair, tmp_path, suffix):
    lazy, plain = pair
    sw.save(tmp_path / f"out{suffix}", "/", (lazy * 2).transpose("lon", ...))
    xr.testing.assert_equal(
        xr.load_dataset(tmp_path / f"out{suffix}", engine="slabwise"), (plain * 2).transpose("lon", ...)
    )
    lazy.to_netcdf(tmp_path / "out.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "out.nc"), plain)


def test_two_versions_of_a_file_are_never_mixed(tmp_path):
    climate().to_netcdf(path := tmp_path / "a.nc")
    with lazily(path) as old:
        doubled, twice = old.n * 2, xr.concat([old.n, old.n], "member")
    assert doubled.max() == 2 * climate().n.max()  # it opens the file again
    with netCDF4.Dataset(path, "a") as file:
        file["n"][0] = 0
    new = lazily(path)
    for read in (old.n.load, doubled.load, twice.load, lambda: (new.n - old.n).load()):
        with raises(OSError, "has changed"):
            read()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    for number in range(2):
        climate(64, 256, 256, 64 * number).to_netcdf(folder / f"{number}.nc")
    return folder


STREAMING = {
    **{name: lambda a, name=name: getattr(a, name)() for name in ("mean", "sum", "max", "std", "count")},
    "over time": lambda a: (a - 273).where(a.lat > 0).mean("time"),
    "weighted": lambda a: a.weighted(weights(a)).mean(("lat", "lon")),
    "groups": lambda a: a.groupby("time.year").mean(),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("step", STREAMING)
def test_reductions_stream(large, step):
    lazy = lazily(large / "*.nc", concat_dim="time").t
    expected = STREAMING[step](lazy.compute().astype("f8"))
    with sw.config(memory="4MB"):
        result, peak = peak_bytes(lambda: STREAMING[step](lazy))
    assert peak < lazy.nbytes / 4
    xr.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-4)


def test_a_save_streams(large, tmp_path):
    lazy = lazily(large / "0.nc").t
    with sw.config(memory="4MB"):
        _, peak = peak_bytes(lambda: sw.save(tmp_path / "c.h5", "t", lazy - 273))
    assert peak < lazy.nbytes / 2
    np.testing.assert_array_equal(sw.dataset(tmp_path / "c.h5", "t")[...], lazy.values - 273)


@pytest.mark.parametrize("lazy", [False, True])
def test_stations_in_joined_files_cost_only_their_own_chunks(large, lazy):
    opened = xr.open_dataset(large / "*.nc", engine="slabwise", concat_dim="time", lazy=lazy)
    diagonal = xr.DataArray(np.arange(256), dims="station")
    labels = {"lat": opened.lat[diagonal].variable, "lon": opened.lon[diagonal].variable}
    with work() as done, sw.config(cache=0):
        picked, peak = peak_bytes(lambda: opened.t.sel({k: xr.DataArray(v) for k, v in labels.items()}).load())
    assert done["decoded"] <= opened.t.size * 2 / 4 and peak < opened.t.nbytes / 8
    np.testing.assert_array_equal(picked, opened.t.values[:, diagonal, diagonal])

import h5netcdf
import netCDF4
import numpy as np
import pytest
import xarray as xr
from helpers import values


def _climate():
    grid = ("time", "lat", "lon")
    temperature = 250 + values((6, 5, 8), "f4") / 8
    temperature[1, 2] = np.nan
    dataset = xr.Dataset(
        {
            "packed": (grid, temperature, {"units": "K", "valid_range": np.array([0, 400], "f4")}),
            "zipped": (grid, temperature, {"flag_meanings": ["low", "high"], "comment": "", "season": "été"}),
            "wet": ("lat", np.arange(5) % 2 == 0),
            "delay": ("time", np.arange(6).astype("m8[h]").astype("m8[ns]")),
            "label": ("lat", ["a", "bé", "", "dd", "e"]),
            "code": ("lat", np.array([b"ab", b"c", b"", b"def", b"g"])),
            "chars": ("lat", ["a", "bé", "", "dd", "e"]),
            "square": (("lat", "other"), values((5, 5))),
            "scalar": ((), np.int16(4)),
            "word": ((), "hello"),
            "nothing": (("empty", "lat"), np.empty((0, 5))),
        },
        {
            "time": np.arange("2001-01-01", "2001-01-07", dtype="M8[D]").astype("M8[ns]"),
            "lat": np.linspace(-60, 60, 5),
            "lon": np.arange(8) * 45,
            "height": 2.0,
            "area": (("lat", "lon"), values((5, 8), "f8")),
        },
        {"title": "summer", "count": 3, "pair": [1.5, 2.5]},
    )
    dataset["packed"].encoding = {"dtype": "i2", "scale_factor": 0.125, "add_offset": 250.0, "_FillValue": -99}
    dataset["zipped"].encoding = {"zlib": True, "complevel": 6, "shuffle": True, "chunksizes": (2, 5, 3)}
    dataset["square"].encoding = {"fletcher32": True, "chunksizes": (2, 2)}
    dataset["chars"].encoding = {"dtype": "S1"}
    dataset.encoding["unlimited_dims"] = {"time"}
    return dataset


def _dimensions(path):
    with netCDF4.Dataset(path, "w") as file:
        for name, size in {"t": None, "u": None, "x": 3, "y": 4, "station": 2, "letter": 3, "unused": 9}.items():
            file.createDimension(name, size)
        file.createVariable("t", "f8", ("t",))[:2] = [10, 20]
        file.createVariable("long", "i4", ("t", "x"), chunksizes=(2, 2), zlib=True)[:5] = values((5, 3))
        file.createVariable("short", "i2", ("t", "x"), fill_value=-7)[:3] = values((3, 3))
        file.createVariable("unwritten", "f4", ("x", "t"))
        file.createVariable("x", "i4", ("y",))[:] = range(4)  # named like a dimension that it does not span
        file.createVariable("station", "S1", ("station", "letter"))[:] = [list("abc"), list("de\0")]
        inner = file.createGroup("inner")
        inner.createDimension("z", 2)
        inner.createVariable("z", "i4", ("z",))[:] = [5, 6]
        inner.createVariable("longest", "f4", ("t", "z"))[:7] = values((7, 2))
        deep = inner.createGroup("deep")
        deep.note = "below"
        deep.createVariable("v", "u1", ("z", "y", "u"))[:, :, :2] = values((2, 4, 2))
        file.createGroup("bare")


def _types(path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", 3)
        sky = file.createEnumType("u1", "sky_t", {"clear": 0, "cloudy": 1, "unknown": 255})
        file.createVariable("sky", sky, ("x",), fill_value=255)[:] = np.array([1, 0, 1], "u1")
        pair = np.dtype([("a", "i4"), ("b", "f4")])
        file.createVariable("pair", file.createCompoundType(pair, "pair_t"), ("x",))[:] = values((3,), pair)
        file.createVariable("big", ">f4", ("x",), endian="big")[:] = [1.5, 2.5, 3.5]
        file.createVariable("letters", "S1", ("x",), fill_value=b"?")[:2] = ["a", "b"]
        file.createVariable("text", str, ("x",))[:] = np.array(["λ", "", "gamma"], object)
        unsigned = file.createVariable("unsigned", "i1", ("x",))
        unsigned[:] = [-1, 0, 1]
        unsigned.setncatts({"_Unsigned": "true", "one": "a", "blank": "", "none": np.empty(0, "f4"), "bytes": [1, 2]})
        unsigned.setncattr_string("strings", ["p", "qr"])
        unsigned.setncattr_string("string", "alone")
        days = file.createVariable("days", "i4", ("x",))
        days[:] = [0, 30, 360]
        days.setncatts({"units": "days since 2000-01-01", "calendar": "360_day"})


def _by_h5netcdf(path):
    with h5netcdf.File(path, "w") as file:
        file.dimensions = {"x": 3, "t": None}
        file.resize_dimension("t", 2)
        file.create_variable("v", ("t", "x"), data=values((2, 3)), compression="gzip")
        for name, size in (("a", 4), ("b", 5)):  # one name for two dimensions
            group = file.create_group(name)
            group.dimensions = {"y": size}
            group.create_variable("y", ("y",), data=np.arange(size))
            group.create_variable("w", ("y", "x"), data=values((size, 3), "f8"))


_WRITERS = {
    "climate": lambda path: _climate().to_netcdf(path, engine="netcdf4"),
    "climate by h5netcdf": lambda path: _climate().to_netcdf(path, engine="h5netcdf"),
    "classic": lambda path: _climate().drop_vars(["nothing", "zipped"]).to_netcdf(path, format="NETCDF4_CLASSIC"),
    "dimensions": _dimensions,
    "types": _types,
    "groups by h5netcdf": _by_h5netcdf,
}


@pytest.fixture(scope="session")
def netcdf_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("netcdf")
    for name, write in _WRITERS.items():
        write(folder / f"{name}.nc")
    return {name: folder / f"{name}.nc" for name in _WRITERS}


@pytest.fixture(params=_WRITERS)
def netcdf_file(request, netcdf_files):
    return netcdf_files[request.param]

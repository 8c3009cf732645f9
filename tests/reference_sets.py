"""Small reference sets, and the way in which other libraries read them."""

import json
import zlib

import numpy as np
from helpers import values

ARRAY = values((4, 6), "<i4")
GROUP = {".zgroup": '{"zarr_format": 2}'}


def zarray(shape, chunks, dtype="<i4", **more):
    plain = {"zarr_format": 2, "fill_value": None, "order": "C", "filters": None, "compressor": None}
    return json.dumps(plain | {"shape": shape, "chunks": chunks, "dtype": dtype} | more)


def rows(folder, name=str, **more):
    """The references to ARRAY as "x", which has a chunk for each row. Two lie in each of 0.bin and 1.bin."""
    refs = GROUP | {"x/.zarray": zarray(ARRAY.shape, (1, 6), compressor={"id": "zlib"}, **more)}
    for number in range(2):
        data = b"header"
        for row in (2 * number, 2 * number + 1):
            chunk = zlib.compress(ARRAY[row].tobytes())
            refs[f"x/{row}.0"], data = [name(folder / f"{number}.bin"), len(data), len(chunk)], data + chunk
        (folder / f"{number}.bin").write_bytes(data)
    return refs


def write(path, refs, **fields):
    path.write_text(json.dumps({"version": 1, "refs": refs, **fields}))
    return path


def write_parquet(folder, refs, rows_in_each=3):
    """With pyarrow alone, for arrays whose chunks are named with points."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    documents = {name: json.loads(text) for name, text in refs.items() if name.rpartition("/")[2].startswith(".")}
    partitions = {}
    for name, value in refs.items():
        if name not in documents:
            array, _, place = name.rpartition("/")
            shape, chunks = (documents[f"{array}/.zarray"][field] for field in ("shape", "chunks"))
            grid = -(-np.array(shape or [1]) // (chunks or [1]))
            number, row = divmod(int(np.ravel_multi_index(tuple(map(int, place.split("."))), grid)), rows_in_each)
            cells = (None, 0, 0, value) if isinstance(value, bytes) else (*[*value, 0, 0][:3], None)
            partitions.setdefault((array, number), [(None, 0, 0, None)] * rows_in_each)[row] = cells
    for (array, number), cells in partitions.items():
        (folder / array).mkdir(parents=True, exist_ok=True)
        table = pa.table(dict(zip(("path", "offset", "size", "raw"), zip(*cells, strict=True), strict=True)))
        pq.write_table(table, folder / array / f"refs.{number}.parq")
    folder.mkdir(exist_ok=True)
    (folder / ".zmetadata").write_text(json.dumps({"metadata": documents, "record_size": rows_in_each}))
    return folder


def write_either(kind, folder, refs):
    return write(folder / "refs.json", refs) if kind == "json" else write_parquet(folder / "refs.parq", refs)


def fsspec_store(path):
    import fsspec
    import zarr

    options = {"remote_protocol": "file", "asynchronous": True, "skip_instance_cache": True}
    return zarr.storage.FsspecStore(fsspec.filesystem("reference", fo=str(path), **options), read_only=True)


def through_zarr(path, name):
    import zarr

    return zarr.open_group(fsspec_store(path), mode="r", zarr_format=2)[name][...]


def through_xarray(path, **options):
    import xarray as xr

    return xr.open_dataset(fsspec_store(path), engine="zarr", consolidated=False, zarr_format=2, **options).load()


def write_days(folder, count=3, *, steps=2, format="NETCDF4", **encoding):
    """netCDF files that follow each other in time, and all of them as xarray joins them."""
    import xarray as xr

    folder.mkdir(exist_ok=True)
    if format == "NETCDF4":
        encoding = {"zlib": True, "shuffle": True, "chunksizes": (1, 2, 3)} | encoding
    paths = [folder / f"day_{day}.nc" for day in range(count)]
    for day, path in enumerate(paths):
        t2m = np.arange(steps * 20, dtype="f4").reshape(steps, 5, 4) + 100 * day
        t2m[0, 0, 0] = np.nan
        hours = np.arange(steps, dtype="i4") + steps * day
        time = ("time", hours, {"units": "hours since 2020-01-01", "calendar": "proleptic_gregorian"})
        variables = {"t2m": (("time", "lat", "lon"), t2m, {"units": "K"}), "crs": ((), np.int32(7))}
        coordinates = {"time": time, "lat": np.arange(5.0), "lon": np.arange(4.0)}
        xr.Dataset(variables, coordinates, {"title": "days"}).to_netcdf(
            path, format=format, engine="netcdf4", encoding={"t2m": encoding}, unlimited_dims=["time"]
        )
    return paths, xr.concat([xr.load_dataset(path) for path in paths], "time", data_vars="minimal")

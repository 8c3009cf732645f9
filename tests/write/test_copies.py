import ctypes
import runpy
import zlib
from collections import deque
from datetime import timedelta
from pathlib import Path

import h5netcdf
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from h5py import h5d, h5p, h5s, h5t
from helpers import FILTERS, ZSTD_ENGINE, assert_same, libhdf5, needs_szip, raises, values, work, write

import slabwise as sw
from slabwise._cli.main import main

_comparing = runpy.run_path(str(Path(__file__).with_name("comparing.py")))
differences, as_netcdf4_sees = _comparing["differences"], _comparing["as_netcdf4_sees"]


def copy(*arguments):
    assert main(["copy", *map(str, arguments)]) == 0


def odd_types():
    narrow, terminated, spaced = h5t.STD_I16BE.copy(), h5t.C_S1.copy(), h5t.FORTRAN_S1.copy()
    narrow.set_precision(12), terminated.set_size(4), spaced.set_size(4)
    three_bytes, tagged = h5t.STD_I32LE.copy(), h5t.create(h5t.OPAQUE, 4)
    three_bytes.set_precision(24), three_bytes.set_size(3), tagged.set_tag(b"mine")
    arrays = h5t.array_create(h5t.IEEE_F32LE, (2, 3))
    return [narrow, terminated, spaced, three_bytes, tagged, arrays, h5t.STD_B8LE, h5t.UNIX_D32LE]


@pytest.fixture
def everything(path):
    write(path.with_name("other.h5"), [7, 8])
    text, ragged = h5py.string_dtype(), h5py.vlen_dtype("i2")
    with h5py.File(path, "w", track_order=True) as file:
        file.attrs.update(z=1, a="text", empty=h5py.Empty("f4"), fixed=np.bytes_("ab"), large=np.arange(20_000))
        group = file.create_group("entry", track_order=True)
        x = group.create_dataset("x", data=values((6, 8)), chunks=(4, 3), maxshape=(None, 9), fillvalue=-1)
        group.update(same=x, soft=h5py.SoftLink("/entry/x"), near=h5py.SoftLink("x"), up=h5py.SoftLink("/"))
        group.update(gone=h5py.SoftLink("/nothing"), loop=h5py.SoftLink("/entry/loop"), itself=group)
        group.update(out=h5py.ExternalLink("other.h5", "/data"), lost=h5py.ExternalLink("lost.h5", "/"))
        file["twin"], file["null"], file[b"caf\xe9"] = group, h5py.Empty("i8"), np.zeros((0, 3))
        file["z/type"] = np.dtype([("n", ">i2"), ("name", text), ("row", ragged), ("pair", "f4", 2)])
        file["z/type"].attrs["note"] = "named"
        group.create_dataset("records", (2,), file["z/type"])[0] = 1, "é", np.arange(3, dtype="i2"), (1, 2)
        file.create_dataset("words", (3,), text, fillvalue="none", chunks=(2,), compression="gzip")[::2] = "first"
        file.create_dataset("enum", data=[0, 4], dtype=h5py.enum_dtype({"A": 0, "B": 4}, "u1"))
        file.update(flags=[True, False], complex=1 + 2j, time=np.array([5], h5py.opaque_dtype("M8[s]")))
        for number, stored in enumerate(odd_types()):
            data = np.frombuffer(b"ab\0\0" * 12, f"V{stored.get_size()}")[:2].copy()
            h5d.create(file.id, b"odd%d" % number, stored, h5s.create_simple((2,))).write(
                h5s.ALL, h5s.ALL, data, stored
            )
        for name in ("shuffle+gzip+fletcher32", "lzf", "blosc zstd", "bitshuffle-lz4", "bitshuffle-zstd", "lz4 blocks"):
            file.create_dataset(f"filters/{name}", data=values((50, 9)), chunks=(32, 5), **FILTERS[name])
        file.create_dataset("filters/bits", data=values((50,)), scaleoffset=0)
        file.create_dataset("filters/unknown", (6,), "i4", chunks=(4,), compression=307_00, allow_unknown_filter=True)
        file["filters/unknown"].id.write_direct_chunk((0,), b"sealed")
        file.create_dataset("sparse", (2**20, 2**10), "u1", chunks=(1024, 1024), fillvalue=3)[-1, -1] = 1
        file.create_dataset("raw", (4,), "u1", external=[("absent.bin", 0, 4)])
        for name, source in (("virtual", "."), ("orphan", "absent.h5")):
            layout = h5py.VirtualLayout((2, 8), "i4")
            layout[1] = h5py.VirtualSource(source, "entry/x", (6, 8))[3]
            file.create_virtual_dataset(name, layout, fillvalue=9)
        for name, length, axis in (("rows", 6, 0), ("edges", 7, 0), ("columns", 8, 1)):
            file[f"scales/{name}"] = np.arange(length)
            file[f"scales/{name}"].make_scale(name)
            x.dims[axis].attach_scale(file[f"scales/{name}"])
        x.dims[1].label = "across"
        file["references"] = np.array([x.ref, file.ref, file["z/type"].ref, h5py.Reference()], h5py.ref_dtype)
        regions = [x.regionref[1:3, ::2], x.regionref[x[...] % 7 == 0], x.regionref[[0, 1, 4]], x.regionref[...]]
        file["regions"] = np.array(regions, h5py.regionref_dtype)
        group.attrs.update(first=x.ref, corner=x.regionref[:1, :2])
        group.attrs["pairs"] = np.array([(1, x.ref)], [("n", "u1"), ("to", h5py.ref_dtype)])
    return path


def test_every_kind_of_link_type_scale_and_reference_is_copied(everything, capsys):
    copy(everything, "/", out := everything.with_name("out.h5"))
    assert differences(everything, out) == [] and capsys.readouterr().err == ""
    with h5py.File(out, "r+") as file:
        assert file["virtual"].is_virtual and file["orphan"].is_virtual and file["raw"].external
        assert file["sparse"].id.get_num_chunks() == 1
        assert file["filters/unknown"].id.read_direct_chunk((0,)) == (0, b"sealed")
        assert file["odd3"].id.get_type().get_size() == 3
        file["entry/x"][0, 0], file["entry/near"].attrs["seen"] = 0, 1
        file["references"][0] = file["null"].ref
    assert {line.split(":")[0] for line in differences(everything, out)} == {"b'/entry/x'", "b'/references'"}


def test_a_part_keeps_its_links_inside_and_brings_what_it_needs(everything):
    with h5py.File(everything, "r+") as file:
        file["entry/outside"] = h5py.SoftLink("/flags")
    with sw.open(everything) as source, sw.open(out := everything.with_name("out.h5"), "w") as file:
        file.copy(source["entry"], "run/1")
        assert [file.getlink(f"run/1/{name}")[:2] for name in ("soft", "near", "gone", "outside")] == [
            ("soft", "/run/1/x"),
            ("soft", "x"),
            ("soft", "/nothing"),
            ("hard", None),
        ]
    with h5py.File(out) as file:
        group = file["run/1"]
        assert group["same"] == group["x"] == file[group.attrs["first"]] and group["itself"] == group
        assert (group["x"].dims[0].keys(), group["x"].dims[1][0].name) == (["rows", "edges"], "/run/columns")
        assert (group["outside"][...].tolist(), group["out"][1], group["records"][0]["name"]) == (
            [1, 0],
            8,
            "é".encode(),
        )


def test_a_copy_inside_one_file_sees_what_is_not_committed(everything):
    with sw.config(memory="100kB"), sw.open(everything, "a") as file:
        file["entry/x"][0] = 5
        file["entry/big"] = big = values((300, 300))
        file.copy("entry", "entry/again")
        file.copy("entry/big", "entry/big", overwrite=True, chunks=(7, 300), compression="zstd")
        assert (file["entry/big"].compression, file["entry/again/x"].dims) == ("zstd", ("edges", "columns"))
    with h5py.File(everything) as file:
        assert file["entry/again/x"] != file["entry/x"] and file["entry/again/x"][0, 0] == 5
        assert len(file["scales/rows"].attrs["REFERENCE_LIST"]) == 2
        for name in ("entry/big", "entry/again/big"):
            assert_same(file[name][...], big)


def test_an_external_link_that_would_break_is_named(everything, tmp_path):
    (tmp_path / "far").mkdir()
    with sw.open(everything) as source, sw.open(tmp_path / "far/out.h5", "w") as file:
        with raises(ValueError, "a link to other.h5", "skip_unsupported"):
            file.copy(source["entry"])
        with pytest.warns(UserWarning, match="a link to other.h5"):
            file.copy(source["entry"], skip_unsupported=True)
        file.write("by value", source["entry"])
        assert file["entry"].get("out") is None and file["by value/out"][1] == 8


@pytest.fixture
def climate(tmp_path):
    """Two axes have one length, so that only their names can tell them apart."""
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.title, file.history = "sea", "made"
        for name, length in {"time": None, "lon": 3, "lat": 3, "ends": 2, "station": 2, "letters": 4}.items():
            file.createDimension(name, length)
        for name in ("time", "lat", "lon"):
            file.createVariable(name, "f8", (name,))[:] = np.arange(3) + len(name) * ord(name[1])
        file["lat"].bounds = "lat_ends"
        file.createVariable("lat_ends", "f4", ("lat", "ends"))[:] = values((3, 2))
        file.createVariable("height", "f4", ())[...] = 2
        file.createVariable("station", "S1", ("station", "letters"))[:] = (
            np.array([b"abcd", b"ef"]).view("S1").reshape(2, 4)
        )
        sst = file.createVariable("sst", "i2", ("time", "lat", "lon"), zlib=True, fill_value=-9)
        sst[:] = values((3, 3, 3))
        sst.scale_factor, sst.coordinates = 0.5, "height"
        sky = file.createEnumType("u1", "sky_t", {"clear": 0, "cloudy": 1})
        file.createGroup("inner").createVariable("sky", sky, ("lon", "lat"), fill_value=0)[:] = np.eye(3, dtype="u1")
        file["inner"].createVariable("names", str, ("station",))[:] = np.array(["é", "b"], object)
    return tmp_path / "a.nc"


def dimensions_in_h5netcdf(path, name):
    with h5netcdf.File(path) as file:
        return file[name].dimensions


@pytest.mark.parametrize("options", [[], ["--chunks", "1,2,2", "--compression", "gzip:9"]])
def test_a_netcdf_file_is_the_same_to_netcdf4(climate, options):
    copy(climate, "/", out := climate.with_name("b.nc"), *options)
    assert as_netcdf4_sees(out) == as_netcdf4_sees(climate)
    assert dimensions_in_h5netcdf(out, "inner/sky") == ("lon", "lat")
    with netCDF4.Dataset(out, "a") as file:
        file["sst"][3] = 1


def test_variables_that_are_copied_one_by_one_share_their_dimensions(climate):
    sw.save(out := climate.with_name("b.nc"), "first", [1, 2], dims="n")
    for name in ("inner/sky", "sst", "inner/names"):
        copy(climate, name, out, name.removeprefix("inner/"))
    ours, theirs = as_netcdf4_sees(out), as_netcdf4_sees(climate)
    expected = theirs["variables"] | theirs["groups"]["inner"]["variables"]
    assert ours["variables"].pop("first")[0] == ("n",) and ours["variables"] == expected
    assert ours["dimensions"] == theirs["dimensions"] | {"n": (2, False)}
    assert dimensions_in_h5netcdf(out, "sst") == ("time", "lat", "lon")


@pytest.mark.parametrize("options", [{}, {"dtype": "i4"}, {"compression": "lz4"}])
def test_writing_a_dataset_keeps_what_its_numbers_mean(climate, options):
    sw.save(out := climate.with_name("b.nc"), "sst", sw.dataset(climate, "sst"), attrs={"units": "K"}, **options)
    with xr.open_dataset(out, engine="slabwise") as ours, xr.open_dataset(climate) as theirs:
        xr.testing.assert_identical(ours.sst, theirs.sst.assign_attrs(units="K"))


@pytest.mark.parametrize("options", [{}, {"dtype": "i4"}])
def test_other_coordinates_of_the_same_name_are_never_taken_for_its_own(climate, options):
    sw.save(out := climate.with_name("b.nc"), "lat", [1, 2, 3], dims="lat")
    before = out.read_bytes()
    with raises(ValueError, "/sst", "Write into another group"):
        sw.save(out, "sst", sw.dataset(climate, "sst"), **options)
    assert out.read_bytes() == before
    with pytest.warns(UserWarning, match="Not copied"):
        sw.save(out, "sst", sw.dataset(climate, "sst"), skip_unsupported=True, **options)
    assert sw.dataset(out, "sst").dims == (None,) * 3


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_another_format_is_converted_with_its_dimensions(tmp_path, suffix):
    data = xr.Dataset({"t": (("y", "x"), values((4, 4), "f4"), {"units": "K"})}, {"x": np.arange(4.0)}, {"title": "a"})
    source = tmp_path / f"in{suffix}"
    data.to_netcdf(source, format="NETCDF3_64BIT") if suffix == ".nc" else data.to_zarr(source, consolidated=False)
    copy(source, "/", tmp_path / "all.nc", "--chunks", "2,2")
    copy(source, "t", tmp_path / "one.nc")
    with (
        xr.open_dataset(tmp_path / "all.nc", engine=ZSTD_ENGINE) as whole,
        xr.open_dataset(tmp_path / "one.nc", engine=ZSTD_ENGINE) as one,
    ):
        xr.testing.assert_identical(whole, data), xr.testing.assert_identical(one.t, data.t)
        assert whole.t.encoding["chunksizes"] == (2, 2)


@pytest.mark.parametrize("chunks", ["60,8,8", "7,50,50", "1,64,64"])
def test_rechunking_decodes_each_chunk_about_once(path, chunks):
    array = write(path, values((60, 64, 64)), chunks=(5, 32, 32), compression="gzip")
    with sw.config(memory="200kB"), work() as done:
        copy(path, "data", path.with_name("out.h5"), "--chunks", chunks)
    assert done["decoded"] < 1.5 * array.nbytes
    assert_same(sw.load(path.with_name("out.h5"), "data"), array)


def stored_chunks(path):
    with h5py.File(path) as file:
        data = file["data"].id
        corners = [data.get_chunk_info(number).chunk_offset for number in range(data.get_num_chunks())]
        return {corner: data.read_direct_chunk(corner) for corner in corners}


@pytest.mark.parametrize("user_block", [0, 1024])
@pytest.mark.parametrize("memory", ["20kB", "256MB"])
def test_compressed_chunks_are_copied_as_they_are_stored(path, user_block, memory):
    expected = np.full((50, 33), 7, "i4")
    expected[:20], expected[40:, 20:] = values((20, 33), "i4"), 9
    with h5py.File(path, "w", userblock_size=user_block) as file:
        data = file.create_dataset("data", (50, 33), "i4", chunks=(10, 10), compression="gzip", fillvalue=7)
        data[:20], data[40:, 20:] = expected[:20], 9
        data.id.write_direct_chunk((0, 0), expected[:10, :10].tobytes(), filter_mask=1)
        data.id.write_direct_chunk((0, 10), zlib.compress(expected[:10, 10:20].tobytes(), 0))
    with sw.config(memory=memory):
        copy(path, "data", out := path.with_name("out.h5"))
    assert stored_chunks(out) == stored_chunks(path)
    with h5py.File(out) as file:
        assert_same(file["data"][...], expected)


def test_a_damaged_chunk_is_not_copied(path):
    write(path, values((50, 33), "i4"), chunks=(10, 10), compression="gzip")
    with h5py.File(path, "a") as file:
        file["data"].id.write_direct_chunk((20, 10), b"not deflated")
    out = path.with_name("out.h5")
    with raises(OSError, "chunk (2, 1)"), sw.open(path) as source, sw.open(out, "w") as file:
        file.copy(source["data"])
    assert not out.exists()


def test_a_lossy_filter_never_rounds_twice(path):
    write(path, np.random.default_rng(0).random((9, 9)), chunks=(3, 3), scaleoffset=2)
    copy(path, "data", out := path.with_name("out.h5"), "--chunks", "4,4")
    assert_same(sw.load(out, "data"), sw.load(path, "data"))
    assert sw.dataset(out).compression == "gzip"


def test_groups_that_are_linked_twice_at_every_level_are_copied_once(path):
    with h5py.File(path, "w") as file:
        group = file
        for _ in range(40):
            group["b"] = group.create_group("a")
            group = group["a"]
    copy(path, "/", path.with_name("out.h5"))
    assert differences(path, path.with_name("out.h5")) == []


def with_unfiltered_edges(file):
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_chunk((4, 4)), creation.set_deflate(4)
    assert libhdf5.H5Pset_chunk_opts(ctypes.c_int64(creation.id), 2) == 0
    h5d.create(file.id, b"data", h5t.STD_I32LE, h5s.create_simple((6, 6), (h5s.UNLIMITED, 6)), creation)


def with_early_allocation(file):
    creation = h5p.create(h5p.DATASET_CREATE)
    (
        creation.set_chunk((4, 4)),
        creation.set_alloc_time(h5d.ALLOC_TIME_EARLY),
        creation.set_fill_time(h5d.FILL_TIME_NEVER),
    )
    h5d.create(file.id, b"data", h5t.STD_I32LE, h5s.create_simple((6, 6)), creation)


def with_options(**options):
    return lambda file: file.create_dataset("data", (6, 6), "i4", chunks=(4, 4), **options)


MAKERS = [
    with_unfiltered_edges,
    with_early_allocation,
    with_options(scaleoffset=0),
    pytest.param(with_options(compression="szip"), marks=needs_szip),
]
MAKERS += [
    with_options(**FILTERS[name]) for name in ("bitshuffle-lz4 blocks", "bitshuffle-zstd", "blosc", "lz4 blocks")
]


@pytest.mark.parametrize("make", MAKERS, ids=range(len(MAKERS)))
def test_changing_a_dataset_with_options_that_we_never_choose(path, make):
    with h5py.File(path, "w", libver="latest") as file:
        make(file)
    array = values((5000, 6))
    with sw.open(path, "a") as file:
        file["data"][...] = sw.asarray(array[:6])
        file.append("data", array[6:-1])
        file["data"][1:] = array[1:-1]
        file.append("data", array[-1:])
    with h5py.File(path) as file:
        assert_same(file["data"][...], array)
    assert_same(sw.load(path, "data"), array)


def test_a_filter_with_a_fixed_number_of_bits_never_cuts_a_value(path):
    write(path, np.full(8, 100), chunks=(4,), scaleoffset=3)
    with sw.open(path, "a") as file:
        file["data"][:2] = [101, 105]
    with sw.open(path, "a") as file, raises(ValueError, "keeps 3 bits", "100 and 900"):
        file["data"][7] = 900
    assert sw.load(path, "data").tolist() == [101, 105] + [100] * 6


@pytest.mark.parametrize("name", ["out.h5", "out.zarr"])
def test_a_dtype_leaves_indices_codes_and_encoded_python_values_as_they_are(path, name):
    matrix = scipy.sparse.csr_array(([1.5, 2.5], ([0, 1], [1, 2**24 + 1])))  # float32 would round that index
    table = pd.DataFrame({"count": pd.array([1, None, 3], "Int64"), "kind": pd.Categorical([7, 9, 7]), "x": 0.5})
    encoded = {"bytes": b"\0\xff", "range": range(3), "wait": timedelta(1), "queue": deque([1.0], 4), "text": "\0"}
    state, output = {"matrix": matrix, "table": table, **encoded}, path.with_name(name)
    sw.save(path, "state", state, exact=True)
    sw.save(output, "saved", state, exact=True, dtype="f4")
    with sw.open(path) as file:
        sw.save(output, "copied", file["state"], dtype="f4")
        sw.save(output, "alone", file["state/bytes"], dtype="f4")
        with raises(TypeError, "SciPy has no sparse arrays of float16"):
            sw.save(output, "half", file["state"], dtype="f2")
    assert_same(sw.load(output, "alone"), np.array([0, 255], "f4"))
    for group in ("saved", "copied"):
        assert_same(sw.load(output, f"{group}/matrix/data"), matrix.data.astype("f4"))
        assert_same(sw.load(output, f"{group}/matrix/indices"), matrix.indices)
        pd.testing.assert_frame_equal(sw.load(output, f"{group}/table"), table.astype({"x": "f4"}))
        assert {key: sw.load(output, f"{group}/{key}") for key in encoded} == encoded


@pytest.mark.parametrize(
    ("kind", "column"),
    [
        ("categorical", {"codes": np.array([0, 1], "i1"), "categories": np.array([7, 9])}),
        ("nullable-integer", {"mask": np.array([False, True]), "values": np.array([7, 9])}),
    ],
)
def test_a_dtype_leaves_anndatas_encoded_columns_as_they_are(path, kind, column):
    sw.save(path, "column", column)
    with sw.open(path, "a") as file:
        file["column"].attrs["encoding-type"] = kind
        file.write("copy", file["column"], dtype="f4")
    for name, expected in column.items():
        assert_same(sw.load(path, f"copy/{name}"), expected)

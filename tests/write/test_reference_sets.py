import json
import os
import shutil
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from helpers import assert_same, basic_keys, raises, values
from http_server import serving
from hypothesis import given
from hypothesis import strategies as st
from reference_sets import ARRAY, rows, through_xarray, through_zarr, write, write_days

import slabwise as sw
from slabwise._cli.main import main
from slabwise._write.reference_sets import grid, pointing

DATA = values((6, 4, 6), "f4")


@pytest.fixture
def refs(tmp_path):
    return tmp_path / "refs.json"


@pytest.fixture
def made(tmp_path):
    """Makes an HDF5 file with one array, and opens that."""
    numbers = iter(range(10**6))

    def make(data=DATA, attrs=(), **options):
        with h5py.File(path := tmp_path / f"{next(numbers)}.h5", "w") as file:
            file.create_dataset("x", data=data, **options).attrs.update(attrs)
        return sw.dataset(path, "x")

    return make


def assert_points(refs, value, name="x", *, is_embedded=False):
    sw.save(refs, name, value, virtual=True, overwrite=True)
    expected = np.asarray(value[...])
    for got in (sw.dataset(refs, name)[...], through_zarr(refs, name)):
        assert np.shape(got) == expected.shape and np.can_cast(got.dtype, expected.dtype, "equiv")
        np.testing.assert_array_equal(got, expected)
    chunks = [
        each for key, each in json.loads(refs.read_text())["refs"].items() if key.startswith(name) and key[-1] < "a"
    ]
    assert any(isinstance(each, str) for each in chunks) == is_embedded


def assert_refused(refs, value, *causes):
    with raises(ValueError, refs, *causes):
        sw.save(refs, "x", value, virtual=True)
    assert not list(refs.parent.glob("refs.json*"))


@pytest.mark.parametrize(
    ("format", "encoding"),
    [
        ("NETCDF4", {}),
        ("NETCDF4", {"dtype": "i2", "scale_factor": np.float32(0.5), "add_offset": np.float32(3), "_FillValue": -99}),
        ("NETCDF4", {"fletcher32": True, "_FillValue": None}),
        ("NETCDF3_64BIT", {}),
    ],
)
def test_a_join_keeps_its_coordinates_and_attributes_for_every_reader(tmp_path, refs, format, encoding):
    _, expected = write_days(tmp_path, format=format, **encoding)
    days = sw.concat(sw.files(tmp_path, "day_*.nc", member="t2m"))
    assert_points(refs, days, "t2m")
    saved = sw.dataset(refs, "t2m")
    assert saved.dims == days.dims and saved.attrs["units"] == "K"
    np.testing.assert_array_equal(saved.unpacked[...], days.unpacked[...])
    for dataset in (xr.load_dataset(refs, engine="slabwise"), through_xarray(refs)):
        xr.testing.assert_allclose(dataset["t2m"], expected["t2m"])


def test_the_copy_command_lists_a_whole_archive(tmp_path, refs, capsys):
    _, expected = write_days(tmp_path)
    assert main(["copy", str(tmp_path / "day_*.nc"), "/", str(refs)]) == 0
    for dataset in (xr.load_dataset(refs, engine="slabwise"), through_xarray(refs)):
        xr.testing.assert_equal(dataset, expected)
        assert dataset.attrs["title"] == "days"
    assert main(["copy", str(tmp_path / "day_*.nc"), "t2m", str(refs), "--virtual"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert main(["copy", str(tmp_path / "day_*.nc"), "t2m", str(tmp_path / "all.h5"), "--virtual"]) == 0
    with h5py.File(tmp_path / "all.h5") as file:
        assert file["t2m"].is_virtual


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"chunks": (4, 3, 4)},
        {"chunks": (4, 3, 4), "compression": "gzip", "shuffle": True, "fletcher32": True},
        {"chunks": (2, 4, 6), "dtype": ">f8", "shuffle": True},
        {"chunks": (2, 4, 6), **hdf5plugin.Zstd()},
        {"data": np.zeros((3, 999)), **hdf5plugin.Blosc()},
        {"data": values((5,), "i2,>f8")},
        {"data": values((5,), "c8")},
        {"data": values((5,), "?")},
        {"data": values((5,), "S3")},
        {"data": np.float32(3)},
        {"data": np.zeros((0, 3))},
    ],
    ids=str,
)
def test_hdf5_datasets(made, refs, options):
    assert_points(refs, made(**options))


def test_other_formats(tmp_path, refs):
    np.save(tmp_path / "f.npy", np.asfortranarray(DATA))
    np.savez(tmp_path / "a.npz", x=DATA)
    tifffile.imwrite(tmp_path / "a.tif", values((3, 32, 40), "u2"), compression="zlib", tile=(16, 16), photometric=1)
    zarr.create_array(tmp_path / "2.zarr", data=DATA, chunks=(4, 3, 4), zarr_format=2, order="F")
    zarr.create_array(tmp_path / "3.zarr", data=DATA, chunks=(1, 2, 3), shards=(2, 4, 6))
    with serving(tmp_path) as server:
        for name in ("f.npy", "a.npz", "a.tif", "2.zarr", "3.zarr"):
            assert_points(refs, local := sw.dataset(tmp_path / name))
            sw.save(refs, "x", sw.dataset(server.url(name)), virtual=True, overwrite=True)
            assert server.address in refs.read_text() and str(tmp_path) not in refs.read_text()
            assert_same(sw.dataset(refs, "x")[...], local[...])


def test_a_set_of_a_set_and_of_a_virtual_dataset_points_to_their_sources(tmp_path, made, refs):
    first = write(tmp_path / "first.json", rows(tmp_path))
    assert_points(refs, sw.dataset(first, "x").lazy[::-1])
    first.unlink()
    assert_same(sw.dataset(refs, "x")[...], ARRAY[::-1])
    write(first, rows(tmp_path) | {"x/0.0": "base64:eJxjYMAOAAAYAAE="})
    assert_points(refs, sw.dataset(first, "x"), is_embedded=True)
    layout = h5py.VirtualLayout((20, 4, 6), "f4")
    for start in (0, 4, 12):
        layout[start : start + 6] = h5py.VirtualSource(made(DATA + start, chunks=(2, 4, 3)).source, "x", DATA.shape)
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout, fillvalue=-1)
    assert_points(refs, sw.dataset(tmp_path / "virtual.h5", "x"), is_embedded=True)


@st.composite
def layouts(draw):
    chunks = draw(st.none() | st.tuples(*(st.sampled_from([1, 1, 2, 4]) for _ in range(3))))
    return {"chunks": chunks, "compression": draw(st.sampled_from([None, "gzip"])) if chunks else None}


def test_any_join_of_views_is_saved_rightly_or_refused(made, refs):
    outcomes = []

    @given(layouts(), st.data())
    def check(layout, data):
        key, order = data.draw(st.just(...) | basic_keys((4, 4, 4))), data.draw(st.none() | st.randoms())
        layouts_ = [layout, data.draw(st.just(layout) | layouts())]
        parts = [made(values((4, 4, 4), seed=seed) * seed, **each).lazy[key] for seed, each in enumerate(layouts_, 1)]
        join = sw.stack if not parts[0].ndim or data.draw(st.booleans()) else sw.concat
        joined = join(parts, data.draw(st.integers(0, parts[0].ndim - (join is sw.concat))))
        view = joined.lazy[data.draw(st.just(...) | basic_keys(joined.shape))]
        view = view.transpose(order.sample(range(view.ndim), view.ndim)) if order else view
        refs.unlink(missing_ok=True)
        try:
            sw.save(refs, "x", view, virtual=True)
        except ValueError as error:
            assert "cannot be given by references, because" in str(error)
            outcomes.append(False)
        else:
            assert_same(np.asarray(sw.dataset(refs, "x")[...]), np.asarray(view))
            outcomes.append(True)

    check()
    assert sum(outcomes) > len(outcomes) / 3


def test_uncompressed_parts_of_any_length_are_cut_to_fit(made, refs, monkeypatch):
    assert_points(refs, sw.concat([made(DATA), made(DATA[:4] + 1), made(DATA[:3] + 2)]))
    assert sw.dataset(refs, "x").chunks == (1, 4, 6)
    assert_points(refs, made().lazy[2:, 1:3])
    monkeypatch.setattr(grid, "_USUAL_CHUNK_BYTES", 300)
    assert_points(refs, made())
    assert sw.dataset(refs, "x").chunks == (3, 4, 6)


def test_only_the_last_part_may_end_inside_a_compressed_chunk(made, refs):
    options = {"chunks": (4, 4, 6), "compression": "gzip"}
    whole, ragged = made(DATA[:4], **options), made(**options)
    assert_refused(refs, sw.concat([ragged, whole]), ragged.source, "not whole chunks")
    assert_points(refs, sw.concat([whole, ragged]))


GZIP = {"chunks": (2, 4, 6), "compression": "gzip"}
REFUSED = {
    "other filters": lambda made: sw.concat([made(**GZIP), made(**GZIP, shuffle=True)]),
    "has chunks of (1, 4, 6)": lambda made: sw.concat([made(**GZIP), made(**GZIP | {"chunks": (1, 4, 6)})]),
    "another byte order": lambda made: sw.concat([made(), made(dtype=">f4")]),
    "converted to float64": lambda made: sw.concat([made(), made(dtype="f8")], dtype="f8"),
    "differ in their packing": lambda made: sw.concat([made(attrs={"scale_factor": each}) for each in (2.0, 3.0)]),
    "packing or units": lambda made: sw.concat([made(attrs={"_FillValue": np.float32(each)}) for each in (2, 3)]),
    "converted as they are read": lambda made: made(attrs={"scale_factor": 2.0}).unpacked,
    "only a part of the compressed chunks": lambda made: made(**GZIP).lazy[1:],
    "transposed": lambda made: made(**GZIP).lazy[...].transpose(1, 0, 2),
    "the filter lzf": lambda made: made(compression="lzf"),
    "scaleoffset": lambda made: made(scaleoffset=2),
    "not stored as NumPy holds them": lambda made: made(np.array(["a"], object), dtype=h5py.string_dtype()),
    "no type that is laid out": lambda made: made(np.zeros(2, np.dtype("u1,f8", align=True))),
    "a reference for every 4 bytes": lambda made: made(np.zeros((2000, 2), "f4")).lazy[:, 0],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_references_cannot_give_is_refused(made, refs, cause):
    assert_refused(refs, REFUSED[cause](made), cause)


def test_storage_that_references_cannot_give_is_refused(tmp_path, made, refs):
    with h5py.File(path := made(**GZIP).source, "r+") as file:
        file["x"].id.write_direct_chunk((2, 0, 0), DATA[:2].tobytes(), filter_mask=1)
    assert_refused(refs, sw.dataset(path, "x"), path, "without a filter")
    tifffile.imwrite(tmp_path / "a.tif", values((10, 8), "u2"), compression="zlib", rowsperstrip=4)
    assert_refused(refs, sw.dataset(tmp_path / "a.tif"), "stored shorter")
    np.savez_compressed(tmp_path / "a.npz", x=DATA)
    assert_refused(refs, sw.dataset(tmp_path / "a.npz"), "do not lie as they are")
    with open(path := made().source, "rb") as stream:
        assert_refused(refs, sw.dataset(stream, "x"), "path or a URL")
    with sw.open(path, "a") as file:
        assert_refused(refs, file["x"], "being written")
    zarr.create_array(store := zarr.storage.MemoryStore(), data=DATA)
    assert_refused(refs, sw.dataset(store), "no path or URL")


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize(
    ("fills", "attrs", "is_embedded"),
    [
        ((0, 0), {}, False),
        ((7, 7), {"_FillValue": np.float32(7)}, False),
        ((np.nan, np.nan), {}, False),
        ((7, 8), {}, True),
        ((0, 0), {"_FillValue": np.float32(7)}, True),
    ],
)
def test_unwritten_chunks_keep_their_value_and_mask_nothing(made, refs, fills, attrs, is_embedded, compression):
    options = {"shape": (4, 3), "chunks": (2, 3), "dtype": ">f4", "compression": compression}
    paths = [made(None, attrs, fillvalue=fill, **options).source for fill in fills]
    for path in paths:
        with h5py.File(path, "r+") as file:
            file["x"][0] = [0, 7, 8]
    joined = sw.concat([sw.dataset(path, "x") for path in paths])
    assert_points(refs, joined, is_embedded=is_embedded)
    for physical in (sw.dataset(refs, "x").unpacked[...], through_xarray(refs)["x"].values):
        np.testing.assert_array_equal(physical, joined.unpacked[...])


def test_netcdfs_default_fill_value_stays_a_gap(tmp_path, refs, monkeypatch):
    import netCDF4

    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("n", 6)
        file.createVariable("x", "i2", "n", chunksizes=[2])[0] = 0
        file["x"].scale_factor = 2.0
    assert_points(refs, x := sw.dataset(tmp_path / "a.nc", "x"), is_embedded=True)
    sw.save(refs, "y", x, virtual=True)
    assert np.isnan(sw.dataset(refs, "x").unpacked.read()).tolist() == [False] + [True] * 5
    monkeypatch.setattr(pointing, "MOST_EMBEDDED_BYTES", 10)
    with raises(ValueError, "unwritten chunks of -32767"):
        sw.save(refs, "z", x, virtual=True)


def test_a_group_embeds_small_arrays_and_leaves_out_nothing_unasked(tmp_path, refs):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["g/x"], file["g/names"], file["g"].attrs["note"] = DATA, ["a", "é"], 1.5
        file.create_dataset("small", data=np.zeros(5), compression="lzf")
        file.create_dataset("large", data=np.zeros(10**5), compression="lzf")
    with raises(ValueError, "/large", "lzf", "skip_unsupported"):
        sw.save(refs, "/", sw.open(tmp_path / "a.h5"), virtual=True)
    with pytest.warns(UserWarning, match="/large"):
        sw.save(refs, "/", sw.open(tmp_path / "a.h5"), virtual=True, skip_unsupported=True)
    with sw.open(refs) as file:
        assert list(file) == ["g", "small"] and file["g"].attrs["note"] == 1.5
        assert file["g/names"][...].tolist() == through_zarr(refs, "g/names").tolist() == ["a", "é"]
        assert_same(file["g/x"][...], DATA)
        assert_same(file["small"][...], np.zeros(5))


def test_a_save_adds_to_a_set_by_the_usual_rules(tmp_path, made, refs):
    write(refs, rows(tmp_path, lambda path: f"{{{{u}}}}/{path.name}"), templates={"u": str(tmp_path)})
    sw.save(refs, "g", {"a": made(), "b/c": made(DATA + 1).lazy[1], "level": [1, 2]}, virtual=True, attrs={"k": 1})
    before = refs.read_bytes()
    for name in ("x", "g", "x/y"):
        with raises(Exception, refs, "is an array" if name == "x/y" else "overwrite"):
            sw.save(refs, name, made(), virtual=True)
    assert refs.read_bytes() == before
    sw.save(refs, "g/a", made(DATA[:2]), virtual=True, overwrite=True, dims=("t", "y", "z"))
    with sw.open(refs) as file:
        assert file["g"].attrs["k"] == 1 and file["g/level"][...].tolist() == [1, 2] and file["g/a"].dims[0] == "t"
        for name, expected in {"x": ARRAY, "g/a": DATA[:2], "g/b/c": DATA[1] + 1}.items():
            assert_same(file[name][...], expected)
    assert_points(refs, sw.dataset(refs, "g/a").lazy[1:], "again")
    sw.save(refs, "/", {"only": made()}, virtual=True, overwrite="all")
    assert list(sw.open(refs)) == ["only"] and len(json.loads(refs.read_text())["slabwise"]["sources"]) == 1


def test_an_array_in_a_group_without_a_document_is_replaced_in_full(tmp_path, made, refs):
    write(refs, {f"g/{name}" if name.startswith("x") else name: each for name, each in rows(tmp_path).items()})
    new = made(None, shape=(4, 6), chunks=(1, 6), dtype="i4")
    with raises(ValueError, "/g/x exists"):
        sw.save(refs, "g/x", new, virtual=True)
    sw.save(refs, "g/x", new, virtual=True, overwrite=True)
    assert not sw.dataset(refs, "g/x")[...].any()


def test_coordinates_that_are_there_are_never_relabelled(tmp_path, refs):
    paths, _ = write_days(tmp_path)
    sw.save(refs, "first", sw.dataset(paths[0], "t2m"), virtual=True)
    with raises(ValueError, "/time"):
        sw.save(refs, "second", sw.dataset(paths[1], "t2m"), virtual=True)


def test_a_source_that_has_changed_since_the_set_was_written_is_named(made, refs):
    sw.save(refs, "x", sw.concat([made(), second := made()]), virtual=True)
    with h5py.File(second.source, "r+") as file:
        file["x"][0] = 1
    x = sw.dataset(refs, "x")
    with raises(OSError, refs, second.source, "changed since the set was written"):
        x[...]
    assert_same(x[:6], DATA)
    with raises(OSError, "/x points to an earlier version", second.source):
        sw.save(refs, "y", second, virtual=True)


def test_wrong_calls(tmp_path, made, refs):
    for keyword in ({"chunks": True}, {"compression": "gzip"}, {"dtype": "f8"}, {"shards": (1, 1, 1)}):
        with raises(ValueError, "from its sources"):
            sw.save(refs, "x", made(), virtual=True, **keyword)
    with raises(TypeError, "ndarray"):
        sw.save(refs, "x", DATA, virtual=True)
    with raises(ValueError, ".zarray"):
        sw.save(refs, "g/.zarray", made(), virtual=True)
    for name in ("refs.parq", "refs.json.gz"):
        with raises(ValueError, "plain JSON"):
            sw.save(tmp_path / name, "x", made(), virtual=True)
    for text in ('{"settings": 1}', '{".zgroup": '):
        refs.write_text(text)
        with raises(FileExistsError, refs):
            sw.save(refs, "x", made(), virtual=True, overwrite="all")
        assert refs.read_text() == text


def test_version_1_still_reads_and_is_still_checked(tmp_path):
    shutil.copy(Path(__file__).with_name("reference_set_1.json"), path := tmp_path / "refs.json")
    (source := tmp_path / "counts.bin").write_bytes(np.array([1, -32767, 3, 4], "<i2").tobytes())
    os.utime(source, ns=(0, 1_700_000_000_000_000_000))
    counts = sw.dataset(path, "counts")
    assert counts.dims == ("time",) and sw.dataset(path, "time")[...].tolist() == [0, 6, 12, 18]
    np.testing.assert_array_equal(counts.unpacked[...], [0.5, np.nan, 1.5, 2])
    os.utime(source, ns=(0, 1_700_000_001_000_000_000))
    with raises(OSError, source, "changed"):
        sw.dataset(path, "counts")[0]

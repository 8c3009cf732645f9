"""Joined arrays that are saved as virtual datasets, and patterns in place of a file."""

import io
import json
import os
from unittest import mock

import h5py
import netCDF4
import numpy as np
import pytest
import tifffile
from helpers import assert_same, progress_bars, raises, values, write

import slabwise as sw
from slabwise._api.patterns import dataset_or_pattern, open_file_or_pattern
from slabwise._cli.main import main
from slabwise._formats.hdf5.mapping import Mapping
from slabwise._write.hdf5 import virtual


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "run/100%b").mkdir(parents=True)
    for day, part in enumerate(np.split(values((24, 5), "f4"), 12)):
        with h5py.File(tmp_path / f"run/100%b/day_{day}.h5", "w") as file:
            file.create_dataset("a/t", data=part.astype(">f4" if day == 3 else "f4"), compression="gzip")
            file["a/t"].attrs.update(units="K", day=day)
    return tmp_path / "run"


def days_in(folder):
    return sw.files(folder / "100%b", order="natural")


def assert_both_read(path, name, expected):
    with h5py.File(path) as file:
        assert file[name].is_virtual
        assert_same(file[name][...], expected)
    assert_same(sw.dataset(path, name)[...], expected)


def test_a_recipe_is_read_by_h5py_and_survives_a_move(folder, tmp_path):
    array, days = values((24, 5), "f4"), sw.concat(days_in(folder))
    first = sw.dataset(days_in(folder)[0])
    cases = {
        "all": (days, array),
        "stacked": (sw.stack(days_in(folder), -1), np.stack(np.split(array, 12), -1)),
        "wide": (sw.concat(days_in(folder), 1, dtype="f8"), np.hstack(np.split(array, 12)).astype("f8")),
        "cut": (days.lazy[3:20:3, None, 2], array[3:20:3, None, 2]),
        "nested": (sw.stack([days.lazy[5:7], first]), np.stack([array[5:7], array[:2]])),
        "one": (first, array[:2]),
    }
    (folder / "out").mkdir()
    for name, (value, _) in cases.items():
        sw.save(folder / "out/all.h5", name, value, virtual=True)
    moved = folder.rename(tmp_path / "moved")
    for name, (_, expected) in cases.items():
        assert_both_read(moved / "out/all.h5", name, expected)
    assert dict(sw.dataset(moved / "out/all.h5", "all").attrs) == {"units": "K"}


def test_the_tables_of_a_recipe_stay_out_of_the_way(folder):
    array, nested = values((24, 5), "f4"), sw.concat([sw.concat(days_in(folder)).lazy[1:]])
    with sw.open(folder / "all.h5", "w") as file:
        file.write("g/t", nested, virtual=True)
        del file["g/t"]
        file.write("g/t", nested, virtual=True), file.move("g", "h")
    assert_both_read(folder / "all.h5", "h/t", array[1:])
    assert list(sw.load(folder / "all.h5")) == ["h"]


@pytest.mark.parametrize("route", ["group", "soft", "external", "virtual", "file"])
def test_a_recipe_never_replaces_its_own_sources(path, tmp_path, route):
    other = tmp_path / "other.h5"
    with sw.open(path, "w") as file:
        file["g/a"] = values(3)
        file.link("soft", "/g/a")
    sw.save(other, "virtual", sw.dataset(path, "g/a"), virtual=True)
    with sw.open(other, "a") as file:
        file.link("external", "/g/a", file=path.name)
    source = {"soft": (path, route), "external": (other, route), "virtual": (other, route)}.get(route, (path, "g/a"))
    joined, name = sw.concat([sw.dataset(*source)] * 2), {"group": "g", "file": "new"}.get(route, "g/a")
    with raises(ValueError, "its own sources"), sw.open(path, "w" if route == "file" else "a") as file:
        file.write(name, joined, virtual=True, overwrite="all")
    assert_same(sw.load(path, "g/a"), values(3))


def test_a_long_recipe_is_a_tree_of_which_a_read_parses_one_branch(folder, monkeypatch):
    monkeypatch.setattr(virtual, "_MOST_FLAT", 4), monkeypatch.setattr(virtual, "_BRANCHES", 2)
    for overwrite in (False, True):
        sw.save(folder / "all.h5", "t", sw.concat(days_in(folder)), virtual=True, overwrite=overwrite)
    assert_both_read(folder / "all.h5", "t", values((24, 5), "f4"))
    with mock.patch.object(Mapping, "__init__", autospec=True, side_effect=Mapping.__init__) as parsed:
        assert_same(sw.dataset(folder / "all.h5", "t")[3], values((24, 5), "f4")[3])
    assert parsed.call_count == 8 and sw.dataset(folder / "all.h5").name == "/t"


@pytest.mark.parametrize("shape", [None, (2, 6), (3, 5), (5, 2)])
def test_a_source_that_is_missing_or_of_another_shape_is_named(folder, shape):
    sw.save(folder / "all.h5", "t", sw.concat(days_in(folder)), virtual=True)
    os.unlink(path := days_in(folder)[2])
    if shape:
        sw.save(path, "a/t", values(shape, "f4"))
    saved = sw.dataset(folder / "all.h5")
    with raises(OSError, "/a/t in 100%b/day_2.h5", f"{shape} instead of (2, 5)" if shape else "missing"):
        saved[3:5]
    assert_same(saved[6:], values((24, 5), "f4")[6:])


def test_what_hdf5_cannot_point_to_is_refused(folder, path):
    days = sw.concat(days_in(folder))
    np.save(folder / "flat.npy", values((2, 5), "f4"))
    sw.save(path, "packed", values(3), attrs={"scale_factor": 0.5})
    before = path.read_bytes()
    for value, cause in [
        (sw.concat([days, sw.dataset(folder / "flat.npy")]), "flat.npy: /data, because that is not an HDF5 file"),
        (sw.concat([days.lazy[::-1]]), "reversed"),
        (sw.concat([days.lazy[...].T]), "transposed"),
        (sw.concat(days_in(folder), dtype="i2"), "clip"),
        (sw.concat([sw.dataset(path).unpacked]), "converted"),
        (sw.dataset(io.BytesIO(before)), "not a local file"),
    ]:
        with raises(ValueError, cause):
            sw.save(path, "x", value, virtual=True)
    with raises(TypeError, "ndarray"):
        sw.save(path, "x", values(3), virtual=True)
    with raises(ValueError, "its own sources"):
        sw.save(path, "packed", sw.concat([sw.dataset(path)] * 2), virtual=True, overwrite=True)
    assert path.read_bytes() == before
    sw.save(path, "twice", sw.concat([sw.dataset(path)] * 2), virtual=True)
    assert_both_read(path, "twice", np.tile(values(3), 2))


def test_parts_that_are_packed_differently_cannot_be_pointed_to(tmp_path):
    for number in (1, 2):
        sw.save(tmp_path / f"{number}.h5", "t", values(3), attrs={"scale_factor": number / 4})
    with raises(ValueError, "differ in their packing", "without virtual=True"):
        sw.save(tmp_path / "all.hdf", "t", sw.concat(sw.files(tmp_path)), virtual=True)


def test_the_commands_take_a_pattern_in_natural_order(folder, tmp_path, capsys):
    pattern, array = f"{folder}/*/day_*.h5", values((24, 5), "f4")
    assert main(["ls", pattern]) == 0 and "(24, 5)" in capsys.readouterr().out
    assert main(["explain", pattern, "a/t", "2:6", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["chunks"] == 2
    assert main(["slice", pattern, ":,1", "-o", str(tmp_path / "column.npy")]) == 0
    assert_same(np.load(tmp_path / "column.npy"), array[:, 1])
    assert main(["copy", pattern, "/", str(tmp_path / "copy.h5")]) == 0
    assert_same(sw.load(tmp_path / "copy.h5", "a/t"), array)
    for nothing, cause in [(f"{folder}/*.nc", "matches '*.nc'"), (f"{folder}/gone/*.nc", "no folder")]:
        assert main(["ls", nothing]) == 1 and cause in capsys.readouterr().err


def test_a_scan_reports_its_progress(folder):
    with progress_bars() as (bars, _):
        dataset_or_pattern(f"{folder}/*/*.h5", None)
    assert [(bar.n, bar.total) for bar in bars] == [(12, 12)]


def test_a_name_with_wildcards_is_a_name_first(tmp_path):
    (tmp_path / "run [1]").mkdir()
    for name in ("a[1].h5", "a1.h5"):
        write(tmp_path / "run [1]" / name, values(len(name)))
    assert dataset_or_pattern(tmp_path / "run [1]/a[1].h5", None).shape == (7,)
    assert dataset_or_pattern(tmp_path / "run [1]/a*.h5", None).shape == (12,)


def test_a_pattern_joins_records_stacks_images_and_finds_new_files(tmp_path):
    for day in range(3):
        tifffile.imwrite(tmp_path / f"{day}.tif", values((4, 5), "u2") + day)
        with netCDF4.Dataset(tmp_path / f"{day}.nc", "w") as file:
            file.createDimension("lat", 4), file.createDimension("step", None)
            file.createVariable("lat", "f4", "lat")[:] = range(4)
            file.createVariable("t", "i4", ("step", "lat"))[:] = values((2, 4)) + day
    file = open_file_or_pattern(tmp_path / "*.nc")
    assert (file["lat"].shape, file["t"].shape, file["t"].dims) == ((4,), (6, 4), ("step", "lat"))
    volume = dataset_or_pattern(tmp_path / "*.tif", None)
    tifffile.imwrite(tmp_path / "10.tif", values((4, 5), "u2") + 3)
    assert volume.shape == (3, 4, 5)
    volume.refresh()
    assert_same(volume[...], np.stack([values((4, 5), "u2") + day for day in range(4)]))

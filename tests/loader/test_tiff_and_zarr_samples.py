"""Folders of TIFF and Zarr samples, which the core opens by itself wherever they are like the first."""

import os
import random
import shutil
from unittest import mock

import numpy as np
import pytest
import tifffile
import zarr
from helpers import assert_same, overwrite, raises, values

import slabwise as sw
from slabwise._loader.fields import FileField

COUNT = 6
TIFFS = {
    "plain": {},
    "strips": {"rowsperstrip": 7},
    "big-endian": {"byteorder": ">", "compression": "zlib", "rowsperstrip": 7},
    "big": {"bigtiff": True, "compression": "lzw", "predictor": True},
    "tiles": {"tile": (16, 16), "compression": "zstd"},
    "plain tiles": {"tile": (16, 16)},
    "imagej": {"imagej": True},
    "one directory": {"imagej": True, "truncate": True},
}
ZARRS = {
    "3": {"chunks": (1, 8, 16)},
    "shards": {"chunks": (1, 8, 8), "shards": (2, 16, 16)},
    "2": {"chunks": (1, 8, 16), "zarr_format": 2},
    "2, nested": {"chunks": (1, 8, 16), "zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
}


def samples(shape=(2, 20, 30)):
    return np.random.default_rng(0).integers(0, 9, (COUNT, *shape)).cumsum(axis=-1).astype("u2")


def epoch(files, **options):
    """The samples in order, and how many of them Python has opened."""
    with mock.patch.object(FileField, "_read_one", autospec=True, side_effect=FileField._read_one) as in_python:
        (batch,) = sw.Loader({"x": files}, batch_size=len(files), shuffle=False, **options)
    return batch["x"], in_python.call_count


def write_tiffs(folder, array, **options):
    for number, sample in enumerate(array):
        place = [(33922, "d", 6, (0, 0, 0, number, 5, 0), True)]
        date = f"2020:01:1{number} 00:00:00"
        tifffile.imwrite(folder / f"{number}.tif", sample, datetime=date, extratags=place, **options)


@pytest.mark.parametrize("shape", [(20, 30), (2, 20, 30)])
@pytest.mark.parametrize("kind", TIFFS)
def test_tiff_samples_need_no_python(tmp_path, kind, shape):
    write_tiffs(tmp_path, array := samples(shape), **TIFFS[kind])
    found, opened = epoch(sw.files(tmp_path), crop=(9, 11), crop_at="center", dtype="f4")
    assert_same(found, array[..., 5:14, 9:20].astype("f4"))
    assert opened == 0


def test_a_tiff_that_is_stored_otherwise_is_opened_in_full(tmp_path):
    write_tiffs(tmp_path, array := samples((20, 30)), compression="zlib")
    tifffile.imwrite(tmp_path / "2.tif", array[2], compression="zlib", predictor=True)
    tifffile.imwrite(tmp_path / "4.tif", array[4], compression="zlib", byteorder=">")
    found, opened = epoch(sw.files(tmp_path))
    assert_same(found, array)
    assert opened == 2


def test_a_stack_of_tiffs_is_read_by_the_core(tmp_path):
    for number, sample in enumerate(array := samples()):
        tifffile.imwrite(tmp_path / f"{number}.tif", sample, compression="zlib", rowsperstrip=6)
    with mock.patch.object(tifffile, "TiffFile", side_effect=tifffile.TiffFile) as parsed:
        assert_same(sw.stack(sw.files(tmp_path))[:, :, 3::4], array[:, :, 3::4])
    assert parsed.call_count < COUNT / 2


@pytest.mark.parametrize("kind", ["plain", "big-endian", "big", "plain tiles", "one directory"])
def test_a_mutated_tiff_gives_what_it_gives_alone_or_an_error(tmp_path, kind):
    write_tiffs(tmp_path, samples()[:2], **TIFFS[kind])
    path, chance = tmp_path / "1.tif", random.Random(0)
    original = path.read_bytes()
    with tifffile.TiffFile(path) as file:
        starts = [0, *(page.offset for page in file.pages)]
    for _ in range(int(os.environ.get("EXAMPLES", 60))):
        mutated = bytearray(original)
        for _ in range(chance.randint(1, 2)):
            at = min(chance.choice(starts) + chance.randrange(330), len(mutated) - 1)
            mutated[at] = chance.choice([0, 255, mutated[at] ^ 1 << chance.randrange(8)])
        path.write_bytes(mutated[: chance.choice([None, None, None, chance.randrange(1, len(mutated))])])
        try:
            found, _ = epoch(sw.files(tmp_path))
        except sw.Error:
            continue
        assert_same(found[1], sw.dataset(path)[...])


def write_zarrs(folder, array, name=None, **options):
    for number, sample in enumerate(array):
        if name:
            zarr.create_group(
                folder / f"{number}.zarr", zarr_format=options.get("zarr_format", 3), attributes={"n": number}
            )
        zarr.create_array(folder / f"{number}.zarr", name=name, data=sample, fill_value=0, **options)


@pytest.mark.parametrize("name", [None, "a/b"])
@pytest.mark.parametrize("kind", ZARRS)
def test_zarr_samples_need_no_python(tmp_path, kind, name):
    array = samples()
    array[3, 1] = 0  # which leaves chunks out
    write_zarrs(tmp_path, array, name, **ZARRS[kind])
    found, opened = epoch(sw.files(tmp_path, "*.zarr", member=name))
    assert_same(found, array)
    assert opened == 0


def test_a_zarr_that_is_stored_otherwise_is_opened_in_full(tmp_path):
    write_zarrs(tmp_path, array := samples(), **ZARRS["3"])
    zarr.create_array(tmp_path / "1.zarr", data=array[1], chunks=(2, 8, 8), overwrite=True)
    found, opened = epoch(sw.files(tmp_path, "*.zarr"))
    assert_same(found, array)
    assert opened == 1
    zarr.open_array(tmp_path / "2.zarr").attrs["scale_factor"] = 2.0
    with raises(ValueError, "2.zarr", "scale"):
        epoch(sw.files(tmp_path, "*.zarr"))


def test_stores_that_declare_no_separator_may_use_either(tmp_path):
    write_zarrs(tmp_path, array := samples(), **ZARRS["2"])
    zarr.create_array(tmp_path / "4.zarr", data=array[4], fill_value=0, overwrite=True, **ZARRS["2, nested"])
    document = (tmp_path / "0.zarr/.zarray").read_text().replace('"dimension_separator"', '"unused"')
    for number in range(COUNT):
        (tmp_path / f"{number}.zarr/.zarray").write_text(document)
    found, opened = epoch(sw.files(tmp_path, "*.zarr"))
    assert_same(found, array)
    assert opened == 1


def test_a_damaged_or_missing_store_is_named(tmp_path):
    write_zarrs(tmp_path, values((COUNT, 2, 20, 30)), **ZARRS["3"])
    files = sw.files(tmp_path, "*.zarr")
    overwrite(tmp_path / "3.zarr/c/1/0/1", 0, b"\xff" * 4)
    with raises(OSError, "3.zarr", "chunk (1, 0, 1)"):
        epoch(files)
    shutil.rmtree(tmp_path / "3.zarr")
    with raises(FileNotFoundError, "3.zarr"):
        epoch(files)

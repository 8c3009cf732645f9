import os
import struct
import sys
from unittest import mock

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import assert_same, overwrite, raises, values, work

import slabwise as sw

SHAPE = (3, 37, 41)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def write(path, array, **options):
    tifffile.imwrite(path, array, **{"photometric": "minisblack", **options})
    return tifffile.imread(path)


def assert_reads(path, array, reader):
    with mock.patch.dict(sys.modules, {"imagecodecs": None} if reader == "native" else {}):
        dataset = sw.dataset(path)
    assert dataset.lazy[...].explain().reader == reader
    for key in (..., np.s_[-1], np.s_[::-2, 1:], np.s_[[0, 1], ..., -1]):
        assert_same(dataset[key], array[key])


@pytest.mark.parametrize("compression", [None, "zlib", "lzw", "zstd", "packbits"])
@pytest.mark.parametrize("cut", [{"rowsperstrip": 8}, {"tile": (16, 32), "bigtiff": True}], ids=["strips", "tiles"])
@pytest.mark.parametrize("order", "<>")
def test_the_usual_codecs_are_native(path, compression, cut, order):
    for dtype, predictor in [("u2", None), ("c8", None), ("u1", 2), ("i2", 2), ("u4", 2), ("f2", 3), ("f8", 3)]:
        if compression or not predictor:
            array = write(
                path, values(SHAPE, dtype), compression=compression, predictor=predictor, byteorder=order, **cut
            )
            assert_reads(path, array, "native")


@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_colours_with_a_predictor(path, planes, dtype):
    shape = (2, 37, 41, 3) if planes == "contig" else (2, 3, 37, 41)
    options = {"photometric": "rgb", "planarconfig": planes, "compression": "lzw", "predictor": True, "rowsperstrip": 5}
    assert_reads(path, write(path, values(shape, dtype), **options), "native")
    assert sw.dataset(path).dims[1:] == (("Y", "X", "S") if planes == "contig" else ("S", "Y", "X"))


def test_lzw_with_long_strings_and_full_tables(path):
    noise = np.random.default_rng(0).integers(0, 256, (300, 700), "u1")
    array = np.stack([noise, noise // 128, np.zeros_like(noise)])
    assert_reads(path, write(path, array, compression="lzw", rowsperstrip=300), "native")


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (values(SHAPE, "u1"), {"compression": "jpeg", "rowsperstrip": 16}),
        (values(SHAPE, "u2"), {"compression": "lzma", "tile": (16, 16)}),
        (values(SHAPE, "?"), {"rowsperstrip": 5}),
        (values((3, 20, 1), "u1"), {"compression": "zlib", "tile": (16, 16), "metadata": None, "planarconfig": None}),
    ],
)
def test_rare_kinds_go_through_tifffile(path, array, options):
    if array.shape[-1] == 1:  # a column, whose tiles are wider than an axis that the series drops
        array = array[..., None]
    assert_reads(path, write(path, array, **options), "tifffile")
    with mock.patch.dict(sys.modules, {"imagecodecs": None}), raises(ImportError, "pip install 'slabwise[tiff]'"):
        sw.dataset(path)


@pytest.mark.parametrize(
    "kind", [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True, "compression": "zlib"}]
)
def test_imagej_and_ome_stacks(path, kind):
    array = write(path, values((2, 4, 3, 9, 10), "u2"), metadata={"axes": "TZCYX"}, **kind)
    assert_reads(path, array, "native")
    assert sw.dataset(path).dims == tuple("TZCYX") == tuple(sw.dataset(path).attrs["axes"])


def test_series_levels_and_volumes(path):
    image = values((32, 32), "u2")
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(image, subifds=1, tile=(16, 16))
        file.write(image[::2, ::2], subfiletype=1, tile=(16, 16))
        file.write(values((5, 7), "f4"))
    assert list(sw.open(path)) == ["data", "data_level_1", "series_1"]
    assert_same(sw.dataset(path)[...], image)
    assert_same(sw.load(path, "data_level_1"), image[::2, ::2])
    assert_reads(path, write(path, values((20, 17, 18), "u2"), volumetric=True, tile=(16, 16, 16)), "native")


def test_a_row_of_each_page_decodes_one_strip_of_each(path):
    array = write(path, values((4, 64, 256), "u2"), compression="zlib", rowsperstrip=8)
    with work() as done:
        assert_same(sw.dataset(path)[:, 20], array[:, 20])
    assert done["decoded"] == array.nbytes // 8


def test_a_tile_that_is_left_out_is_the_fill_value(path):
    tiles = iter([np.ones((16, 16), "i2"), None])
    tifffile.imwrite(path, tiles, shape=(16, 32), dtype="i2", tile=(16, 16), extratags=[(42113, "s", 0, "-9")])
    assert sw.dataset(path)[0, [0, 31]].tolist() == [1, -9]


def test_a_cut_file_is_not_taken_for_a_shorter_one(path):
    write(path, values(SHAPE, "u2"), compression="zlib", metadata=None)
    with tifffile.TiffFile(path) as file:
        last, pointer = file.pages[-1].offset, file.pages.next_page_offset
    overwrite(path, pointer, struct.pack("<I", last))
    with raises(OSError, path, "cycle"):
        sw.open(path)
    os.truncate(path, last)
    with raises(OSError, path, "copied in full"):
        sw.open(path)


@pytest.mark.parametrize("compression", ["zlib", "lzw", "packbits", "png"])
def test_a_damaged_strip_raises(path, compression):
    array = write(path, values(SHAPE, "u1"), compression=compression, rowsperstrip=8)
    with tifffile.TiffFile(path) as file:
        start, count = file.pages[1].dataoffsets[4], file.pages[1].databytecounts[4]
    short = {"lzw": imagecodecs.lzw_encode(b"short"), "packbits": b""}.get(compression, b"")
    overwrite(path, start, short.ljust(count, b"\x80"))
    with raises(OSError, "chunk (1, 4, 0) of /data"):
        sw.dataset(path)[...]
    assert_same(sw.dataset(path)[:, :32], array[:, :32])


def test_an_unknown_compression_is_refused_by_its_number(path):
    write(path, values((4, 4), "u1"))
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["Compression"].overwrite(4242)
    with raises(ValueError, "compression 4242"):
        sw.dataset(path)[...]


def test_the_extra_is_named(path):
    write(path, values((4, 4), "u1"))
    with mock.patch.dict(sys.modules, {"tifffile": None}), raises(ImportError, "pip install 'slabwise[tiff]'"):
        sw.open(path)

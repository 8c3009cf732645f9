"""Pages that differ from the first, or from what the file's description says."""

import os
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import assert_same, raises, values

import slabwise as sw

STACK = values((10, 16, 12), "u2")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def write(path, pages, description=None, options=lambda number: {}):
    with tifffile.TiffWriter(path) as file:
        for number, page in enumerate(pages):
            file.write(page, description=None if number else description, metadata=None, **options(number))


def retag(path, number, **tags):
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in tags.items():
            file.pages[number].tags[name].overwrite(value)


def ome(sizes, *parts):
    data = "".join(
        f"<TiffData {place}>" + (f'<UUID FileName="{name}.tif">{name}</UUID>' if name else "") + "</TiffData>"
        for place, name in parts
    )
    pixels = f'<Pixels DimensionOrder="XYZCT" SizeX="12" SizeY="16" SizeC="1" {sizes}>{data}</Pixels>'
    return f'<?xml version="1.0"?><OME UUID="a"><Image>{pixels}</Image></OME>'


def test_each_page_has_its_own_jpeg_tables(path):
    streams = [bytes(imagecodecs.jpeg8_encode(STACK[0].astype("u1"), level=level)) for level in (90, 30)]
    with tifffile.TiffWriter(path) as file:
        for stream in streams:
            start = stream.index(b"\xff\xdb")
            stop = start + 2 + struct.unpack_from(">H", stream, start + 2)[0]
            tables, rest = b"\xff\xd8" + stream[start:stop] + b"\xff\xd9", stream[:start] + stream[stop:]
            file.write(iter([rest]), shape=(16, 12), dtype="u1", compression="jpeg", jpegtables=tables, metadata=None)
    assert_same(sw.dataset(path)[...], np.stack([imagecodecs.jpeg8_decode(stream) for stream in streams]))


@pytest.mark.parametrize(
    "description", [None, "ImageJ=1\nimages=10\nslices=10\n", ome('SizeZ="10" SizeT="1"', ("", ""))]
)
@pytest.mark.parametrize(
    ("usual", "odd"),
    [({}, {"compression": "zlib"}), ({"compression": "lzw"}, {"compression": "lzw", "predictor": True})],
)
def test_a_page_that_is_stored_in_another_way(path, description, usual, odd):
    write(path, STACK, description, lambda number: odd if number == 4 else usual)
    assert_same(sw.dataset(path)[...], STACK)


def test_a_page_of_another_type(path):
    pages = [-page.astype("i2") if number == 4 else page for number, page in enumerate(STACK)]
    write(path, pages)
    assert_same(sw.load(path, "series_1"), pages[4])
    write(path, pages, "ImageJ=1\nimages=10\nslices=10\n")
    with raises(ValueError, "differ in their type"):
        sw.dataset(path)[...]


@pytest.mark.parametrize("absent", [0, 9])
@pytest.mark.parametrize(("dtype", "mark"), [("i2", "32767"), ("i1", "100.0"), ("f4", "-3.4028234663852886e+38")])
def test_a_page_that_is_left_out_is_nodata(path, absent, dtype, mark):
    write(path, expected := STACK.astype(dtype), None, lambda _: {"extratags": [(42113, "s", 0, mark)]})
    retag(path, absent, StripOffsets=0, StripByteCounts=0)
    expected[absent] = float(mark)
    assert_same(sw.dataset(path)[...], expected)


def test_a_strip_that_is_left_out_of_a_run(path):
    tifffile.imwrite(path, STACK, rowsperstrip=8, metadata=None)
    with tifffile.TiffFile(path) as file:
        first = file.pages[3].dataoffsets[0]
    retag(path, 3, StripOffsets=(first, 0))
    assert not sw.dataset(path)[3, 8:].any()


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    "description", ["ImageJ=1\nimages=4\nframes=4\n", "ImageJ=1\nimages=2\nframes=2\n", '{"shape": [4, 16, 12]}']
)
def test_a_description_that_miscounts_the_pages(path, description, compression):
    write(path, STACK[:3], description, lambda _: {"compression": compression})
    assert_same(sw.dataset(path)[...], STACK[:3])


def test_one_frame_with_the_description_of_its_stack(path):
    write(path, STACK[:1], "ImageJ=1\nimages=4\nframes=4\n")
    assert_same(sw.dataset(path)[...], STACK[0])


@pytest.mark.parametrize("imagej", [True, False])
def test_a_cut_stack_of_one_directory_is_not_a_single_image(path, imagej):
    tifffile.imwrite(path, STACK, imagej=imagej, truncate=True)
    os.truncate(path, path.stat().st_size - 1000)
    with raises(OSError, "copied in full"):
        sw.dataset(path)[...]


def test_several_runs_in_one_file(path):
    with tifffile.TiffWriter(path) as file:
        file.write(STACK, extratags=[(42113, "s", 0, "7", True)])
        file.write(STACK[:5, :9], truncate=True)
        file.write(STACK[:6, :7])
    for name, expected in {"data": STACK, "series_1": STACK[:5, :9], "series_2": STACK[:6, :7]}.items():
        assert_same(sw.load(path, name), expected)
        assert ("_FillValue" in sw.dataset(path, name).attrs) == (name == "data")


def test_a_stopped_acquisition_ends_with_its_last_step(path):
    write(path, STACK[:5], ome('SizeZ="3" SizeT="4"', ('PlaneCount="12"', "")))
    dataset = sw.dataset(path)
    assert (dataset.shape, dataset.attrs["missing_pages"].tolist()) == ((2, 3, 16, 12), [5])
    assert_same(dataset[...].reshape(-1, 16, 12)[:5], STACK[:5])


@pytest.mark.parametrize(
    "description",
    [
        ome('SizeZ="4" SizeT="1"', ('PlaneCount="2"', "a"), ('FirstZ="2" PlaneCount="2"', "b")),
        '<?xml version="1.0"?><OME><BinaryOnly MetadataFile="b.tif" UUID="b"/></OME>',
    ],
)
def test_a_part_of_an_ome_image_does_not_pass_for_the_whole(path, description):
    write(path, STACK[:2], description)
    with raises(ValueError, "b.tif", "'pages'"):
        sw.dataset(path)[...]
    assert_same(sw.load(path, "pages"), STACK[:2])


def test_an_ome_image_that_names_its_own_file_is_whole(path):
    write(path, STACK[:2], ome('SizeZ="2" SizeT="1"', ('PlaneCount="2"', "a")).replace(' UUID="a"', ""))
    assert sw.dataset(path).dims == ("Z", "Y", "X")
    assert_same(sw.dataset(path)[...], STACK[:2])

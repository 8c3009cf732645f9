"""What a TIFF file says of its values and their places survives a copy."""

import numpy as np
import pytest
import tifffile
import xarray
from helpers import assert_same, values

import slabwise as sw
from slabwise._cli.main import main

IMAGE = values((32, 32), "u1")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def gdal(*scales, nodata="-9"):
    items = "".join(
        f'<Item name="SCALE" sample="{band}" role="scale">{scale}</Item>'
        f'<Item name="OFFSET" sample="{band}" role="offset">1</Item>'
        for band, scale in enumerate(scales)
    )
    return [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>"), (42113, "s", 0, nodata)]


def assert_kept(path, expected, name="data"):
    for copy in (path, path.with_suffix(".h5"), path.with_suffix(".zarr")):
        assert copy.exists() or not main(["copy", str(path), "/", str(copy)])
        attrs = sw.dataset(copy, name).attrs
        assert {key: np.squeeze(attrs[key]).tolist() for key in expected} == expected


def test_georeferencing_and_a_palette(path):
    keys, palette = [1, 1, 0, 2, 1026, 34737, 4, 0, 3072, 0, 1, 32633], values((3, 256), "u2")
    tags = [(33550, "d", 3, (30, 30, 0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)), (34735, "H", 12, keys)]
    tifffile.imwrite(path, IMAGE, colormap=palette, extratags=[*tags, (34737, "s", 0, "UTM|")])
    expected = {"ModelPixelScaleTag": [30, 30, 0], "ModelTiepointTag": [0, 0, 0, 5e5, 4e6, 0]}
    expected |= {"GeoKeyDirectoryTag": keys, "ProjectedCSTypeGeoKey": 32633, "GTCitationGeoKey": "UTM"}
    assert_kept(path, expected | {"ColorMap": palette.tolist(), "PhotometricInterpretation": 3})


def test_a_large_palette(path):
    tifffile.imwrite(path, IMAGE.astype("u2"), colormap=(palette := values((3, 2**16), "u2")))
    assert_kept(path, {"ColorMap": palette.tolist()})


def test_gdal_packing_holds_for_every_level(path):
    image = np.full((32, 32), 4, "i2")
    image[0, 0] = -9
    with tifffile.TiffWriter(path) as file:
        file.write(image, metadata=None, extratags=gdal(0.5))
        file.write(image[::2, ::2], metadata=None, subfiletype=1)
    assert type(sw.dataset(path).attrs["_FillValue"]) is np.int16
    copy = path.with_suffix(".zarr")
    assert not main(["copy", str(path), "/", str(copy)])
    for name in ("data", "data_level_1"):
        for physical in (sw.dataset(path, name).unpacked, xarray.open_zarr(copy, chunks=None)[name].values):
            assert_same(np.asarray(physical)[0, :2], np.array([np.nan, 3]))
    assert sw.dataset(path, "data_level_1").dims == ("Y_data_level_1", "X_data_level_1")


def test_what_bands_or_pages_disagree_on_is_not_given_for_all(path):
    tifffile.imwrite(path, np.stack([IMAGE] * 3, -1), extratags=gdal(1, 2, 3))
    assert not {"scale_factor", "_FillValue"} & set(sw.dataset(path).attrs)  # bytes cannot hold -9
    assert sw.dataset(path).attrs["scales"].tolist() == [1, 2, 3]
    with tifffile.TiffWriter(path) as file:
        for scale in (2, 3):
            file.write(IMAGE, metadata=None, extratags=gdal(scale))
    assert "scale_factor" not in sw.dataset(path).attrs
    assert_kept(path, {"scale_factor_by_page": [2, 3]})


def test_imagej_calibration(path):
    stated = {"unit": "MICRONS", "spacing": 3, "finterval": 0.5, "cf": 0, "c0": -32768, "c1": 1}
    tables = values((2, 3, 256), "u1")
    stack = np.full((2, 4, 4), 32767, "u2")
    tifffile.imwrite(path, stack, imagej=True, resolution=(4, 2), metadata=stated | {"LUTs": list(tables)})
    path.write_bytes(path.read_bytes().replace(b"MICRONS", rb"\u00B5m"))  # a newer tifffile would escape the backslash
    expected = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 3, "PhysicalSizeZUnit": "µm"}
    assert_kept(path, expected | {"TimeIncrement": 0.5, "XResolution": 4, "LUTs": tables.tolist()})
    assert sw.dataset(path).unpacked.max() == -1


def test_ome_pixel_sizes(path):
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(IMAGE, subifds=1, metadata={"PhysicalSizeX": 2})
        file.write(IMAGE[::2, ::2], subfiletype=1)
        file.write(IMAGE, metadata={"PhysicalSizeX": 7, "PhysicalSizeXUnit": "nm"})
    for name, (size, unit) in {"data": (2, "µm"), "data_level_1": (4, "µm"), "series_1": (7, "nm")}.items():
        assert_kept(path, {"PhysicalSizeX": size, "PhysicalSizeXUnit": unit}, name)

"""OME-Zarr pyramids."""

import dask.array as da
import mrcfile
import numpy as np
import pytest
import tifffile
import xarray
import zarr
from helpers import assert_same, raises, values, work
from ome_zarr_models.v05.image import Image

import slabwise as sw
from slabwise._cli.main import main
from slabwise._write.zarr import pyramid

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(pyramid, "_LAST_SIDE", 8)
    return tmp_path / "a.ome.zarr"


def validated(path):
    """Its axes, and each level's array, scale and translation."""
    group = zarr.open_group(path, mode="r")
    Image.from_zarr(group)
    (image,) = group.attrs["ome"]["multiscales"]
    levels = [
        (group[each["path"]][...], *(move[move["type"]] for move in each["coordinateTransformations"]))
        for each in image["datasets"]
    ]
    return [(axis["name"], axis.get("unit")) for axis in image["axes"]], *zip(*levels, strict=True)


def halved(array, axes):
    means = array.astype("f8")
    for axis in axes:
        means = np.stack([part.mean(axis) for part in np.split(means, range(2, array.shape[axis], 2), axis)], axis)
    return (means if array.dtype.kind == "f" else np.floor(means + 0.5)).astype(array.dtype)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "f4"])
@pytest.mark.parametrize("options", [{}, {"chunks": (1, 5, 4)}, {"chunks": (2, 4, 4), "shards": (4, 8, 12)}])
@pytest.mark.parametrize("wrap", [np.asarray, lambda array: da.from_array(array, (3, 19, 7))], ids=["numpy", "dask"])
def test_each_level_is_the_mean_of_the_one_before(path, dtype, options, wrap):
    volume = np.frombuffer(np.random.default_rng(0).bytes(9 * 19 * 21 * 4), "u4").reshape(9, 19, 21).astype(dtype)
    with sw.config(memory=4000):
        sw.save(path, "/", wrap(volume), pyramid=True, **options)
    axes, levels, scales, translations = validated(path)
    assert axes == [("z", None), ("y", None), ("x", None)] and len(levels) == 3
    for level in levels:
        assert_same(level, volume)
        volume = halved(volume, (0, 1, 2))
    assert (scales[2], translations[2]) == ([4] * 3, [1.5] * 3)


def test_a_tiff_is_read_once_and_gives_its_axes_and_pixel_sizes(path, empty_cache):
    stack, source = values((2, 6, 3, 32, 40), "u2"), path.with_name("a.tif")
    described = {"axes": "TZCYX", "spacing": 0.5, "unit": "um", "finterval": 3}
    tifffile.imwrite(source, stack, imagej=True, resolution=(4, 4), metadata=described, compression="zlib")
    with sw.config(memory=40_000, cache=0), work() as done:
        assert main(["copy", str(source), "/", str(path), "--pyramid"]) == 0
    assert done["decoded"] == stack.nbytes
    axes, levels, scales, _ = validated(path)
    assert axes == [("t", "second"), ("c", None), *((name, "micrometer") for name in "zyx")]
    assert scales[:3] == ([3, 1, 0.5, 0.25, 0.25], [3, 1, 0.5, 0.5, 0.5], [3, 1, 1, 1, 1])
    assert_same(levels[0], stack.swapaxes(1, 2).copy())
    assert_same(levels[2], halved(halved(levels[0], (3, 4)), (2, 3, 4)))


def test_a_slice_of_an_mrc_file_keeps_its_place(path):
    with mrcfile.new(source := path.with_name("a.mrc"), values((6, 20, 20), "f4")) as file:
        file.voxel_size, file.header.origin = (1.1, 1.1, 4), (10, 20, 30)
    sw.save(path, "/", sw.dataset(source).lazy[2:, ::2, ::2], pyramid=True)
    axes, _, scales, translations = validated(path)
    assert axes == [(name, "angstrom") for name in "zyx"]
    np.testing.assert_allclose([scales[0], translations[0]], [[4, 2.2, 2.2], [38, 20, 10]], 1e-6)


def test_colours_and_coordinates(path):
    sw.save(path, "picture", picture := values((12, 10, 3), "u1"), pyramid=True)
    axes, levels, *_ = validated(path / "picture")
    assert [name for name, _ in axes] == ["c", "y", "x"]
    assert_same(levels[0], picture.transpose(2, 0, 1).copy())
    field = xarray.DataArray(values((4, 5), "f4"), {"x": ("x", [1, 3, 5, 7], {"units": "nm"})}, ("x", "y"))
    sw.save(path, "field", field, pyramid=True)
    axes, levels, scales, translations = validated(path / "field")
    assert (axes, levels[0].shape, scales[0], translations[0]) == (
        [("y", None), ("x", "nanometer")],
        (5, 4),
        [1, 2],
        [0, 1],
    )
    with raises(ValueError, "coordinate 'x'", "skip_unsupported"):
        sw.save(path, "uneven", field.assign_coords(x=[1, 2, 4, 8]), pyramid=True)


@pytest.mark.parametrize(
    ("dtype", "options"), [("u2", {"pyramid": "nearest"}), ("u8", {}), ("?", {}), ("f4", {"attrs": {"_FillValue": -9}})]
)
def test_codes_and_missing_values_are_not_averaged(path, dtype, options):
    sw.save(path, "/", labels := (values((11, 9)) % 5).astype(dtype), **{"pyramid": True} | options)
    _, levels, _, translations = validated(path)
    assert_same(levels[1], labels[::2, ::2].copy())
    assert translations[1] == [0, 0]


def test_what_makes_no_pyramid(path):
    image = np.ones((20, 20))
    for kind, fragment, value, options in [
        (ValueError, "two or three", np.ones(9), {}),
        (ValueError, "two or three", np.ones((2,) * 6), {}),
        (ValueError, "dims=", np.ones((2,) * 4), {"dims": ("c", "s", "y", "x")}),
        (ValueError, "empty", np.ones((0, 4)), {}),
        (TypeError, "one array", {"a": image}, {}),
        (TypeError, "numbers", [["a"]], {}),
        (ValueError, "'nearest'", image, {"pyramid": "cubic"}),
        (ValueError, "chunks", image, {"chunks": (4,)}),
    ]:
        with raises(kind, fragment):
            sw.save(path, "/", value, **{"pyramid": True} | options)
    with raises(ValueError, ".zarr"):
        sw.save(path.with_name("a.h5"), "x", image, pyramid=True)
    assert not list(path.parent.iterdir())
    sw.save(path, "/", image, pyramid=True)
    with raises(ValueError, "exists"):
        sw.save(path, "/", image, pyramid=True)
    sw.save(path, "/", image[:9, :9], pyramid=True, overwrite="all", background=True).result()
    assert list(sw.open(path)) == ["0", "1"]
    sw.save(path, "notes", [1])
    sw.save(path, "/", image[:5, :5], pyramid=True, overwrite=True)
    assert list(sw.open(path)) == ["0", "notes"]


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_the_mean_of_the_largest_floats_does_not_overflow(path, dtype):
    image = np.full((16, 16), np.finfo(dtype).min, dtype)
    image[1] *= -1
    sw.save(path, "/", image, pyramid="mean")
    assert_same(sw.load(path, "1"), np.vstack([np.zeros((1, 8), dtype), image[9:, 8:]]))

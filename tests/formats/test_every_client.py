"""Every format through every client, none of which knows a format."""

import io
import re
from pathlib import Path

import mrcfile
import netCDF4
import numpy as np
import pytest
import safetensors.numpy
import tifffile
import zarr
from helpers import assert_same, values
from http_server import serving

import slabwise as sw
from slabwise._cli.main import main

ARRAY = values((6, 20, 24), "f4")


def write_netcdf3(path, array):
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC") as file:
        for name, size in zip("zyx", (None, *array.shape[1:]), strict=True):
            file.createDimension(name, size)
        file.createVariable("z", "i2", "z")[:] = range(len(array))
        file.createVariable("data", array.dtype, tuple("zyx"))[:] = array


WRITERS = {
    "zarr": lambda path, array: zarr.create_array(path, name="data", data=array, chunks=(1, 10, 8), shards=(2, 20, 16)),
    "nc": write_netcdf3,
    "tif": lambda path, array: tifffile.imwrite(path, array, compression="zlib", rowsperstrip=7, byteorder=">"),
    "mrc": mrcfile.write,
    "safetensors": lambda path, array: safetensors.numpy.save_file({"data": array}, path),
}


@pytest.fixture(scope="module", params=WRITERS)
def path(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    for number in (1, 2):
        WRITERS[request.param](folder / f"part_{number}.{request.param}", ARRAY * number)
    return folder / f"part_1.{request.param}"


def test_views_reductions_explain_and_dask(path):
    view, expected = sw.dataset(path, "data").lazy[1:, ::-3].transpose(2, 0, 1), ARRAY[1:, ::-3].transpose(2, 0, 1)
    assert_same(view.read(), expected)
    assert_same(view.max(axis=1), expected.max(axis=1))
    assert_same(view.histogram(8)[0], np.histogram(expected, 8)[0])
    assert all((block == expected[where]).all() for where, block in view.blocks(max_bytes=900))
    assert view.explain().bytes_returned == expected.nbytes and view.explain().bytes_read > 0
    assert_same(view.to_dask((5, 2, 7)).compute(scheduler="sync"), expected)


def test_devices(path, device):
    assert_same(np.asarray(sw.asarray(sw.dataset(path, "data").lazy[::2], device=device).to("host")), ARRAY[::2])


def test_a_url_and_a_file_object(path):
    with serving(path.parent) as server:
        assert_same(sw.dataset(server.url(path.name), "data")[1:4, ::3], ARRAY[1:4, ::3])
    if path.is_file():
        assert_same(sw.dataset(io.BytesIO(path.read_bytes()), "data")[2], ARRAY[2])


def test_concat_stack_and_the_loader(path):
    parts = sw.files(path.parent, member="data")
    assert_same(sw.concat(parts)[4:8, 3], np.concatenate([ARRAY, 2 * ARRAY])[4:8, 3])
    assert_same(sw.stack(parts, axis=1)[...], np.stack([ARRAY, 2 * ARRAY], axis=1))
    for source, expected in [(parts, np.stack([ARRAY, 2 * ARRAY])), (sw.dataset(path, "data"), ARRAY)]:
        with sw.Loader({"x": source}, batch_size=2, shuffle=True, seed=1) as loader:
            batches = [(batch.indices, np.asarray(batch["x"])) for batch in loader]
        assert len(batches) == len(expected) // 2
        for indices, batch in batches:
            assert_same(batch, expected[indices])


def test_a_folder_of_tiffs_is_a_volume(tmp_path):
    for number, image in enumerate(ARRAY):
        tifffile.imwrite(tmp_path / f"slice_{number * 3}.TIF", image, compression="lzw" if number % 2 else None)
    assert_same(sw.stack(sw.files(tmp_path, order="natural"))[:, 5], ARRAY[:, 5])


@pytest.mark.parametrize("output", ["out.h5", "out.zarr"])
def test_the_commands(path, tmp_path, capsys, output):
    assert not main(["ls", str(path)])
    assert "data" in capsys.readouterr().out
    assert not main(["copy", str(path), "/", str(tmp_path / output), "--chunks", "6,4,4"])
    source, copy = sw.dataset(path, "data"), sw.dataset(tmp_path / output, "data")
    assert_same(copy[...], ARRAY)
    assert (copy.chunks, copy.dims) == ((6, 4, 4), source.dims)
    assert copy.attrs.keys() >= source.attrs.keys()


def test_the_planner_and_the_loader_import_no_format():
    package = Path(sw.__file__).parent
    files = [
        file for folder in ("_arrays", "_loader", "_selection", "_viewer") for file in (package / folder).glob("*.py")
    ]
    imports = re.compile(r"^\s*(from|import) .*\b(zarr|netcdf3|tiff|mrc|safetensors)\b", re.MULTILINE)
    assert len(files) > 30 and not [file.name for file in files if imports.search(file.read_text())]

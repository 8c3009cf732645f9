"""Stores whose writers left something unsaid, in a folder, a zip file and behind a URL."""

import json
import shutil

import numcodecs
import pytest
import zarr
from helpers import assert_same, raises, values
from http_server import serving
from zarr.codecs import TransposeCodec
from zarr.codecs.numcodecs import AsType, Delta

import slabwise as sw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ARRAY = values((4, 6, 5), "i4")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.zarr"


@pytest.fixture(params=["folder", "zip", "http", "webdav"])
def reach(request, path):
    with serving(path.parent) as server:
        server.habits.add(request.param)
        ways = {"folder": lambda: path, "zip": lambda: shutil.make_archive(path, "zip", path)}
        yield ways.get(request.param, lambda: server.url(path.name))


def rewrite(file, **changes):
    document = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({name: value for name, value in document.items() if value != "absent"}))


def undeclared(path, separator):
    keys = {"name": "v2", "separator": separator}
    array = zarr.create_array(
        path, shape=ARRAY.shape, dtype="i4", chunks=(2, 3, 5), zarr_format=2, chunk_key_encoding=keys
    )
    rewrite(path / ".zarray", dimension_separator="absent")
    return array


@pytest.mark.parametrize("separator", "./")
def test_the_separator_is_found_from_the_chunks(path, reach, separator):
    undeclared(path, separator)[2:] = ARRAY[2:]
    dataset = sw.dataset(reach())
    assert not dataset[:2].any()
    assert_same(dataset[2:], ARRAY[2:])


def test_the_first_chunk_may_come_after_the_array_is_opened(path):
    stored, dataset = undeclared(path, "/"), sw.dataset(path)
    assert not dataset[...].any()
    stored[...] = ARRAY
    assert_same(dataset[...], ARRAY)


@pytest.mark.parametrize("size", [0, "0", "4"])
def test_netcdfs_shuffle(path, size):
    zarr.create_array(path, data=ARRAY, zarr_format=2, filters=numcodecs.Shuffle(4))
    rewrite(path / ".zarray", filters=[{"id": "shuffle", "elementsize": size}])
    assert_same(sw.dataset(path)[...], ARRAY)


def test_filters_with_a_transposition(path):
    narrow, reversal = AsType(encode_dtype="i2", decode_dtype="i4"), TransposeCodec(order=(2, 1, 0))
    for filters in ([TransposeCodec(order=(1, 2, 0)), Delta(dtype="i4")], [narrow, reversal], [reversal, narrow]):
        zarr.create_array(path, data=ARRAY, filters=filters, overwrite=True)
        assert_same(sw.dataset(path)[1:, ::2], ARRAY[1:, ::2])
    # Under the same metadata, zarr-python 3.1 stores these in C order and 3.5 in Fortran order.
    zarr.create_array(path, data=ARRAY, filters=[reversal, Delta(dtype="i4")], overwrite=True)
    with raises(ValueError, "'delta' after a reversal"):
        sw.dataset(path)[...]


@pytest.mark.parametrize(("version", "mark"), [(2, ".zgroup"), (3, "zarr.json")])
def test_rows_of_a_plate_without_documents(path, reach, version, mark):
    plate = zarr.open_group(path, zarr_format=version, attributes={"plate": {"wells": [{"path": "B/2"}]}})
    plate.create_group("B/2", attributes={"well": {"images": [{"path": "0"}]}}).create_array("0", data=ARRAY)
    (path / "B" / mark).unlink()
    (path / "notes/empty").mkdir(parents=True)
    assert [name for name, _ in sw.open(reach()).walk()] == ["B", "B/2", "B/2/0"]
    assert list(sw.open(reach())["B"]) == ["2"]


@pytest.mark.parametrize("reach", ["folder", "zip", "webdav"], indirect=True)
def test_any_folder_that_leads_to_an_array_is_a_group(path, reach):
    zarr.open_group(path)
    zarr.create_array(path / "a/b/x", data=ARRAY)
    assert_same(sw.load(reach())["a"]["b"]["x"], ARRAY)


@pytest.mark.parametrize("version", [2, 3])
def test_an_old_summary_is_not_believed(path, reach, request, version):
    root = zarr.open_group(path, zarr_format=version)
    grown, _ = (root.create_array(name, data=ARRAY) for name in ("grown", "gone"))
    zarr.consolidate_metadata(path)
    grown.append(ARRAY)
    shutil.rmtree(path / "gone")
    zarr.create_array(path / "added", data=ARRAY, zarr_format=version)
    with sw.open(reach()) as file:
        assert list(file) == ["added"] * (request.node.callspec.params["reach"] != "http") + ["grown"]
        assert_same(file["grown"][4:], ARRAY)

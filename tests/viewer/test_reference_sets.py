import pytest
import zarr
from reference_sets import ARRAY, rows, write_either

FIRST_ROW = [str(value) for value in ARRAY[0]]


@pytest.mark.parametrize("kind", ["json", "parquet"])
def test_a_set_is_shown_by_itself_and_in_a_folder(tmp_path, serve, kind):
    path = write_either(kind, tmp_path, rows(tmp_path))
    assert serve(path)("api/cells", path="x", y=0, x=1).json()["rows"][0] == FIRST_ROW
    assert serve(tmp_path)("api/cells", path=f"{path.name}/x", y=0, x=1).json()["rows"][0] == FIRST_ROW


def test_a_store_object_is_shown(serve):
    zarr.create_array(store := zarr.storage.MemoryStore(), name="x", data=ARRAY)
    assert serve(store, "x")("api/cells", path="x", y=0, x=1).json()["rows"][0] == FIRST_ROW

"""The text that users get for a source, and what becomes of its credentials."""

import pickle

import numpy as np
import pytest
import xarray as xr
from helpers import assert_same, values, write

import slabwise as sw
from slabwise._stores.remote.url import Url

OPTIONS = {"default_headers": {"x-key": "hush"}}


@pytest.fixture
def guarded(server):
    server.fail(403, when=lambda request: request.headers.get("x-key") != "hush" or "sig=hush" not in request.target)
    return lambda name: server.url(f"{name}?sig=hush")


def test_a_url_shows_no_secret_and_is_not_text():
    url = Url("https://me:hush@127.0.0.1/a.h5?sig=hush", OPTIONS)
    assert (f"{url}", repr(url)) == ("https://127.0.0.1/a.h5", "'https://127.0.0.1/a.h5'")
    assert pickle.loads(pickle.dumps(url)) == url != Url(str(url))
    assert url != str(url)


def test_the_text_of_a_source_opens_it_again_with_its_credentials(server, guarded, tmp_path):
    array = write(tmp_path / "a.h5", values((4, 3)))
    listed = sw.files([guarded("a.h5")] * 2, storage_options=OPTIONS)
    for text in (listed[0], sw.files(listed[1:])[0], sw.dataset(listed[0]).source):
        assert text == server.url("a.h5")
        for each in (text, pickle.loads(pickle.dumps(text))):
            assert_same(sw.dataset(each)[...], array)
    with pytest.raises(PermissionError):
        sw.dataset(listed[0], storage_options={})
    assert_same(sw.dataset(sw.concat(listed).source)[...], np.concatenate([array, array]))


def test_a_join_of_joins_reads_their_coordinates_with_their_credentials(guarded, tmp_path):
    for day in range(2):
        coordinates = {"time": [day], "lat": [1.0, 2]}
        xr.DataArray(np.full((1, 2), day), coordinates, ("time", "lat"), "t").to_netcdf(tmp_path / f"{day}.nc")
    listed = sw.files([guarded(f"{day}.nc") for day in range(2)], storage_options=OPTIONS)
    rows = [sw.concat(sw.files(listed, member="t")).lazy[:, at] for at in range(2)]
    sw.save(tmp_path / "rows.nc", "t", sw.stack(rows))
    assert sw.load(tmp_path / "rows.nc", "lat").tolist() == [1, 2]


def test_a_raw_file_behind_a_url_is_remote_in_a_join(guarded, tmp_path):
    (array := values(8, "u2")).tofile(tmp_path / "a.bin")
    joined = sw.concat([sw.raw(guarded("a.bin"), "u2", storage_options=OPTIONS)] * 2)
    assert joined._handle.source.is_remote
    assert_same(pickle.loads(pickle.dumps(joined))[...], np.tile(array, 2))

import io
import os
import pickle

import pytest
import xarray as xr
from helpers import assert_same, raises
from http_server import serving
from reference_sets import ARRAY, rows, write, write_days, write_either, write_parquet

import slabwise as sw
from slabwise._formats.references import opening

HEADERS = {"client_options": {"default_headers": {"x-key": "the-header"}}}
KEYS = {"access_key_id": "the-access-key", "secret_access_key": "the-secret"}


@pytest.fixture
def other(tmp_path):
    with serving(tmp_path) as running:
        yield running


def at(server):
    return lambda path: server.url(path.name)


def secrets_in(requests):
    words = ("the-header", "the-query", "Basic ", "the-access-key")
    return {word for word in words for request in requests if word in repr(request)}


@pytest.mark.parametrize("name", ["refs.parq", "refs.parq/", "refs.parq/.zmetadata", "plain"])
def test_parquet_fetches_only_the_partitions_that_a_read_needs(tmp_path, server, name):
    write_parquet(tmp_path / name.partition("/")[0], rows(tmp_path, at(server)))
    x = sw.dataset(server.url(name), "x")
    assert len(server.log) == 1 or name == "plain"
    with server.watching() as seen:
        assert_same(x[3], ARRAY[3])
    assert [request.target.rpartition("/")[2] for request in seen] == ["refs.1.parq", "1.bin"]
    assert_same(x[...], ARRAY)


def test_a_remote_archive_opens_in_one_request(tmp_path, server):
    paths, expected = write_days(tmp_path)
    days = sw.concat([sw.dataset(server.url(path.name), "t2m") for path in paths])
    sw.save(tmp_path / "refs.json", "t2m", days, virtual=True, attrs={"history": "long " * 100_000})
    with server.watching() as seen:
        dataset = xr.open_dataset(server.url("refs.json"), engine="slabwise")
    assert len(seen) == 1
    xr.testing.assert_equal(dataset["t2m"], expected["t2m"])


@pytest.mark.parametrize("name", ["refs.json", "refs"])
def test_a_set_may_be_longer_than_the_first_request(tmp_path, server, monkeypatch, name):
    monkeypatch.setattr(opening, "_FIRST_REQUEST_BYTES", 100_000)
    write(tmp_path / name, {"padding": " " * 5_000_000} | rows(tmp_path, lambda path: path.name))
    assert_same(sw.dataset(server.url(name), "x")[...], ARRAY)


@pytest.mark.parametrize("spelled", ["{}", "file://{}", " FILE://localhost{}", "local://{}", "file:{}", "~/../..{}"])
def test_a_set_behind_a_url_never_leads_to_a_local_file(tmp_path, server, kind, spelled):
    path = write_either(kind, tmp_path, rows(tmp_path, lambda path: spelled.format(path.as_posix())))
    with raises(PermissionError, path.name, "local file", "0.bin"):
        sw.dataset(server.url(path.name), "x")[0]


def test_nor_does_a_template_a_document_a_relative_path_or_a_file_object(tmp_path, server, monkeypatch):
    path = write(tmp_path / "refs.json", rows(tmp_path, lambda path: "{{u}}/0.bin"), templates={"u": str(tmp_path)})
    for source in (server.url("refs.json"), io.BytesIO(path.read_bytes())):
        with raises(PermissionError, "local file"):
            sw.dataset(source, "x")[0]
    (tmp_path / "secret").write_text('{"password": 1}')
    write(path, rows(tmp_path) | {".zattrs": [str(tmp_path / "secret")]})
    with raises(PermissionError, "local file"):
        sw.open(server.url("refs.json"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sets").mkdir()
    write(tmp_path / "sets/refs.json", rows(tmp_path, lambda path: path.name))
    with raises(FileNotFoundError, server.url("sets/0.bin")):
        sw.dataset(server.url("sets/refs.json"), "x")[0]


def test_the_credentials_of_a_set_go_only_to_its_own_host(tmp_path, server, other, kind):
    path = write_either(kind, tmp_path, rows(tmp_path, lambda path: at(other if "1" in path.name else server)(path)))
    url = server.url(f"{path.name}?token=the-query").replace("://", "://user:the-password@")
    x = sw.dataset(url, "x", storage_options=HEADERS)
    assert_same(x[...], ARRAY)
    assert_same(pickle.loads(pickle.dumps(x))[...], ARRAY)
    assert all(secrets_in([request]) == {"the-header", "the-query", "Basic "} for request in server.log)
    assert other.log and not secrets_in(other.log)
    other.fail(403)
    with raises(PermissionError, other.url("1.bin"), f"storage_options={{{other.address!r}") as caught:
        sw.dataset(url, "x", storage_options=HEADERS)[3]
    assert "the-" not in str(caught.value)


def test_a_folder_of_sets_keeps_its_credentials(tmp_path, server):
    write(tmp_path / "a.json", rows(tmp_path, at(server)))
    assert_same(sw.concat(sw.files(tmp_path, "*.json", member="x", storage_options=HEADERS))[...], ARRAY)
    assert all(secrets_in([request]) == {"the-header"} for request in server.log)


def test_the_credentials_of_a_local_set_are_for_its_only_host(tmp_path, server, other, kind):
    x = sw.dataset(write_either(kind, tmp_path, rows(tmp_path, at(server))), "x", storage_options=HEADERS)
    assert_same(pickle.loads(pickle.dumps(x))[...], ARRAY)
    assert all(secrets_in([request]) == {"the-header"} for request in server.log)
    path = write_either(kind, tmp_path, rows(tmp_path, lambda path: at(other if "0" in path.name else server)(path)))
    with raises(ValueError, server.address, other.address, "whom the credentials are for"):
        sw.dataset(path, "x", storage_options=HEADERS)[0]
    assert not other.log


@pytest.mark.parametrize("is_remote", [False, True])
def test_credentials_may_name_their_host(tmp_path, server, other, kind, is_remote):
    path = write_either(kind, tmp_path, rows(tmp_path, lambda path: at(other if "1" in path.name else server)(path)))
    options = {other.address.replace("://", "://user:password@") + "?token=the-query": HEADERS}
    source = server.url(path.name) if is_remote else path
    assert_same(sw.dataset(source, "x", storage_options=options)[...], ARRAY)
    assert secrets_in(other.log) == {"the-header", "the-query", "Basic "} and not secrets_in(server.log)
    with xr.open_dataset(source, engine="slabwise", storage_options=options) as dataset:
        assert_same(pickle.loads(pickle.dumps(dataset))["x"].values, ARRAY)
    assert all(secrets_in([request]) for request in other.log)


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_pattern_of_sets_keeps_the_credentials_for_other_hosts(tmp_path, server, other, is_remote):
    server.habits.add("webdav")
    write(tmp_path / "a.json", rows(tmp_path, at(other)))
    options = {"concat_dim": "phony_dim_0", "storage_options": {other.address: HEADERS}}
    pattern = server.url("*.json") if is_remote else f"{tmp_path}/*.json"
    with xr.open_dataset(pattern, engine="slabwise", **options) as dataset:
        assert_same(dataset["x"].values, ARRAY)
    assert other.log and all(secrets_in([request]) == {"the-header"} for request in other.log)
    assert not secrets_in(server.log)


def test_another_local_file_does_not_keep_the_options(tmp_path):
    sw.save(tmp_path / "a.h5", "x", ARRAY)
    assert b"the-header" not in pickle.dumps(sw.dataset(tmp_path / "a.h5", storage_options=HEADERS))


@pytest.mark.parametrize("own", ["s3://own/0.bin", "own/0.bin"])
def test_keys_go_only_to_their_bucket(tmp_path, server, own):
    server.validator = "etag and date"
    for bucket in ("own", "foreign"):
        (tmp_path / bucket).mkdir()
        refs = rows(tmp_path / bucket, lambda path: own if "0" in path.name else "s3://foreign/1.bin")
    write(tmp_path / "own/refs.json", refs)
    x = sw.dataset("s3://own/refs.json", "x", storage_options={"endpoint": server.address, **KEYS})
    assert_same(x[...], ARRAY)
    assert {request.target.split("/")[1] for request in server.log} == {"own", "foreign"}
    assert all(bool(secrets_in([request])) == request.target.startswith("/own/") for request in server.log)


def test_no_credentials_are_written_into_a_set(tmp_path, server):
    paths, expected = write_days(tmp_path, 2)
    urls = [server.url(f"{path.name}?token=the-query").replace("://", "://user:the-password@") for path in paths]
    days = sw.concat([sw.dataset(url, "t2m", storage_options=HEADERS) for url in urls])
    sw.save(path := tmp_path / "refs.json", "t2m", days, virtual=True)
    assert "the-" not in path.read_text() and "user" not in path.read_text()
    assert_same(sw.dataset(path, "t2m")[...], expected["t2m"].values)
    with raises(ValueError, "differ only in their queries"):
        twins = [sw.dataset(server.url(f"day_0.nc?id={number}"), "t2m") for number in range(2)]
        sw.save(tmp_path / "twins.json", "t2m", sw.concat(twins, check=False), virtual=True)


@pytest.mark.parametrize("validator", ["etag", "unenforced etag", "weak etag", "date", "nginx"])
def test_a_remote_source_that_has_changed_since_the_set_was_written_is_named(tmp_path, server, validator):
    server.validator = validator
    paths, expected = write_days(tmp_path, 2)
    for path in paths:
        os.utime(path, (10**9, 10**9))
    days = sw.concat([sw.dataset(server.url(path.name), "t2m") for path in paths])
    sw.save(tmp_path / "refs.json", "t2m", days, virtual=True)
    assert_same(sw.dataset(tmp_path / "refs.json", "t2m")[...], expected["t2m"].values)
    os.utime(paths[1], (10**9 + 5, 10**9 + 5))
    t2m = sw.dataset(tmp_path / "refs.json", "t2m")
    with raises(OSError, server.url("day_1.nc"), "changed since the set was written"):
        t2m[...]
    assert_same(t2m[:2], expected["t2m"].values[:2])

"""What S3 itself does and the tests' S3 server does not: passing errors, slow uploads and markers of folders."""

import threading
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
from http_server import Handler

import slabwise as sw
from slabwise._stores.remote import requests
from slabwise._stores.remote.answers import Fault
from slabwise._stores.remote.url import Url

KEYS = ["t/", "t/cats/", "t/cats/0.npy", "t/dogs/", "t/empty.npy"]
ENTRY = "<Contents><Key>{}</Key><Size>{}</Size><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"


class Bucket(Handler):
    """The server's `fault` is asked at the last request of an upload, and gives a status and a code."""

    def do_GET(self):
        query, entries = dict(parse_qsl(urlsplit(self.path).query)), set()
        if "list-type" not in query:
            return self.answer(404, {}, b"")
        prefix = query.get("prefix", "")
        for key in (key for key in KEYS if key.startswith(prefix)):
            if "delimiter" in query and (end := key.find("/", len(prefix))) >= 0:
                entries.add(f"<CommonPrefixes><Prefix>{key[: end + 1]}</Prefix></CommonPrefixes>")
            else:
                entries.add(ENTRY.format(key, key.count("0")))
        return self.answer(200, {}, f"<ListBucketResult>{''.join(sorted(entries))}</ListBucketResult>".encode())

    def do_PUT(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = 200, "<Result><UploadId>1</UploadId><ETag>1</ETag></Result>"
        if "uploads" not in self.path and "partNumber" not in self.path:
            self.server.log.append(self.path)
            if fault := self.server.fault(None):
                status, body = fault[0], f"<Error><Code>{fault[1]}</Code></Error>"
        self.answer(status, {"ETag": "1"}, body.encode())

    do_POST = do_PUT

    def do_DELETE(self):
        self.answer(204, {}, b"")


@pytest.fixture
def options(server):
    server.RequestHandlerClass = Bucket
    return {"endpoint": server.address, "access_key_id": "key", "secret_access_key": "secret", "region": "us-east-1"}


def upload(data, options):
    requests.with_retries(Url("s3://data/x", options), lambda store, key: store.put(key, data), None, "write")


@pytest.mark.parametrize("fault", [(400, "RequestTimeout"), (200, "InternalError"), (200, "SlowDown")])
def test_a_passing_error_is_known_by_its_code(server, options, path, fault):
    path.write_bytes(bytes(6 * 2**20))
    server.fail(fault, times=1)
    upload(path, options)
    assert len(server.log) == 2


def test_another_error_with_that_status_is_final(server, options):
    server.fail((400, "InvalidArgument"))
    with pytest.raises(sw.Error, match="InvalidArgument"):
        upload(b"x", options)
    assert len(server.log) == 1


def test_the_time_that_a_large_upload_takes_is_no_silence(server, options):
    server.fault = lambda _: threading.Event().wait(0.3)
    upload(bytes(2**20), options | {"read_timeout": "50ms", "retry_config": {"max_retries": 0}})
    assert len(server.log) == 1


def test_the_time_for_retries_counts_from_the_first_failure(options, monkeypatch):
    def slow_to_fail(*_):
        tries.append(None)
        raise Fault("it failed", is_transient=True)

    tries = []
    monkeypatch.setattr(requests, "time", SimpleNamespace(monotonic=lambda: 600 * len(tries)))
    with pytest.raises(sw.Error, match="in 2 tries"):
        requests.with_retries(Url("s3://data/x", options), slow_to_fail, None, "read")


def test_markers_of_folders_are_not_files(options):
    assert list(sw.files("s3://data/t", "**/*", storage_options=options)) == [
        "s3://data/t/cats/0.npy",
        "s3://data/t/empty.npy",
    ]

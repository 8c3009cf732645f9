"""Servers that misbehave, and addresses that hold secrets."""

import os
import socket
import sys
import traceback
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, raises, run_python, values, write

import slabwise as sw
from slabwise._base import threads
from slabwise._cli.main import main

QUICK = {"retry_config": {"max_retries": 2, "backoff": {"init_backoff": timedelta(milliseconds=1)}}}
PASSING = {
    429: "429 Too Many Requests",
    500: "500 Internal Server Error",
    503: "503 Service Unavailable",
    "drop": "connection was dropped",
    "cut body": "connection was dropped",
    "short body": "bytes instead of",
    "silence": "timed out",
    "stalled body": "timed out",
}
LASTING = {
    404: (FileNotFoundError, "404 Not Found"),
    403: (PermissionError, "403 Forbidden (Nope)"),
    401: (PermissionError, "401 Unauthorized"),
    400: (OSError, "400 Bad Request"),
    "no ranges": (OSError, "ignores Range"),
    "other range": (OSError, "another range"),
}


def options_for(fault):
    return {**QUICK, "read_timeout": "700ms"} if fault in ("silence", "stalled body") else QUICK


@pytest.fixture
def array(path):
    return write(path, values((40, 100, 100)), chunks=(2, 100, 100))


@pytest.mark.parametrize("fault", PASSING)
def test_a_fault_that_passes_is_tried_again(server, url, array, fault):
    server.fail(fault, times=1)
    dataset = sw.dataset(url, storage_options=options_for(fault))
    server.fail(fault, times=1)
    assert_same(dataset[5:], array[5:])
    assert server.fault(server.log[-1]) is None


@pytest.mark.parametrize("fault", PASSING)
def test_a_fault_that_stays_ends_after_a_bounded_number_of_tries(server, url, array, fault):
    dataset = sw.dataset(url, storage_options=options_for(fault))
    server.fail(fault)
    with server.watching() as requests, raises(OSError, url, "in 3 tries", PASSING[fault]):
        dataset[20]
    assert len(requests) == 3
    server.fail(None)
    assert_same(dataset[20], array[20])


@pytest.mark.parametrize("fault", LASTING)
def test_a_fault_that_cannot_pass_raises_at_once(server, url, array, fault):
    dataset, (builtin, cause) = sw.dataset(url), LASTING[fault]
    server.fail(fault)
    for job in (lambda: sw.open(url), lambda: dataset[20]):
        with server.watching() as requests, raises(builtin, url, cause):
            job()
        assert len(requests) == 1


def test_the_waits_grow_and_are_bounded_by_default(server, url, array, monkeypatch):
    waits, wait = [], threads.Event.wait

    def noting(event, timeout=None):
        is_backoff = sys._getframe(1).f_code.co_name == "with_retries"
        return waits.append(timeout) if is_backoff else wait(event, timeout)

    monkeypatch.setattr(threads.Event, "wait", noting)
    server.fail(503)
    with raises(OSError, "in 6 tries"):
        sw.open(url)
    assert [0.05 * 2**turn <= seconds <= 0.1 * 2**turn for turn, seconds in enumerate(waits)] == [True] * 5


@pytest.mark.parametrize("kind", ["metadata", "h5py reader", "archive", "stream"])
def test_a_fault_inside_another_library_keeps_its_cause(tmp_path, server, kind):
    noise = np.random.default_rng(0).integers(0, 2**30, (400, 500), "i4")
    np.savez_compressed(tmp_path / "x.npz", data=noise)
    write(tmp_path / "x.h5", noise, chunks=(20, 500), scaleoffset=0)
    if kind == "metadata":
        sw.save(tmp_path / "x.h5", "late", [1])
    url = server.url("x.npz" if kind in ("archive", "stream") else "x.h5")
    server.fail(403, when=lambda request: request.start and (kind != "stream" or request.stop < 500_000))
    with raises(PermissionError, url, "403"):
        sw.dataset(url, "late" if kind == "metadata" else "data")[-1]


def test_no_server_no_file_and_an_empty_file(tmp_path, server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/x.h5"
        with raises(OSError, url, "no connection"):
            sw.open(url, storage_options=QUICK)
    with raises(FileNotFoundError, server.url("gone.h5"), "404"):
        sw.open(server.url("gone.h5"))
    (tmp_path / "empty.h5").touch()
    with raises(OSError, "empty.h5 is empty"):
        sw.open(server.url("empty.h5"))


def test_a_file_cut_short_on_the_server(path, url, array):
    os.truncate(path, 500_000)
    with raises(OSError, url, "cut short"):
        sw.open(url)


@pytest.mark.parametrize("rows", [400, 100], ids=["same size", "shorter"])
@pytest.mark.parametrize("validator", ["etag", "unenforced etag", "weak etag", "date"])
def test_an_object_replaced_during_a_read_raises(tmp_path, server, validator, rows):
    old, new, server.validator = np.ones((400, 10_000), "i4"), np.full((rows, 10_000), 2, "i4"), validator
    np.save(tmp_path / "x.npy", old)
    np.save(tmp_path / "new.npy", new)
    os.utime(tmp_path / "x.npy", (1e9, 1e9))
    dataset = sw.dataset(server.url("x.npy"))
    assert_same(dataset[200], old[200])
    once = iter([lambda: os.replace(tmp_path / "new.npy", tmp_path / "x.npy")])
    server.fault = lambda request: next(once, lambda: None)()
    for _ in range(2):
        with sw.config(memory="3MB"), raises(OSError, server.url("x.npy"), "was replaced"):
            dataset[...]
    assert_same(sw.dataset(server.url("x.npy"))[...], new)


def test_nothing_cached_of_an_old_version_is_used(path, url, server):
    server.validator = "date"
    for offset in (0, 1):
        array = write(
            path,
            values((40, 100, 100)) + offset * (np.arange(40) > 30)[:, None, None],
            chunks=(2, 100, 100),
            fletcher32=True,
        )
        os.utime(path, (1e9, 1e9))
        assert_same(sw.dataset(url)[35, 7], array[35, 7])


def test_ctrl_c_ends_a_read_that_waits(server, url, array):
    code = """
        import os, signal, sys, threading
        import slabwise as sw
        dataset = sw.dataset(sys.argv[1])
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            dataset[20:]
        except KeyboardInterrupt:
            print("interrupted", flush=True)
            os._exit(0)
    """
    server.fail("silence", when=lambda request: request.start)
    assert run_python(code, url, timeout=25) == "interrupted"


def test_a_signed_url_and_a_password_reach_the_server_as_given(server, array):
    query = "X-Signature=a%2Fb+c%3D&empty="
    dataset = sw.dataset(server.url(f"scan.h5?{query}#fragment").replace("//", "//me:p%40ss@"))
    assert_same(dataset[30], array[30])
    assert {(each.target, each.headers["authorization"]) for each in server.log} == {
        (f"/scan.h5?{query}", "Basic bWU6cEBzcw==")
    }


@pytest.mark.parametrize("fault", [None, 403, 404, 503, "drop", "no ranges", "other range"])
def test_secrets_appear_nowhere(server, array, fault, capsys):
    hidden = "hush" * 3  # not written out, since a traceback shows this code
    url = server.url(f"scan.h5?token={hidden}").replace("//", f"//me:{hidden}@")
    options = {**QUICK, "default_headers": {"x-key": hidden}}
    file = sw.open(url, storage_options=options)
    dataset, files = file["data"], sw.files([url], storage_options=options)
    shown = [
        file,
        dataset,
        dataset.lazy[0],
        dataset.attrs,
        dataset.source,
        files,
        list(files),
        dataset.lazy[:, 0, 0].explain(),
    ]
    assert dataset.source == server.url("scan.h5")
    server.fail(fault)
    jobs = [lambda: file["nothing"], lambda: dataset[99], lambda: sw.save(url, "x", 1), lambda: sw.load("data", url)]
    jobs += [lambda: sw.files(url, "*", storage_options=options), lambda: sw.open(url.replace("http", "ftp"))]
    for job in jobs + ([lambda: dataset[20], lambda: sw.open(url, storage_options=options)] if fault else []):
        with raises(Exception) as caught:
            job()
        error = caught.value
        while error is not None:
            shown += [error, *traceback.format_exception(error)]
            error = error.__context__
    assert main(["slice", url, "99"] if fault is None else ["copy", "x.h5", "data", url]) == 1
    assert "hush" not in f"{shown} {list(map(str, shown))} {capsys.readouterr()}"


@pytest.mark.parametrize(
    ("address", "options", "cause"),
    [
        ("s3://key:hushhush@bucket/x", {}, "storage_options"),
        ("az://container/x?sig=hushhush", {}, "storage_options"),
        ("http://me:hush/hush@127.0.0.1/x", {}, "no valid host"),
        ("http:///x", {}, "no valid host"),
        ("ftp://127.0.0.1/x", {}, "http, https, s3, gs, az"),
        ("s3://bucket/x", {"secret_key_id": "hushhush"}, "secret_key_id"),
        ("s3://bucket/x", {"skip_signature": "hushhush"}, "cannot be used"),
        ("s3://bucket/x", {"retry_config": {"tries": 1}}, "no 'tries'"),
        ("s3://bucket/x", {"timeout": "hushhush"}, "cannot be used"),
        ("s3://bucket/a/../x", {}, ".."),
        ("http://127.0.0.1/x", {}, "not endpoint"),
    ],
)
def test_a_bad_address_or_option_is_refused_before_any_request(server, address, options, cause):
    safe = {"endpoint": server.address, "access_key_id": "the-key", "secret_access_key": "hushhush"}
    with raises(ValueError, cause) as caught:
        sw.open(address, storage_options=safe | options)
    assert "hush" not in str(caught.value) and not server.log


@pytest.mark.parametrize("stray", ['"', "<", "\ufeff", " '"])
def test_a_url_behind_stray_characters_is_not_shown_as_a_path(url, stray):
    with raises(ValueError, repr(stray)) as caught:
        sw.open(f"{stray}{url}?token=hush")
    assert "hush" not in str(caught.value)


def test_missing_credentials_are_named(server):
    options = {"endpoint": server.address, "metadata_endpoint": server.address, **QUICK}
    with raises(PermissionError, "s3://bucket/x.h5", "no credentials", "skip_signature"):
        sw.open("s3://bucket/x.h5", storage_options=options)


def test_options_must_be_a_dict(url):
    with raises(TypeError, "storage_options must be a dict"):
        sw.open(url, storage_options="anonymous")


def test_writing_to_a_url_is_refused(server, url, array, path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for job in (*(lambda mode=mode: sw.open(url, mode) for mode in "awx"), lambda: sw.save(Path(url), "x", [1])):
        with raises(PermissionError, url, "can only be read"):
            job()
    for command in (["copy", str(path), "data", url], ["slice", str(path), "0", "-o", "s3://bucket/out.npy"]):
        assert main(command) == 1 and "can only be read" in capsys.readouterr().err
    assert not server.log and os.listdir() == ["scan.h5"]


def test_a_missing_extra_is_named(url):
    code = """
        import sys
        sys.modules["obstore"] = None
        import slabwise as sw
        try:
            sw.open(sys.argv[1])
        except sw.Error as error:
            print(error)
    """
    assert "slabwise[remote]" in run_python(code, url)

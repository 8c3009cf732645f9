"""Answers that RFC 9110 allows, WebDAV folders, redirects, TLS and proxies."""

import contextlib
import os
import select
import socket
import ssl
import sys
import time
from datetime import timedelta
from email.utils import formatdate
from urllib.parse import quote

import numpy as np
import pytest
from helpers import assert_same, raises, run_program, values, write
from http_server import Handler, serving

import slabwise as sw
from slabwise._base import threads
from slabwise._stores.opening import resolve
from slabwise._stores.remote import connections

QUICK = {"retry_config": {"max_retries": 2, "backoff": {"init_backoff": timedelta(milliseconds=1)}}}


@pytest.fixture
def array(path):
    array = write(path, values((40, 100, 100)), chunks=(2, 100, 100))
    os.utime(path, (1e9, 1e9))
    return array


@pytest.fixture
def waits(monkeypatch):
    """The pauses between tries, which are skipped."""
    noted, wait = [], threads.Event.wait

    def noting(event, timeout=None):
        return noted.append(timeout) if sys._getframe(1).f_code.co_name == "with_retries" else wait(event, timeout)

    monkeypatch.setattr(threads.Event, "wait", noting)
    return noted


@pytest.mark.parametrize(
    "habits",
    ["shorter", "aligned", "chunked", "closing", "no size", "no size,shorter,chunked", "gzip", "hints"],
)
def test_any_legal_form_of_a_range(server, url, array, habits):
    server.habits = set(habits.split(","))
    dataset = sw.dataset(url)
    for key in (np.s_[-1], np.s_[::-3, 7], ...):
        assert_same(dataset[key], array[key])


def test_a_first_answer_that_is_longer_than_asked_for_leaves_no_gap(tmp_path, server):
    """It ends at byte 135,000, in the middle of a block of the cache."""
    server.habits, array = {"aligned"}, values((300_000,), "u1")
    np.save(tmp_path / "x.npy", array)
    os.utime(tmp_path / "x.npy", (1e9, 1e9))
    assert_same(sw.dataset(server.url("x.npy"))[134_000:136_000], array[134_000:136_000])
    assert resolve(server.url("x.npy")).open().read(134_128, 2000) == array[134_000:136_000].tobytes()


@pytest.mark.parametrize("habits", ["no size", "no size,shorter"])
@pytest.mark.parametrize("size", [1, 50_000 - 128, 2**17 - 128, 2**17 - 127, 777_777])
def test_the_size_is_found_where_the_server_does_not_give_it(tmp_path, server, habits, size):
    server.habits, array = set(habits.split(",")), values((size,), "u1")
    np.save(tmp_path / "x.npy", array)
    assert_same(sw.dataset(server.url("x.npy"))[...], array)
    os.truncate(tmp_path / "x.npy", 128 + size - 1)
    with raises(OSError, "x.npy"):
        sw.dataset(server.url("x.npy"))[...]


@pytest.mark.parametrize("habit", ["whole", "chunked", "closing"])
@pytest.mark.parametrize("rows", [1, 200])
def test_the_whole_of_a_small_file_in_place_of_a_range(path, url, server, habit, rows):
    array, server.habits = write(path, values((rows, 1000))), {habit}
    server.fail("no ranges")
    assert_same(sw.dataset(url)[::-1], array[::-1])
    assert len(server.log) == 1


@pytest.mark.parametrize("habit", ["chunked", "closing"])
def test_a_body_without_a_length_is_still_checked(server, url, array, habit):
    server.habits = {habit}
    dataset = sw.dataset(url, storage_options=QUICK)
    for fault, cause in {"cut body": "in 3 tries", "short body": "bytes instead of", "no ranges": "ignores"}.items():
        server.fail(fault)
        with raises(OSError, url, cause):
            dataset[20]


@pytest.mark.parametrize("habit", ["RFC 850 dates", "asctime dates"])
def test_old_forms_of_dates_tell_versions_apart(server, path, url, array, habit):
    server.habits, server.validator = {habit}, "date"
    dataset = sw.dataset(url)
    assert_same(dataset[20], array[20])
    os.utime(path, (1e9 + 1, 1e9 + 1))
    with raises(OSError, "was replaced"):
        dataset[30]


def test_bytes_that_were_compressed_against_our_wish_are_refused(server, url, array):
    server.fail((206, {"Content-Encoding": "gzip", "Content-Range": "bytes 0-9/99"}))
    with raises(OSError, url, "compresses its answer"):
        sw.open(url)


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_obeyed(server, url, array, waits, status):
    for value in ("5", formatdate(time.time() + 50, usegmt=True)):
        server.fail((status, {"Retry-After": value}), times=1)
        assert_same(sw.dataset(url)[20], array[20])
    assert 5 <= waits[0] <= 5.1 < waits[1] <= 50.1
    server.fail((status, {"Retry-After": "3600"}))
    with server.watching() as requests, raises(OSError, url, status, "a wait of 3,600 s"):
        sw.open(url)
    assert len(requests) == 1


@pytest.mark.parametrize("scheme", ["http", "s3"])
@pytest.mark.parametrize("fault", [503, "drop"])
@pytest.mark.parametrize(
    "folder",
    ["api/tokens", "certificates", "metadata/identity", "TokenRequest/InvalidCertificate/NotPartial", "status: 404 x"],
)
def test_the_words_in_an_address_do_not_decide_what_a_fault_is(tmp_path, server, scheme, folder, fault):
    (tmp_path / "bucket" / folder).mkdir(parents=True)
    array, server.validator = write(tmp_path / "bucket" / folder / "x.h5", values((4, 5))), "both"
    url, options = server.url(quote(f"bucket/{folder}/x.h5")), QUICK
    if scheme == "s3":
        url, options = f"s3://bucket/{folder}/x.h5", {**QUICK, "endpoint": server.address, "skip_signature": True}
    server.fail(fault, times=2)
    assert_same(sw.dataset(url, storage_options=options)[...], array)


@pytest.mark.parametrize("habits", ["webdav", "webdav,plain +", "webdav,full hrefs,chunked"])
@pytest.mark.parametrize("folder", ["plain", "run 1", "a+b", "données", "100%/x y"])
def test_a_webdav_folder_is_listed_as_glob_does(tmp_path, server, habits, folder):
    server.habits, names = set(habits.split(",")), ["a b.npy", "é+%41.npy", ".c.npy", "s +é/d.npy", "s +é/t/e#.npy"]
    for number, name in enumerate(names):
        (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / folder / name, [number])
    for pattern in (None, "**/*.npy", "*/*.npy", "s +é/**"):
        expected = [os.path.relpath(path, tmp_path) for path in sw.files(tmp_path / folder, pattern)]
        assert list(sw.files(server.url(quote(folder)), pattern)) == [server.url(quote(name)) for name in expected]
    typed = server.url(folder.replace("%", "%25") + "/")
    assert [sw.dataset(each)[0] for each in sw.files(typed)] == [0, 1]
    assert len(sw.files(server.address, "**/d.npy")) == 1


def test_secrets_follow_a_redirect_only_within_their_host(tmp_path, server, array):
    url, options = server.url("a?token=hush").replace("//", "//me:hush@"), {"default_headers": {"x-key": "hush"}}
    with serving(tmp_path) as other:
        server.fault = lambda request: (307, {"Location": other.url("scan.h5") if request.target == "/b" else "b"})
        assert_same(sw.dataset(url, storage_options=options)[20], array[20])
    assert all({"authorization", "x-key"} <= request.headers.keys() for request in server.log)
    assert other.log and not any("authorization" in each.headers or "hush" in str(each) for each in other.log)


@pytest.mark.parametrize(
    ("headers", "cause"),
    [({"Location": "/again"}, "more than 10"), ({"Location": "file:///x"}, "other than"), ({}, "without saying")],
)
def test_a_redirect_that_leads_nowhere(server, url, headers, cause):
    server.fail((302, headers))
    with raises(OSError, url, cause):
        sw.open(url)


def test_a_connection_is_kept_until_the_server_closes_it(server, url, array):
    dataset = sw.dataset(url, storage_options={"retry_config": {"max_retries": 0}})
    assert_same(dataset[20], array[20])
    (connection,) = server.connections
    connection.shutdown(socket.SHUT_RDWR)
    assert_same(dataset[30], array[30])


def test_the_timeout_of_a_whole_request_comes_before_that_of_silence(server, url, array):
    server.fail("stalled body")
    with raises(OSError, "timed out"):
        sw.open(url, storage_options={**QUICK, "timeout": timedelta(seconds=0.2), "read_timeout": "1h 2min"})


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": "hushhush"},
        {"client_options": {"nonsense": "hushhush"}},
        {"default_headers": {"x-key": "hushhush\r\nmore: 1"}},
        {"root_certificate": "hushhush"},
        {"proxy_url": "ftp://me:hushhush@127.0.0.1"},
    ],
)
def test_a_bad_client_option_is_refused_before_any_request(server, url, options):
    with raises(ValueError, url, "cannot be used") as caught:
        sw.open(url, storage_options=options)
    assert "hush" not in str(caught.value) and not server.log


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """A server's context, and the certificate that signed its own."""
    folder = tmp_path_factory.mktemp("tls")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    leaf = "-CA root.pem -CAkey root.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for name, more in {"root": "", "leaf": leaf}.items():
        command = f"{make} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        run_program(command.split(), cwd=folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "leaf.pem", folder / "leaf.key")
    return context, (folder / "root.pem").read_text()


def test_a_certificate_must_be_trusted(tmp_path, array, tls, server):
    with serving(tmp_path, tls[0]) as secure:
        url = secure.url("scan.h5")
        with raises(OSError, url, "certificate is not trusted"):
            sw.open(url)
        with raises(OSError, "certificate is not trusted"):
            sw.open("s3://bucket/x", storage_options={"endpoint": secure.address, "skip_signature": True})
        for options in ({"root_certificate": tls[1]}, {"client_options": {"allow_invalid_certificates": True}}):
            assert_same(sw.dataset(url, storage_options=options)[...], array)
        secure.fail((302, {"Location": server.url("scan.h5")}))
        with raises(OSError, url, "allow_http"):
            sw.open(url, storage_options={"root_certificate": tls[1]})
    assert not server.log


class Proxy(Handler):
    """Leads to `server.behind`, whatever it is asked for."""

    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Proxy-Authorization"]))
        self.path = self.path.removeprefix(self.server.behind.address)
        super().do_GET()

    def do_CONNECT(self):
        self.server.asked.append((self.path, self.headers["Proxy-Authorization"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = True
        with socket.create_connection(self.server.behind.server_address) as far, contextlib.suppress(OSError):
            ends = {far: self.connection, self.connection: far}
            while not self.server.ended.is_set():
                for end in select.select(ends, [], [], 0.05)[0]:
                    if not (data := end.recv(2**16)):
                        return
                    ends[end].sendall(data)


@pytest.mark.parametrize("proxy_has_tls", [False, True])
@pytest.mark.parametrize("server_has_tls", [False, True])
def test_a_proxy(tmp_path, array, tls, proxy_has_tls, server_has_tls):
    with (
        serving(tmp_path, tls[0] if server_has_tls else None) as server,
        serving(tmp_path, tls[0] if proxy_has_tls else None) as proxy,
    ):
        proxy.RequestHandlerClass, proxy.behind, proxy.asked = Proxy, server, []
        options = {"proxy_url": proxy.address.replace("//", "//me:p%40ss@"), "root_certificate": tls[1]}
        direct = {"client_options": options | {"proxy_excludes": "example.org, 127.0.0.0/8"}}
        assert_same(sw.dataset(server.url("scan.h5"), storage_options=direct)[20], array[20])
        assert not proxy.asked
        assert_same(sw.dataset(server.url("scan.h5"), storage_options=options)[5:], array[5:])
    target = f"127.0.0.1:{server.server_port}" if server_has_tls else server.url("scan.h5")
    assert set(proxy.asked) == {(target, "Basic bWU6cEBzcw==")}
    assert not any("proxy-authorization" in request.headers for request in server.log)


def test_a_proxy_from_the_environment(tmp_path, server, url, array, monkeypatch):
    with serving(tmp_path) as proxy:
        proxy.RequestHandlerClass, proxy.behind, proxy.asked = Proxy, server, []
        for name, value in {"HTTP_PROXY": proxy.address, "NO_PROXY": "example.org"}.items():
            monkeypatch.setenv(name, value)
        assert_same(sw.dataset(url, storage_options={"timeout": "77s"})[20], array[20])
    assert proxy.asked and not server.log


def test_a_target_is_neither_encoded_again_nor_logged(server, array, caplog):
    target = "/scan.h5?signature=hush%2f|[0]"
    with caplog.at_level("DEBUG"):
        assert_same(sw.dataset(server.address + target)[20], array[20])
    assert {request.target for request in server.log} == {target}
    assert "hush" not in caplog.text


def test_idle_connections_are_bounded_for_all_servers_together(tmp_path, array, monkeypatch):
    monkeypatch.setattr(connections, "_MOST_IDLE", 2)
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(serving(tmp_path)) for _ in range(3)]
        datasets = [sw.dataset(server.url("scan.h5")) for server in servers]
        for dataset in reversed(datasets):
            assert_same(dataset[20], array[20])
    assert [len(server.connections) for server in servers] == [2, 1, 1]


class Unfinished(Handler):
    """Sends `server.start`, and then hangs up, or with `server.drips` sends a byte now and then."""

    def do_GET(self):
        self.wfile.write(self.server.start)
        while self.server.drips and not self.server.ended.wait(0.01):
            self.wfile.write(b"x")
        self.close_connection = True


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nServer: ", b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n"])
@pytest.mark.parametrize(("drips", "cause"), [(False, "dropped"), (True, "timed out")])
def test_an_answer_that_never_ends(server, url, start, drips, cause):
    server.RequestHandlerClass, server.start, server.drips = Unfinished, start, drips
    with raises(OSError, url, "in 3 tries", cause):
        sw.open(url, storage_options={**QUICK, "timeout": "200ms" if drips else "1m"})

"""Redirects that are followed once, and the cookies that they set."""

import os

import pytest
from helpers import assert_same, values, write
from http_server import serving

import slabwise as sw
from slabwise._stores.remote.connections import Origin
from slabwise._stores.remote.cookies import Cookies

HOME = Origin("https", "example.org", 443)


@pytest.fixture
def array(path):
    array = write(path, values((40, 20_000)))
    os.utime(path, (1e9, 1e9))
    return array


@pytest.mark.parametrize("expired", [403, 404, 503, "drop"])
def test_a_redirect_is_followed_again_only_to_open_or_when_its_end_fails(tmp_path, server, array, expired):
    def opened():
        return sw.dataset(server.url("link.h5"), storage_options={"default_headers": {"x-token": "secret"}})

    with serving(tmp_path) as other:
        server.fault = lambda _: (302, {"Location": other.url(f"scan.h5?{len(server.log)}"), "Set-Cookie": "a=1"})
        dataset = opened()
        assert [dataset[row, 7] for row in range(30)] == array[:30, 7].tolist() and len(server.log) == 1
        other.fail(expired, when=lambda request: request.target.endswith("?1"))
        assert [dataset[row, 7] for row in range(30, 40)] == array[30:, 7].tolist() and len(server.log) == 2
        opened()
        assert len(server.log) == 3 and server.log[-1].headers["cookie"] == "a=1"
        assert not any({"cookie", "x-token"} & request.headers.keys() for request in other.log)


def test_a_login_that_sets_cookies_lets_a_read_through(server, url, array):
    def gate(request):
        if request.target == "/login":
            return 302, {"Location": url, "Set-Cookie": "session=new; HttpOnly", "set-cookie": "shard=2"}
        return None if request.headers["cookie"] == "session=new; shard=2; own=1" else (302, {"Location": "/login"})

    server.fault = gate
    dataset = sw.dataset(url, storage_options={"default_headers": {"Cookie": "own=1; session=old"}})
    assert_same(dataset[...], array)
    assert [request.target for request in server.log].count("/login") == 1


@pytest.mark.parametrize(
    ("fields", "origin", "target", "expected"),
    [
        (["a=1"], HOME, "/data/x?q", "a=1"),
        (["a=1"], HOME, "/database", ""),
        (["a=1; Path=/", "b=2=3; path=/data/"], HOME, "/data/x", "b=2=3; a=1"),
        (["a=1; Domain=example.org"], HOME._replace(host="cdn.example.org"), "/data/x", ""),
        (["a=1"], HOME._replace(port=8443), "/data/x", ""),
        (["a=1"], HOME._replace(scheme="http"), "/data/x", ""),
        (["a=1", "a=; Max-Age=0", "b=1; Expires=Thu, 01-Jan-1970 00:00:01 GMT"], HOME, "/data/x", ""),
        (["a=1\rx: y", "nothing", "=1", "b=" + "x" * 5000], HOME, "/data/x", ""),
    ],
)
def test_where_a_cookie_goes(fields, origin, target, expected):
    cookies = Cookies()
    cookies.take(HOME, "/data/login?next=/a/b", fields)
    assert cookies.header(origin, target, "") == expected

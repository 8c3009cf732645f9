"""Connections to HTTP servers, set up by options under obstore's names.

They are urllib3's, but its pools are not used. Those re-encode a target, which breaks a signature, log its query, and
bound the idle connections only for each server.
"""

from __future__ import annotations

import atexit
import base64
import functools
import http.client
import ipaddress
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple, cast
from urllib.parse import quote, unquote_to_bytes, urlsplit
from urllib.request import getproxies_environment

from urllib3 import exceptions
from urllib3.connection import HTTPConnection, HTTPSConnection, ProxyConfig
from urllib3.util import Url

from slabwise import _system
from slabwise._native import REQUESTS_IN_FLIGHT
from slabwise._stores.remote import answers
from slabwise._stores.remote.answers import Fault
from slabwise._stores.remote.response import Limits, Response

_OPTIONS = """
    allow_http allow_invalid_certificates connect_timeout default_content_type default_headers http1_only http2_only
    http2_keep_alive_interval http2_keep_alive_timeout http2_keep_alive_while_idle http2_max_frame_size
    pool_idle_timeout pool_max_idle_per_host proxy_ca_certificate proxy_excludes proxy_url randomize_addresses
    read_timeout root_certificate timeout user_agent
"""
_UNITS_S = {
    "nsec ns": 1e-9,
    "usec us": 1e-6,
    "msec millis ms": 1e-3,
    "seconds second secs sec s": 1,
    "minutes minute mins min m": 60,
    "hours hour hrs hr h": 3600,
    "days day d": 86_400,
    "weeks week w": 604_800,
    "months month M": 2_630_016,
    "years year y": 31_557_600,
}
_PORTS = {"http": 80, "https": 443}
_MOST_IDLE = 2 * REQUESTS_IN_FLIGHT
SENT_AS_GIVEN = bytes(range(33, 127))  # percent-encoding these would break a signature
_FAILURES = (OSError, ValueError, http.client.HTTPException, exceptions.HTTPError)


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _PORTS[self.scheme] else f"{host}:{self.port}"


def origin_and_target(url: str) -> tuple[Origin, str]:
    parts = urlsplit(url)
    if parts.scheme not in _PORTS or not parts.hostname:
        raise ValueError("an address must start with http:// or https:// and a host")
    origin = Origin(parts.scheme, parts.hostname.encode("idna").decode(), parts.port or _PORTS[parts.scheme])
    return origin, (parts.path or "/") + (parts.query and f"?{parts.query}")


def basic_authorization(user_and_password: str) -> str:
    pair = user_and_password if ":" in user_and_password else f"{user_and_password}:"
    return f"Basic {base64.b64encode(unquote_to_bytes(pair)).decode()}"


class _Proxy(NamedTuple):
    origin: Origin
    headers: dict[str, str]


class _Idle(NamedTuple):
    owner: Connections
    origin: Origin
    connection: HTTPConnection
    until: float


# One bound on descriptors for all servers. Each step on it is one atomic call, so threads need no lock.
_idle: list[_Idle] = []


def _close_idle(keep: int = 0) -> None:
    """Closing sends nothing while another process holds the socket, so a forked child leaves its parent's whole."""
    with suppress(IndexError):  # another thread took the last
        while len(_idle) > keep:
            _idle.pop(0).connection.close()


atexit.register(_close_idle)
_system.register_at_fork(after_in_child=_close_idle)


class Connections:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        if unknown := settings.keys() - _OPTIONS.split():
            raise ValueError(f"client_options has no {min(unknown)!r}")
        usual = {"connect_timeout": "5s", "pool_idle_timeout": "90s"}
        self._seconds = {
            name: _seconds(name, value) for name, value in {**usual, **settings}.items() if "timeout" in name
        }
        self._allows_http = _flag(settings, "allow_http")
        self._verifies = not _flag(settings, "allow_invalid_certificates")
        self._roots = tuple(
            _pem(settings[name]) for name in ("root_certificate", "proxy_ca_certificate") if name in settings
        )
        self._most_idle = int(settings.get("pool_max_idle_per_host", _MOST_IDLE))
        self._proxies, self._unproxied = _proxies(settings)

    @contextmanager
    def exchange(
        self, origin: Origin, method: str, target: str, headers: dict[str, str], body: bytes
    ) -> Iterator[Response]:
        """One request. The connection is kept if the answer has been read to its end."""
        if origin.scheme == "http" and not self._allows_http:
            raise Fault("it takes a request without TLS, which allow_http forbids")
        deadline, proxy = time.monotonic() + self._seconds["timeout"], self._proxy_for(origin)
        target = quote(target, SENT_AS_GIVEN, errors="surrogateescape")
        if proxy and origin.scheme == "http":
            target, headers = f"http://{origin.authority}{target}", headers | proxy.headers
        headers = {"host": origin.authority} | headers
        connection, response, is_reusable = self._take(origin) or self._connect(origin, proxy), None, False
        try:
            response = _ask(connection, method, target, headers, body, Limits(self._seconds["read_timeout"], deadline))
            yield response
            is_reusable = response.isclosed() and not response.will_close and not response.length
        except TimeoutError:
            raise Fault(answers.TIMED_OUT, is_transient=True) from None
        except _FAILURES:
            raise Fault(answers.DROPPED, is_transient=True) from None
        finally:
            if response is not None:
                response.close()
            if is_reusable and (self._most_idle >= _MOST_IDLE or len(list(self._kept(origin))) < self._most_idle):
                _idle.append(_Idle(self, origin, connection, time.monotonic() + self._seconds["pool_idle_timeout"]))
                _close_idle(_MOST_IDLE)
            else:
                connection.close()

    def _kept(self, origin: Origin) -> Iterator[_Idle]:
        return (idle for idle in reversed(_idle.copy()) if idle.owner is self and idle.origin == origin)

    def _take(self, origin: Origin) -> HTTPConnection | None:
        for idle in self._kept(origin):
            try:
                _idle.remove(idle)
            except ValueError:  # another thread took it
                continue
            if time.monotonic() < idle.until and idle.connection.is_connected:
                return idle.connection
            idle.connection.close()
        return None

    def _proxy_for(self, origin: Origin) -> _Proxy | None:
        proxy = self._proxies.get(origin.scheme)
        return None if proxy is None or any(_covers(entry, origin.host) for entry in self._unproxied) else proxy

    def _connect(self, origin: Origin, proxy: _Proxy | None) -> HTTPConnection:
        scheme, host, port = proxy.origin if proxy else origin
        timeout_s = min(self._seconds["connect_timeout"], self._seconds["timeout"])
        if "https" in (scheme, origin.scheme):
            tls = _tls(self._roots, self._verifies)
            connection: HTTPConnection = HTTPSConnection(host, port, timeout=timeout_s, ssl_context=tls)
            if proxy and origin.scheme == "https":
                connection.proxy = Url(scheme, None, host, port)
                connection.proxy_config = ProxyConfig(tls, False, None, None)
                connection.set_tunnel(origin.host, origin.port, proxy.headers, scheme)
        else:
            connection = HTTPConnection(host, port, timeout=timeout_s)
        try:
            connection.connect()
        except _FAILURES as error:
            connection.close()
            if isinstance(error, ssl.SSLCertVerificationError):
                raise Fault(answers.NOT_TRUSTED) from None
            if isinstance(error, TimeoutError) or type(error) is exceptions.ConnectTimeoutError:
                raise Fault(answers.TIMED_OUT, is_transient=True) from None
            raise answers.no_connection(name_is_known=not isinstance(error, exceptions.NameResolutionError)) from None
        return connection


def _ask(
    connection: http.client.HTTPConnection,
    method: str,
    target: str,
    headers: dict[str, str],
    body: bytes,
    limits: Limits,
) -> Response:
    """Bypass urllib3's response class, which cannot read into a given buffer, and may log the query."""
    connection.response_class = functools.partial(Response, limits)  # type: ignore[assignment]
    http.client.HTTPConnection.request(connection, method, target, body or None, headers)
    return cast(Response, http.client.HTTPConnection.getresponse(connection))


@functools.lru_cache(8)
def _tls(roots: tuple[str, ...], verifies: bool) -> ssl.SSLContext:
    """Shared, since loading the system's certificates takes many milliseconds."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many private authorities fail it
    for root in roots:
        context.load_verify_locations(cadata=root)
    if not verifies:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


_system.register_at_fork(after_in_child=_tls.cache_clear)  # another thread may have held a context's lock


def _proxies(settings: Mapping[str, Any]) -> tuple[dict[str, _Proxy], list[str]]:
    """The proxy for each scheme, and the hosts that need none."""
    proxies, given, usual = {}, settings.get("proxy_url"), getproxies_environment()
    for scheme in ("http", "https"):
        if url := given or usual.get(scheme) or usual.get("all"):
            url = url if "://" in url else f"http://{url}"
            user = urlsplit(url).netloc.rpartition("@")[0]
            if given or url.startswith("http"):
                headers = {"proxy-authorization": basic_authorization(user)} if user else {}
                proxies[scheme] = _Proxy(origin_and_target(url)[0], headers)
    return proxies, (settings.get("proxy_excludes", "") if given else usual.get("no", "")).replace(",", " ").split()


def _covers(entry: str, host: str) -> bool:
    """Whether a no_proxy entry matches a host. urllib's own test ignores networks such as 10.0.0.0/8."""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith(f".{entry.lower().lstrip('.')}")


def _seconds(name: str, value: Any) -> float:
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    else:
        units = {unit: size for names, size in _UNITS_S.items() for unit in names.split()}
        span = rf"\s*([0-9]+(?:\.[0-9]+)?)\s*({'|'.join(units)})(?![a-zA-Z])\s*"
        is_valid = isinstance(value, str) and re.fullmatch(f"(?:{span})+", value)
        seconds = sum(float(count) * units[unit] for count, unit in re.findall(span, value)) if is_valid else -1
    if seconds < 0:
        raise ValueError(f"{name} must be a timedelta, or a time such as '30s'")
    return min(seconds, 2e6)  # the most that a socket can wait


def _flag(settings: Mapping[str, Any], name: str) -> bool:
    text = str(settings.get(name, False)).lower()
    if text not in ("true", "1", "on", "yes", "y", "false", "0", "off", "no", "n"):
        raise ValueError(f"{name} must be True or False")
    return text in ("true", "1", "on", "yes", "y")


def _pem(value: str | bytes) -> str:
    text = (value if isinstance(value, bytes) else value.encode()).decode("ascii", "ignore")
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)  # so that a bad one fails early
    return text

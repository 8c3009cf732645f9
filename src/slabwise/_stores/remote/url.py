"""Addresses that can be printed without giving away their secrets."""

from __future__ import annotations

import copy
import posixpath
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from slabwise._base.errors import BadTypeError, BadValueError

SCHEMES = ("http", "https", "s3", "gs", "az")
_SCHEME = re.compile(r"\s*([a-zA-Z][a-zA-Z0-9+]+)://")
_PARTS = re.compile(r"(?:([^/?#]*)@)?([^/?#]*)(.*)", re.DOTALL)
_HOST = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::[0-9]{1,5})?")


def has_scheme(text: str) -> bool:
    return _SCHEME.match(text) is not None


class Url:
    """Its text has no user, password or query, so any message may show it. A pickle of it holds everything."""

    scheme: str
    user: str  # with the password
    host: str  # or the bucket
    location: str  # from the first slash on: percent-encoded for HTTP, and otherwise the key as it is
    query: str
    options: dict[str, Any]

    def __init__(self, address: str, options: Mapping[str, Any] | None = None) -> None:
        scheme, _, rest = address.strip().partition("://")
        scheme, query = scheme.lower(), ""
        if scheme not in SCHEMES:
            raise BadValueError(f"{scheme}:// addresses cannot be read. Give a path, or one of {', '.join(SCHEMES)}.")
        if not isinstance(options, Mapping | None) or not all(isinstance(name, str) for name in options or ()):
            raise BadTypeError(f"storage_options must be a dict with string keys, not a {type(options).__name__}.")
        user, host, location = _PARTS.findall(rest)[0]
        if scheme.startswith("http"):
            location, _, query = location.partition("#")[0].partition("?")
        elif user or ":" in host or re.search(r"\?.*=", location):
            raise BadValueError(f"An {scheme}:// address takes no credentials or query. Pass them in storage_options.")
        if not _HOST.fullmatch(host) or location[:1] not in ("", "/"):  # what stands there may be a password
            raise BadValueError(f"The {scheme}:// address names no valid host or bucket.")
        self.scheme, self.user, self.host, self.location, self.query = scheme, user, host, location, query
        self.options = dict(options or {})

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}{self.location}"

    def __repr__(self) -> str:
        return repr(str(self))

    @property
    def is_http(self) -> bool:
        return self.scheme.startswith("http")

    @property
    def origin(self) -> str:
        """The host or bucket, for which credentials are given."""
        usual_port = {"http": ":80", "https": ":443"}.get(self.scheme, "")
        return f"{self.scheme}://{self.host.lower().removesuffix(usual_port) if self.is_http else self.host}"

    @property
    def in_full(self) -> str:
        user, query = self.user and f"{self.user}@", self.query and f"?{self.query}"
        return f"{self.scheme}://{user}{self.host}{self.location}{query}"

    def at(self, location: str) -> Url:
        """The location is not parsed, since a key in a bucket may end in a space or look like a query."""
        other = copy.copy(self)
        other.location, other.options = location, dict(self.options)
        return other

    def below(self, name: str) -> Url:
        """The object of that name in this folder, with the same credentials."""
        return self._in(self.location.rstrip("/"), name)

    def beside(self, name: str) -> Url:
        return self._in(self.location.rpartition("/")[0], name)

    def _in(self, folder: str, name: str) -> Url:
        if not self.is_http:
            return self.at(posixpath.normpath(f"{folder}/{name}"))
        # A server may tell a//b from a/b, so the folder's repeated slashes are kept. A location has no "#".
        marked = re.sub("/(?=/)", "/#", folder) + "/" + quote(name, errors="surrogateescape")
        return self.at(posixpath.normpath(marked).replace("#", ""))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Url) and (self.in_full, self.options) == (other.in_full, other.options)

    def __hash__(self) -> int:
        return hash(str(self))

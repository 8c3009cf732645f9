"""Where the name of a source leads, and which of the caller's credentials may go there.

A set's URLs are untrusted, so credentials go only to the host or bucket that the caller gave them for.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from slabwise import _system
from slabwise._base.errors import BadTypeError, BadValueError, NotPermittedError, RefusedContentError
from slabwise._stores import durable
from slabwise._stores.remote.url import SCHEMES, Url, has_scheme

_ALIASES = {"s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az"}  # fsspec's
_LOCAL_SCHEME = re.compile(r"\s*(file|local):(//(localhost(?=/))?)?(/(?=[a-z]:))?", re.IGNORECASE)
_ROOTED = re.compile(r"\s*([/\\~]|[a-zA-Z]:[/\\])")
_UNUSABLE = re.compile("[\\0\\ud800-\\udc7f\\udd00-\\udfff]")  # the other surrogates stand for a path's odd bytes
_NESTED = ("config", "client_options")
# Options that hold no credentials.
_FOR_ANY_STORE = {"allow_http", "connect_timeout", "proxy_url", "read_timeout", "retry_config", "root_certificate"}
_FOR_ANY_STORE |= {"timeout", "user_agent"}
_FOR_ITS_KIND = {"account_name", "base_url", "default_region", "endpoint", "endpoint_url", "region", "skip_signature"}
_FOR_ITS_KIND |= {"use_emulator", "virtual_hosted_style_request"}


class Home(NamedTuple):
    """Where a set itself is."""

    place: str | Url | None  # its path or URL; None for one in memory
    options: Mapping[str, Any]  # the caller's, of which those whose key is a URL are for that host or bucket
    may_be_remote: bool = False  # true for a URL, and for a file object, whose origin is unknown


def _spelled(name: str) -> str:
    scheme, mark, rest = name.strip().partition("://")
    return _ALIASES.get(scheme.lower(), scheme) + mark + rest


def _harmless(options: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for name, value in options.items():
        if name in _NESTED and isinstance(value, Mapping):
            kept |= {name: inner} if (inner := _harmless(value, names)) else {}
        elif re.sub("^(aws|google|azure(_storage)?)_", "", str(name).lower()) in names:
            kept[name] = value
    return kept


class Addresses:
    def __init__(self, label: str, home: Home, names: Callable[[], Iterable[str]]) -> None:
        """`names` lists the names of all the sources that are known so far."""
        self.label, self._home, self._names = label, home, names
        if not isinstance(home.options, Mapping) or not all(isinstance(name, str) for name in home.options):
            raise BadTypeError(f"storage_options must be a dict with string keys, not a {type(home.options).__name__}.")
        self._plain = {name: value for name, value in home.options.items() if not has_scheme(name)}
        given = [Url(_spelled(name), value) for name, value in home.options.items() if has_scheme(name)]
        own = [home.place] if isinstance(home.place, Url) else []
        self._given = {url.origin: url for url in (*given, *own)}
        self._has_secrets = _harmless(self._plain, _FOR_ANY_STORE | _FOR_ITS_KIND) != self._plain
        self._owner = own[0].origin if own else None  # the host that options without a URL key are for
        self._working_folder: str | None = None
        with suppress(OSError):
            self._working_folder = os.getcwd()

    def is_remote(self, name: str) -> bool:
        with suppress(RefusedContentError):
            return self._url(name) is not None
        return False

    def resolve(self, name: str) -> str | Url:
        place = self._home.place
        if not name.isprintable() and _UNUSABLE.search(name):
            raise RefusedContentError(f"{self.label} names a source with a character that no path or URL has.")
        if name.startswith("/") and not self._home.may_be_remote:
            return _system.absolute(name)
        if (url := self._url(name)) is not None:
            return self._authorized(url)
        path = name[local.end() :] if (local := _LOCAL_SCHEME.match(name)) else name
        if isinstance(place, Url) and not (local or _ROOTED.match(path)):
            return place.beside(path)
        if self._home.may_be_remote:
            what = "behind a URL" if isinstance(place, Url) else "in a file object"
            raise NotPermittedError(
                f"{self.label} points to the local file {path!r:.200}, which a set {what} may not do. "
                "If you trust the set, open a local copy of it by its path."
            )
        return self._local(os.path.expanduser(path))

    def _url(self, name: str) -> Url | None:
        """None for a path. fsspec may omit the scheme, so a name that starts with a known bucket is a URL too."""
        if "://" not in name or _LOCAL_SCHEME.match(name):
            origins = (f"{scheme}://{name.partition('/')[0]}" for scheme in SCHEMES if not scheme.startswith("http"))
            if (origin := next(filter(self._given.__contains__, origins), None)) is None:
                return None
            name = f"{self._given[origin].scheme}://{name}"
        if not has_scheme(name) or "::" in name.rpartition("://")[0].partition("?")[0]:
            raise RefusedContentError(f"{self.label} names a source by a chain of URLs, which slabwise cannot follow.")
        try:
            return Url(_spelled(name))
        except BadValueError as error:
            raise RefusedContentError(f"{self.label} names a source that cannot be read. {error}") from None

    def _local(self, path: str) -> str:
        """kerchunk records a relative path as it was typed, so it may start at the set or at the working folder."""
        folders = [os.path.dirname(self._home.place)] if isinstance(self._home.place, str) else []
        paths = [_system.absolute(os.path.join(folder, path)) for folder in (*folders, self._working_folder or "")]
        found = {identity: each for each in reversed(paths) if (identity := durable.identity_at(each))}
        if len(found) > 1:
            raise BadValueError(
                f"{self.label} points to {path!r:.200}, which may mean {paths[0]} or {paths[1]}. "
                "Work in the folder of the set, or in one that has no such file."
            )
        return next(iter(found.values()), paths[0])

    def _authorized(self, url: Url) -> Url:
        origin = url.origin
        if (given := self._given.get(origin)) is not None:
            url = Url(url.in_full, given.options)
            url.user, url.query = url.user or given.user, url.query or given.query
            return url
        if self._has_secrets and origin == self._owner_among_sources(origin):
            return Url(url.in_full, self._plain)
        kind = (self._owner or origin).partition(":")[0]
        is_alike = kind == url.scheme and not url.is_http
        options = _harmless(self._plain, _FOR_ANY_STORE | _FOR_ITS_KIND if is_alike else _FOR_ANY_STORE)
        if is_alike and self._has_secrets:  # the caller has chosen credentials, so no others are looked for
            options = {name: value for name, value in options.items() if not name.lower().endswith("skip_signature")}
            options["skip_signature"] = True
        return Url(url.in_full, options)

    def _owner_among_sources(self, wanted: str) -> str:
        """The options of a local set are for its sources, if those are all in one place."""
        if self._owner is None:
            origins = {wanted}
            for name in self._names():
                with suppress(RefusedContentError):
                    if (url := self._url(name)) is not None:
                        origins.add(url.origin)
            if others := sorted(origins - {wanted} - self._given.keys()):
                raise self._ambiguous(wanted, others[0])
            self._owner = wanted
        if self._owner != wanted and not isinstance(self._home.place, Url):
            raise self._ambiguous(wanted, self._owner)
        return self._owner

    def _ambiguous(self, one: str, other: str) -> BadValueError:
        return BadValueError(
            f"{self.label} points to both {one} and {other}, so it is not clear whom the credentials are for. "
            f"Name the place, as in storage_options={{{one!r}: {{...}}}}."
        )

    def advice(self, url: Url) -> str:
        """A sentence, with a leading space, to add to the error when a server refuses access."""
        if (origin := url.origin) in self._given or origin == self._owner:
            return ""
        return f" To give credentials for this source, pass storage_options={{{origin!r}: {{...}}}}."

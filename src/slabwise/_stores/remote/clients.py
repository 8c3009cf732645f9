"""Clients, made from an address and its options. They hold the connections, so they are shared."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from slabwise import _system
from slabwise._base.errors import BadValueError, Error
from slabwise._base.threads import Lock
from slabwise._stores.recent import Recent
from slabwise._stores.remote.object_store import ObjectStore
from slabwise._stores.remote.obstore_internals import require_extra
from slabwise._stores.remote.secrets import VARIABLES, without_secrets
from slabwise._stores.remote.url import Url

if TYPE_CHECKING:
    from slabwise._stores.remote.http_store import HttpStore

Store: TypeAlias = "HttpStore | ObjectStore"

# One of many parallel transfers may be slow, so the short timeout is on silence and not on the whole request.
_USUAL_CLIENT = {"read_timeout": "30s", "timeout": "15m"}
_CLIENT_NAMES = {*_USUAL_CLIENT, "allow_http", "connect_timeout", "default_headers", "proxy_url", "root_certificate"}


class Retries(NamedTuple):
    most: int = 5
    first_wait_s: float = 0.1
    longest_wait_s: float = 15
    base: float = 2
    timeout_s: float = 60


@dataclass(frozen=True)
class Client:
    store: Store
    retries: Retries
    identity: str  # all that decides which object a key names; it holds secrets

    def __repr__(self) -> str:
        return "<store>"


_clients: Recent[Client] = Recent(64)
_inherited: list[Recent[Client]] = []  # closing a parent's connections would wake its runtime
_lock = Lock()


def _after_fork() -> None:
    """Abandon the parent's clients, since one of its threads may have held their locks."""
    global _clients, _lock
    _inherited.append(_clients)
    _clients, _lock = Recent(64), Lock()


_system.register_at_fork(after_in_child=_after_fork)


def client_for(url: Url) -> tuple[Client, str]:
    """A client, and the object's key in its store."""
    root = f"{url.scheme}://{url.host}"
    key = (url.location or "/") + (url.query and f"?{url.query}") if url.is_http else url.location[1:]
    prefix = VARIABLES.get(url.scheme)
    environment = sorted((name, os.environ[name]) for name in os.environ if name.startswith(prefix)) if prefix else []
    identity = repr((root, url.user, _comparable(url.options), environment))
    client = _clients.get(identity)
    if client is None:
        with _lock:
            client = _clients.get(identity) or _clients.put(identity, _make(url, root, identity, dict(environment)))
    return client, key


def _comparable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return sorted((str(name), _comparable(item)) for name, item in value.items())
    return repr(value) if isinstance(value, str | bytes | int | float | timedelta | None) else f"object {id(value)}"


def _make(url: Url, root: str, identity: str, environment: dict[str, str]) -> Client:
    require_extra()
    try:
        retries, store = _retries(url.options.get("retry_config") or {}), _store(url, root, environment)
    except Error:
        raise
    except Exception as error:
        cause = without_secrets(str(error).partition("\n")[0], url)
    else:
        return Client(store, retries, identity)
    raise BadValueError(f"{url}: the address or its storage_options cannot be used: {cause.removesuffix('.')}.")


def _store(url: Url, root: str, environment: dict[str, str]) -> Store:
    config = {**(url.options.get("config") or {}), **url.options}
    provider = config.pop("credential_provider", None)
    settings = {name: config.pop(name) for name in _CLIENT_NAMES & config.keys()}
    settings = {**_USUAL_CLIENT, **settings, **(config.pop("client_options", None) or {})}
    for name in ("config", "retry_config"):
        config.pop(name, None)
    endpoints = [value for name, value in {**environment, **config}.items() if re.search("(?i)endpoint|base_url", name)]
    if any(str(address).startswith("http://") for address in (root, *endpoints)):
        settings.setdefault("allow_http", True)
    if not url.is_http:
        return ObjectStore(url, config, provider, settings)
    # Only now, since http.client and ssl take long to import.
    from slabwise._stores.remote.connections import basic_authorization
    from slabwise._stores.remote.http_store import HttpStore

    if config or provider:
        names = ", ".join(config or ["credential_provider"])
        raise ValueError(f"HTTP takes client_options and retry_config, not {names}; for a store use s3, gs or az")
    if url.user:
        authorization = {"authorization": basic_authorization(url.user)}
        settings["default_headers"] = authorization | settings.get("default_headers", {})
    return HttpStore(root, settings)


def _retries(config: Mapping[str, Any]) -> Retries:
    def seconds(value: Any) -> float:
        return value.total_seconds() if isinstance(value, timedelta) else float(value)

    usual, given = Retries(), {**config, **(config.get("backoff") or {})}
    given.pop("backoff", None)
    retries = Retries(
        int(given.pop("max_retries", usual.most)),
        seconds(given.pop("init_backoff", usual.first_wait_s)),
        seconds(given.pop("max_backoff", usual.longest_wait_s)),
        float(given.pop("base", usual.base)),
        seconds(given.pop("retry_timeout", usual.timeout_s)),
    )
    if given or min(retries) < 0:
        raise ValueError(f"retry_config has {f'no {next(iter(given))!r}' if given else 'a negative value'}")
    return retries

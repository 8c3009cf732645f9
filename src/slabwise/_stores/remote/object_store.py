"""Ranges, lists and uploads of the objects in S3, Google Cloud Storage and Azure, through obstore."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from posixpath import dirname, join
from typing import Any, TypeAlias

from slabwise._base.cached import cached_property
from slabwise._stores.remote import answers
from slabwise._stores.remote.answers import Part, Version
from slabwise._stores.remote.obstore_internals import fault_of, obstore
from slabwise._stores.remote.url import Url

Tag: TypeAlias = dict[str, str]  # names one version of an object

_NO_RETRIES = {"max_retries": 0, "retry_timeout": timedelta(0), "backoff": {}}  # `with_retries` does it instead
_SMALL_UPLOAD_BYTES = 2**16


def _tag_in(answer: Mapping[str, Any]) -> Tag:
    return {name: answer[name] for name in ("e_tag", "version") if answer[name] is not None}


class ObjectStore:
    def __init__(self, url: Url, config: Mapping[str, Any], provider: Any, settings: Mapping[str, Any]) -> None:
        self._url, self._library = url, obstore()
        self._connect = partial(
            self._library.store.from_url,
            f"{url.scheme}://{url.host}",
            config=config,
            credential_provider=provider,
            retry_config=_NO_RETRIES,
        )
        self._settings, self._store = settings, self._connect(client_options=settings)

    @cached_property
    def _upload_store(self) -> Any:
        """For large uploads. obstore counts the time that it takes to send one as the server's silence."""
        return self._connect(
            client_options={name: each for name, each in self._settings.items() if name != "read_timeout"}
        )

    def get(self, key: str, start: int, stop: int, known: Version | None) -> Part:
        options = {"range": (start, stop)} | ({"if_match": known.if_match} if known and known.if_match else {})
        meta, data = self._get(key, options=options)
        if len(data) != (wanted := min(stop, meta["size"]) - start):
            raise answers.short_body(len(data), wanted)
        version = answers.version_of(meta["size"], meta["e_tag"], int(meta["last_modified"].timestamp()))
        return Part(data, version, time.time())

    def _get(self, key: str, **keywords: Any) -> tuple[Mapping[str, Any], memoryview]:
        with self._faults():
            response = self._library.get(self._store, key, **keywords)
            return response.meta, memoryview(response.bytes())

    def names(self, key: str, *, levels: int) -> list[str]:
        """The names below a prefix. With `levels` above 1, they may be of any depth."""
        prefix = key.strip("/")
        with self._faults():
            if levels > 1:
                found = self._library.list(self._store, prefix or None).collect()
            else:
                found = self._library.list_with_delimiter(self._store, prefix or None)["objects"]
        names = {meta["path"][len(prefix) :].lstrip("/"): meta["size"] for meta in found}
        names.pop("", None)
        empty = {name for name, size in names.items() if not size} if levels > 1 else set()
        markers = self._markers(prefix, empty, names) if empty else ()
        return [name for name in names if name not in markers]

    def _markers(self, prefix: str, empty: set[str], names: Iterable[str]) -> set[str]:
        """The empty objects that stand for folders. obstore drops the slash that ends their names."""
        markers = empty & {dirname(name) for name in names}
        for above in {dirname(name) for name in empty - markers}:
            markers.update(join(above, name) for name in self.folders(join(prefix, above)))
        return markers & empty

    def folders(self, key: str) -> list[str]:
        with self._faults():
            found = self._library.list_with_delimiter(self._store, key.strip("/") or None)["common_prefixes"]
        return [prefix.rstrip("/").rpartition("/")[2] for prefix in found]

    def put(self, key: str, data: Any) -> None:
        """Upload bytes, or the file at a Path. The object appears whole or not at all."""
        with self._faults(is_put=True):
            is_small = not isinstance(data, Path) and memoryview(data).nbytes <= _SMALL_UPLOAD_BYTES
            store = self._store if is_small else self._upload_store
            self._library.put(
                store, key, data, use_multipart=None if isinstance(data, Path) else False, max_concurrency=2
            )

    def get_tagged(self, key: str) -> tuple[memoryview, Tag]:
        """The whole object, and the tag of its version."""
        meta, data = self._get(key)
        if len(data) != meta["size"]:
            raise answers.short_body(len(data), meta["size"])
        return data, _tag_in(meta)

    def put_if(self, key: str, data: bytes, tag: Tag | None) -> Tag | None:
        """A conditional upload: replace the version `tag`, or create if it is None. The new tag, or None if refused."""
        refusals = self._library.exceptions
        with self._faults(is_put=True):
            store = self._store if len(data) <= _SMALL_UPLOAD_BYTES else self._upload_store
            with suppress(refusals.PreconditionError, refusals.AlreadyExistsError, FileNotFoundError):
                return _tag_in(self._library.put(store, key, data, mode=tag or "create", use_multipart=False))
        return None

    def copy(self, key: str, to: str) -> None:
        with self._faults(is_put=True):
            self._library.copy(self._upload_store, key, to)

    def delete(self, key: str) -> None:
        with self._faults(), suppress(FileNotFoundError):
            self._library.delete(self._store, key)

    @contextmanager
    def _faults(self, *, is_put: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise fault_of(error, self._url, is_put=is_put) from None

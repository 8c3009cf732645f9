"""Recognising a reference set, in a file, a folder or a dict."""

from __future__ import annotations

import base64
import io
import json
import os
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slabwise._base.errors import BadTypeError, BadValueError
from slabwise._formats.json_text import MOST_JSON_BYTES, check_length, parse_object
from slabwise._formats.node import Node
from slabwise._formats.references import json_set
from slabwise._formats.references.addresses import Home
from slabwise._formats.references.hierarchy import ReferenceHierarchy
from slabwise._formats.references.parquet_set import ParquetSet
from slabwise._formats.zarr.metadata import PARTITION_ROWS, V2_CONSOLIDATED, V2_GROUP, Metadata
from slabwise._formats.zarr.node import root_of
from slabwise._stores.local import LocalFile
from slabwise._stores.python_file import PythonFile
from slabwise._stores.python_store import PythonStore
from slabwise._stores.remote import requests, transfers
from slabwise._stores.remote.url import Url
from slabwise._stores.remote.validation import VersionGuard
from slabwise._stores.snapshot import Damage, Snapshot, digest_of, unique_mark
from slabwise._stores.source import RemotePath, Source
from slabwise._stores.store import PARQUET_SUFFIXES

JSON_SUFFIXES = (".json", ".json.gz", ".json.zst", ".json.zstd")
_FIRST_REQUEST_BYTES = 2**24


def is_set_output(source: Source) -> bool:
    """Whether a virtual dataset that is saved there becomes a reference set."""
    if source.name.lower().endswith((*JSON_SUFFIXES[1:], *PARQUET_SUFFIXES)):
        raise BadValueError(f"{source}: a reference set is written as plain JSON. End the name in .json.")
    return source.name.lower().endswith(".json")


def _home(source: Source) -> Home:
    if isinstance(source, RemotePath):
        return Home(source.url, source.options, may_be_remote=True)
    return Home(source.local_path, source.options, may_be_remote=source.local_path is None)


def scanned(file: Snapshot, source: Source) -> json_set.JsonSet | None:
    return json_set.scan(file, _home(source))


def open_json(file: Snapshot, source: Source) -> Node | None:
    """None if the file is not a reference set in JSON."""
    listing = scanned(file, source)
    if listing and isinstance(file, RemoteText):
        file.release()
    return root_of(ReferenceHierarchy(listing)) if listing else None


def open_parquet(source: Source) -> Node | None:
    """None if the folder is not a reference set in Parquet."""
    store = source.store()
    local = LocalFile(path) if (path := store.local_path(V2_CONSOLIDATED)) and os.path.isfile(path) else None
    if (path and not local) or (head := store.head(V2_CONSOLIDATED, MOST_JSON_BYTES)) is None:
        return None
    try:
        check_length(head.size)
        summary = parse_object(bytes(head.data))
    except Damage as damage:
        raise Damage(f"has a {V2_CONSOLIDATED} that {damage}") from None
    if PARTITION_ROWS not in summary:
        return None
    place = local.stamp[:2] if local else (store.identity(), source.label)
    file = Metadata(
        source.label, {V2_GROUP: {"zarr_format": 2}}, place, None, local.changed if local else lambda: False
    )
    file.is_remote, file.version = store.is_remote, local.version if local else digest_of(bytes(head.data))
    if local:
        local.release()
    return root_of(ReferenceHierarchy(ParquetSet(file, _home(source), store, summary)))


def open_dict(source: Source) -> Node | None:
    """A set as kerchunk and VirtualiZarr return it. None for anything else, such as a dict of bytes."""
    if not isinstance(source, PythonStore) or not isinstance(given := source.object, dict):
        return None
    if "version" not in given and not any(map(_is_reference, given.values())):
        return None
    try:
        text = json.dumps(given, default=_as_json)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadTypeError(f"{source} is neither a store nor a reference set: {error}.") from None
    file = PythonFile(io.BytesIO(text.encode())).open()
    file.path, file.version = source.label, digest_of(source.token)
    listing = json_set.scan(file, Home(None, source.options))
    return root_of(ReferenceHierarchy(listing)) if listing else None


def _is_reference(value: Any) -> bool:
    return isinstance(value, list | tuple | dict) or (isinstance(value, str) and value.startswith("base64:"))


def _as_json(value: Any) -> Any:
    if isinstance(value, np.integer | Mapping):
        return dict(value) if isinstance(value, Mapping) else int(value)
    data = bytes(memoryview(value.as_numpy_array() if hasattr(value, "as_numpy_array") else value))
    return data.decode() if data.startswith(b"base64:") else f"base64:{base64.b64encode(data).decode()}"


def open_bytes(source: Source) -> Snapshot:
    is_text = source.label.lower().endswith(JSON_SUFFIXES)
    return RemoteText(source.url) if is_text and isinstance(source, RemotePath) else source.open()


class RemoteText(Snapshot):
    """A remote file that is to be read from end to end, so its first request asks for all of most such files."""

    is_remote = True

    def __init__(self, url: Url) -> None:
        first = transfers.wait_for(requests.get, url, 0, _FIRST_REQUEST_BYTES, None)
        self.path, self.size = str(url), first.version.size
        self._head, self._guard = first.data, VersionGuard(url, first)
        self.version = (*first.version, self._guard.head_crc)
        self.stamp = [*digest_of(self.path), self.size, *unique_mark()]

    def changed(self) -> bool:
        return False

    def release(self) -> None:
        self._head = memoryview(b"")

    def fetch(self, start: int, stop: int, abandoned: threading.Event | None = None) -> memoryview:
        self.check(start, stop - start)
        return head[start:stop] if stop <= len(head := self._head) else self._guard.get(start, stop, abandoned)

    def read_into(self, offset: int, to: memoryview | NDArray[Any]) -> None:
        if to.nbytes:
            memoryview(to).cast("B")[:] = transfers.wait_for(self.fetch, offset, offset + to.nbytes)  # type: ignore[arg-type]

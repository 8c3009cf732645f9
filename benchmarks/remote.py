"""Open a URL and read one slice, against h5py over fsspec, from a server that is as slow as an object store."""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import time
from collections.abc import Callable, Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import h5py

import slabwise as sw
from benchmarks.harness import Case, Work, is_installed
from benchmarks.inputs import CLIMATE, DETECTOR, FOLDER, WARM_UP, Input, maker
from slabwise._selection.text import parse_index

_LATENCY_S, _BYTES_PER_S, _STEP_BYTES = 0.03, 80e6, 2**20
_addresses: list[str] = []


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_HEAD(self) -> range:
        size, asked = (FOLDER / self.path[1:]).stat().st_size, self.headers.get("Range")
        first, last = map(int, asked.removeprefix("bytes=").split("-")) if asked else (0, size)
        span = range(first, min(last + 1, size))
        time.sleep(_LATENCY_S)
        self.send_response(206 if asked else 200)
        self.send_header("Content-Range", f"bytes {first}-{span.stop - 1}/{size}")
        self.send_header("Content-Length", str(len(span)))
        self.send_header("ETag", f'"{size}"')
        self.end_headers()
        return span

    def do_GET(self) -> None:
        span = self.do_HEAD()
        with (FOLDER / self.path[1:]).open("rb") as file, contextlib.suppress(ConnectionError):
            for start in span[::_STEP_BYTES]:
                count = min(_STEP_BYTES, span.stop - start)
                time.sleep(count / _BYTES_PER_S)
                self.connection.sendfile(file, start, count)

    def log_message(self, *_: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


@contextlib.contextmanager
def serving() -> Iterator[None]:
    with _Server(("127.0.0.1", 0), _Handler) as server:
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        _addresses.append(f"http://127.0.0.1:{server.server_port}")
        try:
            yield
        finally:
            process.terminate()


def _connected(open_data: Callable[[str], Any], source: Input, key: Any) -> Work:
    open_data(f"{_addresses[-1]}/{WARM_UP.name}")[0]
    return lambda: open_data(f"{_addresses[-1]}/{source.name}")[key]


def _over_fsspec(block_bytes: int, url: str) -> Any:
    files = importlib.import_module("fsspec").filesystem("http")
    return h5py.File(files.open(url, cache_type="blockcache", block_size=block_bytes))["data"]


def _case(source: Input, index: str) -> Case:
    key, sizes = parse_index(index), {"256 KiB": 2**18, "4 MiB": 2**22}
    return Case(
        f"{source.path.stem} `[{index}]`",
        partial(_connected, sw.dataset, source, key),
        {
            f"fsspec, {name} blocks": partial(_connected, partial(_over_fsspec, n), source, key)
            for name, n in sizes.items()
        },
        prepare=maker(WARM_UP, source),
    )


_SLICES = [(CLIMATE, "17"), (CLIMATE, ":, 400, 700"), (CLIMATE, ":, 200:400, :360"), (DETECTOR, ":, 1000, :")]
CASES = [_case(*each) for each in _SLICES] if is_installed("aiohttp") else []

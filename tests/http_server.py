"""A folder over HTTP on loopback, with byte ranges, a log of requests, and faults on demand."""

import contextlib
import gc
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote


class Request(NamedTuple):
    target: str
    headers: dict
    start: int
    stop: int


class Server(ThreadingHTTPServer):
    """`fault(request)` gives None, a status, or the name of a way to misbehave."""

    request_queue_size = 512

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.address = folder, f"http://127.0.0.1:{self.server_port}"
        self.log, self.fault, self.validator = [], lambda request: None, "etag"
        self.ended = threading.Event()

    def url(self, name):
        return f"{self.address}/{name}"

    def fail(self, fault, times=10**9, when=lambda request: True):
        left = iter(range(times))
        self.fault = lambda request: fault if when(request) and next(left, None) is not None else None

    @contextlib.contextmanager
    def watching(self):
        """The requests that arrive inside."""
        seen, before = [], len(self.log)
        yield seen
        seen += self.log[before:]

    def handle_error(self, *_):
        pass  # clients hang up


def sent(requests):
    return sum(request.stop - request.start for request in requests)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, path = self.server, self.server.folder / unquote(self.path.partition("?")[0]).lstrip("/")
        data = open(path, "rb") if path.is_file() else None  # noqa: SIM115
        with data or contextlib.nullcontext():
            status = data and os.fstat(data.fileno())
            start, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"]).groups())
            stop = min(last + 1, status.st_size if data else 0)
            request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, start, stop)
            server.log.append(request)
            fault = server.fault(request)
            if isinstance(fault, int) or not data:
                return self.answer(fault or 404, {}, f"<Code>Nope</Code> {self.path} {self.headers}".encode())
            if fault in ("drop", "silence"):
                self.close_connection = True
                return server.ended.wait(30 if fault == "silence" else 0)
            etag = f'"{status.st_mtime_ns}-{status.st_size}"'
            validators = {
                "etag": {"ETag": etag},
                "unenforced etag": {"ETag": etag},
                "weak etag": {"ETag": f"W/{etag}"},
                "date": {"Last-Modified": self.date_time_string(int(status.st_mtime))},
            }
            headers = validators.get(server.validator) or validators["etag"] | validators["date"]
            if server.validator != "unenforced etag" and self.headers.get("If-Match", etag) != etag:
                return self.answer(412, {}, b"")
            if fault == "no ranges":
                return self.answer(200, headers, data.read())
            if start >= stop:
                return self.answer(416, {}, b"")
            start += fault == "other range"
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{status.st_size}"
            body = os.pread(data.fileno(), stop - start - (fault == "short body"), start)
            return self.answer(206, headers, body, cut=fault if fault in ("cut body", "stalled body") else None)

    def answer(self, status, headers, body, cut=None):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection = bool(cut)
        if cut == "stalled body":
            self.server.ended.wait(30)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(folder):
    with Server(folder) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        # Collecting an h5py object on a server thread needs h5py's lock, which the client may hold as it waits.
        collects = gc.isenabled()
        gc.disable()
        try:
            yield server
        finally:
            if collects:
                gc.enable()
            server.ended.set()
            server.shutdown()
            thread.join()

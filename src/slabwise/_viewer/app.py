"""The ASGI application. Everything lies below a random token, and the Host header must be the server's own."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import re
import secrets
import threading
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from slabwise._base.errors import ChangedError, Error, NotPermittedError
from slabwise._base.operation import Cancelled, cancellation
from slabwise._base.progress import progress
from slabwise._viewer.limits import TooLargeError
from slabwise._viewer.routes import Job, Routes, as_json
from slabwise._viewer.sources import ViewerSource

_MEDIA_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_HEAVY_AT_ONCE = 4
_EXPIRED = "This address is incomplete or from an earlier run. Open the whole address that the viewer gave this time."


def _page_files() -> dict[str, bytes]:
    page = files(__package__).joinpath("page")
    found = {entry.name: entry for entry in page.iterdir()} | {"vendor/d3.js": page.joinpath("vendor/d3.js")}
    return {name: entry.read_bytes() for name, entry in found.items() if name.rpartition(".")[2] in _MEDIA_TYPES}


def _policy(expired_page: bytes, *, embedded: bool) -> str:
    """The Content-Security-Policy. The page for a wrong token can load nothing, so its inline code is hashed."""
    inline = re.findall(rb"<(?:script|style)>(.*?)</", expired_page, re.DOTALL)
    hashes = " ".join(f"'sha256-{base64.b64encode(hashlib.sha256(each).digest()).decode()}'" for each in inline)
    framing = "" if embedded else "; frame-ancestors 'none'"
    return f"default-src 'self' {hashes}; img-src 'self' data:; base-uri 'none'{framing}"


def _status_for(error: Error) -> int:
    if isinstance(error, TooLargeError | MemoryError):
        return 413
    if isinstance(error, ChangedError):
        return 409
    return 403 if isinstance(error, NotPermittedError) else 404 if isinstance(error, KeyError) else 422


class App:
    def __init__(self, source: ViewerSource, port: int, token: str, *, embedded: bool) -> None:
        self._token, self._hosts = token, {f"127.0.0.1:{port}", f"localhost:{port}"}
        self._source, self._routes, self._page = source, Routes(source), _page_files()
        self._jobs: dict[str, Job] = {}
        self._heavy_slots = asyncio.Semaphore(_HEAVY_AT_ONCE)
        self._headers = [
            (b"content-security-policy", _policy(self._page["expired.html"], embedded=embedded).encode()),
            (b"x-content-type-options", b"nosniff"),
            (b"referrer-policy", b"no-referrer"),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._answer(Request(scope, receive))
        response.raw_headers += self._headers
        is_fixed = response.media_type in ("text/javascript", "text/css")  # for as long as the token holds
        response.raw_headers.append((b"cache-control", b"private, max-age=3600" if is_fixed else b"no-store"))
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        token, slash, route = request.scope["path"][1:].partition("/")
        if request.headers.get("host") not in self._hosts:
            return PlainTextResponse("This server answers only as 127.0.0.1 or localhost.", 403)
        if not secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            is_call = route.startswith("api/")
            return PlainTextResponse(_EXPIRED, 403) if is_call else self._file("expired.html", 403)
        if request.method not in ("GET", "HEAD"):
            return PlainTextResponse("This server only reads.", 405)
        if not slash:
            return RedirectResponse(f"/{self._token}/")
        if route in ("", "index.html"):
            self._source.forget()
        if (route or "index.html") in self._page:
            return self._file(route or "index.html")
        try:
            return await self._call(route.removeprefix("api/") if route.startswith("api/") else "", request)
        except Cancelled:
            return Response(status_code=499)
        except Error as error:
            if isinstance(error, ChangedError):
                self._source.forget()
            return PlainTextResponse(str(error).encode(errors="backslashreplace"), _status_for(error))

    def _file(self, name: str, status: int = 200) -> Response:
        return Response(self._page[name], status, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])

    async def _call(self, route: str, request: Request) -> Response:
        job = Job(request.query_params)
        if route == "progress":
            asked = self._jobs.get(job.text("job"), job)
            return as_json({"done": min(asked.done_bytes / asked.total_bytes, 1), "jobs": len(self._jobs)})
        if route in self._routes.light:
            return await _on_a_thread(request, self._routes.light[route], job)
        if route not in self._routes.heavy:
            return PlainTextResponse("There is no such page.", 404)
        name = job.text("job") or str(id(job))
        self._jobs[name] = job
        try:
            async with self._heavy_slots:
                return await _on_a_thread(request, self._routes.heavy[route], job)
        finally:
            self._jobs.pop(name, None)


async def _on_a_thread(request: Request, route: Callable[[Job], Any], job: Job) -> Response:
    """Run a route on a thread, and cancel it as soon as the page abandons the request."""
    cancelled = threading.Event()

    def work() -> Response:
        cancellation.set(cancelled)  # in the thread's own copy of the context
        progress.set(job.advance)
        return answer if isinstance(answer := route(job), Response) else as_json(answer)

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        cancelled.set()

    watcher = asyncio.ensure_future(watch())
    try:
        return await asyncio.to_thread(work)
    finally:
        watcher.cancel()
        cancelled.set()

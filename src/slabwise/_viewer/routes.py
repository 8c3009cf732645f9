"""What each route below api/ answers. These run on threads."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO, Any
from urllib.parse import parse_qsl

from starlette.responses import Response, StreamingResponse

from slabwise._base.errors import BadValueError
from slabwise._viewer import details, exports, following, lines, pictures, tree
from slabwise._viewer.axes import with_axis
from slabwise._viewer.limits import MAX_ATTRIBUTES, MAX_KEPT_LINES, MAX_TEXT_CHARACTERS, check_limit
from slabwise._viewer.planes import Plane
from slabwise._viewer.sources import ViewerSource
from slabwise._viewer.text import BRIEF_CHARACTERS, attribute_text, for_page, from_page

_FIRST_ATTRIBUTES = 300


@dataclass
class Job:
    """One request: its query, and how far its reading has come."""

    query: Mapping[str, str]
    done_bytes: float = 0
    total_bytes: float = math.inf

    def advance(self, nbytes: float) -> None:
        self.done_bytes += nbytes

    def text(self, name: str, default: str = "") -> str:
        return from_page(self.query.get(name) or default)

    @property
    def path(self) -> str:
        return self.text("path", "/")

    def integer(self, name: str, default: int | None = None, *, least: int = 0) -> Any:
        if not (text := self.text(name)):
            return default
        return _integer(name, text, least)

    def integers(self, name: str) -> list[int]:
        return [_integer(name, each, 0) for each in self.text(name).split(",") if each]

    def pair(self, first: str, second: str) -> tuple[float, float] | None:
        if not self.text(first):
            return None
        one, other = self.real(first), self.real(second)
        if one == other or not math.isfinite(other - one):
            raise BadValueError(f"A plot cannot run from {one} to {other}.")
        return one, other

    def real(self, name: str) -> float:
        try:
            return float(self.text(name))
        except ValueError:
            raise BadValueError(f"{name} must be a number, not {self.text(name)!r:.40}.") from None


def _integer(name: str, text: str, least: int) -> int:
    if not text.isdecimal() or len(text) > 18 or int(text) < least:
        raise BadValueError(f"{name} must be a whole number from {least} on, not {text!r:.40}.")
    return int(text)


def as_json(content: Any) -> Response:
    return Response(json.dumps(content), media_type="application/json")  # ASCII, since text need not be UTF-8


def _chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(2**20), b"")


class Routes:
    def __init__(self, source: ViewerSource) -> None:
        self._source, search = source, tree.Search(source)
        # These answer from metadata, so any number may run at once.
        self.light: dict[str, Callable[[Job], Any]] = {
            "start": lambda _: {"source": for_page(source.title), "path": details.first_path(source)},
            "children": lambda job: tree.children(source, job.path, job.integer("offset", 0), job.text("around")),
            "search": lambda job: search.matches(job.text("text"), job.integer("offset", 0), job.path),
            "details": self._details,
            "attribute": self._attribute,
            "coordinates": self._coordinates,
            "latest": self._latest,
            "python": lambda job: exports.python(self._plane(job), source.opening(job.path)),
        }
        # These hold much memory, so only a few run at once.
        self.heavy: dict[str, Callable[[Job], Any]] = {
            "pixels": self._pixels,
            "cells": self._cells,
            "extreme": lambda job: self._plane(job).extreme(is_least=bool(job.integer("least"))),
            "histogram": self._histogram,
            "export": self._export,
        }

    def _details(self, job: Job) -> dict[str, Any]:
        check_limit(count := job.integer("attributes", _FIRST_ATTRIBUTES), MAX_ATTRIBUTES, "attributes")
        return details.details(self._source, job.path, count)

    def _attribute(self, job: Job) -> str:
        attrs = getattr(self._source.find(job.path).member, "attrs", None)
        if attrs is None:
            raise BadValueError(f"{job.path} has no attributes.")
        return attribute_text(attrs[job.text("name")], MAX_TEXT_CHARACTERS)

    def _coordinates(self, job: Job) -> dict[str, Any]:
        variable, start, stop = self._source.variable(job.path), job.integer("start", 0), job.integer("stop")
        return with_axis(variable, job.integer("axis", 0), lambda axis: axis.samples(start, stop))

    def _latest(self, job: Job) -> dict[str, Any]:
        return following.state_of(self._source.latest(job.path), job.integers("axes"), job.integer("settled", 0))

    def _plane(self, job: Job) -> Plane:
        kept, variable = (job.integer("along"), job.integer("y"), job.integer("x")), self._source.variable(job.path)
        stored = bool(job.integer("stored"))
        plane = Plane.parse(variable, job.text("index"), kept, job.text("projection", "max"), stored=stored)
        job.total_bytes = max(plane.values.nbytes, 1)
        sides = job.integers("region")
        return plane.of_region(tuple(sides), job.text("reduction", "sum")) if sides else plane

    def _pixels(self, job: Job) -> Response:
        started, plane = time.perf_counter(), self._plane(job)
        height, width = (job.integer(name, 1, least=1) for name in ("height", "width"))
        if plane.kept[1] is None and plane.kept[2] is not None:
            viewport = lines.Viewport(
                width, bool(job.integer("log")), job.pair("from", "to"), job.pair("left", "right")
            )
            picture, bins = lines.line_of(plane, viewport, job.integer("known", 0))
            layout, body = picture.layout() | {"line": bins.layout()}, memoryview(bins.as_bytes() + picture.as_bytes())
        else:
            picture = pictures.Picture.of(plane, height, width)
            layout, body = picture.layout(), picture.as_bytes()
        layout["run"] = pictures.run_length(plane, picture, time.perf_counter() - started)
        return Response(body, headers={"X-Layout": json.dumps(layout)})

    def _cells(self, job: Job) -> dict[str, Any]:
        plane, is_whole = self._plane(job), job.integer("whole")
        check_limit(math.prod(plane.shape) if is_whole else 0, 1, "cells in full")
        return plane.cells(MAX_TEXT_CHARACTERS if is_whole else BRIEF_CHARACTERS)

    def _histogram(self, job: Job) -> list[int]:
        return pictures.histogram(self._plane(job), job.real("low"), job.real("high"), log=bool(job.integer("log")))

    def _export(self, job: Job) -> Response:
        exported = TemporaryFile()  # noqa: SIM115
        try:
            others = [Job(dict(parse_qsl(text))) for n in range(MAX_KEPT_LINES) if (text := job.query.get(f"kept{n}"))]
            kept = [(each.text("name", "value"), self._plane(each)) for each in others]
            exports.export(self._plane(job), job.text("suffix"), exported, job.text("name", "value"), kept)
        except BaseException:
            exported.close()
            raise
        return StreamingResponse(_chunks_of(exported), media_type="application/octet-stream")

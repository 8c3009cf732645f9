"""Reference sets: their JSON, their templates and their Parquet partitions."""

import gzip
import json
import re
from unittest import mock

import numcodecs
from reference_sets import ARRAY, rows, write_parquet, zarray
from trust.fuzzing.format_targets import _changed, _changed_json
from trust.fuzzing.mutations import change_text
from trust.fuzzing.reading import read_everything, store

from slabwise._base.errors import TransferError
from slabwise._formats.references import sources, templates

_WORDS = ['"', "\\", "\\u", "\\ud83d", "\\udc00", "\\u0000", "[", "]", "{", "}", ",", ":", "base64:", "=", "null", "-"]
_WORDS += ["1e9", ".0", "/", '"refs"', '"version"', "file://", "s3://b/", "x/0.0", "{{u}}"]
_EXPRESSIONS = [
    "{{",
    "}}",
    "{%",
    "i",
    "j",
    "u",
    "f",
    "f(n=i)",
    "(",
    ")",
    "'a'",
    "+",
    "-",
    "*",
    "//",
    "%",
    "0",
    ",",
    "=",
]


def _read(rng, path):
    """A changed name may be any URL, so none is asked for. Nor is a generator given the time for millions."""
    with (
        mock.patch.object(sources.requests, "get", side_effect=TransferError("There is no network.")),
        mock.patch.object(templates, "MOST_REFERENCES", 10**5),
    ):
        read_everything(rng, path)


def _sample(folder):
    refs = rows(folder, lambda path: path.name) | {"x/.zattrs": {"_ARRAY_DIMENSIONS": ["a", "\N{SUN WITH FACE}"]}}
    refs |= {"g/y/.zarray": zarray([9], [3], "|u1"), "g/y/0": "base64:AAEC", "g/y/1": "a\tb", "g/y/2": ["three"]}
    store(folder / "three", b"abc")
    versions = {"three": [3, (folder / "three").stat().st_mtime_ns]}
    return refs, {"version": 1, "refs": refs, "slabwise": {"version": 1, "sources": versions, "unwritten": {"x": 1}}}


def _json(folder):
    samples = [json.dumps(each).encode() for each in _sample(folder)]

    def attempt(rng):
        text, turn = rng.choice(samples), rng.random()
        if turn < 0.4:
            text = change_text(rng, text.decode(), _WORDS).encode(errors="replace")
        elif turn < 0.8:
            text = _changed_json(rng, text)
        else:
            text = _changed(rng, rng.choice([bytes, gzip.compress, numcodecs.Zstd().encode])(text))
        _read(rng, store(folder / "input.json", text))

    return attempt


def _templates(folder):
    store(folder / "0.raw", ARRAY.tobytes())
    generator = {"key": "x/{{i}}.{{j}}", "url": "{{f(n=i // 9)}}", "offset": "{{(i * 2 + j) * 12}}", "length": "12"}
    generator["dimensions"] = {"i": {"start": 1, "stop": 4, "step": 1}, "j": [0, 1]}
    refs = {"x/.zarray": zarray([4, 6], [1, 3]), "x/0.0": ["{{u}}.raw", 0, 12]}
    text = json.dumps({"version": 1, "templates": {"u": "0", "f": "{{n}}.raw"}, "gen": [generator], "refs": refs})

    def attempt(rng):
        def changed(found):
            return json.dumps(change_text(rng, found[1], _EXPRESSIONS)) if rng.random() < 0.25 else found[0]

        data = re.sub(r'"([^"]*\{\{[^"]*)"', changed, text).encode()
        _read(rng, store(folder / "input.json", _changed_json(rng, text.encode()) if rng.random() < 0.3 else data))

    return attempt


def _parquet(folder):
    refs = rows(folder, lambda path: path.name) | {"y/.zarray": zarray([4], [2], "|u1"), "y/1": b"ab"}
    path = write_parquet(folder / "input.parq", refs)
    files = {file: file.read_bytes() for file in sorted(path.rglob("*")) if file.is_file()}

    def attempt(rng):
        chosen = rng.choice(list(files))
        for file, data in files.items():
            change = _changed_json if file.name == ".zmetadata" else _changed
            store(file, change(rng, data) if file == chosen else data)
        _read(rng, path)

    return attempt


TARGETS = {"references-json": _json, "references-templates": _templates, "references-parquet": _parquet}

import gzip
import json
import os
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import linux_only, run_python
from reference_sets import GROUP, rows, write, write_parquet, zarray

import slabwise as sw
from slabwise._formats.references import json_set, text


def generating(count, key="x/{{i}}", url="a", times=1):
    return {"version": 1, "gen": [{"key": key, "url": url, "dimensions": {"i": {"stop": count}}}] * times}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: generating(10**18), "the limit is 67,108,864"),
        (lambda: generating(2**20, times=65), "the limit is 67,108,864"),
        (lambda: generating(1, times=2**16 + 1), "the limit is 65,536"),
        (lambda: generating(2**26, url="a" * 8000), "the limit is 8,589,934,592"),
        (lambda: generating(2**26, url="{{i+i+i+i+i+i+i+i+i+i+i+i+i+i+i+i+i+i+i+i}}"), "steps"),
        (lambda: generating(1, url="{{t}}" * 1000) | {"templates": {"t": "{{1}}" * 1000}}, "steps"),
        (lambda: generating(1, url="{{t}}" * 1000) | {"templates": {"t": "a" * 8000}}, "8,192 bytes"),
        (lambda: generating(1, url="{{" + "(" * 3000 + "}}"), "as code"),
        (lambda: GROUP | {"a" * 9000: ""}, "8,192 bytes"),
        (lambda: GROUP | {"a": ["a" * 9000]}, "8,192 bytes"),
    ],
)
def test_a_json_set_past_a_limit_is_refused_at_once(tmp_path, refused, content, cause):
    (path := tmp_path / "refs.json").write_text(json.dumps(content()))
    refused(lambda: sw.open(path), OSError, path, cause)


def test_deep_nesting_and_a_huge_file(tmp_path, refused):
    (path := tmp_path / "refs.json").write_text('{".zgroup": {"a": ' + "[" * 10**6 + "]" * 10**6 + "}}")
    refused(lambda: sw.open(path), OSError, path, "not valid JSON")
    os.truncate(path, 2**33 + 1)
    refused(lambda: sw.open(path), OSError, path, "limit of 8,589,934,592")


@pytest.mark.parametrize(
    ("limit", "member"),
    [(0, '"x/{}": ["a"]'), (1, '"x/0": ["{:0100}"]'), (1, '"x/0": "{:0100}"'), (1, '"{}/.zgroup": ""')],
)
def test_what_only_the_scan_can_count_is_refused_as_it_passes_its_limit(tmp_path, refused, monkeypatch, limit, member):
    monkeypatch.setattr(json_set, "_LIMITS", [5000 if at == limit else 2**20 for at in range(4)])
    (path := tmp_path / "refs.json").write_text("{" + ",".join(map(member.format, range(6000))) + "}")
    refused(lambda: sw.open(path), OSError, path, "limit of 5,000")


def test_a_compressed_set_is_never_held_whole(tmp_path, refused, monkeypatch):
    monkeypatch.setattr(text, "MOST_TEXT_BYTES", 2**28)
    (path := tmp_path / "refs.json.gz").write_bytes(gzip.compress(b"{") + gzip.compress(b" " * 2**24) * 17)
    refused(lambda: sw.open(path), OSError, path, "limit of 268,435,456")


def test_a_parquet_set_past_a_limit(tmp_path, refused):
    path = write_parquet(tmp_path / "refs.parq", rows(tmp_path))
    (path / ".zmetadata").write_text(json.dumps({"metadata": {}, "record_size": 2**24 + 1}))
    refused(lambda: sw.open(path), OSError, path, "the limit is 16,777,216")


def ten_million(folder, kind):
    """Chunk n has the byte n % 250, in the file that has the number of its first axis."""
    document = {"x/.zarray": zarray([1000, 100, 100], [1, 1, 1], "|u1")}
    (folder / "archive-777.bin").write_bytes(bytes(range(250)) * 40)
    if kind == "generated":
        generator = {"key": "x/{{z}}.{{y}}.{{x}}", "url": "archive-{{z}}.bin", "offset": "{{y * 100 + x}}", "length": 1}
        dimensions = {"z": {"stop": 1000}, "y": {"stop": 100}, "x": {"stop": 100}}
        return write(folder / "refs.json", document, gen=[generator | {"dimensions": dimensions}])
    if kind == "json":
        lines = "".join(f'"x/@.{at // 100}.{at % 100}":["archive-@.bin",{at},1],' for at in range(10_000)).encode()
        with (folder / "refs.json").open("wb") as file:
            file.write(b"{")
            file.writelines(
                lines.replace(b"@", name.encode()) for name in map(str, random.Random(0).sample(range(1000), 1000))
            )
            file.write(json.dumps(document)[1:].encode())
        return folder / "refs.json"
    path = write_parquet(folder / "refs.parq", GROUP | document, 100_000)
    (path / "x").mkdir()
    numbers, offsets = np.arange(10, dtype="i4").repeat(10_000), np.tile(np.arange(10_000), 10)
    for number in range(100):
        paths = pa.DictionaryArray.from_arrays(numbers, [f"archive-{10 * number + at}.bin" for at in range(10)])
        table = pa.table({"path": paths, "offset": offsets, "size": np.ones(100_000, int)})
        pq.write_table(table, path / f"x/refs.{number}.parq")
    return path


@linux_only("it reads the peak of memory from /proc")
@pytest.mark.parametrize("kind", ["json", "generated", "parquet"])
def test_ten_million_chunks_open_and_read_in_200_mb(tmp_path, kind):
    code = """
        import re, sys, slabwise
        value = slabwise.dataset(sys.argv[1], "x")[777, 3, 14]
        print(value, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    value, peak_kib = map(int, run_python(code, path := ten_million(tmp_path, kind)).split())
    if path.is_file():
        path.unlink()
    print(f"{kind}: {peak_kib * 1024 / 1e6:.0f} MB")
    assert value == 314 % 250 and peak_kib * 1024 < 200e6

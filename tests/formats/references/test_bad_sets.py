import gzip
import json
import os
import shutil
import sys

import numcodecs
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_same, raises
from reference_sets import ARRAY, GROUP, rows, write, write_either, write_parquet, zarray

import slabwise as sw

BAD_BASE64 = "base64:A", "base64:AAA", "base64:AA!A", "base64:AA==AA=="


@pytest.fixture(params=["local", "remote"])
def name(request, server):
    """How a set names a file."""
    return str if request.param == "local" else lambda path: server.url(path.name)


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_missing_source_is_named_and_the_others_still_read(tmp_path, kind, name, is_whole):
    refs = rows(tmp_path, name, fill_value=0)
    refs["x/3.0"] = refs["x/3.0"][: 1 if is_whole else 3]
    x = sw.dataset(write_either(kind, tmp_path, refs), "x")
    (tmp_path / "1.bin").unlink()
    with raises(FileNotFoundError, "refs.", name(tmp_path / "1.bin")):
        x[3]
    assert_same(x[:2], ARRAY[:2])


def test_a_source_that_goes_missing_later_is_named(tmp_path, kind, name):
    x = sw.dataset(write_either(kind, tmp_path, rows(tmp_path, name, fill_value=0)), "x")
    assert_same(x[2], ARRAY[2])
    (tmp_path / "1.bin").unlink()
    with raises(OSError, name(tmp_path / "1.bin")):
        x[3]


@pytest.mark.parametrize("kept", [0, 8, -1])
def test_a_short_source_is_named(tmp_path, kind, name, kept):
    path = write_either(kind, tmp_path, rows(tmp_path, name))
    (tmp_path / "1.bin").write_bytes((tmp_path / "1.bin").read_bytes()[:kept])
    for key in (3, ...):
        with raises(OSError, "refs.", name(tmp_path / "1.bin")):
            sw.dataset(path, "x")[key]


@pytest.mark.parametrize("length", [0, 23, 25])
def test_an_uncompressed_chunk_must_have_its_size(tmp_path, name, length):
    (tmp_path / "0.bin").write_bytes(bytes(100))
    refs = {"x/.zarray": zarray([6], [6]), "x/0": [name(tmp_path / "0.bin"), 1, length]}
    with raises(OSError, "0.bin"):
        sw.dataset(write(tmp_path / "refs.json", refs), "x")[...]


def test_two_versions_of_a_source_are_never_mixed(tmp_path, kind, name):
    path = write_either(kind, tmp_path, rows(tmp_path, name))
    x = sw.dataset(path, "x")
    assert_same(x[2], ARRAY[2])
    os.utime(tmp_path / "1.bin", (1, 1))
    with raises(OSError, name(tmp_path / "1.bin"), "changed"):
        x[3]
    assert_same(sw.dataset(path, "x")[...], ARRAY)


def test_a_folder_is_no_source(tmp_path):
    with raises(OSError, tmp_path):
        sw.dataset(write(tmp_path / "refs.json", rows(tmp_path, lambda path: str(path.parent))), "x")[0]


@pytest.mark.parametrize(
    "value",
    [
        [],
        ["a", 1],
        ["a", 1, 2, 3],
        ["a", -1, 2],
        ["a", 1, 2.5],
        ["a", "1", 2],
        ["a", 2**64, 1],
        [None, 1, 2],
        5,
        None,
        *BAD_BASE64,
    ],
)
@pytest.mark.parametrize("version", [0, 1])
def test_a_malformed_reference_is_named(tmp_path, value, version):
    refs = rows(tmp_path) | {"x/2.0": value}
    (path := tmp_path / "refs.json").write_text(json.dumps({"version": 1, "refs": refs} if version else refs))
    with raises(OSError, path, "'x/2.0'"):
        sw.open(path)


@pytest.mark.parametrize("chunk", ["x/0", "x/0.0.0", "x/00.0", "x/c/0/0"])
def test_chunks_that_are_named_in_another_way_are_not_taken_for_unlisted(tmp_path, chunk):
    with raises(OSError, chunk, "x/0.0"):
        sw.dataset(write(tmp_path / "refs.json", {"x/.zarray": zarray([1, 1], [1, 1], "|u1"), chunk: "A"}), "x")[...]


@pytest.mark.parametrize("compress", [bytes, gzip.compress, numcodecs.Zstd().encode])
def test_a_set_that_is_cut_anywhere_is_refused(tmp_path, compress):
    whole = compress(write(path := tmp_path / "refs.json", rows(tmp_path)).read_bytes())
    for size in [*range(1, len(whole), 7), len(whole) - 1]:
        path.write_bytes(whole[:size])
        with raises(OSError, path):
            sw.open(path)
    path.write_bytes(whole[:-1])
    with raises(OSError, "copied in full" if compress is bytes else path):
        sw.open(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"name": "a", "version": "1.0", "list": [1, 2]}', "is not an HDF5"),
        ("{}", "is not an HDF5"),
        ('{"version": 2, "refs": {".zgroup": "{}"}}', "version 2"),
        ('{"version": 1, "refs": {".zgroup": "{}"}, "slabwise": {"version": 2}}', "Update slabwise"),
        ('{".zgroup": "{}"} {}', "at byte 18"),
        ('{".zgroup": "{}",}', "not valid JSON"),
        ("{'.zgroup': '{}'}", "not valid JSON"),
        ('{".zgroup": "{"}', ".zgroup"),
        ('{"version": 1, "gen": [{"key": "a", "url": "b", "offset": "1", "dimensions": {}}]}', "both an offset"),
        ('{"version": 1, "gen": [{"key": "a", "url": "b", "dimensions": {"i": {"step": 0}}}]}', "dimension"),
    ],
)
def test_other_json_is_refused(tmp_path, text, cause):
    (path := tmp_path / "refs.json").write_text(text)
    with raises(OSError, path, cause):
        sw.open(path)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("ftp://host/a", "ftp://"),
        ("zip://a::https://user:secret@host/b", "chain"),
        ("cache::s3://b/a", "chain"),
        ("/a\ud800", "character"),
        ("/a\0", "character"),
    ],
)
def test_a_source_that_cannot_be_reached_is_refused(tmp_path, source, cause):
    with raises(OSError, "refs.json", cause) as caught:
        sw.dataset(write(tmp_path / "refs.json", rows(tmp_path, lambda _: source)), "x")[0]
    assert "secret" not in str(caught.value)


def test_an_unknown_codec_is_named(tmp_path):
    refs = GROUP | {"x/.zarray": zarray([2], [2], filters=[{"id": "grib", "var": "t"}])}
    with raises(OSError, "'grib'"):
        sw.dataset(write(tmp_path / "refs.json", refs), "x")[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.slice(0, 2), "ends after 2 rows"),
        (lambda table: pa.concat_tables([table, table]), "6 rows"),
        (lambda table: table.drop_columns(["path", "raw"]), "neither the column"),
        (lambda table: table.drop_columns("size"), "valid offset and size"),
        (lambda table: table.set_column(1, "offset", [[6, None, 6]]), "valid offset and size"),
        (lambda table: table.set_column(1, "offset", [[6, 1.5, 6]]), "valid offset and size"),
        (lambda table: table.set_column(1, "offset", [["6"] * 3]), "in place of integers"),
        (lambda table: table.set_column(0, "path", [[1, 2, 3]]), "in place of text"),
        (None, "cannot be read as Parquet"),
    ],
)
def test_a_damaged_partition_is_named(tmp_path, change, cause):
    path = write_parquet(tmp_path / "refs.parq", rows(tmp_path))
    partition = path / "x/refs.0.parq"
    if change:
        pq.write_table(change(pq.read_table(partition)), partition)
    else:
        partition.write_bytes(partition.read_bytes()[:-9])
    x = sw.dataset(path, "x")
    with raises(OSError, path, "x/refs.0.parq", cause):
        x[...]
    assert_same(x[3], ARRAY[3])


def test_a_parquet_set_that_is_deleted_does_not_read_as_fill(tmp_path, server):
    path = write_parquet(tmp_path / "refs.parq", rows(tmp_path, lambda path: server.url(path.name)))
    both = sw.dataset(path, "x"), sw.dataset(server.url("refs.parq"), "x")
    shutil.rmtree(path)
    for x in both:
        with raises(OSError, "refs.parq"):
            x[3]


def test_parquet_names_its_extra(tmp_path, monkeypatch):
    path = write_parquet(tmp_path / "refs.parq", rows(tmp_path))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with raises(ImportError, "slabwise[arrow]"):
        sw.dataset(path, "x")[0]

import base64
import gzip
import io
import json
import pickle
import random
import zlib
from unittest import mock

import numcodecs
import numpy as np
import pytest
import zarr
from helpers import assert_same, raises, values
from reference_sets import ARRAY, GROUP, rows, through_zarr, write, write_either, write_parquet, zarray

import slabwise as sw
from slabwise._formats.references import json_set, text


def read(path, name="x"):
    return sw.dataset(path, name)[...]


def test_a_set_is_a_tree_of_arrays(tmp_path, kind):
    refs = rows(tmp_path) | {".zattrs": '{"title": "t"}', "x/.zattrs": '{"_ARRAY_DIMENSIONS": ["a", "b"]}'}
    with sw.open(write_either(kind, tmp_path, refs)) as file:
        assert list(file) == ["x"] and file.attrs["title"] == "t"
        x = file["x"]
        assert (x.dims, x.chunks, x.compression) == (("a", "b"), (1, 6), "gzip")
        assert_same(x[...], ARRAY)
        assert_same(x[[3, 0], ::-2], ARRAY[[3, 0], ::-2])
        assert_same(pickle.loads(pickle.dumps(x))[1:3], ARRAY[1:3])
        assert x.lazy[...].max() == ARRAY.max() and x.lazy[:2].explain().chunks == 2


def test_chunks_may_be_embedded_whole_files_or_unlisted(tmp_path, kind):
    letters = np.frombuffer(b'a"\\\n\0/', "u1")
    (tmp_path / "whole").write_bytes(bytes(range(6)))
    embedded = bytes(range(250, 256))
    refs = GROUP | {"g/x/.zarray": zarray([4, 6], [1, 6], "|u1", fill_value=9), "g/x/0.0": [str(tmp_path / "whole")]}
    if kind == "json":
        refs |= {"g/x/1.0": letters.tobytes().decode(), "g/x/3.0": "base64:" + base64.b64encode(embedded).decode()}
    else:
        refs |= {"g/x/1.0": letters.tobytes(), "g/x/3.0": embedded}
    expected = np.array([range(6), letters, [9] * 6, list(embedded)], "u1")
    assert_same(read(write_either(kind, tmp_path, refs), "g/x"), expected)


def test_a_partition_that_was_never_written_has_no_chunks(tmp_path):
    refs = rows(tmp_path, fill_value=5)
    del refs["x/3.0"]
    path = write_parquet(tmp_path / "refs.parq", refs)
    assert not (path / "x/refs.1.parq").exists()
    assert_same(read(path)[2:], np.array([ARRAY[2], [5] * 6], "i4"))
    assert_same(read(path / ".zmetadata")[0], ARRAY[0])


@pytest.mark.parametrize("separator", [".", "/"])
def test_fortran_order_and_either_separator(tmp_path, kind, separator):
    refs = GROUP | {"x/.zarray": zarray([4, 6], [2, 2], ">i4", order="F")}
    for y, x in np.ndindex(2, 3):
        (tmp_path / f"{y}{x}").write_bytes(ARRAY[2 * y :][:2, 2 * x :][:, :2].astype(">i4").tobytes("F"))
        refs[f"x/{y}{separator if kind == 'json' else '.'}{x}"] = [str(tmp_path / f"{y}{x}"), 0, 16]
    assert np.array_equal(read(write_either(kind, tmp_path, refs)), ARRAY)


@pytest.mark.parametrize("name", ["s/0", "s/"])
def test_a_scalar_as_kerchunk_and_virtualizarr_name_it(tmp_path, name):
    assert read(write(tmp_path / "refs.json", {"s/.zarray": zarray([], [], "|u1"), name: "A"}), "s") == 65


@pytest.mark.parametrize("shards", [None, (2, 6)])
def test_version_3_with_documents_that_are_references(tmp_path, shards):
    zarr.create_group(tmp_path / "a.zarr").create_array("x", data=ARRAY, chunks=(1, 3), shards=shards)
    packed, refs = b"", {}
    for file in filter(lambda each: each.is_file(), (tmp_path / "a.zarr").rglob("*")):
        name = file.relative_to(tmp_path / "a.zarr").as_posix()
        refs[name] = [str(file)] if name.endswith("0/0") else ["packed", len(packed), file.stat().st_size]
        packed += file.read_bytes()
    (tmp_path / "packed").write_bytes(packed)
    assert_same(read(write(tmp_path / "refs.json", refs)), ARRAY)


SPELLINGS = {
    "version 0": lambda refs: json.dumps(refs).encode(),
    "no version": lambda refs: json.dumps({"refs": refs}).encode(),
    "sorted and indented": lambda refs: json.dumps({"version": 1, "refs": refs}, sort_keys=True, indent="\t").encode(),
    "from Windows": lambda refs: json.dumps(refs, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
    "from PowerShell": lambda refs: json.dumps(refs, ensure_ascii=False).encode("utf-16"),
    "unescaped": lambda refs: b"\n  " + json.dumps(refs, ensure_ascii=False).encode() + b"\n\n",
    "by ujson": lambda refs: json.dumps(refs, separators=(",", ":")).replace("/", "\\/").encode(),
    "other fields": lambda refs: json.dumps({"a": [1, {"]": "\\"}], "b": None, "refs": refs, "version": 1}).encode(),
    "objects": lambda refs: json.dumps({k: json.loads(v) if "." in k[-7:-3] else v for k, v in refs.items()}).encode(),
    "floats": lambda refs: json.dumps(json.loads(json.dumps(refs), parse_int=float)).encode(),
    "gzip": lambda refs: b"".join(map(gzip.compress, json.dumps(refs).encode().partition(b","))),
    "zstd": lambda refs: b"".join(map(numcodecs.Zstd().encode, json.dumps(refs).encode().partition(b","))),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_values(tmp_path, spelling, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 7)
    (folder := tmp_path / "ä \N{SUN WITH FACE} {{x}}").mkdir()
    (tmp_path / "refs").write_bytes(SPELLINGS[spelling](rows(folder)))
    assert_same(read(tmp_path / "refs"), ARRAY)


def test_a_block_may_end_anywhere(tmp_path, monkeypatch):
    (folder := tmp_path / "\N{SUN WITH FACE}").mkdir()
    monkeypatch.setattr(text, "_BLOCK_BYTES", 1)
    refs = {"padding": " " * 2**16} | rows(folder) | {".zattrs": {"a": ['"}', 1.5]}}
    with sw.open(write(tmp_path / "refs.json", refs)) as file:
        assert file.attrs["a"] == ['"}', 1.5]
        assert_same(file["x"][...], ARRAY)


def test_many_references_in_any_order_of_which_the_last_counts(tmp_path):
    expected, rng = values((70, 30, 40), "u1"), random.Random(0)
    (tmp_path / "bytes").write_bytes(bytes(range(256)))
    right = [f'"x/{z}.{y}.{x}":["bytes",{value},1]' for (z, y, x), value in np.ndenumerate(expected)]
    rng.shuffle(right)
    wrong = [line.partition(":")[0] + ':"?"' for line in right[::3]]
    document = f'"x/.zarray":{zarray(expected.shape, [1, 1, 1], "|u1")}'
    (tmp_path / "refs.json").write_text("{" + ",".join([*wrong, *right, document]) + "}")
    assert_same(read(tmp_path / "refs.json"), expected)


def test_a_relative_path_starts_at_the_set_or_the_working_folder(tmp_path, monkeypatch, kind):
    (tmp_path / "sets").mkdir()
    beside = write_either(kind, tmp_path, rows(tmp_path, lambda path: path.name))
    below = write_either(kind, tmp_path / "sets", rows(tmp_path, lambda path: path.name))
    assert_same(read(beside), ARRAY)
    monkeypatch.chdir(tmp_path)
    assert_same(read(beside), ARRAY)
    assert_same(read(below), ARRAY)
    rows(tmp_path / "sets")
    with raises(ValueError, tmp_path / "0.bin", tmp_path / "sets" / "0.bin", "may mean"):
        sw.dataset(below, "x")[0]


def test_file_urls(tmp_path):
    assert_same(read(write(tmp_path / "refs.json", rows(tmp_path, lambda path: f"file://{path.as_posix()}"))), ARRAY)


def test_a_set_that_is_rewritten_is_followed(tmp_path, kind):
    refs = rows(tmp_path)
    x = sw.dataset(write_either(kind, tmp_path, refs), "x")
    assert_same(x[0], ARRAY[0])
    write_either(kind, tmp_path, refs | {"x/0.0": refs["x/3.0"]})
    assert_same(x[0], ARRAY[3])


@pytest.mark.parametrize("wrap", [dict, lambda refs: {"version": 1, "refs": refs}])
def test_a_dict_as_kerchunk_returns_it(tmp_path, wrap):
    refs = rows(tmp_path) | {"x/1.0": zlib.compress(ARRAY[1].tobytes())}
    refs["x/0.0"] = (refs["x/0.0"][0], *map(np.int64, refs["x/0.0"][1:]))
    assert_same(pickle.loads(pickle.dumps(sw.dataset(wrap(refs), "x")))[...], ARRAY)


def test_a_set_in_a_file_object_may_hold_its_own_chunks():
    text = json.dumps({".zarray": zarray([2], [2], "|u1"), "0": "AB"})
    assert sw.dataset(io.BytesIO(text.encode()))[...].tolist() == [65, 66]


def test_sets_are_joined_without_being_scanned_again_and_feed_a_loader(tmp_path, monkeypatch):
    path, scans = write(tmp_path / "refs.json", rows(tmp_path)), mock.Mock(wraps=json_set.json_blocks)
    monkeypatch.setattr(json_set, "json_blocks", scans)
    both = sw.concat([x := sw.dataset(path, "x"), x.lazy[::-1]])
    assert_same(both[...], np.concatenate([ARRAY, ARRAY[::-1]]))
    assert scans.call_count == 1
    for source in (x, sw.concat(sw.files(tmp_path, "*.json", member="x"))):
        batches = sw.Loader({"x": source}, batch_size=2, shuffle=False)
        assert_same(np.concatenate([np.array(batch["x"]) for batch in batches]), ARRAY)


def test_an_hdf5_file_may_start_with_json(tmp_path):
    import h5py

    with h5py.File(path := tmp_path / "a.h5", "w", userblock_size=512) as file:
        file["x"] = ARRAY
    with path.open("r+b") as file:
        file.write(json.dumps(GROUP).encode())
    assert_same(read(path), ARRAY)


def generated(tmp_path, **fields):
    for number in range(2):
        (tmp_path / f"part_{number}.bin").write_bytes(b"head" + ARRAY[2 * number :][:2].tobytes())
    generator = {
        "key": "x/{{ i }}.{{j}}",
        "url": "{{ f(stem='part', n=i // 2) }}",
        "offset": "{{ 4 + (i % 2 * 2 - -j) * 12 }}",
        "length": "12",
        "dimensions": {"i": {"start": 3, "stop": -1, "step": -1}, "j": [0, 1]},
    }
    templates = {"u": str(tmp_path), "if": "part_0", "f": tmp_path.as_posix() + "/{{stem}}_{{n}}.bin"}
    return GROUP | {"x/.zarray": zarray([4, 6], [1, 3])}, {"templates": templates, "gen": [generator | fields]}


def test_templates_and_generators_give_what_jinja_gives(tmp_path):
    import fsspec

    refs, fields = generated(tmp_path)
    refs |= {"y/.zarray": zarray([6], [6]), "y/0": ["{{u}}/{{ f(stem='x', n=1) }}"], "x/0.0": "overridden"}
    refs |= {"z/.zarray": zarray([6], [6]), "z/0": ["{{u}}/part_{{ 3 - 2 }}.bin", 4, 24]}
    path = write(tmp_path / "refs.json", refs, **fields)
    expanded = fsspec.filesystem("reference", fo=str(path), simple_templates=False, skip_instance_cache=True).references
    assert_same(through_zarr(write(tmp_path / "expanded.json", expanded), "x"), ARRAY)
    assert_same(read(path), ARRAY)
    assert_same(read(path, "z"), ARRAY[2])


def test_names_that_python_reserves_and_generators_of_whole_files(tmp_path):
    refs, fields = generated(tmp_path)
    refs |= {"y/.zarray": zarray([6], [6]), "y/0": ["{{u}}/{{if}}.bin", 4, 24], "z/.zarray": zarray([4], [2], "|u1")}
    for number in range(2):
        (tmp_path / f"{number}.raw").write_bytes(bytes([number, 7]))
    fields["gen"] = [{"key": "z/{{n}}", "url": "{{n}}.{{e}}", "dimensions": {"n": {"stop": 2}, "e": ["raw"]}}]
    path = write(tmp_path / "refs.json", refs, **fields)
    assert_same(read(path, "y"), ARRAY[0])
    assert read(path, "z").tolist() == [0, 7, 1, 7]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ __import__('pathlib').Path('ran').touch() }}", "as code"),
        ("{{ u.__class__ }}", "as code"),
        ("{{ open('ran', 'w') }}", "unknown name 'open'"),
        ("{% for a in u %}{% endfor %}", "as code"),
        ("{{ u | upper }}", "as code"),
        ("{{ 9 ** 9 ** 9 }}", "as code"),
        ("{{ u * 1000000000 }}", "as code"),
        ("{{ i / 2 }}", "as code"),
        ("{{ i", "as code"),
        ("{{ f(**u) }}", "as code"),
        ("{{ missing }}", "unknown name 'missing'"),
        ("{{ f }}", "unknown name 'stem'"),
        ("{{ 1 // i }}", "divides by zero"),
        ("{{ 4000000000 * 4000000000 * i }}", "too large"),
        ("{{u}}" * 1000, "limit of 8,192"),
    ],
)
def test_a_template_is_never_run(tmp_path, monkeypatch, template, cause):
    monkeypatch.chdir(tmp_path)
    refs, fields = generated(tmp_path, url=template)
    with raises(OSError, "refs.json", "template", cause):
        sw.open(write(tmp_path / "refs.json", refs, **fields))
    refs["x/0.0"] = [template.replace(" i", " 0").replace("{%", "{{u}}{%"), 0, 12]
    if cause != "too large":
        with raises(OSError, "refs.json", "template"):
            read(write(tmp_path / "refs.json", refs, templates=fields["templates"]))
    assert not (tmp_path / "ran").exists()

"""What is unknown is refused by its name, and what is damaged never passes for the fill value."""

import bz2
import json
import os
import pickle
import struct
import zipfile

import google_crc32c
import numpy as np
import pytest
import zarr
from helpers import assert_same, not_on_windows, overwrite, raises, run_python, symlink, values
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, ZstdCodec

import slabwise as sw

ARRAY = values((8, 50))
BYTES = {"name": "bytes", "configuration": {"endian": "little"}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.zarr"


def create(path, **options):
    zarr.create_array(path, data=ARRAY, chunks=(2, 50), **options)


def edit(path, **changes):
    file = path / "zarr.json" if (path / "zarr.json").exists() else path / ".zarray"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def sharding(chunks, **settings):
    return {
        "name": "sharding_indexed",
        "configuration": {"chunk_shape": chunks, "codecs": [BYTES], "index_codecs": [BYTES]} | settings,
    }


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"codecs": [BYTES, {"name": "sparkle"}]}, "codec 'sparkle'"),
        ({"codecs": [sharding([1, 50], codecs=[BYTES, "sparkle"])]}, "codec 'sparkle'"),
        ({"data_type": "float12"}, "data type 'float12'"),
        ({"data_type": {"name": "optional", "configuration": {}}}, "data type 'optional'"),
        ({"chunk_grid": {"name": "rectilinear"}}, "chunk grid 'rectilinear'"),
        ({"chunk_key_encoding": {"name": "hashed"}}, "encoding 'hashed'"),
        ({"storage_transformers": [{"name": "manifest"}]}, "transformer 'manifest'"),
        ({"offset": {"by": 1}}, "extension 'offset'"),
        ({"offset": {"must_understand": True}}, "extension 'offset'"),
        ({"zarr_format": 4}, "version 4"),
    ],
)
def test_the_unknown_is_refused_by_its_name(path, changes, name):
    create(path)
    edit(path, **changes)
    with raises(OSError, path, name):
        sw.dataset(path)[...]


def test_an_optional_extension_is_ignored(path):
    create(path)
    edit(path, hint={"must_understand": False})
    assert_same(sw.dataset(path)[...], ARRAY)


class Bomb:
    def __init__(self, mark):
        self.mark = str(mark)

    def __reduce__(self):
        return os.mkdir, (self.mark,)


@pytest.mark.parametrize("changes", [{"dtype": "|O", "filters": [{"id": "pickle"}]}, {"compressor": {"id": "pickle"}}])
def test_nothing_is_unpickled(path, changes):
    create(path, zarr_format=2, compressors=None)
    edit(path, **changes)
    (path / "0.0").write_bytes(pickle.dumps(Bomb(path / "ran")))
    with raises(ValueError, "never loads a pickle"):
        sw.dataset(path)[...]
    assert not (path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shape": [8, -1]}, "shape cannot be [8, -1]"),
        ({"shape": [1] * 65}, "the limit is 64"),
        ({"shape": [2**40, 2**40]}, "too large to address"),
        ({"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [0, 50]}}}, "chunk shape"),
        ({"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [2**20, 2**20]}}}, "the limit of"),
        ({"chunk_key_encoding": {"name": "default", "configuration": {"separator": "/../"}}}, "separator"),
        ({"fill_value": 2**40}, "fill value"),
        ({"fill_value": 0.5}, "fill value"),
        ({"codecs": []}, "none of its codecs"),
        ({"codecs": ["zstd", BYTES]}, "out of order"),
        ({"codecs": [sharding([2, 7])]}, "do not divide"),
        ({"codecs": [sharding([2, 50], codecs=[sharding([2, 50])])] * 40}, "codecs"),
    ],
)
def test_impossible_metadata(path, changes, cause):
    create(path)
    edit(path, **changes)
    with raises(OSError, path, cause):
        sw.dataset(path)[...]


@pytest.mark.parametrize("text", ["", "{", "[]", "[" * 100_000])
def test_a_document_that_is_no_json_object(path, text):
    create(path)
    (path / "zarr.json").write_text(text)
    with raises(OSError, "zarr.json is damaged"):
        sw.open(path)


@pytest.mark.parametrize(
    "codec", [None, ZstdCodec(), GzipCodec(), BloscCodec(), Crc32cCodec()], ids=lambda codec: type(codec).__name__
)
@pytest.mark.parametrize("harm", ["emptied", "cut", "grown"])
def test_a_damaged_chunk_raises(path, codec, harm, either_code_path):
    create(path, compressors=codec)
    os.truncate(chunk := path / "c/1/0", {"emptied": 0, "cut": chunk.stat().st_size - 5, "grown": 2**21}[harm])
    with raises(OSError, path, "chunk (1, 0) of /data"):
        sw.dataset(path)[...]
    assert_same(sw.dataset(path)[4:], ARRAY[4:])


def test_a_wrong_checksum_raises(path):
    create(path, compressors=Crc32cCodec())
    overwrite(path / "c/1/0", 9, b"\x7f")
    with raises(OSError, "chunk (1, 0)", "CRC-32C"):
        sw.dataset(path)[2, 40]


@pytest.mark.parametrize(
    "obstacle",
    ["folder", "file above", "dead link", pytest.param("pipe", marks=not_on_windows("keeps no pipes in folders"))],
)
def test_only_an_absent_chunk_is_the_fill_value(path, obstacle):
    create(path, fill_value=-1)
    (chunk := path / "c/1/0").unlink()
    assert (sw.dataset(path)[2:4] == -1).all()
    if obstacle == "file above":
        chunk.parent.rmdir()
    {
        "folder": chunk.mkdir,
        "file above": chunk.parent.touch,
        "dead link": lambda: symlink(chunk, "nowhere"),
        "pipe": lambda: os.mkfifo(chunk),
    }[obstacle]()
    with raises(OSError, "chunk (1, 0)"):
        sw.dataset(path)[2:4]


def zipped(path, **extra):
    with zipfile.ZipFile(name := path.with_suffix(".zip"), "w") as archive:
        for file in filter(os.path.isfile, path.rglob("*")):
            archive.write(file, file.relative_to(path))
        for member, data in extra.items():
            archive.writestr(member, data)
    return name


@pytest.mark.parametrize("harm", ["checksum", "past the end", "half absent", "short"])
@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_damaged_shard_index_raises(path, harm, is_zipped):
    create(path, shards=(4, 50))
    data = bytearray((shard := path / "c/1/0").read_bytes())
    data[-36:-20] = struct.pack("<QQ", *{"half absent": (2**64 - 1, 5)}.get(harm, (len(data) - 3, 9)))
    if harm != "checksum":
        data[-4:] = struct.pack("<I", google_crc32c.value(bytes(data[-36:-4])))
    shard.write_bytes(data[:20] if harm == "short" else data)
    with raises(
        OSError, "chunk (2, 0)", {"checksum": "CRC-32C", "short": "too short"}.get(harm, "past the shard's end")
    ):
        sw.dataset(zipped(path) if is_zipped else path)[4]


def test_a_member_of_a_zip_has_its_checksum_checked(path):
    create(path, compressors=None)
    archive = zipped(path)
    overwrite(archive, archive.read_bytes().index(ARRAY[2].tobytes()), b"\xff")
    with raises(OSError, "chunk (1, 0)", "CRC-32"):
        sw.dataset(archive)[3]


@pytest.mark.parametrize("data", [b"\2\0\0\0\1\0\0\0a", b"\3\0\0\0", b"\2\0\0\0\1\0\0\0\xff\0\0\0\0"])
def test_damaged_strings_raise(path, data):
    zarr.create_array(path, data=np.array(["a", "b"], "T"), compressors=None)
    (path / "c/0").write_bytes(data)
    with raises(OSError, "chunk (0,)", "strings"):
        sw.dataset(path)[...]


def test_a_bomb_is_stopped_near_the_size_of_its_chunk(path):
    create(path, zarr_format=2)
    edit(path, compressor={"id": "bz2"})
    (path / "0.0").write_bytes(bz2.compress(bytes(2**23), 1))
    with raises(OSError, "chunk (0, 0)", "does not end where it should"):
        sw.dataset(path)[0]


def test_names_never_lead_outside_the_store(path):
    zarr.open_group(path).create_array("inside", data=ARRAY)
    create(path.with_name("secret"))
    document = (path / "inside/zarr.json").read_text()
    archive = zipped(path, **{"../secret/zarr.json": document, "/etc/zarr.json": document})
    for source in (path, archive):
        with sw.open(source) as file:
            assert list(file) == ["inside"]
            for name in ("../secret", "inside/../../secret", str(path.with_name("secret")), "a\0b"):
                assert name not in file
                with raises(KeyError):
                    file[name]


def test_a_python_without_lzma_and_bz2_refuses_only_those_codecs(tmp_path):
    for codec in ("zlib", "lzma", "bz2"):
        create(tmp_path / codec, zarr_format=2, compressors={"id": codec})
    code = """
import sys
sys.modules.update(dict.fromkeys(["lzma", "_lzma", "bz2", "_bz2"]))
import slabwise as sw
assert sw.dataset(sys.argv[1] + "/zlib")[...].shape == (8, 50)
for codec in ("lzma", "bz2"):
    try:
        sw.dataset(f"{sys.argv[1]}/{codec}")[...]
    except sw.Error as error:
        assert f"'{codec}', but this Python was built without" in str(error), error
    else:
        raise AssertionError(codec)
"""
    run_python(code, tmp_path)

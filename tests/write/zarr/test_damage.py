"""A write to a store with damaged documents or chunks works, or raises an error of slabwise's."""

import copy
import json
import random
import shutil
from contextlib import suppress

import numcodecs
import numpy as np
import pytest
import zarr
from helpers import values
from hypothesis import settings
from zarr import codecs

import slabwise as sw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore::zarr.errors.ZarrUserWarning")
ODD = [None, True, -1, 0, 3, 2**70, 0.5, "", "x", "../x", [], [1], [[1], [2]], [0, 0], {}, {"name": "bytes"}]
RECORD = {"version": 1, "shapes": {"x": [[6, 8], [7, 8]]}}
LAYOUTS = [
    {"chunks": (2, 4), "shards": (4, 8), "compressors": codecs.BloscCodec(), "dimension_names": ["t", "unnamed_8"]},
    {"chunks": (4, 4), "compressors": [codecs.GzipCodec(), codecs.BloscCodec(cname="zstd")]},
    {"chunks": (4, 4), "zarr_format": 2, "filters": [numcodecs.FixedScaleOffset(0, 1, "f4", "i4")]},
    {"chunks": (4, 4), "zarr_format": 2, "filters": [numcodecs.BitRound(9)], "compressors": numcodecs.LZMA()},
]
CALLS = [
    lambda file: file["x"].__setitem__((1, slice(1, None)), 3),
    lambda file: file.append("x", np.ones((1, 8), "f4")),
    lambda file: file["x"].resize((3, 5)),
    lambda file: file["x"].attrs.update(a=1),
    lambda file: file.write("y", [1], dims="t"),
    lambda file: file.append("x", np.ones((1, 8), "f4"), dim="t", dims=("t", None)),
    lambda file: file.__delitem__("x"),
]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def damaged(data, chance):
    with suppress(ValueError):
        if found := list(places(document := json.loads(data))):
            holder, key = chance.choice(found)
            holder[key] = copy.deepcopy(chance.choice(ODD))
            return json.dumps(document).encode()
    at = chance.randrange(len(data))
    return data[:at] + chance.choice([b"", b"\xff" * 8, b"\0"]) + data[at + chance.choice([1, 8, 999]) :]


@pytest.mark.parametrize("layout", range(len(LAYOUTS)))
def test_writing_beside_damage(tmp_path, layout):
    options, start, path = dict(LAYOUTS[layout]), tmp_path / "start", tmp_path / "a.zarr"
    group = zarr.open_group(start, zarr_format=options.pop("zarr_format", 3))
    group.create_array("x", data=values((6, 8)).astype("f4"), **options)
    group.attrs.update({"slabwise_append": RECORD} if layout % 2 else {})
    zarr.consolidate_metadata(start)
    outcomes = set()
    for seed in range(settings().max_examples // 16 + 2):
        chance = random.Random(seed)
        shutil.copytree(start, path)
        files = sorted(each for each in path.rglob("*") if each.is_file())
        file = chance.choice(files + 3 * [each for each in files if each.name.startswith(("zarr", ".z"))])
        file.write_bytes(damaged(file.read_bytes(), chance))
        for call in CALLS:
            try:
                with sw.open(path, "a") as opened:
                    call(opened)
                outcomes.add("worked")
            except sw.Error:
                outcomes.add("refused")
        shutil.rmtree(path)
    assert outcomes == {"worked", "refused"} and list(tmp_path.iterdir()) == [start]

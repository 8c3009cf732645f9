"""Batches that go straight to a device equal those on the host."""

import numpy as np
import pytest
from helpers import FILTERS, assert_same, chunk_info, in_use, moved, overwrite, raises, values, work, write

import slabwise as sw

SAMPLES = values((23, 3, 40, 50), "u2") % 11
LZ4 = {"chunks": (1, 3, 40, 50), **FILTERS["lz4"]}


def one_file(folder, **options):
    write(folder / "all.h5", SAMPLES, **options)
    return sw.dataset(folder / "all.h5")


def a_file_each(folder, **options):
    for number, sample in enumerate(SAMPLES):
        write(folder / f"{number:02}.h5", sample.astype("u4") if number == 5 else sample, **options)
    return sw.files(folder)


def joined(folder):
    for number, part in enumerate(np.split(SAMPLES, [4, 15])):
        write(folder / f"{number}.h5", part, **LZ4)
    return sw.concat(sw.files(folder))


SOURCES = {
    "plain rows": one_file,
    "a chunk for each row": lambda folder: one_file(folder, **LZ4),
    "shared chunks": lambda folder: one_file(folder, chunks=(5, 2, 16, 32), **FILTERS["shuffle+gzip"]),
    "a slice": lambda folder: one_file(folder, **LZ4).lazy[::-2, :, 1:].transpose(0, 2, 3, 1),
    "files": lambda folder: a_file_each(folder, chunks=(3, 20, 50), **FILTERS["bitshuffle-lz4"]),
    "joined": joined,
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("decode", ["auto", "host", "device"])
@pytest.mark.parametrize("options", [{}, {"crop": (7, 2), "last_batch": "repeat"}], ids=["whole", "cropped"])
def test_any_source(gpu, tmp_path, source, decode, options):
    samples = SOURCES[source](tmp_path)
    fields, before = {"x": samples, "y": np.arange(len(samples))}, in_use(gpu)
    options = {"batch_size": 6, "seed": 1, "dtype": {"x": "f4"}, **options}
    with work() as done, sw.config(cache=0):
        batches = list(sw.Loader(fields, device=gpu, decode=decode, **options))
    assert not (decode == "device" and done["decoded"])
    for found, expected in zip(batches, sw.Loader(fields, **options), strict=True):
        assert_same(found["x"].numpy(), expected["x"])
        assert_same(found["y"].numpy(), expected["y"])
    del batches, found
    assert in_use(gpu) == before


def test_a_widened_batch_crosses_the_bus_in_its_stored_type(gpu, tmp_path):
    with moved(gpu) as counts:
        (batch,) = sw.Loader({"x": one_file(tmp_path)}, batch_size=23, dtype="f8", device=gpu)
    assert counts["into"] == SAMPLES.nbytes
    assert_same(batch["x"].numpy(), SAMPLES[batch.indices].astype("f8"))


@pytest.mark.parametrize("source", ["a chunk for each row", "files"])
def test_damage_is_raised_at_its_own_batch(gpu, tmp_path, source):
    samples = SOURCES[source](tmp_path)
    path, chunk = (tmp_path / "13.h5", 0) if source == "files" else (tmp_path / "all.h5", 13)
    overwrite(path, chunk_info(path, chunk).byte_offset + 16, b"\xff" * 200)
    loop = iter(sw.Loader({"x": samples}, batch_size=6, shuffle=False, dtype="f4", device=gpu, decode="device"))
    assert_same(np.concatenate([next(loop)["x"].numpy() for _ in range(2)]), SAMPLES[:12].astype("f4"))
    with raises(OSError, path.name, f"chunk ({chunk}, 0, 0"):
        next(loop)


def test_what_a_device_cannot_decode_is_refused(gpu, tmp_path):
    (tmp_path / "each").mkdir()
    for samples in (one_file(tmp_path, **FILTERS["zstd"]), a_file_each(tmp_path / "each", **FILTERS["zstd"])):
        with raises(ValueError, "no kernel"):
            list(sw.Loader({"x": samples}, dtype="f4", device=gpu, decode="device"))
    for options in ({}, {"device": gpu, "transform": lambda batch, _: batch}):
        with raises(ValueError, "decode='device'"):
            sw.Loader({"x": SAMPLES}, decode="device", **options)

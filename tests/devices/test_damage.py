"""A damaged chunk gives the host's values or an error that names it, and harms nothing around it."""

import gzip
import os
import sys
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import FILTERS, assert_same, chunk_info, needs_opencl, overwrite, raises, run_program, values, write

import slabwise as sw
from slabwise import _native
from slabwise._arrays.decoding import Load, staging_for
from slabwise._base import config
from slabwise._codecs.encoding import Encoding
from slabwise._devices.region import for_core
from slabwise._native import Codec

MUTANTS = int(os.environ.get("MUTANTS", 1000 * int(os.environ.get("EXAMPLES", "100"))))  # over all the framings
CHUNK_BYTES, GAP_BYTES, CANARY = 1108, 12, 0xA5
OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")


def by_core(*steps):
    encoder = _native.ChunkEncoder([Encoding(*step) for step in steps], [CHUNK_BYTES], b"\0", False)
    return lambda data, _: bytes(encoder.encode([np.frombuffer(data, "u1")], 1)[0])


def deflated(bits):
    def encode(data, rng):
        strategy = [zlib.Z_DEFAULT_STRATEGY, zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_HUFFMAN_ONLY][
            rng.integers(4)
        ]
        packer, cut = zlib.compressobj(int(rng.choice([0, 1, 9, 9])), wbits=bits, strategy=strategy), rng.integers(2000)
        return (
            packer.compress(data[:cut]) + packer.flush(zlib.Z_SYNC_FLUSH) + packer.compress(data[cut:]) + packer.flush()
        )

    return encode


def lz4_block(data, rng):
    return len(data).to_bytes(4, "little") + by_core((Codec.lz4,))(data, rng)[16:]


FRAMINGS = {  # with how to encode them
    "zlib": ([(Codec.shuffle, 4, 0, 1), (Codec.gzip, 1, 0, 1)], deflated(15)),
    "gzip": ([(Codec.gzip_member, 1, 0, 1)], lambda data, _: gzip.compress(data, mtime=0)),
    "deflate": ([(Codec.deflate, 1, 0, 1)], deflated(-15)),
    "lz4": ([(Codec.lz4, 1, 0, 1)], by_core((Codec.lz4,))),
    "lz4 block": ([(Codec.lz4_block, 1, 0, 1)], lz4_block),
    "bitshuffle-lz4": ([(Codec.bitshuffle_lz4, 2, 128, 1)], by_core((Codec.bitshuffle_lz4, 2, 128))),
    "blosc by bytes": ([(Codec.blosc, 1, 1, 1)], by_core((Codec.blosc, 4, 1, 5))),
    "blosc by bits": ([(Codec.blosc, 1, 1, 1)], by_core((Codec.blosc, 1, 2, 5))),
}


def mutated(stored, rng):
    changed = bytearray(stored)
    for _ in range(rng.integers(1, 4)):
        at, kind = int(rng.integers(min(len(changed), rng.choice([40, 10**6, 10**6])))), rng.integers(8)
        if kind < 3:
            changed[at] ^= 1 << rng.integers(8)
        elif kind < 5:
            changed[at : at + 1] = rng.bytes(1)
        elif kind == 5:
            changed[at : at + 4] = [b"\xff" * 4, b"\0" * 4, b"\x7f\xff\xff\xff", b"\xff" * 300][rng.integers(4)]
        elif kind == 6:
            changed[at + 1 : at + int(rng.integers(1, 9))] = b""
        else:
            del changed[max(len(changed) - int(rng.geometric(0.1)), 1) :]
    return bytes(changed)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_mutated_chunks(gpu, path, framing):
    (codecs, encode), rng = FRAMINGS[framing], np.random.default_rng(list(framing.encode()))
    count = -(-MUTANTS // len(FRAMINGS) // (1 if gpu.name == "opencl:0" else 5))
    texts = [
        np.repeat(rng.geometric(0.3, CHUNK_BYTES), rng.choice([1, 1, 3, n], CHUNK_BYTES)) for n in range(9, 400, 9)
    ]
    sound = [encode(text[:CHUNK_BYTES].astype("u1").tobytes(), rng) for text in texts]
    # Every tenth is left as it is, to show that its neighbours do not harm it.
    chunks = [sound[n % len(sound)] for n in range(count + count // 9 + 1)]
    chunks = [mutated(each, rng) if n % 10 else each for n, each in enumerate(chunks)]
    sizes = np.array(list(map(len, chunks)))
    path.write_bytes(b"".join(chunks))
    index = _native.listed_locations(np.stack([sizes.cumsum() - sizes, sizes, 0 * sizes], 1))
    file = sw.raw(path, "u1")
    snapshot = file._tracker.current().chunks.source.core
    layout = _native.Layout(snapshot, 0, index, (len(chunks), CHUNK_BYTES), (1, CHUNK_BYTES), False, 1, codecs, b"")
    settings = config.current()._replace(cache=0)

    def read(out, staging=None):
        indexers = ([(0, range(n, n + 1)), (1, range(CHUNK_BYTES))] for n in range(len(chunks)))
        plans = [
            _native.Plan(layout, each, for_core(out[n : n + 1, :CHUNK_BYTES]), None) for n, each in enumerate(indexers)
        ]
        faults = _native.read_plans(plans, settings, None, None, staging)
        assert all(isinstance(fault, _native.Damage) and fault.chunk == n for n, fault in faults)
        return np.isin(np.arange(len(chunks)), [n for n, _ in faults])

    expected = np.full((len(chunks), CHUNK_BYTES + GAP_BYTES), CANARY, "u1")
    result = sw.asarray(expected, device=gpu)
    host_refuses = read(expected)
    with staging_for(gpu, Load(layout, len(chunks), expected.nbytes), "device", settings) as staging:
        device_refuses = read(result._region, staging)
    found = result.numpy()
    assert (found[:, CHUNK_BYTES:] == CANARY).all()
    assert not device_refuses[::10].any() and device_refuses.any() and not (host_refuses & ~device_refuses).any()
    assert_same(found[~device_refuses], expected[~device_refuses])


@pytest.mark.skipif(not OCLGRIND.exists() and not os.environ.get("REQUIRE_KERNELS"), reason="needs Oclgrind")
@needs_opencl
def test_oclgrind_finds_no_race_and_no_stray_access(tmp_path):
    (tmp_path / "oclgrind.icd").write_text(str(OCLGRIND))
    env = {"OCL_ICD_VENDORS": tmp_path, "OCLGRIND_DATA_RACES": "1", "OCLGRIND_LOG": tmp_path / "log"}
    env |= {"MUTANTS": os.environ.get("OCLGRIND_MUTANTS", "40"), "EXAMPLES": "6", "REQUIRE_KERNELS": "1"}
    tests = [f"{__file__}::test_mutated_chunks", f"{Path(__file__).with_name('test_copies.py')}::test_any_strides"]
    code = "import slabwise as sw, pytest, sys; print(sw.device('opencl').description); sys.exit(pytest.main())"
    command = [sys.executable, "-c", code, "-q", "-p", "no:cacheprovider", "-k", "opencl", *tests]
    done = run_program(command, env={**os.environ, **env}, timeout=3000)
    assert "Oclgrind" in done.stdout and "9 passed" in done.stdout
    assert not (tmp_path / "log").read_text()


@pytest.mark.parametrize("codec", ["shuffle+gzip", "lz4", "bitshuffle-lz4", "blosc", "shuffle+gzip+fletcher32"])
def test_the_error_names_the_chunk_and_the_device_works_on(gpu, path, codec):
    array = write(path, values((6, 4000)) % 7, chunks=(1, 4000), **FILTERS[codec])
    info = chunk_info(path, 4)
    overwrite(path, info.byte_offset + info.size // 2, b"\xff" * (info.size // 3))
    with raises(OSError, "chunk (4, 0)", "damaged"):
        sw.dataset(path).lazy[...].read(device=gpu, decode="device")
    assert_same(sw.dataset(path).lazy[:4].read(device=gpu, decode="device").numpy(), array[:4])


def test_a_wrong_checksum_is_found(gpu, path):
    with h5py.File(path, "w") as file:
        stored = file.create_dataset("data", (99,), "u1", chunks=(99,), compression="gzip")
        stored.id.write_direct_chunk((0,), zlib.compress(bytes(99))[:-4] + zlib.compress(b"\1" * 99)[-4:])
    with raises(OSError, "chunk (0,)", "checksum"):
        sw.dataset(path).lazy[...].read(device=gpu, decode="device")

"""Small files that would decode to more than the child may hold."""

import struct
import zipfile
import zlib

import h5py
import numpy as np
import pytest
from h5py import h5p
from helpers import FILTERS, write

import slabwise as sw
from slabwise._formats.npy import header_for

COMPRESSORS = ["gzip", "shuffle+gzip", "lzf", "lz4", "zstd", "blosc zstd", "bitshuffle-lz4", "bitshuffle-zstd"]
MIB, GIB = 2**20, 2**30


def deflated_zeros(mebibytes, start=b""):
    """A raw deflate stream, made by repeating one block."""
    packer = zlib.compressobj(9, wbits=-15)
    first, block = (packer.compress(data) + packer.flush(zlib.Z_FULL_FLUSH) for data in (start, bytes(MIB)))
    return first + block * mebibytes + packer.flush()


def gzip_of_zeros(mebibytes):
    return b"\x78\xda" + deflated_zeros(mebibytes) + struct.pack(">HH", mebibytes * MIB % 65521, 1)


def zstd_of_zeros(mebibytes):
    run = 2**17 << 3 | 2  # a block that repeats one byte
    return b"\x28\xb5\x2f\xfd\0\x38" + struct.pack("<I", run) * (8 * mebibytes - 1) + struct.pack("<I", run | 1)


def gzips(count):
    creation = h5p.create(h5p.DATASET_CREATE)
    for _ in range(count):
        creation.set_deflate()
    return {"dcpl": creation}


def write_chunk(path, payload, size, **options):
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset("data", (size,), "u1", chunks=(size,), **options).id.write_direct_chunk((0,), payload)


@pytest.mark.parametrize(("filters", "make"), [("gzip", gzip_of_zeros), ("zstd", zstd_of_zeros)])
def test_a_chunk_that_decodes_far_past_its_size(path, refused, filters, make):
    write_chunk(path, make(2), 2 * MIB, **FILTERS[filters])
    assert not sw.dataset(path)[...].any()  # the stream is a valid one
    write_chunk(path, make(1024), 2 * MIB, **FILTERS[filters])
    refused(lambda: sw.dataset(path)[0], OSError, "chunk (0,) of /data", "decodes past the chunk's size")


def test_a_bomb_between_two_of_many_filters(path, refused):
    write_chunk(path, zlib.compress(gzip_of_zeros(1024)), 1000, **gzips(30))
    refused(lambda: sw.dataset(path)[0], OSError, "decodes past the chunk's size")


@pytest.mark.parametrize("filters", [*COMPRESSORS, "shuffle", "fletcher32", "bitshuffle"])
def test_a_tiny_file_that_declares_a_huge_chunk(path, refused, filters):
    write_chunk(path, struct.pack(">QI", GIB, GIB) + bytes(100), GIB, **FILTERS[filters])
    assert path.stat().st_size < 5000
    refused(lambda: sw.dataset(path)[0], OSError, "chunk (0,) of /data", "112 bytes cannot decode to 1,073,741,824")


def test_a_valid_chunk_that_expands_past_the_limit(path, refused):
    write_chunk(path, zlib.compress(gzip_of_zeros(1024)), GIB, **gzips(2))
    refused(lambda: sw.dataset(path)[0], OSError, "would expand", "the limit is 65,536 times")


@pytest.mark.parametrize("options", [FILTERS["gzip"], {"scaleoffset": 0}], ids=["native", "h5py"])
def test_a_filtered_chunk_past_the_limit(path, refused, options):
    with h5py.File(path, "w", libver="latest") as file:
        try:
            file.create_dataset("data", (5, GIB), "u1", chunks=(5, GIB), **options)
        except ValueError:
            pytest.skip("before version 2.0, libhdf5 has this limit itself")
    refused(lambda: sw.dataset(path), OSError, "/data", "5,368,709,120 bytes", "the limit is 4,294,967,296")


@pytest.mark.parametrize("filters", COMPRESSORS)
def test_the_best_that_a_real_compressor_does_is_within_the_limits(path, filters):
    write(path, np.zeros(65 * MIB // 8, "i8"), chunks=(65 * MIB // 8,), **FILTERS[filters])
    with sw.config(cache=0):
        assert sw.dataset(path)[-3:].tolist() == [0, 0, 0]


def write_npz(path, stream, size):
    """A member that is stored as it is, and then declared to be deflated."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.npy", stream)
        member = archive.getinfo("data.npy")
        member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, size


def test_an_npz_member_that_declares_more_than_it_can_hold(path, refused):
    header = header_for((1,), np.dtype(f"V{GIB}"))
    write_npz(path, deflated_zeros(0, header), len(header) + GIB)
    refused(lambda: sw.dataset(path)[0], OSError, "/data", "cannot decode to 1,073,741,")


def test_an_npz_member_with_a_bomb_behind_its_array(path, refused):
    header = header_for((1,), np.dtype("u1"))
    write_npz(path, deflated_zeros(1024, header), len(header) + GIB)
    refused(lambda: sw.dataset(path)[0], OSError, "/data", "bytes after its array; the limit is")


def test_an_npz_member_whose_stream_goes_on_past_its_size(path, refused):
    header = header_for((1,), np.dtype("u1"))
    write_npz(path, deflated_zeros(1024, header), len(header) + 1)
    refused(lambda: sw.dataset(path)[0], OSError, "/data", "CRC-32")


def test_a_large_npz_member_is_sliced_without_holding_it(path, capped):
    header = header_for((GIB,), np.dtype("u1"))
    write_npz(path, deflated_zeros(1024, header), len(header) + GIB)
    capped(lambda: np.testing.assert_array_equal(sw.dataset(path)[300 * MIB :: 2 * GIB], [0]))

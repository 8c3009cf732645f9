"""What is at a limit is read, and what is past it is refused under a cap on memory and time."""

import contextlib
import io
import struct

import h5py
import numpy as np
import pyarrow as pa
import pytest
from h5py import h5a, h5d, h5s, h5t
from helpers import overwrite, values, write
from trust.fuzzing.hdf5_structures import sealed_nodes

import slabwise as sw
from slabwise._base import limits
from slabwise._cli import copying, listing
from slabwise._selection.text import parse_index


def write_npy(path, descr="'<i2'", shape="(1,)", text=None):
    header = (text or f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}").encode()
    path.write_bytes(b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header + b"\7\0")


def write_long_object_header(path, blocks, padding):
    """A comment becomes the first of a chain of continuation messages. libhdf5 would take minutes to write these."""
    with h5py.File(path, "w", libver="earliest") as file:
        file["data"] = [7]
        file.id.set_comment(b"data", b"fifteen letters")
    data, size = bytearray(path.read_bytes()), 32 + padding
    at = data.index(b"fifteen letters") - 8
    for _ in range(blocks):
        struct.pack_into("<HH4xQQ", data, at, 0x10, 16, len(data), size)
        at = len(data)
        data += struct.pack("<HH20xHH4x", 0, 16, 0, padding) + bytes(padding)
    struct.pack_into("<Q", data, 40, len(data))  # the superblock's end of the file
    path.write_bytes(data)


def nested_dtype(depth):
    dtype = np.dtype("<i2")
    for _ in range(depth):
        dtype = np.dtype([("x", dtype)])
    return dtype


class TestHeaders:
    def test_the_size_of_an_npy_header(self, path, refused):
        write_npy(path, shape="(1,)" + " " * (2**20 - 100))
        assert sw.dataset(path)[0] == 7
        overwrite(path, 8, struct.pack("<I", 2**32 - 1))
        refused(lambda: sw.open(path), OSError, "4,294,967,295 bytes; the limit is 1,048,576")

    @pytest.mark.parametrize(
        "text",
        ["'" + "\\'" * 500_000, "f'" + "{x}" * 300_000 + "'", "(" * 10**6, "-" * 10**6 + "1", "1+" * 500_000 + "1"],
        ids=["an open string", "an f-string", "brackets", "signs", "a sum"],
    )
    def test_an_npy_header_that_is_hard_to_parse(self, path, refused, text):
        write_npy(path, text=text)
        refused(lambda: sw.open(path), OSError, "cannot be understood")

    @pytest.mark.parametrize(
        ("shape", "fragment"), [((1,) * 65, "65 axes; the limit is 64"), ((2**31, 2**31), "limit of 2**63 bytes")]
    )
    def test_the_shape_in_an_npy_header(self, path, refused, shape, fragment):
        write_npy(path, shape=(1,) * 64)
        assert sw.dataset(path)[...].sum() == 7
        write_npy(path, shape=shape)
        refused(lambda: sw.open(path), OSError, fragment)

    def test_the_axes_of_an_hdf5_dataset_and_its_type_together(self, path, refused):
        with h5py.File(path, "w") as file:
            kind = h5t.array_create(h5t.array_create(h5t.NATIVE_INT8, (1,) * 32), (1,) * 2)
            h5d.create(file.id, b"data", kind, h5s.create_simple((1,) * 32))
        refused(lambda: sw.dataset(path), OSError, "/data", "NumPy cannot index")

    @pytest.mark.parametrize(("blocks", "padding"), [(1100, 64_000), (2**16, 0)], ids=["bytes", "blocks"])
    def test_the_size_of_an_object_header(self, path, refused, blocks, padding):
        write_long_object_header(path, blocks // 8, padding)
        assert sw.dataset(path)[0] == 7
        write_long_object_header(path, blocks, padding)
        refused(lambda: sw.dataset(path), OSError, "/data", "past the limit of 67,108,864 bytes in 65,536 blocks")

    def test_the_metadata_of_an_arrow_message(self, refused):
        message = np.frombuffer(struct.pack("<ii", -1, 2**31 - 1), "u1")
        refused(lambda: sw.read_record_batch(message, pa.schema([])), ValueError, "the limit is 67,108,864")

    def test_the_length_of_index_text(self, refused):
        assert len(parse_index(",".join([":".join([str(-(2**63))] * 3)] * 64))) == 64
        refused(lambda: parse_index("0," * 10**7), ValueError, "20,000,000 characters; the limit is 8,192")


class TestIndexes:
    @pytest.fixture
    def btree1(self, path):
        write(path, values((300,)), chunks=(1,))
        return path.read_bytes().index(b"TREE\x01\x01")

    def change_btree2(self, path, signature, change):
        write(path, values((40, 40)), chunks=(1, 1), maxshape=(None, None), libver="latest")
        data = bytearray(path.read_bytes())
        (node,) = sealed_nodes(bytes(data), signature)
        change(data, node)
        node.reseal(data)
        path.write_bytes(data)

    def test_the_depth_of_a_version_1_btree(self, path, refused, btree1):
        overwrite(path, btree1 + 5, b"\xff")
        refused(lambda: sw.dataset(path)[0], OSError, "/data", "255 levels; the limit is 64")

    def test_the_depth_of_a_version_2_btree(self, path, refused):
        self.change_btree2(path, b"BTHD", lambda data, node: struct.pack_into("<H", data, node.start + 12, 65_535))
        refused(lambda: sw.dataset(path)[0], OSError, "/data", "65535 levels; the limit is 64")

    def test_a_version_1_btree_that_points_at_itself(self, path, refused, btree1):
        overwrite(path, btree1 + 48, struct.pack("<Q", btree1))
        refused(lambda: sw.dataset(path)[...], OSError, "/data", "damaged chunk index")

    def test_a_version_2_btree_that_points_at_itself(self, path, refused):
        def change(data, node):
            pointer = data.rindex(struct.pack("<Q", data.index(b"BTLF")), node.start, node.stop)
            struct.pack_into("<Q", data, pointer, node.start)

        self.change_btree2(path, b"BTIN", change)
        refused(lambda: sw.dataset(path)[...], OSError, "/data", "damaged chunk index", "no BTLF node")

    @pytest.mark.parametrize(("largest", "signature"), [(50, b"FAHD"), (None, b"EAHD"), (None, b"EAIB")])
    def test_an_array_index_that_points_at_itself(self, path, refused, largest, signature):
        write(path, values((50,)), chunks=(1,), maxshape=(largest,), libver="latest")
        data = bytearray(path.read_bytes())
        (node,) = sealed_nodes(bytes(data), signature)
        child = data.index({b"FAHD": b"FADB", b"EAHD": b"EAIB", b"EAIB": b"EADB"}[signature])
        struct.pack_into("<Q", data, data.index(struct.pack("<Q", child), node.start, node.stop), node.start)
        node.reseal(data)
        path.write_bytes(data)
        refused(lambda: sw.dataset(path)[...], OSError, "/data", "damaged chunk index", "there is no")


def quietly(command, *arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        command(*arguments)


GROUP_JOBS = {
    "load": sw.load,
    "ls": lambda path: quietly(listing.run, str(path), None, False),
    "copy": lambda path: quietly(copying.run, str(path), "/", f"{path}.copy.h5", None, None, None, False),
}


class TestNesting:
    @pytest.mark.parametrize("job", GROUP_JOBS)
    def test_groups(self, path, refused, job):
        with h5py.File(path, "w") as file:
            file["g/" * (limits.MOST_GROUP_DEPTH - 1) + "data"] = 7
            file.create_group("g/" * 3000)
        assert sw.load(path, "g/" * (limits.MOST_GROUP_DEPTH - 1) + "data") == 7
        refused(lambda: GROUP_JOBS[job](path), OSError, "scan.h5", "past the limit of 256 levels")

    def test_the_writer_keeps_to_the_depth_that_can_be_read(self, path, refused):
        refused(lambda: sw.save(path, "g/" * 256, {"x": 1}), ValueError, "more than 256 deep")

    def test_groups_that_only_soft_links_nest(self, path, refused):
        with h5py.File(path, "w") as file:
            for number in range(8):
                file[f"{number}/" + "g/" * 50 + "on"] = h5py.SoftLink(f"/{number + 1}")
            file["8"] = 0
        refused(lambda: sw.load(path), ValueError, "past the limit of 256 levels")

    @pytest.mark.parametrize("link", ["hard", "soft"])
    def test_groups_that_double_at_each_level(self, path, refused, capped, link):
        with h5py.File(path, "w") as file:
            file["30/data"] = 7
            for level in reversed(range(30)):
                for name in "ab":
                    file[f"{level}/{name}"] = file[str(level + 1)] if link == "hard" else h5py.SoftLink(f"/{level + 1}")
        assert sw.load(path, "28") == dict.fromkeys("ab", dict.fromkeys("ab", {"data": 7}))  # noqa: RUF024
        refused(lambda: sw.load(path), ValueError, "repeat more members than the limit of 100,000")
        capped(lambda: GROUP_JOBS["ls"](path))  # these two enter each group once
        capped(lambda: GROUP_JOBS["copy"](path))

    def test_a_long_way_around_a_cycle_of_groups(self, path, refused):
        with h5py.File(path, "w") as file:
            file["g"], file["link"] = file["/"], h5py.SoftLink("g/" * 30_000)
        refused(lambda: sw.open(path)["link"], OSError, "past the limit of 256 levels")

    def test_links(self, path, refused):
        with h5py.File(path, "w") as file:
            file["0"] = 7
            for number in range(41):
                file[str(number + 1)] = h5py.SoftLink(str(number))
        assert sw.load(path, "40") == 7
        refused(lambda: sw.load(path, "41"), KeyError, "more than 40 links")

    def test_the_type_of_an_npy_file(self, path, refused):
        write_npy(path, descr=nested_dtype(32).descr)
        assert sw.dataset(path)[...].tobytes() == b"\7\0"
        write_npy(path, descr=nested_dtype(33).descr)
        refused(lambda: sw.open(path), OSError, "past the limit of 32 levels")

    def test_an_hdf5_type(self, path, refused):
        with h5py.File(path, "w", libver="latest") as file:
            file["within"] = np.ones(1, nested_dtype(32))
            kind = h5t.py_create(nested_dtype(400))
            h5d.create(file.id, b"data", kind, h5s.create_simple((1,)))
            h5a.create(file["within"].id, b"deep", kind, h5s.create_simple((1,)))
            kind.commit(file.id, b"named")
        assert sw.load(path, "within").tobytes() == b"\1\0"
        for job in (lambda file: file["data"], lambda file: file["named"].dtype, lambda f: f["within"].attrs["deep"]):
            refused(lambda job=job: job(sw.open(path)), OSError, "past the limit of 32 levels")

    def test_lists(self, refused):
        deep, endless = 1, []
        for _ in range(64):
            deep = [deep]
        endless.append(endless)
        assert sw.asarray(deep).shape == (1,) * 64
        for value in ([deep], endless):
            refused(lambda value=value: sw.asarray(value), ValueError, "nested more than 64 deep")

    def test_an_arrow_type(self, refused):
        def batch_of(depth):
            array = pa.array([7])
            for _ in range(depth):
                array = pa.ListArray.from_arrays([0, 1], array)
            return pa.record_batch({"x": array})

        assert sw.RecordBatch.from_arrow(batch_of(64)).to_arrow() == batch_of(64)
        deep, message = batch_of(65), np.frombuffer(batch_of(1).serialize(), "u1")
        refused(lambda: sw.RecordBatch.from_arrow(deep), TypeError, "past the limit of 64 levels")
        refused(lambda: sw.read_record_batch(message, deep.schema), TypeError, "past the limit of 64 levels")


class TestArrowValuesWithoutBytes:
    nulls = pa.Array.from_buffers(pa.null(), 2**30, [None], 2**30)

    def test_in_a_list(self, refused):
        batch = pa.record_batch({"x": pa.ListArray.from_arrays([0, 2**30], self.nulls)})
        message = np.frombuffer(batch.serialize(), "u1")
        refused(lambda: sw.read_record_batch(message, batch.schema).column(0)[0], ValueError, "past the limit")

    def test_a_column_of_them_takes_no_memory(self, capped):
        batch = pa.record_batch({"x": pa.nulls(77)})
        message = batch.serialize().to_pybytes().replace(struct.pack("<q", 77), struct.pack("<q", 2**50))
        on_host = sw.read_record_batch(np.frombuffer(message, "u1"), batch.schema)
        capped(lambda: np.testing.assert_equal(on_host.to_arrow().column(0).null_count, 2**50))

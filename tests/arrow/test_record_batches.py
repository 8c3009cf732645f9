import datetime
import decimal
import struct

import numpy as np
import pyarrow as pa
import pytest
from helpers import in_use, moved, raises

import slabwise as sw

ROWS = 21
WORDS = pa.dictionary(pa.int8(), pa.string())
COLUMNS = {
    "int": (pa.int16(), lambda n: n - 5),
    "float": (pa.float64(), lambda n: n / 4),
    "bool": (pa.bool_(), lambda n: n % 3 == 0),
    "text": (pa.string(), lambda n: "é" * n),
    "large": (pa.large_binary(), bytes),
    "fixed": (pa.binary(3), lambda n: bytes([n] * 3)),
    "decimal": (pa.decimal128(9, 2), decimal.Decimal),
    "date": (pa.date32(), lambda n: datetime.date(2020, 1, n + 1)),
    "time": (pa.timestamp("us", "UTC"), lambda n: n * 10**12),
    "null": (pa.null(), lambda n: None),
    "list": (pa.list_(pa.string()), lambda n: ["a", None, str(n)][: n % 4]),
    "deep": (pa.large_list(pa.list_(pa.bool_())), lambda n: [[True] * (n % 3), None]),
    "pair": (pa.list_(pa.int32(), 2), lambda n: [n, None]),
    "map": (pa.map_(pa.string(), pa.int8()), lambda n: [("k", n)] * (n % 2)),
    "struct": (
        pa.struct({"a": pa.int8(), "b": pa.string(), "c": pa.null()}),
        lambda n: {"a": n, "b": str(n) if n % 2 else None},
    ),
    "word": (WORDS, lambda n: "xyz"[n % 3]),
    "words": (pa.list_(WORDS), lambda n: ["q", None, "pq"[n % 2]]),
    "id": (pa.uuid(), lambda n: bytes([n] * 16)),
}
BATCH = pa.record_batch(
    {
        name: pa.array([None if n % 5 == 1 else make(n) for n in range(ROWS)], kind)
        for name, (kind, make) in COLUMNS.items()
    },
    metadata={"origin": "test"},
)
DICTIONARIES = {"word": BATCH["word"].dictionary, "words.item": BATCH["words"].values.dictionary}


def from_message(batch, device):
    return sw.read_record_batch(sw.asarray(batch.serialize(), device=device), batch.schema, dictionaries=DICTIONARIES)


@pytest.fixture(params=["from_arrow", "message"])
def load(request):
    return (
        from_message
        if request.param == "message"
        else lambda batch, device: sw.RecordBatch.from_arrow(batch, device=device)
    )


@pytest.mark.parametrize("source", [BATCH, BATCH.slice(3, 13), BATCH.slice(4, 0)], ids=["whole", "offset", "empty"])
def test_every_type_on_every_device(device, load, source):
    batch = load(source, device)
    assert (batch.num_rows, batch.schema, batch.device) == (source.num_rows, source.schema, device)
    assert batch.to_arrow().equals(source, check_metadata=True)
    assert batch.slice(2).slice(7, 100).to_arrow().equals(source.slice(9))
    for column, expected in zip(batch.columns, source.columns, strict=True):
        assert (len(column), column.type, column.device) == (len(expected), expected.type, device)
        assert list(column) == expected.to_pylist()
        assert column[3:][6:-1].to_arrow().equals(expected[9:-1])
        assert len(column.buffers()) == len(expected.buffers())
        assert all(buffer is None or buffer.device is device for buffer in column.buffers())


@pytest.mark.parametrize("kind", [pa.int64(), pa.string(), pa.dictionary(pa.int32(), pa.string())])
def test_one_element_of_a_million_moves_a_few_bytes(opaque, kind):
    numbers = pa.array(np.arange(10**6), mask=np.arange(10**6) % 7 == 0)
    source = pa.record_batch({"x": numbers if kind == pa.int64() else numbers.cast(pa.string()).cast(kind)})
    column = sw.RecordBatch.from_arrow(source, device=opaque).column("x")
    with moved(opaque) as counts:
        assert str(column[500_000:][-2]) == "999998"
    assert 0 < counts["out"] <= 64


def test_a_message_gives_up_only_its_metadata_and_lends_its_memory(opaque):
    source = pa.record_batch({"x": np.arange(10**5), "y": np.arange(10**5).astype(str)})
    before, message = in_use(opaque), sw.asarray(source.serialize(), device=opaque)
    with_message = in_use(opaque)
    with moved(opaque) as counts:
        batch = sw.read_record_batch(message, source.schema)
        assert batch.slice(70_000, 10).to_arrow().equals(source.slice(70_000, 10))
    assert counts["out"] < 500 and counts["into"] == 0 and in_use(opaque) == with_message
    column = batch.column("y")
    message.close(), batch.close(), column.buffers()[1].close()
    assert column[-1] == "99999"
    with raises(ValueError, "closed"):
        batch.column(0)
    del column
    assert in_use(opaque) == before


def test_a_sliced_batch_uploads_only_its_rows(opaque):
    with moved(opaque) as counts:
        sw.RecordBatch.from_arrow(pa.record_batch({"x": np.arange(10**5)}).slice(500, 10), device=opaque)
    assert counts["into"] == 80


@pytest.mark.parametrize("name", ["host", "pinned", "disk"])
def test_pyarrow_imports_the_c_device_array(name, load):
    before, batch = in_use(sw.device(name)), load(BATCH, name)
    imported = [
        pa.record_batch(batch.slice(3, 9)),
        pa.record_batch(batch.slice(ROWS)),
        pa.array(batch.column("struct")[2:]),
    ]
    batch.__arrow_c_device_array__()
    batch.close()
    imported[0].validate(full=True)
    assert imported == [BATCH.slice(3, 9), BATCH.slice(ROWS), BATCH["struct"][2:]]
    del imported
    assert in_use(sw.device(name)) == before


def test_the_c_device_array_points_into_device_memory(opaque, load):
    column = load(BATCH, opaque).column("float")[2:]
    exported = pytest.importorskip("nanoarrow.device").c_device_array(column)
    assert (exported.device_type_id, exported.device_id) == ({"opencl:0": 4, "cuda:0": 2}[opaque.name], 0)
    assert (len(exported.array), exported.array.offset) == (ROWS - 2, 2)
    pointer = exported.array.buffers[1]
    if opaque.name == "cuda:0":
        assert pointer == column.buffers()[1].__cuda_array_interface__["data"][0]
    else:
        cl, stored = pytest.importorskip("pyopencl"), np.empty(ROWS)
        cl.enqueue_copy(opaque._driver.queue, stored, cl.Buffer.from_int_ptr(pointer))
        assert stored[4] == 1


def test_wrong_calls():
    batch = sw.RecordBatch.from_arrow(BATCH)
    with raises(KeyError, "Did you mean 'text'?"):
        batch.column("txet")
    for use in (
        lambda: batch.column(99),
        lambda: batch.column(0)[ROWS],
        lambda: batch.column(0)[::2],
        lambda: batch.slice(-1),
    ):
        with raises(IndexError):
            use()
    with raises(TypeError, "string_view"):
        sw.RecordBatch.from_arrow(pa.record_batch({"x": pa.array(["a"], pa.string_view())}))
    with raises(TypeError, "Table"):
        sw.RecordBatch.from_arrow(pa.table(BATCH))
    with raises(ValueError, "dictionaries={'word'"):
        sw.read_record_batch(BATCH.serialize(), BATCH.schema)
    with raises(TypeError, "uint8"):
        sw.read_record_batch(np.zeros(9), BATCH.schema)


def test_messages_of_other_kinds():
    source, sink = BATCH.select(["int", "text"]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, source.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write(source)
    schema_message, compressed = (message.serialize() for message in pa.ipc.MessageReader.open_stream(sink.getvalue()))
    for message, schema, cause in [
        (schema_message, source.schema, "not a record batch"),
        (compressed, source.schema, "compressed"),
        (source.serialize(), source.schema.remove(1), "more fields"),
        (source.serialize(), source.schema.append(pa.field("z", "int8")), "fewer fields"),
        (source.serialize(), source.schema.set(0, pa.field("int", "int64")), "are needed"),
    ]:
        with raises(ValueError, cause):
            sw.read_record_batch(message, schema)


def test_a_cut_message(opaque):
    message = sw.asarray(BATCH.serialize(), device=opaque)
    for keep in (0, 5, 8, 100, len(message) - 1):
        with raises(ValueError, "cut short"):
            sw.read_record_batch(message[:keep], BATCH.schema)


@pytest.mark.parametrize("lie", [10**6, -4])
def test_lying_offsets(device, lie):
    source = pa.record_batch({"x": ["abc", "defg", "h"]})
    damaged = source.serialize().to_pybytes().replace(struct.pack("<3i", 0, 3, 7), struct.pack("<3i", 0, 3, lie))
    batch = sw.read_record_batch(sw.asarray(damaged, device=device), source.schema)
    assert batch.column(0)[0] == "abc"
    for use in (lambda: batch.column(0)[1], batch.to_arrow, batch.__arrow_c_device_array__):
        with raises(ValueError, "offsets"):
            use()


def test_mutated_messages_give_values_or_an_error():
    original, rng, outcomes = np.frombuffer(BATCH.serialize(), "u1"), np.random.default_rng(0), set()
    for _ in range(600):
        message = original.copy()
        message[rng.integers(len(message), size=2)] = rng.choice([0, 1, 127, 255], 2)
        try:
            batch = sw.read_record_batch(message, BATCH.schema, dictionaries=DICTIONARIES)
            [column[rng.integers(ROWS)] for column in batch.columns]
            batch.to_arrow().validate(full=True)
            outcomes.add("values")
        except sw.Error:
            outcomes.add("error")
    assert outcomes == {"values", "error"}

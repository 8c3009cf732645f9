import array as stdlib_array
import collections
import sys
import tracemalloc
import types

import ml_dtypes
import numpy as np
import pytest
import torch
from helpers import assert_same, in_use, raises, values

import slabwise as sw


@pytest.mark.parametrize(
    "value",
    [
        3,
        2.5,
        "text",
        np.float32(1),
        [],
        [[], []],
        [True, False],
        [[True, 2], (3, 4)],
        [1] * 5000 + [2.5],
        [1, 2j],
        [2**63, 2**64 - 1],
        [np.int8(1), np.uint8(2)],
        [np.float32(1), 2],
        [np.float32(1), True],
        [np.arange(3, dtype="u1"), np.ones(3, "f2")],
        [[0, 1, 2], np.arange(3), range(3)],
        [torch.ones(2), torch.zeros(2)],
        collections.deque([range(2), range(2)]),
        [["a", "bcd"], ["", "é"]],
        [np.datetime64("2020-01-01"), np.datetime64("2020-01-01T01")],
    ],
    ids=lambda value: repr(value)[:30],
)
def test_values_and_dtypes_are_numpys(device, value):
    assert_same(sw.asarray(value, device=device).numpy(), np.array(value))


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", ">i4", "u8", "f2", "f4", "f8", "c8", ml_dtypes.bfloat16])
def test_a_given_dtype(device, dtype):
    nested = [[[1, 0.0, True] * 700] * 3] * 2
    with sw.config(memory=1):
        assert_same(sw.asarray(nested, dtype, device=device).numpy(), np.array(nested).astype(dtype))


@pytest.mark.parametrize("module", ["numpy.ma", "torch"])
def test_a_half_imported_library_is_passed_over(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, types.ModuleType(module))
    assert sw.asarray(memoryview(b"ab")).numpy().tolist() == [97, 98]


def test_no_array_stands_between(device):
    nested = np.ones((1000, 2000)).tolist()
    host_before = sw.device("host").stats().in_use
    tracemalloc.start()
    result = sw.asarray(nested, "f8", device=device)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (result.nbytes * 1.4 if device.name == "host" else result.nbytes / 3)
    assert sw.device("host").stats().in_use - host_before < result.nbytes * 1.2
    assert result[-1, -1] == 1


def cyclic():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "dtype", "builtin", "fragments"),
    [
        ([[1, 2], [3]], None, ValueError, ["ragged", "value[1] has length 1", "length 2"]),
        ([[1, 2], 3], "f4", ValueError, ["value[1] is one value"]),
        ([[1, 2], [3, [4]]], "i4", ValueError, ["value[1][1] has length 1"]),
        ([[], [1]], None, ValueError, ["value[1]"]),
        ([np.zeros(2), np.zeros(3)], None, ValueError, ["value[1] has shape (3,)"]),
        ([[1, 2], [3, 300]], "u1", ValueError, ["value[1][1]", "300", "uint8"]),
        ([0] * 5000 + [-1], "u8", OverflowError, ["value[5000]", "-1"]),
        ([1, 1.5], "i4", ValueError, ["1.5"]),
        ([float("nan")], "i4", ValueError, ["nan"]),
        ([1e300], "f4", ValueError, ["1e+300"]),
        ([0.5, 2**53 + 1], None, ValueError, ["9007199254740993"]),
        ([1, 2**70 + 1], None, ValueError, ["value[1]", str(2**70 + 1)]),
        (np.array([70000]), "f2", ValueError, ["70000"]),
        ([1, None], None, TypeError, ["value[1] is None"]),
        ([1, "2"], "f4", TypeError, ["value[1]"]),
        ({"a": 1}, None, TypeError, ["not a number"]),
        (np.ma.masked_equal([1, 2], 1), None, ValueError, ["mask"]),
        (cyclic(), None, ValueError, ["itself"]),
    ],
    ids=range(18),
)
def test_bad_values_are_named_and_leak_nothing(opaque, value, dtype, builtin, fragments):
    before = in_use(opaque)
    for device in ("host", opaque):
        with raises(builtin, *fragments):
            sw.asarray(value, dtype, device=device)
    assert in_use(opaque) == before


def test_a_list_that_shrinks_meanwhile_is_not_overrun():
    class Saboteur:
        def __array__(self, *_, **__):
            nested.clear()
            return np.zeros(2)

    nested = [[1.0, 2.0], Saboteur(), [3.0, 4.0]]
    with raises(ValueError, "changed"):
        sw.asarray(nested)


def test_records():
    dtype = [("a", "u1"), ("b", "f4", (2,)), ("c", [("d", "S2"), ("e", "i8")])]
    nested = [(1, [2.5, 3], ("ab", -4)), (5, (6, 7), (b"c", 8))]
    for value in (nested, nested[0], []):
        assert_same(sw.asarray(value, dtype).numpy(), np.array(value, dtype))
    for value, cause in [
        ((1.5, [2, 3], ("a", 4)), "1.5"),
        ((1, [2, 3], ("abc", 4)), "abc"),
        ((1, [2], ("a", 4)), "'b'"),
    ]:
        with raises(ValueError, cause):
            sw.asarray([value], dtype)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros((4, 4))[::-2, 1],
        lambda: bytearray(2),
        lambda: stdlib_array.array("f", [0, 0]),
        lambda: torch.zeros(2),
    ],
)
def test_copy_is_as_in_numpy_2(make):
    source = make()
    copied = sw.asarray(source, copy=True)
    sw.asarray(source)[0] = 1
    sw.asarray(source, copy=False)[1] = 2
    assert (list(source), list(copied)) == ([1, 2], [0, 0])
    for options in ({"dtype": "i2"}, {"device": "disk"}):
        with raises(ValueError, "copy"):
            sw.asarray(source, copy=False, **options)
    with raises(ValueError, "copy=False"):
        sw.asarray([1], copy=False)


def test_shared_memory_cannot_be_freed_or_written_behind_its_back():
    growable, tensor = bytearray(b"ab"), torch.ones(4)
    shared = sw.asarray(growable), sw.asarray(tensor)
    with pytest.raises(BufferError):
        growable.extend(bytes(1000))
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.resize_(10**6)
    assert (shared[0][1], shared[1][3]) == (98, 1)
    frozen = sw.asarray(b"ab")
    with raises(ValueError, "read-only"):
        frozen[0] = 1
    assert not frozen.numpy().flags.writeable


def test_numpy_copies_only_if_it_must(opaque):
    source = values((4, 4))
    assert np.shares_memory(sw.asarray(source).to("host")[1:].numpy(), source)
    assert not np.shares_memory(np.array(sw.asarray(source)), source)
    with raises(ValueError, "needs a copy"):
        np.asarray(sw.asarray(source, device=opaque), copy=False)


@pytest.mark.parametrize("kind", [np.ndarray, np.recarray])
@pytest.mark.parametrize("pair", [(2**60 + 1, 0.5), (np.datetime64("3000-01-01"), np.datetime64(1, "ns"))])
def test_records_of_several_dtypes_are_refused_if_the_common_one_would_change_them(pair, kind):
    records = [np.array([(each,)], [("a", np.asarray(each).dtype)]).view(kind)[0] for each in pair]
    with raises(ValueError, "value[0]", "does not fit"):
        sw.asarray(records)

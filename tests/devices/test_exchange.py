import gc
from unittest import mock

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers import DEVICES, assert_same, basic_keys, in_use, moved, needs_opencl, raises, run_python, values
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, consumes, rule, run_state_machine_as_test

import slabwise as sw
from slabwise import _native


class Legacy:
    """A producer from before DLPack 1."""

    def __init__(self, array):
        self.__dlpack_device__, self.array = array.__dlpack_device__, array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Modern:
    def __init__(self, array):
        self.__dlpack_device__, self.__dlpack__ = array.__dlpack_device__, array.__dlpack__


@pytest.mark.parametrize("name", ["host", "pinned", "disk"])
@pytest.mark.parametrize("consume", [torch.from_dlpack, np.from_dlpack, lambda array: torch.from_dlpack(Legacy(array))])
def test_a_consumer_shares_the_memory_and_keeps_it(name, consume):
    device = sw.device(name)
    before = in_use(device)
    with sw.asarray(values((6, 8)), device=device, copy=True) as array:
        theirs = consume(array[1:, ::2])
        if consume is np.from_dlpack and not consume(np.ones(1)).flags.writeable:  # as always in older NumPy
            array[1, 2] = -5
        else:
            theirs[0, 1] = -5
        assert array[1, 2] == -5
    sw.asarray(np.zeros((6, 8), "i4"), device=device, copy=True)
    assert theirs[1:].tolist() == values((6, 8))[2:, ::2].tolist()
    del theirs
    assert in_use(device) == before


@pytest.mark.parametrize(
    "name", ["bool", "uint8", "int64", "float16", "bfloat16", "float8_e4m3fn", "float64", "complex64"]
)
def test_dtypes_go_both_ways(name):
    tensor = torch.tensor([[0, 1], [1, 1]]).to(getattr(torch, name)).T
    array = sw.asarray(tensor)
    assert array.dtype == np.dtype(getattr(ml_dtypes, name, name))
    back = torch.from_dlpack(array)
    assert (back.dtype, back.data_ptr(), back.stride()) == (tensor.dtype, tensor.data_ptr(), tensor.stride())


@pytest.mark.parametrize("wrap", [Legacy, Modern, lambda array: array.__dlpack__()])
def test_any_producer_is_shared(wrap):
    source = values((5, 6))[::-1, 1::2]
    array = sw.asarray(wrap(source), copy=False)
    assert np.shares_memory(array.numpy(), source)
    assert_same(array.numpy(), source)


def test_a_used_capsule_and_a_read_only_producer():
    capsule = np.ones(2).__dlpack__()
    sw.asarray(capsule)
    with raises(ValueError, "already used"):
        sw.asarray(capsule)
    with raises(ValueError, "read-only"):
        sw.asarray(Modern(np.broadcast_to(1, 3)))[0] = 2


def test_tensors_that_torch_would_not_export_as_they_are():
    complex_ = torch.tensor([1 + 2j])
    assert sw.asarray(torch.ones(2, requires_grad=True) * 2)[0] == 2
    assert (sw.asarray(complex_.conj())[0], sw.asarray(complex_.conj().imag)[0]) == (1 - 2j, -2)
    with raises(TypeError, "dense"):
        sw.asarray(torch.eye(2).to_sparse())


@pytest.mark.parametrize(
    "source",
    [np.arange(4)[::-1], np.frombuffer(b"abc", "u1"), np.arange(3, dtype=">i4"), np.ones(3, "u1,i4")["f1"]],
    ids=range(4),
)
def test_what_torch_would_mishandle_is_copied_or_refused(source):
    array, expected = sw.asarray(source), source.tolist()
    tensor = torch.from_dlpack(array)
    assert tensor.tolist() == expected
    tensor.zero_()
    assert source.tolist() == expected
    with raises(BufferError, "without a copy"):
        array.__dlpack__(copy=False)


def test_both_capsule_forms_free_their_memory_when_unused(device):
    before = in_use(device)
    with sw.empty(9, "f4", device=device) as array:
        place = array.__dlpack_device__()
        capsules = [array.__dlpack__(dl_device=place), array.__dlpack__(dl_device=place, max_version=(1, 3))]
    assert ['"dltensor"' in repr(capsules[0]), '"dltensor_versioned"' in repr(capsules[1])] == [True, True]
    assert in_use(device) > before
    del capsules
    assert in_use(device) == before
    with raises(BufferError, "no type"):
        sw.empty(1, "S2", device=device).__dlpack__()


def test_device_memory_reaches_the_host_only_when_asked(opaque):
    array = sw.asarray(values((4, 4)), device=opaque)
    assert_same(np.from_dlpack(array[1], device="cpu"), values((4, 4))[1])
    with pytest.raises((BufferError, RuntimeError)):
        np.from_dlpack(array)
    with raises(BufferError, "without a copy"):
        array.__dlpack__(dl_device=(1, 0), copy=False)


@needs_opencl
def test_opencl_exports_its_buffer_and_an_offset():
    array = sw.empty((4, 4), "i4", device="opencl:0")
    address, offset, device, *_ = _native.import_dlpack(array[1].__dlpack__(dl_device=(4, 0)))[1]
    assert (address, offset, device) == (array._region.allocation.memory.int_ptr, array._region.offset + 16, (4, 0))


@needs_opencl
def test_torch_is_never_handed_opencl_memory():
    with raises(BufferError, "opencl:0", ".to('host')"):
        torch.from_dlpack(sw.asarray([1.0], device="opencl:0"))


def test_cuda_memory_is_shared_both_ways():
    device = sw.device("cuda:0")
    before = in_use(device)
    array = sw.asarray(values((4, 6)), device=device)
    view = array[1:, ::2]

    class Consumer:
        __cuda_array_interface__, owner = view.__cuda_array_interface__, view

    interface = Consumer.__cuda_array_interface__
    assert (interface["shape"], interface["strides"], interface["typestr"]) == ((3, 3), (24, 8), "<i4")
    assert interface["data"][0] == array.__cuda_array_interface__["data"][0] + 24
    assert not hasattr(sw.asarray([1]), "__cuda_array_interface__")
    with moved(device) as counts:
        twins = [sw.asarray(Consumer), sw.asarray(view.__dlpack__(stream=2))]
    with raises(ValueError, "stream"):
        view.__dlpack__(stream=0)
    array.close(), view.close()
    twins[0][0, 0] = -1
    assert (counts["out"], twins[1].device, twins[1][0, 0]) == (0, device, -1)
    del twins[1]
    assert in_use(device) > before
    del array, view, twins, Consumer
    assert in_use(device) == before


def test_lending_cuda_memory_again_waits_for_the_last_borrower():
    device = sw.device("cuda:0")
    array = sw.asarray([1, 2], device=device)
    column = sw.RecordBatch.from_arrow(pa.record_batch({"x": [1, 2]}), device=device).column("x")
    for lend in (lambda: array.__cuda_array_interface__, column.__arrow_c_device_array__):
        lend()
        with mock.patch.object(device._driver, "fence_other_libraries") as fence:
            lend()
        assert fence().wait.called


@needs_opencl
def test_exit_with_live_exports():
    code = """
        import numpy, torch, slabwise as sw
        held = [sw.asarray([1], device="opencl:0").__dlpack__(dl_device=(4, 0))]
        held += [torch.from_dlpack(sw.asarray([1]))]
        held += [sw.asarray(torch.ones(1)), sw.empty(9, "u1", device="disk").numpy(), held]
        print("done")
    """
    assert run_python(code) == "done"


class Ownership(RuleBasedStateMachine):
    """Slicing, exporting, closing and collecting in any order, with a NumPy twin for each holder."""

    arrays = Bundle("arrays")
    exports = Bundle("exports")

    def __init__(self):
        super().__init__()
        self.start = [sw.device(name).stats().in_use for name in DEVICES]
        self.holders = []  # the bundles hold only places in this, so that dropping an entry drops the object

    def keep(self, holder, twin):
        self.holders.append((holder, twin))
        return len(self.holders) - 1

    @rule(target=arrays, name=st.sampled_from(DEVICES), side=st.sampled_from([3, 9, 300]))
    def make(self, name, side):
        twin = values((side, side), seed=len(self.holders))
        return self.keep(sw.asarray(twin, device=name, copy=True), twin)

    @rule(target=arrays, place=arrays, data=st.data())
    def slice(self, place, data):
        array, twin = self.holders[place]
        key = data.draw(basic_keys(twin.shape).filter(lambda key: isinstance(twin[key], np.ndarray)))
        return self.keep(array[key], twin[key])

    @rule(target=arrays, place=arrays, name=st.sampled_from(DEVICES))
    def move(self, place, name):
        array, twin = self.holders[place]
        return self.keep(array.to(name), twin if name == array.device.name else twin.copy())

    @rule(place=arrays)
    def assign(self, place):
        array, twin = self.holders[place]
        array[...] = twin[...] = twin + 1

    @rule(target=exports, place=arrays, how=st.sampled_from([np.asarray, torch.from_dlpack, np.from_dlpack]))
    def export(self, place, how):
        array, twin = self.holders[place]
        if array.device.name == "cuda:0" and min(twin.strides, default=0) >= 0:
            return self.keep(sw.asarray(array.__dlpack__()), twin)
        if ":" in array.device.name:
            return self.keep(array.numpy(), twin.copy())
        backwards = any(size > 1 and stride < 0 for size, stride in zip(twin.shape, twin.strides, strict=True))
        return self.keep(how(array), twin.copy() if backwards and how is not np.asarray else twin)

    @rule(place=consumes(arrays) | consumes(exports), how=st.sampled_from(["close", "drop", "cycle"]))
    def let_go(self, place, how):
        holder, twin = self.holders[place]
        assert_same(np.asarray(holder), twin)
        self.holders[place] = None
        if how == "close" and isinstance(holder, sw.Array):
            holder.close()
        elif how == "cycle":
            cycle = [holder]
            cycle.append(cycle)

    @rule(name=st.sampled_from(DEVICES))
    def collect_and_trim(self, name):
        gc.collect()
        sw.device(name).trim()

    def teardown(self):
        for entry in filter(None, self.holders):
            assert_same(np.asarray(entry[0]), entry[1])
        self.holders = entry = None
        gc.collect()
        assert [sw.device(name).stats().in_use for name in DEVICES] == self.start


def test_ownership_in_any_order():
    gc.collect()
    gc.freeze()  # each collection would otherwise walk all of torch
    try:
        run_state_machine_as_test(
            Ownership, settings=settings(max_examples=settings().max_examples // 3 + 1, stateful_step_count=40)
        )
    finally:
        gc.unfreeze()

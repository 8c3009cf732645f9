"""Living beside another library's streams, GPUs and captures. The driver's own calls play that library."""

import contextlib
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import torch
from cuda.bindings import driver as cu
from helpers import assert_same, in_use, raises, run_python, write

import slabwise as sw
import slabwise.torch
from slabwise import _native
from slabwise._devices.drivers import cuda

ROWS, WIDTH = 40, 1000
SOURCE = np.arange(ROWS * WIDTH, dtype="i4").reshape(ROWS, WIDTH)


def call(function, *arguments):
    status, *results = function(*arguments)
    assert status == cu.CUresult.CUDA_SUCCESS
    return results[0] if results else None


def need_gpu(number):
    if f"cuda:{number}" not in map(str, sw.devices()):
        pytest.skip("needs a second GPU")


@pytest.fixture(params=[0, 1], ids="on cuda:{}".format)
def gpu(request):
    need_gpu(request.param)
    return request.param


@contextlib.contextmanager
def context_of(gpu):
    call(cu.cuCtxPushCurrent, call(cu.cuDevicePrimaryCtxRetain, gpu))
    try:
        yield
    finally:
        call(cu.cuCtxPopCurrent)


def new_stream(gpu):
    sw.device(f"cuda:{gpu}")
    with context_of(gpu):
        return call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)


class Consumer:
    """Copies rows on a stream that it tells nobody about, and does not wait, as torch with non_blocking=True."""

    def __init__(self, gpu):
        self.gpu, self.stream, self.row = gpu, new_stream(gpu), 0
        self.result = sw.empty((ROWS, WIDTH), "i4", device=f"cuda:{gpu}")
        self.address = self.result.__cuda_array_interface__["data"][0]

    def take(self, address, copy=cu.cuMemcpyHtoDAsync):
        with context_of(self.gpu):
            call(copy, self.address + self.row * WIDTH * 4, address, WIDTH * 4, self.stream)
        self.row += 1

    def take_array(self, array):
        self.take(array.ctypes.data)


def batches(device, loader=sw.Loader, **options):
    return loader({"x": SOURCE}, batch_size=1, shuffle=False, device=device, **options)


def address_in(array):
    return _native.import_dlpack(array.__dlpack__(stream=1))[1][0]


def spare_rows(name):
    """Holds the blocks that earlier tests left in a pool, which a loader would use up before it reuses its own."""
    device, held = sw.device(name), []
    gc.collect(), device.trim()
    while device._pool.can_reuse(WIDTH * 4):
        held.append(sw.empty(WIDTH, "i4", device=device))
    return held


@pytest.mark.parametrize("loader", [sw.Loader, slabwise.torch.Loader], ids=["arrays", "tensors"])
def test_a_pinned_batch_outlasts_a_late_copy(loader, gpu):
    consumer, addresses, _held = Consumer(gpu), set(), spare_rows("pinned")
    for batch in batches("pinned", loader):
        addresses.add(address := torch.from_dlpack(batch["x"]).data_ptr())
        consumer.take(address)
    assert_same(consumer.result.numpy(), SOURCE)
    assert len(addresses) < ROWS / 2


def test_a_batch_on_a_gpu_outlasts_a_late_copy(gpu):
    consumer, addresses, _held = Consumer(gpu), set(), spare_rows("cuda:0")
    for batch in batches("cuda:0"):
        addresses.add(address := address_in(batch["x"]))
        consumer.take(address, cu.cuMemcpyDtoDAsync)
    assert_same(consumer.result.numpy(), SOURCE)
    assert len(addresses) < ROWS / 2


@pytest.mark.parametrize("name", ["pinned", "cuda:0"])
def test_batches_that_no_library_sees_are_reused_without_a_wait(name):
    sw.device(name).trim()
    with mock.patch.object(cuda.CudaDriver, "event_for_all_streams") as fence:
        offsets = {batch["x"]._region.offset for batch in batches(name)}
    assert len(offsets) < ROWS / 2 and not fence.called


def pinned(row):
    return sw.asarray(row, device="pinned")


def column(row):
    return sw.RecordBatch.from_arrow(pa.record_batch({"x": row}), device="pinned").column("x")


ROUTES = {  # each gives a NumPy array that is the last holder
    "numpy": lambda row: pinned(row).numpy(),
    "__array__": lambda row: np.asarray(pinned(row)),
    "dlpack": lambda row: np.from_dlpack(pinned(row)),
    "rewrapped": lambda row: np.from_dlpack(sw.asarray(pinned(row).numpy())),
    "to_arrow": lambda row: column(row).to_arrow().to_numpy(),
    "arrow capsule": lambda row: pa.array(column(row)).to_numpy(),
    "buffers": lambda row: column(row).buffers()[1].numpy(),
}


@pytest.mark.parametrize("route", ROUTES)
def test_pinned_memory_outlasts_a_late_copy(route, gpu):
    consumer = Consumer(gpu)
    for row in SOURCE:
        consumer.take_array(ROUTES[route](row))
    assert_same(consumer.result.numpy(), SOURCE)


def test_a_driver_without_events_for_a_context_waits_at_once(gpu, monkeypatch):
    consumer = Consumer(gpu)
    for driver in sw.device("cuda:0")._driver._gpus:
        monkeypatch.setattr(driver, "_version", 12040)
    monkeypatch.delattr(cu, "cuCtxRecordEvent")
    for row in SOURCE:
        consumer.take_array(pinned(row).numpy())
    assert_same(consumer.result.numpy(), SOURCE)


def test_many_threads_share_the_fences(gpu):
    def consume(number):
        consumer = Consumer(gpu)
        if number % 3 == 0:
            for batch in batches("pinned"):
                consumer.take_array(batch["x"].numpy())
        elif number % 3 == 1:
            for batch in batches("cuda:0"):
                consumer.take(address_in(batch["x"]), cu.cuMemcpyDtoDAsync)
        else:
            for row in SOURCE:
                consumer.take_array(pinned(row).numpy())
            sw.device("pinned").trim()
        assert_same(consumer.result.numpy(), SOURCE)

    before = in_use(sw.device("pinned"))
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(consume, range(30)))
    assert in_use(sw.device("pinned")) == before


@contextlib.contextmanager
def capturing():
    """In the strictest mode, which is torch's default. The capture must end well."""
    stream = new_stream(0)
    with context_of(0):
        call(cu.cuStreamBeginCapture, stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
        try:
            yield
        finally:
            call(cu.cuStreamEndCapture, stream)


@pytest.mark.parametrize("name", ["pinned", "cuda:0"])
def test_a_loaders_threads_leave_a_capture_alone(name):
    loader, gate, made = batches(name, prefetch=8), threading.Semaphore(4), threading.Semaphore(0)

    def held_back(values):
        made.release()
        assert gate.acquire(timeout=20)
        return values

    loader._outputs = [output._replace(finish=held_back) for output in loader._outputs]
    sw.device("pinned").trim(), sw.device(name).trim()
    with sw.config(threads=1):  # so that the batches reach the gate in order
        loop = iter(loader)
        first = [next(loop)["x"] for _ in range(4)]
    assert all(array.__dlpack__() for array in first)
    assert all(made.acquire(timeout=20) for _ in range(5))
    with capturing():
        first.clear()
        gate.release(ROWS)
        finished = all(made.acquire(timeout=5) for _ in range(7))
    assert finished
    assert_same(np.concatenate([batch["x"].numpy() for batch in loop]), SOURCE[4:])


def test_decoding_and_gathering_leave_a_capture_alone(path):
    if problem := sw.device("cuda:0")._kernel_problem():
        pytest.skip(problem[:200])
    write(path, SOURCE, chunks=(1, WIDTH), compression="gzip")
    out = sw.empty(SOURCE.shape, SOURCE.dtype, device="cuda:0")  # allocating may set a fence
    with capturing(), sw.config(threads=4, memory="200kB"):
        found = sw.dataset(path).lazy[...].read(out=out, decode="device")[:, ::3].numpy()
    assert_same(found, SOURCE[:, ::3])


@pytest.mark.parametrize("name", ["pinned", "cuda:0"])
def test_the_thread_that_captures_with_torch_may_allocate_lend_and_drop(name):
    lent = sw.asarray(SOURCE, device="cuda:0")
    lent.__dlpack__(), gc.collect()
    with (
        mock.patch("torch.cuda.is_initialized", return_value=True),
        mock.patch("torch.cuda.is_current_stream_capturing", return_value=True),
        capturing(),
    ):
        for _ in range(3):
            sw.asarray(SOURCE, device=name).__dlpack__()
        sw.device(name).trim()
        with raises(RuntimeError, "captur"):
            lent[0, 0]
    assert lent[0, 1] == 1


@pytest.mark.parametrize(
    ("use", "env"),
    [
        ("sw.dataset(path).lazy[...].read(device='cuda:1')", {}),
        ("list(sw.Loader({'x': sw.dataset(path)}, device='cuda:1'))", {}),
        ("cu.cuDevicePrimaryCtxRetain(1), list(sw.Loader({'x': sw.dataset(path)}, device='pinned'))", {}),
        ("[sw.empty(9, 'u1', device='pinned').numpy().sum() for _ in range(3)]", {"LOCAL_RANK": "1"}),
        ("a = sw.empty(9, 'u1', device='cuda:1'); sw.asarray(Only(a.__cuda_array_interface__))[0]", {}),
    ],
    ids=["read", "loader", "pinned beside a context", "pinned before any context", "array interface"],
)
def test_a_rank_makes_a_context_on_its_own_gpu_alone(use, env, path, cuda_driver):
    need_gpu(1)
    write(path, SOURCE)
    code = f"""
        import sys, slabwise as sw
        from cuda.bindings import driver as cu
        class Only:
            def __init__(self, interface): self.__cuda_array_interface__ = interface
        path = sys.argv[1]
        cu.cuInit(0)
        {use}
        print([cu.cuDevicePrimaryCtxGetState(number)[2] for number in range(2)])
    """
    env = env if cuda_driver == "real" else {**env, "LD_LIBRARY_PATH": str(cuda_driver.parent)}
    assert run_python(code, path, env=env) == "[0, 1]"


def test_a_tensor_is_taken_from_a_gpu_that_is_not_torchs_current_one():
    need_gpu(1)
    array, current = sw.asarray(SOURCE, device="cuda:1"), [0]

    class OnSecondGpu(torch.Tensor):
        device = torch.device("cuda:1")
        detach = resolve_conj = resolve_neg = lambda self: self
        __dlpack_device__ = array.__dlpack_device__

        def __dlpack__(self, **options):
            if current[-1] != 1:
                raise BufferError("torch exports only from its current device")
            return array.__dlpack__(**options)

    @contextlib.contextmanager
    def switched(device):
        current.append(device.index)
        yield
        current.pop()

    with mock.patch("torch.cuda.device", switched):
        shared = sw.asarray(torch.zeros(1).as_subclass(OnSecondGpu))
    assert (shared.device, current) == (array.device, [0])
    assert_same(shared.numpy(), SOURCE)

"""With torch and CuPy on a real GPU. A kernel that spins keeps their work pending while slabwise goes on."""

import itertools
import threading

import numpy as np
import pytest
import torch
from helpers import assert_same, raises, values, write

import slabwise as sw
import slabwise.torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU, and torch with CUDA")
ROWS, WIDTH = 60, 2**17


@pytest.fixture(scope="module")
def source():
    return np.arange(ROWS * WIDTH, dtype="i4").reshape(ROWS, WIDTH)


@pytest.fixture(params=["default stream", "side stream"])
def stream(request):
    return torch.cuda.default_stream() if request.param == "default stream" else torch.cuda.Stream()


def copied_late(rows, stream):
    result = torch.empty((ROWS, WIDTH), dtype=torch.int32, device="cuda")
    for number, row in enumerate(rows):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**7)
            result[number].copy_(row.reshape(-1), non_blocking=True)
    torch.cuda.synchronize()
    return result.cpu().numpy()


@pytest.mark.parametrize("name", ["pinned", "cuda:0"])
def test_batches_outlast_non_blocking_copies(name, stream, source):
    loader = slabwise.torch.Loader({"x": source}, batch_size=1, shuffle=False, device=name)
    assert np.array_equal(copied_late((batch["x"] for batch in loader), stream), source)


def test_numpy_views_of_pinned_memory_outlast_non_blocking_copies(stream, source):
    rows = (torch.from_numpy(sw.asarray(row, device="pinned").numpy()) for row in source)
    assert np.array_equal(copied_late(rows, stream), source)


def test_a_read_waits_for_torchs_pending_write(stream):
    array = sw.asarray(np.zeros(WIDTH, "i4"), device="cuda:0")
    ours, theirs = torch.from_dlpack(array), torch.zeros(WIDTH, dtype=torch.int32, device="cuda")
    torch.cuda.synchronize()
    for tensor, read in ((ours, array.numpy), (theirs, lambda: sw.asarray(theirs).numpy())):
        for value in (6, 7):  # the first launch of a kernel loads it, which waits
            with torch.cuda.stream(stream):
                torch.cuda._sleep(10**8)
                tensor.fill_(value)
            assert (read() == value).all()


@pytest.mark.parametrize("name", ["pinned", "cuda:0"])
def test_a_graph_is_captured_while_a_loaders_threads_work(name, source):
    loader = slabwise.torch.Loader({"x": source}, batch_size=1, shuffle=False, device=name, prefetch=8)
    gate, made = threading.Semaphore(4), threading.Semaphore(0)

    def held_back(values):
        made.release()
        assert gate.acquire(timeout=20)
        return values

    loader._outputs = [output._replace(finish=held_back) for output in loader._outputs]
    sw.device("pinned").trim(), sw.device(name).trim()
    graph, counter = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
    with sw.config(threads=1):  # so that the batches reach the gate in order
        loop = iter(loader)
        first = [next(loop) for _ in range(4)]
    assert all(made.acquire(timeout=20) for _ in range(5))
    with torch.cuda.graph(graph):
        first.clear()
        gate.release(ROWS)
        finished = all(made.acquire(timeout=5) for _ in range(7))
        counter += 1
    graph.replay()
    assert finished and counter.item() == 1
    assert np.array_equal(torch.cat([batch["x"].cpu() for batch in loop]).numpy(), source[4:])


@pytest.mark.parametrize("name", ["pinned", "cuda:0"])
def test_the_capturing_thread_takes_batches_and_frees_memory(name, source):
    loop = iter(slabwise.torch.Loader({"x": source}, batch_size=1, shuffle=False, device=name))
    graph, counter = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
    assert sum(1 for _ in itertools.islice(loop, 10)) == 10
    shared = sw.asarray(counter)
    with torch.cuda.graph(graph):
        assert sum(1 for _ in itertools.islice(loop, 10)) == 10
        sw.empty(10**7, "u1", device=name).close()
        sw.device(name).trim()
        with raises(RuntimeError, "captur"):
            shared[0]
        counter += 1
    graph.replay()
    assert shared[0] == 1
    assert np.array_equal(torch.cat([batch["x"].cpu() for batch in loop]).numpy(), source[20:])


def test_cupy_shares_memory_both_ways_and_captures(path):
    cupy = pytest.importorskip("cupy")
    expected = write(path, values((30, 40)), chunks=(7, 9), compression="gzip")
    array = sw.dataset(path).lazy[...].read(device="cuda:0")
    for theirs in (cupy.asarray(array[1:, ::2]), cupy.from_dlpack(array[1:, ::2])):
        theirs += 1
        expected[1:, ::2] += 1
        assert_same(array.numpy(), expected)
        assert_same(sw.asarray(theirs * 2).numpy(), expected[1:, ::2] * 2)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for _ in range(3):
            sw.empty(9, "u1", device="cuda:0").__dlpack__()
        theirs += 1
        stream.end_capture().launch()
    expected[1:, ::2] += 1
    assert_same(array.numpy(), expected)


def test_a_checkpoint_loads_into_torchs_own_memory(path):
    state = {"weight": torch.randn(3000, 700).bfloat16(), "bias": torch.randn(9), "step": torch.tensor(7)}
    sw.save(path, "/", state)
    for name, tensor in slabwise.torch.load(path, device="cuda").items():
        assert tensor.is_cuda and tensor.untyped_storage().resizable() and torch.equal(tensor.cpu(), state[name])


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs a second GPU")
def test_a_tensor_on_another_gpu_is_shared():
    array = sw.asarray(torch.arange(3, device="cuda:1"))
    assert (array.device.name, array[2], torch.cuda.current_device()) == ("cuda:1", 2, 0)

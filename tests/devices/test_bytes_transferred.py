"""What whole jobs ask of the driver, and the bytes that they send over the bus, by the stand-in's own count."""

from types import SimpleNamespace
from unittest import mock

import h5py
import numpy as np
import pytest
import torch
from helpers import assert_same, overwrite, raises, work
from safetensors.torch import save_file
from stand_in_cuda import counting

import slabwise as sw
import slabwise.torch

MB = 2**20
FRAMES = np.tile(np.random.default_rng(0).poisson(0.3, (4, 1024, 1024)).astype("u2"), (4, 1, 1))
IMAGES = FRAMES.reshape(-1).view("u1")[: 512 * 3 * 128 * 128].reshape(-1, 3, 128, 128)


@pytest.fixture(autouse=True)
def two_threads(stand_in_with_kernels):
    with sw.config(threads=2, memory="256MiB"):
        yield


def copies(counts):
    return sum(count for name, count in counts.items() if name.startswith("cuMemcpy"))


def counted(job):
    """Of its second run, when the pools and the streams are at hand."""
    job()
    with counting() as counts:
        result = job()
    assert not {"cuMemHostAlloc", "cuStreamCreate", "cuEventCreate", "cuCtxSynchronize"} & counts.keys()
    assert counts["cuStreamSynchronize"] <= copies(counts)
    return result, counts


def saved(path, array, **options):
    sw.save(path, "data", array, **options)
    return sw.dataset(path, "data")


def stored_bytes(path):
    with h5py.File(path) as file:
        return file["data"].id.get_storage_size()


def test_a_plain_file_goes_straight_into_the_result_in_long_copies(stand_in, tmp_path):
    view = saved(tmp_path / "a.npy", FRAMES).lazy[...]
    result, counts = counted(lambda: view.read(device=stand_in))
    assert_same(result.numpy(), FRAMES)
    assert counts["bytes in"] == FRAMES.nbytes and copies(counts) <= FRAMES.nbytes / MB / 1.5
    assert not counts["cuLaunchKernel"] and not counts["bytes out"]


@pytest.mark.parametrize(
    ("compression", "chunks", "dtype", "kernels"),
    [
        ("bitshuffle-lz4", (1, 1024, 1024), "u2", 2),
        ("bitshuffle-lz4", (1, 1024, 1024), "f4", 3),
        ("gzip", (4, 100, 180), "u2", 2),
    ],
)
def test_compressed_chunks_cross_as_they_are_stored(stand_in, path, compression, chunks, dtype, kernels):
    view = saved(path, FRAMES, chunks=chunks, compression=compression).lazy[...]
    with work() as done:
        result, counts = counted(lambda: view.read(device=stand_in, dtype=dtype))
    assert_same(result.numpy(), FRAMES.astype(dtype))
    assert stored_bytes(path) < counts["bytes in"] < stored_bytes(path) + FRAMES.nbytes / 200 < FRAMES.nbytes / 4
    trips = counts["cuMemcpyHtoDAsync"]
    assert trips <= 8 and counts["cuLaunchKernel"] <= kernels * trips and copies(counts) == 2 * trips
    assert counts["bytes out"] < 5000 and not done["decoded"]


def test_zstd_is_decoded_on_the_host_and_placed_by_one_kernel_for_many_chunks(stand_in, tmp_path):
    view = saved(tmp_path / "a.zarr", FRAMES, chunks=(4, 100, 180), compression=("zstd", 3)).lazy[...]
    result, counts = counted(lambda: view.read(device=stand_in))
    assert_same(result.numpy(), FRAMES)
    assert FRAMES.nbytes < counts["bytes in"] < 1.01 * FRAMES.nbytes
    assert counts["cuLaunchKernel"] == copies(counts) <= 12


@pytest.mark.parametrize(("key", "most_trips"), [(..., 12), (np.s_[:, ::2, ::2], 12), (np.s_[:, :, 5], 1)])
def test_only_the_selected_elements_come_back(stand_in, key, most_trips):
    part = sw.asarray(FRAMES, device=stand_in)[key]
    result, counts = counted(part.numpy)
    assert_same(result, FRAMES[key])
    assert counts["bytes out"] == part.nbytes and counts["bytes in"] < 300 * most_trips
    assert (
        counts["cuLaunchKernel"] == counts["cuMemcpyDtoHAsync"] * (key is not ...) <= most_trips >= copies(counts) / 2
    )


def test_small_calls_make_one_copy_or_no_call_at_all(stand_in, tmp_path):
    array, rows = sw.asarray(FRAMES[:2], device=stand_in), saved(tmp_path / "a.npy", IMAGES)
    element, counts = counted(lambda: array[1, -2, 3])
    assert (element, counts["bytes out"], copies(counts)) == (FRAMES[1, -2, 3], 2, 1)
    assert counts.total() - counts["bytes out"] == 6
    assert not counted(lambda: sw.empty(4000, "u1", device=stand_in).close())[1]
    row, counts = counted(lambda: rows.lazy[7].read(device=stand_in))
    assert (counts["bytes in"], counts.total() - counts["bytes in"]) == (IMAGES[7].nbytes, 6)
    assert_same(row.numpy(), IMAGES[7])


@pytest.mark.parametrize(("name", "dtype"), [("a.npy", "u1"), ("a.npy", "f4"), ("a.h5", "u1")])
def test_batches_cross_as_they_are_stored(stand_in, tmp_path, name, dtype):
    options = {"chunks": (1, 3, 128, 128), "compression": "lz4"} if name == "a.h5" else {}
    source = saved(tmp_path / name, IMAGES, **options)
    loader = sw.Loader({"x": source}, batch_size=128, seed=0, device=stand_in, dtype={"x": dtype})
    list(loader)
    with counting() as counts:
        batches = list(loader)
    for batch in batches:
        assert_same(batch["x"].numpy(), IMAGES[batch.indices].astype(dtype))
    expected = stored_bytes(tmp_path / name) if options else IMAGES.nbytes
    assert expected < counts["bytes in"] < 1.01 * expected
    assert counts["cuMemcpyHtoDAsync"] <= 12 * len(batches) >= counts["cuLaunchKernel"] / 2


@pytest.fixture
def torch_on_the_stand_in(stand_in):
    """Tensors for "cuda" are then Arrays, with torch's dtype beside them."""
    real = torch.empty

    def empty(shape, *, dtype=torch.uint8, device):
        assert str(device) == "cuda:0"
        array = sw.empty(
            (*np.atleast_1d(shape).astype(int).tolist(), real(0, dtype=dtype).itemsize), "u1", device=stand_in
        )
        address = array._region.allocation.memory + array._region.offset
        return SimpleNamespace(array=array, dtype=dtype, device=torch.device(device), data_ptr=lambda: address)

    with mock.patch("torch.empty", empty):
        yield


@pytest.mark.parametrize("name", ["model.h5", "model.safetensors"])
def test_a_checkpoints_tensors_load_as_one_batch(torch_on_the_stand_in, tmp_path, name):
    state = {f"{n}.weight": torch.randn(512, 1024).bfloat16() for n in range(20)}
    state |= {f"{n}.bias": torch.randn(64) for n in range(40)} | {"step": torch.tensor(7), "none": torch.zeros(0, 3)}
    sw.save(tmp_path / name, "/", state) if name == "model.h5" else save_file(state, tmp_path / name)
    with counting() as counts:
        loaded = slabwise.torch.load(tmp_path / name, device="cuda:0")
    assert loaded.keys() == state.keys()
    for key, tensor in state.items():
        assert (loaded[key].dtype, loaded[key].array.shape[:-1]) == (tensor.dtype, tensor.shape)
        assert loaded[key].array.numpy().tobytes() == tensor.reshape(-1).view(torch.uint8).numpy().tobytes()
    # Threads that share the last tensor may interleave its parts, which then take more copies, or a kernel.
    tables = counts["bytes in"] - sum(tensor.nbytes for tensor in state.values())
    assert 0 <= tables <= 2000 * counts["cuLaunchKernel"] <= 6000
    assert copies(counts) <= 2 * len(state) and counts["cuStreamSynchronize"] <= len(state) / 3
    assert counts["cuCtxRecordEvent"] <= 2  # one fence, with an event for each GPU


def test_a_damaged_checkpoint_names_the_tensor(torch_on_the_stand_in, path):
    sw.save(path, "/", {name: torch.arange(10**5) for name in "abc"}, compression="gzip")
    with h5py.File(path) as file:
        info = file["b"].id.get_chunk_info(0)
    overwrite(path, info.byte_offset + 9, b"\xff" * 99)
    with raises(OSError, "of /b", "damaged"):
        slabwise.torch.load(path, device="cuda:0")

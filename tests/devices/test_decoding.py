"""Chunks that a device decodes give what the host gives."""

import copy
import itertools
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from unittest import mock

import h5py
import hdf5plugin
import numpy as np
import pytest
from helpers import (
    FILTERS,
    assert_same,
    basic_keys,
    device_named,
    in_use,
    moved,
    raises,
    run_program,
    values,
    work,
    write,
)
from http_server import serving
from hypothesis import given
from hypothesis import strategies as st

import slabwise as sw
from slabwise import _native
from slabwise._arrays import kernel_check
from slabwise._base.errors import DeviceError, OutOfMemoryError
from slabwise._devices import compiling
from slabwise._devices.device import Device

ON_THE_HOST = {"lzf", "zstd", "blosc zstd", "bitshuffle-zstd"}
NOT_ALWAYS = {"fletcher32", "lz4 blocks", "shuffle+lz4", "bitshuffle-lz4 blocks"}  # tiny blocks may overflow a slot
CODECS = FILTERS | {
    f"blosc {name} {shuffle}": dict(hdf5plugin.Blosc(name, shuffle=shuffle))
    for name, shuffle in itertools.product(["lz4hc", "zlib"], range(3))
}
CODECS |= {"large bitshuffle-lz4": dict(hdf5plugin.Bitshuffle(8192)), "gzip 0": {"compression": 0}}
CODECS["bitshuffle"] = dict(hdf5plugin.Bitshuffle(cname="none"))
NUMBERS = ["?", "i1", "u1", "i2", ">u2", "i4", "u4", ">i8", "u8", "f2", "f4", ">f4", "f8"]
OTHERS = ["c8", ">c16", "S3", "S1100", [("a", "u1"), ("b", ">i4")]]


def compressible(shape, dtype, seed=0):
    """Runs, noise and repeats, so that every kind of sequence and block occurs."""
    rng, count = np.random.default_rng(seed), int(np.prod(shape))
    numbers = np.repeat(rng.integers(0, 100, count), rng.choice([1, 1, 2, 30], count))[:count]
    return numbers.reshape(shape).astype(dtype)


@st.composite
def layouts(draw):
    rank = draw(st.integers(1, 3))
    shape = tuple(draw(st.integers(1, [6000, 90, 24][rank - 1])) for _ in range(rank))
    return shape, tuple(draw(st.just(size) | st.integers(-(-size // 5), size)) for size in shape)


@given(layouts(), st.sampled_from(NUMBERS + OTHERS), st.sampled_from(sorted(CODECS)), st.data())
def test_any_key_of_any_chunks_and_codec(gpu, tmp_path_factory, layout, dtype, codec, data):
    (shape, chunks), path = layout, tmp_path_factory.mktemp("chunks") / "a.h5"
    shape, chunks = (tuple(min(n, 9) for n in each) for each in layout) if dtype == "S1100" else layout
    array = compressible(shape, dtype)
    with h5py.File(path, "w") as file:
        fill = array.flat[-1] if array.dtype.kind in "iuf" else None
        stored = file.create_dataset("data", shape, array.dtype, chunks=chunks, fillvalue=fill, **CODECS[codec])
        written = data.draw(st.sampled_from([shape[0], shape[0], shape[0] // 2]))
        stored[:written] = array[:written]
    view = sw.dataset(path).lazy[data.draw(basic_keys(shape))]
    wanted = data.draw(st.sampled_from([dtype, dtype, "u1", ">i4", "f4", "f8"])) if dtype in NUMBERS else dtype
    decode = data.draw(st.sampled_from(["auto", "host"] + ["device"] * 6 * (codec not in ON_THE_HOST)))
    with sw.config(memory=data.draw(st.sampled_from([1, 10**5, 2**28])), threads=data.draw(st.integers(1, 4)), cache=0):
        expected = view.read(dtype=wanted)
        with work() as done:
            result = view.read(device=gpu, dtype=wanted, decode=decode)
        assert_same(result.numpy(), expected)
        if decode == "device" and min(chunks) > 1 and np.prod(chunks) > 64 and codec not in NOT_ALWAYS:
            assert not done["decoded"]
        out = sw.asarray(np.zeros((*view.shape, 2), wanted), device=gpu)
        key = (*[slice(None, None, -1)] * view.ndim, 1, ...)
        view.read(out=out[key], decode=decode)
        assert_same(out.numpy()[key], expected)
        assert not out.numpy()[..., 0].tobytes().strip(b"\0")


@pytest.mark.parametrize("codec", sorted(CODECS.keys() - ON_THE_HOST - NOT_ALWAYS - {"none"}))
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "i8", "c16", "S3"])
def test_large_chunks_cross_the_bus_as_they_are_stored(gpu, path, codec, dtype):
    array = write(path, compressible((2, 20_011), dtype), chunks=(1, 20_011), **CODECS[codec])
    view = sw.dataset(path).lazy[...]
    with moved(gpu) as counts, work() as done:
        result = view.read(device=gpu, decode="device")
    assert_same(result.numpy(), array)
    with h5py.File(path) as file:
        explained = view.explain(device=gpu, decode="device")
        assert counts["into"] == file["data"].id.get_storage_size() == explained.bytes_to_device
    assert (done["decoded"], explained.decode) == (0, "device")
    assert_same(view[:, 9000:17001].read(device=gpu, decode="device").numpy(), array[:, 9000:17001])


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", ["LZ4", "GZip", "Zlib", "Blosc"])
def test_zarrs_framings(gpu, tmp_path, version, name):
    zarr, numcodecs = pytest.importorskip("zarr"), pytest.importorskip("numcodecs")
    array, options = compressible((90, 700), ">i4"), {"compressors": getattr(numcodecs, name)()}
    if version == 3:
        inner = {"GZip": zarr.codecs.GzipCodec(), "Blosc": zarr.codecs.BloscCodec(cname="lz4", blocksize=4096)}
        if name not in inner:
            pytest.skip("version 3 has no such codec")
        options = {"compressors": [inner[name], zarr.codecs.Crc32cCodec()], "shards": (80, 600)}
        options["serializer"] = zarr.codecs.BytesCodec(endian="big")
    stored = zarr.create_array(
        tmp_path / "a.zarr",
        shape=(90, 700),
        dtype=">i4",
        chunks=(40, 300),
        zarr_format=version,
        fill_value=7,
        **options,
    )
    stored[:80], array[80:] = array[:80], 7
    view = sw.dataset(tmp_path / "a.zarr").lazy[1:, ::-3]
    for dtype in (None, "f8"):
        with work() as done:
            result = view.read(device=gpu, dtype=dtype, decode="device")
        assert not done["decoded"] and np.array_equal(result.numpy(), array[1:, ::-3])


@pytest.mark.parametrize("source", NUMBERS)
def test_casts_keep_or_refuse_the_values_that_the_hosts_do(gpu, path, source):
    edges = itertools.product((1, -1), (7, 8, 15, 16, 24, 31, 32, 53, 63, 64), (-1, 0, 1))
    powers = [sign * 2**bits + near for sign, bits, near in edges]
    numbers = [0, 1, 2, -1, 2**60 + 2**36 + 1, *powers]
    if (kind := np.dtype(source).kind) == "f":
        numbers += [-0.0, 0.5, -0.5, 6e-8, 1e-40, 1e-310, 3.4028235e38, 3.5e38, np.inf, -np.inf, np.nan]
    elif kind != "b":
        numbers = [each for each in numbers if np.iinfo(source).min <= each <= np.iinfo(source).max]
    with np.errstate(over="ignore"):
        array = np.array(list(map(float, numbers)) if kind == "f" else numbers, source)
    write(path, np.stack([array, array], 1), chunks=(1, 2), compression="gzip")
    data = sw.dataset(path)
    for target in [each for each in NUMBERS if each != "f2"]:
        kept, refused = [], []
        for row in range(len(array)):
            try:
                kept.append((row, data.lazy[row].read(dtype=target)))
            except ValueError as error:
                refused.append((row, str(error)))
        rows = sw.asarray(array[[row for row, _ in kept]], device=gpu)
        expected = np.array([each[0] for _, each in kept], target)
        assert sw.asarray(rows, target).numpy().tobytes() == expected.tobytes()
        for row, message in refused[:: 1 + len(refused) // 6]:
            with raises(ValueError, message):
                data.lazy[row].read(device=gpu, dtype=target, decode="device")
        for row, _ in refused:
            with raises(ValueError, "does not fit"):
                sw.asarray(sw.asarray(array[row : row + 1], device=gpu), target)


@pytest.mark.parametrize("codec", ["none", "shuffle+gzip", "bitshuffle-lz4"])
def test_a_remote_file_with_some_chunks_in_the_cache(gpu, path, codec, empty_cache):
    array = write(path, compressible((6, 300, 700), "i4"), chunks=(2, 200, 700), **FILTERS[codec])
    with serving(path.parent) as server, sw.config(memory="8MB"):
        view = sw.dataset(server.url(path.name)).lazy[...]
        assert_same(view[2, :9].read(), array[2, :9])
        for decode in ("device", "host"):
            assert_same(view[1:, ::-1, 3:].read(device=gpu, decode=decode).numpy(), array[1:, ::-1, 3:])


def test_threads_read_at_once_through_few_slots(gpu, path):
    array = write(path, compressible((40, 5000), "u2"), chunks=(1, 2500), **FILTERS["shuffle+gzip"])
    view = sw.dataset(path).lazy[...]

    def read(number):
        with sw.config(threads=4, memory=20_000 * (1 + number % 5)):
            result = view[number:].read(device=gpu, dtype="f4", decode=["device", "host"][number % 2])
            assert_same(result[:, ::3].numpy(), array[number:, ::3].astype("f4"))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read, range(24)))


def test_joined_files_are_decoded_there_too(gpu, tmp_path):
    parts = [write(tmp_path / f"{n}.h5", compressible((3 + n, 900), "u2", n), **FILTERS["gzip"]) for n in range(4)]
    joined = sw.concat(sw.files(tmp_path, "*.h5")).lazy[::-1, 5:]
    with work() as done:
        assert_same(joined.read(device=gpu, decode="device").numpy(), np.concatenate(parts)[::-1, 5:])
    assert not done["decoded"] and joined.explain(device=gpu, decode="device").decode == "device"
    mixed = sw.concat([sw.dataset(tmp_path / "0.h5").lazy[:, ::-1], sw.dataset(tmp_path / "1.h5").lazy[...] + 1])
    assert_same(mixed.lazy[...].read(device=gpu).numpy(), np.concatenate([parts[0][:, ::-1], parts[1] + 1]))


@pytest.mark.parametrize(
    ("codec", "chunks", "key", "expected"),
    [
        ("bitshuffle-lz4", (64, 4096), ..., "device"),
        ("bitshuffle-lz4", (64, 4096), np.s_[:64], "host"),
        ("bitshuffle-lz4", (64, 4096), np.s_[:, :9], "host"),
        ("lz4", (32, 4096), ..., "device"),
        ("lz4", (128, 4096), ..., "host"),
        ("shuffle+gzip", (4, 4096), ..., "device"),
        ("shuffle+gzip", (32, 4096), ..., "host"),
        ("blosc", (4, 4096), ..., "device"),
        ("blosc zstd", (4, 4096), ..., "host"),
        ("none", (4, 4096), ..., "host"),
    ],
)
def test_auto_chooses_by_the_codec_and_the_number_of_chunks_as_explain_says(gpu, path, codec, chunks, key, expected):
    array = write(path, np.tile(compressible(4096, "u2"), (512, 1)), chunks=chunks, **FILTERS[codec])
    view = sw.dataset(path).lazy[key]
    with sw.config(threads=2, memory="256MiB"), moved(gpu) as counts:
        explained, result = view.explain(device=gpu), view.read(device=gpu)
    assert (explained.decode, explained.bytes_to_device) == (expected, counts["into"])
    assert (counts["into"] < view.nbytes) == (expected == "device") and f"on the {expected}" in str(explained)
    assert_same(result.numpy(), array[key])
    assert view.explain().decode is view.explain(device="pinned").decode is None


@pytest.fixture
def frames(path):
    array = write(path, np.tile(compressible(2**17, "u2"), (16, 1)), chunks=(1, 2**17), **FILTERS["bitshuffle-lz4"])
    return sw.dataset(path).lazy[...], array


def test_auto_leaves_the_hosts_own_processor_alone(frames):
    device, (view, array) = device_named("opencl:0"), frames
    if "Portable" not in device.description:
        pytest.skip("needs PoCL")
    with mock.patch.object(device._driver, "is_accelerator", False), moved(device) as counts:
        assert view.explain(device=device).decode == "host"
        assert_same(view.read(device=device).numpy(), array)
    assert counts["into"] == array.nbytes


def test_auto_decodes_on_the_host_where_the_device_has_no_room_for_staging(gpu, frames):
    view, array = frames
    out = sw.empty(view.shape, view.dtype, device=gpu)
    in_use(gpu), gpu.trim()
    try:
        for room in (1_200_000, 0):
            gpu.limit = gpu.stats().in_use + gpu.stats().cached + room
            with sw.config(threads=2):
                out[...] = 0
                before = gpu.stats().bytes_from_host
                assert_same(view.read(out=out).numpy(), array)
                assert gpu.stats().bytes_from_host - before == array.nbytes
            with raises(MemoryError, "limit"):
                view.read(out=out, decode="device")
    finally:
        gpu.limit = None


def test_auto_decodes_on_the_host_without_a_compiler(gpu, frames):
    view, array = frames
    fresh = Device(gpu.name, gpu._driver, sw.device)
    with mock.patch.object(gpu._driver, "compile", side_effect=DeviceError("No compiler works.")) as compile:
        assert view.explain(device=fresh).decode == "host"
        assert_same(
            view[:, ::-7].read(device=fresh, dtype="f4")[::2, 1::3].numpy(), array[::2, ::-7][:, 1::3].astype("f4")
        )
        with raises(RuntimeError, "No compiler works", "decode='auto'"):
            view.read(device=fresh, decode="device")
    assert compile.call_count == 1
    fresh.trim()


@pytest.mark.parametrize("kernel", _native.KERNELS)
def test_kernels_that_give_wrong_values_are_not_used(frames, kernel):
    (view, array), usual = frames, device_named("opencl:0")
    if usual._kernel_problem():
        pytest.skip("it needs an OpenCL compiler")
    idle, count = re.subn(rf"KERNEL void {kernel}\(PARAMETERS\) {{", r"\g<0> return;", compiling.kernel_source())
    assert count
    driver = copy.copy(usual._driver)
    vars(driver).pop("core")
    driver.is_accelerator, fresh = True, Device(usual.name, driver, sw.device)
    with mock.patch("slabwise._devices.drivers.opencl.kernel_source", return_value=idle):
        assert_same(view.read(device=fresh).numpy(), array)
    with raises(RuntimeError, "decodes", "wrongly", "decode='auto'"):
        view.read(device=fresh, decode="device")
    fresh.trim()


def test_kernels_are_not_used_until_there_is_memory_to_check_them(gpu, frames):
    (view, array), fresh = frames, Device(gpu.name, gpu._driver, sw.device)
    with mock.patch.object(kernel_check, "_decodes", side_effect=OutOfMemoryError("It has too little.")):
        with moved(fresh) as counts:
            assert_same(view.read(device=fresh).numpy(), array)
        assert counts["into"] == array.nbytes
        with raises(MemoryError, "too little"):
            view.read(device=fresh, decode="device")
    assert view.explain(device=fresh).decode == "device"
    fresh.trim()


def test_a_failure_of_the_driver_is_not_called_wrong_decoding(gpu, frames):
    (view, _), fresh = frames, Device(gpu.name, gpu._driver, sw.device)
    failure = _native.DriverFailure("The driver failed: a launch gave the error 701.")
    with mock.patch.object(_native, "read_plans", return_value=[(0, failure)]), raises(RuntimeError, "error 701"):
        view.read(device=fresh, decode="device")
    assert "wrongly" not in fresh._kernel_problem()
    fresh.trim()


def test_a_driver_that_is_older_than_the_compiler_is_named(stand_in, frames):
    (view, array), fresh = frames, Device(stand_in.name, stand_in._driver, sw.device)
    with mock.patch("slabwise._devices.drivers.cuda.compiled_for_cuda", return_value=b"a later format"):
        assert_same(view.read(device=fresh).numpy(), array)
    with raises(RuntimeError, "older than NVRTC", "decode='auto'"):
        view.read(device=fresh, decode="device")
    fresh.trim()


def test_threads_that_start_a_driver_at_once_end_with_one_core_and_one_queue(gpu):
    """From Python 3.12 on, a cached property has no lock, so its function may run twice."""
    for name in {"core", "queue"} & vars(type(gpu._driver)).keys():
        assert getattr(gpu._driver, name) is vars(type(gpu._driver))[name].func(gpu._driver)


@pytest.mark.parametrize("decode", ["host", "device"])
def test_an_interrupt_leaves_nothing_under_way(gpu, path, decode):
    array = write(path, compressible((64, 20_000), "u2"), chunks=(1, 20_000), **FILTERS["gzip"])
    view, before, core = sw.dataset(path).lazy[...], in_use(gpu), _native.read_plans

    def interrupted(plans, settings, _, team, staging):
        """Enough work that the core asks whether to stop."""
        return core(plans * 5000, settings, mock.Mock(side_effect=KeyboardInterrupt), team, staging)

    with sw.config(threads=3, memory="1MB", cache=0):
        with mock.patch.object(_native, "read_plans", interrupted), pytest.raises(KeyboardInterrupt):
            view.read(device=gpu, decode=decode)
        assert in_use(gpu) == before
        canaries = [sw.asarray(np.full(array.shape, 7, "u2"), device=gpu) for _ in range(2)]
        assert_same(view.read(device=gpu, decode=decode).numpy(), array)
    assert all((each.numpy() == 7).all() for each in canaries)


@pytest.mark.usefixtures("stand_in_with_kernels")
def test_a_driver_that_fails_is_named_and_nothing_is_left_under_way(stand_in, frames):
    (view, array), core = frames, stand_in._driver.core
    kernels, before = core.kernels, in_use(stand_in)
    core.kernels = [0] * len(kernels)
    try:
        for job in (lambda: view.read(device=stand_in), lambda: sw.asarray(array, device=stand_in)[:, ::2].numpy()):
            with sw.config(threads=4, memory="2MB"), raises(RuntimeError, "CUDA driver failed", "cuLaunchKernel"):
                job()
    finally:
        core.kernels = kernels
    assert in_use(stand_in) == before
    assert_same(view.read(device=stand_in).numpy(), array)


def test_what_a_device_cannot_decode_is_refused(gpu, path):
    for codec in ("zstd", "blosc zstd", "lzf"):
        write(path, values((9, 9)), **FILTERS[codec])
        with raises(ValueError, "no kernel", codec.split()[0], "decode='auto'"):
            sw.dataset(path).lazy[...].read(device=gpu, decode="device")
    view = sw.dataset(path).lazy[...]
    with raises(ValueError, "calculated"):
        (view + 1).read(device=gpu, decode="device")
    for device in (None, "pinned"):
        with raises(ValueError, "needs a device"):
            view.read(device=device, decode=" Device")
    with raises(ValueError, "'auto', 'host' or 'device'", "gpu"):
        view.blocks(device=gpu, decode="gpu")


def test_blocks_are_read_ahead_in_bounded_device_memory(gpu, frames):
    (view, array), before, held = frames, in_use(gpu), []
    with sw.config(memory="2MB"), work() as done:
        for where, block in view[1:].blocks(device=gpu, max_bytes=2**19, decode="device"):
            held.append(gpu.stats().in_use - before)
            assert block.device is gpu
            assert_same(block.numpy(), array[1:][where])
    assert len(held) == 8 and max(held) <= 3 * 2**19 + 2 * 10**6 and not done["decoded"]
    blocks, sent = (view * 2).blocks(device=gpu, max_bytes=2**19), gpu.stats().bytes_from_host
    assert_same(next(blocks)[1].numpy(), array[:2] * 2)
    for _ in range(2000):
        if gpu.stats().bytes_from_host - sent == 2**20:
            return
        time.sleep(0.01)
    pytest.fail("the next block was not read")


@pytest.mark.parametrize("architecture", [75, 90, 120])
def test_nvrtc_compiles_every_kernel(architecture):
    pytest.importorskip("nvidia.cu13")
    image = compiling.compiled_for_cuda(architecture)
    texts = [each.read_text() for each in (files("slabwise._devices") / "kernels").iterdir() if each.is_file()]
    assert sorted(re.findall(r"KERNEL void (\w+)", "".join(texts))) == sorted(_native.KERNELS)
    assert all(f".text.{name}\0".encode() in image for name in _native.KERNELS)


def test_the_pocl_that_comes_with_the_extra_decodes_too(tmp_path):
    """It is older than the one in the other tests, and compiles local memory differently."""
    test = f"{__file__}::test_large_chunks_cross_the_bus_as_they_are_stored"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "opencl and u2", test]
    done = run_program(command, env={**os.environ, "OCL_ICD_VENDORS": str(tmp_path), "REQUIRE_KERNELS": ""})
    if " passed" not in done.stdout:
        pytest.skip("it is missing, or cannot compile for this processor")

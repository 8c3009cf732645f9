import gc
import sys
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import assert_same, device_named, in_use, needs_opencl, raises, run_program, values, work

import slabwise as sw
import slabwise.torch
from slabwise._devices.device import Device
from slabwise._devices.drivers.host import HostMemory
from slabwise._loader import buffers
from slabwise._loader.fields import FileField, MemoryField

EXAMPLES = Path(__file__).parents[2] / "examples"
WRITERS = {
    "npy": np.save,
    "fortran": lambda file, array: np.save(file, np.asfortranarray(array)),
    "npz": lambda file, array: np.savez_compressed(file, x=array, other=1),
    "h5": lambda file, array: sw.save(file.name, "/", {"x": array, "other": 1}, compression="gzip"),
}


def folder_of(folder, arrays, kind="npy"):
    for number, array in enumerate(arrays):
        with (folder / f"{number:02}.{kind}").open("wb") as file:
            WRITERS[kind](file, array)
    return sw.files(folder, f"*.{kind}", member="x" if kind in ("npz", "h5") else None)


@pytest.mark.parametrize("dtype", [None, "f4", "f2"])
@pytest.mark.parametrize("shape", [(3, 5, 6), (2, 90, 100)], ids=["small", "large"])
@pytest.mark.parametrize("kind", WRITERS)
def test_fields_stay_paired_and_share_their_crop(tmp_path, path, kind, shape, dtype):
    arrays = (values((11, *shape)) % 2000).astype(">i2")
    sw.save(
        path.with_name("rows.hdf"),
        "x",
        np.stack([arrays, arrays[::-1]], dtype=">i2"),
        chunks=(1, 4, 2, 3, 30),
        compression="lz4",
    )
    rows = sw.dataset(path.with_name("rows.hdf")).lazy[1, ::-1]
    sources = {"files": folder_of(tmp_path, arrays, kind), "rows": rows, "memory": arrays, "label": np.arange(11)}
    for crop in (None, (3, 4)):
        batches = list(sw.Loader(sources, batch_size=4, crop=crop, dtype=dtype, threads=3))
        assert [len(batch.indices) for batch in batches] == [4, 4, 3]
        for batch in batches:  # all were kept, and none was overwritten
            assert_same(batch["files"], batch["memory"])
            assert_same(batch["rows"], batch["memory"])
            assert (batch["label"] == batch.indices).all()
            assert batch["files"].shape[1:] == (shape if crop is None else (shape[0], *crop))
            if crop is None:
                assert_same(batch["files"], arrays[batch.indices].astype(dtype or ">i2"))


def test_like_files_take_one_call_and_a_crop_reads_only_its_window(tmp_path):
    files = folder_of(tmp_path, values((4, 400, 2000)))
    with mock.patch.object(FileField, "_read_one") as one_by_one, work() as done:
        (batch,) = sw.Loader({"x": files}, crop=(10, 600))
    one_by_one.assert_not_called()
    assert done["read"] == batch["x"].nbytes


def test_shapes_may_differ_with_a_crop_or_ragged(tmp_path, device):
    arrays = [values((2, 4 + number, 9 - number)) for number in range(5)]
    files = folder_of(tmp_path, arrays)
    (batch,) = sw.Loader({"x": files, "y": files}, crop={"x": (4, 5)}, dtype={"y": "f8"}, ragged=True, device=device)
    for index, x, y in zip(batch.indices, batch["x"], batch["y"], strict=True):
        assert (x.device, x.shape, x.dtype) == (device, (2, 4, 5), "i4")
        assert_same(y.numpy(), arrays[index].astype("f8"))
    (batch,) = sw.Loader({"x": files}, crop=(4, 5), device=device)
    assert (batch["x"].device, batch["x"].numpy().shape) == (device, (5, 2, 4, 5))


def test_a_pattern_is_sorted_and_a_list_keeps_its_order(tmp_path):
    paths = list(folder_of(tmp_path, np.arange(12)))
    (tmp_path / "notes.txt").touch()
    for files, expected in ((sw.files(tmp_path), range(12)), (sw.files(paths[::-1]), range(11, -1, -1))):
        assert next(iter(sw.Loader({"x": files}, shuffle=False)))["x"].tolist() == list(expected)


@pytest.mark.parametrize(("folder", "pattern"), [("{}", "*.npy"), ("{}/", None), ("{}", "**/*.npy"), ("/", "{}/*.npy")])
def test_files_gives_whole_paths(tmp_path, folder, pattern):
    folder_of(tmp_path, [1, 2])
    files = sw.files(folder.format(tmp_path), pattern and pattern.format(tmp_path))
    assert list(files) == [files[0], files[-1]] == [str(tmp_path / name) for name in ("00.npy", "01.npy")]
    assert (files[:1], files[::-1]) == ([files[0]], [files[1], files[0]])


def test_rows_of_text(path):
    sw.save(path, "names", ["a", "b", "c"])
    assert next(iter(sw.Loader({"x": sw.dataset(path)}, shuffle=False)))["x"].tolist() == [b"a", b"b", b"c"]


@pytest.mark.parametrize("size", [4, 20_000])
@pytest.mark.parametrize(
    ("spoil", "builtin", "cause"),
    [
        (lambda path, size: np.save(path, np.zeros(size + 1, "i4")), ValueError, "shape"),
        (lambda path, size: np.save(path, np.zeros(size, "f4")), ValueError, "dtype"),
        (lambda path, size: np.save(path, np.array([{}] * size)), ValueError, "pickle"),
        (lambda path, size: path.write_bytes(path.read_bytes()[:-1]), OSError, "cut short"),
        (lambda path, size: path.unlink(), FileNotFoundError, "no file"),
    ],
)
def test_a_bad_sample_raises_at_its_batch(tmp_path, new_threads, size, spoil, builtin, cause):
    loader, seen = sw.Loader({"x": folder_of(tmp_path, values((8, size)))}, batch_size=2, shuffle=False), []
    spoil(tmp_path / "05.npy", size)
    with raises(builtin, "05.npy", cause):
        for batch in loader:
            seen += batch.indices.tolist()
    assert seen == [0, 1, 2, 3] and loader.state_dict()["position"] == 4 and not new_threads()


def test_bad_arguments(tmp_path):
    files = folder_of(tmp_path, values((3, 4)) * 100)
    several = sw.files(list(folder_of(tmp_path, [1], "npz")))
    with raises(FileNotFoundError, tmp_path, "*.nope"):
        sw.files(tmp_path, "*.nope")
    for sources, options, cause in [
        ({"x": files, "y": np.arange(4)}, {}, "'y' has 4"),
        ({"x": files}, {"crop": (5,)}, "larger than the sample"),
        ({"x": files}, {"crop": {"z": (1,)}}, "'z'"),
        ({"x": files}, {"dtype": "u1"}, "does not fit"),
        ({"x": files}, {"batch_size": 0}, "batch_size"),
        ({"x": files}, {"shuffle": "yes"}, "shuffle"),
        ({"x": files}, {"last_batch": "pad"}, "last_batch"),
        ({"x": files}, {"rank": -1}, "rank"),
        ({"x": several}, {}, "several arrays"),
    ]:
        with raises(ValueError, cause):
            list(sw.Loader(sources, **options))
    with raises(TypeError, "dict"):
        sw.Loader(files)


@pytest.mark.parametrize("how", ["close", "break", "del"])
def test_stopping_ends_all_work_and_releases_the_buffers(tmp_path, new_threads, opaque, how):
    before = in_use(sw.device("host")), in_use(opaque)
    loader = sw.Loader({"x": folder_of(tmp_path, values((30, 500)), "npz")}, batch_size=2, device=opaque, prefetch=4)
    gc.disable()
    try:
        if how == "break":
            for _batch in loader:
                break
            del _batch
        else:
            loop = iter(loader)
            next(loop)
            if how == "close":
                loader.close()
                with raises(ValueError, "closed"):
                    iter(loader)
            else:
                del loader, loop
        assert not new_threads()
    finally:
        gc.enable()
    assert (in_use(sw.device("host")), in_use(opaque)) == before


def test_torch_tensors_are_the_memory_that_was_read_into(tmp_path):
    arrays, filled, read = values((4, 3), "f4"), [], FileField.read

    def spy(field, order):
        filled.append(read(field, order))
        return filled[-1]

    with mock.patch.object(FileField, "read", spy):
        (batch,) = slabwise.torch.Loader({"x": folder_of(tmp_path, arrays)})
    assert batch["x"].data_ptr() == filled[0].ctypes.data
    assert torch.equal(batch["x"][batch.valid], torch.from_numpy(arrays)[batch.indices])


@needs_opencl
def test_torch_has_no_batches_on_opencl():
    with raises(ValueError, "opencl:0"):
        slabwise.torch.Loader({"x": np.ones(3)}, device="opencl:0")


def run_example(name):
    return run_program([sys.executable, EXAMPLES / name]).stdout


def test_the_distributed_example_trains():
    _, accuracy, _, count, _ = run_example("train_distributed.py").split()
    assert float(accuracy) > 0.95 and count == "2001"


def test_the_mediapipe_examples(cuda_driver):
    accelerator = "cuda:0" if cuda_driver == "real" else device_named("opencl:0").name
    shape = (2, 4, 8, 8, 8)
    assert run_example("mediapipe_folder.py").splitlines() == [f"{accelerator} {shape} [{n}. {n + 1}.]" for n in (0, 2)]
    lines = run_example("mediapipe_pairs.py").splitlines()
    assert len(lines) == 4 and all(f"{accelerator} host" in line and line.endswith("aligned") for line in lines)


@pytest.fixture
def unused_host():
    """The shared device's pool holds what earlier tests left there."""
    return Device("host", HostMemory(""), sw.device)


@pytest.fixture
def patience(monkeypatch):
    """With several threads, a later batch may take the memory that an earlier one waits for."""
    monkeypatch.setattr(buffers, "_PATIENCE_S", 60)
    with sw.config(threads=1):
        yield


@pytest.mark.parametrize("cached_bytes", [0, 4, 2**23], ids=["empty pool", "small blocks", "a larger block"])
def test_a_quick_consumer_needs_only_two_batches_of_memory(patience, unused_host, cached_bytes):
    if cached_bytes:
        sw.empty(cached_bytes, "u1", device=unused_host).close()
    arrays, before = values((12, 512, 1024)), unused_host.stats().allocations
    for batch in sw.Loader({"x": arrays}, batch_size=1, prefetch=4, device=unused_host):
        assert_same(batch["x"].numpy(), arrays[batch.indices])
    assert unused_host.stats().allocations - before == 2


def test_a_short_last_batch_uses_the_memory_of_a_full_one(patience, unused_host):
    arrays, sizes = values((13, 512, 1024)), []
    for batch in sw.Loader({"x": arrays}, batch_size=3, prefetch=4, device=unused_host):
        assert_same(batch["x"].numpy(), arrays[batch.indices])
        sizes.append(len(batch.indices))
    assert sizes == [3, 3, 3, 3, 1] and unused_host.stats().allocations == 2


def test_a_batch_waits_for_memory_only_once(unused_host):
    due, was_due, memory = threading.Event(), [], buffers.Buffers(unused_host, is_uneven=True)
    with mock.patch.object(due, "wait", lambda _: was_due.append(due.is_set())):
        samples = [memory.allocate(due, (2**20,), np.dtype("u1")) for _ in range(5)]
    assert was_due.count(False) == 1 and unused_host.stats().allocations == len(samples)


def test_batches_are_made_ahead_of_a_slow_consumer():
    made, read = threading.Semaphore(0), MemoryField.read
    with mock.patch.object(MemoryField, "read", lambda *both: (read(*both), made.release())[0]):
        batches = iter(sw.Loader({"x": values((12, 512, 1024))}, batch_size=1, prefetch=4))
        next(batches)
        assert all(made.acquire(timeout=60) for _ in range(5))
        batches.close()

from unittest import mock

import numpy as np
import pytest
from helpers import assert_same, needs_opencl, raises, values

import slabwise as sw
from slabwise._devices import registry
from slabwise._devices.device import Device
from slabwise._devices.drivers.host import HostMemory
from slabwise.mediapipe import fn
from slabwise.mediapipe.media_types import dtype
from slabwise.mediapipe.mediapipe import MediaPipe


@pytest.fixture
def folder(tmp_path):
    for number in range(10):
        np.savez(tmp_path / f"xyz_{number}.npz", np.full((2, 3), number, "i2"))
        np.save(tmp_path / f"label_{number}.npy", [number])
        np.save(tmp_path / f"volume_{number}.npy", values((2, 5, 6 + number, 20 - number)))
    return tmp_path


def built(graph, batch_size=4, device="cpu", depth=2, threads=1):
    pipe = type("Pipe", (MediaPipe,), {"definegraph": lambda self: graph()})(device, depth, batch_size, threads, "mine")
    pipe.build()
    return pipe


def epoch(pipe):
    pipe.iter_init()
    return list(iter(pipe.run, None))


def numbers(pipe):
    return [number for tensor in epoch(pipe) for number in tensor.as_cpu().as_nparray()[:, 0, 0].tolist()]


def reading(folder, batch_size=5, **options):
    return built(fn.ReadNumpyDatasetFromDir(dir=folder, **options), batch_size)


def test_dir_pattern_file_list_and_dtype(folder):
    assert numbers(reading(folder, shuffle=False)) == list(range(10))
    assert numbers(reading(folder, 2, shuffle=False, pattern="xyz_[37].npz")) == [3, 7]
    assert numbers(
        reading(folder, 2, shuffle=False, pattern="no", file_list=[folder / "xyz_8.npz", folder / "xyz_1.npz"])
    ) == [8, 1]
    for kind in (dtype.FLOAT32, [dtype.UINT8], dtype.BFLOAT16):
        batch = epoch(reading(folder, dtype=kind))[0].as_nparray()
        assert (batch.shape, batch.dtype.name) == ((5, 2, 3), "".join(kind))


def test_two_outputs_and_two_readers_stay_aligned(folder):
    patterns = ["xyz_*", "label_*"]
    lists = [sorted(folder.glob(pattern)) for pattern in patterns]
    readers = [
        fn.ReadNumpyDatasetFromDir(file_list=paths, dtype=kind) for paths, kind in zip(lists, ["f4", "u1"], strict=True)
    ]
    for graph in (
        fn.ReadNumpyDatasetFromDir(dir=folder, pattern=patterns, num_outputs=2, dtype=[dtype.FLOAT32, dtype.UINT8]),
        fn.ReadNumpyDatasetFromDir(file_list=lists, num_outputs=2, dtype=[dtype.FLOAT32, dtype.UINT8]),
        lambda: (readers[0](), readers[1]()),
    ):
        for data, labels in epoch(built(graph)):
            assert_same(data.as_nparray()[:, 0, 0], labels.as_nparray()[:, 0].astype("f4"))
            assert labels.as_nparray().dtype == "u1"
    with raises(ValueError, "equally many", "label_0.npy"):
        built(lambda: (readers[0](), fn.ReadNumpyDatasetFromDir(file_list=lists[1][:9])()))
    with raises(ValueError, "same shuffle"):
        built(lambda: (readers[0](), fn.ReadNumpyDatasetFromDir(file_list=lists[1], shuffle=False)()))


def test_seed_and_shuffle(folder):
    pipe = reading(folder, seed=1)
    first = numbers(pipe)
    assert first == numbers(reading(folder, seed=1)) != numbers(reading(folder, seed=2))
    assert first != numbers(pipe) and sorted(first) == list(range(10))


@pytest.mark.parametrize("across", [False, True])
def test_slices(folder, across):
    pipes = [
        reading(folder, num_slices=2, slice_index=card, shuffle=not across, shuffle_across_dataset=across)
        for card in (0, 1)
    ]
    shares = [[frozenset(numbers(pipe)) for pipe in pipes] for _ in range(4)]
    assert all(one | other == set(range(10)) for one, other in shares)
    assert (len({one for one, _ in shares}) > 1) == across


def test_the_remainder(folder):
    assert numbers(reading(folder, 4, shuffle=False, drop_remainder=True)) == list(range(8))
    assert numbers(reading(folder, 4, shuffle=False, pad_remainder=True)) == [*range(10), 9, 9]
    filled = [numbers(reading(folder, 9, shuffle=False, seed=seed))[10:] for seed in (1, 1, 2)]
    assert filled[0] == filled[1] != filled[2] and len(filled[0]) == 8 and len(set(filled[0])) > 2


def test_dense_max_file_and_crop(folder):
    def volumes(**options):
        return fn.ReadNumpyDatasetFromDir(dir=folder, pattern="volume_*", shuffle=False, **options)

    expected = [np.load(folder / f"volume_{number}.npy") for number in range(4)]
    with raises(ValueError, "volume_1.npy", "dense=False"):
        epoch(built(volumes()))
    ragged = epoch(built(volumes(dense=False, max_file=folder / "volume_7.npy")))[0].as_cpu().as_nparray()
    np.testing.assert_equal(list(ragged), expected)

    def cropped(*crops):
        node = volumes(dense=False)()
        for crop in crops:
            node = crop(node)
        return epoch(built(lambda: node))[0].as_nparray()

    assert_same(cropped(fn.Crop(crop_w=3, crop_h=2)), np.stack([array[..., :2, :3] for array in expected]))
    deep = fn.Crop(crop_w=4, crop_h=6, crop_d=2, crop_pos_x=1, crop_pos_y=0.5, crop_pos_z=0.4, dtype=dtype.FLOAT32)
    wanted = np.stack([array[:, 1:3, n // 2 : n // 2 + 6, -4:] for n, array in enumerate(expected)]).astype("f4")
    assert_same(cropped(deep), wanted)
    assert_same(
        cropped(deep, fn.Crop(crop_w=1, crop_h=1, crop_pos_x=1, dtype=dtype.INT64)), wanted[..., :1, -1:].astype("i8")
    )
    with raises(ValueError, "(100, 100)", "larger"):
        cropped(fn.Crop())


@needs_opencl
def test_where_tensors_arrive(folder):
    def device_after(*operators):
        nodes = [operator(fn.ReadNumpyDatasetFromDir(dir=folder)()) for operator in operators]
        tensors = epoch(built(lambda: nodes * 2, device="mixed"))[0]
        assert all(tensor.as_cpu().device.name == "host" and len(tensor.as_nparray()) == 4 for tensor in tensors)
        return tensors[0].device.name

    assert device_after(fn.MemCpy(device="opencl:0", dtype=dtype.FLOAT32)) == "opencl:0"
    assert device_after(fn.Crop(crop_w=1, crop_h=1, device="opencl:0")) == "opencl:0"
    assert device_after(fn.MemCpy(device="cpu")) == "host"
    assert device_after(fn.MemCpy(device="hpu")) == "cuda:0"
    with mock.patch.object(
        registry, "devices", return_value=[*sw.devices(), Device("hpu:0", HostMemory(""), sw.device)]
    ):
        assert device_after(fn.MemCpy(device="hpu")) == "hpu:0"
    with mock.patch.object(registry, "devices", return_value=sw.devices()[:3]), pytest.warns(UserWarning) as caught:
        assert device_after(fn.MemCpy(device="hpu")) == "host"
    assert len(caught) == 1


def test_threads_and_deleting_in_mid_epoch(folder, new_threads):
    for threads, readers, expected in ((1, 1, 1), (3, 1, 3), (1, 8, 8)):
        pipe = built(fn.ReadNumpyDatasetFromDir(dir=folder, num_readers=readers), 2, "legacy", 3, threads)
        assert (pipe._MediaPipe__loader._threads, pipe._MediaPipe__loader._prefetch) == (expected, 3)
        pipe.iter_init()
        tensor = pipe.run()
        del pipe
        assert not new_threads() and tensor.as_nparray().shape == (2, 2, 3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_readers": 9}, "at most 8"),
        ({"num_outputs": 3}, "num_outputs"),
        ({"num_outputs": 2}, "pattern needs 2"),
        ({"slice_index": 1}, "slice_index"),
        ({"device": "hpu"}, "MemCpy"),
        ({"max_file": "gone.npy"}, "max_file"),
        ({"pattern": "none*"}, "none*"),
    ],
)
def test_bad_keywords(folder, options, cause):
    with raises(Exception, cause):
        fn.ReadNumpyDatasetFromDir(dir=folder, **options)


def test_wrong_use(folder):
    with raises(ValueError, "mine", "iter_init()"):
        reading(folder).run()
    with raises(ValueError, "'gpu'"):
        built(lambda: None, device="gpu")
    with raises(TypeError, "definegraph"):
        built(lambda: None)
    with raises(ValueError, "crop_pos_x"):
        fn.Crop(crop_pos_x=1.5)

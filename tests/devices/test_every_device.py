"""What every device must do."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import DEVICES, FILTERS, assert_same, basic_keys, in_use, moved, raises, values, write
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import slabwise as sw

SHAPES = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=7) | st.just((40, 50))
DTYPES = st.sampled_from(["u1", ">i2", "f4", "c16", "S3", "M8[s]", [("a", "i2"), ("b", "f8")]])


@given(SHAPES, DTYPES, st.data())
def test_slices_are_views_with_numpys_values(device, shape, dtype, data):
    expected = values(shape, dtype)
    array = sw.asarray(expected, device=device, copy=True)
    for _ in range(2):
        key = data.draw(basic_keys(expected.shape))
        array, expected = array[key], expected[key]
        if not isinstance(expected, np.ndarray):
            assert_same(array, expected)
            return
        assert (array.device, array.shape, array.dtype, array.nbytes) == (
            device,
            expected.shape,
            expected.dtype,
            expected.nbytes,
        )
        assert_same(array.numpy(), expected)
        assert_same(np.asarray(array), expected)


@pytest.mark.parametrize("other", DEVICES)
@settings(max_examples=40)
@given(SHAPES, st.sampled_from(["i4", ">f8"]), st.data())
def test_strided_copies_between_every_pair(device, other, shape, dtype, data):
    def strided(device, dtype, seed):
        steps = [data.draw(st.sampled_from([1, 1, 2, -1, -3])) for _ in shape]
        whole = values(tuple(size * abs(step) for size, step in zip(shape, steps, strict=True)), dtype, seed)
        return sw.asarray(whole, device=device, copy=True), whole, (*(slice(None, None, step) for step in steps), ...)

    (source, source_values, source_key), (target, expected, target_key) = (
        strided(device, "i4", 1),
        strided(other, dtype, 2),
    )
    with sw.config(memory=1):
        source[source_key].copy_to(target[target_key])
    expected[target_key] = source_values[source_key]
    assert_same(target.numpy(), expected)
    assert source[source_key].to(other).device is sw.device(other)
    assert_same(source[source_key].to(other).numpy(), source_values[source_key])


def test_assignment_broadcasts_casts_and_may_overlap(device):
    array, expected = sw.asarray(values((6, 8)), device=device), values((6, 8))
    for key, value in [
        (np.s_[1, 2], lambda a: 7),
        (np.s_[::2], lambda a: list(range(8))),
        (np.s_[:, ::-3], lambda a: np.full((1, 6, 1), 2.0)),
        (np.s_[1:], lambda a: a[:-1]),
        (np.s_[:, :4], lambda a: a[::-1, 2:6]),
        (np.s_[...], lambda a: a[3]),
    ]:
        array[key], expected[key] = value(array), value(expected)
        assert_same(array.numpy(), expected)
    with raises(ValueError, "2.5", "int32"):
        array[0] = [0] * 7 + [2.5]
    with raises(ValueError, "(3,)", "(8,)"):
        array[0] = [1, 2, 3]
    assert_same(array.numpy(), expected)


def test_a_view_outlives_its_closed_parent(device):
    before = in_use(device)
    with sw.asarray(values((100, 100)), device=device, copy=True) as parent:
        view, same_place = parent[10:20, ::2], parent.to(device)
    sw.asarray(np.zeros((100, 100), "i4"), device=device, copy=True)
    assert_same(view.numpy(), values((100, 100))[10:20, ::2])
    assert same_place[0, 0] == values((100, 100))[0, 0]
    assert in_use(device) >= before + 40_000
    del view, same_place
    assert in_use(device) == before


def test_a_closed_array_raises_and_still_prints(device):
    array = sw.empty((2, 3), "f4", device=device)
    array.close()
    array.close()
    assert repr(array) == f"<slabwise.Array on {device}: shape (2, 3), float32, closed>"
    for use in (
        lambda: array[0],
        lambda: array.__setitem__(0, 1),
        array.numpy,
        array.__dlpack__,
        lambda: array.to("host"),
        lambda: np.asarray(array),
        lambda: sw.asarray(array),
        lambda: sw.empty((2, 3), "f4").copy_to(array),
    ):
        with raises(ValueError, "closed"):
            use()


def test_bad_keys_and_shapes(device):
    array = sw.empty((2, 3), "f4", device=device)
    for key, cause in [(2, "out of range"), ((0, -4), "out of range"), ((0, 0, 0), "too many"), ([0], "numpy()")]:
        with raises(IndexError, cause):
            array[key]
    with raises(ValueError, "(2, 3)", "(3, 2)"):
        array.copy_to(np.empty((3, 2)))
    with raises(ValueError, "negative"):
        sw.empty(-1, "f4", device=device)
    with raises(TypeError, "objects"):
        sw.empty(1, object, device=device)
    for count in (2**50, 2**80):
        with raises(MemoryError, device):
            sw.empty(count, "u1", device=device)


def test_the_pool_reuses_memory_and_trim_hands_it_back(device):
    in_use(device), device.trim()
    start = device.stats()
    for size in (100, 5_000_000):
        sw.empty(size, "u1", device=device).close()
        allocations = device.stats().allocations
        with sw.empty(size, "u1", device=device):
            assert size <= device.stats().in_use - start.in_use <= max(size * 1.25, 256)
        assert device.stats().allocations == allocations
    assert device.stats().cached >= 5_000_000 <= device.stats().peak
    device.trim()
    assert (device.stats().in_use, device.stats().cached) == (start.in_use, start.cached)


def test_ten_thousand_small_arrays_make_few_driver_calls(device):
    device.trim()
    before = device.stats().allocations
    arrays = [sw.empty(1 + number * 7 % 8000, "u1", device=device) for number in range(10_000)]
    assert device.stats().allocations - before <= 10
    for number, array in enumerate(arrays[::100]):
        array[...] = number
    assert all((array.numpy() == number).all() for number, array in enumerate(arrays[::100]))


def test_a_limit(device):
    in_use(device), device.trim()
    device.limit = device.stats().in_use + device.stats().cached + 10**7
    try:
        held = sw.empty(6 * 10**6, "u1", device=device)
        with raises(MemoryError, device, "limit"):
            sw.empty(5 * 10**6, "u1", device=device)
        held.close()
        assert sw.empty(9_999_000, "u1", device=device).nbytes == 9_999_000
    finally:
        device.limit = None


def test_threads_share_a_device(device):
    def work(seed):
        array = sw.asarray(values((30, 30), seed=seed), device=device, copy=True)
        assert_same(sw.asarray(array[::2, ::3], copy=True).numpy(), values((30, 30), seed=seed)[::2, ::3])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(300)))


def test_pickles_and_copies_own_their_memory(device):
    array = sw.asarray([1, 2, 3], device=device)
    for twin in (pickle.loads(pickle.dumps(array)), copy.copy(array), copy.deepcopy(array)):
        twin[0] = 9
        assert (twin.device, list(twin), list(array)) == (device, [9, 2, 3], [1, 2, 3])


@pytest.mark.parametrize("memory", ["40kB", "256MB"])
@pytest.mark.parametrize("options", [{}, {"chunks": (3, 17, 9), **FILTERS["shuffle+gzip"]}, {"scaleoffset": 0}])
def test_reading_a_file_onto_it(device, path, options, memory):
    array = write(path, values((10, 40, 50)), **options)
    dataset = sw.dataset(path)
    with sw.config(memory=memory):
        for key in (..., np.s_[::-1, None, 3:30, ::2], np.s_[1, 2, 3, ...], np.s_[:0]):
            for dtype in ("i4", "f4", "c8"):
                result = dataset.lazy[key].read(device=device, dtype=dtype)
                assert result.device is device
                assert_same(result.numpy(), array[key].astype(dtype))
        out = sw.asarray(np.zeros((10, 40, 100), "i4"), device=device)
        dataset.lazy[...].read(out=out[::-1, :, ::2])
        assert_same(out[::-1, :, ::2].numpy(), array)
        assert_same(sw.asarray(dataset, device=device).numpy(), array)
        before = in_use(device)
        with raises(ValueError, "does not fit"):
            dataset.lazy[...].read(device=device, dtype="u1")
    assert in_use(device) == before


def test_only_the_selected_bytes_move(opaque):
    array = sw.asarray(values((1000, 1000)), device=opaque)
    with moved(opaque) as counts:
        view = array[10:20, ::-50]
        repr(view), sw.asarray(array[::2, 5], copy=True), array.to(opaque)
    assert counts == {"out": 0, "into": 0}
    with moved(opaque) as counts:
        array[3, 4], view.numpy(), view.to("pinned")
        view[0] = 1
    assert counts == {"out": 4 + 2 * view.nbytes, "into": 20 * 4}

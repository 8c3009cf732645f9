"""Strided copies to, from and within a device that has kernels."""

import numpy as np
import pytest
from helpers import assert_same, values
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import slabwise as sw

PAIRS = [
    ("u1", "u1"),
    ("u1", "f4"),
    (">i2", "i8"),
    ("i4", ">i4"),
    ("i8", "i2"),
    ("c16", "c16"),
    ("S3", "S3"),
    ("f4", "c8"),
]
LONG = [(3, 2500), (2, 2, 9000), (9000, 2)]  # these are cut into parts, along any axis


@given(npst.array_shapes(min_dims=0, max_dims=4, max_side=6) | st.sampled_from(LONG), st.sampled_from(PAIRS), st.data())
def test_any_strides(gpu, shape, dtypes, data):
    def strided(dtype, place):
        steps = [data.draw(st.sampled_from([1, 1, 2, -1, -3])) for _ in shape]
        order = data.draw(st.permutations(range(len(shape))))
        whole = (values([shape[axis] * abs(steps[axis]) + 1 for axis in order]) % 99).astype(dtype)
        key = (
            *(slice(1, None, steps[axis]) if steps[axis] > 0 else slice(-2, None, steps[axis]) for axis in order),
            ...,
        )
        whole, back = np.array(whole), np.argsort(order).tolist()
        array = sw.asarray(whole, device=place, copy=True)
        return array, sw.Array(array[key]._region.transpose(back)), whole, whole[key].transpose(back)

    places = data.draw(st.sampled_from([("host", gpu), (gpu, "host"), (gpu, gpu), ("pinned", gpu)]))
    (_, source, _, given), (array, target, expected, part) = map(strided, dtypes, places)
    with sw.config(memory=data.draw(st.sampled_from([1, 2**28])), threads=data.draw(st.integers(1, 4))):
        source.copy_to(target)
        part[...] = given
        assert_same(target.numpy(), part)
    assert_same(array.numpy(), expected)


@pytest.mark.parametrize("dtype", ["i4", "f8"])
def test_rows_longer_than_a_slot_come_back_into_a_slice(gpu, dtype):
    array, padded = values((2, 3, 30_000), "i4"), np.zeros((2, 4, 30_001), dtype)
    with sw.config(threads=2, memory="200kB"):
        sw.asarray(array, device=gpu).copy_to(padded[:, 1:, 1:])
    assert_same(padded, np.pad(array, [(0, 0), (1, 0), (1, 0)]).astype(dtype))


def test_a_large_array_is_saved_from_the_device(gpu, path):
    array = values((40, 300, 100))
    on_device = sw.asarray(array, device=gpu)
    sw.save(path, "/", {"all": on_device, "some": on_device[::-2, 1:, ::3]})
    assert_same(sw.load(path, "all"), array)
    assert_same(sw.load(path, "some"), array[::-2, 1:, ::3])

"""scripts/test-emulated also runs these on aarch64, and on a processor without AVX."""

import h5py
import numpy as np
import pytest
from numpy._core._multiarray_umath import __cpu_features__

import slabwise as sw
from slabwise import _native
from slabwise._codecs.encoding import Encoding
from slabwise._native import Codec


def test_vector_code_is_chosen_where_numpy_finds_its_instructions():
    assert _native.allow_vector_code(False) is False
    assert _native.allow_vector_code(True) == (__cpu_features__.get("AVX2") or __cpu_features__.get("ASIMD", False))


@pytest.mark.usefixtures("either_code_path")
@pytest.mark.parametrize("size", [1, 2, 3, 4, 8, 16])
def test_both_paths_shuffle_as_numpy_does_around_the_width_of_a_vector(size):
    for count in (8, 15, 16, 17, 31, 32, 33, 120, 128, 136, 248, 256, 264, 1000):
        elements = np.random.default_rng(count).integers(0, 256, (count, size), "u1")
        encoder = _native.ChunkEncoder([Encoding(Codec.shuffle, size)], [count * size], b"\0", False)
        planes = bytes(encoder.encode([elements.ravel()], 1)[0])
        assert planes == elements.T.tobytes()
        assert _native.undo_filter(Codec.shuffle, size, 0, 1, planes, len(planes)) == elements.tobytes()
        if count % 8 == 0:
            rows = np.packbits(np.unpackbits(elements, axis=1, bitorder="little").T, bitorder="little").tobytes()
            assert _native.undo_filter(Codec.bitshuffle, size, count, 1, rows, len(rows)) == elements.tobytes()


@pytest.mark.usefixtures("either_code_path")
@pytest.mark.parametrize("count", [256, 264, 1000])
def test_one_set_bit_among_zeros_is_unshuffled_to_its_place(count):
    for place in range(count):
        elements = np.zeros(count, "<u2")
        elements[place] = 1 << place % 16
        bits = np.unpackbits(elements.view("u1").reshape(count, 2), axis=1, bitorder="little")
        rows = np.packbits(bits.T, bitorder="little").tobytes()
        assert _native.undo_filter(Codec.bitshuffle, 2, count, 1, rows, len(rows)) == elements.tobytes()


@pytest.mark.usefixtures("either_code_path")
@pytest.mark.parametrize("shuffle", [False, True])
def test_rows_of_a_result_larger_than_the_processors_caches(path, shuffle):
    """Those are stored in whole cache lines, and these rows begin and end at every place in a line."""
    array = np.frombuffer(np.random.default_rng(0).bytes(2 * 33 * 1030 * 1031), "u2").reshape(33, 1030, 1031)
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=array, chunks=(3, 45, 259), shuffle=shuffle)
    data = sw.dataset(path)
    for key in (..., np.s_[::-1, ::-1], np.s_[:, 3:, 5:-1]):
        assert array[key].nbytes >= 64 << 20
        assert np.array_equal(data[key], array[key])
    padded = np.zeros((33, 1030, 2 * 1031 + 3), "u1")
    data.lazy[...].read(out=(out := padded[..., 1:-2].view("u2")))
    assert np.array_equal(out, array)
    assert not padded[..., [0, -2, -1]].any()

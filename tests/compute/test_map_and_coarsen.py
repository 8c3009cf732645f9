import itertools
from unittest import mock

import numpy as np
import pytest
import scipy.ndimage
from helpers import any_keys, assert_same, raises, values, work, write
from hypothesis import given
from hypothesis import strategies as st

import slabwise as sw
from slabwise import _native
from slabwise._compute import coarsened, mapped

SHAPE = (9, 14, 40)


@pytest.fixture(scope="module", params=[("u2", (2, 5, 16)), (">f4", (4, 14, 3)), ("i8", None), ("?", (1, 14, 40))])
def stored(request, tmp_path_factory):
    path, (dtype, chunks) = tmp_path_factory.mktemp("blocks") / "x.h5", request.param
    array = np.random.default_rng(0).integers(0, 9, SHAPE).astype(dtype)
    write(path, array, chunks=chunks, compression="gzip" if dtype == "u2" else None)
    return sw.dataset(path).lazy[...], array


def assert_any_key_agrees(data, view, expected):
    key = data.draw(any_keys(expected.shape))
    try:
        wanted = np.asarray(expected[key])
    except IndexError:
        key, wanted = ..., expected
    assert (view.shape, view.dtype) == (expected.shape, expected.dtype)
    found = view[key].read()
    assert found.shape == wanted.shape and np.allclose(found, wanted, rtol=1e-6, atol=0)


@given(st.data(), st.sampled_from(["mean", "sum", "min", "max"]), st.sampled_from([4, 100, 2**20]), st.integers(1, 16))
def test_cells_of_any_size(stored, data, how, tile, threads):
    own = data.draw(st.sampled_from([np.s_[...], np.s_[1:, ::-2], np.s_[3, :, 5:]]))
    view, array = stored[0][own], stored[1][own]
    factors = [data.draw(st.sampled_from([1, 2, 3, 4, 5, 17, 50])) for _ in array.shape]
    cuts = [[slice(at, at + n) for at in range(0, size, n)] for size, n in zip(array.shape, factors, strict=True)]
    expected = np.array([getattr(array[cell], how)() for cell in itertools.product(*cuts)]).reshape([*map(len, cuts)])
    with mock.patch.object(coarsened, "TILE_ELEMENTS", tile), sw.config(threads=threads):
        assert_any_key_agrees(data, view.coarsen(factors, how), expected)


@pytest.mark.usefixtures("either_code_path")
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", ">i4", "u8", "f2", "f4", "f8", "c8", "g"])
def test_cells_of_every_dtype(dtype, path):
    array = np.random.default_rng(1).integers(0, 100, (8, 840)).astype(dtype)
    if array.dtype.kind == "f":
        array[5, 17] = np.nan
    write(path, array, chunks=(4, 420))
    view = sw.dataset(path).lazy[...]
    for how, side in itertools.product(["mean", "sum", "min", "max"], [2, 3, 4, 70]):
        expected = getattr(array.reshape(4, 2, -1, side), how)((1, 3))
        found = view.coarsen((2, side), how).read()
        assert found.dtype == expected.dtype.newbyteorder("=")
        assert np.allclose(found, expected, rtol=1e-2 if dtype == "f2" else 1e-6, atol=0, equal_nan=True)


def test_margins_take_their_share_of_the_budget_and_not_all_of_the_cache(path):
    array = write(path, values((64, 256, 256), "f4"), chunks=(8, 32, 32), compression="gzip")
    with sw.config(cache=0):
        pass
    with mock.patch.multiple(mapped, TILE_ELEMENTS=2**13, _MARGINS_PER_SIDE=2), sw.config(cache=2**23, memory=2**22):
        assert_same(sw.dataset(path).lazy[...].map(np.negative, overlap=1).read(), -array)
        assert 0 < _native.cached_bytes() <= 2**21


def test_blocks_are_shaped_so_that_margins_decode_few_chunks_again(path):
    """Blocks along the rows would decode each chunk more than six times, since the cache holds no three rows."""
    array = write(path, values((32, 32, 1024), "f4"), chunks=(8, 8, 8), compression="gzip")
    with mock.patch.multiple(mapped, TILE_ELEMENTS=2**11, _MARGINS_PER_SIDE=2):
        with sw.config(memory=2**19, cache=2**20, threads=1), work() as done:
            assert_same(sw.dataset(path).lazy[...].map(np.negative, overlap=1).read(), -array)
        assert done["decoded"] < 1.5 * array.nbytes


MAPS = [
    (lambda b: b * 0.5, {}),
    (lambda b: scipy.ndimage.maximum_filter(b, 3), {"overlap": 1}),
    (lambda b: scipy.ndimage.minimum_filter(b, (1, 5, 3)), {"overlap": (0, 2, 1)}),
    (lambda b: b.cumsum(1), {"whole": 1}),
    (lambda b: b.sum(axis=(0, 2)), {"whole": (0, -1)}),
    (lambda b: b[:, ::3, :2] + 1j, {"whole": (-2, -1)}),
    (lambda b: np.stack([b.max((0, 1)), b.min((0, 1))]), {"whole": (0, 1)}),
    (lambda b: b.reshape(len(b), 2, 7, -1), {"whole": 1}),
    (lambda b: scipy.ndimage.maximum_filter1d(b.sum(-1), 3, 0), {"whole": 2, "overlap": 1}),
    (np.sum, {"whole": (0, 1, 2)}),
]


@given(st.data(), st.sampled_from(MAPS), st.sampled_from([2000, 30_000, 2**28]), st.integers(1, 16))
def test_a_function_gives_what_it_would_on_the_whole_array(stored, data, job, memory, threads):
    (view, array), (function, options) = stored, job
    with mock.patch.multiple(mapped, TILE_ELEMENTS=50, _MARGINS_PER_SIDE=2), sw.config(memory=memory, threads=threads):
        assert_any_key_agrees(data, view.map(function, **options), np.asarray(function(array)))


@pytest.fixture
def frames(path):
    array = write(path, values((12, 40, 50), "u2"), chunks=(1, 40, 50), compression="gzip")
    with sw.config(memory=50_000, cache=0):
        yield sw.dataset(path).lazy[...], array


def test_results_stream_into_saves_and_reductions(frames, tmp_path):
    view, array = frames
    for calculated, expected in [
        (view.coarsen((1, 4, 5), "max"), array.reshape(12, 10, 4, 10, 5).max((2, 4))),
        (view.map(lambda block: block.sum(2), whole=(1, 2), dtype="u8", shape=(12, 40)), array.sum(2)),
    ]:
        with work() as done:
            sw.save(tmp_path / "out.h5", "x", calculated, overwrite=True)
            assert_same(calculated.sum(axis=0), expected.sum(axis=0))
        assert done["decoded"] == 2 * array.nbytes
        assert_same(sw.dataset(tmp_path / "out.h5")[...], expected)


def test_with_a_dtype_and_a_shape_there_is_no_trial(frames):
    function = mock.Mock(side_effect=lambda block: block[:, 0])
    view = frames[0].map(function, whole=1, dtype="f4", shape=(12, 50))
    assert not function.called
    assert_same(view.read(), frames[1][:, 0].astype("f4"))


@pytest.mark.parametrize("name", ["out.h5", "out.zarr", "out.npy"])
@pytest.mark.parametrize("kind", [ZeroDivisionError, FileNotFoundError])
def test_the_functions_exception_arrives_with_its_place_and_leaves_no_output(frames, tmp_path, name, kind):
    def fail(block):
        if (block == frames[1][7]).all():
            raise error
        return block

    error, before = kind("mine"), set(tmp_path.iterdir())
    with pytest.raises(kind) as caught:
        sw.save(tmp_path / name, "x", frames[0].map(fail, whole=(1, 2)))
    assert caught.value is error and "fail raised this for the block [7:8, 0:40, 0:50]" in error.__notes__[0]
    assert set(tmp_path.iterdir()) == before


def test_a_function_that_gives_another_shape_or_type_is_named(frames):
    def cut(block):
        return block[:2, :2, :2]

    view = frames[0]
    with raises(ValueError, "cut gave the shape", "instead of"):
        view.map(cut).read()
    with raises(ValueError, "turns", "Only whole axes"):
        view.map(lambda block: block[1:], whole=1)
    with raises(ValueError, "turns 3 axes into 1"):
        view.map(np.ravel, whole=2)
    with raises(ValueError, "0.5"):
        view.map(lambda block: block if (block == 1).all() else block * 0 + 0.5).read()
    with pytest.raises(IndexError) as caught:
        view.map(lambda block: block[5])
    assert "pass dtype and shape" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("job", "kind", "cause"),
    [
        (lambda v: v.coarsen((2, 2)), ValueError, "each of the 3 axes"),
        (lambda v: v.coarsen(0), ValueError, "at least 1"),
        (lambda v: v.coarsen(1.5), TypeError, "whole number"),
        (lambda v: v.coarsen(2, "median"), ValueError, "'median'"),
        (lambda v: v.astype("S3").coarsen(2), TypeError, "no mean"),
        (lambda v: v.map(abs, overlap=-1), ValueError, "at least 0"),
        (lambda v: v.map(abs, whole=3), ValueError, "axis 3"),
        (lambda v: v.map("abs"), TypeError, "a function"),
        (lambda v: v.blocks(whole=4), ValueError, "axis 4"),
    ],
)
def test_bad_arguments(frames, job, kind, cause):
    with raises(kind, cause):
        job(frames[0])

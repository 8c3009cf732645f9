"""Random expressions and keys against NumPy, and what an expression refuses."""

import operator
import pickle

import h5py
import numpy as np
import pytest
from helpers import any_keys, assert_same, raises, values, work, write
from hypothesis import given, settings
from hypothesis import strategies as st

import slabwise as sw

SHAPE = (5, 6, 7)
STORED = {
    "counts": ("u2", SHAPE, {"chunks": (2, 6, 3), "compression": "gzip"}),
    "floats": (">f4", SHAPE, {"chunks": (5, 1, 4), "compression": "lzf"}),
    "plane": ("i1", SHAPE[1:], {}),
    "column": ("f8", (5, 1, 1), {"chunks": (2, 1, 1)}),
    "single": ("i4", (), {}),
}
UNARY = [operator.neg, abs, operator.invert, np.sqrt, np.isfinite, np.sign, np.real, lambda x: np.divmod(x, 3)[1]]
UNARY += [lambda x: x.astype("f2"), lambda x: x.astype(bool), lambda x: x.clip(-2, 9), lambda x: x**2, lambda x: x.T.T]
UNARY += [lambda x: np.round(x, 1), lambda x: np.nan_to_num(x, nan=4), np.flip, lambda x: np.add(x, x, dtype="f8")]
BINARY = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.and_, operator.eq]
BINARY += [operator.ne, operator.lt, np.maximum, np.isclose, lambda a, b: np.where(a > 1, a, b)]
SCALARS = [2, -1, 0.5, True, 70_000, np.float32(1.5), np.int16(3), np.array(2.0), [1, 2, 3, 4, 5, 6, 7]]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder, pairs = tmp_path_factory.mktemp("expressions"), []
    for name, (dtype, shape, options) in STORED.items():
        array = np.asarray(np.random.default_rng(len(name)).integers(-5 * (dtype != "u2"), 12, shape)).astype(dtype)
        write(folder / f"{name}.h5", array, **options)
        pairs.append((sw.dataset(folder / f"{name}.h5").lazy[...], array))
    sw.save(folder / "a.zarr", "a", array := values(SHAPE), chunks=(3, 4, 2))
    np.save(folder / "f.npy", np.asfortranarray(array))
    return [*pairs, *((sw.dataset(folder / name).lazy[...], array) for name in ("a.zarr", "f.npy"))]


def both(function, *pairs):
    """Of Views and of arrays. None if NumPy refuses, which the View must then do too."""
    try:
        expected = np.asarray(function(*(array for _, array in pairs)))
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        kind = next(each for each in (TypeError, OverflowError, IndexError, ValueError) if isinstance(error, each))
        with pytest.raises(kind) as caught:
            function(*(view for view, _ in pairs))
        assert isinstance(caught.value, sw.Error)
        return None
    view = function(*(view for view, _ in pairs))
    assert isinstance(view, sw.View) and (view.shape, view.dtype) == (expected.shape, expected.dtype)
    return view, expected


def with_ellipsis(key):
    """So that NumPy gives an array, which keeps its byte order."""
    key = key if isinstance(key, tuple) else (key,)
    return key if any(part is Ellipsis for part in key) else (*key, ...)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=300)
@given(st.data(), st.sampled_from([300, 5000, 2**28]), st.integers(1, 16))
def test_any_expression_gives_what_numpy_does(stored, data, memory, threads):
    made = list(stored)
    with sw.config(memory=memory, threads=threads):
        for _ in range(data.draw(st.integers(1, 6))):
            one = data.draw(st.sampled_from([made[-1]] * 4 + made))
            kind = data.draw(st.sampled_from(["unary", "binary", "binary", "constant", "key", "transpose"]))
            if kind == "key":
                result = both(operator.itemgetter(with_ellipsis(data.draw(any_keys(one[1].shape)))), one)
            elif kind == "transpose":
                result = both(operator.methodcaller("transpose", data.draw(st.permutations(range(one[1].ndim)))), one)
            elif kind == "unary":
                result = both(data.draw(st.sampled_from(UNARY)), one) if one[1].ndim else None
            else:
                constant = data.draw(st.sampled_from([*SCALARS, values(SHAPE[1:], "u1")[::-1]]))
                other = (constant, constant) if kind == "constant" else data.draw(st.sampled_from(made))
                function = data.draw(st.sampled_from(BINARY))
                is_swapped = data.draw(st.booleans()) and function in BINARY[:-1]
                result = both(function, *([other, one] if is_swapped else [one, other])) if one[1].ndim else None
            made += [result] if result else []
        view, expected = made[-1]
        assert_same(view.read(), expected)
        if picked := both(operator.itemgetter(with_ellipsis(data.draw(any_keys(expected.shape)))), made[-1]):
            assert_same(picked[0].read(), picked[1])
        if expected.size and expected.ndim:
            axis = data.draw(st.integers(0, expected.ndim - 1))
            assert np.array_equal(view.max(axis), expected.max(axis), equal_nan=True)


@pytest.fixture
def frames(path):
    array = write(path, values((12, 40, 50), "u2"), chunks=(1, 40, 50), compression="gzip")
    return sw.dataset(path).lazy[...], array


def test_a_slice_reads_only_what_it_needs_and_an_operand_once(frames, path):
    view, array = frames
    with work() as done, sw.config(cache=0):
        expression = np.where(view > 3, view * sw.dataset(path), view)
        assert_same(expression[[7, 2], ::9].read(), np.where(array > 3, array * array, array)[[7, 2], ::9])
    assert done["decoded"] == 2 * array[0].nbytes == expression[3:5].explain().bytes_decoded


def test_a_broadcast_operand_is_decoded_once(frames):
    view, array = frames
    with work() as done, sw.config(cache=0, memory=100_000):
        assert_same((view - view[0]).read(), array - array[0])
    assert done["decoded"] == array.nbytes + array[0].nbytes


def test_numpys_errstate_holds_on_every_thread(frames):
    with sw.config(memory=100_000, threads=4), np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        (1 / (frames[0] * 0)).read()


def test_an_array_counts_as_it_was_when_the_expression_was_made(frames):
    (view, array), dark, rows = frames, np.ones(50), np.array([1, 2])
    expression = (view - dark)[rows]
    dark[...], rows[...] = 5, 0
    assert_same(expression.read(), array[1:3] - 1.0)


def test_an_expression_does_what_any_view_does(frames, tmp_path, device):
    view, array = (frames[0] / 2)[::-1, 3:], (frames[1] / 2)[::-1, 3:]
    assert_same(pickle.loads(pickle.dumps(view)).read(), array)
    assert_same(view.read(device=device, dtype="f4").numpy(), array.astype("f4"))
    assert_same(np.concatenate([block for _, block in view.blocks(max_bytes=1, whole=(1, 2))]), array)
    assert_same(sw.concat([view, view * 2])[10:14], np.concatenate([array, array * 2])[10:14])
    for name in ("out.h5", "out.zarr", "out.npy"):
        sw.save(tmp_path / name, "x", view)
        assert_same(sw.dataset(tmp_path / name)[...], array)
    for batch in sw.Loader({"x": view, "y": sw.windows(view[:, 0, 0], 1)}, batch_size=5, shuffle="chunks"):
        assert_same(batch["x"], array[batch.indices])
    for name in ("virtual.h5", "virtual.json"):
        with raises(ValueError, "because its values are"):
            sw.save(tmp_path / name, "x", frames[0] / 2, virtual=True)


@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_each_of_dasks_tasks_runs_the_whole_expression(path, scheduler):
    array = write(path, values((6, 8)), chunks=(2, 8))
    with sw.open(path) as file:
        tasks = (file["data"].lazy[...] * 2 + 1).map(lambda block: block - 1).to_dask((2, 8))
    assert len(tasks.dask) <= 4
    assert_same(tasks.compute(scheduler=scheduler, num_workers=1), array * 2)


def test_saving_keeps_no_attribute_that_the_calculation_has_made_untrue(path, tmp_path):
    write(path, values(4))
    with h5py.File(path, "a") as file:
        file["data"].attrs.update(scale_factor=0.5, units="K")
    sw.save(tmp_path / "out.h5", "x", sw.dataset(path).unpacked * 2)
    assert not sw.dataset(tmp_path / "out.h5").attrs
    assert sw.dataset(tmp_path / "out.h5").unpacked.read().tolist() == values(4).tolist()


@pytest.mark.parametrize("is_new", [False, True])
def test_an_expression_may_be_assigned_to_its_own_operand(path, is_new):
    array = values((300, 1000))
    is_new or write(path, array, chunks=(10, 1000))
    with sw.config(memory=200_000), sw.open(path, "a") as file:
        is_new and file.write("data", array, chunks=(10, 1000))
        file["data"][...] = file["data"].lazy[::-1] + 1
        for where, block in (file["data"].lazy[...] * 2).blocks(max_bytes=400_000):
            file["data"][where] = block
    assert_same(sw.dataset(path)[...], (array[::-1] + 1) * 2)


def test_a_changed_operand_is_read_afresh_and_never_mixed_with_the_old(frames, path):
    view, array = frames[0] + 1, frames[1]
    blocks = view.blocks(max_bytes=1)
    next(blocks)
    write(path, array * 2, chunks=(1, 40, 50))
    with raises(OSError, "changed"):
        list(blocks)
    assert_same(view.read(), array * 2 + 1)


def test_fields_and_text(path):
    records = write(path, np.array([(1, b"a"), (2, b"bc")], [("n", "i4"), ("name", "S2")]))
    view = sw.dataset(path).lazy[...]
    assert_same((view["n"] * 2).read(), records["n"] * 2)
    assert_same(view[view["name"] == b"bc"].read(), records[1:])
    with raises(KeyError, "Did you mean 'name'"):
        view["nane"]


def test_numpys_other_functions_read_a_view(frames):
    view, array = frames
    with work() as done:
        assert (np.shape(view), np.result_type(view, 1.0)) == (array.shape, np.float64)
        moved = np.broadcast_to(np.moveaxis(view[:, :2, :1], 0, 1), (3, 2, 12, 4))
    assert done["decoded"] == 0
    assert_same(moved.read(), np.broadcast_to(np.moveaxis(array[:, :2, :1], 0, 1), (3, 2, 12, 4)))
    assert_same(np.concatenate([view, view]), np.concatenate([array, array]))
    assert_same(np.add.accumulate(view), np.add.accumulate(array))
    total = np.ones(array.shape)
    total += view
    assert_same(total, array + 1.0)
    masked = view + np.ma.masked_equal(array, 5)
    assert masked.mask.tolist() == (array == 5).tolist()
    view += 1
    assert_same(view.read(), array + 1)


def test_what_numpy_refuses_is_refused_at_once(frames):
    view = frames[0]
    with raises(ValueError, "broadcast", "(12, 40, 50), (3,)"):
        view + np.ones(3)
    with raises(TypeError, "bitwise_and"):
        view & 1.5
    with raises(OverflowError, "70000"):
        view + 70_000
    with raises(TypeError, "neither true nor false"):
        bool(view == 3)
    for write_to in (lambda: np.add(1, 2, out=view), lambda: np.copyto(view, 0), lambda: np.add.at(view, 0, 1)):
        with raises(TypeError, "cannot write"):
            write_to()


@pytest.mark.parametrize("job", [lambda d: d * 2, lambda d: 1 - d, lambda d: d == 3, lambda d: np.ones(50) < d, abs])
def test_a_dataset_points_to_its_view(frames, path, job):
    with raises(TypeError, ".lazy"):
        job(sw.dataset(path))


@pytest.mark.parametrize(
    "step", [lambda v: v + 1, lambda v: v[::-1] + 1, lambda v: (v[::-1] + v) // 2, lambda v: v.map(abs)]
)
def test_a_deep_expression_is_evaluated_up_to_its_limit_and_then_refused(path, step):
    array = write(path, values((3, 4)))
    view = sw.dataset(path).lazy[...]
    with raises(ValueError, "an expression may take"):
        for _ in range(10_000):
            view = step(view)
            array = abs(array) if "map" in step.__code__.co_names else step(array)
    assert_same(pickle.loads(pickle.dumps(view)).read(), array)

import itertools
import math

import h5py
import numpy as np
import pytest
from helpers import assert_same, raises, write

import slabwise as sw

NUMBERS = [
    "?",
    "i1",
    "u1",
    ">i2",
    "u2",
    "i4",
    ">u4",
    "i8",
    "u8",
    "f2",
    ">f2",
    "f4",
    ">f4",
    "f8",
    ">f8",
    "c8",
    np.dtype("g").str,
]
INTEGERS = [
    sign * (2**bits + by)
    for bits in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)
    for by in (-1, 0, 1)
    for sign in (1, -1)
]
FLOATS = [0.5, -0.0, 6e-8, 65519.0, 65520.0, 3.4e38, 3.5e38, 1e300, math.inf, -math.inf, math.nan]


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        return np.array([n for n in INTEGERS if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max], dtype)
    return np.array([*map(float, INTEGERS), *FLOATS]).astype(dtype)


def survives(value, target):
    """By Python's exact arithmetic."""
    exact = int(value) if value.dtype.kind in "biu" else float(value.real)
    if target.kind in "biu":
        low, high = (0, 1) if target.kind == "b" else (np.iinfo(target).min, np.iinfo(target).max)
        return low <= exact <= high and exact == int(exact)
    result = value.real.astype(target).real
    return bool(np.isfinite(result)) == math.isfinite(exact)


@pytest.mark.parametrize("source", [np.dtype(name) for name in NUMBERS], ids=NUMBERS)
def test_every_pair_of_number_types_at_its_edges(tmp_path, source):
    with np.errstate(all="ignore"):
        array = edge_values(source)
        np.save(tmp_path / "edges.npy", array)
        dataset = sw.dataset(tmp_path / "edges.npy")
        for target, place in itertools.product(map(np.dtype, NUMBERS), range(len(array))):
            view = dataset.lazy[place : place + 1]
            if survives(array[place], target):
                assert_same(view.read(dtype=target), array[place : place + 1].real.astype(target))
            else:
                with raises(ValueError, "edges.npy", "does not fit", target):
                    view.read(dtype=target)


def test_masked_pixels_round_into_floats_but_a_value_that_is_stored_never_does(path):
    frames = write(path, np.array([[3, 2**32 - 2, 2**32 - 1]], "u4"))
    assert_same(sw.dataset(path).lazy[0].read(dtype="f4"), frames[0].astype("f4"))
    assert_same(sw.asarray(frames, "f4").numpy(), frames.astype("f4"))
    with sw.open(path, "a") as file:
        file.write("asked", frames, dtype="f4")
        assert_same(file["asked"][...], frames.astype("f4"))
        with raises(ValueError, "4294967294 does not fit float32"):
            file["asked"][...] = frames


def test_the_value_that_does_not_fit_is_named(path):
    write(path, np.r_[np.zeros(5000, "i4"), 300], chunks=(64,))
    with raises(ValueError, "scan.h5", "/data", "300", "uint8"):
        sw.dataset(path).lazy[...].read(out=np.empty(5001, "u1"))


def test_an_imaginary_part_is_not_dropped(path):
    write(path, np.array([1, 2 + 1j]))
    assert sw.dataset(path).lazy[0].read(dtype="f4") == 1
    with raises(ValueError, "(2+1j)"):
        sw.dataset(path).lazy[...].read(dtype="f8")


def test_text_is_decoded_and_never_cut(path):
    write(path, np.array(["é", "long"], object), dtype=h5py.string_dtype())
    view = sw.dataset(path).lazy[...]
    assert view.read(dtype="U4").tolist() == view.read(dtype="T").tolist() == ["é", "long"]
    with raises(ValueError, "long"):
        view.read(dtype="S2")
    with raises(TypeError, "needs a length"):
        view.read(dtype=str)
    with raises(TypeError, "cannot cast"):
        view.read(dtype="f4")


def test_records_are_cast_by_name(path):
    write(path, np.array([(1, 300)], [("a", "i4"), ("b", "i4")]))
    view = sw.dataset(path).lazy[...]
    assert view.read(dtype=[("b", "f4"), ("a", "u1")]).tolist() == [(300, 1)]
    with raises(ValueError, "300"):
        view.read(dtype=[("b", "u1")])
    with raises(TypeError, "'c'"):
        view.read(dtype=[("c", "u1")])


def test_times_keep_their_precision(tmp_path):
    np.save(tmp_path / "t.npy", np.array(["2020-01-01", "NaT", "2020-01-01T05"], "M8[h]"))
    dataset = sw.dataset(tmp_path / "t.npy")
    assert_same(dataset.lazy[:2].read(dtype="M8[D]"), np.array(["2020-01-01", "NaT"], "M8[D]"))
    with raises(ValueError, "2020-01-01T05"):
        dataset.lazy[...].read(dtype="M8[D]")


@pytest.mark.parametrize(("date", "unit"), [("2500-01-01", "ns"), ("2020-01-01", "as")])
def test_a_date_that_a_finer_unit_cannot_count_is_refused(tmp_path, date, unit):
    np.save(tmp_path / "t.npy", np.array([date], "M8[D]"))
    with raises(ValueError, "t.npy", f"does not fit datetime64[{unit}]"):
        sw.dataset(tmp_path / "t.npy").lazy[...].read(dtype=f"M8[{unit}]")

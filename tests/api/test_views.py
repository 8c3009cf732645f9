"""`transpose`, `unpacked`, `asstr` and `histogram`, against NumPy, xarray and h5py."""

import itertools
import pickle
import tracemalloc
import warnings

import dask.array
import h5py
import numpy as np
import pytest
import xarray as xr
from dask.base import tokenize
from helpers import FILTERS, assert_same, basic_keys, raises, values, work, write
from http_server import serving
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import slabwise as sw

SHAPE = (4, 4, 6)  # with equal sides, a wrong order of axes still has the right shape
STORAGES = ["C", "F", "npz", "contiguous", "shuffle+gzip", "bitshuffle-lz4", "scaleoffset", "virtual", "url"]


@pytest.fixture(scope="module", params=STORAGES)
def stored(request, tmp_path_factory):
    """A Dataset, and its values."""
    folder, storage, array = tmp_path_factory.mktemp("views"), request.param, values(SHAPE)
    path = folder / "scan"
    if storage in ("C", "F", "npz"):
        with path.open("wb") as file:
            np.savez_compressed(file, array) if storage == "npz" else np.save(file, np.asarray(array, order=storage))
    elif storage == "virtual":
        layout = h5py.VirtualLayout(SHAPE, array.dtype)
        for start in (0, 1):
            part = write(folder / f"{start}.h5", array[:, start::2], chunks=(3, 1, 4))
            layout[:, start::2] = h5py.VirtualSource(folder / f"{start}.h5", "data", part.shape)
        with h5py.File(path, "w") as file:
            file.create_virtual_dataset("data", layout)
    elif storage == "contiguous":
        write(path, array)
    else:
        write(path, array, chunks=(3, 2, 4), **{**FILTERS, "scaleoffset": {"scaleoffset": 0}}.get(storage, {}))
    if storage == "url":
        with serving(folder) as server:
            yield sw.dataset(server.url("scan")), array
    else:
        yield sw.dataset(path), array


def assembled(view, max_bytes):
    whole = np.zeros(view.shape, view.dtype)
    for where, block in view.blocks(max_bytes=max_bytes):
        assert block.shape == whole[where].shape
        whole[where] = block
    return whole


def test_every_order_of_axes_is_read_as_in_numpy(stored):
    dataset, array = stored
    for key in itertools.product([1, slice(None), slice(None, None, -3)], repeat=3):
        part = array[(*key, None)]
        for order in itertools.permutations(range(part.ndim)):
            assert_same(dataset.lazy[(*key, None)].transpose(order).read(), part.transpose(order))


@settings(max_examples=25)
@given(data=st.data())
def test_slices_and_transposes_compose(stored, data):
    view, array = stored[0].lazy[...], stored[1]
    for _ in range(data.draw(st.integers(1, 3))):
        order = data.draw(st.permutations(range(array.ndim)))
        key = data.draw(basic_keys(array.transpose(order).shape))
        view, array = view.transpose(order)[key], np.asarray(array.transpose(order)[key])
    with sw.config(memory=data.draw(st.sampled_from([1, 2**28]))):
        assert_same(view.read(), array)
        assert_same(assembled(view, 40), array)
        axis = data.draw(npst.valid_tuple_axes(array.ndim))
        assert_same(view.sum(axis), array.sum(axis))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_transposed_view_does_all_that_a_view_does(stored, tmp_path, order):
    view, array = stored[0].lazy[::-1, :, 1:].transpose(*order), stored[1][::-1, :, 1:].transpose(order)
    for dtype in ("f8", ">i2", "c16"):
        assert_same(view.read(dtype=dtype), array.astype(dtype))
    for out in (np.zeros(array.shape, "i4", order="F"), np.zeros((*array.shape, 2), "i8")[::-1, ..., 0]):
        assert_same(view.read(out=out), array.astype(out.dtype))
    assert_same(view.max(0), array.max(0))
    np.testing.assert_allclose(view.std((2, 0)), array.std((2, 0)))
    assert_same(np.array([row.read() for row in view]), array)
    assert_same(pickle.loads(pickle.dumps(view)).read(), array)
    assert_same(view.to_dask(3)[1:, [2, 0]].compute(scheduler="sync"), array[1:, [2, 0]])
    assert_same(view.to_dask("100B").compute(scheduler="sync"), array)
    assert view.explain().chunks == stored[0].lazy[::-1, :, 1:].explain().chunks
    sw.save(tmp_path / "copy.h5", "data", view, chunks=(2, 3, 2), compression="gzip")
    assert_same(sw.load(tmp_path / "copy.h5", "data"), array)


def test_a_transposed_view_is_read_onto_a_device(path, device):
    array = write(path, values((30, 30, 50)), chunks=(7, 9, 20), compression="gzip")
    for order in itertools.permutations(range(3)):
        view, expected = sw.dataset(path).lazy[::-1].transpose(order), array[::-1].transpose(order)
        with sw.config(memory=10_000):
            out = view.read(device=device)
            assert_same(out.to("host").numpy(), expected)
            assert_same(view[::-1].read(out=out).to("host").numpy(), expected[::-1])


def test_transpose_takes_numpys_arguments_and_reads_nothing(path):
    array = write(path, values((2, 3, 4)), chunks=(1, 3, 4))
    view = sw.dataset(path).lazy[...]
    with work() as done:
        same = [view.T, view.transpose(), view.transpose(None), view.transpose([-1, 1, 0]), np.transpose(view)]
        same += [view.transpose(np.arange(3)[::-1]), view.transpose(range(2, -1, -1)), np.moveaxis(view, 0, 0).T]
    assert not done["read"]
    for each in same:
        assert_same(each.read(), array.T)
    assert_same(view[0, 0].transpose(0).read(), array[0, 0])
    assert_same(view[0, 0, 0].T.read(), array[0, 0, 0, ...])
    for call, builtin, cause in [
        (lambda: view.transpose(0, 1), ValueError, "3 axes"),
        (lambda: view.transpose(0, 1, -2), ValueError, "repeats"),
        (lambda: view.transpose(0, 1, 3), IndexError, "axis 3"),
        (lambda: view.transpose(0, 1, 2.0), TypeError, "integer"),
        (lambda: view.transpose("zyx"), TypeError, "integer"),
    ]:
        with raises(builtin, path.name, cause):
            call()


def packed(path, array, attrs, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=array, **options).attrs.update(attrs)
    return sw.dataset(path)


def decoded(array, attrs):
    # netCDF stores a number as an array of one, and its readers give the number.
    attrs = {name: value[0] if np.shape(value) == (1,) else value for name, value in attrs.items()}
    with warnings.catch_warnings(action="ignore"):
        return xr.decode_cf(xr.Dataset({"x": (list("abc")[: array.ndim], array, attrs)}))["x"].values


SCALES = [
    {},
    {"scale_factor": np.float32(0.1)},
    {"scale_factor": np.float64(0.1)},
    {"add_offset": np.float32(273.15)},
    {"scale_factor": np.float32([0.1]), "add_offset": np.float32([273.15])},
    {"scale_factor": np.float64(0.1), "add_offset": np.float64(-3)},
    {"scale_factor": np.float32(0.1), "add_offset": np.float64(0.3)},
    {"scale_factor": np.int16(2), "add_offset": np.int16(5)},
]


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", ">i2", "u2", "i4", ">u4", "i8", "u8", "f2", "f4", ">f8"])
def test_unpacked_gives_xarrays_values_and_dtype(path, dtype):
    limits = (np.finfo if "f" in dtype else np.iinfo)(dtype)
    array = np.array([0, 1, 7, 9, 100, limits.min, limits.min // 3, limits.max // 3, limits.max], dtype)
    array[4] = -100 if "u" not in dtype else 100
    marks = [{}, {"_FillValue": array[2]}, {"_FillValue": array[4:5]}, {"missing_value": array[[3, 0]]}]
    marks += [{"_FillValue": array[1], "missing_value": 9.0}, {"_FillValue": np.float32("nan")}]
    signs = [{}, {"_Unsigned": "true"}] if "u" not in dtype else [{}, {"_Unsigned": "false"}]
    cases = [scale | mark | sign for scale, mark, sign in itertools.product(SCALES, marks, signs)]
    with h5py.File(path, "w") as file:
        for number, attrs in enumerate(cases):
            file.create_dataset(str(number), data=array).attrs.update(attrs)
    with sw.open(path) as file:
        for number, attrs in enumerate(cases):
            view = file[str(number)].unpacked
            got, expected = view.read(), decoded(array.astype(array.dtype.newbyteorder("=")), attrs)
            assert view.dtype == got.dtype == expected.dtype, attrs
            np.testing.assert_array_equal(got, expected, str(attrs))


def test_an_unpacked_view_does_all_that_a_view_does(path, tmp_path, device):
    attrs = {"scale_factor": np.float32(0.5), "add_offset": np.float32(3), "_FillValue": np.int16(7)}
    array = values((20, 30), "i2") % 50
    dataset, expected = packed(path, array, attrs, chunks=(6, 7), compression="gzip"), decoded(array, attrs)[::-2].T
    view = dataset.unpacked[::-2].T
    assert np.isnan(expected).any()
    with sw.config(memory=2000):
        assert_same(view.read(device=device).to("host").numpy(), expected)
        assert_same(view.read(dtype="f8"), expected.astype("f8"))
        assert_same(assembled(view, 100), expected)
        assert_same(view.max(0), expected.max(0))
        np.testing.assert_allclose(view.std(1, skipna=True), np.nanstd(expected, 1), rtol=1e-6)
        assert_same(view.histogram(9)[0], np.histogram(expected[np.isfinite(expected)], 9)[0])
    assert_same(pickle.loads(pickle.dumps(view)).read(), expected)
    assert_same(view.to_dask(8).compute(scheduler="sync"), expected)
    sw.save(tmp_path / "copy.h5", "data", view)
    assert_same(sw.load(tmp_path / "copy.h5", "data"), expected)
    with serving(tmp_path) as server:
        assert_same(sw.dataset(server.url(path.name)).unpacked[::-2].T.read(), expected)
    assert_same(dataset[...], array)


def test_unpacked_follows_a_change_of_the_attributes(path):
    view = packed(path, np.int16([1, 2]), {"scale_factor": 2.0}).unpacked
    assert view.read().tolist() == [2, 4]
    with sw.open(path, "a") as file:
        before = file["data"].unpacked
        file["data"].attrs["scale_factor"] = 3.0
        assert before.read().tolist() == file["data"].unpacked.read().tolist() == [3, 6]
    assert view.read().tolist() == [3, 6]


@pytest.mark.parametrize("fill", [np.int32(-2147483647), np.float64(-9999.9)])
def test_a_fill_value_that_the_result_cannot_hold_is_still_missing(path, fill):
    dataset = packed(path, np.array([fill, 4], fill.dtype), {"_FillValue": fill, "scale_factor": np.float32(0.5)})
    assert_same(dataset.unpacked.read(), np.float32([np.nan, 2]))


def test_unpacked_with_odd_attributes(path):
    for array, attrs, expected in [
        (np.int16(4), {"scale_factor": 0.5}, np.array(2.0)),
        (np.int16([4, 5]), {"scale_factor": "0.5", "missing_value": "5"}, np.array([2, np.nan])),
        (np.int16([30_000]), {"scale_factor": np.int16(10)}, np.array([3e5])),  # xarray's would overflow
        (np.int8([-1, -2]), {"_Unsigned": np.bytes_("true"), "_FillValue": np.uint8(255)}, np.float32([np.nan, 254])),
        (np.uint8([255, 254]), {"_Unsigned": "false", "_FillValue": np.uint8(255)}, np.float32([np.nan, -2])),
        (np.complex64([1j, 9]), {"_FillValue": np.complex64(9)}, np.complex64([1j, np.nan])),
        (np.int16([4]), {"scale_factor": 1j}, ValueError),
        (np.array([b"a"]), {"_FillValue": np.bytes_("a")}, np.array([b"a"])),
        (np.complex64([1 + 2j, 9]), {"_FillValue": np.complex64(9), "scale_factor": 2.0}, TypeError),
        (np.array([b"a"]), {"add_offset": 1.0}, TypeError),
        (np.int16([4]), {"scale_factor": [1.0, 2.0]}, ValueError),
        (np.int16([4]), {"add_offset": "none"}, ValueError),
    ]:
        dataset = packed(path, array, attrs)
        if isinstance(expected, type):
            with raises(expected, path.name, "data"):
                dataset.unpacked.read()
        else:
            assert_same(dataset.unpacked.read(), expected)


WORDS = np.array([["", "a", "naïve"], ["日本語", "two words ", "🙂"]], object)


@pytest.mark.parametrize("options", [{}, {"chunks": (1, 2), "compression": "gzip"}])
@pytest.mark.parametrize("length", [None, 12])
@pytest.mark.parametrize("declared", ["utf-8", "ascii"])
def test_asstr_reads_as_h5py_does(path, declared, length, options):
    write(path, np.char.encode(WORDS.astype(str)).astype(h5py.string_dtype(declared, length)), **options)
    dataset = sw.dataset(path)
    with h5py.File(path) as file:
        for key in [..., (), 1, (1, 0), (slice(None), [0, 2]), slice(0), (0, slice(None, None, 2))]:
            assert_same(dataset.asstr()[key], file["data"].asstr("utf-8")[key])
            for arguments in [("latin-1",), ("ascii", "replace")]:
                assert_same(dataset.asstr(*arguments)[key], file["data"].asstr(*arguments)[key])
    text = pickle.loads(pickle.dumps(dataset.asstr()))
    assert (len(text), text.shape, text.dtype) == (2, (2, 3), object)
    assert_same(np.asarray(text), WORDS)
    assert_same(text[WORDS > "b"], WORDS[WORDS > "b"])
    assert_same(text.lazy[::-1].T.read(), WORDS[::-1].T)
    assert_same(text.to_dask(2).compute(scheduler="sync"), WORDS)
    assert_same(text.asstr()[...], WORDS)
    sw.save(path.with_name("copy.h5"), "data", text)
    assert_same(sw.load(path.with_name("copy.h5"), "data"), WORDS)
    assert dataset[0, 1] == b"a"


def test_asstr_of_a_scalar_and_of_numpys_text(path, tmp_path):
    write(path, "naïve")
    assert_same(sw.dataset(path).asstr()[()], "naïve")
    np.save(tmp_path / "text.npy", WORDS.astype(str))
    assert_same(sw.dataset(tmp_path / "text.npy").asstr()[...], WORDS)


def test_bad_uses_of_asstr(path):
    sw.save(path, "/", {"numbers": [1], "text": np.array([b"fine", b"caf\xe9"])})
    text = sw.dataset(path, "text")
    assert text.asstr()[0] == "fine"
    for call, builtin, cause in [
        (sw.dataset(path, "numbers").asstr, TypeError, "not text"),
        (lambda: text.asstr()[1], ValueError, "errors='replace'"),
        (lambda: text.asstr("klingon"), ValueError, "klingon"),
        (lambda: text.asstr("hex"), ValueError, "hex"),
        (lambda: text.asstr(errors="shrug"), ValueError, "shrug"),
        (lambda: text.asstr().lazy[...].max(), TypeError, "no max"),
    ]:
        with raises(builtin, path.name, cause):
            call()


def assert_histogram(view, array, *arguments):
    with warnings.catch_warnings(action="ignore"):  # of booleans
        expected = np.histogram(array[np.isfinite(array)], *arguments)
    for got, wanted in zip(view.histogram(*arguments), expected, strict=True):
        assert_same(got, wanted)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", ">i2", "u2", "i4", "i8", "u8", "f2", "f4", ">f8"])
def test_a_histogram_is_numpys_of_the_finite_values(path, dtype):
    array = np.random.default_rng(0).uniform(0 if "u" in dtype else -128, 127.9, (20, 30)).round(1).astype(dtype)
    if "f" in dtype:
        array[0], array[5, :3] = np.nan, [np.inf, -np.inf, -0.0]
    write(path, array, chunks=(6, 7), compression="gzip")
    for key, arguments in itertools.product(
        [..., (slice(None, None, -3), 4), 0, (3, 3, ...), slice(0)],
        [(5,), (1,), (10, (0, 100)), (7, (-0.35, 90.1)), (3, (5, 5)), (4, (500, 600)), ([-50, 0, 0, 1.5, 127],)],
    ):
        with sw.config(memory=4000):
            assert_histogram(sw.dataset(path).lazy[key].T, array[key], *arguments)
    counts, edges = sw.dataset(path).lazy[...].histogram()
    assert (counts.sum(), len(edges)) == (np.isfinite(array).sum(), 257)


@pytest.mark.parametrize(
    "array",
    [
        np.int32([-(2**31), 0, 2**31 - 1]),
        np.int64([-(2**63), 5, 2**63 - 1]),
        np.uint64([0, 2**64 - 1]),
        np.float32([1e-30, 0.1, 0.7]),
        np.float32([7, 7]),
    ],
)
def test_a_histogram_at_the_ends_of_a_type(path, array):
    write(path, array)
    for arguments in [(6,), ([-np.inf, 0.1, np.inf],)]:
        wide = array.astype("i8") if array.dtype == "i4" else array  # on Windows, NumPy itself overflows
        assert_histogram(sw.dataset(path).lazy[...], wide, *arguments)


def test_a_histogram_is_taken_from_any_storage(stored):
    assert_histogram(stored[0].lazy[1:].T, stored[1][1:], 11)


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_a_histogram_is_taken_in_bounded_memory(path, dtype):
    array = write(path, values((64, 256, 256), dtype), chunks=(1, 128, 128), **FILTERS["lz4"])
    view = sw.dataset(path).lazy[...]
    tracemalloc.start()
    with sw.config(memory="4MB", threads=8):
        counts, _ = view.histogram()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
    assert_same(counts, np.histogram(array, 256)[0])


def test_a_chunk_is_decoded_once_however_small_the_budget(path):
    array = values((2, 512, 512), "u2")
    dataset = packed(path, array, {"scale_factor": 0.5}, chunks=(1, 512, 512), compression="gzip")
    with sw.config(memory="1MB", cache=0), work() as done:
        assert_histogram(dataset.lazy[...], array, 9)
        assert_same(dataset.unpacked[::-1].T.read(), array[::-1].T / 2)
    assert done["decoded"] == 2 * array.nbytes


def test_bad_histograms(path):
    sw.save(path, "/", {"x": [1.0, 3.0], "text": ["a"], "complex": [1j], "wide": [-1e308, 1e308]})
    view = sw.dataset(path, "x").lazy[...]
    for call, builtin, cause in [
        (lambda: view.histogram(0), ValueError, "bins=0"),
        (lambda: view.histogram(2.5), TypeError, "bins=2.5"),
        (lambda: view.histogram(None), TypeError, "bins=None"),
        (lambda: view.histogram("auto"), ValueError, "'auto'"),
        (lambda: view.histogram(np.array(10**12)), ValueError, "up to"),
        (lambda: view.histogram([3, 1]), ValueError, "increase"),
        (lambda: view.histogram([]), ValueError, "edges"),
        (lambda: view.histogram([0, np.nan, 5]), ValueError, "edges"),
        (lambda: view.histogram(["a", "b"]), ValueError, "edges"),
        (lambda: view.histogram(range=(3, 1)), ValueError, "range=(3, 1)"),
        (lambda: view.histogram(range=(0, np.inf)), ValueError, "finite"),
        (lambda: view.histogram(range=(0, 10**400)), TypeError, "range="),
        (lambda: view.histogram(range=5), TypeError, "range=5"),
        (sw.dataset(path, "wide").lazy[...].histogram, ValueError, "range="),
        (sw.dataset(path, "text").lazy[...].histogram, TypeError, "no histogram"),
        (sw.dataset(path, "complex").lazy[...].histogram, TypeError, "no histogram"),
    ]:
        with raises(builtin, path.name, cause):
            call()


@pytest.mark.parametrize("take", [lambda data: data, lambda data: data.lazy[...]], ids=["Dataset", "View"])
def test_dasks_token_changes_with_the_file(path, take):
    write(path, np.zeros(4))
    source = take(sw.dataset(path))
    before = dask.array.from_array(source, 2, asarray=True)
    assert before.name == dask.array.from_array(take(sw.dataset(path)), 2, asarray=True).name
    write(path, np.ones(4))
    for each in (source, take(sw.dataset(path))):
        assert dask.array.from_array(each, 2, asarray=True).name != before.name


def test_dasks_tokens_tell_apart_all_that_differs(path):
    with sw.open(path, "w") as file:
        file.write("a", values((2, 2)), attrs={"scale_factor": 2.0})
        file.write("b", -values((2, 2)))
        file.write("text", ["é"])
    a, b, text = (sw.dataset(path, name) for name in ("a", "b", "text"))
    sources = [a, b, a.lazy[0], a.lazy[1], a.lazy[:, 0], a.lazy[...], a.lazy[...].T, a.unpacked, text, text.asstr()]
    tokens = [tokenize(each) for each in [*sources, text.asstr("latin-1")]]
    with sw.open(path, "a") as file:
        for value in (5, 6):
            file["a"][0, 0] = value
            tokens.append(tokenize(file["a"]))
    assert len(set(tokens)) == len(tokens)

import csv
import json
import os
import shlex
import subprocess
import sys

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from helpers import WINDOWS, assert_same, chunk_info, overwrite, progress_bars, values, write
from PIL import Image

import slabwise as sw
from slabwise._cli.main import main


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            code = exit.code
        out, err = capsys.readouterr()
        assert (code, len(err.splitlines())) == (status, int(status != 0)), err
        return err if status else out

    return run


@pytest.fixture(params=[64, 5000, 2**28])
def any_budget(request):
    with sw.config(memory=request.param):
        yield


def test_demo_needs_no_input_and_overwrites_nothing(run, tmp_path):
    assert "same values" in run("demo", tmp_path / "new")
    assert sw.dataset(tmp_path / "new" / "scan.h5", "frames").shape == (40, 1024, 1024)
    write(tmp_path / "scan.h5", [1])
    assert "exists" in run("demo", tmp_path, status=1)
    assert sw.dataset(tmp_path / "scan.h5")[0] == 1


def test_ls_shows_each_link_once_despite_cycles(run, path):
    with h5py.File(path, "w") as file:
        file.create_dataset("a/data", (4, 5), "u2", chunks=(1, 5), compression="gzip", shuffle=True)
        file["a/hard"] = file["a"]
        file.update(
            {"a/up": h5py.SoftLink("/"), "loop": h5py.SoftLink("/loop"), "me": h5py.ExternalLink("scan.h5", "/")}
        )
        file["\x1b[2Jname"] = 1
    text = run("ls", path)
    assert "(4, 5)  uint16  40 B  chunks (1, 5)  shuffle+gzip" in text
    assert "same as /a" in text and "cycle" in text and "\x1b" not in text
    assert len(text.splitlines()) == 8
    entries = json.loads(run("ls", path, "a", "--json"))
    assert [entry["path"] for entry in entries] == ["/a", "/a/data", "/a/hard", "/a/up"]
    assert (entries[1]["shape"], entries[1]["chunks"], entries[1]["filters"]) == ([4, 5], [1, 5], ["shuffle", "gzip"])


def test_ls_goes_on_past_a_damaged_object(path, capsys):
    with h5py.File(path, "w") as file:
        file.update(a=[1], b=[2])
        address = h5py.h5o.get_info(file["a"].id).addr
    overwrite(path, address, b"\xff" * 8)
    assert main(["ls", str(path)]) == 1
    out, err = capsys.readouterr()
    assert "/b" in out and "/a is damaged" in err


@pytest.mark.parametrize(
    ("text", "key"), [("[0, :, :, 0]", np.s_[0, :, :, 0]), ("-1,...", -1), ("0,1,2,3", (0, 1, 2, 3))]
)
def test_slice_prints_as_numpy_does(run, path, text, key):
    array = write(path, values((2, 3, 4, 5)))
    assert run("slice", path, text) == run("slice", path, "data", text) == f"{array[key]}\n"


def test_a_huge_slice_prints_its_corners(run, path):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", (10**7, 10**7), "i4", chunks=(10, 10))[-1, -1] = 7
    assert "[0 0 0 ... 0 0 7]]\nshape (10000000, 10000000), int32" in run("slice", path, "...")


@pytest.mark.usefixtures("any_budget")
@pytest.mark.parametrize(
    ("text", "key"),
    [("...", ...), ("::-1,3,None", np.s_[::-1, 3, None]), ("1,2,3", np.s_[1, 2, 3, ...]), ("0:0", np.s_[:0])],
)
@pytest.mark.parametrize("dtype", [">f4", [("温", "i2"), ("b", h5py.enum_dtype({"A": 1}))]])
def test_slice_to_npy(run, path, dtype, text, key):
    array = write(path, values((9, 10, 11), dtype), chunks=(4, 3, 5))
    run("slice", "-o", path.with_name("out.npy"), path, text)
    assert_same(np.load(path.with_name("out.npy")), array[key])


@pytest.mark.usefixtures("any_budget")
@pytest.mark.parametrize(("text", "key"), [(":", ...), ("2", 2), ("2,3", (2, 3))])
@pytest.mark.parametrize("dtype", ["f4", "f8", "u8"])
def test_slice_to_csv_loses_no_digit(run, path, dtype, text, key):
    array = write(path, (np.random.default_rng(0).random((7, 30)) * 1.7e19).astype(dtype))
    run("slice", path, text, "-o", path.with_name("out.csv"))
    assert_same(np.loadtxt(path.with_name("out.csv"), dtype, delimiter=","), np.asarray(array[key]))


def test_records_and_text_to_csv(run, path):
    write(path, np.array([(1, 'a,"b"\n'), (2, "é")], [("n", "i4"), ("s", h5py.string_dtype())]))
    run("slice", path, ":", "-o", path.with_name("out.CSV"))
    with path.with_name("out.CSV").open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [["n", "s"], ["1", 'a,"b"\n'], ["2", "é"]]


@pytest.mark.usefixtures("any_budget")
def test_slice_to_png(run, path):
    levels = np.arange(256).reshape(8, 32)
    array = levels * 2.0 - 100
    array[3, 3], levels[3, 3] = np.nan, 0
    for stored, expected in (
        (array, levels),
        (np.ones((2, 3), "i8"), np.zeros((2, 3))),
        (values((5, 9, 3), "u1"),) * 2,
    ):
        write(path, stored)
        run("slice", path, "...", "-o", path.with_name("out.png"))
        with Image.open(path.with_name("out.png")) as image:
            assert_same(np.asarray(image), expected.astype("u1"))


@pytest.mark.parametrize("masked", [np.uint32(2**32 - 2), np.uint16(2**16 - 1), np.float32(9.97e36), np.int16(-999)])
def test_masked_and_hot_pixels_leave_a_usable_picture(run, path, masked):
    frame = np.tile(np.arange(100), (100, 1)).astype(masked.dtype)
    frame[40:55], frame[0, 0] = masked, 30_000
    sw.save(path, "frame", frame, attrs={"_FillValue": masked} if masked < 0 else {})
    run("slice", path, "-o", path.with_name("out.png"))
    with Image.open(path.with_name("out.png")) as image:
        assert np.abs(np.asarray(image)[99] - np.linspace(0, 255, 100)).max() < 3


def test_a_pictures_range_scale_and_colours(run, path):
    write(path, [[0, 1, 10, 100, 1000]])

    def pixels(*options, mode="L"):
        run("slice", path, "-o", path.with_name("out.png"), *options)
        with Image.open(path.with_name("out.png")) as image:
            return np.asarray(image.convert(mode))[0].tolist()

    assert pixels("--log") == [0, 0, 85, 170, 255]
    for spelling in ("-10,10", "[-10, 10]", "-1e1:10", "-10 10"):
        assert pixels("--range", spelling) == [128, 140, 255, 255, 255]
    assert pixels("--range", "10:", "--log", "--cmap", "Gray")[2:] in ([0, 127, 255], [0, 128, 255])
    assert pixels("--cmap", "viridis", mode="RGB")[::4] == [[0x44, 0x01, 0x54], [0xFD, 0xE7, 0x25]]
    for options in (["--range", "5,1"], ["--range", "1,5,7"], ["--cmap", "jet"], ["--log", "--range", "0,5"]):
        assert options[0] in run("slice", path, "-o", "x.png", *options, status=2)
    assert ".png" in run("slice", path, "--log", status=2)


def test_slice_needs_no_index_and_prints_text_as_text(run, path):
    with h5py.File(path, "w") as file:
        file.update({"title": "é\x1b scan\nsecond line", "7": np.float32(0.1), "words": [b"a", b"bc"]})
        file.update(null=h5py.Empty("f4"), records=np.array([(1, b"x")], "i1,S1"))
    printed = [run("slice", path, name) for name in ("title", "7", "words", "null", "records")]
    assert printed == ["é\\x1b scan\nsecond line\n", "0.1\n", "['a' 'bc']\n", "empty, float32\n", "[(1, 'x')]\n"]
    assert run("slice", path, "words", "1") == "bc\n"
    assert "several arrays" in run("slice", path, status=1) and "Did you mean" in run("slice", path, "titel", status=1)


def test_ls_shows_attributes(run, path):
    attrs = {"units": b"mm", "step": np.float32(0.1), "range": [1, np.nan], "long": np.arange(9999), "bell": "\a"}
    sw.save(path, "x", [1], attrs=attrs | {"none": h5py.Empty("u1")}, dims="n")
    text = run("ls", path, "x", "--attrs")
    assert (
        '    @units = "mm"\n    @step = 0.1\n' in text and "dims (n)" in text and len(text) < 600 and "\a" not in text
    )
    (entry,) = json.loads(run("ls", path, "x", "--attrs", "--json"), parse_constant=pytest.fail)
    assert [entry["attrs"][name] for name in ("range", "none", "DIMENSION_LIST")] == [[1, "nan"], None, [["/n"]]]
    assert len(entry["attrs"]["long"]) == 9999 and "@" not in run("ls", path)


@pytest.mark.parametrize(
    ("options", "expect"),
    [
        (["::-1,1"], lambda t: t[::-1, 1]),
        (["1:", "--unpack"], lambda t: t[1:]),
        (["--reduce", "max", "--axis", "0"], lambda t: t.max("y", keep_attrs=True)),
        (["--reduce", "sum", "--axis", "-1", "--unpack", "--skipna"], lambda t: t.sum("x", keep_attrs=True)),
    ],
)
def test_a_slice_in_netcdf_has_its_attributes_and_coordinates(run, tmp_path, monkeypatch, options, expect):
    monkeypatch.setenv("USERPROFILE" if WINDOWS else "HOME", str(tmp_path))
    t = xr.DataArray(values((3, 3)) / 2, {"y": [1, 2, 3], "x": [4, 5, 6], "z": 7}, ("y", "x"), "t", {"units": "K"})
    t.to_netcdf(tmp_path / "in.nc", encoding={"t": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}})
    run("slice", "~/in.nc", "t", *options, "-o", "~/out.nc")
    xr.testing.assert_identical(xr.load_dataarray(tmp_path / "out.nc", engine="netcdf4"), expect(t))


def test_a_slice_in_nexus_keeps_the_way_to_its_signal(run, tmp_path, path, monkeypatch):
    monkeypatch.setenv("USERPROFILE" if WINDOWS else "HOME", str(tmp_path))
    sw.save(path, "entry/data/counts", array := values((4, 5)), attrs={"units": "counts"})
    sw.save(path, "entry/data", {}, attrs={"NX_class": "NXdata", "signal": "counts", "axes": ["gone", "."]})
    for output in ("~/out.nxs", "~/out.npy", "~/out.zarr"):
        run("slice", path, "2", "-o", output)
        assert_same(sw.dataset(output)[...], array[2])
    run("copy", path, "/", "~/copy.nxs")
    with h5py.File(tmp_path / "out.nxs") as file, h5py.File(tmp_path / "copy.nxs") as whole:
        assert dict(file["entry/data"].attrs) == {"NX_class": "NXdata", "signal": "counts"}
        assert file["entry/data/counts"].attrs["units"] == whole["entry/data/counts"].attrs["units"] == "counts"


def test_explain(run, path):
    write(path, values((8, 8)), chunks=(1, 8), compression="gzip")
    report = json.loads(run("explain", path, "--json", "data", ":,0"))
    assert (report["reader"], report["chunks"], report["bytes_decoded"], report["bytes_returned"]) == (
        "native",
        8,
        256,
        32,
    )
    assert "native" in run("explain", path, "-1")


def test_a_failed_job_says_why_and_leaves_the_output_alone(run, tmp_path, path):
    write(path, values((4, 4, 4)), chunks=(1, 4, 4), compression="gzip")
    out = tmp_path / "out.npy"
    np.save(out, [1])
    assert "no file" in run("ls", tmp_path / "gone.h5", status=1)
    assert "Did you mean 'data'" in run("slice", path, "dat", "0", status=1)
    assert "out of range" in run("explain", path, "9", status=1)
    assert "two axes" in run("slice", path, ":", "-o", tmp_path / "x.csv", status=1)
    assert "two axes" in run("slice", path, "0,0", "-o", tmp_path / "x.png", status=1)
    assert "Cannot write" in run("slice", path, "0", "-o", tmp_path / "no" / "x.npy", status=1)
    assert "being read" in run("slice", out, ":", "-o", out, status=1)
    overwrite(path, chunk_info(path, 3).byte_offset, b"oops")
    assert "chunk (3, 0, 0)" in run("slice", path, ":", "-o", out, status=1)
    assert np.load(out).tolist() == [1]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["out.npy", "scan.h5"]


@pytest.mark.parametrize(
    "arguments", [[], ["what"], ["slice"], ["slice", "f", "x", "exit()"], ["slice", "f", "0", "-o", "x.gif"]]
)
def test_a_wrong_call(run, arguments):
    assert "--help" in run(*arguments, status=2)


def test_a_closed_pipe_is_no_error(path):
    with h5py.File(path, "w") as file:
        file.update({f"{'n' * 200}{number}": h5py.SoftLink("/") for number in range(2000)})
    command = [sys.executable, "-m", "slabwise", "ls", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "/\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.mark.parametrize("options", [{"chunks": (1, 1, 128)}, {"chunks": (1, 128, 128), "compression": "gzip"}])
def test_explain_prints_a_copy_that_helps(run, path, options):
    write(path, values((32, 128, 128)), **options)
    assert "slabwise copy" not in run("explain", path, "3")
    run(*shlex.split(run("explain", path, ":,:,0").splitlines()[-1].replace(os.sep, "/"))[1:])
    plan = sw.dataset(path.with_name("scan-rechunked.h5")).lazy[:, :, 0].explain()
    assert plan.advice is None and max(plan.bytes_read, plan.bytes_decoded) == plan.bytes_returned


def test_slice_reduces(run, path):
    array = write(path, np.where(values((3, 4, 5)) == 9, np.nan, values((3, 4, 5))))
    assert run("slice", path, "0", "--reduce", "max", "--skipna") == f"{np.nanmax(array[0])}\n"
    for suffix in (".npy", ".h5", ".png", ".csv"):
        run("slice", path, "...", "--reduce", "sum", "--axis", "-1", "-o", path.with_name(f"out{suffix}"))
    for suffix in (".npy", ".h5"):
        assert_same(sw.dataset(path.with_name(f"out{suffix}"))[...], array.sum(-1))
    assert "--reduce" in run("slice", path, "0", "--axis", "0", status=2)


@pytest.mark.parametrize("dtype", ["i2", "u4"])
def test_reduce_takes_unwritten_integers_of_netcdf_as_missing(run, tmp_path, dtype):
    with netCDF4.Dataset(path := tmp_path / "counts.nc", "w") as file:
        file.createDimension("x", 4)
        file.createVariable("counts", dtype, ("x",))[:2] = [1, 3]
    assert run("slice", path, "counts", "--reduce", "mean", "--skipna") == "2.0\n"
    assert run("slice", path, "counts", "--reduce", "max") == "nan\n"
    assert run("slice", path, "counts", ":2", "--reduce", "sum") == "4\n"


def test_long_work_shows_a_bar_on_a_terminal(path):
    write(path, values((64, 256, 256)))
    with progress_bars() as (bars, _):
        assert main(["slice", str(path), "...", "--reduce", "std"]) == 0
    assert [(bar.n, bar.total) for bar in bars] == [(sw.dataset(path).nbytes,) * 2]


@pytest.mark.parametrize("word", ["p95", "P99.5", "p0", "p100"])
def test_reduce_takes_a_percentile_and_keeps_its_units(run, path, word):
    array, output = values((40, 3), "f8"), path.with_name("out.h5")
    array[0, 0] = np.nan
    sw.save(path, "x", array, attrs={"units": "K"})
    run("slice", path, "--reduce", word, "--axis", "0", "--skipna", "-o", output)
    np.testing.assert_allclose(sw.load(output, "x"), np.nanpercentile(array, float(word[1:]), axis=0), rtol=1e-12)
    assert sw.dataset(output).attrs["units"] == "K"


@pytest.mark.parametrize("word", ["p101", "p", "p-1", "95", "average"])
def test_an_unknown_reduction_is_refused_with_the_known_ones(run, path, word):
    assert "median" in (error := run("slice", path, "--reduce", word, status=2)) and "percentile" in error

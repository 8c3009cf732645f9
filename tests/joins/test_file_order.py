import os

import numpy as np
import pytest
import xarray as xr
from helpers import raises

import slabwise as sw
from slabwise._cli.main import main


def write_numbered(folder, pattern, numbers):
    for number in numbers:
        np.save(folder / pattern.format(number), [number])


def test_an_order_that_nobody_chose_is_refused_if_the_numbers_say_otherwise(tmp_path):
    write_numbered(tmp_path, "day_{}.npy", (1, 2, 10))
    found = sw.files(tmp_path)
    for files in (found, sw.files(found), sw.files(list(found)), sw.files(set(found))):
        for join in (sw.concat, sw.stack, lambda files: xr.open_dataset(files, engine="slabwise", concat_dim="x")):
            with raises(ValueError, "day_10.npy comes before", "order='natural'"):
                join(files)
    with raises(ValueError, "day_10.npy comes before"):
        sw.concat(list(found))
    assert sw.concat(sw.files(tmp_path, order="natural"))[:].tolist() == [1, 2, 10]
    assert sw.stack(sw.files(tmp_path, order="name"))[:, 0].tolist() == [1, 10, 2]
    assert sw.concat(sw.files(found[::-1]))[:].tolist() == [2, 10, 1]
    assert sw.concat(sw.files(found[::-1], order="natural"))[:].tolist() == [1, 2, 10]
    for order, cause in [("size", "'natural'"), ("given", "no order of its own")]:
        with raises(ValueError, cause):
            sw.files(tmp_path, order=order)


@pytest.mark.parametrize(
    ("pattern", "numbers", "is_clear"),
    [
        ("tilt_{:03}.npy", (-20, -10, 0), False),
        ("t{}.npy", (0.25, 0.5, 1.0), False),
        ("t{:.2f}.npy", (0.25, 0.5, 1.0), True),
        ("run-{}.npy", (1, 2, 3), True),
        ("2020-01-{:02}.npy", (8, 9, 10), True),
        ("MOD.A2020{:03}.061.npy", (9, 10, 11), True),
    ],
)
def test_signs_and_fractions(tmp_path, capsys, pattern, numbers, is_clear):
    write_numbered(tmp_path, pattern, numbers)
    assert main(["slice", f"{tmp_path}/*.npy"]) == (not is_clear)
    if is_clear:
        assert sw.concat(sw.files(tmp_path))[:].tolist() == list(numbers)
    else:
        assert "ambiguous" in capsys.readouterr().err
        with raises(ValueError, "ambiguous"):
            sw.concat(sw.files(tmp_path))


def test_a_list_as_the_system_gives_it_has_no_order(tmp_path, monkeypatch):
    write_numbered(tmp_path, "{}.npy", numbers := [3, 0, 5, 1, 4, 2])
    paths = [tmp_path / f"{number}.npy" for number in numbers]
    monkeypatch.setattr(os, "listdir", lambda _: ["notes.txt", *(path.name for path in paths)])
    with raises(ValueError, "glob", "order='given'"):
        sw.concat(sw.files(paths))
    assert sw.concat(sw.files(paths, order="given"))[:].tolist() == numbers
    assert sw.concat(sw.files(paths[::-1]))[:].tolist() == numbers[::-1]


def test_a_loader_pairs_files_only_in_an_order_that_is_certain(tmp_path):
    for pattern in ("{}_x.npy", "{}_y.npy", "{}.npy"):
        write_numbered(tmp_path, pattern, range(12))
    x, y, bare = (sw.files(tmp_path, pattern) for pattern in ("*_x.npy", "*_y.npy", "*[0-9].npy"))
    for fields, options in [
        ({"x": x, "y": np.arange(12)}, {}),
        ({"x": x, "y": bare}, {}),
        ({"x": x, "y": sw.files(y, order="natural")}, {}),
        ({"x": x}, {"weights": np.ones(12)}),
        ({"x": x}, {"indices": [1]}),
    ]:
        with raises(ValueError, "ambiguous", "order="):
            sw.Loader(fields, **options)
    for fields in ({"x": x, "y": y}, {"x": sw.files(x, order="natural"), "y": np.arange(12)[:, None]}):
        batch = next(iter(sw.Loader(fields)))
        assert (batch["x"] == batch["y"]).all()


def test_one_stray_array_does_not_hide_a_folder_of_images(tmp_path):
    for name in ("0.tif", "1.tif", "flat.npy"):
        (tmp_path / name).touch()
    with raises(ValueError, "0.tif", "flat.npy", "pattern"):
        sw.files(tmp_path)


def test_folders_as_glob_finds_them(tmp_path):
    for number in (3, 11, 0, 7, 5, 10, 1, 9, 2, 8, 4, 6):
        (folder := tmp_path / f"run_{number:02}").mkdir()
        np.save(folder / "x.npy", [number])
    found = [str(folder / "x.npy") for folder in tmp_path.iterdir()]
    if found == sorted(found):
        pytest.skip("this file system lists names in order")
    with raises(ValueError, "unsorted"):
        sw.concat(sw.files(found))
    assert sw.concat(sw.files(found, order="natural"))[:].tolist() == list(range(12))

"""Consolidated metadata is true after a save, or it is not there."""

import errno
import json
import os
import shutil
from unittest import mock

import pytest
import zarr
from helpers import raises, symlink

import slabwise as sw
from slabwise import _system
from slabwise._write.zarr import summaries
from slabwise._write.zarr.folder import FolderTarget

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:zarr")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.zarr"


def seen(group, **options):
    members = zarr.open_group(group, mode="r", **options).members(
        max_depth=None, use_consolidated_for_children=bool(options.get("use_consolidated"))
    )
    return {name: (getattr(node, "shape", None), dict(node.attrs)) for name, node in members}


def has_summary(group):
    return bool(json.loads((group / "zarr.json").read_text()).get("consolidated_metadata"))


def summarised(group):
    found = seen(group, use_consolidated=True)
    assert found == seen(group, use_consolidated=False)
    return sorted(name for name, (shape, _) in found.items() if shape is not None)


def test_saves_in_any_order_are_all_seen(path):
    names = ["a/x", "b/x", "a/y", "a/g/x", "b/g/x", "a/g/y", "a-b/x", "a/z", "x"]
    for name in names:
        sw.save(path, name, [1])
    assert summarised(path) == sorted(names)


def test_what_another_program_did_is_taken_in(path):
    sw.save(path, "/", {"gone": [1], "g": {"grown": [1]}})
    shutil.rmtree(path / "gone")
    zarr.open_array(path / "g/grown").resize((5,))
    zarr.create_array(path / "g/added", shape=(2,), dtype="i4")
    sw.save(path, "x", [1])
    assert summarised(path) == ["g/added", "g/grown", "x"]


@pytest.mark.parametrize(
    ("through", "name"), [("", "g/h/x"), ("g", "h/x"), ("g/h/", "x"), ("g/h/x", "/"), ("../link", "x")]
)
def test_every_summary_above_a_save_is_renewed(path, through, name):
    sw.save(path, "g/h/old", [1])
    if "link" in through:
        symlink(path.parent / "link", path / "g/h")
    zarr.consolidate_metadata(path, path="g")
    sw.save(f"{path}/{through}", name, [2])
    assert (summarised(path), summarised(path / "g")) == (["g/h/old", "g/h/x"], ["h/old", "h/x"])
    assert not has_summary(path / "g/h")


def test_paths_into_a_store(path):
    sw.save(path / "new/deeper", "x", [1])
    sw.save(path / "inner.zarr", "x", [1])
    assert summarised(path) == ["inner.zarr/x", "new/deeper/x"]
    sw.save(path / "notes.h5", "x", [1])
    assert (path / "notes.h5").is_file()
    with raises(OSError, "is an array"):
        sw.save(path / "new/deeper/x", "y", [1])
    zarr.open_group(path.parent / "old", zarr_format=2).create_group("g")
    zarr.consolidate_metadata(path.parent / "old")
    sw.save(path.parent / "old/g", "x", [1])
    assert summarised(path.parent / "old") == ["g/x"]


def test_no_moment_of_a_save_has_a_wrong_summary(path):
    sw.save(path, "g/x", [1])
    zarr.consolidate_metadata(path, path="g")
    swap, moments = FolderTarget._swap, []

    def watched(*arguments):
        swap(*arguments)
        moments.append([summarised(group) for group in (path, path / "g") if has_summary(group)])

    with mock.patch.object(FolderTarget, "_swap", watched):
        sw.save(path, "g", {"y": [2]}, attrs={"a": 1})
        sw.save(path, "g/x", [1, 2], overwrite=True)
    assert [] in moments and moments[-1] == [["g/x", "g/y"], ["x", "y"]]


def test_a_save_that_comes_between_without_locks_is_not_left_out(path):
    sw.save(path, "first", [1])
    summary, others = summaries._members, ["between"]

    def overtaken(*arguments):
        found = summary(*arguments)
        if others:
            sw.save(path, others.pop(), [1])
        return found

    with (
        mock.patch.object(_system, "lock", side_effect=OSError(errno.ENOSYS, "no locks")),
        mock.patch.object(summaries, "_members", overtaken),
    ):
        sw.save(path, "x", [1])
    assert summarised(path) == ["between", "first", "x"]


def test_a_large_store_loses_its_summary_and_is_then_not_looked_through(path, monkeypatch):
    monkeypatch.setattr(summaries, "MOST_OTHERS", 4)
    sw.save(path, "/", {f"y{number}": 1 for number in range(8)})
    assert len(summarised(path)) == 8
    sw.save(path, "x", [1])
    assert not has_summary(path)
    with mock.patch("os.scandir", wraps=os.scandir) as scans, mock.patch("os.listdir", wraps=os.listdir) as lists:
        sw.save(path, "z", [1])
    assert str(path) not in {str(call.args[0]).rstrip("/") for call in scans.call_args_list + lists.call_args_list}
    assert len(seen(path)) == 10


def test_a_member_that_cannot_be_read_ends_the_summary(path):
    sw.save(path, "y", [1])
    (path / "y/zarr.json").write_text("{")
    sw.save(path, "x", [1])
    assert not has_summary(path)

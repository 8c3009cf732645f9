"""What a reader holds of a file that others write: no lock, and few descriptors."""

import os
import shutil
import subprocess
import sys

import h5py
import pytest
from helpers import linux_only, not_on_windows, overwrite, raises, run_python

import slabwise as sw
from slabwise import _native, _system
from slabwise._stores import journal

VERSIONS = ["earliest", "v108", "latest"]  # superblocks of the versions 0, 2 and 3


def creating(path, libver="earliest", **options):
    file = h5py.File(path, "w", libver=(libver, "latest"), **options)
    file["x"] = [1, 2]
    file.flush()
    return file


@pytest.mark.parametrize("libver", VERSIONS)
@pytest.mark.parametrize("user_block", [0, 8192])
def test_a_file_that_h5py_is_writing_is_refused_alone_and_in_a_join(tmp_path, libver, user_block):
    paths = [tmp_path / f"{number}.h5" for number in range(4)]
    for path in paths:
        creating(path, libver, userblock_size=user_block).close()
    with h5py.File(paths[2], "r+"):
        with raises(OSError, "2.h5", "open for writing"):
            sw.open(paths[2])
        with raises(OSError, "2.h5", "open for writing"):
            sw.concat(sw.files(paths, member="x"))[...]
    assert sw.concat(sw.files(paths, member="x"))[...].tolist() == [1, 2] * 4


@linux_only("has strace and leases")
@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_reading_takes_no_lock(tmp_path):
    for number, libver in enumerate(VERSIONS * 2):
        creating(tmp_path / f"{number}.h5", libver).close()
    with open(tmp_path / "0.h5") as file:
        if _system.has_writer(file.fileno(), file.name) is None:
            pytest.skip("this file system has no leases")
    overwrite(tmp_path / "3.h5", 20, b"\3")  # as old libraries left it
    with open(journal.path_for(str(tmp_path / "4.h5")), "wb") as left:  # its writer died before it changed the file
        left.write(b"slabwise jou")
    code = "import sys, slabwise as sw; print(sw.concat(sw.files(sys.argv[1], '*.h5'))[...].sum())"
    command = ["strace", "-f", "-e", "trace=flock", "-o", tmp_path / "calls", sys.executable, "-c", code, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    if "ptrace" in done.stderr.lower():
        pytest.skip("processes may not be traced here")
    assert done.stdout == "18\n" and "flock(" not in (tmp_path / "calls").read_text() and not os.path.exists(left.name)


@linux_only("keeps flock apart from other locks")
def test_a_writer_that_can_show_no_count_is_still_seen(path, monkeypatch):
    creating(path).close()
    monkeypatch.setattr(_native, "is_on_local_disk", lambda _: False)
    with sw.open(path, "a"), raises(OSError, "open for writing"):
        sw.open(path)


@not_on_windows("has no limit on handles")
@pytest.mark.parametrize("writer", ["SWMR", "slabwise"])
def test_many_datasets_under_a_writer_need_few_descriptors(path, writer):
    code = """
        import resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        import slabwise as sw
        datasets = [sw.dataset(sys.argv[1], "x") for _ in range(100)]
        print(sum(int(dataset[1]) for dataset in datasets * 2))
    """
    with creating(path, "latest") as file:
        if writer == "SWMR":
            file.swmr_mode = True
            assert run_python(code, path) == "400"
            return
    with sw.open(path, "a"):
        assert run_python(code, path) == "400"

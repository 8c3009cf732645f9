"""The guard against a file that changes while it is read."""

import pytest
from helpers import raises

from slabwise._base.errors import StorageError
from slabwise._stores.local import LocalFile
from slabwise._stores.snapshot import unless_changed


@pytest.fixture
def files(tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(b"old")
    return [LocalFile(str(tmp_path / name)) for name in "ab"]


def damaged():
    raise StorageError("It is damaged.")


def test_the_result_or_the_error_stands_if_no_file_has_changed(files):
    assert unless_changed(files, files[0].read, 1, 2) == b"ld"
    with raises(OSError, "damaged"):
        unless_changed(files, damaged)


@pytest.mark.parametrize("outcome", [int, damaged])
def test_a_change_outweighs_both_even_in_a_file_that_the_call_adds(files, tmp_path, outcome):
    watched = files[:1]

    def read():
        watched.append(files[1])
        (tmp_path / "b").write_bytes(b"newer")
        return outcome()

    with raises(OSError, files[1].path, "changed while it was being read"):
        unless_changed(watched, read)

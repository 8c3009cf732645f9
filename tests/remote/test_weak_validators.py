"""An object is replaced on a server whose validators are coarse."""

import os
import time

import numpy as np
import pytest
from helpers import assert_same, raises, write

import slabwise as sw

COARSE = ["date", "weak etag of the second", "weak etag of the size, and date", "nginx"]


def put(path, value, *, head=None, at=None):
    """Without `at`, the file system gives the time."""
    array = np.full((100, 5000), value, "i4")
    array[:20] = value if head is None else head
    np.save(path.with_name("new.npy"), array)
    if at is not None:
        os.utime(path.with_name("new.npy"), (at, at))
    os.replace(path.with_name("new.npy"), path)
    return array


@pytest.mark.parametrize("validator", [*COARSE, "weak etag of the size"])
def test_a_replacement_within_the_same_second_raises(tmp_path, server, validator):
    server.validator, second = validator, int(time.time()) + 60  # so it is still young on a slow machine
    old = put(tmp_path / "x.npy", 1, at=second)
    dataset = sw.dataset(server.url("x.npy"))
    assert_same(dataset[0], old[0])
    put(tmp_path / "x.npy", 2, at=second + 0.5)
    for _ in range(2):
        with raises(OSError, server.url("x.npy"), "was replaced"):
            dataset[90]


@pytest.mark.parametrize("validator", COARSE)
def test_a_replacement_right_after_a_read_raises_though_the_head_is_the_same(tmp_path, server, validator):
    server.validator = validator
    time.sleep(1.02 - time.time() % 1)  # all that follows would fit into this second
    old = put(tmp_path / "x.npy", 1, head=0)
    dataset = sw.dataset(server.url("x.npy"))
    assert_same(dataset[50], old[50])
    put(tmp_path / "x.npy", 2, head=0)
    with raises(OSError, "was replaced"):
        dataset[90]


def test_a_weak_etag_that_never_changes_is_not_believed(tmp_path, server):
    server.validator = "weak etag of the size"
    old = put(tmp_path / "x.npy", 1, at=1e9)
    dataset = sw.dataset(server.url("x.npy"))
    assert_same(dataset[50], old[50])
    put(tmp_path / "x.npy", 2, at=1e9)
    with raises(OSError, "was replaced"):
        dataset[90]


def test_the_date_counts_beside_a_weak_etag_and_an_old_one_costs_no_request(tmp_path, server):
    server.validator = "weak etag of the size, and date"
    old = put(tmp_path / "x.npy", 1, head=0, at=1e9)
    dataset = sw.dataset(server.url("x.npy"))
    assert_same(dataset[50], old[50])
    assert len(server.log) == 2
    put(tmp_path / "x.npy", 2, head=0, at=1e9 + 1)
    with raises(OSError, "was replaced"):
        dataset[90]


@pytest.mark.parametrize("validator", ["weak etag of the size, and date", "nginx", "none"])
def test_a_second_opening_shares_no_cache_with_the_first(path, url, server, validator):
    server.validator = validator
    for value in (1, 2):
        array = np.zeros((40, 100, 100), "i4")
        array[30:] = value
        write(path, array, chunks=(2, 100, 100), fletcher32=True)
        os.utime(path, (1e9, 1e9))
        assert_same(sw.dataset(url)[35, 7], array[35, 7])

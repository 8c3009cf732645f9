"""Tiles on many threads, and the operands that they read."""

import threading
from unittest import mock

import numpy as np
import pytest
import threadpoolctl
from helpers import any_keys, assert_same, values, write
from hypothesis import given
from hypothesis import strategies as st

import slabwise as sw
from slabwise._arrays.executor import executing
from slabwise._base.operation import Operation
from slabwise._compute import mapped
from slabwise._compute.operands import InFile, InMemory
from slabwise._selection.keys import numpy_selection

SHAPE = (3, 4, 5, 6)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("operands") / "x.h5"
    return write(path, values((8, 5, 6)), chunks=(3, 2, 4)), sw.dataset(path)


@given(
    any_keys(SHAPE), st.sampled_from([np.s_[::-2], np.s_[2], np.s_[:4, :1], np.s_[1::2, None, 0], np.s_[1, 2, 3, ...]])
)
def test_an_operand_is_broadcast_to_any_tile(stored, key, own):
    (array, dataset), operation = stored, Operation()
    try:
        expected = np.broadcast_to(array[own], SHAPE)[key]
    except IndexError:
        return
    selection, view = numpy_selection(key, SHAPE, "x"), dataset.lazy[own]
    for _, tile in selection.batches(10**6) if selection.size else ():
        for operand in (InMemory(array[own]), InFile(view._tracker.current(), view._selection)):
            found = np.broadcast_to(operand.take(tile, operation), [each.length for each in tile])
            assert_same(found.reshape(expected.shape), np.asarray(expected))


def test_results_come_in_order_from_as_many_threads_as_the_budget_allows(stored):
    array, together = stored[1]._tracker.current(), threading.Barrier(3, timeout=30)

    def work(tile, _):
        together.wait()
        return threading.get_ident(), np.geterr()["divide"]

    with (
        sw.config(threads=8, memory=4500),
        np.errstate(divide="raise"),
        executing(array, range(9), work, Operation(), tile_bytes=1000) as results,
    ):
        tiles, found = zip(*results, strict=True)
    assert tiles == tuple(range(9)) and len(set(found)) == 3 and found[0][1] == "raise"


def test_blas_has_one_thread_inside_and_its_own_number_afterwards(stored):
    def blas_threads(*_):
        return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2, "blas"), sw.config(threads=2):
        before = blas_threads()
        with mock.patch.object(mapped, "TILE_ELEMENTS", 1):
            found = stored[1].lazy[...].map(lambda block: np.full(block.shape, max(blas_threads())), dtype=int).read()
        assert (found == 1).all()
        assert blas_threads() == before

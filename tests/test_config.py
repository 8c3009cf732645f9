import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import raises, run_python, write

import slabwise as sw
from slabwise._base import machine
from slabwise._base.config import current, one_thread


@pytest.mark.parametrize(
    ("given", "size"), [("256MB", 256 * 10**6), (" 1.5 gib", 3 * 2**29), ("64k", 64_000), ("7", 7), (1e6, 10**6)]
)
def test_sizes(given, size):
    with sw.config(memory=given):
        assert current().memory == size


@pytest.mark.parametrize(
    ("name", "value", "builtin"),
    [
        ("threads", 0, ValueError),
        ("threads", 1.5, TypeError),
        ("threads", True, TypeError),
        ("memory", "lots", ValueError),
        ("memory", "1,5GB", ValueError),
        ("memory", 0, ValueError),
        ("cache", -1, ValueError),
    ],
)
def test_bad_settings_change_nothing(name, value, builtin):
    before = current()
    with raises(builtin, name, value):
        sw.config(**{"threads": 7, name: value})
    assert current() == before


def test_a_block_holds_for_its_context_and_its_cache_for_the_process():
    before = current()
    with sw.config(threads=7, cache=5), ThreadPoolExecutor(1) as pool:
        with sw.config(memory=9):
            assert current() == (7, 9, 5)
        assert current() == (7, before.memory, 5)
        assert pool.submit(current).result() == before._replace(cache=5)
    assert current() == before


def test_the_environment_then_bare_calls_set_the_defaults():
    code = """
        import threading, slabwise as sw
        from slabwise._base.config import _defaults, current
        print(tuple(current()))
        for threads in range(1, 1000):
            sw.config(threads=threads)
        with sw.config(threads=2):
            sw.config(cache=1)
        threading.Thread(target=lambda: print(tuple(current()), len(_defaults.calls) < 5)).start()
    """
    env = {"SLABWISE_THREADS": "3", "SLABWISE_MEMORY": "1MiB", "SLABWISE_CACHE": "0"}
    assert run_python(code, env=env).splitlines() == ["(3, 1048576, 0)", "(999, 1048576, 1) True"]


def test_no_other_thread_ever_sees_a_block():
    def look(frame, *_):
        frame.f_trace_opcodes = True
        seen.add(pool.submit(current).result())
        return look

    seen, before, options = set(), current(), {"memory": 9}
    with ThreadPoolExecutor(1) as pool:
        tracer = sys.gettrace()
        sys.settrace(look)
        try:
            for _ in range(20):  # the interpreter rewrites calls that are repeated
                with sw.config(threads=7), sw.config(**options) as entered, one_thread():
                    inside = current()
        finally:
            sys.settrace(tracer)
    assert seen == {before} and inside == (1, 9, before.cache) and isinstance(entered, sw.config)


def test_a_call_that_is_kept_sets_the_defaults_until_it_is_entered():
    before = current()
    with ThreadPoolExecutor(1) as pool:
        kept = sw.config(threads=7, cache=5)
        assert pool.submit(current).result() == (7, before.memory, 5)
        for _ in range(2):
            with kept:
                assert (current().threads, pool.submit(current).result()) == (7, before._replace(cache=5))
            assert current() == before


def test_a_block_follows_the_defaults_that_it_leaves_alone():
    with sw.config(threads=7):
        before = current()
        with sw.config(cache=5):
            assert current() == before._replace(cache=5)
        assert current() == before


def test_a_bad_variable_is_named():
    code = """
        import slabwise as sw
        try:
            sw.config()
        except sw.Error as error:
            print(error)
    """
    assert "SLABWISE_MEMORY" in run_python(code, env={"SLABWISE_MEMORY": "big"})


def test_threads_default_to_the_cores_that_the_process_may_use():
    code = """
        import os
        os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])
        from slabwise._base.config import current
        print(current().threads)
    """
    assert run_python(code) == "1"


@pytest.fixture
def node(monkeypatch):
    """Makes the machine seem to have so many cores and GiB."""

    def pretend(cores, memory_gib):
        patch.setattr(machine, "usable_cores", lambda: cores)
        patch.setattr(machine, "memory_bytes", lambda: int(memory_gib * 2**30))
        sw.config()

    with monkeypatch.context() as patch:
        patch.delenv("SLABWISE_MEMORY", raising=False)
        yield pretend
    sw.config()


@pytest.mark.parametrize(
    ("cores", "memory_gib", "budget_mib"),
    [(1, 512, 256), (2, 512, 256), (8, 32, 1024), (16, 128, 2048), (16, 32, 512), (64, 0.5, 256), (128, 512, 1024)],
)
def test_the_default_budget_grows_with_the_cores_and_the_memory(node, cores, memory_gib, budget_mib):
    node(cores, memory_gib)
    assert current() == (cores, budget_mib * 2**20, 256 * 2**20)
    with sw.config(threads=1):
        assert current().memory == budget_mib * 2**20


@pytest.mark.parametrize("shuffle", [True, "chunks"])
def test_the_order_of_a_loader_is_the_same_on_any_machine(node, path, shuffle):
    write(path, np.arange(600, dtype="i4").repeat(50_000).reshape(600, -1), chunks=(10, 50_000), compression="lzf")
    orders = []
    for cores, memory_gib in ((2, 8), (16, 128)):
        node(cores, memory_gib)
        loader = sw.Loader({"x": sw.dataset(path)}, batch_size=50, seed=0, shuffle=shuffle)
        orders.append([row for batch in loader for row in np.asarray(batch["x"])[:, 0].tolist()])
    assert orders[0] == orders[1] != sorted(orders[0]) == list(range(600))


@pytest.mark.parametrize("name", ["sum", "std"])
def test_a_reduction_gives_the_same_bits_on_any_machine(node, path, name):
    write(path, np.random.default_rng(0).normal(size=(8, 1500, 1500)), chunks=(1, 1500, 1500))
    results = []
    for cores, memory_gib in ((2, 8), (16, 128)):
        node(cores, memory_gib)
        results.append(getattr(sw.dataset(path).lazy[...], name)(axis=0))
    assert np.array_equal(*results)

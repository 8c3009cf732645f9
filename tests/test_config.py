from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import raises, run_python

import slabwise as sw
from slabwise._base.config import current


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

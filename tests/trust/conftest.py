import pytest
from helpers import raises
from trust.fuzzing import harness

import slabwise as sw


@pytest.fixture
def capped(tmp_path):
    """Runs a check in a child that has 192 MiB and ten seconds of CPU time."""

    def run(check):
        def attempt(_):
            sw.config(threads=1)  # each thread reserves address space
            check()

        outcomes, faults = harness.run(attempt, range(1), tmp_path, cpu_seconds=10, memory_bytes=192 * 2**20)
        assert not faults, faults[0].stack
        assert +outcomes == {"values": 1}

    return run


@pytest.fixture
def refused(capped):
    def run(job, builtin, *fragments):
        def check():
            with raises(builtin, *fragments) as caught:
                job()
            assert len(str(caught.value)) < 700

        capped(check)

    return run

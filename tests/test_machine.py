"""The limits of containers, in both versions of cgroups."""

from pathlib import Path

import pytest

from slabwise import _system
from slabwise._base import machine

NO_LIMIT = str(2**63 - 4096)
VERSION_1 = "5:cpuset:/other\n4:memory:/a/b\n3:cpu,cpuacct:/a/b\n1:name=systemd:/\n0::/\n"


def limits_1(group, memory, quota):
    return {
        f"memory/{group}memory.limit_in_bytes": memory,
        f"cpu/{group}cpu.cfs_quota_us": quota,
        f"cpu/{group}cpu.cfs_period_us": "100000",
    }


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (VERSION_1, limits_1("a/b/", "5000", "250000"), (5000, 3)),
        (VERSION_1, limits_1("a/b/", NO_LIMIT, "-1") | limits_1("a/", "5000", "50000"), (5000, 1)),
        (VERSION_1, limits_1("", "5000", "200000"), (5000, 2)),
        (VERSION_1, limits_1("a/b/", NO_LIMIT, "-1"), (10**9, 64)),
        ("0::/a/b:c\n", {"a/b:c/memory.max": "max", "a/memory.max": "7", "a/b:c/cpu.max": "400 100"}, (7, 4)),
        ("0::/\n", {"memory.max": "max", "cpu.max": "max 100"}, (10**9, 64)),
    ],
    ids=["own group", "a group above", "a container's top", "no limit", "version 2", "no limit in version 2"],
)
def test_the_tightest_limit_around_the_process_counts(monkeypatch, groups, files, expected):
    def read_text(path):
        name = path.as_posix().removeprefix("/sys/fs/cgroup/")
        if name not in (known := {"/proc/self/cgroup": groups, **files}):
            raise FileNotFoundError(name)
        return known[name]

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_text", read_text)
        patch.setattr(_system, "core_count", lambda: 64)
        patch.setattr(_system, "installed_bytes", lambda: 10**9)
        found = machine.memory_bytes.__wrapped__(), machine.usable_cores()
    assert found == expected

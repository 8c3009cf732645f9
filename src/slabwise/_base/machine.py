"""What this process may use of the machine, container limits included."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cache
from pathlib import Path

from slabwise import _system


def _cgroup_limits(controller: str, *names: str) -> list[list[int]]:
    """The numbers in these files, for each group around this process that sets a limit.

    Version 2 has one tree, whose controller is "", and version 1 has one for each controller. A container may have its
    own group at the top of a tree, under a path that is still the host's.
    """
    try:
        entries = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    except (OSError, ValueError):
        return []
    limits = []
    for own in (Path(entry[2].lstrip("/")) for entry in entries if controller in entry[1].split(",")):
        for group in (own, *own.parents):
            folder = Path("/sys/fs/cgroup", controller, group)
            with suppress(OSError, ValueError):  # no such file, or "max"
                limits.append([int(word) for name in names for word in (folder / name).read_text().split()])
    return [numbers for numbers in limits if min(numbers, default=0) > 0]  # version 1 has -1 for no quota


def usable_cores() -> int:
    quotas = _cgroup_limits("", "cpu.max") + _cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([_system.core_count(), *(math.ceil(quota / period) for quota, period in quotas)])


@cache
def memory_bytes() -> int:
    limits = _cgroup_limits("", "memory.max") + _cgroup_limits("memory", "memory.limit_in_bytes")
    return min([_system.installed_bytes(), *(limit for (limit,) in limits)])


def available_bytes() -> int:
    """The memory that is free without swapping. Only Linux reports it; elsewhere this is all of the memory."""
    with suppress(OSError, ValueError, LookupError):
        free, own = _proc_bytes("/proc/meminfo", "MemAvailable"), _proc_bytes("/proc/self/status", "RssAnon")
        return max(min(free, memory_bytes() - own), 0)
    return memory_bytes()


def _proc_bytes(path: str, field: str) -> int:
    return int(Path(path).read_text().partition(f"{field}:")[2].split()[0]) * 2**10

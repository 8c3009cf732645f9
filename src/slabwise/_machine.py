"""What this process may use of the machine, container limits included."""

from __future__ import annotations

import math
import os
from functools import cache
from pathlib import Path


def _cgroup_limits(name: str) -> list[list[int]]:
    """The numbers in a cgroup v2 file, for each group around this process that sets a limit."""
    try:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    own = Path(next((line[4:] for line in lines if line.startswith("0::/")), ""))
    limits = []
    for group in (own, *own.parents):
        try:
            limits.append([int(word) for word in (Path("/sys/fs/cgroup") / group / name).read_text().split()])
        except (OSError, ValueError):  # no such file, or "max"
            continue
    return limits


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *(math.ceil(quota / period) for quota, period in _cgroup_limits("cpu.max"))])


@cache
def memory_bytes() -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(limit for (limit,) in _cgroup_limits("memory.max"))])

"""The pool against its driver, and a read onto a device against a read followed by a copy."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import slabwise as sw
from benchmarks.harness import Case, Work, in_child
from benchmarks.inputs import CLIMATE, DETECTOR, WARM_UP, Input

_ALLOCATIONS = 10_000


def _allocating(name: str, nbytes: int, *, pooled: bool) -> Work:
    device = sw.device(name)
    sw.empty(1, "u1", device=device).close()
    device.trim()

    def through_pool() -> None:
        for _ in range(_ALLOCATIONS):
            sw.empty(nbytes, "u1", device=device).close()

    def through_driver() -> None:
        for _ in range(_ALLOCATIONS):
            device._driver.free(device._driver.allocate(nbytes))

    return through_pool if pooled else through_driver


def _loading(name: str, source: Input, read: Callable[[sw.View, str], Any]) -> Work:
    read(sw.dataset(WARM_UP.path).lazy[...], name)
    return lambda: read(sw.dataset(source.path).lazy[:40], name)


def _from_lists(convert: Callable[[Any], Any]) -> Work:
    nested = np.random.default_rng(3).random((2000, 2000)).tolist()
    convert([[1.0]])
    return lambda: convert(nested)


def _make(source: Input) -> None:
    WARM_UP.make()
    source.make()


def cases() -> list[Case]:
    names = in_child(lambda: [device.name for device in sw.devices()])  # drivers must start after the forks
    accelerators = [name for name in names if name.endswith(":0")]
    found = [
        Case(
            f"{name}: 10,000 arrays of {nbytes:,} bytes",
            partial(_allocating, name, nbytes, pooled=True),
            {"the driver": partial(_allocating, name, nbytes, pooled=False)},
            digest=lambda _: None,
        )
        for name in ["disk", *accelerators]
        for nbytes in (4000, 4_000_000)
    ]
    found += [
        Case(
            f"{name}: {source.path.stem} `[:40]`",
            partial(_loading, name, source, lambda view, name: view.read(device=name)),
            {
                "read, then copy": partial(
                    _loading, name, source, lambda view, name: sw.asarray(view.read(), device=name)
                )
            },
            prepare=partial(_make, source),
        )
        for name in accelerators
        for source in (DETECTOR, CLIMATE)
    ]
    ours, numpy = partial(sw.asarray, dtype="f4"), partial(np.array, dtype="f4")
    return [
        *found,
        Case("nested lists, 2000 by 2000", partial(_from_lists, ours), {"NumPy": partial(_from_lists, numpy)}),
    ]
